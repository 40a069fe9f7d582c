"""Starting a fit, watching it, and stopping it."""

import pickle
import time

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxagg as ca

SETS = [ca.Simplex(), ca.Unconstrained(), lambda w: [cp.norm(w) <= 1, cp.diff(w) <= 0]]


@pytest.fixture(params=SETS, ids=["simplex", "unconstrained", "general"])
def model(request, rng):
    F = rng.normal(size=(200, 4))
    return ca.Model(
        F, F @ [2, 1, 0.5, -1] + rng.logistic(size=200) > 0, "bernoulli", request.param, intercept=True
    )


def test_the_callback_sees_the_history_as_it_happens(model):
    seen = []
    fit = model.solve(callback=seen.append)
    assert len(seen) > 2 and seen == list(fit.history)
    assert np.all(np.diff([event.seconds for event in seen]) >= 0)


def test_each_iterate_brackets_the_optimum(model):
    optimum = model.to_cvxpy()[0].solve("CLARABEL")
    events = [event for event in model.solve().history if event.weights is not None]
    for event in events:
        assert event.objective == pytest.approx(model.objective(event.weights, event.intercept))
        assert event.bound <= optimum + 1e-8
    assert events[-1].bound == pytest.approx(optimum, abs=1e-7)


def test_a_bound_from_any_start_is_exact_for_least_squares(rng):
    F, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    first = ca.Model(F, y, "gaussian", ca.Unconstrained()).solve(start=[3, -2, 1]).history[0]
    assert_allclose(first.weights, [3, -2, 1])
    assert first.bound == pytest.approx(np.linalg.lstsq(F, y)[1][0] / 100, rel=1e-9)


def test_a_pickled_history_keeps_its_weights_but_not_the_rows(model):
    fit = model.solve()
    event = pickle.loads(pickle.dumps(fit)).history[0]
    assert np.array_equal(event.weights, fit.history[0].weights) and event.bound is None


@pytest.mark.parametrize(
    "watch, message",
    [
        ({"callback": lambda event: True}, "callback"),
        ({"time_limit": 0}, "time_limit"),
        ({"time_limit": 0.01, "callback": lambda event: time.sleep(0.02)}, "time_limit"),
    ],
)
def test_a_stopped_fit_never_looks_converged(model, watch, message):
    with pytest.raises(ca.ConvergenceError, match=message) as caught:
        model.solve(**watch)
    stopped = caught.value.fit
    assert not stopped.converged and stopped.objective - stopped.gap <= model.solve().objective + 1e-12


@pytest.mark.parametrize("family, size", [("gaussian", 4), ("absolute", 300), ("gaussian", 300)])
@pytest.mark.parametrize("method", ["auto", "conic"])
def test_every_route_heeds_the_time_limit(rng, family, size, method):
    with pytest.raises(ca.ConvergenceError, match="time_limit"):
        ca.Model(rng.normal(size=(20, size)), 5 * rng.normal(size=20), family).solve(method, time_limit=0)


@pytest.mark.parametrize("start", [[0, 0, 0, 0], [1, 0, 0, 0], [-40, 90, 3, 0.5]])
def test_the_start_changes_no_answer(model, start):
    assert_allclose(model.solve(start=start).weights, model.solve().weights, atol=1e-6)


@pytest.mark.parametrize("options", [{"start": [1, 0]}, {"start": [np.nan, 0, 0, 1]}, {"time_limit": -1}])
def test_unusable_starts_and_limits_are_named(model, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        model.solve(**options)


@pytest.mark.parametrize("seed", range(3))
def test_a_bound_from_far_away_allows_for_its_rounding(seed):
    table = np.random.default_rng(seed).normal(size=(50, 4)) + 1e4
    model = ca.Model(table[:, 1:], table[:, 0], "gaussian", ca.Unconstrained(), intercept=True)
    fit = model.solve(start=[90, 90, 90])
    assert fit.history[0].bound <= fit.objective
