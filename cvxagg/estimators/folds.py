"""The estimators' `cv`: the package's folds, with a default and with the papers' single split."""

from numbers import Integral
from typing import Any

from numpy.typing import NDArray

from cvxagg import folds

HALVES = "halves"
_VALIDATION_FOLDS = 10  # Early stopping takes one, as in scikit-learn's own boosting.


def is_halves(cv: Any) -> bool:
    """Whether `cv` asks for the papers' single split, after which the machines are not refitted."""
    return isinstance(cv, str) and cv == HALVES


def is_shuffled(cv: Any) -> bool:
    """Whether the folds are ours to draw."""
    return cv is None or is_halves(cv) or isinstance(cv, Integral)


def validation_rows(
    train: folds.Rows, y: NDArray[Any], clusters: Any, *, classify: bool, ordered: bool, seed: int
) -> folds.Rows:
    """The training rows that a machine stops early on: the latest of a series, or else whole clusters."""
    if ordered:
        return train[-len(train) // _VALIDATION_FOLDS :]
    groups = folds.cut(clusters, train)
    return train[
        folds.make_folds(_VALIDATION_FOLDS, y[train], groups=groups, stratify=classify, seed=seed)[0][1]
    ]


def make_folds(cv: Any, X: Any, y: NDArray[Any], *, classify: bool, seed: int, **params: Any) -> folds.Folds:
    """Pairs of (training rows, predicted rows). None means five folds, and `params` are the splitter's."""
    if isinstance(cv, str) and not is_halves(cv):
        raise ValueError(
            f"cv must be 2 or more folds, {HALVES!r}, a splitter or a list of splits, not {cv!r}"
        )
    count = 5 if cv is None else 2 if is_halves(cv) else cv
    pairs = folds.make_folds(
        count, y, X=X, groups=params.get("groups"), stratify=classify, seed=seed, split_params=params
    )
    return pairs[:1] if is_halves(cv) else pairs
