"""Fit a piecewise-linear loss. Smooth fits come near the optimum, and a small linear program lands on it.

Only the rows near a kink need be in that program. The others are linear there, so they are pooled into two
rows, as in Portnoy and Koenker, *The Gaussian hare and the Laplacian tortoise* (1997). Whatever was guessed
on the way, the certificate is taken over all the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxagg.inputs import Array
from cvxagg.lazy import cp
from cvxagg.losses.base import Pieces, SmoothLoss
from cvxagg.routes import settings
from cvxagg.routes.certificate import DualPoint, Solution, certify, given_dual
from cvxagg.routes.existence import Existence
from cvxagg.routes.hessian import Hessian, Quadratic
from cvxagg.routes.newton import Newton
from cvxagg.routes.outcome import SolverFailure, Status, Trace
from cvxagg.routes.program import Point, Program
from cvxagg.routes.smooth import solve_smooth
from cvxagg.routes.start import first_point
from cvxagg.routes.subproblem import subproblem_solvers
from cvxagg.routes.subproblem.base import Multipliers
from cvxagg.routes.subproblem.conic import ConicSubproblem
from cvxagg.routes.working_set import Warm, location, solve_by_columns, worthwhile
from cvxagg.rows.blocks import Rows
from cvxagg.rows.passes import Location, Order, dense
from cvxagg.solvers.barriers import Barrier


@dataclass(frozen=True)
class _Smoothed(SmoothLoss):
    """Each kink max(x, 0) becomes (x + √(x² + width²))/2. A row's y is its place in `pieces`."""

    pieces: Pieces
    width: float

    def expression(self, theta: cp.Expression, y: Array) -> cp.Expression:
        raise NotImplementedError("only Newton's method sees a smoothed loss")

    def value(self, theta: Array, y: Array) -> Array:
        own = self.pieces.take(y)
        x = theta - own.kinks
        return (
            own.level + own.first * x[0] + (own.rises * (x + np.sqrt(x * x + self.width**2))).sum(axis=0) / 2
        )

    def derivatives(self, theta: Array, y: Array) -> tuple[Array, Array]:
        own = self.pieces.take(y)
        x = theta - own.kinks
        squares = x * x + self.width**2
        share = own.rises / (2 * np.sqrt(squares))
        return own.first + (own.rises / 2 + share * x).sum(axis=0), (share / squares).sum(
            axis=0
        ) * self.width**2

    def guess(self, y: Array, average: float, centre: float) -> Array:
        return self.pieces.take(y).kinks[0]


def _smoothed(program: Program, rows: Rows, pieces: Pieces, width: float) -> Program:
    places: Any = np.arange(len(rows.y))
    return replace(program, rows=replace(rows, y=places), loss=_Smoothed(pieces, width))


def solve_kinked(program: Program, tol: float, trace: Trace, warm: Warm | None) -> Solution:
    """The optimum, or a failed fit."""
    if not isinstance(program.rows, Rows):
        program = replace(program, rows=program.rows.ready())
    found: Solution | Warm | None = warm
    if worthwhile(program):
        if program.region.structure is not None and program.region.coercive:
            found = _by_smoothing(program, tol, trace, warm)
        if not isinstance(found, Solution):
            found = solve_by_columns(program, partial(_by_linear_program, tol / 2), tol, trace, found)
    if not isinstance(found, Solution):
        found = _by_linear_program(tol, program, trace, location(found))
    return replace(found, route="conic")


def _by_smoothing(program: Program, tol: float, trace: Trace, warm: Warm | None) -> Solution | Warm | None:
    """Ever closer smooth fits find the columns faster than a solver. Their slopes are a dual point too."""
    pieces, best = program.loss.pieces(program.rows.y), np.inf
    for width in settings.SMOOTHING_WIDTHS:
        soft = _smoothed(program, program.rows, pieces, width * program.unit)
        fit = solve_smooth(soft, None, max(tol / 3, width / 100), trace.silent(), warm)
        if not fit.solved or (dual := fit.certificate.dual) is None:
            break
        warm, used = Warm(fit.point.w, fit.point.intercept, dual.gradient), np.flatnonzero(fit.point.w)
        part = replace(program, rows=program.rows.columns(used), scales=program.scales[used])
        point = replace(part.evaluate(warm.w[used], warm.intercept, Order.VALUE, fit.point.penalty), w=warm.w)
        theta = replace(part.rows, weight=None).ready().theta(warm.w[used], warm.intercept)
        u = np.nan_to_num(dual.slopes(soft, fit.point) / part.rows.weigh(np.ones(len(theta))))
        first = part.rows.weigh(
            program.loss.fenchel_young(theta, part.rows.y, np.clip(u, pieces.first, pieces.last))
        ).sum()
        certificate = certify(program, point, [replace(dual, fenchel_young=first / program.total)], tol)
        trace.add("start", f"from the loss smoothed over {width:g}", point)
        if certificate.status is Status.SOLVED:
            return Solution(point, certificate, dual.gradient, fit.solver)
        if certificate.gap > best:
            break
        best = certificate.gap
    return warm


