"""Saved models. The folder `saved` keeps a file of each kind and version, which must go on predicting."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cvxagg as ca
from cvxagg.saving.models import VERSION

SAVED = Path(__file__).parent / "saved"
NEW = "x,a,b\n0,2,8\n1,3,3\n"
# The aggregate is the geometric mean of a and b. MixCobra has one row within reach of each new row.
EXPECTED = {"aggregate": [4, 3], "mixcobra": [4, 2]}


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("kind", EXPECTED)
def test_a_file_of_each_version_predicts(run, kind, version):
    Path("new.csv").write_text(NEW)
    output = run("predict --json", str(SAVED / f"{kind}-{version}.json"), "new.csv")
    assert json.loads(output)["prediction"] == pytest.approx(EXPECTED[kind])


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("aggregate", {"version": VERSION + 1}, f"version {VERSION + 1}, but this cvxagg reads"),
        ("aggregate", {"format": "other"}, "not a complete model file"),
        ("aggregate", {"family": "os.system"}, "damaged model file: 'os.system' is missing or unknown"),
        ("aggregate", {"weights": {"a": np.nan}}, "damaged model file: weights has NaN"),
        ("aggregate", {"weights": [0.5, 0.5]}, "damaged"),
        ("aggregate", {"scale": "log"}, "damaged"),
        ("aggregate", {"from_a_later_release": 1}, "from_a_later_release"),
        ("mixcobra", {"y": [1.0]}, "damaged"),
        ("mixcobra", {"machines": {"a": -1, "b": 1}}, "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(run, kind, change, message):
    Path("new.csv").write_text(NEW)
    Path("m.json").write_text(json.dumps(json.loads((SAVED / f"{kind}-1.json").read_text()) | change))
    run("predict m.json new.csv", refused=message)


def test_a_model_that_knows_no_sizes_asks_about_thousands(run):
    Path("new.csv").write_text("a;b\n1.520;1.480\n")
    run("predict", str(SAVED / "aggregate-1.json"), "new.csv", refused="--decimal")


def test_a_file_that_is_no_model_is_refused(run, table):
    run("predict t.csv t.csv", refused="t.csv is not a complete model file")


def test_a_failed_save_leaves_the_earlier_model(run, table, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    run("fit t.csv --target y --save m.json")
    before = Path("m.json").read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    run("fit t.csv --target y --intercept --save m.json", refused="m.json: No space left")
    assert Path("m.json").read_bytes() == before
    assert sorted(os.listdir()) == ["m.json", "t.csv"]


def test_a_read_only_file_is_not_replaced(run, table):
    run("fit t.csv --target y --save m.json")
    for name, line in ("old.json", "fit t.csv --target y --save"), ("old.csv", "predict m.json t.csv --out"):
        Path(name).write_text("precious")
        os.chmod(name, 0o444)
        run(line, name, refused="read-only")
        assert Path(name).read_text() == "precious"


def test_python_and_the_command_line_read_each_others_models(run, table):
    F = table[["a", "b", "c"]]
    fit = ca.aggregate(F, table.y, intercept=True, offset=table.c / 9)
    expected = F @ fit.weights + fit.intercept + table.c / 9
    table.assign(base=table.c / 9).to_csv("t.csv", index=False)
    ca.save(fit, "python.json")
    assert json.loads(run("predict python.json t.csv --offset base --json"))["prediction"] == pytest.approx(
        expected
    )
    run("fit t.csv --target y --intercept --offset base --save shell.json")
    assert ca.load("shell.json").predict(table.iloc[:, ::-1], offset=table.c / 9) == pytest.approx(expected)
    with pytest.raises(ValueError, match="offset"):
        ca.load("python.json").predict(F)


def test_a_model_of_arrays_needs_its_columns_listed(run, table):
    fit = ca.aggregate(table[["b", "a"]].to_numpy(), table.y)
    ca.save(fit, "m.json")
    run("predict m.json t.csv", refused="--columns")
    found = json.loads(run("predict m.json t.csv --columns b,a --json"))["prediction"]
    assert found == pytest.approx(table[["b", "a"]] @ fit.weights)


@pytest.mark.parametrize(
    "family",
    ["poisson", ca.NegativeBinomialLogLink(2.5), ca.Binomial(9), ca.Binomial(np.full(60, 9)), "multinomial"],
)
def test_a_loaded_fit_predicts_as_the_saved_one(tmp_path, family):
    rng = np.random.default_rng(0)
    P = rng.dirichlet([0.5] * 3, (60, 4)).round(1)  # Some entries are exactly 0.
    F = P / P.sum(axis=2, keepdims=True) if family == "multinomial" else P[:, :, 0]
    fit = ca.aggregate(F, rng.integers(0, 3, 60), family, scale="mean")
    ca.save(fit, tmp_path / "m.json")
    assert np.array_equal(ca.load(tmp_path / "m.json").predict(F), fit.predict(F))


@pytest.mark.parametrize("outputs", ["means", "labels", "probabilities"])
def test_a_loaded_mixcobra_predicts_as_the_saved_one(tmp_path, outputs):
    rng = np.random.default_rng(0)
    X, P = rng.normal(size=(40, 2)), rng.dirichlet([1] * 3, (40, 2))
    labels = pd.DataFrame(np.array(["cat", "dog", "eel"])[P.argmax(axis=2)], columns=["f", "g"])
    F = {"means": P[:, :, 0], "labels": labels, "probabilities": P}[outputs]
    y = X[:, 0] if outputs == "means" else labels.f
    rule = ca.mixcobra.combine(X, F, y, alpha=[1, np.inf], beta=2, groups=np.arange(40) // 2)
    ca.save(rule, tmp_path / "m.json")
    loaded = ca.load(tmp_path / "m.json")
    assert np.array_equal(loaded.predict(X + 0.1, F), rule.predict(X + 0.1, F))
    assert loaded.loss == pytest.approx(rule.loss)


def test_what_a_file_cannot_hold_is_refused(tmp_path):
    class Mine(ca.Gaussian):
        pass

    F, y = np.eye(3), np.arange(3.0)
    with pytest.raises(ValueError, match="your own loss"):
        ca.save(ca.aggregate(F, y, Mine()), tmp_path / "m.json")
    with pytest.raises(ValueError, match="only numbers and text"):
        ca.save(
            ca.mixcobra.combine(F, F, y, kernel=lambda d: np.exp(-d), alpha=1, beta=1), tmp_path / "m.json"
        )
    with pytest.raises(ValueError, match=r"end its name in \.json"):
        ca.save(ca.aggregate(F, y), tmp_path / "m.pkl")
    with pytest.raises(TypeError, match="cannot be saved"):
        ca.save(F, tmp_path / "m.json")
    assert not list(tmp_path.iterdir())
