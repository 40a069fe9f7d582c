"""The set and the penalty as they are at one solve: the part of the problem that has no rows."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cvxagg.errors import ConvergenceError, InfeasibleError
from cvxagg.geometry.base import ConvexSet, Projectable, Supported, checked_constraints
from cvxagg.geometry.polyhedral import Polyhedral
from cvxagg.geometry.recognise import Description, UnstructuredError, many_rows, read_terms
from cvxagg.geometry.structure import Structure
from cvxagg.inputs import Array
from cvxagg.lazy import cp
from cvxagg.routes import settings
from cvxagg.solvers.backends import Answer, Solver
from cvxagg.solvers.cones import CVXPY_LOCK, ConeProgram, compile_problem
from cvxagg.solvers.scaling import scale

Penalty = Callable[["cp.Variable"], "cp.Expression"]
_PROBES = 4  # Points at which a user's closed forms are compared with their constraints,
_AGREES = 1e-4  # to this accuracy, since a solver projects on to a curved set to about five digits.


@dataclass(frozen=True)
class Symbols:
    """The set and the penalty in cvxpy. The constraints in `lazy` are also given as rows of Aw ≤ b."""

    w: cp.Variable
    constraints: list[cp.Constraint]
    penalty: Any
    lazy: list[tuple[Array, Array]]
    eager: list[cp.Constraint]


class Region:
    """A set and a penalty on `size` weights. Each view of them is built when first needed, and only once."""

    restricted = False

    def __init__(self, constraint: ConvexSet, penalty: Penalty | None, size: int) -> None:
        self.constraint, self.penalty, self.size = constraint, penalty, size

    def __reduce__(self) -> tuple[Any, ...]:
        # cvxpy's ids would collide in another process, so the set is built again there.
        return Region, (self.constraint, self.penalty, self.size)

    def with_structure(self, structure: Structure) -> Region:
        """A region that has only these formulas, which may be a stack, and this one's `quadratic`."""
        region = Region(self.constraint, self.penalty, self.size)
        vars(region).update(structure=structure, quadratic=self.quadratic)
        return region

    def take(self, which: np.ndarray) -> Region:
        """The region of some problems of a stack."""
        stacked = isinstance(structure := self.structure, Polyhedral) and structure.stacked
        return self.with_structure(structure.take(which)) if stacked else self  # type: ignore[union-attr]

    def in_cvxpy(self, w: cp.Variable) -> tuple[list[cp.Constraint], Any]:
        """The constraints on w and the penalty, both checked."""
        return checked_constraints(self.constraint, w), self._penalty_in_cvxpy(w)

    def _penalty_in_cvxpy(self, w: cp.Variable) -> Any:
        if self.penalty is None:
            return 0
        if not callable(self.penalty):
            raise ValueError("penalty must be a function of w, such as lambda w: 0.1 * cp.norm1(w)")
        penalty = cp.Expression.cast_to_const(self.penalty(w))
        if not penalty.is_scalar() or not penalty.is_convex():
            raise ValueError(f"the penalty {str(penalty)[:200]} is not a convex scalar by the DCP rules")
        if any(parameter.value is None for parameter in penalty.parameters()):
            raise ValueError(f"the penalty {str(penalty)[:200]} has a parameter with no value")
        if any(variable is not w for variable in penalty.variables()):
            raise ValueError("the penalty may use no variable but w; put auxiliary variables in the set")
        return cp.sum(penalty) if penalty.shape else penalty

    @cached_property
    def symbols(self) -> Symbols:
        with CVXPY_LOCK:
            w = cp.Variable(self.size, name="w")
            constraints, penalty = self.in_cvxpy(w)
            least = max(settings.FEWEST_LAZY_ROWS, settings.LAZY_ROWS_PER_WEIGHT * self.size)
            rows = [many_rows(item, w) if item.size >= least else [] for item in constraints]
        eager = [item for item, found in zip(constraints, rows, strict=True) if not found]
        return Symbols(w, constraints, penalty, [block for found in rows for block in found], eager)

    @cached_property
    def _description(self) -> Description | None:
        description = Description.free(self.size)
        if not all(part._describe(description) for part in self.constraint.parts()):
            description = Description.free(self.size)
            if self.symbols.lazy:
                return None
            try:
                for item in self.symbols.constraints:
                    description.read_constraint(item, self.symbols.w)
            except UnstructuredError:
                return None
        if self.penalty is not None:
            with CVXPY_LOCK:
                w = self.symbols.w if "symbols" in vars(self) else cp.Variable(self.size, name="w")
                penalty = self.symbols.penalty if "symbols" in vars(self) else self._penalty_in_cvxpy(w)
            try:
                description.penalty = read_terms(penalty, w)
            except UnstructuredError:
                return None
        return description

    @cached_property
    def structure(self) -> Structure | None:
        """The formulas that the set and the penalty have together, if any, apart from `quadratic`."""
        with suppress(UnstructuredError), np.errstate(all="ignore"):
            structure = self._description.structure() if self._description else None
            if structure and structure.is_empty():
                raise InfeasibleError(f"no weights satisfy all the constraints of {self.constraint}")
            return structure
        return None

    @cached_property
    def quadratic(self) -> Array | None:
        """The Hessian of the part of the penalty that ties weights together, beside a `structure`."""
        matrix = self._description.penalty.quadratic if self.structure and self._description else 0
        return np.asarray(matrix) if np.ndim(matrix) else None

    def validate(self) -> None:
        """Refuse a set or a penalty that is not convex, and closed forms that contradict constraints."""
        if self._description is None:
            self.symbols  # noqa: B018 (building them checks them)
        for part in self.constraint.parts():
            if not type(part).__module__.startswith("cvxagg."):
                Region(part, None, self.size)._refuse_false_closed_forms()

    def _refuse_false_closed_forms(self) -> None:
        shape, wrong = self.constraint, None
        if not isinstance(shape, Supported | Projectable):
            return
        centre = self._solve_nearest(np.zeros(self.size))
        unit = self.reach if self.reach < np.inf else 1 + np.abs(centre).max()
        for z in np.random.default_rng(0).normal(size=(_PROBES, self.size)):
            point = centre + 2 * unit * z
            if isinstance(shape, Supported) and (claimed := shape.support(z)) != (
                solved := self._solve_support(z)
            ):
                wrong = wrong if abs(claimed - solved) <= _AGREES * unit * np.abs(z).sum() else "support"
            if isinstance(shape, Projectable):
                error = np.abs(shape.project(point.copy()) - self._solve_nearest(point)).max()
                wrong = wrong if error <= _AGREES * np.abs(point).max() else "project"
        if wrong:
            raise ValueError(
                f"{type(shape).__name__}.{wrong} contradicts the set's constraints: correct or remove it"
            )

    @cached_property
    def relaxed_form(self) -> ConeProgram:
        """The penalty and the set less its lazy rows, as a cone program whose first variables are w."""
        symbols = self.symbols
        return compile_problem(cp.Problem(cp.Minimize(symbols.penalty), symbols.eager), [symbols.w])

    @property
    def lazy_rows(self) -> list[tuple[Array, Array]]:
        return self.symbols.lazy

    @cached_property
    def form(self) -> ConeProgram:
        """As `relaxed_form`, with every row."""
        form = self.relaxed_form
        for normals, limits in self.lazy_rows:
            form = form.with_rows(normals, limits)
        return form

    def checksum(self) -> int:
        """Of the set and the penalty. A user's code can give another answer later."""
        if (description := self._description) is not None:
            terms = [description.penalty, *(limit for limit, _ in description.limits)]
            numbers = [description.lower, description.upper, *(part for t in terms for part in t.numbers())]
        else:
            form = self.relaxed_form
            numbers = [form.A.data, form.b, form.c, () if form.P is None else form.P.data]
            numbers += [limits for _, limits in self.lazy_rows]
        return zlib.crc32(np.concatenate(numbers, axis=None).tobytes())

    def penalty_at(self, w: Array) -> float:
        """π(w), which is infinite outside the penalty's domain."""
        if self.penalty is None:
            return 0.0
        if self.structure is not None:
            tied = 0.0 if self.quadratic is None else np.vecdot(w @ self.quadratic, w) / 2
            return self.structure.value(w) + tied
        with CVXPY_LOCK, np.errstate(all="ignore"):
            self.symbols.w.value = w
            value = float(self.symbols.penalty.value)
        return value if abs(value) < np.inf else np.inf

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """Bounds on the weights that hold throughout the set, as far as single rows show them."""
        if self.structure is not None:
            return self.structure.box
        lower, upper = self.relaxed_form.bounds
        return lower[: self.size], upper[: self.size]

    def lowest(self, direction: Array, accuracy: float, *, quadratic: bool = False) -> Answer:
        """Minimise direction·w over the set, plus the quadratic part of the penalty if asked."""
        form = self.form
        P = form.P / abs(form.P).max() if quadratic and form.P is not None else None
        program = replace(form, P=P, c=np.append(direction, np.zeros(len(form.c) - self.size)))
        for unit in (1.0,) if quadratic else (np.abs(form.b).max(initial=0) or 1.0, 1.0):
            answer = scale(program, np.full(self.size, unit)).solve(Solver(), accuracy)
            if answer.status in ("solved", "unbounded"):
                break
        if answer.status == "infeasible":
            raise InfeasibleError(f"no weights satisfy all the constraints of {self.constraint}")
        return answer

    def refuse_if_empty(self) -> None:
        if self.structure is None:
            self.lowest(np.zeros(self.size), settings.FEASIBLE)

    def _extent(self, *, quadratic: bool) -> float:
        # An unbounded convex set holds a ray, and a direction with no pattern is not orthogonal to it.
        probe, extent = np.sin(np.arange(1.0, self.size + 1) ** 2), 0.0
        for direction in probe, -probe:
            answer = self.lowest(direction, settings.ROUGH_ACCURACY, quadratic=quadratic)
            if "solved" not in answer.status:
                return np.inf
            extent = max(extent, np.abs(answer.x[: self.size]).max())
        return extent

    @cached_property
    def reach(self) -> float:
        """Roughly how large a weight in the set can be: infinite just when the set is unbounded."""
        known = float(np.abs(self.box).max())
        budgeted = self.structure is None or self._description is None or self._description.limits
        return (self._extent(quadratic=False) if known == np.inf and budgeted else known) or 1.0

    @cached_property
    def coercive(self) -> bool:
        """Whether the set is bounded, or the penalty is known to close its open sides."""
        if self.structure is not None and self.quadratic is None:
            return self.structure.coercive
        return self.reach < np.inf or (self.form.P is not None and self._extent(quadratic=True) < np.inf)

    def support(self, z: Array) -> float:
        """The largest z·w over the set."""
        return (
            self.constraint.support(z) if isinstance(self.constraint, Supported) else self._solve_support(z)
        )

    def _solve_support(self, z: Array) -> float:
        answer = self.lowest(-z, settings.FEASIBLE)
        return float(z @ answer.x[: self.size]) if "solved" in answer.status else np.inf

    def nearest(self, w: Array) -> Array:
        """The point of the set nearest to w."""
        if self.structure is not None:
            return self.structure.prox(w, 0.0)[0]
        closed = isinstance(self.constraint, Projectable) and not self.restricted
        return self.constraint.project(w) if closed else self._solve_nearest(w)  # type: ignore[attr-defined]

    def _solve_nearest(self, w: Array) -> Array:
        # The norm, not its square, so that the solver's accuracy is that of the distance.
        scaled = scale(self.form.distance_to(w), np.full(self.size, np.abs(w).max() or 1.0))
        for accuracy, conservative in (1e-11, False), (1e-11, True), (1e-8, True):
            answer = scaled.solve(Solver(), accuracy, conservative=conservative)
            if "solved" in answer.status:
                return answer.x[: self.size]
        self.refuse_if_empty()
        raise ConvergenceError(f"Clarabel could not project on to {self.constraint}: {answer.native_status}")

    def violation(self, w: Array) -> float:
        """The largest change in a weight on the way to the nearest point of the set."""
        return float(np.abs(self.nearest(w) - w).max())


