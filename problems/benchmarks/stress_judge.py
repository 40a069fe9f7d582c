"""Judge an answer to a stress problem. Nothing here or in what it imports uses cvxagg or cvxpy.

An answer is called suboptimal only on evidence: a point of the set with a lower objective.
"""

from dataclasses import dataclass
from functools import cached_property  # noqa: TID251

import numpy as np
from scipy.optimize import linprog

from problems.benchmarks.stress_losses import EPSILON, LONG, Objective
from problems.benchmarks.stress_search import search, slacks

TOLERANCE = 1e-6  # Of the objective's size, and of the weights'.
ARITHMETIC = 1e-12  # What sums in double precision may lose of the objective's size.
PERTURBED = 100  # A proof may be exact only for an F that is changed by this many roundings.
REPORTED = 1e-9  # The most that a proof is forgiven beyond one rounding, the reported objective's included.
KINDS = ("right", "no proof", "unsolved", "wrong", "false proof")


@dataclass
class Answer:
    """`status` is "optimum", "no optimum", "infeasible", "gave up" or "error". `gap` is a claimed proof."""

    status: str
    x: np.ndarray | None = None  # The weights, then any intercept.
    gap: float = np.inf
    message: str = ""
    objective: float | None = None  # As it was reported.
    owes_proof: bool = False


@dataclass
class Verdict:
    """`kind` is one of `KINDS`. `error` is the relative size of a fault."""

    kind: str
    reason: str = ""
    error: float = 0.0


def _recession_cone(region, penalty, width):
    """Rows A and E such that the set is unbounded and the penalty level along v if Av ≤ 0 and Ev = 0."""
    M, curve = len(region.inside), region.curve
    A = np.vstack([region.A, *([-curve.tilt] if curve and curve.tilt is not None else [])])
    terms = [term.image(np.eye(M), np.zeros(M)) for term in [*penalty, region.bound] if term]
    E = np.vstack([np.ones((int(region.affine), M)), *([curve.B] if curve else []), *terms])
    return [np.pad(rows, [(0, 0), (0, width - M)]) for rows in (A, E)]


def _unit_rows(matrix):
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-300)


def existence(objective, region, penalty):
    """Whether there is an optimum: "borderline" if a linear program's escape does not check out."""
    X, signs = objective.escapes()
    if not signs.any():
        return "optimum"
    X, (A, E) = X.astype(float), _recession_cone(region, penalty, X.shape[1])
    M = len(region.inside)
    if len(E) >= M and np.linalg.matrix_rank(_unit_rows(E)) == M:  # Only an intercept can run away.
        return "no optimum" if X.shape[1] > M and abs(signs.sum()) == len(signs) else "optimum"
    plain = np.diag(1 / np.where(X.any(axis=0), np.abs(X).max(axis=0), 1))
    X = X / np.maximum(np.linalg.norm(X @ plain, axis=1, keepdims=True), 1e-300)
    _, singular, axes = np.linalg.svd(X @ plain, full_matrices=len(X) < X.shape[1])
    singular = np.pad(singular, (0, X.shape[1] - len(singular)))
    whitened = plain @ axes.T / np.where(singular > 1e-13, singular, 1)
    free, fixed, found = (signs[:, None] * X)[signs != 0], X[signs == 0], "optimum"
    for T in plain, whitened:
        below, equal = np.vstack([-free @ T, _unit_rows(A @ T)]), np.vstack([fixed @ T, _unit_rows(E @ T)])
        zeros = np.zeros(len(below)), np.zeros(len(equal))
        result = linprog(-free.sum(axis=0) @ T, below, zeros[0], equal, zeros[1], (-1, 1))
        if result.status == 0 and result.fun > -1e-7:
            continue
        found = "borderline"
        if result.status == 0:
            v = T @ np.where(np.abs(result.x) > 1e-12, result.x, 0).astype(LONG)
            stays = np.all(A @ v <= 1e-12 * np.abs(A) @ np.abs(v))
            stays &= np.all(np.abs(E @ v) <= 1e-12 * np.abs(E) @ np.abs(v))
            if stays and np.append(-free @ v, np.abs(fixed @ v)).max() <= 1e-11 * (free @ v).max():
                return "no optimum"
    return found


def violation(region, w, sizes):
    """By how much w breaks the set's conditions, for weights of the given sizes."""
    scale = [np.abs(region.A) @ sizes + np.abs(region.b) + 1e-300]
    if curve := region.curve:
        scale.append([curve.p * (1 + (0 if curve.tilt is None else np.abs(curve.tilt) @ sizes))])
    if region.entropy is not None:
        scale.append([10.0])  # About its slope where a weight is small.
    if region.bound:
        scale.append([1 + region.bound.sensitivity(sizes)])
    off_plane = abs(w.sum() - 1) / max(sizes.sum(), 1) if region.affine else 0.0
    return float(np.max(-slacks(region, w) / np.concatenate(scale), initial=off_plane))


