"""Bounds from the curvature that the fit really meets, in place of the worst in the set.

Each shows that a times the excess is at most factor·V²/2, for the length V of the score in the inverse of a
Hessian. docs/theory.md has the proofs.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import exprel, gammainc

from cvxagg.inputs import Array
from cvxagg.lazy import cached_property
from cvxagg.losses import Bernoulli, Gaussian, Poisson
from cvxagg.theory.constants import Constants
from cvxagg.theory.families import curvature_range, decay, growth
from cvxagg.theory.risk import row_risks
from cvxagg.theory.score import Score, spectrum
from cvxagg.theory.truth import Missing

_LEVELS = 0.1 ** np.arange(8, 0, -1)  # The chances of leaving the oracle's neighbourhood that L1 tries.
_OVERSHOOT, _TRIES = 1.02, 30  # A radius is sought from below, and each try aims a little past the last need.
_SMALL = 1e-4  # Below this, a ratio of two vanishing terms gives way to a simple bound on it.
_TOO_FEW = "there are too few rows to keep the fit near the oracle"


@dataclass
class RowWise:
    """R1 and R2, which give each row the least curvature on its own range of θ."""

    c: Constants

    @cached_property
    def _score(self) -> Score:
        c = self.c
        if c.kind is Gaussian and c.design == "fixed" and not np.ptp(c.seen.weight):
            raise Missing("every row has the same curvature, so A1 and A2 say as much")
        least = c.curvatures[0]
        if c.truth is not None and c.kind in (Bernoulli, Poisson):
            # log b″ is concave, so on the way out from the oracle b″ falls no faster than geometrically.
            at_oracle = c.family.curvature(c.oracle.theta)
            with np.errstate(all="ignore"):
                fall = np.maximum(np.log(at_oracle / least), _SMALL)
            least = np.fmax(least, at_oracle * 2 * gammainc(2, fall) / fall**2)
        return Score(c, c.trials * least)

    def mean(self) -> float:
        return self._score.mean_square / (2 * self.c.a)

    def tail(self, delta: float) -> float:
        return self._score.quantile(delta) ** 2 / (2 * self.c.a)


@dataclass
class Local:
    """L1 and L2, which use the curvature at the oracle."""

    c: Constants

    @cached_property
    def _curvature(self) -> Array:
        c = self.c
        if c.kind is Gaussian and c.design != "random":
            raise Missing("b″ is constant, so the oracle's curvature is no better than the worst")
        return c.trials * c.family.curvature(c.oracle.theta)

    @cached_property
    def _score(self) -> Score:
        return Score(self.c, self._curvature)

    @cached_property
    def _rho(self) -> float:
        """Along any line from the oracle, the risk's curvature falls no faster than exp(−ρ·distance)."""
        score, rates = self._score, decay(self.c.family, self.c.oracle.theta)
        self.c.found["rho"] = float(
            spectrum(score.rows, score.weight * self._curvature * rates * score.lengths)[-1]
        )
        return self.c.found["rho"]

    def _event(self, delta: float) -> tuple[float, float, float]:
        """With probability 1 − delta: a bound on V, the factor, and the fit's distance in the Hessian."""
        if self.c.design == "random":
            return self._random_event(delta)
        length = self._score.quantile(delta)
        if not (nu := self._rho * length) < 1:
            raise Missing(f"{_TOO_FEW}: ρV is {nu:.3g}, and must be below 1")
        if nu < _SMALL:
            return length, 1 / (1 - nu), length / (1 - nu)
        return length, 2 * (-np.log1p(-nu) - nu) / nu**2, -np.log1p(-nu) / self._rho

    def _random_event(self, delta: float) -> tuple[float, float, float]:
        """Seek a radius within which the sample's curvature is enough to hold the fit."""
        c, score, theta = self.c, self._score, self.c.oracle.theta
        room = np.inf if c.intercept else np.abs(c.spans - theta).max(axis=0)
        length = radius = score.quantile(delta / 2)
        for _ in range(_TRIES):
            moves = np.minimum(score.lengths * radius, room)
            secants = score.weight * self._curvature * exprel(-decay(c.family, theta) * moves)
            if not (least := self._least_in_sample(secants, delta / 2)) > 0:
                break
            if length <= least * radius:
                return length, self._largest_curvature(moves) / least**2, length / least
            radius = _OVERSHOOT * length / least
        raise Missing(_TOO_FEW)

    def _least_in_sample(self, curvature: Array, delta: float) -> float:
        """The matrix Chernoff bound on the least eigenvalue of the sample's mean of curvature·ffᵀ."""
        rows, sizes = self._score.rows, curvature * self._score.lengths**2
        t = np.log(rows.shape[1] / delta) / self.c.n
        s = np.sqrt(2 * t * rows.shape[1] / np.mean(sizes**2))  # Any s > 0 is valid, and this is nearly best.
        return float(spectrum(rows, curvature * exprel(-s * sizes))[0] - t / s)

    def _largest_curvature(self, moves: Array) -> float:
        """How much more the risk can curve than at the oracle, while each θ moves no further than this."""
        c, score, theta = self.c, self._score, self.c.oracle.theta
        with np.errstate(all="ignore"):
            if c.kind in (Bernoulli, Poisson):
                by_growth = self._curvature * 2 * (exprel(moves + _SMALL) - 1) / (moves + _SMALL)
            else:
                by_growth = self._curvature / np.maximum(1 - growth(c.family, theta) * moves, 0)
            most = np.fmin(by_growth, c.trials * curvature_range(c.family, theta - moves, theta + moves)[1])
        if not np.isfinite(most).all():
            raise Missing(_TOO_FEW)
        return float(spectrum(score.rows, score.weight * most)[-1])

    def tail(self, delta: float) -> float:
        length, factor, _ = self._event(delta)
        return factor * length**2 / (2 * self.c.a)

    def distance(self, delta: float) -> float:
        """The bound on D², which needs no κ² either."""
        return self._event(delta)[2] ** 2 / self._score.least_curvature

    def mean(self) -> float:
        """On one event the factor multiplies 𝔼V². Off it, rarer events or the set bound the excess."""
        c, typical = self.c, self._score.mean_square / (2 * self.c.a)
        worst = c.oracle.truth.average(row_risks(c.oracle.truth, c.ranges).max(axis=0)) - c.oracle.risk
        if not worst < np.inf:
            raise Missing("the excess is unbounded over the set, so this bounds only a quantile: pass delta=")
        # The excess is at most `rarer` on the last event, and its part of the mean off that is at most `off`.
        best, rarer, off = np.inf, worst, 0.0
        for delta in _LEVELS:
            with suppress(Missing):
                length, factor, _ = self._event(delta)
                off = max(min(delta * worst, delta * rarer + off), 0)
                best, rarer = min(best, factor * typical + off), factor * length**2 / (2 * c.a)
        if best == np.inf:
            raise Missing(_TOO_FEW)
        return best
