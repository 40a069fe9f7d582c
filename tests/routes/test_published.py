"""Published coefficients, intercept first, to seven digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import longley, spector

import cvxagg as ca
from tests.cases import ROUTES


def clotting():
    """McCullagh and Nelder's clotting times. They model 1/μ, which is −θ."""
    F, y = np.log([5, 10, 15, 20, 30, 40, 60, 80, 100]), [118, 58, 42, 35, 27, 25, 21, 19, 18]
    return F, y, "gamma", [0.01655438172784895, -0.01534311491072141]


def dobson():
    """Dobson's counts by outcome and treatment."""
    F = np.hstack([np.tile(np.eye(3), (3, 1))[:, 1:], np.repeat(np.eye(3), 3, axis=0)[:, 1:]])
    y = [18, 17, 15, 20, 10, 20, 25, 13, 12]
    return F, y, "poisson", [3.044522437723423, -0.45425527227759555, -0.29298712468147375, 0, 0]


def spector_and_mazzeo():
    data = spector.load_pandas()
    return data.exog, data.endog, "bernoulli", [-13.0213483201, 2.82611297201, 0.0951576702557, 2.37868772835]


def nist_longley():
    data = longley.load_pandas()
    certified = [-3482258.63459582, 15.0618722713733, -0.0358191792925910, -2.02022980381683]
    certified += [-1.03322686717359, -0.0511041056535807, 1829.15146461355]
    return data.exog, data.endog, "gaussian", certified


@pytest.mark.parametrize(("method", "solver"), [("auto", None), *ROUTES])
@pytest.mark.parametrize("published", [clotting, dobson, spector_and_mazzeo, nist_longley])
def test_published_fits(published, method, solver):
    F, y, family, expected = published()
    fit = ca.aggregate(F, y, family, ca.Unconstrained(), intercept=True, method=method, solver=solver)
    # Spector's published intercept is itself right only to 1.1e-7.
    rtol = 2e-7 if published is spector_and_mazzeo else 5e-8
    assert_allclose([fit.intercept, *fit.weights], expected, rtol=rtol, atol=1e-8)
