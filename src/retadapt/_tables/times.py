"""Reads dates and times, in one column or several."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from retadapt._arrays import Array
from retadapt._errors import InputError, listing
from retadapt._tables.numbers import ColumnReader

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+"
_CLOCK = (
    r"(?:(?:t|,?\s+(?:at\s+)?|_)(?<hour>\d{1,2})"
    r"(?:[:.h](?<minute>\d{2})(?:[:.](?<second>\d{2})(?:[.,](?<fraction>\d+))?)?)?"
    r"\s*(?<half>[ap])?(?:\.?m\.?)?"
    r"\s*(?<zone>z|utc|gmt)?\s*(?:(?<sign>[-+])(?<zone_hour>\d{2}):?(?<zone_minute>\d{2})?)?)?$"
)
_FIELD = r"\d{1,4}|[a-z]{3,9}"
_STAMP = rf"^(?<a>{_FIELD})[-/.,\s]+(?<b>{_FIELD})[-/.,\s]+(?<c>\d{{1,4}})\.?{_CLOCK}"
# Shorter spellings, rewritten as three fields.
_REWRITES = [
    (_WEEKDAY, ""),
    (r"(\d)(?:st|nd|rd|th)\b", "${1}"),
    (r"^(\d{4})(\d\d)(\d\d)[t_ ]?(\d\d)(\d\d)(\d\d)(z?)$", "${1}-${2}-${3} ${4}:${5}:${6}${7}"),
    (r"^(\d{4})(\d\d)(\d\d)[t_ ]?(\d\d)(\d\d)$", "${1}-${2}-${3} ${4}:${5}"),
    (r"^(\d{4})(\d\d)(\d\d)(\s|$)", "${1}-${2}-${3}${4}"),
    (r"^(\d{4})[-/ m]?(\d\d|[a-z]{3,9})$", "${1}-${2}-01"),
    (r"^(\d\d?|[a-z]{3,9})[-/. ](\d{4})$", "${2}-${1}-01"),
    (r"^(\d\d?)([a-z]{3})(\d{4})", "${1}-${2}-${3}"),
    *[(rf"^(\d{{4}})[- ]?q{q + 1}$", f"${{1}}-{3 * q + 1}-01") for q in range(4)],
    *[(rf"^q{q + 1}[- ]?(\d{{4}})$", f"${{1}}-{3 * q + 1}-01") for q in range(4)],
]
_ISO = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d)?$"
_PARTS = ["year", "month", "day", "hour", "minute", "second"]


@dataclass(frozen=True)
class Times:
    """Microseconds on the local clock; or, if `dated` is false, numbers that only give an order."""

    clock: Array
    known: Array
    offset: Array | None = None
    dated: bool = True
    date_format: str | None = None

    def in_utc(self) -> "Times":
        return Times(self.instant, self.known, np.zeros_like(self.clock), True, self.date_format)

    @property
    def instant(self) -> Array:
        return self.clock if self.offset is None else self.clock - self.offset


def read_times(reader: ColumnReader, columns: Sequence[str], need_dates: bool = False) -> Times:
    first = reader.raw.frame[columns[0]]
    if len(columns) == 1 and first.dtype == pl.Datetime:
        local = first.dt.replace_time_zone(None).dt.epoch("us")
        zoned = getattr(first.dtype, "time_zone", None) is not None
        return _times(local, local - first.dt.epoch("us") if zoned else None)
    if len(columns) == 1 and first.dtype == pl.Date:
        return _times(first.dt.epoch("us"))
    texts = [reader.text_of_values(column) for column in columns]
    if reader.dialect.date_format is None:
        numbers = texts[0].cast(pl.Float64, strict=False)
        if numbers.null_count() == texts[0].null_count() < len(numbers):
            if len(columns) == 1 and (times := _from_numbers(reader, numbers, need_dates)):
                return times
            if len(columns) > 1 and _within(numbers, 1000, 2999):
                return _from_parts(reader, columns, texts)
    if len(columns) == 2:  # A workbook stores a date as midnight, and a time on a day in 1899.
        texts = [texts[0].str.strip_suffix(" 00:00:00"), texts[1].str.replace(r"^1899-\S+ ", "")]
    joined = pl.select(pl.concat_str(texts, separator=" ")).to_series()
    return _from_text(reader, joined, listing(columns))


def _times(clock: pl.Series, offset: pl.Series | None = None, order: str | None = None) -> Times:
    return Times(
        clock.fill_null(0).to_numpy(),
        clock.is_not_null().to_numpy(),
        None if offset is None else offset.fill_null(0).to_numpy(),
        date_format=order,
    )


def _within(numbers: pl.Series, low: float, high: float) -> bool:
    return numbers.is_between(low, high).all()


def _from_numbers(reader: ColumnReader, numbers: pl.Series, need_dates: bool) -> Times | None:
    """Counts since 1970, workbook days, years or a bare order. None for digits that spell dates."""
    text = numbers.drop_nulls().cast(pl.Int64, strict=False).cast(pl.String)
    if text.str.contains(r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-3]\d(?:\d{4}|\d{6})?)?$").all():
        return None
    for unit, micros in [
        ("seconds", 1e6),
        ("milliseconds", 1e3),
        ("microseconds", 1),
        ("nanoseconds", 1e-3),
    ]:
        if _within(numbers * micros, 3e14, 5e15):
            reader.raw.notices.append(f"Times in {numbers.name!r} are {unit} since 1970.")
            return _times((numbers * micros).round().cast(pl.Int64))
    if need_dates and _within(numbers, 20_000, 70_000):
        reader.raw.notices.append(f"Times in {numbers.name!r} are a spreadsheet's day numbers.")
        return _times(((numbers - 25_569) * 86_400).round().cast(pl.Int64) * SECOND)
    if need_dates and _within(numbers, 1000, 2999) and (numbers % 1 == 0).all():
        return _times(
            pl.select(pl.datetime(numbers.cast(pl.Int32), 1, 1)).to_series().dt.epoch("us")
        )
    return Times(numbers.fill_null(0).to_numpy(), numbers.is_not_null().to_numpy(), dated=False)


def _from_parts(reader: ColumnReader, columns: Sequence[str], texts: list[pl.Series]) -> Times:
    if len(columns) > len(_PARTS):
        raise InputError(f"--time takes at most six columns: {', '.join(_PARTS)}.")
    if columns[1].lower().startswith(("week", "wk", "quarter", "doy", "day")):
        raise InputError(
            f"After a year, --time takes the month, the day and so on, not {columns[1]!r}. "
            "Put them in that order, or make one column of dates."
        )
    joined = pl.select(pl.concat_str(texts, separator=" ")).to_series()
    texts[1] = texts[1].zip_with(texts[1].str.contains(r"^\d"), _month(texts[1]).cast(pl.String))
    parts = {n: text.cast(pl.Float64, strict=False) for n, text in zip(_PARTS, texts, strict=False)}
    if "hour" in parts and texts[3].str.contains(":").any():
        date = pl.concat_str(texts[:3], separator="-")
        stamps = pl.select(pl.concat_str(date, texts[3], separator=" ")).to_series()
        return _from_text(reader, stamps, listing(columns))
    clock = _assemble(pl.DataFrame(parts).cast(pl.Int64, strict=False))
    _refuse_unread(reader, joined, clock, listing(columns))
    return _times(clock)


def _month(text: pl.Series) -> pl.Series:
    numbers = {name: index + 1 for index, name in enumerate(_MONTHS)}
    short = text.str.to_lowercase().str.slice(0, 3)
    return short.replace_strict(numbers, default=None, return_dtype=pl.Int64)


def _assemble(parts: pl.DataFrame) -> pl.Series:
    """Microseconds from columns of parts; null where they make no date."""
    defaults = {"day": 1, "hour": 0, "minute": 0, "second": 0, "micros": 0}
    parts = parts.with_columns(
        pl.lit(v, pl.Int64).alias(k) for k, v in defaults.items() if k not in parts
    )
    year, month, day, hour, minute, second = map(pl.col, _PARTS)
    date = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)
    valid = hour.is_between(0, 24) & minute.is_between(0, 59) & second.is_between(0, 60)
    micros = date.dt.epoch("us") + ((hour * 60 + minute) * 60 + second) * SECOND + pl.col("micros")
    return parts.select(pl.when(valid & year.is_between(1000, 9998)).then(micros)).to_series()


def _from_text(reader: ColumnReader, text: pl.Series, name: str) -> Times:
    given = reader.dialect.date_format
    if text.str.contains(_ISO).all() and not (given and given.startswith("%Y-%d")):
        full = text.str.replace("T", " ").str.replace(r"^(.{10})$", "${1} 00:00:00")
        clock = full.str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False).dt.epoch("us")
        if clock.null_count() == text.null_count():
            return _times(clock)
    distinct = text.drop_nulls().unique(maintain_order=True)
    if given and "%" in given:
        parsed = _by_pattern(distinct, given)
    else:
        parsed, given = _by_fields(reader, distinct, name)
    rows = text.to_frame("text").join(
        parsed.with_columns(text=distinct), on="text", how="left", maintain_order="left"
    )
    _refuse_unread(reader, text, rows["clock"], name)
    zoned = rows["offset"].null_count() < rows.height
    return _times(rows["clock"], rows["offset"] if zoned else None, given)


def _by_pattern(text: pl.Series, pattern: str) -> pl.DataFrame:
    clocks, offsets = [], []
    for value in text:
        try:
            moment = datetime.strptime(value, pattern)
        except Exception:  # A bad pattern raises more than ValueError.
            moment = None
        offset = moment.utcoffset() if moment else None
        clocks.append(moment.replace(tzinfo=None) if moment else None)
        offsets.append(None if offset is None else int(offset.total_seconds()) * SECOND)
    clock = pl.Series(clocks, dtype=pl.Datetime("us")).dt.epoch("us")
    return pl.DataFrame({"clock": clock, "offset": pl.Series(offsets, dtype=pl.Int64)})


def _by_fields(reader: ColumnReader, text: pl.Series, name: str) -> tuple[pl.DataFrame, str | None]:
    """Reads three fields and a clock, and settles the fields' order from the whole column."""
    lowered = text.str.to_lowercase()
    for pattern, replacement in _REWRITES:
        lowered = lowered.str.replace(pattern, replacement)
    fields = lowered.str.extract_groups(_STAMP).struct.unnest()
    given = reader.dialect.date_format
    if given is not None and given.lower() not in ("dmy", "mdy", "ymd"):
        raise InputError(
            f"--date-format takes dmy, mdy, ymd or a pattern like %d/%m/%Y, not {given!r}."
        )
    orders = [given.lower()] if given else ["dmy", "mdy"]
    readings = {order: _clock(fields, order) for order in orders}
    order = min(readings, key=lambda candidate: readings[candidate].null_count())
    clock = readings[order]
    if not given and not readings["dmy"].equals(readings["mdy"]):
        if not any(reading.null_count() for reading in readings.values()):
            example = text.filter(readings["dmy"] != readings["mdy"])[0]
            raise InputError(
                f"Dates in {name}, such as {example!r}, fit both day first and month first. "
                "Say which with --date-format dmy or --date-format mdy."
            )
        first = "day" if order == "dmy" else "month"
        reader.raw.notices.append(f"Dates in {name} have the {first} first.")
        given = order
    minutes = _number("zone_hour") * 60 + _number("zone_minute").fill_null(0)
    signed = pl.when(pl.col("sign") == "-").then(-minutes).otherwise(minutes) * 60 * SECOND
    offset = fields.select(pl.coalesce(signed, pl.when(pl.col("zone").is_not_null()).then(0)))
    return pl.DataFrame({"clock": clock, "offset": offset.to_series()}), given


