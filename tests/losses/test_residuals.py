"""The quantile, absolute, Huber and Tweedie losses, on both routes, against other packages."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares, linprog
from sklearn.linear_model import QuantileRegressor, TweedieRegressor
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

import cvxagg as ca

pytestmark = pytest.mark.parametrize("method", ["auto", "conic"])


def draw(n):
    rng = np.random.default_rng(3)
    F = rng.normal(size=(n, 1)) + 0.3 * rng.normal(size=(n, 4))
    return F, F @ [0.5, 0.3, 0.2, 0] + 0.5 * rng.standard_t(2, n), rng.integers(0, 4, n)


@pytest.mark.parametrize(
    "level, n, strength", [(0.1, 80, 0), (0.5, 80, 0.02), (0.9, 1500, 0), (0.99, 1500, 0.002)]
)
def test_quantile_regression(method, level, n, strength):
    F, y, weight = draw(n)
    options = {"penalty": lambda w: strength * cp.norm1(w), "intercept": True, "sample_weight": weight}
    fit = ca.aggregate(F, y, ca.Quantile(level), ca.Unconstrained(), method=method, **options)
    peer = QuantileRegressor(quantile=level, alpha=strength).fit(F, y, weight)
    loss = mean_pinball_loss(y, peer.predict(F), alpha=level, sample_weight=weight)
    assert fit.proof and fit.objective == pytest.approx(loss + strength * np.abs(peer.coef_).sum(), abs=1e-8)
    assert_allclose([*fit.weights, fit.intercept], [*peer.coef_, peer.intercept_], atol=1e-6)


@pytest.mark.parametrize("unit", [1e-5, 1, 1e3, 1e8])
def test_the_median_on_the_simplex_in_any_unit(method, unit):
    F, y, _ = draw(n := 100)
    equalities = np.block([[F, np.eye(n), -np.eye(n)], [np.ones(4), np.zeros(2 * n)]])
    best = linprog(np.append(np.zeros(4), np.full(2 * n, 1 / n)), A_eq=equalities, b_eq=np.append(y, 1))
    fit = ca.aggregate(F * unit, y * unit, "absolute", method=method)
    assert fit.proof and fit.objective == pytest.approx(best.fun * unit, rel=1e-8)
    assert_allclose(fit.weights, best.x[:4], atol=1e-8)


@pytest.mark.parametrize("delta", [0.02, 1, 100])
@pytest.mark.parametrize("unit", [1, 1e5])
def test_huber_regression(method, delta, unit):
    F, y, _ = draw(150)
    exact = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "max_nfev": 5000}
    peer = least_squares(lambda w: F @ w - y, np.zeros(4), lambda w: F, loss="huber", f_scale=delta, **exact)
    fit = ca.aggregate(F * unit, y * unit, ca.Huber(delta * unit), ca.Unconstrained(), method=method)
    assert fit.proof and fit.objective == pytest.approx(peer.cost / 150 * unit**2, rel=1e-8)
    assert_allclose(fit.weights, peer.x, atol=1e-5)


@pytest.mark.parametrize("power", [1, 1.1, 1.5, 1.9, 2])
def test_tweedie_regression(method, power):
    (F, _, weight), rng = draw(150), np.random.default_rng(0)
    y = 500 * rng.gamma(rng.poisson(np.exp(F[:, 0] / 2)) + (power == 2), 1.0)
    options = {"intercept": True, "sample_weight": weight, "method": method}
    fit = ca.aggregate(F, y, ca.Tweedie(power), ca.Unconstrained(), **options)
    peer = TweedieRegressor(power=power, alpha=0, link="log", solver="newton-cholesky", tol=1e-12).fit(
        F, y, weight
    )
    deviance = mean_tweedie_deviance(y, peer.predict(F), power=power, sample_weight=weight)
    assert fit.proof and fit.objective == pytest.approx(deviance / 2, rel=1e-8)
    assert_allclose(fit.predict(F), peer.predict(F), rtol=1e-6)
