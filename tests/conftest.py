import os
from functools import partial

import matplotlib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import cvxagg as ca

# Test processes run side by side, and scikit-learn's OpenMP threads crawl when they must share cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, max_examples=25, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

ROUTES = {"default": {}} | {
    f"{method}-{solver}": {"method": method, "solver": solver}
    for method in ("newton", "conic")
    for solver in ("CLARABEL", "SCS")
}


@pytest.fixture(params=ROUTES)
def aggregate(request):
    """`ca.aggregate` under default settings, then on each route with each solver."""
    return partial(ca.aggregate, **ROUTES[request.param])


@pytest.fixture
def rng():
    return np.random.default_rng(4)


@pytest.fixture
def reference():
    """The optimal weights, then any intercept, by the stress benchmark's own barrier method."""
    from problems.benchmarks.stress_judge import Judge
    from problems.benchmarks.stress_problems import Problem
    from problems.benchmarks.stress_sets import Set

    def solve(F, y, family="gaussian", *, simplex=True, **options):
        inside = 1 / np.maximum(np.abs(F).mean(axis=0), 1)
        region = Set(inside / inside.sum(), -np.eye(len(inside)), affine=True) if simplex else Set(inside)
        x, settled, _ = Judge(Problem("", family, F, np.asarray(y, float), region, **options)).best
        assert settled
        return x.astype(float)

    return solve


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
