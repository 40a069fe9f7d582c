"""Check a user's data once, and put it in the form that the routes take."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

from cvxagg import inputs
from cvxagg.inputs import Array, Mask, Names, as_vector, listed, named_columns, refuse_rows
from cvxagg.losses import (
    Bernoulli,
    Binomial,
    Exponential,
    Family,
    Gaussian,
    Hinge,
    Logistic,
    LogScore,
    Loss,
    Multinomial,
)
from cvxagg.model import scales
from cvxagg.model.twins import find_twins
from cvxagg.routes.program import can_compress
from cvxagg.rows.blocks import Rows
from cvxagg.rows.passes import column_squares, moments

_LARGE = 2**24  # With more entries than this, F is converted a block at a time and never as a whole.
_SMALL = 2**17  # With fewer entries than this, F stays in cache and is not cut into blocks.
# Irregular numbers, none near zero, so that a change to any entry of F changes its product with them.
_PROBE = np.sin(np.arange(1.0, 8192) ** 2)
_PROBE += np.sign(_PROBE) / 2
_SAME = 1e-13  # Two such products agree to this share of the sum of their terms' sizes, whatever the order.
FOR_GAPS = (
    'For gaps, pass missing="fill" to use the mean of the other columns, or missing="drop" to skip rows'
)


class ChangedError(ValueError):
    """The user's array was overwritten after a model had read it."""


class Options(NamedTuple):
    """What `Model` takes about the data, beside F, y and the family."""

    intercept: bool = False
    sample_weight: Any = None
    offset: Any = None
    scale: str | None = None
    population: Any = None
    responses: str = "draws"
    missing: str = "raise"
    floor: float = scales.FLOOR


class Gaps(NamedTuple):
    """How many entries were filled, and how many rows were dropped."""

    filled: int = 0
    dropped: int = 0


@dataclass(frozen=True)
class Data:
    """Checked rows. Their y is per draw, and their weight includes the number of draws.

    A row that was dropped for a gap keeps its place, with a weight of zero.
    """

    rows: Rows
    loss: Loss
    names: Names | None
    scale: str
    sizes: Array  # Each column's root mean square.
    sample_weight: Array | None = None
    population: Rows | None = None
    options: Options = Options()  # noqa: RUF009
    classes: tuple[Any, ...] | None = None
    floor: float | tuple[float, ...] = 0.0
    floored: tuple[int, ...] = ()
    clipped: int = 0
    gaps: Gaps = Gaps()  # noqa: RUF009
    fingerprints: tuple["Fingerprint", ...] = ()

    @property
    def total(self) -> float:
        return float(self.rows.shape[0] if self.sample_weight is None else self.sample_weight.sum())

    @cached_property
    def twins(self) -> list[np.ndarray]:
        """The groups of identical columns."""
        return find_twins(
            [self.rows] if self.population is None else [self.rows, self.population], self.sizes
        )

    @cached_property
    def moments(self) -> Array | None:
        """The Gram matrix of [1, F, y], where least squares is better off with that than with the rows."""
        return moments(self.rows) if self.population is None and can_compress(self.rows, self.loss) else None

    @property
    def for_predictor(self) -> dict[str, Any]:
        """The fields of a `Predictor` that make it read new rows as these were read."""
        shared = {name: getattr(self, name) for name in ("scale", "names", "floor", "floored", "classes")}
        return shared | {"needs_offset": self.rows.offset is not None, "missing": self.options.missing}

    @property
    def notes(self) -> list[str]:
        """What a summary says about the reading."""
        notes = []
        if self.classes and not self.loss.vector:
            notes.append(f"Predictions are for the class {self.classes[1]!r}, against {self.classes[0]!r}.")
        if self.options.missing != "raise":
            filled, dropped = self.gaps
            notes.append(f"Gaps: {filled:,} missing entries were filled, and {dropped:,} rows were dropped.")
        if self.floored:
            columns = named_columns(np.array(self.floored), self.names)
            notes.append(f"A floor of {np.max(self.floor):.3g} keeps {columns} off the ends of the range.")
        if self.clipped:
            notes.append(
                f"{self.clipped:,} entries of F were clipped to {scales.CLIP:g} from the end of their range."
            )
        return notes

    def refuse_changes(self) -> None:
        """Raise if the user's F was overwritten after it was read. It costs one product with a vector."""
        for fingerprint in self.fingerprints:
            fingerprint.check(self.names)

    def take(self, chosen: np.ndarray) -> "Data":
        """Some of the rows, by number. They are copies, which no one else can change."""
        self.refuse_changes()
        weight = None if self.sample_weight is None else self.sample_weight[chosen]
        return replace(self, rows=self.rows.take(chosen), sample_weight=weight, fingerprints=())

    def with_sample_weight(self, weight: Array) -> "Data":
        """The same rows with other weights. A row that was dropped for a gap stays dropped."""
        weight, old = weight / weight.max(), self.sample_weight
        if self.gaps.dropped and old is not None:
            weight = weight * (old > 0)
        draws = self.loss.per_draw(self.rows.y)[1]
        return replace(
            self,
            rows=replace(self.rows, weight=weight if draws is None else weight * draws),
            sample_weight=weight,
        )

    def with_responses(self, y: Any) -> "Data":
        """The same dictionary with other responses."""
        n, means = self.rows.shape[0], self.options.responses == "means"
        if self.classes and inputs.labels_in(y):
            y = inputs.as_codes(y, self.classes)
        y, _ = read_responses(y, self.loss, n, self.sample_weight, means)
        data = replace(self, rows=replace(self.rows, y=y))
        data.__dict__["twins"] = self.twins
        return data


