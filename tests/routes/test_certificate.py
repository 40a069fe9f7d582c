"""The certificate on problems whose gap is known exactly, so that a bound a little too good fails."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit, xlogy

import cvxagg as ca
from cvxagg.routes.certificate import DualPoint, certify, duality_gap, given_dual, newton_duals
from cvxagg.routes.hessian import quadratic, read_hessian
from cvxagg.routes.outcome import Status
from cvxagg.routes.subproblem import subproblem_solvers
from cvxagg.rows.passes import Order

N, START = 60, np.array([0.1, 0.2, 0.3, 0.4])
REGIONS = {
    "simplex": (ca.Simplex(), None),
    "unconstrained": (ca.Unconstrained(), None),
    "non-negative": (ca.NonNegative(), None),
    "l1 ball": (ca.Ball(1, 1), None),
    "l3 ball": (ca.Ball(3, 0.5), None),
    "elastic net": (ca.Unconstrained(), lambda w: 0.1 * cp.norm1(w) + cp.sum_squares(w) / 10),
    "quadratic": (ca.Simplex(), lambda w: cp.quad_form(w, np.eye(4) + 0.5)),
    "groups": (ca.Box(-np.inf, np.inf), lambda w: 0.2 * cp.norm(w[:2]) + 0.1 * cp.norm(w[2:])),
    "linear cone": (lambda w: [cp.diff(w) >= 0], None),
    "second-order cone": (lambda w: [cp.sum(w) == 1, cp.norm(w) <= 0.6], None),
    "exponential cone": (ca.Simplex(), lambda w: -0.2 * cp.sum(cp.entr(w))),
    "semidefinite cone": (lambda w: [cp.normNuc(cp.reshape(w, (2, 2), order="C")) <= 0.7], None),
}


@pytest.fixture
def data():
    rng = np.random.default_rng(5)
    F = rng.normal(size=(N, 4)) + rng.normal(size=(N, 1))
    return F, F @ [1, -0.4, 0.5, 0] + rng.normal(size=N)


def duals_at(model, w, intercept=0.0):
    """The program, its point at w, and the dual points of a Newton step from there."""
    program = model.program
    point = program.evaluate(w, intercept, Order.GRAM)
    hessian = read_hessian(program, point.sums, point.order, (w, intercept))
    step = subproblem_solvers(program)[0].solve(quadratic(program, point.sums, hessian), w, 0.0)
    with np.errstate(all="ignore"):
        return program, point, list(newton_duals(program, point, hessian, step))


def gap_of(program, point, dual):
    with np.errstate(all="ignore"):
        return duality_gap(program, point, dual)


@pytest.mark.parametrize(
    "constraint, lowest",
    [
        (ca.Simplex(), np.min),
        (ca.Ball(1, 2), lambda g: -2 * np.abs(g).max()),
        (ca.Ball(2, 2), lambda g: -2 * np.linalg.norm(g)),
        (ca.Ball(3, 2), lambda g: -2 * np.linalg.norm(g, 1.5)),
        (ca.Box(0, 0.5), lambda g: np.minimum(g, 0).sum() / 2),
        (ca.Unconstrained(), lambda g: -np.inf),
    ],
)
def test_the_tangent_gives_the_frank_wolfe_gap(data, constraint, lowest):
    F, y = data[0], data[1] > 0
    program, point, duals = duals_at(ca.Model(F, y, "bernoulli", constraint), START)
    gradient = (expit(F @ START) - y) @ F / N
    assert gap_of(program, point, duals[0]) == pytest.approx(gradient @ START - lowest(gradient), rel=1e-10)


@pytest.mark.parametrize("name", REGIONS)
@pytest.mark.parametrize("intercept", [False, True])
def test_a_newton_step_proves_the_very_optimum_of_least_squares(data, name, intercept):
    constraint, penalty = REGIONS[name]
    model = ca.Model(
        *data, "gaussian", constraint, penalty=penalty, intercept=intercept, sample_weight=np.arange(N) % 3
    )
    program, point, duals = duals_at(model, START, 0.5 * intercept)
    excess = point.objective - model.to_cvxpy()[0].solve("CLARABEL")
    # An iterative solver's step has fewer digits, and a weight that crosses the net's kink is charged extra.
    most = excess * (1.05 if name == "elastic net" else 1.001)
    assert excess - 1e-7 <= min(gap_of(program, point, dual) for dual in duals) <= most
    assert excess > 0.01


def test_a_rows_term_is_above_the_one_that_the_conjugate_gives(rng):
    theta, y = 4 * rng.normal(size=500), rng.integers(2, size=500) * 1.0
    slope, curvature = expit(theta) - y, expit(theta) * expit(-theta)
    change = curvature * rng.choice([-3, -0.3, -1e-3, 1e-3, 0.3, 3], 500)
    mean = y + slope + change
    with np.errstate(all="ignore"):
        exact = xlogy(mean, mean / expit(theta)) + xlogy(1 - mean, (1 - mean) / expit(-theta))
        claimed = ca.Bernoulli().fenchel_young(theta, y, slope, curvature, change)
    possible, small = (mean > 0) & (mean < 1), np.abs(change) < 0.01 * curvature
    assert np.isinf(claimed[~possible]).all() and (claimed[possible] >= exact[possible] * (1 - 1e-3)).all()
    assert (claimed[small] < 5 * exact[small]).all()


@pytest.fixture
def median(data):
    """Median regression on the simplex, a point of it, HiGHS's optimum, and its slope for each row."""
    F, y = data
    equalities = np.block([[F, np.eye(N), -np.eye(N)], [np.ones(4), np.zeros(2 * N)]])
    best = linprog(np.append(np.zeros(4), np.ones(2 * N)), A_eq=equalities, b_eq=np.append(y, 1))
    program = ca.Model(F, y, "absolute").program
    return (
        program,
        program.evaluate(START, 0.0, Order.VALUE),
        best.fun / N,
        np.clip(-best.eqlin.marginals[:N], -1, 1),
    )


