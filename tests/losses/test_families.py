"""Each family's formulas against SciPy's distributions, and families of a user's own."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cvxagg as ca
from tests.cases import CASES, ROUTES, SETS, by_hand

each_family = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@each_family
def test_expression_and_deviance_are_scipys_log_density(case):
    F, y = case.data()
    theta, expected = F[:, 0], case.half_deviance(F[:, 0], y)
    variable = cp.Variable(len(y))
    variable.value = theta
    expression = case.family.expression(variable, y / case.draws)
    assert expression.is_dcp() and expression.is_convex()
    assert_allclose(case.draws * expression.value, expected, atol=1e-11)
    assert_allclose(case.draws * case.family.value(theta, y / case.draws), expected, atol=1e-11)
    assert_allclose(case.family.deviance(theta, y), 2 * expected, atol=1e-11)


@each_family
def test_derivatives_and_link_give_scipys_moments(case):
    F, y = case.data()
    family, theta = case.family, F[:, 0]
    mean, variance = case.law(case.mean(theta)).stats()
    slope, curvature = family.derivatives(theta, y / case.draws)
    assert_allclose(case.draws * slope, mean - y, atol=1e-12)
    assert_allclose(case.draws * curvature * family.dispersion, variance)
    assert_allclose(case.draws * family.mean(theta), mean)
    assert_allclose(family.link(mean / case.draws), theta)
    assert family.domain == (-np.inf, 0 if case.negative else np.inf)


@each_family
def test_samplers_follow_scipys_distributions(case):
    draws = case.family.sample(np.full(20_000, -0.7), np.random.default_rng(0))
    case.family.check(draws)
    points = np.quantile(draws, np.linspace(0.02, 0.98, 25), method="lower")
    # By the Dvoretzky–Kiefer–Wolfowitz inequality, a right sampler fails this once in 4,000 seeds.
    assert_allclose(
        (draws[:, None] <= points).mean(axis=0), case.law(case.mean(-0.7)).cdf(points), atol=0.015
    )


@pytest.mark.parametrize(("method", "solver"), [("auto", None), *ROUTES])
@pytest.mark.parametrize("name", ["poisson", "bernoulli", "gamma"])
def test_a_family_needs_only_its_cumulant(name, method, solver):
    case = CASES[name]

    class Mine(ca.Family):
        def cumulant(self, theta):
            return case.cumulant(theta)

    F, y = case.data()
    fit = ca.aggregate(F, y, Mine(), method=method, solver=solver)
    assert_allclose(fit.weights, by_hand(case, F, y, SETS["simplex"][1])[0], atol=1e-4)
    assert_allclose(fit.predict(F), case.mean(F @ fit.weights))


@pytest.mark.parametrize("solver", [None, "SCS"])
def test_a_loss_needs_only_its_expression(solver):
    class Absolute(ca.Loss):
        def expression(self, theta, y):
            return cp.abs(theta - y)

    y = stats.cauchy.rvs(size=31, random_state=0)
    fit = ca.aggregate(np.ones(31), y, Absolute(), ca.Box(-5, 5), solver=solver)
    assert fit.route == "conic" and fit.weights == pytest.approx([np.median(y)], abs=1e-6)
    with pytest.raises(ValueError, match="conic"):
        ca.aggregate(np.ones(31), y, Absolute(), method="newton")


def test_families_by_name():
    assert ca.Model([-1], [1], "inverse_gaussian").family == ca.InverseGaussian()
    with pytest.raises(ValueError, match=r"Binomial\(\.\.\.\)"):
        ca.Model([1], [1], "binomial")
    with pytest.raises(ValueError, match=r"poisson.*'poison'"):
        ca.Model([1], [1], "poison")
