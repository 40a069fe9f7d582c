"""Model selection by Q-aggregation: weights that do nearly as well as the best single column."""

from __future__ import annotations

from typing import Any

import numpy as np

from cvxagg.errors import InfeasibleError
from cvxagg.geometry import Box, Simplex
from cvxagg.losses import Loss
from cvxagg.model.data import ColumnLosses
from cvxagg.model.fit import Fit
from cvxagg.model.model import Model, aggregate

_SOLVE_OPTIONS = ("method", "solver", "solver_options", "tol")


def q_aggregate(F: Any, y: Any, family: Loss | str = "gaussian", **options: Any) -> Fit:
    """Weights on the simplex whose risk is within a term of order log(M)/n of the best column's.

    They minimise the mean loss of F @ w plus Σⱼ wⱼ·(mean loss of column j). Picking the column with the least
    loss can be worse by a term of order 1/√n. `theory.selection_bound` gives the guarantee.

    Parameters
    ----------
    F, y, family, **options
        As for `aggregate`, but with no `constraint`, `intercept`, `penalty` or `population`.

    Returns
    -------
    Fit
        Its `mean_deviance` is that of F @ w alone, and its `objective` is the sum of the two terms.

    Examples
    --------
    >>> q_aggregate([[1, 0], [0, 1], [1, 1]], [0.6, 0.4, 1]).weights
    array([0.7, 0.3])
    """
    if refused := sorted(options.keys() & {"constraint", "intercept", "penalty", "population"}):
        raise TypeError(
            f"q_aggregate takes no {refused[0]}: it mixes the columns as they are, on the simplex"
        )
    data = {name: value for name, value in options.items() if name not in _SOLVE_OPTIONS}
    penalty = ColumnLosses(Model(F, y, family, **data).column_deviances() / 2)
    if not (usable := np.isfinite(penalty.losses)).any():
        raise InfeasibleError("no column has a finite loss on its own, so there is none to select")
    weights = Simplex() if usable.all() else Simplex() & Box(0, usable * 1.0)
    return aggregate(F, y, family, weights, penalty=penalty, **options)
