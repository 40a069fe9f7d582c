"""Time `theory.simulate` against the cvxpy loops that a researcher would write, on the same draws."""

import warnings

import cvxpy as cp
import numpy as np

import cvxagg as ca
from cvxagg import theory
from cvxagg.study.timing import timed
from problems.benchmarks.common import publish, ratio, seconds

N, M, REPLICATES = 200, 20, 1000
LOOPED = 50  # The loops run this many replicates, and their time is scaled up.
CASES = [
    (ca.Gaussian(1), "simplex", ca.Simplex()),
    (ca.Gaussian(1), "ℓ1 ball", ca.Ball(1, 1)),
    (ca.Gaussian(1), "ℓ1.5 ball", ca.Ball(1.5, 0.6)),
    (ca.Gaussian(1), "ℓ2 ball", ca.Ball(2, 0.5)),
    (ca.Gaussian(1), "top-3, as a function", lambda w: [w >= 0, cp.sum(w) == 1, cp.sum_largest(w, 3) <= 0.5]),
    (ca.Gaussian(1), "group ball", ca.GroupBall(np.arange(M) // 4, 0.7)),
    (ca.Bernoulli(), "simplex", ca.Simplex()),
    (ca.Bernoulli(), "ℓ1.5 ball", ca.Ball(1.5, 0.6)),
    (ca.Poisson(), "simplex", ca.Simplex()),
    (ca.Poisson(), "KL ball", ca.KLBall(None, 0.3)),
]


def by_hand(F, draws, family, shape, parameter):
    """The weights for each draw, with cvxpy's own choice of solver."""

    def build(y):
        w = cp.Variable(M)
        if family.quadratic:
            return cp.Problem(cp.Minimize(cp.sum_squares(F @ w - y)), shape(w)), w
        return cp.Problem(cp.Minimize(cp.sum(family.cumulant(F @ w)) - (y @ F) @ w), shape(w)), w

    responses, weights = cp.Parameter(N), np.full((len(draws), M), np.nan)
    shared = build(responses)
    for r, y in enumerate(draws):
        responses.value = y
        problem, w = shared if parameter else build(y)
        try:
            problem.solve()
        except cp.SolverError:
            continue
        weights[r] = w.value
    return weights


def measure(F, family, shape):
    mean = family.mean(F[:, :3] @ [0.5, 0.3, 0.2] + 0.3 * np.sin(3 * F[:, 3]))
    ours, run = timed(lambda: theory.simulate(F, mean, family, shape, replicates=REPLICATES), 5, 1.0)
    draws = run.oracle.truth.draw(np.random.default_rng([0, 0]), LOOPED)[1]
    plain, weights = timed(lambda: by_hand(F, draws, family, shape, parameter=False))
    reused, _ = timed(lambda: by_hand(F, draws, family, shape, parameter=True))
    solved = np.isfinite(weights[:, 0])
    difference = np.abs(run.oracle.excess(weights[solved]) - run.excess[:LOOPED][solved]).max() / run.mean
    plain, reused = (value * REPLICATES / LOOPED for value in (plain, reused))
    return seconds(ours), seconds(plain), ratio(plain / ours), ratio(reused / ours), f"{difference:.0e}"


def main():
    warnings.filterwarnings("ignore", "Solution may be inaccurate")
    rng = np.random.default_rng(7)
    F = np.sqrt(0.5) * (rng.normal(size=(N, M)) + rng.normal(size=(N, 1)))
    rows = [(family.name, name, *measure(F, family, shape)) for family, name, shape in CASES]
    header = [
        "family",
        "set",
        "`simulate`",
        "cvxpy loop",
        "speed-up",
        "over a `Parameter` loop",
        "difference",
    ]
    publish("theory-speed", header, rows)


if __name__ == "__main__":
    main()
