"""Sets that name columns, and sets that are written on the rows."""

import json
import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cvxagg as ca
from cvxagg.cli import main

rng = np.random.default_rng(0)
group = rng.random(120) < 0.4
F = rng.normal(size=(120, 4)) + np.outer(group, [1, 0, 0.5, 0])
y = F @ [0.7, 0.3, 0, 0] + 0.5 + 0.3 * rng.normal(size=120)
NAMES = ["ridge", "forest", "boosting", "knn"]
frame = pd.DataFrame(F, columns=NAMES)


def by_hand(constraints, rows=slice(None), intercept=False, loss=lambda r: cp.square(r) / 2):
    w, b = cp.Variable(4), cp.Variable() if intercept else cp.Constant(0)
    theta = F[rows] @ w + b
    problem = cp.Problem(cp.Minimize(cp.mean(loss(theta - y[rows]))), constraints(w, b, theta))
    return problem.solve("CLARABEL")


def test_names_index_w_and_keep_the_fast_method():
    named = ca.aggregate(
        frame, y, constraint=lambda w: [w >= 0, w["knn"] >= 0.2, cp.sum(w[["ridge", "forest"]]) <= 0.5]
    )
    right = by_hand(lambda w, *_: [w >= 0, w[3] >= 0.2, w[0] + w[1] <= 0.5])
    assert named.objective == pytest.approx(right, rel=1e-7)
    assert named.solver == ca.aggregate(F, y).solver != "CLARABEL"


def test_names_reach_classes_penalties_algebra_and_paths():
    class Capped(ca.ConvexSet):
        def constraints(self, w):
            return [w["ridge"] <= 0.1]

    cap = cp.Parameter(value=0.1)
    model = ca.Model(frame, y, constraint=lambda w: [w[frame.columns[:1]] <= cap])
    right = by_hand(lambda w, *_: [w[0] <= 0.1])
    for fit in (
        ca.aggregate(frame, y, constraint=Capped()),
        ca.aggregate(frame, y, constraint=ca.Box(None, {"ridge": 0.1})),
        ca.aggregate(frame, y, constraint=0.5 * ca.Box(None, {"ridge": 0.2})),
        ca.aggregate(frame, y, constraint=lambda w, names: w[names.index("ridge")] <= 0.1),
        ca.aggregate(
            frame, y, "gaussian", ca.Unconstrained(), penalty=lambda w: 9 * cp.pos(w["ridge"] - 0.1)
        ),
        ca.path(model, [0.3, 0.1], cap)[1],
        ca.LikelihoodRegressor(ca.Box(None, {"ridge": 0.1}), fit_intercept=False).fit(frame, y).fit_,
    ):
        assert fit.objective == pytest.approx(right, rel=1e-7)


def test_ordered_takes_chosen_columns():
    right = by_hand(lambda w, *_: [w[3] >= w[1], w[1] >= w[0]])
    for shape in ca.Ordered(columns=["knn", "forest", "ridge"]), ca.Ordered([3, 1, 0]):
        assert ca.aggregate(frame, y, constraint=shape).objective == pytest.approx(right, rel=1e-7)


@pytest.mark.parametrize(
    "shape", [lambda w: w["lasso"] <= 1, ca.Box(0, {"lasso": 1}), ca.Ordered(["lasso", 0])]
)
def test_an_unknown_name_is_refused(shape):
    with pytest.raises(ValueError, match=r"'lasso'.*'ridge', 'forest'"):
        ca.Model(frame, y, constraint=shape)
    with pytest.raises(ValueError, match="no names"):
        ca.Model(F, y, constraint=shape)


def test_other_parameters_keep_their_defaults():
    fit = ca.aggregate(F, y, constraint=lambda w, cap=0.5, data=0.2: [w <= cap, w[1] <= data])
    assert_allclose(fit.weights[:2], [0.5, 0.2])
    with pytest.raises(ValueError, match=r"'d'.*`data`"):
        ca.Model(F, y, constraint=lambda w, d: [d.theta >= 0])


