import pickle
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from joblib import parallel_config
from scipy.signal import lfilter
from sklearn.linear_model import Lasso, LinearRegression, lars_path
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_predict

import cvxagg as ca


def regression(n, size, seed=0):
    rng = np.random.default_rng(seed)
    F = rng.normal(size=(n, size))
    return F, F[:, :3] @ [2, -1, 1] + rng.normal(size=n)


@pytest.mark.parametrize("shape", [(60, 8), (120, 900)])
@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
def test_a_lasso_path_is_that_of_least_angle_regression(shape, form):
    F, y = regression(*shape)
    knots = lars_path(F, y, method="lasso")[2]
    norms = np.abs(knots).sum(axis=0)
    radii = np.linspace(0.1, 0.95 * norms[-1], 30)
    found = ca.path(ca.Model(form(F), y, constraint=ca.Ball()), radii)
    expected = np.array([np.interp(radii, norms, column) for column in knots]).T
    np.testing.assert_allclose(found.weights, expected, atol=1e-6)
    np.testing.assert_allclose(
        [fit.gradient for fit in found.fits], (expected @ F.T - y) @ F / len(y), atol=1e-6
    )
    assert [fit.constraint.radius for fit in found.fits] == radii.tolist()


@pytest.mark.parametrize("gamma", [1, 1.5])
@pytest.mark.parametrize("radii", [np.linspace(0.2, 3, 10), [3, 2, 1, 1, 0, 2.5, 2.6]])
def test_warm_starts_change_no_answer(gamma, radii):
    F, y = regression(60, 700)
    weight = np.arange(60) % 3
    model = ca.Model(F, y > 0, "bernoulli", ca.Ball(gamma), intercept=True, sample_weight=weight)
    found = ca.path(model, radii)
    cold = [model.with_constraint(ca.Ball(gamma, radius)).solve() for radius in radii]
    np.testing.assert_allclose(found.objectives, [fit.objective for fit in cold], atol=1e-8)
    np.testing.assert_allclose(found.intercepts, [fit.intercept for fit in cold], atol=1e-4)
    assert model.constraint == ca.Ball(gamma) and found.gaps.max() < 1e-8


def test_three_ways_to_name_the_parameter():
    F, y = regression(50, 6)
    caps, cap = [0.2, 0.3, 0.5], cp.Parameter(nonneg=True, name="cap")
    cap.value = 1.0
    own = ca.Model(F, y, constraint=lambda w: [w >= 0, cp.sum(w) == 1, w <= cap])
    paths = [
        ca.path(own, caps, cap),
        ca.path(own, caps, lambda value: ca.Simplex() & ca.Box(0, value)),
        ca.path(own.with_constraint(ca.Simplex() & ca.Box(0, 1)), caps, "upper"),
    ]
    assert cap.value == 1 and paths[0].parameter == "cap"
    for found in paths:
        np.testing.assert_allclose(found.weights.max(axis=1), caps, atol=1e-9)
        np.testing.assert_allclose(found.weights, paths[0].weights, atol=1e-7)
    assert paths[0][0].model.solve().weights.max() == pytest.approx(0.2)


@pytest.mark.parametrize("factor", [1e-5, 1, 1e5])
def test_default_radii_run_from_nearly_nothing_to_the_free_fit(factor):
    F, y = regression(80, 5)
    found = ca.path(ca.Model(F * factor, y, constraint=ca.Ball()))
    free = np.linalg.lstsq(F * factor, y)[0]
    np.testing.assert_allclose(found[-1].weights, free, rtol=1e-5)
    assert found.values[0] < 0.02 * np.abs(free).sum() and 20 < len(found) < 60


def test_cross_validation_matches_a_loop():
    F, y = regression(60, 300)
    radii, splitter = [0.5, 2, 4, 6, 12], KFold(3)
    choice = ca.cross_validate_path(ca.Model(F, y, constraint=ca.Ball()), radii, cv=splitter)
    errors = np.zeros((5, 60))
    for train, test in splitter.split(F):
        for k, radius in enumerate(radii[:-1]):
            fit = ca.aggregate(F[train], y[train], constraint=ca.Ball(1, radius))
            errors[k, test] = (fit.predict(F[test]) - y[test]) ** 2
    np.testing.assert_allclose(choice.deviance[:3], errors.mean(axis=1)[:3], rtol=1e-5)
    np.testing.assert_allclose(choice.error[:3], errors.std(axis=1, ddof=1)[:3] / np.sqrt(60), rtol=1e-4)
    assert 2 <= choice.cautious <= choice.best == choice.fit.constraint.radius
    assert "held-out deviance" in choice.summary()


def test_plots_name_the_heaviest_columns():
    F, y = regression(60, 12)
    frame = pd.DataFrame(F, columns=["$a$", "_b", *"cdefghijkl"])
    choice = ca.cross_validate_path(ca.Model(frame, y, constraint=ca.Ball()), cv=3)
    ax = choice.path.plot()
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels[0] == r"\$a\$" and "_b" in labels and labels[-1] == "5 more"
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), choice.path.weights[:, 0])
    np.testing.assert_array_equal(choice.plot().lines[0].get_ydata(), choice.deviance)
    assert choice.path.summary()["radius"] == choice.values.tolist()


