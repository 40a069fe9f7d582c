"""Gather evidence about a problem's optimum: from cvxagg's own solve, and from each contestant's answer.

Nothing here decides who is right. That is for `reference`, once all the evidence is in.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import inf, isinf
from typing import Any

import cvxpy as cp
import numpy as np

from cvxagg.errors import ConvergenceError, InfeasibleError, NoOptimumError
from cvxagg.inputs import Array, as_floats, as_vector, refuse_reordered
from cvxagg.model import Fit, Model
from cvxagg.rows.passes import Order
from cvxagg.study.contestant import Attempt
from cvxagg.study.journal import Row

_REFERENCE_TOL = 1e-11  # Well below the tightest tolerance at which runs are judged.
_RECORD_TOL = 1e-9  # Records have twelve digits.
_SOLVER_TOL = 1e-6  # A relative difference that a solver's own tolerance does not explain.


@dataclass(frozen=True)
class Evidence:
    """What is known of an optimum.

    Attributes
    ----------
    upper : float
        The objective at the best point of the set, which `source` found.
    bounds : list of [float, bool]
        Lower bounds, each with whether it is proven.
    finding : {"optimum", "infeasible", "unbounded"}
    note, alarm, fault : str
        Why cvxagg has no certificate; what it got wrong; why the problem cannot be run.
    """

    upper: float = inf
    source: str = "cvxagg"
    bounds: list[Any] = field(default_factory=list)
    finding: str = "optimum"
    note: str = ""
    alarm: str = ""
    fault: str = ""


def unsolved(recorded: float | None, why: str) -> Evidence:
    """What is known where cvxagg's own solve failed: only a record that there is no optimum."""
    finding = {inf: "infeasible", -inf: "unbounded"}.get(recorded or 0.0, "optimum")
    return Evidence(finding=finding, note=why)


def certify(model: Model, recorded: float | None) -> Evidence:
    """cvxagg's own evidence, with a gap far below any tolerance if rounding allows."""
    try:
        evidence = _from_fit(model, _best_fit(model), recorded)
    except InfeasibleError:
        evidence = Evidence(finding="infeasible")
    except NoOptimumError:
        evidence = Evidence(finding="unbounded")
    except Exception as error:  # Our failure is no reason to keep the problem from the others.
        return unsolved(recorded, f"{type(error).__name__}: {error}")
    if recorded is None:
        return evidence
    size = max(model.program.null, 0 if isinf(recorded) else abs(recorded))
    lower = max((value for value, _ in evidence.bounds), default=-inf)
    lower, upper = {"infeasible": (inf, inf), "unbounded": (-inf, -inf)}.get(
        evidence.finding, (lower, evidence.upper)
    )
    if lower - _RECORD_TOL * size <= recorded <= upper + _RECORD_TOL * size:
        return evidence
    # Either the instance has changed or cvxagg is wrong, so a second solver is asked.
    with suppress(cp.SolverError, ValueError):
        second = model.to_cvxpy()[0].solve(cp.CLARABEL)
        if second == recorded or abs(second - recorded) <= _SOLVER_TOL * size < abs(second - upper):
            alarm = f"cvxagg finds {upper!r}, but the record and Clarabel say {recorded!r}"
            return replace(unsolved(recorded, ""), alarm=alarm)
    return replace(evidence, fault=f"its optimum is on record as {recorded!r}, but is {upper!r}")


def _best_fit(model: Model) -> Fit:
    with suppress(ConvergenceError):
        return model.solve(tol=_REFERENCE_TOL)
    try:
        return model.solve()
    except ConvergenceError as error:
        if error.fit is None:
            raise
        return error.fit


def _from_fit(model: Model, fit: Fit, recorded: float | None) -> Evidence:
    evidence = Evidence() if fit.converged else unsolved(recorded, "cvxagg did not converge")
    point, alarm = _nearest_as_written(model, fit.weights), ""
    if point is None or _distance(point, fit.weights) <= _SOLVER_TOL * np.abs(fit.weights).max():
        point = fit.weights
    elif fit.converged:
        alarm = f"cvxagg's own weights are {_distance(point, fit.weights):.1e} outside the set"
    return replace(evidence, upper=_objective(model, point, fit.intercept), bounds=_bounds(fit), alarm=alarm)


def _bounds(fit: Fit) -> list[Any]:
    """An unfinished fit's estimate says nothing, but its proof stands."""
    lower = fit.objective - fit.gap
    return [[lower, fit.proof]] if (fit.proof or fit.converged) and np.isfinite(lower) else []


def measure(model: Model, attempt: Attempt, own: Evidence) -> Row:
    """An answer's objective and violation, and cvxagg's evidence with whatever the answer adds to it."""
    if attempt.weights is None or not np.isfinite(as_floats(attempt.weights, "weights")).all():
        return {}
    objective, violation, point = assess(model, attempt.weights, attempt.intercept)
    w, intercept = as_floats(attempt.weights, "weights").ravel(), float(attempt.intercept or 0)
    if objective < own.upper and violation > _SOLVER_TOL * np.abs(w).max():
        # It beats cvxagg from outside the set, says the same closed form that cvxagg's solve relied on.
        written = _nearest_as_written(model, w)
        if written is not None and _distance(written, w) < violation / 2:
            point, violation = written, _distance(written, w)
    upper, bounds = inf if point is None else _objective(model, point, intercept), list(own.bounds)
    if (fit := attempt.fit) and abs(fit.objective - objective) <= _RECORD_TOL * model.program.null:
        bounds += _bounds(fit)
    best = {"upper": upper, "source": None} if upper < own.upper else {}
    return {"objective": objective, "violation": violation, "evidence": vars(own) | best | {"bounds": bounds}}


def assess(model: Model, weights: Any, intercept: float | None) -> tuple[float, float, Array | None]:
    """The objective at some weights, their distance from the set, and the set's nearest point, if any."""
    refuse_reordered(weights, "weights", model.names)
    if model.intercept and intercept is None:
        raise ValueError("this model has an intercept, so the answer needs one")
    w = as_vector(weights, "weights", model.shape[1])
    objective = _objective(model, w, float(intercept or 0))
    try:
        point = model.program.region.nearest(w)
    except InfeasibleError:
        return objective, inf, None
    return objective, _distance(point, w), point


def _objective(model: Model, w: Array, intercept: float) -> float:
    return float(model.program.evaluate(w, intercept * model.intercept, Order.VALUE).objective)


def _nearest_as_written(model: Model, w: Array) -> Array | None:
    """The nearest point by the set's cvxpy constraints alone, which are what the conic solvers get."""
    with suppress(ValueError, ConvergenceError):
        return model.with_constraint(lambda v: model.constraint.constraints(v)).program.region.nearest(w)
    return None


def _distance(point: Array, w: Array) -> float:
    return float(np.abs(point - w).max())
