"""Decide which columns can be predictions, and say why each of the others is not."""

import re
from collections.abc import Collection, Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from cvxagg.cli.files.sheet import Column, Sheet
from cvxagg.inputs import Array, listed

LeftOut: TypeAlias = dict[str, str]  # The reason, by the column's name.

_ID_WORDS = {"id", "uid", "idx", "index", "key", "row", "rowid", "rownames", "unnamed", "fold", "zip", "code"}
_ID_NAMES = {"no", "nr", "num", "number", "obs", "case", "subject", "patient", "record", "sample", "group"}
_COUNTER_NAMES = {"X", "V1", "...1", "#"}  # What R's readers, and people, call a column of row numbers.
_TIME_NAMES = {"date", "datetime", "timestamp", "time"}
_DATE_WORDS = {"date", "datetime", "timestamp", "year", "quarter", "month", "week", "day"}
ENOUGH_ROWS = 20  # With fewer, numbers are distinct, in order or on one side of others by chance.
ASK = "leave it out with --ignore, or list the columns to use with --columns"


def choose(
    sheet: Sheet, named: Sequence[Column], taken: Collection[Column], y: Array | None
) -> tuple[list[Column], LeftOut]:
    """The `named` columns or, if there are none, the other columns of numbers; and those left out."""
    if twice := [column.name for column in named if column in taken]:
        raise ValueError(f"{listed(twice)} cannot be a prediction, since another option names it too")
    chosen, left_out = (list(named), {}) if named else other_columns(sheet, taken, y)
    if not chosen:
        raise ValueError(" ".join([f"{sheet.source} has no column of predictions.", *describe(left_out)]))
    return chosen, left_out


def other_columns(
    sheet: Sheet, taken: Collection[Column], y: Array | None = None
) -> tuple[list[Column], LeftOut]:
    """The columns of numbers outside `taken`, and those that are left out.

    With `y`, the columns are meant to predict it, and one that might be an id instead is refused.
    """
    chosen, left_out = [], {}
    for position, column in enumerate(sheet.columns, 1):
        if column in taken:
            continue
        reason = kind_of(column, y) or _numbering(column, y)
        if reason is None:
            chosen.append(sheet.find(column.name))
        elif column.name or reason != "empty":
            left_out[column.name or f"column {position}"] = reason
    return chosen, left_out


def describe(left_out: LeftOut) -> list[str]:
    """A note for the user, if any column was left out."""
    names = ", ".join(f"{name!r} ({reason})" for name, reason in left_out.items())
    return [f"Left out: {names}. To choose the columns yourself, use --columns."] if left_out else []


def words(name: str) -> list[str]:
    """The words of ``customerID`` or ``next_day2``, in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def are_whole(values: Array) -> bool:
    """The first cell settles it for most columns. Cells that hold no number do not count."""
    with np.errstate(invalid="ignore"):
        return not (values[0] % 1 > 0 or (values % 1 > 0).any())


def correlation(values: Array, y: Array) -> float:
    """Over the rows that have a number. It is 0 where either is constant."""
    known = np.isfinite(values)
    if known.sum() < 3:
        return 0.0
    a, b = (side[known] - side[known].mean() for side in (values, y))
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1))


def kind_of(column: Column, y: Array | None = None) -> str | None:
    """What a column holds, if not quantities. A date's or an id's name yields to values that predict y."""
    name, cells, parts = column.name, column.cells, words(column.name)
    if cells.null_count() == len(cells):
        return "empty"
    if not name:
        return "no name"
    if "".join(parts) in _TIME_NAMES and not re.search(r"\d", name):
        return "dates"
    if not column.holds_numbers:
        return "dates" if cells.head(50).str.contains(r"\d[-/.]\w+[-/.]\d").any() else "text"
    if column.is_key:
        return "an id"
    if not are_whole(values := column.values):
        return None
    is_id = _ID_WORDS.intersection(parts) or name.lower().rstrip(".") in _ID_NAMES
    kind = "an id" if is_id else "dates" if _DATE_WORDS.intersection(parts) or _are_dates(values) else None
    if kind is None or y is None or not np.isfinite(values).any() or _count_rows(values):
        return kind
    error = np.sqrt(np.nanmean((values - y) ** 2))
    if error < y.std():  # It beats the best constant.
        return None
    if error < 2 * y.std() and not is_id and len(parts) > 1:
        raise ValueError(f"column {name!r} could hold dates, or poor predictions: {ASK}")
    return kind


def _are_dates(values: Array) -> bool:
    """Whether whole numbers spell days, as 20240131 does."""
    if not np.all((values >= 19000101) & (values <= 21001231)):
        return False
    return (
        not pl.Series(values).cast(pl.Int64).cast(pl.String).str.to_date("%Y%m%d", strict=False).has_nulls()
    )


def _count_rows(values: Array) -> bool:
    return bool(np.all(np.diff(values) == 1))


def _numbering(column: Column, y: Array | None) -> str | None:
    """Whole numbers that never repeat are row numbers, ids, or rounded predictions that follow y."""
    values = column.values
    if (
        not are_whole(values)
        or not np.isfinite(values).all()
        or not 3 <= len(np.unique(values)) == len(values)
    ):
        return None
    consecutive = np.ptp(values) == len(values) - 1
    follows = y is not None and abs(correlation(values, y)) > 0.5
    if consecutive and (column.name in _COUNTER_NAMES or (len(values) >= ENOUGH_ROWS / 2 and not follows)):
        return "row numbers"
    steps = np.diff(values)
    ordered = consecutive or (steps > 0).all() or (steps < 0).all()
    if len(values) >= ENOUGH_ROWS and (ordered or (y is not None and not follows)):
        raise ValueError(
            f"column {column.name!r} has a different whole number in every row, as an id has: {ASK}"
        )
    return None
