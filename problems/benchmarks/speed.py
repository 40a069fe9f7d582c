"""cvxagg against the fastest peers. A job's name is group/case/shape/columns.

python -m problems.benchmarks.speed                    every job, into docs/speed.md
python -m problems.benchmarks.speed lasso paths/.*0.99 the jobs whose names begin so (regular expressions)
python -m problems.benchmarks.speed --ours             cvxagg alone, without the group "growth"
python -m problems.benchmarks.speed --list

ADELIE_PYTHON names a Python that has adelie. RSCRIPT, or else the PATH, has R's Rscript.
"""

import argparse
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_info

import cvxagg as ca
from problems.benchmarks import speed_jobs as jobs
from problems.benchmarks.common import publish, published, ratio, seconds
from problems.benchmarks.speed_problems import SETS, features, predictions, table
from problems.benchmarks.speed_race import OUTSIDE, Local, unjudged

BOTH, LOOSE, CLOSE = ("loose", "0.99"), ("loose",), ("0.99",)
QUICK = 0.01  # Seconds under which a target of "2×, or level if quick" asks only for level.
PATIENCE = 0.5  # Seconds that any peer may take.
HEADER = ["job", "cvxagg", "peers", "speed-up", "target", "memory, MB"]


@dataclass
class Entry:
    name: str
    build: Callable  # From the factor by which to shrink the data, to a Job.
    target: float | str | None  # A speed-up, "quick" for 2× or level under 10 ms, or None.


