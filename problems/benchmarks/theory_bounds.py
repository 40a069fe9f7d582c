"""How far the bounds and the bootstrap are from the simulated excess on ordinary problems."""

import numpy as np

import cvxagg as ca
from cvxagg import theory
from problems.benchmarks.common import publish, ratio

REPLICATES, POPULATION, SAMPLES = 400, 5000, 5
FREE, RANDOM = ca.Unconstrained(), {"design": "random"}
# The name, the family, the set, the kind of columns, n, M and the options.
EXAMPLES = [
    ("least squares, simplex", ca.Gaussian(1), ca.Simplex(), "forecasts", 500, 10, {}),
    ("lasso, intercept", ca.Gaussian(1), ca.Ball(1, 1), "features", 100, 300, {"intercept": True}),
    ("logistic, simplex", ca.Bernoulli(), ca.Simplex(), "forecasts", 1000, 8, {}),
    ("logistic, ℓ1 ball", ca.Bernoulli(), ca.Ball(1, 2), "features", 500, 20, {}),
    ("Poisson, simplex", ca.Poisson(), ca.Simplex(), "forecasts", 1000, 8, {}),
    ("logistic, free", ca.Bernoulli(), FREE, "features", 50_000, 5, {}),
    ("Poisson, free", ca.Poisson(), FREE, "features", 50_000, 5, {}),
    ("least squares, simplex, random", ca.Gaussian(1), ca.Simplex(), "forecasts", 500, 8, RANDOM),
    ("logistic, ℓ2 ball, random", ca.Bernoulli(), ca.Ball(2, 2), "features", 2000, 5, RANDOM),
    ("Poisson, ℓ1 ball, random", ca.Poisson(), ca.Ball(1, 2), "features", 2000, 5, RANDOM),
]


def problem(family, columns, n, M):
    """A dictionary of noisy forecasts or of Gaussian features, and true means that it cannot reach."""
    rng = np.random.default_rng(0)
    if columns == "forecasts":
        theta = rng.normal(size=n)
        return theta[:, None] + rng.normal(size=(n, M)) * np.linspace(0.3, 1, M), family.mean(theta)
    F = rng.normal(size=(n, M))
    return F, family.mean(F[:, :3] @ [0.6, -0.4, 0.2] + 0.3 * np.sin(2 * F[:, 3]))


def over(bound, measured, skipped=""):
    """The best candidate whose name starts with none of the skipped letters, over what was measured."""
    best = min((c for c in bound.candidates if c.name[0] not in skipped), key=lambda c: c.value)
    return "none" if best.reason else f"{ratio(best.value / measured)} {best.name}"


def bootstrap(F, mean, family, shape, n, options):
    """The mean of the bootstrap's estimate over a few samples."""
    rng, estimates = np.random.default_rng(1), []
    for seed in range(SAMPLES):
        rows = rng.integers(len(F), size=n) if options is RANDOM else np.arange(n)
        y = family.sample(family.link(mean[rows]), rng)
        fit = ca.aggregate(F[rows], y, family, shape, scale="link", intercept="intercept" in options)
        estimates.append(theory.estimate_excess(fit, 20, seed).mean)
    return np.mean(estimates)


def main():
    rows = []
    for name, family, shape, columns, n, M, options in EXAMPLES:
        F, mean = problem(family, columns, POPULATION if options is RANDOM else n, M)
        sizes = {"n": n} if options is RANDOM else {}
        run = theory.simulate(F, mean, family, shape, replicates=REPLICATES, **options, **sizes)
        pairs = (run.mean_bound, run.mean), (run.tail_bound, run.quantile(0.95))
        ratios = [over(*pair, skipped) for pair in pairs for skipped in ("LR", "")]
        estimate = bootstrap(F, mean, family, shape, n, options) / run.mean
        rows.append((name, f"{n:,}×{M}", *ratios, f"{estimate:.2f}×"))
    header = ["mean, without L and R", "mean", "95%, without L and R", "95%", "bootstrap"]
    publish("theory-ordinary", ["problem", "size", *header], rows)


if __name__ == "__main__":
    main()
