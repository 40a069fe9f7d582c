"""How far the evidence lets weights move from a centre: the ridge penalty of the default blend.

A dictionary here has shape (rows, columns), or (rows, columns, classes).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from cvxagg.estimators.dictionary import Sample
from cvxagg.inputs import Array
from cvxagg.lazy import cp

# The prior's standard deviation runs from the first of these over the number of columns to the second,
# evenly on a log scale. They and the stretch were chosen on half of the benchmark's tables.
_LEAST_SPREAD, _MOST_SPREAD, _SPREADS = 0.25, 0.5, 15
_STRETCH = 2.0  # The centre's own scale is this many times as free to move as a column's weight.
_ROUNDING = 1e-14  # A residual variance below this share of the columns' own is rounding.


@dataclass(frozen=True)
class Ridge:
    """The penalty (w − centre)ᵀ·precision·(w − centre) / 2."""

    precision: Array
    centre: Array

    def __call__(self, w: Any) -> Any:
        pull = self.precision @ self.centre
        return cp.quad_form(w, self.precision / 2, assume_PSD=True) - pull @ w + pull @ self.centre / 2


@dataclass(frozen=True)
class Expansion:
    """The loss near one θ, to second order in the weights of some columns.

    Attributes
    ----------
    scores : ndarray of shape (rows, columns)
        Each row's gradient.
    roots : ndarray of shape (rows, classes or 1, columns)
        R such that each row's expected Hessian is RᵀR.
    dispersion : float or None
        The variance of the responses over that which the family assumes. Classes have none.
    """

    scores: Array
    roots: Array
    dispersion: float | None

    @classmethod
    def at(cls, theta: Array, columns: Array, sample: Sample, intercept: bool = False) -> "Expansion":
        """With an `intercept`, the columns are centred, which is what minimising over it does."""
        family, weight = sample.family, sample.row_weights
        theta = theta if sample.offset is None else theta + sample.offset
        mean = family.mean(theta)
        if family.vector:
            columns = columns - np.einsum("ijk,ik->ij", columns, mean)[:, :, None]
            scores = -weight[:, None] * columns[np.arange(len(theta)), :, sample.y.astype(int)]
            return cls(scores, (columns * np.sqrt(weight[:, None] * mean)[:, None]).transpose(0, 2, 1), None)
        y, draws = family.per_draw(sample.y)
        weight = weight if draws is None else weight * draws
        slope, curvature = family.derivatives(theta, y)[0], weight * family.derivatives(theta, mean)[1]
        if intercept:
            columns = columns - curvature @ columns / curvature.sum()
        classes = family.mean_range == (0, 1) and draws is None and not (y % 1).any()
        roots = (np.sqrt(curvature)[:, None] * columns)[:, None]
        dispersion = None if classes else weight @ slope**2 / curvature.sum()
        return cls((weight * slope)[:, None] * columns, roots, dispersion)

    def derivatives(self, observations: float, freedom: float = 0.0) -> tuple[Array, Array, float]:
        """The gradient and the Hessian of minus the log-likelihood, and the dispersion that divides them.

        The fit at which they are taken has used some degrees of `freedom` of the `observations`.
        """
        flat = self.roots.reshape(-1, self.roots.shape[-1])
        hessian = flat.T @ flat
        noise = 1.0
        if self.dispersion is not None:
            noise = self.dispersion * observations / max(observations - freedom, 1)
            noise = max(noise, _ROUNDING * np.trace(hessian) / observations) or 1.0
        return np.ones(len(self.scores)) @ self.scores / noise, hessian / noise, noise


def in_observations(sample: Sample, theta: Array) -> Array | None:
    """The rows' weights, scaled so that they add up to the number of independent observations.

    The divisor is Kish's design effect for the machines' scores at `theta`. So the unit of the weights does
    not matter, a weight of two is a row and its copy, and a group counts as far as its rows are independent.
    """
    if sample.weight is None and sample.groups is None:
        return None
    weight, apart = sample.row_weights, sample.theta - sample.theta[:, :1]
    scores = Expansion.at(theta, apart if apart.any() else sample.theta, sample).scores
    scores = scores - weight[:, None] * scores.sum(axis=0) / weight.sum()
    # A few groups can cancel by chance, but they never hold more than their rows would apart.
    together = max(np.sum(sample.by_group(scores) ** 2), np.sum(scores**2))
    alone = np.sum(scores**2 / weight[:, None])
    return weight * (alone / together if together > 0 else 1 / weight.mean())


def evident_ridge(gradient: Array, hessian: Array, centre: Array) -> tuple[Array, float]:
    """The precision of the ridge around `centre` whose fit is the posterior mean, and its degrees of freedom.

    The derivatives are those at the centre of a quadratic model of minus the log-likelihood. The prior moves
    weight between each column and the centre, and stretches the centre, by independent normal amounts of
    variance t. Take coordinates u in which that prior is N(0, tI), the Hessian is diag(e) and the gradient
    is −s. The evidence for t is exp ½Σ(s²t / (1 + te) − log(1 + te)), and the posterior mean is
    u = s·E[t / (1 + te)] (MacKay, 1992, "Bayesian interpolation"). That is a ridge fit with a strength for
    each coordinate.
    """
    moves = np.column_stack([np.eye(len(centre)) - centre[:, None], _STRETCH * centre])
    root = np.linalg.cholesky(moves @ moves.T)
    e, axes = np.linalg.eigh(root.T @ hessian @ root)
    e, s = np.maximum(e, 0), -gradient @ root @ axes
    t = np.geomspace(_LEAST_SPREAD / len(centre), _MOST_SPREAD, _SPREADS)[:, None] ** 2
    posterior = softmax(np.sum(s**2 * t / (1 + t * e) - np.log1p(t * e), axis=1) / 2)
    variance = posterior @ (t / (1 + t * e))
    strength = posterior @ (1 / (1 + t * e)) / variance
    scaled = np.linalg.solve(root.T, axes) * np.sqrt(strength)
    return scaled @ scaled.T, float(variance @ e)


def left_out(theta: Array, sample: Sample, ridge: Ridge) -> Array:
    """Each row's θ had its group been left out of a ridge fit of the mean loss: one Newton step.

    The step is exact for single rows in least squares. With one θ a row, there is a free intercept too.
    """
    columns, precision = sample.theta, sample.row_weights.sum() * ridge.precision
    if not sample.family.vector:
        columns = np.column_stack([columns - sample.mean(columns), np.ones(len(theta))])
        precision = np.pad(precision, (0, 1))
    near = Expansion.at(theta, columns, sample)
    _, hessian, noise = near.derivatives(sample.row_weights.sum())
    inverse = np.linalg.inv(noise * hessian + precision)
    own = np.einsum("ikj,ikj->i", near.roots @ inverse, near.roots)
    leverage = sample.by_group(own[:, None]) / max(near.roots.shape[1] - 1, 1)
    step = sample.by_group(near.scores) @ inverse / np.maximum(1 - leverage, 1 / len(leverage))
    return theta + np.einsum(
        "ij...,ij->i...", columns, step if sample.groups is None else step[sample.groups]
    )
