"""Model selection beside picking the best column, and adaptive estimation from projection estimators."""

import numpy as np
from scipy.fft import dct, idct

import cvxagg as ca
from cvxagg import theory
from problems.benchmarks.common import publish

UNIT, SIZES = ca.Gaussian(1), [256, 1024, 4096, 16_384]


def select(n, height, mean, replicates=400):
    """The mean excess over the better of the constant columns ±height, for picking and for Q-aggregation."""
    F, draws = np.tile([height, -height], (n, 1)), np.random.default_rng(0).normal(mean, 1, (replicates, n))
    picked = np.eye(2)[[ca.Model(F, y).column_deviances().argmin() for y in draws]]
    mixed = [ca.q_aggregate(F, y).weights for y in draws]
    best = theory.kl_risk(F, mean, UNIT, [1, 0])
    return [theory.kl_risk(F, mean, UNIT, weights).mean() - best for weights in (picked, mixed)]


def selection():
    rows = []
    for n in SIZES:
        step, bound = 0.75 / np.sqrt(n), theory.selection_bound(np.tile([1, -1], (n, 1)), UNIT).value
        figures = *select(n, 1, step), *select(n, step, step), bound
        rows.append((f"{n:,}", *(f"{value:.2g}" for value in figures)))
    header = ["n", "far: picking", "far: `q_aggregate`", "close: picking", "close: `q_aggregate`", "bound"]
    publish("theory-selection", header, rows)


def adapt(n, smoothness, replicates=100):
    """The mean risk of the aggregate, and of the cutoff that is best for this smoothness."""
    rng, cutoffs = np.random.default_rng(0), 2 ** np.arange(int(np.log2(n)) + 1)
    mean = idct(np.sqrt(n) * np.arange(1, n + 1) ** -(smoothness + 0.5), norm="ortho")
    risks = []
    for first, second in rng.normal(mean, 1, (replicates, 2, n)):
        kept = dct(first, norm="ortho")[:, None] * (np.arange(n)[:, None] < cutoffs)
        F = idct(kept, norm="ortho", axis=0)
        risks.append(theory.kl_risk(F, mean, UNIT, [ca.aggregate(F, second).weights, *np.eye(len(cutoffs))]))
    aggregate, *alone = np.mean(risks, axis=0)
    return aggregate, min(alone)


def adaptation():
    rows = []
    for s in 0.5, 1, 2:
        aggregate, best = np.transpose([adapt(n, s) for n in SIZES])
        slope, ratios = np.polyfit(np.log(SIZES), np.log(aggregate), 1)[0], aggregate / best
        rows.append(
            (s, f"{-2 * s / (2 * s + 1):.2f}", f"{slope:.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}")
        )
    header = ["smoothness s", "−2s/(2s + 1)", "measured slope", "risk ÷ the best cutoff's"]
    publish("theory-adaptation", header, rows)


def main():
    selection()
    adaptation()


if __name__ == "__main__":
    main()
