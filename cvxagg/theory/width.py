"""Bounds from a set's simulated width.

In fixed and known design, a times the excess is at most ξ·(ŵ − w*), for the centred score ξ. So its mean is
at most that of h(ξ), the support function, and it never exceeds h(ξ) + h(−ξ). The ordinary estimator in
random design pays twice the Rademacher width of J·f on top. When the true means are unknown, so is the law of
ξ, and a Gaussian law that is larger in the convex order stands in for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import bdtrc

from cvxagg.inputs import Array
from cvxagg.lazy import cached_property
from cvxagg.losses import Bernoulli, Gaussian
from cvxagg.theory.constants import Constants
from cvxagg.theory.formulas import bernstein, cantelli
from cvxagg.theory.truth import Missing, tally

CONFIDENCE = 0.999  # That a simulated mean or quantile is above the true one.
STANDARD_ERRORS = 4.0  # Added to a mean over Gaussian scores, which have no rare events to miss.
# Every centred Bernoulli(p) is below N(0, π/8) in the convex order, and p = ½ allows no smaller variance.
BERNOULLI_VARIANCE = np.pi / 8
_BATCH_ENTRIES, _ALL_ENTRIES = 2**20, 2**24  # Random numbers held at once, and drawn by default.
_FEWEST_DRAWS, _MOST_DRAWS = 300, 4000


@dataclass
class Width:
    """The simulation for one problem."""

    c: Constants
    requested: int | None
    seed: int

    @cached_property
    def draws(self) -> int:
        per_draw = self.c.extent.size * 10 if self._gaussian_scores else self._entries
        most = _MOST_DRAWS if self.c.extent.closed_form else _FEWEST_DRAWS
        return self.requested or int(np.clip(_ALL_ENTRIES // per_draw, _FEWEST_DRAWS, most))

    def mean(self) -> float:
        self._require_hypotheses()
        return self._width / self.c.a

    def tail(self, delta: float) -> float:
        self._require_hypotheses()
        c, sizes = self.c, self._deviations + self._slopes
        bounds = [self._width + cantelli(self._variance(sizes * np.ptp(c.spans, axis=0)), delta)]
        if self._gaussian_scores:
            bounds.append(self._width + self._lipschitz * np.sqrt(-2 * np.log(delta)))
        # The k-th smallest draw is above the quantile unless k or more of the draws fall below it.
        safe = np.flatnonzero(bdtrc(np.arange(self.draws), self.draws, 1 - delta) <= 1 - CONFIDENCE)
        if len(safe) and not self._symmetrised and (c.truth is not None or c.kind is Gaussian):
            bounds.append(max(np.sort(self._heights + self._supports(-self._scores))[safe[0]], 0))
        return float(min(bounds)) / c.a

    def _require_hypotheses(self) -> None:
        if not self.c.extent.bounded or (self.c.intercept and self.c.design == "random"):
            raise Missing("the set is unbounded" if not self.c.extent.bounded else "the intercept is free")
        if self.c.own_noise:
            raise Missing("a simulation needs responses from the family")
        self.c.population()

    @property
    def _gaussian_noise(self) -> bool:
        """Whether the scores are made from Gaussian noise rather than from simulated responses."""
        return self.c.truth is None or (self.c.kind is Gaussian and self.c.design != "known")

    @property
    def _gaussian_scores(self) -> bool:
        return self._gaussian_noise and self.c.design == "fixed"

    @property
    def _symmetrised(self) -> bool:
        """Whether `_scores` leave out the noise from drawing the rows, so a Rademacher width must pay."""
        return self.c.design == "random" or (self.c.design == "known" and self.c.truth is None)

    @property
    def _entries(self) -> int:
        return max(self.c.n, len(self.c.seen.F))

    @cached_property
    def _deviations(self) -> Array:
        """The standard deviation of the noise on each row."""
        c = self.c
        if c.truth is not None:
            return np.sqrt(c.a * c.truth.curvature)
        if c.kind not in (Bernoulli, Gaussian):
            raise Missing(f"the noise of {c.family.name} depends on its mean: pass true_mean=")
        return np.sqrt((BERNOULLI_VARIANCE if c.kind is Bernoulli else c.a) * c.trials)

    @cached_property
    def _slopes(self) -> Array:
        """On each row, the largest slope in θ of the part of the loss that varies with the rows drawn."""
        c = self.c
        if c.design == "known":
            return np.full(len(c.trials), c.mean_bound) if c.truth is None else np.abs(c.truth.mean)
        return c.slopes if c.design == "random" else np.zeros(len(c.trials))

    def _simulate(self, stream: int, factors: Callable[[np.random.Generator, np.ndarray], Array]) -> Array:
        """For each draw, the weighted mean of factor·f over its rows."""
        c, rng, means = self.c, np.random.default_rng([self.seed, stream]), []
        batch, size = max(_BATCH_ENTRIES // self._entries, 1), len(c.seen.F)
        for start in range(0, self.draws, batch):
            shape = min(batch, self.draws - start), c.n
            if c.design == "fixed":
                totals = factors(rng, np.broadcast_to(np.arange(size), shape))
            else:
                totals = tally(rows := rng.integers(size, size=shape), factors(rng, rows), size)
            means.append((totals * c.seen.weight) @ c.seen.F / c.n)
        return np.concatenate(means)

    @cached_property
    def _scores(self) -> Array:
        c, truth, deviations = self.c, self.c.truth, self._deviations
        if self._gaussian_scores:
            root: Any = c.seen.F * (c.seen.weight * deviations / c.n)[:, None]
            root = np.linalg.qr(root, mode="r") if c.n > c.extent.size else root
            return np.random.default_rng([self.seed, 0]).normal(size=(self.draws, len(root))) @ root
        if truth is None or self._gaussian_noise:
            return self._simulate(0, lambda rng, rows: rng.normal(0, deviations[rows]))
        if c.design == "known":
            return self._simulate(0, truth.responses) - truth.mean @ truth.F / len(truth.F)
        return self._simulate(0, lambda rng, rows: truth.responses(rng, rows) - truth.mean[rows])

    def _supports(self, scores: Array) -> Array:
        """h(ξ) − ξ·w for a central w. It has the mean of h(ξ), but varies less."""
        heights = self.c.extent.supports(scores)
        if not np.isfinite(heights).all():
            raise Missing("the solver could not evaluate the set's support function")
        return heights - scores @ self.c.extent.centre

    @cached_property
    def _heights(self) -> Array:
        return self._supports(self._scores)

    @cached_property
    def _width(self) -> float:
        """An upper limit on the mean of what bounds a times the excess."""
        if self._gaussian_scores:
            error = self._heights.std(ddof=1) / np.sqrt(self.draws)
            return max(float(self._heights.mean() + STANDARD_ERRORS * error), 0)
        if not self._symmetrised:
            return self._upper_mean(self._heights, np.hypot(self._deviations, self._slopes))
        signs = self._simulate(1, lambda rng, rows: rng.choice([-1, 1], rows.shape) * self._slopes[rows])
        rademacher = self._upper_mean(self._supports(signs), self._slopes)
        return self._upper_mean(self._heights, self._deviations) + 2 * rademacher

    def _variance(self, sizes: Array) -> float:
        """The Efron–Stein bound on a variance, if a row moves the value by sizes/n in root mean square."""
        return float(np.mean((self.c.seen.weight * sizes) ** 2)) / self.c.n

    def _upper_mean(self, heights: Array, sizes: Array) -> float:
        """Bernstein's upper limit on the mean height, for factors with root mean square `sizes`.

        The variance is bounded from the problem, since the draws' own would leave out what they never saw.
        A positive part is never more than its mean below that mean, which is the scale that this tail needs.
        """
        rows, t = self.c.seen, np.log(2 / (1 - CONFIDENCE)) / self.draws
        reaches = np.abs(self.c.spans - rows.offset - rows.F @ self.c.extent.centre).max(axis=0)
        allowance = bernstein(self._variance(sizes * reaches), 0, t)
        return float(np.maximum(heights, 0).mean() + allowance) / (1 - t / 3)

    @property
    def _lipschitz(self) -> float:
        """A Lipschitz constant of h(ξ) − ξ·w* in the standard Gaussian noise."""
        diameter = 2 * min(scope.T for scope in self.c.scopes(rms=True))
        by_ball = self._deviations.max() * diameter / np.sqrt(self.c.effective_n)
        # The width is at least that of the longest segment in the set, which is the constant over √(2π).
        return min(by_ball, np.sqrt(2 * np.pi) * self._width)
