"""A table with its target, time and features settled."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from retadapt._arrays import Array
from retadapt._errors import InputError, listing, one_of
from retadapt._tables import cautions, limits
from retadapt._tables.columns import Columns, Layout
from retadapt._tables.features import CALENDAR, Design, Feature, calendar_part, categories
from retadapt._tables.numbers import ColumnReader
from retadapt._tables.periods import Span, choose_span, cut, horizon_of
from retadapt._tables.reading import Dialect, Names, read
from retadapt._tables.selection import in_order, select_features
from retadapt._tables.target import encode_target, read_target
from retadapt._tables.times import HOUR, NEVER, Times, label_arrivals, read_times, stamp
from retadapt._text import count


class Table:
    """Rows with a target, sorted by time and cut into periods.

    `source` is a file, folder or pattern, a Polars or pandas frame, or a dict of columns. The
    other arguments are the command line's options of the same names. `notices` says what was
    guessed, dropped or filled.
    """

    def __init__(
        self,
        source: Any,
        *,
        target: str,
        time: Names = None,
        period: str | None = None,
        task: str | None = None,
        features: Names = None,
        drop: Names = None,
        categorical: Names = None,
        calendar: Names = None,
        weight: str | None = None,
        group: str | None = None,
        label_time: str | None = None,
        missing: str | float | Iterable[str | float] | None = None,
        date_format: str | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        sheet: str | int | None = None,
    ) -> None:
        spellings = [missing] if isinstance(missing, (str, int, float)) else missing or ()
        spelt = {"separator": separator, "encoding": encoding, "date_format": date_format}
        for option, value in spelt.items():
            if not isinstance(value, str | None):
                raise InputError(f"{option} must be text, not {value!r}.")
        gaps = tuple(str(spelling).strip() for spelling in spellings)
        named = None if target is None else str(target)
        dialect = Dialect(separator, decimal, encoding, date_format, sheet, gaps, named)
        raw = read(source, dialect)
        reader = ColumnReader(raw, dialect)
        self._name, self._notices = raw.name, raw.notices
        if target is None:
            raise InputError(
                f"Say what to predict with --target. The columns are {listing(raw.columns, 20)}."
            )
        self._target = raw.find(target)
        self._time = raw.find_all(time)
        self._calendar = [one_of("calendar part", part, CALENDAR) for part in _split(calendar)]
        roles = {"weight": weight, "group": group, "label_time": label_time}
        self._roles = {role: raw.find(name) for role, name in roles.items() if name is not None}
        if self._target in [*self._time, *self._roles.values()]:
            raise InputError(f"{self._target!r} is the target, so it can have no other role.")

        span = None if period is None else Span.parse(period)
        times = self._read_time(reader, span)
        values, classified = read_target(reader, self._target, task)
        self._order = self._choose_rows(values, times)
        values = in_order(values, self._order)
        self._clock = self._take(times.clock) if times else np.arange(len(values))
        self._y, self._classes = encode_target(values, self._target, classified)
        self._cut(span)
        self._read_roles(reader, times)
        self._frame = None if isinstance(source, (str, os.PathLike)) else source
        lists = {"features": features, "drop": drop, "categorical": categorical}
        self._given = {option: raw.find_all(names) for option, names in lists.items()}
        self._read_features(reader)
        self._notices += cautions.about_target(self._y, self._classes, self._target)
        self._leaks = list(cautions.about_leaks(self._features, self._y, self._target))
        self._notices += [*cautions.about_features(self._features), *self._leaks]
        self._dialect = Dialect(
            date_format=times.date_format if times else None, missing=dialect.missing
        )

    @property
    def rows(self) -> int:
        """How many rows have a target."""
        return len(self._y)

    @property
    def periods(self) -> int:
        """How many periods have rows."""
        return len(self._periods)

    @property
    def task(self) -> str:
        """`regression` or `classification`."""
        return "regression" if self._classes is None else "classification"

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features."""
        return tuple(feature.name for feature in self._features)

    @property
    def notices(self) -> tuple[str, ...]:
        """What was guessed, dropped or filled."""
        return tuple(dict.fromkeys(self._notices))

    def __repr__(self) -> str:
        return f"<Table: {self._describe()}>"

    def _describe(self) -> str:
        return (
            f"{self._name}, {count(self.rows, 'row')} in {count(self.periods, 'period')} of "
            f"{self._periods.span.words()}; {self.task} of {self._target!r} on "
            f"{count(len(self._features), 'feature')}"
        )

    def _settings(self) -> dict[str, Any]:
        return {
            "kind": "table",
            "target": self._target,
            "task": self.task,
            "classes": None if self._classes is None else [str(c) for c in self._classes],
            "time": self._time,
            "period": str(self._periods.span),
            "features": list(self.features),
            "categorical": [f.name for f in self._features if f.levels is not None],
            "calendar": self._calendar,
            "missing": list(self._dialect.missing),
            "date_format": self._dialect.date_format,
            "in_utc": self._in_utc,
            "given": self._given,
            **{role: self._roles.get(role) for role in ("weight", "group", "label_time")},
        }

    def _content(self) -> list[Any]:
        """All that a result can depend on, whatever file it came from and however it was spelt."""
        groups = None if self._groups is None else [self._groups.values, self._groups.levels]
        columns = [
            [feature.name, feature.values, feature.levels]
            for feature in (*self._features, *self._unencoded)
        ]
        # An estimator gets a frame's own columns, and may treat categories unlike text.
        types = [str(kind) for kind in getattr(self._frame, "dtypes", ())]
        coded = [i for i, kind in enumerate(types) if kind.lower().startswith(("categor", "enum"))]
        return [self._y, self._clock, self._weights, self._arrivals, groups, columns, coded]

    def _columns(self, wanted: Iterable[str] = ()) -> Columns:
        """The features, with any other column that the user named or that a pipeline `wanted`."""
        typed = {feature.name for feature in self._features}
        at_hand = {f.name for f in self._unencoded} | (
            set(self._time) if self._frame is not None else set()
        )
        extra = at_hand & {*wanted, *self._given["features"]}
        respelt = (
            [f.name for f in self._features if f.levels is None] if self._dialect.missing else []
        )
        layout = Layout(
            tuple(feature.without_rows() for feature in self._features),
            tuple(name for name in self._column_order if name in typed | extra),
            (*respelt, *self._parts),
            self._parts,
            tuple(self._time),
            self._in_utc,
            self._dialect,
        )
        return Columns(layout, self._features, self.rows, self._frame, self._order, self._unencoded)

    def _design(self, every_gap: bool = False) -> Design:
        design = Design.of(self._features, every_gap)
        if design.encoded > limits.ENCODED_COLUMNS:
            widest = max(self._features, key=lambda feature: len(feature.levels or ()))
            culprit = (
                f"{widest.name!r} has {len(widest.levels):,} levels. " if widest.levels else ""
            )
            limits.check(
                "encoded columns", design.encoded, limits.ENCODED_COLUMNS, culprit + "Use --drop."
            )
        return design

    def _moment(self, clock: Any) -> Any:
        """A point on the table's clock, as JSON and people read it."""
        if self._dated:
            return stamp(clock, with_time=self._periods.span.unit in ("s", "min", "h"))
        return int(clock) if clock == int(clock) else float(clock)

    def _read_time(self, reader: ColumnReader, span: Span | None) -> Times | None:
        wants_dates = bool((span and span.dated) or self._calendar or "label_time" in self._roles)
        times = read_times(reader, self._time, wants_dates) if self._time else None
        self._dated, self._in_utc = bool(times and times.dated), False
        if wants_dates and not self._dated:
            cause = f"{listing(self._time)} holds plain numbers" if times else "no --time is given"
            raise InputError(
                f"Calendar periods, --calendar and --label-time need dates, but {cause}. "
                "Name a column of dates with --time, or cut by rows, as in --period 500rows."
            )
        if times is None:
            self._notices.append("No --time is given, so rows are taken in the order they come.")
        elif not times.dated:
            self._notices.append(
                f"{listing(self._time)} holds plain numbers, which only put the rows in order."
            )
        elif (
            times.offset is not None
            and times.known.any()
            and np.ptp(times.offset[times.known]) > 2 * HOUR
        ):
            self._notices.append("Times come from several zones, so periods are cut in UTC.")
            self._in_utc = True
            return times.in_utc()
        return times

    def _choose_rows(self, target: pl.Series, times: Times | None) -> Array | None:
        """The positions of the usable rows in time order, or None if that is all as they stand."""
        keep = target.is_not_null().to_numpy()
        if lacking := int((~keep).sum()):
            self._notices.append(f"Left out {count(lacking, 'row')} without a target.")
        if times and (lacking := int((keep & ~times.known).sum())):
            self._notices.append(f"Left out {count(lacking, 'row')} without a time.")
            keep = keep & times.known
        if not keep.any():
            raise InputError(
                f"No row has a target{' and a time' if times else ''}. Check the columns."
            )
        order = np.flatnonzero(keep)
        if times and np.any(np.diff(times.clock[order]) < 0):
            return order[np.argsort(times.clock[order], kind="stable")]
        return None if keep.all() else order

    def _take(self, values: Array) -> Array:
        return values if self._order is None else values[self._order]

    def _cut(self, span: Span | None) -> None:
        if span is None:
            span = choose_span(self._clock, self._dated)
            self._notices.append(f"No --period is given, so it is {span}.")
        self._periods = cut(self._clock, span)
        limits.check("periods", self.periods, limits.PERIODS, "Choose a longer --period.")
        self._notices += cautions.about_periods(self._periods)
        if span.dated:
            self._partial = horizon_of(self._clock, span) < self._periods.ends[-1]
        else:
            self._partial = bool(self._periods.sizes[-1] < 0.9 * span.number)

    def _read_roles(self, reader: ColumnReader, times: Times | None) -> None:
        self._weights: Array | None = None
        self._groups: Feature | None = None
        self._arrivals: Array | None = None
        if name := self._roles.get("weight"):
            self._weights = reader.weights(name, self._order)
        if name := self._roles.get("group"):
            self._groups = categories(name, in_order(reader.text(name), self._order))
        if times and (name := self._roles.get("label_time")):
            self._arrivals = self._take(label_arrivals(reader, name, times))
            if never := int((self._arrivals == NEVER).sum()):
                self._notices.append(
                    f"{count(never, 'row')} without a label time: scored, never trained on."
                )

    def _read_features(self, reader: ColumnReader) -> None:
        given, columns = self._given, reader.raw.columns
        if self._target in given["features"]:
            raise InputError(f"{self._target!r} is the target, so it cannot be a feature.")
        roles = map(self._roles.get, ("weight", "label_time"))
        reserved = {self._target, *self._time, *roles}
        chosen = given["features"] or [name for name in columns if name not in reserved]
        kept = [name for name in chosen if name not in given["drop"]]
        found = select_features(reader, kept, given["categorical"], self._order)
        self._parts = {f"{p} of time" if p in columns else p: p for p in self._calendar}
        parts = [categories(n, calendar_part(p, self._clock)) for n, p in self._parts.items()]
        self._features, self._unencoded = (*found.features, *parts), tuple(found.left_out)
        self._column_order = [*(given["features"] or columns), *self._parts]
        # Whether the reading is one that the columns' own types do not show.
        from_text = found.numbers_from_text and self._frame is not None
        self._recoded = bool(self._calendar) or found.codes_from_numbers or from_text


def _split(names: Names) -> list[str]:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return [] if names is None else list(names)
