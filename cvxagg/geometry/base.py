"""What a convex set owes the routes, and how sets combine."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
import scipy.sparse as sp

from cvxagg.geometry.context import NOWHERE, Context
from cvxagg.geometry.recognise import Description
from cvxagg.inheritance import outdated
from cvxagg.inputs import Array, Names
from cvxagg.lazy import cp

SetLike: TypeAlias = Callable[..., Any]  # A ConvexSet, or a function from w to constraints.
_CLOSED_FORMS = "support", "project", "latex", "_describe", "_oracles"
Oracle = Callable[[Array], Array]


class Oracles(NamedTuple):
    """From z to a point of a set with the largest z·w, and from a vector to the nearest point."""

    argmax: Oracle | None = None
    project: Oracle | None = None


@runtime_checkable
class Supported(Protocol):
    """A set with a formula for its support function."""

    def support(self, z: Array) -> float:
        """The largest z·w over the set."""


@runtime_checkable
class Projectable(Protocol):
    """A set with a formula for its projection."""

    def project(self, w: Array) -> Array:
        """The point of the set nearest to w."""


class ConvexSet(ABC):
    """A closed convex set of weights. Only `constraints` is required, and fits need nothing else.

    Sets combine as ``A & B``, ``A + B``, ``0.5 * A`` and ``matrix @ A``.

    Two optional methods spare the workbench and the simulations a solver. They are checked against the
    constraints before they are used.

    ``support(z)``
        The largest z·w over the set.
    ``project(w)``
        The nearest point of the set.
    """

    _context: Context = NOWHERE
    __array_ufunc__ = None  # So that NumPy leaves ``matrix @ A`` to the set.

    def __init_subclass__(cls) -> None:
        if cls.__eq__ in (object.__eq__, _same_set):  # A dataclass's own would raise on arrays.
            cls.__eq__ = _same_set  # type: ignore[method-assign]
        # A parent's closed forms describe the parent's constraints.
        for name in outdated(cls, "constraints", _CLOSED_FORMS):
            setattr(cls, name, vars(ConvexSet).get(name))

    def _describe(self, into: Description) -> bool:
        """Add this set's terms and say so, if that can be done without cvxpy, which is slow to load."""
        return False

    def _oracles(self, size: int) -> Oracles:
        """Those that a catalogue set has beside its constraints."""
        return Oracles()

    def __copy__(self) -> Self:
        """A set that a later `set_params` on this one leaves alone. Arrays and functions are shared."""
        return self._mapped(copy.copy)

    def _mapped(self, change: Callable[[ConvexSet], ConvexSet]) -> Self:
        """A copy, with `change` applied to the sets that this one is made from."""
        twin = object.__new__(type(self))
        for name, value in vars(self).items():
            if _lists_sets(value):
                value = [change(part) for part in value]
            vars(twin)[name] = change(value) if isinstance(value, ConvexSet) else value
        return twin

    def _bound(self, context: Context) -> Self:
        """A copy that knows the columns' names and the rows."""
        twin = self._mapped(lambda part: part._bound(context))
        vars(twin)["_context"] = context
        return twin

    def _inner(self) -> list[ConvexSet]:
        """The sets that this one is made from."""
        values = (value if _lists_sets(value) else [value] for value in vars(self).values())
        return [part for value in values for part in value if isinstance(part, ConvexSet)]

    def _everything(self) -> Iterator[ConvexSet]:
        yield self
        for part in self._inner():
            yield from part._everything()

    @property
    def _is_own_code(self) -> bool:
        """Whether this set itself runs code of the user's."""
        return not type(self).__module__.startswith("cvxagg.")

    __sklearn_clone__ = __copy__  # Rebuilding it from `get_params` would lose what is not a dataclass field.

    @abstractmethod
    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        """DCP constraints on w, with auxiliary variables if they help."""

    def __call__(self, w: cp.Variable) -> list[cp.Constraint]:
        if not self._is_own_code:
            return self.constraints(w)
        from cvxagg.geometry.own_code import call

        return call(self.constraints, w, self._context)

    def __and__(self, other: SetLike) -> Intersection:
        return Intersection(self, as_set(other))

    def __rand__(self, other: SetLike) -> Intersection:
        return Intersection(as_set(other), self)

    def __add__(self, other: Any) -> ConvexSet:
        from cvxagg.geometry.algebra import Hull, Sum

        if not callable(other) and np.ndim(other) == 0:  # Python's sum() starts from zero.
            return self if other == 0 else NotImplemented
        return Sum(self, as_set(other) if callable(other) else Hull([other]))

    __radd__ = __add__

    def __sub__(self, other: Any) -> ConvexSet:
        return NotImplemented if callable(other) else self + np.negative(other)

    def __mul__(self, factor: float) -> ConvexSet:
        from cvxagg.geometry.algebra import Multiple

        return Multiple(factor, self)

    __rmul__ = __mul__

    def __neg__(self) -> ConvexSet:
        return self * -1

    def __truediv__(self, divisor: float) -> ConvexSet:
        return self * (1 / divisor)

    def __rmatmul__(self, matrix: Any) -> ConvexSet:
        from cvxagg.geometry.algebra import Image

        return Image(matrix, self)

    def parts(self) -> list[ConvexSet]:
        """The sets whose intersection this is."""
        return [self]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The dataclass fields, as scikit-learn's ``clone`` and grid searches expect them."""
        params: dict[str, Any] = (
            {field.name: getattr(self, field.name) for field in fields(self)} if is_dataclass(self) else {}
        )
        for name, value in list(params.items()) if deep else ():
            if isinstance(value, ConvexSet):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change fields in place. In a set made from others, a bare name reaches the one part that has it."""
        copy.copy(self)._assign(params)  # A refusal must leave this set as it was.
        self._assign(params)
        return self

    def _assign(self, params: dict[str, Any]) -> None:
        for key, value in params.items():
            name, _, rest = key.partition("__")
            candidates = [self] if name in self.get_params(deep=False) else self._everything()
            owners = [part for part in candidates if name in part.get_params(deep=False)]
            if len(owners) != 1:
                raise ValueError(
                    f"{key!r} names no single parameter of {self}, which has {[*self.get_params()] or 'none'}"
                )
            if rest:
                getattr(owners[0], name).set_params(**{rest: value})
            else:
                vars(owners[0])[name] = value  # Also for a frozen dataclass.
        for part in self._everything():
            getattr(part, "__post_init__", lambda: None)()


def _lists_sets(value: Any) -> bool:
    return type(value) is list and bool(value) and all(isinstance(part, ConvexSet) for part in value)


def _same_set(first: Any, second: Any) -> Any:
    if first is second or type(first) is not type(second) or not is_dataclass(first):
        return first is second or NotImplemented
    return all(_same(getattr(first, f.name), getattr(second, f.name)) for f in fields(first) if f.compare)


def _same(first: Any, second: Any) -> bool:
    if first is second or any(type(v).__module__.startswith("cvxpy") for v in (first, second)):
        return first is second
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return np.array_equal(*(v.toarray() if sp.issparse(v) else v for v in (first, second)))


@dataclass(repr=False)
class Intersection(ConvexSet):
    """``left & right``."""

    left: ConvexSet
    right: ConvexSet

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        return [*self.left(w), *self.right(w)]

    def parts(self) -> list[ConvexSet]:
        return [*self.left.parts(), *self.right.parts()]

    def __repr__(self) -> str:
        return f"{self.left!r} & {self.right!r}"


@dataclass(repr=False)
class FunctionSet(ConvexSet):
    """The set given by a function from w to a constraint or a list of them."""

    function: Callable[..., Any]
    _is_own_code = True

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        from cvxagg.geometry.own_code import call

        return call(self.function, w, self._context)

    __call__ = constraints

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "<lambda>").replace("<lambda>", "a set of your own")


@dataclass(repr=False)
class FreeTail(ConvexSet):
    """The first `count` weights lie in `inner`, and the rest, which are intercepts, are free."""

    inner: ConvexSet
    count: int

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        return self.inner._bound(replace(self._context, whole=w))(w[: self.count])

    def __repr__(self) -> str:
        return repr(self.inner)


def on_first(count: int, penalty: Callable[..., Any], w: Any) -> list[Any]:
    """What `FreeTail` is to a set: a penalty on only the first `count` weights."""
    from cvxagg.geometry.own_code import call

    return call(penalty, w[:count], replace(w.context, whole=w))


def as_set(constraint: SetLike) -> ConvexSet:
    """The set that a user means by a set, a set's class or a function."""
    if isinstance(constraint, type) and issubclass(constraint, ConvexSet):
        return constraint()
    if isinstance(constraint, ConvexSet):
        return constraint
    if not callable(constraint):
        raise ValueError(
            "constraint must be a set such as Simplex(), or a function such as lambda w: [w >= 0], "
            f"not {constraint!r}"
        )
    return FunctionSet(constraint)