@pytest.mark.parametrize(
    ("constraint", "arguments", "message"),
    [
        (ca.Simplex(), ([1, 2],), "names no single parameter"),
        (ca.Ball(), ([],), "non-empty"),
        (ca.Ball(), ([1, np.nan],), "list of numbers"),
        (ca.Ball(), (None, "gamma"), "pass the values"),
        (ca.Ball() & ca.Simplex(), (), "pass the values"),
        (ca.Ball(), ([1], cp.Parameter()), "does not occur"),
        (ca.Ball(), ([1], 3), "parameter must be"),
    ],
)
def test_refusals(constraint, arguments, message):
    with pytest.raises(ValueError, match=message):
        ca.path(ca.Model(*regression(20, 3), constraint=constraint), *arguments)


def test_an_empty_set_names_its_value():
    with pytest.raises(ca.InfeasibleError) as caught:
        ca.path(ca.Model(*regression(20, 3), constraint=ca.Simplex() & ca.Box(0, 1)), [0.5, 0.2], "upper")
    assert "upper = 0.2" in caught.value.__notes__[0]


def test_folds_in_parallel_give_the_same_choice():
    model = ca.Model(*regression(50, 300), constraint=ca.Ball())
    with parallel_config("threading"):
        together = ca.cross_validate_path(model, [1, 2, 3, 4], n_jobs=2)
    np.testing.assert_allclose(together.deviance, ca.cross_validate_path(model, [1, 2, 3, 4]).deviance)


def tall(family, n, size):
    rng = np.random.default_rng(n)
    F = rng.normal(size=(n, size)) + rng.normal(size=(n, 1))
    theta = F[:, :3] @ [0.8, -0.6, 0.3]
    draws = {"gaussian": rng.normal(theta), "poisson": rng.poisson(np.exp(theta / 2))}
    return (
        F,
        draws.get(family, rng.logistic(theta) > 0),
        {"sample_weight": np.arange(n) % 4, "offset": F[:, 0] / 9},
    )


@pytest.mark.parametrize("shape", [(90, 5), (1200, 30), (80, 400)])
@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson"])
@pytest.mark.parametrize("by", ["radius", "elastic net"])
def test_values_solved_together_are_those_solved_alone(by, family, shape):
    F, y, options = tall(family, *shape)
    strength = cp.Parameter(nonneg=True, value=1.0)
    if by == "radius":
        model = ca.Model(F, y, family, ca.Ball(1), intercept=True, **options)
        found = ca.path(model, np.linspace(0.1, 2, 10))
    else:
        penalty = lambda w: strength * (cp.norm1(w) + cp.sum_squares(w))  # noqa: E731
        model = ca.Model(F, y, family, ca.Unconstrained(), intercept=True, penalty=penalty, **options)
        found = ca.path(model, np.geomspace(0.1, 0.02, 10), strength)
    assert sum("together" in fit.history[0].note for fit in found.fits) >= 8
    for fit in found.fits[::3]:
        alone = fit.model.solve(tol=1e-11)
        assert -1e-10 <= fit.objective - alone.objective <= fit.gap + 1e-13 <= 1e-8 and fit.proof
        assert fit.objective == pytest.approx(fit.model.objective(fit.weights, fit.intercept), 1e-12)
        assert fit.checksum == alone.checksum and fit.mean_deviance == pytest.approx(alone.mean_deviance)
        np.testing.assert_allclose(fit.weights, alone.weights, atol=1e-6)
        np.testing.assert_array_equal(fit.weights == 0, alone.weights == 0)
        np.testing.assert_allclose(fit.gradient, alone.gradient, atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)).weights, found.weights)


@pytest.mark.parametrize("strength_of", [lambda t: t + 0.1, cp.square, lambda t: cp.maximum(t, 0.3)])
def test_a_parameter_need_not_be_the_strength_itself(strength_of):
    F, y = regression(60, 5)
    t, values = cp.Parameter(nonneg=True, value=1.0), np.linspace(1, 0.2, 9)
    model = ca.Model(F, y, constraint=ca.Unconstrained(), penalty=lambda w: strength_of(t) * cp.norm1(w))
    lassos = [Lasso(strength_of(cp.Constant(v)).value.item(), fit_intercept=False, tol=1e-12) for v in values]
    np.testing.assert_allclose(
        ca.path(model, values, t).weights, [m.fit(F, y).coef_ for m in lassos], atol=1e-7
    )


def awkward_tables():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(300, 4)), rng.normal(size=300)
    level = 100 + X[:, :3] @ [1, 2, 3]
    yield level[:, None] + X[:, 2:] * [2, 3], level + noise, False
    yield X, X @ [1, -2, 3, 1] + 0.002 * noise, True
    raw = X[:, :3] * [2e7, 0.03, 0.5] + [5e7, 0, 1]
    yield raw, raw @ [5e-8, 60, 2] + 0.5 * noise, True


