"""Other ways to blend out-of-fold predictions. Each takes F, y and F_test, and predicts the test rows.

In classification, an F has shape (rows, machines, classes) and y holds class numbers.
"""

import warnings

import numpy as np
from scipy.optimize import nnls
from sklearn.linear_model import LogisticRegression, RidgeCV


def loss(predictions, y):
    """The mean squared error, or the log loss of probabilities."""
    if predictions.ndim == 1:
        return np.mean((predictions - y) ** 2)
    return -np.mean(np.log(np.maximum(predictions[np.arange(len(y)), y], 1e-15)))


def mix(F, weights):
    return np.moveaxis(F, 1, -1) @ weights


def _scorer(F, y):
    """A column for each machine, and the function from any such table to each of its columns' loss."""
    if F.ndim == 2:
        return F - y[:, None], lambda errors: np.mean(errors**2, axis=0)
    return F[np.arange(len(y)), :, y], lambda chances: -np.log(np.maximum(chances, 1e-15)).mean(axis=0)


def scikit_learn(F, y, F_test):
    """The last step of StackingRegressor and StackingClassifier, given the columns that they would pass."""
    if F.ndim == 2:
        return RidgeCV().fit(F, y).predict(F_test)
    train, test = (P[:, :, 1] if P.shape[2] == 2 else P.reshape(len(P), -1) for P in (F, F_test))
    with warnings.catch_warnings(action="ignore"):
        return LogisticRegression().fit(train, y).predict_proba(test)


def greedy(F, y, F_test, rounds=25):
    """Ensemble selection (Caruana and others, 2004), cut at its best round as in AutoGluon."""
    columns, losses = _scorer(F, y)
    chosen, scores, total = [], [], np.zeros((len(y), 1))
    for count in range(1, rounds + 1):
        trial = losses((total + columns) / count)
        chosen.append(trial.argmin())
        scores.append(trial.min())
        total += columns[:, chosen[-1:]]
    return F_test[:, chosen[: np.argmin(scores) + 1]].mean(axis=1)


def super_learner(F, y, F_test):
    """Non-negative least squares, with the weights then scaled to sum to one."""
    target = y if F.ndim == 2 else np.eye(F.shape[2])[y].ravel()
    weights = nnls(np.moveaxis(F, 1, -1).reshape(len(target), -1), target, maxiter=100_000)[0]
    weights = weights if weights.any() else np.ones(F.shape[1])
    return mix(F_test, weights / weights.sum())


def best_single(F, y, F_test):
    columns, losses = _scorer(F, y)
    return F_test[:, losses(columns).argmin()]


PEERS = {
    "scikit-learn": scikit_learn,
    "greedy selection": greedy,
    "SuperLearner": super_learner,
    "best single": best_single,
}
