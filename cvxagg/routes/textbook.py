"""The problem in cvxpy: as a textbook writes it, and in units that suit a solver."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import lsqr

from cvxagg.inputs import Array
from cvxagg.lazy import cp
from cvxagg.routes.program import Program
from cvxagg.routes.settings import CONE_ENTRIES, LARGEST_CONIC
from cvxagg.rows.blocks import Rows
from cvxagg.solvers.cones import CVXPY_LOCK


@dataclass(frozen=True)
class Conditioned:
    """A problem with the same optimal weights as the textbook one, and its objective over `factor`.

    The intercept is ``stretch * level.value + shift - means @ w.value``.
    """

    problem: cp.Problem
    w: cp.Variable
    level: cp.Variable
    means: Array
    shift: float
    stretch: float
    factor: float

    def intercept(self, w: Array, level: float) -> float:
        return float(self.stretch * level + self.shift - self.means @ w)


def conic_size(program: Program) -> int:
    return program.rows.entries + CONE_ENTRIES * program.rows.shape[0]


def _all_rows(program: Program) -> Rows:
    if conic_size(program) > LARGEST_CONIC:
        n, size = program.rows.shape
        raise ValueError(
            f"{n:,} rows by {size:,} columns are too many for the conic route, whose memory limit is "
            f'{LARGEST_CONIC:,} stored entries, counting {CONE_ENTRIES} more a row. Use method="newton"'
        )
    return program.rows.sample(program.rows.shape[0])


def _times(F: Any, w: cp.Variable) -> cp.Expression:
    return F @ w if F.ndim == 2 else cp.reshape(F.reshape(-1, w.size) @ w, F.shape[:2], order="C")


def _mean(program: Program, rows: Rows, losses: cp.Expression) -> cp.Expression:
    return (cp.sum(losses) if rows.weight is None else rows.weight @ losses) / program.total


def textbook(program: Program) -> tuple[cp.Problem, cp.Variable]:
    """Minimise the mean loss plus the penalty over the set. Nothing is rescaled."""
    rows = _all_rows(program)
    with CVXPY_LOCK:
        w = cp.Variable(program.region.size, name="w")
        theta = _times(rows.F, w)
        if program.intercept:
            table = program.region.context.table
            theta += table.intercept if table else cp.Variable(name="intercept")
        if rows.offset is not None:
            theta += rows.offset
        objective = _mean(program, rows, program.loss.expression(theta, rows.y))
        if program.linear is not None:
            objective += program.linear @ w + program.constant
        constraints, penalty = program.region.in_cvxpy(w)
        if program.region.penalty is not None:
            objective += penalty
        return cp.Problem(cp.Minimize(objective), constraints), w


def _beyond_equalities(program: Program, means: Array) -> tuple[Array, float]:
    """means·w as loose·w + fixed. A high common level would otherwise all but repeat the simplex's Σw = 1."""
    form, size = program.region.relaxed_form, len(means)
    A, b = form.A.tocsr()[: form.cones.zero], form.b[: form.cones.zero]
    own = abs(A[:, size:]).sum(axis=1) == 0
    A = A[own][:, :size]
    shares = lsqr(A.T, means, atol=0, btol=0)[0] if own.any() else np.zeros(0)
    return means - shares @ A, float(shares @ b[own])


def conditioned(program: Program, *, bare: bool = False) -> Conditioned:
    """The same problem with centred columns, and θ and y of order one. If `bare`, with no set or penalty."""
    rows = _all_rows(program)
    units, losses_at = program.loss.conditioned(rows.y, program.centre, program.unit, program.null)
    centred = not rows.sparse and not program.loss.vector and (program.intercept or units.shift != 0)
    means = rows.F.mean(axis=0) if centred else np.zeros(program.region.size)
    with CVXPY_LOCK:
        w, level = cp.Variable(program.region.size, name="w"), cp.Variable(name="level")
        constraints, penalty = ([], 0) if bare else program.region.in_cvxpy(w)
        theta = _times((rows.F - means if centred else rows.F) / units.stretch, w)
        if program.intercept or centred:
            theta += level
        elif units.shift:
            theta -= units.shift / units.stretch
        if centred and not program.intercept:
            loose, fixed = _beyond_equalities(program, means)
            constraints = [*constraints, units.stretch * level == loose @ w + (fixed - units.shift)]
        if rows.offset is not None:
            theta += rows.offset / units.stretch
        losses = losses_at(theta)
        rest = penalty if program.linear is None else penalty + program.linear @ w
        problem = cp.Problem(cp.Minimize(_mean(program, rows, losses) + rest / units.factor), constraints)
    return Conditioned(problem, w, level, means, units.shift, units.stretch, units.factor)
