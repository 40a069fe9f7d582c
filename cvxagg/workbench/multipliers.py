"""Which constraints hold a fit where it is, and why a column got no weight.

The optimum of a convex problem also minimises the loss's linearisation there, with the same multipliers. So
the gradient is all that is needed of the data. A small quadratic pull towards the fit keeps that program
bounded when the set is not, and changes nothing at the optimum.
"""

from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, Inequality, Zero

from cvxagg.geometry import Unconstrained
from cvxagg.geometry.polyhedral import Polyhedral
from cvxagg.routes.region import Region
from cvxagg.solvers.backends import Answer, Solver
from cvxagg.solvers.cones import CVXPY_LOCK, ConeProgram, compile_problem
from cvxagg.solvers.scaling import scale
from cvxagg.tables import Shown, Table
from cvxagg.workbench.audit import short

_ZERO = 1e-7  # A weight or a slack this small, relative to its neighbours, is a solver's zero.
_FAINT = 1e-5  # The same for a multiplier.
_NUDGE = 1e-5  # The weight, relative to the largest, that is forced on a column to find its price.


@dataclass(frozen=True)
class Binding:
    """One of the set's cvxpy constraints, at the optimum.

    Attributes
    ----------
    part : str
        The set that states it, or its part of an intersection.
    constraint : str
    binds : bool or array of bool
        For each entry, whether it has no slack.
    multiplier : float or array
        For each entry, how fast the objective would fall if its limit were loosened. For an equality, that
        means raising its right-hand side. Where constraints overlap, this is one of many valid choices.
    """

    part: str
    constraint: str
    binds: Any
    multiplier: Any


@dataclass(frozen=True)
class Unused:
    """A column with no weight.

    Attributes
    ----------
    column : str or int
    gain : float
        How fast the loss falls as weight is put on the column, with the better of the signs that are allowed.
    price : float
        What the set and the penalty take back for that weight. It is infinite if the set allows none.
    reason : str
    """

    column: str | int
    gain: float
    price: float
    reason: str


@dataclass(frozen=True, repr=False)
class Explanation(Shown):
    """Why a fit's weights are what they are.

    Attributes
    ----------
    constraints : tuple of Binding
        In the order in which the set lists them.
    unused : tuple of Unused
        From the column that came nearest to being used.
    notes : tuple of str
    """

    constraints: tuple[Binding, ...]
    unused: tuple[Unused, ...]
    notes: tuple[str, ...] = ()

    def summary(self) -> Table:
        """The constraints, then the first 20 unused columns."""
        rows: list[tuple[str, str, Any]] = []
        for item in self.constraints:
            binds, prices = np.ravel(item.binds), np.ravel(item.multiplier)
            finding = "binds" if len(binds) == 1 else f"binds at {binds.sum()} of {len(binds)} entries"
            rows.append(
                (
                    f"{item.part}: {item.constraint}",
                    finding if binds.any() else "is slack",
                    float(max(prices, key=abs)),
                )
            )
        rows += [(f"column {u.column}", f"has no weight: {u.reason}", None) for u in self.unused[:20]]
        notes = ["A multiplier is the fall in the objective per unit by which its constraint is loosened."]
        notes += [f"{len(self.unused) - 20:,} more columns are in .unused."] * (len(self.unused) > 20)
        return Table(
            "What holds the weights", ["", "finding", "largest multiplier"], rows, [*notes, *self.notes]
        )


