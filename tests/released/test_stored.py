"""What a released version stored opens whole, and predicts as it did. `write.py` wrote the files."""

import csv
import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import cvxagg as ca
from tests.released import write

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))
EXPECTED = {
    folder / name: entry
    for folder in FOLDERS
    for name, entry in json.loads((folder / "expected.json").read_text("utf-8")).items()
}


def each(pattern):
    paths = [path for path in EXPECTED if path.match(pattern)]
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.stem}")


def load(path):
    return pickle.loads(path.read_bytes())


def assert_same(found, expected):
    assert found.keys() >= expected.keys()
    for name, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(found[name], value, rtol=1e-9, atol=1e-12, err_msg=name)
        else:
            assert found[name] == value, name


@each("*.pickle")
def test_a_pickle_opens_whole_and_predicts_as_it_did(path):
    expected, opened = EXPECTED[path], load(path)
    for stored in opened, pickle.loads(pickle.dumps(opened)):
        assert type(stored).__name__ == expected["class"]
        held = {name: write.attribute(stored, name) for name in expected["attributes"]}
        assert_same(held, expected["attributes"])
        assert_same(write.predictions(stored, expected["arguments"]), expected["predictions"])
        described = stored.fit_ if path.match("stack-*") or path.match("likelihood-*") else stored
        assert repr(stored) and str(described.summary()).count("\n") > 1


@each("fit-*.pickle")
def test_a_fit_keeps_its_set_and_its_history(path):
    fit = load(path)
    assert all(event.kind and repr(event) for event in fit.history)
    if path.stem not in ("fit-own-set", "fit-poisson"):  # A user's code, a set or a penalty, is left out.
        assert ca.workbench.contains(fit.constraint, fit.weights)


@each("stack-*.pickle")
def test_a_stack_keeps_its_held_out_predictions(path):
    stack = load(path)
    assert np.isfinite(stack.report()["aggregate"])
    assert stack.with_constraint(ca.Box(0.25, 0.25)).weights_ == pytest.approx(0.25)


@each("*.json")
def test_a_saved_model_predicts_as_it_did(path):
    output = write.command("predict", str(path), str(path.with_name("new.csv")), "--json")
    assert_same(json.loads(output), EXPECTED[path])


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_study_goes_on_in_its_folder_and_loses_no_run(folder, tmp_path):
    def runs():
        with closing(sqlite3.connect(copy / "runs.sqlite")) as database:
            return {key: json.loads(row) for key, row in database.execute("SELECT key, row FROM runs")}

    def table():
        return list(csv.DictReader((copy / "results.csv").read_text("utf-8-sig").splitlines()))

    copy = shutil.copytree(folder / "study", tmp_path / "study")
    old_runs, old_table = runs(), table()
    study = write.study(copy)
    assert len(old_runs) == 2 and runs().items() >= old_runs.items()
    assert table()[0].keys() >= old_table[0].keys()
    assert [row["optimum"] for row in study.rows] == pytest.approx(
        [float(row["optimum"]) for row in old_table]
    )
    assert "CLARABEL" in str(ca.study.Study(list(old_runs.values())).summary())
