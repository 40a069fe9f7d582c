"""The default blend's test loss over that of the best of four peers, which get the same predictions.

It reports the half of the tables that chose no constant. With the argument "choose", it prints the other.
"""

import sys
from types import SimpleNamespace

import numpy as np

import cvxagg as ca
from cvxagg.estimators.blend import plain_blend
from problems.benchmarks import real_tables
from problems.benchmarks.common import publish, save_picture
from problems.benchmarks.stacking import usual_machines
from problems.benchmarks.stacking_peers import PEERS, loss
from problems.benchmarks.stacking_tables import LONG_CLASSIFICATION, LONG_REGRESSION, sized, splits, tables


def default(F, y, F_test):
    return plain_blend(F, y)[0].predict(F_test)


def simplex(F, y, F_test):
    if F.ndim == 2:
        return ca.aggregate(F, y).predict(F_test)
    return ca.aggregate(F, y, "multinomial", scale="mean").predict(F_test)


def first(count, split):
    return SimpleNamespace(**vars(split) | {"F": split.F[:, :count], "F_test": split.F_test[:, :count]})


def cases(classify, half):
    """A label, and the splits of each table. Crowds of machines are slow to fit, so they get fewer tables."""
    names = tables(classify, half)
    crowds = [sized(name, 800, 300) for name in names[::4]]
    yield "up to 800", 8, [splits(name) for name in names]
    yield "100", 8, [[sized(name, 100)] for name in names]
    yield "up to 800", 50, [[first(50, split)] for split in crowds]
    yield "up to 800", 300, [[split] for split in crowds]
    long = LONG_CLASSIFICATION if classify else LONG_REGRESSION
    yield "up to 100,000", 8, [[sized(name, 100_000, 8)] for name in long]


def main(half="report"):
    methods, rows = {"default": default, "`Simplex()`": simplex, **PEERS}, []
    for classify in False, True:
        for size, count, each in cases(classify, half):
            losses = np.array(
                [
                    [
                        np.mean([loss(m(s.F, s.y, s.F_test), s.y_test) for s in table])
                        for m in methods.values()
                    ]
                    for table in each
                ]
            )
            ratios = losses / losses[:, -len(PEERS) :].min(axis=1, keepdims=True)
            cells = [f"{np.exp(np.log(column).mean()):.3f}, {column.max():.2f}" for column in ratios.T]
            rows.append(["log loss" if classify else "squared error", size, count, len(each), *cells])
    if half != "report":
        print(*rows, sep="\n")
        return
    publish("stacking-accuracy", ["loss", "rows", "machines", "tables", *methods], rows)
    stack = ca.StackClassifier(usual_machines(True)).fit(*real_tables.load("cells"))
    save_picture("stacking-report", stack.report().plot())


if __name__ == "__main__":
    main(*sys.argv[1:])
