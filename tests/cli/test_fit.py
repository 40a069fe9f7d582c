"""`cvxagg fit` and `cvxagg predict`, against SciPy and statsmodels."""

import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import optimize, special


def weights(output):
    return json.loads(output)["weights"]


def predictions(output):
    return pd.read_csv(io.StringIO(output))["prediction"].to_numpy()


def test_the_default_is_least_squares_over_the_simplex(run, table):
    F = np.vstack([table[["a", "b", "c"]], np.full(3, 1e5)])  # A heavy last row makes the weights sum to 1.
    expected = dict(zip("abc", optimize.nnls(F, np.append(table.y, 1e5))[0], strict=True))
    assert weights(run("fit t.csv --target y --json")) == pytest.approx(expected, abs=1e-6)
    table.assign(city="Graz").to_csv("saved.csv", sep=";", decimal=",", encoding="utf-8-sig")
    result = json.loads(run("fit saved.csv --target Y --json"))
    assert result["weights"] == pytest.approx(expected, abs=1e-6)
    assert result["left_out"] == {"column 1": "no name", "city": "text"}
    shown = run("fit saved.csv --target y --plot weights.png")
    assert f"{expected['a']:.4f}"[:-1] in shown
    assert "Left out: 'column 1' (no name), 'city' (text)" in shown
    assert Path("weights.png").read_bytes().startswith(b"\x89PNG")


def test_columns_are_chosen_or_ignored(run, table):
    assert list(weights(run("fit t.csv --target y --json --columns C,a"))) == ["c", "a"]
    assert list(weights(run("fit t.csv --target y --json --ignore a"))) == ["b", "c"]
    table.add_prefix("m_").assign(other=table.a * 1e3).to_csv("t.csv", index=False)
    assert list(weights(run("fit t.csv --target m_y --json --columns M_* --ignore ?_b"))) == ["m_a", "m_c"]
    run("fit t.csv --target m_y --columns p_*", refused="no column 'p_*'")


def test_an_id_that_repeats_is_not_used_silently(run, table):
    table.assign(shop=np.resize([-1, 0, 1], 80), **{"^a*$": table.y.round()}).to_csv("t.csv", index=False)
    assert "hardly follow the target: 'shop'." in run("fit t.csv --target y")
    table.assign(shop=np.resize([11, 12, 13], 80)).to_csv("t.csv", index=False)
    run("fit t.csv --target y", refused="'shop' is far from the target")


def test_a_weighted_poisson_fit_with_an_offset_saves_and_predicts_by_name(run, table):
    frame = table.assign(w=np.resize([1, 2], 80), log_time=np.linspace(0, 1, 80))
    frame["y"] = np.random.default_rng(1).poisson(np.exp(table.y + frame.log_time))
    frame.to_csv("counts.tsv", sep="\t", index=False)
    X = sm.add_constant(frame[["a", "b", "c"]])
    peer = sm.GLM(frame.y, X, sm.families.Poisson(), offset=frame.log_time, freq_weights=frame.w).fit()
    options = "--family poisson --set unconstrained --intercept --weight w --offset log_time"
    result = json.loads(run(f"fit counts.tsv --target y {options} --json --save m.json"))
    assert {"const": result["intercept"], **result["weights"]} == pytest.approx(dict(peer.params), abs=1e-6)
    frame.drop(columns="y").iloc[:, ::-1].rename(columns=str.upper).to_csv("new.csv")
    assert predictions(run("predict m.json new.csv")) == pytest.approx(peer.fittedvalues, rel=1e-5)
    run("predict m.json t.csv", refused="no column 'log_time'")


def test_probabilities_need_their_scale_and_binomial_rows_their_trials(run, table):
    frame = special.expit(table[["a", "b"]]).assign(n=np.resize([3, 10], 80))
    frame["y"] = np.random.default_rng(2).binomial(frame.n, special.expit(table.y))
    frame.to_csv("p.csv", index=False)
    peer = sm.GLM(
        np.column_stack([frame.y, frame.n - frame.y]), table[["a", "b"]], sm.families.Binomial()
    ).fit()
    line = "fit p.csv --target y --family binomial --trials n"
    run(line, refused="--scale mean")
    assert weights(run(f"{line} --scale mean --set unconstrained --json --save m.json")) == pytest.approx(
        dict(peer.params)
    )
    assert predictions(run("predict m.json p.csv")) == pytest.approx(peer.fittedvalues)


def test_densities_are_stacked_without_a_target(run):
    Path("lpd.csv").write_text("narrow,wide\n" + "-0.5,-2000\n" * 3 + "-3000,-1.5\n")
    assert weights(run("fit lpd.csv --family log_score --json")) == pytest.approx(
        {"narrow": 0.75, "wide": 0.25}
    )