def fair(w, data):
    inside = data.rows["group"]
    return [cp.mean(data.theta[inside]) - cp.mean(data.theta[~inside]) <= 0.2]


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("intercept", [False, True])
def test_a_set_on_the_data_is_rebuilt_on_the_rows_taken(table, intercept):
    model = ca.Model(F, y, constraint=fair, intercept=intercept, rows=table({"group": group}))
    some = np.arange(110, 30, -1)
    a = group[some]
    right = by_hand(lambda w, b, t: [cp.mean(t[a]) - cp.mean(t[~a]) <= 0.2], some, intercept)
    assert model.take(some).solve().objective == pytest.approx(right, rel=1e-7)
    weighed = model.solve_many(sample_weight=[np.isin(np.arange(120), some) * 1.0])
    assert weighed.objectives[0] == pytest.approx(right, rel=1e-7)


@pytest.mark.parametrize(
    ("family", "loss", "method"),
    [
        ("gaussian", lambda r: cp.square(r) / 2, "auto"),
        ("gaussian", lambda r: cp.square(r) / 2, "conic"),
        (ca.Quantile(0.5), lambda r: cp.abs(r) / 2, "auto"),
    ],
)
def test_a_set_can_hold_the_intercept(family, loss, method):
    def limits(w, b, theta):
        return [w >= 0, theta <= 1.5, b + w[0] <= 0.4]

    model = ca.Model(F, y, family, lambda w, data: limits(w, data.intercept, data.theta), intercept=True)
    fit, right = model.solve(method), by_hand(limits, intercept=True, loss=loss)
    assert fit.proof and fit.objective == pytest.approx(right, rel=1e-7)
    assert model.to_cvxpy()[0].solve("CLARABEL") == pytest.approx(right, rel=1e-7)
    assert model.objective(fit.weights, fit.intercept) == pytest.approx(right, rel=1e-7)
    assert model.check(fit.weights, fit.intercept).violation < 1e-7 < model.check(fit.weights, 9).violation
    last = [event for event in fit.history if event.weights is not None][-1]
    assert_allclose([*last.weights, last.intercept], [*fit.weights, fit.intercept], atol=1e-6)


def test_a_penalty_can_hold_the_intercept():
    def ridge(w, data):
        return (cp.sum_squares(w) + cp.square(data.intercept)) / 2

    fit = ca.aggregate(F, y, "gaussian", ca.Unconstrained(), intercept=True, penalty=ridge)
    right = Ridge(120, fit_intercept=False).fit(np.column_stack([F, np.ones(120)]), y).coef_
    assert_allclose([*fit.weights, fit.intercept], right, atol=1e-9)
    assert fit.model.objective(fit.weights, fit.intercept) == pytest.approx(fit.objective)


def test_other_responses_rebuild_the_set():
    model = ca.Model(F, y, constraint=lambda w, data: cp.mean(data.theta) == data.y.mean())
    many = model.solve_many(y=[y + 1, y - 1]).weights
    assert_allclose((F @ many.T).mean(axis=0), y.mean() + np.array([1, -1]))
    assert (F @ model.with_responses(2 * y).solve().weights).mean() == pytest.approx(2 * y.mean())


def test_a_set_on_the_data_does_not_win_on_noise():
    X, noise = rng.normal(size=(60, 40)), rng.normal(size=60)
    dantzig = lambda w, data: cp.norm_inf(data.F.T @ (data.y - data.theta)) <= 0.02 * len(data.y)  # noqa: E731
    found = ca.workbench.compare(X, noise, "gaussian", {"dantzig": dantzig, "l1": ca.Ball(1, 0.1)}, cv=3)
    assert found.best == "l1" and found.deviance[0] > noise.var()
    assert found.bounds[0].value == np.inf


@pytest.mark.parametrize("leaky", [lambda w: cp.norm2(y - F @ w) <= 99, ca.Polytope(F, 9.0)])
def test_every_kind_of_fold_refuses_a_set_that_holds_all_the_rows(leaky):
    model = ca.Model(F, y, constraint=ca.Ball() & leaky)
    fit = model.solve()
    for fold in (
        fit.report,
        lambda: ca.cross_validate_path(model, [1.0]),
        lambda: ca.workbench.compare(F, y, "gaussian", [leaky]),
        lambda: cross_val_score(ca.LikelihoodRegressor(leaky), F, y, error_score="raise"),
    ):
        with pytest.raises(ValueError, match=r"holds [yF] itself.*data"):
            fold()


