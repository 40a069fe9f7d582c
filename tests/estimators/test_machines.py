"""Folds and out-of-fold fits, which every estimator over machines shares."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import cvxagg as ca

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
y = X[:, 0] + np.abs(X[:, 1]) + rng.normal(0, 0.3, 60)
GROUPS = np.arange(60) % 6
WEIGHT = rng.integers(0, 4, 60).astype(float)
MACHINES = [("ridge", Ridge()), ("tree", DecisionTreeRegressor(max_depth=3, random_state=0))]


class Witness(RegressorMixin, BaseEstimator):
    """Predicts 1 where it was trained on the same value of the first column, or on a later one."""

    def __init__(self, later=False):
        self.later = later

    def fit(self, X, y):
        self.seen_ = X[:, 0]
        return self

    def predict(self, X):
        return 1.0 * (X[:, 0] <= self.seen_.max() if self.later else np.isin(X[:, 0], self.seen_))


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_held_out_predictions_are_those_of_cross_val_predict(n_jobs):
    cv = KFold(4, shuffle=True, random_state=1)
    with joblib.parallel_config("threading"):
        stack = ca.StackRegressor(MACHINES, cv=cv, n_jobs=n_jobs).fit(X, y)
    expected = np.column_stack([cross_val_predict(model, X, y, cv=cv) for _, model in MACHINES])
    assert stack.oof_predictions_ == pytest.approx(expected)
    assert stack.named_estimators_.ridge.coef_ == pytest.approx(Ridge().fit(X, y).coef_)
    assert not hasattr(MACHINES[0][1], "coef_")


@pytest.mark.parametrize("cv", [None, 3, "halves", GroupKFold(3), LeaveOneGroupOut()])
def test_no_machine_predicts_a_group_that_it_saw(cv):
    stack = ca.StackRegressor([("witness", Witness())], cv=cv).fit(GROUPS[:, None], y, groups=GROUPS)
    assert len(stack.oof_rows_) == (30 if cv == "halves" else 60)
    assert not stack.oof_predictions_.any()


def test_a_time_series_is_predicted_from_its_past_only():
    stack = ca.StackRegressor([("witness", Witness(later=True))], cv=TimeSeriesSplit(5))
    stack.fit(np.arange(60)[:, None], y)
    assert stack.oof_rows_.tolist() == list(range(10, 60))
    assert not stack.oof_predictions_.any()


@pytest.mark.parametrize(
    "cv", [RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), ShuffleSplit(4, random_state=0)]
)
def test_a_row_that_is_held_out_twice_gets_the_mean(cv):
    seen = {}
    for train, test in cv.split(X):
        for row, value in zip(test, Ridge().fit(X[train], y[train]).predict(X[test]), strict=True):
            seen.setdefault(row, []).append(value)
    stack = ca.StackRegressor(MACHINES, cv=cv).fit(X, y)
    assert stack.oof_rows_.tolist() == sorted(seen)
    assert stack.oof_predictions_[:, 0] == pytest.approx([np.mean(seen[row]) for row in sorted(seen)])


def test_a_frozen_machine_is_never_refitted():
    frozen = FrozenEstimator(LinearRegression().fit(X, -y))
    for machines in ([("old", frozen)], [("old", frozen), *MACHINES]):
        stack = ca.StackRegressor(machines).fit(X, y)
        assert stack.oof_predictions_[:, 0] == pytest.approx(-LinearRegression().fit(X, y).predict(X))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_reach_the_pipelines_intact(frame):
    table = frame({"size": X[:, 0], "city": np.array(["Graz", "Linz", "Wien"])[GROUPS % 3].tolist()})
    encode = make_column_transformer((OneHotEncoder(), ["city"]), (StandardScaler(), ["size"]))
    pipeline = make_pipeline(encode, Ridge())
    stack = ca.StackRegressor([("pipeline", pipeline)], constraint=ca.Simplex()).fit(table, y)
    assert stack.predict(table) == pytest.approx(pipeline.fit(table, y).predict(table))
    assert stack.feature_names_in_.tolist() == ["size", "city"]


def test_a_list_of_texts_reaches_its_vectoriser():
    texts, labels = ["good fine", "bad awful", "fine day", "awful day"] * 5, ["up", "down"] * 10
    models = {"bayes": MultinomialNB(), "logit": LogisticRegression()}
    machines = [(name, make_pipeline(CountVectorizer(), model)) for name, model in models.items()]
    assert ca.StackClassifier(machines).fit(texts, labels).predict(["bad", "good"]).tolist() == ["down", "up"]


def test_a_weight_acts_as_repeats_in_every_step_of_a_pipeline():
    pipeline, rows = make_pipeline(StandardScaler(), Ridge(30)), np.repeat(np.arange(60), WEIGHT.astype(int))
    stack = ca.StackRegressor([("pipeline", pipeline)], constraint=ca.Simplex()).fit(X, y, WEIGHT)
    assert stack.predict(X) == pytest.approx(pipeline.fit(X[rows], y[rows]).predict(X))
    with pytest.warns(UserWarning, match="'near' takes no sample_weight"):
        ca.StackRegressor([("near", KNeighborsRegressor())]).fit(X, y, WEIGHT)


def test_routed_metadata_reaches_only_those_that_request_it():
    with sklearn.config_context(enable_metadata_routing=True):
        asks, declines, silent = (Ridge().set_fit_request(sample_weight=wish) for wish in (True, False, None))
        stack = ca.StackRegressor([("asks", asks), ("declines", declines)], cv=GroupKFold(3))
        stack.fit(X, y, sample_weight=WEIGHT + 1, groups=GROUPS)
        with pytest.raises(ValueError, match="not explicitly set as requested"):
            ca.StackRegressor([("silent", silent)]).fit(X, y, sample_weight=WEIGHT)
    assert stack.estimators_[0].coef_ == pytest.approx(Ridge().fit(X, y, WEIGHT + 1).coef_)
    assert stack.estimators_[1].coef_ == pytest.approx(Ridge().fit(X, y).coef_)


def test_machines_are_set_and_dropped_by_name():
    stack = (
        sklearn.clone(ca.StackRegressor(MACHINES, constraint=ca.Simplex()))
        .set_params(ridge__alpha=7.0, tree="drop")
        .fit(X, y)
    )
    assert list(stack.named_estimators_) == ["ridge"]
    assert stack.predict(X) == pytest.approx(Ridge(7.0).fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimators": []}, "non-empty list"),
        ({"estimators": [("a", Ridge()), ("a", Ridge())]}, "distinct names"),
        ({"estimators": [("cv", Ridge())]}, "a parameter's"),
        ({"estimators": [("logit", LogisticRegression())]}, "'logit' must be a scikit-learn regressor"),
        ({"cv": 1}, "2 or more folds"),
        ({"cv": [(np.arange(40), np.arange(30, 60))]}, "trains on rows that it also predicts"),
        ({"family": "multinomial"}, "predicts a mean"),
        ({"family": "poisson"}, "cannot have such a mean"),
        ({"constraint": "simplex"}, "constraint must be a set"),
        ({"on_error": "ignore"}, "on_error must be"),
        ({"pool": "log"}, "pool must be"),
        ({"floor": -1}, "floor must be"),
    ],
)
def test_a_bad_parameter_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ca.StackRegressor(MACHINES).set_params(**options).fit(X, y)


SCALED = make_pipeline(StandardScaler(), Ridge(30))


@pytest.mark.parametrize(
    "wrapper",
    [
        GridSearchCV(Ridge(), {"alpha": [30]}, cv=2),
        GridSearchCV(SCALED, {"ridge": [Ridge(30)]}, scoring="neg_mean_absolute_error", cv=2),
        make_pipeline(StandardScaler(), TransformedTargetRegressor(Ridge(30))),
    ],
)
def test_a_weight_acts_as_repeats_inside_a_wrapper(wrapper):
    rows = np.repeat(np.arange(60), WEIGHT.astype(int))
    stack = ca.StackRegressor([("wrapper", wrapper)], cv=2).fit(X, y, WEIGHT)
    assert stack.estimators_[0].predict(X) == pytest.approx(clone(wrapper).fit(X[rows], y[rows]).predict(X))


def test_a_wrapper_that_takes_weights_by_routing_only_gets_them():
    wrapper, labels = OneVsRestClassifier(LogisticRegression(tol=1e-10)), GROUPS % 3
    rows = np.repeat(np.arange(60), WEIGHT.astype(int))
    fitted = ca.StackClassifier([("wrapper", wrapper)], cv=2).fit(X, labels, WEIGHT).estimators_[0]
    assert fitted.predict_proba(X) == pytest.approx(wrapper.fit(X[rows], labels[rows]).predict_proba(X))


def test_a_search_scores_by_the_exposures():
    exposure = np.resize([100.0, 0.01, 0.01], 60)
    counts = np.where(exposure > 1, 500, 0)
    search = GridSearchCV(
        DummyRegressor(strategy="constant"), {"constant": [1, 5]}, scoring="neg_mean_squared_error", cv=2
    )
    stack = ca.StackRegressor([("search", search)], "poisson", cv=2).fit(X, counts, exposure=exposure)
    assert stack.estimators_[0].best_params_ == {"constant": 5}


def test_a_precomputed_kernel_gives_the_stack_of_its_features():
    def stack(kernel):
        return ca.StackRegressor([("tight", SVR(kernel=kernel, C=0.01)), ("loose", SVR(kernel=kernel))])

    kernel, new = X @ X.T, X[:7] + 1
    expected = stack("linear").fit(X, y, WEIGHT).predict(new)
    assert stack("precomputed").fit(kernel, y, WEIGHT).predict(new @ X.T) == pytest.approx(expected, abs=1e-3)
    assert cross_val_predict(stack("precomputed"), kernel, y, cv=2).shape == (60,)


def test_xgboost_takes_any_labels_even_if_a_fold_lacks_one():
    xgboost = pytest.importorskip("xgboost")
    labels = np.where(y > 1, "high", "low")
    labels[0] = "alone"
    model = xgboost.XGBClassifier(n_estimators=5, n_jobs=1)
    stack = ca.StackClassifier([("xgb", model)], ca.Simplex(), cv=2, floor=0).fit(X, labels)
    expected = model.fit(X, np.unique(labels, return_inverse=True)[1]).predict_proba(X)
    assert stack.predict_proba(X) == pytest.approx(expected, abs=1e-6)
    assert stack.oof_predictions_[0, 0, 0] == 0


class Stopper(Witness):
    """A witness of the rows that it stops on as well, which must be new to it."""

    def __init__(self, later=False, early_stopping_rounds=3):
        self.later, self.early_stopping_rounds = later, early_stopping_rounds

    def fit(self, X, y, eval_set=None):
        [(aside, _)] = eval_set
        assert not super().fit(X, y).predict(aside).any()
        assert np.all(aside < 0)
        return super().fit(np.vstack([X, aside]), y)


@pytest.mark.parametrize("series", [False, True])
def test_early_stopping_takes_unseen_rows_of_its_own_fold_through_the_pipeline(series):
    machine = make_pipeline(FunctionTransformer(lambda table: table - 100), Stopper(later=series))
    stack = ca.StackRegressor([("stopper", machine)], cv=TimeSeriesSplit(3) if series else 3)
    stack.fit((np.arange(60) if series else GROUPS)[:, None], y, groups=None if series else GROUPS)
    assert not stack.oof_predictions_.any()


def test_xgboost_stops_early():
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=300, early_stopping_rounds=2, n_jobs=1)
    stack = ca.StackClassifier([("xgb", model)], cv=2).fit(X, np.where(y > 1, "high", "low"), WEIGHT + 1)
    assert stack.estimators_[0].best_iteration < 100


def test_a_machine_that_fails_can_be_dropped():
    machines = [("far", KNeighborsRegressor(55)), *MACHINES]
    with pytest.raises(ValueError, match="n_neighbors"):
        ca.StackRegressor(machines).fit(X, y)
    with pytest.warns(FitFailedWarning, match="'far' failed.*n_neighbors"):
        stack = ca.StackRegressor(machines, on_error="drop").fit(X, y)
    assert stack.predict(X) == pytest.approx(ca.StackRegressor(MACHINES).fit(X, y).predict(X))
    assert "n_neighbors" in stack.failures_["far"]
    assert "n_neighbors" in repr(stack.report())
    with pytest.raises(ValueError, match="every machine failed"):
        ca.StackRegressor(machines[:1], on_error="drop").fit(X, y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_default_machines_take_text_and_missing_values(frame):
    city = np.array(["Graz", "Linz", None])[GROUPS % 3]
    table = frame({"size": np.where(GROUPS == 1, np.nan, X[:, 0]), "city": city.tolist()})
    price = X[:, 0] + 10 * (GROUPS % 3 == 2)
    stack = ca.StackRegressor(cv=2).fit(table, price)
    new = frame({"size": [0.0, 0.0, np.nan], "city": [None, "Graz", "Wien"]})
    assert stack.predict(new)[:2] == pytest.approx([10, 0], abs=1)
    with pytest.raises(ValueError, match="infinite values in column 0, at row 1"):
        stack.predict(frame({"size": [0.0, np.inf], "city": ["Graz", "Graz"]}))


def test_no_machine_predicts_a_copy_of_a_row_that_it_saw():
    rows = np.resize(np.arange(60), 150)
    assert not ca.StackRegressor([("witness", Witness())]).fit(X[rows], y[rows]).oof_predictions_.any()
