"""Notice a set or a penalty that was written on all the rows, where only some of them are being fitted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxagg.inputs import Array

_SMALLEST_FOLD = 3  # A fold has at least a third of the rows. Far longer constants hold any 0s and 1s.


def refuse_leak(constants: Iterable[Any], F: Any, y: Array, fewest: int) -> None:
    """Raise if some constant has at least `fewest` rows, and those of y or of F are among them."""
    for constant in filter(np.ndim, constants):
        for table in (constant[:, None],) if constant.ndim == 1 else (constant, constant.T):
            if table.ndim != 2 or table.shape[0] < fewest:
                continue
            of_y = table.shape[1] == 1 and _holds(_keys(table), y, F.shape[-1])
            if of_y or (table.shape[1:] == F.shape[1:] and _holds(_keys(table), _keys(F), F.shape[-1])):
                raise ValueError(
                    f"the set or the penalty holds {'y' if of_y else 'F'} itself, with all its "
                    f"{table.shape[0]:,} rows, so held-out rows would leak into the fit to a fold. Write "
                    "`lambda w, data:` with data.theta, data.F and data.y, which are each fold's own"
                )


def _keys(table: Any) -> Array:
    """A number for each row. A sparse product sums in one order, so equal rows get equal numbers."""
    return sp.csr_array(table) @ np.cos(np.arange(table.shape[1]) ** 2.0)


def _holds(whole: Array, part: Array, size: int) -> bool:
    """Whether `part` is among the entries of `whole`, and not by chance."""
    values, counts = np.unique(part, return_counts=True)
    ordered = np.sort(whole)
    if (
        len(values) < 2
        or (ordered.searchsorted(values, "right") - ordered.searchsorted(values) < counts).any()
    ):
        return False
    if 2 * len(values) > len(part):
        return True
    # Labels and counts could be anything's, a mask on the `size` columns included. They must be in order too.
    if len(whole) > _SMALLEST_FOLD * len(part) or (len(whole) == size != len(part)):
        return False
    rest = iter(whole.tolist())
    return all(value in rest for value in part.tolist())
