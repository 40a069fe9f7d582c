"""The MixCobra estimators on real tables: test loss over the best peer's, and the coverage of intervals."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer

import cvxagg as ca
from problems.benchmarks.common import publish
from problems.benchmarks.stacking_peers import PEERS, loss
from problems.benchmarks.stacking_tables import split, splits, tables

RULES = {"default": "auto", "`residuals=False`": False}
LEVELS = (0.5, 0.9, 0.95)


class Stored(BaseEstimator):
    """A machine whose predictions are some `columns` of X, so that all blends get the same ones."""

    def __init__(self, columns):
        self.columns = columns

    def fit(self, X=None, y=None):
        self.classes_ = np.arange(np.size(self.columns))
        return self

    def predict(self, X):
        return X[:, self.columns]


class StoredRegressor(RegressorMixin, Stored):
    pass


class StoredClassifier(ClassifierMixin, Stored):
    predict_proba = Stored.predict


def fitted(table, **options):
    """The estimator on a split's out-of-fold predictions, and the test rows in the form that it takes."""
    d, classify = table.X.shape[1], table.F.ndim == 3
    kind, machine = (
        (ca.MixCobraClassifier, StoredClassifier) if classify else (ca.MixCobraRegressor, StoredRegressor)
    )
    columns = d + np.arange(table.F[0].size).reshape(table.F.shape[1:])
    machines = [(f"f{m}", FrozenEstimator(machine(own).fit())) for m, own in enumerate(columns)]
    train, test = (
        np.c_[X, F.reshape(len(F), -1)] for X, F in ((table.X, table.F), (table.X_test, table.F_test))
    )
    model = kind(machines, inputs=FunctionTransformer(lambda X: X[:, :d]), **options)
    return model.fit(train, table.y), test


def own_loss(model, test, table):
    return loss(model.predict_proba(test) if table.F.ndim == 3 else model.predict(test), table.y_test)


def peer_losses(table):
    return [loss(peer(table.F, table.y, table.F_test), table.y_test) for peer in PEERS.values()]


def noisy(name):
    """Where a machine is exact, a ratio of losses compares rounding errors, and would swamp any mean."""
    table = split(name, 0)
    return min(peer_losses(table)) > 1e-6 * table.y.var()


def summary(ratios):
    return [f"{np.exp(np.mean(np.log(ratios))):.3f}", f"{np.max(ratios):.3f}"]


def contest(name, residuals):
    """The loss over the best peer's and, in regression, the share that each level's intervals cover."""
    ours, peers, covered = [], [], []
    for table in splits(name):
        model, test = fitted(table, residuals=residuals)
        ours.append(own_loss(model, test, table))
        peers.append(peer_losses(table))
        if table.F.ndim == 2:
            bounds = np.array([model.predict_interval(test, level) for level in LEVELS])
            covered.append((bounds[:, 0] <= table.y_test) & (table.y_test <= bounds[:, 1]))
    return np.mean(ours) / np.mean(peers, axis=0).min(), np.hstack(covered).mean(axis=1) if covered else None


def main():
    accuracy, coverage = [], []
    for classify, task in enumerate(("regression", "classification, log loss")):
        names = [name for name in tables(classify, "report") if classify or noisy(name)]
        for label, residuals in RULES.items():
            ratios, covered = zip(*(contest(name, residuals) for name in names), strict=True)
            accuracy.append(
                [
                    task,
                    label,
                    len(names),
                    f"{np.median(ratios):.3f}",
                    *summary(ratios),
                    names[np.argmax(ratios)],
                ]
            )
            if not classify:
                shares = np.transpose(covered)
                coverage.append(
                    [label, *(f"{s.mean():.3f} ({s.min():.2f} to {s.max():.2f})" for s in shares)]
                )
    publish(
        "mixcobra-accuracy", ["task", "rule", "tables", "median", "geometric mean", "worst", "on"], accuracy
    )
    publish(
        "mixcobra-coverage", ["mean (range over tables)", *(f"level {level}" for level in LEVELS)], coverage
    )


if __name__ == "__main__":
    main()
