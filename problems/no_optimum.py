"""Problems that are infeasible (``inf``), or whose objective keeps falling as the weights run off (``-inf``).

The separated one is the hardest to notice. Its loss falls toward zero and never gets there, so the cone
program has no ray of descent to show.
"""

from math import inf

import cvxpy as cp
import numpy as np

import cvxagg as ca
from cvxagg.study import Problem, synthetic

# The point of the simplex with the least ℓ₂ norm has equal weights, and that norm is 1/√20.
LEAST_NORM = 20**-0.5


def crowded(w):
    """Twenty weights of at least 0.051 cannot sum to 1."""
    return [w >= 0.051, cp.sum(w) == 1]


def outside_the_domain(rng):
    """The Gamma family needs θ < 0, and one row is positive in every column."""
    F = -np.exp(rng.normal(size=(200, 10)) / 2)
    F[7] *= -1
    return ca.Model(F, rng.gamma(4, 0.25, 200), ca.Gamma(shape=4), scale="link")


def arbitrage(family):
    """Two equal columns, and a reward for moving weight from the one to the other."""

    def build(rng):
        F = rng.normal(size=(200, 10))
        F[:, 1] = F[:, 0]
        y = 1.0 * (F[:, 0] + rng.logistic(size=200) > 0)
        return ca.Model(F, y, family, ca.Unconstrained(), penalty=lambda w: 0.1 * (w[0] - w[1]), scale="link")

    return build


def separated(rng):
    F = rng.normal(size=(200, 10))
    return ca.Model(F, F[:, 0] + F[:, 1] > 0, "bernoulli", ca.Unconstrained(), scale="link")


PROBLEMS = [
    Problem("infeasible-gaussian-bounds", synthetic("gaussian", crowded, n=200), 601, inf),
    Problem("infeasible-hinge-bounds", synthetic("hinge", crowded, n=200), 602, inf),
    Problem(
        "infeasible-gaussian-ball",
        synthetic("gaussian", ca.Simplex() & ca.Ball(2, 0.9 * LEAST_NORM), n=200),
        603,
        inf,
    ),
    Problem(
        "infeasible-poisson-barely",
        synthetic("poisson", ca.Simplex() & ca.Ball(2, 0.9999 * LEAST_NORM), n=200),
        604,
        inf,
    ),
    Problem("infeasible-gamma-domain", outside_the_domain, 605, inf),
    Problem("infeasible-quantile-bounds", synthetic(ca.Quantile(0.9), crowded, n=200), 610, inf),
    Problem("unbounded-huber", arbitrage(ca.Huber(0.5)), 611, -inf),
    Problem("unbounded-gaussian", arbitrage("gaussian"), 606, -inf),
    Problem("unbounded-bernoulli", arbitrage("bernoulli"), 607, -inf),
    Problem("unbounded-hinge", arbitrage("hinge"), 608, -inf),
    Problem("unbounded-separated", separated, 609, -inf),
]
