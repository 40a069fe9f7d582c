"""Convex functions of the weights, as the judge reads them. Each is a penalty, or bounds a set."""

import itertools
from dataclasses import dataclass

import numpy as np

from problems.benchmarks.stress_losses import xlog

# Names that share a formula differ in how they are written in cvxpy.
SUMS = ("l1", "split l1", "fused", "transport")
LARGEST = ("top-k", "lifted top-k")
GROUPED = ("l2", "groups", "group ball", "overlapping groups")
MATRICES = ("nuclear", "spectral", "elliptope")  # These take an even number of columns, from 4 to 10.
SMOOTH = ("ridge", "entropy")


def pairs(M):
    """M symmetric 5×5 matrices, each with one pair of ones off the diagonal, along the last axis."""
    basis = np.zeros((5, 5, M))
    for column, (i, j) in zip(range(M), itertools.combinations(range(5), 2), strict=False):
        basis[i, j, column] = basis[j, i, column] = 1
    return basis


@dataclass
class Term:
    """factor·f(scale·w). `detail` is a row of flags for each group, or the centre of a transport ball."""

    name: str
    factor: float = 1.0
    scale: np.ndarray | None = None
    detail: np.ndarray | None = None

    def image(self, w, one=1.0):
        """What the norm is taken of. w can also be a matrix with a row for each weight."""
        u = w if self.scale is None else (self.scale * w.T).T
        if self.name == "transport":
            return np.cumsum(u - np.multiply.outer(self.detail, one), axis=0)[:-1]
        return np.diff(u, axis=0) if self.name == "fused" else u

    def __call__(self, w):
        u, name = self.image(w), self.name
        if name in SUMS:
            value = np.abs(u).sum()
        elif name in LARGEST or name == "l-inf":
            value = np.sort(np.abs(u))[-1 if name == "l-inf" else -2 :].sum()
        elif name == "owl":
            value = np.sort(np.abs(u)) @ np.linspace(1, 2, len(u))
        elif name in GROUPED:
            value = np.sqrt(self.detail @ u**2).sum()
        elif name == "rounded box":  # The distance to a box.
            value = np.sqrt(np.sum(np.maximum(np.abs(u) - 0.1, 0) ** 2))
        elif name == "elliptope":
            value = -np.linalg.eigvalsh(pairs(len(u)) @ u.astype(float))[0]
        elif name in MATRICES:
            value = np.linalg.norm(u.astype(float).reshape(2, -1), "nuc" if name == "nuclear" else 2)
        else:
            value = u @ u if name == "ridge" else xlog(u, u).sum() if u.min() >= 0 else np.inf
        return self.factor * value

    def sensitivity(self, sizes):
        """About how much it changes when each weight moves by its size."""
        u = sizes * (1 if self.scale is None else self.scale)
        slope = {"ridge": 2 * u, "entropy": 1 + np.abs(np.log(u + 1e-300))}.get(self.name, 2)
        return self.factor * np.sum(slope * u)

    def expand(self, w):
        """For a smooth term, the gradient and the diagonal of the Hessian."""
        u, scale = self.image(w), 1 if self.scale is None else self.scale
        slope, curvature = (2 * u, 2 + 0 * u) if self.name == "ridge" else (np.log(u) + 1, 1 / u)
        return self.factor * scale * slope, self.factor * scale**2 * curvature

    def lift(self, w, room):
        """The term as the least cost·(w, z, 1) over extra variables z, subject to cones.

        Returns a z that is strictly inside and costs at most `room` more than the least, the cost, and
        the cones. A cone is its kind, and an array whose product with (w, z, 1) must lie in it.
        """
        at, room, name, M = self.image(w), room / self.factor, self.name, len(w)
        half = M // 2
        if name in SUMS:
            z = np.abs(at) + room / max(len(at), 1)
        elif name in LARGEST:
            second = np.sort(np.abs(at))[-2]
            z = np.append(second, np.maximum(np.abs(at) - second, 0) + room / M)
        elif name == "owl":  # The dual of matching weights with ranks: |uᵢ|·cⱼ ≤ tᵢ + qⱼ, and q₀ = 0.
            ranks = np.linspace(1, 2, M)
            q = np.append(0, np.cumsum(np.diff(ranks) * np.sort(np.abs(at))[:-1]))
            z = np.append(np.max(np.abs(at)[:, None] * ranks - q, axis=1) + room / M, q[1:])
        elif name in GROUPED:
            z = np.sqrt(self.detail @ at**2) + room / len(self.detail)
        elif name == "rounded box":
            z = np.append(self(w) / self.factor + room, np.maximum(np.abs(at) - 0.1, 0) + room / 2 / M)
        elif name == "nuclear":
            left, singular, right = np.linalg.svd(at.astype(float).reshape(2, -1), full_matrices=False)
            blocks = [side.T * singular @ side + room / M * np.eye(side.shape[1]) for side in (left.T, right)]
            z = np.concatenate([block[np.triu_indices(len(block))] for block in blocks])
        else:
            z = np.array([] if name in SMOOTH else [self(w) / self.factor + room])
        every = np.eye(M + len(z) + 1)
        u, Z, one = self.image(every[:M], every[-1]), every[M:-1], every[-1]
        cost = Z.sum(axis=0)
        if name in SUMS or name == "l-inf":
            cones = [("linear", Z - u), ("linear", Z + u)]
        elif name in LARGEST:
            cost, cones = cost + Z[0], [("linear", Z[1:]), *(("linear", Z[0] + Z[1:] + v) for v in (u, -u))]
        elif name == "owl":
            cones = [
                ("linear", Z[:M] + spare + rank * v)
                for spare, rank in zip([0 * one, *Z[M:]], ranks, strict=True)
                for v in (u, -u)
            ]
        elif name in GROUPED:
            cones = [
                ("second-order", np.vstack([t, u[flags]])) for t, flags in zip(Z, self.detail, strict=True)
            ]
        elif name == "rounded box":
            cost, cones = Z[0], [("second-order", Z), *(("linear", Z[1:] + 0.1 * one + v) for v in (u, -u))]
        elif name == "elliptope":
            cones = [("semidefinite", np.multiply.outer(np.eye(5), Z[0]) + pairs(M) @ u)]
        elif name in MATRICES:  # [[U, W], [Wᵀ, V]] ⪰ 0, where W holds the weights.
            matrix = np.zeros((2 + half, 2 + half, len(every)))
            matrix[:2, 2:] = u.reshape(2, half, -1)
            if name == "spectral":
                matrix += np.multiply.outer(np.eye(2 + half), Z[0])
            else:
                matrix[:2, :2][np.triu_indices(2)], matrix[2:, 2:][np.triu_indices(half)] = Z[:3], Z[3:]
                cost = np.trace(matrix) / 2
            above = np.triu(np.ones((2 + half, 2 + half)), 1)[:, :, None] * matrix
            cones = [("semidefinite", matrix + above.transpose(1, 0, 2))]
        else:
            cones = [("linear", u)] * (name == "entropy")
        return z, self.factor * cost, cones


def draw_term(name, sizes, rng):
    """A term with factor 1 for columns of the given sizes, and the size of the weights as it sees them."""
    M, detail = len(sizes), None
    if name in GROUPED:
        count = 1 if name == "l2" else min(M, int(rng.integers(2, 5)))
        detail = rng.permutation(np.arange(M) % count) == np.arange(count)[:, None]
        if name == "overlapping groups":
            detail |= rng.random(detail.shape) < 0.3
    elif name == "transport":
        detail = rng.dirichlet(np.ones(M))
    raw = name in ("transport", "group ball") or (name != "rounded box" and rng.random() < 0.6)
    if raw or np.all(sizes == 1):
        return Term(name, detail=detail), 1 / rng.choice(sizes)
    return Term(name, scale=sizes, detail=detail), 1.0
