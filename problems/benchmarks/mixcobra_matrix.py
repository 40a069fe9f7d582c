"""Does a full bandwidth matrix, which Fischer and Mougeot's §5 asks for, beat a bandwidth per column?"""

import numpy as np

from problems.benchmarks.common import publish
from problems.benchmarks.mixcobra_accuracy import RULES, fitted, own_loss
from problems.benchmarks.stacking_tables import split, tables


def loss_ratio(table, residuals):
    full, diagonal = (
        own_loss(*fitted(table, residuals=residuals, anisotropic=kind), table) for kind in ("full", True)
    )
    return full / diagonal


def main():
    rows = []
    for label, residuals in RULES.items():
        ratios = [loss_ratio(split(name, 0), residuals) for name in tables(False, "report")]
        figures = np.exp(np.mean(np.log(ratios))), np.median(ratios), min(ratios), max(ratios)
        rows.append([label, *map("{:.3f}".format, figures)])
    publish("mixcobra-matrix", ["full ÷ one per column", "geometric mean", "median", "best", "worst"], rows)


if __name__ == "__main__":
    main()
