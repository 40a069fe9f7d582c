"""The default MixCobra estimators on 100 to 100,000 rows, and with 8 to 300 machines."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from cvxagg.estimators.blend import plain_blend
from problems.benchmarks.common import publish, seconds
from problems.benchmarks.mixcobra_accuracy import fitted, noisy, own_loss, peer_losses, summary
from problems.benchmarks.stacking_peers import loss
from problems.benchmarks.stacking_tables import sized, tables


def cases(classify):
    names = tables(classify, "report")
    yield "100", 8, [sized(name, 100) for name in names if classify or noisy(name)]
    for count, step in (50, 4), (300, 8):
        crowds = [sized(name, 800, 300) for name in names[::step]]
        for table in crowds:
            table.F, table.F_test = table.F[:, :count], table.F_test[:, :count]
        yield "up to 800", count, crowds
    yield "100,000", 8, [sized("mortgages" if classify else "CPSSW8", 100_000, 8)]


def contest(table):
    """The default's and the blend's loss over the best peer's, and the processor time of the fit."""
    start = time.process_time()
    model, test = fitted(table)
    spent, best = time.process_time() - start, min(peer_losses(table))
    blend = plain_blend(table.F, table.y)[0].predict(table.F_test)
    return own_loss(model, test, table) / best, loss(blend, table.y_test) / best, spent


def main():
    lines = []
    with threadpool_limits(1):
        for classify, task in enumerate(("regression", "classification")):
            for rows, machines, group in cases(classify):
                ours, blend, spent = np.transpose([contest(table) for table in group])
                losses = [", ".join(summary(ratios)) for ratios in (ours, blend)]
                lines.append([task, rows, machines, len(group), *losses, seconds(np.median(spent))])
    header = ["task", "rows", "machines", "tables", "geometric mean, worst", "the blend alone", "median fit"]
    publish("mixcobra-scale", header, lines)


if __name__ == "__main__":
    main()
