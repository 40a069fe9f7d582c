"""What an expert would run in place of cvxagg, each with its ladder of tolerances, loosest first."""

from functools import partial
from importlib import import_module

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import expit
from sklearn import linear_model
from threadpoolctl import ThreadpoolController

from problems.benchmarks.speed_problems import FAMILIES
from problems.benchmarks.speed_race import ADELIE, Local, R, Remote


def powers(first, last):
    return [10.0**-power for power in range(first, last + 1)]


def by_hand(data, constraints, losses=None):
    """The vectorised textbook problem in cvxpy, by each of its two solvers."""

    def run(solver, names, tol):
        w = cp.Variable(data.F.shape[1])
        theta = data.F @ w
        total = cp.sum(losses(theta)) if losses else cp.sum(FAMILIES[data.family][0](theta)) - data.y @ theta
        problem = cp.Problem(cp.Minimize(total / len(data.y)), constraints(w))
        problem.solve(solver, **dict.fromkeys(names, tol))
        return w.value

    return {
        "cvxpy, Clarabel": Local(
            partial(run, "CLARABEL", ["tol_gap_abs", "tol_gap_rel", "tol_feas"]), [1e-8, 1e-10]
        ),
        "cvxpy, SCS": Local(partial(run, "SCS", ["eps_abs", "eps_rel"]), [1e-5, 1e-7, 1e-9]),
    }


def slsqp(make_loss, M, rules=None, extra=0):
    """Over the simplex. `rules` has inequalities and their Jacobian, and may use `extra` variables."""
    total = np.append(np.ones(M), np.zeros(extra))
    constraints = [{"type": "eq", "fun": lambda x: total @ x - 1, "jac": lambda x: total}]
    constraints += [{"type": "ineq", "fun": rules[0], "jac": rules[1]}] if rules else []
    bounds = [(1e-12 if rules else 0, None)] * (M + extra)

    def run(tol):
        loss = make_loss()

        def padded(x):
            value, gradient = loss(x[:M])
            return value, np.append(gradient, np.zeros(extra))

        settings = {"bounds": bounds, "constraints": constraints, "options": {"ftol": tol, "maxiter": 1000}}
        return minimize(padded if extra else loss, total / M, jac=True, method="SLSQP", **settings).x[:M]

    return {"SLSQP": Local(run, powers(8, 14))}


def slsqp_on(name, data):
    """SLSQP with Jacobians, on one of `SETS` that lies in the simplex."""
    M = data.F.shape[1]
    eye, ones = np.eye(M), np.ones((M, 1))
    falling, mass = -np.diff(eye, axis=0), max(3.6 / M, 0.1)
    # The three largest sum to at most `mass` if 3t + Σs does, where s ≥ w − t.
    lifted = np.block([[-eye, eye, ones], [0 * ones.T, -ones.T, -3 * ones[:1]]])
    rules = {
        "simplex": None,
        "ordered": (lambda w: falling @ w, lambda w: falling),
        "top-3": (lambda x: lifted @ x + np.append(np.zeros(M), mass), lambda x: lifted),
        "entropy": (lambda w: 0.05 - w @ np.log(M * w), lambda w: -np.log(M * w) - 1),
        "near-equal": (lambda w: 1.2 - M * w @ w, lambda w: -2 * M * w),
    }
    return slsqp(lambda: data.smooth, M, rules[name], (M + 1) * (name == "top-3")) if name in rules else {}


def daqp_solver(M, cap):
    """A function from H and g to the minimiser of ½wᵀHw + g·w over the capped simplex."""
    total, sense = np.ones((1, M)), np.append(np.zeros(M), 5).astype(np.intc)
    upper, lower = np.append(np.full(M, cap), 1.0), np.append(np.zeros(M), 1.0)
    solve = import_module("daqp").solve
    return lambda H, g, **settings: solve(H, g, total, upper, lower, sense, **settings)[0]


