"""The one reader: any file, folder or frame becomes a Polars frame whose text is not yet typed."""

import io
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np
import polars as pl

from retadapt._arrays import Array
from retadapt._errors import InputError, listing, unknown
from retadapt._tables import decoding, limits, sources
from retadapt._tables.delimited import read_delimited
from retadapt._tables.frames import index_columns, is_arrow, is_pandas, to_polars
from retadapt._tables.grid import FILE, LINE, POSITION, fold, stack
from retadapt._tables.notes import Notes
from retadapt._tables.records import is_json, read_json
from retadapt._tables.workbooks import read_workbook
from retadapt._text import count

__all__ = ["Dialect", "Names", "RawTable", "fold", "is_pandas", "read", "to_polars"]

Name = str | int
Names = Name | Iterable[Name] | None


@dataclass(frozen=True)
class Dialect:
    """What the user has said about the spelling of a file. The rest is worked out."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    date_format: str | None = None
    sheet: str | int | None = None
    missing: tuple[str, ...] = ()
    # A name that the header holds, which tells it from title rows.
    target: str | None = None

    def __post_init__(self) -> None:
        for option in ("separator", "encoding", "date_format"):
            if not isinstance(value := getattr(self, option), str | None):
                raise InputError(f"--{option.replace('_', '-')} must be text, not {value!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {self.decimal!r}.")


@dataclass
class RawTable:
    """`source` is the user's own frame, if there is one that models can take.

    The columns `on_request` are features only if the user names them.
    """

    frame: pl.DataFrame
    name: str
    separator: str | None = None
    notices: list[str] = field(default_factory=list)
    guessed_encoding: str | None = None
    source: Any = None
    from_index: frozenset[str] = frozenset()
    on_request: frozenset[str] = frozenset()

    @property
    def columns(self) -> list[str]:
        return [name for name in self.frame.columns if name not in (LINE, FILE, POSITION)]

    @property
    def positions(self) -> Array:
        """Each row's place in the whole input, of which this may be a part."""
        if POSITION in self.frame.columns:
            return self.frame[POSITION].to_numpy()
        return np.arange(self.frame.height)

    def find(self, name: object) -> str:
        """The column of that name, give or take letter case and stray spaces."""
        if str(name) in self.columns:
            return str(name)
        matches = [column for column in self.columns if fold(column) == fold(str(name))]
        if not matches and isinstance(name, int | np.integer) and not isinstance(name, bool):
            numbered = [column for column in self.columns if column not in self.from_index]
            matches = numbered[name : name + 1] if name >= 0 else []
        if len(matches) != 1:
            raise InputError(f"{unknown('column', name, self.columns)}{self._doubt()}")
        return matches[0]

    def find_all(self, names: Names) -> list[str]:
        """Columns from a list or from text with commas, where a name may hold a comma itself."""
        if not isinstance(names, str):
            several = names if isinstance(names, Iterable) else () if names is None else [names]
            return list(dict.fromkeys(map(self.find, several)))
        pieces, found, known = names.split(","), [], set(map(fold, self.columns))
        while pieces:
            sizes = range(min(len(pieces), 10), 1, -1)
            size = next((n for n in sizes if fold(",".join(pieces[:n])) in known), 1)
            if name := ",".join(pieces[:size]).strip():
                found.append(self.find(name))
            pieces = pieces[size:]
        return list(dict.fromkeys(found))

    def _doubt(self) -> str:
        """A guess that may be why a column is not found."""
        if self.separator and len(self.columns) == 1:
            return " If the file has more columns, give the mark between them with --separator."
        if self.guessed_encoding and not "".join(self.columns).isascii():
            return f" The text was read as {self.guessed_encoding}; name another with --encoding."
        return ""

    def place(self, row: int) -> str:
        if LINE not in self.frame.columns or self.frame[LINE][row] is None:
            return f"row {(self.frame[POSITION][row] if POSITION in self.frame else row) + 1:,}"
        file = f" of {self.frame[FILE][row]}" if FILE in self.frame.columns else ""
        return f"line {self.frame[LINE][row]:,}{file}"


def read(source: Any, dialect: Dialect) -> RawTable:
    if isinstance(source, (str, os.PathLike)):
        table = _read_files(os.fspath(source), dialect)
    else:
        table = _read_frame(source)
        limits.check_shape(*table.frame.shape)
    if table.frame.is_empty():
        raise InputError(f"There are no rows in {table.name}.")
    return table


