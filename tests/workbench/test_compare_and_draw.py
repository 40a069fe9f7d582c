import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

import cvxagg as ca
from cvxagg import theory, workbench
from cvxagg.workbench.slices import cut

rng = np.random.default_rng(0)
F = rng.normal(size=(120, 4))
y = F @ [0.8, 0.7, -0.5, 0] + 0.5 * rng.normal(size=120)
labels = 1.0 * (rng.random(120) < expit(F[:, 0]))


def area(outline):
    x, y = outline.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def test_deviances_are_scikit_learns_and_bounds_are_theorys():
    cv, family = KFold(4, shuffle=True, random_state=0), ca.Gaussian(0.25)
    sets = {"simplex": ca.Simplex(), "positive": ca.NonNegative(), "free": ca.Unconstrained()}
    result = workbench.compare(F, y, family, sets, cv=cv)
    peers = [LinearRegression(fit_intercept=False, positive=positive) for positive in (True, False)]
    positive, free = ((cross_val_predict(peer, F, y, cv=cv) - y) ** 2 for peer in peers)
    assert result.best == "free"
    assert result.deviance[1:] == pytest.approx([positive.mean(), free.mean()])
    assert result.error[1:] == pytest.approx([np.std(positive - free, ddof=1) / np.sqrt(120), 0])
    assert result.summary()["bound"] == [theory.bound(F, family, shape).value for shape in sets.values()]
    assert [label.get_text() for label in result.plot().axes[0].get_yticklabels()] == list(sets)


def test_workers_do_not_change_a_comparison():
    sets = [ca.Simplex(), lambda w: [cp.norm2(w) <= 1]]
    with parallel_config(backend="threading"):
        parallel = workbench.compare(F, labels, "bernoulli", sets, n_jobs=2)
    assert np.array_equal(parallel.deviance, workbench.compare(F, labels, "bernoulli", sets).deviance)


def test_means_are_bounded_on_the_link_scale():
    result = workbench.compare(expit(F), labels, "bernoulli", [ca.Simplex()], scale="mean")
    assert result.bounds[0].value == pytest.approx(theory.bound(F, "bernoulli", ca.Simplex()).value)


@pytest.mark.parametrize(
    "option", [{"intercept": True}, {"offset": F[:, 3]}, {"sample_weight": np.arange(120) % 3}]
)
def test_bounds_follow_the_data_options(option):
    given = {"delta": 0.1, "true_mean": expit(F[:, 0])}
    result = workbench.compare(F, labels, "bernoulli", [ca.Simplex()], bound_options=given, **option)
    expected = theory.bound(F, "bernoulli", ca.Simplex(), **given, **option).value
    assert result.bounds[0].value == pytest.approx(expected) and expected < np.inf
    assert expected != pytest.approx(theory.bound(F, "bernoulli", ca.Simplex(), **given).value)


@pytest.mark.parametrize("option", [{"pool": "linear"}, {"penalty": cp.sum_squares, "scale": "mean"}])
def test_no_bound_is_claimed_beyond_the_theory(option):
    result = workbench.compare(expit(F), labels, "bernoulli", [ca.Simplex()], **option)
    assert result.bounds[0].value == np.inf and "no bound covers a" in repr(result)
    result.plot()


def test_a_set_without_an_optimum_loses_and_is_named():
    result = workbench.compare(F, 1.0 * (F[:, 0] > 0), "bernoulli", [ca.Unconstrained(), ca.Ball(1, 3)])
    assert result.deviance[0] == np.inf and result.best.startswith("Ball")
    assert result.notes[0].startswith("Unconstrained(): ")


@pytest.mark.parametrize("cv", [1, 2.5, [([0, 1, 2], [2, 3])], []])
def test_bad_folds_are_refused(cv):
    with pytest.raises(ValueError, match="cv "):
        workbench.compare(F, y, "gaussian", [ca.Simplex()], cv=cv)


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        (ca.Ball(1, 2), {}, 8),
        (ca.Ball(2, 1e-4), {}, np.pi * 1e-8),
        (ca.Ball(2, 1), {"through": [0, 0, 0.6], "columns": [0, 1]}, np.pi * 0.64),
        (ca.Ellipsoid(np.diag([1, 4])), {}, np.pi / 2),
        (ca.Simplex(), {}, np.sqrt(3) / 4),
        (ca.Simplex() & ca.Ordered(), {}, np.sqrt(3) / 24),
        (ca.Simplex() & ca.TopK(1, 0.5), {}, np.sqrt(3) / 16),
    ],
)
def test_outlines_have_the_right_area(shape, options, expected):
    assert area(cut(shape, **options).outline) == pytest.approx(expected, rel=3e-3)


