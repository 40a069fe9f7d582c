"""Solve a symmetric system that is sparse apart from a border of dense rows and columns."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from cvxagg.inputs import Array

Solve = Callable[[Array], Array]
_DENSE = 80  # Entries in a row, beyond which it would fill a sparse factor in.
_SMALL = 500  # Rows, up to which even a full factor is cheap, and SuperLU's own pivots are more stable.
_REFINEMENTS = 6  # Eliminating a border can lose twelve digits of sixteen, so it can take this many.
_SYMMETRIC = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.01, "options": {"SymmetricMode": True}}


def factorise(matrix: sp.csc_array) -> Solve:
    """A function that solves with the matrix, by iterative refinement. It raises LinAlgError if it must."""
    once = _by_sparse_lu(matrix) if matrix.shape[0] <= _SMALL else _without_leaves(matrix)

    def solve(right: Array) -> Array:
        x = once(right)
        residual = right - matrix @ x
        for _ in range(_REFINEMENTS):
            left = right - matrix @ (better := x + once(residual))
            if not np.abs(left).sum() < np.abs(residual).sum() / 2:
                break
            x, residual = better, left
        return x

    return solve


def _by_sparse_lu(matrix: sp.csc_array) -> Solve:
    try:
        return splu(matrix, **_SYMMETRIC).solve
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from None


def _without_leaves(matrix: sp.csc_array) -> Solve:
    """A constraint on one variable, which has a negative diagonal, only adds to that variable's."""
    leaves = (np.diff(matrix.indptr) == 2) & (matrix.diagonal() < 0)
    return _eliminating(matrix, leaves, _without_loners, diagonal=True)


def _without_loners(matrix: sp.csc_array) -> Solve:
    """Rows that meet only the border need no factorisation."""
    sparse = np.diff(matrix.indptr) <= _DENSE
    loners = sparse & ((matrix != 0) @ (1.0 * sparse) == 1)
    return _eliminating(matrix, loners, lambda rest: _with_border(rest, sparse[~loners]), diagonal=True)


def _with_border(matrix: sp.csc_array, sparse: np.ndarray) -> Solve:
    return (
        _by_sparse_lu(matrix) if sparse.all() and len(sparse) else _eliminating(matrix, sparse, _by_dense_lu)
    )


def _by_dense_lu(matrix: "Array | sp.csc_array") -> Solve:
    if not matrix.shape[0]:
        return lambda right: right
    factors = lapack.dgetrf(sp.csc_array.toarray(matrix) if sp.issparse(matrix) else matrix)[:2]
    return lambda right: lapack.dgetrs(*factors, right)[0]


def _eliminating(
    matrix: sp.csc_array, chosen: np.ndarray, then: Callable, *, diagonal: bool = False
) -> Solve:
    """Eliminate the `chosen` rows, whose block may be `diagonal`, and `then` factor the Schur complement."""
    if not chosen.any():
        return then(matrix)
    first, rest = np.flatnonzero(chosen), np.flatnonzero(~chosen)
    edge, corner = matrix[:, rest][first], matrix[:, rest][rest]
    if diagonal:
        pivots = matrix.diagonal()[first]
        own, spikes = lambda right: right / pivots, sp.csc_array(edge / pivots[:, None])
        outer = then(sp.csc_array(corner - edge.T @ spikes))
    else:
        own, full = _by_sparse_lu(matrix[:, first][first]), edge.toarray(order="F")
        spikes, edge = own(full), full if 20 * edge.nnz > full.size else edge
        outer = then(corner.toarray() - edge.T @ spikes)

    def solve(right: Array) -> Array:
        x, inner = np.empty(len(right)), own(right[first])
        x[rest] = outer(right[rest] - inner @ edge)
        x[first] = inner - spikes @ x[rest]
        return x

    return solve
