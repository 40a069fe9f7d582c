"""Derivatives, kinks and domains that are read from an expression, against cvxpy's own values."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from cvxagg.losses.calculus import balanced, domain_of, exact_jet, has_kinks

SMOOTH = [
    lambda t: cp.exp(2 * t) / 3 - t,
    lambda t: cp.xexp(cp.abs(t + 1)),
    lambda t: -cp.log1p(t) - cp.log(t),
    lambda t: cp.logistic(1 - 3 * t),
    lambda t: -cp.entr(t),
    lambda t: cp.kl_div(2.0, t) + cp.rel_entr(t, 3.0),
    lambda t: cp.inv_pos(t) - cp.sqrt(t) + cp.power(t, 3) + cp.power(t - 1, 4),
    lambda t: cp.huber(t - 1, 0.45),
    lambda t: cp.square(cp.neg(t - 1)),
    lambda t: cp.norm(cp.vstack([t - 1, np.ones(t.size), 2 * t]), 2, axis=0),
    lambda t: cp.log_sum_exp(cp.vstack([t, -t, cp.square(t)]), axis=0),
]
KINKED = [
    lambda t: cp.square(t) + 0.01 * cp.abs(t - 1),
    lambda t: cp.exp(t) - cp.minimum(t, 0.75),
    lambda t: cp.max(cp.vstack([t, cp.square(t)]), axis=0),
    lambda t: cp.square(cp.abs(t - 1) + 1),
]
THETA = np.linspace(0.11, 2.3, 9)


@pytest.mark.parametrize("function", SMOOTH + KINKED)
def test_derivatives_agree_with_differences(function):
    before, here, after = (function(cp.Constant(THETA + step)).value for step in (-1e-4, 0, 1e-4))
    value, first, second = exact_jet(function, THETA)
    assert_allclose(value, here, rtol=1e-12)
    assert_allclose(first, (after - before) / 2e-4, rtol=1e-5, atol=1e-7)
    assert_allclose(second, (after - 2 * here + before) / 1e-8, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("function", SMOOTH + KINKED)
def test_kinks_are_told_from_rounded_corners(function):
    assert has_kinks(function, THETA[:-1], THETA[1:]) == (function in KINKED)


@pytest.mark.parametrize("function", SMOOTH + KINKED)
def test_balancing_changes_no_value(function):
    theta = cp.Variable(len(THETA), value=THETA)
    rebuilt = balanced(function, theta, np.full(len(THETA), 40.0))
    assert rebuilt.is_convex()
    assert_allclose(rebuilt.value, function(theta).value, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    "function, domain",
    [
        (cp.exp, (-np.inf, np.inf)),
        (lambda t: -cp.log(1 - cp.exp(t)), (-np.inf, 0)),
        (lambda t: -cp.log(t - 2) - cp.sqrt(5e4 - t), (2, 5e4)),
    ],
)
def test_domains(function, domain):
    assert_allclose(domain_of(function), domain, rtol=1e-12, atol=1e-14)
