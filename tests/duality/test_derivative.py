"""Derivatives against formulas and against refits."""

import cvxpy as cp
import numpy as np
import pytest

import cvxagg as ca

rng = np.random.default_rng(1)
F = rng.normal(size=(120, 6))
theta = F @ [0.9, 0.5, 0.2, -0.4, 0, 0]
y, labels = theta + 0.3 * rng.normal(size=120), 1.0 * (theta > rng.logistic(size=120))

CASES = {
    "lasso": (0.05, lambda p: {"constraint": ca.Unconstrained(), "penalty": lambda w: p * cp.norm1(w)}),
    "cap": (0.4, lambda p: {"constraint": lambda w: [w >= 0, cp.sum(w) == 1, w <= p]}),
    "ball": (0.6, lambda p: {"constraint": lambda w: [cp.norm2(w) <= p]}),
    "not affine": (3.0, lambda p: {"constraint": ca.Simplex() & (lambda w: [cp.norm2(w) <= p**-0.5])}),
    "entropy": (0.1, lambda p: {"penalty": lambda w: -p * cp.sum(cp.entr(w))}),
    "nuclear": (0.7, lambda p: {"constraint": lambda w: [cp.normNuc(cp.reshape(w, (2, 3), order="C")) <= p]}),
    "top two": (0.7, lambda p: {"constraint": ca.Simplex() & (lambda w: [cp.sum_largest(w, 2) <= p])}),
    "groups": (
        0.08,
        lambda p: {
            "constraint": ca.Unconstrained(),
            "penalty": lambda w: p * sum(cp.norm2(w[k : k + 2]) for k in (0, 2, 4)),
        },
    ),
    "normal": (np.arange(1.0, 7), lambda p: {"constraint": lambda w: [w >= 0, p @ w <= 1]}),
    "slack": (9.0, lambda p: {"constraint": lambda w: [cp.norm2(w) <= p]}),
}


def by_refits(model, parameter, step):
    value, slopes = np.array(parameter.value), []
    for entry in np.eye(value.size).reshape(-1, *value.shape):
        ends = []
        for side in 1, -1:
            parameter.value = value + side * step * entry
            ends.append(model.solve(tol=1e-10).weights)
        slopes.append((ends[0] - ends[1]) / (2 * step))
    parameter.value = value
    return np.transpose(slopes).reshape(-1, *value.shape)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("family", "responses"), [("gaussian", y), ("bernoulli", labels)], ids=["y", "labels"]
)
def test_derivatives_are_those_of_refits(name, family, responses):
    value, options = CASES[name]
    parameter = cp.Parameter(np.shape(value), nonneg=True, value=value)
    model = ca.Model(F, responses, family, intercept=True, **options(parameter))
    found = model.solve().derivative(parameter)
    assert np.array_equal(parameter.value, value)
    assert found == pytest.approx(by_refits(model, parameter, 3e-3 * np.min(value)), rel=2e-4, abs=2e-4)
    assert (np.abs(found).max() > 1e-2) == (name != "slack")


@pytest.mark.parametrize("units", [1, 1e6, 1e-6])
def test_ridge_has_its_formula(units):
    strength = cp.Parameter(nonneg=True, value=0.3 * units**2)
    fit = ca.aggregate(
        F * units, y, constraint=ca.Unconstrained(), penalty=lambda w: strength * cp.sum_squares(w) / 2
    )
    expected = -np.linalg.solve(F.T @ F / 120 + 0.3 * np.eye(6), fit.weights) / units**2
    assert fit.derivative(strength) == pytest.approx(expected, rel=1e-7, abs=0)


def test_a_strength_of_zero_has_one_side():
    strength = cp.Parameter(nonneg=True, value=0.0)
    fit = ca.aggregate(F, y, constraint=ca.Unconstrained(), penalty=lambda w: strength * cp.sum_squares(w))
    assert fit.derivative(strength) == pytest.approx(
        -2 * np.linalg.solve(F.T @ F / 120, fit.weights), rel=1e-5
    )


def test_a_loss_with_kinks():
    radius = cp.Parameter(value=0.8)
    model = ca.Model(F, y, ca.Quantile(0.7), lambda w: [cp.norm1(w) <= radius])
    assert model.solve().derivative(radius) == pytest.approx(by_refits(model, radius, 1e-5), abs=1e-5)


def test_it_says_where_there_is_none():
    strength = cp.Parameter(nonneg=True, value=np.abs(y @ F).max() / 120)  # Where the first column enters.
    lasso = ca.aggregate(F, y, constraint=ca.Unconstrained(), penalty=lambda w: strength * cp.norm1(w))
    with pytest.raises(ValueError, match=r"does not exist.*Column 0"):
        lasso.derivative(strength)
    radius = cp.Parameter(value=np.linalg.norm(np.linalg.lstsq(F, y)[0]))
    with pytest.raises(ValueError, match="does not exist"):
        ca.aggregate(F, y, constraint=lambda w: [cp.norm2(w) <= radius]).derivative(radius)
    with pytest.raises(ValueError, match="not unique"):
        ca.aggregate(F[:, [0, 0, 1]], y, constraint=lambda w: [w >= 0, cp.sum(w) <= radius]).derivative(
            radius
        )
    with pytest.raises(ValueError, match=r"not a cp\.Parameter of this fit"):
        lasso.derivative(radius)
    strength.value = 0.1
    with pytest.raises(ValueError, match="has changed"):
        lasso.derivative(strength)
