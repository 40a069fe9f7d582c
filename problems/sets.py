"""Every kind of set, each tight enough to bind, on 500 rows and 20 columns."""

import cvxpy as cp
import numpy as np

import cvxagg as ca
from cvxagg.study import Problem, synthetic

GROUPS = np.arange(20) // 4
CHAIN = 2.1 * np.eye(20) - np.eye(20, k=1) - np.eye(20, k=-1)
HALVES = ca.Polytope(A=np.kron(np.eye(2), np.ones(10)), b=[0.5, 0.1]) & ca.Box(-0.2, 0.3)


def nuclear_ball(w):
    return [cp.normNuc(cp.reshape(w, (4, 5), order="C")) <= 0.3]


def geometric_floor(w):
    return [cp.sum(w) == 1, cp.geo_mean(w, approx=False) >= 0.04]


def owl_ball(w):
    """The ordered weighted ℓ₁ norm, here with weights 1, 0.6 and 0.2 on the largest 2, next 3 and last 15."""
    return [
        0.4 * cp.sum_largest(cp.abs(w), 2) + 0.4 * cp.sum_largest(cp.abs(w), 5) + 0.2 * cp.norm1(w) <= 0.4
    ]


def k_support_ball(w):
    """The convex hull of the vectors with three nonzero entries and an ℓ₂ norm of at most 0.3."""
    share, square = cp.Variable(w.size), cp.Variable(w.size)
    cones = cp.SOC(square + share, cp.vstack([2 * w, square - share]))  # wⱼ² ≤ squareⱼ · shareⱼ
    return [cones, share <= 1, cp.sum(share) <= 3, cp.sum(square) <= 0.3**2]


def wasserstein_ball(w):
    """The weights to which equal ones can be moved at a cost of 2, where moving from i to j costs |i − j|."""
    plan, place = cp.Variable((w.size, w.size), nonneg=True), np.arange(w.size)
    cost = cp.sum(cp.multiply(np.abs(place[:, None] - place), plan))
    return [cp.sum(plan, axis=1) == 1 / w.size, cp.sum(plan, axis=0) == w, cost <= 2]


def lasso(w):
    return 0.02 * cp.norm1(w)


def ridge(w):
    return 0.1 * cp.sum_squares(w)


PROBLEMS = [
    Problem("gaussian-l1", synthetic("gaussian", ca.Ball(1, 0.6)), 201, 0.534800264865),
    Problem("gaussian-l1.01", synthetic("gaussian", ca.Ball(1.01, 0.6)), 202, 0.508477567471),
    Problem("gaussian-l1.5", synthetic("gaussian", ca.Ball(1.5, 0.3)), 203, 0.531486433772),
    Problem("gaussian-l50", synthetic("gaussian", ca.Ball(50, 0.05)), 204, 0.56495165779),
    Problem("bernoulli-l1.3", synthetic("bernoulli", ca.Ball(1.3, 0.5)), 205, 0.592713389561),
    Problem("bernoulli-l2", synthetic("bernoulli", ca.Ball(2, 0.3)), 206, 0.63399448263),
    Problem("poisson-l3", synthetic("poisson", ca.Ball(3, 0.15)), 207, 0.570492489152),
    Problem("poisson-linf", synthetic("poisson", ca.Ball(np.inf, 0.05)), 208, 0.611118781927),
    Problem("gaussian-box", synthetic("gaussian", ca.Box(0, 0.1)), 209, 0.605740460574),
    Problem("gaussian-non-negative", synthetic("gaussian", ca.NonNegative()), 210, 0.487127548688),
    Problem("gaussian-free", synthetic("gaussian", ca.Unconstrained(), intercept=True), 211, 0.487237622494),
    Problem("poisson-ordered", synthetic("poisson", ca.Simplex() & ca.Ordered()), 212, 0.541636592083),
    Problem("gaussian-polytope", synthetic("gaussian", HALVES), 213, 0.519873046669),
    Problem("bernoulli-groups", synthetic("bernoulli", ca.GroupBall(GROUPS, 0.4)), 214, 0.614034458022),
    Problem("poisson-ellipsoid", synthetic("poisson", ca.Ellipsoid(CHAIN, radius=0.15)), 215, 0.522731327377),
    Problem("gaussian-kl", synthetic("gaussian", ca.KLBall(radius=0.2)), 216, 0.530579327061),
    Problem(
        "bernoulli-variation",
        synthetic("bernoulli", ca.Simplex() & ca.TotalVariation(0.1)),
        217,
        0.631216273957,
    ),
    Problem("gamma-top-3", synthetic(ca.Gamma(shape=4), ca.Simplex() & ca.TopK(3, 0.3)), 218, 0.130834765418),
    Problem("gaussian-nuclear", synthetic("gaussian", nuclear_ball), 219, 0.51349654417),
    Problem("bernoulli-nuclear", synthetic("bernoulli", nuclear_ball), 220, 0.65672446723),
    Problem("poisson-geometric-mean", synthetic("poisson", geometric_floor), 221, 0.561400980292),
    Problem("bernoulli-lasso", synthetic("bernoulli", ca.Box(-2, 2), penalty=lasso), 222, 0.640683983745),
    Problem("poisson-ridge", synthetic("poisson", ca.Unconstrained(), penalty=ridge), 223, 0.515887775752),
    Problem("gaussian-owl", synthetic("gaussian", owl_ball), 224, 0.465394167794),
    Problem("bernoulli-owl", synthetic("bernoulli", owl_ball), 225, 0.625125627207),
    Problem("gaussian-k-support", synthetic("gaussian", k_support_ball), 226, 0.558714505433),
    Problem("hinge-k-support", synthetic("hinge", k_support_ball), 227, 0.864881772329),
    Problem("gaussian-wasserstein", synthetic("gaussian", wasserstein_ball), 228, 0.520664550447),
    Problem("poisson-wasserstein", synthetic("poisson", wasserstein_ball), 229, 0.607735986455),
    Problem("poisson-owl", synthetic("poisson", ca.OWLBall(radius=0.8)), 230, 0.773345137831),
    Problem("bernoulli-k-support", synthetic("bernoulli", ca.KSupportBall(3, 0.2)), 231, 0.651903351263),
    Problem(
        "bernoulli-wasserstein", synthetic("bernoulli", ca.WassersteinBall(radius=0.5)), 232, 0.61582599393
    ),
    Problem("gaussian-hull", synthetic("gaussian", ca.Hull(np.tri(20) / 10)), 233, 0.586004407832),
]