def daqp(data, cap=1.0, ridge=0.0, weights=None):
    """The Gram matrix and DAQP: inside Newton's method for the Bernoulli, and once per row of `weights`."""
    F, y, family = data
    n, M = F.shape
    made, eye = [], ridge * np.eye(M)
    settings = {"primal_tol": 1e-9} | ({"eps_prox": 1e-6} if n < M else {})

    def fit(share, tol):
        if family == "gaussian":
            weighted = F.T if share is None else F.T * share
            return made[0](weighted @ F / n + eye, weighted @ y / -n, **settings)
        w, share = np.full(M, 1 / M), 1 if share is None else share
        for _ in range(50):
            p = expit(F @ w)
            root = F * np.sqrt(share * p * (1 - p))[:, None]
            H, g = root.T @ root / n, (share * (p - y)) @ F / n
            step = made[0](H, g - H @ w, **settings) - w
            w = w + step
            if -g @ step < tol:
                break
        return w

    def run(tol):
        return fit(None, tol) if weights is None else [fit(share, tol) for share in weights]

    return {"DAQP": Local(run, powers(3, 9), lambda: made.append(daqp_solver(M, cap)))}


def piqp(data, cap, ridge):
    (F, y, _), (n, M) = data, data.F.shape

    def run(tol):
        solver = import_module("piqp").DenseSolver()
        solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = tol
        H = F.T @ F / n + ridge * np.eye(M)
        solver.setup(H.T, y @ F / -n, np.ones((1, M)), np.ones(1), x_l=np.zeros(M), x_u=np.full(M, cap))
        solver.solve()
        return solver.result.x

    return {"PIQP": Local(run, powers(7, 11), partial(import_module, "piqp"))}


def _onto_capped_simplex(v, cap):
    knots = np.concatenate([v, v - cap])
    order = np.argsort(-knots)
    free = np.cumsum(np.where(order < len(v), 1, -1))  # How many weights grow below each knot.
    mass = np.append(0, np.cumsum(free[:-1] * -np.diff(knots[order])))
    return np.clip(v - np.interp(1, mass, knots[order]), 0, cap)


def projected_gradient(data, cap, ridge):
    """Accelerated, with restarts. On the simplex a row's mean can be taken out, which conditions it."""
    (F, y, _), (n, M) = data, data.F.shape

    def run(tol):
        level = F.mean(axis=1)
        centred = F - level[:, None]
        H, g = centred.T @ centred / n + ridge * np.eye(M), (level - y) @ centred / n
        top = np.cos(np.arange(M))
        for _ in range(15):
            top = H @ top / np.linalg.norm(top)
        step, count = 0.9 / np.linalg.norm(top), 0
        w = ahead = np.full(M, 1 / M)
        while True:
            new = _onto_capped_simplex(ahead - step * (H @ ahead + g), cap)
            if (ahead - new) @ (ahead - new) < tol * step:
                return new
            count = 0 if (ahead - new) @ (new - w) > 0 else count + 1
            w, ahead = new, new + count / (count + 3) * (new - w)

    return {"projected gradient": Local(run, powers(8, 14))}


def lawson_hanson(data):
    """Least squares on the simplex is, up to scale, non-negative least squares on the residuals."""
    F, y, _ = data
    target = np.append(np.zeros(len(y)), 1)

    def run(_):
        w = nnls(np.vstack([F - y[:, None], np.ones(F.shape[1])]), target)[0]
        return w / w.sum()

    return {"nnls": Local(run)}


def glm_packages(data, ridge=0.0):
    """With an intercept, which comes last."""
    F, y, family = data

    def scikit_learn(tol):
        newton = {"solver": "newton-cholesky", "tol": tol}
        if family == "bernoulli":
            return linear_model.LogisticRegression(C=1 / ridge / len(y) if ridge else np.inf, **newton)
        if family == "poisson":
            return linear_model.PoissonRegressor(alpha=ridge, **newton)
        return linear_model.Ridge(alpha=ridge * len(y), solver="cholesky")

    def glum(tol):
        name = {"bernoulli": "binomial", "gaussian": "normal"}.get(family, family)
        return import_module("glum").GeneralizedLinearRegressor(family=name, alpha=ridge, gradient_tol=tol)

    def run(make, tol):
        model = make(tol).fit(F, y)
        return np.append(model.coef_, model.intercept_)

    return {
        "scikit-learn": Local(partial(run, scikit_learn), [1e-4, 1e-6, 1e-8]),
        "glum": Local(partial(run, glum), [1e-4, 1e-6, 1e-8], partial(import_module, "glum")),
    }


