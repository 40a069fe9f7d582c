"""Time MixCobra and COBRA against their peers, on one thread."""

import warnings

import numpy as np
from threadpoolctl import threadpool_limits

from cvxagg import mixcobra
from cvxagg.study.timing import timed
from problems.benchmarks.common import publish, ratio, seconds


def simulate(n, seed):
    """Friedman's first function of 8 inputs, and 5 machines that each miss one of its five."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, 8))

    def mean(X):
        return 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]

    F = np.column_stack([mean(np.where(np.arange(8) == m, 0.5, X)) for m in range(5)])
    return X, F + rng.normal(size=F.shape), mean(X) + rng.normal(size=n)


def line(case, peer, theirs, ours, accuracy):
    return [case, peer, seconds(theirs), seconds(ours), ratio(theirs / ours), accuracy]


def real(name):
    """400 rows train the machines, 400 are averaged, and the rest are new."""
    from problems.benchmarks import mixcobra_claims, real_tables

    X, y = real_tables.load(name, 3_000)
    *averaged, F_new = mixcobra_claims.halves(mixcobra_claims.regressors(0), X[:800], y[:800], X[800:])
    return averaged, (X[800:], F_new, y[800:])


def tuning(name, averaged, new):
    from gradientcobra.mixcobra import MixCOBRARegressor

    (X, F, y), (X_new, F_new, y_new) = averaged, new
    ours, fit = timed(lambda: mixcobra.combine(X, F, y, anisotropic=False), 101)
    theirs, model = timed(
        lambda: MixCOBRARegressor(random_state=0, show_progress=False).fit(X, y, Pred_features=F)
    )
    mine, other = (
        np.mean((p - y_new) ** 2) for p in (fit.predict(X_new, F_new), model.predict(X_new, Pred_X=F_new))
    )
    accuracy = f"{mine / other:.2f} of its test MSE"
    return line(f"tune two bandwidths, 400 rows, {name}", "gradientcobra", theirs, ours, accuracy)


def tiled_numpy(Z, y, Q, step):
    """What an expert would write: one product gives all the exponents of `step` queries."""
    rows = np.vstack([2 * Z.T, -np.sum(Z**2, axis=1), -np.ones(len(Z))])
    queries, totals = np.c_[Q, np.ones(len(Q)), np.sum(Q**2, axis=1)], np.c_[y, np.ones(len(y))]
    sums = np.vstack(
        [np.exp(W := queries[i : i + step] @ rows, out=W) @ totals for i in range(0, len(Q), step)]
    )
    return sums[:, 0] / sums[:, 1]


def predicting():
    from gradientcobra.mixcobra import MixCOBRARegressor

    X_new, F_new, _ = simulate(5_000, 1)
    X, F, y = simulate(5_000, 2)
    one = np.ones(1)
    model = MixCOBRARegressor(show_progress=False, alpha_list=one, beta_list=one).fit(X, y, Pred_features=F)
    alpha, beta = 1 / model.normalize_constant_x, 1 / model.normalize_constant_y

    def predict():
        return mixcobra.combine(X, F, y, alpha=alpha, beta=beta, standardize=False).predict(X_new, F_new)

    predict()  # The first call loads the compiled pass.
    ours, mine = timed(predict, 15)
    Z, Q = np.c_[X / alpha, F / beta], np.c_[X_new / alpha, F_new / beta]
    tiled = [timed(lambda step=step: tiled_numpy(Z, y, Q, step), 9) for step in (4, 8, 16, 32, 64, 256)]
    peers = {
        "tiled NumPy": min(tiled, key=lambda run: run[0]),
        "gradientcobra": timed(lambda: model.predict(X_new, Pred_X=F_new)),
    }
    return [
        line(
            "predict 5,000 rows from 5,000", peer, theirs, ours, f"differ by {np.abs(mine - other).max():.0e}"
        )
        for peer, (theirs, other) in peers.items()
    ]


def against_radius_neighbors(n):
    from sklearn.neighbors import RadiusNeighborsRegressor

    (_, F, y), F_new = simulate(n, 3), simulate(n, 4)[1]
    epsilon = mixcobra.cobra(F, y, agree=5).epsilon
    mixcobra.cobra(F, y, epsilon, 5).predict(F_new)  # The first call on a machine compiles the search.
    ours, mine = timed(lambda: mixcobra.cobra(F, y, epsilon, 5).predict(F_new), 9)
    peers = [RadiusNeighborsRegressor(epsilon, p=np.inf, algorithm=name) for name in ("kd_tree", "ball_tree")]
    runs = [timed(lambda peer=peer: peer.fit(F, y).predict(F_new), 5, budget=0.5) for peer in peers]
    theirs, other = min(runs, key=lambda run: run[0])
    accuracy = f"differ by {np.nanmax(np.abs(mine - other)):.0e}"
    return line(f"unanimous COBRA, {n:,} rows from {n:,}", "scikit-learn", theirs, ours, accuracy)


def main():
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        rows = [*predicting(), tuning("simulated", simulate(400, 0), simulate(5_000, 1))]
        rows += [tuning("concrete", *real("concrete")), *map(against_radius_neighbors, (500, 50_000))]
    publish("mixcobra-speed", ["job", "peer", "peer's time", "cvxagg", "ratio", "accuracy"], rows)


if __name__ == "__main__":
    main()