def explain(fit: Any, *, most: int = 100) -> Explanation:
    """Report which constraints bind, with their multipliers, and why each unused column got no weight.

    Parameters
    ----------
    fit : Fit
    most : int
        Most sets need a small conic program for each unused column. Then only this many are explained:
        those with the steepest gradients.

    Returns
    -------
    Explanation
    """
    if fit.constraint is None:
        raise ValueError(
            "pickling dropped this fit's set or penalty, which was your own code: explain it first"
        )
    local, w = _Local(fit), fit.weights
    if fit.model is not None and fit.checksum is not None and local.region.checksum() != fit.checksum:
        raise ValueError(
            "the set or the penalty has changed since this fit, through a variable or a Parameter"
        )
    zeros = np.flatnonzero(~in_use(fit))
    structure = local.region.structure
    if (
        isinstance(structure, Polyhedral)
        and local.region.quadratic is None
        and structure.sparse_at.all()
        and len(zeros) < len(w)
    ):
        # A column's reduced cost is what its price exceeds its gain by.
        ways = np.where(
            [structure.upper > 0, structure.lower < 0], [-local.gradient, local.gradient], -np.inf
        )
        gains, costs = ways.max(axis=0), structure.reduced_costs(local.gradient, w)
        pairs = {
            j: (float(gains[j]), float(gains[j] + costs[j]))
            if costs[j] < np.inf
            else (abs(float(local.gradient[j])), np.inf)
            for j in zeros
        }
    else:
        pairs = {j: local.offer(int(j)) for j in sorted(zeros, key=lambda j: -abs(local.gradient[j]))[:most]}
    unused = [
        Unused(fit.names[j] if fit.names else int(j), gain, price, _reason(gain, price, _FAINT * local.slope))
        for j, (gain, price) in sorted(pairs.items(), key=lambda item: item[1][1] - item[1][0])
    ]
    notes = [f"{len(zeros) - len(pairs):,} more columns have no weight: raise most=."] * (
        len(pairs) < len(zeros)
    )
    notes += ["The fit did not converge, so these figures are rough."] * (not fit.converged)
    return Explanation(local.bindings(), tuple(unused), tuple(notes))


def in_use(fit: Any) -> np.ndarray:
    """Which columns have more weight than a solver's zero, judged by their effect on θ if that is known."""
    if fit.model is None:
        return np.abs(fit.weights) > _ZERO * np.abs(fit.weights).max()
    effects = np.abs(fit.weights) / fit.model.program.units
    return effects > max(_ZERO * min(effects.max(), 1), 1e-10)


def _reason(gain: float, price: float, faint: float) -> str:
    if price == np.inf:
        return "the set allows it none"
    if price - gain <= faint:
        return "it adds nothing to the columns in use"
    if gain <= 0 and abs(price) <= faint:
        return f"the loss would rise by {-gain:.3g} per unit, and the set forbids the other sign"
    return f"it gains {gain:.3g} per unit of weight, {price - gain:.3g} short of the price of {price:.3g}"


