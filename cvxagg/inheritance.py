"""When a subclass redefines a set or a loss, the shortcuts that it inherits no longer describe it."""

from collections.abc import Iterable
from typing import Any, NoReturn


class Absent:
    """Hides an inherited attribute, so that ``hasattr`` is false."""

    def __get__(self, instance: Any, owner: type | None = None) -> NoReturn:
        raise AttributeError("this class redefines its parent, so the parent's shortcut does not apply")


def owner(cls: type, name: str) -> type | None:
    return next((base for base in cls.__mro__ if name in vars(base)), None)


def outdated(cls: type, definition: str, shortcuts: Iterable[str]) -> list[str]:
    """The `shortcuts` that were written beside an earlier version of the method `definition`."""
    current = owner(cls, definition)
    owners = ((name, owner(cls, name)) for name in shortcuts)
    return [
        name
        for name, base in owners
        if current and base and current not in base.__mro__ and _is_concrete(base, definition)
    ]


def _is_concrete(base: type, definition: str) -> bool:
    method = getattr(base, definition, None)
    return method is not None and not getattr(method, "__isabstractmethod__", False)
