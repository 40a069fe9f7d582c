"""Limits on a solver's work and on memory, Ctrl-C, and threads."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxagg as ca


@pytest.mark.parametrize("method", ["newton", "conic"])
@pytest.mark.parametrize(
    ("solver", "options"),
    [
        ("CLARABEL", {"max_iter": 1}),
        ("CLARABEL", {"time_limit": 1e-9}),
        ("SCS", {"max_iters": 2}),
        ("SCS", {"time_limit_secs": 1e-9}),
    ],
    ids=str,
)
def test_a_solver_stopped_at_a_limit_never_looks_converged(rng, method, solver, options):
    F, y = rng.normal(size=(100, 8)), rng.poisson(2, 100)
    with pytest.raises(ca.ConvergenceError, match="limit") as caught:
        ca.aggregate(F, y, "poisson", ca.KLBall(), method=method, solver=solver, solver_options=options)
    if fit := caught.value.fit:
        assert not fit.converged and "NOT CONVERGED" in fit.summary()


def test_a_conic_problem_too_large_for_memory_points_to_the_newton_route(rng):
    F = rng.normal(size=(700_000, 2))
    model = ca.Model(F, F @ [0.25, 0.75])
    with pytest.raises(ValueError, match=r'20,000,000.*method="newton"'):
        model.solve(method="conic")
    assert_allclose(model.solve().weights, [0.25, 0.75])


# Each fit would run for minutes, or is repeated for ever. The signal comes from a timer once it is under way.
LONG_FIT = """
import os, signal, sys, threading, numpy as np, cvxagg as ca
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
F, y = rng.normal(size=(30_000, 30)), rng.poisson(2, 30_000)
options = dict(zip(["method", "solver"], sys.argv[1:]))
ca.aggregate(F[:40], y[:40], "poisson", **options)
threading.Timer(1.0, os.kill, (os.getpid(), signal.SIGINT)).start()
print("started", flush=True)
while True:
    ca.aggregate(F, y, "poisson", **options)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("options", [["newton"], ["conic", "CLARABEL"], ["conic", "SCS"]], ids="-".join)
def test_ctrl_c_ends_a_long_fit(options):
    command = [sys.executable, "-c", LONG_FIT, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            _, errors = child.communicate(timeout=15)
        finally:
            child.kill()
    assert "KeyboardInterrupt" in errors and child.returncode == -signal.SIGINT


def test_fits_in_threads_agree_with_serial_ones(aggregate):
    shared = [ca.Simplex(), ca.Ball(1.5, 0.3), lambda w: [w >= 0, cp.sum_largest(w, 2) <= 0.3]]

    def weights(seed):
        rng = np.random.default_rng(seed)
        F = rng.normal(size=(40, 4))
        return aggregate(F, rng.poisson(np.exp(F.mean(axis=1))), "poisson", shared[seed % 3]).weights

    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(weights, range(9))), [weights(seed) for seed in range(9)], atol=1e-12)


def test_one_model_can_be_solved_from_several_threads(rng):
    model = ca.Model(rng.normal(size=(60, 5)), rng.poisson(2, 60), "poisson", ca.KLBall())
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(model.solve, ["newton", "conic"] * 4))
    assert_allclose([fit.weights for fit in fits], [model.solve().weights] * 8, atol=1e-6)
