"""Every route and solver finds what hand-written cvxpy finds, for every family, set and option."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import cvxagg as ca
from tests.cases import CASES, ROUTES, SETS, by_hand

each_family = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def assert_all_routes_give(model, weights, intercept, objective, routes=ROUTES):
    default = model.solve()
    for method, solver in [("auto", None), *routes]:
        fit, where = model.solve(method, solver), f"{method}, {solver}"
        assert solver is None or (fit.route, fit.solver) == (method, solver), where
        assert fit.converged and 0 <= fit.gap <= 1e-7, where
        assert fit.objective == pytest.approx(objective, abs=1e-7), where
        assert_allclose([*fit.weights, fit.intercept], [*weights, intercept], atol=5e-4, err_msg=where)
        assert_allclose(fit.weights, default.weights, atol=1e-5, err_msg=where)


@each_family
@pytest.mark.parametrize(("constraint", "written"), SETS.values(), ids=SETS)
def test_routes_and_solvers_agree(case, constraint, written):
    F, y = case.data()
    assert_all_routes_give(ca.Model(F, y, case.family, constraint), *by_hand(case, F, y, written))


def elastic_net(w):
    return 0.02 * cp.norm1(w) + 0.1 * cp.sum_squares(w)


@each_family
@pytest.mark.parametrize("set_name", ["simplex", "free", "auxiliary"])
@pytest.mark.parametrize("known_design", [False, True])
def test_options_combine(case, set_name, known_design):
    (F, y), rng = case.data(), np.random.default_rng(0)
    options = {"intercept": True, "penalty": elastic_net}
    if known_design:
        options["population"] = case.data(n=70, seed=3)[0]
    else:
        options |= {"sample_weight": rng.integers(1, 5, 40) / 7, "offset": -rng.random(40)}
    expected = by_hand(case, F, y, SETS[set_name][1], **options)
    if known_design:
        options["population"] = case.mean(options["population"]) / case.draws
    model = ca.Model(case.mean(F) / case.draws, y, case.family, SETS[set_name][0], scale="mean", **options)
    assert_all_routes_give(model, *expected)
    problem, _ = model.to_cvxpy()
    assert problem.solve("CLARABEL", max_step_fraction=0.8) == pytest.approx(expected[2], abs=1e-6)


@each_family
def test_known_design_alone(case):
    (F, y), population = case.data(), case.data(n=70, seed=3)[0]
    expected = by_hand(case, F, y, SETS["l2"][1], population=population)
    assert_all_routes_give(ca.Model(F, y, case.family, SETS["l2"][0], population=population), *expected)


@pytest.mark.parametrize("option", ["sample_weight", "offset", "trials"])
def test_known_design_refuses_what_its_rows_lack(option):
    F, y = CASES["binomial"].data()
    given = {"family": ca.Binomial(np.full(40, 6))} if option == "trials" else {option: np.ones(40)}
    with pytest.raises(ValueError, match=f"population.*{option}"):
        ca.Model(F, y, population=F, **given)


@pytest.mark.parametrize("set_name", ["simplex", "l1", "l1.5", "l2"])
@pytest.mark.parametrize("form", [np.array, sp.csr_array], ids=["dense", "sparse"])
def test_more_columns_than_rows(set_name, form):
    case, rng = CASES["poisson"], np.random.default_rng(1)
    F = rng.normal(size=(25, 300)) * (rng.random((25, 300)) < 0.3)
    y = rng.poisson(np.exp(F[:, 0] + 1))
    fit = ca.aggregate(form(F), y, "poisson", SETS[set_name][0], intercept=True)
    weights, intercept, objective = by_hand(case, F, y, SETS[set_name][1], intercept=True)
    assert fit.objective == pytest.approx(objective, abs=1e-6)
    assert_allclose(fit.theta(F), F @ weights + intercept, atol=1e-3)


@pytest.mark.parametrize("solver", ["HIGHS", "OSQP"])
@pytest.mark.parametrize(
    ("name", "method"), [("gaussian", "conic"), ("gaussian", "newton"), ("poisson", "newton")]
)
def test_other_quadratic_solvers(solver, name, method):
    case, (constraint, written) = CASES[name], SETS["capped"]
    F, y = case.data()
    model = ca.Model(F, y, case.family, constraint)
    assert_all_routes_give(model, *by_hand(case, F, y, written), routes=[(method, solver)])


@pytest.mark.parametrize("solver", ["SCIPY", "HIGHS"])
def test_linear_programming_solvers_fit_the_hinge(solver):
    F, y = CASES["bernoulli"].data()
    w = cp.Variable(4)
    best = cp.Problem(cp.Minimize(cp.mean(cp.pos(1 - cp.multiply(2 * y - 1, F @ w)))), SETS["l1"][1](w))
    fit = ca.aggregate(F, y, "hinge", SETS["l1"][0], solver=solver)
    assert fit.solver == solver and fit.objective == pytest.approx(best.solve("CLARABEL"), abs=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "OSQP", "method": "conic"}, "OSQP"),
        ({"solver": "SCIPY", "method": "newton"}, "SCIPY"),
        ({"solver": "NOSUCH"}, "not installed"),
        ({"solver_options": {"no_such_option": 1}}, "no_such_option"),
        ({"method": "simplex"}, "method"),
        ({"tol": 0}, "tol"),
        ({"penalty": lambda w: -cp.norm1(w)}, "not a convex"),
    ],
)
def test_unusable_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ca.aggregate(*CASES["poisson"].data(), "poisson", **options)
