"""Fit the machines out of fold. Every estimator that combines models gets their predictions from here.

Predictions have shape (rows, machines) in regression and (rows, machines, classes) in classification,
where a machine that gives labels puts probability 1 on its label.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing
from sklearn.utils.parallel import Parallel, delayed

from cvxagg.folds import Rows
from cvxagg.inputs import Array, as_vector, listed, refuse_non_finite
from cvxagg.progress import track


@dataclass(frozen=True)
class Machine:
    """A named model and how to read it: as numbers if `classes` is None, else as class probabilities."""

    name: str
    model: Any
    classes: NDArray[Any] | None = None
    probabilities: bool = True  # False reads labels even from a model that has `predict_proba`.
    scores: bool = False  # True reads `decision_function` as log-odds where there is no `predict_proba`.

    @property
    def frozen(self) -> bool:
        return isinstance(self.model, FrozenEstimator)

    @property
    def gives_probabilities(self) -> bool:
        return self.probabilities and hasattr(self.model, "predict_proba")

    def fit(self, X: Any, y: NDArray[Any], rows: Rows, params: Mapping[str, Any]) -> "Machine":
        """A copy trained on `rows`, with each per-row parameter cut to them. A frozen machine is kept."""
        if self.frozen:
            return self
        if self.classes is not None and len(np.unique(y[rows])) == 1:
            model = DummyClassifier().fit(rows, y[rows])  # Many classifiers refuse a single class.
        else:
            cut = {
                key: take(value, rows) if _per_row(value, len(y)) else value for key, value in params.items()
            }
            model = clone(self.model)
            try:
                model.fit(take(X, rows), y[rows], **cut)
            except Exception as error:
                error.add_note(f"This happened while fitting the machine {self.name!r}.")
                raise
        return replace(self, model=model)

    def predict(self, X: Any) -> Array:
        """A number per row, or a probability per row and class (0 for a class that training lacked)."""
        what = f"the prediction of the machine {self.name!r}"
        if self.classes is None:
            values = self.model.predict(X)
            return as_vector(values, what, len(values))
        if self.gives_probabilities:
            values = np.asarray(self.model.predict_proba(X), dtype=float)
        elif self.scores and hasattr(self.model, "decision_function"):
            values = self._from_scores(np.asarray(self.model.decision_function(X), dtype=float))
        else:
            return self._one_hot(np.ravel(self.model.predict(X)))
        refuse_non_finite(values, what)
        own = np.asarray(self.model.classes_)
        return values if np.array_equal(own, self.classes) else values @ self._one_hot(own)

    def _from_scores(self, scores: Array) -> Array:
        if scores.ndim > 1 and any(
            value == "ovo" for value in self.model.get_params().values() if isinstance(value, str)
        ):
            raise ValueError(f"the machine {self.name!r} must score each class, not each pair: use 'ovr'")
        return softmax(
            np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores, axis=1
        )

    def _one_hot(self, labels: NDArray[Any]) -> Array:
        matches = labels[:, None] == self.classes
        if not (known := matches.any(axis=1)).all():
            unknown = listed(np.unique(labels[~known]))
            raise ValueError(f"the machine {self.name!r} predicts classes that y lacks: {unknown}")
        return matches.astype(float)


@dataclass(frozen=True)
class HeldOut:
    """The `predictions` for the training `rows` that were held out, by machines that had not seen them."""

    rows: Rows
    predictions: Array


def take(table: Any, rows: Rows) -> Any:
    """Some rows of an array, frame, sparse matrix or list, as the same kind of object."""
    if type(table) is np.ndarray and table.flags.c_contiguous:
        return table.take(rows, axis=0)  # About twice as fast as indexing.
    return _safe_indexing(table, rows)


def seeded(model: Any, seed: int) -> Any:
    """A copy of `model` in which every `random_state` that was None is `seed`."""
    if isinstance(model, FrozenEstimator):
        return model
    unset = [
        key
        for key, value in model.get_params().items()
        if key.split("__")[-1] == "random_state" and value is None
    ]
    return clone(model).set_params(**dict.fromkeys(unset, seed))


def predict_all(machines: Sequence[Machine], X: Any) -> Array:
    """Every machine's predictions, with the machines along the second axis."""
    return np.stack([machine.predict(X) for machine in machines], axis=1)


def fit_out_of_fold(
    machines: Sequence[Machine],
    X: Any,
    y: NDArray[Any],
    folds: Sequence[tuple[Rows, Rows]],
    *,
    refit_on: Rows | None,
    params: Mapping[str, Mapping[str, Any]],
    n_jobs: int | None = None,
) -> tuple[list[Machine], HeldOut]:
    """Train each machine on each fold, and predict the rows that the fold holds out.

    Parameters
    ----------
    machines, X, y
        The machines and their training data. X reaches them as the kind of object that it is.
    folds
        Pairs of (training rows, predicted rows). A row that several folds predict gets their mean.
    refit_on
        The rows that train the machines that are returned. None returns those of the only fold.
    params
        Keyword arguments of `fit`, by machine name.
    n_jobs
        Fits to run at once, on joblib's current backend.

    Returns
    -------
    machines, held_out
        The machines for new rows, and the predictions from which to learn how to combine them.
    """
    counts = np.bincount(np.concatenate([test for _, test in folds]), minlength=len(y))
    rows = np.flatnonzero(counts)
    jobs: list[tuple[int, Rows, Rows | None, bool]] = []
    for m, machine in enumerate(machines):
        if machine.frozen:
            jobs.append((m, rows, rows, False))
            continue
        jobs += [(m, train, test, refit_on is None) for train, test in folds]
        if refit_on is not None:
            jobs.append((m, refit_on, None, True))
    results = Parallel(n_jobs=n_jobs, return_as="generator")(
        delayed(_run)(machines[m], X, y, train, test, params.get(machines[m].name, {}), keep)
        for m, train, test, keep in jobs
    )
    classes = machines[0].classes
    predictions = np.zeros((len(y), len(machines), *(() if classes is None else (len(classes),))))
    fitted = list(machines)
    for (kept, values), (m, _, test, _) in zip(
        track(results, "Fitting machines", len(jobs)), jobs, strict=True
    ):
        fitted[m] = kept or fitted[m]
        if test is not None:
            np.add.at(predictions[:, m], test, values if machines[m].frozen else (values.T / counts[test]).T)
    return fitted, HeldOut(rows, predictions[rows])


def _run(
    machine: Machine,
    X: Any,
    y: NDArray[Any],
    train: Rows,
    test: Rows | None,
    params: Mapping[str, Any],
    keep: bool,
) -> tuple[Machine | None, Array | None]:
    """One job. A fold's model stays in the worker unless it is to be kept."""
    fitted = machine.fit(X, y, train, params)
    return fitted if keep else None, None if test is None else fitted.predict(take(X, test))


def _per_row(value: Any, n_rows: int) -> bool:
    shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
    return shape[:1] == (n_rows,)