class Fingerprint(NamedTuple):
    """The product of a vector with a table that may share the user's memory. The vector is `rows.y`."""

    what: str
    rows: Rows
    product: Array
    sizes: Array

    def check(self, names: Names | None) -> None:
        now = self.rows.per_column(lambda block: block.transpose_times(block.y))
        changed = ~(np.abs(now - self.product) <= _SAME * np.abs(self.rows.y).sum() * self.sizes)
        if changed.any():
            raise ChangedError(
                f"{self.what} has been changed in place since the model read it, in "
                f"{named_columns(np.flatnonzero(changed), names)}: fit again, on a copy if it will change"
            )


def read_data(F: Any, y: Any, loss: Loss, options: Options) -> Data:
    """Check everything, and decide what it means."""
    _check_options(loss, options)
    trials = getattr(loss, "trials", None)
    lazy = hasattr(F, "__dask_graph__")
    y, classes = _read_labels(F, y if lazy else in_memory(y), loss)
    if lazy:
        from cvxagg.model.partitions import read_partitions

        data = read_partitions(F, y, loss, options, classes)
    else:
        weight, offset = in_memory(options.sample_weight), in_memory(options.offset)
        inputs.refuse_misaligned(F=indexed(F), y=y, sample_weight=weight, offset=offset, trials=trials)
        table, names = read_dictionary(F, loss, classes=classes)
        data = read_rows(table, y, weight, offset, loss, options, names, classes, whole=True)
    return data if options.population is None else _with_population(data, loss, options)


def _check_options(loss: Loss, options: Options) -> None:
    if options.scale not in (None, "link", "mean"):
        raise ValueError(f'scale must be "link" or "mean", not {options.scale!r}')
    if options.responses not in ("draws", "means"):
        raise ValueError(f'responses must be "draws" or "means", not {options.responses!r}')
    check_missing(options.missing)
    if not 0 <= options.floor < 1:
        raise ValueError(f"floor must be a share from 0 up to 1, not {options.floor!r}")
    if options.intercept not in (True, False):
        raise ValueError(
            f"intercept must be True or False, not {options.intercept!r}; a known constant is an offset"
        )
    if (options.intercept or options.offset is not None) and isinstance(loss, Multinomial | LogScore):
        raise ValueError(f"{loss.name} takes no intercept and no offset")


def check_missing(missing: str) -> None:
    if missing not in ("raise", "fill", "drop"):
        raise ValueError(f'missing must be "raise", "fill" or "drop", not {missing!r}')


def in_memory(values: Any) -> Any:
    """A Dask collection's values, with any index, which shows whether Dask has put them in another order."""
    return values.compute() if hasattr(values, "__dask_graph__") else values


def indexed(F: Any) -> Any:
    """F or, if it is a dict, one of its values that has an index."""
    if type(F) is np.ndarray or not isinstance(F, Mapping):
        return F
    return next((part for part in F.values() if hasattr(part, "iloc")), None)


def _takes_two_classes(loss: Loss) -> bool:
    return isinstance(loss, Logistic | Exponential | Hinge) or type(loss) is Bernoulli


