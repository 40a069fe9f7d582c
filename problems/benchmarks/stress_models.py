"""A stress problem as a user would write it, for cvxagg or in plain cvxpy, and the answers that they get."""

import operator
import warnings
from dataclasses import dataclass
from functools import partial, reduce

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import cvxagg as ca
from problems.benchmarks.stress_judge import Answer
from problems.benchmarks.stress_losses import SUCCESSES, smooth_loss
from problems.benchmarks.stress_terms import GROUPED, pairs

CUMULANTS = {
    "bernoulli": cp.logistic,
    "binomial": cp.logistic,
    "logistic": cp.logistic,
    "poisson": cp.exp,
    "gamma": lambda t: -cp.log(-t),
    "inverse_gaussian": lambda t: -cp.sqrt(-2 * t),
    "negative_binomial": lambda t: -SUCCESSES * cp.log(1 - cp.exp(t)),
}
LOSSES = {
    "gaussian": lambda t, y, a: cp.square(t - y) / 2,
    "huber": lambda t, y, a: cp.huber(t - y, a) / 2,
    "expectile": lambda t, y, a: a * cp.square(cp.pos(y - t)) + (1 - a) * cp.square(cp.pos(t - y)),
    "log_cosh": lambda t, y, a: cp.logistic(2 * (t - y) / a) - (t - y) / a - np.log(2),
    "quantile": lambda t, y, a: cp.maximum(a * (y - t), (a - 1) * (y - t)),
    "absolute": lambda t, y, a: cp.abs(t - y),
    "insensitive": lambda t, y, a: cp.pos(cp.abs(t - y) - a),
    "hinge": lambda t, y, a: cp.pos(1 - cp.multiply(2 * y - 1, t)),
    "exponential": lambda t, y, a: cp.exp(cp.multiply(1 - 2 * y, t)),
    "log_score": lambda t, y, a: -cp.log(t),
    "gamma_log_link": lambda t, y, a: cp.multiply(y, cp.exp(-t)) + t,
    "tweedie": lambda t, y, a: (
        (cp.multiply(y, cp.exp((1 - a) * t)) / (a - 1) if a > 1 else -cp.multiply(y, t))
        + (cp.exp((2 - a) * t) / (2 - a) if a < 2 else t)
    ),
    "negative_binomial_log_link": lambda t, y, a: (
        cp.multiply(y + SUCCESSES, cp.logistic(t - np.log(SUCCESSES))) - cp.multiply(y, t)
    ),
}


@dataclass
class OwnLoss(ca.Loss):
    formula: str
    parameter: float | None

    def expression(self, theta, y):
        return LOSSES[self.formula](theta, y, self.parameter)


class OwnSmoothLoss(OwnLoss):
    def derivatives(self, theta, y):
        return smooth_loss(self.formula, theta, y, 1, self.parameter)[1:]


@dataclass
class OwnFamily(ca.Family):
    formula: str

    def cumulant(self, theta):
        return CUMULANTS[self.formula](theta)


def make_loss(problem):
    name, parameter = problem.family, problem.parameter
    if problem.own == "cumulant":
        return OwnFamily(name)
    if problem.own:
        return (OwnSmoothLoss if problem.own == "derivatives" else OwnLoss)(name, parameter)
    parameter = SUCCESSES if name.startswith("negative_binomial") else parameter
    parameter = problem.trials if name == "binomial" else parameter
    return name if parameter is None else getattr(ca, name.title().replace("_", ""))(parameter)


def expression(term, w):
    """A term without its factor."""
    u = w if term.scale is None else cp.multiply(term.scale, w)
    if term.name in GROUPED:
        return sum(cp.norm2(u if flags.all() else u[np.flatnonzero(flags)]) for flags in term.detail)
    return {
        "l1": cp.norm1,
        "l-inf": cp.norm_inf,
        "ridge": cp.sum_squares,
        "fused": cp.tv,
        "entropy": lambda u: -cp.sum(cp.entr(u)),
        "top-k": lambda u: cp.sum_largest(cp.abs(u), 2),
        "owl": lambda u: cp.dotsort(cp.abs(u), np.linspace(1, 2, u.size)),
        "nuclear": lambda u: cp.normNuc(cp.reshape(u, (2, -1), order="C")),
        "spectral": lambda u: cp.sigma_max(cp.reshape(u, (2, -1), order="C")),
    }[term.name](u)


def penalty(terms, w):
    return sum(term.factor * expression(term, w) for term in terms)


def bound(term, w):
    """The constraints term(w) ≤ 1. Several have variables of their own."""
    u, limit, M = w if term.scale is None else cp.multiply(term.scale, w), 1 / term.factor, w.size
    match term.name:
        case "split l1":
            plus, minus = cp.Variable(M, nonneg=True), cp.Variable(M, nonneg=True)
            return [u == plus - minus, cp.sum(plus + minus) <= limit]
        case "lifted top-k":
            level, above = cp.Variable(), cp.Variable(M)
            return [above >= 0, cp.abs(u) <= level + above, 2 * level + cp.sum(above) <= limit]
        case "rounded box":
            corner = cp.Variable(M)
            return [cp.abs(corner) <= 0.1, cp.norm2(u - corner) <= limit]
        case "transport":
            plan, distance = cp.Variable((M, M), nonneg=True), np.abs(np.arange(M) - np.arange(M)[:, None])
            ends = [cp.sum(plan, axis=1) == u, cp.sum(plan, axis=0) == term.detail]
            return [*ends, cp.sum(cp.multiply(distance, plan)) <= limit]
        case "elliptope":
            return [limit * np.eye(5) + cp.reshape(pairs(M).reshape(25, M) @ u, (5, 5), order="C") >> 0]
    return [expression(term, w) <= limit]