def _pooled(rows: Rows, pieces: Pieces, theta: Array, near: np.ndarray) -> tuple[Rows, Pieces, Array]:
    """The `near` rows, and then the mean of those on a rising piece and of those on a falling one.

    It also gives the slope of each row that was pooled. A mean row stops falling where the mean kink is.
    """
    slopes = pieces.first + (pieces.rises * (theta > pieces.kinks)).sum(axis=0)
    slopes[near], kept, own = 0, rows.take(near), pieces.take(near)
    shares = rows.weigh(np.maximum(np.array([slopes, -slopes]), 0).T).T
    totals = np.maximum(shares.sum(axis=1), settings.TINY)
    kinks = np.where(slopes > 0, pieces.kinks[0], pieces.kinks[-1])
    F = np.array([rows.transpose_times(share) for share in shares]) / totals[:, None]
    F = sp.vstack([kept.F, F], format="csc") if rows.sparse else np.vstack([kept.F, F])
    offset = None if rows.offset is None else np.append(rows.offset[near], shares @ rows.offset / totals)
    weight, count = np.append(kept.weigh(np.ones(len(near))), totals), len(own.kinks)
    added = np.tile(shares @ kinks / totals, (count, 1)), np.outer(np.arange(count) == 0, [1, 1])
    own = Pieces(
        np.hstack([own.kinks, added[0]]), np.hstack([own.rises, added[1]]), np.append(own.first, [0, -1])
    )
    return Rows(F, np.zeros(len(weight)), weight, offset), own, slopes


def _nearest(pieces: Pieces, theta: Array, count: int) -> tuple[np.ndarray, float]:
    """The `count` rows that are nearest to a kink, and how far the last of them is."""
    distance = np.abs(theta - pieces.kinks).min(axis=0)
    if count >= len(distance):
        return np.arange(len(distance)), float(distance.max())
    limit = np.partition(distance, count)[count]
    return np.flatnonzero(distance <= limit), float(limit)


