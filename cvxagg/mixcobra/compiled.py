"""The Gaussian kernel's sums in one compiled pass, which keeps every weight in the fastest cache.

NumPy makes three passes over a tile: a matrix product, an exponential and a sum. Each takes about as long
as this whole pass. Loading it takes 0.4 s, so only large jobs import this module.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numba import njit
from numpy.polynomial import Chebyshev, Polynomial

from cvxagg.inputs import Array
from cvxagg.mixcobra.kernels import NEGLIGIBLE
from cvxagg.mixcobra.tiles import map_tiles

_BLOCK_ROWS = 256  # So many rows of a dozen columns fit the first-level cache.
_QUERIES_PER_TASK = 512
_LOWEST = -NEGLIGIBLE / math.log(2)
_ROUNDER = 1.5 * 2.0**52 + 1023  # Adding it rounds to an integer k, and leaves k + 1023 in the low bits.
# Interpolating at Chebyshev's points gives 2ˣ for |x| ≤ ½ to 2e-14, which is the exponents' own rounding.
_POLYNOMIAL = tuple(Chebyshev.interpolate(np.exp2, 9, (-0.5, 0.5)).convert(kind=Polynomial).coef[::-1])


def compiled(function: Any, reorder: bool = True) -> Any:
    """`function` in machine code. A sum is vectorised only if the compiler may `reorder` its terms."""
    options: dict[str, Any] = {
        "nogil": True,
        "fastmath": {"contract", "reassoc"} if reorder else {"contract"},
    }
    try:
        return njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return njit(function, **options)


def gaussian_sums(left: Array, right: Array, totals: Array) -> Array:
    """``exp(left @ right) @ totals``, for exponents that are at most about 0."""
    n_queries, n_rows = len(left), len(totals)
    # Zeros fill up the groups of four and the last block, where rows with totals of zero add nothing.
    left = _padded(left / math.log(2), 4, 4)
    blocks, block_totals = (
        _aligned(table.reshape(len(table), -1, _BLOCK_ROWS).swapaxes(0, 1).copy())
        for table in (_padded(right, 4, _BLOCK_ROWS), _padded(totals.T, 1, _BLOCK_ROWS))
    )
    sums = np.zeros((len(left), totals.shape[1]))

    def work(part: slice) -> None:
        _add_blocks(left[part], blocks, block_totals, sums[part])

    map_tiles(work, len(left), n_rows, "Predicting", _QUERIES_PER_TASK)
    return sums[:n_queries]


def _padded(table: Array, rows: int, columns: int) -> Array:
    """`table` with zeros added, up to multiples of so many rows and columns."""
    return np.ascontiguousarray(np.pad(table, ((0, -len(table) % rows), (0, -table.shape[1] % columns))))


@compiled
def _aligned(array: Array) -> Array:
    """A copy that starts on a 64-byte line of the cache, so that no vector straddles two lines."""
    space, values = np.empty(array.size + 8), array.ravel()
    space = space[(8 - np.int64(space.ctypes.data) // 8 % 8) :]
    for k in range(array.size):
        space[k] = values[k]
    return space[: array.size].reshape(array.shape)


@partial(compiled, reorder=False)
def _exp2(x: float) -> float:
    """2ˣ to 14 digits, as 2ᵏ times a polynomial in x - k. Unlike a call to the C library, it vectorises."""
    rounded = np.float64(x + _ROUNDER)
    fraction, value = x - (rounded - _ROUNDER), _POLYNOMIAL[0]
    for coefficient in _POLYNOMIAL[1:]:
        value = value * fraction + coefficient
    return value * np.int64(rounded.view(np.int64) << 52).view(np.float64) if x > _LOWEST else 0.0


@compiled
def _add_blocks(left: Array, blocks: Array, totals: Array, sums: Array) -> None:
    """Four queries meet four columns at a time, so that each number that is loaded is used four times."""
    weights = _aligned(np.zeros(4 * _BLOCK_ROWS))
    for b in range(len(blocks)):
        for first in range(0, len(left), 4):
            weights[:] = 0.0
            for k in range(0, left.shape[1], 4):
                z0, z1, z2, z3 = blocks[b, k], blocks[b, k + 1], blocks[b, k + 2], blocks[b, k + 3]
                q = left[first : first + 4]
                four = _four(q[0], k), _four(q[1], k), _four(q[2], k), _four(q[3], k)
                for j in range(_BLOCK_ROWS):
                    a0, a1, a2, a3 = z0[j], z1[j], z2[j], z3[j]
                    for i in range(4):
                        q0, q1, q2, q3 = four[i]
                        weights[i * _BLOCK_ROWS + j] += q0 * a0 + q1 * a1 + q2 * a2 + q3 * a3
            for j in range(4 * _BLOCK_ROWS):
                weights[j] = _exp2(weights[j])
            for c in range(sums.shape[1]):
                s0 = s1 = s2 = s3 = 0.0
                for j in range(_BLOCK_ROWS):
                    s0 += weights[j] * totals[b, c, j]
                    s1 += weights[_BLOCK_ROWS + j] * totals[b, c, j]
                    s2 += weights[2 * _BLOCK_ROWS + j] * totals[b, c, j]
                    s3 += weights[3 * _BLOCK_ROWS + j] * totals[b, c, j]
                for i, total in enumerate((s0, s1, s2, s3)):
                    sums[first + i, c] += total


@compiled
def _four(row: Array, k: int) -> tuple[float, float, float, float]:
    """Four entries as a tuple, which the compiler keeps in registers."""
    return row[k], row[k + 1], row[k + 2], row[k + 3]
