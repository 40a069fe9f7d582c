"""The sums over rows for a stack of fits that share a dictionary.

Every array has a first axis with an entry for each fit. One matrix product with the rows' outer products
gives all the Hessians.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cvxagg.inputs import Array
from cvxagg.lazy import cached_property
from cvxagg.routes import settings
from cvxagg.routes.program import Program
from cvxagg.routes.subproblem.stacked import take
from cvxagg.rows.passes import dense

TILE = 2**15  # Entries of θ that are worked on at once, so that they stay in the core's own cache.
_PRODUCTS = 2**18  # Entries of the rows' outer products that are held at once.


@dataclass(frozen=True)
class Expansion:
    """Each fit's mean loss near its point x, which lists the intercept and then the weights."""

    x: Array
    value: Array
    gradient: Array
    hessian: Array
    flattest: Array

    def times(self, move: Array) -> Array:
        return np.einsum("kij,kj->ki", self.hessian, move)

    def moved(self, x: Array) -> Expansion:
        """The expansion of the same quadratic about another point."""
        gradient = self.gradient + self.times(x - self.x)
        value = self.value + np.vecdot(self.gradient + gradient, x - self.x) / 2
        return replace(self, x=x, value=value, gradient=gradient)

    def in_weights(self, intercept: bool) -> tuple[Array, Array]:
        """The Hessians and the gradients in the weights alone, if any intercept follows them."""
        hessian, gradient = self.hessian[:, 1:, 1:], self.gradient[:, 1:]
        if not intercept:
            return hessian, gradient
        means = self.hessian[:, 0, 1:] / self.hessian[:, :1, 0]
        return hessian - self.hessian[:, 1:, :1] * means[:, None], gradient - self.gradient[:, :1] * means

    def step(self, d: Array, intercept: bool) -> Array:
        """A move d in the weights, after the move in the intercept that goes with it."""
        move = np.zeros_like(self.x)
        move[:, 1:] = d
        if intercept:
            move[:, 0] = -(self.gradient[:, 0] + np.vecdot(self.hessian[:, 0], move)) / self.hessian[:, 0, 0]
        return move

    def take(self, kept: np.ndarray) -> Expansion:
        """The fits where `kept` is true."""
        if kept.all():
            return self
        return Expansion(*(take(getattr(self, field.name), np.flatnonzero(kept)) for field in fields(self)))


@dataclass(frozen=True)
class Samples:
    """The rows of all the fits. `y` and `weight` have a row for each fit, or one row for all."""

    program: Program
    y: Array
    weight: Array
    total: Array

    @cached_property
    def level(self) -> Array:
        """What is taken from each column and left to the intercept, so that it never has to cancel."""
        rows = self.program.rows
        some = dense(replace(rows, weight=None).sample(settings.FEWEST_SAMPLED).F)
        return some.mean(axis=0) * self.program.intercept

    def _tiles(
        self, which: np.ndarray, width: int = 0
    ) -> Iterator[tuple[Array, Any, Iterator[tuple[slice, Array, Array]]]]:
        """For each block of rows: [1, F], the offsets, and the y and weights of `width` fits at a time."""
        n, size = self.program.rows.shape
        length = min(n, max(2 * _PRODUCTS // (size + 1) ** 2, 256), TILE // 16)
        width = width or TILE // length

        def fits(rows: slice) -> Iterator[tuple[slice, Array, Array]]:
            for start in range(0, len(which), width):
                some = slice(start, start + width)
                first, last = which[some][[0, -1]]
                run = slice(first, last + 1) if last - first < len(which[some]) else which[some]
                y, weight = (part[run if len(part) > 1 else slice(1), rows] for part in (self.y, self.weight))
                yield some, y, weight

        for start in range(0, n, length):
            block = replace(self.program.rows.take(slice(start, start + length)), weight=None).ready()
            X = np.column_stack([np.ones(len(block.y)), dense(block.F) - self.level])
            yield X, 0.0 if block.offset is None else block.offset, fits(slice(start, start + length))

    def expand(self, which: np.ndarray, x: Array, valued: Array, *, guess: bool = False) -> Expansion:
        """One pass. x may be one point for all, and a value is owed only where `valued`.

        With `guess`, each row's loss is first replaced by its expansion about a θ that suits its response.
        """
        loss, size, (i, j) = self.program.loss, x.shape[1], np.triu_indices(x.shape[1])
        sums, flattest = np.zeros((1 + size + len(i), len(which))).T, np.full(len(which), np.inf)
        shared = len(x) == len(self.y) == 1  # Only the weights differ, so one product gives all the sums.
        for X, offset, fits in self._tiles(which, len(which) if shared else 0):
            products = (X.T[i] * X.T[j]).T
            for some, y, weight in fits:
                theta = at = (x[some] if len(x) > 1 else x) @ X.T
                if np.ndim(offset):
                    theta += offset
                if guess:
                    at = loss.guess(y, self.program.average, self.program.centre)
                first, second = loss.derivatives(at, y)
                first = first + second * (theta - at) if guess else first
                if np.isfinite(loss.domain).any():
                    first = np.where((at > loss.domain[0]) & (at < loss.domain[1]), first, np.nan)
                values = loss.value(theta, y) if valued[some].any() else np.zeros((1, len(X)))
                if valued[some].any():
                    flattest[some] = np.minimum(flattest[some], second.min(axis=1))
                if shared:
                    sums += (np.vstack([values, first * X.T, second * products.T]) @ weight.T).T
                    continue
                sums[some, 0] += np.vecdot(weight, values)
                sums[some, 1 : size + 1] += (weight * first) @ X
                sums[some, size + 1 :] += (weight * (second[:1] if loss.quadratic else second)) @ products
        sums /= self.total[which, None]
        place = np.empty((size, size), np.intp)
        place[i, j] = place[j, i] = size + 1 + np.arange(len(i))
        x = np.asfortranarray(np.broadcast_to(x, (len(which), size)))
        return Expansion(x, sums[:, 0], sums[:, 1 : size + 1], sums.T[place].T, flattest)

    def fenchel_young(self, which: np.ndarray, x: Array, move: Array) -> Array:
        """The first bracket of the certificate, for u = ℓ′ + ℓ″·[1, F]·move."""
        loss, sums = self.program.loss, np.zeros(len(which))
        for X, offset, fits in self._tiles(which):
            for some, y, weight in fits:
                theta = x[some] @ X.T + offset
                first, second = loss.derivatives(theta, y)
                terms = loss.fenchel_young(theta, y, first, second, second * (move[some] @ X.T))
                sums[some] += np.vecdot(weight, terms)
        return sums / self.total[which]

    def constant_models(self) -> Array:
        """The loss of each fit's best constant θ."""
        loss, null = self.program.loss, np.zeros(len(self.total))
        average = np.vecdot(self.weight, self.y) / (self.weight @ np.ones(self.y.shape[1]))
        average = np.broadcast_to(average, len(null))[:, None]
        centre = loss.guess(average, average, self.program.centre)
        for _, _, fits in self._tiles(np.arange(len(null))):
            for some, y, weight in fits:
                null[some] += np.vecdot(weight, loss.value(centre[some], y))
        return null / self.total
