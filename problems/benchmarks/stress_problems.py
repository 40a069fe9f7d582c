"""Seeded hard problems. A seed picks a loss, a set, a penalty, a shape, a dictionary, scales and options.

Seeds below `EVERYTHING` keep to the seven exponential families, with no penalty and the simpler sets.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from problems.benchmarks.stress_losses import LOG_LINK, NEGATIVE, OF_RESIDUAL, SUCCESSES, TWO_CLASSES
from problems.benchmarks.stress_sets import ALONE, EMPTY, ON_SIMPLEX, SCALABLE, WITH_SIMPLEX, Set, draw_set
from problems.benchmarks.stress_terms import LARGEST, MATRICES, Term, draw_term

EVERYTHING = 1_000_000
FAMILIES = {"gaussian": 0.22, "bernoulli": 0.25, "binomial": 0.08, "poisson": 0.2, "gamma": 0.1}
FAMILIES |= {"negative_binomial": 0.08, "inverse_gaussian": 0.07}
BUILT_IN = ["quantile", "quantile", "absolute", "huber", "huber", "tweedie", "tweedie", "gamma_log_link"]
BUILT_IN += ["negative_binomial_log_link", "multinomial", "multinomial", "log_score", "log_score", "logistic"]
BUILT_IN += ["exponential", "hinge", "hinge"]
# Users' losses, by what their class defines.
OWN = [(name, how) for name in ("huber", "log_cosh", "expectile") for how in ("derivatives", "expression")]
OWN += [(name, "expression") for name in ("quantile", "insensitive", "hinge")]
OWN += [("poisson", "cumulant"), ("bernoulli", "cumulant")]
PENALTIES = ["l1", "l1", "ridge", "ridge", "l1 + ridge", "l2", "l-inf", "groups", "l1 + groups", "entropy"]
PENALTIES += ["entropy", "overlapping groups", "fused", "l1 + fused", "top-k", "nuclear"]
WIDE_SETS = ["simplex", "l1", "l2", "l-inf", "non-negative", "own simplex"]
MORE_WIDE_SETS = ["free", "capped", "box", "own l1", "bound on group ball", "bound on split l1", "entropy"]
MORE_WIDE_SETS += ["simplex & bound on fused", "simplex & bound on lifted top-k"]
DICTIONARIES = ["plain", "ill-conditioned", "ill-conditioned", "heavy tails", "near-duplicates"]
DICTIONARIES += ["duplicates", "rare column", "level"]
BINARY = ["near-separation", "separation", "quasi-separation", "rare events"]
COUNTS = ["zero group", "rare events", "level"]
DENSITIES = ["plain", "heavy tails", "sharp", "zero densities", "duplicates", "near-duplicates"]


@dataclass
class Problem:
    description: str
    family: str
    F: np.ndarray
    y: np.ndarray | None
    set: Set
    intercept: bool = False
    sample_weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    trials: np.ndarray | None = None
    feasible: bool = True
    parameter: float | None = None  # The loss's level, width or power.
    penalty: list[Term] = field(default_factory=list)
    own: str | None = None  # For a user's loss, what its class defines.
    forms: list[str] = field(default_factory=list)  # "sparse", "population", "lambda" or "zero penalty".


def _shape(set_kind, rng):
    draw = rng.random()
    if draw < 0.05 and set_kind in WIDE_SETS:
        return int(rng.integers(10, 40)), int(rng.integers(41, 140))
    M = int(rng.integers(1 if set_kind in ("free", "simplex", "l1", "l2", "box") else 2, 9))
    if draw > 0.98:
        return int(rng.integers(1000, 4000)), M
    return int(rng.integers(1, 12) if draw > 0.9 else 20 * 10 ** rng.random()), M


def _dictionary(kind, family, n, M, rng):
    """Columns of order one, and a note on how hard they are."""
    Z, note = rng.normal(size=(n, 1)) + rng.uniform(0.2, 1) * rng.normal(size=(n, M)), ""
    digits = rng.uniform(2, 10)
    if kind == "ill-conditioned":
        axes = np.linalg.qr(np.column_stack([np.ones(M), rng.normal(size=(M, M - 1))]))[0]
        Z, note = rng.normal(size=(n, M)) * np.logspace(0, -digits, M) @ axes.T * M**0.5, f" 1e{digits:.0f}"
    elif kind == "heavy tails":
        Z = (
            np.clip(Z * rng.standard_t(3, (n, M)), -20, 20)
            if family in (*LOG_LINK, "exponential")
            else Z / rng.normal(size=Z.shape)
        )
    elif kind == "near-duplicates":
        Z[:, -1], note = Z[:, 0] + 10**-digits * rng.normal(size=n), f" 1e-{digits:.0f}"
    elif kind == "duplicates":
        Z[:, -1] = Z[:, 0]
    if kind == "one-hot":  # Two factors, so the columns are dependent.
        factors = [np.eye(levels)[rng.integers(levels, size=n)] for levels in (M // 2, M - M // 2) if levels]
        return np.hstack(factors) * (-1 if family in NEGATIVE else 1), ""
    if kind == "sparse":
        kept = (rng.random((n, M)) < 0.15) | (np.arange(M) == rng.integers(M, size=(n, 1)))
        return kept * (-np.abs(Z) if family in NEGATIVE else Z), ""
    if family in NEGATIVE:
        Z = (Z - Z.max(axis=1, keepdims=True) - rng.lognormal(size=(n, 1))) / 3
    if kind in ("rare column", "zero group", "quasi-separation") and M > 1:
        Z[:, -1] = -1.0 * (np.arange(n) < rng.integers(1, 4))
    if kind == "rare events":
        Z -= rng.uniform(2, 5)
    elif kind == "level" and family in (*OF_RESIDUAL, *LOG_LINK):
        lowest = -16 if family == "gamma_log_link" else 5
        level = 10 ** rng.uniform(1, 8) if family in OF_RESIDUAL else rng.uniform(lowest, 16)
        Z, note = Z + level, f" {level:.2g}"
    return Z, note


def _log_densities(kind, n, M, rng):
    """What M normal forecasts make of n outcomes."""
    outcomes = rng.standard_t(2 if kind == "heavy tails" else 30, (n, 1))
    spreads = 10 ** rng.uniform(-0.5, 0.7, M) / (30 if kind == "sharp" else 1)
    Z = -(((outcomes - rng.uniform(0, 1, M) * rng.normal(size=(n, M))) / spreads) ** 2) / 2 - np.log(spreads)
    if kind == "zero densities":
        Z[(rng.random((n, M)) < 0.3) & (Z.max(axis=1, keepdims=True) > Z)] = -np.inf
    elif "duplicates" in kind:
        Z[:, -1] = Z[:, 0] + (kind != "duplicates") * 10 ** rng.uniform(-10, -2) * rng.normal(size=n)
    return Z + rng.choice([0, 1]) * rng.uniform(-1000, 50)


def _parameter(family, rng):
    if family in ("quantile", "expectile"):
        return float(rng.choice([0.01, 0.1, 0.5, 0.75, 0.9, 0.99]))
    if family == "tweedie":
        return float(rng.choice([1, 1.05, 1.3, 1.5, 1.7, 1.95, 2]))
    return 10 ** rng.uniform(-2, 0.5) if family in ("huber", "log_cosh", "insensitive") else None


def _responses(family, theta, trials, parameter, rng):
    if family in OF_RESIDUAL:
        noise = rng.choice([0, 1e-6, 0.3, 1], p=[0.05, 0.05, 0.45, 0.45])
        return theta + noise * rng.standard_t(rng.choice([2, 30]), len(theta))
    if family in TWO_CLASSES:
        return rng.binomial(1 if trials is None else trials, expit(theta)) * 1.0
    mean = np.exp(np.minimum(theta, np.median(theta) + 6)) if family in LOG_LINK else None
    match family:
        case "poisson":
            return rng.poisson(mean) * 1.0
        case "negative_binomial_log_link":
            return rng.poisson(mean * rng.gamma(SUCCESSES, 1 / SUCCESSES, len(mean))) * 1.0
        case "gamma_log_link" | "tweedie":
            claims = 1 if parameter in (None, 2) else rng.poisson(mean ** (2 - parameter))
            if parameter == 1:
                return claims * 1.0
            return rng.gamma(2 * claims, mean ** ((parameter or 2) - 1) / 2)
        case "negative_binomial":
            return rng.negative_binomial(SUCCESSES, -np.expm1(theta)) * 1.0
        case "gamma":
            return rng.gamma(rng.choice([0.5, 5]), size=len(theta)) / -theta
    return rng.wald(1 / np.sqrt(-2 * theta), 2.0)


def _separate(kind, Z, y, truth, most, rng):
    """Make the responses as nearly predictable as `kind` says, in place."""
    if kind in ("zero group", "quasi-separation"):
        y[Z[:, -1] == -1] = 0
    elif kind in ("separation", "near-separation"):
        y[:] = most * (Z @ truth > 0)
    if kind == "near-separation":  # The row nearest the boundary moves just across it.
        row = np.argmin(np.abs(Z @ truth))
        Z[row] -= Z[row] @ truth * (1 + 10 ** rng.uniform(-3, 0))


def _outline(everything, rng):
    """The loss, how a user defines it, the kinds of dictionary, set and penalty, and the shape."""
    family, own = str(rng.choice(list(FAMILIES), p=list(FAMILIES.values()))), None
    if everything and (draw := rng.random()) < 0.55:
        family, own = OWN[rng.integers(len(OWN))] if draw < 0.15 else (str(rng.choice(BUILT_IN)), None)
    extra = dict.fromkeys(TWO_CLASSES, BINARY) | dict.fromkeys(["poisson", "tweedie"], COUNTS)
    extra |= dict.fromkeys(["negative_binomial", "negative_binomial_log_link"], COUNTS[:2])
    kinds = (
        DICTIONARIES
        + extra.get(family, [])
        + ["plain", "one-hot", "one-hot", "sparse", "sparse"] * everything
    )
    kinds = {"log_score": DENSITIES, "multinomial": [*DICTIONARIES[:6], "separation"]}.get(family, kinds)
    kind = str(rng.choice(kinds))
    set_kind = str(rng.choice(EMPTY if rng.random() < 0.03 else ON_SIMPLEX + SCALABLE))
    if not everything:
        return family, own, kind, set_kind, "", *_shape(set_kind, rng)

    penalty, draw = str(rng.choice(PENALTIES)) if rng.random() < 0.4 else "", rng.random()
    if draw < 0.22:
        set_kind = str(rng.choice(ALONE + WITH_SIMPLEX))
    elif draw < 0.4 and penalty:
        set_kind = str(rng.choice(["free", "free", "non-negative"]))
    if family == "log_score":  # It takes only mixtures.
        set_kind = str(rng.choice([name for name in ON_SIMPLEX + WITH_SIMPLEX if name != "own affine"]))
    if set_kind == "own paraboloid" and (kind in ("one-hot", "sparse") or family == "multinomial"):
        set_kind = "ellipsoid"  # Along a column that has no effect, the judge cannot decide existence.
    n, M = _shape("free" if set_kind == "free" else "", rng)
    if rng.random() < 0.06 and penalty != "nuclear":
        wide = WIDE_SETS + MORE_WIDE_SETS
        mixtures = [name for name in wide if name in ON_SIMPLEX + WITH_SIMPLEX]
        set_kind = str(rng.choice(mixtures if family == "log_score" else wide))
        n, M = int(rng.integers(8, 25)), int(rng.integers(30, 70))
    terms = {*penalty.split(" + "), set_kind.split("bound on ")[-1]}
    if terms & {*MATRICES}:
        M = max(4, M + M % 2)
    return family, own, kind, set_kind, penalty, n, max(M, 3) if terms & {*LARGEST, "fused"} else M


def _penalty(names, sizes, loss_unit, rng):
    """Terms from a ten-thousandth of the loss to a few times it, or as a user types them in any units."""
    terms, careless = [], rng.random() < 0.15
    for name in filter(None, names.split(" + ")):
        term, typical = draw_term(name, sizes, rng)
        term.factor = 10 ** rng.uniform(-4, 0.5)
        term.factor *= 1 if careless else loss_unit / typical ** (2 if name == "ridge" else 1)
        terms.append(term)
    return terms


def _data(family, kind, n, M, parameter, rng):
    """Columns of order one, a note on them, and the responses, trials and offset."""
    if family == "log_score":
        return _log_densities(kind, n, M, rng), "", None, None, None
    if family == "multinomial":
        classes = int(rng.integers(2, 6))
        Z, note = _dictionary(kind, family, n * classes, M, rng)
        Z = Z.reshape(n, classes, M)
        scores = Z @ rng.dirichlet(np.ones(M)) + (kind != "separation") * rng.gumbel(size=(n, classes))
        return Z.transpose(0, 2, 1), note, scores.argmax(axis=1) * 1.0, None, None
    Z, note = _dictionary(kind, family, n, M, rng)
    truth = rng.dirichlet(np.full(M, rng.choice([0.3, 2]))) * 0.999 + 0.001 / M
    if family not in NEGATIVE and kind != "level":
        spread = rng.normal(size=M) * rng.choice([0, 0.5]) / np.sqrt(M)
        truth += spread - spread.mean()
    trials = rng.integers(1, rng.choice([5, 1000]), n) if family == "binomial" else None
    offset = None
    if rng.random() < 0.2:
        offset = -rng.random(n) if family in NEGATIVE else rng.normal(size=n)
    y = _responses(family, Z @ truth + (0 if offset is None else offset), trials, parameter, rng)
    if (family, parameter) != ("tweedie", 2):  # That one takes no zeros.
        _separate(kind, Z, y, truth, 1 if trials is None else trials, rng)
    return Z, note, y, trials, offset


def make_problem(seed):
    """The problem with this seed."""
    rng, everything = np.random.default_rng([4, seed]), seed >= EVERYTHING
    family, own, kind, set_kind, penalty, n, M = _outline(everything, rng)
    parameter = _parameter(family, rng)
    Z, note, y, trials, offset = _data(family, kind, n, M, parameter, rng)
    loss = family + f"({parameter or 0:.3g})" * (parameter is not None) + f" by its {own}" * bool(own)
    words = [loss, set_kind, f"penalty {penalty or 'none'}", f"{n}x{M}", kind + note]

    unit, sizes, draw = 1.0, np.ones(M), rng.random()
    power = 1 if family in OF_RESIDUAL else {"gamma": -1, "inverse_gaussian": -0.5}.get(family)
    if power and rng.random() < 0.5:  # These losses have no natural unit.
        unit = 10 ** rng.uniform(-9, 9)
        y, offset = y * unit**power, None if offset is None else offset * unit
        parameter = parameter * unit if family in ("huber", "log_cosh", "insensitive") else parameter
        words.append(f"unit {unit:.0e}")
    if draw < 0.25 and M > 1 and family != "log_score":
        digits = rng.uniform(1, 9)
        sizes = rng.permutation(np.logspace(-digits, digits, M))
        words.append(f"columns 1e±{digits:.0f}")
    elif draw < 0.45 and set_kind in SCALABLE + ALONE:
        sizes *= 10 ** rng.uniform(-9, 9)
        words.append(f"columns {sizes[0]:.0e}")
    region, F = draw_set(set_kind, sizes, rng), Z * (sizes[:, None] if Z.ndim == 3 else sizes) * unit
    intercept = rng.random() < 0.35 and family not in ("multinomial", "log_score")
    problem = Problem(
        "", family, F, y, region, intercept, None, offset, trials, set_kind not in EMPTY, parameter
    )

    if rng.random() < 0.25:
        problem.sample_weight = rng.lognormal(0, rng.choice([0.5, 3]), n) * 10 ** rng.uniform(-9, 9)
        problem.sample_weight[1:] *= rng.random(n - 1) > 0.1
    positive = set_kind in ("simplex", "own simplex", "non-negative", "entropy")
    if family in NEGATIVE and positive and not intercept and offset is None and rng.random() < 0.3:
        problem.F[0] *= -(10 ** rng.uniform(-3, 0))
        problem.feasible = False
        words.append("a row outside the domain")
    if everything:
        loss_unit = unit ** OF_RESIDUAL.get(family, 0.5 if family == "inverse_gaussian" else 0)
        problem.own, problem.penalty = own, _penalty(penalty, sizes, loss_unit, rng)
        plain = family in FAMILIES and all(given is None for given in (trials, offset, problem.sample_weight))
        chances = {"sparse": 0.6 * (kind in ("one-hot", "sparse")), "population": 0.05 * plain}
        chances["lambda"] = 0.2 * bool(region.builtin)
        problem.forms = [form for form, chance in chances.items() if rng.random() < chance]
    options = {"intercept": intercept or None, "weights": problem.sample_weight, "offset": offset}
    words += [name for name, value in options.items() if value is not None]
    problem.description = ", ".join(words + [f"as {form}" for form in problem.forms])
    return problem