def without_rows(constraint: SetLike, names: Names | None) -> ConvexSet:
    """The set for columns with these names, or else with those it knows. It can no longer read any data."""
    shape = as_set(constraint)
    return shape._bound(Context(names or shape._context.names))


def checked_constraints(constraint: ConvexSet, w: cp.Variable) -> list[cp.Constraint]:
    """The set's constraints on w. One that cvxpy cannot show to be convex is refused by name."""
    return checked(constraint(w))


def checked(constraints: list[cp.Constraint], owner: str = "set") -> list[cp.Constraint]:
    for position, item in enumerate(constraints):
        if not isinstance(item, cp.Constraint):
            fault = "is not a cvxpy constraint"
        elif isinstance(item, cp.FiniteSet) or any(map(is_integer, item.variables())):
            fault = "allows only separate values, so the set is not convex"
        elif not item.is_dcp():
            fault = "is not convex by the DCP rules"
        elif any(parameter.value is None for parameter in item.parameters()):
            fault = "has a parameter with no value"
        else:
            continue
        text = (
            type(item).__name__ + " on " + str(item.args[0]) if isinstance(item, cp.FiniteSet) else str(item)
        )
        raise ValueError(f"constraint {position} of the {owner}, {text[:200]}, {fault}")
    return constraints


def is_integer(variable: cp.Variable) -> bool:
    return bool(variable.attributes["integer"] or variable.attributes["boolean"])
