"""What the MixCobra and COBRA estimators share: machines fitted out of fold, then a combiner on top."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils.validation import check_is_fitted

from cvxagg.estimators.machines_base import Ensemble, Training
from cvxagg.inputs import Array
from cvxagg.mixcobra import Explanation
from cvxagg.mixcobra.reading import one_form
from cvxagg.tables import Table


class Averaging(Ensemble):
    """A subclass builds its combiner in `_combine`, and says in `_arguments` what that needs of new rows."""

    _defaults_take_any_table = True

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Fit the machines, and tune the rule on their held-out predictions.

        Parameters
        ----------
        X, y
            The training data. X reaches the machines as it is.
        **params
            ``sample_weight`` weighs the rows in the machines, in the average and in the loss. ``groups``
            keeps related rows together in the folds and in the leave-one-out loss. Anything else goes to the
            machines, as ``name__argument`` or by metadata routing.
        """
        # A fit that fails must not leave new machines under an old rule.
        self.__dict__.pop("combiner_", None)
        outputs = getattr(self, "outputs", "probabilities")
        if outputs not in ("labels", "probabilities"):
            raise ValueError(f"outputs must be 'labels' or 'probabilities', not {outputs!r}")
        weight, groups = params.pop("sample_weight", None), params.pop("groups", None)
        training = self._fit_machines(
            X, y, sample_weight=weight, groups=groups, probabilities=outputs != "labels", params=params
        )
        shared: dict[str, Any] = {"task": "regression", "y": training.y}
        if is_classifier(self):
            shared = {"task": "classification", "y": np.searchsorted(self.classes_, training.y)}
            shared["outputs"] = outputs
        shared |= {"sample_weight": training.sample_weight, "groups": training.groups}
        combiner = self._combine(self._check_X(X, reset=False), training, shared)
        names = tuple(self.named_estimators_)
        self.combiner_ = replace(combiner, rows=training.rows[combiner.rows], machine_names=names)
        return self

    def explain(self, X: Any, top: int = 10) -> Explanation:
        """The `top` training rows behind each prediction, and how many rows effectively made it."""
        arguments = self._new(X)
        arguments.pop("offset", None)
        return self.combiner_.explain(**arguments, top=top)

    def summary(self) -> Table:
        """The tuned rule and its leave-one-out loss."""
        check_is_fitted(self)
        return self.combiner_.summary()

    def plot(self) -> Any:
        """Draw the leave-one-out loss around the tuned rule, as `combiner_.plot` does."""
        check_is_fitted(self)
        return self.combiner_.plot()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "combiner_")

    def _new(self, X: Any) -> dict[str, Any]:
        check_is_fitted(self)
        X = self._check_X(X, reset=False)
        return self._arguments(X, self._predict_machines(X))

    def _outputs(self, predictions: Array) -> NDArray[Any]:
        return predictions.argmax(axis=2) if getattr(self, "outputs", None) == "labels" else predictions

    def _combine(self, X: Any, training: Training, shared: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _arguments(self, X: Any, predictions: Array) -> dict[str, Any]:
        raise NotImplementedError


class AveragingRegressor(RegressorMixin, Averaging):
    def predict(self, X: Any) -> Array:
        """A number for each row of X, from the training rows near it."""
        arguments = self._new(X)
        return self.combiner_.predict(**arguments)


class AveragingClassifier(ClassifierMixin, Averaging):
    def _check_y(self, y: Any) -> NDArray[Any]:
        return super()._check_y(y if y is None else one_form(np.asarray(y)))

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of `classes_`."""
        arguments = self._new(X)
        shares = self.combiner_.predict_proba(**arguments)
        probabilities = np.zeros((len(shares), len(self.classes_)))
        probabilities[:, self.combiner_.classes] = shares  # The averaged rows can lack a rare class.
        return probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class, or the first such."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
