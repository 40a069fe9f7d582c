"""Cut a set with a plane, and find the outline of the cut."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from cvxagg.duality.wording import short
from cvxagg.errors import InfeasibleError
from cvxagg.inputs import Array, as_vector, listed
from cvxagg.model import Fit, Model
from cvxagg.routes.region import Region
from cvxagg.rows.passes import Order
from cvxagg.workbench.queries import region_of

_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])  # Where the three pure weights are drawn.
_GRID, _COARSE_GRID = 61, 31  # Each point costs a pass over the rows.


@dataclass(frozen=True)
class Slice:
    """What a picture shows, in its own coordinates."""

    title: str
    labels: list[str]
    corners: Array | None  # Of the triangle, if there is one.
    outline: Array
    window: Array  # Its lower left and upper right corners.
    optimum: Array | None = None
    objective: tuple[Array, Array, Array] | None = None  # On a grid, above its value at the optimum.


def draw(
    subject: Any,
    size: int | None = None,
    *,
    columns: Sequence[int | str] | None = None,
    through: ArrayLike | None = None,
    ax: Any = None,
) -> Any:
    """Draw a plane slice of a set; for a fit, with the objective's contours and the optimum.

    Parameters
    ----------
    subject : Fit, Model, ConvexSet or function
    size : int, optional
        The number of weights, for a bare set. By default 3 if the set fixes their sum, and otherwise 2.
    columns : list of names or positions, optional
        Two columns give a plain slice. Three give the triangle in which they share their total weight.
        By default, those with the most weight: three if the set fixes the sum of the weights.
    through : array of shape (M,), optional
        For a bare set, the point at which the other weights are held. By default the one nearest to zero.
        A fit is sliced through its optimum, with its intercept held too.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    from cvxagg.plots.geometry import plot_slice

    return plot_slice(cut(subject, size, columns, through), ax)


def cut(
    subject: Any, size: int | None = None, columns: Any = None, through: ArrayLike | None = None
) -> Slice:
    subject = subject.solve() if isinstance(subject, Model) else subject
    fit = subject if isinstance(subject, Fit) else None
    if fit is None:
        region = region_of(subject, size or (_size(subject) if through is None else np.size(through)))
        w = (
            region.nearest(np.zeros(region.size))
            if through is None
            else as_vector(through, "through", region.size)
        )
    elif size is not None or through is not None:
        raise ValueError("size and through are for a bare set: a fit is sliced through its optimum")
    elif fit.constraint is None:
        raise ValueError("pickling dropped this fit's set or penalty, which was your own code: draw it first")
    else:
        region, w = region_of(fit.constraint, len(fit.weights)), fit.weights
    names = list(fit.names) if fit and fit.names else [f"w[{j}]" for j in range(region.size)]
    chosen = _choose(columns, names, w, region, by_weight=fit is not None)
    origin, basis = w.copy(), np.zeros((region.size, 2))
    origin[chosen] = 0
    if len(chosen) == 2:
        basis[chosen], point, corners = np.eye(2), w[chosen], np.zeros((1, 2))
    else:
        if abs(total := w[chosen].sum()) <= 1e-9 * np.abs(w).max(initial=1e-300):
            raise ValueError("these three weights sum to zero, so they make no triangle: choose two columns")
        shares = total * np.linalg.inv(np.vstack([_CORNERS.T, np.ones(3)]))
        basis[chosen], origin[chosen] = shares[:, :2], shares[:, 2]
        point, corners = w[chosen] @ _CORNERS / total, _CORNERS
    unit = max(np.abs(region.form.b).max(initial=0), np.abs(w).max() if fit else 0) or 1.0
    outline, window = _outline(region, origin, basis, np.vstack([corners, point]), unit)
    picture = Slice(
        short(region.constraint),
        [names[j] for j in chosen],
        corners if len(chosen) == 3 else None,
        outline,
        window,
        point if fit else None,
    )
    if fit is None or fit.model is None:
        return picture
    x, y = np.meshgrid(
        *np.linspace(window[0], window[1], _GRID if fit.model.shape[0] <= 2000 else _COARSE_GRID).T
    )
    program = fit.model.program
    values = [
        program.evaluate(origin + basis @ u, fit.intercept, Order.VALUE).objective
        for u in zip(x.flat, y.flat, strict=True)
    ]
    return replace(picture, objective=(x, y, np.reshape(values, x.shape) - fit.objective))


