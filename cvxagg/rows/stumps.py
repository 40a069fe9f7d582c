"""Every decision stump of a table, as a dictionary that is never built.

A stump is +1 where one feature is above a threshold and −1 elsewhere. With each feature sorted once, the
product of all the stumps with a vector is a running sum, which costs what one pass over the table does.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxagg.inputs import Array
from cvxagg.rows.blocks import Rows

_CALL = 8_000  # Rows whose arithmetic takes as long as the calls that make one histogram.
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


def _below(sums: Any) -> Array:
    """From sums over a feature's bins, along the first axis, to their products with its stumps."""
    running = np.cumsum(sums, axis=0)
    return running[-1] - 2 * running[:-1]


@dataclass(frozen=True)
class BinnedRows(Rows):
    """Many stumps of a few features, as bytes. Their products cost a pass over the features, not the stumps.

    For each feature, `bins` has the run of columns that are its stumps, and how many are +1 in each row.
    """

    bins: list[tuple[slice, NDArray[np.intp]]] = field(default_factory=list)

    def reduce(self, function: Callable[[Rows], Any], merge: Any = None) -> Any:
        return function(self)

    def ready(self) -> Rows:
        return self

    def columns(self, chosen: np.ndarray) -> Rows:
        return self.take(slice(None)).columns(chosen)

    def correlate(self, residuals: Array) -> Array:
        return self.transpose_times(residuals)

    def times(self, w: Array) -> Array:
        return np.sum(
            [(2 * np.append(0, w[run].cumsum()) - w[run].sum())[codes] for run, codes in self.bins], axis=0
        )

    def transpose_times(self, values: Array) -> Array:
        return np.concatenate([_below(np.bincount(codes, values)) for _, codes in self.bins])

    def own_gram(self, weight: Array) -> Array:
        whole = np.empty((self.shape[1] + 1,) * 2)
        whole[0] = whole[:, 0] = np.append(weight.sum(), self.transpose_times(weight))
        gram = whole[1:, 1:]
        for k, (run, codes) in enumerate(self.bins):
            height = run.stop - run.start + 1
            for other, across in self.bins[: k + 1]:
                cells = np.bincount(across * height + codes, weight, height * (other.stop - other.start + 1))
                gram[run, other] = _below(_below(cells.reshape(-1, height)).T)
                gram[other, run] = gram[run, other].T
        return whole


@dataclass(frozen=True)
class StumpRows(Rows):
    """Rows whose F is a `Stumps`. They serve only the route that works on a few columns at a time."""

    implicit = True

    def columns(self, chosen: np.ndarray) -> Rows:
        stumps, n = self.F, len(self.y)
        table = np.empty((len(chosen), n), dtype=np.int8)
        for row, j in zip(table.view(bool), chosen.tolist(), strict=True):
            np.greater(stumps.values[stumps.features[j]], stumps.thresholds[j], out=row)
        table += table - 1
        features, starts = np.unique(stumps.features[chosen], return_index=True)
        # A histogram of two features costs each row about as much as 60 entries of a Gram matrix do.
        if n * len(chosen) ** 2 > 60 * len(features) ** 2 * (n + _CALL) and (np.diff(chosen) > 0).all():
            runs = [slice(*ends) for ends in pairwise([*starts, len(chosen)])]
            bins = [
                (run, (table[run].sum(axis=0, dtype=np.int32) + len(table[run])).astype(np.intp) // 2)
                for run in runs
            ]
            return BinnedRows(table.T, self.y, self.weight, self.offset, None, bins)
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
