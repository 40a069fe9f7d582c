"""The problem as the routes see it.

Minimise mean ℓ(Fw + intercept + offset, y) + linear·w + π(w) over a set.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from cvxagg.inputs import Array
from cvxagg.lazy import cached_property
from cvxagg.losses.base import LinkedLoss, PiecewiseLinear, SmoothLoss
from cvxagg.losses.families import Gaussian
from cvxagg.losses.kinds import OwnLoss, of_its_kind
from cvxagg.routes import settings
from cvxagg.routes.region import Region
from cvxagg.routes.settings import EPSILON
from cvxagg.rows.blocks import Rows
from cvxagg.rows.passes import Order, Sums, expand, response_summary
from cvxagg.threads import single_blas

_NO_COLUMNS = np.arange(0)


@dataclass(frozen=True)
class Point:
    """Weights, with what a pass over the rows found there."""

    w: Array
    intercept: float
    objective: float
    penalty: float
    sums: Sums
    order: Order
    on_face: bool = False  # Whether w minimises a quadratic over the set, which leaves exact zeros.
    outside: bool = False  # Whether w may miss the set by more than rounding.


@dataclass(frozen=True)
class Program:
    """Rows, a loss and a region, with the sizes that give tolerances their meaning."""

    rows: Rows
    loss: Any
    region: Region
    intercept: bool
    total: float  # The divisor that makes sums over rows into means.
    weight: float  # The sum of the rows' weights. It differs from `total` when a row is several draws.
    scales: Array  # Each column's root mean square.
    average: float  # The mean response.
    centre: float  # The constant model's θ.
    null: float  # The constant model's half deviance: the unit of the gap.
    unit: float  # The move in θ that costs about `null`: the unit of a step.
    can_escape: bool  # Whether some row's loss falls for ever as its θ runs away.
    names: Any = None  # A label for each column, for messages.
    linear: Array | None = None  # With `constant`, what the sample adds to a known-design objective.
    constant: float = 0.0

    @property
    def smooth(self) -> bool:
        return isinstance(self.loss, SmoothLoss)

    @cached_property
    def units(self) -> Array:
        """For each column, the weight that moves θ by one unit."""
        return self.unit / np.where(self.scales > 0, self.scales, self.scales.max() or self.unit)

    @cached_property
    def hessian_order(self) -> Order:
        """The form in which the Hessian is cheapest to use."""
        n, size = self.rows.shape
        if self.region.quadratic is not None:
            return Order.GRAM
        if size > settings.LARGEST_ORACLE_GRAM and self.region.oracle:
            return Order.FACTOR
        largest = settings.LARGEST_SPARSE_GRAM if self.rows.sparse else settings.LARGEST_GRAM
        # Pivoting in a working set frees fewer weights than there are rows, so it needs no wide factor.
        wide = size > max(n, settings.FEWEST_PRICED) and not (
            self.region.restricted and self.region.structure
        )
        return Order.FACTOR if wide or (size > largest and (self.rows.sparse or size > n)) else Order.GRAM

    @cached_property
    def pass_costs(self) -> tuple[float, float]:
        """What a gradient costs, and what a Hessian adds, in the multiply-adds of a matrix product.

        Reading an entry from memory takes about ten of those, and a row's exponentials about three hundred.
        """
        (n, size), entries = self.rows.shape, self.rows.entries
        gradient = 10 * entries + 300 * n + self.rows.pass_overhead
        if self.hessian_order == Order.FACTOR:
            return gradient, 40.0 * entries
        return gradient, entries * ((200 * entries / n if self.rows.sparse else size / 2) + 25)

    @property
    def set_is_heavy(self) -> bool:
        """Whether the compiled set alone costs a solver about as much as it would together with the rows."""
        heavy = max(self.rows.entries / 4, settings.FEWEST_PRICED**2)
        return self.region.structure is None and self.region.relaxed_form.A.nnz > heavy

    def evaluate(
        self, w: Array, intercept: float, order: Order, penalty: float | None = None, **flags: bool
    ) -> Point:
        """One pass over the rows."""
        sums = expand(self.rows, self.loss, w, intercept, order)
        penalty = self.region.penalty_at(w) if penalty is None else penalty
        objective = sums.value / self.total + self.constant + penalty
        if self.linear is not None:
            objective += float(self.linear @ w)
        return Point(
            w, intercept, objective if abs(objective) < np.inf else np.inf, penalty, sums, order, **flags
        )

    def again(self, point: Point, order: Order) -> Point:
        """The same point, expanded to another order."""
        flags = {"on_face": point.on_face, "outside": point.outside}
        return self.evaluate(point.w, point.intercept, order, point.penalty, **flags)

    def gradient(self, sums: Sums) -> Array:
        """The gradient in w of everything but the penalty."""
        gradient = sums.gradient[1:] / self.total
        return gradient if self.linear is None else gradient + self.linear

    def saturated(self, point: Point) -> Any:
        """Whether some row is so far down the tail of its loss that the objective no longer shows it."""
        usual = np.maximum(self.null / self.unit**2, point.sums.curvature / self.total)
        return self.can_escape and point.sums.flattest < settings.SATURATED * usual

    def rounding(self, point: Point) -> tuple[Any, Any]:
        """How much of the objective at `point` is rounding error, and how much of a predicted decrease.

        An error in θ enters the first at first order. At an optimum it enters the second only squared.
        """
        theta = settings.ROUNDING * (np.abs(point.w) @ self.scales + abs(point.intercept) + self.unit)
        terms = abs(point.sums.value) / self.total + abs(self.constant) + abs(point.penalty)
        decrease = 20 * EPSILON * terms + 3 * theta**2 * point.sums.curvature / self.total
        return decrease + theta * point.sums.spread / self.total, decrease

    def blur(self, point: Point) -> float:
        """The first of those, summed row by row: the steepest rows need not be the ones with large terms."""
        if not self.smooth or self.rows.implicit or self.loss.vector:
            return float(self.rounding(point)[0])
        loss, w, intercept = self.loss, point.w, point.intercept

        def errors(block: Rows) -> float:
            theta = block.theta(w, intercept)
            terms = abs(block.F) @ np.abs(w) + abs(intercept) + np.abs(theta)
            return float(block.weigh(np.abs(loss.derivatives(theta, block.y)[0])) @ terms)

        return settings.ROUNDING * self.rows.reduce(errors) / self.total

    def verify(self, w: Array, intercept: float) -> None:
        """Refuse a user's loss whose own formulas are wrong at this point, on which a proof would rest."""
        if isinstance(self.loss, OwnLoss):
            loss, unit = self.loss, self.unit
            self.rows.reduce(lambda block: [loss.verify(block.theta(w, intercept), block.y, unit)])  # type: ignore[func-returns-value]

    def sample(self, count: int) -> Program | None:
        """The same problem on about `count` of the rows, or None if those have no weight."""
        rows = self.rows.sample(count)
        kept = len(rows.y) if rows.weight is None else float(rows.weight.sum())
        return replace(self, rows=rows, total=self.total * kept / self.weight, weight=kept) if kept else None

    def restrict(self, chosen: np.ndarray, region: Region) -> Program:
        """The same problem on some of the columns, with the others' weights fixed at zero."""
        rows = self.rows.columns(chosen)
        # Well-filled columns are faster dense, which is allowed while that takes less room than F does.
        if rows.sparse and rows.shape[0] * len(chosen) < min(20 * rows.entries, self.rows.entries):
            rows = replace(rows, F=rows.F.toarray())
        names = chosen if self.names is None else np.array(self.names, dtype=object)[chosen]
        linear = None if self.linear is None else self.linear[chosen]
        return replace(self, rows=rows, region=region, scales=self.scales[chosen], names=names, linear=linear)


