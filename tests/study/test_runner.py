import csv
import os
import signal
import subprocess
import sys
import time

import cvxpy as cp
import numpy as np
import psutil
import pytest
from scipy.optimize import nnls

import cvxagg as ca
from cvxagg.solvers.native import CONTROLS
from cvxagg.study import Contestant, Problem, UnsupportedError, compare, synthetic


def least_squares(rng):
    F = rng.standard_normal((30, 4))
    return ca.Model(F, F @ [1, 0.5, 0, -1] + rng.standard_normal(30), "gaussian", ca.Box(0, None))


def exact(model):
    return nnls(model.F, model.y)[0]


def read(folder):
    with open(folder / "results.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    for name in "write_report", "export":
        monkeypatch.setattr(f"cvxagg.study.Study.{name}", lambda self, path: None)


def test_answers_are_judged_from_the_data_and_mishaps_stop_nothing():
    def tampering(model):
        model.data.rows.y[:] = 0
        return np.zeros(4)

    def declining(model):
        raise UnsupportedError("only the simplex")

    functions = {
        "crash": lambda model: os.kill(os.getpid(), signal.SIGKILL),
        "hang": lambda model: time.sleep(60),
        "memory": lambda model: np.empty(2**58),
        "misshapen": lambda model: np.ones(3),
        "nan": lambda model: np.full(4, np.nan),
        "outside": lambda model: np.linalg.lstsq(model.F, model.y)[0],
        "tampering": tampering,
        "declining": declining,
        "exact": exact,
    }
    field = [Contestant(function, name=name) for name, function in functions.items()]
    study = compare(Problem("p", least_squares, seed=5), field, repeats=2, time_limit=0.5)
    rows = {row["contestant"]: row for row in study.rows}
    outcomes = [row["outcome"] for row in study.rows]
    assert outcomes == [
        "crashed",
        "timeout",
        "out of memory",
        "error",
        *["finished"] * 6,
        "unsupported",
        *["finished"] * 2,
    ]

    data = least_squares(np.random.default_rng(5))
    optimum, at_zero = nnls(data.F, data.y)[1] ** 2 / 60, data.y @ data.y / 60
    assert rows["exact"]["optimum"] == pytest.approx(optimum, rel=1e-12) and rows["exact"]["error"] < 1e-10
    assert rows["tampering"]["gap"] == pytest.approx(at_zero - optimum)
    assert rows["tampering"]["error"] == pytest.approx((at_zero - optimum) / (data.y.var() / 2))
    assert rows["outside"]["gap"] == 0
    assert rows["outside"]["violation"] == pytest.approx(-np.linalg.lstsq(data.F, data.y)[0].min())
    summary = study.summary()
    assert summary["supported"] == [1] * 7 + [0, 1]
    assert summary["solved"] == [0] * 8 + [1]
    assert summary["falsely"] == [0, 0, 0, 0, 1, 1, 1, 0, 0]


def test_formulations_change_the_cones_and_not_the_answer():
    n, M = 40, 5
    field = [Contestant(formulation=f) for f in ("raw", "soc", "cone-objective", "conditioned+soc")]
    field += ["SCS", "OSQP", Contestant("OSQP", "newton"), Contestant(None, "newton")]
    field += [Contestant(options={"max_iter": 2}), Contestant("SCS", options={"no_such_option": 1})]
    problems = [
        Problem("power", synthetic("gaussian", ca.Ball(1.5, 0.4), n, M, intercept=True, level=3), seed=1),
        Problem("tiny", synthetic("gaussian", ca.Simplex(), n, M, unit=1e-6)),
    ]
    rows = {
        (row["problem"], row["contestant"]): row
        for row in compare(problems, field, repeats=1, traces=False).rows
    }
    raw, soc, cone, both, scs, osqp, osqp_steps, newton, limited, mistyped = (
        rows["power", c if isinstance(c, str) else c.name] for c in field
    )
    assert (raw["power_cones"], raw["second_order_cones"]) == (M, 0)
    assert soc["power_cones"] == both["power_cones"] == 0 and soc["second_order_cones"] >= M
    assert (cone["power_cones"], cone["second_order_cones"]) == (M, n)
    assert max(row["error"] for row in (raw, soc, cone, both, newton)) < 1e-6 and scs["error"] < 1e-3
    assert [row["native_status"] for row in (raw, scs, limited)] == ["Solved", "solved", "MaxIterations"]
    assert limited["iterations"] == 2 and limited["status"] != "optimal" and limited["error"] > 1e-4
    assert osqp["outcome"] == osqp_steps["outcome"] == "unsupported"
    assert mistyped["outcome"] == "error" and mistyped["message"]
    for row in raw, scs, rows["tiny", "OSQP"]:
        phases = [row[f"{phase}_seconds"] for phase in ("compile", "setup", "solve")]
        assert min(phases) > 0 and sum(phases) == pytest.approx(row["seconds"])
    assert rows["tiny", "CLARABEL"]["status"] == "optimal" and rows["tiny", "CLARABEL"]["error"] > 1e-3
    assert rows["tiny", "CLARABEL conditioned+soc"]["error"] < 1e-6


def test_a_bad_problem_is_named_and_counts_for_nobody():
    radius = cp.Parameter(value=0.3)
    problems = [
        Problem("broken", lambda rng: 1 / 0),
        Problem("not empty", least_squares, optimum=np.inf),
        Problem("misrecorded", least_squares, optimum=0.123),
        Problem("parameter", synthetic("gaussian", lambda w: [cp.norm1(w) <= radius], 10, 3)),
    ]
    study = compare(problems, "CLARABEL", repeats=1, n_jobs=2, threads=2)
    assert [row["outcome"] for row in study.rows] == ["bad problem"] * 3 + ["finished"]
    for line, words in zip(study.mishaps(), ["ZeroDivisionError", "as inf", "0.123"], strict=True):
        assert words in line
    assert study.summary()["supported"] == study.summary()["solved"] == [1]


def test_only_what_changed_is_run_again(tmp_path):
    def run(radius=1.0, scale=1.0, **settings):
        def scaled(model):
            return np.full(3, scale / 3)

        problems = [
            Problem("a", least_squares),
            Problem("b", synthetic("gaussian", lambda w: [cp.abs(w) <= radius], 9, 3)),
        ]
        study = compare(problems, ["CLARABEL", scaled], out=tmp_path, repeats=1, **settings)
        assert [row["key"] for row in read(tmp_path)] == [row["key"] for row in study.rows]
        return study

    first = run()
    changed = run(radius=0.9, scale=0.5)
    same = [a["key"] == b["key"] for a, b in zip(first.rows, changed.rows, strict=True)]
    assert same == [True, False, False, False]
    assert run(time_limit=19).resumed == 0
    again = run()
    assert again.rows == first.rows and again.resumed == 4


SCRIPT = """
import pathlib, sys, time
import numpy as np
from cvxagg.study import Problem, Study, compare, synthetic

folder = pathlib.Path(sys.argv[1])

def logged(model):
    with open(folder / "calls", "a") as log:
        log.write(f"{model.shape[0]}\\n")
    if model.shape[0] == 12 and not (folder / "go on").exists():
        time.sleep(60)
    return np.full(3, 1 / 3)

Study.write_report = Study.export = lambda self, path: None
problems = [Problem(f"p{n}", synthetic("gaussian", n=n, M=3)) for n in range(10, 14)]
compare(problems, [logged], out=folder, repeats=2)
"""


def test_a_killed_study_resumes_with_no_row_lost_or_doubled(tmp_path):
    command, calls = [sys.executable, "-c", SCRIPT, str(tmp_path)], tmp_path / "calls"
    with subprocess.Popen(command) as study:
        try:
            deadline = time.monotonic() + 60
            while not (calls.exists() and "12" in calls.read_text()):
                assert study.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            started = psutil.Process(study.pid).children(recursive=True)
            with pytest.raises(ValueError, match="in use by another study"):
                compare(Problem("p", least_squares), out=tmp_path)
        finally:
            study.kill()
    _, left = psutil.wait_procs(started, timeout=2)
    assert len(started) == 2 and all(process.status() == psutil.STATUS_ZOMBIE for process in left)
    before = read(tmp_path)
    with open(tmp_path / "results.csv", "a") as file:
        file.write("p12,logged,log")  # A line torn by the kill.
    (tmp_path / "go on").touch()
    subprocess.run(command, check=True)
    after = read(tmp_path)
    assert len(before) == 4 and after[:4] == before
    assert [(row["problem"], row["repeat"]) for row in after] == [
        (f"p{n}", r) for n in range(10, 14) for r in "12"
    ]
    assert calls.read_text().split() == ["10", "10", "11", "11", "12", "12", "12", "13", "13"]


P = Problem("p", least_squares)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: compare([P, P]), "more than one problem is named 'p'"),
        (lambda: compare(P, ["SCS", "scs"]), "more than one contestant"),
        (lambda: compare([]), "at least one problem"),
        (lambda: compare(P, ["NOPE"]), "not installed"),
        (lambda: compare(P, repeats=0), "repeats"),
        (lambda: compare(P, time_limit=float("nan")), "time_limit"),
        (lambda: compare("no/such/file.py"), "no file"),
        (lambda: Contestant(formulation="sos"), "formulation"),
        (lambda: Contestant(route="newton", formulation="soc"), "conic route"),
        (lambda: Contestant(route="fast"), "route"),
        (lambda: Contestant(None), "needs a solver"),
        (lambda: compare(P, sweep=[1e-3, 0]), "between 0 and 1"),
        (lambda: compare(P, sweep=1e-3), "list of tolerances"),
        (lambda: compare(P, clock="sun"), "clock"),
        (lambda: Contestant(exact, tolerance=1e-3), "tolerance_options"),
    ],
)
def test_bad_requests_are_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_someone_elses_results_are_not_overwritten(tmp_path):
    (tmp_path / "results.csv").write_text("precious")
    with pytest.raises(ValueError, match="another folder"):
        compare(P, out=tmp_path)
    assert (tmp_path / "results.csv").read_text() == "precious"


@pytest.mark.parametrize("solver", CONTROLS)
def test_each_known_solver_takes_its_tolerances_and_gets_the_same_problem(solver):
    if solver not in cp.installed_solvers():
        pytest.skip(f"{solver} is not installed")
    for family in "gaussian", "hinge":
        model = synthetic(family, ca.Ball(1, 0.8), n=20, M=3)(np.random.default_rng(0))
        attempt = Contestant(solver, tolerance=1e-7).attempt(model)
        assert attempt.report["status"] == "optimal" and model.check(attempt.weights).gap < 1e-5
