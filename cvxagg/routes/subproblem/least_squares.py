"""The linear system behind each step of polishing, as a weighted least-squares problem.

Given the gradient r of the Lagrangian, a matrix K with a column for each weighted constraint, and targets f:

    minimise over d   r·d + ½dᵀHd + ½‖t‖²,    t = KᵀAd − f.

The multipliers then change by Kt, after which the gradient is zero. The weights span twenty orders of
magnitude. Householder's method with sorted rows and pivoted columns is stable all the same (Cox and Higham,
1998).
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack, qr
from scipy.sparse.linalg import splu

from cvxagg.inputs import Array
from cvxagg.routes import settings
from cvxagg.routes.hessian import Hessian


class Curvature:
    """The Hessians of the loss, which covers the first variables, and of the penalty, in given units."""

    def __init__(self, hessian: Hessian, P: sp.csc_array | None, units: Array) -> None:
        self.hessian, self.P, self.units = hessian, P, units
        self.small = len(units) <= settings.LARGEST_DENSE_POLISH and not sp.issparse(hessian.root)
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
    def parts(self) -> tuple[sp.csc_array, sp.csc_array]:
        """A sparse matrix and a sparse root, which add up to the Hessian."""
        hessian, count = self.hessian, len(self.units)
        matrix = sp.csc_array((1, 1) if hessian.gram is None else hessian.gram)
        root = sp.csc_array((0, 1) if hessian.root is None else hessian.root, copy=True)
        matrix.resize(count, count)
        root.resize(root.shape[0], count)
        units = sp.diags_array(self.units)
        return units @ (matrix if self.P is None else matrix + self.P) @ units, root @ units


class LeastSquares:
    """One factorisation, for any r and f. `scale` is the objective's size, and `ridge` a negligible one."""

    def __init__(
        self, curvature: Curvature, A: sp.csc_array, K: sp.csc_array, scale: float, ridge: float
    ) -> None:
        self.units, self.K, self.count, self.exact = curvature.units, K, K.shape[1], True
        self.small, self.last, self.unit = curvature.small, np.zeros(0), scale**0.5
        if self.small:
            rows = np.vstack(
                [K.T @ (A.toarray() * self.units), curvature.root, np.zeros((len(self.units),) * 2)]
            )
            self._factor_dense(rows, np.where(curvature.own > 0, curvature.own, self.unit))
        else:
            self._factor_sparse(curvature, K.T @ A @ sp.diags_array(self.units), ridge / scale)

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

    def _factor_sparse(self, curvature: Curvature, rows: sp.sparray, ridge: float) -> None:
        """The augmented system, with a faint ridge for the variables that nothing holds."""
        (matrix, root), ones = curvature.parts, curvature.hessian.ones
        rows = sp.vstack([rows, root], format="csr") / self.unit
        matrix = matrix / self.unit**2 + ridge * sp.eye_array(len(self.units))
        if ones is not None:
            rows = sp.hstack([rows, np.append(np.zeros(self.count), ones / np.linalg.norm(ones))[:, None]])
            matrix = sp.block_diag([matrix, [[0.0]]])
        self.heights = (
            np.maximum(abs(rows).max(axis=1).toarray().ravel(), 1) if rows.shape[0] else np.zeros(0)
        )
        rows = sp.diags_array(1 / self.heights) @ rows
        system = sp.block_array([[matrix, rows.T], [rows, sp.diags_array(-(self.heights**-2))]], format="csc")
        self.system, self.factors, self.exact = system, splu(system, diag_pivot_thresh=0.01), False

    def weigh(self, slack: Array) -> Array:
        return self.K.T @ slack

    def solve(self, residual: Array, noise: Array, targets: Array) -> tuple[Array, Array]:
        """The step, and the change in the multipliers. The residuals t stay in `last`."""
        residual, step = residual * self.units, np.empty(len(residual))
        if self.small:
            reduced = residual[self.columns] @ self.inverse
            faint = np.abs(reduced) <= (noise * self.units)[self.columns] @ np.abs(self.inverse)
            rotated = targets @ self.Q - np.where(self.weak & faint, 0, reduced) / self.pivots
            step[self.columns], self.last = self.inverse @ (rotated / self.pivots), self.Q @ rotated - targets
        else:
            right, first = np.zeros(self.factors.shape[0]), self.factors.shape[0] - len(self.heights)
            rows, heights = slice(first, first + self.count), self.heights[: self.count]
            right[: len(step)], right[rows] = -residual / self.unit**2, targets / self.unit / heights
            found = self.factors.solve(right)
            found += self.factors.solve(right - self.system @ found)
            step, self.last = found[: len(step)], found[rows] / heights * self.unit
        return step * self.units, self.K @ self.last
