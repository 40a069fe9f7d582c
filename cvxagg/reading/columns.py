"""Measure a dictionary's columns, and notice if the user overwrites them later."""

from typing import NamedTuple

import numpy as np

from cvxagg.inputs import Array, Names, named_columns
from cvxagg.reading.tables import refuse_bad_entries
from cvxagg.rows.blocks import Rows
from cvxagg.rows.passes import column_squares

_SMALL = 2**17  # With fewer entries than this, F stays in cache and is not cut into blocks.
# Irregular numbers, none near zero, so that a change to any entry of F changes its product with them.
_PROBE = np.sin(np.arange(1.0, 8192) ** 2)
_PROBE += np.sign(_PROBE) / 2
_SAME = 1e-13  # Two such products agree to this share of the sum of their terms' sizes, whatever the order.


class ChangedError(ValueError):
    """The user's array was overwritten after a model had read it."""


class Fingerprint(NamedTuple):
    """The product of a vector with a table that may share the user's memory. The vector is `rows.y`."""

    what: str
    rows: Rows
    product: Array
    sizes: Array

    def check(self, names: Names | None) -> None:
        now = self.rows.per_column(lambda block: block.transpose_times(block.y))
        changed = ~(np.abs(now - self.product) <= _SAME * np.abs(self.rows.y).sum() * self.sizes)
        if changed.any():
            raise ChangedError(
                f"{self.what} has been changed in place since the model read it, in "
                f"{named_columns(np.flatnonzero(changed), names)}: fit again, on a copy if it will change"
            )


def measure_columns(
    rows: Rows, what: str, names: Names | None, moments: Array | None = None
) -> tuple[Array, Fingerprint]:
    """Each column's root mean square, and the table's fingerprint.

    One pass gives both. It also finds NaN, infinity and what squares cannot hold. The Gram
    matrix of [1, F, y] spares that pass, if y has no zero that would hide a row.
    """
    F, n = rows.F, len(rows.y)
    probe = _PROBE[:n] if n <= len(_PROBE) else np.resize(_PROBE, n)
    if F.ndim == 3:
        probe = np.resize(_PROBE, F.shape[:2])
    probed, product = Rows(F, probe, rows.weight, None, rows.transform), None
    if type(F) is np.ndarray and F.ndim == 2 and F.size < _SMALL and rows.weight is None:
        squares = np.einsum("ij,ij->j", F, F)
    elif moments is not None and rows.y.all():
        squares, product = moments.diagonal()[1:-1], moments[-1, 1:-1]
        probed = Rows(F, rows.y.copy(), None, None, rows.transform)
    elif rows.first_look and np.ptp(rows.y):
        (squares, product), probed = rows.first_look, Rows(F, rows.y - rows.y.mean())
    else:
        squares, product = probed.per_column(lambda b: np.array([column_squares(b), b.transpose_times(b.y)]))
    if not 1e-280 < squares.min() <= squares.max() < 1e280:
        refuse_bad_entries(F, what, names)
        extreme, faint = squares > 1e280, np.flatnonzero(squares < 1e-280)
        if faint.size:
            extreme[faint] = rows.columns(faint).reduce(lambda b: abs(b.F).reshape(-1, len(faint)).sum(0)) > 0
        if extreme.any():
            columns = named_columns(np.flatnonzero(extreme), names)
            raise ValueError(f"the size of {columns} of {what} is outside 1e-140 to 1e140: rescale it")
    elif rows.weight is not None and not rows.weight.all():
        refuse_bad_entries(F, what, names)
    sizes = np.sqrt(squares / (n if rows.weight is None else np.count_nonzero(rows.weight)))
    return sizes, Fingerprint(what, probed, probe.dot(F) if product is None else product, sizes)
