"""Subclasses of our sets and families mean what their cvxpy says, whatever they inherit."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import cvxagg as ca
from cvxagg.losses import as_loss


class Capped(ca.Simplex):
    def constraints(self, w):
        return [*super().constraints(w), w <= 0.4]


class Plain(ca.ConvexSet):
    def __init__(self, size=1.0):
        self.size = size

    def constraints(self, w):
        return [cp.norm1(w) <= self.size]


class Doubled(ca.Poisson):
    def cumulant(self, theta):
        return 2 * cp.exp(theta)


class Robust(ca.Gaussian):
    def expression(self, theta, y):
        return cp.abs(theta - y)


def test_new_constraints_switch_off_the_parents_closed_forms():
    assert_allclose(ca.aggregate(np.eye(3), [1, 0.1, 0], constraint=Capped()).weights, [0.4, 0.35, 0.25])


def test_a_subclass_that_changes_nothing_keeps_them():
    class Renamed(ca.Simplex):
        pass

    assert ca.aggregate(np.eye(2), [1, 0], constraint=Renamed()).solver == "pivoting"


def test_a_clone_keeps_what_is_not_a_dataclass_field():
    model = clone(ca.LikelihoodRegressor(Plain(0.2) & ca.Ball(2, 5), fit_intercept=False))
    assert_allclose(model.fit(np.eye(2), [1, 0]).weights_, [0.2, 0], atol=1e-12)


def test_a_new_cumulant_switches_off_the_parents_formulas():
    fit = ca.aggregate(np.ones(3), [1, 2, 9], Doubled(), ca.Unconstrained())
    assert_allclose([fit.weights[0], fit.predict([[1]])[0]], [np.log(2), 4], rtol=1e-6)


def test_so_does_a_new_expression():
    assert_allclose(ca.aggregate(np.ones(3), [1, 2, 9], Robust(), ca.Unconstrained()).weights, [2], rtol=1e-6)


def test_faulty_definitions_are_named():
    class Concave(ca.Family):
        def cumulant(self, theta):
            return cp.sqrt(theta)

    class Summed(ca.Loss):
        def expression(self, theta, y):
            return cp.sum_squares(theta - y)

    with pytest.raises(ValueError, match=r"Concave.*convex"):
        ca.aggregate(np.eye(2), [1, 2], Concave())
    with pytest.raises(ValueError, match=r"Summed.*each row"):
        ca.aggregate(np.eye(2), [1, 2], Summed())


def test_a_log_score_needs_a_mixture():
    with pytest.raises(ValueError, match="mixtures"):
        ca.aggregate(-np.eye(2), None, "log_score", ca.Ball(2, 1))


@pytest.mark.parametrize("name", ["gaussian", "bernoulli", "logistic", "gamma", "inverse_gaussian"])
def test_the_built_in_families_keep_their_own_formulas(name):
    family = as_loss(name)
    assert family.nonnegative and family.latex and hasattr(family, "derivatives")
    assert type(family).domain is not vars(ca.Family)["domain"]


def test_a_new_cumulant_has_its_own_responses(rng):
    class Twenty(ca.Bernoulli):
        def cumulant(self, theta):
            return 20 * cp.logistic(theta)

    F, y = rng.normal(size=(60, 3)), rng.binomial(20, 0.5, 60)
    expected = ca.aggregate(F, y, ca.Binomial(20)).weights
    assert_allclose(ca.aggregate(F, y, Twenty()).weights, expected, atol=1e-6)
    with pytest.raises(ValueError, match="numbers from 0 to 20"):
        ca.aggregate(F, y + 20, Twenty())
