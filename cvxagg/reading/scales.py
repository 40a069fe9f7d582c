"""The two meanings that a dictionary can have: θ itself, or means that the link turns into θ."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from cvxagg.inputs import Array, Mask, Names, named_columns, refuse_rows
from cvxagg.losses import Gaussian, LogScore, Loss
from cvxagg.losses.base import REAL, HasLink

FLOOR = 0.03  # The default floor, as a share of the way from the end of the range to the mean response.
CLIP = 1e-9  # A probability or a mean count is kept this far from the ends of its range.

# The thresholds of the rule that tells means from θ.
_GLANCE, _ROWS, _COLUMNS = 64, 4096, 256  # A first look, and the sample that decides.
_INSIDE = 0.8  # The share of means that must be in range. A linear model's are not all.
_FAR = 3.0  # A biased model is within this factor of y's level,
_CLOSE, _EXACT = 0.3, 0.03  # a sound one within this share of it, and one fitted to such rows within this.
_AGREEMENT = 0.5  # Predictions of one thing correlate at least this much.
_MOST = 0.6  # A clear majority. Among many related features, half can go with y by chance of scale.
_SLACK = 0.1  # "About as well" is within this share.
_NEARLY = 0.75  # "Nearly as well" is this share of the gain. Real features stay below it.
_SIGNIFICANT, _SUGGESTIVE = 3.0, 2.0  # Standard errors.
_ROUNDING = 0.03  # Probabilities that were saved with two decimals sum to one this closely.


def needs_link(family: Any, scale: str | None) -> bool:
    """Whether the columns must go through the link. The Gaussian's is the identity."""
    return scale == "mean" and type(family) is not Gaussian and not isinstance(family, LogScore)


def check_means(family: Loss, means: Array, what: str, names: Names | None) -> tuple[float, float]:
    """Refuse entries that cannot be means of the family, and give the least and the greatest."""
    if not isinstance(family, HasLink):
        raise ValueError(f'{family.name} has no link, so it cannot take scale="mean"')
    low, high = family.mean_range

    def outside(values: Any) -> Any:  # An average of probabilities can round to just past 1.
        return ((values <= low) if family.open_range else (values < low)) | (values > high * (1 + 1e-12))

    least, most = float(means.min()), float(means.max())
    if outside(least) or outside(most):
        bad = outside(means)
        columns = np.flatnonzero(bad.reshape(-1, bad.shape[-1]).any(axis=0))
        kind = "probabilities from 0 to 1" if (low, high) == (0, 1) else f"means from {low:g} to {high:g}"
        kind = "means above 0" if family.open_range else kind
        where = f"{named_columns(columns, names)} of {what}"
        refuse_rows(bad, f'with scale="mean", {family.name} takes {kind}, but there are others in {where}')
    return least, most


def response_totals(family: Any, y: Array, weight: Array | None, offset: Array | None, classes: int) -> Array:
    """Sums over rows, from which `floor_for` gets the mean response per unit of exposure, or each class's."""
    weight = np.ones(len(y)) if weight is None else weight
    if family.vector:
        return np.append(np.bincount(y.astype(int), weight, classes), weight.sum())
    exposed = offset is not None and family.mean_range[1] == np.inf and family.domain[1] == np.inf
    return np.array([weight @ y, weight @ exposures(family, y, offset) if exposed else weight.sum()])


def floor_for(family: Any, totals: Array, share: float) -> float | tuple[float, ...]:
    """A `share` of the way from the nearest end of the range to the mean response, or to each class's."""
    if family.vector:
        return tuple((share * totals[:-1] / totals[-1]).tolist())
    mean = totals[0] / totals[1]
    room = min(mean - family.mean_range[0], family.mean_range[1] - mean)
    return float(share * room) if room < np.inf and not family.open_range else 0.0


def with_floor(family: Any, means: Array, floor: float | tuple[float, ...], floored: Sequence[int]) -> Array:
    """`means`, with the `floored` columns kept `floor` away from the ends of the range.

    A forest says 0 where it means "rarely". That would be an infinite θ, and one such row would decide its
    weight. So a column that reaches an end in the fit is floored, on every row. On new rows, a count of zero
    in any other column is raised to the floor too.
    """
    low, high = family.mean_range
    if high == np.inf and floor and means.min() <= low:
        means = np.where(means <= low, low + np.asarray(floor), means)
    if not len(floored):
        return means
    margin = np.multiply.outer(floor, np.isin(np.arange(means.shape[-1]), floored))
    return np.clip(means, low + margin, high - margin, dtype=float)


