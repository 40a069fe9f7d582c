"""Divide rows into folds, so that nothing is scored on rows that it has seen, or on copies of them."""

from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from cvxagg.inputs import Array, refuse_rows

Rows: TypeAlias = NDArray[np.intp]
Folds: TypeAlias = list[tuple[Rows, Rows]]

# In a table of a few discrete columns rows coincide by chance, and equal inputs then meet other responses.
# Repeats count as copies only if at least this share of them shows no such sign.
_SHARE_OF_COPIES = 0.9
# A row that occurs more often than both of these is a common case, which new rows will repeat too.
_MOST_COPIES, _MOST_COPIES_SHARE = 10, 0.02


def make_folds(
    cv: Any,
    y: NDArray[Any],
    *,
    X: Any = None,
    groups: Any = None,
    weight: Array | None = None,
    stratify: bool = False,
    seed: int = 0,
    split_params: dict[str, Any] | None = None,
) -> Folds:
    """Pairs of (training rows, held-out rows). Rows of zero `weight` are in neither.

    `cv` is a number of shuffled folds, a scikit-learn splitter, or a list of such pairs. A number keeps each
    of the `groups` whole, or else the `copies` of a row of X and y, and can `stratify` by the classes in y.
    A splitter is called with `split_params`, which by default hold the groups.
    """
    rows, groups = np.arange(len(y)), None if groups is None else group_codes(groups, len(y))
    used = np.ones(len(y), bool) if weight is None else weight > 0
    if isinstance(cv, Integral) and int(cv) >= 2:
        together = copies(X, y) if groups is None and X is not None else groups
        fold = _deal(int(cv), rows[used] if together is None else together[used], y[used], stratify, seed)
        return [(rows[used][fold != k], rows[used][fold == k]) for k in range(fold.max() + 1)]
    if hasattr(cv, "get_n_splits") or (hasattr(cv, "split") and not isinstance(cv, str)):
        if split_params is None:
            split_params = {} if groups is None else {"groups": groups}
        cv = cv.split(rows[:, None] if X is None else X, y, **split_params)
    if isinstance(cv, str) or not isinstance(cv, Iterable):
        raise ValueError(f"cv must be 2 or more folds, a splitter or a list of splits, not {cv!r}")
    folds = [(rows[train], rows[test]) for train, test in cv]
    for train, test in folds:
        trained, held_out = np.zeros((2, len(y)), bool)
        trained[train] = held_out[test] = True
        refuse_rows(trained & held_out, "cv trains on rows that it also predicts")
    folds = [(train[used[train]], test[used[test]]) for train, test in folds]
    if not (folds := [(train, test) for train, test in folds if len(train) and len(test)]):
        raise ValueError(
            "cv gives no split with rows of positive weight on both sides: "
            "if it is a generator that was used up, pass a list"
        )
    return folds


def cut(values: Any, rows: Any) -> Any:
    """Some rows of an array that is optional."""
    return None if values is None else values[rows]


def in_time_order(folds: Folds) -> bool:
    """Whether every fold trains on rows that come before those that it holds out."""
    return all(train.max() < test.min() for train, test in folds)


def group_codes(groups: Any, n_rows: int) -> Rows:
    """A number from 0 for each row's group, in the order of the labels."""
    labels = np.asarray(groups)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape != (n_rows,):
        raise ValueError(f"groups must have a label for each of {n_rows:,} rows, not shape {labels.shape}")
    try:
        return np.unique(labels, return_inverse=True)[1]
    except TypeError:  # Labels of several types, or missing ones, have no order.
        return _codes(labels)


def sums_by(codes: Rows, values: Array) -> Array:
    """Each column's sum over the rows of each group."""
    return np.column_stack([np.bincount(codes, column) for column in values.T])


def copies(X: Any, y: NDArray[Any]) -> Rows | None:
    """A group for each row, shared by rows that are copies of one observation. None if there are no copies.

    Identical rows are copies if their inputs, or their response, occur in no other row. X is an array,
    a frame, a sparse matrix or a list.
    """
    if y.dtype.kind == "f" and np.diff(np.sort(y)).all():
        return None
    rows, inputs = np.arange(len(y)), np.zeros(len(y), np.intp)
    for column in columns_of(X):  # Each column splits the sets of rows that agree so far.
        inputs = _codes(inputs * len(y) + _codes(column[rows]))
        tied = np.bincount(inputs)[inputs] > 1
        rows, inputs = rows[tied], inputs[tied]
        if not len(rows):
            return None
    responses = _codes(y)
    sets = _codes(inputs * len(y) + responses[rows])
    first = np.unique(sets, return_index=True)[1]
    size = np.bincount(sets)
    alone = (np.bincount(inputs)[inputs[first]] == size) | (
        np.bincount(responses)[responses[rows[first]]] == size
    )
    copied = alone & (size > 1) & (size <= max(_MOST_COPIES, _MOST_COPIES_SHARE * len(y)))
    if not copied.any() or alone[size > 1].mean() < _SHARE_OF_COPIES:
        return None
    groups = np.arange(len(y))
    groups[rows] = np.where(copied[sets], rows[first][sets], rows)
    return _codes(groups)


def columns_of(X: Any) -> Iterator[NDArray[Any]]:
    """The columns of any table, as arrays. One column stands for all those of a sparse matrix or a list."""
    if issparse(X):  # Rows that differ have different random sums, and SciPy adds each row in one order.
        yield X @ np.random.default_rng(0).normal(size=X.shape[1])
    elif isinstance(X, list | tuple):
        yield np.fromiter(X, object, len(X))
    elif isinstance(X, dict):
        for part in X.values():
            yield from columns_of(part)
    elif hasattr(X, "columns"):
        import narwhals

        yield from (column.to_numpy() for column in narwhals.from_native(X, eager_only=True).iter_columns())
    else:
        yield from np.asarray(X).reshape(len(X), -1).T


def _codes(values: NDArray[Any]) -> Rows:
    """Numbers from 0, equal where the values are."""
    if values.dtype != object:
        return np.unique(values, return_inverse=True)[1]
    seen: dict[str, int] = {}
    return np.array([seen.setdefault(repr(value), len(seen)) for value in values])


def _deal(count: int, groups: Rows, y: NDArray[Any], stratify: bool, seed: int) -> Rows:
    """Each row's fold. Dealing like cards stratifies even a class with fewer rows than there are folds."""
    _, first, groups, size = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    if len(first) < 2:
        few = f"n_samples={len(y)}" if len(y) < 2 else "all the rows are in one group, or are copies of one"
        raise ValueError(f"predicting out of fold needs at least 2 rows that can be kept apart, but {few}")
    order = np.random.default_rng(seed).permutation(len(first))
    if stratify:
        order = order[np.argsort(y[first][order], kind="stable")]
    else:  # Groups of like size go to different folds.
        order = order[np.argsort(size[order], kind="stable")]
    fold = np.empty_like(order)
    fold[order] = np.arange(len(order)) % count
    return fold[groups]
