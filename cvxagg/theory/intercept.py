"""What a free intercept adds to the bounds that need a bounded set.

The fitted means average to ȳ. So while ȳ is near its own mean, the intercept stays in a known interval, and
the fit is also the fit over a bounded set. docs/theory.md has the argument.
"""

from typing import TYPE_CHECKING

import numpy as np

from cvxagg.inputs import Array
from cvxagg.losses import Gaussian
from cvxagg.theory.formulas import bernstein
from cvxagg.theory.truth import Missing

if TYPE_CHECKING:
    from cvxagg.theory.constants import Constants

SHARE = 0.1  # Of δ, for the event that ȳ strays. It costs only a logarithm, so a small share is enough.


def _deviation(c: "Constants", delta: float) -> float:
    """How far the weighted mean of y is from its own mean at most, with probability 1 − delta."""
    (variance, scale), truth = c.noise, c.truth
    assert truth is not None
    t, weight, total = np.log(3 / delta), truth.weight, 1.0
    if c.design != "fixed":
        bias = np.abs(truth.mean - truth.average(truth.mean))
        variance, scale = variance + bias**2, scale + bias + np.sqrt(variance)
    if c.design == "random":  # The sample's mean weight divides ȳ, and has a sub-Gaussian lower tail.
        total = max(1 - bernstein(np.mean(weight**2) / c.n, 0, t), weight.min())
    deviation = bernstein(np.mean(weight**2 * variance) / c.n, np.max(weight * scale) / c.n, t)
    return deviation / total if total > 0 else np.inf


def intercept_range(c: "Constants") -> Array:
    """An interval that holds the oracle's intercept, and the fit's with probability 1 − SHARE·δ."""
    if c.delta is None:
        raise Missing("a free intercept can be confined only with high probability: pass delta=")
    deviation, truth = _deviation(c, SHARE * c.delta), c.truth
    assert truth is not None
    means = (truth.average(truth.mean) + np.array([-deviation, deviation])) / truth.average(truth.trials)
    if not c.family.mean_range[0] < means[0] <= means[1] < c.family.mean_range[1]:
        raise Missing("with a free intercept, too many samples may have no optimum")
    return c.family.link(means) - np.array([c.spans[1].max(), c.spans[0].min()])


def intercept_cost(c: "Constants") -> float:
    """In fixed and known design, a bound on the intercept's part of ξ·(ŵ − w*)/a."""
    if not c.intercept:
        return 0.0
    if c.kind is not Gaussian:
        return float(np.ptp(intercept_range(c))) * _deviation(c, SHARE * (c.delta or 1)) / c.a
    # The columns are centred, so the intercept's error is that of ȳ, whatever the weights are.
    spread = float(np.mean(c.population().weight ** 2)) / (c.n * c.a)
    if c.delta is None:
        return spread * c.with_design(c.sigma2)
    return spread * c.with_design(c.tau2) * 2 * np.log(2 / (SHARE * c.delta))
