"""The Karush–Kuhn–Tucker conditions at a fit, in the user's own constraints and variables.

The optimum of a convex problem also minimises the loss's linearisation there, with the same multipliers. So
the gradient is all that is needed of the data. A small quadratic pull towards the fit keeps that program
bounded when the set is not, and changes nothing at the optimum.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxagg.duality.dual import dual_problem, to_primal_cone
from cvxagg.duality.traced import Traced
from cvxagg.duality.wording import Witness
from cvxagg.errors import ConvergenceError
from cvxagg.inputs import Array
from cvxagg.lazy import cp
from cvxagg.routes import settings
from cvxagg.routes.certificate import Solution
from cvxagg.routes.hessian import Hessian, Quadratic
from cvxagg.routes.program import Program
from cvxagg.routes.region import Region
from cvxagg.routes.subproblem.base import Multipliers
from cvxagg.routes.subproblem.polish import Polisher
from cvxagg.rows.passes import Order
from cvxagg.solvers.backends import Answer, Solver
from cvxagg.solvers.cones import CVXPY_LOCK, ConeProgram
from cvxagg.solvers.scaling import scale
from cvxagg.tables import Table

ZERO = 1e-7  # A weight or a slack this small, relative to its neighbours, is a solver's zero.
FAINT = 1e-5  # The same for a multiplier.
_LARGEST_KEPT = 300  # Active weights. A larger Hessian would outweigh the rest of a fit many times over.


@dataclass(frozen=True, repr=False)
class Optimality:
    """What a fit keeps of its last step.

    Attributes
    ----------
    active : ndarray of int
        The columns whose weight is not zero.
    hessian : ndarray, or None
        Their block of the mean loss's Hessian, with the intercept minimised out, as Newton's method last had
        it: perhaps from an earlier step or from a sample of the rows.
    multipliers : optional
        Those of the set's cone program, if the fit needed one. They are not pickled, since a set can have a
        constraint for each row. `Fit.duals` gives them constraint by constraint.
    """

    active: np.ndarray
    hessian: Array | None = None
    multipliers: Multipliers | None = None
    imbalance: float = 0.0  # The dual point's slope in the intercept, as a share of its terms.

    def __reduce__(self) -> tuple[Any, ...]:
        return Optimality, (self.active, self.hessian, None, self.imbalance)


def keep(solution: Solution, w: Array) -> Optimality:
    active, dual = w.nonzero()[0], solution.certificate.dual
    gram = None if solution.hessian is None else solution.hessian.gram
    block = None if gram is None or len(active) > _LARGEST_KEPT else gram.take(active, 0).take(active, 1)
    return (
        Optimality(active, block)
        if dual is None
        else Optimality(active, block, dual.multipliers, dual.imbalance)
    )


def program_of(fit: Any) -> Program:
    """The problem that `fit` solved, built afresh."""
    if fit.model is None:
        raise ValueError("pickling dropped this fit's rows, and this needs them: ask before you pickle it")
    fit.model.data.refuse_changes()
    return fit.model._variant(fit.constraint, fit.penalty).program


def region_of(fit: Any) -> Region:
    """The set and the penalty of `fit`, built afresh."""
    if fit.constraint is None:
        raise ValueError(
            "pickling dropped this fit's set or penalty, which was your own code: ask before you pickle it"
        )
    return (
        Region(fit.constraint, fit.penalty, len(fit.weights)) if fit.model is None else program_of(fit).region
    )


def refuse_changed(fit: Any, region: Region) -> None:
    if fit.model is not None and fit.checksum is not None and region.checksum() != fit.checksum:
        raise ValueError(
            "the set or the penalty has changed since this fit, through a variable or a Parameter: "
            "put its value back, or fit again"
        )


def in_use(fit: Any) -> np.ndarray:
    """Which columns have more weight than a solver's zero, judged by their effect on θ if that is known."""
    if fit.model is None:
        return np.abs(fit.weights) > ZERO * np.abs(fit.weights).max()
    effects = np.abs(fit.weights) / fit.model._measured.units
    return effects > max(ZERO * min(effects.max(), 1), 1e-10)