def test_a_linear_programs_slopes_prove_its_very_optimum(median):
    program, point, optimum, u = median
    dual = given_dual(program, point, u, None)
    assert gap_of(program, point, dual) == pytest.approx(point.objective - optimum, rel=1e-9)
    assert 0.01 < dual.fenchel_young < point.objective - optimum - 0.01  # Both brackets count.


def test_slopes_that_the_loss_does_not_have_are_refused(median):
    program, point, _, u = median
    assert gap_of(program, point, given_dual(program, point, u * (1 + 1e-9), None)) == np.inf


@pytest.mark.parametrize("name", ["unconstrained", "linear cone"])
def test_on_an_unbounded_set_a_residual_is_refused(data, name):
    program, point, duals = duals_at(ca.Model(*data, "gaussian", REGIONS[name][0], intercept=True), START)
    dual = duals[-1]
    assert gap_of(program, point, dual) < np.inf
    assert gap_of(program, point, replace(dual, gradient=dual.gradient + 1e-11)) == np.inf
    assert gap_of(program, point, replace(dual, imbalance=1e-11)) == np.inf
    assert gap_of(program, point, replace(dual, fenchel_young=np.nan)) == np.inf


def test_multipliers_outside_the_dual_cone_are_refused(data):
    program, point, duals = duals_at(ca.Model(*data, "gaussian", REGIONS["linear cone"][0]), START)
    # These are stationary, since the gradient has changed its sign with them.
    flipped = replace(duals[-1].multipliers, z=-duals[-1].multipliers.z)
    dual = replace(duals[-1], fenchel_young=10.0, gradient=-duals[-1].gradient, multipliers=flipped)
    assert flipped.z.min() < 0 and gap_of(program, point, dual) == np.inf


def test_a_perfect_fit_outside_the_set_is_no_solution(data):
    F, outside = data[0], 2 * START
    program = ca.Model(F, F @ outside).program
    dual = DualPoint(0.0, np.zeros(4), np.zeros(4))
    with np.errstate(all="ignore"):
        verdict = certify(program, program.evaluate(outside, 0.0, Order.VALUE), [dual], 1e-8)
    assert verdict.status is not Status.SOLVED
    for constraint, _ in REGIONS["simplex"], REGIONS["second-order cone"]:
        assert ca.Model(F, F @ outside, "gaussian", constraint).solve(
            start=outside
        ).weights.sum() == pytest.approx(1)


def test_the_verdict_follows_the_tolerance(data):
    model = ca.Model(*data)
    program, point, duals = duals_at(model, START)
    share = (point.objective - model.to_cvxpy()[0].solve("CLARABEL")) / (data[1].var() / 2)
    with np.errstate(all="ignore"):
        assert certify(program, point, duals, 1.01 * share).status is Status.SOLVED
        assert certify(program, point, duals, 0.99 * share).status is Status.UNPROVEN


@pytest.mark.parametrize("condition", [1e6, 1e9, 1e11])
def test_an_ill_conditioned_fit_reaches_the_direction_that_a_gram_matrix_loses(rng, condition):
    U, V = np.linalg.qr(rng.normal(size=(N, 5)))[0], np.linalg.qr(rng.normal(size=(4, 4)))[0]
    F = U[:, :4] * np.geomspace(1, 1 / condition, 4) @ V
    fit = ca.aggregate(F, U @ [1, 1, 1, 1, 0.5], "gaussian", ca.Unconstrained())
    assert fit.proof and fit.objective == pytest.approx(0.5**2 / 2 / N, rel=1e-3)
