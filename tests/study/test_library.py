from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

from cvxagg import InfeasibleError, NoOptimumError, geometry, losses
from cvxagg.study import load_problems
from cvxagg.study.suite import built_in

LIBRARY = load_problems(Path(__file__).parents[2] / "problems")
SOLVABLE = [problem for problem in LIBRARY if np.isfinite(problem.optimum)]
WITHOUT = [problem for problem in LIBRARY if np.isinf(problem.optimum)]


def test_the_library_has_every_family_and_every_set():
    models = [problem.model() for problem in LIBRARY]
    assert len({problem.name for problem in LIBRARY}) == len(LIBRARY) >= 60
    assert {type(model.family) for model in models} == set(losses.BY_NAME.values())
    sets = {getattr(geometry, name) for name in geometry.__all__ if name[0].isupper()}
    used = {type(part) for model in models for part in model.constraint.parts()}
    assert sets - used == {
        geometry.ConvexSet,
        geometry.SetLike,
        geometry.OracleSet,
    }  # No solver takes an oracle.


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("problem", WITHOUT, ids=lambda problem: problem.name)
def test_each_problem_with_no_optimum_has_none(problem):
    model = problem.model()
    if problem.name == "unbounded-separated":
        textbook, w = model.to_cvxpy()
        w.value = 1e6 * np.r_[1, 1, np.zeros(8)]  # The loss is positive everywhere, yet this is as good as 0.
        assert textbook.objective.value == pytest.approx(0, abs=1e-9)
    else:
        assert model.to_cvxpy()[0].solve(cp.CLARABEL) == problem.optimum


@pytest.mark.parametrize("problem", SOLVABLE, ids=lambda problem: problem.name)
def test_each_recorded_optimum_is_proven(problem):
    model = problem.model()
    fit, unit = model.solve(tol=1e-10), model.program.null
    assert fit.proof and fit.gap <= 1e-10 * unit
    assert fit.objective == pytest.approx(problem.optimum, abs=1e-9 * unit, rel=0)


@pytest.mark.parametrize("problem", LIBRARY[:14:2], ids=lambda problem: problem.name)
def test_plain_cvxpy_agrees_with_the_record(problem):
    textbook, _ = problem.model().to_cvxpy()
    assert textbook.solve(cp.CLARABEL, max_step_fraction=0.8) == pytest.approx(problem.optimum, abs=1e-6)


def test_the_built_in_suite_is_seeded_and_solvable():
    for problem in [*built_in(), *built_in(quick=True)]:
        first, second = problem.model(), problem.model()
        assert np.array_equal(first.solve().weights, second.solve().weights)


@pytest.mark.parametrize("problem", WITHOUT, ids=lambda problem: problem.name)
def test_a_default_fit_says_why_there_is_no_optimum(problem):
    with pytest.raises(InfeasibleError if problem.optimum > 0 else NoOptimumError):
        problem.model().solve()
