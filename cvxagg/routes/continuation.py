"""Follow a family of problems along a parameter, starting each from where the last two optima point."""

from dataclasses import dataclass, field

import numpy as np

from cvxagg.routes.certificate import Solution
from cvxagg.routes.settings import FURTHEST_GUESS
from cvxagg.routes.working_set import Warm


@dataclass
class Continuation:
    """The last two optima, each with its value of the parameter."""

    recent: list[tuple[float, Warm]] = field(default_factory=list)

    def remember(self, value: float, solution: Solution | Warm) -> None:
        if isinstance(solution, Solution):
            point, dual = solution.point, solution.certificate.dual
            gradient = solution.gradient if dual is None or dual.is_zero else dual.gradient
            solution = Warm(point.w, point.intercept, gradient)
        self.recent = [*self.recent[-1:], (value, solution)]

    def start(self, value: float, furthest: float = FURTHEST_GUESS) -> Warm | None:
        """The secant's guess at `value`. No weight crosses zero; the gradient shows which will leave it."""
        if len(self.recent) < 2:
            return self.recent[0][1] if self.recent else None
        (first, before), (second, last) = self.recent
        ratio = (value - second) / (second - first) if second != first else 0.0
        if not 0 < ratio <= furthest or last.gradient is None or before.gradient is None:
            return last
        w = last.w + ratio * (last.w - before.w)
        intercept = last.intercept + ratio * (last.intercept - before.intercept)
        gradient = last.gradient + ratio * (last.gradient - before.gradient)
        return Warm(np.where(w * last.w > 0, w, 0.0), intercept, gradient)
