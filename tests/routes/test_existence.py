"""Problems with no optimum or no feasible point, their near neighbours, and sets that are not convex."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit

import cvxagg as ca

X = np.array([-3.0, -2, -1, 1, 2, 3])
FREE = ca.Unconstrained()


def test_separation_names_the_column_and_suggests_a_ball(aggregate):
    with pytest.raises(ca.NoOptimumError, match=r"'dose'.*Ball"):
        aggregate(pd.DataFrame({"dose": X}), X > 0, "bernoulli", FREE)


@pytest.mark.parametrize("constraint", [ca.Ball(2, 100), ca.Box(-100, 100), lambda w: [cp.abs(w) <= 100]])
def test_separated_data_go_to_the_edge_of_a_bounded_set(aggregate, constraint):
    assert aggregate(X, X > 0, "bernoulli", constraint).weights == pytest.approx([100], rel=1e-7)


def test_a_set_that_blocks_the_escape_has_an_optimum(aggregate):
    assert aggregate(X, X > 0, "bernoulli", lambda w: [w <= 2]).weights == pytest.approx([2])
    with pytest.raises(ca.NoOptimumError):
        aggregate(X, X > 0, "bernoulli", lambda w: [w >= 2])


def test_quasi_separation(aggregate):
    with pytest.raises(ca.NoOptimumError):
        aggregate([*X, 0, 0], [*(X > 0), 0, 1], "bernoulli", FREE, intercept=True)


@pytest.mark.parametrize("overlap", [1e-3, 1e-7])
def test_the_slightest_overlap_gives_an_optimum(aggregate, overlap):
    margins = np.append(np.abs(X), -overlap)
    expected = brentq(lambda w: margins @ expit(-w * margins), 0, 50)
    fit = aggregate([*X, -overlap], [*(X > 0), 1], "bernoulli", FREE)
    assert fit.weights == pytest.approx([expected], rel=1e-5)


def test_large_weights_are_no_sign_of_separation(aggregate):
    fit = aggregate(np.full(4, 1e-9), [1, 1, 1, 0], "bernoulli", FREE)
    assert fit.weights == pytest.approx([1e9 * np.log(3)], rel=1e-7)


def test_a_row_of_weight_zero_does_not_prevent_separation(aggregate):
    with pytest.raises(ca.NoOptimumError):
        aggregate([*X, -5], [*(X > 0), 1], "bernoulli", FREE, sample_weight=[1] * 6 + [0])


@pytest.mark.parametrize("family", ["poisson", ca.NegativeBinomial(2), ca.Binomial(9)], ids=str)
def test_a_group_of_zero_counts(aggregate, family):
    F = pd.DataFrame({"age": [1, 2, 3, 1, 2, 3], "rural": [0, 0, 0, 0, 1, 1]})
    with pytest.raises(ca.NoOptimumError, match="column 'rural'"):
        aggregate(F, [3, 1, 4, 2, 0, 0], family, FREE, intercept=True)


def test_an_intercept_escapes_any_set_if_all_responses_are_zero(aggregate):
    with pytest.raises(ca.NoOptimumError, match="intercept"):
        aggregate(X, np.zeros(6), "poisson", ca.Ball(2, 1), intercept=True)


def test_a_known_design_objective_can_be_unbounded_without_separation(aggregate):
    F, y = [1.0, 1, 1, 1], [1, 1, 1, 0]
    with pytest.raises(ca.NoOptimumError):
        aggregate(F, y, "bernoulli", FREE, population=[[0.5]])
    # The score equation is 2·expit(2w) = 3/4.
    assert aggregate(F, y, "bernoulli", FREE, population=[[2.0]]).weights == pytest.approx([np.log(0.6) / 2])


def test_a_penalty_restores_the_optimum(aggregate):
    expected = brentq(lambda w: np.mean(np.abs(X) * expit(-w * np.abs(X))) - 1e-4, 0, 50)
    fit = aggregate(X, X > 0, "bernoulli", FREE, penalty=lambda w: 1e-4 * cp.norm1(w))
    assert fit.weights == pytest.approx([expected], rel=1e-6)


@pytest.mark.parametrize(
    "curved",
    [
        lambda w: [cp.square(w[1]) <= w[0]],
        lambda w: [cp.exp(w[1]) <= w[0]],
        lambda w: [cp.inv_pos(w[0]) <= w[1]],
    ],
    ids=["parabola", "exponential", "hyperbola"],
)
def test_runaway_weights_in_a_curved_set_are_never_returned(aggregate, curved):
    with pytest.raises((ca.NoOptimumError, ca.ConvergenceError)):
        aggregate(np.column_stack([X, [1, -1, 1, 1, -1, 1]]), X > 0, "bernoulli", curved)


@pytest.mark.parametrize(
    "empty",
    [
        ca.Simplex() & ca.Box(0, 0.3333),
        ca.Simplex() & ca.Ball(2, 0.577),
        lambda w: [w[0] >= 1e-3, w[0] <= 0],
        lambda w: [cp.sum(w) == 1, cp.sum(w) == 2],
        lambda w: [cp.sum(w) == 1, cp.sum(cp.entr(w)) >= 1.1],
    ],
)
def test_an_empty_set(aggregate, rng, empty):
    with pytest.raises(ca.InfeasibleError):
        aggregate(rng.normal(size=(20, 3)), rng.poisson(2, 20), "poisson", empty)


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian", ca.NegativeBinomial(2)], ids=str)
@pytest.mark.parametrize("rows", [[[-1, -2], [1, 2]], [[-1, -2], [0, 0]], [[1, -1], [-1, 1]]], ids=str)
def test_a_set_that_never_meets_the_domain(aggregate, family, rows):
    with pytest.raises(ca.InfeasibleError, match="θ < 0"):
        aggregate(rows, [1, 2], family, scale="link")


def test_a_sliver_of_the_set_inside_the_domain_is_found(aggregate):
    fit = aggregate([[0.9999, -1.0001], [-1.0001, 0.9999]], [1, 1], "gamma", scale="link")
    assert_allclose(fit.weights, [0.5, 0.5], atol=1e-9)


@pytest.mark.parametrize(
    "second",
    [
        lambda w: cp.norm2(w) >= 1,
        lambda w: cp.sum_squares(w) == 1,
        lambda w: cp.FiniteSet(w, [0, 0.5, 1]),
        lambda w: w <= cp.Variable(2, boolean=True),
        lambda w: w == cp.Variable(2, integer=True),
    ],
)
def test_a_set_that_is_not_convex_is_refused_by_name(second):
    with pytest.raises(ValueError, match=r"constraint 1 .*\bw\b.*not convex"):
        ca.aggregate(np.eye(2), [1, 2], constraint=lambda w: [w >= 0, second(w)])


@pytest.fixture
def group_of_ones(rng):
    """The last column marks ten rows whose responses are all 1."""
    F = np.column_stack([rng.normal(size=(120, 2)), np.arange(120) < 10])
    return F, (rng.random(120) < 0.5) | (np.arange(120) < 10)


def test_quasi_separated_weights_reach_the_boundary_of_a_round_ball(group_of_ones):
    fit = ca.aggregate(*group_of_ones, "bernoulli", ca.Ball(2, 60))
    assert np.linalg.norm(fit.weights) == pytest.approx(60)


def test_weights_that_run_away_along_a_parabola_are_not_returned(group_of_ones):
    # The set holds no ray along which the third weight grows, and still puts no limit on it.
    F, y = group_of_ones
    with pytest.raises((ca.NoOptimumError, ca.ConvergenceError)):
        ca.aggregate(np.column_stack([F, np.zeros(120)]), y, "bernoulli", lambda w: [cp.square(w[2]) <= w[3]])
