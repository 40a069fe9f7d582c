"""What a convex set owes the routes, and how sets combine."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Protocol, Self, TypeAlias, runtime_checkable

from cvxagg.geometry.recognise import Description
from cvxagg.inheritance import outdated
from cvxagg.inputs import Array
from cvxagg.lazy import cp

SetLike: TypeAlias = Callable[[Any], Any]  # A ConvexSet, or a function from w to constraints.
_CLOSED_FORMS = "support", "project", "latex", "_describe"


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

    Two optional methods spare the workbench and the simulations a solver. They are checked against the
    constraints before they are used.

    ``support(z)``
        The largest z·w over the set.
    ``project(w)``
        The nearest point of the set.
    """

    def __init_subclass__(cls) -> None:
        # A parent's closed forms describe the parent's constraints.
        for name in outdated(cls, "constraints", _CLOSED_FORMS):
            setattr(cls, name, vars(ConvexSet).get(name))

    def _describe(self, into: Description) -> bool:
        """Add this set's terms and say so, if that can be done without cvxpy, which is slow to load."""
        return False

    def __copy__(self) -> Self:
        """A set that a later `set_params` on this one leaves alone. Arrays and functions are shared."""
        twin = object.__new__(type(self))
        for name, value in vars(self).items():
            vars(twin)[name] = copy.copy(value) if isinstance(value, ConvexSet) else value
        return twin

    __sklearn_clone__ = __copy__  # Rebuilding it from `get_params` would lose what is not a dataclass field.

    @abstractmethod
    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        """DCP constraints on w, with auxiliary variables if they help."""

    def __call__(self, w: cp.Variable) -> list[cp.Constraint]:
        return self.constraints(w)

    def __and__(self, other: SetLike) -> Intersection:
        return Intersection(self, as_set(other))

    def __rand__(self, other: SetLike) -> Intersection:
        return Intersection(as_set(other), self)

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
        """Change fields in place. On an intersection, a bare name reaches the one part that has it."""
        copy.copy(self)._assign(params)  # A refusal must leave this set as it was.
        self._assign(params)
        return self

    def _assign(self, params: dict[str, Any]) -> None:
        for key, value in params.items():
            name, _, rest = key.partition("__")
            candidates = [self] if name in self.get_params(deep=False) else self.parts()
            owners = [part for part in candidates if name in part.get_params(deep=False)]
            if len(owners) != 1:
                raise ValueError(
                    f"{key!r} names no single parameter of {self}, which has {[*self.get_params()] or 'none'}"
                )
            if rest:
                getattr(owners[0], name).set_params(**{rest: value})
            else:
                vars(owners[0])[name] = value  # Also for a frozen dataclass.
        for part in self.parts():
            getattr(part, "__post_init__", lambda: None)()


@dataclass(repr=False)
class Intersection(ConvexSet):
    """``left & right``."""

    left: ConvexSet
    right: ConvexSet

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        return [*self.left.constraints(w), *self.right.constraints(w)]

    def parts(self) -> list[ConvexSet]:
        return [*self.left.parts(), *self.right.parts()]

    def __repr__(self) -> str:
        return f"{self.left!r} & {self.right!r}"


@dataclass(repr=False)
class FunctionSet(ConvexSet):
    """The set given by a function from w to a constraint or a list of them."""

    function: Callable[[cp.Variable], Any]

    def constraints(self, w: cp.Variable) -> list[cp.Constraint]:
        result = self.function(w)
        constraints = list(result) if isinstance(result, Iterable) else [result]
        used = {v.id for item in constraints if isinstance(item, cp.Constraint) for v in item.variables()}
        if used and used.isdisjoint(v.id for v in w.variables()) and w.variables():
            raise ValueError(
                f"no constraint of {self} uses the function's argument: they are on another variable"
            )
        return constraints

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "<lambda>").replace("<lambda>", "a set of your own")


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


def checked_constraints(constraint: ConvexSet, w: cp.Variable) -> list[cp.Constraint]:
    """The set's constraints on w. One that cvxpy cannot show to be convex is refused by name."""
    constraints = constraint.constraints(w)
    for position, item in enumerate(constraints):
        if not isinstance(item, cp.Constraint):
            fault = "is not a cvxpy constraint"
        elif isinstance(item, cp.FiniteSet) or any(map(_is_integer, item.variables())):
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
        raise ValueError(f"constraint {position} of the set, {text[:200]}, {fault}")
    return constraints


def _is_integer(variable: cp.Variable) -> bool:
    return bool(variable.attributes["integer"] or variable.attributes["boolean"])
