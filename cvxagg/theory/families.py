"""What the bounds know about each built-in family. A subclass that changes the law gets none of it."""

import numpy as np

from cvxagg.inheritance import owner
from cvxagg.inputs import Array
from cvxagg.losses import (
    Bernoulli,
    Binomial,
    Family,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
)

_BUILT_IN = (Binomial, Bernoulli, Gaussian, Poisson, Gamma, InverseGaussian, NegativeBinomial)
_LAW = ("cumulant", "expression", "value", "derivatives", "mean", "curvature", "dispersion", "per_draw")


def redefines(family: Family, *methods: str) -> bool:
    """Whether a subclass of a built-in family has its own version of any of these methods."""
    parent = next((base for base in _BUILT_IN if isinstance(family, base)), None)
    return parent is not None and any(owner(type(family), m) is not owner(parent, m) for m in methods)


def kind(family: Family) -> type | None:
    """The built-in family whose b this one has, or None. A binomial counts as Bernoulli."""
    parents = (base for base in _BUILT_IN[1:] if isinstance(family, base))
    return None if redefines(family, *_LAW) else next(parents, None)


def curvature_range(family: Family, low: Array, high: Array) -> tuple[Array, Array]:
    """The least and the largest b″ from `low` to `high`. Only the Bernoulli's has a peak, and none a dip."""
    with np.errstate(all="ignore"):
        ends = family.curvature(inside(family, np.array([low, high])))
    peak = family.curvature(np.clip(0.0, low, high)) if kind(family) is Bernoulli else ends.max(axis=0)
    return ends.min(axis=0), peak


def inside(family: Family, theta: Array) -> Array:
    """θ, moved just inside the family's domain."""
    low, high = family.domain
    return np.clip(theta, np.nextafter(low, high), np.nextafter(high, low))


def decay(family: Family, theta: Array) -> Array:
    """A rate m with b″(θ + u) ≥ b″(θ)·exp(−m|u|) for every u.

    The Bernoulli and the Poisson have |b‴| ≤ b″. Where θ < 0, log b″ is convex, so its slope at θ serves.
    """
    if (base := kind(family)) is NegativeBinomial:
        return -1 / np.tanh(theta / 2)
    if base in (Gamma, InverseGaussian):
        return (2 if base is Gamma else 1.5) / -theta
    return np.full(np.shape(theta), float(base is not Gaussian))


def growth(family: Family, theta: Array) -> Array:
    """A scale c with b(θ + u) − b(θ) − u·b′(θ) ≤ b″(θ)·u² / (2(1 − c|u|)) while c|u| < 1.

    The left side is a times the log of y's centred moment generating function at u/a, so this is Bernstein's
    condition with scale ac. The fourth derivative of b is also at most 12c²·b″.
    """
    base, scale = kind(family), np.zeros(np.shape(theta))
    if base in (Bernoulli, Poisson, NegativeBinomial):
        scale += 1 / 3
    if base in (Gamma, InverseGaussian, NegativeBinomial):
        scale -= 1 / theta
    return scale
