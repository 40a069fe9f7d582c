"""The leave-one-out loss, its gradient, and what tuning achieves."""

import io
import sys

import numpy as np
import pytest

from cvxagg import load, progress, save
from cvxagg.mixcobra import KERNELS, cobra, combine
from cvxagg.mixcobra.leave_out import LeaveOut
from cvxagg.mixcobra.matrix import mixed_loss


def draw(n, d=3, seed=0):
    """Only the first two inputs matter, and the machines see only the first."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, d))
    F = np.sin(3 * X[:, :1]) + rng.normal(0, [0.2, 0.4], (n, 2))
    return X, F, np.sin(3 * X[:, 0]) + 2 * X[:, 1] ** 2 + rng.normal(0, 0.15, n)


def error(fit, X, F, y):
    return np.mean((fit.predict(X, F) - y) ** 2)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("grouped", [False, True])
def test_the_loss_is_that_of_refitting_without_each_row(kernel, grouped):
    X, F, y = draw(24)
    weight, groups = np.linspace(0.5, 2, 24), np.arange(24) // (3 if grouped else 1)
    options = {"kernel": kernel, "alpha": 0.9, "beta": 1.1, "standardize": False}
    errors = []
    for i in range(24):
        rest = groups != groups[i]
        fit = combine(X[rest], F[rest], y[rest], sample_weight=weight[rest], **options)
        errors.append(error(fit, X[[i]], F[[i]], y[i]))
    fit = combine(X, F, y, sample_weight=weight, groups=groups if grouped else None, **options)
    assert fit.loss == pytest.approx(np.average(errors, weights=weight))


@pytest.mark.parametrize("classes", [1, 3])
def test_the_gradient_matches_finite_differences(classes):
    rng = np.random.default_rng(0)
    points, score = (
        rng.normal(size=(40, 4)),
        LeaveOut.of(rng.normal(size=(40, classes)), rng.random(40), None),
    )
    steps = np.exp(1e-5 * np.eye(4) / 2)
    slopes = [(score.gaussian_loss(points * s)[0] - score.gaussian_loss(points / s)[0]) / 2e-5 for s in steps]
    np.testing.assert_allclose(score.gaussian_loss(points)[1], slopes, rtol=1e-5)


@pytest.mark.parametrize("kernel", [*KERNELS, lambda s: np.exp(-s / 500)])
def test_two_tuned_bandwidths_do_as_well_as_a_grid(kernel):
    X, F, y = draw(150)
    grid = 2.0 ** np.arange(-8, 4, 0.7)
    best = combine(X, F, y, kernel=kernel, alpha=1, beta=1).loss_surface(grid, grid).min()
    fit = combine(X, F, y, kernel=kernel, anisotropic=False)
    assert isinstance(fit.alpha, float) and isinstance(fit.beta, float)
    assert fit.loss <= 1.03 * best


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("d", [2, 3])
def test_the_search_does_not_overshoot_to_the_nearest_neighbour(d, seed):
    X, F, y = draw(400, d, seed)
    fit = combine(X, np.column_stack([F, np.random.default_rng(9).normal(0, 10, 400)]), y, anisotropic=False)
    assert fit.loss <= 1.02 * fit.loss_surface(2.0 ** np.arange(10), [1]).min()


def test_a_given_bandwidth_is_kept_while_the_other_is_tuned():
    X, F, y = draw(150)
    grid = 2.0 ** np.arange(-4, 4, 0.5)
    for given, factors in (({"alpha": 0.7}, ([1], grid)), ({"beta": np.inf}, (grid, [1]))):
        fit = combine(X, F, y, anisotropic=False, **given)
        assert all(getattr(fit, name) == value for name, value in given.items())
        assert fit.loss <= 1.01 * fit.loss_surface(*factors).min()


@pytest.mark.parametrize("d", [10, 300])
def test_irrelevant_inputs_fade_out(d):
    train, test = draw(500, d), draw(500, d, seed=1)
    fit = combine(*train)
    assert set(np.argsort(fit.alpha)[:2]) == {0, 1}
    assert error(fit, *test) < 0.06 < error(combine(*train, anisotropic=False), *test) / 2


def test_fair_machines_do_not_hide_two_better_inputs_among_many():
    def with_steps(X, F, y):
        mean = np.sin(3 * X[:, 0]) + 2 * X[:, 1] ** 2
        return (
            X,
            np.column_stack([X[:, 0], np.round(mean / 0.8), np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + F[:, 0]]),
            y,
        )

    train, test = with_steps(*draw(500, 22)), with_steps(*draw(500, 22, seed=1))
    told = combine(train[0][:, :2], *train[1:])
    assert error(combine(*train), *test) < 1.2 * error(told, test[0][:, :2], *test[1:])


@pytest.mark.parametrize("size", [1, 1e8])
def test_a_bad_machine_fades_out(size):
    rng = np.random.default_rng(2)
    train, test = draw(300), draw(500, seed=1)
    spoilt = [(X, np.column_stack([F, rng.normal(0, size, len(y))]), y) for X, F, y in (train, test)]
    fit = combine(*spoilt[0])
    relevance = fit.relevance()
    assert dict(zip(relevance["column"], relevance["relevance"], strict=True))["f2"] < 0.02
    assert error(fit, *spoilt[1]) < 1.05 * error(combine(*train), *test)


@pytest.mark.parametrize("anisotropic", [False, True])
def test_one_wild_training_value_does_not_blur_its_column(anisotropic):
    (X, F, y), test = draw(300), draw(500, seed=1)
    clean = error(combine(X, F, y, anisotropic=anisotropic), *test)
    F[0, 0] = 1e9
    assert error(combine(X, F, y, anisotropic=anisotropic), *test) < 1.1 * clean


@pytest.mark.parametrize(("n", "cells"), [(600, 4), (5_000, 12)])
def test_a_checkerboard_is_learnt_from_useless_machines(n, cells):
    rng = np.random.default_rng(0)
    X, F = rng.random((n + 500, 2)), rng.integers(2, size=(n + 500, 2))
    y = np.floor(cells * X).sum(axis=1) % 2
    fit = combine(X[:n], F[:n], y[:n], "classification")
    assert np.mean(fit.predict(X[n:], F[n:]) != y[n:]) < 0.15


def test_groups_stop_repeated_rows_from_predicting_each_other():
    (X, F, y), test = draw(150), draw(500, seed=1)
    twice = np.repeat(np.arange(150), 2)
    fit = combine(X[twice], F[twice], y[twice], anisotropic=False, groups=twice)
    assert error(fit, *test) < 1.05 * error(combine(X, F, y, anisotropic=False), *test)


@pytest.mark.parametrize("d", [1, 4])
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_copied_rows_count_as_weights_and_not_as_neighbours(task, d):
    X, F, y = draw(200, 4)
    X, y = X[:, :d], y if task == "regression" else y > 0.6
    counts = np.random.default_rng(0).integers(1, 4, 200)
    rows, options = np.repeat(np.arange(200), counts), {"task": task, "standardize": False}
    copied, weighted = (
        combine(X[rows], F[rows], y[rows], **options),
        combine(X, F, y, sample_weight=counts, **options),
    )
    np.testing.assert_allclose(copied.alpha, weighted.alpha, rtol=1e-4)
    assert copied.loss == pytest.approx(weighted.loss, rel=1e-4)


def test_copied_rows_do_not_fool_cobra():
    _, F, y = draw(200)
    once, twice = cobra(F, y), cobra(np.tile(F, (2, 1)), np.tile(y, 2))
    assert (twice.epsilon, twice.agree, twice.loss) == pytest.approx((once.epsilon, once.agree, once.loss))


@pytest.mark.parametrize("noise", [0, 0.1])
def test_equal_rows_in_a_table_of_categories_still_predict_each_other(noise):
    rng = np.random.default_rng(0)
    X, F = rng.integers(5, size=(400, 2)), rng.random((400, 1))
    truth = X.sum(axis=1) % 2 == 1
    assert np.mean(combine(X, F, truth ^ (rng.random(400) < noise)).predict(X, F) == truth) > 0.98


@pytest.mark.parametrize(("n", "periods", "trend"), [(100, 4, 0), (100, 6, 3), (400, 12, 3), (400, 30, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_a_wave_in_one_of_two_inputs_is_found(n, periods, trend, seed):
    rng = np.random.default_rng(seed)
    X, F = rng.uniform(size=(n + 300, 2)), rng.normal(size=(n + 300, 1))
    y = 3 * np.sin(2 * np.pi * periods * X[:, 0]) + trend * X[:, 1] + rng.normal(0, 0.2, n + 300)
    assert error(combine(X[:n], F[:n], y[:n]), X[n:], F[n:], y[n:]) < 0.3 * y.var()


@pytest.mark.parametrize("kernel", ["gaussian", "uniform"])
def test_degenerate_tables(kernel):
    X, F, y = draw(20)
    np.testing.assert_allclose(combine(X, F, np.full(20, 3.0), kernel=kernel).predict(X, F), 3)
    np.testing.assert_allclose(combine(0 * X, 0 * F, y, kernel=kernel).predict(X, F), y.mean())
    assert np.isfinite(combine(X[:2], F[:2], y[:2], kernel=kernel).predict(X, F)).all()


def test_tuning_shows_progress_only_on_a_terminal(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    for terminal in (False, True, True):
        stream = io.StringIO()
        stream.isatty = lambda terminal=terminal: terminal
        monkeypatch.setattr(sys, "stderr", stream)
        combine(*draw(50))
        assert ("Tuning bandwidths" in stream.getvalue()) == terminal


def test_the_matrix_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    points, mixing, step = rng.normal(size=(40, 3)), *rng.normal(size=(2, 3, 3))
    score = LeaveOut.of(rng.normal(size=(40, 2)), rng.random(40), np.arange(40) // 2)
    ahead, behind = (score.gaussian_loss(points @ (mixing + h * step))[0] for h in (1e-6, -1e-6))
    assert np.vdot(mixed_loss(points, mixing, score)[1], step) == pytest.approx((ahead - behind) / 2e-6, 1e-5)


def test_a_full_matrix_follows_a_slanted_ridge_and_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    X, F = rng.uniform(-1, 1, (1_500, 3)), rng.normal(size=(1_500, 1))
    y = np.sin(3 * X.sum(axis=1)) + rng.normal(0, 0.1, 1_500)
    full, diagonal = (combine(X[:500], F[:500], y[:500], anisotropic=kind) for kind in ("full", True))
    assert error(full, X[500:], F[500:], y[500:]) < 0.6 * error(diagonal, X[500:], F[500:], y[500:])
    save(full, tmp_path / "full.json")
    np.testing.assert_array_equal(load(tmp_path / "full.json").predict(X, F), full.predict(X, F))
    with pytest.raises(ValueError, match="Gaussian"):
        combine(X, F, y, kernel="uniform", anisotropic="full")
