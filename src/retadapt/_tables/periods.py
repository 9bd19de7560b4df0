"""Spans of time or rows, and the cutting of sorted rows into periods."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from retadapt._arrays import Array
from retadapt._errors import InputError
from retadapt._tables.times import DAY, HOUR, SECOND
from retadapt._text import count

_FIXED = {"s": SECOND, "min": 60 * SECOND, "h": HOUR, "d": DAY, "w": 7 * DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_NOUNS = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week"}
_NOUNS |= {"mo": "month", "q": "quarter", "y": "year", "rows": "row"}
_UNITS = {word: unit for unit, noun in _NOUNS.items() for word in (unit, noun, noun + "s")}
_FIRST_MONDAY = 4 * DAY
YEAR = 365.25 * DAY


@dataclass(frozen=True)
class Span:
    number: int
    unit: str

    @classmethod
    def parse(cls, text: object, what: str = "period") -> Self:
        match = re.fullmatch(r"([0-9]{0,9})\s*([a-z]+)", str(text).strip().lower())
        if not match or match[2] not in _UNITS or int(match[1] or 1) < 1:
            raise InputError(
                f"Cannot read the {what} {text!r}. Write it like 30min, 12h, 1d, 1w, 1mo, 1q, 1y "
                "or 500rows."
            )
        span = cls(int(match[1] or 1), _UNITS[match[2]])
        if span.dated and span.micros > 1000 * YEAR:
            raise InputError(f"The {what} {text!r} is longer than 1,000 years. Shorten it.")
        return span

    def __str__(self) -> str:
        return f"{self.number}{self.unit}"

    @property
    def dated(self) -> bool:
        return self.unit != "rows"

    @property
    def noun(self) -> str:
        """What to call one period."""
        return _NOUNS[self.unit] if self.number == 1 and self.dated else "period"

    @property
    def micros(self) -> float:
        """The usual length."""
        return self.number * (_FIXED.get(self.unit) or _MONTHS[self.unit] * YEAR / 12)

    def words(self, times: float = 1) -> str:
        total = self.number * times
        if self.unit == "h" and total >= 48 and total % 24 == 0:
            return count(total / 24, "day")
        return count(total, _NOUNS[self.unit])

    def cell(self, clock: Array) -> Array:
        """The number of the calendar period that each time falls in."""
        if self.unit in _FIXED:
            return (clock - self._origin) // int(self.micros)
        months = clock.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
        return months // (self.number * _MONTHS[self.unit])

    def start(self, cell: Array) -> Array:
        if self.unit in _FIXED:
            return cell * int(self.micros) + self._origin
        months = (cell * self.number * _MONTHS[self.unit]).astype("datetime64[M]")
        return months.astype("datetime64[us]").astype(np.int64)

    def shift(self, clock: Array, times: int | Array = 1) -> Array:
        if self.unit in _FIXED:
            return clock + times * int(self.micros)
        clock, months = np.broadcast_arrays(clock, times * self.number * _MONTHS[self.unit])
        moments = pl.Series(clock.astype("datetime64[us]"))
        return (
            moments.dt.offset_by(pl.Series(months).cast(pl.String) + "mo").dt.epoch("us").to_numpy()
        )

    @property
    def _origin(self) -> int:
        return _FIRST_MONDAY if self.unit == "w" else 0


@dataclass(frozen=True)
class Periods:
    """Period k holds the sorted rows `bounds[k]` to `bounds[k + 1]`.

    `starts` and `ends` are on the table's clock, which counts rows where there is no time.
    """

    span: Span
    bounds: Array
    starts: Array
    ends: Array

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def sizes(self) -> Array:
        return np.diff(self.bounds)

    def rows(self, period: int) -> slice:
        return slice(int(self.bounds[period]), int(self.bounds[period + 1]))


def cut(clock: Array, span: Span) -> Periods:
    """Periods without rows do not exist, and rows that share a time are never parted."""
    if span.dated:
        cells = span.cell(clock)
        firsts = np.flatnonzero(np.r_[True, cells[1:] != cells[:-1]])
        starts, ends = span.start(cells[firsts]), span.start(cells[firsts] + 1)
    else:
        marks = np.searchsorted(clock, clock[span.number - 1 :: span.number], side="right")
        firsts = np.unique(np.r_[0, marks[marks < len(clock)]])
        starts = clock[firsts]
        ends = clock[np.r_[firsts[1:], len(clock)] - 1] + 1
    return Periods(span, np.r_[firsts, len(clock)], starts, ends)


def cut_back(clock: Array, span: Span, end: int) -> Periods:
    """As `cut`, but counted back from `end`, so that the last period is a whole one."""
    if not span.dated:
        mirrored = cut(-clock[::-1], span)
        bounds = len(clock) - mirrored.bounds[::-1]
        return Periods(span, bounds, clock[bounds[:-1]], clock[bounds[1:] - 1] + 1)
    last = np.array([end])
    # Months are uneven, so the count by their usual length can be one out.
    ages = (end - 1 - clock) // int(span.micros)
    if span.unit in _MONTHS:
        edges = span.shift(last, -np.arange(ages[0] + 3))
        ages = np.searchsorted(-edges, -clock, side="left") - 1
    firsts = np.flatnonzero(np.r_[True, ages[1:] != ages[:-1]])
    return Periods(
        span,
        np.r_[firsts, len(clock)],
        span.shift(last, -ages[firsts] - 1),
        span.shift(last, -ages[firsts]),
    )


def choose_span(clock: Array, dated: bool) -> Span:
    """About fifty periods, unless that would leave them with only a handful of rows."""
    wanted = float(np.clip(len(clock) / 40, 5, 50))
    if dated:
        sample = clock[:: max(1, len(clock) // 100_000)]
        spans = [
            Span.parse(s)
            for s in ["1y", "1q", "1mo", "1w", "1d", "12h", "6h", "1h", "10min", "1min"]
        ]
        counts = np.array([len(np.unique(span.cell(sample))) for span in spans])
        best = int(np.argmin(np.abs(np.log(counts / wanted))))
        if counts[best] >= 4:
            return spans[best]
    rows = max(1, int(len(clock) / wanted))
    scale = 10 ** max(0, len(str(rows)) - 2)
    return Span(rows // scale * scale, "rows")


def horizon_of(clock: Array, span: Span) -> int:
    """When the sorted rows end: a usual step after the last, or with its period if that is near."""
    steps = np.diff(np.unique(clock[-100_000:]))
    period_end = int(span.start(span.cell(clock[-1:]) + 1)[0])
    if not len(steps):
        return period_end
    step = int(np.median(steps))
    # Nights and weekends are gaps that every period has, so they do not make the last one short.
    bounds = cut(clock, span).bounds[-9:-1]
    lasts = clock[bounds[bounds > 0] - 1]
    slack = span.start(span.cell(lasts) + 1) - lasts
    usual_slack = max(1.5 * step, float(np.quantile(slack, 0.75)) if len(slack) else 0)
    return period_end if period_end - clock[-1] <= usual_slack else int(clock[-1]) + step
