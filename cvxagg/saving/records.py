"""A dataclass's fields as strict JSON, and back. Only numbers, text, lists and arrays are ever rebuilt."""

from collections.abc import Collection
from dataclasses import fields
from typing import Any, TypeAlias

import numpy as np

Record: TypeAlias = dict[str, Any]


def encode(value: Any) -> Any:
    """`value` in JSON's types. An array, and a number that is not finite, become ``{"array": ...}``."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value)):
        return value
    array = np.asarray(value)
    if array.dtype == object:
        array = np.array(array.tolist())
    if array.dtype.kind not in "biufU":
        raise ValueError(f"a model file holds only numbers and text, not {value!r:.60}: use pickle instead")
    spelled = array.dtype.kind == "f" and not np.isfinite(array).all()
    return {"array": (array.astype(str) if spelled else array).tolist(), "type": array.dtype.kind}


def decode(value: Any) -> Any:
    """The reverse of `encode`. Lists come back as tuples, which a frozen dataclass can hold."""
    if isinstance(value, dict):
        kind = {"b": bool, "i": np.intp, "u": np.uintp, "f": float, "U": str}[value["type"]]
        return np.array(value["array"], dtype=kind)[()]
    return tuple(map(decode, value)) if isinstance(value, list) else value


def encode_fields(instance: Any, but: Collection[str] = ()) -> Record:
    """The fields that a dataclass is built from. One that is added later is saved with no change here."""
    names = [field.name for field in fields(instance) if field.init and field.name not in but]
    return {name: encode(getattr(instance, name)) for name in names}


def decode_fields(record: Record) -> Record:
    """Keywords for the dataclass. A field that is newer than the file is left to its default."""
    return {name: decode(value) for name, value in record.items()}
