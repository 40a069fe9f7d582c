"""Share blocks of rows among threads.

One thread per block beats a threaded BLAS: it also spreads the exponentials, and it keeps NumPy's and
SciPy's separate BLAS pools from fighting over the cores. We use as many threads as BLAS was allowed.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator
from functools import cache
from typing import Any, NamedTuple, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


class _Blas(NamedTuple):
    get: Callable[[], int]
    set: Callable[[int], Any]


@cache
def _libraries() -> tuple[list[_Blas], list[_Blas]]:
    """The threaded BLAS libraries whose limit is the process's, and those whose limit is each thread's."""
    shared, local = [], []
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        layer = getattr(library, "threading_layer", None)
        if layer in ("disabled", "sequential"):  # Such as the one in SCS. It says nothing of the user's wish.
            continue
        if library.internal_api == "openblas" and layer == "pthreads":
            # threadpoolctl gives this limit to the first thread that sets it, and then ignores all others,
            # the user's included. So we call the library's own functions.
            name = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
            shared.append(_Blas(library.dynlib[name], library.dynlib[name.replace("_get_", "_set_")]))
        else:
            local.append(_Blas(library.get_num_threads, library.set_num_threads))
    return shared, local


def _limit(libraries: list[_Blas]) -> list[int]:
    """Set each library to one thread, and give the numbers that they had."""
    counts = [library.get() or 1 for library in libraries]
    for library, count in zip(libraries, counts, strict=True):
        if count > 1:
            library.set(1)
    return counts


def _restore(libraries: list[_Blas], counts: list[int]) -> None:
    for library, count in zip(libraries, counts, strict=True):
        if count > 1 and library.get() == 1:  # Any other number has been set by the user since.
            library.set(count)


class _ThisThread(threading.local):
    depth = 0  # How many `single_blas` blocks it is inside.
    allowed = 1
    counts: list[int]


class _SingleBlas(ContextDecorator):
    """Holds BLAS to one thread. The first thread to enter sets a shared limit, and the last restores it."""

    def __init__(self) -> None:
        self.thread, self.holders = _ThisThread(), 0
        self.counts: list[int] = []
        self.start_afresh()

    def start_afresh(self) -> None:
        """After a fork, only the thread that forked is left."""
        self.lock = threading.Lock()
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="cvxagg")
        if self.holders and not self.thread.depth:
            _restore(_libraries()[0], self.counts)
        self.holders = min(self.thread.depth, 1)

    def __enter__(self) -> int:
        thread = self.thread
        if not thread.depth:
            shared, local = _libraries()
            with self.lock:
                if not self.holders:
                    self.counts = _limit(shared)
                self.holders += 1
            thread.counts = _limit(local) if local else []
            thread.allowed = min(self.counts + thread.counts or [1])
        thread.depth += 1
        return thread.allowed

    def __exit__(self, *error: object) -> None:
        thread = self.thread
        thread.depth -= 1
        if not thread.depth:
            shared, local = _libraries()
            if local:
                _restore(local, thread.counts)
            with self.lock:
                self.holders -= 1
                if not self.holders:
                    _restore(shared, self.counts)


_single = _SingleBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_single.start_afresh)


def single_blas() -> _SingleBlas:
    """A context, or a decorator, in which BLAS has one thread. Entering it gives `allowed_threads`."""
    return _single


def allowed_threads() -> int:
    """How many threads the user allows BLAS, by the environment or by threadpoolctl, whatever we have set."""
    if _single.thread.depth:
        return _single.thread.allowed
    shared, local = _libraries()
    with _single.lock:
        counts = _single.counts if _single.holders else [library.get() for library in shared]
    return min(counts + [library.get() or 1 for library in local], default=1)


def in_threads(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """``[function(item) for item in items]``. The calling thread works too, so it never waits for a start."""
    if len(items) == 1:
        return [function(items[0])]
    results: list[Any] = [None] * len(items)
    waiting = list(reversed(range(len(items))))

    def work() -> None:
        with single_blas():  # A helper may have a limit of its own.
            while True:
                try:
                    position = waiting.pop()
                except IndexError:
                    return
                results[position] = function(items[position])

    with single_blas() as count:
        helpers = [_single.pool.submit(work) for _ in range(min(count, len(items)) - 1)]
        try:
            work()
        finally:
            waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results
