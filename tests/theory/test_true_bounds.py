"""Problems on which a bound is easily too small: rare events, subclasses, and constants that are not true."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom

import cvxagg as ca
from cvxagg import theory

rng = np.random.default_rng(0)
F, ONES = rng.choice([-1.0, 1.0], (40, 3)), np.ones((100, 1))
UNIT, L1, FREE = ca.Gaussian(1), ca.Ball(1, 1), ca.Unconstrained()


@pytest.mark.parametrize("design", ["known", "random"])
@pytest.mark.parametrize("informed", [False, True])
def test_a_row_that_no_draw_meets_still_counts(design, informed):
    population, mean = np.eye(20_000, 1), np.r_[0.99, np.full(19_999, 0.5)]
    options = {"population": population, "true_mean": mean if informed else None, "draws": 100}
    found = theory.bound(population[:5], "bernoulli", ca.Ball(1, 5), None, design, **options)
    # A sample nearly always misses the row, and the fit is then no better than a weight of zero.
    assert found.value >= theory.oracle(population, mean, "bernoulli", ca.Ball(1, 5)).excess([0.0]) > 0


@pytest.mark.parametrize("chance", [1e-3, 1e-4, 1e-7])
def test_a_response_that_no_draw_meets_still_counts(chance):
    # The columns differ on the first row alone, so its response decides the fit.
    G, mean = np.r_[[[2, -20.0]], F[1:, [0, 0]]], np.r_[chance, expit(F[1:, 0])]
    best = theory.oracle(G, mean, "bernoulli", ca.Simplex())
    exact = [chance, 1 - chance] @ best.excess(np.eye(2))
    for seed in range(3):
        assert theory.bound(G, "bernoulli", ca.Simplex(), true_mean=mean, draws=100, seed=seed).value >= exact


class Steep(ca.Gaussian):
    def cumulant(self, theta):
        return 50 * cp.square(theta)


class Twenty(ca.Bernoulli):
    def cumulant(self, theta):
        return 20 * cp.logistic(theta)


class Slow(ca.Poisson):
    def cumulant(self, theta):
        return cp.exp(theta / 100)


class Wild(ca.Gaussian):
    def sample(self, theta, rng):
        return theta + 10 * rng.standard_t(3, np.shape(theta))


class Robust(ca.Gaussian):
    def expression(self, theta, y):
        return cp.huber(theta - y)


@pytest.mark.parametrize("family", [Steep(1), Twenty(), Slow(), Wild(1), Robust(1)], ids=lambda f: f.name)
@pytest.mark.parametrize("design", ["fixed", "known", "random"])
def test_a_subclass_that_changes_the_law_inherits_no_constant(family, design):
    options = {"mean_bound": 1} | ({} if design == "fixed" else {"population": ONES})
    assert theory.bound(ONES, family, L1, 0.1, design, **options).value == np.inf
    assert theory.selection_bound(F, family).value == np.inf


def test_a_subclass_is_bounded_from_its_own_cumulant_or_from_given_constants():
    # With b = 50θ² the variance is 100, and the mean excess is exactly 1/(2n).
    assert theory.bound(ONES, Steep(1), FREE, true_mean=0, kappa2=100).value == pytest.approx(1 / 200, 1e-4)
    assert theory.bound(ONES, Wild(1), FREE, sigma2=300).value == pytest.approx(300 / 200)
    with pytest.raises(ValueError, match="needs a Gaussian"):
        theory.rates(100, Steep(1))
    with pytest.raises(ValueError, match="Slow"):
        theory.persistence(100, 10, Slow())


def test_a_subclass_that_only_renames_keeps_every_bound():
    class Coin(ca.Bernoulli):
        latex = "coin"

    assert theory.bound(F, Coin(), L1).value == theory.bound(F, "bernoulli", L1).value


KNOWN = {"design": "known", "population": F}


@pytest.mark.parametrize(
    ("family", "shape", "options", "name", "limit"),
    [
        (UNIT, FREE, {}, "rank", 3),
        (UNIT, FREE, {"design": "known"}, "rank", 3),
        (UNIT, FREE, {"intercept": True}, "rank", 4),
        (UNIT, FREE, {"design": "known"}, "K", 3),
        (UNIT, FREE, KNOWN, "K", 40 * np.diag(F @ np.linalg.pinv(F)).max()),
        (UNIT, L1, {"design": "known", "population": 2 * F}, "L", 2),
        (UNIT, FREE, {}, "kappa2", 1),
        ("bernoulli", L1, {}, "kappa2", expit(1) * expit(-1)),
        ("bernoulli", L1, {"design": "known"}, "kappa2", expit(1) * expit(-1)),
        (ca.Binomial(np.arange(2, 42)), L1, {}, "kappa2", 2 * expit(1) * expit(-1)),
        ("poisson", lambda w: [cp.norm1(w) <= 1], {"offset": -1}, "kappa2", np.exp(-2)),
        (Steep(1), FREE, {}, "kappa2", 100),
        (UNIT, FREE, KNOWN | {"true_mean": -10}, "mean_bound", 10),
        ("poisson", L1, {"true_mean": np.tile([1, 5], 20)}, "mean_count", 3),
        ("bernoulli", L1, {"true_mean": 0.1}, "sigma2", 0.09),
        ("bernoulli", L1, {"true_mean": 0.1}, "tau2", 0.4 / np.log(9)),
        ("bernoulli", L1, {"true_mean": 0.5}, "tau2", 0.25),
        ("poisson", L1, {"true_mean": 2.5}, "sigma2", 0.25),
    ],
)
def test_a_given_constant_is_taken_up_to_its_true_value_and_no_further(family, shape, options, name, limit):
    theory.bound(F, family, shape, draws=0, **options, **{name: limit})
    with pytest.raises(ValueError, match=f"{name}=.* is no bound"):
        theory.bound(F, family, shape, **options, **{name: limit * (1.01 if name == "kappa2" else 0.99)})


@pytest.mark.parametrize(("shape", "intercept"), [(FREE, False), (L1, True)])
def test_no_curvature_can_be_claimed_where_theta_has_no_limit(shape, intercept):
    with pytest.raises(ValueError, match="kappa2"):
        theory.bound(F, "bernoulli", shape, intercept=intercept, kappa2=1e-3)


@pytest.mark.parametrize(("n", "chance"), [(30, 0.5), (400, 0.1), (3000, 0.01), (5000, 0.7)])
@pytest.mark.parametrize("intercept", [False, True])
def test_every_candidate_is_above_the_exact_law_of_one_coins_excess(n, chance, intercept):
    heads, radius = np.arange(n + 1), np.inf if intercept else 6
    chances = binom.pmf(heads, n, chance)
    with np.errstate(divide="ignore", invalid="ignore"):
        w = np.clip(np.log(heads / (n - heads)), -radius, radius)
        risks = chance * np.logaddexp(0, -w) + (1 - chance) * np.logaddexp(0, w)
    excess = risks + chance * np.log(chance) + (1 - chance) * np.log(1 - chance)
    problem, options = (np.ones((n, 1)), "bernoulli", ca.Ball(1, 6)), {"true_mean": chance, "draws": 100}
    assert theory.bound(*problem, intercept=intercept, **options).value >= chances @ np.minimum(excess, 1e300)
    for delta in 0.5, 0.05, 1e-4:
        found = theory.bound(*problem, delta, intercept=intercept, **options)
        assert chances[excess > found.value].sum() <= delta and (found.best or n * chance <= 30)


@dataclass
class Spokes(ca.ConvexSet):
    """The ℓ1 ball of radius ½, known by its support function alone."""

    def constraints(self, w):
        raise NotImplementedError

    def support(self, z):
        return np.abs(z).max() / 2


def test_a_set_is_asked_only_for_its_support():
    found, expected = (theory.bound(F, "bernoulli", shape) for shape in (Spokes(), ca.Ball(1, 0.5)))
    assert found["W1"].value == pytest.approx(expected["W1"].value)
    assert expected["A1"].value == pytest.approx(found["A1"].value) and found["B1"].value < np.inf