def _read_labels(F: Any, y: Any, loss: Loss) -> tuple[Any, tuple[Any, ...] | None]:
    """y with class numbers in place of labels, and the labels. They are sorted, as in scikit-learn."""
    if not (classes := inputs.labels_in(y)) or not (
        isinstance(loss, Multinomial) or _takes_two_classes(loss)
    ):
        return y, None
    first = next(iter(F.values()), ()) if isinstance(F, Mapping) else F
    # An F with no axis of classes gives no count, and is refused when it is read.
    count = np.shape(first)[2 - (first is not F) :] if loss.vector else (2,)
    if count in ((), (len(classes),)):
        return inputs.as_codes(y, classes), classes
    if not isinstance(classes[0], str):
        return y, None
    raise ValueError(f"{loss.name} has {listed(count)} classes here, but y has the labels {listed(classes)}")


def read_dictionary(
    F: Any, loss: Loss, what: str = "F", classes: tuple[Any, ...] | None = None
) -> tuple[Any, Names | None]:
    """F as a sparse array, or as a dense one with the columns last. Its values are not yet checked."""
    if type(F) in (np.ndarray, np.memmap) and F.ndim == 2 and F.size > _LARGE and F.dtype.kind in "biuf":
        table, names = np.asarray(F), None
    elif type(F) is not np.ndarray and sp.issparse(F):
        if (
            F.ndim != 2
            or 0 in F.shape
            or F.dtype.kind not in "biuf"
            or loss.vector
            or isinstance(loss, LogScore)
        ):
            raise ValueError(f"{loss.name} cannot take a sparse {what} of shape {F.shape} and type {F.dtype}")
        # SciPy sorts and merges stored entries in place, and would do so in the user's own arrays.
        untidy = F.format == "csc" and not F.has_canonical_format
        return sp.csc_array(F, dtype=np.float64, copy=untidy), None
    else:
        if type(F) is not np.ndarray and isinstance(F, Mapping):
            F = {name: _by_class(part, loss, classes) for name, part in F.items()}
        table, names = inputs.as_table(F, what, check_finite=False)
    if table.ndim != 2 + loss.vector:
        shape = "(rows, models, classes)" if loss.vector else "(rows, columns)"
        raise ValueError(f"{loss.name} needs {what} of shape {shape}, not {table.shape}")
    return np.ascontiguousarray(table.transpose(0, 2, 1)) if loss.vector else table, names


def _by_class(part: Any, loss: Loss, classes: tuple[Any, ...] | None) -> Any:
    """One model's predictions, in the classes' order if it names them. Of two probabilities, the second."""
    wanted = tuple(map(str, classes or ()))
    if wanted and set(inputs.column_names(part) or ()) == set(wanted):
        part = inputs.select(part, wanted, "F")
    if _takes_two_classes(loss) and np.shape(part)[1:] == (2,):
        both = inputs.as_floats(part, "F")
        if scales.class_scale(both[~np.isnan(both).any(axis=1)]) == "mean":
            return part.iloc[:, 1] if hasattr(part, "iloc") else both[:, 1]
    return part


def read_rows(
    table: Any,
    y: Any,
    weight: Any,
    offset: Any,
    loss: Loss,
    options: Options,
    names: Names | None,
    classes: tuple[Any, ...] | None = None,
    whole: bool = False,
) -> Data:
    """The data, from what `read_dictionary` gave. Only the `whole` of the rows can show what they mean."""
    n, scale, given, gaps = table.shape[0], options.scale or "link", table, Gaps()
    weight = None if weight is None else inputs.as_sample_weight(weight, n)
    weight = None if weight is None else weight / weight.max()
    if isinstance(loss, LogScore) != (y is None):
        takes_none = "takes y=None: F holds each model's log density at the responses"
        raise ValueError(f"{loss.name} {'needs responses y' if y is None else takes_none}")
    if options.missing != "raise":
        table, y, weight, offset, gaps = close_gaps(table, y, weight, offset, loss, options)
        if weight is not None and not weight.any():
            raise ValueError("every row with any weight has a gap, so none is left")
    offset = None if offset is None else read_offset(offset, n).copy()
    if y is None:
        table, y = split_densities(raw := table, loss, scale, "F", names)
        draws = weight
    else:
        raw, (y, draws) = table, read_responses(y, loss, n, weight, options.responses == "means")
    if isinstance(loss, Multinomial):
        by_model = table.shape[2] > 1 and scales.class_scale(table.transpose(0, 2, 1))
        if by_model and not scales.class_scale(table):
            raise ValueError(
                "F sums to one over its second axis, so it seems to be ordered (rows, classes, models). "
                f"{loss.name} needs (rows, models, classes): pass F.transpose(0, 2, 1)"
            )
        refuse_rows(y >= table.shape[1], f"F has {table.shape[1]} classes, but y has a higher class number")
    rows = Rows(table, y, draws, offset)
    read: dict[str, Any] = {}
    if scales.needs_link(loss, scale):
        rows, read = _on_link_scale(rows, loss, options.floor * whole, names)
    sizes, fingerprint = measure_columns(rows, "F", names)
    if whole:
        refuse_misreading(raw, y, draws, offset, loss, options, names, classes)
    read["fingerprints"] = (fingerprint,) * (rows.F is given)
    kept = Options(responses=options.responses, missing=options.missing)
    return Data(rows, loss, names, scale, sizes, weight, None, kept, classes, gaps=gaps, **read)


