"""Inputs on which other implementations go wrong, and inputs that must be refused."""

import pickle
import tracemalloc
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

from cvxagg.mixcobra import KERNELS, cobra, combine

TOY = np.arange(10.0)[:, None]


class Rule:
    """COBRA, or MixCobra with a kernel, behind one interface."""

    def __init__(self, name, X, F, y, **options):
        self.takes_inputs = name != "cobra"
        self.fit = combine(X, F, y, kernel=name, **options) if self.takes_inputs else cobra(F, y, **options)

    def __getattr__(self, method):
        return lambda X, F: getattr(self.fit, method)(*([X, F] if self.takes_inputs else [F]))


every_rule = pytest.mark.parametrize("name", [*KERNELS, "cobra"])


def narrow(name):
    return {"epsilon": 0.5} if name == "cobra" else {"alpha": 0.5, "beta": 0.5, "standardize": False}


def draw(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, X[:, :1] + rng.normal(0, 0.3, (n, 3)), X[:, 0] + X[:, 1] ** 2 + rng.normal(0, 0.2, n)


@every_rule
@pytest.mark.parametrize("far", [100, 1e9, 1e200])
def test_a_far_query_gets_the_nearest_row_in_any_batch(name, far):
    rule = Rule(
        name, TOY, TOY, TOY[:, 0] + 1, **narrow(name) | ({} if name != "exponential" else {"alpha": 0.03})
    )
    for batch in ([[far]], [[far], [3], [-far]]):
        assert rule.predict(batch, batch)[0] == pytest.approx(10)
    assert rule.explain([[far], [3]], [[far], [3]]).widened.tolist() == [True, False]


@pytest.mark.parametrize("name", ["gaussian", "uniform", "cobra"])
def test_a_far_query_gets_the_nearest_row_after_tuning(name):
    assert Rule(name, TOY, TOY, TOY[:, 0] + 1).predict([[100]], [[100]]) == pytest.approx(10)


@every_rule
def test_a_true_zero_stays_zero(name):
    X = np.array([[0.0], [0.1], [500], [500.1]])
    assert Rule(name, X, X, [0, 0, 7, 7], **narrow(name)).predict(X, X) == pytest.approx(
        [0, 0, 7, 7], abs=1e-15
    )


@every_rule
def test_origins_and_units_do_not_matter(name):
    (X, F, y), (X_new, F_new, _) = draw(80), draw(20, 1)
    expected = Rule(name, X, F, y).predict(X_new, F_new)
    shifted = Rule(name, X + 100, F + 1000, y + 1000).predict(X_new + 100, F_new + 1000)
    np.testing.assert_allclose(shifted - 1000, expected, atol=1e-6)
    units = np.array([1e-9, 1e9])
    scaled = Rule(name, X * units, F * 1e-7, y * 1e-7).predict(X_new * units, F_new * 1e-7)
    np.testing.assert_allclose(scaled * 1e7, expected, atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("anisotropic", [False, True])
def test_a_constant_column_has_no_effect(kernel, anisotropic):
    (X, F, y), (X_new, F_new, _) = draw(80), draw(20, 1)
    expected = combine(X, F, y, kernel=kernel, anisotropic=anisotropic).predict(X_new, F_new)
    fit = combine(np.insert(X, 1, 0.1, 1), np.insert(F, 0, 4, 1), y, kernel=kernel, anisotropic=anisotropic)
    np.testing.assert_allclose(
        fit.predict(np.insert(X_new, 1, 9, 1), np.insert(F_new, 0, 4, 1)), expected, atol=1e-6
    )


def test_agree_means_at_least():
    assert cobra([[0, 0], [0, 5], [9, 9]], [10, 20, 30], epsilon=1, agree=1).predict([[0, 0]]) == [15]


@every_rule
@pytest.mark.parametrize("classes", [[1, 2], ["cat", "dog"], [0.5, 1.5]])
def test_a_query_that_no_row_agrees_with_gets_one_of_the_classes(name, classes):
    first, second = classes
    F, y = [[first, first]] * 5 + [[second, second]] * 5, [first] * 5 + [second] * 5
    rule = Rule(name, TOY, F, y, task="classification")
    assert rule.predict([[1e3]], [[first, second]])[0] in classes


@every_rule
def test_predict_is_the_argmax_of_predict_proba(name):
    rng = np.random.default_rng(0)
    X, F, y = rng.integers(3, size=(90, 2)), rng.choice([2, 5, 9], (90, 3)), rng.choice([2, 5, 9], 40)
    rule = Rule(name, X[:40], F[:40], y, task="classification")
    probabilities = rule.predict_proba(X, F)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(rule.fit.classes[probabilities.argmax(axis=1)], rule.predict(X, F))


@every_rule
def test_no_query_affects_another_and_fits_repeat(name):
    (X, F, y), (X_new, F_new, _) = draw(80), draw(20, 1)
    expected = Rule(name, X, F, y).predict(X_new, F_new)
    X_new[0], F_new[0] = 1e12, -1e12
    np.testing.assert_allclose(Rule(name, X, F, y).predict(X_new, F_new)[1:], expected[1:], rtol=1e-12)


@pytest.mark.parametrize("name", ["gaussian", "cobra"])
def test_memory_is_linear_in_the_rows(name):
    X, F, y = draw(20_000)
    tracemalloc.start()
    rule = Rule(name, X, F, y)
    predictions = rule.predict(X[:5_000], F[:5_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6  # One matrix of all pairs would take 3,200e6.
    assert np.mean((predictions - y[:5_000]) ** 2) < (0.06 if name == "gaussian" else y.var())


@pytest.mark.parametrize("name", ["gaussian", "cobra"])
@pytest.mark.parametrize("labels", [False, True])
def test_a_fit_is_plain_data_of_its_own(name, labels, tmp_path):
    X, F, y = draw(40)
    if labels:
        F, y = np.where(F > 0, "up", "down").astype(object), np.where(y > 1, "up", "down").astype(object)
    given = [X.copy(), F.copy(), y.copy()]
    rule = Rule(name, *given)
    expected = rule.predict(X, F)
    for array in given:
        array[:] = array[0]
    values = {field.name: getattr(rule.fit, field.name) for field in fields(rule.fit)}
    np.savez(tmp_path / "fit.npz", **{key: value for key, value in values.items() if value is not None})
    with np.load(tmp_path / "fit.npz", allow_pickle=False) as saved:
        loaded = type(rule.fit)(
            **{key: array if array.ndim else array.item() for key, array in saved.items()}
        )
    for rule.fit in (loaded, pickle.loads(pickle.dumps(rule.fit))):  # noqa: B020
        np.testing.assert_array_equal(rule.predict(X, F), expected)


def test_frames_are_matched_by_name_and_rows_of_no_weight_keep_their_numbers():
    X, F, y = draw(30)
    X, F = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame(F, columns=["f", "g", "h"])
    fit = combine(X, F, y, alpha=0.01, beta=0.01, sample_weight=np.arange(30) >= 10)
    np.testing.assert_array_equal(fit.predict(X[["b", "a"]], F[["h", "f", "g"]]), fit.predict(X, F))
    assert fit.explain(X[10:], F[10:], top=1).rows[:, 0].tolist() == list(range(10, 30))
    assert set(fit.relevance()["column"]) == set("abfgh")


Y = np.arange(10.0)
GAP = np.where(TOY == 4, np.nan, TOY)
AB = ["a", "b"] * 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: combine(GAP, TOY, Y), "X has NaN.*row 4"),
        (lambda: combine(TOY, GAP, Y), "F has NaN.*row 4"),
        (lambda: combine(TOY, TOY, GAP), "y has NaN.*row 4"),
        (lambda: combine(TOY[:5], TOY, Y), "10 rows"),
        (lambda: combine(TOY, TOY, Y[:5]), "5 values"),
        (lambda: combine(TOY[:1], TOY[:1], Y[:1]), "at least 2"),
        (lambda: combine(TOY, TOY, Y, groups=np.zeros(10)), "2 groups"),
        (lambda: combine(TOY, TOY, Y, task="ranking"), "task must"),
        (lambda: combine(TOY, TOY, Y, kernel="cauchy"), "kernel must"),
        (lambda: combine(TOY, TOY, Y, kernel=lambda s: 1 - s), "non-negative"),
        (lambda: combine(TOY, TOY, Y, kernel=lambda s: 1.0), "one weight per distance"),
        (lambda: combine(TOY, TOY, Y, alpha=0), "alpha must"),
        (lambda: combine(TOY, TOY, Y, beta=[1, 2]), "one per machine"),
        (lambda: combine(TOY, AB, [*AB[:9], None]), "missing labels.*row 9"),
        (lambda: combine(TOY, TOY, Y).predict_proba(TOY, TOY), "classification"),
        (lambda: combine(TOY, TOY, Y).predict(TOY, np.hstack([TOY, TOY])), "2 columns"),
        (lambda: combine(TOY, TOY, Y).predict(GAP, TOY), "X has NaN"),
        (lambda: combine(TOY, AB, AB).predict(TOY, TOY / 10), "saw labels"),
        (lambda: cobra(TOY, Y, epsilon=-1), "epsilon must"),
        (lambda: cobra(TOY, Y, agree=2), "from 1 to 1"),
        (lambda: cobra(TOY, Y, agree=0.5), "whole number"),
        (lambda: cobra(AB, AB, epsilon=0.1), "labels"),
        (lambda: cobra(TOY, Y).explain(TOY, top=0), "top must"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_too_many_labels_are_refused_before_their_indicators_are_made():
    y = np.arange(20_000) % 3000
    with pytest.raises(ValueError, match=r"3,000 distinct labels .* above the limit"):
        combine(None, np.column_stack([y, y, y]), y, "classification")
