"""Tables for LaTeX, which need only the package booktabs."""

import textwrap
from collections.abc import Sequence

from retadapt._text import printable

_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "≈": r"$\approx$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
        "–": "--",
        "\n": " ",
    }
)
# So many characters of a footnote fill about five inches.
_NOTE_WIDTH = 92


def escaped(text: str) -> str:
    return printable(text).translate(_ESCAPES)


def row_of(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def tabular(header: Sequence[str], body: Sequence[str], text_columns: int, note: str) -> str:
    """The header's cells and the body's lines are LaTeX already, and the note is plain text."""
    alignment = "l" * text_columns + "r" * (len(header) - text_columns)
    notes = [
        row_of([rf"\multicolumn{{{len(header)}}}{{l}}{{\footnotesize {escaped(line)}}}"])
        for line in textwrap.wrap(note, _NOTE_WIDTH, break_on_hyphens=False)
    ]
    opening = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", row_of(header)]
    return "\n".join([*opening, *body, r"\bottomrule", *notes, r"\end{tabular}"]) + "\n"
