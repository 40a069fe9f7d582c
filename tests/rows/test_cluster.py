"""A real cluster of two worker processes, on loopback."""

import gc
import os
import pickle
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream
from joblib import parallel_config
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import cvxagg as ca
from cvxagg import theory
from cvxagg.rows import distributed
from cvxagg.study import Problem, compare, synthetic

N, M = 120_000, 12
DATA = synthetic("bernoulli", n=N, M=M)(np.random.default_rng(0)).data.rows
F, Y = DATA.F, DATA.y


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def assert_same(fit, constraint, **options):
    expected = ca.aggregate(F, Y, "bernoulli", constraint, **options)
    np.testing.assert_allclose(fit.weights, expected.weights, atol=1e-7)
    assert fit.objective == pytest.approx(expected.objective, abs=1e-12)


def test_parquet_files_give_the_answer_in_memory_and_no_rows_travel(client, tmp_path, monkeypatch):
    table = pd.DataFrame(F).add_prefix("x").assign(y=Y)
    for start in range(0, N, 6_000):
        table[start : start + 6_000].to_parquet(tmp_path / f"{start:06}.parquet")
    received, compute = [], dask.compute

    def spy(*args, **kwargs):
        received.append(compute(*args, **kwargs))
        return received[-1]

    monkeypatch.setattr(distributed.dask, "compute", spy)
    frame = dd.read_parquet(tmp_path)
    fit = ca.aggregate(frame.drop(columns="y"), frame["y"], "bernoulli", ca.Ball(1.5, 0.4), intercept=True)
    assert_same(fit, ca.Ball(1.5, 0.4), intercept=True)
    assert "from a fit to" in fit.history[0].note and fit.names[-1] == "x11"
    assert len(received) > 5 and max(len(pickle.dumps(result)) for result in received) < 4 * 8 * (M + 1) ** 2


@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize(
    "table",
    [
        lambda: da.from_array(F, chunks=(30_000, M)),
        lambda: (da.from_array(F, chunks=(30_000, M)) / 2).persist() * 2,
        lambda: dd.from_pandas(pd.DataFrame(F), npartitions=4),
    ],
)
def test_data_from_the_client_is_sent_once_and_lasts_as_long_as_the_model(client, table):
    model = ca.Model(table(), Y, "bernoulli")
    gc.collect()
    time.sleep(0.1)  # For the scheduler to free whatever has lost its last future.
    assert len(pickle.dumps([dict(array.dask) for array in model.data.rows.source.arrays])) < 20_000
    assert_same(model.solve(), ca.Simplex())


def test_independent_jobs_run_on_the_workers(client):
    machines = [("ridge", Ridge()), ("tree", DecisionTreeRegressor(max_depth=2, random_state=0))]
    X, y = F[:200, :3], F[:200, 3]
    model = ca.Model(X, y, "gaussian", ca.Ball(1))
    jobs = [
        lambda **kw: ca.StackRegressor(machines, **kw).fit(X, y).weights_,
        lambda **kw: ca.cross_validate_path(model, [0.1, 0.5, 2], **kw).fit.weights,
        lambda **kw: theory.simulate(X, y, ca.Gaussian(1.0), ca.Simplex(), replicates=20, **kw).excess,
    ]
    for job in jobs:
        with parallel_config(backend="dask"), get_task_stream(client) as stream:
            spread = job(n_jobs=-1)
        assert stream.data
        np.testing.assert_allclose(spread, job(), atol=1e-9)


def test_a_study_runs_through_a_scheduler_address(client, tmp_path, monkeypatch):
    monkeypatch.setattr("cvxagg.study.Study.write_report", lambda self, path: None)

    def crash(model):
        os.kill(os.getpid(), signal.SIGKILL)

    problems = [Problem(family, synthetic(family, n=20, M=3)) for family in ("gaussian", "poisson")]
    workers = set(client.nthreads())
    with get_task_stream(client) as stream:
        study = compare(
            problems, ["CLARABEL", crash], out=tmp_path, repeats=1, scheduler=client.scheduler.address
        )
    assert len(stream.data) == 2 and set(client.nthreads()) == workers
    assert [(row["problem"], row["outcome"]) for row in study.rows] == [
        (problem.name, outcome) for problem in problems for outcome in ("finished", "crashed")
    ]
    assert study.summary()["solved"] == [2, 0]


def test_a_worker_killed_in_the_middle_of_a_fit_changes_nothing(client, tmp_path):
    np.save(tmp_path / "F.npy", F)

    def load(start, folder=tmp_path):
        with open(folder / f"reads of {start}", "ab") as log:
            log.write(b".")
            reads = log.tell()
        if (start, reads) == (30_000, 3):  # The checks and one Newton pass are done.
            os.kill(os.getpid(), signal.SIGKILL)
        return np.array(np.load(folder / "F.npy", mmap_mode="r")[start : start + 30_000])

    workers = set(client.nthreads())
    blocks = [da.from_delayed(dask.delayed(load)(start), (30_000, M), float) for start in range(0, N, 30_000)]
    fit = ca.aggregate(da.concatenate(blocks), Y, "bernoulli", ca.Simplex())
    assert len(workers - set(client.nthreads())) == 1
    assert_same(fit, ca.Simplex())
