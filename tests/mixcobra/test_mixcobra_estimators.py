"""The four estimators, and their pictures."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from scipy.optimize import minimize, minimize_scalar
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_friedman1, make_moons
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from cvxagg import CobraClassifier, CobraRegressor, MixCobraClassifier, MixCobraRegressor
from cvxagg.mixcobra import cobra, combine

REGRESSORS = [("ridge", Ridge()), ("tree", DecisionTreeRegressor(max_depth=3, random_state=0))]
CLASSIFIERS = [("ridge", RidgeClassifier()), ("tree", DecisionTreeClassifier(max_depth=3, random_state=0))]
X, Y = make_friedman1(150, 6, noise=0.5, random_state=0)
X_NEW, Y_NEW = make_friedman1(300, 6, noise=0.5, random_state=1)
MOONS, SIDES = make_moons(400, noise=0.2, random_state=0)


@parametrize_with_checks(
    [
        MixCobraRegressor(REGRESSORS, cv=2),
        CobraRegressor(REGRESSORS, cv=2),
        MixCobraClassifier(CLASSIFIERS, cv=2),
        CobraClassifier(CLASSIFIERS, cv=2),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_rule_averages_out_of_fold_predictions_and_asks_refitted_machines():
    F = np.column_stack([cross_val_predict(model, X, Y, cv=KFold(3)) for _, model in REGRESSORS])
    F_new = np.column_stack([sklearn.clone(model).fit(X, Y).predict(X_NEW) for _, model in REGRESSORS])
    mixed = MixCobraRegressor(REGRESSORS, residuals=False, cv=KFold(3)).fit(X, Y)
    np.testing.assert_allclose(mixed.predict(X_NEW), combine(X, F, Y).predict(X_NEW, F_new))
    plain = CobraRegressor(REGRESSORS, cv=KFold(3)).fit(X, Y)
    np.testing.assert_allclose(plain.predict(X_NEW), cobra(F, Y).predict(F_new))


def test_halves_average_only_rows_that_the_machines_never_saw():
    model = MixCobraRegressor(REGRESSORS, alpha=1e-3, beta=1e-3, cv="halves", random_state=0).fit(X, Y)
    averaged = model.combiner_.rows
    rest = np.setdiff1d(np.arange(150), averaged)
    assert len(averaged) == 75
    np.testing.assert_allclose(model.named_estimators_.ridge.coef_, Ridge().fit(X[rest], Y[rest]).coef_)
    np.testing.assert_array_equal(model.explain(X[averaged], top=1).rows[:, 0], averaged)


def test_frozen_machines_are_not_refitted():
    ridge = Ridge().fit(X_NEW, Y_NEW)
    model = MixCobraRegressor([("ridge", FrozenEstimator(ridge))]).fit(X, Y)
    np.testing.assert_allclose(model.combiner_.F[:, 0], ridge.predict(X))


def test_the_same_seed_gives_the_same_result():
    first, again, other = (
        MixCobraRegressor(REGRESSORS, random_state=s).fit(X, Y).predict(X_NEW) for s in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_default_machines():
    assert MixCobraRegressor(cv=2, random_state=0).fit(X, Y).score(X_NEW, Y_NEW) > 0.65


@pytest.mark.parametrize("kind", [MixCobraClassifier, CobraClassifier])
@pytest.mark.parametrize("outputs", ["labels", "probabilities"])
def test_classifiers_take_any_labels(kind, outputs):
    y = np.array(["up", "down"])[SIDES]
    model = kind(CLASSIFIERS, outputs=outputs, random_state=0).fit(MOONS[:200], y[:200])
    assert model.score(MOONS[200:], y[200:]) > (0.93 if kind is MixCobraClassifier else 0.82)
    assert (model.combiner_.labels is not None) == (outputs == "labels")


@pytest.mark.parametrize("residuals", ["auto", False, True])
def test_a_class_that_no_averaged_row_has_gets_probability_zero(residuals):
    y = np.r_[-1, SIDES[1:100]]
    folds = [(np.arange(50), np.arange(50, 100))]
    model = MixCobraClassifier(CLASSIFIERS, cv=folds, residuals=residuals).fit(MOONS[:100], y)
    probabilities = model.predict_proba(MOONS)
    assert probabilities.shape == (400, 3) and not probabilities[:, 0].any()
    assert model.score(MOONS, SIDES) > 0.8


def test_residuals_start_from_the_least_squares_mixture():
    model = MixCobraRegressor(REGRESSORS, residuals=True, random_state=0).fit(X, Y)
    first, second = model.combiner_.F.T
    share = np.dot(Y - second, first - second) / np.sum((first - second) ** 2)
    np.testing.assert_allclose(model.weights_, [share, 1 - share], atol=1e-6)
    mixture = np.column_stack([m.predict(X_NEW) for m in model.estimators_]) @ model.weights_
    assert np.mean((model.predict(X_NEW) - Y_NEW) ** 2) < 0.9 * np.mean((mixture - Y_NEW) ** 2)
    assert model.explain(X_NEW[:3]).rows.shape == (3, 10)


def test_sample_weights_reach_the_mixture_that_residuals_start_from():
    weight = np.where(X[:, 3] > 0.7, 30.0, 1.0)
    model = MixCobraRegressor(REGRESSORS, residuals=True).fit(X, Y, sample_weight=weight)
    first, second = model.combiner_.F.T
    share = np.dot(weight * (Y - second), first - second) / np.dot(weight, (first - second) ** 2)
    np.testing.assert_allclose(model.weights_, [share, 1 - share], atol=1e-6)

    machines = [("bayes", GaussianNB()), CLASSIFIERS[1]]
    weight = np.where(MOONS[:, 0] > 1, 30.0, 1.0)
    model = MixCobraClassifier(machines, residuals=True).fit(MOONS, SIDES, sample_weight=weight)
    chances = model.combiner_.F[np.arange(400), :, SIDES]
    best = minimize_scalar(lambda w: -weight @ np.log(chances @ [w, 1 - w]), bounds=(0, 1))
    assert model.weights_[0] == pytest.approx(best.x, abs=1e-4)


def test_residuals_of_a_classifier_start_from_the_likeliest_mixture():
    machines = [("logistic", LogisticRegression()), ("bayes", GaussianNB()), CLASSIFIERS[1]]
    model = MixCobraClassifier(machines, residuals=True, random_state=0).fit(MOONS[:200], SIDES[:200])
    chances = model.combiner_.F[np.arange(200), :, SIDES[:200]]

    def loss(w):
        return -np.mean(np.log(chances @ (w / w.sum())))

    assert loss(model.weights_) == pytest.approx(
        minimize(loss, np.ones(3), bounds=[(1e-9, 1)] * 3).fun, abs=1e-5
    )
    probabilities = model.predict_proba(MOONS[200:])
    assert probabilities.min() >= 0 and np.allclose(probabilities.sum(axis=1), 1)
    assert model.score(MOONS[200:], SIDES[200:]) > 0.93


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_text_dates_and_gaps_reach_a_pipeline_untouched_and_still_count_as_inputs(frame):
    rng = np.random.default_rng(0)
    size, days = rng.normal(size=300), rng.integers(100, size=300)
    table = frame(
        {
            "town": rng.choice(["Ely", "Rye"], 300).tolist(),
            "size": np.where(rng.random(300) < 0.05, np.nan, size),
            "day": np.datetime64("2020-01-01", "ms") + days.astype("timedelta64[D]"),
        }
    )
    y = 3 * (np.asarray(table["town"]) == "Ely") + size + days / 30
    machine = make_pipeline(make_column_transformer((OneHotEncoder(), ["town"])), Ridge())
    model = MixCobraRegressor([("town", machine)], residuals=False).fit(table[:200], y[:200])
    assert model.combiner_.input_names == ("town=Ely", "town=Rye", "size", "day")
    assert model.score(table[200:], y[200:]) > 0.9


def test_documents_and_wide_sparse_rows():
    texts, y = ["good fine day", "bad poor day", "fine", "poor"] * 10, [1, 0] * 20
    machine = make_pipeline(CountVectorizer(), LogisticRegression())
    assert MixCobraClassifier([("words", machine)]).fit(texts, y).predict(["good", "bad"]).tolist() == [1, 0]
    wide = sparse.hstack([sparse.csr_array(X), sparse.random_array((150, 500), density=0.01, rng=0)]).tocsr()
    model = MixCobraRegressor(REGRESSORS, cv=2, random_state=0).fit(wide, Y)
    assert model.combiner_.X.shape == (150, 100) and model.score(wide, Y) > 0.5


def test_a_transformer_chooses_the_inputs():
    model = MixCobraRegressor(REGRESSORS, inputs=PCA(2), random_state=0).fit(X, Y)
    np.testing.assert_allclose(model.combiner_.X, PCA(2).fit_transform(X))
    assert model.combiner_.input_names == ("pca0", "pca1")


def test_rows_of_zero_weight_take_no_part_and_groups_reach_the_loss():
    weight, groups = 1.0 * (np.arange(150) >= 20), np.arange(150) // 5
    fits = [
        MixCobraRegressor(REGRESSORS, random_state=0).fit(X, y, sample_weight=weight, groups=groups)
        for y in (Y, np.where(weight, Y, 1e6))
    ]
    np.testing.assert_array_equal(fits[0].predict(X_NEW), fits[1].predict(X_NEW))
    assert len(np.unique(fits[0].combiner_.groups)) == 26


def test_searches_and_metadata_routing():
    search = GridSearchCV(
        CobraRegressor(REGRESSORS, cv=2, random_state=0), {"ridge__alpha": [1, 1e6], "tree": ["drop"]}, cv=2
    )
    assert search.fit(X, Y).best_params_["ridge__alpha"] == 1
    with sklearn.config_context(enable_metadata_routing=True):
        model = MixCobraRegressor(
            [("ridge", Ridge().set_fit_request(sample_weight=True))], cv=2, random_state=0
        )
        model.set_score_request(sample_weight=False)
        weighted = cross_val_score(model, X, Y, cv=2, params={"sample_weight": np.arange(150.0)})
        assert not np.allclose(weighted, cross_val_score(model, X, Y, cv=2))


def test_a_failed_fit_leaves_no_model():
    model = MixCobraRegressor(REGRESSORS).fit(X, Y)
    with pytest.raises(ValueError, match="alpha must"):
        model.set_params(alpha=-1).fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_the_mixcobra_picture_shows_the_fit_and_names_the_columns():
    frame = pd.DataFrame(X, columns=["$\\bad{$", *"bcdef"])
    model = MixCobraRegressor(REGRESSORS, anisotropic=False, random_state=0).fit(frame, Y)
    figure = model.plot()
    figure.canvas.draw()
    loss, relevance = figure.axes[:2]
    np.testing.assert_allclose(loss.lines[0].get_xydata(), [[model.alpha_, model.beta_]])
    assert {"ridge", "tree", "b"} <= {label.get_text() for label in relevance.get_yticklabels()}
    assert sum(bar.get_width() for bar in relevance.patches) == pytest.approx(1)
    assert "ridge" in model.summary()


def test_the_cobra_pictures_mark_the_fit():
    model = CobraRegressor(REGRESSORS, random_state=0).fit(X, Y)
    np.testing.assert_allclose(model.plot().lines[-1].get_xydata(), [[model.epsilon_, model.combiner_.loss]])
    model = CobraClassifier(CLASSIFIERS, random_state=0).fit(MOONS, SIDES)
    assert model.plot().lines[-1].get_xdata() == [model.agree_]
