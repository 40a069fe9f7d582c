"""Each kind of job: cvxagg in each of its spellings, the peers, and the objective that judges them all."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.special import expit, log_softmax, logit, logsumexp, softmax

import cvxagg as ca
from problems.benchmarks import speed_peers as peers
from problems.benchmarks.speed_problems import SETS, Data, simplex
from problems.benchmarks.speed_race import Local, R, Remote, unjudged

PILOT_SECONDS = 20
GROUP = 5  # Columns in a group.
CLASSES = {"simplex": ca.Simplex(), "l1-ball": ca.Ball(1, 0.8), "l1.5-ball": ca.Ball(1.5, 0.2)}


@dataclass
class Job:
    """Everyone gives weights, a row for each fit. `objective` has an entry for each, in units of `unit`."""

    ours: dict[str, Callable]
    peers: dict
    objective: Callable
    unit: float = 1.0


def _weights(data, constraint, **options):
    return ca.aggregate(*data, constraint, scale="link", **options).weights


def _pilot(run):
    """Weights from an untimed fit, from which a job learns the penalty that matches its radius."""
    result = Local(lambda _: run()).race(unjudged, PILOT_SECONDS, repeats=0)
    if result.status != "done":
        raise RuntimeError(
            f"the pilot fit: {result.status}" + f" {PILOT_SECONDS} s" * (result.status == "over")
        )
    return np.atleast_2d(result.answer)


def _strengths(data, W, size):
    """The multiplier of each row's constraint, given the derivative `size` of its penalty along w."""
    return -np.sum(data.gradient(W) * W, axis=1) / size


def _spellings(data, ball, norm, penalty):
    return {
        "class": partial(_weights, data, ball),
        "lambda": partial(_weights, data, lambda w: [norm(w) <= ball.radius]),
        "penalty": partial(_weights, data, ca.Unconstrained(), penalty=penalty),
    }


def _l1(W):
    return np.abs(W).sum(axis=-1)


def lasso(data, share=0.7, radius=None):
    """In a ball whose radius is `share` of the true weights' norm."""
    ball = ca.Ball(1, radius or share * _l1(data.truth))
    (strength,) = strengths = _strengths(data, _pilot(partial(_weights, data, ball)), ball.radius)
    ours = _spellings(data, ball, cp.norm1, lambda w: strength * cp.norm1(w))
    return Job(
        ours, peers.coordinate_descent(data, strengths), lambda W: data.loss(W) + strength * _l1(W), data.unit
    )


def elastic_net(data):
    radius = 0.7 * _l1(data.truth)
    (strength,) = strengths = _strengths(data, _pilot(partial(_weights, data, ca.Ball(1, radius))), radius)

    def penalty(w):
        return strength * (cp.norm1(w) + cp.sum_squares(w) / 2)

    return Job(
        {"penalty": partial(_weights, data, ca.Unconstrained(), penalty=penalty)},
        peers.coordinate_descent(data, 2 * strengths, alpha=0.5),
        lambda W: data.loss(W) + strength * (_l1(W) + np.sum(W**2, axis=1) / 2),
        data.unit,
    )


def ridge(data, strength=1.0):
    F, y, _ = data

    def by_rows(_):
        return np.linalg.solve(F @ F.T + len(y) * strength * np.eye(len(y)), y) @ F

    ball = ca.Ball(2, np.linalg.norm(by_rows(None)))
    return Job(
        _spellings(data, ball, cp.norm2, lambda w: strength / 2 * cp.sum_squares(w)),
        {"NumPy": Local(by_rows)} | peers.coordinate_descent(data, np.array([strength]), alpha=0.0),
        lambda W: data.loss(W) + strength / 2 * np.sum(W**2, axis=1),
        data.unit,
    )


