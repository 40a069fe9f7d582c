import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from joblib import parallel_config
from sklearn.linear_model import lars_path
from sklearn.model_selection import KFold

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
