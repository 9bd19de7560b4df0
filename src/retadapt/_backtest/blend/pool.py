"""The memories that are blended."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from retadapt._agents.memories import AllHistory, Decay, Window
from retadapt._arrays import Array
from retadapt._backtest.blend.profiles import Profiles
from retadapt._backtest.history import History
from retadapt._tables.periods import YEAR
from retadapt._tables.table import Table
from retadapt._tables.times import DAY

_CYCLES = {"day": DAY, "week": 7 * DAY, "year": YEAR}
# The weight, in periods, that is spread over all history to fill in what a few periods lack.
_THIN_SHARE = 0.3


@dataclass(frozen=True)
class Expert:
    """A memory, and what trusting it says of the future: `recent`, `history` or `season`."""

    memory: Any
    belief: str


def experts_for(table: Table, history: History, horizon: int, cheap: bool) -> list[Expert]:
    """Which they are depends on the length of a period alone, never on the rows."""
    span = history.timeline.span
    assert span is not None
    cycles = [
        name for name, length in _CYCLES.items() if span.dated and 2 <= length / span.micros <= 400
    ]
    seasons = [Expert(Season(name, horizon), "season") for name in cycles]
    small = [
        Expert(AllHistory(), "history"),
        Expert(Decay(8), "history"),
        Expert(Decay(2), "recent"),
        Expert(Window(1), "recent"),
    ]
    if not cheap:
        return small + seasons[:1]
    profiles = Profiles(table, history)
    return [
        *small,
        *(Expert(memory, "recent") for memory in (Window(2), Window(4), Thin())),
        Expert(Window(16), "history"),
        Expert(Alike(profiles, 0), "season"),
        Expert(Alike(profiles, horizon), "season"),
        Expert(Lags(profiles, horizon), "season"),
        *seasons,
    ]


@dataclass(frozen=True)
class Thin:
    """The newest periods, over a thin layer of all the others."""

    name = "thin"

    def weights(self, ages: Array) -> Array:
        return _on_thin_layer(0.25**ages)


@dataclass(frozen=True)
class Season:
    """Periods at the same point of the day, week or year as the one to be predicted."""

    cycle: str
    horizon: int
    name = "season"

    def _weigh(self, history: History, usable: Array, at: int) -> tuple[Array, Array]:
        length, period = _CYCLES[self.cycle], history.periods.span.micros
        ago = history.moments[at] + (self.horizon - 1) * period - history.periods.starts[usable]
        off = np.abs((ago + length / 2) % length - length / 2)
        width = max(period / 2, length / 16)
        return usable, _on_thin_layer(np.exp(-0.5 * (off / width) ** 2))


@dataclass(frozen=True)
class Alike:
    """Periods that came `lead` after one which looked like the newest."""

    profiles: Profiles
    lead: int
    name = "alike"

    def _weigh(self, history: History, usable: Array, at: int) -> tuple[Array, Array]:
        distances = self.profiles.overall_distances(history, usable, at)[-1]
        return _by_closeness(usable, distances[: max(len(distances) - self.lead, 0)])


@dataclass(frozen=True)
class Lags:
    """Periods at those distances in time at which effects have so far been most alike."""

    profiles: Profiles
    horizon: int
    name = "lags"

    def _weigh(self, history: History, usable: Array, at: int) -> tuple[Array, Array]:
        distances = self.profiles.effect_distances(history, usable, at)
        size = len(distances)
        lags = np.abs(np.subtract.outer(np.arange(size), np.arange(size))).ravel()
        # A long lag has few pairs, so each is given two more of the average distance.
        means = (np.bincount(lags, distances.ravel()) + 4 * distances.mean()) / (
            np.bincount(lags) + 4
        )
        return _by_closeness(usable, means[self.horizon :][::-1])


def _by_closeness(usable: Array, distances: Array) -> tuple[Array, Array]:
    """1 for the nearest, and 1/e at the edge of the nearest fifth. The oldest have no distance."""
    closeness = np.zeros(len(usable))
    if len(distances):
        excess = distances - distances.min()
        closeness[-len(excess) :] = np.exp(-excess / max(np.quantile(excess, 0.2), 1e-9))
    return usable, _on_thin_layer(closeness)


def _on_thin_layer(weights: Array) -> Array:
    layered = weights + _THIN_SHARE / len(weights)
    return np.asarray(layered / layered.max())
