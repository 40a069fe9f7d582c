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
_HALVINGS = 45  # Of an interval, after which it is as short as double precision allows.
_JUMP = 1e-3  # A slope that makes this share of its rise over an interval at one point has a kink there.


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

    def softly_larger(self, other: Jet) -> Jet:
        """log(eᵃ + eᵇ)."""
        return self.plus(other.plus(self.negative()).logistic())

    def logistic(self) -> Jet:
        p, q = expit(self.value), expit(-self.value)
        return self.of(np.logaddexp(0, self.value), p, p * q)

    def hypot(self, other: Jet) -> Jet:
        """√(a² + b²), arranged so that nothing cancels or overflows."""
        length = np.hypot(self.value, other.value)
        divisor = np.where(length == 0, np.inf, length)
        a, b = self.value / divisor, other.value / divisor
        turn = (a * other.first - b * self.first) ** 2 / divisor
        return Jet(length, a * self.first + b * other.first, turn + a * self.second + b * other.second)

    def log(self) -> Jet:
        return self.of(np.log(self.value), 1 / self.value, -1 / self.value**2)

    def power(self, p: float) -> Jet:
        # As in cvxpy, only the powers 2, 4, 8 and so on take a negative base.
        x = self.value if p > 1 and np.log2(p) % 1 == 0 else np.where(self.value >= 0, self.value, np.nan)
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
    if type(node.args[0]).__name__ == "Vstack" and node.shape == theta.shape:
        return _down_columns(node, [_jet(row, theta) for row in node.args[0].args])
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
        return x.logistic()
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


def _down_columns(node: Any, rows: list[Jet]) -> Jet:
    """An atom with axis=0 of a vstack, which is how cvxpy spells the pseudo-Huber loss or log cosh."""
    name = "norm" if isinstance(node, cp.Pnorm) and node.p == 2 else type(node).__name__
    joins = {"norm": Jet.hypot, "log_sum_exp": Jet.softly_larger, "max": Jet.larger, "Sum": Jet.plus}
    if name not in joins or node.axis != 0 or len(rows) < 2 or len(rows) != node.args[0].shape[0]:
        raise UnknownAtomError(name)
    return reduce(joins[name], rows)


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


def has_tails(node: Any) -> bool:
    """Whether it could near its least value and never reach it. Lines and their powers cannot."""
    if node.is_pwl():
        return False
    power = isinstance(node, cp.atoms.Power) and node.p_used >= 1
    plain = (
        power
        or node.is_atom_affine()
        or type(node).__name__.lower().startswith(("huber", "abs", "max", "min"))
    )
    return not plain or any(map(has_tails, node.args))


def _has_corners(node: Any) -> bool:
    """Whether some atom has a corner. A power above one rounds off that of |x|."""
    if isinstance(node, cp.atoms.Power) and node.p_used > 1 and isinstance(node.args[0], cp.abs):
        return _has_corners(node.args[0].args[0])
    cornered = isinstance(node, cp.abs | cp.maximum | cp.minimum | cp.max | cp.Pnorm) and node.variables()
    return bool(cornered) or any(map(_has_corners, node.args))


def has_kinks(function: Elementwise, low: Array, high: Array) -> bool:
    """Whether the slope of some entry jumps between `low` and `high`.

    An atom's corner may be rounded off, as in max(x, 0)², so we look. Each interval is halved toward the rise
    in slope that the curvature does not explain. What is left of that in the end is a jump.
    """
    expression = _build(function, low.shape)[1]
    if not _has_corners(expression):
        return False

    def at(theta: Array) -> Array:
        return np.array(np.broadcast_arrays(theta, *_jet(expression, theta)[1:]))

    def unexplained(a: Array, b: Array) -> Array:
        return b[1] - a[1] - (a[2] + b[2]) * (b[0] - a[0]) / 2

    with np.errstate(all="ignore"):
        left, right = at(low), at(high)
        least = _JUMP * (right[1] - left[1]) + _JUMP**3 * (np.abs(left[1]) + np.abs(right[1]))
        for _ in range(_HALVINGS):
            middle = at((left[0] + right[0]) / 2)
            lower = unexplained(left, middle) > unexplained(middle, right)
            left, right = np.where(lower, left, middle), np.where(lower, middle, right)
        return bool((unexplained(left, right) > least).any())


def beyond_domain(function: Elementwise, theta: Array) -> Array:
    """For each θ, by how much it misses the conditions that cvxpy lists for the expression."""
    variable, expression = _build(function, theta.shape)
    variable.value, excess = theta, np.zeros(len(theta))
    with np.errstate(all="ignore"):
        for condition in expression.domain:  # One that is NaN by overflow still holds.
            if condition.size % len(theta) == 0:
                excess = np.fmax(excess, np.reshape(condition.expr.value, (-1, len(theta))).max(axis=0))
    return excess


def balanced(function: Elementwise, theta: Any, typical: Array) -> Any:
    """The function of `theta`, with the argument of each power or logarithm of order one at `typical`.

    The cone of x² ≤ t compares t with the number 1, so a solver loses every digit if x is far from that.
    """
    variable, expression = _build(function, typical.shape)
    variable.value = typical

    def rebuilt(node: Any) -> Any:
        if node is variable:
            return theta
        if not node.args or not node.variables():
            return node
        arguments, name = [rebuilt(argument) for argument in node.args], type(node).__name__.lower()
        if isinstance(node, cp.atoms.Power) or name == "log" or name.startswith("huber"):
            size = float(np.abs(node.args[0].value).mean())
            if 0 < size < np.inf and len(arguments) == 1:
                x = arguments[0] / size
                if name == "log":
                    return cp.log(x) + np.log(size)
                if name.startswith("huber"):
                    return size**2 * cp.huber(x, node.M.value / size)
                return size ** float(node.p_used) * node.copy([x])
        return node.copy(arguments)

    return rebuilt(expression)


def domain_of(function: Elementwise) -> tuple[float, float]:
    """The interval of θ in which the conditions that cvxpy lists for the expression hold."""

    def inside(theta: Array) -> np.ndarray:
        return beyond_domain(function, theta) == 0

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
