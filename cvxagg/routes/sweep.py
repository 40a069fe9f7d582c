"""Solve a path a window of values at a time, where one stack of exact Hessians would cost too much.

The values of a window share one set of columns and one Hessian, from its middle. They take their steps
together, so each pass over F serves them all. One product with the whole dictionary then gives each its own
certificate. The next window begins at the first value that did not get one.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from cvxagg.geometry.polyhedral import Polyhedral
from cvxagg.inputs import Array
from cvxagg.routes import settings
from cvxagg.routes.batch import Found, prove
from cvxagg.routes.certificate import DualPoint
from cvxagg.routes.continuation import Continuation
from cvxagg.routes.hessian import Hessian, read_hessian
from cvxagg.routes.program import Program
from cvxagg.routes.region import Region
from cvxagg.routes.subproblem.stacked import SharedHessian, pivot
from cvxagg.routes.working_set import Warm, worthwhile
from cvxagg.rows.passes import Order, expand
from cvxagg.threads import single_blas

_MOST_STEPS = 16  # A value that needs more is better off with a new Hessian.
_BRISK = 10  # If all the values of a window need fewer steps, the next window is longer.
_SPARE_COLUMNS = 100  # Beyond twice those that are foreseen to enter.
_MOST_ENTRIES = 2**22  # Of a window's θ, and of its weights.


def can_sweep(program: Program) -> bool:
    """The rows must be ready as they are, and the Hessian small enough to keep many factors of."""
    rows = program.rows
    plain = rows.transform is None and rows.F.dtype == np.float64 and program.region.quadratic is None
    return plain and (rows.shape[1] <= min(rows.shape[0], settings.LARGEST_SWEPT) or worthwhile(program))


@dataclass
class Sweep:
    """`program` has a stack of structures, one for each of the `values`. `line` has the optima so far."""

    program: Program
    values: Array
    line: Continuation
    tol: float
    length: int = 4
    tried: dict[int, Warm] = field(default_factory=dict)  # Where an earlier window left a value.
    constant: Hessian | None = None  # That of least squares on all the columns.

    def window(self, first: int) -> Found | None:
        """The fits from this position on, with NaN for the gaps that were not proven."""
        most = max(_MOST_ENTRIES // max(self.program.rows.shape), 1)
        which = np.arange(first, min(first + min(self.length, most), len(self.values)))
        starts = [self.tried.pop(k, None) or self.line.start(self.values[k], np.inf) for k in which.tolist()]
        if not (known := [start for start in starts if start is not None]):
            return None
        with single_blas(), np.errstate(all="ignore"):
            if not len(chosen := self._columns(which, known)):
                return None
            found, steps = self._solve(which[: len(known)], known, chosen)
        unproven = np.flatnonzero(np.isnan(found.gaps))
        self.tried = {
            first + k: Warm(found.weights[k], found.intercepts[k], found.gradients[k])
            for k in unproven.tolist()
            if found.objectives[k] < np.inf
        }
        if steps >= _MOST_STEPS:
            self.length = max(self.length // 2, 1)
        elif steps < _BRISK:
            self.length = min(self.length + self.length // 2 + 1, settings.LONGEST_SWEEP)
        return found

    def _columns(self, which: np.ndarray, starts: list[Warm]) -> np.ndarray:
        """Those in use, and those that the foreseen gradients ask for. Starts that ask too much are dropped."""
        program = self.program
        (n, size), structure = program.rows.shape, program.region.structure
        if not worthwhile(program):
            return np.arange(size)
        assert isinstance(structure, Polyhedral)
        used, costs, wanted = ~structure.sparse_at.reshape(-1, size).all(axis=0), np.full(size, np.inf), 0
        for k, start in enumerate(starts):
            assert start.gradient is not None
            used |= start.w != 0
            own = np.minimum(costs, structure.take(which[k]).reduced_costs(start.gradient, start.w) * program.units)
            entering = np.count_nonzero((own < 0) & ~used)
            if k and entering > _SPARE_COLUMNS + used.sum() / 2:
                del starts[k:]
                break
            costs, wanted = own, min(entering, max(_SPARE_COLUMNS, used.sum()))
        count = min(used.sum() + wanted + _SPARE_COLUMNS, size)
        if used.sum() >= n or count > settings.LARGEST_SWEPT:
            return np.arange(0)
        return np.sort(np.argpartition(np.where(used, -np.inf, costs), count - 1)[:count])

    def _solve(self, which: np.ndarray, starts: list[Warm], chosen: np.ndarray) -> tuple[Found, int]:
        """The fits of a window on these columns, and how many steps the slowest took."""
        program, loss, region = self.program, self.program.loss, self.program.region.take(which)
        whole, narrow = len(chosen) == region.size, _restricted(region, chosen)
        part = program if whole else program.restrict(chosen, narrow)
        F, y, offset = part.rows.F, part.rows.y, 0.0 if part.rows.offset is None else part.rows.offset
        share = (np.ones(len(y)) if part.rows.weight is None else part.rows.weight) / program.total
        w, level = np.array([start.w[chosen] for start in starts]), np.array([s.intercept for s in starts])
        middle = w[len(w) // 2].copy(), float(level[len(w) // 2])
        curvature = loss.derivatives(F @ middle[0] + middle[1] + offset, y)[1]
        if (hessian := self.constant) is None:
            if (sums := expand(part.rows, loss, *middle, Order.GRAM)).value == np.inf:
                return Found.blank(len(which), region.size), _MOST_STEPS
            hessian = read_hessian(part, sums, Order.GRAM, middle)
            self.constant = hessian if whole and loss.quadratic else None
        assert hessian.gram is not None
        faces, left = SharedHessian(hessian.gram), np.arange(len(w))
        theta, d, shift = np.empty((len(w), len(y))), np.zeros_like(w), np.zeros(len(w))
        lengths = np.full(len(w), np.inf)
        for steps in range(1, _MOST_STEPS + 1):
            w[left], level[left] = w[left] + d[left], level[left] + shift[left]
            theta[left] = here = w[left] @ F.T + level[left, None] + offset
            slopes = np.array([loss.derivatives(row, y)[0] * share for row in here])
            slope, means = slopes.sum(axis=1), hessian.means
            gradient = slopes @ F - slope[:, None] * means
            end = pivot(narrow.take(left), faces, gradient, w[left], program.null, settings.SINGULAR)
            d[left] = move = end - w[left]
            shift[left] = -slope / hessian.level - move @ means
            length = np.hypot(np.linalg.norm(move * part.scales, axis=1), shift[left]) / program.unit
            going = (length > settings.NEGLIGIBLE_STEP * self.tol) | ((end == 0) != (w[left] == 0)).any(axis=1)
            going = (going | (steps == 1)) & (length < 2 * lengths[left])
            lengths[left] = length if steps > 1 else np.inf
            if steps == _MOST_STEPS or not going.any():
                break
            # w + d need not round to the end itself, which has exact zeros and bounds.
            left = left[going]
            w[left], d[left] = end[going], 0
        change = curvature * (d @ F.T + shift[:, None])
        weights = np.zeros((len(w), region.size))
        weights[:, chosen] = w
        found = _certified(replace(program, region=region), weights, level, theta, change, self.tol)
        if (unsettled := ~(lengths <= settings.NEGLIGIBLE_STEP * self.tol)).any():
            found.gaps[unsettled], steps = np.nan, _MOST_STEPS
        return found, steps


def _restricted(region: Region, chosen: np.ndarray) -> Region:
    assert region.structure is not None
    return region if len(chosen) == region.size else region.with_structure(region.structure.restrict(chosen))


def _certified(program: Program, w: Array, intercepts: Array, theta: Array, change: Array, tol: float) -> Found:
    """Judge each fit over all the columns, by the dual point u = ℓ′ + change."""
    loss, rows, sums, u = program.loss, program.rows, [], np.empty_like(theta)
    share = (np.ones(len(rows.y)) if rows.weight is None else rows.weight) / program.total
    for k, row in enumerate(theta):
        slope, curvature = loss.derivatives(row, rows.y)
        inside = loss.domain[0] < row.min() and row.max() < loss.domain[1]
        value = loss.value(row, rows.y) @ share if inside else np.inf
        first = loss.fenchel_young(row, rows.y, slope, curvature, change[k]) @ share
        u[k] = (slope + change[k]) * share
        sums.append([value, np.abs(u[k]).sum(), curvature @ share, curvature.min(), first])
    value, spread, curvature, flattest, first = np.transpose(sums)
    gradient, imbalance = u @ rows.F, u.sum(axis=1) / np.maximum(spread, settings.TINY)
    dual = DualPoint(first, gradient, program.scales * spread[:, None], imbalance)
    return prove(program, w, intercepts, (value, spread, curvature, flattest), dual, gradient, tol)
