"""A user's loss of any kind, at any level and scale, against plain cvxpy on a tame copy of the problem."""

import json
import pickle
import subprocess
import sys
from dataclasses import dataclass

import cloudpickle
import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import cvxagg as ca

# Each is a function of θ, y and their unit s.
SMOOTH = {
    "square, expanded": lambda t, y, s: cp.square(t) / 2 - cp.multiply(y, t),
    "square, raised": lambda t, y, s: cp.square(t - y) + 1e3 * s**2,
    "power 1.5": lambda t, y, s: cp.power(cp.abs(t - y), 1.5),
    "expectile": lambda t, y, s: 0.8 * cp.square(cp.pos(y - t)) + 0.2 * cp.square(cp.neg(y - t)),
    "squared tube": lambda t, y, s: cp.square(cp.pos(cp.abs(t - y) - 0.1 * s)),
    "huber": lambda t, y, s: cp.huber(t - y, 0.05 * s),
    "pseudo-huber": lambda t, y, s: cp.norm(cp.vstack([t - y, np.full(len(y), s)]), 2, axis=0),
    "log cosh": lambda t, y, s: cp.log_sum_exp(cp.vstack([(t - y) / s, (y - t) / s]), axis=0),
    "linex": lambda t, y, s: cp.exp((t - y) / s) - (t - y) / s,
    "poisson, identity link": lambda t, y, s: cp.kl_div(y, t),
    "ratio": lambda t, y, s: cp.multiply(y, cp.inv_pos(t)) + t / y,
}
PIECEWISE = {
    "pinball": lambda t, y, s: cp.maximum(0.9 * (y - t), 0.1 * (t - y)),
    "tube": lambda t, y, s: cp.pos(cp.abs(t - y) - 0.1 * s),
    "percentage": lambda t, y, s: cp.abs(t - y) / y,
    "kinks that cross": lambda t, y, s: cp.abs(t - s) + sum(k * cp.abs(t - y * k / 4) for k in range(1, 7)),
}
NEITHER = {
    "mixed": lambda t, y, s: s * cp.abs(t - y) + cp.square(t - y),
    "reversed huber": lambda t, y, s: cp.maximum(0.3 * s * cp.abs(t - y), cp.square(t - y)),
    "domain moves with y": lambda t, y, s: s * cp.inv_pos(t - y / 4) + t / s,
    "log of a residual": lambda t, y, s: t / s - cp.log(t - y / 4),
}
FORMULAS = SMOOTH | PIECEWISE | NEITHER


@dataclass
class Own(ca.Loss):
    formula: str
    unit: float = 1.0

    def expression(self, theta, y):
        return FORMULAS[self.formula](theta, y, self.unit)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    level = np.exp(0.4 * rng.normal(size=(50, 1)))
    table = level * np.exp(0.3 * rng.normal(size=(50, 5)))
    return table[:, 1:], table[:, 0]


def excess(loss, F, y, weights):
    """How far the weights are above plain cvxpy's optimum on the simplex."""
    w = cp.Variable(F.shape[1], nonneg=True)
    objective = cp.mean(loss.expression(F @ w, y))
    cp.Problem(cp.Minimize(objective), [cp.sum(w) == 1]).solve("CLARABEL")
    best, w.value = objective.value, weights
    return objective.value - best


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("formula", FORMULAS)
def test_the_weights_do_not_depend_on_the_unit(data, formula, unit):
    F, y = data
    fit = ca.aggregate(F * unit, y * unit, Own(formula, unit))
    assert abs(excess(Own(formula), F, y, fit.weights)) < 1e-6
    assert fit.proof == (formula not in NEITHER)


@pytest.mark.parametrize("formula", ["huber", "expectile", "linex", "pinball", "tube", "mixed"])
def test_nor_on_a_common_level(data, formula):
    F, y = data
    assert abs(excess(Own(formula), F, y, ca.aggregate(F + 1e3, y + 1e3, Own(formula)).weights)) < 1e-6


def test_a_subgradient_does_not_pass_for_a_derivative(data):
    class Kinked(Own):
        def derivatives(self, theta, y):
            return np.sign(theta - y) + 2 * (theta - y), np.full_like(theta, 2)

    assert abs(excess(Own("mixed"), *data, ca.aggregate(*data, Kinked("mixed")).weights)) < 1e-7