def refuse_misreading(
    F: Any,
    y: Array,
    weight: Array | None,
    offset: Array | None,
    loss: Loss,
    options: Options,
    names: Names | None,
    classes: tuple[Any, ...] | None,
) -> None:
    """Means mixed as if they were θ, or classes in the wrong order, give a poor fit and no other sign."""
    predictions = classes and (options.scale == "mean" or not options.intercept) and not sp.issparse(F)
    if classes and predictions and (code := scales.contrary_class(F, y)) is not None:
        raise ValueError(
            f"the labels are taken in sorted order, {listed(classes)}, but what F gives {classes[code]!r} "
            "is lowest on the rows of that class. Pass y as class numbers, in the order that F has"
        )
    if options.scale or not scales.can_mistake(loss):
        return
    if scales.choose_scale(F, y, loss, weight, offset, options.intercept, names) == "mean":
        means = f"means or probabilities rather than {loss.name}'s θ"
        kind = "densities rather than their logs" if isinstance(loss, LogScore) else means
        raise ValueError(f'F looks like {kind}. Pass scale="mean" if so, and otherwise scale="link"')


def refuse_bad_entries(table: Any, what: str, names: Names | None) -> None:
    """Raise a ValueError that names the first rows and columns with a NaN or an infinity."""
    if not sp.issparse(table):
        table = table.transpose(0, 2, 1) if table.ndim == 3 else table
        inputs.refuse_non_finite(table, what, names, FOR_GAPS * (what == "F"))
    elif not np.isfinite(table.data).all():
        entries = table.tocoo()
        rows, columns = (index[~np.isfinite(entries.data)] for index in entries.coords)
        bad = np.isin(np.arange(table.shape[0]), rows)
        refuse_rows(bad, f"{what} has NaN or infinite values in columns {listed(np.unique(columns))}")


def gaps_in(table: Any) -> Mask:
    """Which column has a gap in which row. One NaN among its classes makes a model's row a gap."""
    return np.isnan(table).reshape(len(table), -1, table.shape[-1]).any(axis=1)


def fill_gaps(table: Array, gaps: Mask, loss: Loss, scale: str | None) -> Array:
    """A copy, in which each gap holds the mean of its row's other columns, or NaN if there are none.

    The mean is of the numbers as given, except that log densities are mixed as densities.
    """
    table, rows = table.astype(float), np.flatnonzero(gaps.any(axis=1))
    absent = gaps[rows].reshape(len(rows), *[1] * (table.ndim - 2), gaps.shape[1])
    count = (~absent).sum(axis=-1, keepdims=True)
    with np.errstate(all="ignore"):
        if isinstance(loss, LogScore) and scale != "mean":
            mean = logsumexp(np.where(absent, -np.inf, table[rows]), axis=-1, keepdims=True) - np.log(count)
        else:
            mean = np.where(absent, 0, table[rows]).sum(axis=-1, keepdims=True) / count
    table[rows] = np.where(absent, mean, table[rows])
    return table


