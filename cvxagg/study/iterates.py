"""The points that a contestant passes through. Only a few are kept, since each is later measured."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from cvxagg.model import Fit

_MOST_ITERATES = 64
_REPLAYS = 6


class Iterate(NamedTuple):
    number: int
    seconds: float
    weights: Any
    intercept: float | None


class Recorder:
    """The `callback` of a contestant's function. Whenever it is full, it drops every second iterate."""

    def __init__(self) -> None:
        self.iterates: list[Iterate] = []
        self.count, self._stride, self._start = 0, 1, time.perf_counter()

    def __call__(self, weights: Any, intercept: float = 0.0) -> None:
        if self.count % self._stride == 0:
            seconds = time.perf_counter() - self._start
            self.iterates.append(Iterate(self.count + 1, seconds, np.array(weights, dtype=float), intercept))
            if len(self.iterates) > _MOST_ITERATES:
                self.iterates, self._stride = self.iterates[::2], 2 * self._stride
        self.count += 1


def from_history(fit: Fit) -> list[Iterate]:
    """A fit's starting point and steps."""
    iterates, steps = [], 0
    for event in fit.history:
        steps += event.kind == "step"
        if (weights := event.weights) is not None:
            iterates.append(Iterate(steps, event.seconds, weights, event.intercept))
    return iterates[:: max(math.ceil(len(iterates) / _MOST_ITERATES), 1)]


def stops(iterations: int) -> list[int]:
    """Where to cut short a solve of so many iterations. Spaced by squares, they add up to two solves."""
    counts = {math.ceil(iterations * (k / (_REPLAYS + 1)) ** 2) for k in range(1, _REPLAYS + 1)}
    return sorted(counts - {iterations})
