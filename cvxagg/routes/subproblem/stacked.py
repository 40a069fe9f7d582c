"""Newton's subproblem for a stack of fits. Every array has a first axis with an entry for each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import daqp
import numpy as np

from cvxagg.geometry.polyhedral import Polyhedral
from cvxagg.inputs import Array
from cvxagg.routes import settings
from cvxagg.routes.program import Program
from cvxagg.routes.region import Region
from cvxagg.routes.subproblem.base import Multipliers

_EQUALITY = 5  # DAQP's code for a row that must hold exactly.


class Steps(Protocol):
    def solve(
        self, which: np.ndarray, hessian: Array, gradient: Array, w: Array, null: Array, exact: bool
    ) -> tuple[Array, Multipliers | None]:
        """The minimisers of the models about w for the fits `which`, and NaN where none was found.

        The Hessians are known to be definite only if `exact`.
        """

    def penalty(self, which: np.ndarray, w: Array, multipliers: Multipliers | None) -> Any:
        """π(w)."""


def stacked_solver(program: Program) -> Steps | None:
    """The solver for the program's set and penalty, if there is one."""
    return Orthants(program.region) if isinstance(program.region.structure, Polyhedral) else None


@dataclass
class Orthants:
    """For a `Polyhedral` structure: DAQP, in one orthant after another if there is a kink at zero."""

    region: Region

    def penalty(self, which: np.ndarray, w: Array, multipliers: Multipliers | None) -> Any:
        return self.region.take(which).penalty_at(w)

    def solve(
        self, which: np.ndarray, hessian: Array, gradient: Array, w: Array, null: Array, exact: bool
    ) -> tuple[Array, None]:
        whole, quadratic = self.region.take(which).structure, self.region.quadratic
        assert isinstance(whole, Polyhedral)
        if quadratic is not None:
            hessian, gradient = hessian + quadratic, gradient + w @ quadratic
        if whole.linear is not None:
            gradient = gradient + whole.linear
        ridge = 0.0 if whole.ridge is None else whole.ridge
        size = np.sqrt(np.einsum("kii->ki", hessian) + ridge)
        matrix, gradient = hessian / (size[:, None] * size[:, :, None]), gradient + ridge * w
        np.einsum("kii->ki", matrix)[:] = 1.0 if exact else 1 + settings.DAQP_RIDGE
        # DAQP's tolerances are absolute, so steps are measured against the constant model's loss.
        unit = np.sqrt(null)[:, None]
        stretch, target, left = size / unit, np.full(w.shape, np.nan), np.arange(len(w))
        sign = np.where(
            (np.where(w == 0, -gradient, w) >= 0) & (whole.upper > 0) | (whole.lower >= 0), 1.0, -1.0
        )
        for _ in range(settings.POLISH_STEPS):
            part, budget, at = (structure := whole.take(left)), structure.budget, w[left]
            lower, upper, slope = part.lower, part.upper, gradient[left]
            if part.kinked:
                lower, upper, slope = part.orthant(sign[left], slope)
            low, high, rows = (lower - at) * stretch[left], (upper - at) * stretch[left], at[:, None][:, :0]
            if budget is not None:
                normal = budget.normal * sign[left] if budget.absolute else budget.normal
                rows, spare = normal / stretch[left], budget.level - np.vecdot(normal, at)
                height = np.abs(rows).max(axis=1)
                rows, high = (rows / height[:, None])[:, None], np.column_stack([high, spare / height])
                low = np.column_stack([low, high[:, -1] - (0 if budget.equality else np.inf)])
            matrices, equal = matrix if len(left) == len(w) else matrix[left], budget and budget.equality
            d, prices = _each_by_daqp(matrices, slope / (size * unit)[left], rows, high, low, bool(equal))
            held, found = prices[:, : w.shape[1]], np.clip(at + d / stretch[left], lower, upper)
            found = np.where(held < 0, lower, np.where(held > 0, upper, found))
            if budget is not None:
                found = np.where(budget.equality | (prices[:, -1:] != 0), part.balanced(found), found)
            target[left] = found
            if not part.kinked:
                break
            # A weight that is held at zero crosses it if its multiplier is more than the kink adds.
            kink = 0.0 if part.lasso is None else part.lasso
            if budget is not None and budget.absolute:
                kink = kink + (prices[:, -1] * null[left] / height)[:, None] * budget.normal
            room = np.where(sign[left] > 0, part.lower < 0, part.upper > 0)
            crossing = (
                (found == 0) & room & (-sign[left] * held * (size * unit)[left] > 2 * kink * (1 + 1e-12))
            )
            sign[left] *= 1 - 2 * crossing
            if not len(left := left[crossing.any(axis=1)]):
                break
        return target, None


def _each_by_daqp(
    matrix: Array, slope: Array, rows: Array, high: Array, low: Array, equality: bool
) -> tuple[Array, Array]:
    """The minimisers, or NaN, and the multipliers."""
    sense, options = np.zeros(high.shape[1], dtype=np.intc), settings.DAQP_OPTIONS
    sense[slope.shape[1] :] = _EQUALITY * equality
    sound = np.isfinite(matrix.sum(axis=(1, 2)) + slope.sum(axis=1))
    d, prices = np.full(slope.shape, np.nan), np.zeros(high.shape)
    stacks = (
        np.ascontiguousarray(part if sound.all() else part[sound])
        for part in (matrix, slope, rows, high, low)
    )
    if answers := [daqp.solve(*problem, sense, **options) for problem in zip(*stacks, strict=True)]:
        x, _, status, details = zip(*answers, strict=True)
        d[sound] = np.where(np.equal(status, 1)[:, None], x, np.nan)
        prices[sound] = np.where(np.equal(status, 1)[:, None], [each["lam"] for each in details], 0)
    return d, prices


def cholesky(matrix: Array) -> Array:
    """In place, in the lower triangle, with the fits along the last axis. One bad matrix fails alone."""
    for j in range(len(matrix)):
        matrix[j:, j] -= np.einsum("ikb,kb->ib", matrix[j:, :j], matrix[j, :j])
        matrix[j:, j] /= np.sqrt(matrix[j, j])
    return matrix
