"""The backtested rule, applied from any moment."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from retadapt._arrays import Array
from retadapt._backtest.cautions import warn_if_thin
from retadapt._backtest.history import History, parse_delay
from retadapt._errors import InputError
from retadapt._tables.numbers import ColumnReader
from retadapt._tables.periods import Span, cut_back, horizon_of
from retadapt._tables.reading import Dialect, fold, read
from retadapt._tables.table import label_arrivals
from retadapt._tables.times import Times, read_times


def history_up_to(
    clock: Array,
    dated: bool,
    span: Span,
    weights: Array | None,
    arrivals: Array | None,
    delay: Span | None,
    end: Any = None,
) -> History:
    """Periods counted back from `end`, so that "four weeks" is four whole weeks on any day."""
    if end is None:
        end = horizon_of(clock, span) if span.dated else clock[-1] + 1
    history = History(cut_back(clock, span, end), clock, dated, weights, arrivals, delay, end)
    if not len(history.usable_periods(len(history.periods))):
        raise InputError(
            "No row has a label by then, so there is nothing to train on. Check the delay and "
            "label times."
        )
    return history


def row_weights(
    source: Any, memory: Any, table: Mapping[str, Any], delay: str | None, as_of: Any
) -> Array:
    """One weight for each row of `source`, in its order. `table` is the backtest's settings."""
    dialect = Dialect(
        date_format=table["date_format"], missing=tuple(table["missing"]), target=table["target"]
    )
    reader = ColumnReader(raw := read(source, dialect), dialect)
    span, size = Span.parse(table["period"]), raw.frame.height
    times = Times(np.arange(size), np.ones(size, dtype=bool), dated=False)
    if table["time"]:
        times = read_times(reader, [raw.find(name) for name in table["time"]], span.dated)
        times = times.in_utc() if table["in_utc"] else times
    usable = times.known.copy()
    if fold(table["target"]) in map(fold, raw.columns):
        text = reader.text if table["classes"] else reader.text_of_values
        usable &= text(raw.find(table["target"])).is_not_null().to_numpy()
    end = None if as_of is None else _moment(as_of, times)
    if end is not None:
        usable &= times.clock < end
    if not usable.any():
        raise InputError("No row with a target comes before that moment. Check as_of.")
    order = np.flatnonzero(usable)[np.argsort(times.clock[usable], kind="stable")]
    weights = arrivals = None
    if table["weight"]:
        weights = reader.weights(raw.find(table["weight"]), order)
    if table["label_time"]:
        arrivals = label_arrivals(reader, raw.find(table["label_time"]), times)[order]
    history = history_up_to(
        times.clock[order], times.dated, span, weights, arrivals, parse_delay(delay), end
    )
    warn_if_thin(history, memory)
    rows, kept = history.training_set(history.chunk_weights(memory, len(history.periods)))
    result = np.zeros(size)
    result[order[rows]] = kept
    return result


def _moment(as_of: Any, times: Times) -> Any:
    if not times.dated:
        if isinstance(as_of, (int, float, np.number)):
            return as_of
        raise InputError(
            "This table has no dates, so as_of is a row number or a value of its time column."
        )
    dialect = Dialect()
    moment = read_times(
        ColumnReader(read({"as_of": [str(as_of)]}, dialect), dialect), ["as_of"], True
    )
    if not (moment.dated and moment.known[0]):
        raise InputError(f"as_of must be a date or time, such as '2026-03-02', not {as_of!r}.")
    if moment.offset is not None and times.offset is not None:
        nearest = np.argmin(np.abs(times.instant - moment.instant[0]))
        return int(moment.instant[0] + times.offset[nearest])
    return int(moment.clock[0])
