"""Sets and frames as users really write them."""

import datetime

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cvxagg as ca


def test_infinite_bounds_in_a_set_of_your_own_are_no_bounds(aggregate):
    upper = np.array([np.inf, 0.1, np.inf])
    fit = aggregate(np.eye(3), [1, 2, -3], constraint=lambda w: [w <= upper, w >= -np.inf])
    assert_allclose(fit.weights, [1, 0.1, -3])


def test_an_impossible_infinite_bound_and_nan_are_refused():
    with pytest.raises(ca.InfeasibleError):
        ca.aggregate(np.eye(2), [1, 2], constraint=lambda w: [w >= np.array([0, np.inf])])
    with pytest.raises(ValueError, match="NaN"):
        ca.aggregate(np.eye(2), [1, 2], constraint=lambda w: [w <= np.nan])


def test_bounds_labelled_in_another_order_are_refused():
    F, caps = pd.DataFrame(np.eye(2), columns=["a", "b"]), pd.Series({"b": 1.0, "a": 0.1})
    with pytest.raises(ValueError, match="columns' order"):
        ca.aggregate(F, [1, 1], constraint=ca.Simplex() & ca.Box(0, caps))
    assert_allclose(ca.aggregate(F, [1, 1], constraint=ca.Box(0, caps.loc[F.columns])).weights, [0.1, 1])


@pytest.mark.parametrize("arguments", [("inf", 1), (1, cp.Parameter(value=0.5)), (2, None)])
def test_a_ball_takes_numbers(arguments):
    with pytest.raises(ValueError, match="must be a number"):
        ca.Ball(*arguments)


def test_a_fit_remembers_the_set_as_it_was():
    ball = ca.Ball(2, 1)
    fit = ca.aggregate(np.eye(2), [3, 4], constraint=ball & ca.NonNegative())
    ball.set_params(radius=0.1)
    assert fit.constraint.left.radius == 1


def test_polars_dates_and_lazy_frames_are_refused():
    frame = pl.DataFrame({"a": [1.0, 2.0], "day": [datetime.date(2020, 1, 1)] * 2})
    with pytest.raises(ValueError, match="'day'"):
        ca.aggregate(frame, [1, 2])
    with pytest.raises(ValueError, match="collect"):
        ca.aggregate(frame.drop("day").lazy(), [1, 2])


def test_new_binomial_rows_bring_their_own_trials():
    fit = ca.aggregate(np.ones(2), [1, 2], ca.Binomial([4, 8]), ca.Unconstrained())
    with pytest.raises(ValueError, match="trials"):
        fit.deviance(np.ones(2), [1, 2])
    y, trials = np.array([1, 2]), np.array([2, 10])
    lost = stats.binom.logpmf(y, trials, y / trials) - stats.binom.logpmf(y, trials, 0.25)
    assert_allclose(fit.deviance(np.ones(2), y, trials=trials), 2 * lost, rtol=1e-6)


def test_bandwidths_labelled_in_another_order_are_refused():
    X = pd.DataFrame({"u": [0.0, 1, 2], "v": [2.0, 0, 1]})
    with pytest.raises(ValueError, match="columns' order"):
        ca.mixcobra.combine(X, [0, 1, 2], [0, 1, 2], alpha=pd.Series({"v": 1, "u": 5}), beta=1)


@pytest.mark.parametrize("name", ["MixCobraRegressor", "CobraRegressor", "StackRegressor"])
def test_estimators_refuse_responses_with_another_index(name):
    X = pd.DataFrame({"u": np.arange(20.0)})
    with pytest.raises(ValueError, match="indexes differ"):
        getattr(ca, name)().fit(X, X["u"][::-1])


def test_constraints_on_another_variable_are_refused():
    stale = cp.Variable(2)
    with pytest.raises(ValueError, match="another variable"):
        ca.aggregate(np.eye(2), [1, 2], constraint=lambda w: [stale >= 0, cp.sum(stale) == 1])


def test_a_fit_is_not_explained_by_a_set_that_has_changed_since():
    radius = cp.Parameter(value=0.3)
    fit = ca.aggregate(np.eye(2), [1, 2], constraint=lambda w: [cp.norm1(w) <= radius])
    assert fit.explain().constraints[0].binds
    radius.value = 5
    with pytest.raises(ValueError, match="changed"):
        fit.explain()
