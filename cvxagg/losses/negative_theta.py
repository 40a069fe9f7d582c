"""The exponential families whose θ must be negative. Each has the same methods as those in `families`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from cvxagg.inputs import Array
from cvxagg.lazy import cp
from cvxagg.losses.base import NEGATIVE, POSITIVE, Family, Units, is_count, require_positive


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """b(θ) = −r·log(1 − eᶿ), θ < 0: y counts the failures before success number r.

    Parameters
    ----------
    r : float
        The variance is μ + μ²/r.
    """

    r: float
    latex = r"-r\log(1 - e^\theta) - y\theta + b^*(y)"
    domain, mean_range = NEGATIVE, POSITIVE
    responses = "counts 0, 1, 2, …"
    nonnegative = True

    def __post_init__(self) -> None:
        require_positive(self.r, "r")

    def cumulant(self, theta: cp.Expression) -> cp.Expression:
        return -self.r * cp.log(1 - cp.exp(theta))

    def mean(self, theta: Array) -> Array:
        return -self.r * np.exp(theta) / np.expm1(theta)

    def curvature(self, theta: Array) -> Array:
        return self.r * np.exp(theta) / np.expm1(theta) ** 2

    def link(self, mean: Array) -> Array:
        return -np.log1p(self.r / mean)

    def conjugate(self, y: Array) -> Array:
        return xlogy(y, y / (y + self.r)) - self.r * np.log1p(y / self.r)

    def value(self, theta: Array, y: Array) -> Array:
        log_success = np.where(theta < -1, np.log1p(-np.exp(theta)), np.log(-np.expm1(theta)))
        return -self.r * (log_success + np.log1p(y / self.r)) - y * (theta - self.link(y + (y == 0)))

    def valid(self, y: Array) -> NDArray[np.bool_]:
        return is_count(y)

    def sample(self, theta: Array, rng: np.random.Generator) -> Array:
        return rng.negative_binomial(self.r, -np.expm1(theta)).astype(float)


@dataclass(frozen=True)
class _PositiveFamily(Family):
    """A family of positive responses, with θ < 0 and dispersion 1/shape."""

    shape: float | None = None
    domain, mean_range = NEGATIVE, POSITIVE
    responses = "positive numbers"
    nonnegative = open_range = True

    def __post_init__(self) -> None:
        require_positive(1.0 if self.shape is None else self.shape, "shape")

    @property
    def dispersion(self) -> float:
        return 1 / (self.shape or 1.0)

    def valid(self, y: Array) -> NDArray[np.bool_]:
        return y > 0


class Gamma(_PositiveFamily):
    """b(θ) = −log(−θ), θ < 0: the mean is −1/θ.

    Parameters
    ----------
    shape : float, optional
        Needed only to simulate and for bounds, which never guess it.
    """

    latex = r"-\log(-\theta) - y\theta - 1 - \log y"

    def cumulant(self, theta: cp.Expression) -> cp.Expression:
        return -cp.log(-theta)

    def mean(self, theta: Array) -> Array:
        return -1 / theta

    def link(self, mean: Array) -> Array:
        return -1 / mean

    def curvature(self, theta: Array) -> Array:
        return 1 / theta**2

    def conjugate(self, y: Array) -> Array:
        return -1 - np.log(y)

    def value(self, theta: Array, y: Array) -> Array:
        ratio = -theta * y
        return ratio - 1 - np.log(ratio)

    def sample(self, theta: Array, rng: np.random.Generator) -> Array:
        return rng.gamma(1 / self.dispersion, self.dispersion * self.mean(theta))

    def units(self, y: Array) -> Units:
        return Units(y / y.mean(), stretch=1 / y.mean())


class InverseGaussian(_PositiveFamily):
    """b(θ) = −√(−2θ), θ < 0: the mean is 1/√(−2θ).

    Parameters
    ----------
    shape : float, optional
        Needed only to simulate and for bounds, which never guess it.
    """

    latex = r"-\sqrt{-2\theta} - y\theta + 1/(2y)"

    def cumulant(self, theta: cp.Expression) -> cp.Expression:
        return -cp.sqrt(-2 * theta)

    def mean(self, theta: Array) -> Array:
        return 1 / np.sqrt(-2 * theta)

    def curvature(self, theta: Array) -> Array:
        return self.mean(theta) / (-2 * theta)

    def link(self, mean: Array) -> Array:
        return -0.5 / mean**2

    def conjugate(self, y: Array) -> Array:
        return 0.5 / y

    def value(self, theta: Array, y: Array) -> Array:
        return (y * np.sqrt(-2 * theta) - 1) ** 2 / (2 * y)

    def sample(self, theta: Array, rng: np.random.Generator) -> Array:
        return rng.wald(self.mean(theta), 1 / self.dispersion)

    def units(self, y: Array) -> Units:
        return Units(y / y.mean(), stretch=1 / y.mean() ** 2, factor=1 / y.mean())
