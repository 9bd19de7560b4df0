"""A table with its target, time and features settled."""

import os
from collections.abc import Iterable, Sequence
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
from retadapt._tables.reading import Dialect, RawTable, read
from retadapt._tables.times import HOUR, Times, read_times, stamp
from retadapt._text import count

Names = str | Sequence[str] | None
NEVER = np.iinfo(np.int64).max
_FEATURE_WAY_OUT = (
    "If the column holds codes, name it in --categorical; or leave it out with --drop."
)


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
        dialect = Dialect(
            separator, decimal, encoding, date_format, sheet, tuple(map(str, spellings))
        )
        raw = read(source, dialect)
        reader = ColumnReader(raw, dialect)
        self._name, self._notices = raw.name, raw.notices
        if target is None:
            raise InputError(
                f"Say what to predict with --target. The columns are {listing(raw.columns, 20)}."
            )
        self._target = raw.find(target)
        self._time = find_columns(raw, time)
        self._calendar = [one_of("calendar part", part, CALENDAR) for part in _split(calendar)]
        roles = {"weight": weight, "group": group, "label_time": label_time}
        self._roles = {role: raw.find(name) for role, name in roles.items() if name is not None}
        if self._target in [*self._time, *self._roles.values()]:
            raise InputError(f"{self._target!r} is the target, so it can have no other role.")

        span = None if period is None else Span.parse(period)
        times = self._read_time(reader, span)
        values = self._read_target(reader, task)
        self._order = self._choose_rows(values, times)
        self._clock = (
            self._take(times.clock) if times else np.arange(len(self._take(values.to_numpy())))
        )
        self._set_target(self._take_series(values))
        self._cut(span)
        self._read_roles(reader, times)
        self._frame = None if isinstance(source, (str, os.PathLike)) else source
        named = {"features": features, "drop": drop, "categorical": categorical}
        self._given = {option: find_columns(raw, names) for option, names in named.items()}
        self._read_features(reader)
        self._notices += cautions.about_features(self._features, self._y, self._target)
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
        return [self._y, self._clock, self._weights, self._arrivals, groups, columns]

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
        elif (
            times.offset is not None
            and times.known.any()
            and np.ptp(times.offset[times.known]) > 2 * HOUR
        ):
            self._notices.append("Times come from several zones, so periods are cut in UTC.")
            self._in_utc = True
            return times.in_utc()
        return times

    def _read_target(self, reader: ColumnReader, task: str | None) -> pl.Series:
        task = task and one_of("task", task, ["regression", "classification"])
        way_out = "If the values are classes, add --task classification."
        try:
            values = reader.numbers(self._target, way_out, required=task == "regression")
        except InputError:
            if task != "classification":
                raise
            values = None
        if values is None:
            values = reader.text(self._target)
        head = values.drop_nulls().head(10_000)
        two_valued = head.n_unique() <= 2 and values.drop_nulls().n_unique() == 2
        self._classified = task == "classification" or (
            not task and (values.dtype == pl.String or two_valued)
        )
        if not task:
            reason = (
                "is text"
                if values.dtype == pl.String
                else "has two values"
                if two_valued
                else "is a number"
            )
            kind = "classification" if self._classified else "regression"
            self._notices.append(f"The target {self._target!r} {reason}, so the task is {kind}.")
        return values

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

    def _take_series(self, values: pl.Series) -> pl.Series:
        return values if self._order is None else values.gather(self._order)

    def _set_target(self, values: pl.Series) -> None:
        self._classes: Array | None = None
        self._y: Array = values.to_numpy()
        if self._classified:
            distinct = values.unique().sort()
            limits.check(
                "classes", len(distinct), limits.CLASSES, "For a quantity, use --task regression."
            )
            if len(distinct) < 2:
                raise InputError(
                    f"The target {self._target!r} has only one class, so there is nothing to learn."
                )
            self._y = distinct.search_sorted(values).cast(pl.Int64).to_numpy()
            whole = distinct.dtype.is_float() and (distinct % 1 == 0).all()
            self._classes = (
                distinct.cast(pl.Int64, strict=False) if whole else distinct
            ).to_numpy()

    def _cut(self, span: Span | None) -> None:
        if span is None:
            span = choose_span(self._clock, self._dated)
            self._notices.append(f"No --period is given, so it is {span} ({span.words()}).")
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
            self._groups = categories(name, self._take_series(reader.text(name)))
        if times and (name := self._roles.get("label_time")):
            self._arrivals = self._take(label_arrivals(reader, name, times))
            if never := int((self._arrivals == NEVER).sum()):
                self._notices.append(
                    f"{count(never, 'row')} without a label time: scored, never trained on."
                )

    def _read_features(self, reader: ColumnReader) -> None:
        raw, given = reader.raw, self._given
        reserved = [
            self._target,
            *self._time,
            self._roles.get("weight"),
            self._roles.get("label_time"),
        ]
        if self._target in given["features"]:
            raise InputError(f"{self._target!r} is the target, so it cannot be a feature.")
        chosen = given["features"] or [name for name in raw.columns if name not in reserved]
        found, unencoded = [], []
        # Whether the user asked for a reading that the columns' own types do not show.
        self._recoded = bool(self._calendar)
        for name in (name for name in chosen if name not in given["drop"]):
            coded = name in given["categorical"]
            numbers = None if coded else reader.numbers(name, _FEATURE_WAY_OUT)
            column = self._take_series(reader.text(name) if numbers is None else numbers)
            self._recoded |= coded and raw.frame.schema[name].is_numeric()
            self._recoded |= (
                numbers is not None
                and self._frame is not None
                and raw.frame.schema[name] == pl.String
            )
            if column.null_count() == len(column):
                self._notices.append(f"Left out {name!r}, which is empty.")
                unencoded.append(Feature(name, np.full(len(column), np.nan)))
            elif numbers is not None:
                found.append(Feature(name, column.to_numpy()))
            elif not coded and _is_identifier(column):
                unencoded.append(categories(name, column))
                self._notices.append(
                    f"Left out {name!r}: {column.n_unique():,} different values in "
                    f"{count(len(column), 'row')}. To keep it, name it in --categorical."
                )
            else:
                found.append(categories(name, column))
        parts = {
            f"{part} of time" if part in raw.columns else part: part for part in self._calendar
        }
        found += [
            categories(name, calendar_part(part, self._clock)) for name, part in parts.items()
        ]
        self._features, self._unencoded = tuple(found), tuple(unencoded)
        self._parts, self._column_order = parts, [*(given["features"] or raw.columns), *parts]


