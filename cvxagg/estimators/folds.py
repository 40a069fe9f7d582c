"""The estimators' `cv`: the package's folds, with a default and with the papers' single split."""

from numbers import Integral
from typing import Any

from numpy.typing import NDArray

from cvxagg import folds

HALVES = "halves"


def is_halves(cv: Any) -> bool:
    """Whether `cv` asks for the papers' single split, after which the machines are not refitted."""
    return isinstance(cv, str) and cv == HALVES


def is_shuffled(cv: Any) -> bool:
    """Whether the folds are ours to draw."""
    return cv is None or is_halves(cv) or isinstance(cv, Integral)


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
