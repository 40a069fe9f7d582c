"""What a route hands back: where it stopped, how good that is, and how it got there."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Literal

import numpy as np

from cvxagg.inputs import Array
from cvxagg.lazy import cached_property

Kind = Literal["start", "step", "columns", "solve", "conditioning", "retry", "polish"]


class Status(Enum):
    """How a fit ended. Only `certificate.certify` awards the first."""

    SOLVED = "solved"
    UNPROVEN = "no bound has reached the tolerance"
    STALLED = "no more progress was possible"
    STEP_LIMIT = "Newton's method ran out of steps"
    USER_LIMIT = "it was stopped at a limit of your own"
    LOST_DIGITS = "large weights cancel, so that θ is lost to rounding"
    RUNAWAY = "the weights seem to run away along a curved side of the set, so there may be no optimum"


class SolverFailure(Exception):
    """A solver gave no usable point. `final` means that no other may take its place."""

    def __init__(self, reason: str, *, final: bool = False) -> None:
        super().__init__(reason)
        self.final = final


@dataclass(frozen=True)
class Event:
    """One line of a fit's history.

    Attributes
    ----------
    kind : {"start", "step", "columns", "solve", "conditioning", "retry", "polish"}
    note : str
    objective : float or None
        The objective after the event, if it was measured on all the rows. It is an upper bound on the
        optimum.
    predicted : float or None
        For a step, the decrease that the quadratic model predicted.
    seconds : float
        Since the solve began.
    weights : ndarray of shape (M,), or None
    intercept : float
        The iterate that goes with `objective`.
    bound : float or None
        A proven lower bound on the optimum, from that iterate alone. It is worked out when first asked for.
    """

    kind: Kind
    note: str
    objective: float | None = None
    predicted: float | None = None
    seconds: float = 0.0
    intercept: float = 0.0
    # The number of weights, those that were being fitted, and their values. A wide fit never stores the rest.
    iterate: tuple[int, Any, Array] | None = field(default=None, repr=False, compare=False)
    prove: Callable[[Array, float], float] | None = field(default=None, repr=False, compare=False)

    @property
    def weights(self) -> Array | None:
        if self.iterate is None:
            return None
        weights = np.zeros(self.iterate[0])
        weights[self.iterate[1]] = self.iterate[2]
        return weights

    @cached_property
    def bound(self) -> float | None:
        weights = self.weights
        return None if self.prove is None or weights is None else self.prove(weights, self.intercept)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "prove": None}  # It holds the rows.


@dataclass(frozen=True)
class Trace:
    """Keeps a fit's history, calls the user back, and watches the clock."""

    size: int
    events: list[Event] = field(default_factory=list)
    began: float = field(default_factory=time.perf_counter)
    callback: Callable[[Event], Any] | None = None
    time_limit: float = np.inf
    prove: Callable[[Array, float], float] | None = None
    stopped: list[str] = field(default_factory=list)
    columns: Any = field(default_factory=lambda: slice(None))  # Those that the points passed to `add` cover.
    step_kind: Kind = "step"

    def add(self, kind: Kind, note: str, point: Any = None, predicted: float | None = None) -> None:
        event = Event(self.step_kind if kind == "step" else kind, note, None, predicted, self.seconds)
        if point is not None:
            iterate = self.size, self.columns, point.w
            vars(event).update(
                objective=point.objective, intercept=point.intercept, iterate=iterate, prove=self.prove
            )
        self.events.append(event)
        if self.callback is not None and self.callback(event) is True:
            self.stopped.append("the callback stopped it")

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def interruption(self) -> str:
        """Why the fit must stop now, if it must."""
        late = f"it reached the time_limit of {self.time_limit:g} s" if self.seconds > self.time_limit else ""
        return self.stopped[0] if self.stopped else late

    def silent(self) -> Trace:
        """A trace for a side calculation, whose steps are not the fit's."""
        return replace(self, events=[], callback=None)