class Judge:
    """Works out the truth about one problem once, and holds answers against it."""

    def __init__(self, problem):
        self.problem, self.loss, self.M = problem, Objective.of(problem), len(problem.set.inside)
        self.truth = existence(self.loss, problem.set, problem.penalty) if problem.feasible else "infeasible"

    def objective(self, x):
        return self.loss(x) + sum(term(x[: self.M]) for term in self.problem.penalty)

    @cached_property
    def best(self):
        """The judge's own point, whether its search settled, and the objective's size there."""
        with np.errstate(all="ignore"):
            unit = self.loss.unit()
            x, settled = search(self.loss, self.problem.set, self.problem.penalty, unit)
            return x, settled, max(unit, abs(self.loss(x)) + abs(self.objective(x) - self.loss(x)))

    def hear(self, answer):
        """Take anyone's answer as evidence, if it or a point just short of it is in the set and better."""
        if answer.status != "optimum" or self.truth not in ("optimum", "borderline"):
            return
        (ours, settled, size), theirs, region = self.best, answer.x.astype(LONG), self.problem.set
        with np.errstate(all="ignore"):
            if not self.objective(theirs) < self.objective(ours) - ARITHMETIC * size:
                return
            if region.affine:
                theirs[: self.M] /= theirs[: self.M].sum()
            for share in 0, 1e-9, 1e-6, 1e-3, 0.5:
                x = theirs + share * (ours - theirs)
                if np.all(slacks(region, x[: self.M]) >= 0) and self.objective(x) < self.objective(ours):
                    # Weights that nearly cancel blur even the judge's arithmetic.
                    if self._rounding(x) <= 2 * self._rounding(ours) + ARITHMETIC * size:
                        self.best = x, settled, size
                    return

    def _rounding(self, x):
        """How much the objective can change at x when θ and the penalty are computed in double precision."""
        penalty = sum(term.sensitivity(np.abs(x[: self.M])) for term in self.problem.penalty)
        return self.loss.rounding(x) + EPSILON * (penalty + abs(self.loss.constant))

    def __call__(self, answer):
        if answer.status == "gave up":
            return Verdict("unsolved", f"gave up where the truth is {self.truth}: {answer.message}")
        allowed = ("optimum", "no optimum") if self.truth == "borderline" else (self.truth,)
        if answer.status not in allowed:
            reason = f"{answer.status} where the truth is {self.truth}: {answer.message}"
            return Verdict("wrong", reason, np.inf)
        with np.errstate(all="ignore"):
            return self._weigh(answer) if answer.status == "optimum" else Verdict("right")

    def _weigh(self, answer):
        region, (x, settled, size), theirs = self.problem.set, self.best, answer.x.astype(LONG)
        if not np.isfinite(theirs).all() or not np.isfinite(value := self.objective(theirs)):
            return Verdict("wrong", "θ or the weights are outside the domain, or overflow", np.inf)
        w = theirs[: self.M]
        largest = max(np.abs(w).max(), np.abs(x[: self.M]).max(), region.inside.max())
        if (outside := violation(region, w, np.full(self.M, largest))) > TOLERANCE:
            return Verdict("wrong", f"outside the set by {outside:.1e}", outside)

        excess, rounding = float((value - self.objective(x)) / size), float(self._rounding(x) / size)
        misstated = (
            0 if answer.objective is None else float((answer.objective - self.loss.constant - value) / size)
        )
        gap, blur = answer.gap / size, rounding + float(self._rounding(theirs) / size)
        beyond = min(REPORTED, PERTURBED * blur + ARITHMETIC)
        if excess > gap + rounding + beyond or excess + misstated > gap + blur + REPORTED:
            excess = max(excess, excess + misstated)
            reason = f"proves a gap of {gap:.1e}, but is above by {excess:.1e} (rounding {rounding:.0e})"
            return Verdict("false proof", reason, excess)
        if excess > TOLERANCE + rounding:
            reason = f"above a point of the set by {excess:.1e} (rounding {rounding:.0e})"
            return Verdict("wrong", reason, excess)
        if not abs(misstated) <= TOLERANCE + blur:
            return Verdict("wrong", f"misstates its objective by {misstated:.1e}", abs(misstated))
        # A weight that is tiny beside the others can still matter, if its column is huge.
        if (gains := excess < -TOLERANCE - rounding) and settled and violation(region, w, np.abs(w)) > 1e-12:
            return Verdict("wrong", f"gains {-excess:.1e} by leaving the set", -excess)
        if answer.owes_proof and answer.gap == np.inf:
            return Verdict("no proof", "right, but its gap is an estimate")
        if gains:
            return Verdict("right", "better than the judge's point")
        return Verdict("right", "" if settled else "the judge's search did not settle")
