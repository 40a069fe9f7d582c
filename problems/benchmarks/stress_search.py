"""The judge's own optimiser: a log-barrier method in extended precision, which uses no conic solver."""

import numpy as np
from scipy.linalg import lapack

from problems.benchmarks.stress_losses import LONG, xlog
from problems.benchmarks.stress_terms import SMOOTH, Term

GAP = 1e-11  # Where the barrier path ends, as a share of the objective's size.


def _curved_slacks(region, w):
    slack = []
    if curve := region.curve:
        tilt = 0 if curve.tilt is None else curve.tilt @ w
        slack.append(1 + tilt - np.sum(np.abs(curve.B @ (w - curve.centre)) ** curve.p))
    if region.entropy is not None:
        slack.append(region.entropy - xlog(np.maximum(w, 0), len(w) * w).sum())
    return slack


def slacks(region, w):
    """How far w is from breaking each inequality: the linear ones, the curve, the entropy and the bound."""
    bound = [1 - region.bound(w)] if region.bound else []
    return np.concatenate([region.b - region.A @ w, _curved_slacks(region, w), bound])


def _curved_barrier(region, w):
    """The gradient of −Σ log(slack) over the curve and the entropy, and a J whose JᵀJ is its Hessian."""
    slack, normals, bends = np.array(_curved_slacks(region, w)), [], []
    if curve := region.curve:
        u, p = curve.B @ (w - curve.centre), curve.p
        tilt = 0 if curve.tilt is None else curve.tilt
        normals.append(p * np.sign(u) * np.abs(u) ** (p - 1) @ curve.B - tilt)
        # Below p = 2, Newton's step overshoots zero unless the curvature is that of the majorising parabola.
        curvature = p * max(p - 1, 1) * (np.abs(u) + 1e-40) ** (p - 2)
        bends.append(np.sqrt(curvature / slack[0])[:, None] * curve.B)
    if region.entropy is not None:
        normals.append(np.log(len(w) * w) + 1)
        bends.append(np.diag(1 / np.sqrt(w * slack[-1])))
    J = np.vstack(normals) / slack[:, None]
    return J.sum(axis=0), np.vstack([J, *bends])


def _cone_slacks(kind, point):
    """Numbers that are all positive just inside the cone. The barrier is minus the sum of their logs."""
    if kind == "linear":
        return point
    if kind == "second-order":
        return point[0] + np.sqrt(point[1:] @ point[1:]) * np.array([-1, 1])
    return np.linalg.eigvalsh(point.astype(float)) if np.all(np.abs(point) < 1e300) else -np.ones(1)


def _cone_barrier(kind, G, point):
    """The gradient of a cone's barrier at `point`, which moves with x as G·x, and a root of its Hessian."""
    if kind == "linear":
        J = G / point[:, None]
        return -J.sum(axis=0), J
    if kind == "second-order":  # The barrier is −log t − log(t − ‖u‖²/t).
        t, ratio = point[0], point[1:] / point[0]
        slack = np.prod(_cone_slacks(kind, point)) / t
        normal = (G[0] * (1 + ratio @ ratio) - 2 * ratio @ G[1:]) / slack
        bend = np.sqrt(2 / (t * slack)) * (G[1:] - ratio[:, None] * G[0])
        return -G[0] / t - normal, np.vstack([G[0] / t, normal, bend])
    values, vectors = np.linalg.eigh(point.astype(float))
    root = vectors / np.sqrt(values)
    J = root.T @ G.astype(float).transpose(2, 0, 1) @ root
    return -np.trace(J, axis1=1, axis2=2), J.reshape(len(J), -1).T