def make_program(
    rows: Rows,
    loss: Any,
    region: Region,
    intercept: bool,
    scales: Array,
    total: float | None = None,
    names: Any = None,
) -> Program:
    """Measure the responses and the constant model. `total` defaults to the sum of the rows' weights."""
    bare = rows.columns(_NO_COLUMNS)
    weight, average, least, most = response_summary(bare)
    total, some = total or weight, np.array([least, average, most])
    with np.errstate(all="ignore"):
        if type(loss).centre is not LinkedLoss.centre or not type(loss).__module__.startswith("cvxagg."):
            some = np.append(
                bare.sample(min(settings.FEWEST_SAMPLED, bare.shape[0])).ready().y, [least, most]
            )
            loss = of_its_kind(loss, some)
        centre = loss.centre(some, average)
        null, unit = _sizes(bare, loss, (average, centre), total)
        if least == most or not (0 < null < np.inf and 0 < unit < np.inf):
            spare = _sizes_if_perfect(loss, centre, average, scales)
            null, unit = (
                (null, unit)
                if EPSILON * spare[0] < null < np.inf and bare.offset is not None and 0 < unit < np.inf
                else spare
            )
        can_escape = loss.vector or not np.all(loss.end_slopes(np.array([least, most])))
        if isinstance(loss, OwnLoss) and not loss.vector:
            for distance in 0.1, 1, 10:
                theta = centre + distance * unit * np.sin(np.arange(1.0, len(some) + 1) ** 2)
                loss.verify(
                    np.where((theta > loss.domain[0]) & (theta < loss.domain[1]), theta, centre),
                    some,
                    unit,
                    curvature=True,
                )
    can_escape = can_escape and not isinstance(loss, PiecewiseLinear)
    return Program(
        rows, loss, region, intercept, total, weight, scales, average, centre, null, unit, can_escape, names
    )