def close_gaps(
    table: Any, y: Any, weight: Array | None, offset: Any, loss: Loss, options: Options
) -> tuple[Any, Any, Any, Any, Gaps]:
    """The same four with no NaN, and the counts. A row that cannot be filled gets a weight of zero."""
    if sp.issparse(table):
        raise ValueError(f"missing={options.missing!r} needs a dense F")
    n, gaps = len(table), gaps_in(table)
    y = None if y is None else as_vector(y, "y", n, check_finite=False)
    offset = as_vector(offset, "offset", n, check_finite=False) if np.ndim(offset) else offset
    dropped = gaps.all(axis=1) if options.missing == "fill" else gaps.any(axis=1)
    for vector in y, offset:
        dropped |= vector is not None and np.isnan(vector)
    counts = Gaps(int(gaps[~dropped].sum()), int(dropped.sum()))
    table = fill_gaps(table, gaps, loss, options.scale) if any(counts) else table
    if counts.dropped:
        # A dropped row gets the numbers of a sound one, so that the checks pass over it.
        sound = int((dropped | np.isinf(table).reshape(n, -1).any(axis=1)).argmin())
        table[dropped] = 1.0 if dropped.all() else table[sound]
        if y is not None:
            y = np.where(
                dropped, 0.0 if isinstance(loss, Binomial) else 1.0 if dropped.all() else y[sound], y
            )
        offset = None if offset is None else np.where(dropped, 0.0, offset)
        weight = np.where(dropped, 0.0, 1.0 if weight is None else weight)
    return table, y, weight, offset, counts


def split_densities(
    table: Array, loss: Any, scale: str, what: str, names: Names | None
) -> tuple[Array, Array]:
    """For the log score. A model may give a row no density at all, as long as another gives it some."""
    if scale == "mean":
        refuse_rows(table < 0, f'with scale="mean", {what} holds densities, but some are negative')
        with np.errstate(divide="ignore"):
            table = np.log(table)
    ratios, largest = loss.split(table)
    if not np.isfinite(largest).all():
        refuse_bad_entries(np.where(table == -np.inf, 0, table), what, names)
        refuse_rows(largest == -np.inf, f"every column of {what} has zero density")
    return ratios, largest


def at_the_ends(table: Array, weight: Array | None, loss: Loss) -> Any:
    """Which columns of means reach an end of their range, on a row that has weight."""
    ends = (table <= loss.mean_range[0]) | (table >= loss.mean_range[1])
    return (ends if weight is None else ends[weight > 0]).reshape(-1, table.shape[-1]).any(axis=0)


def _on_link_scale(
    rows: Rows, loss: Loss, share: float, names: Names | None, what: str = "F"
) -> tuple[Rows, dict[str, Any]]:
    """Rows of means as rows of θ, and the fields of `Data` that say what was floored and clipped."""
    table, (low, high) = rows.F, loss.mean_range
    if sp.issparse(table):
        raise ValueError(f'scale="mean" would make a sparse {what} dense: pass θ, or a dense array')
    refuse_bad_entries(table, what, names)
    least, most = scales.check_means(loss, table, what, names)
    read: dict[str, Any] = {}
    if share:
        totals = scales.response_totals(loss, rows.y, rows.weight, rows.offset, table.shape[1])
        read["floor"] = scales.floor_for(loss, totals, share)
        if (least <= low or most >= high) and np.any(read["floor"]):
            read["floored"] = tuple(np.flatnonzero(at_the_ends(table, rows.weight, loss)).tolist())
            table = scales.with_floor(loss, table, **read)
    if scales.is_clipped(loss, least) or scales.is_clipped(loss, most):
        read["clipped"] = int(np.count_nonzero(scales.is_clipped(loss, table)))
    if table.size > _LARGE:
        return Rows(table, rows.y, rows.weight, rows.offset, partial(scales.to_link, loss)), read
    return Rows(scales.to_link(loss, table), rows.y, rows.weight, rows.offset), read


