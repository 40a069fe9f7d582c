"""Online weights against MLpol and BOA on real series, their speed, and weights by group."""

import time

import numpy as np
from sklearn.model_selection import TimeSeriesSplit
from threadpoolctl import threadpool_limits

import cvxagg as ca
from problems.benchmarks.common import publish, ratio, seconds
from problems.benchmarks.forecast_series import CHOOSE, REPORT, boa, mlpol, panel


def accuracy():
    rows, ratios = [], []
    for name, series in REPORT.items():
        (F, y), delay = (table.to_numpy() for table in panel(series)), series.lead - 1
        ours = np.mean((ca.online(F, y, delay=delay).predictions - y) ** 2)
        rivals = mlpol(F, y, delay), boa(F, y, delay), ca.aggregate(F, y).predict(F)
        ratios.append([ours / np.mean((rival - y) ** 2) for rival in rivals])
        rows.append([name, f"{len(y):,}", *(f"{value:.3f}" for value in ratios[-1])])
    for name, summary in ("median", np.median), ("worst", np.max):
        rows.append([f"**{name}**", "", *(f"{value:.3f}" for value in summary(ratios, axis=0))])
    publish("forecasts-online", ["series", "rows", "MLpol", "BOA", "best fixed"], rows)


def speed():
    def timed(function, F, y):
        start = time.process_time()
        function(F, y)
        return time.process_time() - start

    rng, rows = np.random.default_rng(0), []
    for n, repeats in (50_000, 3), (500_000, 1):
        y = rng.normal(size=n)
        F = y[:, None] + rng.normal(size=(n, 20)) * np.linspace(0.5, 2, 20)
        ours, plain = np.min([[timed(f, F, y) for f in (ca.online, mlpol)] for _ in range(repeats)], axis=0)
        rows.append([f"{n:,} × 20", seconds(ours), seconds(plain), ratio(ours / plain)])
    publish("forecasts-speed", ["rows and columns", "`online`", "a NumPy loop of MLpol", "ours takes"], rows)


def groups():
    rows = []
    for name, series in (CHOOSE | REPORT).items():
        if series.season == 48:
            F, y = (table.to_numpy() for table in panel(series))
            slot, past = np.arange(len(y)) % 48, np.arange(len(y)) < len(y) // 2
            fit = ca.aggregate_by_group(F[past], y[past], slot[past], cv=TimeSeriesSplit())
            own = np.array(
                [ca.aggregate(F[past & (slot == s)], y[past & (slot == s)]).weights for s in range(48)]
            )
            found = fit.pooled.predict(F), np.sum(F * own[slot], axis=1), fit.predict(F, slot)
            pooled, *others = (np.mean((predictions - y)[~past] ** 2) for predictions in found)
            rows.append([name, *(f"{loss / pooled:.3f}" for loss in others)])
    publish("forecasts-groups", ["series", "separate weights", "`aggregate_by_group`"], rows)


def main():
    with threadpool_limits(1):
        accuracy()
        groups()
        speed()


if __name__ == "__main__":
    main()
