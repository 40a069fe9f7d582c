"""Rows on Dask. A pass runs the in-memory code on each block where it lies, and only results travel."""

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np

from cvxagg.inputs import Array
from cvxagg.rows.blocks import Rows, add
from cvxagg.rows.sources import Block, Source, unique

R = TypeVar("R")

LARGEST_GATHER = 50_000_000  # Entries that may come to the client, for work that needs all rows at once.
_FAN_IN = 16
# Dask has its workers give freed memory back at once, so every large temporary costs fresh pages. Vectors
# of this many rows are small enough to be reused, which makes a gradient pass nearly twice as fast.
_PIECE = 12_000
_VECTORS = ("y", "weight", "offset")


@dataclass(frozen=True)
class DaskRows:
    """What `Rows` is to arrays in memory. Each block of `source` holds the fields of a `Rows`.

    `y`, `weight` and `offset` are lazy views for callers that count or sum them; replacing one of the last
    two by None drops it. `thinned` is a small share of each block, and `bare` is the blocks without their
    columns. Both stay in the workers' memory.
    """

    source: Source
    row_shape: tuple[int, ...]
    y: da.Array
    weight: da.Array | None
    offset: da.Array | None
    transform: Callable[[Array], Array] | None = None
    thinned: Source | None = None
    bare: Source | None = None

    sparse = implicit = False

    @classmethod
    def of(cls, source: Source, row_shape: tuple[int, ...], weighted: bool, shifted: bool) -> "DaskRows":
        y, weight, offset = (source.then(operator.itemgetter(name)).lazy() for name in _VECTORS)
        return cls(source, row_shape, y, weight if weighted else None, offset if shifted else None)

    def __post_init__(self) -> None:
        if not isinstance(self.y, da.Array):
            raise ValueError("the responses of a model on Dask cannot be replaced: make a new Model")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.y), self.row_shape[-1]

    @property
    def entries(self) -> int:
        return len(self.y) * int(np.prod(self.row_shape))

    @property
    def pass_overhead(self) -> float:
        """What scheduling a pass and reading its blocks cost, in the multiply-adds of a matrix product."""
        return 2e8 + 2e7 * len(self.source.lengths) + 50 * self.entries

    def reduce(self, function: Callable[[Rows], R], merge: Callable[[R, R], R] = add) -> R:
        """Apply `function` to each ready block and merge the results in row order."""
        fields = ["F", *(name for name in _VECTORS if getattr(self, name) is not None)]
        return _merged(
            self.source.then(functools.partial(_visit, function, merge, fields, self.transform)), merge
        )

    def columns(self, chosen: np.ndarray) -> "DaskRows":
        """The same rows with some of the columns."""

        def pick(block: Block) -> Block:
            return block | {"F": block["F"][..., chosen]}

        source = (self.source if len(chosen) else self.bare or self.source).then(pick)
        shape = (*self.row_shape[:-1], len(chosen))
        return replace(self, source=source, row_shape=shape, thinned=self.thinned and self.thinned.then(pick))

    def sample(self, count: int) -> "DaskRows | Rows":
        """About `count` evenly spaced rows or fewer, left where they are. All the rows come `ready`."""
        if count >= self.shape[0]:
            return self.ready()
        source = self.thinned or self.source
        step = max(1, sum(source.lengths) // count)
        source = replace(
            source.then(functools.partial(_every, step)), lengths=tuple(-(-n // step) for n in source.lengths)
        )
        rows = DaskRows.of(source, self.row_shape, self.weight is not None, self.offset is not None)
        return replace(rows, transform=self.transform)

    def ready(self) -> Rows:
        """All the rows as one ready block, on the client."""
        if self.entries > LARGEST_GATHER:
            raise ValueError(
                f"this step needs all the rows in one place, but {self.entries:,} entries are more than the "
                f"{LARGEST_GATHER:,} that are brought from Dask. A smooth loss over a bounded set never does"
            )
        blocks = self.reduce(lambda block: [block])
        parts = ([getattr(block, name) for block in blocks] for name in ("F", *_VECTORS))
        return Rows(*(None if part[0] is None else np.concatenate(part) for part in parts))  # type: ignore[arg-type]

    def take(self, rows: Any) -> Rows:
        raise ValueError("rows on Dask cannot be picked by number: pass F in memory, or split it with Dask")


def _visit(function: Any, merge: Any, fields: list[str], transform: Any, block: Block) -> Any:
    rows = Rows(**{name: block[name] for name in fields}, transform=transform)
    pieces = (rows.take(slice(start, start + _PIECE)) for start in range(0, len(rows.y), _PIECE))
    weighty = (piece for piece in pieces if piece.weight is None or piece.weight.any())
    return _merge_all(merge, (piece.reduce(function, merge) for piece in weighty))


def _every(step: int, block: Block) -> Block:
    return {name: None if values is None else values[::step].copy() for name, values in block.items()}


def _merged(results: Source, merge: Callable[[R, R], R]) -> R:
    """Compute a result for each block, and merge them in row order by a tree. None stands for no rows."""
    level = list(results.lazy().to_delayed(optimize_graph=False))
    join = dask.delayed(functools.partial(_merge_all, merge), name=unique("merge"))
    while len(level) > _FAN_IN:
        level = [join(level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
    return _merge_all(merge, dask.compute(*level, optimize_graph=False))


def _merge_all(merge: Callable[[R, R], R], results: Iterable[R | None]) -> Any:
    present = (result for result in results if result is not None)
    return functools.reduce(merge, present, next(present, None))  # type: ignore[arg-type]


def survey(source: Source, look: Callable[[Block], R], merge: Callable[[R, R], R]) -> tuple[R, list[Source]]:
    """The first pass: the merged ``look(block)``, and the source, its thinned copy and its bare copy.

    The copies are made while the blocks are at hand anyway. A start from the thinned one saves passes.
    """
    count = source.arrays[0].numblocks[0]

    def visit(block: Block) -> tuple[Any, Block, Block]:
        F = block["F"]
        # About 3·√(n·M) rows in all, if the other blocks are as long as this one.
        thinned = _every(max(10, int(np.sqrt(count * len(F) / (F.shape[1] + 1)) / 3)), block)
        return (look(block), [(len(F), len(thinned["F"]))]), thinned, _every(1, block | {"F": F[:, :0]})

    kept = [source.then(visit).lazy().persist(optimize_graph=False)]
    results, thinned, bare = (Source(kept, operator.itemgetter(position)) for position in range(3))
    found, sizes = _merged(results, lambda a, b: (merge(a[0], b[0]), a[1] + b[1]))
    whole, few = zip(*sizes, strict=True)
    return found, [
        replace(source, lengths=whole),
        replace(thinned, lengths=few),
        replace(bare, lengths=whole),
    ]