def _approach(
    program: Program, pieces: Pieces, enough: int, trace: Trace, warm: Location | None
) -> Location | None:
    """Smooth fits to ever fewer rows: first a sample, and then those near a kink, with the others pooled."""
    rows, count = program.rows, max(len(program.rows.y) // settings.THINNING, 2 * enough)
    every = slice(None, None, max(len(rows.y) // count, 1))
    sample = rows.take(every)
    total = program.total * sample.weigh(np.ones(len(sample.y))).sum() / program.weight
    soft = _smoothed(replace(program, total=total), sample, pieces.take(every), program.unit / 4)
    while True:
        solvers = subproblem_solvers(soft)
        newton = Newton(soft, solvers, trace.silent(), *first_point(soft, solvers, trace.silent(), warm)[:2])
        # A fit need be no closer than its smoothing, and the next one is five times as close.
        if not newton.approach((soft.loss.width / program.unit) ** 2 / 25) and warm is not None:
            return warm
        warm = newton.point.w, newton.point.intercept
        if count < enough:
            trace.add("start", "from fits to smoothed losses")
            return warm
        near, distance = _nearest(pieces, theta := rows.theta(*warm), count)
        soft = _smoothed(
            program,
            *_pooled(rows, pieces, theta, near)[:2],
            max(distance, settings.FEASIBLE * program.unit) / 4,
        )
        count //= settings.THINNING // 2


def _by_linear_program(
    tol: float, program: Program, trace: Trace, warm: Location | None, rough: bool = False
) -> Solution:
    used = slice(None) if program.rows.weight is None else program.rows.weight > 0
    n, program = len(program.rows.y), replace(program, rows=program.rows.ready())
    rows, pieces, structure = program.rows, program.loss.pieces(program.rows.y), program.region.structure
    count = settings.KINKS_PER_WEIGHT * program.region.size + int(np.sqrt(len(rows.y)))
    if len(rows.y) > max(4 * count, settings.FEWEST_POOLED):
        warm = _approach(program, pieces, count, trace, warm)
    else:
        count = len(rows.y)
    (w, intercept), near, solution = warm or (np.zeros(program.region.size), 0.0), np.arange(0), None
    theta = rows.theta(w, intercept)
    while solution is None or not (solution.solved or trace.interruption()):
        near = np.union1d(near, _nearest(pieces, theta, count)[0])
        few, own, u = (
            _pooled(rows, pieces, theta, near) if len(near) < len(theta) else (rows, pieces, 0 * theta)
        )
        try:
            found, slopes, multipliers = _linear_program(program, few, own, w)
        except SolverFailure:
            if len(near) == len(theta):
                Existence(program).decide(program.evaluate(w, intercept, Order.VALUE), None)
                raise
            count *= 2
            continue
        u[near], outside = slopes[: len(near)], multipliers is None
        if structure is not None:
            found, outside = (structure.prox(found[0], 0.0)[0], found[1]), False
        point = program.evaluate(*found, Order.VALUE, outside=outside)
        dual = given_dual(program, point, u, multipliers)
        certificate = certify(program, point, _duals(program, point, dual), tol, final=True)
        solution = Solution(point, certificate, dual.gradient, "CLARABEL")
        note = f", with all but {len(near):,} rows pooled" * (len(near) < len(theta))
        trace.add("solve", f"a linear program{note}", point)
        # Rows that crossed a kink join those near one, unless so many did that the point is no guide.
        crossed = np.flatnonzero(((rows.theta(*found) > pieces.kinks) != (theta > pieces.kinks)).any(axis=0))
        near, count = np.union1d(near, crossed) if len(crossed) <= count else near, 2 * count
        if few is rows:
            break
    if (
        best := solution.certificate.dual
    ) is not None and not best.is_zero:  # A working set wants a slope for the idle rows too.
        given = np.zeros(n)
        given[used] = best.given
        solution = replace(
            solution, certificate=replace(solution.certificate, dual=replace(best, given=given))
        )
    if solution.certificate.status is not Status.UNPROVEN:
        return solution
    return solution.failed(
        Status.USER_LIMIT if trace.interruption() else Status.STALLED, trace.interruption()
    )


def _duals(program: Program, point: Point, dual: DualPoint) -> Iterator[DualPoint]:
    """The program's dual point; the same with a structure's own multipliers; and zero, for exact fits."""
    yield dual
    yield replace(dual, multipliers=None)
    yield given_dual(program, point, np.zeros(len(program.rows.y)), None)


def _linear_program(
    program: Program, rows: Rows, pieces: Pieces, w: Array
) -> tuple[Location, Array, Multipliers | None]:
    """The optimum for these rows, each row's slope there, and the set's multipliers if they were polished.

    Each kink gets a variable t ≥ θ − kink, t ≥ 0. The multiplier of the first is that kink's share of the
    slope.
    """
    region, size, (kinks, n) = program.region, len(w), pieces.kinks.shape
    weight, own = (
        rows.weigh(np.ones(n)) / program.total,
        region.relaxed_form.with_short_cones(settings.LONGEST_CONE),
    )
    # With an intercept, centred columns leave the optimum as it is, and take any common level out of the
    # solver's way.
    means = weight @ rows.F / weight.sum() if program.intercept and not rows.sparse else np.zeros(size)
    F, level = rows.F if rows.sparse else rows.F - means, np.ones((n, int(program.intercept)))
    shift = program.centre * program.intercept + (0 if rows.offset is None else rows.offset)
    costs = np.append(weight * pieces.first @ level, weight * pieces.rises)
    theta = sp.hstack([sp.csr_array(F), sp.csr_array((n, len(own.c) - size)), sp.csr_array(level)])
    identity = sp.eye_array(kinks * n)
    normals = sp.block_array([[sp.vstack([theta] * kinks), -identity], [None, -identity]])
    form = own.with_variables(len(own.c), costs).with_rows(
        normals, np.append(pieces.kinks - shift, np.zeros(kinks * n))
    )
    metric = (
        dense(F) * np.sqrt(weight * program.null)[:, None] / program.unit
        if size <= settings.LARGEST_WHITENED
        else None
    )
    gradient, flat = (
        weight * pieces.first @ F,
        Hessian(None, np.zeros((0, size)), np.sqrt(program.null) / program.units),
    )
    noise = settings.ROUNDING * program.scales * (weight @ np.abs(pieces.first))
    solver = ConicSubproblem(region, program.units, program.null, form=form, metric=metric)
    step = solver.solve(Quadratic(gradient, flat, noise), w, 0.0)
    if step.multipliers is None or step.correct is None or step.x is None:
        raise SolverFailure("Clarabel's answer to the linear program could not be polished")
    found: Any = step.correct(step.multipliers, gradient, noise)[1]
    found = found if Barrier(found.form.cones).holds(found.z) else step.multipliers
    intercept = step.x[len(own.c)] + program.centre - means @ step.w if program.intercept else 0.0
    mine = own.linear_rows + np.arange(2 * kinks * n)
    slopes = pieces.first + found.z[mine[: kinks * n]].reshape(kinks, n).sum(axis=0) / weight
    others, rest = np.delete(np.arange(len(found.z)), mine), found.form.columns(np.arange(len(own.c)))
    rest = replace(
        rest,
        A=rest.A[others],
        b=rest.b[others],
        cones=replace(rest.cones, nonnegative=rest.cones.nonnegative - len(mine)),
    )
    multipliers = Multipliers(found.x[: len(own.c)], found.z[others], rest, found.sizes[: len(own.c)])
    return (step.w, float(intercept)), np.clip(slopes, pieces.first, pieces.last), multipliers
