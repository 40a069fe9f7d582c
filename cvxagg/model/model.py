"""A likelihood aggregation problem: data, a family and a set."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, Literal

import numpy as np

from cvxagg.errors import ConvergenceError
from cvxagg.geometry import SetLike, Simplex, as_set
from cvxagg.inputs import Array, as_vector, refuse_reordered
from cvxagg.lazy import cp
from cvxagg.losses import Loss, as_loss
from cvxagg.model.anatomy import Anatomy, describe, mathematics
from cvxagg.model.data import Data, Options, read_data
from cvxagg.model.fit import Fit
from cvxagg.model.report import failure_message, make_fit
from cvxagg.model.scales import FLOOR
from cvxagg.routes.dispatch import solve
from cvxagg.routes.outcome import Event, Outcome
from cvxagg.routes.program import Program, known_design, make_program
from cvxagg.routes.region import Penalty, Region
from cvxagg.routes.textbook import textbook
from cvxagg.rows.passes import Order, column_losses
from cvxagg.solvers.backends import choose_solver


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
        A set, or any function from the cvxpy variable w to a list of constraints.
    intercept : bool
        Whether to add a constant to θ. The set and the penalty do not apply to it.
    sample_weight, offset : array of shape (n,), optional
        A row of weight 2 counts as two rows. The offset is added to θ.
    penalty : callable, optional
        From w to a convex cvxpy scalar, which is added to the mean half deviance.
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
    """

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
    ) -> None:
        start, self.family = time.perf_counter(), as_loss(family)
        options = Options(intercept, sample_weight, offset, scale, population, responses, missing, floor)
        self.data = read_data(F, y, self.family, options)
        self.intercept, self.penalty = bool(intercept), penalty
        self.names, self.scale = self.data.names, self.data.scale
        self._use(Simplex() if constraint is None else constraint)
        self._seconds = time.perf_counter() - start

    def _use(self, constraint: SetLike) -> None:
        self.constraint = as_set(constraint)
        for part in self.constraint.parts() if self.names else ():
            for field, value in part.get_params(deep=False).items():
                refuse_reordered(value, f"{type(part).__name__}'s {field}", self.names)
        self._region = Region(self.constraint, self.penalty, self.shape[1])
        self._region.validate()
        self._region_is_current = True

    def _derived(self, data: Data | None = None) -> Model:
        model = copy.copy(self)
        model.data, model._seconds, model._region_is_current = data or self.data, 0.0, True
        for name in ("_optimum",) if data is None else ("_optimum", "_program"):
            model.__dict__.pop(name, None)
        return model

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.data.rows.shape

    @cached_property
    def _program(self) -> Program:
        data = self.data
        program = make_program(data.rows, data.loss, self._region, self.intercept, data.sizes, data.total)
        program = replace(program, names=data.names)
        return program if data.population is None else known_design(program, data.population)

    @property
    def program(self) -> Program:
        """The problem as the routes see it."""
        return replace(self._program, region=self._region)

    def with_constraint(self, constraint: SetLike) -> Model:
        """The same data over another set."""
        self._program  # noqa: B018 (measured once, for every set)
        model = self._derived()
        model._use(constraint)
        return model

    def with_responses(self, y: Any) -> Model:
        """The same dictionary and set with other responses."""
        return self._derived(self.data.with_responses(y))

    def take(self, rows: Any) -> Model:
        """The same problem on some of the rows, given by number."""
        return self._derived(self.data.take(np.asarray(rows)))

    def to_cvxpy(self) -> tuple[cp.Problem, cp.Variable]:
        """The textbook problem and its weights. The variables are named "w" and "intercept"."""
        self.data.refuse_changes()
        return textbook(self.program)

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
        start: Fit | None = None,
    ) -> Fit:
        """Find the optimum.

        Parameters
        ----------
        method : {"auto", "newton", "conic"}
        solver : str, optional
            "CLARABEL", "SCS" or another installed cvxpy solver. Unset, a set's closed forms may replace it.
        solver_options : dict, optional
            In the solver's own names.
        tol : float
            The gap to reach, as a share of the constant model's half deviance.
        start : Fit, optional
            An earlier fit with the same columns, to start from.

        Raises
        ------
        InfeasibleError, NoOptimumError, ConvergenceError
        """
        self.data.refuse_changes()
        return self._solve(method, solver, solver_options, tol, start)

    def _solve(
        self,
        method: str = "auto",
        solver: str | None = None,
        solver_options: Mapping[str, Any] | None = None,
        tol: float = 1e-8,
        start: Fit | None = None,
    ) -> Fit:
        """`solve`, for a caller that knows F to be as it was read."""
        began = time.perf_counter() - self.__dict__.pop("_seconds", 0.0)
        if not self._region_is_current:  # The set's parameters may have changed since it was compiled.
            self._region = Region(self.constraint, self.penalty, self.shape[1])
        self._region_is_current = False
        warm = None
        if start is not None:
            if not isinstance(start, Fit):
                raise ValueError(f"start must be an earlier Fit, not {type(start).__name__}")
            if len(start.weights) != self.shape[1]:
                raise ValueError(f"start has {len(start.weights)} weights, but F has {self.shape[1]} columns")
            warm = Outcome(
                start.weights, start.intercept * self.intercept, 0.0, start.gradient, 0.0, False, ""
            )
        history: list[Event] = []
        outcome = solve(self.program, history, method, choose_solver(solver, solver_options), tol, warm)
        if hasattr(self.family, "split") and not outcome.failure and outcome.w.sum() > 1 + 1e-6:
            raise ValueError(
                f"the log score is for mixtures, but {self.constraint} lets the weights sum to more than 1"
            )
        fit = make_fit(self, outcome, history, began)
        if outcome.failure:
            smooth = hasattr(self.family, "derivatives")
            raise ConvergenceError(failure_message(outcome, tol * self.program.null, smooth), fit)
        return fit

    @cached_property
    def _optimum(self) -> Fit:
        return self.solve()

    def check(self, weights: Any, intercept: float | None = None, *, best: Fit | None = None) -> Check:
        """Judge weights from any source against this model's optimum: `best`, or else one found once."""
        self.data.refuse_changes()
        refuse_reordered(weights, "weights", self.names)
        if self.intercept and intercept is None:
            raise ValueError("this model has an intercept, so check needs one")
        w, best = as_vector(weights, "weights", self.shape[1]), best or self._optimum
        objective = self.program.evaluate(w, float(intercept or 0), Order.VALUE).objective
        gap = max(objective - best.objective + best.gap, 0.0)
        return Check(objective, gap, best.proof, self._region.violation(w))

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
        with np.errstate(all="ignore"):
            theta = replace(rows.columns(used), weight=None).ready().theta(fit.weights[used], fit.intercept)
            inside = ((theta > self.family.domain[0]) & (theta < self.family.domain[1])).reshape(
                len(theta), -1
            )
            values = np.where(inside.all(axis=1), 2 * self.family.value(theta, rows.y), np.inf)
            draws = np.ones_like(weight) if rows.weight is None else rows.weight / weight
            return np.where(draws > 0, values * draws, 0.0), weight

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

    Examples
    --------
    >>> aggregate([[1, 0], [0, 1], [1, 1]], [0.75, 0.25, 1]).weights
    array([0.75, 0.25])
    """
    model = Model(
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
    )
    return model._solve(method, solver, solver_options, tol)  # F cannot have changed since it was read.
