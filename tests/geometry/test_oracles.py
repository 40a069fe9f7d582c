"""A set given by an oracle has the optimum, and the proof, of the same set given by constraints."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression, linear_sum_assignment

import cvxagg as ca
from cvxagg import theory, workbench

rng = np.random.default_rng(0)
RANKS = np.array([0.4, 0.3, 0.2, 0.1, 0.0])
Z = rng.normal(size=(6, 5))


def best_ranking(z):
    return RANKS[(-z).argsort().argsort()]


def nearest_ranking(v):
    order = np.argsort(-v)
    v[order] -= isotonic_regression(v[order] - RANKS, increasing=False).x  # It may change its argument.
    return v


rankings, by_argmax = ca.Hull(list(itertools.permutations(RANKS))), ca.OracleSet(best_ranking)
by_projection = ca.OracleSet(project=nearest_ranking)
PAIRS = {
    "argmax": (by_argmax, rankings),
    "project": (by_projection, rankings),
    "both": (ca.OracleSet(best_ranking, nearest_ranking), rankings),
    "round argmax": (ca.OracleSet(lambda z: 0.3 * z / np.linalg.norm(z)), ca.Ball(2, 0.3)),
    "round project": (ca.OracleSet(project=ca.Ball(2, 0.3).project), ca.Ball(2, 0.3)),
    "orthant": (ca.OracleSet(project=lambda v: np.maximum(v, 0)), ca.NonNegative()),
    "ordered cone": (ca.OracleSet(project=ca.Ordered().project), ca.Ordered()),
    "multiple": (-2 * by_projection, -2 * rankings),
    "sum": (by_argmax + ca.Ball(1, 0.2), rankings + ca.Ball(1, 0.2)),
    "image": (Z[:5] @ by_argmax, Z[:5] @ rankings),
    "hull": (ca.Hull([by_argmax, 0.5 * ca.Simplex()]), ca.Hull([rankings, 0.5 * ca.Simplex()])),
}


def problem(family, n=60, spread=1.0, unit=1.0, seed=1):
    local = np.random.default_rng(seed)
    F = local.normal(size=(n, 1)) + spread * local.normal(size=(n, 5))
    theta = F @ [0.1, 0.8, 0.25, -0.2, 0.05]
    draws = {"bernoulli": 1.0 * (local.logistic(size=n) < theta), "poisson": local.poisson(np.exp(theta))}
    return unit * F, draws.get(family, unit * (theta + 0.5 * spread * local.normal(size=n))), family


def agree(data, oracle, written, **options):
    found, right = (ca.aggregate(*data, shape, scale="link", **options) for shape in (oracle, written))
    size = 1e-7 * max(found.model.program.null, abs(right.objective))
    assert found.proof and found.objective - found.gap <= right.objective + 1e-4 * size
    assert found.objective == pytest.approx(right.objective, abs=size)
    return found, right


@pytest.mark.parametrize("name", PAIRS)
def test_fits_agree_with_the_written_set(name):
    found, right = agree(problem("gaussian"), *PAIRS[name])
    assert_allclose(found.weights, right.weights, atol=1e-5)
    agree(problem("bernoulli"), *PAIRS[name], intercept=True)
    agree(problem("poisson", spread=0.05), *PAIRS[name])
    agree(problem("gaussian", spread=0.002, unit=1e6), *PAIRS[name])
    agree(problem("gaussian"), *PAIRS[name], penalty=lambda w: cp.sum_squares(w - 0.1) / 5)


@pytest.mark.parametrize("name", ["argmax", "project"])
def test_kinks_quadratics_and_few_rows(name):
    agree(problem("absolute"), *PAIRS[name], intercept=True)
    agree(problem("gaussian"), *PAIRS[name], penalty=lambda w: cp.quad_form(w, Z.T @ Z))
    agree(problem("gaussian", n=3), *PAIRS[name])
    F, y, _ = problem("poisson")
    agree((-np.exp(F / 3), y + 0.5, "gamma"), *PAIRS[name])


def test_a_projection_copes_with_columns_of_very_different_sizes():
    F = (rng.normal(size=(200, 1)) + 0.1 * rng.normal(size=(200, 60))) * np.geomspace(0.01, 100, 60)
    y = F[:, 30] + 0.3 * rng.normal(size=200)
    for shape in ca.Ball(2), ca.NonNegative():
        agree((F, y, "gaussian"), ca.OracleSet(project=shape.project), shape, intercept=True)


@pytest.mark.parametrize("n", [60, 400])
def test_the_birkhoff_polytope(n):
    def matching(z):
        return np.eye(13)[linear_sum_assignment(z.reshape(13, 13), maximize=True)[1]]

    def margins(w):
        plan = cp.reshape(w, (13, 13), order="C")
        return [w >= 0, cp.sum(plan, axis=0) == 1, cp.sum(plan, axis=1) == 1]

    F = rng.normal(size=(n, 169))
    y = F @ np.eye(13).ravel() + 6 * rng.normal(size=n)
    plan = agree((F, y, "gaussian"), ca.OracleSet(matching), margins)[0].weights.reshape(13, 13)
    assert plan.min() >= 0
    assert_allclose([plan.sum(axis=0), plan.sum(axis=1)], 1, rtol=1e-12)


@pytest.mark.parametrize("n", [300, 900])
@pytest.mark.parametrize("level", [0, 1e3])
def test_a_large_projection(n, level):
    F = rng.normal(size=(n, 500)) + level
    y = F[:, :20].mean(axis=1) + 0.3 * rng.normal(size=n)
    agree((F, y, "gaussian"), ca.OracleSet(project=ca.Simplex().project), ca.Simplex())
    corner = ca.OracleSet(lambda z: np.eye(1, 500, z.argmax()))
    for shape in corner, ca.OracleSet(project=ca.Simplex().project):
        agree((F, y + 3, "gaussian"), shape, ca.Simplex(), intercept=True)
    agree((F, y, "gaussian"), corner, ca.Simplex())
    agree((F, y > level, "bernoulli"), ca.OracleSet(project=ca.Ball().project), ca.Ball(), intercept=True)


@pytest.mark.parametrize("name", ["argmax", "project", "round project", "orthant"])
def test_a_loose_fit_has_a_true_gap(name):
    model = ca.Model(*problem("bernoulli"), PAIRS[name][0])
    best, fit = model.with_constraint(PAIRS[name][1]).solve().objective, model.solve()
    bounds = [event.bound for event in fit.history if event.weights is not None]
    assert best - 1e-6 < max(bounds) <= best + 1e-12
    structure, w = model.program.region.structure, fit.weights
    for z in Z:
        assert structure.gap(z, w, 0 * z + 1e-15) >= z @ w + workbench.support(PAIRS[name][1], -z) - 1e-9


@pytest.mark.parametrize("shape", [by_argmax, by_projection])
def test_the_workbench_and_the_theory_take_oracles(shape):
    assert_allclose(workbench.support(shape, Z), np.sort(Z) @ RANKS[::-1], atol=1e-7)
    assert_allclose(workbench.project(shape, Z), [nearest_ranking(z.copy()) for z in Z], atol=1e-9)
    assert workbench.contains(shape, [RANKS, np.full(5, 0.2), np.eye(5)[0]]).tolist() == [True, True, False]
    assert workbench.check(shape, 5).ok and workbench.is_bounded(shape, 5)
    F, y, _ = problem("bernoulli")
    table = workbench.compare(F, y, "bernoulli", [shape, rankings], cv=2)
    assert_allclose(*table.deviance, rtol=1e-5)
    # The width is simulated, with more draws where a support is cheap.
    assert_allclose(*(theory.bound(F, "bernoulli", s).value for s in (shape, rankings)), rtol=0.1)
    fit = table.fits[0]
    assert "OracleSet" in str(fit.summary()) and pickle.loads(pickle.dumps(fit)).constraint is None
    assert fit.model.check(RANKS).violation < 1e-9


def test_an_open_side_is_found():
    assert not workbench.is_bounded(PAIRS["orthant"][0], 5)
    assert workbench.support(PAIRS["orthant"][0], [[-1, -2], [-1, 1e-3]]).tolist() == pytest.approx(
        [0, np.inf], abs=1e-6
    )


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        (ca.OracleSet(lambda z: best_ranking(-z)), {}, "largest"),
        (ca.OracleSet(project=lambda v: np.abs(v) / np.abs(v).sum()), {}, "nearest|finite"),
        (ca.OracleSet(project=lambda v: v / 2), {}, "nearest"),
        (ca.OracleSet(np.argmax), {}, "5 finite numbers"),
        (by_argmax & ca.Box(0, 0.3), {}, "cannot be intersected"),
        (by_projection + ca.Simplex(), {}, "needs an argmax"),
        (by_argmax, {"penalty": cp.norm1}, "linear, a ridge"),
        (by_argmax, {"method": "conic"}, "no cvxpy form"),
        (by_argmax, {"solver": "SCS"}, "no cvxpy form"),
    ],
)
def test_what_an_oracle_cannot_do_is_refused(shape, options, message):
    with pytest.raises(ValueError, match=message), np.errstate(all="ignore"):
        ca.aggregate(*problem("gaussian"), shape, **options)
