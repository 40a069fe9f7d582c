"""Problems on which a step's own model misleads: heavy tails, flat directions and a penalty's domain."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize
from scipy.special import softmax

import cvxagg as ca


def one_hot(rng, n, levels):
    """Two factors, whose columns have the same sum."""
    return np.column_stack([rng.integers(levels, size=(n, 1)) == np.arange(levels) for _ in "ab"]) * 1.0


def heavy_tailed(rng):
    return stats.norm.logpdf(rng.standard_t(2, (400, 1)), scale=[0.4, 1, 2, 5])


def sharp(rng):
    level = rng.lognormal(9, 0.5, (120, 1))
    return stats.poisson.logpmf(rng.poisson(level), level * rng.lognormal(0, [0.1, 0.2, 0.2, 0.3], (120, 4)))


@pytest.mark.parametrize("draw", [heavy_tailed, sharp])
@pytest.mark.parametrize("seed", range(5))
def test_a_mixture_is_the_fixed_point_of_em(draw, seed):
    densities = draw(np.random.default_rng(seed))
    shares, w = softmax(densities, axis=1), np.full(4, 0.25)
    for _ in range(1500):
        w = (shares * w / (shares @ w)[:, None]).mean(axis=0)
    for constraint in ca.Simplex(), ca.Simplex() & ca.Box(0, 0.99):
        fit = ca.aggregate(densities, None, "log_score", constraint)
        assert fit.proof and np.log(shares @ fit.weights).mean() >= np.log(shares @ w).mean() - 1e-9


@pytest.mark.parametrize("unit", [1, 1e5, 1e7])
def test_a_weak_norm_penalty_on_prices_settles_the_flat_directions(rng, unit):
    F = one_hot(rng, 200, 8)
    y = F @ rng.random(16) + rng.normal(0, 0.3, 200)
    fit = ca.aggregate(
        F, unit * y, "gaussian", ca.NonNegative(), intercept=True, penalty=lambda w: cp.norm(w) / 100
    )
    w, level = cp.Variable(16, nonneg=True), cp.Variable()
    objective = cp.sum_squares(F @ w + level - y) / 400 + cp.norm(w) / (100 * unit)
    assert fit.objective / unit**2 == pytest.approx(
        cp.Problem(cp.Minimize(objective)).solve("CLARABEL"), rel=1e-6
    )


def test_an_entropy_penalty_has_an_optimum_on_the_orthant(rng):
    F, y = one_hot(rng, 90, 3) / 1e3, rng.normal(size=90) / 1e3
    fit = ca.aggregate(F, y, "gaussian", ca.NonNegative(), penalty=lambda w: -cp.sum(cp.entr(w)) / 10)
    best = minimize(lambda w: np.mean((F @ w - y) ** 2) / 2 + w @ np.log(w) / 10, np.full(6, 0.4), tol=1e-9)
    assert_allclose(fit.weights, best.x, atol=1e-5)


def test_weights_stay_in_the_penaltys_domain(rng):
    F = rng.normal(size=(80, 8))
    options = {"constraint": lambda w: [cp.sum(w) == 1], "penalty": lambda w: -cp.sum(cp.entr(w)) / 1e3}
    model = ca.Model(F, F[:, 0] + rng.normal(size=80) > 0, "hinge", **options)
    fit = model.solve()
    assert fit.weights.min() >= 0
    assert fit.objective == pytest.approx(model.to_cvxpy()[0].solve("CLARABEL"), abs=1e-7)


def test_a_penalty_that_outweighs_small_data_gives_exact_zeros(rng):
    F, y = rng.normal(0, 1e-3, (100, 5)), rng.normal(0, 1e-3, 100)
    fit = ca.aggregate(F, y, "gaussian", ca.NonNegative(), penalty=lambda w: cp.norm1(w) / 100)
    assert fit.proof and not fit.weights.any()


@pytest.mark.parametrize("solver", ["OSQP", "HIGHS", "PIQP", "ECOS", "CVXOPT"])
def test_a_solver_of_quadratics_fits_nearly_equal_columns_over_any_polyhedron(rng, solver):
    if solver not in cp.installed_solvers():
        pytest.skip(f"{solver} is not installed")
    signal = rng.normal(size=(150, 1))
    F, y = (
        signal + rng.normal(size=(150, 10)) * np.geomspace(0.01, 1, 10),
        signal[:, 0] > rng.logistic(size=150),
    )
    model = ca.Model(F, y, "bernoulli", lambda w: [cp.norm1(w) <= 2, cp.sum(w) <= 0.4])
    assert model.solve(solver=solver).objective == pytest.approx(
        model.to_cvxpy()[0].solve("CLARABEL"), abs=1e-7
    )


def test_a_refused_setting_changes_nothing():
    ball = ca.Ball(2, 1)
    with pytest.raises(ValueError, match="gamma"):
        ball.set_params(radius=3, gamma=0.5)
    assert (ball.gamma, ball.radius) == (2, 1)
