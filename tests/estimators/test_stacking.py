"""The stackers' weights and predictions, against blends worked out with SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import optimize, special, stats
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import GammaRegressor, LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import cvxagg as ca

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
MEAN = np.exp(1 + 0.3 * X[:, 0] + 0.9 * (np.abs(X[:, 1]) > 1))
COUNTS, SIZES = rng.poisson(MEAN), rng.gamma(5, MEAN / 5)
CV = KFold(3)
TREE = DecisionTreeRegressor(max_depth=3, min_samples_leaf=20, random_state=0)
MACHINES = [("glm", PoissonRegressor(alpha=0.01, solver="newton-cholesky")), ("tree", TREE)]


def best_share(loss):
    """The weight on the first of two machines."""
    return optimize.minimize_scalar(
        lambda t: loss(np.array([t, 1 - t])), bounds=(0, 1), options={"xatol": 1e-9}
    ).x


def geometric(means, w):
    return np.exp(np.log(means) @ w)


def negative_binomial(y, mean):
    return stats.nbinom.logpmf(y, 4, 4 / (4 + mean))


FAMILIES = [
    ("gaussian", SIZES, lambda means, w: means @ w, stats.norm.logpdf),
    ("poisson", COUNTS, geometric, stats.poisson.logpmf),
    ("gamma", SIZES, lambda means, w: 1 / (1 / means @ w), lambda y, m: stats.gamma.logpdf(y, 1, scale=m)),
    ("gamma_log_link", SIZES, geometric, lambda y, m: stats.gamma.logpdf(y, 1, scale=m)),
    ("inverse_gaussian", SIZES, lambda means, w: (means**-2 @ w) ** -0.5, stats.invgauss.logpdf),
    (ca.NegativeBinomialLogLink(4), COUNTS, geometric, negative_binomial),
    (ca.NegativeBinomial(4), COUNTS, lambda m, w: 4 / (1 / geometric(m / (m + 4), w) - 1), negative_binomial),
]


@pytest.mark.parametrize(
    ("family", "y", "mix", "log_density"), FAMILIES, ids=[str(case[0]) for case in FAMILIES]
)
def test_each_family_mixes_on_its_canonical_scale(family, y, mix, log_density):
    held_out = np.column_stack([cross_val_predict(model, X, y, cv=CV) for _, model in MACHINES])
    share = best_share(lambda w: -log_density(y, mix(held_out, w)).sum())
    stack = ca.StackRegressor(MACHINES, family, ca.Simplex(), cv=CV).fit(X, y)
    assert 0.05 < share < 0.95
    assert stack.weights_ == pytest.approx([share, 1 - share], abs=1e-5)
    refitted = np.column_stack([sklearn.clone(model).fit(X, y).predict(X) for _, model in MACHINES])
    assert stack.predict(X) == pytest.approx(mix(refitted, stack.weights_))


def test_binomial_machines_learn_shares_weighted_by_their_trials():
    trials = np.resize([5, 20, 50], 300)
    y = np.random.default_rng(1).binomial(trials, MEAN / (MEAN + 4))
    machines = [("line", Ridge(3000)), ("tree", TREE)]
    params = {"sample_weight": trials}
    odds = special.logit(
        np.column_stack([cross_val_predict(m, X, y / trials, cv=CV, params=params) for _, m in machines])
    )
    share = best_share(lambda w: -stats.binom.logpmf(y, trials, special.expit(odds @ w)).sum())
    stack = ca.StackRegressor(machines, ca.Binomial(trials), ca.Simplex(), cv=CV).fit(X, y)
    assert stack.weights_[0] == pytest.approx(share, abs=1e-5)
    assert stack.score(X, y) == pytest.approx(r2_score(y / trials, stack.predict(X)))


def test_exposure_multiplies_a_rate():
    exposure = np.random.default_rng(2).uniform(0.2, 5, 300)
    y = np.random.default_rng(3).poisson(MEAN * exposure)
    params = {"sample_weight": exposure}
    rates = np.column_stack(
        [cross_val_predict(m, X, y / exposure, cv=CV, params=params) for _, m in MACHINES]
    )
    share = best_share(lambda w: -stats.poisson.logpmf(y, exposure * geometric(rates, w)).sum())
    stack = ca.StackRegressor(MACHINES, "poisson", ca.Simplex(), cv=CV).fit(X, y, exposure=exposure)
    assert stack.weights_[0] == pytest.approx(share, abs=1e-5)
    assert stack.predict(X, exposure) == pytest.approx(exposure * stack.predict(X, exposure=1))
    assert stack.predict(X, exposure).sum() == pytest.approx(y.sum(), rel=0.03)
    with pytest.raises(ValueError, match="fitted with exposures"):
        stack.predict(X)
    with pytest.raises(ValueError, match="log link"):
        ca.StackRegressor(MACHINES, "gamma").fit(X, y + 1, exposure=exposure)
    with pytest.raises(ValueError, match="above zero, but is not, at row 0"):
        stack.fit(X, y, exposure=np.append(0, exposure[1:]))


def test_a_search_routes_the_exposure_to_fit_and_score():
    exposure = np.resize([0.1, 10.0], 300)
    y = np.random.default_rng(4).poisson(MEAN * exposure)
    with sklearn.config_context(enable_metadata_routing=True):
        glm = PoissonRegressor(alpha=0.01, solver="newton-cholesky").set_fit_request(sample_weight=True)
        stack = ca.StackRegressor([("glm", glm)], "poisson", ca.Ball(), cv=2)
        search = GridSearchCV(stack, {"constraint__radius": [0.1, 2]}, cv=2).fit(X, y, exposure=exposure)
    assert search.best_params_ == {"constraint__radius": 2}
    assert search.best_score_ > 0.5


@pytest.mark.parametrize("family", ["poisson", "gamma", "gamma_log_link"])
def test_a_machine_that_goes_below_zero_is_floored(family):
    stack = ca.StackRegressor([("line", LinearRegression())], family, ca.Simplex()).fit(X, SIZES)
    far = np.array([[-50.0, 0, 0], [0, 0, 0]])
    assert stack.predict(far) == pytest.approx([0.03 * SIZES.mean(), stack.estimators_[0].intercept_])


def classes(count):
    return make_classification(240, 6, n_informative=4, n_classes=count, flip_y=0.1, random_state=2)


def pool(probabilities, w, intercept=0.0):
    return special.softmax(np.einsum("mik,m->ik", np.log(probabilities), w) + intercept, axis=1)


@pytest.mark.parametrize("method", ["newton", "conic"])
@pytest.mark.parametrize("count", [2, 3])
def test_classifiers_are_pooled_by_their_log_probabilities(count, method):
    X, codes = classes(count)
    y = np.array(["ant", "bee", "cat"])[codes]
    machines = [("logit", LogisticRegression(C=0.05)), ("bayes", GaussianNB(var_smoothing=0.01))]
    held_out = [cross_val_predict(model, X, y, cv=CV, method="predict_proba") for _, model in machines]
    share = best_share(lambda w: log_loss(y, pool(held_out, w)))
    stack = ca.StackClassifier(machines, ca.Simplex(), cv=CV, method=method).fit(X, y)
    assert stack.weights_ == pytest.approx([share, 1 - share], abs=1e-4)
    expected = pool([model.predict_proba(X) for model in stack.estimators_], stack.weights_)
    assert stack.predict_proba(X) == pytest.approx(expected)
    assert stack.predict(X).tolist() == stack.classes_[expected.argmax(axis=1)].tolist()


def test_each_class_has_an_intercept_outside_the_set():
    X, y = classes(3)
    skewed = LogisticRegression(class_weight={0: 9, 1: 1, 2: 3}).fit(X, y)
    given = [skewed.predict_proba(X)]
    best = optimize.minimize(lambda b: log_loss(y, pool(given, [1], np.append(0, b))), [0, 0], tol=1e-9)
    stack = ca.StackClassifier([("skewed", FrozenEstimator(skewed))], ca.Simplex(), fit_intercept=True).fit(
        X, y
    )
    assert stack.weights_ == pytest.approx([1])
    assert stack.intercept_ == pytest.approx([0, *best.x], abs=1e-4)
    assert log_loss(y, stack.predict_proba(X)) == pytest.approx(best.fun)


def test_scores_count_as_log_odds_and_certainty_is_floored():
    X, y = classes(2)
    margin = ca.StackClassifier([("svm", LinearSVC(random_state=0))], ca.Simplex()).fit(X, y)
    assert margin.decision_function(X) == pytest.approx(margin.estimators_[0].decision_function(X))
    certain = ca.StackClassifier([("tree", DecisionTreeClassifier())], ca.Simplex()).fit(X, y)
    assert certain.predict_proba(X).min() == pytest.approx(0.03 * min(y.mean(), 1 - y.mean()))


def test_a_class_with_one_row_is_kept():
    X, y = classes(2)
    y[0] = 2
    stack = ca.StackClassifier([("logit", LogisticRegression()), ("bayes", GaussianNB())]).fit(X, y)
    assert stack.predict_proba(X).shape == (240, 3)
    assert stack.score(X, y) > 0.6


def test_another_set_needs_no_machine_refitted(monkeypatch):
    stack = ca.StackRegressor([*MACHINES, ("gamma", GammaRegressor())], cv=CV).fit(X, SIZES)
    before = stack.predict(X)
    monkeypatch.setattr(DecisionTreeRegressor, "fit", None)
    other = stack.with_constraint(lambda w: [w >= 0])
    assert other.weights_ == pytest.approx(optimize.nnls(stack.oof_predictions_, SIZES)[0], abs=1e-6)
    assert other.predict(X) == pytest.approx(
        np.column_stack([m.predict(X) for m in stack.estimators_]) @ other.weights_
    )
    assert np.array_equal(stack.predict(X), before)


def test_a_pickled_stack_predicts_reports_and_takes_another_set():
    stack = ca.StackRegressor(MACHINES, "poisson", ca.Simplex() & ca.Box(0, 0.8)).fit(X, COUNTS)
    copy = pickle.loads(pickle.dumps(stack))
    assert np.array_equal(copy.predict(X), stack.predict(X))
    assert copy.report().loss == pytest.approx(stack.report().loss)
    assert copy.with_constraint(ca.Box(0, 0.25)).weights_.tolist() == [0.25, 0.25]
    assert "glm" in copy.fit_.summary()


def test_rows_are_not_paired_across_different_indexes():
    with pytest.raises(ValueError, match="indexes differ"):
        ca.StackRegressor(MACHINES).fit(pd.DataFrame(X), pd.Series(SIZES).sort_values())


def test_a_machine_of_no_weight_is_not_run_but_still_judges_missing_values(monkeypatch):
    stack = ca.StackRegressor(MACHINES, constraint=ca.Box([0, 1], [0, 1])).fit(X, SIZES)
    with pytest.raises(ValueError, match="NaN"):
        stack.predict(np.full((1, 3), np.nan))
    monkeypatch.setattr(PoissonRegressor, "predict", None)
    assert stack.predict(X) == pytest.approx(stack.estimators_[1].predict(X))


@pytest.mark.parametrize("count", [2, 3])
def test_the_linear_pool_mixes_probabilities_zeros_included(count):
    X, y = classes(count)
    machines = [("logit", LogisticRegression(C=0.05)), ("tree", DecisionTreeClassifier(random_state=0))]
    held_out = np.array([cross_val_predict(m, X, y, cv=CV, method="predict_proba") for _, m in machines])
    share = best_share(lambda w: log_loss(y, np.tensordot(w, held_out, 1)))
    stack = ca.StackClassifier(machines, cv=CV, pool="linear").fit(X, y)
    assert stack.weights_ == pytest.approx([share, 1 - share], abs=1e-4)
    expected = np.tensordot(stack.weights_, [model.predict_proba(X) for model in stack.estimators_], 1)
    assert stack.predict_proba(X) == pytest.approx(expected, abs=1e-7)
    assert stack.report(X, y)["aggregate"] == pytest.approx(log_loss(y, expected))
    alone = ca.StackClassifier(machines[1:], pool="linear").fit(X, y)
    assert alone.predict_proba(X).min() > 0.005
    with pytest.raises(ValueError, match="intercept"):
        stack.set_params(fit_intercept=True).fit(X, y)


def test_the_linear_pool_mixes_rates():
    exposure = np.resize([0.5, 3.0], 300)
    y = np.random.default_rng(3).poisson(MEAN * exposure)
    stack = ca.StackRegressor(MACHINES, "poisson", cv=CV, pool="linear").fit(X, y, exposure=exposure)
    share = best_share(lambda w: -stats.poisson.logpmf(y, exposure * (stack.oof_predictions_ @ w)).sum())
    rates = np.column_stack([model.predict(X) for model in stack.estimators_])
    assert stack.predict(X, exposure) == pytest.approx(exposure * (rates @ [share, 1 - share]), 1e-4)


def test_too_many_class_intercepts_are_refused_before_any_machine_is_fitted():
    stack = ca.StackClassifier([("broken", GaussianNB(var_smoothing=-1))], fit_intercept=True)
    with pytest.raises(ValueError, match=r"300 classes on 6,000 rows .* above the limit"):
        stack.fit(np.zeros((6000, 1)), np.arange(6000) % 300)
