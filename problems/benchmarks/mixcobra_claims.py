"""The papers' claims, by seeded experiments: accuracy, a bad machine, consistency, and Biau et al.'s model 1.

All follow the papers' protocol: half of the training rows fit the machines, and the other half are averaged.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import discriminant_analysis, ensemble, linear_model, neighbors, svm, tree
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from cvxagg import mixcobra
from problems.benchmarks import real_tables
from problems.benchmarks.common import publish, save_picture

REPEATS = 20
SIZES = (100, 400, 1_600, 6_400, 25_600)
RULES = ("COBRA, unanimous", "COBRA, tuned `agree`", "MixCobra, two bandwidths", "MixCobra, one per column")


@dataclass(frozen=True)
class Design:
    """Two equally likely classes. A point is one of its class's `centres` plus Gaussian noise."""

    centres: np.ndarray
    noise: float

    def draw(self, n, rng):
        y = rng.integers(2, size=n)
        return self.centres[y, rng.integers(self.centres.shape[1], size=n)] + rng.normal(
            0, self.noise, (n, 2)
        ), y

    def bayes(self, X):
        densities = [
            np.exp(-cdist(X, c, "sqeuclidean") / (2 * self.noise**2)).sum(axis=1) for c in self.centres
        ]
        return np.argmax(densities, axis=0)


def designs():
    def curves(*points):
        return np.stack([np.real(points), np.imag(points)], axis=-1)

    t = np.linspace(0, 1, 200, endpoint=False)
    ring, arm = np.exp(2j * np.pi * t), (0.3 + 2.7 * t) * np.exp(3j * np.pi * t)
    return {
        "Gaussians": Design(curves([-1 - 1j, 1 + 1j], [-1 + 1j, 1.5 - 0.5j]), 0.7),
        "circles": Design(curves(ring, 2 * ring), 0.35),
        "spirals": Design(curves(arm, -arm), 0.25),
    }


def classifiers(seed):
    return {
        "LDA": discriminant_analysis.LinearDiscriminantAnalysis(),
        "logistic": linear_model.LogisticRegression(),
        "neighbours": neighbors.KNeighborsClassifier(),
        "SVM": svm.SVC(),
        "tree": tree.DecisionTreeClassifier(min_samples_leaf=5, random_state=seed),
        "forest": ensemble.RandomForestClassifier(30, random_state=seed),
    }


def regressors(seed, trees=30):
    return {
        "ridge": linear_model.RidgeCV(np.logspace(-2, 4, 13)),
        "lasso": linear_model.LassoLarsIC(),
        "neighbours": neighbors.KNeighborsRegressor(),
        "tree": tree.DecisionTreeRegressor(min_samples_leaf=5, max_leaf_nodes=16, random_state=seed),
        "forest": ensemble.RandomForestRegressor(trees, max_features=1 / 3, random_state=seed),
    }


def halves(machines, X, y, X_test):
    """The averaged half's X, F and y, and F for the test rows."""
    k = len(y) // 2
    fitted = [machine.fit(X[:k], y[:k]) for machine in machines.values()]
    F, F_test = (np.column_stack([model.predict(rows) for model in fitted]) for rows in (X[k:], X_test))
    return X[k:], F, y[k:], F_test


def combined(X, F, y, X_test, F_test, task):
    predictions = (
        mixcobra.cobra(F, y, agree=F.shape[1], task=task).predict(F_test),
        mixcobra.cobra(F, y, task=task).predict(F_test),
        mixcobra.combine(X, F, y, task, anisotropic=False).predict(X_test, F_test),
        mixcobra.combine(X, F, y, task).predict(X_test, F_test),
    )
    return dict(zip(RULES, predictions, strict=True))


def trial(machines, X, y, X_test, y_test, task, rng):
    """Errors by method, and those of the rules once a machine that ignores its input has joined."""
    X, F, y, F_test = halves(machines, X, y, X_test)
    plain = dict(zip(machines, F_test.T, strict=True)) | combined(X, F, y, X_test, F_test, task)
    classify = task == "classification"
    F, F_test = (
        np.column_stack(
            [f, rng.integers(2, size=len(f)) if classify else rng.normal(0, 10 * y.std(), len(f))]
        )
        for f in (F, F_test)
    )
    # For labels of 0 and 1, the mean squared error is the error rate.
    return [
        {method: np.mean((values - y_test) ** 2) for method, values in predictions.items()}
        for predictions in (plain, combined(X, F, y, X_test, F_test, task))
    ]


def on_design(design, seed):
    rng = np.random.default_rng(seed)
    X_test, y_test = design.draw(2_000, rng)
    return trial(classifiers(seed), *design.draw(400, rng), X_test, y_test, "classification", rng)