def _fixes_sum(region: Region) -> bool:
    most, least = region.support(np.ones(region.size)), -region.support(-np.ones(region.size))
    return most < np.inf and most - least < 1e-7 * abs(most)


def _size(constraint: Any) -> int:
    """Two, unless the set fixes the sum of three weights or is written for three only."""
    accepted = {}
    for size in 2, 3:
        region = region_of(constraint, size)
        try:
            region.validate()
            accepted[size] = region
        except (ValueError, IndexError) as error:
            reason = error
    if not accepted:
        raise ValueError(f"the set takes neither 2 nor 3 weights ({reason}): pass size=")
    return 3 if 3 in accepted and _fixes_sum(accepted[3]) else min(accepted)


def _choose(columns: Any, names: list[str], w: Array, region: Region, *, by_weight: bool) -> list[int]:
    if region.size < 2:
        raise ValueError("a picture needs at least two weights")
    if columns is None:
        order = np.argsort(-np.abs(w), kind="stable") if by_weight else np.arange(len(w))
        return sorted(order[: 3 if _fixes_sum(region) else 2].tolist())
    chosen = [names.index(column) if column in names else column for column in columns]
    if len(chosen) not in (2, 3) or len(set(chosen) & set(range(len(w)))) != len(chosen):
        raise ValueError(
            f"columns must be two or three of {listed(names)}, or their positions, not {columns!r}"
        )
    return chosen


def _outline(region: Region, origin: Array, basis: Array, shown: Array, unit: float) -> tuple[Array, Array]:
    """The corners of {u : origin + basis·u is in the set}, and a window on it and on the points `shown`."""

    def in_plane(u: cp.Variable) -> list[cp.Constraint]:
        w = cp.Variable(region.size)
        return [w == origin + basis @ u, *region.constraint(w)]

    plane = region_of(in_plane, 2)
    try:
        reach = np.array([[sign * plane.support(sign * axis) for axis in np.eye(2)] for sign in (-1, 1)])
    except InfeasibleError:
        raise ValueError("this plane misses the set: pass a point of the set as through=") from None
    finite = np.where(np.isfinite(reach), reach, shown[-1])
    low, high = np.min([*finite, *shown], axis=0), np.max([*finite, *shown], axis=0)
    span = float((high - low).max())
    if not np.isfinite(reach).all() or span < 1e-7 * unit:  # An open set or a point has no size of its own.
        span = max(span, float(unit))
    margins = span * np.where(np.isfinite(reach), 0.2, 1.0)
    window = np.array([low - margins[0], high + margins[1]])
    # An open side is closed just outside the window.
    plane = region_of(lambda u: [*in_plane(u), u >= window[0] - span / 10, u <= window[1] + span / 10], 2)

    def farthest(z: Array) -> Array:
        return plane.lowest(-z, 1e-9).x[:2]

    def between(a: Array, b: Array, depth: int) -> list[Array]:
        """The outline from a to just before b. An edge is split for as long as the set bulges beyond it."""
        if depth and (length := np.linalg.norm(b - a)) > 1e-4 * span:
            normal = np.array([b[1] - a[1], a[0] - b[0]]) / length
            if normal @ ((middle := farthest(normal)) - a) > 5e-4 * span:
                return between(a, middle, depth - 1) + between(middle, b, depth - 1)
        return [a]

    starts = [farthest(np.array([np.cos(angle), np.sin(angle)])) for angle in 0.3 + np.arange(4) * np.pi / 2]
    return np.array([p for k in range(4) for p in between(starts[k - 1], starts[k], 7)]), window
