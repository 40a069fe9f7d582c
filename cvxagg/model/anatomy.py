"""A model explains itself: its mathematics, the curvature of each part, and the cones that it becomes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cvxagg.lazy import cp
from cvxagg.solvers.cones import CVXPY_LOCK, ConeProgram, compile_problem
from cvxagg.tables import Table

if TYPE_CHECKING:
    from cvxagg.model.model import Model


@dataclass(frozen=True, repr=False)
class Anatomy:
    """What `Model.describe` returns.

    Attributes
    ----------
    parts : Table
        One row's loss, the penalty and each constraint, atom by atom, with the curvature that cvxpy infers.
    cones : Table
        The cones that a solver is handed on the conic route, and at each step of the newton route.
    """

    parts: Table
    cones: Table

    def __repr__(self) -> str:
        return f"{self.parts}\n\n{self.cones}"

    def _repr_html_(self) -> str:
        return self.parts._repr_html_() + self.cones._repr_html_()


def mathematics(model: Model) -> str:
    """The problem in LaTeX. Only formulas that classes declare go in, never users' names."""
    data, parts = model.data, model.constraint.parts()
    column = r"g(F_{ij})" if data.scale == "mean" else "F_{ij}"
    theta = rf"\textstyle\sum_{{j=1}}^{{{model.shape[1]}}} w_j {column}"
    theta += " + c" * model.intercept + " + o_i" * (data.rows.offset is not None)
    mean = (
        rf"\frac{{1}}{{{model.shape[0]}}} \sum_i" if data.rows.weight is None else r"\frac{1}{n} \sum_i s_i"
    )
    loss = rf"{mean} \ell(\theta_i, y_i)"
    if data.population is not None:
        loss = rf"P\,b(\theta) - {mean} \big(y_i \theta_i - b^*(y_i)\big)"
    lines = [
        rf"\text{{minimise}} \quad & {loss}" + r" + \pi(w)" * (model.penalty is not None),
        r"\text{subject to} \quad & "
        + r", \;\; ".join(getattr(part, "latex", None) or r"w \in \Lambda" for part in parts),
        rf"\text{{where}} \quad & \theta_i = {theta}",
    ]
    if model.family.latex:
        lines.append(rf"& \ell(\theta, y) = {model.family.latex}")
    return r"$$\begin{aligned}" + r" \\ ".join(lines) + r"\end{aligned}$$"


def _atoms(expression: Any, depth: int = 0) -> Iterator[tuple[str, str, str]]:
    text = " ".join(str(expression).split())
    shown = "· " * depth + (text if len(text) <= 70 else text[:69] + "…")
    yield shown, expression.curvature.lower(), expression.sign.lower()
    if not expression.is_affine():
        for argument in expression.args:
            if not argument.is_constant():
                yield from _atoms(argument, depth + 1)


def _cone_sizes(program: ConeProgram) -> dict[str, int]:
    cones = program.cones
    sizes = {
        "variables": len(program.c),
        "zero cone rows": cones.zero,
        "non-negative cone rows": cones.nonnegative,
    }
    sizes |= {f"second-order cones of size {k}": count for k, count in Counter(cones.second_order).items()}
    sizes |= {f"semidefinite cones of side {k}": count for k, count in Counter(cones.semidefinite).items()}
    sizes |= {
        "exponential cones": cones.exponential,
        "power cones": len(cones.power),
    }
    return sizes | {"entries of the constraint matrix": program.A.nnz}


def describe(model: Model) -> Anatomy:
    program = model.program
    row = program.rows.sample(1).take(slice(0, 1))
    with CVXPY_LOCK:
        problem, w = model.to_cvxpy()
        theta = cp.Variable(row.F.shape[:-1], name="theta")
        expressions = [("loss of one row", model.family.expression(theta, row.y))]
        constraints, penalty = program.region.in_cvxpy(w)
        expressions += [] if model.penalty is None else [("penalty", penalty)]
        for number, item in enumerate(constraints):
            relation = {cp.constraints.Inequality: " (≤ 0)", cp.constraints.Equality: " (= 0)"}.get(
                type(item)
            )
            sides = [item.expr] if relation else item.args
            expressions += [(f"constraint {number}{relation or ''}", side) for side in sides]
        rows = [
            [name if not line else "", *atom]
            for name, expression in expressions
            for line, atom in enumerate(_atoms(expression))
        ]
        whole = _cone_sizes(compile_problem(problem, [w]))
    step = _cone_sizes(program.region.form)
    counts = [[kind, count, step.get(kind, 0)] for kind, count in whole.items() if count]
    return Anatomy(
        Table(repr(model), ["part", "expression", "curvature", "sign"], rows),
        Table("What a solver is handed", ["size", "conic route", "a newton step"], counts),
    )