def test_a_familys_first_field_needs_no_name(run, table):
    run("fit t.csv --target y --family gaussian:2.5 --save m.json")
    assert json.loads(Path("m.json").read_text())["parameters"] == {"variance": 2.5}


def test_named_sets_take_parameters_and_intersect(run, table):
    bounded = optimize.lsq_linear(table[["a", "b", "c"]], table.y, ([0, 0, 0.1], 0.4), tol=1e-14).x
    found = weights(
        run("fit t.csv --target y --json --set box:lower=[0,0,0.1] --set Ball:gamma=inf,radius=0.4")
    )
    assert list(found.values()) == pytest.approx(bounded, abs=1e-6)


def test_a_set_of_ones_own_fits_and_its_model_needs_no_file(run, table):
    Path("mine.py").write_text(
        "import cvxagg as ca\nprint('loaded')\nsmall = ca.Box(0, 0.1)\n"
        "def constraint(w, names):\n    return [w[names.index('b')] == 0]\n"
    )
    assert weights(run("fit t.csv --target y --json --set mine.py:small"))["a"] == pytest.approx(0.1)
    run("fit t.csv --target y --set mine.py --save mine.py", refused="would overwrite mine.py")
    run("fit t.csv --target y --set mine.py --save m.json")
    os.remove("mine.py")
    expected = sm.OLS(table.y, table[["a", "c"]]).fit().fittedvalues
    assert predictions(run("predict m.json t.csv")) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--target"),
        ("--target y --scale log", "'log' is not one of 'link', 'mean'"),
        ("--target z", "no column 'z'"),
        ("--target y --columns a,y", "'y' cannot be a prediction"),
        ("--target y --weight a", "more: sample_weight is negative"),
        ("--target y --family poisson", "t.csv, line 2 and 79 more: Poisson takes counts"),
        ("--target y --family normal", "--family must be one of gaussian"),
        ("--target y --family negative_binomial", "--family negative_binomial:r=…"),
        ("--target y --set ball:size=1", "--set ball:gamma=…,radius=…"),
        ("--target y --set simplex --set box:upper=0.1", "no weights satisfy"),
        ("--target y --set absent.py", "absent.py, which does not exist"),
        ("--target y --set broken.py", "broken.py, line 2: NameError"),
        ("--target y --set broken.py:other", "must define 'other'"),
        ("--target y --save t.csv", "would overwrite t.csv"),
        ("--target y --save link.csv", "would overwrite t.csv"),
        ("--target y --save p.png --plot p.png", "would overwrite p.png"),
        ("--target y --save m.xlsx", "saved as JSON"),
        ("--target y --save nowhere/m.json", "no folder nowhere"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(run, table, options, message):
    Path("broken.py").write_text("def constraint(w):\n    return [cp.sum(w) == 1]\n")
    os.link("t.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run(f"fit t.csv {options}", refused=message)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_predictions_go_to_any_format_but_never_over_an_input(run, table):
    run("fit t.csv --target y --save m.json")
    expected = json.loads(run("predict m.json t.csv --json"))["prediction"]
    run("predict m.json t.csv --out p.tsv --keep a")
    assert pd.read_csv("p.tsv", sep="\t").to_numpy() == pytest.approx(np.column_stack([table.a, expected]))
    run("predict m.json t.csv --out p.parquet --keep a,b,c")
    assert predictions(run("predict m.json p.parquet")) == pytest.approx(expected)
    run("predict m.json t.csv --out p.xlsx")
    assert pl.read_excel("p.xlsx")["prediction"].to_list() == pytest.approx(expected)
    run("predict m.json t.csv --out p.json")
    assert json.loads(Path("p.json").read_text()) == {"prediction": expected}
    run("predict m.json t.csv --out p.docx", refused="must end in one of")
    for name in ("t.csv", "m.json"):
        run(f"predict m.json t.csv --out {name}", refused="would overwrite")


def test_users_text_stays_text(run):
    Path("odd.csv").write_text("=cmd(),[red]a\x1b[2J,b,y\n@SUM(A1),1.5,2.5,1\n007,0.5,1.5,2\n-4,2.5,0.5,3\n")
    shown = run("fit odd.csv --target y --ignore =cmd() --save m.json")
    assert r"[red]a\x1b[2J" in shown
    kept = [line.split(",")[0] for line in run("predict m.json odd.csv --keep =cmd()").splitlines()]
    assert kept == ["'=cmd()", "'@SUM(A1)", "007", "-4"]
    run("predict m.json odd.csv --keep =cmd() --out p.xlsx")
    assert pl.read_excel("p.xlsx")["=cmd()"].to_list() == ["@SUM(A1)", "007", "-4"]
    assert b"<f>" not in zipfile.ZipFile("p.xlsx").read("xl/worksheets/sheet1.xml")


def test_kept_columns_keep_their_types(run, table):
    run("fit t.csv --target y --save m.json")
    extra = {
        "id": [101, 2**60],
        "flag": [True, False],
        "day": pd.to_datetime(["2024-01-31"] * 2),
        "code": ["07", "8"],
    }
    frame = table[:2].assign(**extra, month=pd.period_range("2024-01", periods=2, freq="M"))
    frame.to_parquet("new.parquet")
    run("predict m.json new.parquet --keep * --out p.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("p.parquet")[list(extra)], frame[list(extra)])
    assert run("predict m.json new.parquet --keep id,code").splitlines()[1].startswith("101,07,")
    run("predict m.json new.parquet --keep month --json", refused="only a .parquet file")
    frame.to_csv("new.csv")
    kept = json.loads(run("predict m.json new.csv --keep id,code --json"))
    assert (kept["id"], kept["code"]) == (extra["id"], extra["code"])


@pytest.mark.parametrize("separator", ";,\t")
def test_thousands_are_never_read_as_fractions_against_the_saved_model(run, table, separator):
    (table * 100 + 1500).to_csv("large.csv", index=False)
    run("fit large.csv --target y --columns a,b --save large.json")
    run("fit t.csv --target y --columns a,b --save small.json")
    Path("new.csv").write_text("a,b\n1.520,1.520\n1.610,1.610\n".replace(",", separator))
    run("predict large.json new.csv", refused="1.520 could be a fraction or thousands")
    assert predictions(run("predict large.json new.csv --decimal ,")) == pytest.approx([1520, 1610])
    assert predictions(run("predict small.json new.csv")) == pytest.approx([1.52, 1.61])


def test_shares_can_be_a_target(run, table):
    frame = special.expit(table[["a", "b", "y"]]).round(3)
    frame.to_csv("p.csv", index=False)
    peer = sm.GLM(frame.y, special.logit(frame[["a", "b"]]), sm.families.Binomial()).fit()
    found = weights(run("fit p.csv --target y --family bernoulli --scale mean --set unconstrained --json"))
    assert found == pytest.approx(dict(peer.params), abs=1e-5)


def test_the_report_scores_rows_that_did_not_choose_the_weights(run, table):
    result = json.loads(run("fit t.csv --target y --json"))
    assert result["proof"] is True
    assert result["report"]["loss"]["a"] == pytest.approx(np.mean((table.a - table.y) ** 2))
    assert result["report"]["loss"]["aggregate"] > 2 * result["objective"]
    assert result["report"]["verdict"] in run("fit t.csv --target y")
    assert json.loads(run("fit t.csv --target y --json --cv 0"))["report"] is None
    table[:50].to_csv("train.csv")
    table[50:].iloc[:, ::-1].to_parquet("test.parquet")
    result = json.loads(run("fit train.csv --target y --test test.parquet --json"))
    errors = table[50:][["a", "b", "c"]] @ pd.Series(result["weights"]) - table.y[50:]
    assert result["report"]["loss"]["aggregate"] == pytest.approx(np.mean(errors**2))
    ordered = json.loads(run("fit t.csv --target y --json --cv 3 --ordered"))["report"]
    assert ordered["loss"]["a"] == pytest.approx(np.mean((table.a - table.y)[20:] ** 2))


def test_a_cp1252_console_shows_everything_and_a_pipe_is_read(run, table):
    script = (
        "import cvxagg as ca; from cvxagg.cli import main; from cvxagg.tables import Table\n"
        "fit = ca.aggregate([[1, 0], [0, 1]], [1, 2]); print(fit, fit.summary())\n"
        "print(Table('\\u03b8 \\u2264 1', ['\\u68ee'], [[1]]))\n"
        "main(['fit', '-', '--target', 'y'])"
    )
    piped = table.rename(columns={"a": "λ-forêt"}).to_csv().encode()
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run([sys.executable, "-c", script], input=piped, env=environment, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert all(text in result.stdout.decode("cp1252") for text in ("theta <= 1", r"\u68ee", "-forêt"))


def test_help_loads_no_numerical_library():
    script = (
        "import sys; from cvxagg.cli import main\n"
        "for name in 'fit', 'predict', 'mixcobra': main([name, '--help'], standalone_mode=False)\n"
        "sys.exit(', '.join({'numpy', 'polars', 'cvxpy', 'rich'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