def cases(name, target, job, source, family, /, shapes, kinds=BOTH, **options):
    def build(n, M, kind, shrink):
        n, M = (size if size <= 50 else max(50, size // shrink // 10 * 10) for size in (n, M))
        return job(source(family, n, M, kind), **options)

    return [
        Entry(f"{name}/{n}x{M}/{kind}", partial(build, n, M, kind), target)
        for n, M in shapes
        for kind in kinds
    ]


def real(group, target, job, name, **options):
    return Entry(f"{group}/{name}", lambda _: job(table(name), **options), target)


def catalogue():
    gaussian, bernoulli = (predictions, "gaussian"), (predictions, "bernoulli")
    lines, logits, wide = (features, "gaussian"), (features, "bernoulli"), [(200, 2000), (1000, 20_000)]
    yield from cases("lasso/gaussian", "quick", jobs.lasso, *lines, wide)
    yield from cases("lasso/bernoulli", "quick", jobs.lasso, *logits, wide)
    yield from cases("lasso/elastic-net", "quick", jobs.elastic_net, *lines, wide)
    yield from cases("lasso/ridge", "quick", jobs.ridge, *lines, wide)
    yield from cases(
        "groups/gaussian", "quick", jobs.group_lasso, *lines, [(200, 1000), (5000, 500), wide[1]]
    )
    for n, M in (2000, 200), (8000, 2000):
        yield from cases("simplex/capped", 2, jobs.on_simplex, *gaussian, [(n, M)], cap=0.025)
        yield from cases("simplex/ridge", 2, jobs.on_simplex, *gaussian, [(n, M)], strength=0.1)
    yield from cases("simplex/tall", 1, jobs.on_simplex, *gaussian, [(200_000, 50)])
    yield from cases("simplex/tiny", 0.1, jobs.on_simplex, *gaussian, [(500, 10), (20, 40)])
    for name, kinds in ("top-3", BOTH), ("two-norms", LOOSE), ("sparse-runs", CLOSE):
        yield from cases(f"sparse/{name}", 20, jobs.written_set, *bernoulli, wide[:1], kinds, name=name)
    for name, kinds in ("top-3", CLOSE), ("two-norms", LOOSE):
        yield from cases(f"sparse/{name}", 100, jobs.written_set, *bernoulli, [(500, 5000)], kinds, name=name)
    larger = {"variation": 2000, "entropy": 2000, "owl": 500, "k-support": 2000, "overlapping": 2000}
    for name in (*larger, "wasserstein"):
        structured = partial(cases, f"structured/{name}", 5, jobs.written_set, *bernoulli, name=name)
        yield from structured([(1000, 200)], LOOSE)
        yield from structured([(200, larger.get(name, 200))], CLOSE)
    for name in "top-3", "entropy", "ordered", "near-equal":
        yield from cases(
            f"own/{name}", 2, jobs.written_set, *bernoulli, [(20_000, 50)], name=name, against="SLSQP"
        )
    for source in gaussian, bernoulli:
        yield from cases(f"many/{source[1]}", 2, jobs.many, *source, [(500, 10)])
        yield from cases(f"many/{source[1]}-capped", 2, jobs.many, *source, [(500, 10)], cap=0.2)
    yield from cases("paths/gaussian", 1, jobs.l1_path, *lines, [(100_000, 100)])
    yield from cases("paths/choice", 4, jobs.l1_path, *lines, [(100_000, 100)], choose=True)
    yield from cases(
        "paths/bernoulli",
        "quick",
        jobs.l1_path,
        *logits,
        [(500, 10), (50_000, 100), (1000, 10_000)],
        share=0.7,
    )
    yield from cases("losses/median", 2, jobs.median, *gaussian, [(100_000, 20)])
    yield from cases("losses/log-score", 2, jobs.log_score, *gaussian, [(100_000, 100)])
    yield from cases("losses/expression", 0.1, jobs.expression_only, *gaussian, [(20_000, 20)])
    yield from cases("rows/bounds", 0.2, jobs.row_bounds, *bernoulli, [(20_000, 20)])

    # The groups below keep to loosely related columns.
    by_hand = {"bernoulli": ["simplex", "l1.5-ball", "top-3", "entropy"], "poisson": ["l1-ball", "ordered"]}
    for family, names in by_hand.items():
        for name in names:
            shapes = [(200, 5), (2000, 20)] + [(20_000, 50)] * (name in ("simplex", "top-3"))
            yield from cases(
                f"cvxpy/{family}-{name}",
                None,
                jobs.written_set,
                predictions,
                family,
                shapes,
                LOOSE,
                name=name,
            )
    tall, only_class = [(1_000_000, 50)], {"spellings": ["class"]}
    for family in "bernoulli", "poisson", "gaussian":
        yield from cases(f"tall/{family}", 2, jobs.glm, predictions, family, tall, LOOSE)
    for family in "bernoulli", "poisson", "gamma":
        yield from cases(
            f"tall/{family}-simplex", 2, jobs.on_simplex, predictions, family, tall, LOOSE, **only_class
        )
    yield from cases("tall/bernoulli", 2, jobs.glm, *bernoulli, [(100_000, 200), (2000, 20)], LOOSE)
    yield from (real("tall", 2, jobs.glm, name) for name in ("Fertility", "rwm5yr", "CPS1988"))
    for name, job, source, M, sizes in [
        ("probabilities", jobs.probabilities, bernoulli, 20, (1000, 300_000)),
        ("multinomial", jobs.multinomial, gaussian, 10, (5000, 500_000)),
        ("log-score", jobs.log_score, gaussian, 10, (1000, 1_000_000)),
        ("non-negative", jobs.non_negative, gaussian, 50, (1000, 300_000)),
        ("ridge", partial(jobs.glm, strength=0.1), bernoulli, 50, (1000, 300_000)),
        ("hinge", jobs.hinge, bernoulli, 20, (500, 10_000)),
    ]:
        yield from cases(f"other/{name}", 2, job, *source, [(n, M) for n in sizes], LOOSE)
    yield Entry("other/import", lambda _: jobs.imports(), None)
    for share in 0.07, 1.4:
        yield from cases(f"wide/radius-{share}", 2, jobs.lasso, *logits, wide[1:], LOOSE, share=share)
    yield from cases("wide/path", 2, jobs.l1_path, *logits, wide[1:], LOOSE, share=1.4)
    yield from cases("wide/poisson", 2, jobs.lasso, features, "poisson", wide[1:], LOOSE)
    yield from cases("wide/bernoulli", 2, jobs.lasso, *logits, [(1000, 1200)], LOOSE, share=1.2)
    yield from cases("wide/bernoulli", 2, jobs.lasso, *logits, [(2000, 50_000)], ["sparse"], share=0.5)
    yield from (real("wide", 2, jobs.lasso, name, radius=r) for name, r in [("pd_speech", 12), ("NCI60", 6)])
    for gamma, radius in (1.4, 2), (2, 0.4), (4, 0.05), (np.inf, 0.007):
        yield from cases(
            f"wide/ball-{gamma}", 2, jobs.ball, *logits, [(200, 3000)], LOOSE, gamma=gamma, radius=radius
        )
    shapes = [(100_000, 50), (1_000_000, 50), (10_000_000, 50)]
    yield from cases("growth/simplex", None, jobs.alone, *bernoulli, shapes, LOOSE, constraint=ca.Simplex())
    for name, constraint in ("simplex", ca.Simplex()), ("l1-ball", ca.Ball(1, 25)):
        yield from cases(
            f"growth/{name}", None, jobs.alone, *logits, [(1000, 200_000)], LOOSE, constraint=constraint
        )


def cell(name, result):
    if result.status == "inaccurate":
        return f"{name} {seconds(result.seconds)}, still {result.excess:+.0e} from our objective"
    if result.status in ("done", "over"):
        return f"{name} {'over ' * (result.status == 'over')}{seconds(result.seconds)}"
    return f"{name}: {result.status}".replace("|", "/")


def verdict(ours, peers, target):
    """The speed-up of our slowest spelling over the fastest peer, and whether that meets the target."""
    ran = [peer for peer in peers if np.isfinite(peer.seconds)]
    if not ran or any(result.status != "done" for result in ours):
        return "", "MISSED" if any(result.status != "done" for result in ours) else ""
    # A peer that never became accurate needs longer than it took. It counts only if no other got there.
    fastest = min(ran, key=lambda peer: (peer.status != "done", peer.seconds))
    times, over = [result.seconds for result in ours], "over " * (fastest.status != "done")
    gains = dict.fromkeys(ratio(fastest.seconds / time) for time in (max(times), min(times)))
    if any(peer.excess < -OUTSIDE for peer in ran):
        return over + " to ".join(gains), "CHECK: a peer is lower"
    if all(peer.status == "inaccurate" for peer in ran):  # We may have left the set.
        return over + " to ".join(gains), "CHECK: no peer gets as low"
    target = (1 if max(times) < QUICK else 2) if target == "quick" else target
    met = "met" if fastest.seconds >= (target or 0) * max(times) else "unknown" if over else "MISSED"
    return over + " to ".join(gains), f"{target}×, {met}" if target else ""


def measure(entry, with_peers, limit, shrink):
    """A row of the table."""
    try:
        job = entry.build(shrink)
    except (RuntimeError, ImportError) as error:
        return [entry.name, f"cannot run: {error}", "", "", "MISSED", ""]
    ours = {name: Local(lambda _, run=run: run()).race(unjudged, limit) for name, run in job.ours.items()}
    done, peers = [result for result in ours.values() if result.status == "done"], {}
    if done:
        values = [job.objective(np.atleast_2d(result.answer)) for result in done]
        best = np.min(values, axis=0)

        def excess(answer):
            """Over the fits, the largest excess, or the deepest shortfall if that is the fault."""
            if np.ndim(best) and len(np.atleast_2d(answer)) != len(best):
                return np.inf
            with np.errstate(all="ignore"):
                errors = np.atleast_1d(job.objective(np.atleast_2d(answer)) - best) / job.unit
                return np.nanmin(errors) if np.nanmin(errors) < -OUTSIDE else np.nanmax(errors)

        for result, value in zip(done, values, strict=True):
            result.excess = np.max(value - best) / job.unit
            result.status = "done" if result.excess <= OUTSIDE else "inaccurate"
        # A peer runs until it is clearly past the target, or clearly behind another peer.
        goal = 2 if entry.target == "quick" else entry.target or np.inf
        patience = min(limit, max(PATIENCE, max(4, 1.2 * goal) * max(result.seconds for result in done)))
        for name, peer in job.peers.items() if with_peers else ():
            peers[name] = peer.race(excess, patience)
            if peers[name].status == "done":
                patience = min(patience, max(PATIENCE, peers[name].seconds))
    memory = {"cvxagg": max((result.megabytes for result in done), default=np.nan)}
    memory |= {name: peer.megabytes for name, peer in peers.items() if name.startswith("cvxpy")}
    return [
        entry.name,
        *("; ".join(cell(*item) for item in results.items()) for results in (ours, peers)),
        *verdict([*ours.values()], [*peers.values()], entry.target),
        "; ".join(f"{name} {size:,.0f}" for name, size in memory.items() if np.isfinite(size)),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--ours", action="store_true", help="run no peers")
    parser.add_argument("--list", action="store_true", help="print the jobs' names")
    parser.add_argument("--limit", type=float, default=20, help="seconds after which any call is stopped")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, to try things out")
    parser.add_argument("--publish", action="store_true", help="replace these jobs' rows in docs/speed.md")
    given = parser.parse_args()
    everything, pattern = list(catalogue()), "|".join(given.names) or "(?!growth)" * given.ours
    if not (entries := [entry for entry in everything if re.match(pattern, entry.name)]):
        parser.error("no job has such a name; see --list")
    if given.list:
        print(*(entry.name for entry in entries), sep="\n")
        return

    # Each contestant's process is a copy of this one, so what is loaded here is not loaded on its clock.
    ca.aggregate(*predictions("bernoulli", 50, 5, "loose"), SETS["top-3"])
    threads = max(pool["num_threads"] for pool in threadpool_info())
    setting = f"{os.cpu_count()} cores, {threads} BLAS and OpenMP threads, one contestant at a time"
    print(f"{setting}\n\n| {' | '.join(HEADER)} |\n|{' --- |' * len(HEADER)}", flush=True)
    rows = {}
    for entry in entries:
        rows[entry.name] = measure(entry, not given.ours, given.limit, given.shrink)
        print(f"| {' | '.join(rows[entry.name])} |", flush=True)
    if (given.publish or not given.names) and not given.ours and given.shrink == 1:
        rows = {row[0]: row for row in published("speed")} | rows
        publish("speed", HEADER, [rows[entry.name] for entry in everything if entry.name in rows])
        publish("speed-setting", ["measured with"], [[setting]])


if __name__ == "__main__":
    main()
