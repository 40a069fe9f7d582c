"""Multipliers against cvxpy's duals of the whole problem, and prices against refits."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import cvxagg as ca
from cvxagg import workbench

rng = np.random.default_rng(3)
F = rng.normal(size=(150, 6))
y = F @ [0.9, 0.5, 0.1, -0.4, 0, 0] + 0.3 * rng.normal(size=150)


def capped(w):
    return [w >= 0, cp.sum(w) == 1, w[0] <= 0.5, cp.norm2(w) <= 5]


@pytest.mark.parametrize(
    "shape",
    [
        capped,
        ca.Ball(1, 1),
        ca.Ball(1.5, 0.5),
        ca.NonNegative(),
        ca.Ordered(),
        ca.TotalVariation(0.5),
        ca.KLBall(None, 0.2),
        lambda w: [cp.reshape(w, (2, 3), order="C") <= 0.3],
        lambda w: [cp.NonNeg(0.2 - w)],
    ],
)
@pytest.mark.parametrize("units", [1, 1e-5])
def test_multipliers_are_cvxpys_duals(shape, units):
    w = cp.Variable(6)
    constraints = shape(w)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(F @ w - y) / 300), constraints)
    problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    found = ca.aggregate(units * F, units * y, "gaussian", shape).explain().constraints
    for item, constraint in zip(found, constraints, strict=True):
        assert item.multiplier / units**2 == pytest.approx(constraint.dual_value, abs=1e-4)
        assert np.array_equal(item.binds, np.abs(constraint.dual_value) > 1e-4)


def test_a_multiplier_is_the_slope_of_the_optimum_for_a_cone_too():
    def fit(radius):
        return ca.aggregate(F, y, "gaussian", lambda w: [cp.SOC(cp.Constant(radius), w)], intercept=True)

    slope = (fit(0.499).objective - fit(0.501).objective) / 0.002
    assert float(np.squeeze(fit(0.5).explain().constraints[0].multiplier)) == pytest.approx(slope, rel=1e-3)


def test_nothing_binds_at_an_interior_optimum():
    explanation = ca.aggregate(F, y, "gaussian", ca.Ball(2, 50) & ca.Box(-9, 9)).explain()
    assert [item.part for item in explanation.constraints] == ["Ball", "Box", "Box"]
    assert not any(np.any(item.binds) or np.any(item.multiplier) for item in explanation.constraints)
    assert explanation.unused == ()


@pytest.mark.parametrize(
    ("shape", "penalty"),
    [
        (ca.Simplex(), None),
        (ca.NonNegative(), None),
        (ca.Ball(1, 0.8), None),
        (capped, None),
        (ca.GroupBall([0, 0, 1, 1, 2, 2], 0.8), None),
        (ca.Unconstrained(), lambda w: 0.2 * cp.norm1(w) + 0.1 * cp.sum_squares(w)),
    ],
)
def test_the_shortfall_is_what_forcing_weight_on_a_column_costs(shape, penalty):
    fit = ca.aggregate(F, y, "gaussian", shape, penalty=penalty)
    unused = fit.explain().unused
    assert sorted(item.column for item in unused) == np.flatnonzero(np.abs(fit.weights) < 1e-7).tolist() != []
    for item in unused:
        rises = []
        for step in 1e-4, -1e-4:
            w = cp.Variable(6)
            loss = cp.sum_squares(F @ w - y) / 300 + (penalty(w) if penalty else 0)
            problem = cp.Problem(cp.Minimize(loss), [*shape(w), w[item.column] == step])
            rises.append(problem.solve("CLARABEL") - fit.objective)
        assert item.price - item.gain == pytest.approx(min(rises) / 1e-4, abs=1e-3)


def test_reasons_name_the_column_and_the_cause():
    frame = pd.DataFrame(np.column_stack([F, 0 * y]), columns=[*"abcdef", "empty"])
    fit = ca.aggregate(
        frame, y, "gaussian", lambda w: [w >= 0, w[1] == 0, w[6] <= 0.0 + cp.min(w[:6]) + 1e-12]
    )
    reasons = {item.column: item.reason for item in fit.explain().unused}
    assert "allows it none" in reasons["b"]
    assert "forbids the other sign" in reasons["d"]
    fit = ca.aggregate(frame, y, "gaussian", ca.NonNegative())
    assert "adds nothing" in {item.column: item.reason for item in fit.explain().unused}["empty"]
    assert "column d" in repr(fit.explain())


def test_a_weight_is_judged_by_its_effect():
    huge = ca.aggregate(F * [1e9, 1, 1, 1, 1, 1], y, "gaussian", ca.NonNegative())
    assert 0 not in [item.column for item in huge.explain().unused]
    nothing = ca.aggregate(F, y, "gaussian", ca.Unconstrained(), penalty=lambda w: 5 * cp.norm1(w))
    assert [item.price for item in nothing.explain().unused] == pytest.approx([5] * 6, rel=1e-4)


def test_a_pickled_fit_explains_itself_or_says_why_not():
    fit = ca.aggregate(F, y, "gaussian", ca.Simplex() & ca.TopK(1, 0.6))
    assert pickle.loads(pickle.dumps(fit)).explain().unused == fit.explain().unused != ()
    with pytest.raises(ValueError, match="pickling dropped"):
        pickle.loads(pickle.dumps(ca.aggregate(F, y, "gaussian", capped))).explain()


def test_many_unused_columns_are_counted():
    explanation = workbench.explain(ca.aggregate(F, y, "gaussian", capped), most=1)
    assert len(explanation.unused) == 1 and "more columns have no weight" in repr(explanation)


def test_constraints_read_as_they_were_written():
    frame = pd.DataFrame(F, columns=list("abcdef"))
    explanation = ca.aggregate(frame, y, "gaussian", capped).explain()
    written = [item.constraint for item in explanation.constraints]
    assert written == ["w >= 0", "cp.sum(w) == 1", "w[0] <= 0.5", "cp.norm2(w) <= 5"]
    assert "'d', 'e'" in explanation.summary()["finding"][0]
    assert [item.constraint for item in ca.aggregate(F, y).explain().constraints] == ["w >= 0", "sum(w) == 1"]
    looped = ca.aggregate(frame, y, "gaussian", lambda w: [w[j] <= 0.5 for j in range(2)]).explain()
    assert [item.constraint for item in looped.constraints] == ["w['a'] <= 0.5", "w['b'] <= 0.5"]


def test_a_semidefinite_constraint_is_told_by_its_rank():
    def semidefinite(w):
        matrix = cp.Variable((3, 3), symmetric=True, name="S")
        return [matrix >> 0, matrix[np.triu_indices(3)] == w]

    target = np.diag([2.0, 1, -1])[np.triu_indices(3)]
    fit = ca.aggregate(np.eye(6), target, "gaussian", semidefinite)
    assert fit.variables["S"] == pytest.approx(np.diag([2, 1, 0]), abs=1e-7)
    assert fit.duals[0] == pytest.approx(np.diag([0, 0, 1 / 6]), abs=1e-7)
    assert fit.explain().constraints[0].rank == 2 and "binds: rank 2 of 3" in repr(fit.explain())


def test_a_transport_plan_is_cvxpys():
    cost = np.subtract.outer(np.arange(6), np.arange(6)) ** 2

    def transport(w):
        plan = cp.Variable((6, 6), nonneg=True, name="plan")
        return [plan.sum(axis=0) == 1 / 6, plan.sum(axis=1) == w, cp.sum(cp.multiply(cost, plan)) <= 0.4]

    model = ca.Model(F, y, "gaussian", transport)
    fit, (problem, _) = model.solve(), model.to_cvxpy()
    problem.solve("CLARABEL")
    assert fit.variables["plan"] == pytest.approx(problem.var_dict["plan"].value, abs=1e-5)
    assert fit.duals[2] == pytest.approx(problem.constraints[2].dual_value, rel=1e-4)
    assert pickle.loads(pickle.dumps(fit)).variables.keys() == {"plan"}
    assert ca.aggregate(F, y).variables == {}


def test_a_fit_keeps_its_active_set_and_that_block_of_the_hessian():
    kept = pickle.loads(pickle.dumps(ca.aggregate(F, y, "gaussian", ca.Ball(1, 1)))).optimality
    assert kept.active.tolist() == [0, 1, 3]
    assert kept.hessian == pytest.approx(F[:, kept.active].T @ F[:, kept.active] / 150)
