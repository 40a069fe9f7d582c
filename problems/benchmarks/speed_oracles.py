"""Oracle sets, against the loops that one would write for them. Everyone stops at the same Frank–Wolfe gap.

With no arguments it rewrites the table in docs/sets.md. Words such as `Birkhoff 500` pick some jobs.
"""

import sys
import time
from functools import partial

import numpy as np
from scipy.optimize import isotonic_regression, linear_sum_assignment

import cvxagg as ca
from problems.benchmarks.common import publish, ratio, seconds

SIDE = 45
SIZE = SIDE**2
RANKS = np.arange(SIZE, 0, -1) / (SIZE * (SIZE + 1) / 2)
PATIENCE = 10  # A loop is stopped once it has taken this many times as long as we did.


def best_ranking(z):
    point = np.empty(SIZE)
    point[np.argsort(-z)] = RANKS
    return point


def nearest_ranking(v):
    order, point = np.argsort(-v), np.empty(SIZE)
    point[order] = v[order] - isotonic_regression(v[order] - RANKS, increasing=False).x
    return point


def best_matching(z):
    point = np.zeros((SIDE, SIDE))
    point[linear_sum_assignment(z.reshape(SIDE, SIDE), maximize=True)] = 1
    return point.ravel()


def problem(argmax, n, shared):
    """Least squares for a mixture of three vertices, with enough noise that no weights fit exactly."""
    rng = np.random.default_rng(0)
    F = rng.normal(size=(n, SIZE))
    truth = np.mean([argmax(rng.normal(size=SIZE)) for _ in range(3)], axis=0)
    noise = 3 * np.linalg.norm(truth - truth.mean()) * rng.normal(size=n)
    F += shared * rng.normal(size=(n, 1)) / np.sqrt(SIZE) * 10
    return F, F @ truth + noise


def pairwise(F, y, argmax, gap, deadline):
    """Pairwise Frank–Wolfe with exact line search. Each vertex's image under F is kept."""
    n, w = len(y), argmax(F.T @ y)
    images, shares, vertices, count = np.empty((20_000, n)), np.zeros(20_000), [w], 1
    images[0], shares[0] = F @ w, 1.0
    residual = images[0] - y
    while time.process_time() < deadline and count < len(shares):
        gradient = residual @ F / n
        if gradient @ (w - (vertex := argmax(-gradient))) <= gap:
            return True
        used = np.flatnonzero(vertex)
        images[count] = F[:, used] @ vertex[used] if 20 * len(used) < SIZE else F @ vertex
        away = int(np.argmax(images[:count] @ residual))
        move = images[count] - images[away]
        step = min(-(residual @ move) / (move @ move), shares[away])
        w, residual = w + step * (vertex - vertices[away]), residual + step * move
        shares[away], shares[count], count = shares[away] - step, step, count + 1
        vertices.append(vertex)
        if shares[away] <= 0:
            count -= 1
            images[away], shares[away], vertices[away] = images[count], shares[count], vertices[count]
            vertices.pop()
    return False


def accelerated(F, y, argmax, gap, deadline, project):
    """FISTA with restarts, and with its step from ten power iterations."""
    n, v = len(y), np.ones(SIZE)
    for _ in range(10):
        v = F @ v @ F / n
        v /= (lipschitz := np.linalg.norm(v))
    w = ahead = project(np.zeros(SIZE))
    momentum, count = 1.0, 0
    while time.process_time() < deadline:
        new = project(ahead - (F @ ahead - y) @ F / (1.1 * n * lipschitz))
        momentum = 1.0 if (ahead - new) @ (new - w) > 0 else momentum
        later = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
        w, ahead, momentum = new, new + (momentum - 1) / later * (new - w), later
        if (count := count + 1) % 10 == 0:
            gradient = (F @ w - y) @ F / n
            if gradient @ (w - argmax(-gradient)) <= gap:
                return True
    return False


def race(name, argmax, project, n, shared, tol):
    F, y = problem(argmax, n, shared)
    shape = ca.OracleSet(project=project) if project else ca.OracleSet(argmax)
    loop = partial(accelerated, project=project) if project else pairwise
    ours = theirs = np.inf
    for _ in range(3 if project else 1):
        start = time.process_time()
        ca.aggregate(F, y, constraint=shape, tol=tol)
        middle = time.process_time()
        ours = min(ours, middle - start)
        finished = loop(F, y, argmax, tol * y.var() / 2, middle + min(PATIENCE * ours, 3 * ours + 1))
        theirs = min(theirs, time.process_time() - middle)
    over, columns = "" if finished else "over ", "correlated" if shared else "independent"
    times = seconds(ours), over + seconds(theirs), over + ratio(theirs / ours)
    print(*(row := [name, f"{n:,}, {columns}", f"{tol:g}", *times]), sep=" | ", flush=True)
    return row


JOBS = [
    *(
        ("permutahedron, project", best_ranking, nearest_ranking, n, s, 1e-8)
        for n in (500, 4000)
        for s in (0, 1)
    ),
    *(("permutahedron, argmax", best_ranking, None, n, 0, tol) for n in (500, 4000) for tol in (1e-4, 1e-6)),
    *(("Birkhoff, argmax", best_matching, None, n, 0, tol) for n in (500, 4000) for tol in (1e-4, 1e-8)),
]


def main():
    ca.aggregate(
        *problem(best_ranking, 500, 0), constraint=ca.OracleSet(best_ranking)
    )  # Imports are not timed.
    rows = [race(*job) for job in JOBS if all(word in f"{job[0]} {job[3]}" for word in sys.argv[1:])]
    if not sys.argv[1:]:
        publish("oracles", ["set and oracle", "rows, columns", "gap", "cvxagg", "the loop", "speed-up"], rows)


if __name__ == "__main__":
    main()