def test_a_path_with_a_fast_method_rebuilds_or_refuses_too():
    def curve(penalty):
        model = ca.Model(F, y, constraint=ca.Ball(), penalty=penalty)
        return ca.cross_validate_path(model, [0.2, 0.4, 0.6], cv=[(np.arange(80), np.arange(80, 120))])

    found = curve(lambda w, data: data.y @ data.theta / 400)
    assert_allclose(found.deviance, curve(lambda w: y[:80] @ F[:80] / 400 @ w).deviance)
    with pytest.raises(ValueError, match="itself"):
        curve(lambda w: y @ (F @ w) / 400)


def test_estimators_find_y_when_their_dictionary_is_another():
    leaky, labels = (lambda w: cp.norm2(y - cp.sum(w)) <= 99), 1.0 * (y > 1)
    stack = ca.StackRegressor([("a", LinearRegression()), ("b", Ridge())], constraint=leaky, cv=2)
    classifier = ca.LikelihoodClassifier(lambda w: cp.norm2(labels - F @ w) <= 99)
    for fold in (
        stack.fit(F, y).report,
        lambda: cross_val_score(make_pipeline(StandardScaler(), classifier), F, labels, error_score="raise"),
    ):
        with pytest.raises(ValueError, match="holds y itself"):
            fold()


def test_a_mask_on_the_columns_is_not_taken_for_labels():
    X, labels, mask = rng.normal(size=(20, 50)), np.arange(20) % 2, 1.0 * (np.arange(50) % 2)
    weights = ca.LikelihoodClassifier(lambda w: cp.abs(w) <= mask).fit(X, labels).weights_
    assert not weights[::2].any() and weights[1::2].any()


def test_rows_must_match_and_are_not_stored():
    with pytest.raises(ValueError, match="a row for each"):
        ca.Model(F, y, rows={"group": group[1:]})
    with pytest.raises(ValueError, match="align rows"):
        ca.Model(frame, y, rows=frame[::-1])
    with pytest.raises(ValueError, match="rows=frame"):
        ca.Model(F, y, constraint=fair)
    stored = pickle.dumps(ca.aggregate(frame, y, constraint=ca.Box(0, {"knn": 0.0}), rows=frame))
    assert F[5, 2].tobytes() not in stored and pickle.loads(stored).constraint == ca.Box(0, {"knn": 0.0})


def test_bounds_on_every_theta_copy_the_dictionary_once():
    X = rng.normal(size=(20_000, 60))
    ca.aggregate(X[:99], X[:99, 0], constraint=lambda w, data: data.theta <= 2)
    tracemalloc.start()
    fit = ca.aggregate(X, X[:, 0], constraint=lambda w, data: [data.theta >= -3.5, data.theta <= 3.5])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.abs(X @ fit.weights).max() == pytest.approx(3.5) and peak < 1.9 * X.nbytes


def test_the_command_line_takes_the_same_function(tmp_path):
    source = (
        "def constraint(w, data, cap=0.4):\n"
        "    return [w['ridge'] <= cap, data.theta[data.rows['kind'] == 'a'] <= 1]\n"
    )
    (tmp_path / "mine.py").write_text(source)
    table = frame.assign(y=y, kind=np.where(group, "a", "b"))
    table.to_csv(tmp_path / "table.csv", index=False)
    words = ["fit", str(tmp_path / "table.csv"), "--target", "y", "--columns", ",".join(NAMES), "--json"]
    words += ["--set", str(tmp_path / "mine.py"), "--set", 'ordered:columns=["knn","boosting"]']
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0, result.output
    right = by_hand(lambda w, b, theta: [w[0] <= 0.4, theta[group] <= 1, w[3] >= w[2]])
    assert json.loads(result.stdout)["objective"] == pytest.approx(right, rel=1e-7)
