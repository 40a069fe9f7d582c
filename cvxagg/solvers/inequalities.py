"""A cone program's set as smooth concave inequalities c(v) ≥ 0, evaluated at many points at once.

Points are columns, so that every operation runs along the stack. Each kind of cone is a function from its
rows u = b − Av, of shape (cones, rows in a cone, points), to c, its gradient and minus its Hessian.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr

from cvxagg.inputs import Array
from cvxagg.lazy import cached_property
from cvxagg.solvers.backends import Solver
from cvxagg.solvers.cones import ConeProgram
from cvxagg.solvers.scaling import Scaled

Expansion = tuple[Array, Array, Any]
_INSIDE = 1e-8  # In the set's own units, this slack is far above a solver's error, and so shows an interior.
_DEPENDENT = 1e-12  # A pivot below this marks an equality that follows from the others.


def _linear(u: Array) -> Expansion:
    return u[:, 0], np.ones_like(u), 0.0


def _second_order(u: Array) -> Expansion:
    """t − ‖v‖²/t."""
    t, ratio = u[:, :1], u[:, 1:] / u[:, :1]
    square, size = np.sum(ratio**2, axis=1, keepdims=True), u.shape[1]
    bend = np.zeros((len(u), size, size, u.shape[2]))
    bend[:, range(1, size), range(1, size)] = 2 / t
    bend[:, 0] = bend[:, :, 0] = np.concatenate([square, -ratio], axis=1) * (2 / t)
    return (t * (1 - square))[:, 0], np.concatenate([1 + square, -2 * ratio], axis=1), bend


def _exponential(u: Array) -> Expansion:
    """y·log(z/y) − x."""
    x, y, z = u.swapaxes(0, 1)
    level, across = np.log(z / y), np.stack([0 * x, 1 / y, -1 / z], axis=1) * np.sqrt(y)[:, None]
    return y * level - x, np.stack([-np.ones_like(x), level - 1, y / z], axis=1), _outer(across)


def _power(alpha: Array, sign: Array, u: Array) -> Expansion:
    """xᵅ·y¹⁻ᵅ ± z: a power cone is two inequalities."""
    x, y, z = u.swapaxes(0, 1)
    mean = y * (x / y) ** alpha
    gradient = np.stack([alpha * mean / x, (1 - alpha) * mean / y, sign + 0 * z], axis=1)
    across = np.stack([1 / x, -1 / y, 0 * z], axis=1) * np.sqrt(alpha * (1 - alpha) * mean)[:, None]
    return mean + sign * z, gradient, _outer(across)


def _outer(vectors: Array) -> Array:
    return vectors[:, :, None] * vectors[:, None]


@dataclass(frozen=True)
class Inequalities:
    """The set {origin + basis·v : c(v) ≥ 0}. Equalities are eliminated, and v = 0 is strictly inside."""

    origin: Array
    basis: Array
    A: sp.csr_array  # The rows of one inequality after another.
    b: Array
    kinds: list[tuple[Callable[[Array], Expansion], int, int]]  # A function, its count, and the rows of each.
    positive: np.ndarray  # The rows that must stay above zero for c to be defined.
    owners: sp.csr_array  # Which inequality each row belongs to.
    products: sp.csr_array  # A column for each pair of rows of one inequality: their outer product.
    to_cones: sp.csr_array  # From multipliers of these rows to those of the cone program's.
    to_equalities: Array  # From the Lagrangian's gradient without them to the equalities' multipliers.

    @cached_property
    def transposes(self) -> tuple[sp.csr_array, sp.csr_array]:
        """Of `A` and of `owners`."""
        return sp.csr_array(self.A.T), sp.csr_array(self.owners.T)

    def expand(self, u: Array) -> list[Expansion]:
        ends = np.cumsum([0, *(count * size for _, count, size in self.kinds)])
        return [
            function(u[start : start + count * size].reshape(count, size, -1))
            for (function, count, size), start in zip(self.kinds, ends, strict=False)
        ]

    def curvature(self, parts: list[Expansion], z: Array, s: Array) -> Array:
        """The lower triangle of Σ (z/s)·∇c∇cᵀ − z·∇²c, of shape (variables, variables, points)."""
        blocks, start = [np.zeros((0, z.shape[1]))], 0
        for value, gradient, bend in parts:
            price, slack = (v[start : start + len(value), None, None] for v in (z, s))
            blocks.append((price * (_outer(gradient) / slack + bend)).reshape(-1, z.shape[1]))
            start += len(value)
        return (self.products @ np.concatenate(blocks)).reshape(self.A.shape[1], self.A.shape[1], -1)


def inequalities(scaled: Scaled, natural: Array) -> Inequalities | None:
    """None if the set has no interior, or a semidefinite cone. `natural` weights move θ by about one unit."""
    program, cones = scaled.program, scaled.program.cones
    if cones.semidefinite:
        return None
    A, b = program.A.toarray(), program.b
    centre, free = _centre(program, scaled.columns[: len(natural)] / natural), _null_basis(A[: cones.zero])
    if not (free.size and np.isfinite(centre).all()):
        return None
    solve = np.linalg.pinv(A[: cones.zero], rcond=_DEPENDENT)
    centre = centre + solve @ (b - A @ centre)[: cones.zero]
    if not np.abs((b - A @ centre)[: cones.zero]).max(initial=0) < _DEPENDENT:
        return None

    groups: list[tuple[Any, np.ndarray, list[int]]] = []
    position = cones.zero

    def take(count: int, rows: int) -> np.ndarray:
        nonlocal position
        position += count * rows
        return np.arange(position - count * rows, position).reshape(count, rows)

    groups.append((_linear, take(cones.nonnegative, 1), []))
    for length, alike in groupby(cones.second_order):
        groups.append((_second_order, take(len(list(alike)), length), [0]))
    groups.append((_exponential, take(cones.exponential, 3), [1, 2]))
    alpha, sign = np.tile(cones.power, 2)[:, None], np.repeat([1.0, -1.0], len(cones.power))[:, None]
    groups.append((partial(_power, alpha, sign), np.tile(take(len(cones.power), 3), (2, 1)), [0, 1]))
    # These rows are positive anyway. Stating that keeps the iterates from jamming at a cone's apex, and their
    # multipliers strictly inside the dual cone.
    positive = np.unique([i for _, rows, kept in groups for i in rows[:, kept].flat]).astype(int)
    groups[0] = _linear, np.append(groups[0][1], positive)[:, None], []
    groups = [group for group in groups if len(group[1])]

    each = [own for _, rows, _ in groups for own in rows]
    order, lengths = np.concatenate([np.zeros(0, int), *each]), [len(own) for own in each]
    A, b = A @ free, b - A @ centre
    pairs = np.array([(i, j) for own in each for i in own for j in own], dtype=int).reshape(-1, 2)
    # A Cholesky factorisation reads only one triangle.
    left, right, count = sp.csr_array(A[pairs[:, 0]]), sp.csr_array(A[pairs[:, 1]]), free.shape[1]
    i, j = np.tril_indices(count)
    place = sp.csr_array((np.ones(len(i)), (i * count + j, np.arange(len(i)))), shape=(count**2, len(i)))
    found = Inequalities(
        centre * scaled.columns,
        free * scaled.columns[:, None],
        sp.csr_array(A[order]),
        b[order, None],
        [(function, *rows.shape) for function, rows, _ in groups],
        np.flatnonzero(np.isin(order, positive)),
        sp.csr_array(np.repeat(np.eye(len(each)), lengths, axis=1)),
        sp.csr_array(place @ (left[:, i] * right[:, j]).T),
        sp.csr_array((1 / scaled.rows[order], (order, np.arange(len(order)))), shape=(len(b), len(order))),
        -solve.T * scaled.columns / scaled.rows[: cones.zero, None],
    )
    return found if each and all(value.min() > _INSIDE for value, _, _ in found.expand(found.b)) else None


def _centre(program: ConeProgram, effects: Array) -> Array:
    """A point strictly inside the set, and within one unit of θ of its smallest weights."""
    size, program = len(effects), replace(program, P=None, c=0 * program.c)
    if not len(program.b):
        return np.zeros(len(program.c))
    inside = Solver().run(program, 1e-12).x  # With no objective, the solver stops well inside.
    squares = sp.csc_array(np.diag(1.0 * (np.arange(len(program.c)) < size)))
    least = Solver().run(replace(program, P=squares), 1e-10).x
    return least + (inside - least) / max(float(np.abs(inside - least)[:size] @ effects), 1)


def _null_basis(A: Array) -> Array:
    """A basis of {x : Ax = 0} that solves for as few variables as it can, and so stays sparse."""
    if not len(A):
        return np.eye(A.shape[1])
    triangle, order = qr(A, mode="r", pivoting=True)
    rank = int(np.sum(np.abs(triangle.diagonal()) > _DEPENDENT))
    basis = np.eye(A.shape[1])
    basis[np.ix_(order[:rank], order[rank:])] = -np.linalg.solve(
        triangle[:rank, :rank], triangle[:rank, rank:]
    )
    return basis[:, np.sort(order[rank:])]
