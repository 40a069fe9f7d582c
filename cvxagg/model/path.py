"""A fit for each value of a parameter of the set or the penalty, and the values that suit a model."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvxagg.errors import ConvergenceError, InfeasibleError, NoOptimumError
from cvxagg.geometry import ConvexSet, SetLike
from cvxagg.inputs import Array, as_floats
from cvxagg.lazy import cached_property, cp
from cvxagg.losses import LogScore
from cvxagg.model.fit import Fit, make_fit
from cvxagg.model.model import Model
from cvxagg.progress import track
from cvxagg.routes.batch import Found, can_stack
from cvxagg.routes.certificate import Certificate, DualPoint, Solution
from cvxagg.routes.continuation import Continuation
from cvxagg.routes.outcome import Status, Trace
from cvxagg.routes.program import Point, compressed
from cvxagg.routes.region import Penalty, Region
from cvxagg.routes.sweep import Sweep, can_sweep, proportional, same
from cvxagg.routes.working_set import Warm
from cvxagg.rows.passes import Order, Sums
from cvxagg.tables import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Variant = tuple[SetLike, Penalty | None]  # A set and a penalty.

_FEWEST_TOGETHER = 6  # Values. Fewer are solved as quickly one by one.
_GROWTH = 10**0.06  # From one default value to the next: about 15%.
_MOST_VALUES = 400  # They then span 24 orders of magnitude, which is more than columns' units differ by.
_SETTLED = 1e-3  # A step of 15% that changes the weights, or the deviance, by this share no longer matters.
_EXPLAINED = 1e-2  # With this share of the deviance left, a fit that can match every row is overfitted.
_HALVINGS = 10  # Of a step over which the deviance falls steeply. Each finds a quarter of the noise.


class Variants(NamedTuple):
    """A parameter's name, and the function from its value to a new set and penalty."""

    name: str
    at: Callable[[float], Variant]
    regular: bool = False  # Whether the value enters by formulas that three values can tell to be linear.
    related: bool = True  # Whether near values have near optima.
    in_penalty: bool = False  # Whether it occurs there and not in the set.


def variants_of(model: Model, parameter: Any) -> Variants:
    """From a field of the set, a cvxpy Parameter, or a function from a value to a set."""
    constraint, penalty = copy.copy(model.constraint), model.penalty
    if isinstance(parameter, str):
        ours = all(type(part).__module__.startswith("cvxagg.") for part in constraint.parts())
        return Variants(
            parameter, lambda value: (copy.copy(constraint).set_params(**{parameter: value}), penalty), ours
        )
    if callable(parameter):
        return Variants("parameter", lambda value: (parameter(value), penalty))
    if not isinstance(parameter, cp.Parameter) or parameter.size != 1:
        raise ValueError(
            "parameter must be a field of the set, a scalar cvxpy Parameter in it or in the penalty, or a "
            f"function from a value to a set, not {parameter!r}"
        )
    from cvxagg.geometry.own_code import call

    w, region = cp.Variable(model.shape[1]), model._current_region()
    stated = region.constraint(w), call(penalty, w, region.context) if penalty else []
    parts = [[item for item in part if hasattr(item, "parameters")] for part in stated]
    in_set, in_penalty = (
        any(found is parameter for item in part for found in item.parameters()) for part in parts
    )
    if not (in_set or in_penalty):
        raise ValueError(
            f"the parameter {parameter.name()} does not occur in {constraint}"
            + " or in the penalty" * bool(penalty)
        )
    name = "parameter" if parameter.name() == f"param{parameter.id}" else parameter.name()

    def at(value: float) -> Variant:
        return (
            partial(_pinned, constraint, parameter, value) if in_set else constraint,
            partial(_pinned, penalty, parameter, value) if in_penalty else penalty,
        )

    return Variants(name, at, all(item.is_dpp() for part in parts for item in part), in_penalty=not in_set)


def _pinned(function: Any, parameter: cp.Parameter, value: float, w: cp.Variable) -> Any:
    """The constraints or the penalty with the Parameter made constant, so that each fit keeps its own."""
    from cvxagg.geometry.own_code import call

    constant, context = {id(parameter): cp.Constant(np.full(parameter.shape, value))}, w.context
    built = function._bound(context)(w) if isinstance(function, ConvexSet) else call(function, w, context)
    return [item.tree_copy(constant) for item in built]


