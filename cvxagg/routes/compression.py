"""Replace the many rows of a tall least-squares problem by a few that give the same objective."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from cvxagg.inputs import Array
from cvxagg.losses.families import Gaussian
from cvxagg.routes import settings
from cvxagg.routes.program import Program
from cvxagg.rows.blocks import Rows
from cvxagg.threads import single_blas


@single_blas()
def compressed(program: Program, moments: Array) -> Program:
    """Least squares on 2(M + 1) rows with the means and covariances of all, and so the same objective.

    `moments` is the Gram matrix of [1, F, y]. If it is ill-conditioned it has lost digits, and is not used.
    """
    size = np.sqrt(moments.diagonal()) + settings.TINY
    root, failed = lapack.dpotrf(moments / size / size[:, None])
    if failed or not root.diagonal().min() ** 2 > settings.WELL_CONDITIONED:
        return program
    root *= size / size[0]
    spread = root[1:, 1:] * np.sqrt(len(root) - 1)
    table = np.concatenate([root[0, 1:] + spread, root[0, 1:] - spread])
    rows, count = Rows(table[:, :-1], table[:, -1]), len(table)
    return replace(program, rows=rows, total=program.total * count / program.weight, weight=count)


def can_compress(rows: Rows, loss: Any) -> bool:
    """Whether one Gram matrix serves least squares better than a few passes do."""
    n, size = rows.shape
    tall = n > max(settings.FEWEST_SAMPLED, 8 * size) and size <= settings.LARGEST_COMPRESSED
    return type(loss) is Gaussian and tall and not rows.implicit
