"""Judge runs against the best feasible point from anyone, and the best lower bound that still stands."""

from collections.abc import Sequence
from math import inf

from cvxagg.study.journal import Row

# A point is made feasible by projecting it, at worst to this accuracy. One that undercuts a bound by a
# smaller share of the objective's size may only be that far outside the set.
_ALARM_MARGIN = 1e-8


def reference(rows: Sequence[Row]) -> Row:
    """The columns that all the runs on one problem share: the bracket on its optimum, and any alarm."""
    evidence = [row["evidence"] | {"by": row["contestant"]} for row in rows if row.get("evidence")]
    if not evidence:
        return {}
    best, unit = min(evidence, key=lambda item: item["upper"]), rows[0]["unit"]
    upper, source, expected = best["upper"], best["source"] or best["by"], evidence[-1]["finding"]
    alarm = next((item["alarm"] for item in evidence if item["alarm"]), None)
    if expected == "infeasible" and upper < inf:
        expected, alarm = "optimum", f"it is held to be infeasible, but {source} found a feasible point"
    if expected != "optimum":
        return {"expected": expected, "alarm": alarm, "optimum": inf if expected == "infeasible" else -inf}
    bounds = [(proof, value) for item in evidence for value, proof in item["bounds"]]
    ceiling = upper + _ALARM_MARGIN * max(unit, abs(upper))
    if refuted := [value for _, value in bounds if value > ceiling]:
        alarm = f"{source} reached {upper!r} in the set, which is below cvxagg's bound of {max(refuted)!r}"
    proof, lower = max((bound for bound in bounds if bound[1] <= ceiling), default=(False, None))
    return {
        "expected": expected,
        "optimum": None if upper == inf else upper if lower is None else max(upper, lower),
        "found_by": None if upper == inf else source,
        "bound": lower,
        "proof": proof,
        "alarm": alarm,
    }


def judged(row: Row, shared: Row) -> Row:
    """A run with its verdict."""
    if row["outcome"] == "bad problem":
        return row
    row = row | dict.fromkeys(["found_by", "bound", "proof", "gap", "error", "detected"]) | shared
    if row["expected"] != "optimum":
        if row["outcome"] != "unsupported":
            row["detected"] = row["expected"] in (row["status"] or "")
    elif row["objective"] is not None:
        row["error"] = error_of(row, row["objective"], row["violation"])
        row["gap"] = None if row["bound"] is None else max(row["objective"] - row["bound"], 0.0)
    return row


def error_of(row: Row, objective: float, violation: float) -> float:
    """Weights just outside the set can beat the optimum. That is an error too, though it is no gap."""
    return inf if row["optimum"] is None else max(abs(objective - row["optimum"]) / row["unit"], violation)
