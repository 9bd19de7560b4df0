"""Finds the table in a grid of cells: its header, and the rows and columns that hold data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from retadapt._errors import InputError, listing
from retadapt._text import count

# Bookkeeping columns, named so that no file's header can clash with them.
LINE = "\x00line"
FILE = "\x00file"

_PADDING = " \t\n\r\u00a0\u202f\ufeff\u200b" + "".join(map(chr, range(1, 32)))
_ONLY_SEPARATORS = r"^[,;|\t ]*$"
_VALUE = re.compile(r"[-+(]?[$€£]?[.,]?\d[\d\s.,:/'’TZeE+-]*[%)]?")


def looks_like_value(cell: str) -> bool:
    return _VALUE.fullmatch(cell.strip(_PADDING)) is not None


def _clean(cell: str | None) -> str:
    text = (cell or "").strip(_PADDING)
    return "" if re.match(_ONLY_SEPARATORS, text) else text


@dataclass
class Layout:
    source: str
    names: list[str]
    first_row: int
    empty_rows: int = 0
    repeated_headers: int = 0

    def body(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Trims the cells, and drops empty rows and repeats of the header."""
        text = pl.col(pl.String).str.strip_chars(_PADDING)
        cells = cells.with_columns(pl.when(~text.str.contains(_ONLY_SEPARATORS)).then(text))
        filled = cells.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
        self.empty_rows += cells.height - filled.height
        named = {str(index): name for index, name in enumerate(self.names) if name}
        if any(filled.schema[column] != pl.String for column in named):
            return filled
        rows = filled.filter(~pl.all_horizontal(pl.col(c).eq_missing(n) for c, n in named.items()))
        self.repeated_headers += filled.height - rows.height
        return rows

    def finish(self, cells: pl.DataFrame, notices: list[str]) -> pl.DataFrame:
        """Gives the columns their names."""
        if cells.is_empty():
            raise InputError(f"{self.source} has a header but no rows.")
        named: dict[str, pl.Series] = {}
        nameless = 0
        for index, column in enumerate(cells.drop(LINE)):
            name = self.names[index] if index < len(self.names) else ""
            if name:
                if name in named:
                    notices.append(f"A second column {name!r} is called '{name}_{index + 1}'.")
                named[f"{name}_{index + 1}" if name in named else name] = column
            elif column.null_count() == len(column):
                continue
            elif index >= len(self.names):
                raise InputError(
                    f"Line {cells[LINE].filter(column.is_not_null())[0]:,} of {self.source} has "
                    "more "
                    "cells than the header has names. Quote cells that hold the separator, or "
                    "give the right one with --separator."
                )
            elif not named and not nameless and not _holds_dates(column):
                nameless += 1
                notices.append("The first column has no name, so it is row names and is dropped.")
            else:
                named[f"column_{index + 1}"] = column
                notices.append(
                    f"Column {index + 1} has no name and is called 'column_{index + 1}'."
                )
        if self.empty_rows:
            notices.append(f"Skipped {count(self.empty_rows, 'empty row')}.")
        if self.repeated_headers:
            notices.append(f"Skipped {count(self.repeated_headers, 'repeat')} of the header.")
        return _without_footer(pl.DataFrame({**named, LINE: cells[LINE]}), notices)


def _holds_dates(column: pl.Series) -> bool:
    return column.dtype == pl.String and column.str.contains(r"^\d+[-/.]\d+[-/.]\d+").all()


def _without_footer(frame: pl.DataFrame, notices: list[str]) -> pl.DataFrame:
    """Drops a last row of totals, which would otherwise pass for data."""
    first = frame.to_series(0)
    if first.dtype != pl.String:
        return frame
    is_total = first.str.contains(r"(?i)^(grand )?(totals?|sum):?$").fill_null(False)
    if is_total[-1] and is_total.sum() == 1 and frame.height > 1:
        notices.append(f"Skipped the row of totals on line {frame[LINE][-1]:,}.")
        return frame.head(-1)
    return frame


def find_layout(head: Sequence[Sequence[str | None]], source: str, notices: list[str]) -> Layout:
    """The header is the first row that is about as full as the rows of data."""
    rows = [[_clean(cell) for cell in row] for row in head]
    fills = [sum(map(bool, row)) for row in rows]
    if not any(fills):
        raise InputError(f"{source} is empty. It needs a header and rows.")
    usual = max(Counter(filter(None, fills)).items(), key=lambda item: item[::-1])[0]
    full = [
        index
        for index, fill in enumerate(fills)
        if fill >= max(usual - 1, min(usual, 2))
        and not (len(rows[index]) > 0 and re.match(r"#+ ", rows[index][0]) and fill != usual)
    ]
    start = full[0]
    # "Exported,2024-01-01" above a narrow table is a title too, if a row of names follows.
    for index in full[:20]:
        if not any(map(looks_like_value, rows[index])) and fills[index] >= usual:
            if all(fills[earlier] < fills[index] for earlier in full if earlier < index):
                start = index
            break
    names = rows[start]
    while names and not names[-1]:
        names = names[:-1]
    below = [row for row, fill in zip(rows[start + 1 :], fills[start + 1 :], strict=True) if fill]
    if all(looks_like_value(name) for name in names if name) and names != [
        *map(str, range(len(names)))
    ]:
        raise InputError(
            f"{source} has no header: its first row is {listing(names, most=4)}. "
            "Add a first line that names the columns."
        )
    one_short = [len(row) > len(names) and row[0] and row[len(names)] for row in below]
    if below and names[0] and sum(map(bool, one_short)) > len(below) / 2:
        labels = [row[0] for row in below]
        if len(set(labels)) > 0.9 * len(labels) and not any(
            any(r[len(names) + 1 :]) for r in below
        ):
            names = ["", *names]
    if titles := sum(map(bool, fills[:start])):
        notices.append(f"Skipped {count(titles, 'title row')} above the header.")
    return Layout(source, list(names), start + 1)
