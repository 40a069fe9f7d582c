"""A digest of data and code that is the same in every process, and changes when either does.

Code counts by its source, without comments or layout. Pickles will not do: they name a function rather than
hold it, or else hold its bytecode, its file and its line numbers.
"""

import ast
import hashlib
import inspect
import linecache
import types
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from cvxagg.lazy import cached_property
from cvxagg.study.shipping import library_version

_METHODS = (types.FunctionType, property, cached_property, staticmethod, classmethod)


def fingerprint(*values: Any) -> str:
    """Sixteen hexadecimal digits. A user's function counts with its code and every value that it names."""
    digest = hashlib.sha256()
    for part in _parts(values, {}):
        digest.update(part.encode(errors="backslashreplace") + b"\0" if isinstance(part, str) else part)
    return digest.hexdigest()[:16]


def _parts(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[Any]:
    if value is None or isinstance(value, str | bytes | int | float | complex | np.generic):
        yield repr(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype}{value.shape}"
        yield np.ascontiguousarray(value).ravel().view(np.uint8).data
    elif id(value) in seen:
        yield f"as at {seen[id(value)][0]}"
    else:
        # Whether equal constants are one object is Python's choice.
        if not isinstance(value, tuple | frozenset):
            seen[id(value)] = len(seen), value
        yield f"{type(value).__qualname__}("
        for item in _contents(value):
            yield from _parts(item, seen)
        yield ")"


def _contents(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, types.CodeType):
        return _source(value)
    if isinstance(value, types.ModuleType):
        file = getattr(value, "__file__", None)
        return value.__name__, library_version(value.__name__) or (file and Path(file).read_bytes())
    # From Python 3.14 a partial counts as a routine, but its arguments are state like any object's.
    if isinstance(value, type) or (inspect.isroutine(value) and not isinstance(value, partial)):
        return _definition(value)
    try:
        # What pickle would store: how to make the object, its state, and its items.
        recipe = value.__reduce_ex__(2)
    except Exception:  # A lock, say, which has no contents that matter.
        return [repr(type(value))]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _definition(value: Any) -> Any:
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    module = getattr(value, "__module__", None) or "builtins"
    cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    if version := library_version(module):
        return module, getattr(value, "__qualname__", ""), version, cells
    if isinstance(value, type):
        own = {k: v for k, v in vars(value).items() if isinstance(v, _METHODS) or not k.startswith("_")}
        own.pop("__annotate_func__", None)  # It sees the whole class body, line number included.
        inner = ("fget", "func", "__func__")
        return value.__bases__, {
            k: next((getattr(v, a) for a in inner if hasattr(v, a)), v) for k, v in own.items()
        }
    if not isinstance(value, types.FunctionType):
        return [module, getattr(value, "__qualname__", ""), getattr(value, "__wrapped__", None)]
    names = {name for code in _nested(value.__code__) for name in code.co_names}
    named = {name: value.__globals__[name] for name in sorted(names & value.__globals__.keys())}
    return value.__code__, value.__defaults__, value.__kwdefaults__, cells, named


def _source(code: types.CodeType) -> Any:
    """A function's text, provided that it compiles to the code in memory: a file can change after loading."""
    if code.co_qualname.startswith("__create_fn__"):  # A dataclass writes these methods from its fields.
        return code.co_name, code.co_varnames, code.co_names
    linecache.checkcache(code.co_filename)
    nodes, compiled = _parsed("".join(linecache.getlines(code.co_filename)))
    if code in compiled:
        # Several lambdas can share a line. Ours is the innermost whose body holds all of our instructions.
        places = [(a, c) for a, b, c, d in code.co_positions() if c is not None and (a, c) != (b, d)]
        for node in reversed(nodes):
            if isinstance(node, ast.Lambda):
                body = node.body
                start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
                ours = code.co_name == "<lambda>" and all(start <= place < end for place in places)
                first = node
            else:
                ours, first = code.co_name == node.name, [*node.decorator_list, node][0]
            if ours and first.lineno == code.co_firstlineno:
                return [ast.unparse(node)]
    return code.co_code, code.co_consts, code.co_names  # Typed at a prompt, say. Only this is left of it.


@lru_cache(maxsize=64)
def _parsed(text: str) -> tuple[list[Any], list[types.CodeType]]:
    """A file's functions as syntax trees, the outer ones first, and as code."""
    try:
        tree = ast.parse(text)
        compiled = list(_nested(compile(tree, "<fingerprint>", "exec", dont_inherit=True)))
    except SyntaxError:
        return [], []
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)], compiled


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
