"""The Fenchel dual. With a variable u for each row, and g = Fᵀu/n, it is

    maximise  −mean ℓ*(u) + mean(u·offset) + min over the set of (g·w + π(w)),

where u must have mean zero if there is an intercept. Both −ℓ*(u) = min over θ of ℓ(θ) − uθ and the last term
are minima of cone programs whose costs are linear in u. Conic duality turns each into a maximum, so any loss
and set that cvxpy can state has a dual that cvxpy can state.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxagg.lazy import cp
from cvxagg.routes.intercept import as_column
from cvxagg.routes.program import Program
from cvxagg.routes.textbook import _all_rows
from cvxagg.solvers.cones import CVXPY_LOCK, ConeProgram, Cones, compile_problem, in_cones


def dual_problem(program: Program) -> tuple[cp.Problem, cp.Variable]:
    program = as_column(program) if program.region.lifted else program
    rows, size = _all_rows(program), program.region.size
    weight = program.rows.weight
    weight = np.ones(len(rows.y)) if weight is None else np.asarray(weight)
    with CVXPY_LOCK:
        u = cp.Variable((len(weight), *rows.F.shape[1:-1]), name="u")
        # The classes of a vector θ are listed one after another, which is cvxpy's order.
        shares = np.tile(weight[weight > 0] / program.total, u.size // len(weight))
        slopes = cp.multiply(shares, cp.vec(u if weight.all() else u[weight > 0], order="F"))
        theta = cp.Variable(rows.F.shape[:-1])
        losses = weight[weight > 0] / program.total @ program.loss.expression(theta, rows.y)
        value, constraints = conic_dual(
            compile_problem(cp.Problem(cp.Minimize(losses)), [theta]), -slopes, len(shares)
        )
        gradient = (rows.F if rows.F.ndim == 2 else rows.F.reshape(-1, size, order="F")).T @ slopes
        gradient = gradient if program.linear is None else gradient + program.linear
        least, more = conic_dual(program.region.form, gradient)
        if rows.offset is not None:
            value += np.ravel(rows.offset, order="F") @ slopes
        more += [cp.sum(slopes) == 0] if program.intercept else []
        more += [] if weight.all() else [u[weight == 0] == 0]
        return cp.Problem(cp.Maximize(value + least + program.constant), constraints + more), u


def conic_dual(
    form: ConeProgram, cost: cp.Expression, stress: float = 1.0
) -> tuple[Any, list[cp.Constraint]]:
    """The dual objective and constraints of `form`, with `cost` added to that of its first variables.

    That is: maximise −½xᵀPx − b·z subject to Px + c + Aᵀz = 0, with z in the dual cone.
    The constraints are multiplied by `stress`. A mean's multipliers are of order 1/n, and without that a
    solver's absolute tolerance would allow each of the n rows the whole error.
    """
    value: Any = cp.Constant(form.constant)
    gradient, constraints = form.c + sp.eye_array(len(form.c), cost.size, format="csc") @ cost, []
    if len(form.b):
        z = cp.Variable(len(form.b))
        value, gradient = value - form.b @ z, gradient + form.A.T @ z
        if len(form.b) > form.cones.zero:
            constraints = in_cones(stress * to_primal_cone(form.cones) @ z, replace(form.cones, zero=0))
    if form.P is not None and len(curved := np.flatnonzero(form.P.diagonal())):
        x, P = cp.Variable(len(curved)), form.P[:, curved]
        value, gradient = value - cp.quad_form(x, P[curved], assume_PSD=True) / 2, gradient + P @ x
    return value, [*constraints, stress * gradient == 0]


def to_primal_cone(cones: Cones) -> sp.csr_array:
    """The matrix T for which z is in the dual cone just when Tz is in the cone, less its zero rows.

    The exponential and power cones are linear images of their duals. The others are their own.
    """
    own = cones.nonnegative + sum(cones.lengths) - 3 * (cones.exponential + len(cones.power))
    blocks = [
        sp.eye_array(own, own + cones.zero, k=cones.zero),
        sp.kron(sp.eye_array(cones.exponential), np.array([[1, -1, 0], [-1, 0, 0], [0, 0, 1]])),
        sp.diags_array(np.ravel([(1 / p, 1 / (1 - p), 1) for p in cones.power])),
    ]
    return sp.csr_array(sp.block_diag(blocks))
