"""The law of V, the length of the centred score ξ in the inverse of a Hessian."""

import numpy as np

from cvxagg.inputs import Array
from cvxagg.lazy import cached_property
from cvxagg.losses import Bernoulli, Gaussian
from cvxagg.theory.constants import Constants
from cvxagg.theory.formulas import bernstein, cantelli, quadratic_form
from cvxagg.theory.truth import Missing

_SINGULAR = 1e-12  # A Hessian's eigenvalue below this share of the largest has no correct digits to spare.
# Some 5ᵈ unit vectors come within ½ of every other, and so one of them sees at least ⅞ of ξ's length.
_NET_SIZE, _NET_COSINE = 5, 7 / 8


def gram(rows: Array, weight: Array) -> Array:
    """The mean of weight·ffᵀ."""
    return (rows.T * weight) @ rows / len(rows)


def spectrum(rows: Array, weight: Array) -> Array:
    """The eigenvalues of `gram`, in rising order."""
    return np.asarray(np.linalg.eigvalsh(gram(rows, weight)), float)


class Score:
    """ξ in coordinates where the Hessian P[curvature·ffᵀ] is the identity. `rows` are f in them."""

    def __init__(self, c: Constants, curvature: Array) -> None:
        self.c, self.weight, self.fixed = c, c.population().weight, c.design == "fixed"
        # Without the true means, only sub-Gaussian responses in fixed design have a law to go by.
        self.by_proxy = self.fixed and c.truth is None and c.kind in (Gaussian, Bernoulli) and not c.own_noise
        noise = (c.tau2 * c.trials / c.trials.max(), np.zeros(1)) if self.by_proxy else c.noise
        self.variance: Array = noise[0]
        self.scale: Array = noise[1]
        with np.errstate(all="ignore"):
            hessian = gram(c.basis, self.weight * curvature)
        values, vectors = np.linalg.eigh(hessian if np.isfinite(hessian).all() else np.zeros((1, 1)))
        if not len(values) or values[0] <= _SINGULAR * values[-1]:
            raise Missing("b″ vanishes along some direction of the dictionary")
        self.rows = c.basis @ (vectors / np.sqrt(values))
        self.lengths, self.least_curvature = np.linalg.norm(self.rows, axis=1), float(values[0])

    @cached_property
    def _bias(self) -> Array:
        """The mean, given its row, of the factor that multiplies f in the score of a random row."""
        if self.fixed or self.c.truth is None:
            return np.zeros(len(self.rows))
        return self.c.truth.mean if self.c.design == "known" else self.c.residuals

    @cached_property
    def _centre(self) -> Array:
        return (self.weight * self._bias) @ self.rows / len(self.rows)

    @cached_property
    def _second_moment(self) -> Array:
        return gram(self.rows, self.weight**2 * (self.variance + self._bias**2)) / self.c.n

    @cached_property
    def _covariance(self) -> Array:
        return self._second_moment - np.outer(self._centre, self._centre) / self.c.n

    @cached_property
    def mean_square(self) -> float:
        """𝔼V²."""
        return max(float(np.trace(self._covariance)), 0.0)

    @cached_property
    def _variance_of_square(self) -> float:
        """A bound on the variance of V²: a Gaussian's, plus what the rows' fourth moments add."""
        fourth, sizes = 12 * self.variance * self.scale**2, self.weight * self.lengths
        if self.fixed:
            extra = np.mean(fourth * sizes**4)
        else:  # Minkowski's inequality adds the bias, and then takes out the mean.
            norms = ((fourth + 3 * self.variance**2) ** 0.25 + np.abs(self._bias)) * sizes
            extra = (np.mean(norms**4) ** 0.25 + np.linalg.norm(self._centre)) ** 4
        return float(2 * np.sum(self._covariance**2) + extra / self.c.n**3)

    @cached_property
    def _worst_direction(self) -> tuple[float, float]:
        """The variance and the scale that Bernstein's inequality needs, along any unit vector."""
        scale = self.scale if self.fixed else self.scale + np.abs(self._bias) + np.sqrt(self.variance)
        largest = np.max(self.weight * scale * self.lengths) / self.c.n
        return float(np.linalg.eigvalsh(self._second_moment)[-1]), float(largest)

    def quantile(self, delta: float) -> float:
        """V is at most this with probability 1 − delta."""
        (variance, scale), t = self._worst_direction, -np.log(delta)
        if self.by_proxy or (self.fixed and self.c.kind is Gaussian):
            return np.sqrt(quadratic_form(self.mean_square, np.sum(self._covariance**2), variance, t))
        by_net = bernstein(variance, scale, t + self.rows.shape[1] * np.log(_NET_SIZE)) / _NET_COSINE
        return min(by_net, np.sqrt(self.mean_square + cantelli(self._variance_of_square, delta)))
