"""A user's Dask arrays and frames as one stream of blocks, each with its rows of F and of every vector."""

import functools
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, TypeAlias

import dask
import dask.array as da
import numpy as np
from dask.core import get_dependencies
from dask.delayed import Delayed
from dask.sizeof import sizeof

from cvxagg.inputs import as_floats

Block: TypeAlias = dict[str, Any]

_HEAVY_BYTES = 2**16


@dataclass(frozen=True)
class Source:
    """``read(*blocks)`` makes a block from those of `arrays`. `lengths` are known after the first pass."""

    arrays: Sequence[da.Array]
    read: Callable[..., Any]
    lengths: tuple[int, ...] = ()
    owners: Any = None  # A cluster frees persisted data with its last future, and optimised graphs hold none.

    def then(self, step: Callable[[Any], Any]) -> "Source":
        """The same source with `step` applied to each block, in the same task."""
        return replace(self, read=functools.partial(_compose, step, self.read))

    def lazy(self) -> da.Array:
        """An array in name only, whose chunks are whatever `read` returns."""
        axes = [item for array in self.arrays for item in (array, ("i", "ij", "ikl")[array.ndim - 1])]
        call = functools.partial(_on_chunks, self.read)
        array = da.blockwise(call, "i", *axes, name=unique("pass"), align_arrays=False, meta=np.empty(0))
        return da.Array(array.dask, array.name, (self.lengths,), dtype=float) if self.lengths else array


def unique(word: str) -> str:
    return f"cvxagg-{word}-{uuid.uuid4().hex}"


def _compose(outer: Callable[[Any], Any], inner: Callable[..., Any], *args: Any) -> Any:
    return outer(inner(*args))


def _on_chunks(read: Callable[..., Any], *chunks: Any) -> Any:
    def bare(chunk: Any) -> Any:  # Dask wraps a chunk in a list for each axis that it is not mapped over.
        return bare(chunk[0]) if isinstance(chunk, list) else chunk

    return read(*map(bare, chunks))


def as_source(F: Any, vectors: Mapping[str, Any]) -> Source:
    """Blocks that hold "F", in whole rows, and each of the `vectors` under its name."""
    given = F, vectors
    if _is_frame(F):
        first = _joined({"F": F} | {name: vector for name, vector in vectors.items() if _is_frame(vector)})
        vectors = {name: vector for name, vector in vectors.items() if not _is_frame(vector)}
        counts = Source([first], lambda block: np.array([len(block["F"])])).lazy()
        cuts = tuple(map(int, np.ravel(dask.compute(*counts.to_delayed(False))))) if vectors else ()
        if any(hasattr(vector, "iloc") for vector in vectors.values()):
            head, *rest = dask.compute(*Source([first], itemgetter("index")).lazy().to_delayed(False))
            vectors = {name: _aligned(vector, name, head.append(rest)) for name, vector in vectors.items()}
    else:
        first = _checked(F, "F")
        if first.ndim not in (1, 2, 3) or 0 in first.shape:
            raise ValueError(f"F needs at least one row and one column, but has shape {first.shape}")
        first = first.rechunk(dict.fromkeys(range(1, first.ndim), -1))
        cuts = first.chunks[0]
    arrays = [first, *(_as_vector(vector, name, cuts) for name, vector in vectors.items())]
    # Dask's optimiser gives one key different tasks in different graphs, which a scheduler that remembers
    # the key takes for a fault. So the graph is optimised here, once, and passes build on it as it is.
    return Source(dask.optimize(*arrays), functools.partial(_block, list(vectors)), owners=(given, arrays))


def _block(names: list[str], first: Any, *vectors: Any) -> Block:
    block = first if isinstance(first, dict) else {"F": first[:, None] if first.ndim == 1 else first}
    return {name: block[name] for name in block if name != "index"} | dict(zip(names, vectors, strict=True))