def _is_identifier(text: pl.Series) -> bool:
    distinct = text.n_unique()
    dates = text.dtype == pl.String and text.head(100).str.contains(r"^\d+[-/.]\d+[-/.]\d+").all()
    return distinct > 20 and (distinct > 0.5 * (len(text) - text.null_count()) or dates)


def label_arrivals(reader: ColumnReader, column: str, times: Times) -> Array:
    """When each label arrived, on the clock of its row."""
    labels = read_times(reader, [column], need_dates=True)
    if not labels.dated:
        raise InputError(f"The label time {column!r} must hold dates, like the time.")
    zoned = labels.offset is not None and times.offset is not None
    clock = times.clock + labels.instant - times.instant if zoned else labels.clock
    return np.where(labels.known, clock, NEVER)


def _split(names: Names) -> list[str]:
    if names is None:
        return []
    return (
        [name.strip() for name in names.split(",") if name.strip()]
        if isinstance(names, str)
        else list(names)
    )


def find_columns(raw: RawTable, names: Names) -> list[str]:
    """Columns from a list or from text with commas, where a name may hold a comma itself."""
    if not isinstance(names, str):
        return list(dict.fromkeys(raw.find(name) for name in (names if names is not None else ())))
    pieces, found = names.split(","), []
    while pieces:
        size = next(
            (n for n in range(len(pieces), 1, -1) if ",".join(pieces[:n]) in raw.columns), 1
        )
        if name := ",".join(pieces[:size]).strip():
            found.append(raw.find(name))
        pieces = pieces[size:]
    return list(dict.fromkeys(found))
