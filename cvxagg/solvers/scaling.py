"""Solve a cone program in units where its numbers are of order one. The feasible set is unchanged."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from cvxagg.inputs import Array
from cvxagg.solvers.backends import Answer, Solver
from cvxagg.solvers.cones import ConeProgram


@dataclass(frozen=True)
class Scaled:
    """`program` is in u = x / columns, with its rows divided by `rows` and its objective by `objective`."""

    program: ConeProgram
    columns: Array
    rows: Array
    objective: float

    def solve(self, solver: Solver, accuracy: float, *, conservative: bool = False) -> Answer:
        """The answer, back in the original units."""
        out = solver.run(self.program, accuracy, conservative=conservative)
        return replace(out, x=out.x * self.columns, s=out.s * self.rows, z=out.z * self.objective / self.rows)


def _column_of_entry(matrix: sp.csc_array) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[1]), np.diff(matrix.indptr))


def _with_data(matrix: sp.csc_array, data: Array) -> sp.csc_array:
    return sp.csc_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def sizes(program: ConeProgram, leading: Array) -> tuple[Array, Array]:
    """A typical size for every variable and every row, given those of the leading variables.

    A row is as large as its largest term, and the rows of one cone share a size. An auxiliary variable is
    as large as it must be to balance the rows that it is in.
    """
    A, cones = program.A, program.cones
    entries, owner = np.abs(A.data), _column_of_entry(A)
    lengths = cones.lengths

    def row_sizes() -> Array:
        rows = np.abs(program.b)
        np.maximum.at(rows, A.indices, entries * columns[owner])
        if lengths:
            curved = rows[program.linear_rows :]
            curved[:] = np.repeat(np.maximum.reduceat(curved, np.cumsum([0, *lengths[:-1]])), lengths)
        return rows

    columns = np.concatenate([leading, np.zeros(A.shape[1] - len(leading))])
    for _ in range(3):
        unknown = (columns == 0)[owner] & (entries > 0)
        if not unknown.any():
            break
        needed = np.full(len(columns), np.inf)
        balance = row_sizes()[A.indices[unknown]] / entries[unknown]
        np.minimum.at(needed, owner[unknown], np.where(balance > 0, balance, np.inf))
        columns = np.where(needed < np.inf, needed, columns)
    columns[columns == 0] = 1
    rows = row_sizes()
    rows[rows == 0] = 1
    return columns, rows


def scale(program: ConeProgram, leading: Array, objective: float | None = None) -> Scaled:
    """Rescale `program`. Unless it is given, the objective's size is that of its largest term."""
    columns, rows = sizes(program, leading)
    A, P, c = program.A, program.P, program.c * columns
    curvature = np.zeros(0) if P is None else P.data * columns[P.indices] * columns[_column_of_entry(P)]
    objective = objective or max(np.abs(c).max(), np.abs(curvature).max(initial=0)) or 1.0
    scaled = ConeProgram(
        None if P is None else _with_data(P, curvature / objective),
        c / objective,
        _with_data(A, A.data * columns[_column_of_entry(A)] / rows[A.indices]),
        program.b / rows,
        program.cones,
    )
    return Scaled(scaled, columns, rows, objective)
