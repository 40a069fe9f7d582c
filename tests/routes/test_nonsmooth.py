"""The hinge on many rows, where most of them never reach the solver."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import cvxagg as ca


@pytest.mark.parametrize("signal", [0.0, 1.0, 30.0], ids=["noise", "overlap", "nearly separated"])
@pytest.mark.parametrize("radius", [0.5, np.inf])
def test_it_agrees_with_a_linear_program(signal, radius):
    rng, n = np.random.default_rng(0), 1_500
    F, weight, offset = rng.normal(size=(n, 3)), rng.integers(0, 4, n), 0.1 * rng.normal(size=n)
    sign = np.sign(signal * F @ [1, -0.5, 0] + rng.logistic(size=n) + 0.3)
    options = {"intercept": True, "sample_weight": weight, "offset": offset}
    fit = ca.aggregate(F, sign, "hinge", ca.Box(-radius, radius), **options)

    margins = sparse.hstack([-sign[:, None] * np.column_stack([F, np.ones(n)]), -sparse.eye_array(n)])
    bounds = [(-radius, radius)] * 3 + [(None, None)] + [(0, None)] * n
    best = linprog(
        np.append(np.zeros(4), weight / weight.sum()), margins, sign * offset - 1, bounds=bounds
    ).fun
    assert any("pooled" in event.note for event in fit.history)
    assert best - 1e-9 <= fit.objective <= best + fit.gap + 1e-9
    assert fit.gap < 1e-8