@pytest.mark.parametrize(("F", "y", "intercept"), list(awkward_tables()))
@pytest.mark.parametrize("penalty", [None, cp.norm1, cp.sum_squares])
def test_default_values_reach_the_best_at_any_level_noise_and_units(F, y, intercept, penalty):
    t, folds = cp.Parameter(nonneg=True, value=1.0), KFold(3)
    shape = {"constraint": ca.Unconstrained(), "penalty": lambda w: t * penalty(w)} if penalty else {}
    model = ca.Model(F, y, intercept=intercept, **shape or {"constraint": ca.Ball(1)})
    choice = ca.cross_validate_path(model, None, t if penalty else "radius", cv=folds)
    free = cross_val_predict(LinearRegression(fit_intercept=intercept), F / F.std(axis=0), y, cv=folds)
    assert choice.deviance.min() <= 1.02 * np.mean((free - y) ** 2)
    assert choice.path[0].mean_deviance >= 0.9 * np.mean((y - intercept * y.mean()) ** 2)


def test_a_wide_default_path_finds_a_sharp_best_radius_and_stops_short_of_separation():
    F, y = regression(80, 300)
    y = F[:, :3] @ [2, -1, 1] + 0.01 * np.sin(np.arange(80.0) ** 2)
    assert ca.cross_validate_path(ca.Model(F, y, constraint=ca.Ball()), cv=4).deviance.min() < 5e-4
    found = ca.path(ca.Model(F, y > 0, "bernoulli", ca.Ball()))
    assert found.objectives[-1] < 0.01 * np.log(2) < found.objectives[-2]


def test_the_cautious_penalty_is_the_stronger_one():
    F, y = regression(100, 20)
    t = cp.Parameter(nonneg=True, value=1.0)
    model = ca.Model(F, y, constraint=ca.Unconstrained(), penalty=lambda w: t * cp.norm1(w))
    choice = ca.cross_validate_path(model, parameter=t)
    assert choice.cautious > choice.best
    assert choice.values[1] < np.abs(y @ F).max() / 100 <= choice.values[0]


@pytest.mark.parametrize("n", [90, 1500])
def test_weights_count_in_training_and_in_scoring(n):
    F, y, options = tall("gaussian", n, 4)
    weight, radii = options["sample_weight"] ** 3, np.linspace(0.3, 9, 6)
    y = y + 2 * (weight == 1) * F[:, 3]
    model = ca.Model(F, y, constraint=ca.Ball(), intercept=True, sample_weight=weight)
    free = cross_val_predict(LinearRegression(), F, y, cv=KFold(3), params={"sample_weight": weight})
    found = ca.cross_validate_path(model, radii, cv=KFold(3)).deviance[-1]
    assert found == pytest.approx(np.average((free - y) ** 2, weights=weight), 1e-7)


def test_groups_stay_in_one_fold_and_count_once():
    F, y = regression(40, 25)
    rows, jitter = np.repeat(np.arange(40), 5), 1e-9 * np.random.default_rng(1).normal(size=200)
    once = ca.cross_validate_path(ca.Model(F, y, constraint=ca.Ball()), [2, 20])
    model = ca.Model(F[rows], y[rows] + jitter, constraint=ca.Ball())
    grouped, leaky = (ca.cross_validate_path(model, [2, 20], groups=groups) for groups in (rows, None))
    np.testing.assert_allclose([grouped.deviance, grouped.error], [once.deviance, once.error], rtol=1e-6)
    assert leaky.deviance[1] < grouped.deviance[1] / 2


def test_errors_allow_for_autocorrelation():
    series = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(40, 1000, 1)), axis=1)
    models = (ca.Model(F, np.zeros(1000), constraint=ca.Box(1, 2)) for F in series)
    choices = [ca.cross_validate_path(model, [1], "lower", cv=TimeSeriesSplit(2)) for model in models]
    ratio = np.mean([choice.error for choice in choices]) / np.std([choice.deviance for choice in choices])
    assert 0.75 < ratio < 1.4


def test_a_default_path_starts_from_a_point_that_has_no_multipliers():
    @dataclass
    class Hellinger(ca.ConvexSet):
        radius: float = 0.1

        def constraints(self, w):
            return [cp.sum(w) == 1, cp.sum(cp.sqrt(w)) / np.sqrt(w.size) >= 1 - self.radius]

    rng = np.random.default_rng(0)
    truth = rng.normal(size=300)
    F = np.column_stack([truth + error * rng.normal(size=300) for error in (0.3, 0.4, 0.5, 0.8, 1, 2)])
    y = rng.poisson(np.exp(truth))
    path = ca.path(ca.Model(F, y, "poisson", Hellinger()))
    assert path.weights[0] == pytest.approx(1 / 6, abs=0.06)
    assert path.weights[-1] == pytest.approx(ca.aggregate(F, y, "poisson").weights, abs=0.01)
