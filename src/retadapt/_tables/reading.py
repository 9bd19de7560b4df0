"""The one reader: any file, folder or frame becomes a Polars frame whose text is not yet typed."""

import io
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from retadapt._errors import InputError, listing, unknown
from retadapt._tables import decoding, limits, sources
from retadapt._tables.delimited import read_delimited
from retadapt._tables.grid import FILE, LINE, find_layout
from retadapt._text import count

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Dialect:
    """What the user has said about the spelling of a file. The rest is worked out."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    date_format: str | None = None
    sheet: str | int | None = None
    missing: tuple[str, ...] = ()


@dataclass
class RawTable:
    frame: pl.DataFrame
    name: str
    separator: str | None = None
    notices: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return [name for name in self.frame.columns if name not in (LINE, FILE)]

    def find(self, name: object) -> str:
        """The column of that name, give or take letter case and stray spaces."""
        if str(name) in self.columns:
            return str(name)
        matches = [column for column in self.columns if fold(column) == fold(str(name))]
        if len(matches) != 1:
            raise unknown("column", name, self.columns)
        return matches[0]

    def place(self, row: int) -> str:
        if LINE not in self.frame.columns or self.frame[LINE][row] is None:
            return f"row {row + 1:,}"
        file = f" of {self.frame[FILE][row]}" if FILE in self.frame.columns else ""
        return f"line {self.frame[LINE][row]:,}{file}"


def fold(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def read(source: Any, dialect: Dialect) -> RawTable:
    if isinstance(source, (str, os.PathLike)):
        name = os.fspath(source)
        tables = [_read_file(file, dialect) for file in sources.find_files(name)]
        table = tables[0] if len(tables) == 1 else _join(tables, name)
    else:
        table = RawTable(to_polars(source), "the table")
    if table.frame.is_empty():
        raise InputError(f"There are no rows in {table.name}.")
    limits.check("rows", table.frame.height, limits.ROWS, "Take a sample.")
    return table


def is_pandas(source: Any) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def to_polars(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, np.ndarray) and source.ndim == 2 and source.dtype.kind in "biuf":
        return pl.DataFrame(
            {f"x{index}": column for index, column in enumerate(source.T.astype(float))}
        )
    if is_pandas(source):
        names = [str(name) for name in source.columns]
        if len(set(names)) < len(names):
            repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
            raise InputError(f"The frame has two columns named {listing(repeated)}. Rename one.")
        columns = {name: from_pandas(source.iloc[:, i]) for i, name in enumerate(names)}
        for level in source.index.names:
            if level is not None and str(level) not in columns:
                values = from_pandas(source.index.get_level_values(level).to_series())
                if values.dtype.is_temporal():
                    columns[str(level)] = values
        return pl.DataFrame(columns)
    if isinstance(source, Mapping):
        try:
            return pl.DataFrame(dict(source))
        except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
            raise InputError(f"The columns do not make a table: {error}") from error
    raise InputError(
        f"A table is a path, a Polars or pandas frame or a dict, not {type(source).__name__}."
    )


def from_pandas(column: Any) -> pl.Series:
    """By way of NumPy, because Polars' own conversion needs PyArrow for text."""
    if column.dtype.kind == "M":
        if (zone := getattr(column.dtype, "tz", None)) is None:
            return pl.Series(column.to_numpy().astype("datetime64[us]"))
        utc = pl.Series(column.dt.tz_convert(None).to_numpy().astype("datetime64[us]"))
        try:
            return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(str(zone))
        except pl.exceptions.PolarsError:
            return pl.Series(
                column.dt.strftime("%Y-%m-%d %H:%M:%S.%f%z")
                .to_numpy(object, na_value=None)
                .tolist()
            )
    if column.dtype.kind == "m":
        return pl.Series(column.dt.total_seconds().to_numpy())
    if column.dtype.kind in "biuf":
        if isinstance(column.dtype, np.dtype):
            return pl.Series(column.to_numpy())
        if column.dtype.kind == "f":
            return pl.Series(column.to_numpy(np.float64, na_value=np.nan))
    values = column.astype(object).where(column.notna(), None).tolist()
    if column.dtype.kind in "biu":
        return pl.Series(values)
    text = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    return text.cast(pl.Categorical) if column.dtype.name == "category" else text


def _read_file(path: str, dialect: Dialect) -> RawTable:
    name = "standard input" if path == sources.STANDARD_INPUT else Path(path).name
    with sources.open_unpacked(path) as (file, most_bytes):
        head = sources.peek(file, 4)
        try:
            if head in _WORKBOOK_MARKS:
                return _read_workbook(file.read(), name, dialect.sheet)
            if dialect.sheet is not None:
                raise InputError(f"--sheet is for workbooks, and {name} is not one.")
            if head == b"PAR1":
                return _read_parquet(path if isinstance(file, io.BufferedReader) else file, name)
            return _read_text(file, most_bytes, name, dialect)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"Cannot read {name}: {reason}. Is the file damaged?") from error


