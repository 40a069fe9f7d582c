"""Each family with its textbook formulas, written apart from the package, and small seeded data."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy import stats
from scipy.special import expit

import cvxagg as ca


@dataclass
class Case:
    family: ca.Family
    cumulant: Callable  # b(θ) in cvxpy.
    mean: Callable  # The mean response at θ.
    law: Callable  # SciPy's distribution with a given mean.
    negative: bool = False
    draws: int = 1

    def log_density(self, y, mean):
        law = self.law(mean)
        return law.logpmf(y) if hasattr(law.dist, "pmf") else law.logpdf(y)

    def half_deviance(self, theta, y):
        return self.family.dispersion * (
            self.log_density(y, y + 1e-300) - self.log_density(y, self.mean(theta))
        )

    def data(self, n=40, M=4, seed=2):
        rng = np.random.default_rng(seed)
        F = -rng.uniform(0.2, 2, (n, M)) if self.negative else rng.normal(size=(n, M))
        return F, self.law(self.mean(F @ np.linspace(2 / M, 0, M))).rvs(random_state=rng).astype(float)


CASES = {
    "gaussian": Case(ca.Gaussian(4.0), lambda t: t**2 / 2, lambda t: t, lambda m: stats.norm(m, 2)),
    "bernoulli": Case(ca.Bernoulli(), cp.logistic, expit, stats.bernoulli),
    "binomial": Case(
        ca.Binomial(6),
        lambda t: 6 * cp.logistic(t),
        lambda t: 6 * expit(t),
        lambda m: stats.binom(6, m / 6),
        draws=6,
    ),
    "poisson": Case(ca.Poisson(), cp.exp, np.exp, stats.poisson),
    "gamma": Case(
        ca.Gamma(3.0), lambda t: -cp.log(-t), lambda t: -1 / t, lambda m: stats.gamma(3, scale=m / 3), True
    ),
    "negative_binomial": Case(
        ca.NegativeBinomial(2.5),
        lambda t: -2.5 * cp.log(1 - cp.exp(t)),
        lambda t: 2.5 / np.expm1(-t),
        lambda m: stats.nbinom(2.5, 2.5 / (2.5 + m)),
        True,
    ),
    "inverse_gaussian": Case(
        ca.InverseGaussian(2.0),
        lambda t: -cp.sqrt(-2 * t),
        lambda t: (-2 * t) ** -0.5,
        lambda m: stats.invgauss(m / 2, scale=2),
        True,
    ),
}


def with_auxiliary_variables(w):
    plus, minus = cp.Variable(w.size, nonneg=True), cp.Variable(w.size, nonneg=True)
    return [w == plus - minus, cp.sum(plus) + 3 * cp.sum(minus) <= 0.8]


def nuclear(w):
    return [cp.normNuc(cp.reshape(w, (2, 2), order="C")) <= 0.5]


# Each set beside its constraints as a user would write them.
SETS = {
    "simplex": (ca.Simplex(), lambda w: [w >= 0, cp.sum(w) == 1]),
    "l1": (ca.Ball(1, 0.6), lambda w: [cp.norm1(w) <= 0.6]),
    "l1.5": (ca.Ball(1.5, 0.5), lambda w: [cp.pnorm(w, 1.5) <= 0.5]),
    "l2": (ca.Ball(2, 0.4), lambda w: [cp.norm2(w) <= 0.4]),
    "l4": (ca.Ball(4, 0.3), lambda w: [cp.pnorm(w, 4) <= 0.3]),
    "l-inf": (ca.Ball(np.inf, 0.25), lambda w: [cp.abs(w) <= 0.25]),
    "box": (ca.Box([0, 0.4, -np.inf, -1], 0.45), lambda w: [w[0] >= 0, w[1] >= 0.4, w[3] >= -1, w <= 0.45]),
    "free": (ca.Unconstrained(), lambda w: []),
    "capped": (ca.Simplex() & ca.Box(upper=0.3), lambda w: [w >= 0, cp.sum(w) == 1, w <= 0.3]),
    "auxiliary": (with_auxiliary_variables, with_auxiliary_variables),
    "nuclear": (nuclear, nuclear),
}
ROUTES = [(method, solver) for method in ("newton", "conic") for solver in ("CLARABEL", "SCS")]


def by_hand(
    case, F, y, constraints, intercept=False, sample_weight=None, offset=0, penalty=None, population=None
):
    """The weights, the intercept and the objective, from plain cvxpy and SciPy's densities."""
    w, level = cp.Variable(F.shape[1]), cp.Variable() if intercept else cp.Constant(0)
    share = np.full(len(y), 1 / len(y)) if sample_weight is None else sample_weight / sample_weight.sum()
    theta = F @ w + level + offset
    cumulant = (
        share @ case.cumulant(theta) if population is None else cp.mean(case.cumulant(population @ w + level))
    )
    problem = cp.Problem(
        cp.Minimize(cumulant - (share * y) @ theta + (penalty(w) if penalty else 0)), constraints(w)
    )
    with warnings.catch_warnings(action="ignore"):
        problem.solve("CLARABEL", max_step_fraction=0.8, tol_gap_abs=1e-9, tol_gap_rel=1e-9)
    if problem.status != "optimal":  # Clarabel stalls on a few of these.
        problem.solve("SCS", eps_abs=1e-9, eps_rel=1e-9)
    assert problem.status == "optimal"
    at = np.full(len(y), -1.0)  # Any θ gives the constant by which the half deviance differs.
    constant = share @ (case.half_deviance(at, y) - case.cumulant(cp.Constant(at)).value + y * at)
    return w.value, float(level.value), problem.value + constant