def test_derivatives_earn_a_proof_for_an_atom_that_we_cannot_differentiate(data):
    class Bare(ca.Loss):
        def expression(self, theta, y):
            return cp.sum(cp.square(cp.vstack([theta - y, theta - 2 * y])), axis=0)

    class Right(Bare):
        def derivatives(self, theta, y):
            return 4 * theta - 6 * y, 4.0

    class Wrong(Bare):
        def derivatives(self, theta, y):
            return 4 * theta - 5.9 * y, 4.0

    F, y = data
    bare, right = ca.aggregate(F, y, Bare()), ca.aggregate(F, y, Right())
    assert right.proof and not bare.proof
    assert_allclose([bare.weights, right.weights], [ca.aggregate(F, 1.5 * y).weights] * 2, atol=1e-4)
    with pytest.raises(ValueError, match="Wrong's first derivative"):
        ca.aggregate(F, y, Wrong())


def square(self, theta, y):
    return cp.square(theta - y)


@pytest.mark.parametrize(
    "parent, parts, message",
    [
        (ca.Loss, {"expression": square, "derivatives": lambda _, t, y: (t - y, 1.0)}, "first derivative"),
        (
            ca.Loss,
            {"expression": square, "derivatives": lambda _, t, y: (2 * (t - y), 1.0)},
            "second derivative",
        ),
        (ca.Loss, {"expression": square, "value": lambda _, t, y: (t - y) ** 2 / 2}, "value"),
        (ca.Loss, {"expression": lambda _, t, y: cp.square(t - y) - 1, "nonnegative": True}, "nonnegative"),
        (ca.Loss, {"expression": lambda _, t, y: cp.huber(t - y, y.std())}, "other rows"),
        (ca.Loss, {"expression": lambda _, t, y: cp.abs(t - y - cp.Variable())}, "no variable but theta"),
        (ca.Loss, {"expression": lambda _, t, y: -cp.square(t - y)}, "not convex"),
        (ca.Gaussian, {"mean": lambda _, t: t + 0.01}, "first derivative"),
        (ca.Gaussian, {"value": lambda _, t, y: np.abs(t - y)}, "value"),
    ],
)
def test_a_loss_that_contradicts_itself_is_refused(data, parent, parts, message):
    with pytest.raises(ValueError, match=f"Mine's.*{message}"):
        ca.aggregate(*data, type("Mine", (parent,), {"__module__": __name__, **parts})())


def test_a_slope_that_is_wrong_only_for_outliers_is_refused(data):
    class Unclipped(ca.Huber):
        def derivatives(self, theta, y):
            return theta - y, np.ones_like(theta)

    with pytest.raises(ValueError, match="first derivative"):
        ca.aggregate(*data, Unclipped(1.0))


def test_a_high_level_hides_no_wrong_slope(data):
    class Biased(ca.Gaussian):
        def derivatives(self, theta, y):
            return theta - y + 0.005, np.ones_like(theta)

    with pytest.raises(ValueError, match="first derivative"):
        ca.aggregate(data[0] + 1e6, data[1] + 1e6, Biased())


def test_wrong_slopes_for_each_class_are_refused(rng):
    class Renamed(ca.Multinomial):
        pass

    class Shifted(ca.Multinomial):
        def derivatives(self, theta, y):
            first, second = super().derivatives(theta, y)
            return first + np.array([0.01, -0.01, 0]), second

    F, y = rng.normal(size=(60, 4, 3)), rng.integers(3, size=60)
    assert_allclose(
        ca.aggregate(F, y, Renamed()).weights, ca.aggregate(F, y, "multinomial").weights, atol=1e-7
    )
    with pytest.raises(ValueError, match="first derivative"):
        ca.aggregate(F, y, Shifted())


