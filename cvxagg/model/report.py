"""Turn a route's outcome into a fit, or into the message of a failure."""

import copy
import time
from typing import TYPE_CHECKING

import numpy as np

from cvxagg.inputs import listed
from cvxagg.model.fit import Fit
from cvxagg.model.twins import share_evenly
from cvxagg.routes.outcome import Event, Outcome
from cvxagg.rows.passes import Order, expand

if TYPE_CHECKING:
    from cvxagg.model.model import Model


def make_fit(model: "Model", outcome: Outcome, history: list[Event], began: float) -> Fit:
    data, region = model.data, model.program.region
    w = share_evenly(outcome.w, data.twins, region) + 0.0  # Adding zero turns −0.0 into 0.0.
    notes = data.notes
    for group in data.twins[:5]:
        columns = listed([data.names[j] for j in group] if data.names else group)
        split = (
            "the set or the penalty decides their split"
            if np.ptp(w[group])
            else "they share their weight evenly"
        )
        notes.append(f"Columns {columns} are identical (duplicates): {split}.")
    if len(data.twins) > 5:
        notes.append(f"There are {len(data.twins) - 5:,} more groups of identical columns.")
    loss = outcome.objective - region.penalty_at(outcome.w)
    if data.population is not None or not np.isfinite(loss):
        loss = expand(data.rows, data.loss, w, outcome.intercept, Order.VALUE).value / data.total
    return Fit(
        w,
        float(outcome.intercept),
        model.family,
        **data.for_predictor,
        objective=float(outcome.objective),
        gap=float(outcome.gap),
        proof=bool(outcome.proof),
        converged=not outcome.failure,
        gradient=outcome.gradient,
        route=outcome.route,
        solver=outcome.solver,
        seconds=time.perf_counter() - began,
        history=tuple(history),
        notes=tuple(notes),
        title=repr(model),
        mean_deviance=float(2 * loss),
        constraint=copy.copy(model.constraint),
        penalty=model.penalty,
        checksum=region.checksum(),
        model=model,
    )


def failure_message(outcome: Outcome, wanted: float, smooth: bool) -> str:
    if "solver_options" in outcome.failure:
        advice = "Raise or remove that limit"
    else:
        other = f'method="{"conic" if outcome.route == "newton" else "newton"}", ' * smooth
        advice = f"Try {other}another solver, a larger tol, a smaller set, or columns of similar size"
    gap = (
        f"{'at most' if outcome.proof else 'about'} {outcome.gap:.1e}" if outcome.gap < np.inf else "unknown"
    )
    return (
        f"the fit did not converge: {outcome.failure}. The gap is {gap}, and {wanted:.1e} was wanted. "
        f"{advice}. The unfinished fit is this error's attribute `fit`"
    )