class Linearised:
    """Minimise gradient·v + π(v) + the pull over the set that `form` states, about the weights w."""

    def __init__(self, form: ConeProgram, w: Array, gradient: Array, unit: float, slope: float) -> None:
        self.w, self.gradient, self.unit, self.slope = w, gradient, unit, slope
        self.centre = np.append(w, np.zeros(len(form.c) - len(w)))
        pull = sp.diags_array((np.arange(len(form.c)) < len(w)) * slope / unit)
        P = sp.csc_array(pull if form.P is None else pull + form.P)
        self.pulled = replace(form, P=P, c=form.c - pull @ self.centre)
        c = (
            form.c
            + np.append(gradient, self.centre[len(w) :])
            + (0 if form.P is None else form.P @ self.centre)
        )
        # In the step from w, which keeps the solver's error relative to that step.
        self.program = ConeProgram(P, c, form.A, form.b - form.A @ self.centre, form.cones)

    def solve(self, program: ConeProgram) -> Answer:
        scaled = scale(program, np.full(len(self.w), self.unit))
        answer = scaled.solve(Solver(), 1e-12)
        settled = "solved" in answer.status or answer.status == "infeasible"
        return answer if settled else scaled.solve(Solver(), 1e-9, conservative=True)

    def optimum(self) -> tuple[Array, Array]:
        """The variables and the multipliers, polished if they can be."""
        if not (answer := self.solve(self.program)).has_point:
            raise ConvergenceError(f"Clarabel could not find the multipliers: {answer.native_status}")
        size, x = len(self.w), self.centre + answer.x
        flat = Hessian(None, np.zeros((0, size)), np.full(size, np.sqrt(self.slope / self.unit)))
        model = Quadratic(self.gradient, flat, np.full(size, settings.ROUNDING * self.slope))
        polisher = Polisher(self.pulled, model, self.w, np.full(size, self.unit), self.slope * self.unit)
        with np.errstate(all="ignore"):
            found: Any = polisher.polish(x, answer.z)
        if found is None and "solved" not in answer.status:
            raise ConvergenceError(f"Clarabel could not find the multipliers: {answer.native_status}")
        return (x, answer.z) if found is None else (found.x, found.multipliers.z)


def linearised(fit: Any, form: ConeProgram, w: Array, gradient: Array) -> Linearised:
    unit = float(np.abs(fit.weights[in_use(fit)]).max(initial=0) or 1.0)
    # At an interior optimum the gradient is only rounding, and the objective gives the scale.
    least = max(
        abs(fit.objective), settings.FEASIBLE * (0 if fit.model is None else fit.model._measured.null)
    )
    slope = max(float(np.abs(gradient).max()), 1e-4 * least / unit) or 1.0
    return Linearised(form, w, gradient, unit, slope)


