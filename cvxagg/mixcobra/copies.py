"""Find copied rows. Left out one at a time, they would predict each other perfectly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxagg.inputs import Array

_RARE = 0.1  # Equal rows are copies if chance would give each fewer equals than this.
_MANY_VALUES = 30  # A column with more distinct values is a measurement, and not a short list of categories.


def copy_groups(table: Array, y: NDArray[Any]) -> NDArray[np.intp] | None:
    """A number for each row, which only its copies share, or None if no row is a copy.

    Copies are equal in `table` and in y, beyond chance. In a table of categories equal rows are separate
    observations, and new rows will equal them too, so they must go on predicting each other.
    """
    n = len(y)
    point, row = _codes(table), _codes(np.column_stack([table, _codes(y)]))
    equals = np.bincount(row)[row]
    if equals.max() in (1, n):
        return None
    # Chance is judged twice: as if the columns were independent, and from the other rows at the same point.
    independent = np.full(n, float(n))
    for column in (*table.T, y):
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        share = counts[codes] / n
        independent *= np.where((len(counts) > _MANY_VALUES) & (counts[codes] == equals), 0, share)
    local = (np.bincount(point)[point] - equals) * share / np.maximum(1 - share, 1 / n)
    copied = (equals > 1) & (np.maximum(independent, local) < _RARE)
    return _codes(np.where(copied, row, n + np.arange(n))) if copied.any() else None


def _codes(values: NDArray[Any]) -> NDArray[np.intp]:
    """Equal numbers for equal rows."""
    if values.ndim == 2:  # Rows sort much faster as strings of bytes. Adding 0 turns -0 into 0.
        values = np.ascontiguousarray(values + 0.0).view(f"V{8 * values.shape[1]}")[:, 0]
    return np.unique(values, return_inverse=True)[1]
