"""The routes minimise the intercept out. Where a set or a penalty involves it, it becomes a column."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cvxagg.geometry.context import with_ones
from cvxagg.routes.certificate import Solution
from cvxagg.routes.outcome import Kind, Trace
from cvxagg.routes.program import Program
from cvxagg.routes.working_set import Warm


class _Splitting(Trace):
    """Records the last weight of each point as its intercept."""

    def add(self, kind: Kind, note: str, point: Any = None, predicted: float | None = None) -> None:
        if point is not None:
            w = np.zeros(self.size + 1)
            w[self.columns] = point.w
            point = replace(point, w=w[:-1], intercept=float(w[-1]))
        Trace.add(replace(self, columns=slice(None)), kind, note, point, predicted)


def as_column(program: Program) -> Program:
    """The same problem with no intercept, and with a last column of ones."""
    region = program.region.lifted
    assert region is not None and region.context.table is not None
    rows = region.context.table.rows
    if program.rows is not program.region.context.table.rows:  # type: ignore[union-attr]
        rows = replace(ready := program.rows.ready(), F=with_ones(ready.F))
    return replace(
        program,
        rows=rows,
        region=region,
        intercept=False,
        scales=np.append(program.scales, 1.0),
        names=None if program.names is None else (*program.names, "(intercept)"),
        linear=None if program.linear is None else np.append(program.linear, 0.0),
    )


def solve_as_column(
    program: Program, solve: Callable[..., Solution], trace: Trace, warm: Warm | None
) -> Solution:
    """The solution in the program's own terms. To its multipliers the intercept is an auxiliary variable."""
    start = warm and Warm(np.append(warm.w, warm.intercept), 0.0)
    solution = solve(as_column(program), _Splitting(**vars(trace)), warm=start)
    point, dual = solution.point, solution.certificate.dual
    point = replace(point, w=point.w[:-1], intercept=float(point.w[-1]))
    dual = dual and replace(dual, gradient=dual.gradient[:-1], terms=dual.terms[:-1])
    certificate = replace(solution.certificate, dual=dual)
    return replace(
        solution, point=point, certificate=certificate, gradient=solution.gradient[:-1], hessian=None
    )
