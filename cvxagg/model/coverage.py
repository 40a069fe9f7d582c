"""A report on forecasts: the held-out report, with each quantile's pinball loss and coverage."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cvxagg.held_out import Report
from cvxagg.inputs import Array
from cvxagg.tables import Table


@dataclass(frozen=True, repr=False)
class ForecastReport(Report):
    """A `Report`. For quantiles, its losses are means over the levels, and it also has these.

    Attributes
    ----------
    levels, pinball, coverage : ndarray
        Each level, the aggregate's pinball loss there, and the share of responses at or below its prediction.
    """

    levels: Array = field(default_factory=lambda: np.zeros(0))
    pinball: Array = field(default_factory=lambda: np.zeros(0))
    coverage: Array = field(default_factory=lambda: np.zeros(0))

    def summary(self) -> Table:
        table = super().summary()
        rows = [[None if cell != cell else cell for cell in row] for row in table.rows]
        notes = [
            f"Level {level:g}: pinball loss {loss:.5g}, coverage {share:.1%} (responses at or below it)."
            for level, loss, share in zip(self.levels, self.pinball, self.coverage, strict=True)
        ]
        return replace(table, rows=rows, notes=[*table.notes, *notes])


def pinball(errors: Array, levels: Sequence[float] | Array) -> Array:
    """The loss of responses that lie `errors` above their predictions. The last axis lists the levels."""
    return errors * (np.asarray(levels) - (errors < 0))


def with_coverage(report: Report, levels: Any, errors: Array, weight: Array | None) -> ForecastReport:
    """`report`, with the figures of each of the `levels`, given the aggregate's `errors` on its rows."""
    loss, coverage = (np.average(v, 0, weight) for v in (pinball(errors, levels), errors <= 0))
    return ForecastReport(**vars(report), levels=np.array(levels), pinball=loss, coverage=coverage)
