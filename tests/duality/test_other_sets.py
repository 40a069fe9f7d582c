"""Sets on the data, penalties with variables of their own, and sets that have only oracles."""

import cvxpy as cp
import numpy as np
import pytest

import cvxagg as ca
from cvxagg.workbench.slices import cut

rng = np.random.default_rng(2)
F = rng.normal(size=(80, 3))
y = F @ [0.9, 0.5, -0.2] + 2 + 0.3 * rng.normal(size=80)


@pytest.mark.parametrize("family", ["gaussian", "absolute"])
def test_a_set_that_limits_the_intercept(family):
    top = cp.Parameter(value=3.0)

    def capped(w, data):
        return [w >= 0, data.theta <= top]

    model = ca.Model(dict(zip("abc", F.T, strict=True)), y, family, capped, intercept=True)
    fit, (problem, _) = model.solve(), model.to_cvxpy()
    problem.solve("CLARABEL")
    assert model.dual()[0].solve("CLARABEL") == pytest.approx(fit.objective, abs=1e-6)
    assert fit.duals[1] == pytest.approx(problem.constraints[1].dual_value, abs=1e-5)
    assert max(fit.kkt()["residual"]) < 1e-6 and fit.unique and fit.variables == {}
    explanation = fit.explain()
    assert (explanation.constraints[1].part, explanation.constraints[1].constraint) == (
        "capped",
        "data.theta <= top",
    )
    assert np.array_equal(explanation.constraints[1].binds, fit.predict(F) > 3 - 1e-7)
    assert "capped: data.theta <= top" in repr(model.canonical())
    picture = cut(fit, columns=["a", "b"])
    corners = np.column_stack([picture.outline, np.full(len(picture.outline), fit.weights[2])])
    assert (F @ corners.T).max() + fit.intercept == pytest.approx(3, abs=1e-6)
    slope, top.value = fit.derivative(top), 3 + 1e-5
    assert slope == pytest.approx((model.solve().weights - fit.weights) / 1e-5, abs=1e-4)


def test_a_penalty_with_variables_of_its_own():
    def split(w):
        sparse, dense = cp.Variable(3, name="sparse"), cp.Variable(3, name="dense")
        return [0.1 * cp.norm1(sparse) + cp.sum_squares(dense) / 4, sparse + dense == w]

    fit = ca.aggregate(F, y, constraint=ca.Unconstrained(), penalty=split, intercept=True)
    assert fit.variables["dense"] == pytest.approx(np.clip(fit.weights, -0.2, 0.2), abs=1e-7)
    assert [item.part for item in fit.explain().constraints] == ["the penalty"]


@pytest.mark.parametrize(
    ("shape", "area"),
    [
        (ca.OracleSet(project=lambda v: v / max(np.linalg.norm(v), 1)), np.pi),
        (ca.OracleSet(argmax=np.sign), 4),
    ],
)
def test_oracle_sets(shape, area):
    fit = ca.aggregate(F[:, :2], 3 * y, constraint=shape, intercept=True)
    assert max(fit.kkt()["residual"]) < 1e-6 and fit.unique and fit.duals == [] and fit.variables == {}
    assert "no multipliers" in repr(fit.explain())
    x, z = cut(fit).outline.T
    assert abs(x @ np.roll(z, 1) - z @ np.roll(x, 1)) / 2 == pytest.approx(area, rel=3e-3)
    with pytest.raises(ValueError, match="no cvxpy form"):
        fit.model.dual()
