"""Ordinary problems: the bounds are near the simulated excess, and so is the bootstrap's estimate."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy.stats import chi2

import cvxagg as ca
from cvxagg import theory

rng = np.random.default_rng(0)
TALL, W = rng.normal(size=(50_000, 5)), np.array([0.6, -0.4, 0.2, 0, 1])
F, FREE = TALL[:300, :3], ca.Unconstrained()


@pytest.mark.parametrize("family", [ca.Bernoulli(), ca.Poisson()], ids=repr)
def test_an_unconstrained_fit_is_bounded_near_its_quantile(family):
    # By Wilks's theorem, 2n times the excess is nearly χ²(5).
    found = theory.bound(TALL, family, FREE, 0.05, true_mean=family.mean(TALL @ W))
    assert 1 < found.value / (chi2.isf(0.05, 5) / 100_000) < 2.5 and found.source == "L2"


@pytest.mark.parametrize("design", ["fixed", "random"])
@pytest.mark.parametrize("family", [ca.Gaussian(2), ca.Binomial(6), ca.Poisson()], ids=repr)
def test_an_intercept_an_offset_and_sample_weights_together(family, design):
    G = np.clip(F, -1, 1)
    options = {"intercept": True, "offset": G[:, 0] ** 2, "sample_weight": np.tile([0, 1, 2, 1, 3], 60)}
    options |= {} if design == "fixed" else {"design": design, "n": 1500}
    mean = family.mean(1 + 0.3 * G[:, 0] * G[:, 1]) * getattr(family, "trials", 1)
    run = theory.simulate(G, mean, family, ca.Ball(1, 1), replicates=40, delta=0.2, **options)
    assert 1 < run.tail_bound.value / run.quantile(0.8) < 10


def test_the_oracle_takes_a_weight_of_two_as_two_rows():
    mean, weight, offset = np.exp(F[:, 0] ** 2 / 4), np.tile([2, 1, 0], 100), F[:, 1] / 2
    rows = np.repeat(np.arange(300), weight)
    best = theory.oracle(F, mean, "poisson", FREE, intercept=True, sample_weight=weight, offset=offset)
    columns = np.column_stack([F, np.ones(300), offset])[rows]
    twin = theory.oracle(columns, mean[rows], "poisson", lambda w: [w[4] == 1])
    assert [*best.weights, best.intercept, 1] == pytest.approx(twin.weights, abs=1e-6)
    assert best.excess(W[:3], 0.3) == pytest.approx(twin.excess([*W[:3], 0.3, 1]))
    assert best.distance(W[:3], 0.3) == pytest.approx(twin.distance([*W[:3], 0.3, 1]), rel=1e-5)
    risk = theory.kl_risk(
        F, mean, "poisson", best.weights, best.intercept, sample_weight=weight, offset=offset
    )
    assert risk == pytest.approx(twin.risk)
    with pytest.raises(ValueError, match="intercept"):
        best.excess(W[:3])


def test_an_experiment_takes_the_first_rows_of_the_offset_and_the_weights():
    options = {"offset": F[:, 1], "sample_weight": np.exp(F[:, 2])}
    (run,) = theory.experiment(F, 1, "poisson", ca.Simplex(), n=[50], replicates=2, **options).runs
    first = {name: values[:50] for name, values in options.items()}
    assert run.oracle.risk == pytest.approx(theory.oracle(F[:50], 1, "poisson", ca.Simplex(), **first).risk)


def test_a_free_intercept_gets_no_bound_where_samples_can_lack_an_optimum():
    for options in {"true_mean": 0.3}, {"delta": 0.05}, {"delta": 0.05, "true_mean": 1e-3}:
        assert theory.bound(F, "bernoulli", ca.Simplex(), intercept=True, **options).value == np.inf


def test_the_bootstrap_finds_the_sandwich_formula():
    y = F @ W[:3] + (0.5 + np.abs(F[:, 0])) * rng.normal(size=300)
    weight, X = rng.uniform(0.5, 2, 300), np.column_stack([F, np.ones(300)])
    fit = ca.aggregate(F, y, ca.Gaussian(4), FREE, intercept=True, sample_weight=weight)
    scores = X * (weight * (y - fit.predict(F)))[:, None]
    expected = np.trace(np.linalg.solve(X.T * weight @ X, scores.T @ scores)) / (2 * 4 * weight.sum())
    estimate = theory.estimate_excess(fit)
    assert estimate.mean == pytest.approx(expected, abs=3 * estimate.standard_error)
    assert estimate.standard_error < expected / 10
    assert "estimate of the excess KL" in repr(estimate) and "not a bound" in repr(estimate)


def test_the_bootstrap_takes_any_loss_and_penalty_and_counts_separated_resamples():
    y = 1.0 * (F[:, 0] + F[:, 1] / 3 > 0)
    ridge = ca.aggregate(F, y, "hinge", FREE, penalty=lambda w: cp.sum_squares(w) / 10)
    estimate = theory.estimate_excess(ridge, 5)
    assert estimate.measure == "objective" and 0 < estimate.mean < ridge.objective / 10
    rare = theory.estimate_excess(ca.aggregate(np.ones(20), np.arange(20) == 0, "bernoulli", FREE), 20)
    assert rare.mean == np.inf and rare.quantile(0.2) < 1 and "no optimum" in repr(rare)


def test_the_bootstrap_refuses_a_fit_that_it_cannot_repeat():
    radius = cp.Parameter(value=0.1)
    fit = ca.aggregate(F, F @ W[:3], "gaussian", lambda w: [cp.norm1(w) <= radius])
    with pytest.raises(ValueError, match="saved fit"):
        theory.estimate_excess(pickle.loads(pickle.dumps(fit)))
    radius.value = 1
    with pytest.raises(ValueError, match="changed"):
        theory.estimate_excess(fit)


def test_the_bootstrap_of_the_estimator_for_known_design():
    # With a constant column the fit is the mean of y, so the excess is half the variance of that mean.
    y = F[:40, 0]
    fit = ca.aggregate(np.ones(40), y, ca.Gaussian(1), FREE, population=np.ones(7))
    estimate = theory.estimate_excess(fit, 100)
    assert estimate.mean == pytest.approx(y.var() / 80, abs=3 * estimate.standard_error)


@pytest.mark.parametrize("design", ["fixed", "known", "random"])
def test_a_set_may_name_columns_or_be_an_oracle(design):
    def results(table, shape):
        (run,) = theory.experiment(table, 0.6, "bernoulli", shape, M=[2], replicates=3, design=design).runs
        return [*run.excess, run.mean_bound["L1" if design == "random" else "R1"].value]

    table = dict(zip("abc", F.T, strict=True))
    assert results(table, ca.Box(0, {"a": 0.01, "b": 1})) == pytest.approx(results(F, ca.Box(0, [0.01, 1])))
    corners = ca.OracleSet(argmax=lambda z: np.eye(2)[z.argmax()])
    assert results(F, corners) == pytest.approx(results(F, ca.Simplex()), rel=1e-3, abs=1e-7)


def test_a_simulation_refuses_a_set_that_reads_the_sample():
    with pytest.raises(ValueError, match="takes `data`"):
        theory.simulate(F, 0.6, "bernoulli", lambda w, data: [cp.sum(data.theta) == data.y.sum()])
