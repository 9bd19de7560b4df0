"""A table's features in both forms that models take: typed arrays, and the user's own columns."""

import importlib.util
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from retadapt._arrays import Array
from retadapt._errors import InputError, listing
from retadapt._tables.features import NO_VALUE, Feature, calendar_part, categories
from retadapt._tables.frames import is_pandas, to_polars
from retadapt._tables.grid import fold
from retadapt._tables.numbers import ColumnReader
from retadapt._tables.reading import Dialect, read
from retadapt._tables.times import read_times


@dataclass(frozen=True)
class Layout:
    """How a table's features were read, so that new rows can be read alike. It holds no rows."""

    features: tuple[Feature, ...]
    own_names: tuple[str, ...]
    # Columns that the user's frame lacks or spells otherwise: parts of the time, and `missing`.
    derived: tuple[str, ...]
    calendar: dict[str, str]
    time: tuple[str, ...]
    in_utc: bool
    dialect: Dialect

    def read(self, frame: Any) -> "Columns":
        reader = ColumnReader(raw := read(frame, self.dialect), self.dialect)
        needed = [f.name for f in self.features if f.name not in self.calendar] + [
            *self.time
        ] * bool(self.calendar)
        if lacking := [name for name in needed if fold(name) not in map(fold, raw.columns)]:
            raise InputError(
                f"The new rows lack {listing(lacking)}, which the model was trained on."
            )
        if self.calendar:
            times = read_times(reader, [raw.find(name) for name in self.time], need_dates=True)
            clock = (times.in_utc() if self.in_utc else times).clock
        features = []
        for known in self.features:
            if known.name in self.calendar:
                features.append(
                    categories(
                        known.name, calendar_part(self.calendar[known.name], clock), known.levels
                    )
                )
            elif known.levels is not None:
                features.append(
                    categories(known.name, reader.text(raw.find(known.name)), known.levels)
                )
            else:
                values = reader.numbers(
                    raw.find(known.name), "It held numbers in training.", required=True
                )
                features.append(Feature(known.name, np.asarray(values)))
        return Columns(self, tuple(features), raw.frame.height, frame, None)


@dataclass(frozen=True)
class Columns:
    """Row i here is row `order[i]` of `frame`, which is None for a file."""

    layout: Layout
    features: tuple[Feature, ...]
    size: int
    frame: Any
    order: Array | None
    unencoded: tuple[Feature, ...] = ()

    def own(self, rows: slice | Array) -> Any:
        """These rows of the feature columns, with the types and library that they came in."""
        own = self._own
        if is_pandas(own):
            return own.iloc[rows].copy()
        return own[rows].copy() if isinstance(own, np.ndarray) else own[rows]

    @cached_property
    def _own(self) -> Any:
        names, typed = self.layout.own_names, {f.name: f for f in [*self.features, *self.unencoded]}
        rows = slice(None) if self.order is None else self.order
        if self.frame is None:
            return _new_frame({name: _values(typed[name]) for name in names})
        derived = {name: _values(typed[name]) for name in self.layout.derived if name in typed}
        if isinstance(self.frame, np.ndarray):
            if derived:
                return np.column_stack([derived.get(name, typed[name].values) for name in names])
            return self.frame[rows][:, [int(name[1:]) for name in names]]
        if not is_pandas(self.frame):
            sorted_rows = to_polars(self.frame)[rows]
            return sorted_rows.with_columns(_series(name, v) for name, v in derived.items()).select(
                pl.selectors.by_name(names)
            )
        frame = self.frame.iloc[rows].copy()
        for name, values in derived.items():
            frame[next((label for label in frame.columns if str(label) == name), name)] = values
        labels = {str(label): label for label in frame.columns}
        return frame[[labels[name] for name in names if name in labels]]


def _values(feature: Feature) -> Array:
    if feature.levels is None:
        return feature.values
    levels = [None if level == NO_VALUE else level for level in feature.levels]
    values: Array = np.array([*levels, None], dtype=object)[feature.values]
    return values


def _series(name: str, values: Array) -> pl.Series:
    return (
        pl.Series(name, values.tolist(), pl.String)
        if values.dtype == object
        else pl.Series(name, values)
    )


def _new_frame(columns: dict[str, Array]) -> Any:
    """Most pipelines are written for pandas, so a file's columns come that way if it is there."""
    if importlib.util.find_spec("pandas"):
        return importlib.import_module("pandas").DataFrame(columns)
    return pl.DataFrame([_series(name, values) for name, values in columns.items()])