def _number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64, strict=False)


def _clock(fields: pl.DataFrame, order: str) -> pl.Series:
    fields = fields.with_columns(month_a=_month(fields["a"]), month_b=_month(fields["b"]))
    a, b, c = map(_number, "abc")
    year_first = (pl.col("a").str.len_chars() == 4) & a.is_not_null() | pl.lit(order == "ymd")
    named_b = pl.col("month_b").is_not_null()
    month_first = pl.col("month_a").is_not_null() | (pl.lit(order == "mdy") & ~named_b)
    year = pl.when(year_first).then(a).otherwise(c)
    hour = _number("hour").fill_null(0)
    afternoon = (pl.col("half") == "p").cast(pl.Int64) * 12
    return _assemble(
        fields.select(
            year=year + pl.when(year < 69).then(2000).when(year < 100).then(1900).otherwise(0),
            month=pl.coalesce(
                "month_a", "month_b", pl.when(month_first & ~year_first).then(a).otherwise(b)
            ),
            day=pl.when(year_first).then(c).when(month_first).then(b).otherwise(a),
            hour=pl.coalesce(hour % 12 + afternoon, hour),
            minute=_number("minute").fill_null(0),
            second=_number("second").fill_null(0),
            micros=pl.col("fraction")
            .str.pad_end(6, "0")
            .str.head(6)
            .cast(pl.Int64, strict=False)
            .fill_null(0),
        )
    )


def _refuse_unread(reader: ColumnReader, text: pl.Series, clock: pl.Series, name: str) -> None:
    unread = np.flatnonzero((clock.is_null() & text.is_not_null()).to_numpy())
    if len(unread):
        row = int(unread[0])
        raise InputError(
            f"In {name}, {reader.raw.place(row)} has {text[row]!r}, which is not a date that fits "
            "the rest. Correct it, or give the spelling with --date-format, as in '%d/%m/%Y %H:%M'."
        )


def stamp(clock: int, with_time: bool = False) -> str:
    """ISO text; a date alone at midnight, unless the time is asked for."""
    unit = "D" if clock % DAY == 0 and not with_time else "s"
    return str(np.datetime64(int(clock), "us").astype(f"datetime64[{unit}]"))
