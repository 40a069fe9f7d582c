"""A fit for each value of a parameter of the set or the penalty, and the values that suit a model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cvxagg.errors import ConvergenceError, InfeasibleError, NoOptimumError
from cvxagg.inputs import Array, as_floats
from cvxagg.lazy import cached_property
from cvxagg.model.fit import Fit
from cvxagg.model.model import Model
from cvxagg.paths.following import Pending, Variants, follow, variants_of
from cvxagg.progress import track
from cvxagg.routes.continuation import Continuation
from cvxagg.routes.working_set import Warm
from cvxagg.tables import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GROWTH = 10**0.06  # From one default value to the next: about 15%.
_MOST_VALUES = 400  # They then span 24 orders of magnitude, which is more than columns' units differ by.
_SETTLED = 1e-3  # A step of 15% that changes the weights, or the deviance, by this share no longer matters.
_EXPLAINED = 1e-2  # With this share of the deviance left, a fit that can match every row is overfitted.
_HALVINGS = 10  # Of a step over which the deviance falls steeply. Each finds a quarter of the noise.


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """A fit for each value of a parameter. ``path[k]`` is the k-th `Fit`.

    Attributes
    ----------
    parameter : str
    values : ndarray of shape (K,)
    fits : tuple of Fit
    weights : ndarray of shape (K, M)
    intercepts, objectives, gaps : ndarray of shape (K,)
    """

    parameter: str
    values: Array
    points: tuple[Fit | Pending, ...]

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, position: int) -> Fit:
        if isinstance(position, slice):
            return self.fits[position]
        return point.fit if isinstance(point := self.points[position], Pending) else point

    def __getstate__(self) -> dict[str, Any]:
        return {"parameter": self.parameter, "values": self.values, "fits": self.fits}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, points=state["fits"])

    @cached_property
    def fits(self) -> tuple[Fit, ...]:
        return tuple(self[position] for position in range(len(self)))

    @property
    def weights(self) -> Array:
        return np.array([fit.weights for fit in self.points])

    @property
    def intercepts(self) -> Array:
        return np.array([fit.intercept for fit in self.points])

    @property
    def objectives(self) -> Array:
        return np.array([fit.objective for fit in self.points])

    @property
    def gaps(self) -> Array:
        return np.array([fit.gap for fit in self.points])

    def summary(self) -> Table:
        """The objective, the gap and the number of columns in use, at each value."""
        rows = [
            [value, fit.objective, float(f"{fit.gap:.1e}"), int(np.count_nonzero(fit.weights))]
            for value, fit in zip(self.values.tolist(), self.points, strict=True)
        ]
        return Table(
            f"Path over {self.parameter}", [self.parameter, "objective", "gap", "columns used"], rows
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each weight against the parameter."""
        from cvxagg.plots.path import plot_path

        return plot_path(self, ax)

    def __repr__(self) -> str:
        return (
            f"<Path: {len(self)} fits, {self.parameter} from {self.values[0]:.4g} to {self.values[-1]:.4g}>"
        )


def path(model: Model, values: ArrayLike | None = None, parameter: Any = "radius", **options: Any) -> Path:
    """Solve `model` for each value of a parameter of its set or its penalty.

    Parameters
    ----------
    model : Model
        It is not changed, and neither is its set.
    values : array of shape (K,), optional
        They are visited in the order given; from small sets to large is fastest. A radius, and a Parameter
        that multiplies the penalty, have defaults: steps of 15%, from where the weights are held near zero
        until they are free, or fit the rows all but exactly.
    parameter : str, cvxpy Parameter or callable, default "radius"
        A field of the set, a scalar Parameter in it or in the penalty, or a function from a value to a set.
    **options
        As for `Model.solve`.

    Returns
    -------
    Path

    Examples
    --------
    >>> from cvxagg import Ball
    >>> path(Model([[1, 0], [0, 1]], [2, 1], constraint=Ball()), [1, 2, 3]).weights
    array([[1. , 0. ],
           [1.5, 0.5],
           [2. , 1. ]])
    """
    if not isinstance(model, Model):
        raise ValueError(f"a path needs a Model, as in path(Model(F, y, family, Ball())), not {type(model)}")
    variants = variants_of(model, parameter)
    model.data.refuse_changes()
    if values is None:
        return _default_path(model, variants, options)
    values = checked_values(values, variants.name)
    return Path(
        variants.name, values, tuple(track(_fits(model, variants, values, options), "Path", len(values)))
    )


def checked_values(values: ArrayLike, name: str) -> Array:
    """The values of a parameter, as a new vector. Infinity is allowed, since it is a ball's largest γ."""
    array = np.array(as_floats(list(values) if isinstance(values, Iterator) else values, "values"))
    if array.ndim != 1 or not len(array) or np.isnan(array).any():
        raise ValueError(f"values must be a non-empty list of numbers for {name}, not {values!r}")
    return array


def _fits(
    model: Model, variants: Variants, values: Array, options: dict[str, Any], line: Continuation | None = None
) -> Iterator[Fit | Pending]:
    fits = follow(model, variants, values.tolist(), options, line)
    for value in values.tolist():
        try:
            if isinstance(fit := next(fits), Exception):
                raise fit
        except (InfeasibleError, NoOptimumError, ConvergenceError) as error:
            error.add_note(f"This happened on the path, at {variants.name} = {value:g}.")
            raise
        yield fit


