"""Questions that any set can answer: in closed form if it has one, and otherwise through a solver."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvxagg.errors import InfeasibleError
from cvxagg.geometry import SetLike, as_set
from cvxagg.geometry.base import without_rows
from cvxagg.inputs import Array, as_floats, column_names, refuse_non_finite
from cvxagg.model import Model
from cvxagg.routes.region import Region
from cvxagg.theory.truth import require_count


def region_of(constraint: SetLike, columns: Any) -> Region:
    """`columns` is their number, their names, or a model, whose rows a set may then read."""
    if isinstance(columns, Model):
        return Region(as_set(constraint)._bound(columns._current_region().context), None, columns.shape[1])
    if np.ndim(columns):
        return Region(without_rows(constraint, tuple(map(str, columns))), None, len(columns))
    return Region(as_set(constraint), None, require_count(columns, "size"))


def _each(constraint: SetLike, points: Any, what: str, ask: Callable[[Region, Array], Any]) -> Any:
    """The answer for one vector, or an array of them for a table. The set is compiled once."""
    names = tuple(points.index) if hasattr(points, "iloc") and points.ndim == 1 else column_names(points)
    points = as_floats(np.transpose(list(points.values())) if isinstance(points, Mapping) else points, what)
    if points.ndim not in (1, 2) or not points.size:
        raise ValueError(
            f"{what} must be a vector, or a table with a vector in each row, not shape {points.shape}"
        )
    refuse_non_finite(points, what)
    answers = ask(region_of(constraint, names or points.shape[-1]), np.atleast_2d(points))
    return np.array(answers) if points.ndim == 2 else answers[0]


def contains(constraint: SetLike, w: ArrayLike, tol: float = 1e-7) -> Any:
    """Whether w is in the set.

    Parameters
    ----------
    constraint : ConvexSet or function
    w : array of shape (M,) or (count, M)
    tol : float
        The distance from the set that is forgiven, relative to the largest entry of w.

    Returns
    -------
    bool or array of shape (count,)
    """

    def ask(region: Region, point: Array) -> bool:
        try:
            distance = region.violation(point)
        except InfeasibleError:
            return False
        return bool(distance <= tol * (np.abs(point).max() or min(region.reach, 1.0)))

    return _each(constraint, w, "w", lambda region, table: [ask(region, point) for point in table])


def project(constraint: SetLike, w: ArrayLike) -> Array:
    """The point of the set nearest to w.

    Parameters
    ----------
    constraint : ConvexSet or function
    w : array of shape (M,) or (count, M)

    Returns
    -------
    array, shaped like w

    Raises
    ------
    InfeasibleError
        If the set is empty.
    """
    return _each(constraint, w, "w", lambda region, table: [region.nearest(point).copy() for point in table])


def support(constraint: SetLike, z: ArrayLike) -> Any:
    """The largest z·w over the set, which is infinite if the set is open in that direction.

    Parameters
    ----------
    constraint : ConvexSet or function
    z : array of shape (M,) or (count, M)

    Returns
    -------
    float or array of shape (count,)
    """
    return _each(constraint, z, "z", lambda region, table: region.supports(table).tolist())


def is_bounded(constraint: SetLike, size: Any) -> bool:
    """Whether the set is bounded when there are `size` weights.

    Parameters
    ----------
    constraint : ConvexSet or function
    size : int, list of names, or Model

    Returns
    -------
    bool
    """
    return bool(region_of(constraint, size).reach < np.inf)
