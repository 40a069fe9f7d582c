"""Machines for the stored estimators. They hold only arrays, so the pickles outlive library upgrades."""

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


class Line(RegressorMixin, BaseEstimator):
    """Least squares on one column."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y, sample_weight=None):
        self.line_ = np.polyfit(np.asarray(X)[:, self.column], y, 1)
        return self

    def predict(self, X):
        return np.polyval(self.line_, np.asarray(X)[:, self.column])


class Centres(ClassifierMixin, BaseEstimator):
    """The class whose mean is nearest in one column."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.centres_ = np.array([np.asarray(X)[y == label, self.column].mean() for label in self.classes_])
        return self

    def predict_proba(self, X):
        return softmax(-((np.asarray(X)[:, [self.column]] - self.centres_) ** 2) / 2, axis=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
