"""Does a full bandwidth matrix, which Fischer and Mougeot's §5 asks for, beat a bandwidth per column?

Rows that have been divided by their tuned bandwidths are multiplied by I + E. The off-diagonal matrix E
minimises the leave-one-out loss plus a ridge penalty.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax

from cvxagg import mixcobra
from cvxagg.estimators.blend import plain_blend
from problems.benchmarks.common import publish
from problems.benchmarks.stacking_tables import split, tables

PENALTY = 100  # Of 10, 100, 300, 1,000 and 3,000, the best that hurt none of the "choose" tables by over 2%.


def full_matrix(Z, y):
    n, identity = len(y), np.eye(Z.shape[1])

    def objective(entries):
        E = entries.reshape(identity.shape) * (1 - identity)
        mixed = Z @ (identity + E)
        exponents = 2 * mixed @ mixed.T - np.sum(mixed**2, axis=1)
        np.fill_diagonal(exponents, -np.inf)
        P = softmax(exponents, axis=1)
        fitted = P @ y
        residuals = fitted - y
        G = residuals[:, None] * P * (y - fitted[:, None])
        cross, loss = Z.T @ G @ Z, residuals @ residuals
        slope = -4 * ((Z.T * G.sum(axis=0)) @ Z - cross - cross.T) @ (identity + E)
        gradient = (n / 2 * slope / loss + 2 * PENALTY * E) * (1 - identity)
        return n / 2 * np.log(loss) + PENALTY * np.sum(E**2), gradient.ravel()

    found = minimize(objective, np.zeros(identity.size), jac=True, method="L-BFGS-B", options={"maxfun": 15})
    return identity + found.x.reshape(identity.shape)


def error_ratio(table, y, y_test):
    """The test error with the full matrix, over that with its diagonal."""
    fit = mixcobra.combine(table.X, table.F, y)
    units = np.r_[fit.alpha * np.where(np.ptp(table.X, axis=0), table.X.std(axis=0), 1), fit.beta * y.std()]
    rows, queries = np.c_[table.X, table.F], np.c_[table.X_test, table.F_test]
    Z, Q = ((points - rows.mean(axis=0)) / units for points in (rows, queries))
    full, diagonal = (
        np.mean((softmax(-cdist(Q @ A, Z @ A, "sqeuclidean"), axis=1) @ y - y_test) ** 2)
        for A in (full_matrix(Z, y), np.eye(Z.shape[1]))
    )
    return full / diagonal


def main():
    ratios = []
    for name in tables(False, "report"):
        table = split(name, 0)
        blend, offset = plain_blend(table.F, table.y)
        pairs = (table.y, table.y_test), (table.y - offset, table.y_test - blend.predict(table.F_test))
        ratios.append([error_ratio(table, *pair) for pair in pairs])
    rows = [
        [label, *map("{:.3f}".format, (np.exp(np.log(column).mean()), column.min(), column.max()))]
        for label, column in zip(("responses", "the blend's residuals"), np.transpose(ratios), strict=True)
    ]
    publish("mixcobra-matrix", ["averaging", "full ÷ diagonal, geometric mean", "best", "worst"], rows)


if __name__ == "__main__":
    main()
