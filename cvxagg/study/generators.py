"""Seeded generators of problems. Each returns a function from a random generator to a `Model`."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import log_softmax

from cvxagg.geometry import SetLike
from cvxagg.inputs import Array
from cvxagg.losses import (
    Absolute,
    Bernoulli,
    Family,
    GammaLogLink,
    Huber,
    LogScore,
    Loss,
    Multinomial,
    NegativeBinomialLogLink,
    Quantile,
    Tweedie,
    as_loss,
)
from cvxagg.model import Model
from cvxagg.study.problem import Builder

_ACTIVE = 5  # How many columns the truth mixes.


def synthetic(
    family: Loss | str,
    constraint: SetLike | None = None,
    n: int = 500,
    M: int = 20,
    *,
    correlation: float = 0.5,
    signal: float = 1.0,
    level: float = 0.0,
    spread: float = 1.0,
    density: float = 1.0,
    unit: float = 1.0,
    **options: Any,
) -> Builder:
    """Correlated Gaussian predictors, and responses drawn about a mixture of the first five.

    The truth also has a part that no column explains, so the model is misspecified. For a family that
    needs θ < 0, columns and truth z become −exp(z/2).

    Parameters
    ----------
    family : Loss or str
        Any built-in family or loss with one θ per row, or a family of your own that can `sample`.
    constraint : set, default Simplex()
    n, M : int
        The numbers of rows and columns.
    correlation : float
        Between any two columns. Near 1, the problem is ill-conditioned.
    signal : float
        The columns' standard deviation. At 30, binary responses are nearly separated.
    level : float
        Added to every column and to the truth. At 12, Poisson counts are near 1e5.
    spread : float
        The ratio of the largest column's scale to the smallest's. The responses do not change with it.
    density : float
        The share of nonzero entries. Below 1, the dictionary is a SciPy sparse array.
    unit : float
        Multiplies the dictionary and the responses, as a change of units does in least squares.
    **options
        Passed to `Model`: `intercept`, `penalty` and so on.
    """
    loss = as_loss(family)
    if not (0 <= correlation <= 1 and 0 < density <= 1 and spread > 0):
        raise ValueError("correlation must be in [0, 1], density in (0, 1], and spread positive")
    if loss.vector or isinstance(loss, LogScore):
        raise ValueError(
            f"for {loss.name}, use the generator {'classifiers' if loss.vector else 'densities'}"
        )

    def build(rng: np.random.Generator) -> Model:
        common = np.sqrt(correlation) * rng.standard_normal(n)

        def entries(shared: Array, shape: Any) -> Array:
            z = level + signal * (shared + np.sqrt(1 - correlation) * rng.standard_normal(shape))
            return -np.exp(z / 2) if loss.domain[1] == 0 else z

        F: Any
        if density < 1:
            rows, columns = np.divmod(rng.choice(n * M, round(density * n * M), replace=False), M)
            F = sp.csc_array((entries(common[rows], len(rows)), (rows, columns)), shape=(n, M))
        else:
            F = entries(common[:, None], (n, M))
        active = min(M, _ACTIVE)
        theta = 0.9 * (F[:, :active] @ rng.dirichlet(np.full(active, 2.0))) + 0.1 * entries(common, n)
        scales = unit * np.geomspace(spread**-0.5, spread**0.5, M)[rng.permutation(M)]
        y = unit * _responses(loss, theta, rng)
        return Model(F * scales, y, loss, constraint, **{"scale": "link", **options})

    return build


def _responses(loss: Loss, theta: Array, rng: np.random.Generator) -> Array:
    if isinstance(loss, Family):
        return loss.sample(theta, rng)
    if isinstance(loss, Quantile | Absolute | Huber):
        return theta + rng.standard_t(3, len(theta))
    if isinstance(loss, Tweedie) and loss.power < 2:
        # A Poisson number of gamma claims, with mean μ and variance μ^power.
        p, mean = loss.power, np.exp(theta)
        claims = rng.poisson(mean ** (2 - p) / (2 - p)).astype(float)
        return claims if p == 1 else rng.gamma(claims * (2 - p) / (p - 1), (p - 1) * mean ** (p - 1))
    if isinstance(loss, GammaLogLink | Tweedie):
        return rng.gamma(2.0, np.exp(theta) / 2)
    if isinstance(loss, NegativeBinomialLogLink):
        return rng.negative_binomial(loss.r, loss.r / (loss.r + np.exp(theta))).astype(float)
    return Bernoulli().sample(theta, rng)


def classifiers(constraint: SetLike | None = None, n: int = 300, M: int = 10, *, classes: int = 4) -> Builder:
    """A multinomial stack: M classifiers, each of which sees the true log-odds through its own noise."""

    def build(rng: np.random.Generator) -> Model:
        truth = 1.5 * rng.standard_normal((n, classes))
        y = np.argmax(truth + rng.gumbel(size=truth.shape), axis=1)
        noise = np.linspace(0.5, 2.0, M)[:, None] * rng.standard_normal((n, M, classes))
        return Model(log_softmax(truth[:, None] + noise, axis=2), y, Multinomial(), constraint, scale="link")

    return build


def densities(constraint: SetLike | None = None, n: int = 500, M: int = 20) -> Builder:
    """A mixture under the log score: M normal densities on a grid, and heavy-tailed observations."""

    def build(rng: np.random.Generator) -> Model:
        observed = rng.standard_t(4, n) + rng.choice([-2.0, 2.0], n)
        distance = observed[:, None] - np.linspace(-6, 6, M)
        return Model(-(distance**2 + np.log(2 * np.pi)) / 2, None, LogScore(), constraint)

    return build
