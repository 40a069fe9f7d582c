"""Cross-validate one model over several sets, on the same folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from cvxagg.inputs import Array, refuse_rows
from cvxagg.model.model import Model
from cvxagg.model.path import Variant, follow
from cvxagg.progress import track


@dataclass(frozen=True)
class HeldOut:
    """Each set's deviance on each held-out row, of shape (sets, rows), and those rows' weights.

    A deviance is infinite if its θ left the family's domain, or if its fold had no optimum in the set.
    """

    by_row: Array
    weight: Array

    @property
    def mean(self) -> Array:
        return np.average(self.by_row, axis=1, weights=self.weight)

    def error(self, baseline: int | None = None) -> Array:
        """The standard error of each mean, or of its difference from the mean of the set `baseline`."""
        share = self.weight / self.weight.sum()
        with np.errstate(invalid="ignore"):
            values = self.by_row if baseline is None else self.by_row - self.by_row[baseline]
            return np.linalg.norm((values - (values @ share)[:, None]) * share, axis=1)


def held_out_deviance(
    model: Model,
    constraints: Sequence[Variant],
    cv: Any = 5,
    n_jobs: int | None = None,
    seed: int = 0,
    values: Sequence[float] | None = None,
    **options: Any,
) -> HeldOut:
    """`cv` is a number of shuffled folds, a scikit-learn splitter, or pairs of (training, held-out) rows.

    `values` place the sets along a path, for better starts. The `options` are those of `Model.solve`.
    """
    folds = _folds(model, cv, seed)
    jobs = (delayed(_fold)(model, constraints, values, train, test, options) for train, test in folds)
    results = track(Parallel(n_jobs, return_as="generator")(jobs), "Cross-validating", len(folds))
    by_row, weight = (np.concatenate(parts, axis=-1) for parts in zip(*results, strict=True))
    return HeldOut(by_row[:, weight > 0], weight[weight > 0])


def _folds(model: Model, cv: Any, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    rows, weight = np.arange(model.shape[0]), model.data.sample_weight
    if isinstance(cv, Integral | float | str | None):
        used = rows if weight is None else rows[weight > 0]
        if not isinstance(cv, Integral) or not 2 <= int(cv) <= len(used):
            raise ValueError(
                f"cv must be from 2 to {len(used):,} folds, a splitter or a list of splits, not {cv!r}"
            )
        fold = np.random.default_rng(seed).permutation(len(used)) % int(cv)
        return [(used[fold != k], used[fold == k]) for k in range(int(cv))]
    pairs = cv.split(rows[:, None], model.data.rows.y) if hasattr(cv, "split") else cv
    folds = [(rows[train], rows[test]) for train, test in pairs]
    if not folds or not all(len(train) and len(test) for train, test in folds):
        raise ValueError(
            "cv must give splits with rows on both sides; if it is a used generator, pass a list"
        )
    for train, test in folds:
        refuse_rows(np.isin(rows, train) & np.isin(rows, test), "cv trains on rows that it also holds out")
    return folds


def _fold(
    model: Model,
    constraints: Sequence[Variant],
    values: Sequence[float] | None,
    train: np.ndarray,
    test: np.ndarray,
    options: dict[str, Any],
) -> tuple[Array, Array]:
    training, held_out, weight = model.take(train), model.take(test), model.data.sample_weight
    deviances = np.full((len(constraints), len(test)), np.inf)
    for position, fit in enumerate(
        follow(training, constraints, values or [0.0] * len(constraints), options)
    ):
        if not isinstance(fit, Exception):
            deviances[position] = held_out.row_deviances(fit)[0]
    return deviances, np.ones(len(test)) if weight is None else weight[test]
