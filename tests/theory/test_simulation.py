import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom

import cvxagg as ca
from cvxagg import theory
from cvxagg.theory.replicates import Replicator
from cvxagg.theory.truth import tally

rng = np.random.default_rng(0)
F = 0.6 * rng.normal(size=(60, 4)) + 0.6 * rng.normal(size=(60, 1))
THETA, UNIT = F @ [0.7, 0.4, -0.2, 0] + 0.2 * F[:, 0] ** 2, ca.Gaussian(1)


@pytest.mark.parametrize("design", ["fixed", "known", "random"])
@pytest.mark.parametrize("family", [UNIT, ca.Bernoulli(), ca.Binomial(5), ca.Gamma(shape=3)], ids=repr)
@pytest.mark.parametrize("plain", [True, False])
def test_each_replicate_is_the_fit_that_a_user_would_get(family, design, plain, monkeypatch):
    shift, n = 4 * (family.domain[1] == 0), None if design == "fixed" else 80
    if family.name == "Bernoulli":  # As if the population were far larger than the sample.
        monkeypatch.setattr("cvxagg.theory.replicates._SPARSE", 0)
    G, mean = F - shift, family.mean(THETA - shift) * getattr(family, "trials", 1)
    extras = {} if plain or design == "known" else {"offset": F[:, 0] / 9, "sample_weight": np.exp(F[:, 1])}
    best = theory.oracle(G, mean, family, ca.Simplex(), intercept=not plain, per_trial=False, **extras)
    rows, y = best.truth.draw(np.random.default_rng(0), 2, n)
    fits = Replicator(best, ca.Simplex(), design, n or len(F)).fit(rows, y)
    for chosen, responses, found in zip(rows, y, fits, strict=True):
        options = {name: values[chosen] for name, values in extras.items()}
        options |= {"population": G if design == "known" else None, "intercept": not plain}
        fit = ca.aggregate(G[chosen], responses, family, scale="link", **options)
        assert found == pytest.approx([*fit.weights, fit.intercept], abs=2e-4)


@pytest.mark.parametrize("mass", [0.5, 0.7])  # With 0.5 the set is a single point.
@pytest.mark.parametrize(("units", "shift"), [(1e-7, 0), (1e7, 0), (1, 1e6)])
def test_the_excess_does_not_depend_on_units(units, shift, mass):
    def excess(units, shift):
        problem = (
            units * F + shift,
            units * THETA + shift,
            ca.Gaussian(units**2),
            ca.Simplex() & ca.TopK(2, mass),
        )
        return theory.simulate(*problem, replicates=10).excess

    assert excess(units, shift) == pytest.approx(excess(1, 0), abs=1e-6)


def test_another_spelling_of_a_set_gives_the_same_answer():
    def nuclear(w):
        return [cp.normNuc(cp.diag(w)) <= 0.8]

    one, other = (
        theory.simulate(F, THETA, UNIT, s, replicates=10).excess for s in (nuclear, ca.Ball(1, 0.8))
    )
    assert one == pytest.approx(other, abs=1e-5)


def test_the_mean_excess_is_the_exact_one_even_when_samples_are_separated():
    heads, radius = np.arange(9), 30
    with np.errstate(divide="ignore"):
        w = np.clip(np.log(heads / (8 - heads)), -radius, radius)
    possible = np.logaddexp(0, w) - 0.8 * w + 0.8 * np.log(0.8) + 0.2 * np.log(0.2)
    run = theory.simulate(np.ones((8, 1)), 0.8, "bernoulli", ca.Ball(1, radius), replicates=200)
    assert np.abs(run.excess[:, None] - possible).min(axis=1).max() < 1e-4
    assert run.mean == pytest.approx(binom.pmf(heads, 8, 0.8) @ possible, abs=4 * run.standard_error)


def test_samples_without_an_optimum_count_as_infinite():
    run = theory.simulate(np.ones((8, 1)), 0.8, "bernoulli", ca.Unconstrained(), replicates=60)
    assert 0 < np.isinf(run.excess).sum() < 30
    assert run.mean == run.mean_bound.value == np.inf and run.quantile(0.5) < 1
    assert "had no optimum" in repr(run)
    assert run.plot().get_xlabel() == "excess KL"


def test_the_result_depends_on_the_seed_and_not_on_the_workers():
    def excess(**options):
        return theory.simulate(
            F, expit(THETA), "bernoulli", ca.NonNegative(), replicates=600, **options
        ).excess

    assert np.array_equal(excess(n_jobs=2), excess())
    assert not np.array_equal(excess(seed=1), excess()) and len(np.unique(excess())) > 590


def test_tally():
    assert tally(np.array([[0, 2, 2], [1, 1, 0]]), np.arange(6.0).reshape(2, 3), 3).tolist() == [
        [0, 0, 3],
        [5, 7, 0],
    ]


def test_slopes_on_the_two_sides_of_the_elbow():
    signs, sizes = np.random.default_rng(1).choice([-1.0, 1.0], (1600, 1000)), [200, 400, 800, 1600]
    assert theory.elbow(min(sizes), radius=0.3) > 3 and theory.elbow(max(sizes), radius=0.3) < 1000
    few = theory.experiment(signs, 0, UNIT, ca.Ball(1, 0.3), n=sizes, M=3)
    many = theory.experiment(signs, 0, UNIT, ca.Ball(1, 0.3), n=sizes, replicates=60)
    assert few.slope == pytest.approx(-1, abs=0.08)
    assert many.slope == pytest.approx(-0.5, abs=0.08)


def test_experiments_over_m_and_gamma():
    ball = ca.Ball(1, 0.5)
    over_m = theory.experiment(F, THETA, UNIT, ca.Unconstrained(), M=[1, 2, 4])
    assert over_m.summary()["mean"] == pytest.approx([1 / 120, 2 / 120, 4 / 120], rel=0.15)
    assert over_m.summary()["mean bound"] == pytest.approx([1 / 120, 2 / 120, 4 / 120])
    over_gamma = theory.experiment(
        F, lambda F: F @ np.full(4, 0.5), UNIT, ball, gamma=[1, 2, np.inf], replicates=50
    )
    risks = over_gamma.summary()["oracle risk"]
    assert risks[0] > risks[1] > risks[2] == 0 and ball.gamma == 1
    drawn = {line.get_label(): line.get_ydata() for line in over_gamma.plot().lines}
    assert drawn["mean"] == pytest.approx([run.mean for run in over_gamma.runs])


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        (UNIT, {"n": [10, 20], "M": [1, 2]}, "exactly one"),
        (UNIT, {"n": [10, 61]}, "F has shape"),
        (UNIT, {"gamma": [1, 2]}, "gamma"),
        (UNIT, {"M": [2], "replicates": 1}, "replicates"),
        ("gaussian", {"M": [2]}, "variance"),
    ],
)
def test_bad_experiments_are_refused(family, options, message):
    with pytest.raises(ValueError, match=message):
        theory.experiment(F, THETA, family, ca.Simplex(), **options)