def is_clipped(family: Any, means: Any) -> Any:
    """Which means `to_link` moves."""
    low, high = family.mean_range
    return ((means < low + CLIP) | (means > high - CLIP)) & (not family.open_range)


def to_link(family: Any, means: Array) -> Array:
    """θ for each mean. Probabilities and mean counts are first clipped to `CLIP` inside their range."""
    low, high = family.mean_range
    return family.link(means if family.open_range else np.clip(means, low + CLIP, high - CLIP))


def can_mistake(family: Loss) -> bool:
    """Whether the family has means that are not θ."""
    return isinstance(family, LogScore) or (family.mean_range != REAL and isinstance(family, HasLink))


def choose_scale(
    F: Any,
    y: Array,
    family: Any,
    weight: Array | None = None,
    offset: Array | None = None,
    intercept: bool = False,
    names: Names | None = None,
) -> Literal["link", "mean"]:
    """Whether F holds θ or means, by `mean_units`. Percentages, and a mixture of the two, are refused."""
    units = mean_units(F, y, family, weight, offset, intercept)
    if not units.any():
        return "link"
    if (units == 1).all():
        return "mean"
    kind = "percentages" if units.max() == 100 else "means or probabilities"
    advice = "Divide them by 100" if units.max() == 100 else "Leave the others out"
    raise ValueError(
        f"F seems to hold {kind}, rather than {family.name}'s θ, in "
        f'{named_columns(np.flatnonzero(units), names)}. {advice} and pass scale="mean", '
        'or pass scale="link" to use every column as θ'
    )


def mean_units(
    F: Any,
    y: Array,
    family: Any,
    weight: Array | None = None,
    offset: Array | None = None,
    intercept: bool = False,
) -> Array:
    """For each column, 1 if it holds means of y, 100 if it holds them in percent, and 0 if it does not.

    The rule is that a column holds means if it predicts y as it stands, with nothing fitted: `_predictions`
    spells that out. A sample of F decides, so the cost does not grow with it. y is per draw. F is as in
    `Rows`: a vector θ has its classes on the middle axis, and the log score has densities for means.
    """
    units = np.zeros(F.shape[-1])
    if isinstance(family, LogScore):
        return units + _are_densities(F[_sample(len(F)), :_COLUMNS])
    if not can_mistake(family) or sp.issparse(F):
        return units
    if family.vector:
        return _class_units(F[_sample(len(F), _GLANCE)], y[_sample(len(F), _GLANCE)])
    low, high = family.mean_range
    # Most tables of θ show at a glance that no column keeps to the range of means.
    glance = F[_sample(len(F), _GLANCE), :_COLUMNS]
    if np.ones(len(glance)).dot(glance >= low).max() < (_INSIDE - 0.1) * len(glance):
        return units
    rows = _sample(len(F))
    X, y = F[rows, :_COLUMNS].astype(float, copy=False), y[rows]
    weight = np.ones(len(y)) if weight is None else weight[rows]
    with np.errstate(all="ignore"):
        if offset is not None:  # An exposure is moved from the mean to y and its weight.
            exposure = exposures(family, y, offset[rows])
            y, weight = y / exposure, weight * exposure
        for unit in (1, 100) if (low, high) == (0, 1) else (1,):
            found = _predictions(X, unit, y, weight / weight.sum(), family, intercept)
            units[: len(found)][found & (units[: len(found)] == 0)] = unit
    if units[:_COLUMNS].all():
        units[_COLUMNS:] = units[0]
    return units


