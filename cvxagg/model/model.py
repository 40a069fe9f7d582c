"""A likelihood aggregation problem: data, a family and a set."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any, Literal

import numpy as np

from cvxagg.duality.anatomy import Anatomy, Canonical, canonical, describe, mathematics
from cvxagg.duality.dual import dual_problem
from cvxagg.errors import ConvergenceError
from cvxagg.geometry import SetLike, Simplex, as_set
from cvxagg.geometry.context import Context, Table, read_frame, take_rows
from cvxagg.inputs import Array, as_floats, as_vector, refuse_reordered
from cvxagg.lazy import cached_property, cp
from cvxagg.losses import LogScore, Loss, Quantile, as_loss
from cvxagg.model import many
from cvxagg.model.data import ColumnLosses, Data, read_data
from cvxagg.model.fit import Fit, failure_message, make_fit
from cvxagg.reading.options import Options
from cvxagg.reading.scales import FLOOR
from cvxagg.reading.tables import indexed
from cvxagg.routes.certificate import Solution
from cvxagg.routes.compression import compressed
from cvxagg.routes.dispatch import lower_bound, solve
from cvxagg.routes.outcome import Event, Trace
from cvxagg.routes.program import Program, known_design, make_program
from cvxagg.routes.region import Penalty, Region
from cvxagg.routes.textbook import textbook
from cvxagg.routes.working_set import Warm
from cvxagg.rows.passes import Order, column_losses
from cvxagg.solvers.backends import choose_solver

_MIXTURE = 1 + 1e-6  # The most that the weights of a mixture may sum to, allowing for a solver's error.


@dataclass(frozen=True)
class Check:
    """A verdict on given weights.

    Attributes
    ----------
    objective : float
        Infinite if some θ is outside the family's domain.
    gap : float
        How far that is above a lower bound on the optimum. Weights outside the set can be below it: then 0.
    proof : bool
        Whether the lower bound is proven.
    violation : float
        The largest change in a weight on the way to the nearest point of the set.
    """

    objective: float
    gap: float
    proof: bool
    violation: float


class Model:
    """Choose w in a convex set so that θ = F @ w has the highest likelihood.

    Parameters
    ----------
    F : array, data frame, dict, SciPy sparse array or Dask array of shape (n, M)
        The dictionary: a column for each predictor. It is never modified, and is not copied if it is float64.
    y : array of shape (n,)
        Classes may be text labels.
    family : str or Loss
        "gaussian", "bernoulli", "poisson", "gamma" and so on, or an object such as ``Binomial(trials)``.
    constraint : ConvexSet or callable, default Simplex()
        A set, or any function from the cvxpy variable w to a list of constraints. It may index w by the
        columns' names. If it has a parameter `data`, that gets the rows which are being fitted.
    intercept : bool
        Whether to add a constant to θ. The set and the penalty reach it only through `data`.
    sample_weight, offset : array of shape (n,), optional
        A row of weight 2 counts as two rows. The offset is added to θ.
    penalty : callable, optional
        From w to a convex cvxpy scalar, which is added to the mean half deviance. It is minimised over any
        variables of its own, and constraints on them may follow it in a list.
    scale : {"link", "mean"}, optional
        Whether F holds θ, or means to which the link is applied before mixing. Unset, it is "link", but a
        dictionary whose columns predict y as they stand, and so seem to be means, is refused.
    population : array of shape (N, M), optional
        The dictionary on rows that stand for the known design distribution.
    responses : {"draws", "means"}
        With "means", y may hold any mean of the family, such as a share or a rate, and not only a draw.
    missing : {"raise", "fill", "drop"}
        Whether a NaN in F is refused, is filled with the mean of its row's other columns, or drops its row.
    floor : float
        With ``scale="mean"``, a column that reaches an end of the range, such as a probability of 0, is kept
        this share of the way from there to the mean response.
    pool : {"link", "linear"}
        Whether θ is mixed, or the means themselves, as Σ wⱼμⱼ. With "linear", `scale` is "mean" if unset, and
        only weights that keep every row's mixture a possible mean are considered.
    rows : data frame or dict of arrays, optional
        Your own columns, with a row for each of F's. A set reads them as ``data.rows``.
    """

    _frame: Any = None
    _whole: Data | None = None  # The data that this model's rows were taken from.

    def __init__(
        self,
        F: Any,
        y: Any,
        family: Loss | str = "gaussian",
        constraint: SetLike | None = None,
        *,
        intercept: bool = False,
        sample_weight: Any = None,
        offset: Any = None,
        penalty: Penalty | None = None,
        scale: Literal["link", "mean"] | None = None,
        population: Any = None,
        responses: Literal["draws", "means"] = "draws",
        missing: Literal["raise", "fill", "drop"] = "raise",
        floor: float = FLOOR,
        pool: Literal["link", "linear"] = "link",
        rows: Any = None,
    ) -> None:
        start, self.family = time.perf_counter(), as_loss(family)
        options = Options(
            intercept, sample_weight, offset, scale, population, responses, missing, floor, pool
        )
        self.data = read_data(F, y, self.family, options)
        self.family = self.data.loss if self.data.pooled else self.family
        self.intercept, self.penalty = bool(intercept), penalty
        self.names, self.scale = self.data.names, self.data.scale
        if rows is not None:
            self._frame = read_frame(rows, self.shape[0], F=indexed(F), y=y)
        self._use(Simplex() if constraint is None else constraint)
        self._seconds = time.perf_counter() - start

    def _use(self, constraint: SetLike) -> None:
        self.constraint = as_set(constraint)
        self._region = self._current_region()

    def _current_region(self) -> Region:
        """The set and the penalty as they are now. Their fields and Parameters may change between solves."""
        for part in self.constraint.parts() if self.names else ():
            for field, value in part.get_params(deep=False).items():
                refuse_reordered(value, f"{type(part).__name__}'s {field}", self.names)
        table = Table(self.data.rows, self.data.sample_weight, self._frame, self.intercept)
        region = Region(
            self.constraint._bound(Context(self.names or self.constraint._context.names, table)),
            self.penalty,
            self.shape[1],
        )
        region.validate()
        return self.data.pooled.within_range(region) if self.data.pooled else region

    def _derived(self, data: Data | None = None) -> Model:
        model = copy.copy(self)
        model.data, model._seconds = data or self.data, 0.0
        for name in ("_optimum",) if data is None else ("_optimum", "_measured"):
            model.__dict__.pop(name, None)
        return model

    def _forget_own_loss(self) -> None:
        """A user's loss may hold a Parameter or an attribute that has changed since it was measured."""
        if not type(self.family).__module__.startswith("cvxagg."):
            vars(self).pop("_optimum", None)
            vars(self).pop("_measured", None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_optimum", "_measured")}

    def __copy__(self) -> Model:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.data.rows.shape

    @property
    def F(self) -> Any:
        """The dictionary as it is mixed: on θ's scale, and with the columns last."""
        return replace(self.data.rows, weight=None).ready().F

    @property
    def y(self) -> Array:
        """The responses as the loss takes them: per trial, and with classes numbered from 0."""
        return np.asarray(self.data.rows.y)

    @cached_property
    def _measured(self) -> Program:
        data = self.data
        program = make_program(
            data.rows, data.loss, self._region, self.intercept, data.sizes, data.total, data.names
        )
        return program if data.population is None else known_design(program, data.population)

    @property
    def program(self) -> Program:
        """The problem as the routes see it, with the set and the penalty as they are now."""
        return replace(self._measured, region=self._current_region())

    def with_constraint(self, constraint: SetLike) -> Model:
        """The same data over another set."""
        return self._variant(constraint, self.penalty)

    def _variant(self, constraint: SetLike, penalty: Penalty | None) -> Model:
        self._measured  # noqa: B018 (measured once, for every set)
        model = self._derived()
        model.penalty = penalty
        model._use(constraint)
        return model

    def with_responses(self, y: Any) -> Model:
        """The same dictionary and set with other responses."""
        return self._derived(self.data.with_responses(y))._with_own_penalty()

    def take(self, rows: Any) -> Model:
        """The same problem on some of the rows, given by number. A set that takes `data` gets only those."""
        part = self._derived(self.data.take(rows := np.asarray(rows)))
        part._frame = None if self._frame is None else take_rows(self._frame, np.arange(self.shape[0])[rows])
        part._whole = self._whole or (self.data if part.shape[0] < self.shape[0] else None)
        return part._with_own_penalty()

    def _with_own_penalty(self) -> Model:
        """A penalty that comes from the responses is computed again, so that no other rows reach the fit."""
        if not isinstance(self.penalty, ColumnLosses):
            return self
        return self._variant(self.constraint, ColumnLosses(self.column_deviances() / 2))

    def to_cvxpy(self) -> tuple[cp.Problem, cp.Variable]:
        """The textbook problem and its weights. The variables are named "w" and "intercept"."""
        self.data.refuse_changes()
        return textbook(self.program)

    def dual(self) -> tuple[cp.Problem, cp.Variable]:
        """The Fenchel dual, whose value is the optimum too, and its variable u: each row's slope ℓ′(θ)."""
        self.data.refuse_changes()
        return dual_problem(self.program)

    def canonical(self) -> Canonical:
        """The textbook problem as a conic solver gets it, with the line that made each block of rows."""
        return canonical(self)

    def describe(self) -> Anatomy:
        """The curvature of each part of the problem, and its cones with their sizes."""
        return describe(self)

    def _repr_latex_(self) -> str:
        return mathematics(self)

    def to_cbf(self, path: str | PathLike[str]) -> None:
        """Write the textbook problem in the Conic Benchmark Format: first the weights, then any intercept."""
        from cvxagg.solvers.cbf import write_cbf

        problem, w = self.to_cvxpy()
        write_cbf(problem, [w, problem.var_dict["intercept"]] if self.intercept else [w], path)

    def solve(
        self,
        method: str = "auto",
        solver: str | None = None,
        solver_options: Mapping[str, Any] | None = None,
        tol: float = 1e-8,
        start: Any = None,
        *,
        callback: Callable[[Event], Any] | None = None,
        time_limit: float | None = None,
    ) -> Fit:
        """Find the optimum.

        Parameters
        ----------
        method : {"auto", "newton", "conic"}
        solver : str, optional
            "CLARABEL", "SCS" or another installed cvxpy solver. Unset, the set's structure picks the method.
        solver_options : dict, optional
            In the solver's own names.
        tol : float
            The gap to reach, as a share of the constant model's half deviance.
        start : Fit or array of shape (M,), optional
            An earlier fit with the same columns, or weights, to start from. They need not lie in the set.
        callback : callable, optional
            Called with each `Event` of the history as it happens. If it returns True, the fit is stopped.
        time_limit : float, optional
            In seconds. It is looked at between steps. A fit that is stopped raises ConvergenceError.

        Raises
        ------
        InfeasibleError, NoOptimumError, ConvergenceError
        """
        self.data.refuse_changes()
        self._forget_own_loss()
        if time_limit is not None and not time_limit >= 0:
            raise ValueError(f"time_limit must be a number of seconds, not {time_limit!r}")
        watch = {"callback": callback, "time_limit": np.inf if time_limit is None else time_limit}
        return self._solve(
            self._current_region(), self._warm(start), method, solver, solver_options, tol, **watch
        )[0]

    def _warm(self, start: Any) -> Warm | None:
        if start is None:
            return None
        weights = start.weights if isinstance(start, Fit) else as_floats(start, "start")
        if weights.shape != self.shape[1:]:
            raise ValueError(f"start has {weights.size} weights, but F has {self.shape[1]} columns")
        if isinstance(start, Fit):
            return Warm(weights, start.intercept * self.intercept)
        refuse_reordered(start, "start", self.names)
        return Warm(as_vector(weights, "start", self.shape[1]).copy(), 0.0)

    def _solve(
        self,
        region: Region,
        warm: Warm | None = None,
        method: str = "auto",
        solver: str | None = None,
        solver_options: Mapping[str, Any] | None = None,
        tol: float = 1e-8,
        **watch: Any,
    ) -> tuple[Fit, Solution]:
        """`solve`, for a caller that knows F to be as it was read, and `region` to be current."""
        began, program = time.perf_counter() - vars(self).pop("_seconds", 0.0), self._measured
        if region.reads_data and region.context.table.rows is not self.data.rows:  # type: ignore[union-attr]
            region = self._current_region()
        if self._whole is not None:
            region.refuse_leak(self._whole.rows.F, self._whole.rows.y, self._whole.rows.shape[0])
        program = program if program.region is region else replace(program, region=region)
        trace = Trace(self.shape[1], [], began, prove=partial(self._lower_bound, program), **watch)
        if self.data.moments is not None and method != "conic":
            program = compressed(program, self.data.moments)
        solution = solve(program, trace, method, choose_solver(solver, solver_options), tol, warm)
        if isinstance(self.family, LogScore) and solution.solved and solution.point.w.sum() > _MIXTURE:
            raise ValueError(
                f"the log score is for mixtures, but {self.constraint} lets the weights sum to more than 1"
            )
        fit = make_fit(self, region, solution, trace)
        if not solution.solved:
            raise ConvergenceError(failure_message(solution, tol * program.null, program.smooth), fit)
        return fit, solution

    def _lower_bound(self, program: Program, w: Array, intercept: float) -> float:
        self.data.refuse_changes()
        return lower_bound(program, w, intercept)

    solve_many = many.solve_many

    def _evaluate(self, program: Program, weights: Any, intercept: float, order: Order) -> Any:
        self.data.refuse_changes()
        refuse_reordered(weights, "weights", self.names)
        w = as_vector(weights, "weights", self.shape[1])
        lifted = self.penalty is not None and program.region.lifted
        penalty = lifted.penalty_at(np.append(w, intercept)) if lifted else None
        return program.evaluate(w, float(intercept), order, penalty)

    def objective(self, weights: Any, intercept: float = 0.0) -> float:
        """The mean half deviance plus the penalty, whether or not the weights are in the set."""
        program = self._measured if self.penalty is None else self.program
        return float(self._evaluate(program, weights, intercept, Order.VALUE).objective)

    def gradient(self, weights: Any, intercept: float = 0.0) -> Array:
        """The gradient of the mean loss in the weights, without the penalty. It is NaN outside the domain."""
        program = self._measured
        if not program.smooth:
            raise ValueError(f"{self.family.name} has kinks, so it has no gradient")
        sums = self._evaluate(program, weights, intercept, Order.GRADIENT).sums
        return np.full(self.shape[1], np.nan) if sums.gradient is None else program.gradient(sums)

    def check(self, weights: Any, intercept: float | None = None, *, best: Fit | None = None) -> Check:
        """Judge weights from any source against this model's optimum: `best`, or else one found for them."""
        if self.intercept and intercept is None:
            raise ValueError("this model has an intercept, so check needs one")
        if best is None:
            self._forget_own_loss()
        program = self.program
        point = self._evaluate(program, weights, intercept or 0, Order.VALUE)
        if best is None:  # The optimum is kept for as long as the set and the penalty stay as they are.
            best = vars(self).get("_optimum")
            if best is None or best.checksum != program.region.checksum():
                best = vars(self)["_optimum"] = self._solve(program.region)[0]
        gap = max(point.objective - best.objective + best.gap, 0.0)
        lifted = program.region.lifted
        outside = (
            lifted.violation(np.append(point.w, point.intercept))
            if lifted
            else program.region.violation(point.w)
        )
        return Check(point.objective, gap, best.proof, outside)

    def column_deviances(self) -> Array:
        """The mean deviance of each column used alone as θ, with the offset but no intercept."""
        self.data.refuse_changes()
        return 2 * column_losses(self.data.rows, self.family) / self.data.total

    def row_deviances(self, fit: Fit) -> tuple[Array, Array]:
        """Each row's deviance under `fit`, infinite outside the domain, and each row's relative weight."""
        self.data.refuse_changes()
        rows, weight = self.data.rows, self.data.sample_weight
        weight = np.ones(self.shape[0]) if weight is None else weight
        used = np.flatnonzero(fit.weights)
        product = replace(rows.columns(used), weight=None).ready().times(fit.weights[used])
        return self._deviances_at(product + fit.intercept), weight

    def _deviances_at(self, theta: Array) -> Array:
        """Each row's deviance, given its θ less the offset."""
        rows, weight, (low, high) = self.data.rows, self.data.sample_weight, self.family.domain
        with np.errstate(all="ignore"):
            theta = theta if rows.offset is None else theta + rows.offset
            values = 2 * self.family.value(theta, rows.y)
            if not low < theta.min() <= theta.max() < high:
                inside = ((theta > low) & (theta < high)).reshape(len(theta), -1).all(axis=1)
                values = np.where(inside, values, np.inf)
            if rows.weight is None:
                return values
            draws = rows.weight if weight is None else rows.weight / weight
            return np.where(draws > 0, values * draws, 0.0)

    def __repr__(self) -> str:
        penalised = "" if self.penalty is None else ", with a penalty"
        n, size = self.shape
        return f"{self.family.name} over {self.constraint}{penalised}, {n:,} rows × {size:,} columns"


def aggregate(
    F: Any,
    y: Any,
    family: Loss | str = "gaussian",
    constraint: SetLike | None = None,
    *,
    intercept: bool = False,
    sample_weight: Any = None,
    offset: Any = None,
    penalty: Penalty | None = None,
    scale: Literal["link", "mean"] | None = None,
    population: Any = None,
    responses: Literal["draws", "means"] = "draws",
    missing: Literal["raise", "fill", "drop"] = "raise",
    floor: float = FLOOR,
    pool: Literal["link", "linear"] = "link",
    rows: Any = None,
    method: str = "auto",
    solver: str | None = None,
    solver_options: Mapping[str, Any] | None = None,
    tol: float = 1e-8,
) -> Fit:
    """The weights in a convex set that give θ = F @ w the highest likelihood.

    This is ``Model(...).solve(...)``: see `Model` for the data's options and `Model.solve` for the rest.

    Returns
    -------
    Fit
        Or a `QuantileFit`, for a `Quantile` with several levels.

    Examples
    --------
    >>> aggregate([[1, 0], [0, 1], [1, 1]], [0.75, 0.25, 1]).weights
    array([0.75, 0.25])
    """
    kind: Any = Model
    if several := isinstance(family, Quantile) and np.ndim(family.level):
        from cvxagg.model.quantiles import QuantileModel

        kind = QuantileModel.read
    model = kind(
        F,
        y,
        family,
        constraint,
        intercept=intercept,
        sample_weight=sample_weight,
        offset=offset,
        penalty=penalty,
        scale=scale,
        population=population,
        responses=responses,
        missing=missing,
        floor=floor,
        rows=rows,
        pool=pool,
    )
    if several:
        return model.solve(method=method, solver=solver, solver_options=solver_options, tol=tol)
    # Neither F nor the set can have changed since they were read.
    return model._solve(model._region, None, method, solver, solver_options, tol)[0]
