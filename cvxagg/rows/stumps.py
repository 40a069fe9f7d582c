"""Every decision stump of a table, as a dictionary that is never built.

A stump is +1 where one feature is above a threshold and −1 elsewhere. With each feature sorted once, the
product of all the stumps with a vector is a running sum, which costs what one pass over the table does.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvxagg.inputs import Array
from cvxagg.rows.blocks import Rows

_LARGE = 2**24  # With more entries than this, chosen stumps are kept as bytes and converted block by block.


class Stumps:
    """All the stumps of X, feature by feature, with thresholds halfway between neighbouring values."""

    def __init__(self, X: Array) -> None:
        self.values = np.ascontiguousarray(X.T)
        self.order = np.argsort(self.values, axis=1)
        ordered = np.take_along_axis(self.values, self.order, axis=1)
        rises = np.zeros(ordered.shape, dtype=bool)
        rises[:, :-1] = ordered[:, 1:] > ordered[:, :-1]
        self.cuts = np.flatnonzero(rises)  # Where each stump's lower side ends, in the sorted table.
        below, above = ordered.ravel()[self.cuts], ordered.ravel()[self.cuts + 1]
        middle = below / 2 + above / 2
        self.thresholds = np.where((below <= middle) & (middle < above), middle, below)
        self.features = self.cuts // len(X)
        self.shape = len(X), len(self.cuts)
        self.size = X.size


def vote(X: Array, features: NDArray[np.intp], thresholds: Array, weights: Array) -> Array:
    """Σ weight·stump for each row of X: a step function of each feature, found by binary search."""
    total = np.full(len(X), -weights.sum())
    for feature in np.unique(features):
        own = np.flatnonzero(features == feature)
        own = own[np.argsort(thresholds[own])]
        total += np.append(0, 2 * np.cumsum(weights[own]))[np.searchsorted(thresholds[own], X[:, feature])]
    return total


@dataclass(frozen=True)
class StumpRows(Rows):
    """Rows whose F is a `Stumps`. They serve only the route that works on a few columns at a time."""

    implicit = True

    def columns(self, chosen: np.ndarray) -> Rows:
        stumps, n = self.F, len(self.y)
        table = np.empty((len(chosen), n), dtype=np.int8)
        for row, j in zip(table.view(bool), chosen.tolist(), strict=True):
            np.greater(stumps.values[stumps.features[j]], stumps.thresholds[j], out=row)
        table = 2 * table - 1
        return Rows(
            (table if table.size > _LARGE else table.astype(float)).T, self.y, self.weight, self.offset
        )

    def correlate(self, residuals: Array) -> Array:
        return residuals.sum() - 2 * np.cumsum(residuals[self.F.order], axis=1).ravel()[self.F.cuts]

    def promising(self, gains: Array, count: int) -> NDArray[np.intp]:
        """Local peaks of `gains`, and of identical stumps only the first.

        If many gain something, the highest would crowd round a few thresholds, so they are cut into `count`
        runs of neighbours that each send their best.
        """
        padded = np.concatenate([[-np.inf], gains, [-np.inf]])
        peaks = np.flatnonzero((gains > padded[:-2]) & (gains >= padded[2:]))
        if len(high := peaks[gains[peaks] > max(gains.max() / 3, 0)]) > count:
            run = np.arange(len(high)) * count // len(high)
            best = np.maximum.reduceat(gains[high], np.searchsorted(run, np.arange(count)))
            peaks = high[gains[high] == best[run]]
        peaks = peaks[np.unique(gains[peaks], return_index=True)[1]]
        return peaks[super().promising(gains[peaks], count)]
