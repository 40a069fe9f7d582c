"""A user's set is read as it was meant, as it is at each solve, and in any process."""

import pickle
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.lin_ops.lin_utils import ID_COUNTER
from numpy.testing import assert_allclose

import cvxagg as ca

rng = np.random.default_rng(0)
F = rng.normal(size=(100, 4))
y = F @ [0.6, 0.3, 0.1, 0] + 0.3 * rng.normal(size=100)
limits = np.array([[0.5], [0.4], [0.3], [0.05]])


def weights(constraint, **options):
    return ca.aggregate(F, y, constraint=constraint, **options).weights


def test_a_column_of_limits_has_one_for_each_weight():
    right = weights(ca.Box(0, limits.ravel()))
    for shape in (
        ca.Box(0, limits),
        ca.NonNegative() & ca.Polytope(np.eye(4), limits),
        lambda w: [w >= 0, w <= limits],
        lambda w: [w >= 0, limits >= np.eye(4) @ cp.abs(w)],
    ):
        assert_allclose(weights(shape), right, atol=1e-8)
    assert_allclose(weights(lambda w: w == limits), limits.ravel())


@pytest.mark.parametrize("slip", [lambda w: w - limits, lambda w: cp.multiply(limits, w)])
def test_a_column_inside_an_expression_is_refused(slip):
    with pytest.raises(ValueError, match="ravel"):
        weights(lambda w: cp.sum_squares(slip(w)) <= 1)
    with pytest.raises(ValueError, match="ravel"):
        weights(None, penalty=lambda w: cp.sum_squares(slip(w)))


@pytest.mark.parametrize("unit", [1e-7, 1, 1e3, 1e8])
def test_a_singular_covariance_is_convex_in_any_units(unit):
    local = np.random.default_rng(1)
    X, target = local.normal(size=(10, 30)), local.normal(size=10)
    S, root = np.cov(unit * X.T), (X - X.mean(axis=0)) / 3

    def objectives(form, unit):
        limited = ca.Simplex() & (lambda w: form(w) <= 0.01 * unit**2)
        ways = {"constraint": limited}, {"penalty": form}
        return [ca.aggregate(unit * X, unit * target, **way).objective / unit**2 for way in ways]

    right = objectives(lambda w: cp.sum_squares(root @ w), 1)
    assert_allclose(objectives(lambda w: cp.quad_form(w, S), unit), right, rtol=1e-6)
    with pytest.raises(ValueError, match="not convex"):
        weights(lambda w: cp.quad_form(w, unit**2 * np.diag([1, 1, 1, -0.1])) <= 1)


@pytest.mark.parametrize("gamma", [3000, 1.0001])
def test_extreme_exponents_are_exact(gamma):
    assert_allclose(weights(lambda w: cp.pnorm(w, gamma) <= 0.1), weights(ca.Ball(gamma, 0.1)), atol=1e-9)
    fit = ca.aggregate(F, y, "gaussian", ca.Unconstrained(), penalty=lambda w: 0.2 * cp.pnorm(w, gamma))
    top = np.abs(fit.weights).max()
    norm = top * np.linalg.norm(fit.weights / top, gamma)
    assert fit.objective == pytest.approx(fit.mean_deviance / 2 + 0.2 * norm, rel=1e-7)
    assert_allclose(fit.weights, weights(ca.Ball(gamma, norm)), atol=1e-4)


@pytest.mark.parametrize("ahead", range(6))
def test_a_variable_from_another_process_is_not_taken_for_one_of_ours(ahead):
    foreign = pickle.loads(pickle.dumps(cp.Variable(4, var_id=ID_COUNTER.count + ahead)))
    found = weights(lambda w: [cp.abs(w) <= foreign, cp.sum(foreign) <= 0.5])
    assert_allclose(found, weights(ca.Ball(1, 0.5)), atol=1e-8)


def test_each_solve_and_check_uses_the_problem_as_it_is_then():
    cap, strength = cp.Parameter(value=1.0), cp.Parameter(nonneg=True, value=0.0)
    variation = ca.TotalVariation(5.0)
    model = ca.Model(
        F, y, "gaussian", variation & (lambda w: w <= cap), penalty=lambda w: strength * cp.sum_squares(w)
    )
    first = model.solve()
    assert model.check(first.weights).gap < 1e-7
    for change in (
        lambda: setattr(cap, "value", 0.3),
        lambda: setattr(strength, "value", 1.0),
        lambda: setattr(variation, "radius", 0.05),
    ):
        before = model.solve()
        change()
        fresh = ca.TotalVariation(variation.radius) & ca.Box(None, cap.value)
        right = ca.aggregate(F, y, "gaussian", fresh, penalty=lambda w: strength.value * cp.sum_squares(w))
        assert right.objective > before.objective + 1e-4
        assert model.check(np.zeros(4)).gap == pytest.approx(np.mean(y**2) / 2 - right.objective, abs=1e-7)
        for variant in model, model.with_responses(y), model.take(np.arange(100)):
            assert_allclose(variant.solve().weights, right.weights, atol=1e-7)
    assert first.constraint.left.radius == 5.0


def test_a_refused_change_leaves_the_set_as_it_was():
    shape = ca.Ball(2, 1.0) & 0.5 * ca.TopK(2, 0.7)
    for params in {"radius": 3.0, "gamma": 0.5}, {"mass": 0.1, "k": 0}, {"radius": 3.0, "size": 1}:
        with pytest.raises(ValueError):
            shape.set_params(**params)
        assert shape == ca.Ball(2, 1.0) & 0.5 * ca.TopK(2, 0.7)
    assert shape.set_params(mass=0.1) == ca.Ball(2, 1.0) & 0.5 * ca.TopK(2, 0.1)


@dataclass
class Around(ca.ConvexSet):
    centre: np.ndarray

    def constraints(self, w):
        return [cp.norm2(w - self.centre) <= 0.3]


@pytest.mark.parametrize("method", ["support", "project"])
def test_closed_forms_that_contradict_the_constraints_are_refused(method):
    wrong = type("Wrong", (Around,), {method: lambda self, z: getattr(ca.Ball(2, 0.3), method)(z)})
    assert_allclose(weights(wrong(np.zeros(4))), weights(ca.Ball(2, 0.3)), atol=1e-8)
    with pytest.raises(ValueError, match=f"Wrong.{method} contradicts"):
        weights(wrong(np.ones(4)))


def test_sets_that_hold_arrays_can_be_compared():
    for make in Around, lambda v: ca.Box(0, v), lambda v: ca.Hull([v]), lambda v: np.diag(v) @ ca.Simplex():
        assert make(np.ones(3)) == make(np.ones(3))
        assert make(np.ones(3)) != make(np.arange(3.0)) != make(np.ones(4)) != ca.Simplex()
