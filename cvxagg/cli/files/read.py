"""Read one table: text, Parquet or a workbook, compressed or not, from a file or from standard input."""

import codecs
import io
import json
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
from xopen import xopen

from cvxagg.cli.files.layout import HEADER_LINES, Layout, find_layout, headers, name_key, sample_size
from cvxagg.cli.files.numerals import Numerals, doubtful_cell, find_numerals
from cvxagg.cli.files.sheet import Column, Sheet, matches
from cvxagg.cli.options import Reading
from cvxagg.inputs import Names, listed

_HEAD_BYTES = 2**20
_BATCH_CELLS = 200_000
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # How .xlsx and .ods start, and how .xls does.
# A cell that loses nothing as a float, which 007 and an id of 16 digits would.
_PLAIN_NUMBER = re.compile(r"(?!0\d|\d{16,}$)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)|", re.IGNORECASE)


def read_sheet(path: Path, wanted: Sequence[str], reading: Reading, as_text: Sequence[str] = ()) -> Sheet:
    """The table whose header holds the `wanted` names. Columns in `as_text` keep their spelling: 007."""
    source = "standard input" if str(path) == "-" else str(path)
    head, data = _unpack(path, source)
    if typed := head.startswith((b"PAR1", *_WORKBOOKS)):
        parquet = head.startswith(b"PAR1")
        names, frame = (
            _read_parquet(source, data) if parquet else _read_workbook(source, data, wanted, reading)
        )
        top = frame.drop("line").head(sample_size(names))
        text = [cells.fill_null("") if cells.dtype == pl.String else [""] * len(top) for cells in top]
        sample = list(map(list, zip(*text, strict=True)))
        numerals = _numerals(source, sample, ",", reading)
    else:
        try:
            layout = find_layout(source, _as_utf8(head, data, reading.encoding), wanted)
            names, sample = layout.names, [row for _, row in islice(layout.rows(), sample_size(layout.names))]
            numerals = _numerals(source, sample, layout.separator, reading)
            frame = _read_text(layout, sample, numerals, as_text)
        except UnicodeError:
            raise ValueError(
                f"{source} is not {reading.encoding or 'UTF-8 or UTF-16'} text: save it as CSV UTF-8, "
                "or name its encoding, as in --encoding cp1252"
            ) from None
    if frame.is_empty():
        raise ValueError(f"{source} has no rows below its header")
    origin = frame.select(source=pl.lit(source), unit=pl.lit("row" if typed else "line"), line="line")
    doubts = [None if reading.decimal else doubtful_cell(cells) for cells in zip(*sample, strict=True)]
    columns = zip(names, frame.drop("line"), doubts, strict=False)
    sheet = Sheet(source, [Column(name, cells, origin, numerals, doubt) for name, cells, doubt in columns])
    if not head.startswith(b"PAR1") and all(column.cells.has_nulls() for column in sheet.columns):
        empty = pl.select(pl.all_horizontal(column.cells.is_null() for column in sheet.columns)).to_series()
        sheet = sheet.take((~empty).arg_true())
    if not len(sheet):
        raise ValueError(f"{source} has no rows")
    return sheet


def _unpack(path: Path, source: str) -> tuple[bytes, Path | bytes]:
    """The start of the contents, and all of them. A plain file stays on the disk, where polars maps it."""
    piped = sys.stdin.buffer.read() if str(path) == "-" else None if path.is_file() else path.read_bytes()
    with path.open("rb") if piped is None else io.BytesIO(piped) as raw:
        try:
            file = xopen(raw, "rb", threads=0)
            head = file.read(_HEAD_BYTES)
            return head, path.absolute() if piped is None and file is raw else head + file.read()
        except Exception as error:  # Each decompressor has errors of its own.
            raise ValueError(f"{source} cannot be unpacked: {error}") from None


def _bytes(data: Path | bytes) -> bytes:
    return data if isinstance(data, bytes) else data.read_bytes()


def _as_utf8(head: bytes, data: Path | bytes, encoding: str | None) -> Path | bytes:
    """Text in which each line ends in one line feed, so that whoever skips lines skips the same ones."""
    encoding = encoding or json.detect_encoding(head)
    # polars takes text that starts with x^ for a zlib stream, unless a byte-order mark comes first.
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig") and not re.search(rb"^x\^|\r[^\n]", head):
        return data
    return re.sub(r"\r+\n|\r", "\n", _bytes(data).decode(encoding).lstrip("\ufeff")).encode("utf-8-sig")