@dataclass(frozen=True, eq=False)
class Pending:
    """One certified fit of a stack. A `Fit` costs more to build than this did to solve, so it waits."""

    found: Found
    row: int
    model: Model
    variant: Callable[[], Variant]
    region: Callable[[], Region]
    seconds: float

    weights = property(lambda self: self.found.weights[self.row] + 0.0)
    intercept = property(lambda self: float(self.found.intercepts[self.row]))
    objective = property(lambda self: float(self.found.objectives[self.row]))
    gap = property(lambda self: float(self.found.gaps[self.row]))
    mean_deviance = property(lambda self: 2 * float(self.found.losses[self.row]))

    @cached_property
    def fit(self) -> Fit:
        model, gradient = self.model._variant(*self.variant()), self.found.gradients[self.row]
        penalty = self.objective - self.mean_deviance / 2
        point = Point(self.weights, self.intercept, self.objective, penalty, Sums(np.nan), Order.VALUE)
        certificate = Certificate(Status.SOLVED, self.gap, DualPoint(0.0, gradient, gradient))
        prove = partial(model._lower_bound, replace(model._measured, region=model._region))
        trace = Trace(len(gradient), [], time.perf_counter() - self.seconds, prove=prove)
        trace.add("step", "together with other values of the path", point)
        fit = make_fit(model, model._region, Solution(point, certificate, gradient, "pivoting"), trace)
        # A user's function may have come to mean something else, which `explain` must be able to tell.
        return fit if same(model._region.structure, self.region().structure) else replace(fit, checksum=0)


def follow(
    model: Model,
    variants: Variants,
    values: Sequence[float],
    options: dict[str, Any],
    line: Continuation | None = None,
) -> Iterator[Fit | Pending | InfeasibleError | NoOptimumError]:
    """For each value, the fit or the reason why there is none. F must be known to be as it was read."""
    model, line = copy.copy(model), line or Continuation()
    sweep = _sweep(model, variants, np.array(values, dtype=float), line, options)
    for position, value in enumerate(values):
        if sweep and (proven := sweep.fit(position)):
            (found, row), region = proven, partial(sweep.program.region.take, position)
            line.remember(value, Warm(found.weights[row], found.intercepts[row], found.gradients[row]))
            yield Pending(found, row, model, partial(variants.at, value), region, sweep.seconds)
            continue
        try:
            here = model._variant(*variants.at(value))
            fit, solution = here._solve(here._region, line.start(value), **options)
        except (InfeasibleError, NoOptimumError) as error:
            yield error
        else:
            line.remember(value * variants.related, solution)
            yield fit