def group_lasso(data):
    def size(W):
        return np.linalg.norm(W.reshape(len(W), -1, GROUP), axis=2).sum(axis=1)

    def norm(w):
        return cp.sum(cp.norm(cp.reshape(w, (-1, GROUP), order="C"), axis=1))

    ball = ca.GroupBall(np.arange(len(data.truth)) // GROUP, 0.7 * size(data.truth[None])[0])
    (strength,) = strengths = _strengths(data, _pilot(partial(_weights, data, ball)), ball.radius)
    ours, theirs = _spellings(data, ball, norm, lambda w: strength * norm(w)), peers.coordinate_descent
    return Job(
        ours, theirs(data, strengths, width=GROUP), lambda W: data.loss(W) + strength * size(W), data.unit
    )


def l1_path(data, share=0.9, choose=False):
    """Fifty evenly spaced radii, or the penalties that match them; with `choose`, a five-fold choice."""
    radii = np.linspace(0.02, 1, 50) * share * _l1(data.truth)

    def run(constraint, values, parameter="radius", **options):
        model = ca.Model(*data, constraint, **options)
        if choose:
            return ca.cross_validate_path(model, values, parameter, cv=5).path.weights
        return ca.path(model, values, parameter).weights

    def by_penalty():
        strength = cp.Parameter(nonneg=True, value=1.0)
        return run(ca.Unconstrained(), strengths, strength, penalty=lambda w: strength * cp.norm1(w))

    strengths = _strengths(data, _pilot(lambda: ca.path(ca.Model(*data, ca.Ball(1)), radii).weights), radii)
    exact = peers.lars(data, strengths) if data.family == "gaussian" else {}
    return Job(
        {"class": partial(run, ca.Ball(1), radii), "penalty": by_penalty},
        peers.lasso_cv(data, strengths) if choose else exact | peers.coordinate_descent(data, strengths),
        lambda W: data.loss(W) + strengths * _l1(W),
        data.unit,
    )


def ball(data, gamma, radius):
    ours = partial(_weights, data, ca.Ball(gamma, radius))
    power, strength = 1, 0
    if gamma < np.inf:
        power, (strength,) = gamma, _strengths(data, _pilot(ours), radius**gamma)
    return Job(
        {"class": ours, "lambda": partial(_weights, data, lambda w: [cp.norm(w, gamma) <= radius])},
        peers.quasi_newton(data, gamma, radius, strength),
        lambda W: data.loss(W) + strength * _l1(np.abs(W) ** power) / power,
        data.unit,
    )


def _capped(cap):
    if cap == 1:
        return {"class": ca.Simplex(), "lambda": simplex}
    return {"class": ca.Simplex() & ca.Box(0, cap), "lambda": lambda w: [*simplex(w), w <= cap]}


def on_simplex(data, cap=1.0, strength=0.0, spellings=("class", "lambda")):
    """With a cap on each weight, or the penalty strength·‖w‖²/2."""
    penalty = (lambda w: strength / 2 * cp.sum_squares(w)) if strength else None
    ours = {name: partial(_weights, data, _capped(cap)[name], penalty=penalty) for name in spellings}
    theirs = peers.daqp(data, cap, strength) if data.family in ("gaussian", "bernoulli") else {}
    if data.family != "gaussian":
        theirs |= peers.slsqp_on("simplex", data)
    elif cap < 1 or strength:
        theirs |= peers.projected_gradient(data, cap, strength) | peers.piqp(data, cap, strength)
    else:
        theirs |= peers.lawson_hanson(data)
    return Job(ours, theirs, lambda W: data.loss(W) + strength / 2 * np.sum(W**2, axis=1), data.unit)


def many(data, cap=1.0):
    """A thousand fits with the weights of a Bayesian bootstrap."""
    weights = np.random.default_rng(2).exponential(size=(1000, len(data.y)))
    weights /= weights.mean(axis=1, keepdims=True)

    def run(constraint):
        return ca.Model(*data, constraint).solve_many(sample_weight=weights).weights

    ours = {name: partial(run, constraint) for name, constraint in _capped(cap).items()}
    theirs = peers.daqp(data, cap, weights=weights)
    return Job(ours, theirs, lambda W: np.mean(weights * data.losses(W @ data.F.T), axis=1), data.unit)


def written_set(data, name, against="cvxpy"):
    ours = {"class": partial(_weights, data, CLASSES[name])} if name in CLASSES else {}
    theirs = peers.by_hand(data, SETS[name]) if against == "cvxpy" else peers.slsqp_on(name, data)
    return Job(ours | {"lambda": partial(_weights, data, SETS[name])}, theirs, data.loss, data.unit)


def glm(data, strength=0.0):
    """No constraint, an intercept, and any ridge penalty."""

    def run():
        penalty = (lambda w: strength / 2 * cp.sum_squares(w)) if strength else None
        fit = ca.aggregate(*data, ca.Unconstrained(), intercept=True, penalty=penalty)
        return np.append(fit.weights, fit.intercept)

    def estimator():
        fit = ca.LikelihoodClassifier(ca.Unconstrained()).fit(data.F, data.y).fit_
        return np.append(fit.weights, fit.intercept)

    def objective(W):
        w, level = W[0, :-1], W[0, -1]
        return data.losses(data.F @ w + level).mean() + strength / 2 * w @ w

    ours = {"penalty" if strength else "class": run}
    ours |= {"estimator": estimator} if data.family == "bernoulli" and not strength else {}
    return Job(ours, peers.glm_packages(data, strength), objective, data.unit)


def non_negative(data):
    theirs = {"nnls": Local(lambda _: nnls(data.F, data.y)[0])}
    return Job({"class": partial(_weights, data, ca.NonNegative())}, theirs, data.loss, data.unit)


def probabilities(data):
    """From a data frame of probabilities, so that everyone must first take their logits."""
    frame = pd.DataFrame(expit(data.F))

    def make_loss():
        return Data(logit(frame.to_numpy().clip(1e-9, 1 - 1e-9)), data.y, data.family).smooth

    ours = {"class": lambda: ca.aggregate(frame, data.y, "bernoulli", scale="mean").weights}
    return Job(ours, peers.slsqp(make_loss, frame.shape[1]), data.loss, data.unit)


def multinomial(data, classes=5):
    """Each run of `classes` rows becomes the scores of one row."""
    n, M = len(data.y) // classes, data.F.shape[1]
    F = log_softmax(data.F[: n * classes].reshape(n, classes, M).transpose(0, 2, 1).copy(), axis=2)
    y = data.y[: n * classes].reshape(n, classes).argmax(axis=1)

    def loss(w):
        theta = w @ F
        residual = softmax(theta, axis=1) - np.eye(classes)[y]
        return -log_softmax(theta, axis=1)[np.arange(n), y].mean(), np.einsum("ijk,ik->j", F, residual) / n

    ours = {"class": lambda: ca.aggregate(F, y, "multinomial").weights}
    return Job(ours, peers.slsqp(lambda: loss, M), lambda W: loss(W[0])[0], np.log(classes))


def log_score(data):
    spreads = np.linspace(0.8, 1.25, data.F.shape[1])
    logs = -(((data.F - data.y[:, None]) / spreads) ** 2) / 2 - np.log(spreads)

    def make_loss():
        P = np.exp(logs - logs.max(axis=1, keepdims=True))
        return lambda w: (-np.log(mixture := P @ w).mean(), -(1 / mixture) @ P / len(P))

    theirs = peers.slsqp(make_loss, logs.shape[1])
    theirs["mixsqp"] = Remote(R, "mixsqp", "none", {"F": logs}, [1e-6, 1e-8, 1e-10])
    ours = {"class": lambda: ca.aggregate(logs, None, "log_score").weights}
    return Job(ours, theirs, lambda W: -logsumexp(logs, b=W, axis=1).mean())


class _Absolute(ca.Loss):
    def expression(self, theta, y):
        return cp.abs(theta - y)


def median(data):
    F, y, _ = data
    losses = {"name": lambda: "absolute", "class": lambda: ca.Quantile(0.5), "own loss": _Absolute}
    return Job(
        {
            name: lambda loss=loss: ca.aggregate(F, y, loss(), ca.Unconstrained()).weights
            for name, loss in losses.items()
        },
        {"quantreg's pfn": Remote(R, "quantreg", "none", {"F": F, "y": y}, [1e-4, 1e-6, 1e-8])},
        lambda W: np.abs(y - W @ F.T).mean(),
        np.abs(y - np.median(y)).mean(),
    )


def hinge(data):
    F, sign = data.F, 2 * data.y - 1
    return Job(
        {"class": lambda: ca.aggregate(F, data.y, "hinge", CLASSES["l1-ball"]).weights},
        peers.by_hand(data, SETS["l1-ball"], lambda theta: cp.pos(1 - cp.multiply(sign, theta))),
        lambda W: np.maximum(1 - sign * (W @ F.T), 0).mean(),
    )


def row_bounds(model_data, limit=3.0):
    """|θ| ≤ limit on every row, against our own fit without that."""
    F = model_data.F
    sets = {
        "data": lambda w, data: [data.theta <= limit, data.theta >= -limit],
        "lambda": lambda w: [F @ w <= limit, F @ w >= -limit],
    }
    ours = {name: partial(_weights, model_data, constraint) for name, constraint in sets.items()}
    free = Local(lambda _: _weights(model_data, ca.Unconstrained()), same_problem=False)
    return Job(ours, {"cvxagg without them": free}, model_data.loss, model_data.unit)


class _LogCosh(ca.Loss):
    def expression(self, theta, y):
        return cp.logistic(2 * (theta - y)) - (theta - y) - np.log(2)


class _LogCoshWithDerivatives(_LogCosh):
    def derivatives(self, theta, y):
        slope = np.tanh(theta - y)
        return slope, 1 - slope**2


def expression_only(data):
    F, y, _ = data
    return Job(
        {"own loss": lambda: ca.aggregate(F, y, _LogCosh()).weights},
        {"cvxagg with derivatives": Local(lambda _: ca.aggregate(F, y, _LogCoshWithDerivatives()).weights)},
        lambda W: np.log(np.cosh(y - W @ F.T)).mean(),
        np.log(np.cosh(y - y.mean())).mean(),
    )


def alone(data, constraint):
    """For time and memory at ten times the usual size."""
    return Job({"class": partial(_weights, data, constraint)}, {}, data.loss, data.unit)


def imports():
    def run(code, *_):
        return subprocess.run([sys.executable, "-c", code], check=True).returncode

    ours = {"aggregate, Simplex": partial(run, "from cvxagg import aggregate, Simplex")}
    return Job(ours, {"import cvxpy": Local(partial(run, "import cvxpy"))}, lambda W: 0.0)
