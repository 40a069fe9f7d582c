"""Quantiles, groups and online weights from the command line, against the library."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import cvxagg as ca

LEVELS, SHIFTS, MODELS = [0.1, 0.5, 0.9], [-0.5, 0, 0.5], ["a", "b", "c"]


@pytest.fixture
def dated(table):
    table.insert(0, "date", pd.date_range("2024-01-01", periods=80).strftime("%Y-%m-%d"))
    table.to_csv("t.csv", index=False)
    return table


@pytest.fixture
def hub(dated):
    """A long table of quantiles in hub.csv, with the responses in truth.csv. It gives them as an array."""
    parts = [
        pd.DataFrame({"model_id": m, "date": dated.date, "output_type_id": level, "value": dated[m] + shift})
        for m in MODELS
        for level, shift in zip(LEVELS, SHIFTS, strict=True)
    ]
    pd.concat(parts).to_csv("hub.csv", index=False)
    dated[["date", "y"]].to_csv("truth.csv", index=False)
    return dated[MODELS].to_numpy()[..., None] + SHIFTS


def printed(text):
    return pd.read_csv(io.StringIO(text))


def test_quantiles_of_a_hub(run, dated, hub):
    found = json.loads(
        run("fit hub.csv truth.csv --target y --family quantile:0.1,0.5,0.9 --save m.json --json")
    )
    fit = ca.aggregate(hub, dated.y, ca.Quantile(LEVELS))
    assert np.array([found["weights"][m] for m in MODELS]) == pytest.approx(fit.weights, abs=1e-6)
    assert found["report"]["coverage"] == pytest.approx(fit.report().coverage)
    assert printed(run("predict m.json hub.csv")).filter(like="quantile").values == pytest.approx(
        fit.predict(hub)
    )
    run("online hub.csv truth.csv --target y --family quantile:[0.1,0.5,0.9] --out o.csv --plot w.png")
    expected = ca.online(hub, dated.y, ca.Quantile(LEVELS)).predictions
    assert pd.read_csv("o.csv").filter(like="quantile").values == pytest.approx(expected)


def test_quantiles_from_point_forecasts(run, table):
    assert "coverage" in run(
        "fit t.csv --target y --family quantile:0.1,0.9 --intercept --test t.csv --save m.json"
    )
    fit = ca.aggregate(table[MODELS], table.y, ca.Quantile([0.1, 0.9]), intercept=True)
    ca.save(fit, "own.json")
    for name in "m.json", "own.json":
        assert printed(run(f"predict {name} t.csv")).values == pytest.approx(fit.predict(table))


def test_weights_by_group(run, table):
    table["shop"] = np.where(np.arange(80) % 2, "north", "south")
    table.loc[table.shop == "north", ["a", "c"]] = table.loc[table.shop == "north", ["c", "a"]].values
    table.to_csv("t.csv", index=False)
    found = json.loads(run("fit t.csv --target y --by shop --ordered --save m.json --json"))
    assert found["groups"]["north"]["weights"]["c"] > 0.4 and found["groups"]["south"]["weights"]["a"] > 0.4
    expected = [
        table.loc[i, MODELS] @ pd.Series(found["groups"][table.shop[i]]["weights"]) for i in range(80)
    ]
    assert printed(run("predict m.json t.csv")).prediction.values == pytest.approx(expected)
    assert "credibility" in run("fit t.csv --target y --by shop --plot w.png")


def test_online_sorts_by_date_and_predicts_rows_without_a_target(run, dated):
    dated.loc[[20, 78, 79], "y"] = dated.loc[30, "a"] = np.nan
    dated[::-1].to_csv("t.csv", index=False)
    assert "best fixed" in run("online t.csv --target y --delay 2 --halflife 20 --out o.csv")
    written = pd.read_csv("o.csv")
    assert written.date.tolist() == dated.date.tolist()
    assert written.prediction.values == pytest.approx(
        ca.online(dated[MODELS], dated.y, delay=2, halflife=20).predictions
    )


def test_a_run_resumes_on_a_file_that_has_grown(run, dated):
    dated[:50].assign(y=dated.y[:48]).to_csv("early.csv", index=False)
    run("online early.csv --target y --save run.json")
    found = json.loads(run("online t.csv --resume run.json --save run.json --out o.csv --json"))
    whole = ca.online(dated[MODELS], dated.y)
    assert pd.read_csv("o.csv").prediction.values == pytest.approx(whole.predictions[48:])
    assert found["rows"] == 80 and found["report"]["loss"]["aggregate"] == pytest.approx(
        whole.report()["aggregate"]
    )
    assert printed(run("predict run.json t.csv")).prediction.values == pytest.approx(whole.predict(dated))
    run("online t.csv --resume run.json", refused="no row later")
    run("online t.csv --resume run.json --delay 3", refused="leave out --delay")


def test_rows_of_one_date_never_see_each_other(run, dated):
    dated["date"] = dated.date[np.arange(80) // 4].values
    predictions = []
    for change in 0, 3:
        dated.assign(y=dated.y + change * (dated.index == 40)).to_csv("t.csv", index=False)
        run("online t.csv --target y --out o.csv")
        predictions.append(pd.read_csv("o.csv").prediction)
    assert np.flatnonzero(predictions[0] != predictions[1])[0] == 44


def test_the_linear_pool(run, table):
    P, y = 1 / (1 + np.exp(-table[MODELS])), 1 * (table.y > 0)
    P.assign(y=y).to_csv("t.csv", index=False)
    assert "Actual over expected" in run(
        "fit t.csv --target y --family bernoulli --pool linear --save m.json"
    )
    weights = ca.aggregate(P, y, "bernoulli", pool="linear").weights
    assert printed(run("predict m.json t.csv")).prediction.values == pytest.approx(P.values @ weights)
