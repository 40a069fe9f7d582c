"""Losses: convex functions of one row's θ and y."""

import re

from cvxagg.losses.base import Family, Loss
from cvxagg.losses.families import Bernoulli, Binomial, Gaussian, Poisson
from cvxagg.losses.margins import Exponential, Hinge, Logistic
from cvxagg.losses.negative_theta import Gamma, InverseGaussian, NegativeBinomial
from cvxagg.losses.residuals import Absolute, Huber, Quantile
from cvxagg.losses.stacking import GammaLogLink, LogScore, Multinomial, NegativeBinomialLogLink, Tweedie

__all__ = [
    "BY_NAME",
    "Absolute",
    "Bernoulli",
    "Binomial",
    "Exponential",
    "Family",
    "Gamma",
    "GammaLogLink",
    "Gaussian",
    "Hinge",
    "Huber",
    "InverseGaussian",
    "LogScore",
    "Logistic",
    "Loss",
    "Multinomial",
    "NegativeBinomial",
    "NegativeBinomialLogLink",
    "Poisson",
    "Quantile",
    "Tweedie",
    "as_loss",
]

BY_NAME: dict[str, type[Loss]] = {
    "gaussian": Gaussian,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "negative_binomial": NegativeBinomial,
    "inverse_gaussian": InverseGaussian,
    "gamma_log_link": GammaLogLink,
    "negative_binomial_log_link": NegativeBinomialLogLink,
    "multinomial": Multinomial,
    "log_score": LogScore,
    "logistic": Logistic,
    "exponential": Exponential,
    "hinge": Hinge,
    "absolute": Absolute,
    "quantile": Quantile,
    "huber": Huber,
    "tweedie": Tweedie,
}


def as_loss(family: Loss | type[Loss] | str) -> Loss:
    """The loss that a user means by an object, a class or a name. Case and separators do not matter."""
    if isinstance(family, str):
        wanted = re.sub(r"[-_ ]", "", family.lower())
        family = next((kind for kind in BY_NAME.values() if kind.__name__.lower() == wanted), family)
    if isinstance(family, type) and issubclass(family, Loss):
        try:
            return family()
        except TypeError as error:
            raise ValueError(f"pass this family as an object, {family.__name__}(...): {error}") from None
    if not isinstance(family, Loss):
        raise ValueError(f"family must be a Family, a Loss or one of {', '.join(BY_NAME)}, not {family!r}")
    return family