def test_a_mixin_and_an_unrelated_method_mean_what_they_say(data):
    class Median:
        def expression(self, theta, y):
            return cp.abs(theta - y)

    class Mixed(Median, ca.Gaussian):
        pass

    class Splitter(ca.Gaussian):
        def split(self):
            raise AssertionError("a method's name is no contract")

    assert_allclose(ca.aggregate(np.ones(5), [0, 1, 3, 8, 40], Mixed(), ca.Unconstrained()).weights, [3])
    assert_allclose(ca.aggregate(*data, Splitter()).weights, ca.aggregate(*data).weights, atol=1e-9)


@pytest.mark.parametrize("edge", [-3e4, 0.0, 70.0])
def test_a_domain_may_end_anywhere(edge):
    class Walled(ca.Family):
        def cumulant(self, theta):
            return -cp.log(edge - theta)

    fit = ca.aggregate(np.ones(3), [1, 4, 7], Walled(), ca.Unconstrained())
    assert fit.weights[0] == pytest.approx(edge - 1 / 4, abs=1e-6)


def test_an_optimum_on_the_edge_of_a_closed_domain(data):
    class Floored(ca.Loss):
        def expression(self, theta, y):
            return cp.power(theta, 1.5) - cp.multiply(y, theta)

    F, y = data[0] - [0, 0.5, 1, 1], data[1] - 1
    best = minimize(
        lambda w: np.mean(np.abs(F @ w) ** 1.5 - y * (F @ w)),
        np.eye(4)[0],
        constraints={"type": "ineq", "fun": lambda w: F @ w},
        tol=1e-14,
    )
    assert (F @ best.x).min() < 1e-9
    assert ca.aggregate(F, y, Floored(), ca.Unconstrained()).objective == pytest.approx(best.fun, abs=1e-7)


@pytest.mark.parametrize("labels", ["separated", "constant"])
def test_only_a_loss_with_a_tail_can_lack_an_optimum(rng, labels):
    class SquaredHinge(ca.Loss):
        def expression(self, theta, y):
            return cp.square(cp.pos(1 - cp.multiply(y, theta)))

    class Logit(ca.Loss):
        def expression(self, theta, y):
            return cp.logistic(-cp.multiply(y, theta))

    F = rng.normal(size=(40, 3))
    y, constraint = (np.sign(F[:, 0]), ca.Unconstrained()) if labels == "separated" else (np.ones(40), None)
    fit = ca.aggregate(F, y, SquaredHinge(), constraint, intercept=True)
    assert np.min(y * (F @ fit.weights + fit.intercept)) > 1 - 1e-3
    with pytest.raises(ca.NoOptimumError):
        ca.aggregate(F, y, Logit(), constraint, intercept=True)


def test_each_solve_uses_the_loss_as_it_then_is():
    level, y = cp.Parameter(nonneg=True, value=0.25), np.arange(101.0)

    class Pinball(ca.Loss):
        def expression(self, theta, y):
            return cp.pos(theta - y) + level * (y - theta)

    model = ca.Model(np.ones(101), y, Pinball(), ca.Unconstrained())
    assert model.solve().weights[0] == pytest.approx(25) and model.check([25]).gap < 1e-8
    level.value = 0.75
    assert model.check([25]).gap > 1 and model.solve().weights[0] == pytest.approx(75)


def test_models_and_fits_pickle_without_their_rows(data):
    F, y = data
    for formula in "huber", "tube", "mixed":
        model = ca.Model(F, y, Own(formula))
        fit = model.solve()
        assert_allclose(pickle.loads(pickle.dumps(model)).solve().weights, fit.weights)
        assert_allclose(pickle.loads(pickle.dumps(fit)).predict(F), F @ fit.weights)
        assert y[:4].tobytes() not in pickle.dumps(fit)


def test_models_cross_to_a_fresh_process(data):
    @dataclass
    class Local(ca.Loss):
        formula: object

        def expression(self, theta, y):
            return self.formula(theta, y, 1.0)

    models = [ca.Model(*data, Local(FORMULAS[name])) for name in ("huber", "tube", "mixed")]
    here = [model.solve().weights for model in models]
    there = "import pickle, sys; print([m.solve().weights.tolist() for m in pickle.load(sys.stdin.buffer)])"
    run = subprocess.run(
        [sys.executable, "-c", there], input=cloudpickle.dumps(models), capture_output=True, check=True
    )
    assert_allclose(json.loads(run.stdout), here, atol=1e-9)