class _Local:
    """The linearised problem at a fit, with a handle that loosens each constraint."""

    def __init__(self, fit: Any) -> None:
        self.w, self.gradient, size = fit.weights, np.asarray(fit.gradient), len(fit.weights)
        self.region = Region(fit.constraint, fit.penalty, size)
        self.unit = float(np.abs(self.w[in_use(fit)]).max(initial=0) or 1.0)
        # At an interior optimum the gradient is only rounding, and the objective gives the scale.
        self.slope = max(float(np.abs(self.gradient).max()), 1e-4 * abs(fit.objective) / self.unit) or 1.0
        with CVXPY_LOCK:
            self.variable = cp.Variable(size, name="w")
            _, penalty = Region(Unconstrained(), fit.penalty, size).in_cvxpy(self.variable)
            stated = [(part, item) for part in fit.constraint.parts() for item in part(self.variable)]
            self.parts = [repr(part).partition("(")[0].partition(" object at ")[0] for part, _ in stated]
            self.constraints = [item for _, item in stated]
            loosened = [_loosened(item) for item in self.constraints]
            self.handles = [handle for _, handle in loosened]
            problem = cp.Problem(cp.Minimize(penalty), [item for item, _ in loosened])
            whole = compile_problem(problem, [self.variable, *self.handles])
        end = size + sum(handle.size for handle in self.handles)
        self.loosening, form = whole.A[:, size:end], whole.columns(np.r_[:size, end : len(whole.c)])
        # The program is in the step from the fit, which keeps the solver's error relative to that step.
        centre, is_weight = np.zeros(len(form.c)), np.arange(len(form.c)) < size
        centre[:size] = self.w
        c = form.c + (0 if form.P is None else form.P @ centre)
        c[:size] += self.gradient
        pull = sp.diags_array(is_weight * self.slope / self.unit)
        P = sp.csc_array(pull if form.P is None else pull + form.P)
        self.program = ConeProgram(P, c, form.A, form.b - form.A @ centre, form.cones)

    def _solve(self, program: ConeProgram) -> Answer:
        scaled = scale(program, np.full(len(self.w), self.unit))
        answer = scaled.solve(Solver(), 1e-12)
        settled = "solved" in answer.status or answer.status == "infeasible"
        return answer if settled else scaled.solve(Solver(), 1e-9, conservative=True)

    def bindings(self) -> tuple[Binding, ...]:
        if not self.constraints:
            return ()
        if "solved" not in (answer := self._solve(self.program)).status:
            raise ArithmeticError(f"Clarabel could not find the multipliers: {answer.native_status}")
        prices = np.split(-(self.loosening.T @ answer.z), np.cumsum([h.size for h in self.handles])[:-1])
        found = []
        for part, item, handle, price in zip(self.parts, self.constraints, self.handles, prices, strict=True):
            price = price.reshape(handle.shape, order="F")
            if isinstance(item, Equality | Zero):
                binds = np.ones(handle.shape, dtype=bool)
            elif isinstance(item, Inequality) and all(v is self.variable for v in item.variables()):
                binds = self._is_tight(item)
            else:  # The slack depends on auxiliary variables that the fit does not fix.
                binds = np.abs(price) > _FAINT * max(self.slope, np.abs(price).max())
            binds = np.reshape(binds, handle.shape)
            found.append(Binding(part, short(item, 40), binds[()], np.where(binds, price, 0.0)[()]))
        return tuple(found)

    def _is_tight(self, item: Inequality) -> Any:
        """Whether the slack is within what a solver's error in w could cause, whatever its units."""
        jitter, values = _ZERO * self.unit * np.random.default_rng(0).normal(size=(3, len(self.w))), []
        with CVXPY_LOCK, np.errstate(all="ignore"):
            for w in self.w, *(self.w + jitter), *(self.w * (1 + jitter / self.unit)):
                self.variable.value = w
                values.append(np.asarray(item.expr.value, dtype=float))
            moves = np.nan_to_num(np.abs(values - values[0]), posinf=0)
        return ~(-values[0] > 3 * moves.max(axis=0))

    def offer(self, column: int) -> tuple[float, float]:
        """The gain and the price of a little weight on a column, with whichever sign falls less short."""
        form, offers = self.program, [(abs(float(self.gradient[column])), np.inf)]
        pin = sp.csc_array(np.eye(1, len(form.c), column))
        A, cones = sp.vstack([pin, form.A], format="csc"), replace(form.cones, zero=form.cones.zero + 1)
        for sign in 1, -1:
            step, (lower, upper) = sign * _NUDGE * self.unit, self.region.box
            if not lower[column] <= step <= upper[column]:
                continue
            answer = self._solve(replace(form, A=A, b=np.concatenate([[step], form.b]), cones=cones))
            if "solved" in answer.status:
                # The pin's multiplier is the slope of the optimal value. The pull's share of it is known.
                pulled = self.slope / self.unit * float(np.sum(answer.x[: len(self.w)] ** 2)) / abs(step)
                gain = -sign * float(self.gradient[column])
                offers.append((gain, gain + max(-sign * float(answer.z[0]) - pulled, 0)))
        return min(offers, key=lambda offer: offer[1] - offer[0])


def _loosened(item: cp.Constraint) -> tuple[cp.Constraint, cp.Variable]:
    """The constraint with a new variable added to the argument that limits it."""
    sides, limit = (
        list(item.args),
        1 if isinstance(item, Inequality | Equality) else 2 * isinstance(item, cp.ExpCone),
    )
    handle = cp.Variable(item.shape if limit == 1 else sides[limit].shape)
    sides[limit] = sides[limit] + handle
    return item.copy(sides), handle
