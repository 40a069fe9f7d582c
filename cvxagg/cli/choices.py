"""Turn the words after --family and --set into a loss and a set."""

import inspect
import json
import re
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import fields, is_dataclass
from functools import reduce, wraps
from operator import and_
from pathlib import Path
from typing import Any

from cvxagg import geometry
from cvxagg.inputs import Array
from cvxagg.losses import BY_NAME, Binomial, Loss

_SET_FILE = re.compile(r"(.*\.py)(?::(\w+))?", re.IGNORECASE)


def make_family(text: str, trials: Array | None) -> Loss:
    """The loss for ``poisson`` or ``negative_binomial:r=3``. `trials` is the binomial's column."""
    if trials is None:
        return _build(text, BY_NAME, "--family")
    if _key(text) != "binomial":
        raise ValueError("--trials goes with --family binomial")
    return Binomial(trials)


def make_set(texts: Sequence[str]) -> geometry.ConvexSet:
    """The intersection of sets such as ``simplex``, ``ball:gamma=2,radius=3`` and ``mine.py:name``."""
    kinds = {
        re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower(): getattr(geometry, name)
        for name in geometry.__all__
        if is_dataclass(getattr(geometry, name))
        and name != "OracleSet"  # That takes a function, from a file.
    }
    parts = []
    for text in texts:
        file = _SET_FILE.fullmatch(text)
        parts.append(_from_file(Path(file[1]), file[2]) if file else _build(text, kinds, "--set"))
    return reduce(and_, parts)


def set_files(texts: Sequence[str]) -> list[Path]:
    """The Python files that the sets come from."""
    return [Path(file[1]) for file in map(_SET_FILE.fullmatch, texts) if file]


def _key(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def _build(text: str, kinds: Mapping[str, Any], option: str) -> Any:
    name, _, rest = text.partition(":")
    kind = next((kind for known, kind in kinds.items() if _key(known) == _key(name)), None)
    if kind is None:
        raise ValueError(f"{option} must be one of {', '.join(kinds)}, not {name!r}")
    pairs = [pair.rpartition("=") for pair in re.split(r",(?=\s*\w+\s*=)", rest) if pair]
    try:
        given = {key.strip(): _value(value) for key, _, value in pairs}
        return kind(*([given.pop("")] if "" in given else []), **given)  # The first field needs no name.
    except (TypeError, json.JSONDecodeError):
        usage = ",".join(f"{field.name}=…" for field in fields(kind) if field.init)
        raise ValueError(f"write {option} {name}{':' * bool(usage)}{usage}, not {text!r}") from None


def _value(text: str) -> Any:
    """A number, true or false, a list in brackets, or numbers by name in braces."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return json.loads(text if '"' in text else text.lower())


def _from_file(path: Path, name: str | None) -> geometry.ConvexSet:
    """A set or a function that the file defines."""
    name = name or "constraint"
    if not path.is_file():
        raise ValueError(f"--set names the file {path}, which does not exist")
    with _running(path):
        defined = runpy.run_path(str(path))
    if name not in defined:
        raise ValueError(f"{path} must define {name!r}: a set, or a function from w to cvxpy constraints")
    found = defined[name]
    if not inspect.isfunction(found):
        return geometry.as_set(found)

    @wraps(found)  # So that it asks for `data` and `names` if the function does.
    def constraint(w: Any, **arguments: Any) -> Any:
        with _running(path):
            return list(result) if inspect.isgenerator(result := found(w, **arguments)) else result

    constraint.__name__ = f"{path.name}:{name}"
    return geometry.as_set(constraint)


@contextmanager
def _running(path: Path) -> Iterator[None]:
    """Run a user's code. What it prints stays out of the results, and its errors name its line."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
