"""The KL risk of weights, and the oracle that minimises it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvxagg.geometry import SetLike
from cvxagg.inputs import Array, as_floats, refuse_non_finite
from cvxagg.lazy import cached_property
from cvxagg.model import Model
from cvxagg.theory.truth import Truth, dispersion, named, read_truth


@dataclass(frozen=True)
class Oracle:
    """The best weights in a set, for someone who knows the true means.

    Attributes
    ----------
    weights : array of shape (M,)
    intercept : float
        Zero if the problem has none.
    """

    weights: Array
    truth: Truth = field(repr=False)
    intercept: float = 0.0

    @cached_property
    def theta(self) -> Array:
        """The oracle's θ on each row."""
        return _theta(self.truth, self.weights, self.intercept)

    @cached_property
    def risk(self) -> float:
        """The oracle's KL risk: zero just when the true means are inside the model."""
        return _risk(self.truth, self.theta)

    def excess(self, weights: ArrayLike, intercept: ArrayLike | None = None) -> Any:
        """The excess KL of a vector of weights and its intercept, or of each row of a table of them."""
        return _risk(self.truth, _theta(self.truth, weights, intercept)) - self.risk

    def distance(self, weights: ArrayLike, intercept: ArrayLike | None = None) -> Any:
        """The mean squared distance from the oracle's θ, for the same arguments as `excess`."""
        return self.truth.average((_theta(self.truth, weights, intercept) - self.theta) ** 2)


def oracle(
    F: Any,
    true_mean: ArrayLike,
    family: Any,
    constraint: SetLike,
    *,
    intercept: bool = False,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    per_trial: bool | None = None,
) -> Oracle:
    """The weights in a set with the least KL risk.

    Parameters
    ----------
    F : array or frame of shape (n, M)
        The dictionary, on the scale of θ. For random design, give its values on the population.
    true_mean : float or array of shape (n,)
        The mean of y on each row. It need not be one that the dictionary can reach.
    family : Family or str
    constraint : ConvexSet or function
    intercept, sample_weight, offset : optional
        As for `aggregate`. The risk is the weighted mean over the rows.
    per_trial : bool, optional
        For the binomial: whether `true_mean` holds probabilities rather than expected counts. Required
        when it could be either.

    Returns
    -------
    Oracle
    """
    options = {"intercept": intercept, "sample_weight": sample_weight, "offset": offset}
    return solve_oracle(read_truth(F, true_mean, family, per_trial, **options), constraint)


def true_model(truth: Truth, constraint: SetLike, rows: Any = slice(None), population: Any = None) -> Model:
    """The problem on the given rows whose responses are the true means."""
    F, options = named(truth.F[rows], truth.names), truth.options(rows)
    options |= {"scale": "link", "responses": "means", "population": population}
    return Model(F, truth.mean[rows], truth.family, constraint, **options)


def solve_oracle(truth: Truth, constraint: SetLike) -> Oracle:
    fit = true_model(truth, constraint).solve()
    return Oracle(fit.weights, truth, fit.intercept)


def kl_risk(
    F: Any,
    true_mean: ArrayLike,
    family: Any,
    weights: ArrayLike,
    intercept: ArrayLike = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    per_trial: bool | None = None,
) -> Any:
    """The mean over the rows of KL(law with the true mean ‖ law with θ = F @ weights + intercept + offset).

    Parameters
    ----------
    F, true_mean, family, sample_weight, offset, per_trial
        As for `oracle`.
    weights : array of shape (M,) or (count, M)
    intercept : float or array of shape (count,)

    Returns
    -------
    float or array of shape (count,)
        Infinite for weights that take θ outside the family's domain.
    """
    truth = read_truth(F, true_mean, family, per_trial, sample_weight=sample_weight, offset=offset)
    return _risk(truth, _theta(truth, weights, intercept))


def _theta(truth: Truth, weights: ArrayLike, intercept: ArrayLike | None) -> Array:
    weights, size = as_floats(weights, "weights"), truth.F.shape[1]
    if weights.ndim not in (1, 2) or weights.shape[-1] != size:
        raise ValueError(f"weights must have shape ({size},) or (count, {size}), not {weights.shape}")
    refuse_non_finite(weights, "weights")
    if intercept is None and truth.intercept:
        raise ValueError("this problem has an intercept, so pass one with the weights: fit.intercept")
    shift = as_floats(0 if intercept is None else intercept, "intercept")
    if isinstance(intercept, bool) or shift.shape not in ((), weights.shape[:-1]) or np.isnan(shift).any():
        raise ValueError(f"intercept must be a number for each vector of weights, not {intercept!r}")
    return weights @ truth.F.T + shift[..., None] + truth.offset


def row_risks(truth: Truth, theta: Array) -> Array:
    """Each row's KL divergence, from its true law to the law with this θ."""
    family, means, (low, high) = truth.family, truth.per_draw, truth.family.domain
    with np.errstate(all="ignore"):
        losses = family.value(theta, np.broadcast_to(means, theta.shape))
        if not family.nonnegative:  # A family without a conjugate leaves the constant to us.
            losses = losses - family.value(truth.theta, means)
    return np.where((low < theta) & (theta < high), losses * truth.trials, np.inf) / dispersion(family)


def _risk(truth: Truth, theta: Array) -> Any:
    risk = np.maximum(truth.average(row_risks(truth, theta)), 0)
    return risk if risk.ndim else float(risk)
