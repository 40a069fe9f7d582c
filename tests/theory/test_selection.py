import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import cvxagg as ca
from cvxagg import theory

rng = np.random.default_rng(0)
THETA = rng.normal(size=80)
F = THETA[:, None] + 0.6 * rng.normal(size=(80, 4))


@pytest.mark.parametrize("family", [ca.Gaussian(1), ca.Bernoulli(), ca.Poisson()], ids=repr)
def test_the_weights_minimise_the_criterion_and_the_deviance_is_their_own(family):
    y, weight, offset = family.sample(THETA, rng), rng.exponential(size=80), rng.normal(size=80) / 5
    fit = ca.q_aggregate(F, y, family, sample_weight=weight, offset=offset)

    def loss(theta):
        return weight @ (family.cumulant(theta + offset) - cp.multiply(y, theta + offset)) / weight.sum()

    w, own = cp.Variable(4, nonneg=True), np.array([loss(column).value for column in F.T])
    cp.Problem(cp.Minimize(loss(F @ w) / 2 + own @ w / 2), [cp.sum(w) == 1]).solve("CLARABEL")
    assert fit.proof and fit.weights == pytest.approx(w.value, abs=2e-4)
    assert fit.mean_deviance == pytest.approx(np.average(fit.deviance(F, y, offset), weights=weight))
    assert fit.summary()["mean deviance"][-1] == fit.mean_deviance


def test_probabilities_by_name_and_a_saved_fit():
    P, y = pd.DataFrame(np.clip(expit(F), 0.1, 0.9), columns=list("abcd")), rng.random(80) < expit(THETA)
    fit = pickle.loads(pickle.dumps(ca.q_aggregate(P, y, "bernoulli", scale="mean", tol=1e-10)))
    assert fit.weights == pytest.approx(ca.q_aggregate(logit(P), y, "bernoulli").weights, abs=1e-5)
    assert fit.predict(P[list("dcba")]) == pytest.approx(expit(logit(P.to_numpy()) @ fit.weights))


def test_a_column_with_an_infinite_loss_gets_no_weight():
    G, y = -np.exp(F), np.exp(-THETA)
    G[0, 1] = 0.01
    expected = np.insert(ca.q_aggregate(G[:, [0, 2, 3]], y, "gamma").weights, 1, 0)
    assert ca.q_aggregate(G, y, "gamma").weights == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ca.InfeasibleError, match="no column"):
        ca.q_aggregate(-G, y, "gamma", scale="link")


def test_options_that_would_void_the_guarantee_are_refused():
    with pytest.raises(TypeError, match="intercept"):
        ca.q_aggregate(F, THETA, intercept=True)
    with pytest.raises(ValueError, match="selection_bound"):
        theory.estimate_excess(ca.q_aggregate(F, THETA))


def test_on_a_near_tie_it_keeps_to_its_bound_and_picking_does_not():
    n, unit = 2500, ca.Gaussian(1)
    G, mean = np.tile([1.0, -1.0], (n, 1)), 0.75 / np.sqrt(n)
    draws = mean + rng.normal(size=(40, n))
    best = theory.kl_risk(G, mean, unit, [1, 0])
    mixed = theory.kl_risk(G, mean, unit, [ca.q_aggregate(G, y).weights for y in draws]) - best
    picked = theory.kl_risk(G, mean, unit, np.eye(2)[1 * (draws.mean(axis=1) < 0)]) - best
    assert mixed.max() < theory.selection_bound(G, unit).value < picked.mean() / 4


def test_a_fold_gets_the_penalty_of_its_own_rows():
    y = THETA + rng.normal(size=80)
    fold = ca.q_aggregate(F, y).model.take(np.arange(30)).solve()
    assert fold.weights == pytest.approx(ca.q_aggregate(F[:30], y[:30]).weights, abs=1e-6)


def test_other_responses_get_their_own_penalty():
    y, other = THETA + rng.normal(size=80), F[:, -1] + rng.normal(size=80)
    refit = ca.q_aggregate(F, y).model.with_responses(other).solve()
    expected = ca.q_aggregate(F, other)
    assert refit.objective == pytest.approx(expected.objective)
    assert refit.weights == pytest.approx(expected.weights, abs=1e-6)
