"""Check a user's data once, and put it in the form that the routes take."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxagg import inputs
from cvxagg.inputs import Array, Names, named_columns, refuse_rows
from cvxagg.lazy import cached_property, cp
from cvxagg.losses import Family, LogScore, Loss, Multinomial, Quantile
from cvxagg.losses.base import HasMean
from cvxagg.losses.families import trials_of
from cvxagg.reading import scales
from cvxagg.reading.columns import Fingerprint, measure_columns
from cvxagg.reading.gaps import Gaps, close_gaps
from cvxagg.reading.means import on_link_scale, refuse_misreading
from cvxagg.reading.options import Options, check_options, pool_of
from cvxagg.reading.pooling import Pooled, read_pooled
from cvxagg.reading.tables import (
    in_memory,
    indexed,
    read_dictionary,
    read_labels,
    read_offset,
    read_responses,
    split_densities,
)
from cvxagg.routes.compression import can_compress
from cvxagg.rows.blocks import Rows
from cvxagg.rows.duplicates import find_duplicates
from cvxagg.rows.passes import moments
from cvxagg.threads import single_blas

_HOPELESS = 1e-130  # A density over the best model's.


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
    pooled: Pooled | None = None

    @property
    def family(self) -> Loss:
        """The user's family. In a linear pool, `loss` is its loss as a function of the mean."""
        return self.pooled.loss.family if self.pooled else self.loss

    @property
    def total(self) -> float:
        return float(self.rows.shape[0] if self.sample_weight is None else self.sample_weight.sum())

    @cached_property
    def twins(self) -> list[np.ndarray]:
        """The groups of identical columns."""
        return find_duplicates(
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
        offset = self.pooled.exposed if self.pooled else self.rows.offset is not None
        return shared | {"needs_offset": offset, "missing": self.options.missing, "pool": self.options.pool}

    def actual_over_expected(self, w: Array, intercept: float) -> Array | None:
        """The total of y over that of the fitted means, or each class's. None if y can be negative."""
        family = self.family
        if family.mean_range[0] != 0 or not isinstance(family, HasMean):
            return None
        loss: Any = self.loss
        used = np.flatnonzero(w)
        rows = replace(self.rows, F=self.pooled.means) if self.pooled else self.rows

        def totals(block: Rows) -> tuple[Array, Array]:
            means = loss.mean(block.theta(w[used], intercept))
            y = block.y[:, None] == np.arange(means.shape[1]) if family.vector else block.y
            return block.weigh(y).sum(axis=0), block.weigh(means).sum(axis=0)

        self.refuse_changes()
        actual, expected = (rows.columns(used) if len(used) < len(w) else rows).reduce(totals)
        with np.errstate(all="ignore"):
            return actual / expected

    @property
    def notes(self) -> list[str]:
        """What a summary says about the reading."""
        notes = []
        if self.classes and not self.family.vector:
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
        pooled = self.pooled and self.pooled.take(chosen)
        return replace(
            self, rows=self.rows.take(chosen), sample_weight=weight, fingerprints=(), pooled=pooled
        )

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
        if self.pooled and self.family.vector:
            return replace(self, rows=replace(self.rows, F=self.pooled.dictionary(y), y=y))
        data = replace(self, rows=replace(self.rows, y=y))
        data.__dict__["twins"] = self.twins
        return data


@single_blas()
def read_data(F: Any, y: Any, loss: Loss, options: Options) -> Data:
    """Check everything, and decide what it means."""
    check_options(loss, options)
    if isinstance(loss, Quantile) and np.ndim(loss.level):
        raise ValueError("a Model has one level: pass several to aggregate, online or aggregate_by_group")
    trials = trials_of(loss)
    lazy = hasattr(F, "__dask_graph__")
    y, classes = read_labels(F, y if lazy else in_memory(y), loss)
    if pool_of(loss, options):
        if lazy:
            raise ValueError('pool="linear" needs F in memory: pass F.compute()')
        options = options._replace(scale=options.scale or "mean")
    if lazy:
        from cvxagg.model.partitions import read_partitions

        data = read_partitions(F, y, loss, options, classes)
    else:
        weight, offset = in_memory(options.sample_weight), in_memory(options.offset)
        inputs.refuse_misaligned(F=indexed(F), y=y, sample_weight=weight, offset=offset, trials=trials)
        table, names = read_dictionary(F, loss, classes=classes)
        data = read_rows(table, y, weight, offset, loss, options, names, classes, whole=True)
    return data if options.population is None else _with_population(data, loss, options)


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
        # A model that is so far behind on every row cannot matter, and its squares would underflow.
        table[:, (table if weight is None else table[weight > 0]).max(axis=0) < _HOPELESS] = 0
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
    if pool := pool_of(loss, options):
        rows, read = read_pooled(rows, pool, scale, options.floor, names)
    elif scales.needs_link(loss, scale):
        rows, read = on_link_scale(rows, loss, options.floor * whole, names)
    plain = whole and draws is None and offset is None and options.population is None
    gram = moments(rows) if plain and can_compress(rows, loss) else None
    sizes, fingerprint = measure_columns(rows, "F", names, gram)
    if whole:
        refuse_misreading(raw, y, draws, offset, loss, options, names, classes)
    read["fingerprints"] = (fingerprint,) * (rows.F is given)
    kept = Options(responses=options.responses, missing=options.missing, pool=options.pool)
    data = Data(rows, pool or loss, names, scale, sizes, weight, None, kept, classes, gaps=gaps, **read)
    if gram is not None:
        vars(data)["moments"] = gram
    return data


def _with_population(data: Data, loss: Loss, options: Options) -> Data:
    size, population = data.rows.shape[1], options.population
    if not isinstance(loss, Family):
        raise ValueError(f"population needs an exponential family with its canonical link, not {loss.name}")
    trials = trials_of(loss)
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
        rows, read = on_link_scale(rows, loss, 0.0, data.names, "population")
        clipped += read.get("clipped", 0)
    sizes, fingerprint = measure_columns(rows, "population", data.names)
    fingerprints = (*data.fingerprints, fingerprint)
    return replace(data, population=rows, sizes=sizes, clipped=clipped, fingerprints=fingerprints)


@dataclass(frozen=True, eq=False)
class ColumnLosses:
    """Q-aggregation's penalty Σⱼ wⱼ·(mean loss of column j). Unlike a user's, it depends on the responses."""

    losses: Array

    def __call__(self, w: "cp.Variable") -> "cp.Expression":
        return np.where(np.isfinite(self.losses), self.losses, 0) @ w  # The set rules out the others.