def _aligned(vector: Any, what: str, index: Any) -> Any:
    """A pandas vector in the order of a Dask frame's `index`, which Dask may have sorted."""
    if not hasattr(vector, "iloc") or len(vector) != len(index) or vector.index.equals(index):
        return vector
    numbered = np.array_equal(vector.index, np.arange(len(vector)))
    if numbered and not index.is_unique:  # Each partition numbers its own rows, so neither index names any.
        return vector
    if not numbered and index.is_unique and vector.index.is_unique and index.isin(vector.index).all():
        return vector.loc[index]
    raise ValueError(
        f"the indexes of F and {what} differ, so their rows cannot be paired: take both from one Dask frame, "
        f"or pass {what} as an array in the order of F's rows"
    )


def _is_frame(values: Any) -> bool:
    return dask.is_dask_collection(values) and hasattr(values, "map_partitions")


def _joined(frames: Mapping[str, Any]) -> da.Array:
    """Frames are joined before they become arrays.

    Dask would otherwise plan each on its own: it would group their partitions differently, and after a merge
    or a shuffle their rows could come in different orders.
    """
    frames = {name: frame.to_frame() if frame.ndim == 1 else frame for name, frame in frames.items()}
    first, *rest = frames.values()
    for name, frame in frames.items():
        if frame.npartitions != first.npartitions:
            counts = f"{name} has {frame.npartitions} partitions, but F has {first.npartitions}"
            raise ValueError(f"{counts}: take both from one frame")
        if name != "F" and len(frame.columns) != 1:
            raise ValueError(f"{name} must have one value per row, but has {len(frame.columns)} columns")
        for label, kind in frame.dtypes.items():
            if kind.kind not in "biuf":
                raise ValueError(f"column {str(label)!r} of {name} must hold real numbers, not {kind}")
    options = {"names": list(frames), "meta": (None, object), "enforce_metadata": False}
    blocks = first.map_partitions(_frames_block, *rest, **options).optimize()
    keys = blocks.__dask_keys__()
    return _with_data_sent(
        da.Array(blocks.__dask_graph__(), keys[0][0], ((np.nan,) * len(keys),), dtype=float)
    )


def _frames_block(*partitions: Any, names: list[str]) -> Block:
    if not all(partition.index.equals(partitions[0].index) for partition in partitions):
        raise ValueError(f"the indexes of {' and '.join(names)} differ: take them from one frame")
    F, *vectors = (partition.to_numpy(float, na_value=np.nan) for partition in partitions)
    return _block(names[1:], F, *(vector[:, 0] for vector in vectors)) | {"index": partitions[0].index}


def _checked(array: Any, what: str) -> da.Array:
    dense = isinstance(array, da.Array) and isinstance(array._meta, np.ndarray)
    if not dense or array.dtype.kind not in "biuf":
        raise ValueError(f"{what} on Dask must be a frame or a dense array of real numbers, not {array!r}")
    array = _with_data_sent(array)
    return array.compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _as_vector(values: Any, what: str, cuts: tuple[int, ...]) -> da.Array:
    n = sum(cuts)
    if _is_frame(values):
        values = values.astype(float).to_dask_array()
    elif not dask.is_dask_collection(values):
        values = as_floats(values, what)
        if values.ndim == 0 and what == "offset":
            return da.full(n, float(values), chunks=(cuts,))
        values = da.from_array(values, name=False, chunks={0: cuts} if values.shape[:1] == (n,) else -1)
    values = _checked(values, what)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (n,):
        raise ValueError(f"{what} must have one value for each of {n:,} rows, but has shape {values.shape}")
    return values.astype(float).rechunk((cuts,))


def _with_data_sent(array: da.Array) -> da.Array:
    """Data that came from the client's memory sits in the graph. Send it now, or every pass would."""
    graph = dict(array.dask)
    heavy = [key for key in graph if sizeof(graph[key]) > _HEAVY_BYTES and not get_dependencies(graph, key)]
    for sent in dask.persist(*(Delayed(key, {key: graph[key]}) for key in heavy), optimize_graph=False):
        graph.update(sent.dask)
    return da.Array(graph, array.name, array.chunks, meta=array._meta)
