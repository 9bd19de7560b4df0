"""Splits delimited text into cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

import polars as pl

from retadapt._errors import InputError
from retadapt._tables import limits
from retadapt._tables.grid import LINE, Layout, find_layout, looks_like_value

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_HEAD_LINES = 300
_PLAIN_NUMBER = r"^-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]?\d+)?$"
_SURELY_DECIMAL = r"^-?0\.|\.(?:\d{1,2}|\d{4,})$"


def read_delimited(
    blocks: Iterator[bytes], name: str, separator: str | None, notices: list[str]
) -> tuple[pl.DataFrame, str]:
    """The named columns with each row's line, and the separator."""
    first = next(blocks, b"").removeprefix("\ufeff".encode())
    if b"\x00" in first:
        raise InputError(f"{name} is not a text table. Save it as CSV, Excel or Parquet.")
    if declared := re.match(rb'"?sep=([^\n])"?[ \t,;]*\n', first, re.IGNORECASE):
        separator = separator or declared[1].decode("latin-1")
        first = b"\n" + first[declared.end() :]
    head = b"\n".join(first.split(b"\n", _HEAD_LINES)[:_HEAD_LINES]).decode()
    if not head.strip():
        raise InputError(f"{name} is empty. It needs a header and rows.")
    if separator is None:
        separator = max(_SEPARATORS, key=lambda candidate: _fit(head, candidate))
        if separator != ",":
            notices.append(f"Columns are separated by {_SEPARATORS[separator]}.")
    separator = "\t" if separator.lower() in ("tab", "\\t") else separator
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise InputError(f"--separator takes one character, or 'tab', not {separator!r}.")
    rows = _rows(head, separator, name)
    width = max(map(len, rows))
    limits.check("columns", width, limits.COLUMNS, "Is the separator right? See --separator.")
    layout = find_layout(rows, name, notices)
    parts = _parts(chain([first], blocks), separator, width, layout, name)
    return layout.finish(pl.concat(parts, how="vertical_relaxed"), notices), separator


def _rows(text: str, separator: str, name: str) -> list[list[str]]:
    lines = (line.strip(" \n") + "\n" if separator == " " else line for line in io.StringIO(text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return list(reader)
    except csv.Error as error:
        raise InputError(
            f"{name} cannot be split into cells ({error}). Look for a quote that is never closed."
        ) from error


def _fit(head: str, separator: str) -> tuple[float, float]:
    """How table-like the lines are under a separator: even in width, and with a header."""
    try:
        rows = [row for row in _rows(head, separator, "") if any(cell.strip() for cell in row)]
    except InputError:
        return 0.0, 0.0
    widths = Counter(map(len, rows))
    widths.pop(1, None)
    if not widths:
        return (0.05 if separator == "," else 0.0), 0.0
    width, usual = widths.most_common(1)[0]
    # Decimal commas split rows evenly too, but leave the header in one piece.
    header = any(
        len(row) >= max(2, width - 1) and not any(map(looks_like_value, row))
        for row in islice(rows, 40)
    )
    evenness = (usual + widths.total()) / (2 * len(rows))
    # Commas and spaces also occur inside cells, so the rarer marks win a close call.
    bias = {",": 0.9, " ": 0.3}.get(separator, 1.0)
    return evenness * bias * (1.0 if header else 0.6), width


def _parts(
    blocks: Iterator[bytes], separator: str, width: int, layout: Layout, name: str
) -> list[pl.DataFrame]:
    parts: list[pl.DataFrame] = []
    line, rows, plain = 1, 0, []
    for index, block in enumerate(blocks):
        cells = _cells(block, separator, width, name)
        offsets = pl.int_range(pl.len())
        if cells.height != (lines := block.count(b"\n")):
            breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
            offsets += (breaks.cum_sum() - breaks).cast(pl.Int64)
        cells = cells.with_columns((offsets + line).alias(LINE))
        line += lines
        part = cells.slice(layout.first_row) if index == 0 else cells
        # Text costs several times the memory of numbers, so long files shed it as they are read.
        if index == 1:
            plain = _plain_columns(parts[0].head(5000))
            parts[0] = _as_numbers(parts[0], plain)
        parts.append(layout.body(_as_numbers(part, plain)))
        rows += part.height
        limits.check("rows", rows, limits.ROWS, "Take a sample, or a shorter span of time.")
    return parts


def _cells(block: bytes, separator: str, width: int, name: str) -> pl.DataFrame:
    """One column more than `width`, to catch rows that run over."""
    schema = {str(index): pl.String for index in range(width + 1)}
    padded_quotes = b'"' in block and f'{separator} "'.encode() in block
    if separator != " " and not padded_quotes:
        try:
            return pl.read_csv(
                separator.encode() * width + b"\n" + block,
                has_header=False,
                separator=separator,
                schema=schema,
                truncate_ragged_lines=True,
            ).slice(1)
        except pl.exceptions.PolarsError:
            pass  # Polars is strict about quotes; the standard reader takes them as people do.
    rows = _rows(block.decode(), separator, name)
    if rows and any(cell.count("\n") > 20 for cell in rows[-1]):
        raise InputError(
            f"{name} has a quote that is never closed, in row {len(rows):,}. Close it."
        )
    padded = [(row + [""] * (width + 1))[: width + 1] for row in rows]
    return pl.DataFrame(padded, schema=schema, orient="row")


def _plain_columns(sample: pl.DataFrame) -> list[str]:
    """Columns whose numbers have only one reading."""

    def is_plain(cells: pl.Series) -> bool:
        if cells.is_empty() or not cells.str.contains(_PLAIN_NUMBER).all():
            return False
        return cells.str.contains(_SURELY_DECIMAL).any() or not cells.str.contains(r"\.").any()

    return [column.name for column in sample.drop(LINE) if is_plain(column.drop_nulls())]


def _as_numbers(part: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    numbers = part.select(pl.col(columns).cast(pl.Float64, strict=False))
    return part.with_columns(c for c in numbers if c.null_count() == part[c.name].null_count())
