"""Turn what users pass (lists, arrays, pandas or polars frames) into checked float arrays.

Nothing here copies an array that is already float64, and nothing writes to one.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Names: TypeAlias = tuple[str, ...]


def listed(items: Sequence[Any] | NDArray[Any], most: int = 5) -> str:
    """The first few items, for a message: ``3, 8, 9, 12, 20 and 4 more``."""
    shown = ", ".join(repr(str(item)) if isinstance(item, str) else str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def named_columns(columns: NDArray[np.intp], names: Names | None) -> str:
    """Some columns, for a message: ``columns 'a', 'c'``, or ``column 3`` if they have no names."""
    return f"column{'s' * (len(columns) > 1)} {listed([names[j] for j in columns] if names else columns)}"


class RowsError(ValueError):
    """A fault in some rows. It keeps their numbers, so that those of a block can be made global."""

    def __init__(self, problem: str, rows: NDArray[np.intp]) -> None:
        super().__init__(f"{problem}, at row{'s' * (len(rows) > 1)} {listed(rows)} (counting from 0)")
        self.problem, self.rows = problem, rows

    def __reduce__(self) -> tuple[Any, ...]:
        return RowsError, (self.problem, self.rows)


def refuse_rows(bad: NDArray[np.bool_], problem: str) -> None:
    """Raise a ValueError that states `problem` and names the first rows where `bad` holds."""
    if bad.any():
        raise RowsError(problem, np.flatnonzero(bad.reshape(len(bad), -1).any(axis=1)))


def column_names(table: Any) -> Names | None:
    """A frame's column names as text, or None for a table that has none."""
    if hasattr(table, "collect_schema"):
        return tuple(table.collect_schema().names())
    return tuple(map(str, table.columns)) if hasattr(table, "columns") else None


def as_floats(values: Any, what: str) -> Array:
    """`values` as a float64 array of any shape. Text, dates and complex numbers are refused."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    if hasattr(values, "collect_schema") and not hasattr(values, "shape"):
        raise ValueError(f"{what} is a lazy frame: collect() it first")
    try:
        # polars would turn dates beside numbers into numbers.
        if hasattr(values, "collect_schema") and any(kind.is_temporal() for kind in values.dtypes):
            raise TypeError("some are dates or times")
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"they have type {array.dtype}")
        if array.dtype == object:
            if any(isinstance(value, str) for value in array.flat):
                raise TypeError("some are text")
            if hasattr(values, "isna"):
                array = np.where(values.isna(), np.nan, array)
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        for label in getattr(values, "columns", ()):
            as_floats(values[label], f"column {str(label)!r} of {what}")
        raise ValueError(f"{what} must hold real numbers: {error}") from None


def refuse_non_finite(table: Array, what: str, names: Names | None = None) -> None:
    """Raise a ValueError that names the first rows and columns with a NaN or an infinity."""
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(table.sum()):
            return
    bad = ~np.isfinite(table)
    where = ""
    if table.ndim > 1:
        columns = np.flatnonzero(bad.any(axis=0).reshape(table.shape[1], -1).any(axis=1))
        labels = [names[j] for j in columns] if names else list(columns)
        where = f" in column{'s' * (len(labels) > 1)} {listed(labels)}"
    refuse_rows(bad, f"{what} has NaN or infinite values{where}")


def as_table(table: Any, what: str, *, check_finite: bool = True) -> tuple[Array, Names | None]:
    """A non-empty array with a row per observation, and its column names. A vector is one column."""
    names = column_names(table)
    if names and len(set(names)) < len(names):
        twice = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"{what} has more than one column named {listed(twice)}")
    array = as_floats(table, what)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim < 2 or array.size == 0:
        raise ValueError(f"{what} needs at least one row and one column, but has shape {array.shape}")
    if check_finite:
        refuse_non_finite(array, what, names)
    return array, names


def as_vector(values: Any, what: str, n_rows: int) -> Array:
    """One finite number for each of `n_rows` rows. A single column counts as a vector."""
    array = as_floats(values, what)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{what} must have one value per row, but has shape {array.shape}")
    if len(array) != n_rows:
        raise ValueError(f"{what} has {len(array):,} values, but there are {n_rows:,} rows")
    refuse_non_finite(array, what)
    return array


def as_sample_weight(values: Any, n_rows: int) -> Array:
    """Non-negative weights, one per row and not all zero."""
    weight = as_vector(values, "sample_weight", n_rows)
    refuse_rows(weight < 0, "sample_weight is negative")
    if not weight.any():
        raise ValueError("sample_weight is zero on every row: at least one weight must be above zero")
    return weight


def as_new_table(
    table: Any, what: str, names: Names | None, n_columns: int, *, check_finite: bool = True
) -> Array:
    """New rows, with the columns that a fit saw and in its order: by name where both have names."""
    given = column_names(table)
    if names and given and given != names:
        labels = dict(zip(given, table.columns, strict=True))
        if missing := [name for name in names if name not in labels]:
            raise ValueError(f"{what} lacks the column{'s' * (len(missing) > 1)} {listed(missing)}")
        table = table[[labels[name] for name in names]]
    array, _ = as_table(table, what, check_finite=check_finite)
    if array.shape[1] != n_columns:
        hint = " (pass a single row as [[...]])" if np.ndim(table) == 1 else ""
        raise ValueError(f"{what} has {array.shape[1]} columns, but the fit has {n_columns}{hint}")
    return array


def refuse_misaligned(**tables: Any) -> None:
    """Rows are paired by position, so pandas objects of one length must have one index."""
    indexed = [(what, table.index) for what, table in tables.items() if hasattr(table, "iloc")]
    for what, index in indexed[1:]:
        first, reference = indexed[0]
        if len(index) == len(reference) and not index.equals(reference):
            differs = np.array([a != b for a, b in zip(index, reference, strict=True)])
            refuse_rows(differs, f"align {what} with {first}, or pass arrays: their indexes differ")


def refuse_reordered(value: Any, what: str, names: Names | None) -> None:
    """Settings for each column are read by position, so pandas labels must not list them in another order."""
    for axis in value.axes if hasattr(value, "iloc") else ():
        labels = tuple(map(str, axis))
        if names and labels != names and set(labels) == set(names) and type(axis).__name__ != "RangeIndex":
            raise ValueError(
                f"{what} is labelled {listed(labels)}, but the columns are {listed(names)}: "
                "put it in the columns' order, say with .loc[frame.columns]"
            )
