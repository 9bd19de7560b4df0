"""Which rows a fit may use, and with what weight. All of `backtest`'s causality lives here."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from retadapt._agents.memories import weigh
from retadapt._agents.timeline import Timeline
from retadapt._arrays import Array
from retadapt._errors import InputError, whole
from retadapt._tables.periods import Periods, Span
from retadapt._text import count

WARM_UP = 2
Rows = slice | Array


@dataclass(frozen=True)
class Fit:
    """A fit made at the start of period `at`, which predicts the periods `serves`."""

    at: int
    serves: range


class History:
    """Sorted rows in chunks: the rows of one period whose labels are in by the same later period.

    A fit at period number `len(periods)` is made at `end`, which is how a model is deployed.
    """

    def __init__(
        self,
        periods: Periods,
        clock: Array,
        dated: bool,
        weights: Array | None = None,
        arrivals: Array | None = None,
        delay: Span | None = None,
        end: Any = None,
    ) -> None:
        self.periods, self.weights = periods, weights
        self.timeline = Timeline(
            np.ones(len(periods)),
            periods.span,
            *((periods.starts, periods.ends) if dated else (None, None)),
        )
        self.moments = np.r_[periods.starts, periods.ends[-1] if end is None else end]
        self.chunk_period = np.arange(len(periods))
        self.chunk_ready = self.chunk_period + 1
        self._bounds = periods.bounds
        self._order: Array | None = None
        if arrivals is not None or delay is not None:
            if delay and delay.dated and not dated:
                raise InputError(
                    f"A delay of {delay} needs dates. Name them with --time, or give the delay in "
                    "rows."
                )
            self._split(self._first_usable(clock, arrivals, delay))
        self.chunk_weight = np.diff(self._bounds).astype(float)
        if weights is not None:
            self.chunk_weight = np.array(
                [weights[self.chunk(c)].sum() for c in range(len(self.chunk_period))]
            )

    def chunk(self, index: int) -> Rows:
        span = slice(int(self._bounds[index]), int(self._bounds[index + 1]))
        return span if self._order is None else self._order[span]

    def usable_periods(self, at: int) -> Array:
        """Those with something to learn from, oldest first. The others have no age."""
        return np.flatnonzero(self._period_ready <= at)

    def usable_rows(self, at: int) -> Rows:
        return self.rows((self.chunk_ready <= at).astype(float))[0]

    def chunk_weights(self, memory: Any, at: int) -> Array:
        """What the memory gives to a row of each chunk, before the user's own weights."""
        usable = self.usable_periods(at)
        periods, weights = (
            memory._weigh(self, usable, at)
            if hasattr(memory, "_weigh")
            else weigh(memory, self.timeline, usable)
        )
        by_period = np.zeros(len(self.periods))
        by_period[periods] = weights
        chosen: Array = by_period[self.chunk_period] * (self.chunk_ready <= at)
        return chosen

    def rows(self, chunk_weights: Array) -> tuple[Rows, Array]:
        """The rows of the chunks with weight, in time order, and the memory's weight for each."""
        chunks = np.flatnonzero(chunk_weights)
        first, last = chunks[0], chunks[-1] + 1
        span = slice(int(self._bounds[first]), int(self._bounds[last]))
        weights = np.repeat(chunk_weights[first:last], np.diff(self._bounds[first : last + 1]))
        if self._order is None and len(chunks) == last - first:
            return span, weights
        rows = np.arange(span.start, span.stop) if self._order is None else self._order[span]
        kept = np.flatnonzero(weights)
        kept = kept[np.argsort(rows[kept], kind="stable")]
        return rows[kept], weights[kept]

    def training_set(self, chunk_weights: Array) -> tuple[Rows, Array]:
        """As `rows`, times the user's weights. A row without weight is left out, never passed."""
        rows, weights = self.rows(chunk_weights)
        if self.weights is not None:
            weights = weights * self.weights[rows]
            if not weights.all():
                return as_indices(rows)[weights > 0], weights[weights > 0]
        return rows, weights

    def usable_count(self, at: int) -> int:
        return int(np.diff(self._bounds) @ (self.chunk_ready <= at))

    def first_scored(self, horizon: int, score_last: int | None) -> int:
        total = len(self.periods)
        return max(
            WARM_UP, int(self._period_ready.min()) + horizon - 1, total - (score_last or total)
        )

    def schedule(self, horizon: int, refit_every: int, score_last: int | None) -> list[Fit]:
        total, first = len(self.periods), self.first_scored(horizon, score_last)
        if first >= total:
            raise InputError(
                f"Too few periods: there {'is' if total == 1 else 'are'} {total} of "
                f"{self.periods.span.words()}, and none is left to score after the first "
                f"{count(min(first, max(total, WARM_UP)), 'period')}. Choose a shorter --period, "
                "horizon or delay."
            )
        return [
            Fit(k - horizon + 1, range(k, min(k + refit_every, total)))
            for k in range(first, total, refit_every)
        ]

    def served_rows(self, fit: Fit) -> slice:
        return slice(
            int(self.periods.bounds[fit.serves.start]), int(self.periods.bounds[fit.serves.stop])
        )

    @cached_property
    def _period_ready(self) -> Array:
        ready = np.full(len(self.periods), len(self.periods) + 1)
        np.minimum.at(
            ready, self.chunk_period[self.chunk_weight > 0], self.chunk_ready[self.chunk_weight > 0]
        )
        return ready

    def _first_usable(self, clock: Array, arrivals: Array | None, delay: Span | None) -> Array:
        """For each row, the first period that starts strictly after its label has arrived."""
        ready = np.repeat(self.chunk_ready, self.periods.sizes)
        waits = [] if arrivals is None else [(self.moments, arrivals)]
        if delay and delay.dated:
            waits.append((self.moments, delay.shift(clock)))
        elif delay:
            waits.append((self.periods.bounds, np.arange(len(clock)) + delay.number))
        for starts, arrival in waits:
            ready = np.maximum(ready, np.searchsorted(starts, arrival, side="right"))
        return ready

    def _split(self, ready: Array) -> None:
        period = np.repeat(self.chunk_period, self.periods.sizes)
        keys = period * (len(self.periods) + 2) + ready
        if np.any(np.diff(keys) < 0):
            self._order = np.argsort(keys, kind="stable")
            keys = keys[self._order]
        firsts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
        self._bounds = np.r_[firsts, len(keys)]
        self.chunk_period, self.chunk_ready = np.divmod(keys[firsts], len(self.periods) + 2)


def as_indices(rows: Rows) -> Array:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def check_schedule(
    horizon: int, refit_every: int, score_last: int | None
) -> tuple[int, int, int | None]:
    last = None if score_last is None else whole("score_last", score_last)
    return whole("horizon", horizon), whole("refit_every", refit_every), last


def parse_delay(delay: str | None) -> Span | None:
    if delay is None or re.fullmatch(r"0+\s*[a-z]*", str(delay).strip().lower()):
        return None
    return Span.parse(delay, "delay")
