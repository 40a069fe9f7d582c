"""The ordered weighted ℓ1 norm: a compact conic form, and the oracles of its ball."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cvxagg.inputs import Array
from cvxagg.lazy import cp


def _comparators(size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The pairs of places that each round of Batcher's merge exchange compares (Knuth, algorithm 5.2.2M)."""
    powers = [2**k for k in reversed(range((size - 1).bit_length()))]
    for p in powers:
        for distance, bit in (p, 0), *((q - p, p) for q in powers if q > p):
            first = np.flatnonzero(np.arange(size - distance) & p == bit)
            yield first, first + distance


def sorting_network(values: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
    """New variables s, and constraints under which the least λ·s is Σ λⱼ·values₍ⱼ₎, if λ ≥ 0 never rises.

    Each comparator keeps the sum of its pair, and puts at least the larger first (Goemans, *Smallest compact
    formulation for the permutahedron*, 2015). That takes M·log²M/2 variables, where cvxpy's dotsort has M²
    constraints.
    """
    wires, count, rounds = np.arange(values.size), values.size, []
    for first, second in _comparators(values.size):
        outputs = count + np.arange(2 * len(first)).reshape(2, -1)
        rounds.append(np.vstack([wires[first], wires[second], outputs]))
        (wires[first], wires[second]), count = outputs, count + outputs.size
    x = cp.Variable(count)
    constraints = [values <= x[: values.size]]
    if rounds:
        a, b, high, low = (x[places] for places in np.hstack(rounds))
        constraints += [high + low == a + b, high >= a, high >= b]
    return x[wires], constraints


def best_in_owl_ball(z: Array, levels: Array, radius: float) -> Array:
    """The vertex with the largest z·w. Each vertex has some weights of one size, and the rest zero."""
    order, totals, point = np.argsort(-np.abs(z)), np.cumsum(levels), np.zeros(len(z))
    last = int(np.argmax(np.cumsum(np.abs(z)[order]) / totals))
    point[order[: last + 1]] = radius / totals[last]
    return np.sign(z) * point


def project_owl_ball(w: Array, levels: Array, radius: float) -> Array:
    """Sorted, the nearest point is the isotonic regression of |w| − t·levels, cut off at zero.

    Its norm is convex and piecewise linear in t, so Newton's method finds t exactly.
    """
    from scipy.optimize import isotonic_regression

    order, t, nearest = np.argsort(-np.abs(w)), 0.0, np.empty(len(w))
    sizes = np.abs(w)[order]
    while True:
        pooled = isotonic_regression(sizes - t * levels, increasing=False)
        kept, starts = np.maximum(pooled.x, 0), pooled.blocks[:-1]
        slope = np.sum((np.add.reduceat(levels, starts) ** 2 / pooled.weights)[kept[starts] > 0])
        if not slope or not (further := t + (levels @ kept - radius) / slope) > t:
            break
        t = further
    nearest[order] = kept
    return np.sign(w) * nearest
