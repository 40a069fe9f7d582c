"""Estimators for which X itself is the dictionary."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from cvxagg.estimators.columns import validated
from cvxagg.estimators.weights_base import Classifying, Regressing, Solution, Solving, solve_weights
from cvxagg.geometry import Ball, as_set
from cvxagg.inputs import Array, Names, as_sample_weight, listed, refuse_misaligned
from cvxagg.model.scales import is_simplex
from cvxagg.routes.region import Region

_FORMS: dict[str, Any] = {"accept_sparse": ("csr", "csc"), "dtype": np.float64}
_MOST_ENTRIES = 2**27  # Of the dictionary that gives each class a weight on each column: 1 GB.


class _Likelihood(Solving):
    _default_set = Ball
    scale: str

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.scale != "mean"
        return tags

    def _solve(self, F: Any, y: Any, family: Any, names: Names | None, scale: str, **data: Any) -> Solution:
        options = {"intercept": self.fit_intercept, "penalty": self.penalty} | self._options() | data
        return solve_weights(F, y, family, self._set(), names, scale, **options)

    def _keep(self, solution: Solution) -> None:
        self.fit_, self.weights_, self.intercept_ = solution

    def _theta(self, F: Any, offset: Any = None) -> Array:
        """θ for new rows of the dictionary."""
        per_class = np.ndim(self.intercept_) > 0
        shift = 0.0 if per_class else float(self.intercept_)
        theta = replace(self.fit_.predictor, weights=self.weights_, intercept=shift, names=None).theta(
            F, offset
        )
        return theta + self.intercept_ if per_class else theta

    def _names(self) -> Names | None:
        return tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self, "weights_")
        return validated(self, X, reset=False, **_FORMS)

    def _choose_scale(self, X: Any, y: Array, weight: Array | None, may_be_means: bool) -> str:
        """X holds θ, unless the set is one for stacking and the columns look like models' means."""
        if self.scale not in ("auto", "link", "mean"):
            raise ValueError(f'scale must be "auto", "link" or "mean", not {self.scale!r}')
        if self.scale != "auto":
            return self.scale
        if issparse(X) or not may_be_means:
            return "link"
        some = slice(None, None, 1 + len(y) // 20_000)
        X, y, weight = X[some], y[some], np.ones(len(y[some])) if weight is None else weight[some] + 1e-300
        with np.errstate(over="ignore"):
            better = weight @ (X - y[:, None]) ** 2 < weight @ (y - np.average(y, weights=weight)) ** 2
        if better.mean() < 0.5:
            return "link"
        if self.constraint is not None:
            return "mean" if is_simplex(Region(as_set(self.constraint), None, X.shape[1])) else "link"
        # Several features can each go with y by chance of scale. Predictions of y also go with each other.
        with np.errstate(all="ignore"):
            agreement = np.atleast_2d(np.corrcoef(X[:, better][:, :50].T))
        pairs = agreement[np.triu_indices(len(agreement), 1)]
        return "mean" if len(pairs) and np.median(pairs) > 0.5 else "link"


class LikelihoodRegressor(Regressing, _Likelihood):
    """A generalised linear model whose coefficients lie in a convex set.

    It also serves as the `final_estimator` of scikit-learn's ``StackingRegressor``.

    Parameters
    ----------
    constraint : ConvexSet or callable, optional
        By default ``Ball(1, 1)``, which holds the simplex. Tune it as ``constraint__radius``.
    family : str or Loss, default "gaussian"
    fit_intercept : bool, default True
    scale : {"auto", "link", "mean"}, default "auto"
        Whether X holds θ, or means to which the link is applied. "auto" means θ, except over the simplex
        or the default set when the columns look like predictions: at least half of them, as they stand, have
        less squared error than a constant and, for the default set, those agree with each other.
    penalty, method, solver, solver_options, tol
        As for `aggregate`.

    Attributes
    ----------
    weights_, coef_ : ndarray of shape (columns,)
    intercept_ : float
    fit_ : Fit
        With the gap, the summary, and the `scale` that was used.
    """

    __metadata_request__fit = {"offset": True}  # noqa: RUF012
    __metadata_request__predict = __metadata_request__score = {"offset": True}  # noqa: RUF012

    def __init__(
        self,
        constraint: Any = None,
        *,
        family: Any = "gaussian",
        fit_intercept: bool = True,
        scale: str = "auto",
        penalty: Any = None,
        method: str = "auto",
        solver: str | None = None,
        solver_options: dict[str, Any] | None = None,
        tol: float = 1e-8,
    ) -> None:
        self.constraint, self.family, self.fit_intercept = constraint, family, fit_intercept
        self.scale, self.penalty = scale, penalty
        self.method, self.solver, self.solver_options, self.tol = method, solver, solver_options, tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Choose the weights. The `offset`, such as the log of an exposure, is added to θ."""
        refuse_misaligned(X=X, y=y, sample_weight=sample_weight, offset=offset)
        family = self._family()
        X, y = validated(self, X, y, y_numeric=True, **_FORMS)
        weight = None if sample_weight is None else as_sample_weight(sample_weight, len(y))
        scale = self._choose_scale(X, family.per_draw(y)[0], weight, not family.quadratic)
        self._keep(self._solve(X, y, family, self._names(), scale, sample_weight=weight, offset=offset))
        self.coef_ = self.weights_
        return self

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The mean of each row: a probability for the binomial."""
        theta = self._theta(self._new_rows(X), offset)
        return self.fit_.family.mean(theta)  # type: ignore[attr-defined]

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R² of the predicted means. For the binomial, y is first divided by the trials."""
        return self._r2(y, self.predict(X, offset), sample_weight)


class LikelihoodClassifier(Classifying, _Likelihood):
    """Logistic regression whose coefficients lie in a convex set.

    It also serves as the `final_estimator` of scikit-learn's ``StackingClassifier``. With K > 2 classes, if
    each K columns in turn are one model's probabilities or log-probabilities, each model gets one weight.
    Otherwise each class gets a weight on each column, and the set holds them all, class by class.

    Parameters
    ----------
    constraint, fit_intercept, penalty, method, solver, solver_options, tol
        As for `LikelihoodRegressor`.
    scale : {"auto", "link", "mean"}, default "auto"
        Whether X holds log-odds or probabilities. "auto" is as for `LikelihoodRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
    weights_ : ndarray of shape (columns,), (models,) or (classes * columns,)
    coef_ : ndarray
        The same, with a row for each class if each has its own weights, and otherwise as one row.
    intercept_ : float, or ndarray of shape (classes,)
    fit_ : Fit
    """

    def __init__(
        self,
        constraint: Any = None,
        *,
        fit_intercept: bool = True,
        scale: str = "auto",
        penalty: Any = None,
        method: str = "auto",
        solver: str | None = None,
        solver_options: dict[str, Any] | None = None,
        tol: float = 1e-8,
    ) -> None:
        self.constraint, self.fit_intercept = constraint, fit_intercept
        self.scale, self.penalty = scale, penalty
        self.method, self.solver, self.solver_options, self.tol = method, solver, solver_options, tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the weights."""
        refuse_misaligned(X=X, y=y, sample_weight=sample_weight)
        X, y = validated(self, X, y, **_FORMS)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        weight = None if sample_weight is None else as_sample_weight(sample_weight, len(y))
        count, present = len(self.classes_), np.bincount(codes, weight) > 0
        if present.sum() < 2:
            raise ValueError(f"y has only one class, {listed(self.classes_[present])}: it needs two or more")
        if self.fit_intercept and not present.all():
            raise ValueError(f"no row of the class {listed(self.classes_[~present])} has any weight")
        fractions = count == 2 and not issparse(X) and X.min() >= 0 and X.max() <= 1 and bool((X % 1).any())
        scale, names, self._by_class = (
            self._choose_scale(X, codes.astype(float), weight, fractions),
            self._names(),
            False,
        )
        if count > 2:
            (X, scale), names = self._class_dictionary(_dense(X)), None
        self._keep(self._solve(X, codes, self._family(), names, scale, sample_weight=weight))
        self.coef_ = self.weights_.reshape(count if self._by_class else 1, -1)
        return self

    def decision_function(self, X: Any) -> Array:
        """θ: the log-odds of the second class or, with more classes, a score for each."""
        X, count = self._new_rows(X), len(self.classes_)
        if self._by_class:
            return X @ self.coef_.T + self.intercept_
        return self._theta(X if count == 2 else _dense(X).reshape(X.shape[0], -1, count))

    def _class_dictionary(self, X: Array) -> tuple[Array, str]:
        """The dictionary as (rows, models, classes), and its scale."""
        (n, width), count = X.shape, len(self.classes_)
        if width % count == 0:
            blocks = X.reshape(n, -1, count)
            if self.scale == "mean" or (self.scale == "auto" and blocks.min() >= 0 and _sum_to_one(blocks)):
                return blocks, "mean"
            if blocks.max() <= 0 and _sum_to_one(np.exp(blocks)):
                return blocks, "link"
        if self.scale == "mean":
            raise ValueError(f'scale="mean" needs {count} probabilities per model, but X has {width} columns')
        if X.size * count**2 > _MOST_ENTRIES:
            raise ValueError(
                f"a weight for each of {count} classes on each of {width:,} columns needs a dictionary of "
                f"{X.size * count**2:,} entries, above the limit of {_MOST_ENTRIES:,}"
            )
        self._by_class = True
        return np.einsum("ij,kl->ikjl", X, np.eye(count)).reshape(n, count * width, count), "link"


def _dense(X: Any) -> Array:
    return X.toarray() if issparse(X) else X


def _sum_to_one(blocks: Array) -> bool:
    return bool(np.allclose(blocks.sum(axis=2), 1, atol=1e-3))
