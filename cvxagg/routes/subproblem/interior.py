"""Steps for a stack of fits over any set: Mehrotra's primal-dual interior-point method.

It is that of Nocedal and Wright, *Numerical Optimization*, section 19.2, on inequalities c(v) − s = 0 with
slacks s and multipliers z. Each step takes a fresh model of the loss. The fits lie along the last axis.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxagg.inputs import Array
from cvxagg.routes.program import Program
from cvxagg.routes.settings import ROUNDING
from cvxagg.routes.subproblem.base import Multipliers
from cvxagg.routes.subproblem.stacked import cholesky, substitute
from cvxagg.solvers.cones import ConeProgram
from cvxagg.solvers.inequalities import Inequalities, inequalities
from cvxagg.solvers.scaling import scale

MOST_VARIABLES = 90  # With more, the dense factorisations cost more than a solver's sparse ones.
_MOST_ROWS = 1_000  # Of the set, beyond which a single fit does better by generating them.
_TO_BOUNDARY = 0.99  # The share of the way to the boundary that a step may go.
_LAG = (
    0.1  # The barrier stays above this share of the other errors, or the iterates would jam at the boundary.
)
_TO_APEX = 0.95  # The same for a cone's own scale, near which its inequality curves sharply.
_FIRST_BARRIER = 0.05  # As a share of the gradient. The centre is a fair guess, so a light one saves a step.


def central_path(program: Program) -> CentralPath | None:
    """None if the set does not suit."""
    region = program.region
    if region.oracle or region.implicit_penalty or region.lazy_rows or not program.scales.all():
        return None
    if len((form := region.form).c) > MOST_VARIABLES or len(form.b) > _MOST_ROWS:
        return None
    own = region.reach if region.reach < np.inf else np.abs(form.b).max(initial=0)
    scaled = scale(form, np.full(region.size, own) if own else program.units)
    shape = inequalities(scaled, program.units)
    return None if shape is None else CentralPath(form, shape, scaled.columns, region.size)


@dataclass
class CentralPath:
    """The set, and the state of the fits that are under way."""

    form: ConeProgram
    shape: Inequalities
    sizes: Array
    size: int  # The number of weights, which are the first variables.

    def start(self, gradient: Array, least: Array) -> None:
        """Begin at the set's centre, where the losses have these gradients."""
        shape, count = self.shape, len(gradient)
        self.v = np.zeros((shape.basis.shape[1], count))
        self.s = np.concatenate([np.tile(value, count) for value, _, _ in shape.expand(shape.b)])
        steepness = np.abs(shape.basis.T @ self._slopes(gradient, self.v)).sum(axis=0)
        self.z = (_FIRST_BARRIER * steepness / len(self.s) + least) / self.s

    def keep(self, kept: np.ndarray) -> None:
        self.v, self.s, self.z = (part.take(kept, 1) for part in (self.v, self.s, self.z))

    def _slopes(self, gradient: Array, v: Array) -> Array:
        """The gradient of the loss and the penalty, in all the variables."""
        form, shape = self.form, self.shape
        slopes = np.tile(form.c[:, None], len(gradient))
        slopes[: self.size] += gradient.T
        return slopes if form.P is None else slopes + form.P @ (shape.origin[:, None] + shape.basis @ v)

    def propose(self, hessian: Array, gradient: Array, wanted: Array) -> tuple[Array, Array]:
        """The full step in the weights, and which fits are feasible and within `wanted` of the optimum."""
        shape, s, z, count = self.shape, self.s, self.z, len(gradient)
        u, weights = shape.b - shape.A @ self.v, shape.basis[: self.size]
        parts = shape.expand(u)
        normals = np.concatenate([normal.reshape(-1, count) for _, normal, _ in parts])
        missed = np.concatenate([value for value, _, _ in parts]) - s
        matrix, used = shape.curvature(parts, z, s), np.flatnonzero(weights.any(axis=0))[-1] + 1
        half = (weights[:, :used].T @ hessian.T.reshape(self.size, -1)).reshape(used, self.size, count)
        matrix[:used, :used] += weights[:, :used].T @ half
        if self.form.P is not None:
            matrix += (shape.basis.T @ (self.form.P @ shape.basis))[:, :, None]
        np.einsum("iik->ik", matrix)[:] *= (
            1 + ROUNDING
        )  # A direction that nothing holds may round below zero.
        factor, slopes = cholesky(matrix), shape.basis.T @ self._slopes(gradient, self.v)

        def pull(prices: Array) -> Array:
            return slopes + shape.transposes[0] @ (normals * (shape.transposes[1] @ prices))

        def direction(aim: Any) -> tuple[Array, Array, Array, Array]:
            """Newton's step toward s·z = aim."""
            dv = -substitute(factor, pull((aim - z * missed) / s))
            du = -(shape.A @ dv)
            ds = missed + shape.owners @ (normals * du)
            return dv, du, ds, (aim - z * ds) / s - z

        dv, _, ds, dz = direction(0.0)
        gap, length = np.sum(s * z, axis=0), _longest(np.maximum(-ds / s, -dz / z))
        error = gap + np.sum(z * np.abs(missed), axis=0) + np.abs(np.sum(pull(z) * dv, axis=0))
        shrink = np.sum((s + length * ds) * (z + length * dz), axis=0) / gap
        aim = np.max([shrink**3 * gap, _LAG * (error - gap), _LAG * wanted], axis=0) / len(s)
        near = (error <= wanted) & (missed + s > 0).all(axis=0)
        # A step that only recentres leaves the multipliers well inside their cones.
        self.step = dv, du, ds, dz = direction(np.where(near, gap / len(s), aim - length * ds * dz))
        self.room = _longest(
            np.concatenate(
                [-ds / s / _TO_BOUNDARY, -dz / z / _TO_BOUNDARY, -(du / u)[shape.positive] / _TO_APEX]
            )
        )
        self.system = parts, normals, factor, hessian, gradient
        return (weights @ dv).T, near

    def advance(self, most: Array) -> Array:
        """Take as much of the step as stays inside, up to the share `most`, and return that share."""
        (dv, _, ds, dz), length = self.step, np.minimum(self.room, most)
        self.v, self.s, self.z = self.v + length * dv, self.s + length * ds, self.z + length * dz
        return length

    def weights(self) -> Array:
        return (self.shape.origin[: self.size, None] + self.shape.basis[: self.size] @ self.v).T

    def multipliers(self, kept: np.ndarray) -> tuple[Array, Multipliers]:
        """For some fits: the full step in the weights, and the multipliers that make its end stationary."""
        shape, form, (parts, *rest) = self.shape, self.form, self.system
        normals, factor, hessian, gradient = (
            part.take(kept, -1) for part in (*rest[:2], rest[2].T, rest[3].T)
        )
        v, s, z, dv, du, _, dz = (part.take(kept, 1) for part in (self.v, self.s, self.z, *self.step))
        bends = [np.take(bend, kept, -1) if np.ndim(bend) else None for _, _, bend in parts]
        ends = np.cumsum([count * size for _, count, size in shape.kinds])[:-1]

        def change(du: Array, dz: Array) -> Array:
            """In the rows' multipliers z·∇c, to first order."""
            turns = [
                0 * rows
                if bend is None
                else np.einsum("cijk,cjk->cik", bend, rows.reshape(*bend.shape[::2], -1))
                for bend, rows in zip(bends, np.split(du, ends), strict=True)
            ]
            turn = np.concatenate([rows.reshape(-1, len(kept)) for rows in turns])
            return normals * (shape.transposes[1] @ dz) - turn * (shape.transposes[1] @ z)

        def slopes(dv: Array) -> Array:
            moved = gradient + np.einsum("ijk,jk->ik", hessian, shape.basis[: self.size] @ dv)
            return self._slopes(moved.T, v + dv)

        prices = change(du, z + dz)
        # One round of iterative refinement, since the system is ill-conditioned by now.
        more = -substitute(factor, shape.basis.T @ slopes(dv) + shape.transposes[0] @ prices)
        du, dv = -(shape.A @ more), dv + more
        prices += change(du, -z / s * (shape.owners @ (normals * du)))
        prices = shape.to_cones @ prices
        prices[: form.cones.zero] = shape.to_equalities @ (slopes(dv) + form.A.T @ prices)
        x = shape.origin[:, None] + shape.basis @ (v + dv)
        return (shape.basis[: self.size] @ dv).T, Multipliers(x.T, prices.T, form, self.sizes)


def _longest(rates: Array) -> Array:
    return 1 / np.maximum(rates.max(axis=0), 1)
