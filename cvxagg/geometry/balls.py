"""Three balls whose conic forms are large. Each has a maximiser too, which serves fits with many columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from cvxagg.geometry.base import ConvexSet, Oracles
from cvxagg.geometry.catalogue import as_distribution, as_matrix, as_numbers, require_radius
from cvxagg.geometry.norms import norm
from cvxagg.geometry.sorting import best_in_owl_ball, project_owl_ball, sorting_network
from cvxagg.geometry.transport import best_transport
from cvxagg.inputs import Array
from cvxagg.lazy import cp


@dataclass
class OWLBall(ConvexSet):
    """{w : Σ λⱼ·|w|₍ⱼ₎ ≤ radius}, with the largest |w| first: correlated columns get weights of equal size.

    This is the ball of the ordered weighted ℓ1 norm, which is also the norm of SLOPE and of OSCAR.

    Parameters
    ----------
    weights : array of shape (M,), optional
        The λⱼ, which must not rise nor be negative. By default they fall evenly from 2 to 1.
    radius : float
    """

    weights: ArrayLike | None = None
    radius: float = 1.0

    def __post_init__(self) -> None:
        require_radius(self.radius)
        self._levels(1 if self.weights is None else np.size(self.weights))

    def _levels(self, size: int) -> Array:
        levels = as_numbers(
            np.linspace(2, 1, size) if self.weights is None else self.weights, "weights", size
        )
        if (np.diff(levels, append=0) > 0).any() or not levels[0]:
            raise ValueError("the weights of an OWL ball must not rise, nor be negative, nor all be 0")
        return levels

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        ordered, network = sorting_network(cp.abs(w))
        return [self._levels(w.size) @ ordered <= self.radius, *network]

    def _oracles(self, size: int) -> Oracles:
        ball = {"levels": self._levels(size), "radius": self.radius}
        return Oracles(partial(best_in_owl_ball, **ball), partial(project_owl_ball, **ball))  # type: ignore[arg-type]

    def support(self, z: Array) -> float:
        return float(z @ best_in_owl_ball(z, self._levels(len(z)), self.radius))

    def project(self, w: Array) -> Array:
        return project_owl_ball(w, self._levels(len(w)), self.radius)


def as_owl_ball(constraints: list[cp.Constraint], w: cp.Variable) -> OWLBall | None:
    """The set, if it is just ``cp.dotsort(cp.abs(w), levels) <= radius``. cvxpy gives that M² variables."""
    if len(constraints) != 1 or type(constraints[0]) is not cp.constraints.Inequality:
        return None
    norm, radius = constraints[0].args
    if not (isinstance(norm, cp.dotsort) and isinstance(norm.args[0], cp.abs) and norm.args[0].args[0] is w):
        return None
    if radius.variables() or not (radius.size == 1 and radius.value > 0):
        return None
    levels = np.sort(np.ravel(norm.args[1].value))[::-1]  # dotsort pads a short list with zeros.
    if levels[-1] < 0 or not levels[0] > 0:
        return None
    return OWLBall(np.pad(levels, (0, w.size - len(levels))), np.asarray(radius.value).item())


@dataclass
class KSupportBall(ConvexSet):
    """The convex hull of the weights with at most k entries that are not zero, and with ‖w‖₂ ≤ radius.

    Parameters
    ----------
    k : int
        1 gives the ℓ1 ball, and M the ℓ2 ball.
    radius : float
    """

    k: int = 1
    radius: float = 1.0

    def __post_init__(self) -> None:
        require_radius(self.radius)
        if not (self.k >= 1 and float(self.k).is_integer()):
            raise ValueError(f"k must be a whole number from 1, not {self.k!r}")

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        # The norm's square is the least Σ wⱼ²/sⱼ over 0 ≤ s ≤ 1 with Σ sⱼ ≤ k. A cone says w² ≤ cost·share.
        share, cost = cp.Variable(w.size), cp.Variable(w.size)
        cones = cp.SOC(cost + share, cp.vstack([2 * w, cost - share]))
        limits = [cp.sum(cost) <= self.radius, share <= self.radius, cp.sum(share) <= self.k * self.radius]
        return [*limits, cones] if self.radius else [w == 0]

    def support(self, z: Array) -> float:
        return float(z @ self._best(z))

    def _oracles(self, size: int) -> Oracles:
        return Oracles(self._best)

    def _best(self, z: Array) -> Array:
        point, largest = np.zeros(len(z)), np.argsort(np.abs(z))[-int(self.k) :]
        point[largest] = self.radius * z[largest] / (norm(z[largest], 2) or 1.0)
        return point


@dataclass
class WassersteinBall(ConvexSet):
    """{w in the simplex : moving the mass of `prior` to w costs at most `radius`}.

    Parameters
    ----------
    prior : array of shape (M,) or dict, optional
        As for `KLBall`, but a zero does not exclude its column.
    radius : float
    cost : array of shape (M,) or (M, M), optional
        Each column's place on a line, along which mass pays for its distance. The default is 0, 1, 2 and so
        on. A matrix gives the cost from each column to each other, and needs a plan with M² entries.
    """

    prior: ArrayLike | Mapping[Any, float] | None = None
    radius: float = 0.1
    cost: ArrayLike | None = None

    def __post_init__(self) -> None:
        require_radius(self.radius)

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        prior, cost = as_distribution(self, self.prior, w.size), self._cost(w.size)
        if cost.ndim == 2:
            plan = cp.Variable(cost.shape, name="plan")
            margins = [cp.sum(plan, axis=1) == prior, cp.sum(plan, axis=0) == w]
            return [cp.sum(cp.multiply(cost, plan)) <= self.radius, plan >= 0, *margins]
        # On a line, mass need only flow between neighbours.
        order, flow = np.argsort(cost, kind="stable"), cp.Variable(w.size, name="flow")
        arrives = flow - sp.eye_array(w.size, k=-1) @ flow == (prior - w)[order]
        distances = np.diff(cost[order], append=cost.max())
        return [distances @ cp.abs(flow) <= self.radius, w >= 0, cp.sum(w) == 1, arrives]

    def support(self, z: Array) -> float:
        return float(z @ self._oracles(len(z)).argmax(z))  # type: ignore[misc]

    def _oracles(self, size: int) -> Oracles:
        return Oracles(
            partial(best_transport, as_distribution(self, self.prior, size), self._cost(size), self.radius)
        )

    def _cost(self, size: int) -> Array:
        given: Any = np.arange(size) if self.cost is None else self.cost
        if np.ndim(given) < 2 or np.shape(given) == (size, 1):
            return as_numbers(given, "cost", size)
        cost = as_matrix(given, "cost", size)
        if len(cost) != size or cost.min() < 0 or cost.diagonal().any():
            raise ValueError("a matrix of costs must be square and not negative, with zeros on its diagonal")
        return cost
