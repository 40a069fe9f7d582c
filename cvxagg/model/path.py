"""Fits over a one-parameter family of sets, each started from where the last two point."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cvxagg.errors import ConvergenceError, InfeasibleError, NoOptimumError
from cvxagg.geometry import ConvexSet, SetLike
from cvxagg.inputs import Array, as_floats
from cvxagg.lazy import cp
from cvxagg.model.fit import Fit
from cvxagg.model.model import Model
from cvxagg.progress import track
from cvxagg.routes.continuation import Continuation
from cvxagg.routes.region import Penalty
from cvxagg.tables import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Variant = tuple[SetLike, Penalty | None]  # A set and a penalty.

_RADII = np.geomspace(1e-2, 1e4, 101)  # The default radii, as multiples of a natural one.


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """A fit for each value of a set's parameter. ``path[k]`` is the k-th `Fit`.

    Attributes
    ----------
    parameter : str
    values : ndarray of shape (K,)
    fits : tuple of Fit
    weights : ndarray of shape (K, M)
    intercepts, objectives, gaps : ndarray of shape (K,)
    """

    parameter: str
    values: Array
    fits: tuple[Fit, ...]

    def __len__(self) -> int:
        return len(self.fits)

    def __getitem__(self, position: int) -> Fit:
        return self.fits[position]

    @property
    def weights(self) -> Array:
        return np.array([fit.weights for fit in self.fits])

    @property
    def intercepts(self) -> Array:
        return np.array([fit.intercept for fit in self.fits])

    @property
    def objectives(self) -> Array:
        return np.array([fit.objective for fit in self.fits])

    @property
    def gaps(self) -> Array:
        return np.array([fit.gap for fit in self.fits])

    def summary(self) -> Table:
        """The objective, the gap and the number of columns in use, at each value."""
        rows = [
            [value, fit.objective, float(f"{fit.gap:.1e}"), int(np.count_nonzero(fit.weights))]
            for value, fit in zip(self.values.tolist(), self.fits, strict=True)
        ]
        return Table(
            f"Path over {self.parameter}", [self.parameter, "objective", "gap", "columns used"], rows
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each weight against the parameter."""
        from cvxagg.plots.path import plot_path

        return plot_path(self, ax)

    def __repr__(self) -> str:
        return (
            f"<Path: {len(self)} fits, {self.parameter} from {self.values[0]:.4g} to {self.values[-1]:.4g}>"
        )


def path(model: Model, values: ArrayLike | None = None, parameter: Any = "radius", **options: Any) -> Path:
    """Solve `model` over a one-parameter family of sets.

    Parameters
    ----------
    model : Model
        It is not changed, and neither is its set.
    values : array of shape (K,), optional
        They are visited in the order given; from small sets to large is fastest. By default radii that grow
        by 15%, from nearly zero until the set no longer binds or 99% of the deviance is explained.
    parameter : str, cvxpy Parameter or callable, default "radius"
        A field of the set, a scalar Parameter in it or in the penalty, or a function from a value to a set.
    **options
        As for `Model.solve`.

    Returns
    -------
    Path

    Examples
    --------
    >>> from cvxagg import Ball
    >>> path(Model([[1, 0], [0, 1]], [2, 1], constraint=Ball()), [1, 2, 3]).weights
    array([[1. , 0. ],
           [1.5, 0.5],
           [2. , 1. ]])
    """
    if not isinstance(model, Model):
        raise ValueError(f"a path needs a Model, as in path(Model(F, y, family, Ball())), not {type(model)}")
    name, sets = family_of_sets(model, parameter)
    if values is not None:
        values = checked_values(values, name)
        return Path(
            name, values, tuple(track(_fits(model, name, sets, values, options), "Path", len(values)))
        )
    origin, radii = _default_radii(model, name, sets)
    fits: list[Fit] = []
    for fit in track(_fits(model, name, sets, radii, options), "Path"):
        fits.append(fit)
        stuck = len(fits) > 1 and fits[-2].objective - fit.objective <= 1e-6 * (
            origin.objective - fit.objective
        )
        if stuck or 0 <= fit.mean_deviance <= 0.01 * origin.mean_deviance:
            break
    return Path(name, radii[: len(fits)], tuple(fits))


