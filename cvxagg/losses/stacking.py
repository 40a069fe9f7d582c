"""Losses that stacking needs and that are not of the form b(θ) − yθ with a scalar θ."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import exprel, softmax

from cvxagg.inputs import Array
from cvxagg.lazy import cp
from cvxagg.losses.base import POSITIVE, LinkedLoss, SmoothLoss, Units, is_count, require_positive
from cvxagg.losses.families import Bernoulli, Poisson
from cvxagg.losses.negative_theta import NegativeBinomial
from cvxagg.threads import in_threads


class _LogLink(LinkedLoss):
    """θ is the log of the mean, so any weights give a positive mean."""

    mean_range = POSITIVE
    nonnegative = True

    def mean(self, theta: Array) -> Array:
        return np.exp(theta)

    def link(self, mean: Array) -> Array:
        return np.log(mean)


@dataclass(frozen=True)
class GammaLogLink(_LogLink):
    """The gamma half deviance y/μ − 1 − log(y/μ), with μ = eᶿ."""

    latex = r"y e^{-\theta} - 1 + \theta - \log y"
    responses = "positive numbers"
    open_range = True

    def expression(self, theta: cp.Expression, y: Array) -> cp.Expression:
        return cp.exp(np.log(y) - theta) - 1 - (np.log(y) - theta)

    def value(self, theta: Array, y: Array) -> Array:
        excess = np.log(y) - theta
        return np.expm1(excess) - excess

    def derivatives(self, theta: Array, y: Array) -> tuple[Array, Array]:
        ratio = y * np.exp(-theta)
        return 1 - ratio, ratio

    def valid(self, y: Array) -> NDArray[np.bool_]:
        return y > 0

    def end_slopes(self, y: Array) -> tuple[Array, Array]:
        return np.full_like(y, np.inf), np.ones_like(y)

    def units(self, y: Array) -> Units:
        return Units(y / y.mean(), shift=np.log(y.mean()))


@dataclass(frozen=True)
class NegativeBinomialLogLink(_LogLink):
    """The negative binomial half deviance, with μ = eᶿ and variance μ + μ²/r.

    It is the loss of y successes in y + r Bernoulli trials with log-odds θ − log r.

    Parameters
    ----------
    r : float
    """

    r: float
    latex = r"(y + r)\log\frac{e^\theta + r}{y + r} - y(\theta - \log y)"
    responses = NegativeBinomial.responses

    def __post_init__(self) -> None:
        require_positive(self.r, "r")

    def expression(self, theta: cp.Expression, y: Array) -> cp.Expression:
        return cp.multiply(y + self.r, Bernoulli().expression(theta - np.log(self.r), y / (y + self.r)))

    def value(self, theta: Array, y: Array) -> Array:
        # The Bernoulli loss is symmetric. Of the two shares, the one below a half is exact.
        sign = np.where(y > self.r, -1.0, 1.0)
        share = np.minimum(y, self.r) / (y + self.r)
        return (y + self.r) * Bernoulli().value(sign * (theta - np.log(self.r)), share)

    def derivatives(self, theta: Array, y: Array) -> tuple[Array, Array]:
        mean = np.exp(np.minimum(theta, 300))
        rest = self.r / (mean + self.r)
        return (mean - y) * rest, (y + self.r) * rest * (mean / (mean + self.r))

    def valid(self, y: Array) -> NDArray[np.bool_]:
        return is_count(y)

    def end_slopes(self, y: Array) -> tuple[Array, Array]:
        return y, np.full_like(y, self.r)


@dataclass(frozen=True)
class Tweedie(_LogLink):
    """The Tweedie half deviance, with μ = eᶿ and a variance in proportion to μ^power.

    Parameters
    ----------
    power : float
        From 1, the Poisson, to 2, the gamma. Between them y is zero or positive, as a year's claims are.
    """

    power: float = 1.5
    latex = r"\frac{e^{(2-p)\theta} - y^{2-p}}{2-p} - y\frac{e^{(1-p)\theta} - y^{1-p}}{1-p}"

    def __post_init__(self) -> None:
        if not 1 <= self.power <= 2:
            raise ValueError(f"power must be from 1 to 2, not {self.power!r}")
        vars(self).update(
            open_range=self.power == 2,
            responses="positive numbers" if self.power == 2 else "numbers from 0",
        )

    def expression(self, theta: cp.Expression, y: Array) -> cp.Expression:
        if self.power in (1, 2):
            return (Poisson() if self.power == 1 else GammaLogLink()).expression(theta, y)
        a, b = 2 - self.power, self.power - 1
        return cp.exp(a * theta) / a + cp.multiply(y / b, cp.exp(-b * theta)) - y**a / (a * b)

    def value(self, theta: Array, y: Array) -> Array:
        # In the log of μ/y, where the terms of first order cancel exactly.
        a, b, zero = 2 - self.power, self.power - 1, y == 0
        excess = theta - np.log(y + zero)
        fitted = y**a * excess * (exprel(a * excess) - exprel(-b * excess))
        return np.where(zero, np.exp(a * theta) / (a or 1), fitted)

    def derivatives(self, theta: Array, y: Array) -> tuple[Array, Array]:
        a, b = 2 - self.power, self.power - 1
        rising, falling = np.exp(a * theta), np.where(y > 0, y * np.exp(-b * theta), 0)
        return rising - falling, a * rising + b * falling

    def valid(self, y: Array) -> NDArray[np.bool_]:
        return y > 0 if self.power == 2 else y >= 0

    def end_slopes(self, y: Array) -> tuple[Array, Array]:
        falling = y if self.power == 1 else np.where(y > 0, np.inf, 0)
        return falling, np.full_like(y, 1 if self.power == 2 else np.inf)

    def units(self, y: Array) -> Units:
        size = float(y.mean() or 1)
        return Units(y / size, shift=np.log(size), factor=size ** (2 - self.power))


@dataclass(frozen=True)
class LogScore(SmoothLoss):
    """The log score of a mixture, −log Σⱼ wⱼpⱼ, for stacking predictive densities.

    F holds log pⱼ, each model's log density at each held-out observation, and y is None. A row is divided by
    its largest density before it is mixed, so nothing underflows: inside, θ is the mixture of those ratios
    and y is the log of the divisor. Predictions are the log density of the mixture.
    """

    latex = r"-\log\theta - y"
    domain = POSITIVE

    def split(self, log_densities: Array) -> tuple[Array, Array]:
        """Each row's densities over their largest, and the log of that largest."""
        ratios = np.empty(log_densities.shape, order="F")  # NumPy is slow along short rows.
        largest = np.empty(len(ratios))

        def fill(rows: slice) -> None:
            block = np.asfortranarray(log_densities[rows])
            largest[rows] = block.max(axis=1)
            with np.errstate(invalid="ignore"):
                np.exp(block - largest[rows, None], out=ratios[rows])

        in_threads(fill, [slice(start, start + 8192) for start in range(0, len(ratios), 8192)])
        return ratios, largest

    def expression(self, theta: cp.Expression, y: Array) -> cp.Expression:
        return -cp.log(theta) - y

    def value(self, theta: Array, y: Array) -> Array:
        return -np.log(theta) - y

    def derivatives(self, theta: Array, y: Array) -> tuple[Array, Array]:
        return -1 / theta, 1 / theta**2

    def centre(self, y: Array, average: float) -> float:
        return 0.5

    def end_slopes(self, y: Array) -> tuple[Array, Array]:
        return np.full_like(y, np.inf), np.zeros_like(y)


