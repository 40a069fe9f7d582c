"""The open solvers on the library, at matched accuracy, and what each formulation changes.

It takes about fourteen minutes of one core. Given a folder, it keeps its runs there, and resumes from them.
"""

import sys
import tempfile
from math import inf
from pathlib import Path

import cvxpy as cp
import numpy as np

from cvxagg.study import Contestant, compare, load_problems
from cvxagg.study.scores import Scores, middle
from problems.benchmarks.common import publish, ratio, save_picture

LIBRARY = Path(__file__).parents[1]
SOLVERS = "CLARABEL SCS ECOS QOCO CVXOPT OSQP PIQP PROXQP QPALM DAQP HIGHS"
OPTIONS = {"OSQP": {"max_iter": 10**6}}  # cvxpy's 10,000 would stop it long before the time limit.
SETTINGS = {"clock": "cpu", "time_limit": 5, "sweep": [1e-3, 1e-5, 1e-7, 1e-9], "repeats": 2, "traces": False}
MOST_ROWS, MOST_COLUMNS = 1_000, 400
ACCURACY = 1e-6
TRACED = "poisson-simplex"
OURS = Contestant(None, "auto", name="cvxagg")


def entrant(solver, formulation="raw"):
    name = solver if formulation == "raw" else f"{solver} {formulation}"
    return Contestant(solver, formulation=formulation, options=OPTIONS.get(solver, {}), name=name)


def milliseconds(value):
    return "–" if value == inf else f"{float(f'{1e3 * value:.2g}'):g}"


def matched(study):
    """Medians and counts only, so that no figure is made of the time limit."""
    scores, bare, rows = study.scores, Scores(study.rows, compiling=False), []
    for group in scores.groups:
        if group.name in ("LP", "QP", "SOC", "power", "exp", "exp+power"):
            solved = [(scores.group_times(group, t) < inf).sum(axis=0) for t in (1e-4, ACCURACY, 1e-8)]
            times = [
                middle(s.group_times(group, t))
                for s, t in [(scores, 1e-4), (scores, ACCURACY), (bare, ACCURACY)]
            ]
            for place, j in enumerate(np.argsort(times[1], kind="stable")):
                label = f"**{group.name}** ({len(group.problems)})" * (place == 0)
                counts = " / ".join(str(count[j]) for count in solved)
                name = scores.contestants[group.contestants[j]]
                rows.append([label, name, counts, *(milliseconds(time[j]) for time in times)])
    header = ["solved to 1e-4 / 1e-6 / 1e-8", "ms to 1e-4", "ms to 1e-6", "the same, without compiling"]
    publish("solver-study", ["cones (problems)", "solver", *header], rows)


def conduct(study):
    tables, rows = study.tables(), []
    found = {name: cells for name, *cells in tables["detection"].rows}
    for name, _, claimed, missed, wrong, refused in tables["claims"].rows:
        infeasible, said_infeasible, unbounded, said_unbounded, _ = found[name]
        rows.append(
            [
                name,
                claimed,
                missed,
                wrong,
                refused,
                f"{said_infeasible} of {infeasible}",
                f"{said_unbounded} of {unbounded}",
            ]
        )
    header = [
        "said optimal",
        "missed",
        "wrong",
        "falsely said no optimum",
        "infeasible: said so",
        "unbounded: said so",
    ]
    publish("solver-claims", ["solver", *header], rows)


def measurement(study):
    versions = {}
    for row in study.rows:
        versions |= dict(pair.split() for pair in row["versions"].split(", "))
    timing = study.tables()["timing"]
    columns = [
        timing[name]
        for name in ("contestant", "compiling %", "threads used", "spread %", "worst %", "timeouts")
    ]
    rows = [
        ["" if cell is None else cell if isinstance(cell, str) else f"{cell:g}" for cell in row]
        for row in zip(*columns, strict=True)
    ]
    publish(
        "solver-timing",
        ["solver", "compiling, %", "most threads", "spread, %", "worst spread, %", "timeouts"],
        rows,
    )
    listed = ", ".join(map(" ".join, versions.items()))
    publish("solver-versions", ["versions", "machine"], [[listed, study.rows[0]["machine"]]])


def failures(study, names=("CLARABEL", "SCS", "ECOS", "cvxagg")):
    def verdict(settings):
        best = min(settings, key=lambda setting: setting.error, default=None)
        if best is None or best.error <= ACCURACY:
            return "" if best else "lacks a cone"
        last = settings[-1].runs[-1]
        ending = (
            last["outcome"] if last["outcome"] != "finished" else f"`{last['native_status'].split(' (')[0]}`"
        )
        return f"{ending}, {'no answer' if best.error == inf else f'{best.error:.0e}'}"

    scores, rows = study.scores, []
    for problem, pairs in zip(scores.problems, scores.settings, strict=True):
        cells = [verdict(pairs[scores.contestants.index(name)]) for name in names]
        if set(cells) - {"", "lacks a cone"}:
            rows.append([problem["problem"], *cells])
    publish("solver-failures", ["problem", *names], rows)


def formulations(run, library, study):
    cones = {row["problem"]: row["cones"] for row in study.scores.problems}
    hard = {problem.name for problem in load_problems(LIBRARY / "hard.py")}
    rows = []
    for formulation, kind, names in [
        ("conditioned", "of hard.py", hard),
        ("soc", "with power cones", {name for name in cones if "power" in cones[name]}),
        ("cone-objective", "QPs outside hard.py", {name for name in cones if cones[name] == "QP"} - hard),
    ]:
        field = [entrant(solver, f) for solver in SOLVERS.split()[:3] for f in ("raw", formulation)]
        scores = run([problem for problem in library if problem.name in names], field, repeats=1).scores
        times, cells = scores.times(ACCURACY).T, []
        for before, after in zip(times[::2], times[1::2], strict=True):
            both = (before < inf) & (after < inf)
            change = f", {ratio(np.exp(np.log(after[both] / before[both]).mean()))}" if both.any() else ""
            cells.append(f"{(before < inf).sum()} → {(after < inf).sum()}{change}")
        rows.append([f"`{formulation}`", f"{len(names)} {kind}", *cells])
    publish("solver-formulations", ["from raw to", "problems", *SOLVERS.split()[:3]], rows)


def is_small(problem):
    rows, columns = problem.model().shape
    return rows <= MOST_ROWS and columns <= MOST_COLUMNS


def main():
    if missing := [solver for solver in SOLVERS.split() if solver not in cp.installed_solvers()]:
        sys.exit(f"Skipped: {', '.join(missing)} not installed. The extra `solvers` has them.")
    library = list(filter(is_small, load_problems(LIBRARY)))
    field = [*map(entrant, SOLVERS.split()), OURS]
    with tempfile.TemporaryDirectory() as scratch:

        def run(problems, contestants, **settings):
            return compare(problems, contestants, out=(sys.argv[1:] or [scratch])[0], **SETTINGS | settings)

        study = run(library, field)
        for write in matched, conduct, measurement, failures:
            write(study)
        save_picture("solver-study", study.plot_precision())
        formulations(run, library, study)
        traced = run([problem for problem in library if problem.name == TRACED], field, traces=True)
        save_picture("solver-traces", traced.plot_traces())
        print(*study.mishaps(), sep="\n")


if __name__ == "__main__":
    main()
