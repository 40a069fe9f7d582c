"""A table that can also be written in LaTeX, where every name stays text."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from cvxagg.tables import Table, printable

_SPECIAL = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # Alone, these would join up as ligatures, or be read as arguments of the line break before them.
    "-": "{-}",
    "[": "{[}",
    "*": "{*}",
}
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c"  # Those of TeX's own fonts.
_LAST_LATIN = "\u017e"
_PRELUDE = "".join(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom"))


def escape(text: str) -> str:
    """`text` for LaTeX. pdfLaTeX, which stops at a character that it lacks, shows its code point instead."""

    def one(character: str) -> str:
        accented = character <= _LAST_LATIN and unicodedata.normalize("NFD", character)[-1] in _ACCENTS
        if character.isascii() or accented or character in "ßøØæÆœŒłŁçÇ×–—":
            return _SPECIAL.get(character, character)
        return rf"\ifdefined\Umathchar {character}\else{{[U+{ord(character):04X}]}}\fi{{}}"

    return re.sub(r"(?<=\w)\{-\}(?=\w)", "-", "".join(map(one, printable(text))))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        digits, _, exponent = f"{value:.12g}".partition("e")
        power = rf"10^{{{int(exponent)}}}" if exponent else ""
        number = power if digits == "1" and power else r" \times ".join(filter(None, [digits, power]))
        return "$" + number.replace("inf", r"\infty") + "$"
    return "" if value is None else escape(str(value))


@dataclass(frozen=True, repr=False)
class PaperTable(Table):
    """A `Table` that can go into a paper."""

    def to_latex(self) -> str:
        """A ``tabular``, with the title and notes as comments. It has booktabs' rules if that is loaded."""
        numeric = [any(isinstance(value, int | float) for value in self[name]) for name in self.header]
        head, *body = (" & ".join(map(_cell, row)) + r" \\" for row in [self.header, *self.rows])
        lines = [
            *(f"% {printable(line)}" for line in [self.title, *self.notes]),
            _PRELUDE + "%",
            rf"\begin{{tabular}}{{{''.join('r' if number else 'l' for number in numeric)}}}",
            *[r"\toprule", head, r"\midrule", *body, r"\bottomrule"],
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"
