"""A file as people save it reads as the clean one does, or is refused with the cause and the place."""

import bz2
import datetime
import gzip
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from cvxagg.cli.options import Reading, Roles
from cvxagg.cli.table.problem import read_problem

ROLES = Roles("y", None, ["simplex"], (), (), None, None, None, None, None, (), None)
F = np.array([[1250.5, -0.25], [3.0, 0.5], [-2000.0, 0.125], [7.75, 1.0]])
Y = np.array([1.5, 2.0, -3.25, 4.0])
CLEAN = "a,b,y\n1250.5,-0.25,1.5\n3,0.5,2\n-2000,0.125,-3.25\n7.75,1,4\n"
LINES = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def beside(name, cells):
    return "".join(f"{first},{line}\n" for first, line in zip([name, *cells], LINES, strict=True))


@pytest.fixture
def read(tmp_path):
    def read(content, named=(), positive=None, **options):
        path = tmp_path / "table [1].csv"
        if callable(content):
            content(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        problem = read_problem([path], replace(ROLES, columns=named, positive=positive), Reading(**options))
        return problem.rows.F, problem.rows.y, problem.left_out

    return read


def workbook(**sheets):
    def write(path):
        with xlsxwriter.Workbook(path) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for position, row in enumerate(rows):
                    sheet.write_row(position, 1, row)

    return write


GRID = [["a", "b", "y"], *np.column_stack([F, Y]).tolist()]
SAME = {
    "csv.writer on Windows": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("2\n", "2\r\n"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2 of utf-16": bz2.compress(CLEAN.encode("utf-16")),
    "workbook": workbook(data=GRID),
    "workbook with notes and a title": workbook(
        notes=[["y"]], data=[[], ["Title"], [], *GRID[:3], [], *GRID[3:]]
    ),
    "workbook of text": workbook(data=[line.split(";") for line in GERMAN.split()]),
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas between tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.split()),
    "grouped by points": GERMAN.replace("1250", "1.250").replace("2000", "2.000"),
    "grouped by spaces": GERMAN.replace("1250", "1\u202f250"),
    "grouped by commas": CLEAN.replace("1250.5", '"1,250.5"').replace("-2000", '"-2,000"'),
    "currency and per cent": CLEAN.replace("-2000", "-$2000").replace("0.125", "12.5%"),
    "typographic minus": CLEAN.replace("-", "−"),
    "title": "Forecasts of y, 2024\n\n" + CLEAN,
    "title padded by a spreadsheet": "Forecasts;;\n;;\n" + GERMAN,
    "details that name the target": "Target,y\nRows,4\n\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n3,", "\n\n,,\n  \n3,").replace("y\n", "y\n\n") + ",,\n\n",
    "target in capitals": CLEAN.replace("y", " Y "),
    "spaces": CLEAN.replace(",", " , "),
    "separator after every line": CLEAN.replace("\n", ",\n"),
    "separator after every row": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",",
    "separator after one row": CLEAN.replace(",2\n", ",2,,\n"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, content):
    table, y, left_out = read(content)
    assert table.columns == ["a", "b"]
    assert np.array_equal(table.to_numpy(), F)
    assert np.array_equal(y, Y)
    assert left_out == {}


@pytest.mark.parametrize(
    ("content", "left_out"),
    [
        (beside("", "0123"), {"column 1": "no name"}),
        (beside('""', ['"1"', '"2"', '"3"', '"4"']), {"column 1": "no name"}),
        (beside("", "1234").removeprefix(","), {"column 1": "no name"}),
        (beside("Unnamed: 0", "0357"), {"Unnamed: 0": "an id"}),
        (beside("customerID", ["17", "A9", "17", "4"]), {"customerID": "an id"}),
        (beside("X", "1234"), {"X": "row numbers"}),
        (beside("when", ["2024-01-31"] * 4), {"when": "dates"}),
        (beside("when", ["31.01.2024"] * 4), {"when": "dates"}),
        (beside("when", ["20240131", "20240131", "20231201", "20240229"]), {"when": "dates"}),
        (beside("Date", ["45000.5"] * 4), {"Date": "dates"}),
        (beside("year", ["2020", "2020", "2021", "2021"]), {"year": "dates"}),
        (beside("smoker", "ynyn"), {"smoker": "text"}),
        (beside("part", ['5" pipe', "nut", '"bolt,\nlong"', ""]), {"part": "text"}),
        (beside("spare", [""] * 4), {"spare": "empty"}),
    ],
)
def test_ids_dates_and_text_are_left_out_by_name(read, content, left_out):
    table, y, found = read(content)
    assert np.array_equal(table.to_numpy(), F)
    assert np.array_equal(y, Y)
    assert found == left_out


def test_a_column_that_is_named_is_used_whatever_it_looks_like(read):
    table, _, _ = read(beside("year", "1234"), named=["B, YEAR"])
    assert table.to_dict(as_series=False) == {"b": F[:, 1].tolist(), "year": [1, 2, 3, 4]}


def test_a_few_whole_numbers_typed_by_hand_are_predictions(read):
    assert read("a,b,y\n1,3,3\n2,1,1\n3,2,2\n")[0].columns == ["a", "b"]


def test_rounded_predictions_are_used_but_an_unlabelled_id_is_refused(read):
    rng = np.random.default_rng(0)
    y = rng.normal(3e5, 1e5, 40)
    frame = pd.DataFrame({"rounded": np.round(y + rng.normal(0, 1e4, 40)), "y": y})
    assert read(frame.to_csv(index=False))[0].columns == ["rounded"]
    for ids in (rng.choice(10**6, 40, replace=False), y.argsort().argsort() + 1):
        with pytest.raises(ValueError, match=r"'customer' has a different whole number.*--ignore"):
            read(frame.assign(customer=ids).to_csv(index=False))


REFUSED = [
    (CLEAN.replace("0.125", ""), r"line 4, column 'b': the cell is empty"),
    ("Title\n\n" + CLEAN.replace("\n3,", "\n\nn/a,"), r"line 6, column 'a': 'n/a' is not a finite number"),
    (beside("note", ['"two\nlines"', "x", "x", "x"]).replace(",4\n", ",#DIV/0!\n"), r"line 6, column 'y'"),
    (CLEAN.replace("0.5,2", "NaN,2"), r"line 3, column 'b': 'nan' is not a finite"),
    (CLEAN.replace("0.5,2", "inf,2"), r"line 3, column 'b': 'inf' is not a finite"),
    (CLEAN.replace("0.5,2", "0.5"), r"line 3, column 'y': the cell is empty"),
    (CLEAN.replace("0.5,2", "0,5,2"), r"line 3: 4 cells under a header of 3"),
    (GERMAN.replace("7,75", "7.75"), r"line 5, column 'a'.*decimal mark"),
    (beside("loss", ["(1.5)", "(2)", "(3)", "(4)"]), r"line 2, column 'loss'"),
    ('a,y\n"1,234",1\n"2,345",2\n', r"line 2, column 'a'.*--decimal"),
    ("a\tb\ty\n1.065\t980\t870\n", r"1.065 could be a fraction or thousands"),
    ("a;y\n1,065;980\n870;1,029\n", r"1,065 could be a fraction or thousands"),
    ("a;y\n1.234;1\n987;2\n", r"1.234 could be a fraction or thousands"),
    (CLEAN.replace("y\n", "y\nkg,kg,kg\n"), r"line 2, column 'y': 'kg'"),
    (beside("shop", ["a", "b", "c", "Total"]), r"line 5: 'Total' marks a summary"),
    (beside("note", ["x", '"open', "x", "x"]), r"line 3: a quotation mark"),
    (CLEAN.replace("b", "a"), r"2 columns named 'a'"),
    (CLEAN.replace("y", "z"), r"no column 'y': its header seems to be 'a', 'b', 'z'"),
    ("name,y\nx,1\nz,2\n", r"no column of predictions. Left out: 'name' \(text\)"),
    ("a,y\n.1,spam\n.2,ham\n", r"'ham', 'spam': name the one that counts as 1 with --positive"),
    (LINES[0], r"no rows below its header"),
    (workbook(a=GRID[:1]), r"no rows below its header"),
    (pl.DataFrame(schema={"a": pl.Float64, "y": pl.Float64}).write_parquet, r"no rows below its header"),
    ("\n\n", r"is empty"),
    (CLEAN.replace("b", "é").encode("cp1252"), r"not UTF-8 or UTF-16 text.*--encoding"),
    (gzip.compress(CLEAN.encode())[:-12], r"cannot be unpacked"),
    (b"PK\x03\x04 cut short", r"not a workbook"),
    (workbook(a=GRID, b=GRID), r"sheets 'a', 'b'.*--sheet"),
    (workbook(a=[["Title"], [], *GRID, [1, "oops", 2]]), r"row 8, column 'b': 'oops'"),
    (b"PAR1 cut short", r"not a complete Parquet file"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED)
def test_a_fault_is_reported_with_its_cause_and_place(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_options_settle_what_the_file_leaves_open(read):
    doubtful = 'a,y\n"1,234",1\n"2,345",2\n'
    assert read(doubtful, decimal=".")[0]["a"].to_list() == [1234, 2345]
    assert read(doubtful, decimal=",")[0]["a"].to_list() == [1.234, 2.345]
    for encoding in ("cp1252", "utf-16"):
        assert read(CLEAN.replace("b", "é").encode(encoding), encoding=encoding)[0].columns == ["a", "é"]


def test_a_sheet_is_chosen_by_name_and_keeps_every_digit(read):
    tiny = [["a", "y"], [1.234567890123e-9, 1], [2, 3]]
    assert read(workbook(first=GRID, second=tiny), sheet="SECOND")[0]["a"].to_list() == [1.234567890123e-9, 2]


@pytest.mark.parametrize("end", ["\r\r\n", "\r"])
def test_no_row_is_lost_past_the_sample_whatever_the_line_ends(read, end):
    y = np.arange(12_000) + 0.5
    assert np.array_equal(read("a,y" + end + "".join(f"{v + 0.25},{v}{end}" for v in y))[1], y)


def test_a_header_may_start_as_a_zlib_stream_does(read):
    assert np.array_equal(read(CLEAN.replace("a", "x^2"))[0]["x^2"], F[:, 0])


def test_a_quoted_cell_after_a_space_loses_its_quotes(read):
    assert read('a, y\n0.1, "yes"\n0.2, "no"\n')[1].tolist() == [1, 0]


def test_parquet_columns_of_extension_types_are_left_out(read):
    frame = pd.DataFrame({"a": F[:, 0], "y": Y, "when": pd.period_range("2024-01", periods=4, freq="M")})
    table, _, left_out = read(frame.assign(band=pd.interval_range(0, 4)).to_parquet)
    assert (table.columns, list(left_out)) == (["a"], ["when", "band"])


def test_two_labels_become_zero_and_one(read):
    assert read("a,y\n.1,TRUE\n.2,no\n.3,Yes\n")[1].tolist() == [1, 0, 1]
    assert read("a,y\n.1,Spam\n.2,ham\n.3,spam\n", positive="SPAM")[1].tolist() == [1, 0, 1]


def test_the_rows_past_the_sample_are_read_and_checked_too(read):
    rows = "0.5,,1\n" * 9000
    table, _, _ = read("a,b,y\n" + rows + "\n−2.5 ,,1\n")
    assert table.shape == (9001, 1)
    assert table[-1, 0] == -2.5
    with pytest.raises(ValueError, match=r"line 9,?003, column 'a': 'oops'"):
        read("a,b,y\n" + rows + "\noops,,1\n")
    with pytest.raises(ValueError, match=r"line 2, column 'b': the cell is empty"):
        read("a,b,y\n" + rows + "0.5,0.5,1\n")


def test_thousands_far_down_a_file_of_decimal_commas_are_not_fractions(read):
    table, _, _ = read("a;y\n" + "0,5;1\n" * 11_000 + "1.234;2\n", named=["a"])
    assert table["a"].tail(2).to_list() == [0.5, 1234]


def test_parquet_keeps_numbers_and_leaves_out_the_rest(read):
    frame = pl.DataFrame({"a": F[:, 0].astype("f4"), "b": F[:, 1], "Y": Y, "tags": [[1]] * 4})
    frame = frame.with_columns(on=datetime.date(2024, 1, 31), __index_level_0__=pl.Series([3, 9, 4, 7]))
    table, y, left_out = read(frame.write_parquet)
    assert np.array_equal(table.to_numpy(), F)
    assert np.array_equal(y, Y)
    assert left_out == {"tags": "text", "on": "dates", "__index_level_0__": "an id"}
    with pytest.raises(ValueError, match=r"row 3, column 'b': the cell is empty"):
        read(frame.with_columns(b=pl.Series([1.5, 2, None, 3], strict=False)).write_parquet)


def test_three_decimals_beside_a_column_of_whole_numbers_are_fractions(read):
    table, _, _ = read("a;y\n" + "".join(f"{k},118;{100 + k}\n" for k in range(1, 7)))
    assert table["a"].to_list() == [1.118, 2.118, 3.118, 4.118, 5.118, 6.118]
