"""Many fits of one dictionary, to other responses or with other sample weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cvxagg.inputs import Array


@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """What `Model.solve_many` returns. Each attribute has a row for each fit.

    Attributes
    ----------
    weights : ndarray of shape (K, M)
    intercepts, objectives, gaps : ndarray of shape (K,)
        Every gap is proven, as a single fit's is.
    solved : ndarray of shape (K,)
        False, with NaN in the others, only where ``errors="nan"`` passed over a fit that had no answer.
    """

    weights: Array
    intercepts: Array
    objectives: Array
    gaps: Array

    @property
    def solved(self) -> np.ndarray:
        return ~np.isnan(self.gaps)

    def __len__(self) -> int:
        return len(self.gaps)

    def __repr__(self) -> str:
        return f"<{len(self):,} fits of {self.weights.shape[1]:,} weights>"
