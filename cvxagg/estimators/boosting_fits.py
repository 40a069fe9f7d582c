"""The numerical side of boosting: fits over growing balls, and the radius that predicts best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from cvxagg.errors import ConvergenceError
from cvxagg.geometry import Ball
from cvxagg.inputs import Array
from cvxagg.losses import Loss
from cvxagg.progress import track
from cvxagg.routes.certificate import Solution
from cvxagg.routes.continuation import Continuation
from cvxagg.routes.dispatch import solve
from cvxagg.routes.outcome import Trace
from cvxagg.routes.program import make_program
from cvxagg.routes.region import Region
from cvxagg.rows.blocks import Rows
from cvxagg.rows.stumps import StumpRows, Stumps, vote

_RADII = 2 ** np.arange(-2, 10.5, 0.5)  # From 1/4 to 1,024.
_PATIENCE = 2  # Radii in a row that bring no gain, after which larger ones are not tried.
_FOLD_TOL = 1e-3  # Held-out losses are far noisier than this, or than the ten times more that a kink gets.


@dataclass(frozen=True)
class Sample:
    """Rows with positive weights. X holds features if `stumps`, and otherwise votes."""

    X: Array
    y: Array
    weight: Array
    stumps: bool

    def reweighted(self, weight: Any) -> "Sample":
        used = weight > 0
        return replace(self, X=self.X[used], y=self.y[used], weight=weight[used])


def distinct(X: Array, y: Array, weight: Array, stumps: bool) -> tuple[Sample, np.ndarray]:
    """The sample with repeated rows merged, and where each row went.

    Many ensembles can be optimal. With the rows in one order, which we return depends on neither their
    order nor on whether a row is repeated or weighted.
    """
    table = np.column_stack([X, y]) + 0.0  # Adding zero turns −0.0 into 0.0.
    keys = np.ascontiguousarray(table).view(f"V{table.itemsize * table.shape[1]}").ravel()
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return Sample(X[first], y[first], np.bincount(place, weight).astype(float), stumps), place


class Booster:
    """Fits one sample over balls of any radius, each from the last."""

    def __init__(self, sample: Sample, loss: Loss, gamma: float, intercept: bool) -> None:
        self.gamma, self.stumps = gamma, Stumps(sample.X) if sample.stumps else None
        weight = sample.weight / sample.weight.max() if np.ptp(sample.weight) else None
        if self.stumps is None:
            rows, size = Rows(sample.X, sample.y, weight), sample.X.shape[1]
        elif size := self.stumps.shape[1]:
            rows = StumpRows(self.stumps, sample.y, weight)
        else:  # Every feature is constant, which leaves only the intercept.
            rows, size = Rows(np.zeros((len(sample.y), 1)), sample.y, weight), 1
        self.program = make_program(rows, loss, Region(Ball(gamma), None, size), intercept, np.ones(size))
        self.line = Continuation()

    def fit(self, radius: float, tol: float) -> Solution:
        region = Region(Ball(self.gamma, radius), None, self.program.region.size)
        found = solve(
            replace(self.program, region=region), Trace(region.size), tol=tol, warm=self.line.start(radius)
        )
        if not found.solved:
            raise ConvergenceError(
                f"boosting did not converge at radius {radius:g}: {found.failure}, with a gap of at most "
                f"{found.certificate.gap:.1e}. Try a smaller radius or a larger tol"
            )
        self.line.remember(radius, found)
        return found

    def chosen(self, w: Array) -> tuple[np.ndarray, Array, Array]:
        """The feature, the threshold and the weight of each stump in use."""
        assert self.stumps is not None
        used = np.flatnonzero(w[: self.stumps.shape[1]])
        return self.stumps.features[used], self.stumps.thresholds[used], w[used]

    def held_out(self, radius: float, test: Sample) -> tuple["Booster", Array]:
        """Itself after the fit, since a worker has only a copy, and the deviance of each row of `test`."""
        fit = self.fit(radius, _FOLD_TOL * (1 if self.program.smooth else 10)).point
        theta = test.X @ fit.w if self.stumps is None else vote(test.X, *self.chosen(fit.w))
        return self, self.program.loss.deviance(theta + fit.intercept, test.y)


def held_out_deviances(
    folds: Sequence[tuple[Booster, Sample]], radii: Array | None, n_jobs: Any
) -> tuple[Array, list[Array]]:
    """The radii that were tried, and for each fold the deviance of its test rows at each.

    All the folds go through the radii together. The default radii stop once they no longer help.
    """
    values, (boosters, tests) = _RADII if radii is None else radii, zip(*folds, strict=True)
    weight, best, idle, found = np.concatenate([test.weight for test in tests]), np.inf, 0, []
    with Parallel(n_jobs) as parallel:
        for radius in track(values.tolist(), "Choosing the radius"):
            jobs = (delayed(b.held_out)(radius, test) for b, test in zip(boosters, tests, strict=True))
            boosters, parts = zip(*parallel(jobs), strict=True)
            found.append(parts)
            mean = np.average(np.concatenate(parts), weights=weight)
            # On separable rows the held-out loss falls for ever, so tiny gains count as none.
            best, idle = min(best, mean), 0 if mean < best - 1e-3 * boosters[0].program.null else idle + 1
            if radii is None and idle >= _PATIENCE:
                break
    return values[: len(found)], [np.array(fold) for fold in zip(*found, strict=True)]