def _numerals(source: str, sample: list[list[str]], separator: str, reading: Reading) -> Numerals:
    try:
        return Numerals(reading.decimal, True) if reading.decimal else find_numerals(sample, separator)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _read_parquet(source: str, data: Path | bytes) -> tuple[Names, pl.DataFrame]:
    try:
        frame = pl.read_parquet(data, glob=False, hive_partitioning=False)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{source} is not a complete Parquet file: {error}") from None
    names, frame.columns = tuple(map(str.strip, frame.columns)), list(map(str, range(frame.width)))
    return names, frame.with_row_index("line", 1)


def _read_workbook(
    source: str, data: Path | bytes, wanted: Sequence[str], reading: Reading
) -> tuple[Names, pl.DataFrame]:
    """The header is found in the cells' text. The rows are then read with their types and all digits."""
    from fastexcel import FastExcelError

    whole: dict[str, Any] = {"has_header": False, "drop_empty_rows": False, "drop_empty_cols": False}
    whole |= {"source": _bytes(data), "raise_if_empty": False}
    try:
        top = {"skip_rows": 0, "n_rows": HEADER_LINES}
        tops = pl.read_excel(**whole, sheet_id=0, infer_schema_length=0, read_options=top)
        found = {
            name: max(
                headers(enumerate(top.fill_null("").rows(), 1), wanted), key=lambda row: row[0], default=None
            )
            for name, top in tops.items()
            if reading.sheet is None or name_key(name) == name_key(reading.sheet)
        }
        scores = {name: header[0][:2] for name, header in found.items() if header}
        best = [name for name, score in scores.items() if score == max(scores.values())]
        if len(best) != 1 or not (header := found[best[0]]):
            raise ValueError(f"{source} has the sheets {listed(list(tops), 12)}: name a table's with --sheet")
        _, line, names = header
        below = {"skip_rows": line}
        frame = pl.read_excel(**whole, sheet_name=best[0], infer_schema_length=None, read_options=below)
    except (FastExcelError, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{source} is not a workbook that can be read: {error}") from None
    return names, frame.with_row_index("line", line + 1)


def _read_text(
    layout: Layout, sample: list[list[str]], numerals: Numerals, as_text: Sequence[str]
) -> pl.DataFrame:
    """The rows, and the line of each, both from one reader.

    That is polars, which parses numbers on every core, unless the quotes or the rows' lengths are irregular.
    """
    text = {str(j): pl.String for j in range(len(layout.names))}
    kept = [pattern for listing in as_text for pattern in (listing, *listing.split(","))]
    first, _ = next(layout.records())
    # polars takes a point for a decimal mark even where it groups thousands.
    safe = numerals.mark == "." or b"." not in _bytes(layout.data).split(b"\n", first - 1)[-1]
    numeric = {
        str(j): pl.Float64
        for j, cells in enumerate(zip(*sample, strict=True))
        if safe
        and all(_PLAIN_NUMBER.fullmatch(cell.replace(numerals.mark, ".")) for cell in cells)
        and not any(matches(layout.names[j], pattern) for pattern in kept)
    }
    for schema in text | numeric, text:
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_csv(
                layout.data,
                has_header=False,
                skip_lines=first - 1,
                separator=layout.separator,
                decimal_comma=numerals.mark == ",",
                schema=schema,
                glob=False,
            )
            words = [cells.fill_null("") for cells in frame if cells.dtype == pl.String]
            if frame.height < len(sample) or any(cells.str.starts_with(' "').any() for cells in words):
                break
            spans = sum(
                (cells.str.count_matches("\n") for cells in words), pl.ones(len(frame), pl.Int64, eager=True)
            )
            return frame.with_columns(line=first + spans.cum_sum() - spans)
    rows, size = layout.rows(), max(1, _BATCH_CELLS // len(text))
    batches = iter(lambda: [[*cells, line] for line, cells in islice(rows, size)], [])
    return pl.concat(pl.DataFrame(batch, schema=text | {"line": pl.Int64}, orient="row") for batch in batches)
