"""The stress benchmark's sets, as plain inequalities that the judge can read without cvxagg or cvxpy."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from problems.benchmarks.stress_terms import Term, draw_term


@dataclass
class Curve:
    """Σ |B(w − centre)|ᵖ ≤ 1 + tilt·w."""

    B: np.ndarray
    p: float
    centre: np.ndarray | float = 0.0
    tilt: np.ndarray | None = None


@dataclass
class Set:
    """Aw ≤ b, with Σw = 1 if `affine`, a curve, Σ w·log(Mw) ≤ `entropy`, and `bound`(w) ≤ 1.

    `inside` is strictly inside and has positive entries. `builtin` lists the names and arguments of
    cvxagg's sets whose intersection this is, the bound aside; if it is empty, the set goes in as a user's
    function.
    """

    inside: np.ndarray
    A: np.ndarray | None = None
    b: np.ndarray | float = 0.0
    affine: bool = False
    curve: Curve | None = None
    entropy: float | None = None
    builtin: list = field(default_factory=list)
    bound: Term | None = None

    def __post_init__(self):
        self.A = np.zeros((0, len(self.inside))) if self.A is None else self.A
        self.b = np.full(len(self.A), self.b, dtype=float)

    def cut(self, A, b, *builtin):
        """Add the rows Aw ≤ b, which are the built-in set `builtin` if one is given."""
        self.A, self.b = np.vstack([self.A, A]), np.append(self.b, np.full(len(A), b))
        self.builtin = [*self.builtin, builtin] if builtin else []
        return self


ON_SIMPLEX = ["simplex", "simplex", "simplex", "own simplex", "capped", "top-2", "entropy", "own entropy"]
ON_SIMPLEX += ["simplex & l2", "own affine"]
SCALABLE = ["free", "free", "free", "l1", "l1", "l2", "lp", "l-inf", "box", "non-negative", "ordered"]
SCALABLE += ["variation", "ellipsoid", "own polytope", "own l1", "own lp", "own paraboloid"]
EMPTY = ["empty box", "empty ball", "empty polytope"]
BOUNDS = [
    "groups",
    "group ball",
    "overlapping groups",
    "lifted top-k",
    "fused",
    "nuclear",
    "spectral",
    "elliptope",
]
ALONE = [f"bound on {name}" for name in [*BOUNDS, "l1", "split l1", "owl", "rounded box"]]
WITH_SIMPLEX = [f"simplex & bound on {name}" for name in [*BOUNDS, "l-inf", "transport", "owl"]]


def on_simplex(kind, sizes, rng):
    """A set of weights that sum to one, for columns of the given sizes."""
    M, eye = len(sizes), np.eye(len(sizes))
    inside = 1 / np.maximum(sizes, 1)
    inside /= inside.sum()
    simplex = Set(inside, -eye, affine=True, builtin=[] if "own" in kind else [("Simplex",)])
    room, short = 1 + 10 ** rng.uniform(-2, 0), 1 - 10 ** rng.uniform(-4, -0.5)
    match kind:
        case "own affine":
            return Set(inside, affine=True)
        case "capped" | "empty box":
            cap = inside.max() * room if kind == "capped" else short / M
            return simplex.cut(eye, cap, "Box", None, cap)
        case "top-2":
            mass = np.sort(inside)[-2:].sum() * room
            pairs = np.array([a + b for a, b in itertools.combinations(eye, 2)])
            return simplex.cut(pairs, mass, "TopK", 2, mass)
        case "empty polytope":
            cost = rng.uniform(1, 2, M)
            return simplex.cut(cost[None], cost.min() * short)
        case "entropy" | "own entropy":
            simplex.entropy = inside @ np.log(M * inside) + room - 1
            simplex.builtin = [("KLBall", None, simplex.entropy)] if kind == "entropy" else []
        case "simplex & l2" | "empty ball":
            radius = np.linalg.norm(inside) * room if kind == "simplex & l2" else short / np.sqrt(M)
            simplex.curve = Curve(eye / radius, 2)
            simplex.builtin.append(("Ball", 2, radius))
    return simplex


def scalable(kind, sizes, rng):
    """A set that is from a third to a thousand times the size that the columns call for."""
    M, eye = len(sizes), np.eye(len(sizes))
    reach = 10 ** rng.choice([rng.uniform(-0.5, 0.5), rng.uniform(0.5, 3)], p=[0.7, 0.3])
    radius, each = reach / rng.choice(sizes), 0.3 / M / sizes
    falling = np.linspace(1, 0.9, M) * each.min()
    match kind:
        case "free":
            return Set(each, builtin=[("Unconstrained",)])
        case "non-negative":
            return Set(each, -eye, builtin=[("NonNegative",)])
        case "box":
            lower = np.where(rng.random(M) < 0.2, -np.inf, -rng.integers(2, size=M) * reach / sizes)
            upper = np.where(rng.random(M) < 0.2, np.inf, rng.uniform(1, 2, M) * reach / M / sizes)
            A, b = np.vstack([-eye, eye]), np.append(-lower, upper)
            return Set(each, A[b < np.inf], b[b < np.inf], builtin=[("Box", lower, upper)])
        case "l-inf":
            return Set(falling, np.vstack([eye, -eye]), radius, builtin=[("Ball", np.inf, radius)])
        case "ordered":
            return Set(falling, np.diff(eye, axis=0), builtin=[("Ordered",)])
        case "variation":
            facets = np.array(list(itertools.product([-1, 1], repeat=M - 1))) @ np.diff(eye, axis=0)
            return Set(falling, facets, radius / 3, builtin=[("TotalVariation", radius / 3)])
        case "own polytope":
            A = rng.normal(size=(rng.integers(1, 3 * M), M)) * sizes
            return Set(each, A, A @ each + reach * rng.uniform(0.05, 1, len(A)))
        case "ellipsoid":
            B = (eye + np.triu(rng.normal(size=(M, M)), 1) / M) * sizes / reach
            return Set(each, curve=Curve(B, 2, each), builtin=[("Ellipsoid", B.T @ B, each, 1.0)])
        case "own paraboloid":
            return Set(each, curve=Curve((eye * sizes / reach)[1:], 2, tilt=eye[0] * sizes))
    p = {"l1": 1, "l2": 2, "lp": rng.choice([1.1, 1.5, 3, 8])}[kind[-2:]]
    return Set(falling, curve=Curve(eye / radius, p), builtin=[] if "own" in kind else [("Ball", p, radius)])


def bounded(kind, sizes, rng):
    """A bound on a term, alone or within the simplex."""
    alone, name = kind in ALONE, kind.split("bound on ")[1]
    term, typical = draw_term(name, sizes if alone else np.ones(len(sizes)), rng)
    if alone:
        region = Set(
            0.3 / len(sizes) / (sizes if term.scale is not None else np.full(len(sizes), sizes.max()))
        )
        limit = max(typical * 10 ** rng.uniform(-0.7, rng.choice([0.5, 3])), 1.1 * term(region.inside))
    else:
        region = on_simplex(rng.choice(["simplex", "own simplex"]), sizes, rng)
        limit = term(region.inside) + 10 ** rng.uniform(-2, -0.3)
    term.factor, region.bound = 1 / limit, term
    return region


def draw_set(kind, sizes, rng):
    return (bounded if "bound on" in kind else scalable if kind in SCALABLE else on_simplex)(kind, sizes, rng)
