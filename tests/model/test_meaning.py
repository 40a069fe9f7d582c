"""Means given in place of θ, probabilities of 0 and 1, and families whose θ must be negative."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import cvxagg as ca


@pytest.fixture
def probabilities(rng):
    theta = 2 * rng.normal(size=100)
    return expit(theta[:, None] + rng.normal(size=(100, 3))), rng.random(100) < expit(theta)


def test_without_a_floor_certain_probabilities_get_one_clip_in_fit_and_predict(
    aggregate, reference, probabilities
):
    P, y = probabilities
    P[0, 0], P[1, 0], P[2, 1] = 0, 1, 1
    theta = logit(np.clip(P, 1e-9, 1 - 1e-9))
    fit, expected = aggregate(P, y, "bernoulli", scale="mean", floor=0), reference(theta, y, "bernoulli")
    assert_allclose(fit.weights, expected, atol=1e-6)
    assert_allclose(fit.predict(P), expit(theta @ fit.weights), rtol=1e-7)
    assert "3 entries of F were clipped to 1e-09" in fit.summary()


@pytest.mark.parametrize("constraint", [ca.Simplex(), lambda w: [w >= 0, cp.sum(w) == 1]])
def test_probabilities_in_place_of_log_odds_are_refused(probabilities, constraint):
    with pytest.raises(ValueError, match='scale="mean"'):
        ca.aggregate(*probabilities, "bernoulli", constraint)


@pytest.mark.parametrize("family", ["poisson", "gamma", "inverse_gaussian", ca.NegativeBinomial(3)], ids=str)
@pytest.mark.parametrize("level", [3, 1e4])
def test_means_in_place_of_theta_are_refused(rng, family, level):
    means = level * rng.lognormal(0, 0.3, (50, 3))
    with pytest.raises(ValueError, match='scale="mean"'):
        ca.aggregate(means, 1 + rng.poisson(means[:, 0]), family)


def test_theta_that_merely_looks_like_probabilities_is_fitted(reference, rng):
    F = rng.random((300, 3))
    y = rng.random(300) < expit(F.mean(axis=1))
    assert_allclose(ca.aggregate(F, y, "bernoulli").weights, reference(F, y, "bernoulli"), atol=1e-6)


def test_impossible_means_are_refused_by_row_and_column(probabilities):
    P, y = probabilities
    P[7, 2] = 1.2
    with pytest.raises(ValueError, match=r"column 2.*row 7"):
        ca.aggregate(P, y, "bernoulli", scale="mean")


@pytest.mark.parametrize("name", ["gamma", "negative_binomial", "inverse_gaussian"])
def test_canonical_links_stay_in_the_domain(aggregate, reference, rng, name):
    # Means that grow exponentially send an unguarded Newton step past θ = 0.
    x = rng.uniform(0, 4, (60, 1))
    y = np.ceil(rng.gamma(2, np.exp(1.5 * x[:, 0])))
    family = ca.NegativeBinomial(3) if name == "negative_binomial" else name
    fit = aggregate(x, y, family, ca.Unconstrained(), intercept=True)
    expected = reference(x - 5, y, name, simplex=False, intercept=True)
    assert_allclose(fit.theta(x), expected[0] * (x[:, 0] - 5) + expected[1], rtol=1e-4)
    assert fit.predict(x).min() > 0
    with pytest.raises(ValueError, match=r"domain.*rows 1, 3"):
        fit.predict([[1], [50], [2], [60]])
