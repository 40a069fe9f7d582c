"""`solve_many` against one fit at a time, and against SciPy."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import nnls
from scipy.special import expit

import cvxagg as ca

N, M, K = 120, 6, 6


def problem(family, seed=0):
    rng = np.random.default_rng(seed)
    F = 0.5 * (rng.normal(size=(N, 1)) + rng.normal(size=(N, M)))
    theta = np.tile(F[:, :2] @ [0.8, -0.4], (K, 1))
    draw = {
        "bernoulli": lambda: 1.0 * (rng.random(theta.shape) < expit(theta)),
        "poisson": lambda: rng.poisson(np.exp(theta)),
        "binomial": lambda: rng.binomial(np.arange(N) % 5, expit(theta)),
        "gamma": lambda: rng.gamma(3, np.exp(theta) / 3),
        "tweedie": lambda: rng.poisson(np.exp(theta)) * 1.5,
    }.get(family, lambda: rng.normal(theta))
    loss = {"binomial": ca.Binomial(np.arange(N) % 5), "huber": ca.Huber(1.0), "tweedie": ca.Tweedie(1.5)}
    return -np.exp(-F) if family == "gamma" else F, draw(), loss.get(family, family), rng.poisson(1.5, (K, N))


@pytest.fixture
def singles(monkeypatch):
    """The fits that went through the single solver."""
    calls, solve = [], ca.Model._solve
    monkeypatch.setattr(ca.Model, "_solve", lambda *args, **kw: calls.append(1) or solve(*args, **kw))
    return calls


def agree(many, models, atol=1e-6):
    for k, model in enumerate(models):
        fit = model.solve(tol=1e-10)
        assert model.objective(many.weights[k], many.intercepts[k]) == pytest.approx(
            many.objectives[k], 1e-10
        )
        assert -1e-8 <= many.objectives[k] - fit.objective <= many.gaps[k] + 1e-13
        assert many.gaps[k] <= 1e-8 * model.program.null
        np.testing.assert_allclose(many.weights[k], fit.weights, atol=atol)
        assert model.program.region.violation(many.weights[k]) < 1e-8


SHAPES = {
    "simplex": (ca.Simplex(), None),
    "capped": (ca.Simplex() & ca.Box(0, 0.3), None),
    "l1 ball": (ca.Ball(1, 0.7), None),
    "free": (ca.Unconstrained(), None),
    "cone": (ca.NonNegative(), None),
    "elastic net": (ca.Unconstrained(), lambda w: 0.02 * cp.norm1(w) + 0.1 * cp.sum_squares(w)),
    "smooth": (ca.Simplex(), lambda w: cp.quad_form(w, 0.1 * np.eye(M) + 0.05)),
}


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_a_batch_proves_what_single_fits_find(family, shape, intercept, singles):
    (F, Y, loss, W), (constraint, penalty) = problem(family), SHAPES[shape]
    options = {"intercept": intercept, "penalty": penalty, "scale": "link"}
    many = ca.Model(F, Y[0], loss, constraint, **options).solve_many(Y, W)
    assert not singles
    agree(
        many,
        [ca.Model(F, y, loss, constraint, sample_weight=w, **options) for y, w in zip(Y, W, strict=True)],
    )


CURVED = {
    "2-ball": (ca.Ball(2, 0.5), None),
    "1.5-ball": (ca.Ball(1.5, 0.5), None),
    "groups": (ca.GroupBall(np.arange(M) // 2, 0.5), None),
    "entropy": (ca.KLBall(None, 0.3), None),
    "ordered": (lambda w: [cp.diff(w) <= 0, cp.sum(w) == 1], None),
    "fused": (ca.Unconstrained(), lambda w: 0.03 * cp.tv(w) + 0.1 * cp.sum_squares(w)),
}


@pytest.mark.parametrize("shape", CURVED)
@pytest.mark.parametrize(("family", "intercept"), [("gaussian", False), ("bernoulli", True)])
def test_any_set_is_solved_as_a_batch(family, intercept, shape, singles):
    (F, Y, loss, W), (constraint, penalty) = problem(family), CURVED[shape]
    options = {"intercept": intercept, "penalty": penalty, "scale": "link"}
    many = ca.Model(F, Y[0], loss, constraint, **options).solve_many(Y, W)
    assert len(singles) <= 1
    pairs = zip(Y, W, strict=True)
    agree(many, [ca.Model(F, y, loss, constraint, sample_weight=w, **options) for y, w in pairs], 2e-5)


def test_an_interior_point_that_stops_early_earns_no_proof(monkeypatch, singles):
    F, Y, _, W = problem("gaussian")
    monkeypatch.setattr("cvxagg.routes.batch._MARGIN", 1e3)
    ca.Model(F, Y[0], constraint=ca.Ball(2, 0.5)).solve_many(Y, W)
    assert len(singles) == K


@pytest.mark.parametrize("family", ["poisson", "binomial", "gamma", "tweedie", "huber", "absolute"])
def test_other_losses_with_offsets_and_the_model_s_own_weights(family):
    F, Y, loss, W = problem(family)
    options = {"offset": -np.linspace(0, 0.3, N), "scale": "link"}
    model = ca.Model(F, Y[0], loss, sample_weight=W[0], **options)
    agree(model.solve_many(y=Y), [ca.Model(F, y, loss, sample_weight=W[0], **options) for y in Y], 1e-4)
    agree(
        model.solve_many(sample_weight=W),
        [ca.Model(F, Y[0], loss, sample_weight=w, **options) for w in W],
        1e-4,
    )


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_against_scipy(form):
    F, Y, _, W = problem("gaussian")
    found = ca.Model(form(F), Y[0], constraint=ca.NonNegative()).solve_many(Y, W).weights
    expected = [nnls(F * np.sqrt(w)[:, None], y * np.sqrt(w))[0] for y, w in zip(Y, W, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-10)
    np.testing.assert_array_equal(found == 0, np.equal(expected, 0))


@pytest.mark.parametrize(("level", "unit"), [(1e6, 1.0), (0.0, 1e-30), (3e9, 1e9)])
def test_levels_and_units_change_nothing(level, unit):
    F, Y, _, W = problem("gaussian")
    plain = ca.Model(F, Y[0]).solve_many(Y, W).weights
    moved = ca.Model(level + unit * F, level + unit * Y[0]).solve_many(level + unit * Y, W * 1e-200)
    np.testing.assert_allclose(moved.weights, plain, atol=1e-6)
    moved = ca.Model(level + unit * F, level + unit * Y[0]).solve_many(level + unit * Y, W)
    np.testing.assert_allclose(moved.weights, plain, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_long_stack_pivots_to_the_same_answers(shape, singles):
    F, Y, _, _ = problem("gaussian")
    model = ca.Model(F, Y[0], constraint=SHAPES[shape][0], penalty=SHAPES[shape][1])
    Y = np.random.default_rng(1).normal(Y[0], 3, (300, N))
    short = np.vstack([model.solve_many(part).weights for part in np.split(Y, 10)])
    long = model.solve_many(Y).weights
    np.testing.assert_allclose(long, short, atol=1e-10)
    assert np.array_equal(long == 0, short == 0) and not singles


def test_a_penalty_that_comes_from_the_responses_is_made_anew():
    F, Y, _, W = problem("gaussian")
    found = ca.q_aggregate(F, Y[0]).model.solve_many(Y, W).weights
    expected = [ca.q_aggregate(F, y, sample_weight=w).weights for y, w in zip(Y, W, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_a_wrong_step_earns_no_proof(monkeypatch, singles):
    F, Y, _, W = problem("gaussian")
    model = ca.Model(F, Y[0])
    expected = model.solve_many(Y, W).weights
    monkeypatch.setattr("cvxagg.routes.batch.pivot", lambda *args: np.full(args[3].shape, 1 / M))
    np.testing.assert_allclose(model.solve_many(Y, W).weights, expected, atol=1e-9)
    assert len(singles) == K


def test_a_separated_sample_is_named_or_passed_over():
    F, Y, _, _ = problem("bernoulli")
    Y[2] = F[:, 0] > 0
    model = ca.Model(F, Y[0], "bernoulli", ca.Unconstrained())
    with pytest.raises(ca.NoOptimumError, match="fit 2"):
        model.solve_many(Y)
    many = model.solve_many(Y, errors="nan")
    assert many.solved.tolist() == [k != 2 for k in range(K)]
    assert np.isnan(many.weights[2]).all()


def test_twins_labels_and_dropped_rows_are_read_as_in_one_fit():
    F, Y, _, W = problem("bernoulli")
    F[3, 0], labels = np.nan, np.where(Y == 1, "yes", "no")
    for table in F, np.column_stack([F, F[:, 0]]):
        many = ca.Model(table, labels[0], "bernoulli", missing="drop").solve_many(labels, W)
        pairs = zip(Y, W, strict=True)
        agree(many, [ca.Model(table, y, "bernoulli", sample_weight=w, missing="drop") for y, w in pairs])


def test_bad_input_names_the_fit():
    F, Y, _, W = problem("bernoulli")
    model, fourth = ca.Model(F, Y[0], "bernoulli"), (np.arange(K) == 4)[:, None]
    for given, message in [
        ({}, "needs y or sample_weight"),
        ({"y": Y[0]}, "a row of 120 entries"),
        ({"y": Y.T}, "transpose"),
        ({"y": Y, "sample_weight": W[1:]}, "y has 6 rows"),
        ({"y": Y + 2 * fourth}, "fit 4.*0 or 1"),
        ({"y": np.where(fourth, np.nan, Y)}, "fit 4.*NaN"),
        ({"sample_weight": W - fourth}, "fit 4.*negative"),
        ({"sample_weight": W * ~fourth}, "fit 4.*zero on every row"),
        ({"sample_weight": np.where(fourth, np.inf, W)}, "fit 4.*infinite"),
        ({"y": Y, "errors": "skip"}, "errors must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.solve_many(**given)


def test_memory_does_not_grow_with_the_rows_times_the_squared_columns():
    rng = np.random.default_rng(0)
    F, W = rng.normal(size=(20_000, 40)), rng.exponential(size=(3, 20_000))
    model = ca.Model(F, F[:, 0] + rng.normal(size=len(F)))
    tracemalloc.start()
    many = model.solve_many(sample_weight=W)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * F.nbytes
    agree(many, [ca.Model(F, model.y, sample_weight=w) for w in W])
