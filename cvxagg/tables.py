"""Tables of results that read well in a terminal and in a notebook."""

import codecs
import html
import io
import sys
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

SPELL = "cvxagg.spell"  # A value for `errors`, in `str.encode` or on a text stream.
_SYMBOLS = {"−": "-", "≤": "<=", "≥": ">=", "√": "sqrt", "∞": "inf", "″": "''", "ℓ": "l", "×": "x"}
_SYMBOLS |= {"²": "^2", "±": "+/-", "…": "..."}


def _spell(error: UnicodeError) -> tuple[str, int]:
    """What stands for a character that an encoding lacks: theta for θ, <= for ≤, or else its escape."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    greek = unicodedata.name(character, "").partition("GREEK SMALL LETTER ")[2].lower()
    return _SYMBOLS.get(character) or greek or ascii(character)[1:-1], error.start + 1


codecs.register_error(SPELL, _spell)


def for_console(text: str) -> str:
    """`text`, with whatever standard output cannot encode spelled out."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, SPELL).decode(encoding)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a user's names cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:.6g}" if isinstance(value, float) else printable(str(value))


@dataclass(frozen=True, repr=False)
class Table:
    """Rows under a header, with a title above and notes below. ``table[name]`` is one column."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()

    def __getitem__(self, name: str) -> list[Any]:
        position = list(self.header).index(name)
        return [row[position] for row in self.rows]

    def __contains__(self, text: str) -> bool:
        return text in repr(self)

    def __repr__(self) -> str:
        from rich import box, console, table, text

        rule = box.Box(str(box.SIMPLE_HEAD).replace("─", "-"), ascii=True)
        grid = table.Table(box=rule, show_edge=False, pad_edge=False)
        for name in self.header:
            numeric = any(isinstance(value, int | float) for value in self[name])
            grid.add_column(text.Text(for_console(printable(name))), justify="right" if numeric else "left")
        for row in self.rows:
            grid.add_row(*(text.Text(for_console(_cell(value))) for value in row))
        out = io.StringIO()
        console.Console(file=out, width=10_000, color_system=None, force_jupyter=False).print(grid)
        lines = [line.rstrip() for line in out.getvalue().splitlines()]
        notes = "\n".join(map(printable, self.notes))
        return for_console("\n\n".join(filter(None, (printable(self.title), "\n".join(lines), notes))))

    def _repr_html_(self) -> str:
        def line(values: Sequence[Any], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(_cell(v))}</{tag}>" for v in values) + "</tr>"

        body = "".join(line(row, "td") for row in self.rows)
        notes = "<br>".join(map(html.escape, self.notes))
        head = f"<thead>{line(self.header, 'th')}</thead>"
        return (
            f"<p><b>{html.escape(self.title)}</b></p><table>{head}<tbody>{body}</tbody></table><p>{notes}</p>"
        )


class Shown(ABC):
    """A result that prints as its summary."""

    @abstractmethod
    def summary(self) -> Table: ...

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
