"""The bounds on the excess KL, as functions of their constants. docs/theory.md defines the symbols.

Names that start with A, B or C are for fixed design, K for known design, E for the ordinary maximum
likelihood estimator in random design, and Q for Q-aggregation. Without `delta` a formula bounds the mean.
"""

from dataclasses import dataclass
from math import e, log, sqrt

from cvxagg.geometry.norms import dual_exponent


@dataclass(frozen=True)
class Scope:
    """M columns of size at most L, with weights in the ℓγ ball of radius R."""

    M: float
    gamma: float = 1.0
    R: float = 1.0
    L: float = 1.0

    @property
    def q(self) -> float:
        return dual_exponent(self.gamma)

    @property
    def T(self) -> float:
        """The largest |θ| that the ball allows."""
        return self.R * self.L * self.M ** (1 / self.q)

    @property
    def width(self) -> float:
        """RLm, where m bounds the mean ℓq norm of M variables that are sub-Gaussian with proxy 1."""
        k = min(self.q, 2 * log(2 * self.M))
        by_moments = (2 * self.M) ** (1 / k) * sqrt(k / e) * self.R * self.L
        return self.wide_width if self.q <= 2 else min(self.wide_width, by_moments)

    @property
    def wide_width(self) -> float:
        """The same for variables of which only the variance, 1, is known."""
        return self.R * self.L * self.M ** max(1 / self.q, 0.5)


def bernstein(variance: float, scale: float, t: float) -> float:
    """A variable that meets Bernstein's condition is this far above its mean with probability at most e⁻ᵗ."""
    return sqrt(2 * variance * t) + scale * t


def cantelli(variance: float, delta: float) -> float:
    """Any variable is this far above its mean with probability at most delta."""
    return sqrt(variance * (1 - delta) / delta)


def quadratic_form(trace: float, trace_of_square: float, largest: float, t: float) -> float:
    """Hsu, Kakade and Zhang: ‖ξ‖² passes this with probability at most e⁻ᵗ, if ξ is sub-Gaussian.

    The arguments are those of the eigenvalues of its variance proxy.
    """
    return trace + 2 * sqrt(trace_of_square * t) + 2 * largest * t


def a1(n: float, d: float, sigma2: float, kappa2: float, a: float = 1) -> float:
    return sigma2 * d / (2 * a * kappa2 * n)


def a2(n: float, d: float, tau2: float, kappa2: float, delta: float, a: float = 1) -> float:
    t = -log(delta)
    # At rank one, two Gaussian tails are sharper.
    squares = 2 * (t + log(2)) if d == 1 else quadratic_form(d, d, d > 0, t)
    return tau2 * squares / (2 * a * kappa2 * n)


def b0(n: float, scope: Scope, sigma2: float, a: float = 1) -> float:
    return scope.wide_width * sqrt(sigma2 / n) / a


def b1(n: float, scope: Scope, tau2: float, a: float = 1) -> float:
    return scope.width * sqrt(tau2 / n) / a


def b2(n: float, scope: Scope, tau2: float, delta: float, a: float = 1) -> float:
    return 2 * scope.T * sqrt(2 * tau2 * log(2 * scope.M / delta) / n) / a


def c1(n: float, scope: Scope, mean_count: float, delta: float = 1) -> float:
    return scope.T * bernstein(mean_count / n, 1 / (3 * n), log(2 * scope.M / delta))


def c2(n: float, scope: Scope, mean_count: float, delta: float) -> float:
    return 2 * c1(n, scope, mean_count, delta)


def k3(
    n: float, K: float, tau2: float, mean_bound: float, kappa2: float, delta: float, a: float = 1
) -> float:
    return (sqrt(tau2) + mean_bound) ** 2 * K * (1 + sqrt(2 * log(2 / delta))) ** 2 / (2 * a * kappa2 * n)


def e0(n: float, scope: Scope, sigma2: float, J: float, a: float = 1) -> float:
    return b0(n, scope, sigma2, a) + b1(n, scope, (2 * J) ** 2, a)


def e1(n: float, scope: Scope, tau2: float, J: float, delta: float | None = None, a: float = 1) -> float:
    design = b1(n, scope, (2 * J) ** 2, a)
    if delta is None:
        return design + b1(n, scope, tau2, a)
    return design + b2(n, scope, tau2, delta / 2, a) + 2 * J * scope.T * sqrt(2 * log(2 / delta) / n) / a


def e2(n: float, scope: Scope, delta: float | None = None) -> float:
    return 1.5 * scope.width / sqrt(n) + (0 if delta is None else 2 * scope.T * sqrt(-2 * log(delta) / n))


def e3_rows(d: float, K: float, delta: float) -> float:
    """E3 needs more rows than this, so that the sample's Gram matrix is near the population's."""
    return 2 * K * log(3 * max(d, 1) / delta)


def e3(
    n: float,
    d: float,
    K: float,
    tau2: float,
    A: float,
    beta: float,
    kappa2: float,
    delta: float,
    a: float = 1,
) -> float:
    rho = 1 - sqrt(e3_rows(d, K, delta) / n)
    return k3(n, K, tau2, A, kappa2, 2 * delta / 3, a) * (beta / kappa2) / rho**2


def q(
    n: float, M: float, variance: float, kappa2: float, delta: float, scale: float = 0, a: float = 1
) -> float:
    """Q1 with a sub-Gaussian variance proxy, or Q2 with a variance and a scale. delta = 1 gives the mean."""
    return (2 * variance / kappa2 + scale) * log(M / delta) / (a * n)
