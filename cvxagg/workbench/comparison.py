"""Compare sets on the same data: by what they do on held-out rows, and by what they guarantee."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxagg.duality.optimum import in_use
from cvxagg.duality.wording import short
from cvxagg.errors import InfeasibleError, NoOptimumError
from cvxagg.geometry import SetLike, as_set
from cvxagg.inputs import Array
from cvxagg.model import Fit, Model
from cvxagg.paths.choice import held_out_deviance
from cvxagg.progress import track
from cvxagg.tables import Shown, Table
from cvxagg.theory.bounds import Bound, Candidate, bound
from cvxagg.theory.truth import require_options


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    """Sets side by side, in the order given.

    Attributes
    ----------
    names : tuple of str
    deviance : array
        The mean deviance on held-out rows. It is infinite if a fold had no optimum.
    error : array
        The standard error of each deviance's difference from the least, paired by row.
    bounds : tuple of Bound
    fits : tuple of Fit or None
        On all the rows. None if there is no optimum.
    notes : tuple of str
    """

    names: tuple[str, ...]
    deviance: Array
    error: Array
    bounds: tuple[Bound, ...]
    fits: tuple[Fit | None, ...]
    notes: tuple[str, ...]

    @property
    def best(self) -> str:
        """The name of the set with the least held-out deviance."""
        return self.names[int(np.argmin(self.deviance))]

    def summary(self) -> Table:
        """A row for each set."""
        columns: dict[str, Any] = {
            "set": self.names,
            "held-out deviance": self.deviance.tolist(),
            "above the best": (self.deviance - self.deviance.min()).tolist(),
            "std. error": [None if np.isnan(error) else float(error) for error in self.error],
            "columns used": [fit and int(in_use(fit).sum()) for fit in self.fits],
            "bound": [item.value for item in self.bounds],
            "bound by": [item.source for item in self.bounds],
        }
        rows = list(zip(*columns.values(), strict=True))
        return Table(f"Best on held-out rows: {self.best}", list(columns), rows, self.notes)

    def plot(self) -> Any:
        """The held-out deviances beside the bounds. Returns the figure."""
        from cvxagg.plots.geometry import plot_comparison

        return plot_comparison(self)


def compare(
    F: Any,
    y: Any,
    family: Any,
    sets: Mapping[str, SetLike] | Sequence[SetLike],
    *,
    cv: Any = 5,
    groups: Any = None,
    delta: float | None = None,
    bound_options: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    seed: int = 0,
    **data_options: Any,
) -> Comparison:
    """Cross-validate each set on the same folds, and bound its excess KL.

    Parameters
    ----------
    F, y, family
        As for `aggregate`.
    sets : list of sets, or dict from name to set
    cv : int, scikit-learn splitter, or list of (training rows, held-out rows)
    groups : array of shape (n,), optional
        Rows of a group stay in one fold.
    delta : float, optional
        As for `theory.bound`.
    bound_options : dict, optional
        More arguments of `theory.bound`, such as ``{"mean_count": 3}``.
    n_jobs : int, optional
        joblib's number of workers, over the folds.
    seed : int
    **data_options
        Those of `Model`. No bound covers a penalty.

    Returns
    -------
    Comparison
    """
    require_options("fixed", delta)
    if callable(sets) or not len(sets):
        raise ValueError("sets must be a list of sets, or a dict from names to sets")
    shapes = [as_set(item) for item in (sets.values() if isinstance(sets, Mapping) else sets)]
    names = [str(name) for name in sets] if isinstance(sets, Mapping) else [short(item) for item in shapes]
    names = [f"{name} ({k + 1})" if names.count(name) > 1 else name for k, name in enumerate(names)]
    # The simplex is Model's default, so means passed as θ are refused whichever set comes first.
    model, fits, notes = Model(F, y, family, **data_options), list[Fit | None](), []
    for name, shape in zip(names, shapes, strict=True):
        try:
            fits.append(model.with_constraint(shape).solve())
        except (InfeasibleError, NoOptimumError) as error:
            fits.append(None)
            notes.append(f"{name}: {error}")
    held_out = held_out_deviance(
        model, [(shape, model.penalty) for shape in shapes], cv, n_jobs, seed, groups
    )
    if not np.isfinite(held_out.mean).any():
        raise ValueError("; ".join(["no set has a finite deviance on every held-out row", *notes]))
    extras = ["a penalty"] * (model.penalty is not None) + ["a linear pool"] * bool(model.data.pooled)
    options: dict[str, Any] = {"delta": delta, "seed": seed, "intercept": bool(data_options.get("intercept"))}
    options |= {"sample_weight": model.data.sample_weight, "offset": model.data.rows.offset}
    if model.data.population is not None:
        options |= {"design": "known", "population": model.data.population.ready().F}
    bounds = []
    for fit in track(fits, "Bounding", len(shapes)):
        on_data = ["a set that takes data"] * bool(fit and fit.model and fit.model._region.reads_data)
        if extras or on_data or fit is None or model.family.vector:
            reason = f"no bound covers {' or '.join(extras + on_data) or 'this problem'}"
            bounds.append(Bound("Excess KL", (Candidate("all", np.inf, "", reason),), {}))
        else:
            table, given = model.data.rows.F, options | dict(bound_options or {})
            bounds.append(bound(table, model.family, fit.constraint, **given))  # type: ignore[arg-type]
    notes.append(
        "A bound is on the excess KL over the best weights in the same set, so a small set has a small bound "
        "however badly it fits. It assumes a dictionary that did not see y."
    )
    reasons = dict.fromkeys(str(candidate.reason) for item in bounds for candidate in item.candidates)
    if not any(item.best for item in bounds):
        notes[-1] = f"No bound applies: {'; '.join(reasons)}."
    elif wanted := [reason for reason in reasons if ": pass " in reason]:
        notes.append(f"Other bounds lack a constant: {'; '.join(wanted)}.")
    errors = held_out.error(int(np.argmin(held_out.mean)))
    return Comparison(tuple(names), held_out.mean, errors, tuple(bounds), tuple(fits), tuple(notes))
