"""Numbers as spreadsheets write them: either decimal mark, grouped thousands, per cent and currency."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

_ORNAMENTS = r"^[$€£¥]\s*|\s*[$€£¥%]$"
_SPACES = " '’\u00a0\u202f"  # Besides the other mark, these group thousands.
_EITHER = re.compile(r"^[1-9]\d{0,2}[.,]\d{3}$")
EITHER_WAY = "{} could be a fraction or thousands: pass --decimal '.' or --decimal ','"


def _grouped(mark: str) -> str:
    other = "," if mark == "." else "."
    return rf"^[-+]?[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+([{mark}]\d*)?$"


def _pattern(mark: str) -> str:
    return rf"^[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?$|{_grouped(mark)}"


# What a person would call a number, whether or not `Numerals` reads it: "(1.5)", "1.5-", "~3".
LOOKS_NUMERIC = rf"^[^\w#]*(\d[\d{_SPACES}]*([.,]\d{{3}})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?[^\w]*$"


@dataclass(frozen=True)
class Numerals:
    """A file's decimal `mark`. Unless that is `certain`, 1,234 could be two numbers, and is refused."""

    mark: str = "."
    certain: bool = False
    between_commas: bool = (
        False  # Programs that separate cells by commas use the point as their decimal mark.
    )

    def read(self, text: pl.Series) -> pl.Series:
        """The numbers in `text`, with null for a cell that holds none."""
        plain = text
        if self.mark == ",":
            plain = text.set(text.str.contains(".", literal=True), None).str.replace(",", ".", literal=True)
        values = plain.cast(pl.Float64, strict=False)
        if values.null_count() == text.null_count():
            return values
        rest = (values.is_null() & text.is_not_null()).arg_true()
        cell = pl.col(text.name).str.normalize("NFKC").str.replace("−", "-", literal=True)
        bare = cell.str.replace(r"^-[$€£¥]", "-").str.replace(_ORNAMENTS, "")
        digits = bare.str.replace_all(f"[^-+0-9eE{self.mark}]", "").str.replace(",", ".", literal=True)
        valid = bare.str.contains(_pattern(self.mark)) & (self.certain | ~bare.str.contains(","))
        number = digits.cast(pl.Float64, strict=False) / pl.when(cell.str.ends_with("%")).then(100).otherwise(
            1
        )
        return values.scatter(
            rest, text.gather(rest).to_frame().select(pl.when(valid).then(number)).to_series()
        )


def find_numerals(sample: Sequence[Sequence[str]], separator: str) -> Numerals:
    """The decimal mark under which more cells of the `sample` are numbers."""
    point, comma = re.compile(_pattern(".")), re.compile(_pattern(","))
    cells = [[cell.strip(" $€£¥%−-\u00a0") for cell in row] for row in sample]
    marked = [cell for row in cells for cell in row if "." in cell or "," in cell]
    lead = sum(bool(point.match(cell)) - bool(comma.match(cell)) for cell in marked)
    if lead:
        return Numerals("." if lead > 0 else ",", certain=True)
    if separator == ",":
        return Numerals(between_commas=True)
    # No cell settles it, so every mark is followed by three digits. Beside whole numbers, that is suspect.
    columns = list(zip(*cells, strict=True))
    # A few rows cannot show what is usual in each column, so then the other columns count too.
    others = columns[1:] if len(cells) < 5 else []
    hundreds = any(cell.isdecimal() and len(cell) == 3 for column in others for cell in column)
    for column in columns:
        doubtful = next(filter(_EITHER.match, column), None)
        whole = [cell for cell in column if cell.isdecimal()]
        foreign = separator == ";" and "." in (doubtful or "")
        if doubtful and (hundreds or any(foreign or len(cell) == 3 for cell in whole)):
            raise ValueError(EITHER_WAY.format(doubtful))
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    if separator == ";" and any("," in cell and comma.match(cell) for cell in marked):
        return Numerals(",", certain=True)
    return Numerals()


def doubtful_cell(cells: Sequence[str]) -> str | None:
    """One of a column's cells with a mark, if all such cells, like 1.520, could be fractions or thousands."""
    marked = [cell.strip(" $€£¥+−-\u00a0") for cell in cells if "." in cell or "," in cell]
    return max(marked, key=len) if marked and all(map(_EITHER.match, marked)) else None
