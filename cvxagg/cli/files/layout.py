"""Find the table in a file: its header and, in text, its separator."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

from cvxagg.inputs import Names

_SEPARATORS = ";,\t|"  # A tie goes to the first, so that a lone column keeps its decimal commas.
HEADER_LINES = 200  # How far down the header may stand.
_SAMPLE_CELLS = 20_000
_NUMERIC = re.compile(r"\W*\d[\d\W]*(e[-+]?\d+)?", re.IGNORECASE)


def name_key(name: str) -> str:
    """What two spellings of one name share, whatever their letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@dataclass(frozen=True)
class Layout:
    """A table whose header ends on line `header_line`. Its `data` is UTF-8, in a file or in memory."""

    source: str
    data: Path | bytes
    separator: str
    header_line: int
    names: Names

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and the cells of each row below the header that is not empty."""
        lines = islice(_lines(self.data), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = self.header_line + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.source}, line {line}: a quotation mark is out of place ({error})"
            ) from None

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The same, with a cell for every name. Empty cells past the last name are dropped."""
        width = len(self.names)
        for line, cells in self.records():
            if any(map(str.strip, cells[width:])):
                hint = ", as if a number or a text held a comma" if self.separator == "," else ""
                raise ValueError(
                    f"{self.source}, line {line}: {len(cells)} cells under a header of {width}{hint}"
                )
            yield line, cells[:width] + [""] * (width - len(cells))


def find_layout(source: str, data: Path | bytes, wanted: Sequence[str]) -> Layout:
    """The layout whose header holds the most of the `wanted` names."""
    head, candidates = list(islice(_lines(data), HEADER_LINES)), []
    for separator in _SEPARATORS:
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # Under the wrong separator, a line of a wide table is one overlong cell.
            rows = [(reader.line_num, cells) for cells in reader]
            candidates += [(*found, separator) for found in headers(rows, wanted)]
    if not candidates:
        raise ValueError(f"{source} is empty")
    _, line, names, separator = max(candidates, key=lambda candidate: candidate[0])
    layout = Layout(source, data, separator, line, names)
    first = [cells for _, cells in islice(layout.records(), sample_size(names))]
    if not first:
        raise ValueError(f"{source} has no rows below its header, on line {line}")
    if all(len(cells) == len(names) + 1 for cells in first):
        if not any(cells[-1].strip() for cells in first):
            return replace(layout, names=(*names, ""))
        if _are_row_names([cells[0] for cells in first]):  # R's write.table gives them no header cell.
            return replace(layout, names=("", *names))
    return layout


def sample_size(names: Names) -> int:
    """How many of the first rows decide a file's layout and its decimal mark."""
    return max(20, _SAMPLE_CELLS // len(names))


def headers(
    lines: Iterable[tuple[int, Sequence[str]]], wanted: Sequence[str]
) -> Iterator[tuple[tuple[int, bool, int], int, Names]]:
    """Each numbered line that is not empty, under a score for how much it looks like the header.

    A title or a data row can hold a wanted name too, but the header has numbers below it, and more words.
    """
    keys, numbers = set(map(name_key, wanted)), 0
    rows = [(line, tuple(map(str.strip, cells))) for line, cells in lines if any(map(str.strip, cells))]
    for (line, cells), (_, below) in pairwise([*rows, (0, ())]):
        words = [cell for cell in cells if cell and not _is_numeric(cell)]
        matches = len(keys.intersection(map(name_key, cells)))
        yield (matches, any(map(_is_numeric, below)), len(set(words))), line, cells
        numbers += sum(map(bool, cells)) - len(words)
        if numbers > _SAMPLE_CELLS / 10:  # This is well inside the data.
            return


def _is_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(cell.strip()) is not None


def _are_row_names(cells: list[str]) -> bool:
    """Whether the cells are distinct words, or numbers that rise as those of R's rows do."""
    if all(cell.isdecimal() for cell in cells):
        return len(cells) > 1 and all(int(a) < int(b) for a, b in pairwise(cells))
    return len(set(cells)) == len(cells) and not any(map(_is_numeric, cells))


def _lines(data: Path | bytes) -> Iterator[str]:
    with io.TextIOWrapper(
        io.BytesIO(data) if isinstance(data, bytes) else data.open("rb"), "utf-8-sig"
    ) as file:
        yield from file