def on_table(table, seed):
    X, X_test, y, y_test = train_test_split(*map(scale, table), random_state=seed)
    return trial(regressors(seed), X, y, X_test, y_test, "regression", np.random.default_rng(seed))


def on_model_1(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (800, 50))
    y = X[:, 0] ** 2 + np.exp(-(X[:, 1] ** 2))
    return trial(regressors(seed, trees=100), X[:640], y[:640], X[640:], y[640:], "regression", rng)


def compare(name, trials):
    """The best machine's mean error, and each rule's without and with the bad machine."""
    plain, spoilt = (
        {m: np.mean([one[m] for one in runs]) for m in runs[0]} for runs in zip(*trials, strict=True)
    )
    best = min(error for method, error in plain.items() if method not in RULES)
    return [name, f"{best:.3f}", *(f"{plain[rule]:.3f} → {spoilt[rule]:.3f}" for rule in RULES)]


def regression_consistency(repeats=3):
    """Theorem 3.1: the mean of |η - prediction|, for Y in [0, 1] and two fixed machines that are far from η.

    With α = β = h proportional to n^(-1/6), h falls to 0 while n h⁴ grows without bound: 4 is the number of
    inputs and machines, and so the kernel's dimension.
    """
    rng = np.random.default_rng(0)

    def draw(n):
        X = rng.uniform(size=(n, 2))
        eta = 0.5 + 0.4 * np.sin(2 * np.pi * X[:, 0]) * np.cos(np.pi * X[:, 1])
        return X, np.c_[X[:, 0], X[:, 1] > 0.3], rng.beta(4 * eta, 4 * (1 - eta)), eta

    X_test, F_test, _, eta = draw(5_000)

    def errors(n):
        (X, F, y, _), h = draw(n), 0.3 * n ** (-1 / 6)
        fits = (mixcobra.combine(X, F, y, alpha=a, beta=h, standardize=False) for a in (np.inf, h))
        return [np.mean(np.abs(fit.predict(X_test, F_test) - eta)) for fit in fits]

    means = np.array([np.mean([errors(n) for _ in range(repeats)], axis=0) for n in SIZES])
    return {"regression: kernel COBRA": means[:, 0], "regression: MixCobra": means[:, 1]}


def classification_consistency(design, repeats=3):
    """No line, and no tree of four leaves, can follow a spiral however many rows it sees."""
    machines = {
        "logistic": linear_model.LogisticRegression(),
        "LDA": discriminant_analysis.LinearDiscriminantAnalysis(),
        "small tree": tree.DecisionTreeClassifier(max_depth=2, random_state=0),
    }
    rng = np.random.default_rng(0)
    X_test, y_test = design.draw(10_000, rng)

    def errors(n):
        X, F, y, F_test = halves(machines, *design.draw(n, rng), X_test)
        cobra = mixcobra.cobra(F, y, task="classification").predict(F_test)
        mixed = mixcobra.combine(X, F, y, "classification").predict(X_test, F_test)
        return [np.mean(cobra != y_test), np.mean(mixed != y_test)]

    means = np.array([np.mean([errors(2 * n) for _ in range(repeats)], axis=0) for n in SIZES])
    means -= np.mean(design.bayes(X_test) != y_test)
    return {"spirals: COBRA": means[:, 0], "spirals: MixCobra, tuned": means[:, 1]}


def draw_fit():
    """The picture of the example in docs/mixcobra.md."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (600, 6))
    y = np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + rng.normal(0, 0.1, 600)
    F = np.column_stack([X[:, 0], np.sin(3 * X[:, 0]), rng.normal(size=600)])
    save_picture("mixcobra-fit", mixcobra.combine(X[:400], F[:400], y[:400]).plot())


def main():
    draw_fit()
    seeds = range(REPEATS)
    rows = [compare(name, [on_design(design, s) for s in seeds]) for name, design in designs().items()]
    for name in ("auto", "concrete", "computers"):
        table = real_tables.load(name, 1_000)
        rows.append(compare(name, [on_table(table, s) for s in seeds]))
    rows.append(compare("model 1", [on_model_1(s) for s in seeds]))
    publish("mixcobra-claims", ["data", "best machine", *RULES], rows)
    errors = regression_consistency() | classification_consistency(designs()["spirals"])
    rows = [[label, *map("{:.3f}".format, values)] for label, values in errors.items()]
    publish("mixcobra-consistency", ["averaged rows", *map("{:,}".format, SIZES)], rows)


if __name__ == "__main__":
    main()
