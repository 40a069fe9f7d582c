"""Sets made from sets, penalties with variables of their own, and the newer balls."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from cvxpy.transforms.partial_optimize import partial_optimize
from numpy.testing import assert_allclose
from scipy.stats import wasserstein_distance

import cvxagg as ca
from cvxagg.workbench import project, support

rng = np.random.default_rng(0)
F = rng.normal(size=(80, 7))
y = F @ [0.9, -0.6, 0.5, 0.5, 0, 0, 0] + 0.3 * rng.normal(size=80)
Z, matrix, points = rng.normal(size=(9, 7)), rng.normal(size=(7, 3)), rng.normal(size=(5, 7))
l2 = np.linalg.norm(Z, axis=1)


@pytest.mark.parametrize(
    ("shape", "right"),
    [
        (ca.Simplex() + ca.Ball(2, 0.3), Z.max(axis=1) + 0.3 * l2),
        (sum([ca.Simplex(), ca.Simplex()]), 2 * Z.max(axis=1)),
        (points[0] + ca.Simplex(), Z.max(axis=1) + Z @ points[0]),
        (np.float64(0.5) * ca.Simplex(), Z.max(axis=1) / 2),
        (-ca.Simplex(), -Z.min(axis=1)),
        (0 * ca.Simplex(), 0 * l2),
        (matrix @ ca.Ball(2), np.linalg.norm(Z @ matrix, axis=1)),
        (sp.csr_array(matrix) @ ca.Simplex(), (Z @ matrix).max(axis=1)),
        (ca.Hull(points), (Z @ points.T).max(axis=1)),
        (ca.Hull([ca.Simplex(), ca.Ball(2, 0.6)]), np.maximum(Z.max(axis=1), 0.6 * l2)),
        (ca.KSupportBall(3, 2).constraints, 2 * np.linalg.norm(np.sort(abs(Z))[:, -3:], axis=1)),
    ],
    ids=repr,
)
def test_support_functions_and_fits(shape, right):
    assert_allclose(support(shape, Z), right, atol=1e-7)
    fit = ca.aggregate(F, y, constraint=shape)
    assert fit.proof and support(shape, -fit.gradient) == pytest.approx(-fit.gradient @ fit.weights, abs=1e-6)


@pytest.mark.parametrize(
    "shape",
    [
        ca.Simplex(),
        ca.Simplex() & ca.Box(0.05, 0.3),
        ca.Ball(1, 2) & ca.Box(-0.2, [0.1, 1, 1, 1, 1, 1, -0.1]),
        ca.Box(-1, 2) & (lambda w: np.array([1, -2, 0, 3, 1, 1, 0.5]) @ w <= 1),
        ca.Box(-1, 2) & (lambda w: np.array([1, -2, 0, 3, 1, 1, 0.5]) @ w == 1),
        ca.Ball(1.5, 2),
        ca.Ball(2, 2) & ca.NonNegative(),
        ca.GroupBall([0, 0, 1, 1, 1, 2, 3], 2),
        ca.Simplex() & ca.Ordered(),
        ca.OWLBall([3, 2, 2, 1, 1, 0, 0], 2),
        ca.KSupportBall(2, 0.5),
        ca.WassersteinBall(None, 0.4),
        ca.WassersteinBall(abs(Z[0]), 0.2, np.round(Z[1])),
        ca.WassersteinBall(None, 0.2, abs(Z[:7]) * (1 - np.eye(7))),
    ],
    ids=repr,
)
def test_many_supports_agree_with_cvxpy(shape):
    w, z = cp.Variable(7), cp.Parameter(7)
    problem, right = cp.Problem(cp.Maximize(z @ w), shape(w)), []
    for z.value in Z:
        right.append(problem.solve("CLARABEL"))
    assert_allclose(support(shape, Z), right, atol=1e-6)


def test_a_multiple_keeps_the_fast_method():
    assert ca.aggregate(F, y, constraint=0.5 * ca.Simplex()).solver == ca.aggregate(F, y).solver


@pytest.mark.parametrize("size", [1, 2, 3, 7, 13, 33])
def test_the_owl_ball_is_that_of_the_sorted_norm(size):
    levels, v = np.sort(rng.random(size))[::-1], 3 * rng.normal(size=size)
    ball, w = ca.OWLBall(levels, 0.1), cp.Variable(size)
    cp.Problem(cp.Minimize(cp.norm2(w - v)), [cp.dotsort(cp.abs(w), levels) <= 0.1]).solve("CLARABEL")
    assert_allclose(ball.project(v), w.value, atol=1e-4)
    assert_allclose(ca.aggregate(np.eye(size), v, constraint=ball).weights, ball.project(v), atol=1e-6)
    assert_allclose(project(ball, 0 * v), 0)


def test_the_wasserstein_ball_on_a_line_is_that_of_a_plan():
    places, prior = rng.random(7), rng.dirichlet(np.ones(7))
    line = ca.aggregate(F, y, constraint=ca.WassersteinBall(prior, 0.02, places))
    plan = ca.aggregate(F, y, constraint=ca.WassersteinBall(prior, 0.02, abs(places - places[:, None])))
    assert line.objective == pytest.approx(plan.objective, rel=1e-8)
    assert wasserstein_distance(places, places, prior, np.maximum(line.weights, 0)) == pytest.approx(0.02)


@pytest.mark.parametrize(
    "ball",
    [ca.OWLBall(np.repeat([2, 1], [5, 155])), ca.KSupportBall(5, 0.4), ca.WassersteinBall(None, 9)],
    ids=lambda ball: type(ball).__name__,
)
def test_with_many_columns_a_ball_needs_no_solver(ball):
    X = np.column_stack([F, np.random.default_rng(1).normal(size=(80, 153))])
    fit, w = ca.aggregate(X, y > 0, "bernoulli", ball, intercept=True), cp.Variable(160)
    written = ball(w)
    if isinstance(ball, ca.OWLBall):
        written = [cp.norm1(w) + cp.sum_largest(cp.abs(w), 5) <= 1]
    theta = X @ w + cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.mean(cp.logistic(theta) - cp.multiply(y > 0, theta))), written)
    assert fit.solver != "CLARABEL" and fit.objective == pytest.approx(problem.solve("CLARABEL"), rel=1e-6)


def latent_groups(w):
    first, second = cp.Variable(4), cp.Variable(w.size - 2)
    whole = cp.hstack([first, np.zeros(w.size - 4)]) + cp.hstack([np.zeros(2), second])
    return 0.1 * (cp.norm2(first) + cp.norm2(second)), [w == whole]


def huber_like(w):
    v = cp.Variable(w.size)
    return 0.1 * cp.norm1(v) + cp.sum_squares(w - v)


def k_support(w):
    share, cost = cp.Variable(w.size), cp.Variable(w.size)
    cones = cp.SOC(cost + share, cp.vstack([2 * w, cost - share]))
    return [0.1 * cp.sum(cost), cones, share <= 1, cp.sum(share) <= 2]


@pytest.mark.parametrize("penalty", [latent_groups, huber_like, k_support])
@pytest.mark.parametrize(
    ("family", "size"), [("gaussian", 7), ("poisson", 7), ("absolute", 7), ("gaussian", 160)]
)
def test_a_penalty_is_minimised_over_its_own_variables(penalty, family, size):
    X = np.column_stack([F, np.random.default_rng(1).normal(size=(80, size - 7))])
    target = np.random.default_rng(1).poisson(np.exp(1.5 * y)) if family == "poisson" else y
    model = ca.Model(X, target, family, ca.Unconstrained(), penalty=penalty, scale="link")
    fit, (problem, _) = model.solve(), model.to_cvxpy()
    assert len(problem.variables()) > 1 and fit.proof
    assert fit.objective == pytest.approx(problem.solve("CLARABEL"), rel=1e-6)
    assert model.objective(fit.weights) == pytest.approx(fit.objective, rel=1e-7)


def test_other_ways_to_give_a_penalty_variables():
    v, right = (
        cp.Variable(7),
        ca.aggregate(F, y, "gaussian", ca.Unconstrained(), penalty=lambda w: cp.norm1(w) / 9),
    )
    for shape, penalty in (
        (lambda w: cp.abs(w) <= v, lambda w: cp.sum(v) / 9),
        (ca.Unconstrained(), lambda w: cp.sum(v) / 9 + cp.transforms.indicator([cp.abs(w) <= v])),
        (
            ca.Unconstrained(),
            lambda w: partial_optimize(cp.Problem(cp.Minimize(cp.sum(v) / 9), [cp.abs(w) <= v]), [v]),
        ),
    ):
        assert_allclose(
            ca.aggregate(F, y, "gaussian", shape, penalty=penalty).weights, right.weights, atol=1e-7
        )
    with pytest.raises(ValueError, match="another variable"):
        ca.Model(F, y, penalty=lambda w: cp.norm1(v))


def test_a_penalty_with_variables_has_the_value_of_its_closed_form():
    found, right = (
        ca.aggregate(F, y, "gaussian", ca.Ball(2), penalty=penalty)
        for penalty in (huber_like, lambda w: cp.sum(cp.huber(w, 0.05)))
    )
    assert found.objective == pytest.approx(right.objective, rel=1e-8)
    assert_allclose(found.weights, right.weights, atol=1e-6)
