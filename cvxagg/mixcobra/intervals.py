"""Prediction intervals: a local mean of the leave-one-out errors, times a conformal quantile.

The kernel's weights say how large errors are near a point. Errors divided by that size are alike across
rows, so one quantile of them serves all points. This is locally weighted conformal prediction, with rows left
out in place of a calibration set.
"""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from cvxagg.inputs import Array
from cvxagg.mixcobra.correction import Correction, correct
from cvxagg.mixcobra.fitting import combine
from cvxagg.mixcobra.mixture import MixCobra

_LEAST_SIZE = 0.1  # of the mean error: a few exact neighbours must not make an interval of no width.


@dataclass(frozen=True)
class ErrorSizes:
    """A `rule` for the size of an error, and the sorted ratios of errors to their sizes, with their ranks."""

    rule: Correction
    ratios: Array
    ranks: Array

    @classmethod
    def of(cls, fit: MixCobra) -> "ErrorSizes":
        rows, errors = fit._left_out_errors
        errors, weight = np.abs(errors[:, 0]), fit.sample_weight[rows]
        mean = np.average(errors, weights=weight)
        plain = combine(
            fit.X[rows] if fit.X.shape[1] else None,
            fit.F[rows],
            errors,
            sample_weight=weight,
            groups=None if fit._together is None else fit._together[rows],
            offset=np.full(len(rows), mean),
        )
        rule = correct(plain)
        sizes = np.maximum(errors - rule._left_out_errors[1][:, 0], _LEAST_SIZE * mean)
        ratios = errors / np.where(sizes > 0, sizes, 1)
        order = np.argsort(ratios)
        # The new row counts as one more, of average weight, whose ratio could be the largest.
        return cls(rule, ratios[order], np.cumsum(weight[order]) / (weight.sum() + weight.mean()))

    def half_widths(self, X: Array, F: Array, level: float) -> Array:
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must be between 0 and 1, such as 0.9, not {level!r}")
        position = np.searchsorted(self.ranks, level - 1e-12)
        if position == len(self.ranks):
            raise ValueError(
                f"{position:,} rows support a level of at most {self.ranks[-1]:.4g}, not {level}"
            )
        mean = self.rule.offset[0, 0]
        sizes = self.rule._predict(X, F, np.full((len(F), 1), mean))[:, 0]
        return self.ratios[position] * np.maximum(sizes, _LEAST_SIZE * mean)
