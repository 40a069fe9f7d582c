"""Call a user's function of w, and read what it returns as the user meant it.

This module imports cvxpy, which is slow to load, so others import it only when they have such a function.
"""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.wraps import psd_wrap
from cvxpy.atoms.pnorm import PnormApprox
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Equality, Inequality
from cvxpy.lin_ops.lin_utils import ID_COUNTER, get_id
from cvxpy.utilities.canonical import Canonical

from cvxagg.geometry.context import NOWHERE, Context, Data
from cvxagg.solvers.cones import CVXPY_LOCK

# A negative eigenvalue of a correlation matrix that is below this share of the largest is only rounding,
# even in single precision.
_ROUNDED_EIGENVALUE = 1e-6
_WHOLE = str, np.ndarray, Canonical  # What a function returns is flattened down to these.


class _Named(cp.Variable):
    """What w is while a user's function runs. Before and after, it is an ordinary variable."""

    context: Context

    def __getitem__(self, key: Any) -> cp.Expression:
        if isinstance(key, str):
            key = int(self.context.positions([key], "w[...]")[0])
        elif not isinstance(key, int | slice) and (names := _names_in(key)):
            key = self.context.positions(names, "w[...]")
        return super().__getitem__(key)


def _names_in(key: Any) -> list[Any] | None:
    if not isinstance(key, Iterable) or (isinstance(key, np.ndarray) and key.dtype.kind not in "OUT"):
        return None
    return list(key) if any(isinstance(item, str) for item in key) else None


def call(function: Callable[..., Any], w: cp.Expression, context: Context) -> list[Any]:
    """The constraints or the penalty that `function` states for w, which may be any affine expression.

    A function that has no context of its own, but is called by one that has, shares that one's.
    """
    with CVXPY_LOCK:
        if context is NOWHERE:
            context = next((v.context for v in w.variables() if isinstance(v, _Named)), NOWHERE)
        variable: Any = w if isinstance(w, cp.Variable) else cp.Variable(w.shape, name="w")
        arguments = _arguments(function, context, w)
        before = type(variable), vars(variable).get("context")
        variable.__class__, variable.context = _Named, context
        try:
            items = _listed(function, variable, arguments)
        finally:
            variable.__class__, variable.context = before
        parts = nodes(items)
        elsewhere = not any(part is variable for part in parts) and any(type(p) is cp.Variable for p in parts)
        if elsewhere and "data" not in arguments and all(isinstance(item, cp.Constraint) for item in items):
            raise ValueError(
                f"no constraint of {getattr(function, '__name__', 'the set')} uses the function's argument: "
                "they are on another variable"
            )
        if variable is w and not any(map(_is_suspect, parts)):
            return items
        return [_mended(item, variable, w) if isinstance(item, Canonical) else item for item in items]


def _arguments(function: Any, context: Context, w: cp.Expression) -> dict[str, Any]:
    """`data` and `names`, if the function has such parameters and has not given them values itself."""
    if inspect.isfunction(function) and not vars(function):
        code = function.__code__
        if code.co_argcount + code.co_kwonlyargcount == 1:
            return {}
    arguments: dict[str, Any] = {}
    for parameter in list(inspect.signature(function).parameters.values())[1:]:
        needed = parameter.default is parameter.empty
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.name == "data" and (needed or (parameter.default is None and context.table)):
            arguments["data"] = Data(context, w)
        elif parameter.name == "names" and (needed or parameter.default is None) and context.names:
            arguments["names"] = list(context.names[: w.size])
        elif needed:
            raise ValueError(
                f"nothing can be passed for the parameter {parameter.name!r}: a set or a penalty takes w, "
                "and may take `data`, or `names` if the columns have names"
            )
    return arguments


def _listed(function: Any, w: cp.Variable, arguments: dict[str, Any]) -> list[Any]:
    def flat(result: Any) -> Iterator[Any]:
        if hasattr(result, "__iter__") and not isinstance(result, _WHOLE):
            for item in result:
                yield from flat(item)
        else:
            yield result

    try:
        return list(flat(function(w, **arguments)))
    except (ZeroDivisionError, ValueError) as error:  # The command line wraps a function's errors.
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        if not any(frame.name == "pow_high" for frame in frames):
            raise
    from unittest.mock import patch  # Slow to load.

    # cp.pnorm rounds 1/p to a fraction, which is zero for a large p. The exact norm has no such trouble.
    with patch.object(sys.modules[PnormApprox.__module__], "PnormApprox", cp.Pnorm):
        return list(flat(function(w, **arguments)))


def _is_suspect(node: Any) -> bool:
    kind = type(node)
    return kind is QuadForm or kind is PnormApprox or len(getattr(node, "_shape", ())) == 2


