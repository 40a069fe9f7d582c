"""What a set may know of the problem that it is used in: the columns' names, and the rows being fitted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxagg.inputs import Array, Names, as_floats, listed, refuse_misaligned
from cvxagg.lazy import cached_property, cp


@dataclass(eq=False)
class Table:
    """The rows of one fit. Nothing is done with them until a set asks."""

    rows: Any  # As the routes take them.
    sample_weight: Array | None
    frame: Any  # The user's own columns.
    has_intercept: bool
    intercept_column: bool = False  # Whether the intercept is the weight of a last column, of ones.
    was_read: bool = False

    @cached_property
    def ready(self) -> Any:
        return self.rows.ready()

    @cached_property
    def kept(self) -> np.ndarray | None:
        """The rows that have weight, unless they all have. The others take no part in a fit."""
        weight = None if self.rows.weight is None else np.asarray(self.rows.weight)
        return None if weight is None or weight.all() else np.flatnonzero(weight)

    @cached_property
    def intercept(self) -> cp.Expression:
        return cp.Variable(name="intercept") if self.has_intercept else cp.Constant(0.0)

    @cached_property
    def matrix(self) -> cp.Constant:
        """F as a cvxpy constant. That would copy a dense array, so it is given the array afterwards."""
        if sp.issparse(F := self.ready.F):
            return cp.Constant(F)
        F, constant = F.reshape(-1, F.shape[-1]), cp.Constant(np.zeros((1, 1)))
        constant._value, constant._shape = F, F.shape
        return constant

    def with_ones(self) -> Table:
        """The same rows, with the intercept as a column."""
        rows = replace(self.rows if self.kept is not None else self.ready, weight=None).ready()
        rows = replace(rows, F=with_ones(rows.F), weight=self.rows.weight)
        return Table(rows, self.sample_weight, self.frame, False, True)


def with_ones(F: Any) -> Any:
    ones = np.ones((F.shape[0], 1))
    return sp.hstack([F, ones], format="csc") if sp.issparse(F) else np.hstack([F, ones])


@dataclass(frozen=True, eq=False)
class Context:
    """If the set limits only the first weights, `whole` is the variable that holds them all."""

    names: Names | None = None
    table: Table | None = None
    whole: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Context, (self.names,)  # A stored set keeps no rows.

    @property
    def was_read(self) -> bool:
        return self.table is not None and self.table.was_read

    def positions(self, keys: Any, what: str) -> np.ndarray:
        """The numbers of the columns that are given by name or by number."""
        names = self.names or ()
        known = dict(zip(names, range(len(names)), strict=True))
        if unknown := [key for key in keys if not isinstance(key, Integral) and key not in known]:
            have = f"the columns are {listed(names, 20)}" if names else _NO_NAMES
            raise ValueError(f"{what} names the column {unknown[0]!r}, but {have}")
        if twice := [key for key in keys if len(known) < len(names) and names.count(key) > 1]:
            raise ValueError(f"{what} names the column {twice[0]!r}, but several columns have that name")
        return np.array([known.get(key, key) for key in keys], dtype=np.intp)

    def per_column(self, values: Any, what: str, size: int, default: float) -> Array:
        """Numbers as given, with a column of them flattened. A dict gives some, beside a `default`."""
        if not isinstance(values, Mapping):
            array = as_floats(values, what)
            return array[:, 0] if array.shape == (size, 1) else array
        array, positions = np.full(size, default), self.positions(list(values), what)
        if (beyond := (positions >= size) | (positions < -size)).any():
            raise ValueError(f"{what} names the column {positions[beyond][0]}, but there are {size}")
        array[positions] = as_floats([default if v is None else v for v in values.values()], what)
        return array


NOWHERE = Context()
_NO_NAMES = "the columns have no names: pass F as a data frame or a dict"


class Data:
    """What a set or a penalty gets if it has a parameter called `data`: the rows that are being fitted.

    In a fold those are the training rows. Rows of zero weight are left out.

    Attributes
    ----------
    theta : cvxpy expression of shape (n,), or (n, classes)
        F @ w, plus the intercept and the offset.
    intercept : cvxpy expression
        Zero if the model has none.
    F, y : arrays
        As `Model.F` and `Model.y`.
    sample_weight : array of shape (n,)
        With a mean of one.
    rows
        The same rows of the table that was passed as ``rows=``.
    names : tuple of str, or None
    """

    def __init__(self, context: Context, w: cp.Expression) -> None:
        if context.table is None:
            raise ValueError(
                "this set takes `data`, so it exists only for a Model's rows. The workbench takes a Model in "
                "place of a size. Online weights and the theory's bounds need a set that is fixed beforehand"
            )
        self._table, self._whole, self._w, self.names = context.table, context.whole, w, context.names
        self._table.was_read = True
        if self.names and self._table.intercept_column:
            self.names = self.names[: self._table.rows.shape[1] - 1]

    @cached_property
    def theta(self) -> cp.Expression:
        rows, w, whole = self._table.ready, self._w, self._whole
        if whole is not None:
            is_head = isinstance(w, cp.atoms.affine.index.index) and w.args[0] is whole
            w = whole if is_head else cp.hstack([w, whole[w.size :]])
        theta = self._table.matrix @ w
        if rows.F.ndim == 3:
            theta = cp.reshape(theta, rows.F.shape[:2], order="C")
        if self._table.has_intercept:
            theta = theta + self._table.intercept
        return theta if rows.offset is None else theta + rows.offset

    @property
    def intercept(self) -> cp.Expression:
        return self._whole[-1] if self._table.intercept_column else self._table.intercept

    @property
    def F(self) -> Any:
        F = self._table.ready.F
        count = F.shape[-1] if self._whole is None else self._w.size
        return _read_only(F if count == F.shape[-1] else F[..., :count])

    @property
    def y(self) -> Array:
        return _read_only(self._table.ready.y)

    @property
    def sample_weight(self) -> Array:
        weight, kept = self._table.sample_weight, self._table.kept
        weight = np.ones(len(self.y)) if weight is None else np.asarray(weight)[... if kept is None else kept]
        return weight / weight.mean()

    @property
    def rows(self) -> Any:
        frame, kept = self._table.frame, self._table.kept
        if frame is None:
            raise ValueError("the set reads data.rows, so pass your own columns, as Model(..., rows=frame)")
        return frame if kept is None else take_rows(frame, kept)


def _read_only(array: Any) -> Any:
    if not sp.issparse(array):
        array = array.view()
        array.flags.writeable = False
    return array


def read_frame(frame: Any, count: int, **others: Any) -> Any:
    """The user's own columns, checked to have `count` rows, in the order of the `others`."""
    if isinstance(frame, Mapping):
        return {name: np.asarray(read_frame(column, count, **others)) for name, column in frame.items()}
    frame = frame.compute() if hasattr(frame, "__dask_graph__") else frame
    frame = frame if hasattr(frame, "shape") else np.asarray(frame)
    if frame.shape[:1] != (count,):
        raise ValueError(f"rows must have a row for each of F's {count:,}, but has shape {frame.shape}")
    refuse_misaligned(**others, rows=frame)
    return frame


def take_rows(frame: Any, chosen: np.ndarray) -> Any:
    if isinstance(frame, Mapping):
        return {name: column[chosen] for name, column in frame.items()}
    if hasattr(frame, "iloc"):
        return frame.iloc[chosen]
    return frame.take(chosen) if hasattr(frame, "num_columns") else frame[chosen]
