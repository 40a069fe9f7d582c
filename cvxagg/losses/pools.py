"""The linear pool: a family's half deviance as a function of the mean μ = Σⱼ wⱼμⱼ itself.

A row whose response is at an end of the range, such as a count of zero, has a finite loss when μ is at that
end, so the optimum may lie there and the loss has no barrier to keep μ in range. Each loss is therefore
smooth a little past the ends, and the range is a constraint on the weights: see `reading.pooling`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from cvxagg.inputs import Array
from cvxagg.lazy import cp
from cvxagg.losses.base import POSITIVE, Interval, LinkedLoss, Loss, Units
from cvxagg.losses.families import Bernoulli, Binomial, Gaussian, Poisson
from cvxagg.losses.residuals import Absolute, Huber, Quantile
from cvxagg.losses.stacking import LogScore, Multinomial, Tweedie

_BEYOND = 1e-3  # How far past its range a mean can be evaluated. A solver's error is far less.


def _surprise(y: Array, mean: Array) -> Array:
    """y·log(y/μ): zero for any μ if y is zero, and otherwise infinite unless μ is positive."""
    return xlogy(y, y) - xlogy(y, np.maximum(mean, 0))


def _ratios(y: Array, mean: Array) -> tuple[Array, Array]:
    """y/μ and y/μ², with the same conventions."""
    mean = np.where(y > 0, np.maximum(mean, 0), 1.0)
    return y / mean, y / mean**2


def _surprise_in_cvxpy(y: Array, mean: cp.Expression) -> cp.Expression:
    return xlogy(y, y) - cp.multiply(y, cp.log(cp.multiply(y > 0, mean) + (y == 0)))


@dataclass(frozen=True)
class LinearPool(LinkedLoss):
    """The loss of `family`, with the mean in the place of θ."""

    family: Loss
    nonnegative = True

    @property
    def name(self) -> str:
        return f"{self.family.name} (linear pool)"

    @property
    def mean_range(self) -> Interval:
        return self.family.mean_range

    @property
    def domain(self) -> Interval:
        return self.mean_range[0] - _BEYOND, self.mean_range[1] + _BEYOND

    def mean(self, theta: Array) -> Array:
        return np.clip(theta, *self.mean_range)

    def link(self, mean: Array) -> Array:
        return mean

    def check(self, y: Array) -> None:
        self.family.check(y)

    def per_draw(self, y: Array) -> tuple[Array, Any]:
        return self.family.per_draw(y)

    def end_slopes(self, y: Array) -> tuple[Array, Array]:
        return np.full_like(y, np.inf), np.full_like(y, np.inf)


class BernoulliPool(LinearPool):
    """y·log(y/μ) + (1 − y)·log((1 − y)/(1 − μ)). It serves the binomial too, per trial."""

    latex = r"y\log\frac{y}{\theta} + (1 - y)\log\frac{1 - y}{1 - \theta}"

    def expression(self, theta: cp.Expression, y: Array) -> cp.Expression:
        return _surprise_in_cvxpy(y, theta) + _surprise_in_cvxpy(1 - y, 1 - theta)

    def value(self, theta: Array, y: Array) -> Array:
        return _surprise(y, theta) + _surprise(1 - y, 1 - theta)

    def derivatives(self, theta: Array, y: Array) -> tuple[Array, Array]:
        hits, misses = _ratios(y, theta), _ratios(1 - y, 1 - theta)
        return misses[0] - hits[0], misses[1] + hits[1]


class PoissonPool(LinearPool):
    """y·log(y/μ) + μ − y."""

    latex = r"y\log\frac{y}{\theta} + \theta - y"

    def expression(self, theta: cp.Expression, y: Array) -> cp.Expression:
        return _surprise_in_cvxpy(y, theta) + theta - y

    def value(self, theta: Array, y: Array) -> Array:
        return _surprise(y, theta) + (theta - y)

    def derivatives(self, theta: Array, y: Array) -> tuple[Array, Array]:
        ratio, curvature = _ratios(y, theta)
        return 1 - ratio, curvature

    def units(self, y: Array) -> Units:
        size = float(y.mean() or 1)
        return Units(y / size, stretch=size, factor=size)


class MultinomialPool(LinearPool):
    """−log μ, where μ is the probability of the row's own class. Only that column of each model is mixed."""

    latex = r"-\log\theta_y"
    domain = POSITIVE

    def expression(self, theta: cp.Expression, y: Array) -> cp.Expression:
        return -cp.log(theta)

    def value(self, theta: Array, y: Array) -> Array:
        return -np.log(theta)

    def derivatives(self, theta: Array, y: Array) -> tuple[Array, Array]:
        return -1 / theta, 1 / theta**2

    def guess(self, y: Array, average: float, centre: float) -> Array:
        return np.full_like(y, 0.5)


def linear_pool(family: Loss) -> LinearPool | None:
    """The loss that mixes means, or None if the family does so already. A concave one is refused."""
    kind = type(family)
    if kind in (Gaussian, Absolute, Huber, Quantile, LogScore):
        return None
    if kind in (Bernoulli, Binomial):
        return BernoulliPool(family)
    if kind is Poisson or (isinstance(family, Tweedie) and kind is Tweedie and family.power == 1):
        return PoissonPool(family)
    if kind is Multinomial:
        return MultinomialPool(family)
    raise ValueError(
        f'pool="linear" needs a loss that is known to be convex in the mean, and {family.name} is not. '
        'It takes the Gaussian, Bernoulli, binomial, Poisson and multinomial. Use pool="link"'
    )
