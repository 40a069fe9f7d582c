"""Problems on which a bound is nearly attained, so that it must hold and half of it must not."""

import numpy as np
import pytest
from scipy.linalg import hadamard
from scipy.stats import chi2, norm

import cvxagg as ca
from cvxagg import theory, workbench
from cvxagg.theory.width import BERNOULLI_VARIANCE

rng = np.random.default_rng(0)
UNIT, FREE = ca.Gaussian(1), ca.Unconstrained()
ORTHONORMAL, SIGNS = hadamard(1024).astype(float), np.array([[1.0], [-1.0]])


def assert_tight(measured, bound, error=0.0):
    assert bound / 2 < measured - 3 * error <= bound


def assert_tight_mean(values, bound):
    assert_tight(np.mean(values), bound, np.std(values) / np.sqrt(len(values)))


def test_a1_and_a2_for_least_squares():
    run = theory.simulate(ORTHONORMAL[:64, :5], 0.3, UNIT, FREE, replicates=4000)
    assert_tight_mean(run.excess, run.mean_bound["A1"].value)
    assert_tight(run.quantile(0.95), run.tail_bound["A2"].value)
    assert_tight_mean(run.distance, theory.bound(ORTHONORMAL[:64, :5], UNIT, FREE, metric="l2").value)


@pytest.mark.parametrize("rank", [1, 5, 100])
def test_a2_against_the_exact_quantile(rank):
    assert_tight(chi2.isf(0.05, rank) / 256, theory.bound(ORTHONORMAL[:128, :rank], UNIT, FREE, 0.05).value)


def test_a1_for_bernoulli():
    run = theory.simulate(np.ones((1000, 1)), 0.5, "bernoulli", ca.Ball(1, 0.3), replicates=1500)
    assert_tight_mean(run.excess, run.mean_bound["A1"].value)


def test_k1():
    run = theory.simulate(SIGNS, 1, ca.Gaussian(0.01), ca.Box(-1, 1), design="known", n=100, replicates=3000)
    assert_tight_mean(run.excess, run.mean_bound["K1"].value)


def test_b1():
    # With orthonormal columns the aggregate is the projection of the columns' scores.
    shape, truth = ca.Ball(1, 0.001), 2.8 / 32 * np.eye(1024)[0]
    weights = workbench.project(shape, truth + rng.normal(size=(6000, 1024)) / 32)
    excess = (np.sum((weights - truth) ** 2, axis=1) - (truth[0] - 0.001) ** 2) / 2
    assert_tight_mean(excess, theory.bound(ORTHONORMAL, UNIT, shape, rank=1024, draws=0)["B1"].value)


@pytest.mark.parametrize(("gamma", "q"), [(1, np.inf), (1.5, 3), (2, 2)])
def test_b1_and_w1_against_the_width(gamma, q):
    widths = np.linalg.norm(rng.normal(size=(1000, 256)) / 16, q, axis=1)
    found = theory.bound(ORTHONORMAL[:256, :256], UNIT, ca.Ball(gamma, 1))
    assert_tight_mean(widths, found["B1"].value)
    assert found["W1"].simulated and found["W1"].value == pytest.approx(widths.mean(), rel=0.03)


@pytest.mark.parametrize(("mean", "delta"), [(0.16, 0.05), (0.22, 0.01)])
def test_b2_and_w2(mean, delta):
    run = theory.simulate(np.ones((100, 1)), mean, UNIT, ca.Ball(1, 0.001), delta=delta, replicates=6000)
    # The largest excess, 2Rμ, has a probability just above delta.
    assert norm.cdf(-10 * (mean + 0.001)) > delta
    for name in "B2", "W2":
        assert_tight(run.quantile(1 - delta / 2), run.tail_bound[name].value)


def test_c1_and_c2():
    F = rng.choice([-1.0, 1.0], (100, 1000))
    widths = np.abs((rng.poisson(3, (2000, 100)) - 3) @ F / 100).max(axis=1)
    mean, tail = (theory.bound(F, "poisson", ca.Ball(1, 1), delta, true_mean=3) for delta in (None, 0.05))
    assert_tight_mean(widths, mean["C1"].value)
    assert_tight(np.quantile(2 * widths, 0.95), tail["C2"].value)
    assert mean["W1"].value == pytest.approx(widths.mean(), rel=0.03)
    assert tail["W2"].value == pytest.approx(np.quantile(2 * widths, 0.95), rel=0.05)


def test_the_simulated_width_allows_for_its_own_error():
    exact = np.sqrt(2 / np.pi) / 10
    for delta, name, truth in (None, "W1", exact), (0.05, "W2", 2 * norm.isf(0.025) / 10):
        values = [
            theory.bound(np.ones((100, 1)), UNIT, ca.Ball(1, 1), delta, draws=300, seed=seed)[name].value
            for seed in range(25)
        ]
        assert truth < min(values) and max(values) < 1.5 * truth


def test_a_users_set_gets_its_width_through_the_solver():
    F = ORTHONORMAL[:64, 1:4]
    found = theory.bound(F, UNIT, lambda w: [w >= 0, w[0] + w[1] + w[2] == 0.01])
    exact = 0.01 * 1.5 / np.sqrt(np.pi) / 8  # The mean of the largest of three standard normals is 3/(2√π).
    assert found.simulated and "(simulated)" in found.summary().title
    assert exact < found.value < 1.3 * exact


def test_the_gaussian_stand_in_is_above_every_coin_and_no_larger_than_it_must_be():
    p, level = np.meshgrid(np.linspace(0.001, 0.999, 499), np.linspace(-1, 1, 401))
    coin = p * np.maximum(1 - p - level, 0) + (1 - p) * np.maximum(-p - level, 0)
    scale = np.sqrt(BERNOULLI_VARIANCE)
    gaussian = scale * norm.pdf(level / scale) - level * norm.sf(level / scale)
    assert (gaussian - coin).min() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("design", ["fixed", "known", "random"])
@pytest.mark.parametrize("family", [ca.Gaussian(0.3), ca.Bernoulli(), ca.Binomial(4), ca.Poisson()], ids=repr)
def test_every_candidate_holds_with_or_without_the_true_means(family, design):
    F = ORTHONORMAL[:32, 1:5]
    mean = family.mean(0.2 * F[:, 0] + 0.5 * F[:, 0] * F[:, 3]) * getattr(family, "trials", 1)
    shape, sizes = ca.Ball(1, 0.3), {} if design == "fixed" else {"n": 300}
    run = theory.simulate(F, mean, family, shape, design=design, replicates=250, **sizes)
    options = {"draws": 200} | ({} if design == "fixed" else sizes | {"population": F})
    for known in {"true_mean": mean}, {"mean_bound": np.abs(mean).max()}:
        for metric, losses in ("kl", run.excess), ("l2", run.distance):
            for delta, measured in (None, losses.mean()), (0.05, np.quantile(losses, 0.95)):
                found = theory.bound(F, family, shape, delta, design, metric=metric, **options, **known)
                assert measured < found.value
                assert found.best or (family.name == "Poisson" and "mean_bound" in known)
