"""Sets made from other sets: ``A + B``, ``0.5 * A``, ``matrix @ A`` and ``Hull(points)``."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxagg.geometry.base import ConvexSet, Intersection, as_set, checked_constraints
from cvxagg.geometry.context import Context
from cvxagg.inputs import Array, as_floats, column_names, refuse_non_finite, select
from cvxagg.lazy import cp
from cvxagg.solvers.cones import compile_problem, in_cones


def _bracketed(part: ConvexSet) -> str:
    return f"({part!r})" if isinstance(part, Intersection | Sum) else repr(part)


@dataclass(repr=False)
class Sum(ConvexSet):
    """``left + right``, the Minkowski sum {u + v : u in left, v in right}."""

    left: ConvexSet
    right: ConvexSet

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        u, v = cp.Variable(w.size), cp.Variable(w.size)
        return [w == u + v, *self.left(u), *self.right(v)]

    def __repr__(self) -> str:
        return f"{_bracketed(self.left)} + {_bracketed(self.right)}"


@dataclass(repr=False)
class Multiple(ConvexSet):
    """``factor * inner``."""

    factor: float
    inner: ConvexSet

    def __post_init__(self) -> None:
        if not isinstance(self.factor, Real) or not np.isfinite(self.factor):
            raise ValueError(f"a set's factor must be a finite number, not {self.factor!r}: a matrix takes @")

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        return self.inner(w / self.factor) if self.factor else [w == 0]

    def __repr__(self) -> str:
        return f"{self.factor:g} * {_bracketed(self.inner)}"


@dataclass(repr=False)
class Image(ConvexSet):
    """``matrix @ inner``, which is {matrix·u : u in inner}."""

    matrix: Any
    inner: ConvexSet

    def __post_init__(self) -> None:
        if not sp.issparse(self.matrix):
            self.matrix = as_floats(self.matrix, "matrix")
            if self.matrix.ndim != 2:
                raise ValueError(f"matrix @ set needs a matrix, not an array of shape {self.matrix.shape}")
            refuse_non_finite(self.matrix, "matrix")

    def _bound(self, context: Context) -> Image:
        twin = super()._bound(context)
        twin.inner = self.inner._bound(Context())  # Its entries are not the columns' weights.
        return twin

    def _matrix(self, size: int) -> Any:
        if self.matrix.shape[0] != size:
            raise ValueError(
                f"matrix must have {size} rows, one per weight, but has shape {self.matrix.shape}"
            )
        return self.matrix

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        u = cp.Variable(self.matrix.shape[1])
        return [w == self._matrix(w.size) @ u, *self.inner(u)]

    def __repr__(self) -> str:
        return f"({'×'.join(map(str, self.matrix.shape))} matrix) @ {_bracketed(self.inner)}"


@dataclass(repr=False)
class Hull(ConvexSet):
    """The convex hull of some points, or the closed convex hull of some sets.

    Parameters
    ----------
    points : array of shape (count, M), or list of sets
        A row for each point. A data frame is read by its columns' names.
    """

    points: Any

    def __post_init__(self) -> None:
        if isinstance(self.points, list | tuple) and any(map(callable, self.points)):
            self.points = [as_set(part) if callable(part) else Hull([part]) for part in self.points]
            return
        table = as_floats(self.points, "points")
        if table.ndim != 2 or not table.size:
            raise ValueError(f"points must be a table with a point in each row, not of shape {table.shape}")
        refuse_non_finite(table, "points")

    def _table(self, size: int) -> Array:
        names, points = self._context.names, self.points
        if names and set(column_names(points) or ()) == set(names[:size]):
            points = select(points, names[:size], "points")
        if (table := as_floats(points, "points")).shape[1] != size:
            raise ValueError(f"points must have {size} columns, one per weight, but has shape {table.shape}")
        return table

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        sets = self._inner()
        shares = cp.Variable(len(sets) or len(self._table(w.size)), name="shares")
        constraints = [shares >= 0, cp.sum(shares) == 1]
        if not sets:
            return [w == self._table(w.size).T @ shares, *constraints]
        # If a set is {x : b − Ax in a cone}, then t times that set is {x : tb − Ax in the cone}.
        pieces = []
        for part, share in zip(sets, shares, strict=True):
            v = cp.Variable(w.size)
            form = compile_problem(cp.Problem(cp.Minimize(0), checked_constraints(part, v)), [v])
            pieces.append(x := cp.Variable(len(form.c)))
            constraints += in_cones(share * form.b - form.A @ x, form.cones) if len(form.b) else []
        return [w == sum(x[: w.size] for x in pieces), *constraints]

    def __repr__(self) -> str:
        return f"Hull({self._inner() or f'{np.shape(self.points)[0]:,} points'})"
