"""The linear pool, against the same problems written by hand in cvxpy."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit, logit, softmax, xlogy

import cvxagg as ca

SETS = {
    "simplex": ca.Simplex(),
    "cone": ca.NonNegative(),
    "free": ca.Unconstrained(),
    "ball": ca.Ball(2, 1.0),
    "own": lambda w: [cp.sum(w) == 1, cp.norm(w - 0.25) <= 0.9],
}


def problem(family, seed=0, n=120):
    rng = np.random.default_rng(seed)
    if family == "multinomial":
        z = 2 * rng.normal(size=(n, 1, 3))
        F = softmax(z + rng.normal(size=(n, 4, 3)), axis=2)
        F[:, 0] = F[:, 0] == F[:, 0].max(axis=1, keepdims=True)
        return F, (z[:, 0] + rng.gumbel(size=(n, 3))).argmax(axis=1)
    z = 2 * rng.normal(size=(n, 1))
    if family == "poisson":
        F, y = np.exp(z / 2 + rng.normal(0, 0.5, (n, 4))), rng.poisson(np.exp(z[:, 0] / 2))
    else:
        F, y = expit(z + rng.normal(size=(n, 4))), 1 * (rng.random(n) < expit(2 * z[:, 0]))
    F[:, 0] = F[:, 0].round()  # One model says exactly 0 or 1, and is sometimes wrong.
    F[np.flatnonzero(y == 0)[:3]] = 0
    return F, y


def by_hand(F, y, family, constraint):
    w = cp.Variable(4)
    if family == "multinomial":
        loss = -cp.sum(cp.log(F[np.arange(len(y)), :, y] @ w))
        valid = [cp.sum(w) == 1, *(F[:, :, k] @ w >= 0 for k in range(3))]
    elif family == "poisson":
        loss = cp.sum(F @ w) - y[y > 0] @ cp.log(F[y > 0] @ w) + np.sum(xlogy(y, y) - y)
        valid = [F @ w >= 0]
    else:
        loss = -cp.sum(cp.log(F[y == 1] @ w)) - cp.sum(cp.log(1 - F[y == 0] @ w))
        valid = [F @ w >= 0, F @ w <= 1]
    return cp.Problem(cp.Minimize(loss / len(y)), [*valid, *constraint(w)]).solve("CLARABEL")


@pytest.mark.parametrize("method", ["newton", "conic"])
@pytest.mark.parametrize("shape", SETS)
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "multinomial"])
def test_it_proves_the_optimum_over_any_set(family, shape, method):
    F, y = problem(family)
    fit = ca.aggregate(F, y, family, SETS[shape], scale="mean", pool="linear", method=method)
    assert fit.proof and fit.objective == pytest.approx(by_hand(F, y, family, SETS[shape]), abs=1e-6)
    assert fit.predict(F) == pytest.approx(np.einsum("ij...,j->i...", F, fit.weights), abs=1e-7)
    assert fit.deviance(F, y).mean() == pytest.approx(2 * fit.objective, abs=1e-6)


def test_the_optimum_may_give_a_row_a_mean_of_zero():
    fit = ca.aggregate([[1, 1], [1, 2], [1, 3]], [0, 0, 6], "poisson", ca.Unconstrained(), pool="linear")
    assert fit.weights == pytest.approx([-2, 2], abs=1e-6)


def test_the_limits_on_the_means_can_be_explained_and_stay_out_of_a_pickle():
    F, y = problem("poisson")
    fit = ca.aggregate(F, y, "poisson", ca.Ball(1, 0.5), pool="linear")
    assert "Ball" in str(fit.explain()) and pickle.loads(pickle.dumps(fit)).constraint is None


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "multinomial"])
def test_the_likelihood_estimators_pool_too(family):
    F, y = problem(family)
    X, expected = F.reshape(len(F), -1), ca.aggregate(F, y, family, pool="linear").predict(F)
    if family == "poisson":
        found = ca.LikelihoodRegressor(family=family, pool="linear").fit(X, y).predict(X)
    else:
        found = ca.LikelihoodClassifier(pool="linear").fit(X, y).predict_proba(X)
    assert (found[:, 1] if family == "bernoulli" else found) == pytest.approx(expected, abs=1e-7)


def test_trials_count_as_rows_and_an_offset_as_exposure():
    F, y = problem("bernoulli")
    doubled = ca.aggregate(np.vstack([F, F]), np.r_[y, y], "bernoulli", pool="linear")
    assert ca.aggregate(F, 2 * y, ca.Binomial(2), pool="linear").weights == pytest.approx(doubled.weights)
    F, y = problem("poisson")
    exposure = np.linspace(0.5, 2, len(y))
    fit = ca.aggregate(F, y, "poisson", offset=np.log(exposure), pool="linear")
    assert fit.weights == pytest.approx(
        ca.aggregate(F * exposure[:, None], y, "poisson", pool="linear").weights
    )
    assert fit.predict(F, np.log(exposure)) == pytest.approx(F @ fit.weights * exposure)


def test_log_odds_can_be_pooled_as_probabilities():
    F, y = problem("bernoulli")
    P = F[:, 1:].clip(0.01, 0.99)
    fit = ca.aggregate(logit(P), y, "bernoulli", scale="link", pool="linear")
    assert fit.predict(logit(P)) == pytest.approx(ca.aggregate(P, y, "bernoulli", pool="linear").predict(P))
    assert fit.theta(logit(P)) == pytest.approx(logit(P @ fit.weights))


def test_a_response_that_every_model_rules_out_brings_in_the_floor():
    F, y = problem("bernoulli")
    F[row := int(y.argmax())] = 0
    assert "A floor of" in str(ca.aggregate(F, y, "bernoulli", pool="linear").summary())
    with pytest.raises(ValueError, match=f"no chance.*{row}"):
        ca.aggregate(F, y, "bernoulli", pool="linear", floor=0)


def test_balanced_models_keep_the_total_and_the_summary_says_when_they_do_not():
    rng = np.random.default_rng(0)
    z = rng.normal(size=3000)
    y, F = rng.poisson(np.exp(z)), np.exp(z[:, None] + rng.normal(0, 0.5, (3000, 3)))
    F *= y.sum() / F.sum(axis=0)
    assert ca.aggregate(F, y, "poisson", pool="linear").actual_over_expected == pytest.approx(1)
    geometric = ca.aggregate(F, y, "poisson", scale="mean")
    ratio = y.sum() / geometric.predict(F).sum()
    assert ratio > 1.05 and f"Actual over expected: {ratio:.3f}." in str(geometric.summary())


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "multinomial"])
def test_it_is_saved_reported_and_refitted(family, tmp_path):
    F, y = problem(family)
    F[5, 1] = np.nan
    model = ca.Model(F, y, family, pool="linear", missing="fill")
    ca.save(fit := model.solve(), tmp_path / "fit.json")
    assert ca.load(tmp_path / "fit.json").predict(F) == pytest.approx(fit.predict(F))
    assert "Actual over expected" in str(fit.summary())
    assert np.isfinite(fit.report()["aggregate"]) and np.isfinite(fit.report(F, y)["aggregate"])
    other = np.where(np.arange(len(y)) % 2, y, 0)
    expected = ca.aggregate(F, other, family, pool="linear", missing="fill").weights
    assert model.solve_many(y=np.array([other, y])).weights[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("family", ["gamma", "gamma_log_link", ca.Tweedie(1.5), ca.NegativeBinomial(2)])
def test_a_loss_that_is_not_convex_in_the_mean_is_refused_by_name(family):
    with pytest.raises(ValueError, match=r"convex in the mean, and (Gamma|Tweedie|Negative)"):
        ca.aggregate([[1, 2], [2, 1]], [1, 2], family, scale="mean", pool="linear")


def test_a_report_skips_the_rows_that_are_dropped():
    F, y = problem("poisson")
    fit, gappy = ca.aggregate(F, y, "poisson", pool="linear", missing="drop"), F.copy()
    gappy[:10, 1] = np.nan
    assert fit.report(gappy, y)["aggregate"] == pytest.approx(fit.deviance(F[10:], y[10:]).mean())
