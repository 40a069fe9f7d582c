"""Differentiate an elementwise cvxpy expression, by carrying two derivatives up its tree."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from cvxagg.inputs import Array
from cvxagg.lazy import cp
from cvxagg.solvers.cones import CVXPY_LOCK

Elementwise = Callable[[Any], Any]  # From a cvxpy vector to an expression of the same shape.

_POWERS = np.concatenate([np.geomspace(1e-12, 0.9, 60), np.linspace(1, 30, 59), np.geomspace(31, 1e12, 60)])
MAGNITUDES = np.concatenate([-_POWERS[::-1], [0.0], _POWERS])  # Values of θ that span every likely scale.
_DIFFERENCE = 1e-5  # About the cube root of epsilon, at which a central difference is most accurate.


class Jet(NamedTuple):
    """A value with its first two derivatives. Outside the domain the value is NaN."""

    value: Any
    first: Any = 0.0
    second: Any = 0.0

    def of(self, value: Any, first: Any, second: Any) -> Jet:
        """The chain rule, for an outer function with these derivatives."""
        return Jet(value, first * self.first, second * self.first**2 + first * self.second)

    def plus(self, other: Jet) -> Jet:
        return Jet(self.value + other.value, self.first + other.first, self.second + other.second)

    def times(self, other: Jet) -> Jet:
        if not np.ndim(other.first) and not other.first:
            return Jet(self.value * other.value, self.first * other.value, self.second * other.value)
        if not np.ndim(self.first) and not self.first:
            return other.times(self)
        cross = self.second * other.value + 2 * self.first * other.first + self.value * other.second
        return Jet(self.value * other.value, self.first * other.value + self.value * other.first, cross)

    def negative(self) -> Jet:
        return self.times(Jet(-1.0))

    def larger(self, other: Jet) -> Jet:
        mine = (self.value >= other.value) | np.isnan(self.value)
        return Jet(*(np.where(mine, a, b) for a, b in zip(self, other, strict=True)))

    def log(self) -> Jet:
        return self.of(np.log(self.value), 1 / self.value, -1 / self.value**2)

    def power(self, p: float) -> Jet:
        # As in cvxpy, only an even power takes a negative base.
        x = self.value if p > 0 and p % 2 == 0 else np.where(self.value >= 0, self.value, np.nan)
        return self.of(
            x**p, p * x ** (p - 1), np.where((x == 0) & (p > 1), p == 2, x ** (p - 2)) * p * (p - 1)
        )


class UnknownAtomError(Exception):
    """The expression has an atom whose derivatives are not listed here."""


def _jet(node: Any, theta: Array) -> Jet:
    if isinstance(node, cp.Variable):
        return Jet(theta, 1.0)
    if not node.variables():
        return Jet(np.asarray(node.value, dtype=float))
    name = type(node).__name__
    x, *others = (_jet(argument, theta) for argument in node.args)
    if name == "AddExpression":
        return reduce(Jet.plus, others, x)
    if name == "NegExpression":
        return x.negative()
    if name == "multiply":
        return x.times(others[0])
    if name == "DivExpression":
        return x.times(Jet(1 / others[0].value))
    if name == "maximum":
        return reduce(Jet.larger, others, x)
    if name == "minimum":
        return reduce(Jet.larger, map(Jet.negative, others), x.negative()).negative()
    if name == "abs":
        return x.larger(x.negative())
    if name in ("exp", "xexp"):
        exponential = x.of(*[np.exp(x.value)] * 3)
        return exponential if name == "exp" else exponential.times(x)
    if name in ("log", "log1p"):
        return (x if name == "log" else x.plus(Jet(1.0))).log()
    if name == "logistic":
        p, q = expit(x.value), expit(-x.value)
        return x.of(np.logaddexp(0, x.value), p, p * q)
    if name == "entr":
        return x.times(x.log()).negative()
    if name in ("rel_entr", "kl_div"):
        ratio = (
            Jet(np.where(x.value == 0, 1.0, x.value), x.first, x.second)
            .log()
            .plus(others[0].log().negative())
        )
        return x.times(ratio) if name == "rel_entr" else x.times(ratio).plus(x.negative()).plus(others[0])
    if isinstance(node, cp.atoms.Power):
        return x if node.p_used == 1 else x.power(float(node.p_used))
    if name.lower().startswith("huber") and not others:
        slope = np.clip(x.value, -node.M.value, node.M.value)
        return x.of(slope * (2 * x.value - slope), 2 * slope, 2.0 * (slope == x.value))
    raise UnknownAtomError(name)


def _build(function: Elementwise, shape: tuple[int, ...]) -> tuple[Any, Any]:
    with CVXPY_LOCK:
        variable = cp.Variable(shape)
        return variable, function(variable)


def exact_jet(function: Elementwise, theta: Array) -> Jet:
    """The function and its derivatives at each θ. It raises UnknownAtomError if it must."""
    flat = np.ravel(theta).astype(float)
    with np.errstate(all="ignore"):
        parts = _jet(_build(function, flat.shape)[1], flat)
    return Jet(*(np.broadcast_to(part, flat.shape).reshape(np.shape(theta)).astype(float) for part in parts))


def differentiate(function: Elementwise, theta: Array) -> Jet:
    """As `exact_jet`. For an unknown atom it uses cvxpy's slow gradient, and differences of that."""
    try:
        return exact_jet(function, theta)
    except UnknownAtomError:
        variable, expression = _build(function, (np.size(theta),))

    def slope(at: Array) -> Array:
        variable.value = np.ravel(at)
        gradient: Any = cp.sum(expression).grad[variable]  # None is cvxpy's answer outside the domain.
        if gradient is None:
            return np.full(np.shape(theta), np.nan)
        return np.reshape(gradient.toarray() if np.ndim(gradient) == 2 else gradient, np.shape(theta))

    step = _DIFFERENCE * (np.abs(theta) + _DIFFERENCE)
    second, first = np.maximum(slope(theta + step) - slope(theta - step), 0) / (2 * step), slope(theta)
    return Jet(np.reshape(expression.value, np.shape(theta)), first, second)


