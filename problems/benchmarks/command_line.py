"""The whole `cvxagg fit` process, against scripts that read with pandas and solve with SLSQP."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from cvxagg.study.timing import timed
from problems.benchmarks.common import publish, ratio, seconds

SCRIPT = """
import json, sys
import numpy as np, pandas as pd
from scipy.optimize import minimize
table = pd.read_csv(sys.argv[1])
y = table.pop("y").to_numpy()
F, M = table.to_numpy(), table.shape[1]
{objective}
total = dict(type="eq", fun=lambda w: w.sum() - 1)
start = np.full(M, 1 / M)
w = minimize(loss, start, jac=jac, method="SLSQP", bounds=[(0, 1)] * M, constraints=total).x
print(json.dumps(dict(weights=dict(zip(table.columns, w)))))
"""
PLAIN = "loss, jac = lambda w: np.mean((F @ w - y) ** 2), None"
WITH_GRADIENT = """
def loss(w):
    r = F @ w - y
    return r @ r / len(y), 2 * (r @ F) / len(y)
jac = True
"""
SIZES = [(1_000, 5), (1_000_000, 20)]
ROUNDS = 5


def predictions(n, M):
    """Models of unequal skill whose errors are correlated, as real ones are."""
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(n, 1))
    shared = rng.normal(size=(n, 3)) @ rng.normal(0.2, 0.2, size=(3, M))
    F = truth + shared + rng.normal(size=(n, M)) * np.linspace(0.2, 0.8, M)
    return F, truth[:, 0] + rng.normal(0, 0.5, n)


def weights_from(arguments, folder):
    """Every contestant keeps its compiled bytecode, as an installed package does."""
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
    output = subprocess.run([sys.executable, *arguments], capture_output=True, check=True, env=env).stdout
    return np.array(list(json.loads(output)["weights"].values()))


def contest(n, M, folder):
    F, y = predictions(n, M)
    path = Path(folder) / "predictions.csv"
    pl.DataFrame(F, schema=[f"model{j}" for j in range(M)]).with_columns(y=y).write_csv(path)
    commands = [["-m", "cvxagg", "fit", path, "--target", "y", "--json", "--cv", "0"]]
    commands += [["-c", SCRIPT.format(objective=objective), path] for objective in (PLAIN, WITH_GRADIENT)]
    # The contestants take turns, so that a slow spell of the machine falls on all of them.
    rounds = [[timed(partial(weights_from, command, folder)) for command in commands] for _ in range(ROUNDS)]
    ours, *theirs = (statistics.median(time for time, _ in runs) for runs in zip(*rounds, strict=True))
    errors = [np.mean((F @ weights - y) ** 2) for _, weights in rounds[0]]
    if errors[0] > min(errors) * (1 + 1e-9):
        raise RuntimeError(f"a script reached a lower loss than cvxagg fit: {errors}")
    size = f"{n:,} × {M}, {path.stat().st_size / 1e6:.3g} MB"
    return [size, seconds(ours), *(f"{seconds(time)} ({ratio(time / ours)})" for time in theirs)]


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows = [contest(n, M, folder) for n, M in SIZES]
    publish(
        "command-line", ["CSV file", "`cvxagg fit`", "pandas and SLSQP", "the same, with a gradient"], rows
    )


if __name__ == "__main__":
    main()
