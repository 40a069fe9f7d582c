"""COBRA as scikit-learn estimators."""

from typing import Any

from cvxagg.estimators.machines_base import Training
from cvxagg.estimators.mixcobra_base import Averaging, AveragingClassifier, AveragingRegressor
from cvxagg.inputs import Array
from cvxagg.mixcobra import Cobra, cobra


class _Cobra(Averaging):
    def __init__(
        self,
        estimators: Any = None,
        *,
        epsilon: float | None = None,
        agree: int | None = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimators = estimators
        self.epsilon = epsilon
        self.agree = agree
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _combine(self, X: Any, training: Training, shared: dict[str, Any]) -> Cobra:
        arguments = self._arguments(X, training.predictions)
        combiner = cobra(**arguments, **shared, epsilon=self.epsilon, agree=self.agree)
        self.epsilon_, self.agree_ = combiner.epsilon, combiner.agree
        return combiner

    def _arguments(self, X: Any, predictions: Array) -> dict[str, Any]:
        F = self._outputs(predictions)
        return {"F": F[:, :, 1] if F.shape[2:] == (2,) else F}  # Either of two classes says it all.


class CobraRegressor(AveragingRegressor, _Cobra):
    """Average the responses of the rows on which enough machines predict what they predict for the query.

    Parameters
    ----------
    estimators, cv, n_jobs, random_state
        As for `MixCobraRegressor`.
    epsilon, agree
        A row is kept if at least `agree` machines put it within `epsilon` of the query. None tunes.

    Attributes
    ----------
    combiner_ : cvxagg.mixcobra.Cobra
        The fitted rule.
    epsilon_, agree_
        Its tolerance and its count of machines.
    estimators_, named_estimators_
        The fitted machines.
    """


class CobraClassifier(AveragingClassifier, _Cobra):
    """Let the rows vote on which enough machines give the label that they give the query.

    It has the parameters and attributes of `CobraRegressor`, and these.

    Parameters
    ----------
    outputs
        Machines agree on equal ``"labels"``, as in Mojirsheibani's votes, or on ``"probabilities"`` that are
        within `epsilon` for every class.

    Attributes
    ----------
    classes_
        The classes, in sorted order.
    """

    def __init__(
        self,
        estimators: Any = None,
        *,
        outputs: str = "labels",
        epsilon: float | None = None,
        agree: int | None = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            estimators, epsilon=epsilon, agree=agree, cv=cv, n_jobs=n_jobs, random_state=random_state
        )
        self.outputs = outputs
