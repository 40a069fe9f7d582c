"""The result of a fit."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxagg.geometry.base import ConvexSet, FunctionSet
from cvxagg.inputs import Array
from cvxagg.model import assessment
from cvxagg.model.data import ChangedError
from cvxagg.model.predictor import Predictor
from cvxagg.routes.outcome import Event
from cvxagg.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cvxagg.model.model import Model

_MOST_ROWS = 40


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Predictor):
    """Optimal weights, with the evidence that they are optimal.

    Attributes
    ----------
    weights : ndarray of shape (M,)
    intercept : float
        Zero if the model has none.
    objective : float
        The mean half deviance, plus the penalty.
    gap : float
        How far above the optimum the objective can be.
    proof : bool
        Whether `gap` is a proven bound. Otherwise it is what a quadratic model of the loss still promises.
    converged : bool
        False only for the fit that a `ConvergenceError` carries.
    gradient : ndarray of shape (M,)
        Of the mean loss, in the weights.
    route, solver : str
        "newton" or "conic", and what minimised over the set.
    seconds : float
    history : tuple of Event
        Each step, and any conditioning, retry or polish.
    notes : tuple of str
        What the summary says about gaps, floors and identical columns.
    names : tuple of str, or None
    named_weights : dict
    classes : tuple, or None
        The labels of y, if it had any.
    constraint, penalty, model
        What was solved. A pickled fit drops the model, and a set or penalty that is the user's own code.
    """

    objective: float
    gap: float
    proof: bool
    converged: bool
    gradient: Array
    route: str
    solver: str
    seconds: float
    history: tuple[Event, ...]
    notes: tuple[str, ...]
    title: str
    mean_deviance: float
    constraint: ConvexSet | None
    penalty: Any = None
    checksum: int | None = None  # Of the set and the penalty, as they were compiled.
    model: "Model | None" = field(default=None)

    @cached_property
    def column_deviances(self) -> Array:
        """The mean deviance of each column used alone as θ. It costs a pass over F, so it is lazy."""
        assert self.model is not None  # Pickling fills this in before it drops the model.
        return self.model.column_deviances()

    def summary(self) -> Table:
        """The weights by name, each column's own deviance beside the aggregate's, and how the fit went."""
        shown = np.arange(len(self.weights))
        notes = list(self.notes)
        if len(shown) > _MOST_ROWS:
            used = np.count_nonzero(self.weights)
            shown = np.argsort(-np.abs(self.weights), kind="stable")[: max(min(used, _MOST_ROWS), 1)]
            notes.append(
                f"{used:,} of {len(self.weights):,} weights are not zero; the {len(shown)} largest are shown."
            )
        labels, own = self.labels, self.column_deviances
        rows: list[list[Any]] = [[labels[j], float(self.weights[j]), float(own[j])] for j in shown]
        rows += [["(intercept)", self.intercept, None]] if self.intercept else []
        rows.append(["(aggregate)", None, self.mean_deviance])
        verdict = [
            f"Objective {self.objective:.10g}; {self._gap_text}.",
            f"Route {self.route}, solver {self.solver}, {self.seconds * 1e3:,.1f} ms.",
        ]
        return Table(self._heading, ["column", "weight", "mean deviance"], rows, verdict + notes)

    report = assessment.report

    def plot(self) -> "Figure":
        """Draw the weights, and each column's deviance against the aggregate's."""
        from cvxagg.plots.fit import plot_fit

        return plot_fit(self)

    def explain(self) -> Any:
        """Which constraints bind, with their multipliers, and why a column got no weight."""
        from cvxagg.workbench import explain

        if self.model is not None:
            self.model.data.refuse_changes()
        return explain(self)

    @property
    def _gap_text(self) -> str:
        return f"gap {self.gap:.1e} ({'a proof' if self.proof else 'an estimate'})"

    @property
    def _heading(self) -> str:
        return self.title if self.converged else f"NOT CONVERGED: {self.title}"

    def __repr__(self) -> str:
        return f"<Fit: {self._heading}; objective {self.objective:.6g}, {self._gap_text}>"

    def __getstate__(self) -> dict[str, Any]:
        try:
            deviances = self.column_deviances
        except ChangedError:  # The weights still hold, and must not be lost.
            deviances = np.full(len(self.weights), np.nan)
        state = super().__getstate__() | {"column_deviances": deviances, "model": None, "penalty": None}
        parts = self.constraint.parts() if self.constraint else []
        ours = all(
            type(part).__module__.startswith("cvxagg.") and not isinstance(part, FunctionSet)
            for part in parts
        )
        return state if ours and self.penalty is None else state | {"constraint": None}
