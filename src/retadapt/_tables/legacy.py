"""The attributes that the backtest reads from a Table, until it reads a Dataset."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from retadapt._tables.design import Design, Feature, features_of
from retadapt._tables.frames import to_polars


@dataclass(frozen=True)
class Layout:
    schema: Any

    def read(self, frame: Any) -> "Whole":
        return Whole(self.schema.read(frame))


class Whole:
    def __init__(self, columns: Any) -> None:
        self.columns, self.size = columns, columns.size
        self.features, self.layout = features_of(columns), Layout(columns.schema)

    def own(self, rows: Any) -> Any:
        return self.columns.take(rows).own()


class Legacy:
    _data: Any
    _frame: Any = None

    @cached_property
    def _all(self) -> Any:
        return self._data.read(0, len(self._data.periods))

    def __getattr__(self, name: str) -> Any:
        if name in ("_y", "_clock", "_weights", "_arrivals"):
            return getattr(self._all, name[1:])
        if name in ("_classes", "_periods", "_dated", "_partial", "_leaks", "_moment", "_roles"):
            return getattr(self._data, name[1:])
        if name in ("_settings", "_describe"):
            return getattr(self._data, name[1:])
        raise AttributeError(name)

    @property
    def _groups(self) -> Any:
        return self._data.groups and Feature("", self._all.groups, self._data.groups)

    @property
    def _features(self) -> Any:
        return features_of(self._all.columns)

    @property
    def _recoded(self) -> bool:
        schema = self._data.schema
        coded = any(not levels.from_text for levels in schema.categories.values())
        return bool(schema.calendar or coded or (schema.text_numbers and schema.container.types))

    def _design(self, every_gap: bool = False) -> Design:
        return Design.of(self._all.columns, every_gap)

    def _columns(self, wanted: Any = ()) -> Any:
        from dataclasses import replace

        from retadapt._tables.own import Container, Origin, own_source

        data = self._data.with_columns(wanted)
        columns = data.read(0, len(data.periods)).columns
        if self._frame is not None:
            inputs = tuple(to_polars(self._frame).columns)
            names = [name for name in data.at_hand if name in inputs]
            frame = own_source(self._frame, names)
            schema = replace(data.schema, container=Container.of(frame, names), inputs=inputs)
            columns = replace(columns, schema=schema, origin=Origin(frame, self._all.positions))
        return Whole(columns)
