import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.datasets import load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import cvxagg as ca
from cvxagg.rows.stumps import StumpRows, Stumps, vote


def table(n=90, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 2)), rng.integers(3, size=n), np.ones(n)])
    return X, 1 * (rng.random(n) < expit(3 * np.sin(2 * X[:, 0]) + X[:, 2] - 1))


def every_stump(X):
    return np.column_stack([np.where(x > value, 1.0, -1) for x in X.T for value in np.unique(x)[:-1]])


@given(st.integers(0, 10_000))
def test_the_implicit_dictionary_is_the_explicit_one(seed):
    rng = np.random.default_rng(seed)
    X = rng.choice([-1.7e308, -1, 0, 5e-324, 1, np.nextafter(1, 2), 1.7e308], size=(12, 3))
    stumps, F, residuals = Stumps(X), every_stump(X), rng.normal(size=12)
    rows, w = StumpRows(stumps, residuals), rng.normal(size=F.shape[1])
    np.testing.assert_array_equal(rows.columns(np.arange(F.shape[1])).F, F)
    np.testing.assert_allclose(rows.correlate(residuals), residuals @ F, atol=1e-12)
    np.testing.assert_allclose(vote(X, stumps.features, stumps.thresholds, w), F @ w, atol=1e-12)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("loss", ["logistic", "exponential", "hinge"])
def test_the_optimum_is_over_all_stumps(loss, intercept):
    X, y = table()
    weight = np.arange(90) % 3
    found = ca.BoostingClassifier(radius=4, loss=loss, fit_intercept=intercept).fit(X, y, weight)
    model = ca.Model(every_stump(X), y, loss, ca.Ball(1, 4), intercept=intercept, sample_weight=weight)
    best = model.to_cvxpy()[0].solve("CLARABEL")
    margins = (2 * y - 1) * found.decision_function(X)
    losses = {"logistic": np.logaddexp(0, -margins), "exponential": np.exp(-margins)}
    reached = np.average(losses.get(loss, np.maximum(1 - margins, 0)), weights=weight)
    assert reached == pytest.approx(found.objective_, abs=1e-12)
    assert -1e-7 < reached - best < found.gap_ + 1e-7 < 2e-6
    assert np.abs(found.weights_).sum() <= 4 + 1e-12
    assert hasattr(found, "predict_proba") == (loss != "hinge")


def test_the_default_radius_is_cross_validated():
    X, y = table(300)
    found = ca.BoostingClassifier().fit(X, y)
    assert found.curve_.values[0] < found.radius_ == found.curve_.best < found.curve_.values[-1]
    assert found.score(*table(2000, seed=1)) > 0.8
    noise = ca.BoostingClassifier().fit(X, np.random.default_rng(0).permutation(y))
    assert noise.radius_ <= 1
    assert found.curve_.plot().get_xlabel() == "radius"


def test_the_curve_is_the_held_out_deviance():
    X, y = table(150)
    curve = ca.BoostingClassifier(radius=[2, 0.5], cv=KFold(3)).fit(X, y).curve_
    for radius, deviance in zip(curve.values, curve.deviance, strict=True):
        p = cross_val_predict(ca.BoostingClassifier(radius=radius), X, y, cv=KFold(3), method="predict_proba")
        assert deviance == pytest.approx(-2 * np.log(p[np.arange(150), y]).mean(), rel=5e-3)


def test_the_radius_search_weighs_the_rows_in_training_and_in_scoring():
    X, y = table(150)
    weight = np.where(y == 1, 6.0, 1.0) * (np.arange(150) % 7 > 0)
    curve = ca.BoostingClassifier(radius=[0.5, 2], cv=KFold(3)).fit(X, y, weight).curve_
    options = {"cv": KFold(3), "method": "predict_proba", "params": {"sample_weight": weight}}
    for radius, deviance in zip(curve.values, curve.deviance, strict=True):
        p = cross_val_predict(ca.BoostingClassifier(radius=radius), X, y, **options)[np.arange(150), y]
        assert deviance == pytest.approx(np.average(-2 * np.log(p), weights=weight), rel=1e-2)


