"""Fits use the threads that the user allows, and leave the process's limits as they found them."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scs  # noqa: F401 (it brings a BLAS of its own, which has one thread)
from threadpoolctl import threadpool_info, threadpool_limits

import cvxagg as ca
from cvxagg import threads


def limits():
    found = [library for library in threadpool_info() if library["user_api"] == "blas"]
    return {library["num_threads"] for library in found if library["threading_layer"] != "disabled"}


@pytest.fixture(autouse=True)
def two_threads():
    threads._libraries.cache_clear()
    if not limits():
        pytest.skip("this BLAS has no limit to set")
    with threadpool_limits(2, "blas"):
        yield


def fit(seed=0):
    rng = np.random.default_rng(seed)
    return ca.aggregate(rng.normal(size=(2000, 5)), rng.integers(2, size=2000), "bernoulli")


def test_the_users_limit_is_read_inside_and_outside_a_fit():
    assert threads.allowed_threads() == 2
    with threads.single_blas() as outer, threads.single_blas() as inner:
        assert (outer, inner, threads.allowed_threads(), limits()) == (2, 2, 2, {1})
    with threadpool_limits(1, "blas"), threads.single_blas() as count:
        assert count == threads.allowed_threads() == 1
    assert limits() == {2}


def test_the_limit_returns_when_the_first_in_is_not_the_last_out():
    with ThreadPoolExecutor(1) as pool:
        with threads.single_blas():
            pool.submit(threads.single_blas().__enter__).result()
        assert limits() == {1}
        pool.submit(threads.single_blas().__exit__).result()
        assert limits() == {2}


def test_fits_in_a_pool_leave_the_user_in_control():
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit, range(6)))
        assert limits() == {2}
        with threadpool_limits(1, "blas"):
            assert limits() == {1}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_child_forked_during_another_threads_fit_gets_the_limit_back():
    inside, done = threading.Event(), threading.Event()

    def hold():
        with threads.single_blas():
            inside.set()
            done.wait()

    holder = threading.Thread(target=hold)
    holder.start()
    inside.wait()
    if not (child := os.fork()):
        os._exit(threads.allowed_threads())
    done.set()
    holder.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
