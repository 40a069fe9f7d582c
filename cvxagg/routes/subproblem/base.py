"""What Newton's method asks of a subproblem solver: minimise a quadratic plus the penalty over the set."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from cvxagg.inputs import Array
from cvxagg.routes.hessian import Quadratic
from cvxagg.solvers.cones import ConeProgram


@dataclass(frozen=True)
class Multipliers:
    """The set's part of a dual point. A `Structure` works out its own, and needs only the point x.

    Otherwise z has an entry for each row of `form`, and x lists the weights and then any auxiliary variables,
    whose typical `sizes` it also holds.
    """

    x: Array
    z: Array | None = None
    form: ConeProgram | None = None
    sizes: Any = None


# From multipliers, the model's gradient there and its noise, to a further move on the same face that makes
# them stationary, and the multipliers after it.
Correction = Callable[[Multipliers, Array, Array], tuple[Array, Multipliers]]


@dataclass(frozen=True)
class Step:
    """A minimiser w of the model over the set."""

    w: Array
    penalty: float
    multipliers: Multipliers | None = None
    correct: Correction | None = None
    error: float = 0.0  # How far above the model's minimum it may be.
    exact: bool = True  # Whether w has nearly all its digits.
    outside: bool = False  # Whether w may miss the set by more than rounding.
    unfinished: bool = False  # Whether the solver ran out of steps, so that another should try.
    x: Array | None = None  # w, followed by any auxiliary variables.


class Subproblem(Protocol):
    @property
    def name(self) -> str:
        """Reported as the fit's solver."""

    @property
    def named(self) -> Any:
        """The solver that the user asked for, if this is it."""

    @property
    def cost(self) -> float:
        """Roughly, in multiply-adds, to weigh against a pass over the rows."""

    def solve(self, model: Quadratic, w: Array, forcing: float) -> Step:
        """Minimise `model`, which is centred at w, leaving at most the share `forcing` of the decrease.

        The centre need not lie in the set. If there is no usable point, it raises SolverFailure.
        """
