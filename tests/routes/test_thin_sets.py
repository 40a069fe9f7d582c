"""Sets with no interior, and terms that change nothing. A barrier method has no central path on them."""

import cvxpy as cp
import numpy as np
import pytest

import cvxagg as ca

# Each awkward set beside a plain spelling of it.
SETS = {
    "a row of zeros": (lambda w: [cp.norm(w) <= 0.3, np.zeros((2, 4)) @ w <= 0], ca.Ball(2, 0.3)),
    "a ball of radius zero": (ca.Ball(2, 0), ca.Box(0, 0)),
    "a norm of zero": (lambda w: [cp.norm(w) <= 0], ca.Box(0, 0)),
    "two weights switched off": (lambda w: [cp.norm1(w[:2]) <= 0], lambda w: [w[:2] == 0]),
}


@pytest.fixture
def data(rng):
    F = rng.normal(size=(60, 4))
    return F, F.mean(axis=1) + rng.normal(size=60)


@pytest.mark.parametrize("awkward, plain", SETS.values(), ids=SETS)
@pytest.mark.parametrize("family", ["gaussian", "absolute"])
def test_an_awkward_spelling_has_the_same_optimum(data, awkward, plain, family):
    best = ca.Model(*data, family, plain, intercept=True).to_cvxpy()[0].solve("CLARABEL")
    assert ca.aggregate(*data, family, awkward, intercept=True).objective == pytest.approx(best, abs=1e-7)


@pytest.mark.parametrize("gamma", [1, 2, 3])
def test_a_constant_penalty_is_added_to_the_objective(data, gamma):
    plain, raised = (
        ca.aggregate(*data, "gaussian", ca.Ball(gamma, 0.3), penalty=p) for p in (None, lambda w: 3)
    )
    assert raised.objective == pytest.approx(plain.objective + 3)
