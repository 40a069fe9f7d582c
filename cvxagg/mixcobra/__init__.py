"""Combine machines by averaging the responses of rows that they treat alike.

`combine` is MixCobra (Fischer and Mougeot), which weighs closeness of the inputs against closeness of the
machines' predictions. `cobra` (Biau, Fischer, Guedj and Malley; Mojirsheibani) looks at predictions alone.
"""

from cvxagg.mixcobra.combiner import Explanation
from cvxagg.mixcobra.consensus import Cobra, cobra
from cvxagg.mixcobra.fitting import combine
from cvxagg.mixcobra.kernels import KERNELS
from cvxagg.mixcobra.mixture import MixCobra

__all__ = ["KERNELS", "Cobra", "Explanation", "MixCobra", "cobra", "combine"]