def _sample(n: int, count: int = _ROWS) -> slice:
    return slice(None, None, 1 + n // (count + 1))


def exposures(family: Any, y: Array, offset: Any) -> Array:
    """The factor by which each offset multiplies a typical mean. For a log link, it is exp(offset)."""
    typical = np.full(1, y.mean())
    theta = to_link(family, typical)
    return family.mean(theta + offset) / family.mean(theta)


def _predictions(X: Array, unit: int, y: Array, share: Array, family: Any, intercept: bool) -> Mask:
    """Which columns of X / unit predict y as they stand. Each row has its `share` of the weight.

    A candidate keeps to the range of means, is near the level of y, and is closer to y as a mean than as θ.
    A feature can be all that by chance, so the table must also show one of the signs below.
    Dummies and constants give no sign, unless there is nothing else and each of them is a vote on y.
    """
    low, high = family.mean_range
    level, levels = share @ y, share @ X / unit
    variance = share @ (y - level) ** 2
    noise, room = _SIGNIFICANT * np.sqrt(variance * (share @ share)), min(level - low, high - level)
    near = np.minimum(levels - low, high - levels)
    found = (near < _FAR * room + noise) & (near > room / _FAR - noise) & (near > 0) & (variance > 0)
    if not found.any():
        return found
    table, X = X, X / unit
    inside = (share @ (X.clip(low, high) == X) >= _INSIDE) & (unit == 1 or table.max(axis=0) > high)
    errors = share @ (X - y[:, None]) ** 2
    as_theta = family.mean(table.ravel()).reshape(X.shape)
    as_theta[(table <= family.domain[0]) | (table >= family.domain[1])] = np.nan
    found &= inside & ~(share @ (as_theta - y[:, None]) ** 2 <= errors)
    if not found.any():
        return found
    plain = ((table == 0) | (table == 1)).all(axis=0) | (table == table[0]).all(axis=0)
    if plain.all():
        return inside & (len(found) > 1) & (errors < variance).all()
    if not (found := found & ~plain).any():
        return found

    intercept = intercept or bool((table == 1).all(axis=0).any())
    best, centred = np.flatnonzero(found)[errors[found].argmin()], X - levels
    spread = np.sqrt(share @ centred**2)
    agreement = (share * centred[:, best]) @ centred / (spread * spread[best])
    with_y = (share * (y - level)) @ centred / spread  # Beyond `noise`, the column clearly goes with y.
    hint = noise * _SUGGESTIVE / _SIGNIFICANT
    sloped = with_y > spread / _FAR
    at_level = inside & ~plain & (np.abs(levels - level) < _CLOSE * room + noise)
    exact = at_level & (np.abs(levels - level) < _EXACT * room + hint)
    team = found & (agreement > _AGREEMENT)
    explained = _explained(centred, y - level, share)

    def gain(columns: Mask) -> float:
        """How much of the variance of y these columns' average removes, given the benefit of the doubt."""
        error = share @ (X[:, columns].mean(axis=1) - y) ** 2
        return variance - error + noise * spread[columns].mean() + noise**2

    most = team.sum() > max(1, _MOST * np.sum(inside & ~plain))
    peers = exact & (agreement > max(_AGREEMENT / 2, noise / np.sqrt(variance)))
    overfit = _EXACT * variance * (peers.sum() > 2)  # Models of a y that is mostly noise fall short by this.
    signs = (
        # Several columns agree, have the very mean of y, and on average do nearly as well as a regression.
        exact[best] and peers.sum() > 1 and gain(peers) > _NEARLY * explained - overfit,
        # Most columns agree, and their average does about as well as that regression on all the columns.
        most and at_level[best] and gain(team) > (1 - _SLACK) * explained,
        # Most share a bias, but go with y. Beside an intercept, they agree more closely than features do.
        most and with_y[best] > noise and sloped[best] and agreement[team].mean() > intercept * (1 - _SLACK),
        # One column alone does about as well as that regression, and not by way of a slope in θ.
        unit == 1
        and variance - errors[best] > max((_NEARLY if exact[best] else 1 - _SLACK) * explained, noise**2)
        and not (intercept and _is_linear_in_theta(centred[:, best], y, share, family)),
    )
    # Every column is at the level of y, with no intercept to explain that, and none goes against y.
    level_with_y = unit == 1 and len(found) > 1 and at_level.all() and not intercept and with_y.min() > -noise
    if level_with_y and (found & sloped & (with_y > hint)).any():
        return at_level
    harmless = exact | (at_level & (errors < (1 + _SLACK) * variance)) | (plain & inside & (with_y > 0))
    found = any(signs) & (team | harmless)
    # A poor model among good ones holds probabilities too. A count beside them may be anything.
    return inside if high < np.inf and inside.all() and found.mean() > _MOST else found


def _explained(centred: Array, y: Array, share: Array) -> float:
    """The variance of y that a regression on the columns explains, less what it would explain by chance."""
    root = np.sqrt(share)[:, None]
    columns = np.nan_to_num(root * centred / np.linalg.norm(root * centred, axis=0), posinf=0, neginf=0)
    products = columns.T @ (root[:, 0] * y)
    weights, _, rank, _ = np.linalg.lstsq(columns.T @ columns, products)
    return float(share @ y**2 - (share @ y**2 - weights @ products) / max(1 - rank * share @ share, _SLACK))


def _is_linear_in_theta(x: Array, y: Array, share: Array, family: Any) -> bool:
    """Whether y follows the centred column better along the family's curve than along a straight line."""
    level = share @ y
    step = 1e-3 * min(level - family.mean_range[0], family.mean_range[1] - level)
    theta, further = family.link(np.array([level, level + step]))
    line = x * (share @ (x * y)) / (share @ x**2)
    curve = family.mean(theta + line * (further - theta) / step)
    curve = curve - share @ curve
    return bool((share @ (curve * y)) ** 2 / (share @ curve**2) > share @ (line * y))


def _are_densities(X: Array) -> bool:
    """Densities come close to zero and stop there. Their logs pass through it, or stay well above it."""
    top = X.max(axis=0)
    if not (top.min() >= 0 and (X.min(axis=0) >= -_SLACK * top).all() and (X < 0).mean() <= _SLACK**2):
        return False
    return bool(0 < top.max() <= 1 or (np.quantile(X, 0.05, axis=0) < top / _FAR).any())


def _class_units(F: Array, y: Array) -> Array:
    """`mean_units` for (rows, classes, models): probabilities sum to one, and dummies that do are votes."""
    with np.errstate(invalid="ignore"):
        totals = np.median(F.sum(axis=1), axis=0)
    units = 1.0 * is_one(totals) + 100.0 * is_one(totals / 100)
    if units.any():
        dummies = ((F == 0) | (F == 1)).all(axis=(0, 1))
        units *= ((F >= 0).mean(axis=(0, 1)) >= _INSIDE) & (~dummies | _beats_chance(F, y))
        units *= units.all() or units[~dummies].any()
    return units


def is_one(totals: Array) -> Mask:
    return np.abs(totals - 1) < _ROUNDING


def _beats_chance(F: Array, y: Array) -> Mask:
    """For each model, whether it gives the true class clearly more than it would give a class at random."""
    codes = y.astype(int)
    excess = F[np.arange(len(y)), codes] - F.mean(axis=0)[codes]
    return excess.mean(axis=0) * np.sqrt(len(y)) > _SIGNIFICANT * excess.std(axis=0)


def contrary_class(F: Array, y: Array) -> int | None:
    """A class whose own rows get clearly less than the others from many columns, and more from none."""
    F, y = F[_sample(len(F))][..., :_COLUMNS], y[_sample(len(F))]
    for code in range(F.shape[1]) if F.ndim == 3 else [1]:
        X, member = F[:, code] if F.ndim == 3 else F, (y == code) - np.mean(y == code)
        covariances = member @ X / len(y)
        clear = np.abs(covariances) > _SIGNIFICANT * X.std(axis=0) * member.std() / np.sqrt(len(y)) + CLIP
        if clear.mean() > 1 - _MOST and (covariances[clear] < 0).all():
            return code
    return None


def class_scale(F: Array) -> Literal["link", "mean"] | None:
    """Whether each slice along axis 1 of a few rows holds probabilities, their logs, or neither."""
    F = F[_sample(len(F), _GLANCE)]
    if F.min() >= 0 and is_one(F.sum(axis=1)).all():
        return "mean"
    return "link" if F.max() <= 0 and is_one(np.exp(F).sum(axis=1)).all() else None


def class_columns(X: Array, y: Array, classes: int) -> tuple[np.ndarray, Literal["link", "mean"]] | None:
    """Where a flat table keeps its models' probabilities or log-probabilities, and their scale.

    ``X[:, columns]`` has shape (rows, models, classes), whether X is ordered by model or by class. None means
    that X holds features. Probabilities beside other columns are refused.
    """
    X, y, width = X[_sample(len(X))], y[_sample(len(X))], X.shape[1]
    numbers = np.arange(width)
    orders = [] if width % classes else [numbers.reshape(-1, classes), numbers.reshape(classes, -1).T]
    for columns in orders:
        F = X[:, columns.T]
        if (scale := class_scale(F)) == "link" or (scale and _class_units(F, y).all()):
            return columns, scale
    runs = numbers[:_COLUMNS, None] + np.arange(classes)
    for columns in [runs[runs[:, -1] < width], *orders[1:]]:
        F = X[:, columns.T]
        found = (_class_units(F, y) > 0) & _beats_chance(F, y) & ((F != 0) & (F != 1)).any(axis=(0, 1))
        if found.any():
            raise ValueError(
                f"{named_columns(columns[found.argmax()], None)} of X seem to hold a model's probabilities, "
                f"but X is not {classes} probabilities from 0 to 1 for each model. Pass only those, or "
                'pass scale="link" to use every column as a feature'
            )
    return None