class Restriction(Region):
    """A region with all but the `chosen` weights fixed at zero, and all but the `auxiliary` variables."""

    restricted = True

    def __init__(self, whole: Region, chosen: np.ndarray, auxiliary: np.ndarray | None = None) -> None:
        super().__init__(whole.constraint, whole.penalty, len(chosen))
        self.whole, self.chosen, self.auxiliary = whole, chosen, auxiliary
        structure, matrix = whole.structure and whole.structure.restrict(chosen), whole.quadratic
        if structure and structure.is_empty():
            raise InfeasibleError(f"no weights on these columns satisfy {self.constraint}")
        quadratic = None if matrix is None else matrix[np.ix_(chosen, chosen)]
        vars(self).update(structure=structure, quadratic=quadratic, _description=None)

    @cached_property
    def relaxed_form(self) -> ConeProgram:
        if isinstance(self.structure, Polyhedral):  # The whole may be far too large to compile.
            return self.structure.form(self.quadratic)
        form = self.whole.relaxed_form
        auxiliary = np.arange(self.whole.size, len(form.c)) if self.auxiliary is None else self.auxiliary
        return form.columns(np.append(self.chosen, auxiliary)).without_idle_rows()

    @property
    def lazy_rows(self) -> list[tuple[Array, Array]]:
        return [(normals[:, self.chosen], limits) for normals, limits in self.whole.lazy_rows]

    def penalty_at(self, w: Array) -> float:
        if self.penalty is None or self.structure is not None:
            return super().penalty_at(w)
        whole = np.zeros(self.whole.size)
        whole[self.chosen] = w
        return self.whole.penalty_at(whole)
