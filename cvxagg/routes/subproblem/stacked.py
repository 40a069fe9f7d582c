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
_FEWEST_PIVOTED = 60  # A round of pivots takes as long as this many calls of DAQP.
_MOST_PIVOTS = 8  # Block pivots that have not settled after these many rounds may be cycling.
_PIVOT_ERROR = 1e-13  # A bound or a multiplier may be missed by this much, as in DAQP_OPTIONS.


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
        matrix, gradient = hessian / size[:, None], gradient + ridge * w
        matrix /= size[:, :, None]
        np.einsum("kii->ki", matrix)[:] = 1.0 if exact else 1 + settings.DAQP_RIDGE
        # DAQP's tolerances are absolute, so steps are measured against the constant model's loss.
        unit = np.sqrt(null)[:, None]
        stretch, target, left = size / unit, np.empty_like(w), np.arange(len(w))
        some: Any = slice(None)  # The same as `left`, but at first it copies nothing.
        sign = np.where(
            (np.where(w == 0, -gradient, w) >= 0) & (whole.upper > 0) | (whole.lower >= 0), 1.0, -1.0
        )
        for _ in range(settings.POLISH_STEPS):
            part = whole.take(left)
            budget, at = part.budget, w[some]
            lower, upper, slope = part.lower, part.upper, gradient[some]
            if part.kinked:
                lower, upper, slope = part.orthant(sign[some], slope)
            low, high, rows = (lower - at) * stretch[some], (upper - at) * stretch[some], at[:, None][:, :0]
            if budget is not None:
                normal = budget.normal * sign[some] if budget.absolute else budget.normal
                rows, spare = normal / stretch[some], budget.level - np.vecdot(normal, at)
                height = np.abs(rows).max(axis=1)
                rows, high = (rows / height[:, None])[:, None], np.column_stack([high, spare / height])
                low = np.column_stack([low, high[:, -1] - (0 if budget.equality else np.inf)])
            equal = bool(budget and budget.equality)
            d, prices = _boxed(matrix[some], slope / (size * unit)[some], rows, high, low, equal)
            held, found = prices[:, : w.shape[1]], np.clip(at + d / stretch[some], lower, upper)
            found = np.where(held < 0, lower, np.where(held > 0, upper, found))
            if budget is not None:
                found = np.where(budget.equality | (prices[:, -1:] != 0), part.balanced(found), found)
            target[some] = found
            if not part.kinked:
                break
            # A weight that is held at zero crosses it if its multiplier is more than the kink adds.
            kink = 0.0 if part.lasso is None else part.lasso
            if budget is not None and budget.absolute:
                kink = kink + (prices[:, -1] * null[some] / height)[:, None] * budget.normal
            room = np.where(sign[some] > 0, part.lower < 0, part.upper > 0)
            crossing = (
                (found == 0) & room & (-sign[some] * held * (size * unit)[some] > 2 * kink * (1 + 1e-12))
            )
            sign[some] *= 1 - 2 * crossing
            some = left = left[crossing.any(axis=1)]
            if not len(left):
                break
        return target, None


def _boxed(
    matrix: Array, slope: Array, rows: Array, high: Array, low: Array, equality: bool
) -> tuple[Array, Array]:
    """Minimise ½dᵀ·matrix·d + slope·d with d, and then any row times d, between `low` and `high`.

    It returns the minimisers, or NaN, and the multipliers. All the problems take block principal pivots
    together (Júdice and Pires, 1994), from the face that they are on. DAQP finishes the last few.
    """
    (count, size), problem = slope.shape, (matrix, slope, rows, high, low)
    if count < _FEWEST_PIVOTED:
        return _each_by_daqp(*problem, equality)
    d, prices, left = np.empty((size, count)), np.zeros(high.shape[::-1]), np.arange(count)
    H, g, above, below = (np.ascontiguousarray(part.T) for part in (matrix, slope, high, low))
    a, b = (np.ascontiguousarray(rows[:, 0].T), above[size]) if rows.shape[1] else (0 * g, 0 * g[0])
    above, below, spare = above[:size], below[:size], np.empty(H.size)
    side = 1 * (above == 0) - (below == 0)  # +1 at the upper bound, −1 at the lower, and 0 between.
    if side.all():  # There is no earlier face, but one fit's is a fair guess at the others'.
        side[:] = np.sign(_each_by_daqp(*(part[:1] for part in problem), equality)[1].T[:size])
    for _ in range(_MOST_PIVOTS):
        free, step = side == 0, np.where(side > 0, above, np.where(side < 0, below, 0.0))
        factor = np.multiply(H, 1.0 * free, out=spare[: H.size].reshape(H.shape))
        factor *= 1.0 * free[:, None]
        np.einsum("iik->ik", factor)[:] = H[0, 0]
        sides = np.stack([-g - np.einsum("ijk,jk->ik", H, step), a], axis=1) * free[:, None]
        move, along = substitute(cholesky(factor), sides).swapaxes(0, 1)
        excess, rate = np.einsum("ik,ik->k", a, step + move) - b, np.einsum("ik,ik->k", a, along)
        price = np.where(equality | (excess > 0), excess / rate, 0.0)
        step += move - price * along
        held = -(g + np.einsum("ijk,jk->ik", H, step) + price * a) * ~free
        d[:, left], prices[:size, left], prices[size:, left] = step, held, price
        new = np.where(side * held < -_PIVOT_ERROR, 0, side)
        new += 1 * (step > above + _PIVOT_ERROR) - (step < below - _PIVOT_ERROR)
        # If no weight is free to meet the budget, all those that could are freed.
        stuck = ~np.isfinite(price)
        new[:, stuck] = np.where(side * a * excess > 0, 0, side)[:, stuck]
        going = (new != side).any(axis=0) | ~np.isfinite(step).all(axis=0)
        if len(left := left[kept := np.flatnonzero(going)]) < _FEWEST_PIVOTED:
            break
        H, g, a, b, above, below, side = (v.take(kept, axis=-1) for v in (H, g, a, b, above, below, new))
    d.T[left], prices.T[left] = _each_by_daqp(*(part[left] for part in problem), equality)
    return d.T, prices.T


def _each_by_daqp(
    matrix: Array, slope: Array, rows: Array, high: Array, low: Array, equality: bool
) -> tuple[Array, Array]:
    sense, options = np.zeros(high.shape[1], dtype=np.intc), settings.DAQP_OPTIONS
    sense[slope.shape[1] :] = _EQUALITY * equality
    sound = np.isfinite(matrix.sum(axis=(1, 2)) + slope.sum(axis=1))
    d, prices = np.full(slope.shape, np.nan), np.zeros(high.shape)
    stacks = (np.ascontiguousarray(part[sound]) for part in (matrix, slope, rows, high, low))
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


def substitute(factor: Array, x: Array) -> Array:
    """In place, the solutions of LLᵀv = x for the factors L of `cholesky`."""
    for j in range(len(x)):
        x[j] = (x[j] - np.einsum("kb,k...b->...b", factor[j, :j], x[:j])) / factor[j, j]
    for j in reversed(range(len(x))):
        x[j] = (x[j] - np.einsum("kb,k...b->...b", factor[j + 1 :, j], x[j + 1 :])) / factor[j, j]
    return x
