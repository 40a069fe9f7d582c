"""Time to fit and to predict, against scikit-learn's stacker with the same machines and folds."""

from functools import partial

import numpy as np
from sklearn import datasets, ensemble, linear_model, naive_bayes, neighbors, tree
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cvxagg as ca
from cvxagg.study.timing import timed
from problems.benchmarks import real_tables
from problems.benchmarks.common import publish, ratio, seconds


def usual_machines(classify):
    if classify:
        linear, near = linear_model.LogisticRegression(max_iter=1000), neighbors.KNeighborsClassifier(15)
        forest, boosting = ensemble.RandomForestClassifier, ensemble.HistGradientBoostingClassifier
    else:
        linear, near = linear_model.Ridge(), neighbors.KNeighborsRegressor(15)
        forest, boosting = ensemble.RandomForestRegressor, ensemble.HistGradientBoostingRegressor
    return [
        ("linear", make_pipeline(StandardScaler(), linear)),
        ("neighbors", make_pipeline(StandardScaler(), near)),
        ("forest", forest(30, max_features=0.4, random_state=0)),
        ("boosting", boosting(max_iter=50, max_depth=4, random_state=0)),
    ]


def stackers(classify, models):
    """scikit-learn's and ours, each with its defaults, on the same folds."""
    cv = (StratifiedKFold if classify else KFold)(5, shuffle=True, random_state=0)
    if classify:
        return ensemble.StackingClassifier(models, cv=cv), ca.StackClassifier(models, cv=cv)
    return ensemble.StackingRegressor(models, cv=cv), ca.StackRegressor(models, cv=cv)


def cases():
    """The cheaper the machines, the more of the time is the stacker's own."""
    ridges = [(f"ridge{k}", linear_model.Ridge(10.0**k)) for k in range(4)]
    simple = [("bayes", naive_bayes.GaussianNB()), ("logit", linear_model.LogisticRegression(max_iter=1000))]
    stump = tree.DecisionTreeRegressor(max_depth=4)
    yield "concrete: four usual machines", False, usual_machines(False), real_tables.load("concrete")
    yield "juice: four usual machines", True, usual_machines(True), real_tables.load("juice")
    yield "diabetes: four ridges and a tree", False, [*ridges, ("tree", stump)], real_tables.load("diabetes")
    yield (
        "simulated: four ridges",
        False,
        ridges,
        datasets.make_regression(200_000, 10, noise=50, random_state=0),
    )
    for n, classes in (300, 2), (100_000, 4):
        X, y = datasets.make_classification(n, 10, n_informative=6, n_classes=classes, random_state=0)
        yield f"simulated, {classes} classes: two simple machines", True, simple, (X, y)
    frozen = [(name, FrozenEstimator(model.fit(X[::50], y[::50]))) for name, model in simple]
    yield "the same, frozen", True, frozen, (X, y)


def race(runs, budget):
    """The least time of each run. They take turns, at least twice, until `budget` seconds are spent."""
    times = []
    while len(times) < 2 or (np.sum(times) < budget and len(times) < 7):
        times.append([timed(run)[0] for run in runs])
    theirs, ours = np.min(times, axis=0)
    return [seconds(theirs), seconds(ours), ratio(theirs / ours)]


def main():
    rows = []
    for label, classify, models, (X, y) in cases():
        pair = stackers(classify, models)
        if isinstance(models[0][1], FrozenEstimator):
            pair[0].set_params(cv="prefit")
        fits = race([partial(model.fit, X, y) for model in pair], 4.0)
        predictions = race([partial(model.predict, X) for model in pair], 0.1)
        rows.append([label, f"{len(y):,}", *fits, *predictions])
    header = ["data and machines", "rows", "scikit-learn fit", "our fit", "speed"]
    publish("stacking-speed", [*header, "scikit-learn predict", "our predict", "speed"], rows)


if __name__ == "__main__":
    main()