class Conditions:
    """A fit's set and penalty as the user stated them, with a point x and multipliers z that go with them."""

    def __init__(self, fit: Any) -> None:
        witness, self.fit = Witness(), fit
        self.region, self.symbols = witness.watch(lambda: ((region := region_of(fit)), region.symbols))
        refuse_changed(fit, self.region)
        self.constraints = self.symbols.constraints
        self.origins = witness.origins(self.constraints)
        with CVXPY_LOCK:
            problem = cp.Problem(cp.Minimize(self.symbols.penalty), self.constraints)
            self.traced = Traced(problem, [self.symbols.w], settings.LONGEST_CONE)
        self.gradient = fit.gradient if np.isfinite(fit.gradient).all() else _subgradient(fit)
        self.local = linearised(fit, self.traced.form, fit.weights, self.gradient)

    @cached_property
    def point(self) -> tuple[Array, Array]:
        """The certificate's own x and z if they are for this very program, and otherwise new ones."""
        form, kept = self.traced.form, self.fit.optimality and self.fit.optimality.multipliers
        if (
            kept
            and kept.z is not None
            and kept.form.A.shape == form.A.shape
            and not (kept.form.A != form.A).nnz
        ):
            moved = np.abs(kept.x[: self.traced.size] - self.fit.weights).max()
            if moved <= settings.FEASIBLE * self.local.unit:
                return kept.x, kept.z
        return self.local.optimum()

    def variables(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for variable, value in zip(self.traced.variables, self.traced.values(self.point[0]), strict=True):
            name, count = variable.name(), 1
            while name in found:
                name = f"{variable.name()} ({(count := count + 1)})"
            found[name] = value[()]
        return found

    def duals(self) -> list[Array]:
        return self.traced.duals(self.point[1])

    def at(self, w: Array, expression: cp.Expression) -> Array:
        """An expression's value at these weights, with the user's other variables as they are at the fit."""
        variables = [self.symbols.w, *self.traced.variables]
        with CVXPY_LOCK, np.errstate(all="ignore"):
            before = [variable.value for variable in variables]
            try:
                for variable, value in zip(variables, [w, *self.traced.values(self.point[0])], strict=True):
                    variable.save_value(value)
                return np.asarray(expression.value, dtype=float)
            finally:
                for variable, old in zip(variables, before, strict=True):
                    variable.save_value(old)

    def residuals(self) -> list[tuple[str, str, float]]:
        form, (x, z), size = self.traced.form, self.point, self.traced.size
        x = np.append(self.fit.weights, x[size:])
        stationarity = form.stationarity(x, z)[0]
        stationarity[:size] += self.gradient
        dual = to_primal_cone(form.cones) @ z
        inside = ConeProgram(
            None, np.zeros(1), sp.csc_array((len(dual), 1)), dual, replace(form.cones, zero=0)
        )
        slack = (form.b - form.A @ x)[form.cones.zero :]
        return [
            ("stationarity", "gradient + Px + c + A'z = 0", float(np.abs(stationarity).max())),
            ("primal feasibility", "b - Ax in K", _distance(form, x)),
            ("dual feasibility", "z in K*", _distance(inside, np.zeros(1))),
            ("complementary slackness", "z'(b - Ax) = 0", abs(float(z[form.cones.zero :] @ slack))),
        ]


def _distance(form: ConeProgram, x: Array) -> float:
    """How far every row must be allowed to move for b − Ax to be in the cones, to within a factor of two."""
    with np.errstate(all="ignore"):
        for margin in 0.0, *2.0 ** np.arange(-70, 70):
            if (form.violation(x, np.full(len(form.b), margin)) <= 0).all():
                return float(margin)
    return np.inf


def _subgradient(fit: Any) -> Array:
    """For a loss with no formula for its slopes: Fᵀu/n at the dual problem's optimum."""
    program = program_of(fit)
    problem, u = dual_problem(program)
    problem.solve("CLARABEL")
    return program.rows.correlate(program.rows.weigh(u.value)) / program.total


def kkt(fit: Any) -> Table:
    rows = Conditions(fit).residuals()
    if fit.model is not None and fit.model.intercept:
        program, slope = program_of(fit), abs(fit.optimality.imbalance)
        if program.smooth:
            sums = program.evaluate(fit.weights, fit.intercept, Order.GRADIENT).sums
            slope = abs(float(sums.gradient[0])) / program.total
        rows.insert(1, ("stationarity in the intercept", "mean(u) = 0", slope))
    rows.append(("duality gap", "objective - dual value = 0", fit.gap))
    notes = [
        "x is the weights and any auxiliary variables, z the multipliers, and u the slope of each row's loss."
    ]
    notes += ["The fit did not converge."] * (not fit.converged)
    return Table(f"KKT conditions: {fit.title}", ["condition", "equation", "residual"], rows, notes)