@dataclass(frozen=True)
class Multinomial(SmoothLoss):
    """log Σₖ exp θₖ − θ_y, for several classes with one weight per model.

    F has shape (rows, models, classes), and holds log-probabilities or, with ``scale="mean"``,
    probabilities. y holds class numbers from 0.
    """

    latex = r"\log\textstyle\sum_k e^{\theta_k} - \theta_y"
    mean_range = (0.0, 1.0)
    responses = "class numbers 0, 1, 2, …"
    nonnegative = vector = True

    @staticmethod
    def _chosen(y: Array, classes: int) -> NDArray[np.bool_]:
        return (y == np.arange(classes)[:, None]).T  # In Fortran order, since NumPy is slow along short rows.

    def expression(self, theta: cp.Expression, y: Array) -> cp.Expression:
        chosen = self._chosen(y, theta.shape[1]).astype(float)
        return cp.log_sum_exp(theta, axis=1) - cp.sum(cp.multiply(chosen, theta), axis=1)

    def value(self, theta: Array, y: Array) -> Array:
        theta, chosen = np.asfortranarray(theta), self._chosen(y, theta.shape[1])
        top = theta.max(axis=1)
        lead = top - (theta * chosen).sum(axis=1)
        return lead + np.log1p(np.expm1(-lead) + (np.exp(theta - top[:, None]) * ~chosen).sum(axis=1))

    def derivatives(self, theta: Array, y: Array) -> tuple[Array, Array]:
        """The gradient p − e_y, and p, which stands for the Hessian diag(p) − ppᵀ."""
        p, chosen = self.mean(np.asfortranarray(theta)), self._chosen(y, theta.shape[1])
        others = p * ~chosen
        return others - chosen * others.sum(axis=1, keepdims=True), p

    def fenchel_young(self, theta: Array, y: Array, slope: Array, curvature: Array, change: Array) -> Array:
        """The term is the divergence of p + change from p, and the χ² distance bounds that."""
        terms = np.where(change == 0, 0.0, change**2 / curvature)
        return np.where(change >= -curvature / 2, terms, np.inf).sum(axis=1)

    def centre(self, y: Array, average: float) -> float:
        return 0.0

    def mean(self, theta: Array) -> Array:
        return softmax(theta, axis=-1)

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def valid(self, y: Array) -> NDArray[np.bool_]:
        return is_count(y)

    def escapes(self, F: Any, y: Array) -> tuple[Any, Array]:
        chosen = self._chosen(y, F.shape[1])
        leads = (F[chosen][:, None] - F)[~chosen]
        return leads, np.ones(len(leads))