def _read_parquet(file: str | IO[bytes], name: str) -> RawTable:
    scan = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    limits.check("rows", scan.select(pl.len()).collect().item(), limits.ROWS, "Take a sample.")
    return RawTable(scan.drop("__index_level_0__", strict=False).collect(), name)


def _read_text(file: IO[bytes], most_bytes: int, name: str, dialect: Dialect) -> RawTable:
    for encoding in decoding.likely_encodings(file, dialect.encoding):
        guessed = not dialect.encoding and not encoding.startswith("utf-8")
        notices = [f"The text is read as {encoding}; see --encoding."] if guessed else []
        try:
            blocks = decoding.blocks(file, encoding, most_bytes)
            start = sources.peek(file, 256).decode(encoding, "ignore").lstrip()
            if re.match(r'\[\s*\{|\{\s*"', start):
                return RawTable(_read_json(b"".join(blocks)), name, None, notices)
            frame, separator = read_delimited(blocks, name, dialect.separator, notices)
            return RawTable(frame, name, separator, notices)
        except UnicodeError:
            continue
    raise InputError(f"{name} is not {encoding} text. Name its encoding with --encoding.")


def _read_json(text: bytes) -> pl.DataFrame:
    if text.lstrip().startswith(b"["):
        return pl.read_json(io.BytesIO(text), infer_schema_length=None)
    frame = pl.read_ndjson(io.BytesIO(text), infer_schema_length=None)
    return frame.with_columns(pl.col(pl.String).str.strip_chars())


def _read_workbook(content: bytes, name: str, sheet: str | int | None) -> RawTable:
    import fastexcel

    try:
        book = fastexcel.read_excel(content)
        sheets = [title for title in book.sheet_names if fold(title) == fold(str(sheet))]
        if sheet is None:
            loaded = [book.load_sheet(title, header_row=None) for title in book.sheet_names]
            sheets = [
                s.name for s in loaded if s.height > 1 and s.width > 1 and s.visible == "visible"
            ]
        elif not sheets and str(sheet).isdecimal() and 0 < int(sheet) <= len(book.sheet_names):
            sheets = [book.sheet_names[int(sheet) - 1]]
        elif not sheets:
            raise unknown("sheet", sheet, book.sheet_names)
        if len(sheets) > 1:
            raise InputError(f"{name} has the sheets {listing(sheets)}. Pick one with --sheet.")
        if not sheets:
            raise InputError(f"{name} is empty. It needs a header and rows.")
        text = book.load_sheet(sheets[0], header_row=None, skip_rows=0, dtypes="string").to_polars()
        notices: list[str] = []
        layout = find_layout(text.head(300).rows(), name, notices)
        # As text, numbers lose digits; so columns of nothing but numbers are taken as stored.
        typed = book.load_sheet(
            sheets[0], header_row=None, skip_rows=layout.first_row, schema_sample_rows=None
        ).to_polars()
    except fastexcel.FastExcelError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot read the workbook {name}: {reason}. Save it again.") from error
    body = text.slice(layout.first_row)
    cells = pl.DataFrame(
        {
            str(index): typed[column.name]
            if typed.height == body.height and typed.schema.get(column.name) == pl.Float64
            else column.cast(pl.String)
            for index, column in enumerate(body)
        }
    ).with_columns((pl.int_range(pl.len()) + layout.first_row + 1).alias(LINE))
    return RawTable(layout.finish(layout.body(cells), notices), name, None, notices)


def _join(tables: list[RawTable], name: str) -> RawTable:
    first = tables[0]
    frames = []
    for table in tables:
        differ = set(map(fold, first.columns)) ^ set(map(fold, table.columns))
        if differ:
            raise InputError(
                f"{first.name} and {table.name} differ in the columns {listing(sorted(differ))}. "
                "Name files of one table, with a pattern such as 'sales_*.csv'."
            )
        frame = table.frame.rename({column: first.find(column) for column in table.columns})
        frames.append(frame.with_columns(pl.lit(table.name).cast(pl.Categorical).alias(FILE)))
    notices = [f"Joined {count(len(tables), 'file')} in the order of their names."]
    notices += dict.fromkeys(notice for table in tables for notice in table.notices)
    try:
        joined = pl.concat(frames, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The files of {name} differ in the types of columns: {error}") from error
    return RawTable(joined, name, first.separator, notices)