def _sizes(bare: Rows, loss: Any, guess: tuple[float, float], total: float) -> tuple[float, float]:
    """What the constant model loses against a perfect fit, and the move in θ that costs as much."""
    plain, centre, nothing = (
        replace(bare, offset=None) if bare.offset is not None else bare,
        guess[1],
        np.zeros(0),
    )
    if isinstance(loss, PiecewiseLinear):

        def distances(block: Rows) -> Array:
            pieces = loss.pieces(block.y)
            least = np.min([pieces.value(kink) for kink in pieces.kinks], axis=0)
            away = np.abs(pieces.kinks - centre).min(axis=0)
            lost = np.abs(pieces.value(np.full_like(away, centre)) - least)
            return block.weigh(np.column_stack([lost, away, away * pieces.rises.sum(axis=0)])).sum(axis=0)

        # The constant model loses nothing if it lies in every row's flat piece. That piece then sets the
        # size.
        null, unit, flat = plain.reduce(distances) / total
        return float(null if null > settings.FEASIBLE * flat else flat), float(unit)
    if not isinstance(loss, SmoothLoss):
        # The loss has an unknown constant. Its rise on the way to each response's own θ = y does not.
        def rises(block: Rows) -> Array:
            values = loss.value(block.theta(nothing, centre), block.y)
            own = np.nan_to_num(loss.value(block.y, block.y), posinf=0) if not loss.vector else 0
            return block.weigh(np.abs(np.column_stack([values - own, block.y - centre]))).sum(axis=0)

        null, unit = plain.reduce(rises) / total
        return float(null), float(unit)
    sums = expand(plain, loss, nothing, centre, Order.GRADIENT)
    if bare.offset is not None:  # The offset plus a constant may fit far better. A few Newton steps find it.
        trial, level = expand(bare, loss, nothing, 0.0, Order.GRADIENT, guess), 0.0
        for _ in range(4):
            if trial.value == np.inf or not trial.curvature > 0:
                break
            level -= trial.gradient[0] / trial.curvature
            trial = expand(bare, loss, nothing, level, Order.GRADIENT)
            sums = trial if trial.value < sums.value else sums
    null, spread, curvature = np.abs([sums.value, sums.spread, sums.curvature]) / total
    if isinstance(loss, OwnLoss) and not loss.vector:

        def at_responses(block: Rows) -> Array:
            parts = loss.value(block.y, block.y), np.abs(loss.derivatives(block.y, block.y)[0])
            return block.weigh(np.column_stack(parts)).sum(axis=0)

        # A loss that is least at θ = y shows its constant. It may have no curvature at the constant model.
        least, slope = plain.reduce(at_responses) / total
        if slope < settings.FEASIBLE * spread and (null := sums.value / total - least) > 0:
            return float(null), float(min(np.sqrt(2 * null / curvature), 2 * null / spread))
        null = abs(sums.value) / total
    if curvature > 0 and (not loss.nonnegative or isinstance(loss, OwnLoss)):
        # The loss has an unknown constant. Its slopes still tell how far the constant model is from the data.
        null = min(spread**2 / curvature, null if loss.nonnegative else np.inf)
    return float(null), float(np.sqrt(2 * null / curvature) if curvature > 0 else null / spread)