def _sweep(
    model: Model, variants: Variants, values: Array, line: Continuation, options: dict[str, Any]
) -> Sweep | None:
    """What solves many values at once, if the problem and the options allow it."""
    asked = {
        name for name, value in options.items() if value is not None and (name, value) != ("method", "auto")
    }
    tol, program = options.get("tol", 1e-8), model._measured
    suits = variants.regular and can_stack(program) and not isinstance(program.loss, LogScore)
    plain = len(set(values)) >= _FEWEST_TOGETHER and 0 <= values.min() < values.max() < np.inf
    if not (suits and plain and asked <= {"tol"} and 0 < tol < 1) or model.data.twins:
        return None
    distinct = sorted(set(values[values > 0].tolist()))
    probes = [distinct[-1], distinct[len(distinct) // 2], distinct[0]]
    try:
        regions = [model._variant(*variants.at(value))._region for value in probes]
        if model._whole is not None:  # As in every fit to a fold.
            regions[0].refuse_leak(model._whole.rows.F, model._whole.rows.y, model._whole.rows.shape[0])
        region = None if regions[0].reads_data else proportional(regions, probes, values)
    except ValueError:  # The value at fault will say so when its turn comes.
        return None
    if region is None:
        return None
    program = replace(program, region=region)
    program = program if model.data.moments is None else compressed(program, model.data.moments)
    return Sweep(program, values, line, tol) if can_sweep(program) else None


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """A fit for each value of a parameter. ``path[k]`` is the k-th `Fit`.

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
    points: tuple[Fit | Pending, ...]

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, position: int) -> Fit:
        if isinstance(position, slice):
            return self.fits[position]
        return point.fit if isinstance(point := self.points[position], Pending) else point

    def __getstate__(self) -> dict[str, Any]:
        return {"parameter": self.parameter, "values": self.values, "fits": self.fits}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, points=state["fits"])

    @cached_property
    def fits(self) -> tuple[Fit, ...]:
        return tuple(self[position] for position in range(len(self)))

    @property
    def weights(self) -> Array:
        return np.array([fit.weights for fit in self.points])

    @property
    def intercepts(self) -> Array:
        return np.array([fit.intercept for fit in self.points])

    @property
    def objectives(self) -> Array:
        return np.array([fit.objective for fit in self.points])

    @property
    def gaps(self) -> Array:
        return np.array([fit.gap for fit in self.points])

    def summary(self) -> Table:
        """The objective, the gap and the number of columns in use, at each value."""
        rows = [
            [value, fit.objective, float(f"{fit.gap:.1e}"), int(np.count_nonzero(fit.weights))]
            for value, fit in zip(self.values.tolist(), self.points, strict=True)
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
    """Solve `model` for each value of a parameter of its set or its penalty.

    Parameters
    ----------
    model : Model
        It is not changed, and neither is its set.
    values : array of shape (K,), optional
        They are visited in the order given; from small sets to large is fastest. A radius, and a Parameter
        that multiplies the penalty, have defaults: steps of 15%, from where the weights are held near zero
        until they are free, or fit the rows all but exactly.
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
    variants = variants_of(model, parameter)
    model.data.refuse_changes()
    if values is None:
        return _default_path(model, variants, options)
    values = checked_values(values, variants.name)
    return Path(
        variants.name, values, tuple(track(_fits(model, variants, values, options), "Path", len(values)))
    )


def checked_values(values: ArrayLike, name: str) -> Array:
    """The values of a parameter, as a new vector. Infinity is allowed, since it is a ball's largest γ."""
    array = np.array(as_floats(list(values) if isinstance(values, Iterator) else values, "values"))
    if array.ndim != 1 or not len(array) or np.isnan(array).any():
        raise ValueError(f"values must be a non-empty list of numbers for {name}, not {values!r}")
    return array


def _fits(
    model: Model, variants: Variants, values: Array, options: dict[str, Any], line: Continuation | None = None
) -> Iterator[Fit | Pending]:
    fits = follow(model, variants, values.tolist(), options, line)
    for value in values.tolist():
        try:
            if isinstance(fit := next(fits), Exception):
                raise fit
        except (InfeasibleError, NoOptimumError, ConvergenceError) as error:
            error.add_note(f"This happened on the path, at {variants.name} = {value:g}.")
            raise
        yield fit


def _default_path(model: Model, variants: Variants, options: dict[str, Any]) -> Path:
    """Loosen the set or the penalty until it no longer matters, or until the rows are merely interpolated."""
    if variants.in_penalty:
        first, faint = _strengths(model, variants, options)
        values = first / _GROWTH ** np.arange(_MOST_VALUES)
    else:
        values, faint = _least_radius(model, variants) * _GROWTH ** np.arange(_MOST_VALUES), np.inf
    program, y = model._measured, np.asarray(model.data.rows.y)
    separable = program.loss.vector or (
        program.can_escape and not np.minimum(*program.loss.end_slopes(y)).any()
    )
    n = len(y) if model.data.sample_weight is None else np.count_nonzero(model.data.sample_weight)

    def can_interpolate(fit: Fit | Pending) -> bool:
        return bool(separable or 2 * np.count_nonzero(fit.weights) >= n)

    fits: list[Fit | Pending] = []
    for fit in track(_fits(model, variants, values, options), "Path"):
        fits.append(fit)
        last, scale = fits[max(len(fits) - 2, 0)], min(2 * program.null, fits[0].mean_deviance)
        still = np.abs(fit.weights - last.weights).sum() <= _SETTLED * np.abs(fit.weights).sum()
        gain = last.mean_deviance - fit.mean_deviance
        if variants.in_penalty:
            free = (
                values[len(fits) - 1] < faint
                and gain <= _SETTLED * abs(fit.mean_deviance) + 1e-12 * program.null
            )
        else:
            free = still or last.objective - fit.objective <= last.gap + fit.gap + 1e-13 * program.null
        if (free and last is not fit) or (
            0 <= fit.mean_deviance <= _EXPLAINED * scale and can_interpolate(fit)
        ):
            break
    # Of the strengths that all leave the weights as they were, the last is enough.
    moved = (
        k for k, fit in enumerate(fits) if not np.allclose(fit.weights, fits[0].weights, rtol=1e-9, atol=0)
    )
    skipped = max(next(moved, 0) - 1, 0)
    points = list(zip(values.tolist(), fits, strict=False))[skipped:]
    for _ in range(_HALVINGS):  # At low noise, all that matters happens within one step.
        steep = [
            k
            for k, ((_, before), (_, after)) in enumerate(pairwise(points))
            if 0 <= 2 * after.mean_deviance < before.mean_deviance and not can_interpolate(before)
        ]
        for k in reversed(steep):
            (value, before), middle = points[k], np.array([np.sqrt(points[k][0] * points[k + 1][0])])
            line = Continuation([(value, Warm(before.weights, before.intercept))])
            points.insert(k + 1, (float(middle[0]), next(_fits(model, variants, middle, options, line))))
    return Path(variants.name, np.array([value for value, _ in points]), tuple(fit for _, fit in points))


def _no_defaults(name: str) -> ValueError:
    return ValueError(
        f"pass the values of {name}: defaults exist only for a radius that can start at zero, and for a "
        "Parameter that multiplies the penalty"
    )


def _least_radius(model: Model, variants: Variants) -> float:
    """A hundredth of the radius at which the objective's tangent at radius zero would reach a perfect fit."""
    if not variants.name.endswith("radius"):
        raise _no_defaults(variants.name)
    try:
        origin = model._variant(*variants.at(0.0))
        fit = origin._solve(origin._region)[0]
    except InfeasibleError:
        raise _no_defaults(variants.name) from None
    except ConvergenceError as error:  # A single point may have no multipliers, but a rough gradient will do.
        if (fit := error.fit) is None:
            raise _no_defaults(variants.name) from None

    def gain(radius: float) -> float:
        region = model._variant(*variants.at(radius))._region
        return float(region.support(-fit.gradient) + fit.gradient @ fit.weights)

    if (slope := gain(1.0)) == np.inf:
        raise _no_defaults(variants.name)
    loss = max(model._measured.null, fit.mean_deviance / 2 * model._measured.loss.nonnegative)
    radius = 0.01 * float(loss / slope if slope > 0 else 1.0)
    for _ in range(_HALVINGS):  # A ball of a divergence grows as the root of its radius, so at first faster.
        if gain(radius) <= 0.02 * loss:
            break
        radius /= 4
    return radius


def _strengths(model: Model, variants: Variants, options: dict[str, Any]) -> tuple[float, float]:
    """A strength that holds the weights down, and one that is faint even for the column of least scale."""
    program, regions = model._measured, [model._variant(*variants.at(value))._region for value in (1, 2, 3)]
    centre, strengths = regions[0].nearest(np.zeros(model.shape[1])), []
    for j in np.argmin(program.units), np.argmax(program.units):
        # At this strength, it costs as much to move θ by one unit with this column as that can gain.
        moved = centre + program.units * (np.arange(len(centre)) == j)
        rate, again = np.diff([region.penalty_at(moved) - region.penalty_at(centre) for region in regions])
        if not abs(rate - again) <= 1e-6 * abs(rate) < np.inf:
            raise _no_defaults(variants.name)
        strengths += [program.null / abs(rate)] if rate else []
    if not strengths:
        raise _no_defaults(variants.name)
    # A ridge holds nothing at zero, so the strength grows for as long as that changes the deviance.
    tried, before = 2 * max(strengths) * 10.0 ** np.arange(_HALVINGS), -np.inf
    for k, fit in enumerate(_fits(model, variants._replace(regular=False), tried, options)):  # noqa: B007
        if fit.mean_deviance - before <= _EXPLAINED * max(program.null, abs(fit.mean_deviance)):
            break
        before = fit.mean_deviance
    return float(tried[max(k - 1, 0)]), _SETTLED * min(strengths)