def constraints(region, w):
    """The whole set, as a function."""
    written = [region.A @ w <= region.b] if len(region.A) else []
    if region.affine:
        written.append(cp.sum(w) == 1)
    if (curve := region.curve) and curve.tilt is not None:
        written.append(cp.sum_squares(curve.B @ w) <= 1 + curve.tilt @ w)
    elif curve and np.any(curve.centre):
        written.append(cp.norm2(curve.B @ (w - curve.centre)) <= 1)
    elif curve:
        written.append(cp.pnorm(w, curve.p) <= 1 / curve.B[0, 0])
    if region.entropy is not None:
        written.append(cp.sum(cp.entr(w)) >= np.log(w.size) - region.entropy)
    return written + (bound(region.bound, w) if region.bound else [])


def make_set(problem):
    region, term = problem.set, problem.set.bound
    parts = [getattr(ca, name)(*arguments) for name, *arguments in region.builtin]
    if term and term.name == "group ball" and (parts or not region.affine):
        parts, term = [*parts, ca.GroupBall(term.detail.argmax(axis=0), 1 / term.factor)], None
    if not parts:
        return lambda w: constraints(region, w)
    if "lambda" in problem.forms:
        return lambda w: [c for part in parts for c in part.constraints(w)] + (bound(term, w) if term else [])
    return reduce(operator.and_, parts + [lambda w: bound(term, w)] * bool(term))


def make_model(problem, **changes):
    """The problem as a `cvxagg.Model`, with any of that class's arguments changed."""
    arguments = {name: getattr(problem, name) for name in ("y", "intercept", "sample_weight", "offset")}
    arguments |= {"family": make_loss(problem), "constraint": make_set(problem)}
    arguments["F"] = sp.csr_array(problem.F) if "sparse" in problem.forms else problem.F
    arguments["population"] = arguments["F"] if "population" in problem.forms else None
    arguments["penalty"] = partial(penalty, problem.penalty) if problem.penalty else None
    if "zero penalty" in problem.forms:
        arguments["penalty"] = lambda w: 0 * cp.norm1(w)
    return ca.Model(**arguments | changes, scale="link")


def by_cvxagg(problem, changes=None, **options):
    try:
        fit = make_model(problem, **changes or {}).solve(**options)
    except Exception as error:
        meant = {
            ca.NoOptimumError: "no optimum",
            ca.InfeasibleError: "infeasible",
            ca.ConvergenceError: "gave up",
        }
        status = next((status for kind, status in meant.items() if isinstance(error, kind)), "error")
        return Answer(status, message=" ".join(f"{type(error).__name__}: {error}".split())[:200])
    x = np.append(fit.weights, [fit.intercept] * problem.intercept)
    # These two report the objective only up to a constant.
    objective = None if problem.own == "cumulant" or "population" in problem.forms else fit.objective
    return Answer("optimum", x, fit.gap if fit.proof else np.inf, "", objective, owes_proof=not problem.own)


def by_hand(problem, solver, **options):
    """Vectorised cvxpy. An inaccurate status counts as giving up."""
    weight = np.ones(len(problem.F)) if problem.sample_weight is None else problem.sample_weight
    kept, family = np.flatnonzero(weight), problem.family
    F, y = problem.F[kept], None if problem.y is None else problem.y[kept]
    w, level = cp.Variable(F.shape[1]), cp.Variable()
    if family == "multinomial":
        scores = cp.vstack([F[:, :, k] @ w for k in range(F.shape[2])])
        losses = cp.log_sum_exp(scores, axis=0) - F[np.arange(len(y)), :, y.astype(int)] @ w
    else:
        theta = (np.exp(F - F.max(axis=1, keepdims=True)) if family == "log_score" else F) @ w
        theta += (level if problem.intercept else 0) + (0 if problem.offset is None else problem.offset[kept])
        if family in CUMULANTS:
            trials = 1 if problem.trials is None else problem.trials[kept]
            losses = cp.multiply(trials, CUMULANTS[family](theta)) - cp.multiply(y, theta)
        else:
            losses = LOSSES[family](theta, y, problem.parameter)
    objective = weight[kept] / weight.sum() @ losses + penalty(problem.penalty, w)
    written = cp.Problem(cp.Minimize(objective), constraints(problem.set, w))
    try:
        with warnings.catch_warnings(action="ignore"):
            written.solve(solver, **options)
    except (cp.SolverError, ValueError) as error:
        return Answer("gave up", message=str(error))
    if written.status == cp.OPTIMAL:
        return Answer("optimum", np.append(w.value, [level.value] * problem.intercept))
    return Answer({cp.INFEASIBLE: "infeasible", cp.UNBOUNDED: "no optimum"}.get(written.status, "gave up"))