def _sizes_if_perfect(loss: Any, centre: float, y: float, scales: Array) -> tuple[float, float]:
    """As `_sizes`, where the constant model has no loss to go by. A move then counts against θ's own size."""
    if loss.vector or not loss.mean_range[0] < y < loss.mean_range[1]:
        return 1.0, 1.0
    smallest = scales[scales > 0].min(initial=np.inf) if loss.domain == loss.mean_range else np.inf
    unit = abs(centre) or (smallest if smallest < np.inf else 1.0)
    rise = float(np.ptp(loss.value(centre + unit * np.array([-0.5, 0, 0.5]), np.full(3, y))))
    return rise if 0 < rise < np.inf else 1.0, unit


@single_blas()
def compressed(program: Program, moments: Array) -> Program:
    """Least squares on 2(M + 1) rows with the means and covariances of all, and so the same objective.

    `moments` is the Gram matrix of [1, F, y]. If it is ill-conditioned it has lost digits, and is not used.
    """
    size = np.sqrt(moments.diagonal()) + settings.TINY
    root, failed = lapack.dpotrf(moments / size / size[:, None])
    if failed or not root.diagonal().min() ** 2 > settings.WELL_CONDITIONED:
        return program
    root *= size / size[0]
    spread = root[1:, 1:] * np.sqrt(len(root) - 1)
    table = np.concatenate([root[0, 1:] + spread, root[0, 1:] - spread])
    rows, count = Rows(table[:, :-1], table[:, -1]), len(table)
    return replace(program, rows=rows, total=program.total * count / program.weight, weight=count)


def can_compress(rows: Rows, loss: Any) -> bool:
    """Whether one Gram matrix serves least squares better than a few passes do."""
    n, size = rows.shape
    tall = n > max(settings.FEWEST_SAMPLED, 8 * size) and size <= settings.LARGEST_COMPRESSED
    return type(loss) is Gaussian and tall and not rows.implicit


def known_design(sample: Program, population: Rows) -> Program:
    """The known-design estimator's problem: P b(θ) − Pₙ yθ + Pₙ b*(y), with P the mean over `population`.

    That is the ordinary loss of population rows that all have the mean response, plus a term linear in w.
    """
    loss, average, count = sample.loss, sample.average, population.shape[0]
    rows, draws = replace(population, y=np.full(count, average)), sample.weight / sample.total
    # About a typical row and the constant model, so that a common level in F and y never has to cancel.
    typical = None if rows.sparse or sample.rows.sparse else rows.sample(8).F.mean(axis=0)
    centre = sample.centre

    def sums(block: Rows) -> tuple[Array, Array, float]:
        if typical is not None:
            block = replace(block, F=block.F - typical)
        columns, tilts = (
            block.transpose_times(block.weigh(v)) for v in (np.ones_like(block.y), block.y - average)
        )
        return columns, tilts, block.weigh(loss.value(np.full_like(block.y, centre), block.y)).sum()

    (assumed, _, level), (seen, tilt, constant) = rows.reduce(sums), sample.rows.reduce(sums)
    return replace(
        sample,
        rows=rows,
        total=count,
        weight=count * draws,
        can_escape=not loss.quadratic,
        linear=average * (assumed / count - seen / sample.total) - tilt / sample.total,
        constant=float(constant / sample.total - level / count),
    )
