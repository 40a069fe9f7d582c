"""Whether other weights fit as well, and how far their predictions range, against SciPy's linear programs."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import expit

import cvxagg as ca

rng = np.random.default_rng(4)
F = rng.normal(size=(60, 4))
y = F @ [0.5, 0.3, 0.2, 0] + 0.1 * rng.normal(size=60)
labels = 1.0 * (y > rng.logistic(size=60))
tied = np.column_stack([F, F[:, :2].mean(axis=1)])
wide, one_hot = rng.normal(size=(8, 30)), np.eye(3)[np.arange(60) % 3]
free = ca.Unconstrained()


@pytest.mark.parametrize("units", [1, 1e6])
def test_more_donors_than_periods(units):
    donors = units * (rng.normal(size=(10, 25)) + 50)
    past, treated = donors[:8], donors[:8] @ rng.dirichlet(np.ones(25))
    fit = ca.aggregate(past, treated)
    assert fit.unique is False and "not unique" in fit.summary() and "not unique" in repr(fit.explain())
    assert "not unique" in fit.notes[-1]
    exact = {"A_eq": np.vstack([past / units, np.ones(25)]), "b_eq": np.append(treated / units, 1)}
    expected = [[side * linprog(side * row, **exact).fun for row in donors[8:] / units] for side in (1, -1)]
    assert np.array(fit.prediction_range(donors[8:])) / units == pytest.approx(np.array(expected), abs=1e-5)
    assert pickle.loads(pickle.dumps(ca.aggregate(past, treated))).unique is False


CASES = {
    "plain": (True, lambda: ca.aggregate(F, y)),
    "a mean of two": (False, lambda: ca.aggregate(tied, y)),
    "unused copies": (True, lambda: ca.aggregate(np.column_stack([F[:, :3], -y, -y]), 2 * y)),
    "copies at their cap": (True, lambda: ca.aggregate(F[:, [0, 0, 1]], y, constraint=ca.Box(0, 0.1))),
    "a copy of the last one in": (
        False,
        lambda: ca.aggregate(np.outer(y, [9, 8, 7, 7]) / 10, y, constraint=ca.Simplex() & ca.Box(0, 1 / 3)),
    ),
    "ridge": (True, lambda: ca.aggregate(tied, y, penalty=cp.sum_squares)),
    "entropy": (True, lambda: ca.aggregate(tied, y, penalty=lambda w: -0.01 * cp.sum(cp.entr(w)))),
    "smooth": (True, lambda: ca.aggregate(tied, y, penalty=lambda w: cp.sum_squares(cp.diff(w)))),
    "tight ball": (True, lambda: ca.aggregate(wide, y[:8], constraint=ca.Ball(2, 0.05))),
    "tight ellipsoid": (
        True,
        lambda: ca.aggregate(tied, y, constraint=ca.Ellipsoid(np.eye(5) + 0.3, radius=0.3)),
    ),
    "loose ball": (False, lambda: ca.aggregate(wide, y[:8], constraint=ca.Ball(2, 5))),
    "wide lasso": (
        True,
        lambda: ca.aggregate(wide, y[:8], constraint=free, penalty=lambda w: cp.norm1(w) / 99),
    ),
    "lasso on copies": (
        False,
        lambda: ca.aggregate(F[:, [0, 0]], y, constraint=free, penalty=lambda w: cp.norm1(w) / 99),
    ),
    "wide, far from y": (
        True,
        lambda: ca.aggregate(wide, 9 * y[:8], constraint=ca.Simplex() & ca.TopK(2, 0.6)),
    ),
    "one-hot": (True, lambda: ca.aggregate(one_hot, labels, "bernoulli", free)),
    "one-hot, intercept": (False, lambda: ca.aggregate(one_hot, labels, "bernoulli", free, intercept=True)),
    "one-hot, summing to 1": (True, lambda: ca.aggregate(one_hot, labels, "bernoulli", intercept=True)),
    "classes": (False, lambda: ca.aggregate(np.stack([tied, -tied], 2), 1 - labels, "multinomial", free)),
    "odd median": (True, lambda: ca.aggregate(np.ones(59), y[:59], "absolute", free)),
    "even median": (False, lambda: ca.aggregate(np.ones(60), y, "absolute", free)),
    "even median of many": (False, lambda: ca.aggregate(np.ones(5000), np.arange(5000), "absolute", free)),
    "quantile": (True, lambda: ca.aggregate(F, y, ca.Quantile(0.71), intercept=True)),
    "quantile, a mean of two": (False, lambda: ca.aggregate(tied, y, ca.Quantile(0.71), intercept=True)),
    "huber": (True, lambda: ca.aggregate(F, y, ca.Huber(0.1))),
    "huber between outliers": (False, lambda: ca.aggregate(np.ones(2), [-5, 5], ca.Huber(1), free)),
}


@pytest.mark.parametrize("name", CASES)
def test_unique(name):
    expected, fit = CASES[name][0], CASES[name][1]()
    assert ("not unique" in fit.summary()) is not expected
    assert fit.unique is expected


def test_ranges():
    fit = ca.aggregate(F, y)
    assert np.array_equal(fit.prediction_range(F), [fit.predict(F)] * 2)
    median = ca.aggregate(np.ones(60), y, "absolute", free)
    assert np.ravel(median.prediction_range([[1.0]])) == pytest.approx(np.sort(y)[29:31])
    # A row of one group is determined, intercept or not. A row of no group is not.
    low, high = ca.aggregate(one_hot, labels, "bernoulli", free, intercept=True).prediction_range(
        [[1, 0, 0], [0, 0, 0]]
    )
    assert [*low, *high] == pytest.approx([labels[::3].mean(), 0, labels[::3].mean(), 1])
    copies = ca.aggregate(F[:, [0, 0]], labels, "bernoulli")
    assert np.ravel(copies.prediction_range([[-1, 2]], offset=1)) == pytest.approx(expit([0, 3]))
    # The exact fits in a ball are a smaller ball, about the shortest of them.
    inverse, row = np.linalg.pinv(wide), rng.normal(size=30)
    reach = np.sqrt(25 - np.sum((inverse @ y[:8]) ** 2)) * np.linalg.norm(row - inverse @ wide @ row)
    found = CASES["loose ball"][1]().prediction_range([row])
    assert np.ravel(found) == pytest.approx(row @ inverse @ y[:8] + np.array([-reach, reach]), rel=1e-5)


def test_a_plain_fit_asks_nothing_and_pickles_no_rows():
    def pickled(n):
        table = rng.normal(size=(n, 4))
        fit = ca.aggregate(
            table, 1.0 * (table[:, 0] > rng.logistic(size=n)), "bernoulli", ca.KLBall(None, 0.1)
        )
        assert "unique" not in vars(fit)
        assert fit.duals and fit.kkt()
        return len(pickle.dumps(fit))

    assert pickled(20_000) < pickled(100) + 3_000
