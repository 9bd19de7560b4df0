"""The pieces that a result is shown in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len

from retadapt._text import figure, printable

_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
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
    "–": "--",
    "\n": " ",
}


@dataclass(frozen=True)
class Grid:
    """A table of text. The first `text_columns` are set left, the rest right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 2
    note: str = ""
    folded: bool = False

    def lines(self) -> list[str]:
        rows = [
            [printable(cell).replace("\n", " ") for cell in row]
            for row in [self.header, *self.rows]
        ]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])

        def pad(cell: str, column: int) -> str:
            gap = " " * (widths[column] - cell_len(cell))
            return cell + gap if column < self.text_columns else gap + cell

        return ["  ".join(pad(cell, i) for i, cell in enumerate(row)).rstrip() for row in rows]

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

        alignment = "l" * self.text_columns + "r" * (len(self.header) - self.text_columns)
        opening = [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            line(self.header),
            r"\midrule",
        ]
        return "\n".join([*opening, *map(line, self.rows), r"\bottomrule", r"\end{tabular}"]) + "\n"


@dataclass(frozen=True)
class Picture:
    """A figure: `draw` puts it on Matplotlib axes, and the caption says how to read it."""

    title: str
    caption: str
    draw: Callable[[Any], None]
    grid: Grid | None = None


def with_margin(row: dict[str, Any], key: str) -> str:
    """The short form, for an interval that is symmetric."""
    margin = (
        row[key] is not None and row[f"{key}_high"] is not None and row[f"{key}_high"] - row[key]
    )
    return f"{figure(row[key])} ± {figure(margin, 2)}" if margin else figure(row[key])


def with_interval(row: dict[str, Any], key: str, show: Callable[[Any], str] = figure) -> str:
    low, high = row.get(f"{key}_low"), row.get(f"{key}_high")
    if row[key] is None or low is None or high is None or low == high:
        return show(row[key])
    return f"{show(row[key])} ({show(low)} to {show(high)})"
