"""Numbers that are not predictions are left out or put to the user, and odd predictions stay."""

import json

import numpy as np
import pandas as pd
import pytest

rng = np.random.default_rng(0)
TRUTH = rng.normal(100, 30, 120)
Y = TRUTH + rng.normal(0, 15, 120)
A, B = TRUTH + rng.normal(0, 10, (2, 120))
WIDTH = rng.uniform(20, 40, 120)
BASE = pd.DataFrame({"y": Y, "a": A, "b": B})
SHARE = (Y - B) @ (A - B) / ((A - B) @ (A - B))  # Least squares on the segment between a and b.


@pytest.fixture
def fit(run):
    def fit(frame, options="", refused=None):
        frame.round(2).to_csv("t.csv", index=False)
        output = run(f"fit t.csv --target y --json --cv 0 {options}", refused=refused)
        return output and json.loads(output)

    return fit


@pytest.mark.parametrize(
    "extra",
    [
        {"u": Y - A, "v": Y - B},
        {"u": A - Y},
        {"u": abs(Y - A), "v": (Y - B) ** 2, "w": 100 * abs(Y - A) / Y},
        {"u": A - WIDTH, "v": A + WIDTH},
        {"a_lo": A * 0.8, "a_hi": A * 1.5, "b_q05": B * 0.6, "b_q95": B * 1.9},
        {"a_upper": A + WIDTH},
        {"day_of_month": np.resize(np.arange(1, 31), 120), "fiscal_year": np.repeat([2020, 2021], 60)},
    ],
)
def test_errors_bounds_and_dates_are_left_out(fit, extra):
    result = fit(BASE.assign(**extra))
    assert result["weights"] == pytest.approx({"a": SHARE, "b": 1 - SHARE}, abs=1e-3)
    assert set(result["left_out"]) == set(extra)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"u": rng.normal(40, 10, 120)}, "'u' is far from the target"),
        ({"u": 1.0 * (np.arange(120) > 110)}, "'u' is far from the target"),
        ({"u": TRUTH * 50}, "'u' is far from the target"),
        ({"u": A - WIDTH, "v": A + 2 * WIDTH[::-1]}, "'u' is always below 'v'"),
        ({"u": Y}, "copy of the target"),
    ],
)
def test_a_doubt_is_put_to_the_user(fit, extra, message):
    fit(BASE.assign(**extra), refused=message)
    assert fit(BASE.assign(**extra), "--columns a,b")["weights"]["a"] == pytest.approx(SHARE, abs=1e-3)


def test_a_weak_prediction_and_its_residual_are_told_apart_only_by_name(fit):
    weak = pd.DataFrame({"y": Y - 100, "a": 0.4 * (A - 100)})
    fit(weak.assign(u=weak.y - weak.a), refused="add up to the target")
    assert list(fit(weak.assign(resid=weak.y - weak.a))["weights"]) == ["a"]


@pytest.mark.parametrize(
    "extra",
    [
        {"next_day_forecast": (TRUTH + rng.normal(0, 5, 120)).round()},
        {"index_model": TRUTH.round(), "year_ahead": (TRUTH + rng.normal(0, 20, 120)).round()},
        {"biased": TRUTH + 70},
        {"max_depth_3": TRUTH + rng.normal(0, 10, 120), "pessimist": TRUTH - 70},
        {"baseline": np.full(120, 99.5)},
        {"noisy": TRUTH + rng.normal(0, 100, 120)},
        {"shrunk": 100 + 0.1 * (TRUTH - 100)},
        {"low_rank": TRUTH + rng.normal(0, 10, 120), "average": (A + B) / 2},
    ],
)
def test_odd_predictions_are_used(fit, extra):
    assert list(fit(BASE.assign(**extra))["weights"]) == ["a", "b", *extra]


def test_features_are_used_where_the_weights_can_rescale_them(fit):
    result = fit(BASE.assign(u=TRUTH * 50), "--set unconstrained --intercept")
    assert result["weights"]["u"] > 0
    assert "'u'" in result["notes"][-1]


def test_log_odds_and_probabilities_are_judged_as_such(fit):
    logits = pd.DataFrame({"a": (A - 140) / 10, "b": (B - 140) / 10})
    for columns, scale in (logits, "link"), (1 / (1 + np.exp(-logits)), "mean"):
        frame = columns.assign(y=1 * (Y > 140))
        assert list(fit(frame, f"--family bernoulli --scale {scale}")["weights"]) == ["a", "b"]
    fit(frame.assign(age=WIDTH), "--family bernoulli --scale mean", refused="'age'")


@pytest.mark.parametrize(("position", "line"), [(0, 2), (40, 42), (120, 122)])
def test_a_row_of_totals_needs_no_label(fit, position, line):
    totals = BASE[: position or None].sum().to_frame().T
    fit(
        pd.concat([BASE[:position], totals, BASE[position:]]),
        refused=f"line {line}: its numbers are the totals",
    )


def test_labels_that_add_up_by_chance_are_no_total(fit):
    y = np.array([0, 1, 0, 1, 1, 0, 1, 0, 0, 1])
    assert fit(pd.DataFrame({"y": y, "a": [*y[:-1], 0], "b": [*y[:-2], 1, 1]}))["rows"] == 10


def test_a_long_table_under_other_names_is_not_blended_as_one_column(fit):
    long = BASE.reset_index(names="id").melt(["id", "y"], var_name="method", value_name="guess")
    fit(long, refused="--model 'method'")
    assert fit(long, "--model method")["weights"]["a"] == pytest.approx(SHARE, abs=1e-3)