def _default_path(model: Model, variants: Variants, options: dict[str, Any]) -> Path:
    """Loosen the set or the penalty until it no longer matters, or until the rows are merely interpolated."""
    if variants.in_penalty:
        first, faint = _strengths(model, variants, options)
        values = first / _GROWTH ** np.arange(_MOST_VALUES)
    else:
        values, faint = _least_radius(model, variants) * _GROWTH ** np.arange(_MOST_VALUES), np.inf
    program, y = model._measured, np.asarray(model.data.rows.y)
    separable = program.loss.vector or (
        program.can_escape and not np.minimum(*program.loss.end_slopes(y)).any()
    )
    n = len(y) if model.data.sample_weight is None else np.count_nonzero(model.data.sample_weight)

    def can_interpolate(fit: Fit | Pending) -> bool:
        return bool(separable or 2 * np.count_nonzero(fit.weights) >= n)

    fits: list[Fit | Pending] = []
    for fit in track(_fits(model, variants, values, options), "Path"):
        fits.append(fit)
        last, scale = fits[max(len(fits) - 2, 0)], min(2 * program.null, fits[0].mean_deviance)
        still = np.abs(fit.weights - last.weights).sum() <= _SETTLED * np.abs(fit.weights).sum()
        gain = last.mean_deviance - fit.mean_deviance
        if variants.in_penalty:
            free = (
                values[len(fits) - 1] < faint
                and gain <= _SETTLED * abs(fit.mean_deviance) + 1e-12 * program.null
            )
        else:
            free = still or last.objective - fit.objective <= last.gap + fit.gap + 1e-13 * program.null
        if (free and last is not fit) or (
            0 <= fit.mean_deviance <= _EXPLAINED * scale and can_interpolate(fit)
        ):
            break
    # Of the strengths that all leave the weights as they were, the last is enough.
    moved = (
        k for k, fit in enumerate(fits) if not np.allclose(fit.weights, fits[0].weights, rtol=1e-9, atol=0)
    )
    skipped = max(next(moved, 0) - 1, 0)
    points = list(zip(values.tolist(), fits, strict=False))[skipped:]
    for _ in range(_HALVINGS):  # At low noise, all that matters happens within one step.
        steep = [
            k
            for k, ((_, before), (_, after)) in enumerate(pairwise(points))
            if 0 <= 2 * after.mean_deviance < before.mean_deviance and not can_interpolate(before)
        ]
        for k in reversed(steep):
            (value, before), middle = points[k], np.array([np.sqrt(points[k][0] * points[k + 1][0])])
            line = Continuation([(value, Warm(before.weights, before.intercept))])
            points.insert(k + 1, (float(middle[0]), next(_fits(model, variants, middle, options, line))))
    return Path(variants.name, np.array([value for value, _ in points]), tuple(fit for _, fit in points))


def _no_defaults(name: str) -> ValueError:
    return ValueError(
        f"pass the values of {name}: defaults exist only for a radius that can start at zero, and for a "
        "Parameter that multiplies the penalty"
    )


def _least_radius(model: Model, variants: Variants) -> float:
    """A hundredth of the radius at which the objective's tangent at radius zero would reach a perfect fit."""
    if not variants.name.endswith("radius"):
        raise _no_defaults(variants.name)
    try:
        origin = model._variant(*variants.at(0.0))
        fit = origin._solve(origin._region)[0]
    except InfeasibleError:
        raise _no_defaults(variants.name) from None
    except ConvergenceError as error:  # A single point may have no multipliers, but a rough gradient will do.
        if (fit := error.fit) is None:
            raise _no_defaults(variants.name) from None

    def gain(radius: float) -> float:
        region = model._variant(*variants.at(radius))._region
        return float(region.support(-fit.gradient) + fit.gradient @ fit.weights)

    if (slope := gain(1.0)) == np.inf:
        raise _no_defaults(variants.name)
    loss = max(model._measured.null, fit.mean_deviance / 2 * model._measured.loss.nonnegative)
    radius = 0.01 * float(loss / slope if slope > 0 else 1.0)
    for _ in range(_HALVINGS):  # A ball of a divergence grows as the root of its radius, so at first faster.
        if gain(radius) <= 0.02 * loss:
            break
        radius /= 4
    return radius


def _strengths(model: Model, variants: Variants, options: dict[str, Any]) -> tuple[float, float]:
    """A strength that holds the weights down, and one that is faint even for the column of least scale."""
    program, regions = model._measured, [model._variant(*variants.at(value))._region for value in (1, 2, 3)]
    centre, strengths = regions[0].nearest(np.zeros(model.shape[1])), []
    for j in np.argmin(program.units), np.argmax(program.units):
        # At this strength, it costs as much to move θ by one unit with this column as that can gain.
        moved = centre + program.units * (np.arange(len(centre)) == j)
        rate, again = np.diff([region.penalty_at(moved) - region.penalty_at(centre) for region in regions])
        if not abs(rate - again) <= 1e-6 * abs(rate) < np.inf:
            raise _no_defaults(variants.name)
        strengths += [program.null / abs(rate)] if rate else []
    if not strengths:
        raise _no_defaults(variants.name)
    # A ridge holds nothing at zero, so the strength grows for as long as that changes the deviance.
    tried, before = 2 * max(strengths) * 10.0 ** np.arange(_HALVINGS), -np.inf
    for k, fit in enumerate(_fits(model, variants._replace(regular=False), tried, options)):  # noqa: B007
        if fit.mean_deviance - before <= _EXPLAINED * max(program.null, abs(fit.mean_deviance)):
            break
        before = fit.mean_deviance
    return float(tried[max(k - 1, 0)]), _SETTLED * min(strengths)