def _skglm(F, y, family, strengths, alpha, width, tol):
    from skglm import datafits, penalties, solvers

    w, theta, found, M = np.zeros(F.shape[1]), np.zeros(len(y)), [], F.shape[1]
    settings = {"tol": tol, "fit_intercept": False, "max_iter": 1000}
    groups = np.arange(0, M + 1, width, dtype=np.int32), np.arange(M, dtype=np.int32)
    for strength in strengths:
        if width > 1:
            solver, datafit = solvers.GroupBCD(**settings), datafits.QuadraticGroup(*groups)
            penalty = penalties.WeightedGroupL2(strength, np.ones(M // width), *groups)
        else:
            solver = (solvers.AndersonCD if family == "gaussian" else solvers.ProxNewton)(**settings)
            datafit = getattr(
                datafits, {"gaussian": "Quadratic", "bernoulli": "Logistic"}.get(family, "Poisson")
            )()
            penalty = penalties.L1_plus_L2(strength, alpha)
        w = solver.solve(F, 2 * y - 1 if family == "bernoulli" else y, datafit, penalty, w, theta)[0]
        found.append(w.copy())
    return found


def coordinate_descent(data, strengths, alpha=1.0, width=1):
    """The penalty is strength·(alpha·Σ‖group‖₂ + (1 − alpha)·‖w‖²/2), with groups of `width` columns."""
    F, y, family = data
    lead_in = []
    if (
        len(strengths) == 1 and alpha
    ):  # glmnet and adelie screen columns along a path, so they get a short one.
        largest = np.linalg.norm(data.gradient(np.zeros(F.shape[1])).reshape(-1, width), axis=1).max() / alpha
        lead_in = np.geomspace(largest, strengths[0], 6)[1:-1]
    arrays = {"F": F, "y": y, "strengths": [*lead_in, *strengths], "wanted": len(strengths)}
    arrays |= {"alpha": alpha, "width": width}
    peers = {"adelie": Remote(ADELIE, "adelie", family, arrays, powers(7, 18))}
    if width == 1:
        peers["glmnet"] = Remote(R, "glmnet", family, arrays, powers(7, 18))
    compile_it = partial(_skglm, F[:, :10], y, family, strengths[-1:] / 10, alpha, width, 1e-3)
    run = partial(_skglm, F, y, family, strengths, alpha, width)
    return peers | {"skglm": Local(run, powers(3, 9), compile_it)}


def lars(data, strengths):
    F, y, _ = data

    def run(_):
        settings = {"n_samples": len(y), "method": "lasso", "alpha_min": strengths[-1]}
        knots, _, path = linear_model.lars_path_gram(y @ F, F.T @ F, **settings)
        return np.transpose([np.interp(-strengths, -knots, weights) for weights in path])

    return {"LARS": Local(run)}


def lasso_cv(data, strengths):
    """It refits at its choice alone, so the other rows of the answer are NaN."""

    def run(tol):
        settings = {"alphas": strengths, "cv": 5, "fit_intercept": False, "max_iter": 10**6, "tol": tol}
        model = linear_model.LassoCV(**settings).fit(data.F, data.y)
        return np.where((strengths == model.alpha_)[:, None], model.coef_, np.nan)

    return {"LassoCV": Local(run, powers(4, 9))}


def quasi_newton(data, gamma, radius, strength):
    """L-BFGS-B, with bounds if γ = ∞ and otherwise with the penalty strength·Σ|w|^γ/γ."""
    M, pools = data.F.shape[1], ThreadpoolController()

    def objective(w):
        (value, gradient), slope = data.smooth(w), strength * np.sign(w) * np.abs(w) ** (gamma - 1)
        return value + slope @ w / gamma, gradient + slope

    def run(tol):
        bounds = [(-radius, radius)] * M if gamma == np.inf else None
        settings = {"method": "L-BFGS-B", "bounds": bounds, "options": {"ftol": tol, "gtol": 0}}
        with pools.limit(limits=1):  # NumPy's and SciPy's thread pools would otherwise fight.
            return minimize(data.smooth if bounds else objective, np.zeros(M), jac=True, **settings).x

    return {"L-BFGS-B": Local(run, powers(8, 14))}