class Lifted:
    """The problem in x = (weights, any intercept, extra variables), with each norm written as cones."""

    def __init__(self, objective, region, penalty, room):
        M, width, w = len(region.inside), objective.X.shape[-1], region.inside
        bound, curve = region.bound, region.curve
        if polyhedral := bool(curve) and curve.p == 1:
            bound = Term("l1", scale=curve.B.diagonal())
        self.objective, self.M, self.width = objective, M, width
        self.curved = region if (curve and not polyhedral) or region.entropy is not None else None
        self.smooth = [term for term in penalty if term.name in SMOOTH]
        lifts = [term.lift(w, max(room, abs(term(w)))) for term in penalty]
        if bound:
            z, cost, cones = bound.lift(w, (1 - bound(w)) / 2)
            lifts.append((z, 0 * cost, [*cones, ("linear", np.eye(len(cost))[-1:] - cost)]))
        lifts.append(([], np.zeros(M + 1), [("linear", np.column_stack([-region.A, region.b]))]))
        self.start = np.concatenate([w, np.zeros(width - M), *(z for z, _, _ in lifts)]).astype(LONG)

        self.cost, placed, first = np.zeros(len(self.start), LONG), [], width
        for z, cost, cones in lifts:
            columns = np.r_[:M, first : first + len(z), -1]
            self.cost[columns[:-1]] += cost[:-1]
            first += len(z)
            for kind, G in cones:
                placed.append((kind, np.zeros((*G.shape[:-1], len(self.start) + 1), LONG)))
                placed[-1][1][..., columns] = G
        linear = np.vstack([G for kind, G in placed if kind == "linear"])
        placed = [("linear", linear)] * bool(len(linear)) + [cone for cone in placed if cone[0] != "linear"]
        self.cones = [(kind, G[..., :-1], G[..., -1]) for kind, G in placed]
        self.count = len(self.slacks(self.start)) + 2 * objective.kinks

    def slacks(self, x):
        curved = _curved_slacks(self.curved, x[: self.M]) if self.curved else []
        return np.concatenate([curved, *(_cone_slacks(kind, G @ x + h) for kind, G, h in self.cones)])

    def penalty(self, x):
        return self.cost @ x + sum(term(x[: self.M]) for term in self.smooth)

    def size(self, x):
        return abs(self.objective(x[: self.width])) + abs(self.penalty(x))

    def merit(self, x, mu):
        slack = self.slacks(x)
        if not (slack > 0).all():
            return np.inf
        return self.objective(x[: self.width], mu) + self.penalty(x) - mu * np.log(slack).sum()

    def expand(self, x, mu, damping):
        """The merit's gradient, and a root of its Hessian, whose condition number is far smaller."""
        w = x[: self.M]
        barriers = [_cone_barrier(kind, G, G @ x + h) for kind, G, h in self.cones]
        barriers += [_curved_barrier(self.curved, w)] if self.curved else []
        parts = [(mu * slope, np.sqrt(mu) * J) for slope, J in barriers]
        parts.append(self.objective.expand(x[: self.width], mu, damping))
        for term in self.smooth:
            slope, curvature = term.expand(w)
            parts.append((slope, np.diag(np.sqrt(curvature))))
        gradient, root, row = self.cost.copy(), np.zeros((sum(len(J) for _, J in parts), len(x))), 0
        for slope, J in parts:
            gradient[: len(slope)] += slope
            root[row : row + len(J), : len(slope)] = J
            row += len(J)
        return gradient, root


def _line_search(merit, x, step, promised):
    here, t = merit(x), 1.0
    while not (value := merit(x + t * step)) <= here - 0.1 * t * promised:
        if (t := t / 4) < 1e-25:
            return None
    while t >= 1 and here - value > 0.55 * promised and (further := merit(x + 2 * t * step)) < value:
        t, value = 2 * t, further
    return x + t * step


def search(objective, region, penalty, unit):
    """A point of the set, and whether the duality gap there fell to 1e-8 of the objective's size."""
    lifted, X = Lifted(objective, region, penalty, unit), objective.design
    x, width, count = lifted.start, lifted.width, lifted.count
    sizes = np.sqrt(np.repeat(objective.share, len(X) // len(objective.y)) @ X**2)
    sizes = np.where(sizes > 0, sizes, 1 / np.abs(x[:width]).max())
    basis = np.eye(len(x))
    if region.affine:  # The weight of the smallest column takes up what the others leave.
        spare = np.argmin(sizes[: lifted.M])
        basis[spare, : lifted.M] = -1
        basis = np.delete(basis, spare, axis=1)
    if not basis.size:
        return x[:width], True
    # Where the loss does not determine x, a ridge that fades with the barrier keeps the path from drifting.
    flat = objective.family == "hinge" or np.linalg.matrix_rank((X / sizes).astype(float), rtol=1e-14) < width
    typical = np.abs(X @ x[:width]).max() + np.abs(objective.offset).max() or 1
    ridge = np.zeros(len(x))
    ridge[:width] = (1e-2 if flat else 1e-18) / (np.abs(x[:width]) + typical / sizes)
    gradual = count or flat or objective.family in ("huber", "log_cosh")
    size = max(unit, lifted.size(x))
    mu = size / (count + 1) if gradual else 0

    def merit(x):
        return lifted.merit(x, mu) + mu * np.sum((ridge * x) ** 2) / 2

    for _ in range(400):
        gradient, root = lifted.expand(x, mu, mu / size)
        gradient += mu * ridge**2 * x
        root = np.vstack([root, np.diag(float(np.sqrt(mu + 1e-13 * size)) * ridge)])
        R = lapack.dgeqrf(root @ basis)[0][: basis.shape[1]]  # Only its upper triangle is read.
        if not np.isfinite(R).all() or not R.diagonal().all():
            break
        half = lapack.dtrtrs(R, (gradient @ basis).astype(float), trans=1)[0]
        step, promised = -basis @ lapack.dtrtrs(R, half)[0].astype(LONG), half @ half
        if not gradual or promised <= mu:
            size = max(unit, lifted.size(x))
        last = mu * (count + 1 + np.sum((ridge * x) ** 2)) <= GAP * size
        wanted = promised > (GAP / 10 * size if last else mu)
        if wanted and (moved := _line_search(merit, x, step, promised)) is not None:
            x = moved
        elif last:
            x = min(x + step, x, key=lambda end: np.nan_to_num(merit(end), nan=np.inf))
            return x[:width], promised <= 1e-8 * size
        else:
            mu /= 30
    return x[:width], False