def _read_frame(source: Any) -> RawTable:
    table = RawTable(to_polars(source), "the table")
    if is_pandas(source):
        table.from_index = frozenset(index_columns(source))
        # An index of one level labels the rows, and is seldom meant as a feature.
        table.on_request = table.from_index if source.index.nlevels == 1 else frozenset()
    if not is_arrow(source):
        table.source = (
            source if is_pandas(source) or isinstance(source, np.ndarray) else table.frame
        )
    return table


def _read_files(name: str, dialect: Dialect) -> RawTable:
    notes, tables, rows = Notes(), [], 0
    with sources.find(name) as found:
        sources.survey(found)
        for source in found:
            tables.append(table := _read_file(source, dialect, notes))
            limits.check_shape(rows := rows + table.frame.height, len(table.columns))
    if len(tables) > 1:
        notes.guesses.insert(0, f"Joined {count(len(tables), 'file')} in the order of their names.")
        table = _join(tables, name)
    table.notices = notes.sentences()
    return table


def _read_file(source: sources.Source, dialect: Dialect, notes: Notes) -> RawTable:
    name = source.name
    with sources.open_unpacked(source) as file:
        head = sources.peek(file, 4)
        try:
            if head in sources.WORKBOOK_MARKS:
                frame = read_workbook(file, name, dialect.sheet, dialect.target, notes)
                table = RawTable(frame, name)
            elif dialect.sheet is not None:
                raise InputError(f"--sheet is for workbooks, and {name} is not one.")
            elif head == sources.PARQUET_MARK:
                table = _read_parquet(source.path if sources.is_on_disk(file) else file, name)
            else:
                table = _read_text(file, name, dialect, notes)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"Cannot read {name}: {reason}. Is the file damaged?") from error
    in_path = {key: value for key, value in source.partition.items() if key not in table.columns}
    table.frame = table.frame.with_columns(pl.lit(v).alias(key) for key, v in in_path.items())
    return table


def _read_parquet(file: str | IO[bytes], name: str) -> RawTable:
    content = file if isinstance(file, str) else io.BytesIO(file.read())
    scan = pl.scan_parquet(content, glob=False, hive_partitioning=False)
    limits.check_shape(scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
    return RawTable(scan.drop("__index_level_0__", strict=False).collect(), name)


def _read_text(file: IO[bytes], name: str, dialect: Dialect, notes: Notes) -> RawTable:
    for encoding in decoding.likely_encodings(file, dialect.encoding):
        guessed = not dialect.encoding and not encoding.startswith("utf")
        attempt = Notes([f"The text is read as {encoding}; see --encoding."] if guessed else [])
        try:
            start = sources.peek(file, 256).decode(encoding, "ignore")
            if is_json(start.removeprefix("\ufeff")):
                text = file.read().decode(encoding).removeprefix("\ufeff")
                table = RawTable(read_json(re.sub(r"\r\n?", "\n", text).encode(), name), name)
            else:
                blocks = decoding.blocks(file, encoding, limits.UNPACKED_BYTES)
                frame, separator = read_delimited(
                    blocks, name, dialect.separator, dialect.target, attempt
                )
                table = RawTable(frame, name, separator)
        except UnicodeError:
            continue
        notes.add(attempt)
        table.guessed_encoding = encoding if guessed else None
        return table
    raise InputError(f"{name} is not {encoding} text. Name its encoding with --encoding.")


def _join(tables: list[RawTable], name: str) -> RawTable:
    first, frames = tables[0], []
    for table in tables:
        if differ := set(map(fold, first.columns)) ^ set(map(fold, table.columns)):
            raise InputError(
                f"{first.name} and {table.name} differ in the columns {listing(sorted(differ))}. "
                "Name files of one table, with a pattern such as 'sales_*.csv'."
            )
    try:
        for table in tables:
            frame = table.frame.rename({column: first.find(column) for column in table.columns})
            frames.append(frame.with_columns(pl.lit(table.name).cast(pl.Categorical).alias(FILE)))
        joined = stack(frames)
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The files of {name} differ in the types of columns ({reason}). Save them alike."
        ) from error
    return replace(first, frame=joined, name=name)
