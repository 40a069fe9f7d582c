"""MixCobra with given bandwidths, against its definition written out row by row."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvxagg.mixcobra import KERNELS, combine

DEFINITIONS = {
    "gaussian": lambda s: math.exp(-s),
    "exponential": lambda s: math.exp(-math.sqrt(s)),
    "epanechnikov": lambda s: max(1 - s, 0),
    "triangular": lambda s: max(1 - math.sqrt(s), 0),
    "uniform": lambda s: float(s <= 1),
    "biweight": lambda s: max(1 - s, 0) ** 2,
}


def kernel_argument(name):
    return name if name in KERNELS else lambda s: np.maximum(1 - s, 0) ** 2


def shares(name, squared, weight=1.0):
    weights = np.array([DEFINITIONS[name](s) for s in squared])
    if not weights.any():
        weights = 1.0 * (squared == squared.min())
    return weights * weight / np.sum(weights * weight)


def distances(A, a, bandwidth):
    return np.sum(((A - a) / bandwidth).reshape(len(A), -1) ** 2, axis=1)


def draw(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, X[:, :2] + rng.normal(size=(n, 2)), X.sum(axis=1) + rng.normal(size=n)


def test_every_named_kernel_has_a_definition_here():
    assert set(KERNELS) == set(DEFINITIONS) - {"biweight"}


@pytest.mark.parametrize("name", DEFINITIONS)
@pytest.mark.parametrize("n", [30, 700])
def test_regression(name, n):
    (X, F, y), (X_new, F_new, _) = draw(n), draw(25, 1)
    alpha, weight = np.array([0.8, 1.5, 3]), np.random.default_rng(2).uniform(0.1, 2, n)
    fit = combine(
        X, F, y, kernel=kernel_argument(name), alpha=alpha, beta=1.2, standardize=False, sample_weight=weight
    )
    expected = np.array(
        [
            shares(name, distances(X, x, alpha) + distances(F, f, 1.2), weight)
            for x, f in zip(X_new, F_new, strict=True)
        ]
    )
    np.testing.assert_allclose(fit.predict(X_new, F_new), expected @ y, atol=1e-10)
    explanation = fit.explain(X_new, F_new, top=3)
    np.testing.assert_allclose(explanation.effective_rows, 1 / np.sum(expected**2, axis=1))
    np.testing.assert_allclose(explanation.weights, -np.sort(-expected)[:, :3], atol=1e-12)
    np.testing.assert_array_equal(explanation.rows[:, 0], expected.argmax(axis=1))


@pytest.mark.parametrize("name", DEFINITIONS)
@pytest.mark.parametrize("outputs", ["labels", "probabilities"])
@pytest.mark.parametrize("classes", [["no", "yes"], [3, 7, 11], [False, True]])
def test_classification(name, outputs, classes):
    rng, classes = np.random.default_rng(0), np.array(classes)
    X, y = rng.normal(size=(80, 2)), rng.choice(classes, 60)
    F = rng.dirichlet(np.ones(len(classes)), (80, 4))
    F = classes[F.argmax(axis=2)] if outputs == "labels" else F
    fit = combine(X[:60], F[:60], y, "classification", kernel_argument(name), 1.5, 1.3, standardize=False)
    expected = []
    for x, f in zip(X[60:], F[60:], strict=True):
        apart = np.sum(F[:60] != f, axis=1) / 1.3**2 if outputs == "labels" else distances(F[:60], f, 1.3)
        expected.append(shares(name, distances(X[:60], x, 1.5) + apart) @ (y[:, None] == classes))
    np.testing.assert_allclose(fit.predict_proba(X[60:], F[60:]), expected, atol=1e-10)
    np.testing.assert_array_equal(fit.predict(X[60:], F[60:]), classes[np.round(expected, 10).argmax(axis=1)])


def test_the_two_limits():
    (X, F, y), (X_new, F_new, _) = draw(40), draw(10, 1)
    kernel_cobra = [shares("gaussian", distances(F, f, 0.7)) @ y for f in F_new]
    nadaraya_watson = [shares("gaussian", distances(X, x, 0.7)) @ y for x in X_new]
    options = {"standardize": False}
    np.testing.assert_allclose(
        combine(X, F, y, alpha=np.inf, beta=0.7, **options).predict(X_new, F_new), kernel_cobra
    )
    np.testing.assert_allclose(combine(None, F, y, beta=0.7, **options).predict(None, F_new), kernel_cobra)
    fit = combine(X, F, y, alpha=0.7, beta=np.inf, **options)
    np.testing.assert_allclose(fit.predict(X_new, F_new), nadaraya_watson)


def test_standardising_divides_inputs_by_their_spread_and_machines_by_the_response_s():
    (X, F, y), (X_new, F_new, _) = draw(40), draw(10, 1)
    raw = combine(X, F, y, alpha=0.8 * X.std(axis=0), beta=0.5 * y.std(), standardize=False)
    np.testing.assert_allclose(
        combine(X, F, y, alpha=0.8, beta=0.5).predict(X_new, F_new), raw.predict(X_new, F_new)
    )


def test_an_offset_is_corrected_by_its_mean_residual_nearby():
    (X, F, y), (X_new, F_new, _) = draw(40), draw(10, 1)
    options = {"alpha": 1, "beta": 1, "standardize": False}
    fit = combine(X, F, y, offset=F[:, 0], **options)
    expected = F_new[:, 0] + combine(X, F, y - F[:, 0], **options).predict(X_new, F_new)
    np.testing.assert_allclose(fit.predict(X_new, F_new, offset=F_new[:, 0]), expected)
    with pytest.raises(ValueError, match="offset"):
        fit.predict(X_new, F_new)


def test_a_tie_goes_to_the_first_class():
    fit = combine([[-1.0], [1.0]], [["a"], ["a"]], ["b", "a"], alpha=1, beta=1)
    assert fit.predict([[0.0]], [["a"]]).tolist() == ["a"]


@given(st.sampled_from(list(KERNELS)), st.floats(-8, 8), st.floats(-3, 12), st.integers(0, 100))
def test_predictions_stay_within_the_responses(kernel, log_bandwidth, log_reach, seed):
    (X, F, y), (X_new, F_new, _) = draw(15, seed), draw(5, seed + 1)
    fit = combine(X, F, y, kernel=kernel, alpha=10**log_bandwidth, beta=10**log_bandwidth)
    predictions = fit.predict(X_new * 10**log_reach, F_new)
    assert np.all((y.min() - 1e-9 <= predictions) & (predictions <= y.max() + 1e-9))


def test_threads_and_tiles_change_nothing():
    (X, F, y), (X_new, F_new, _) = draw(1_500), draw(900, 1)
    fit = combine(X, F, y, alpha=0.5, beta=0.5)
    one_by_one = [fit.predict(X_new[[i]], F_new[[i]])[0] for i in range(0, 900, 50)]
    np.testing.assert_allclose(fit.predict(X_new, F_new)[::50], one_by_one)


@pytest.mark.parametrize("classes", [None, 3])
@pytest.mark.parametrize("bandwidth", [0.01, 0.7])
def test_the_compiled_pass_of_large_jobs_follows_the_definition(classes, bandwidth):
    (X, F, y), (X_new, F_new, _) = draw(3_301), draw(3_203, 1)
    X_new[-1] = 1e7
    y = y if classes is None else np.array(["a", "b", "c"])[np.digitize(y, [-1, 1])]
    fit = combine(X, F, y, alpha=bandwidth, beta=bandwidth, standardize=False)
    predictions = fit.predict(X_new, F_new)[:, None] if classes is None else fit.predict_proba(X_new, F_new)
    responses = y[:, None] if classes is None else y[:, None] == fit.classes
    for i in [*range(0, 3_203, 97), -2, -1]:
        squared = distances(X, X_new[i], bandwidth) + distances(F, F_new[i], bandwidth)
        weights = np.exp(squared.min() - squared)
        np.testing.assert_allclose(
            predictions[i], weights @ responses / weights.sum(), atol=1e-12 / bandwidth**2
        )
