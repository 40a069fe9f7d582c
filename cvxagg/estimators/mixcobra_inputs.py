"""Turn whatever table the machines take into numbers between which MixCobra can measure distance."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.utils import _safe_indexing

from cvxagg.inputs import Array, Names, as_floats, column_names
from cvxagg.mixcobra.reading import missing, one_form, positions

_MOST_LEVELS = 20  # A text column gets an indicator for this many of its commonest values.
_MOST_SPARSE_COLUMNS = 100


@dataclass(frozen=True)
class _Column:
    """Numbers or dates, whose gaps get the `median`, or else categories with their indicated `levels`."""

    median: float = 0.0
    levels: NDArray[Any] | None = None

    @classmethod
    def of(cls, values: Any) -> "_Column":
        try:
            numbers = _numbers(values, "X")
        except ValueError:
            return cls(levels=_commonest(one_form(_text(values))))
        known = numbers[np.isfinite(numbers)]
        if getattr(getattr(values, "dtype", None), "ordered", None) is False:  # pandas' unordered categories
            return cls(levels=_commonest(known))
        return cls(median=float(np.median(known)) if len(known) else 0.0)

    def encode(self, values: Any, what: str) -> Array:
        if self.levels is not None:
            values = _text(values) if self.levels.dtype.kind == "U" else _numbers(values, what)
            return (positions(values, self.levels)[:, None] == np.arange(len(self.levels))).astype(float)
        numbers = _numbers(values, what)
        return np.where(np.isfinite(numbers), numbers, self.median)[:, None]

    def names(self, name: str) -> list[str]:
        if self.levels is None:
            return [name]
        return [
            f"{name}={level if isinstance(level, str) else format(level, '.15g')}" for level in self.levels
        ]


class PlainInputs:
    """The default `inputs` transformer.

    Numbers and dates stay, with the median for a missing value. Text and categories become indicators. A wide
    sparse matrix becomes its leading singular directions. Documents, which have no columns, give none.
    """

    def fit_transform(self, X: Any, y: Any = None) -> Array | None:
        wide = sparse.issparse(X) and X.shape[1] > _MOST_SPARSE_COLUMNS
        self._svd = TruncatedSVD(_MOST_SPARSE_COLUMNS, random_state=0).fit(X) if wide else None
        self._columns = [_Column.of(values) for values in self._split(X)]
        prefix = "svd" if wide else "x"
        self._names = column_names(X) or tuple(f"{prefix}{k}" for k in range(len(self._columns)))
        return self.transform(X)

    def transform(self, X: Any) -> Array | None:
        parts = zip(self._columns, self._split(X), self._names, strict=True)
        encoded = [column.encode(values, f"column {name!r} of X") for column, values, name in parts]
        return np.hstack(encoded) if any(part.shape[1] for part in encoded) else None

    def get_feature_names_out(self) -> Names:
        return tuple(
            label
            for name, column in zip(self._names, self._columns, strict=True)
            for label in column.names(name)
        )

    def _split(self, X: Any) -> list[Any]:
        if sparse.issparse(X):
            X = X.toarray() if self._svd is None else self._svd.transform(X)
        if isinstance(X, np.ndarray):
            return list(X.reshape(len(X), -1).T) if X.ndim > 1 else []
        return [_safe_indexing(X, k, axis=1) for k in range(len(column_names(X) or ()))]


def _commonest(values: NDArray[Any]) -> NDArray[Any]:
    levels, counts = np.unique(values, return_counts=True)
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
    return levels[commonest[counts[commonest] > 1]]  # One row's value has no neighbours.


def _numbers(values: Any, what: str) -> Array:
    """Numbers as they are, and anything that measures time in seconds."""
    array = np.asarray(values)
    if array.dtype.kind in "mM":
        return (array - np.zeros((), array.dtype)) / np.timedelta64(1, "s")
    if array.dtype == object:
        values = np.array([_seconds(value) for value in array], dtype=object)
    return as_floats(values, what)


def _seconds(value: Any) -> Any:
    """A duration's length, or the time from 1970 to the start of a date or period. No zone means UTC."""
    if missing(value):
        return np.nan
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _numbers([value], "X")[0]
    value = getattr(value, "start_time", value)
    if isinstance(value, time):
        value = datetime.combine(date(1970, 1, 1), value)
    if isinstance(value, date):
        value = value if isinstance(value, datetime) else datetime.combine(value, time())
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    return value.total_seconds() if isinstance(value, timedelta) else value


def _text(values: Any) -> NDArray[np.str_]:
    return np.array([str(value)[:200] for value in np.asarray(values, dtype=object)])
