"""MixCobra as scikit-learn estimators."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone, is_classifier

from cvxagg.estimators.machines import take
from cvxagg.estimators.machines_base import Training
from cvxagg.estimators.mixcobra_base import Averaging, AveragingClassifier, AveragingRegressor
from cvxagg.estimators.mixcobra_inputs import PlainInputs
from cvxagg.inputs import Array
from cvxagg.mixcobra import MixCobra, combine
from cvxagg.mixcobra.correction import correct
from cvxagg.mixcobra.kernels import Kernel, check_kernel

_LEAST_PROBABILITY = 1e-9  # A row to which every machine gives no chance must not have infinite loss.


class _MixCobra(Averaging):
    _blend: Any = None  # What the default corrects.

    def __init__(
        self,
        estimators: Any = None,
        *,
        kernel: Kernel = "gaussian",
        alpha: Any = None,
        beta: Any = None,
        anisotropic: bool | str = True,
        standardize: bool = True,
        residuals: bool | str = "auto",
        inputs: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimators = estimators
        self.kernel = kernel
        self.alpha = alpha
        self.beta = beta
        self.anisotropic = anisotropic
        self.standardize = standardize
        self.residuals = residuals
        self.inputs = inputs
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _models(self, n_rows: int) -> dict[str, Any]:
        check_kernel(self.kernel)  # Before the machines, which take most of the time.
        if self.residuals not in ("auto", True, False):
            raise ValueError(f"residuals must be 'auto', True or False, not {self.residuals!r}")
        return super()._models(n_rows)

    def _combine(self, X: Any, training: Training, shared: dict[str, Any]) -> MixCobra:
        self.inputs_ = PlainInputs() if self.inputs is None else clone(self.inputs)
        inputs = self.inputs_.fit_transform(take(X, training.rows), training.y)
        self._blend = self.weights_ = offset = None
        if self.residuals == "auto" and self.alpha is None and self.beta is None:
            from cvxagg.estimators.blend import plain_blend

            rows = training.predictions, shared["y"], training.sample_weight, training.clusters
            self._blend, offset = plain_blend(*rows)
            self.weights_ = self._blend.blend.weights
        elif self.residuals != "auto" and self.residuals:
            self.weights_ = self._aggregate(training, shared["y"])
            offset = self._offset(training.predictions)
        self._averaged_classes = np.unique(shared["y"]) if is_classifier(self) else None
        combiner = combine(
            **self._pack(inputs, training.predictions, offset),
            **shared,
            kernel=self.kernel,
            alpha=self.alpha,
            beta=self.beta,
            anisotropic=self.anisotropic,
            standardize=self.standardize,
        )
        if self._blend is not None:
            combiner = correct(combiner)
        self.alpha_, self.beta_ = combiner.alpha, combiner.beta
        try:
            return replace(combiner, input_names=tuple(map(str, self.inputs_.get_feature_names_out())))
        except AttributeError:  # Not every transformer names its output.
            return combiner

    def _arguments(self, X: Any, predictions: Array) -> dict[str, Any]:
        return self._pack(self.inputs_.transform(X), predictions, self._offset(predictions))

    def _offset(self, predictions: Array) -> Array | None:
        if self._blend is not None:
            return self._blend.predict(predictions)
        return None if self.weights_ is None else np.tensordot(predictions, self.weights_, (1, 0))

    def _pack(self, inputs: Any, predictions: Array, offset: Array | None) -> dict[str, Any]:
        if inputs is not None:
            inputs = inputs.toarray() if sparse.issparse(inputs) else np.asarray(inputs)
        if offset is not None and self._averaged_classes is not None:
            offset = np.maximum(offset[:, self._averaged_classes], _LEAST_PROBABILITY)
            offset /= offset.sum(axis=1, keepdims=True)
        return {"X": inputs, "F": self._outputs(predictions), "offset": offset}

    def _aggregate(self, training: Training, y: NDArray[Any]) -> Array:
        """The likeliest convex combination of the machines' means, or of their class probabilities."""
        from cvxagg import LogScore, aggregate

        F, weight = training.predictions, training.sample_weight
        if not is_classifier(self):
            return aggregate(F, y, sample_weight=weight).weights
        chances = np.maximum(F[np.arange(len(y)), :, y], _LEAST_PROBABILITY)
        return aggregate(np.log(chances), None, LogScore(), sample_weight=weight).weights


class MixCobraRegressor(AveragingRegressor, _MixCobra):
    """Blend the machines, and correct the blend by its errors on rows with like inputs and predictions.

    Parameters
    ----------
    estimators
        A list of (name, estimator). Wrap one that is already fitted in ``FrozenEstimator``. None is a linear
        model, nearest neighbours, a forest and boosting.
    kernel, alpha, beta, anisotropic, standardize
        As for `cvxagg.mixcobra.combine`. A bandwidth that is None is tuned.
    residuals
        ``"auto"`` corrects the stackers' default blend as far as the evidence goes, and means False if a
        bandwidth is given. False is the paper's rule, which averages the responses. True averages the
        residuals of the likeliest mixture of the machines.
    inputs
        A transformer from X to the numbers between which distance is measured. None keeps numbers, fills gaps
        with the median and turns text into indicators.
    cv
        A number of folds, a splitter or a list of splits: the held-out predictions are averaged, and the
        machines are then refitted on all rows. ``"halves"`` trains on one half and averages the other.
    n_jobs
        How many machines to fit at once.
    random_state
        Seeds the folds, and every machine that has no seed of its own.

    Attributes
    ----------
    combiner_ : cvxagg.mixcobra.MixCobra
        The fitted rule.
    alpha_, beta_
        Its bandwidths.
    estimators_, named_estimators_
        The fitted machines.
    inputs_
        The fitted transformer of the inputs.
    weights_
        Each machine's weight in the blend or mixture, or None under the paper's rule.
    """

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Array, Array]:
        """Lower and upper bounds, between which a share `level` of new responses should fall."""
        arguments = self._new(X)
        return self.combiner_.predict_interval(**arguments, level=level)


class MixCobraClassifier(AveragingClassifier, _MixCobra):
    """Blend the machines' probabilities, and correct them by the rows with like inputs and predictions.

    It has the parameters and attributes of `MixCobraRegressor`, and these.

    Parameters
    ----------
    outputs
        Compare the machines' ``"probabilities"``, or their ``"labels"`` as Fischer and Mougeot do. A machine
        without ``predict_proba`` gives its label probability 1.

    Attributes
    ----------
    classes_
        The classes, in sorted order.
    """

    def __init__(
        self,
        estimators: Any = None,
        *,
        outputs: str = "probabilities",
        kernel: Kernel = "gaussian",
        alpha: Any = None,
        beta: Any = None,
        anisotropic: bool | str = True,
        standardize: bool = True,
        residuals: bool | str = "auto",
        inputs: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            estimators,
            kernel=kernel,
            alpha=alpha,
            beta=beta,
            anisotropic=anisotropic,
            standardize=standardize,
            residuals=residuals,
            inputs=inputs,
            cv=cv,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        self.outputs = outputs
