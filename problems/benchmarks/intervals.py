"""How often the 90% intervals of `fit.intervals` hold the true weights, on and near the set's boundary."""

import sys

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import cvxagg as ca
from problems.benchmarks.common import publish

NEAR = [0.6, 0.33, 0.05, 0.02, 0, 0]
# The family, the set, the true weights, the number of rows, and how the rows depend on each other.
CASES = {
    "simplex, weights at and near zero": ("gaussian", ca.Simplex(), NEAR, 200, None),
    "the same, 50 rows": ("gaussian", ca.Simplex(), NEAR, 50, None),
    "simplex, one of 12 columns is right": ("gaussian", ca.Simplex(), [1] + [0] * 11, 200, None),
    "simplex, 11 of 15 weights are zero": (
        "gaussian",
        ca.Simplex(),
        [0.7, 0.2, 0.06, 0.04] + [0] * 11,
        200,
        None,
    ),
    "simplex, Bernoulli": ("bernoulli", ca.Simplex(), NEAR, 400, None),
    "ℓ1 ball that just binds": ("gaussian", ca.Ball(1, 1), [0.6, -0.33, 0.05, -0.02, 0, 0], 200, None),
    "unconstrained": ("gaussian", ca.Unconstrained(), NEAR, 200, None),
    "simplex, 25 groups": ("gaussian", ca.Simplex(), NEAR, 200, "groups"),
    "simplex, autocorrelation 0.7, blocks of 15": ("gaussian", ca.Simplex(), NEAR, 400, "block"),
}


def covered(family, constraint, truth, n, dependence, seed, resamples=400):
    """For one sample, whether each weight's interval holds it. The noise grows with the signal."""
    rng, size = np.random.default_rng(seed), len(truth)
    draws, options = rng.normal(size=(n, size + 2)), {}
    if dependence == "groups":
        options["groups"] = np.arange(n) // 8
        draws = (draws + rng.normal(size=(n, size + 2))[options["groups"]]) / np.sqrt(2)
    elif dependence == "block":
        draws, options["block"] = lfilter([np.sqrt(1 - 0.7**2)], [1, -0.7], draws, axis=0), 15
    F = draws[:, :size] + draws[:, [size]]
    theta = F @ truth
    y = (
        theta + draws[:, -1] * (0.5 + np.abs(theta) / 2)
        if family == "gaussian"
        else rng.random(n) < expit(theta)
    )
    found = ca.aggregate(F, y, family, constraint).intervals(0.9, resamples=resamples, seed=seed, **options)
    return (found.lower <= truth) & (found.upper >= truth)


def main(samples=500):
    rows = []
    for name, case in CASES.items():
        shares = np.mean([covered(*case, seed) for seed in range(5_000, 5_000 + samples)], axis=0)
        rows.append((name, f"{shares.min():.1%}", f"{shares.mean():.1%}"))
    publish("interval-coverage", ["case", "least covered weight", "mean"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