def test_histograms_give_the_products_of_the_stumps_themselves():
    rng = np.random.default_rng(0)
    X, v, weight = rng.normal(size=(3000, 2)).round(2), rng.normal(size=3000), rng.random(3000)
    stumps = Stumps(X)
    chosen = np.sort(rng.choice(stumps.shape[1], 200, replace=False))
    rows = StumpRows(stumps, v).columns(chosen)
    F = np.where(X[:, stumps.features[chosen]] > stumps.thresholds[chosen], 1.0, -1.0)
    np.testing.assert_allclose(rows.times(v[:200]), F @ v[:200], atol=1e-10)
    np.testing.assert_allclose(rows.transpose_times(v), v @ F, atol=1e-10)
    F = np.column_stack([np.ones(3000), F])
    np.testing.assert_allclose(rows.own_gram(weight), F.T * weight @ F, atol=1e-9)


def test_histograms_change_no_fit_and_save_memory(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    y, found, peaks = X.sum(axis=1) + rng.normal(size=6000) > 0, [], []
    for call in 0, np.inf:
        monkeypatch.setattr("cvxagg.rows.stumps._CALL", call)
        tracemalloc.start()
        found.append(ca.BoostingClassifier(radius=5).fit(X, y).objective_)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert found[0] == pytest.approx(found[1], abs=1e-6)
    assert peaks[0] < 0.7 * peaks[1]


@pytest.mark.parametrize("gamma", [1, 1.5, np.inf])
def test_given_classifiers_with_any_gamma(gamma):
    (X, y), earlier = table(), table(seed=5)
    trees = [DecisionTreeClassifier(max_depth=depth, random_state=0).fit(*earlier) for depth in (1, 2, 3, 6)]
    given = [(f"depth {tree.max_depth}", FrozenEstimator(tree)) for tree in trees]
    found = ca.BoostingClassifier(given, radius=0.4, gamma=gamma, tol=1e-9).fit(X, y)
    votes = np.column_stack([2.0 * tree.predict(X) - 1 for tree in trees])
    fit = ca.aggregate(votes, y, "bernoulli", ca.Ball(gamma, 0.4), intercept=True, method="conic")
    np.testing.assert_allclose(found.predict_proba(X)[:, 1], fit.predict(votes), atol=1e-6)
    assert "depth 6" in found.summary()


@pytest.mark.parametrize("cv", [3, KFold(3)])
def test_a_classifier_that_memorises_earns_little(cv):
    X, y = table(300)
    given = [("memory", DecisionTreeClassifier()), ("line", LogisticRegression())]
    found = ca.BoostingClassifier(given, cv=cv).fit(X[:, 1:], y)
    assert abs(found.weights_[0]) < 0.4


def test_one_against_the_rest_with_names_and_pickles():
    X, y = load_iris(return_X_y=True, as_frame=True)
    labels = np.array(["a", "b", "c"])[y]
    model = pickle.loads(pickle.dumps(OneVsRestClassifier(ca.BoostingClassifier(radius=6)).fit(X, labels)))
    assert model.score(X, labels) > 0.95
    assert "petal" in model.estimators_[0].summary()


def test_constant_features_leave_the_intercept():
    found = ca.BoostingClassifier().fit(pd.DataFrame({"a": np.ones(20)}), np.arange(20) < 5)
    np.testing.assert_allclose(found.predict_proba(pd.DataFrame({"a": [3.0]})), [[0.75, 0.25]], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 2}, "every stump"),
        ({"loss": "squared"}, "loss must be"),
        ({"radius": -1}, "positive"),
        ({"radius": []}, "non-empty"),
        ({"cv": 1}, "cv must be"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        ca.BoostingClassifier(**options).fit(*table())


@parametrize_with_checks([ca.BoostingClassifier(radius=[1, 4], cv=2)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
