"""The best place to move some mass to, when the cost of moving it is limited."""

from typing import Any

import numpy as np

from cvxagg.geometry.norms import ROUNDING
from cvxagg.inputs import Array


def best_transport(prior: Array, cost: Array, radius: float, z: Array) -> Any:
    """The w with the largest z·w that `prior` can be moved to. `cost` is a matrix, or places on a line.

    At a price for the cost, each column's mass goes its own best way. The right price is the one at which a
    plan that spends too much and one that does not are equally good, and the answer is a mixture of the two.
    """

    def plan(price: float) -> tuple[float, float, np.ndarray]:
        ends = _best_ends(z, price, cost)
        paid = cost[np.arange(len(z)), ends] if cost.ndim == 2 else np.abs(cost[ends] - cost)
        return float(prior @ z[ends]), float(prior @ paid), ends

    z = z - z.max()
    dear, cheap = plan(0.0), (float(prior @ z), 0.0, np.arange(len(z)))
    if dear[1] <= radius:
        return np.bincount(dear[2], prior, len(z))
    while True:  # Each round moves one of the two costs toward the radius, and there are only so many plans.
        price = (dear[0] - cheap[0]) / (dear[1] - cheap[1])
        new = plan(price)
        gain = new[0] - cheap[0] - price * (new[1] - cheap[1])
        if gain <= ROUNDING * abs(cheap[0]) or not cheap[1] <= new[1] < dear[1]:
            break
        dear, cheap = (new, cheap) if new[1] > radius else (dear, new)
    share = (radius - cheap[1]) / (dear[1] - cheap[1])
    return np.bincount(dear[2], share * prior, len(z)) + np.bincount(cheap[2], (1 - share) * prior, len(z))


def _best_ends(z: Array, price: float, cost: Array) -> np.ndarray:
    """For each column i, the j with the largest zⱼ − price·cost(i, j)."""
    if cost.ndim == 2:
        return np.argmax(z - price * cost, axis=1)
    order, steps = np.argsort(cost, kind="stable"), np.arange(len(z))
    places, ends = cost - cost[order[0]], np.empty((2, len(z)), dtype=np.intp)
    for side, (sign, along) in enumerate([(1, order), (-1, order[::-1])]):  # A running maximum, each way.
        worth = (z + sign * price * places)[along]
        ends[side, along] = along[np.maximum.accumulate(steps * (worth == np.maximum.accumulate(worth)))]
    left, right = z[ends] - price * np.abs(places[ends] - places)
    return np.where(left >= right, ends[0], ends[1])
