"""adelie, as a server for speed_race.py. It needs NumPy 1, so this runs under another Python."""

import logging
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp


def read_case(folder, peer, family, columns):
    case = {path.name: np.fromfile(path) for path in Path(folder).iterdir()}
    if "entries" in case:
        parts = case["entries"], case["rows"].astype(np.int32), case["starts"].astype(np.int32)
        case["F"] = sp.csc_matrix(parts, (len(case["y"]), int(columns)))
    else:
        case["F"] = case["F"].reshape(int(columns), -1).T
    return case | {"family": {"bernoulli": "binomial"}.get(family, family)}


def solve(case, tol):
    starts = np.arange(0, case["F"].shape[1], int(case["width"][0]))
    # Its threads pay only on large tables.
    threads = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count())) if case["F"].size > 1e6 else 1
    return adelie.grpnet(
        adelie.matrix.sparse(case["F"], n_threads=threads) if sp.issparse(case["F"]) else case["F"],
        getattr(adelie.glm, case["family"])(case["y"]),
        groups=starts,
        penalty=np.ones(len(starts)),
        alpha=case["alpha"][0],
        lmda_path=case["strengths"],
        intercept=False,
        early_exit=False,
        progress_bar=False,
        tol=tol,
        irls_tol=tol,
        n_threads=threads,
    ).betas[-int(case["wanted"][0]) :]


if __name__ == "__main__":
    import adelie

    warnings.simplefilter("ignore")
    logging.disable()
    for line in sys.stdin:
        request, *words = line.rstrip("\n").split("\t")
        if request == "load":
            case = read_case(*words)
        elif request == "solve":
            weights = solve(case, float(words[0]))
        else:
            weights.toarray().tofile(words[0])
        print("ok", flush=True)
