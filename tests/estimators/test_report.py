"""The report scores each blend on rows that did not choose it."""

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeRegressor

import cvxagg as ca

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
y = X[:, 0] + np.abs(X[:, 1]) + rng.normal(0, 0.3, 120)
MACHINES = [("ridge", Ridge()), ("tree", DecisionTreeRegressor(max_depth=3, random_state=0))]


@pytest.mark.parametrize("cv", [KFold(4), TimeSeriesSplit(4)])
def test_figures_agree_with_a_cross_validation_by_hand(cv):
    stack = ca.StackRegressor(MACHINES, constraint=ca.Unconstrained(), cv=cv).fit(X, y)
    F = np.full((120, 2), np.nan)
    F[stack.oof_rows_] = stack.oof_predictions_
    errors = []
    for train, test in cv.split(X):
        if len(train := train[~np.isnan(F[train, 0])]):
            best = np.argmin(np.mean((F[train] - y[train, None]) ** 2, axis=0))
            blends = np.column_stack(
                [np.eye(2), np.eye(2)[best], [0.5, 0.5], np.linalg.lstsq(F[train], y[train])[0]]
            )
            errors.append((F[test] @ blends - y[test, None]) ** 2)
    errors, report = np.vstack(errors), stack.report()
    assert report.names == ("ridge", "tree", "best single", "equal weights", "aggregate")
    assert report.loss == pytest.approx(errors.mean(axis=0))
    chance = 0.3 if isinstance(cv, TimeSeriesSplit) else 1e-6  # A series' errors add up its autocovariances.
    assert report.standard_error == pytest.approx(stats.sem(errors), chance)
    assert report.difference_error[:-1] == pytest.approx(stats.sem(errors[:, :-1] - errors[:, -1:]), chance)
    assert ("near in the table" in repr(report)) == isinstance(cv, TimeSeriesSplit)


@pytest.mark.parametrize("cv", [None, "halves"])
def test_an_aggregate_that_overfits_is_seen_to(cv):
    noise = np.random.default_rng(1).normal(size=(60, 21))
    columns = [
        (f"x{j}", FrozenEstimator(LinearRegression().fit(np.eye(21), np.eye(21)[j]))) for j in range(20)
    ]
    stack = ca.StackRegressor(columns, constraint=ca.Unconstrained(), cv=cv).fit(
        noise * (np.arange(21) < 20), noise[:, 20]
    )
    report = stack.report()
    assert 2 * stack.fit_.objective < report["equal weights"] < report["aggregate"]


def test_copies_of_a_row_in_one_group_do_not_shrink_the_errors():
    frozen = [(name, FrozenEstimator(type(model)().fit(X + 0.3, y))) for name, model in MACHINES]
    rows = np.repeat(np.arange(120), 4)
    once = ca.StackRegressor(frozen).fit(X, y).report()
    copies = ca.StackRegressor(frozen).fit(X[rows], y[rows], groups=rows).report()
    assert copies.standard_error[:2] == pytest.approx(once.standard_error[:2])


def test_test_rows_are_scored_as_scikit_learn_scores_them():
    counts, weight = np.random.default_rng(2).poisson(np.exp(y / 2)), np.resize([1, 2, 0], 40)
    stack = ca.StackRegressor(MACHINES, "poisson").fit(X[:80], counts[:80])
    report = stack.report(X[80:], counts[80:], sample_weight=weight)
    assert report["aggregate"] == pytest.approx(
        mean_poisson_deviance(counts[80:], stack.predict(X[80:]), sample_weight=weight)
    )
    flowers, species = load_iris(return_X_y=True)
    stack = ca.StackClassifier([("logit", LogisticRegression(C=0.1)), ("bayes", GaussianNB())]).fit(
        flowers[::2], species[::2]
    )
    report = stack.report(flowers[1::2], species[1::2])
    assert report["aggregate"] == pytest.approx(log_loss(species[1::2], stack.predict_proba(flowers[1::2])))
    assert report["logit"] == pytest.approx(
        log_loss(species[1::2], stack.estimators_[0].predict_proba(flowers[1::2]))
    )


def test_the_table_and_the_plot_show_names_as_text():
    report = ca.StackRegressor([("<b>$x^$", Ridge()), MACHINES[1]]).fit(X, y).report()
    assert report.summary()["loss"] == pytest.approx(report.loss, rel=1e-4)
    assert "<b>$x^$" in repr(report)
    assert "&lt;b&gt;$x^$" in report._repr_html_()
    figure = report.plot()
    figure.canvas.draw()
    assert figure.axes[0].get_yticklabels()[-1].get_text() == "aggregate"