def _mended(root: Any, variable: cp.Variable, w: cp.Expression) -> Any:
    """`root` with w for `variable`, and with the slips below put right. Sound parts are not rebuilt."""
    done: dict[int, Any] = {id(variable): w}

    def visit(node: Any) -> Any:
        if id(node) in done or not node.args or not isinstance(node.args[0], cp.Expression | cp.Constraint):
            return done.get(id(node), node)
        arguments = [visit(argument) for argument in node.args]
        if (
            len(arguments) > 1
            and isinstance(node, cp.Expression | Equality | Inequality)
            and len(node.shape) == 2
        ):
            arguments = _with_flat_limits(node, arguments)
        same = all(new is old for new, old in zip(arguments, node.args, strict=True))
        found = node if same else node.copy(arguments)
        if type(found) is QuadForm:
            found = _semidefinite(found, as_squares=isinstance(root, cp.Constraint))
        elif type(found) is PnormApprox and found.p != found.original_p and found.approx_error > 1e-15:
            found = cp.Pnorm(found.args[0], found.original_p, found.axis, found.keepdims)
        done[id(node)] = found
        return found

    return visit(root)


def _with_flat_limits(node: Any, arguments: list[Any]) -> list[Any]:
    """A vector beside a column of as many numbers broadcasts to a square, which is seldom what was meant."""
    plain = [part.args[0] if isinstance(part, broadcast_to) else part for part in arguments]
    count = node.shape[0]
    columns = [part.shape == (count, 1) and not part.variables() for part in plain]
    if count == 1 or node.shape != (count, count) or not any(columns):
        return arguments
    if not any(part.shape == (count,) for part in plain):
        return arguments
    if not isinstance(node, cp.Constraint):
        raise ValueError(
            f"numbers of shape ({count}, 1) meet a vector of shape ({count},) in {str(node)[:100]}, which "
            "makes a square matrix. Flatten them with .ravel(), or write w[None, :] if you mean the square"
        )
    return [part[:, 0] if column else part for part, column in zip(plain, columns, strict=True)]


def _semidefinite(form: QuadForm, *, as_squares: bool) -> Any:
    """cvxpy judges a matrix's eigenvalues against a fixed threshold. We judge them in no units at all."""
    x, given = form.args
    if given.parameters() or isinstance(given, psd_wrap) or not isinstance(given.value, np.ndarray):
        return form
    diagonal = np.abs(given.value.diagonal())
    if not 0 < (top := diagonal.max()) < np.inf:
        return form
    sign, size = np.sign(given.value.trace()) or 1.0, np.sqrt(np.where(diagonal > 0, diagonal, top))
    scaled = sign * given.value / size / size[:, None]
    try:
        definite = np.linalg.cholesky(scaled).diagonal().min() ** 2 > _ROUNDED_EIGENVALUE
    except np.linalg.LinAlgError:
        definite = False
    matrix = sign * given.value
    if not definite:
        values, vectors = np.linalg.eigh(scaled)
        if values[0] < -_ROUNDED_EIGENVALUE * values[-1]:
            raise ValueError(
                f"the matrix in quad_form({str(x)[:100]}, ...) has eigenvalues of both signs, so that is "
                "not convex by the DCP rules"
            )
        real = values > len(values) * np.finfo(float).eps * values[-1]
        root = (vectors[:, real] * np.sqrt(values[real])).T * size
        if as_squares:  # cvxpy's own factorisation would meet the negative pivots again.
            return sign * top * cp.sum_squares(root / np.sqrt(top) @ x)
        matrix = root.T @ root
    sound = QuadForm(x, psd_wrap(cp.Constant(matrix)))
    return sound if sign > 0 else -sound


def nodes(items: Iterable[Any]) -> list[Any]:
    """Every part of some constraints and expressions, once."""
    found, waiting = dict[int, Any](), list(items)
    while waiting:
        if id(node := waiting.pop()) not in found:
            found[id(node)] = node
            waiting += getattr(node, "args", ())
    return list(found.values())


def with_distinct_ids(items: list[Any], w: cp.Variable) -> list[Any]:
    """cvxpy tells variables apart by a counter, so one that was made in another process can pass for ours."""
    leaves = [node for node in nodes(items) if node is not w and type(node) in (cp.Variable, cp.Parameter)]
    ID_COUNTER.count = max([ID_COUNTER.count, *(leaf.id + 1 for leaf in leaves)])
    if len({w.id, *(leaf.id for leaf in leaves)}) > len(leaves):
        return items
    for leaf in leaves:
        leaf.id = get_id()
    return [item.tree_copy() if isinstance(item, Canonical) else item for item in items]