def has_kinks(node: Any) -> bool:
    """Whether the slope can jump. A power above one rounds off the corner of max(x, 0) or of |x|."""
    if isinstance(node, cp.atoms.Power) and node.p_used > 1 and node.args[0].variables():
        inner, name = node.args[0], type(node.args[0]).__name__
        at_zero = name in ("maximum", "minimum") and len(inner.args) == 2
        if name == "abs" or (at_zero and any(part.is_zero() for part in inner.args)):
            return any(map(has_kinks, inner.args))
    cornered = type(node).__name__ in ("abs", "maximum", "minimum") and bool(node.variables())
    return cornered or any(map(has_kinks, node.args))


def domain_of(function: Elementwise) -> tuple[float, float]:
    """The interval of θ in which the conditions that cvxpy lists for the expression hold."""

    def inside(theta: Array) -> np.ndarray:
        variable, expression = _build(function, theta.shape)
        variable.value, holds = theta, np.ones(len(theta), dtype=bool)
        with np.errstate(all="ignore"):
            for (
                condition
            ) in expression.domain:  # A condition that is zero by underflow or overflow still holds.
                value = np.broadcast_to(condition.expr.value, theta.shape)
                holds &= ~(value > 0)
        return holds

    def edge(good: float, bad: float) -> float:
        while len(tried := np.unique(np.linspace(good, bad, 1025))) > 2 and abs(good - bad) > 1e-15:
            tried = tried if good < bad else tried[::-1]
            last = int(np.argmin(inside(tried)))
            good, bad = tried[last - 1], tried[last]
        return float(np.round(good, 14)) + 0.0

    if not _build(function, (2,))[1].domain or not len(found := np.flatnonzero(inside(MAGNITUDES))):
        return -np.inf, np.inf
    low = edge(MAGNITUDES[found[0]], MAGNITUDES[found[0] - 1]) if found[0] else -np.inf
    high = np.inf if found[-1] + 1 == len(MAGNITUDES) else edge(*MAGNITUDES[found[-1] : found[-1] + 2])
    return low, high
