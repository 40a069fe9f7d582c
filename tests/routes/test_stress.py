"""A slice of the stress benchmark, its stored regressions, and evidence that its judge is sound."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

from problems.benchmarks.stress import trial
from problems.benchmarks.stress_judge import Answer, Judge
from problems.benchmarks.stress_models import bound, by_cvxagg, by_hand
from problems.benchmarks.stress_problems import EVERYTHING, Problem, make_problem
from problems.benchmarks.stress_sets import ALONE, WITH_SIMPLEX, Set, draw_set
from problems.benchmarks.stress_store import REGRESSIONS, load, store
from problems.benchmarks.stress_terms import Term


@pytest.mark.parametrize("first", [0, 50, 100, *range(EVERYTHING, EVERYTHING + 200, 50)])
def test_a_slice_of_the_benchmark(first):
    trials = [trial(seed, [by_cvxagg]) for seed in range(first, first + 50)]
    assert [done for done in trials if done.verdicts[0].kind != "right"] == []


@pytest.mark.parametrize("path", sorted(REGRESSIONS.glob("*.npz")), ids=lambda path: path.stem)
def test_a_stored_regression(path):
    problem, may_give_up, options = load(path)
    verdict = Judge(problem)(by_cvxagg(problem, **options))
    assert verdict.kind in ("right", *["unsolved"] * may_give_up), (problem.description, verdict)


def test_a_gap_is_a_true_bound_far_from_the_optimum_too():
    """A loose tolerance leaves an excess that the judge can measure, so an understated gap shows."""
    problems = [problem for problem in map(make_problem, range(600)) if "plain" in problem.description]
    verdicts = [Judge(problem)(by_cvxagg(problem, tol=1e-2)) for problem in problems]
    assert [verdict for verdict in verdicts if verdict.kind == "false proof"] == []


def test_a_stored_problem_is_the_same_problem(tmp_path):
    for problem in map(make_problem, range(EVERYTHING, EVERYTHING + 12)):
        store(tmp_path / "one.npz", problem, True, method="conic")
        again, *rest = load(tmp_path / "one.npz")
        assert rest == [True, {"method": "conic"}] and Judge(again).truth == Judge(problem).truth
        assert Judge(again).truth != "optimum" or np.array_equal(Judge(again).best[0], Judge(problem).best[0])


def test_the_judge_loads_neither_cvxagg_nor_cvxpy():
    code = (
        "import sys, problems.benchmarks.stress_judge; sys.exit(bool({'cvxagg', 'cvxpy'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_the_judge_faults_each_kind_of_wrong_answer(rng):
    F = rng.normal(size=(30, 3))
    y = F @ [1, 2, -1] + rng.normal(size=30)
    judge, best = Judge(Problem("", "gaussian", F, y, Set(np.ones(3), -np.eye(3)))), nnls(F, y)[0]
    assert_allclose(judge.best[0].astype(float), best, atol=1e-8)
    assert judge(Answer("optimum", best, gap=0)).kind == "right"
    assert judge(Answer("optimum", best * 1.0003)).kind == "right"
    assert judge(Answer("gave up")).kind == "unsolved"
    assert judge(Answer("optimum", best, owes_proof=True)).kind == "no proof"
    wrong = [Answer("optimum", x) for x in (best * 1.01, np.linalg.lstsq(F, y)[0], best * np.nan)]
    wrong += [
        Answer("optimum", best, objective=0),
        Answer("infeasible"),
        Answer("no optimum"),
        Answer("error"),
    ]
    assert [judge(answer).kind for answer in wrong] == ["wrong"] * 7

    near = best * 1.00002
    excess = np.mean((y - F @ near) ** 2 - (y - F @ best) ** 2) / 2
    assert judge(Answer("optimum", near, gap=excess)).kind == "right"
    assert judge(Answer("optimum", near, gap=excess / 2)).kind == "false proof"


def test_the_judge_takes_a_better_point_from_anyone_but_only_from_inside_the_set(rng):
    F = rng.normal(size=(30, 3))
    y = F @ [1, 2, -1] + rng.normal(size=30)
    judge, best = Judge(Problem("", "gaussian", F, y, Set(np.ones(3), -np.eye(3)))), nnls(F, y)[0]
    judge.best = (best * 0.9, False, 1.0)
    judge.hear(Answer("optimum", np.linalg.lstsq(F, y)[0]))
    assert judge(Answer("optimum", best * 0.9, gap=0)).kind == "right"
    judge.hear(Answer("optimum", best))
    assert judge(Answer("optimum", best * 0.9, gap=0)).kind == "false proof"


@pytest.mark.parametrize(("extra", "truth"), [(1.0, "no optimum"), (0.0, "no optimum"), (-1e-4, "optimum")])
def test_the_judge_decides_separation(extra, truth):
    F, y = np.array([[-2], [-1], [1], [extra]]), np.array([0.0, 0, 1, 1])
    judge = Judge(Problem("", "bernoulli", F, y, Set(np.ones(1))))
    assert judge.truth == truth and judge(Answer("optimum", np.array([19.0]))).kind == "wrong"


@pytest.mark.parametrize(
    ("name", "truth"), [("fused", "no optimum"), ("l1", "optimum"), ("entropy", "optimum")]
)
def test_the_judge_knows_which_penalties_stop_an_escape(name, truth):
    separated = Problem("", "bernoulli", np.array([[-2, 1], [1, 1]]), np.array([0.0, 1]), Set(np.ones(2)))
    assert Judge(replace(separated, penalty=[Term(name, 0.1)])).truth == truth


@pytest.mark.parametrize("kind", sorted({*ALONE, *WITH_SIMPLEX}))
def test_the_judge_and_cvxpy_mean_the_same_bound(kind, rng):
    term, w = draw_set(kind, np.ones(6), rng).bound, cp.Variable(6)
    at = rng.dirichlet(np.ones(6))
    for slack, status in (0.99, cp.OPTIMAL), (1.01, cp.INFEASIBLE):
        written = bound(replace(term, factor=term.factor * slack / term(at)), w)
        problem = cp.Problem(cp.Minimize(0), [w == at, *written])
        problem.solve("CLARABEL")
        assert problem.status == status


def test_plain_cvxpy_is_right_on_plain_problems():
    """So the judge, the generator and the peer all mean the same problem, and neither optimiser is better."""
    problems = map(make_problem, range(EVERYTHING, EVERYTHING + 600))
    plain = [
        p for p in problems if "plain" in p.description and not {"columns", "unit"} & {*p.description.split()}
    ]
    verdicts = [Judge(problem)(by_hand(problem, "CLARABEL")) for problem in plain]
    assert len(plain) > 30 and len({problem.family for problem in plain}) > 10
    assert sum(verdict.kind == "right" and not verdict.reason for verdict in verdicts) >= 0.93 * len(plain)