def test_an_open_set_fills_its_side_of_the_window():
    picture = cut(ca.NonNegative())
    assert picture.outline.min(axis=0) == pytest.approx([0, 0], abs=1e-7)
    assert np.all(picture.outline.max(axis=0) > picture.window[1])


def test_an_open_set_is_drawn_at_its_own_scale():
    assert cut(ca.TotalVariation(50)).window == pytest.approx(np.array([[-50, -50], [50, 50]]))


def test_contours_are_the_objective_and_the_star_is_the_optimum():
    fit = ca.aggregate(pd.DataFrame(F, columns=list("ab$d")), y, "gaussian", ca.Ball(1, 1.5))
    picture = cut(fit, columns=["$", "a"])
    first, second, rise = (grid[5, 20] for grid in picture.objective)
    w = np.array([second, fit.weights[1], first, fit.weights[3]])
    assert rise == pytest.approx(np.mean((F @ w - y) ** 2) / 2 - fit.objective)
    ax = workbench.draw(fit, columns=["$", "a"])
    star = next(line for line in ax.lines if line.get_label() == "optimum")
    assert star.get_xydata()[0] == pytest.approx(fit.weights[[2, 0]])
    assert ax.get_xlabel() == r"\$"


def test_a_mixture_is_drawn_in_its_triangle():
    model = ca.Model(F[:, :3], y)
    w = model.solve().weights
    assert cut(model).optimum == pytest.approx([w[1] + w[2] / 2, w[2] * np.sqrt(3) / 2])
    assert [text.get_text() for text in workbench.draw(model).texts] == ["w[0]", "w[1]", "w[2]"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": [0, 0]}, "two or three"),
        ({"columns": ["x", 1]}, "two or three"),
        ({"size": 1}, "two weights"),
        ({"through": [0, 0, 2], "columns": [0, 1]}, "misses the set"),
    ],
)
def test_bad_slices_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        workbench.draw(ca.Ball(2, 1), **options)


def doubly_stochastic(w):
    table = cp.reshape(w, (2, 3), order="C")
    return [w >= 0, table.sum(axis=0) == 1 / 3, table.sum(axis=1) == 1 / 2]


@pytest.mark.parametrize(
    "shape",
    [
        ca.Simplex() & ca.Box(0, 0.2),
        ca.Simplex() & ca.TopK(2, 0.4),
        ca.KLBall(None, 1e-3),
        doubly_stochastic,
        lambda w: [cp.sum(w) == 0, cp.norm1(w) <= 0.5],
    ],
)
def test_the_default_slice_shows_the_set(shape):
    table = np.random.default_rng(0).normal(size=(90, 6))
    picture = cut(ca.aggregate(table, table @ [0.4, 0.3, 0.2, 0.1, 0, 0], constraint=shape))
    assert area(picture.outline) > 0.05 * np.ptp(picture.window, axis=0).prod()


def test_iterates_and_bounds_are_drawn_and_legends_cover_nothing():
    fit = ca.aggregate(F[:, :2], 1.0 * (y > 0), "bernoulli", ca.Ball(2, 9))
    events = [event for event in fit.history if event.weights is not None]
    picture, convergence = workbench.draw(fit), fit.plot_convergence()
    path = next(line for line in picture.lines if line.get_label() == "iterates")
    assert len(events) > 2 and path.get_xydata() == pytest.approx(np.array([e.weights for e in events]))
    above, below = (line.get_ydata()[0] for line in convergence.lines[:2])
    assert [above, below] == pytest.approx(
        [events[0].objective - fit.objective, fit.objective - events[0].bound]
    )
    for ax in picture, convergence:
        ax.figure.canvas.draw()
        legend = ax.get_legend().get_window_extent()
        assert 0 <= legend.y0 < legend.y1 < ax.xaxis.label.get_window_extent().y0
