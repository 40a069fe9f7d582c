"""Draw samples from a known truth, and fit each."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from cvxagg.errors import NoOptimumError
from cvxagg.geometry import ConvexSet
from cvxagg.inputs import Array
from cvxagg.model import Model
from cvxagg.progress import track
from cvxagg.theory.risk import Oracle, true_model
from cvxagg.theory.truth import tally
from cvxagg.threads import single_blas

_CHUNK, CHUNK_ENTRIES = 500, 2**20  # The most samples, and the most responses, that are drawn at once.
_SPARSE = 20  # From a population this many times larger, a sample is quicker to fit on its own rows.


def fit_many(model: Model, **batch: Any) -> Array:
    """A row of weights and then the intercept for each row of `y` or `sample_weight`; NaN with no optimum."""
    many = model.solve_many(errors="nan", **batch)
    fits = np.column_stack([many.weights, many.intercepts])
    for k in np.flatnonzero(~many.solved):
        with suppress(NoOptimumError):  # Any other failure must not pass for an infinite excess.
            again = model.solve_many(errors="raise", **{name: rows[[k]] for name, rows in batch.items()})
            fits[k] = np.append(again.weights, again.intercepts)
    return fits


@dataclass
class Replicator:
    """One sampling experiment. It holds no compiled cvxpy problem, so it can travel to a worker."""

    oracle: Oracle
    constraint: ConvexSet
    design: str
    n: int

    def run(self, replicates: int, seed: int, n_jobs: int | None) -> Array:
        """Each replicate's excess KL and squared distance, as two rows."""
        # Chunks and their seeds depend on the problem alone, so the workers cannot change the result.
        size = int(np.clip(CHUNK_ENTRIES // max(self.n, len(self.oracle.truth.F)), 1, _CHUNK))
        starts = range(0, replicates, size)
        jobs = (delayed(self._chunk)([seed, start], min(size, replicates - start)) for start in starts)
        chunks = Parallel(n_jobs, return_as="generator")(jobs)
        return np.concatenate(list(track(chunks, "Simulating", len(starts))), axis=1)

    def _chunk(self, seed: list[int], count: int) -> Array:
        n, best = None if self.design == "fixed" else self.n, self.oracle
        with single_blas():
            fits = self.fit(*best.truth.draw(np.random.default_rng(seed), count, n))
            exists, losses = np.isfinite(fits[:, 0]), np.full((2, count), np.inf)
            found = fits[exists, :-1], fits[exists, -1]
            losses[:, exists] = best.excess(*found), best.distance(*found)
        return np.maximum(losses, 0)

    def fit(self, rows: np.ndarray, y: Array) -> Array:
        """`fit_many` for the samples with these row numbers and responses."""
        truth, size = self.oracle.truth, len(self.oracle.truth.F)
        if self.design == "random" and size > _SPARSE * self.n:
            samples = (true_model(truth, self.constraint, chosen) for chosen in rows)
            return np.concatenate([fit_many(model, y=y[[k]]) for k, model in enumerate(samples)])
        model = true_model(truth, self.constraint, population=truth.F if self.design == "known" else None)
        if self.design == "fixed":
            return fit_many(model, y=y)
        # A row that is drawn k times has k times the weight, and the mean of its k responses.
        counts = tally(rows, np.ones_like(y), size)
        means = np.where(counts > 0, tally(rows, y, size) / np.maximum(counts, 1), truth.mean)
        return fit_many(model, y=means, sample_weight=counts * truth.weight)
