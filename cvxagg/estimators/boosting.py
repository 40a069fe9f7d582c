"""Boosting as likelihood aggregation: the best vote of weak classifiers whose weights lie in a ball."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from cvxagg.estimators.boosting_fits import Booster, Sample, distinct, held_out_deviances
from cvxagg.estimators.columns import validated
from cvxagg.estimators.folds import make_folds
from cvxagg.estimators.machines_base import Ensemble
from cvxagg.folds import Folds, copies, group_codes
from cvxagg.geometry import Ball
from cvxagg.inputs import Array, as_sample_weight, listed, refuse_misaligned
from cvxagg.losses import Exponential, Hinge, Logistic
from cvxagg.paths.choice import Curve, HeldOut
from cvxagg.paths.path import checked_values
from cvxagg.rows.stumps import vote
from cvxagg.tables import Table

_LOSSES: dict[str, Callable[[], Any]] = {"logistic": Logistic, "exponential": Exponential, "hinge": Hinge}
_MOST_ROWS = 40


class BoostingClassifier(ClassifierMixin, Ensemble):
    """The vote of weak classifiers with the least mean loss, among all whose weights lie in a ball.

    By default the classifiers are all the decision stumps of X. They are generated as they are needed, and
    the gap covers every one. It takes two classes; for more, wrap it in ``OneVsRestClassifier``.

    With the logistic loss this is the problem of LogitBoost (Friedman, Hastie and Tibshirani, 2000; section
    5.2 of Rigollet): the Bernoulli likelihood over combinations of base classifiers, here solved to its
    optimum over a ball and not stage by stage.

    Parameters
    ----------
    estimators : list of (name, classifier), optional
        Base classifiers in place of stumps. Each votes ±1, out of fold unless it is a ``FrozenEstimator``.
    radius : float or list of floats, optional
        A list is cross-validated. By default so are 1/4, √2/4, 1/2... until two in a row bring no gain.
    gamma : float, default 1
        The ball's norm, from 1 to ``np.inf``. Stumps need 1, since any other gives weight to them all.
    loss : {"logistic", "exponential", "hinge"}, default "logistic"
        The logistic loss maximises the likelihood. The hinge gives no probabilities.
    fit_intercept : bool, default True
        Whether to add a constant, which is outside the ball.
    cv : int, splitter or list of splits, default 5
    tol : float, default 1e-6
        The gap to reach, as a share of the best constant's loss.
    n_jobs : int, optional
        Folds to fit at once.
    random_state : int, RandomState or None, default 0
        Shuffles the folds, and seeds base classifiers that have no seed.

    Attributes
    ----------
    weights_ : ndarray
        One for each stump in use, or for each base classifier.
    features_, thresholds_ : ndarray
        For stumps: stump k is +1 where ``X[:, features_[k]] > thresholds_[k]``, and −1 elsewhere.
    intercept_, radius_ : float
    objective_, gap_ : float
        The mean training loss, and how far above the best in the ball it can be.
    curve_ : Curve or None
        The held-out deviance at each radius that was tried, with ``summary()`` and ``plot()``.
    """

    def __init__(
        self,
        estimators: Any = None,
        *,
        radius: Any = None,
        gamma: float = 1.0,
        loss: str = "logistic",
        fit_intercept: bool = True,
        cv: Any = 5,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimators, self.radius, self.gamma, self.loss = estimators, radius, gamma, loss
        self.fit_intercept, self.cv, self.tol = fit_intercept, cv, tol
        self.n_jobs, self.random_state = n_jobs, random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any) -> Self:
        """Choose the radius unless it is given, and then the weights. `params` go to the base classifiers."""
        radii, stumps = self._checked_radii(), self.estimators is None
        refuse_misaligned(X=X, y=y, sample_weight=sample_weight)
        y = self._check_y(y)
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported. The type of the target is {type_of_target(y)}: "
                "wrap this estimator in OneVsRestClassifier"
            )
        splits: Any = None
        if stumps:
            if params:
                raise ValueError(f"fit got {listed(list(params))}, but stumps take no parameters")
            table = validated(self, X, dtype=np.float64)
            check_consistent_length(table, y, groups)
            weight = None if sample_weight is None else as_sample_weight(sample_weight, len(y))
        else:
            given = {"sample_weight": sample_weight, "groups": groups, "params": params}
            training = self._fit_machines(X, y, probabilities=False, **given)
            table, weight, groups = _votes(training.predictions), training.sample_weight, training.groups
            if not isinstance(self.cv, int | str | None):  # The user's splits number the rows of X.
                splits = [
                    [np.flatnonzero(np.isin(training.rows, rows)) for rows in pair]
                    for pair in self._splits(X, y, given["groups"])
                ]
            y = training.y
        weight = np.ones(len(y)) if weight is None else weight
        if len(present := np.unique(y[weight > 0])) < 2:
            raise ValueError(f"only one class, {listed(present)}, has any weight: a classifier needs two")
        sample, place = distinct(table, 1.0 * (y == self.classes_[1]), weight, stumps)

        self.curve_: Curve | None = None
        self.radius_ = 1.0 if radii is None else float(radii[0])
        if radii is None or len(radii) > 1:
            self.curve_ = self._curve(
                sample, place, weight, splits or self._splits(table, y, groups), groups, radii
            )
            self.radius_ = self.curve_.best
        booster = self._booster(sample.reweighted(sample.weight))
        found = booster.fit(self.radius_, self.tol)
        fit = found.point
        self.weights_, self.intercept_ = fit.w + 0.0, float(fit.intercept)
        self.objective_, self.gap_ = float(fit.objective), float(found.certificate.gap)
        if stumps:
            self.features_, self.thresholds_, self.weights_ = booster.chosen(fit.w)
        self._stumps, self._loss = stumps, booster.program.loss
        return self

    def decision_function(self, X: Any) -> Array:
        """θ, the weighted vote for the second class. Under the logistic loss it is the log-odds."""
        check_is_fitted(self, "weights_")
        if not self._stumps:
            return _votes(self._predict_machines(X)) @ self.weights_ + self.intercept_
        X = validated(self, X, dtype=np.float64, reset=False)
        return vote(X, self.features_, self.thresholds_, self.weights_) + self.intercept_

    def predict(self, X: Any) -> np.ndarray:
        """The class that the vote favours."""
        favoured = self.decision_function(X) > 0
        return self.classes_[favoured.astype(int)]

    @available_if(lambda self: self.loss != "hinge")
    def predict_proba(self, X: Any) -> Array:
        """The probability of each class."""
        theta = self.decision_function(X)
        return self._loss.mean(np.column_stack([-theta, theta]))

    def summary(self) -> Table:
        """The heaviest stumps or base classifiers, and how the fit went."""
        check_is_fitted(self, "weights_")
        if self._stumps:
            names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)])
            labels = [f"{names[j]} > {t:.6g}" for j, t in zip(self.features_, self.thresholds_, strict=True)]
        else:
            labels = list(self.named_estimators_)
        shown = np.argsort(-np.abs(self.weights_), kind="stable")[:_MOST_ROWS]
        rows = [[labels[k], float(self.weights_[k])] for k in shown] + [["(intercept)", self.intercept_]]
        notes = [f"Mean loss {self.objective_:.10g}; gap {self.gap_:.1e}."]
        if len(shown) < len(labels):
            notes.append(f"The {len(shown)} heaviest of {len(labels):,} are shown.")
        title = f"{self._loss.name} boosting at radius {self.radius_:.4g}"
        return Table(title, ["stump" if self._stumps else "classifier", "weight"], rows, notes)

    def _checked_radii(self) -> Array | None:
        if not isinstance(self.loss, str) or self.loss not in _LOSSES:
            raise ValueError(f"loss must be one of {listed(list(_LOSSES))}, not {self.loss!r}")
        if Ball(self.gamma).gamma != 1 and self.estimators is None:
            raise ValueError(
                f"gamma={self.gamma!r} would give weight to every stump: use 1, or pass estimators"
            )
        if self.radius is None:
            return None
        radii = checked_values(np.atleast_1d(self.radius), "radius")
        if not np.all((radii > 0) & (radii < np.inf)):
            raise ValueError(f"radius must be positive and finite, not {self.radius!r}")
        return np.unique(radii)

    def _splits(self, X: Any, y: np.ndarray, groups: Any) -> list[Any]:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        extra = {} if groups is None else {"groups": np.asarray(groups)}
        return make_folds(self.cv, X, y, classify=True, seed=seed, **extra)

    def _booster(self, sample: Sample) -> Booster:
        return Booster(sample, _LOSSES[self.loss](), self.gamma, bool(self.fit_intercept))

    def _curve(
        self,
        sample: Sample,
        place: np.ndarray,
        weight: Array,
        splits: Folds,
        groups: Any,
        radii: Array | None,
    ) -> Curve:
        """Cross-validate the radius. `place` says which of the sample's distinct rows each row is."""
        folds, pairs = [], []
        for train, test in splits:
            training = sample.reweighted(np.bincount(place[train], weight[train], len(sample.y)))
            if len(test := test[weight[test] > 0]) and len(set(training.y)) > 1:
                held_out = Sample(sample.X[place[test]], sample.y[place[test]], weight[test], sample.stumps)
                folds.append((train, test))
                pairs.append((self._booster(training), held_out))
        if not folds:
            raise ValueError("no fold has both classes to train on, so the radius cannot be chosen: pass one")
        values, deviances = held_out_deviances(pairs, radii, self.n_jobs)
        clusters = (
            copies(sample.X[place], sample.y[place]) if groups is None else group_codes(groups, len(place))
        )
        scored = HeldOut.of(deviances, folds, (len(values), len(place)), weight, clusters)
        return Curve("radius", values, scored.mean, scored.error())


def _votes(predictions: Array) -> Array:
    return predictions[:, :, 1] - predictions[:, :, 0]