def measure_columns(rows: Rows, what: str, names: Names | None) -> tuple[Array, Fingerprint]:
    """Each column's root mean square, and the table's fingerprint.

    One pass gives both. It also finds NaN, infinity and what squares cannot hold.
    """
    F, n = rows.F, len(rows.y)
    probe = _PROBE[:n] if n <= len(_PROBE) else np.resize(_PROBE, n)
    if F.ndim == 3:
        probe = np.resize(_PROBE, F.shape[:2])
    probed, product = Rows(F, probe, rows.weight, None, rows.transform), None
    if type(F) is np.ndarray and F.ndim == 2 and F.size < _SMALL and rows.weight is None:
        squares = np.einsum("ij,ij->j", F, F)
    elif rows.first_look and np.ptp(rows.y):
        (squares, product), probed = rows.first_look, Rows(F, rows.y - rows.y.mean())
    else:
        squares, product = probed.per_column(lambda b: np.array([column_squares(b), b.transpose_times(b.y)]))
    if not 1e-280 < squares.min() <= squares.max() < 1e280:
        refuse_bad_entries(F, what, names)
        extreme, faint = squares > 1e280, np.flatnonzero(squares < 1e-280)
        if faint.size:
            extreme[faint] = rows.columns(faint).reduce(lambda b: abs(b.F).reshape(-1, len(faint)).sum(0)) > 0
        if extreme.any():
            columns = named_columns(np.flatnonzero(extreme), names)
            raise ValueError(f"the size of {columns} of {what} is outside 1e-140 to 1e140: rescale it")
    elif rows.weight is not None and not rows.weight.all():
        refuse_bad_entries(F, what, names)
    sizes = np.sqrt(squares / (n if rows.weight is None else np.count_nonzero(rows.weight)))
    return sizes, Fingerprint(what, probed, probe.dot(F) if product is None else product, sizes)


def read_responses(
    y: Any, loss: Loss, n: int, weight: Array | None, means: bool
) -> tuple[Array, Array | None]:
    """y per draw, and each row's weight times its number of draws. `means` need not be possible draws."""
    if y is None:
        raise ValueError(f"{loss.name} needs responses y")
    y = as_vector(y, "y", n, check_finite=False).copy()
    inputs.refuse_non_finite(y, "y", None, 'In aggregate, missing="drop" skips such rows')
    if type(loss) is Gaussian:
        return y, weight
    if not means:
        loss.check(y)
    y, draws = loss.per_draw(y)
    if means:
        low, high = loss.mean_range
        refuse_rows(
            (y < low) | (y > high) | (loss.open_range & (y == low)), f"{loss.name} cannot have such a mean"
        )
    if draws is None:
        return y, weight
    weight = draws * (1.0 if weight is None else weight)
    if not np.any(weight):
        raise ValueError("no row with any weight has any trials")
    return y, weight


def read_offset(offset: Any, n: int, check_finite: bool = True) -> Array:
    offset = np.full(n, inputs.as_floats(offset, "offset")) if np.ndim(offset) == 0 else offset
    return as_vector(offset, "offset", n, check_finite=check_finite)


def _with_population(data: Data, loss: Loss, options: Options) -> Data:
    size, population = data.rows.shape[1], options.population
    if not isinstance(loss, Family):
        raise ValueError(f"population needs an exponential family with its canonical link, not {loss.name}")
    trials: Any = getattr(loss, "trials", None)
    per_row = {"sample_weight": options.sample_weight, "offset": options.offset}
    per_row["trials for each row"] = trials if np.ndim(trials) else None
    if given := [name for name, value in per_row.items() if value is not None]:
        raise ValueError(f"population cannot be combined with {' or '.join(given)}, which its rows lack")
    if data.sample_weight is not None:  # Rows were dropped, and these must have no weights.
        kept = data.rows.ready()
        data = replace(data, rows=kept if trials else replace(kept, weight=None), sample_weight=None)
    if sp.issparse(population):
        table, _ = read_dictionary(population, loss, "population")
        if table.shape[1] != size:
            raise ValueError(f"population has {table.shape[1]} columns, but F has {size}")
    else:
        table = inputs.as_new_table(population, "population", data.names, size, check_finite=False)
        if options.missing != "raise":
            table, _, kept, _, _ = close_gaps(table, None, None, None, loss, options)
            table = table if kept is None else table[kept > 0]
    draws = None if trials is None else np.full(table.shape[0], float(trials))
    rows, clipped = Rows(table, np.zeros(table.shape[0]), draws), data.clipped
    if scales.needs_link(loss, data.scale):
        if not sp.issparse(table):
            scales.check_means(loss, table, "population", data.names)
            rows = replace(rows, F=scales.with_floor(loss, table, data.floor, data.floored))
        rows, read = _on_link_scale(rows, loss, 0.0, data.names, "population")
        clipped += read.get("clipped", 0)
    sizes, fingerprint = measure_columns(rows, "population", data.names)
    fingerprints = (*data.fingerprints, fingerprint)
    return replace(data, population=rows, sizes=sizes, clipped=clipped, fingerprints=fingerprints)