def checked_values(values: ArrayLike, name: str) -> Array:
    """The values of a parameter, as a new vector. Infinity is allowed, since it is a ball's largest γ."""
    array = np.array(as_floats(list(values) if isinstance(values, Iterator) else values, "values"))
    if array.ndim != 1 or not len(array) or np.isnan(array).any():
        raise ValueError(f"values must be a non-empty list of numbers for {name}, not {values!r}")
    return array


def family_of_sets(model: Model, parameter: Any) -> tuple[str, Callable[[float], Variant]]:
    """The parameter's name, and the function from its value to a new set and penalty."""
    constraint, penalty = model.constraint, model.penalty
    if isinstance(parameter, str):
        return parameter, lambda value: (copy.copy(constraint).set_params(**{parameter: value}), penalty)
    if callable(parameter):
        return "parameter", lambda value: (parameter(value), penalty)
    if not isinstance(parameter, cp.Parameter) or parameter.size != 1:
        raise ValueError(
            "parameter must be a field of the set, a scalar cvxpy Parameter in it or in the penalty, or a "
            f"function from a value to a set, not {parameter!r}"
        )
    w = cp.Variable(model.shape[1])
    from cvxagg.geometry.own_code import call

    region = model._current_region()
    parts = region.constraint(w), call(penalty, w, region.context) if penalty else []
    in_set, in_penalty = (
        any(found is parameter for item in part for found in getattr(item, "parameters", list)())
        for part in parts
    )
    if not (in_set or in_penalty):
        raise ValueError(
            f"the parameter {parameter.name()} does not occur in {constraint}"
            + " or in the penalty" * bool(penalty)
        )
    name = "parameter" if parameter.name() == f"param{parameter.id}" else parameter.name()
    return name, lambda value: (
        partial(_pinned, constraint, parameter, value) if in_set else constraint,
        partial(_pinned, penalty, parameter, value) if in_penalty else penalty,
    )


def _pinned(function: Any, parameter: cp.Parameter, value: float, w: cp.Variable) -> Any:
    """The constraints or the penalty with the Parameter made constant, so that each fit keeps its own."""
    from cvxagg.geometry.own_code import call

    constant, context = {id(parameter): cp.Constant(np.full(parameter.shape, value))}, w.context
    built = function._bound(context)(w) if isinstance(function, ConvexSet) else call(function, w, context)
    return [item.tree_copy(constant) for item in built]


def follow(
    model: Model, variants: Sequence[Variant], values: Sequence[float], options: dict[str, Any]
) -> Iterator[Fit | InfeasibleError | NoOptimumError]:
    """For each set and penalty, the fit or the reason why there is none. `values` place them along a line."""
    model.data.refuse_changes()
    line = Continuation()
    for value, variant in zip(values, variants, strict=True):
        try:
            here = model._variant(*variant)
            fit, solution = here._solve(here._region, line.start(value), **options)
        except (InfeasibleError, NoOptimumError) as error:
            yield error
        else:
            line.remember(value, solution)
            yield fit


def _default_radii(model: Model, name: str, sets: Callable[[float], Variant]) -> tuple[Fit, Array]:
    """The fit at radius zero, and radii around the one at which its tangent would reach a perfect fit."""
    refusal = ValueError(
        f"pass the values of {name}: defaults exist only for a radius that can start at zero"
    )
    if not name.endswith("radius"):
        raise refusal
    try:
        origin = model._variant(*sets(0.0)).solve()
    except InfeasibleError:
        raise refusal from None
    unit = model._variant(*sets(1.0)).program
    slope = unit.region.support(-origin.gradient) + origin.gradient @ origin.weights
    if slope == np.inf:
        raise refusal
    return origin, _RADII * (unit.null / slope if slope > 0 else 1.0)


def _fits(
    model: Model, name: str, sets: Callable[[float], Variant], values: Array, options: dict[str, Any]
) -> Iterator[Fit]:
    numbers = values.tolist()
    fits = follow(model, [sets(value) for value in numbers], numbers, options)
    for value in numbers:
        try:
            if isinstance(fit := next(fits), Exception):
                raise fit
        except (InfeasibleError, NoOptimumError, ConvergenceError) as error:
            error.add_note(f"This happened on the path, at {name} = {value:g}.")
            raise
        yield fit
