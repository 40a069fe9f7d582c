"""What a fit shows and keeps, and the textbook problem that a model hands out."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cvxagg as ca
from tests.cases import CASES, SETS, by_hand

NAMES = ["forest", "[bold]<b>", "ridge", "tree"]
CASE = CASES["poisson"]
F, Y = CASE.data()


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_summary_gives_weights_and_deviances_by_name(library):
    fit = ca.aggregate(library.DataFrame(dict(zip(NAMES, F.T, strict=True))), library.Series(Y), "poisson")
    summary, (weights, _, objective) = fit.summary(), by_hand(CASE, F, Y, SETS["simplex"][1])
    own = [2 * CASE.half_deviance(column, Y).mean() for column in F.T]
    assert summary["column"] == [*NAMES, "(aggregate)"]
    assert_allclose(summary["weight"][:4], weights, atol=1e-4)
    assert_allclose(summary["mean deviance"], [*own, 2 * objective], rtol=1e-7)
    assert all(text in summary for text in (*NAMES, "gap", "a proof", "newton", fit.solver, " ms"))
    assert "[bold]&lt;b&gt;" in summary._repr_html_()


def test_plot_draws_each_weight_by_name():
    fit = ca.aggregate(pd.DataFrame(F, columns=["a", "b", "c", "d"]), Y, "poisson")
    axes = fit.plot().axes[0]
    assert_allclose(sorted(bar.get_width() for bar in axes.patches), sorted(fit.weights))
    assert {*"abcd"} <= {label.get_text() for label in axes.get_yticklabels()}


def test_the_gap_is_a_proof_on_bounded_and_unbounded_sets():
    assert ca.aggregate(F, Y, "poisson", SETS["auxiliary"][0]).proof
    free = ca.aggregate(F, Y, "poisson", ca.Unconstrained())
    assert free.proof and "a proof" in free.summary()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_predictions_are_means(case):
    (F, y), new, offset = case.data(), case.data(n=5, seed=9)[0], -np.arange(5) / 5
    fit = ca.aggregate(F, y, case.family, offset=np.full(40, -0.1))
    assert_allclose(fit.predict(new, offset), case.mean(new @ fit.weights + offset) / case.draws)
    assert fit.deviance(F, y, -0.1).mean() == pytest.approx(2 * fit.objective)
    with pytest.raises(ValueError, match="offset"):
        fit.predict(new)


@pytest.mark.parametrize("method", ["newton", "conic"])
@pytest.mark.parametrize(
    "options",
    [{}, {"constraint": lambda w: [w >= 0]}, {"penalty": lambda w: cp.norm2(w)}, {"constraint": ca.KLBall()}],
    ids=["default", "own set", "penalty", "solver's set"],
)
def test_fits_pickle_without_their_data(options, method):
    fit = ca.aggregate(F, Y, "poisson", method=method, **options)
    stored = pickle.dumps(fit)
    restored = pickle.loads(stored)
    assert_array_equal(restored.predict(F), fit.predict(F))
    assert repr(restored.summary()) == repr(fit.summary())
    assert b"cvxpy" not in stored and F.tobytes() not in stored


def test_a_convergence_error_pickles_with_its_fit():
    with pytest.raises(ca.ConvergenceError, match="Raise or remove that limit") as caught:
        ca.aggregate(F, Y, "poisson", method="conic", solver_options={"max_iter": 2})
    assert pickle.loads(pickle.dumps(caught.value)).fit.converged is False


def test_the_textbook_problem_can_be_changed_and_solved_alone():
    problem, w = ca.Model(F, Y, "poisson", intercept=True).to_cvxpy()
    assert problem.is_dcp() and set(problem.var_dict) == {"w", "intercept"} and "exp" in str(problem)
    changed = cp.Problem(problem.objective, [*problem.constraints, w <= 0.3])
    weights, intercept, objective = by_hand(CASE, F, Y, SETS["capped"][1], intercept=True)
    assert changed.solve("CLARABEL") == pytest.approx(objective, abs=1e-7)
    assert_allclose([*w.value, changed.var_dict["intercept"].value], [*weights, intercept], atol=5e-4)


def test_check_judges_other_weights():
    even, best = np.full(4, 0.25), by_hand(CASE, F, Y, SETS["simplex"][1])[2]
    model, objective = ca.Model(F, Y, "poisson"), CASE.half_deviance(F @ even, Y).mean()
    check = model.check(even)
    assert (check.objective, check.gap, check.violation) == pytest.approx(
        (objective, objective - best, 0), abs=1e-7
    )
    assert model.check(even + 0.1).violation == pytest.approx(0.1)


def test_derived_models_and_warm_starts_give_the_fresh_fit():
    model, ball = ca.Model(F, Y, "poisson"), ca.Ball(2, 0.4)
    first = model.solve()
    warm = model.with_constraint(ball).solve(start=first)
    assert_allclose(warm.weights, by_hand(CASE, F, Y, SETS["l2"][1])[0], atol=1e-4)
    other = model.with_responses(Y[::-1]).solve(start=warm)
    assert_allclose(other.weights, by_hand(CASE, F, Y[::-1], SETS["simplex"][1])[0], atol=1e-4)
    assert_array_equal(model.solve().weights, first.weights)


def test_a_parameter_in_a_set_is_read_at_each_solve():
    cap = cp.Parameter(value=0.2)
    model = ca.Model([1, 2], [1, 2], constraint=lambda w: [w <= cap])
    assert model.solve().weights == pytest.approx([0.2])
    cap.value = 0.7
    assert model.solve().weights == pytest.approx([0.7])
