"""The points of a structure's set that lie furthest in many directions, all at once."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from cvxagg.geometry.curved import Grouped, PowerBall
from cvxagg.geometry.norms import dual_exponent
from cvxagg.geometry.polyhedral import Polyhedral
from cvxagg.geometry.structure import Structure
from cvxagg.inputs import Array


def rays(size: int) -> Array:
    """Two opposite directions with no pattern. An unbounded set holds a ray, which is not across them."""
    return np.outer([1, -1], np.sin(np.arange(1.0, size + 1) ** 2))


def maximisers(structure: Structure | None, Z: Array) -> Array | None:
    """For each row z, a point of a bounded set with the largest z·w. None if there is no formula."""
    if structure is None or not np.isfinite(structure.box).all():
        return None
    if isinstance(structure, Polyhedral):
        return _of_polyhedron(structure, Z)
    if isinstance(structure, PowerBall):  # Where Hölder's inequality is tight.
        top = np.abs(Z).max(axis=1, keepdims=True)
        W = (np.abs(Z) / np.where(top > 0, top, 1)) ** (dual_exponent(structure.gamma) - 1)
        norms = np.sum(W**structure.gamma, axis=1, keepdims=True) ** (1 / structure.gamma)
        return structure.radius * np.sign(Z) * W / np.maximum(norms, 1)
    if isinstance(structure, Grouped):  # Each group points along z, and the outer set chooses its length.
        Z, group = np.clip(Z, structure.inner.lower, structure.inner.upper), structure.group
        norms = np.sqrt(Z**2 @ sp.csr_array((np.ones(len(group)), (np.arange(len(group)), group))))
        lengths = _of_polyhedron(structure.outer, norms)
        return None if lengths is None else Z * (lengths / np.where(norms > 0, norms, 1))[:, group]
    return None


def _of_polyhedron(structure: Polyhedral, Z: Array) -> Array | None:
    """The fractional knapsack: from the cheapest point, buy the moves that gain most for their cost."""
    (lower, upper), budget = structure.box, structure.budget
    best = np.where(Z > 0, upper, lower)
    if budget is None:
        return best
    if budget.absolute and budget.equality:
        return None
    normal = budget.normal
    cheapest = np.clip(0, lower, upper) if budget.absolute else np.where(normal > 0, lower, upper)
    moves = best - cheapest if budget.absolute else np.where(normal > 0, 1, -1) * (upper - lower) + 0 * Z
    costs = np.abs(moves * normal)
    rates = Z * np.sign(moves) / np.where(normal == 0, 1, np.abs(normal))
    order = np.argsort(-rates, axis=1)
    before = np.empty_like(costs)
    np.put_along_axis(before, order, np.cumsum(np.take_along_axis(costs, order, 1), axis=1), 1)
    left = budget.level - budget.spent(cheapest) - (before - costs)
    bought = np.clip(left / np.where(costs > 0, costs, 1), 0, 1) * (budget.equality | (rates > 0))
    return np.where(normal == 0, best, cheapest + bought * moves)
