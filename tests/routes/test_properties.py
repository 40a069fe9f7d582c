"""What must hold for any data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cvxagg as ca
from tests.cases import CASES, SETS, by_hand

cases, seeds = st.sampled_from(list(CASES.values())), st.integers(0, 10_000)
symmetric_sets = st.sampled_from(["simplex", "l1", "l1.5", "l2", "l4", "l-inf", "capped", "auxiliary"])
methods = st.sampled_from(["newton", "conic"])


@given(cases, symmetric_sets, methods, seeds, st.permutations(range(4)))
def test_permuting_rows_and_columns_permutes_the_weights(case, set_name, method, seed, columns):
    (F, y), rows = case.data(seed=seed), np.random.default_rng(seed).permutation(40)
    plain = ca.aggregate(F, y, case.family, SETS[set_name][0], method=method)
    moved = ca.aggregate(F[rows][:, columns], y[rows], case.family, SETS[set_name][0], method=method)
    assert_allclose(moved.weights, plain.weights[columns], atol=1e-5)


@given(cases, symmetric_sets, methods, seeds)
def test_sample_weights_are_repeated_rows(case, set_name, method, seed):
    (F, y), counts = case.data(seed=seed), np.random.default_rng(seed).integers(1, 4, 40)
    options = {"family": case.family, "constraint": SETS[set_name][0], "intercept": True, "method": method}
    weighted = ca.aggregate(F, y, sample_weight=counts, **options)
    repeated = ca.aggregate(F.repeat(counts, axis=0), y.repeat(counts), **options)
    assert_allclose(weighted.weights, repeated.weights, atol=1e-5)
    assert weighted.objective == pytest.approx(repeated.objective, abs=1e-8)


@given(seeds)
def test_binomial_rows_are_repeated_bernoulli_rows(seed):
    rng = np.random.default_rng(seed)
    F, trials = rng.normal(size=(20, 3)), rng.integers(0, 6, 20)
    y = rng.binomial(trials, 0.4)
    draws = np.concatenate([np.arange(n) < successes for n, successes in zip(trials, y, strict=True)])
    single = ca.aggregate(F.repeat(trials, axis=0), draws, "bernoulli")
    assert_allclose(ca.aggregate(F, y, ca.Binomial(trials)).weights, single.weights, atol=1e-6)


@given(cases, symmetric_sets, seeds, st.integers(2, 6), st.booleans())
def test_the_gap_of_an_unfinished_fit_bounds_its_suboptimality(case, set_name, seed, iterations, intercept):
    (F, y), (constraint, written) = case.data(seed=seed), SETS[set_name]
    model = ca.Model(F, y, case.family, constraint, intercept=intercept)
    try:
        fit = model.solve("conic", solver_options={"max_iter": iterations})
    except ca.ConvergenceError as error:
        fit = error.fit
    best = by_hand(case, F, y, written, intercept)[2]
    assert fit.objective >= best - 1e-7
    assert not fit.proof or fit.objective - best <= fit.gap + 1e-7


@given(cases, symmetric_sets, seeds, st.sampled_from([0.3, 1e-2, 1e-4]), st.booleans())
def test_the_gap_of_a_loose_fit_bounds_its_suboptimality(case, set_name, seed, tol, intercept):
    (F, y), (constraint, written) = case.data(seed=seed), SETS[set_name]
    fit = ca.aggregate(F, y, case.family, constraint, intercept=intercept, tol=tol)
    objective = case.half_deviance(F @ fit.weights + fit.intercept, y).mean()
    assert fit.objective == pytest.approx(objective, abs=1e-10)
    assert objective - by_hand(case, F, y, written, intercept)[2] <= fit.gap + 1e-7
