"""The linear system behind each step of polishing, as a weighted least-squares problem.

Given the gradient r of the Lagrangian, a matrix K with a row for each weighted constraint, and targets f:

    minimise over d   r·d + ½dᵀHd + ½‖t‖²,    t = KAd − f.

The multipliers then change by Kᵀt, after which the gradient is zero. The weights span twenty orders of
magnitude. Householder's method with sorted rows and pivoted columns is stable all the same (Cox and Higham,
1998).
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack, qr

from cvxagg.inputs import Array
from cvxagg.lazy import cached_property
from cvxagg.routes import settings
from cvxagg.routes.hessian import Hessian
from cvxagg.solvers.bordered import factorise
from cvxagg.solvers.cones import ConeProgram


class Curvature:
    """The Hessians of the loss and of the penalty, and the matrix A, in the given units."""

    def __init__(self, hessian: Hessian, form: ConeProgram, units: Array, most_dense: int) -> None:
        self.hessian, self.P, self.units, P = hessian, form.P, units, form.P
        self.small = len(units) <= most_dense and not sp.issparse(hessian.root)
        A = form.A
        self.A = A.toarray() * units if self.small else sp.csr_array(A * units)
        squares = np.zeros(len(units)) if P is None else P.diagonal()
        squares[: len(hessian.size)] += hessian.size**2 * (
            hessian.gram is not None or hessian.root.shape[0] > 0
        )
        self.own = np.sqrt(squares) * units  # The root of each variable's own curvature.

    @cached_property
    def root(self) -> Array:
        loss = self.hessian.as_root.root
        root = np.zeros((len(loss), len(self.units)))
        root[:, : loss.shape[1]] = loss
        if self.P is not None:
            size = np.sqrt(np.where(self.P.diagonal() > 0, self.P.diagonal(), 1))
            root = np.vstack([root, Hessian(self.P.toarray(), None, size).as_root.root])
        return root * self.units

    @cached_property
    def entries(self) -> tuple[np.ndarray, np.ndarray, Array]:
        """The rows, columns and values of the Gram matrix and of the penalty's Hessian, in the units."""
        parts = [sp.coo_array(part) for part in (self.hessian.gram, self.P) if part is not None]
        row, column = (np.concatenate([np.arange(0), *(part.coords[k] for part in parts)]) for k in (0, 1))
        return (
            row,
            column,
            np.concatenate([[], *(part.data for part in parts)]) * self.units[row] * self.units[column],
        )

    @cached_property
    def root_entries(self) -> tuple[np.ndarray, np.ndarray, Array]:
        """The same for the loss's root. One more variable, which is free, may centre it."""
        root, ones = (
            sp.coo_array((0, 1) if self.hessian.root is None else self.hessian.root),
            self.hessian.ones,
        )
        row, column, value = root.row, root.col, root.data * self.units[root.col]
        if ones is None:
            return row, column, value
        more = (
            np.arange(len(ones)),
            np.full(len(ones), len(self.units)),
            ones / np.linalg.norm(ones) * self.own.max(),
        )
        return np.append(row, more[0]), np.append(column, more[1]), np.append(value, more[2])


class LeastSquares:
    """One factorisation, for any r and f. `scale` is the objective's size, and `ridge` a negligible one."""

    def __init__(self, curvature: Curvature, K: sp.csr_array, scale: float, ridge: float) -> None:
        self.units, self.K, self.count, self.exact = curvature.units, K, K.shape[0], True
        self.small, self.last, self.unit = curvature.small, np.zeros(0), scale**0.5
        if self.small:
            rows = np.vstack([K @ curvature.A, curvature.root, np.zeros((len(self.units),) * 2)])
            self._factor_dense(rows, np.where(curvature.own > 0, curvature.own, self.unit))
        else:
            self._factor_sparse(curvature, (K @ curvature.A).tocoo(), ridge / scale)

    def _factor_dense(self, rows: Array, own: Array) -> None:
        order = np.argsort(-np.abs(rows).max(axis=1))[: max(len(rows) - len(own), len(own))]
        Q, R, self.columns = qr(rows[order], mode="economic", pivoting=True, check_finite=False)
        self.Q = np.zeros((len(rows), len(own)))
        self.Q[order] = Q
        # R = DU with a unit diagonal in U. A pivot that is only rounding marks a direction with no curvature.
        pivots, floor = R.diagonal(), settings.SINGULAR * own[self.columns]
        flat = np.abs(pivots) <= floor
        self.pivots, self.Q = np.where(flat, floor, pivots), self.Q[: self.count] * ~flat
        self.weak = (self.pivots / own[self.columns]) ** 2 < settings.ILL_CONDITIONED
        self.exact = not np.any(~flat & ((pivots / own[self.columns]) ** 2 < settings.WELL_CONDITIONED))
        self.inverse = lapack.dtrtri(np.where(flat[:, None], np.eye(len(own)), R / self.pivots[:, None]))[0]

    def _factor_sparse(self, curvature: Curvature, rows: sp.coo_array, ridge: float) -> None:
        """The augmented system, with a faint ridge for the variables that nothing holds."""
        (i, j, curved), root = curvature.entries, curvature.root_entries
        row, column = np.append(rows.row, root[0] + self.count), np.append(rows.col, root[1])
        value, first = (
            np.append(rows.data, root[2]) / self.unit,
            len(self.units) + (curvature.hessian.ones is not None),
        )
        self.heights = np.ones(self.count + root[0].max(initial=-1) + 1)
        np.maximum.at(self.heights, row, np.abs(value))
        value /= self.heights[row]
        diagonal = np.append(np.full(first, ridge), -(self.heights**-2))
        places = np.arange(len(diagonal))
        coordinates = (
            np.concatenate([i, row + first, column, places]),
            np.concatenate([j, column, row + first, places]),
        )
        values = np.concatenate([curved / self.unit**2, value, value, diagonal])
        self.inverse_times, self.first = factorise(sp.csc_array((values, coordinates))), first
        self.exact = False

    def solve(self, residual: Array, noise: Array, targets: Array) -> tuple[Array, Array]:
        """The step, and the change in the multipliers. The residuals t stay in `last`."""
        residual, step = residual * self.units, np.empty(len(residual))
        if self.small:
            reduced = residual[self.columns] @ self.inverse
            faint = np.abs(reduced) <= (noise * self.units)[self.columns] @ np.abs(self.inverse)
            rotated = targets @ self.Q - np.where(self.weak & faint, 0, reduced) / self.pivots
            step[self.columns], self.last = self.inverse @ (rotated / self.pivots), self.Q @ rotated - targets
        else:
            right, first = np.zeros(self.first + len(self.heights)), self.first
            rows, heights = slice(first, first + self.count), self.heights[: self.count]
            right[: len(step)], right[rows] = -residual / self.unit**2, targets / self.unit / heights
            found = self.inverse_times(right)
            step, self.last = found[: len(step)], found[rows] / heights * self.unit
        return step * self.units, self.last @ self.K
