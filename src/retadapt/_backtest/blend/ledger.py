"""Holds a blend's predictions until their labels arrive."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from retadapt._arrays import Array
from retadapt._backtest.blend.recipe import Recipe
from retadapt._backtest.history import History, as_indices

_MOST_ROWS = 10_000
_RECENT = 4


@dataclass(frozen=True)
class Judged:
    """Rows of one period, with their labels and what was predicted for them."""

    period: int
    recipe: Recipe
    truth: Array
    weights: Array
    experts: Array
    mixture: Array


@dataclass(frozen=True)
class _Waiting:
    recipe: Recipe
    rows: Array
    weights: Array
    memories: Array
    known: Array


class Ledger:
    def __init__(self, y: Array, history: History) -> None:
        self._y, self._history = y, history
        self._waiting: dict[int, _Waiting] = {}
        self._recent: dict[int, Judged] = {}
        self._read_until = 0

    def add(self, period: int, recipe: Recipe, predictions: Array) -> None:
        """Of a large period it keeps a sample, weighted to stand for the whole."""
        size, own = predictions.shape[1], self._history.weights
        kept = np.arange(size)
        if size > _MOST_ROWS:
            kept = np.sort(np.random.default_rng(0).choice(size, _MOST_ROWS, replace=False))
        rows = self._history.periods.bounds[period] + kept
        weights = (np.ones(len(rows)) if own is None else own[rows]) * size / len(rows)
        memories = recipe.outputs.opened(predictions[:, kept])
        self._waiting[period] = _Waiting(recipe, rows, weights, memories, np.zeros(len(rows), bool))

    def arrivals(self, at: int) -> Iterator[Judged]:
        """The rows whose labels have come in since the last call, by the fit at that period."""
        history, ready = self._history, self._history.chunk_ready
        arrived = np.flatnonzero((self._read_until < ready) & (ready <= at))
        self._read_until = at
        for period in sorted(self._waiting.keys() & set(history.chunk_period[arrived].tolist())):
            waiting, chunks = (
                self._waiting[period],
                arrived[history.chunk_period[arrived] == period],
            )
            rows = np.concatenate([as_indices(history.chunk(chunk)) for chunk in chunks])
            new = np.isin(waiting.rows, rows) & (waiting.weights > 0)
            if new.any():
                yield (judged := self._judge(period, new))
                earlier = waiting.known.any()
                waiting.known[new] = True
                self._recent[period] = self._judge(period, waiting.known) if earlier else judged
                if len(self._recent) > _RECENT:
                    del self._recent[min(self._recent)]
            if ready[history.chunk_period == period].max() <= at:
                del self._waiting[period]

    def recent(self) -> list[Judged]:
        """All that is known of the latest few periods, newest first."""
        return [self._recent[period] for period in sorted(self._recent, reverse=True)]

    def _judge(self, period: int, which: Array) -> Judged:
        waiting = self._waiting[period]
        recipe, y = waiting.recipe, self._y[waiting.rows[which]]
        experts = recipe.experts(waiting.memories[:, which])
        mixture = np.tensordot(recipe.trust, experts, 1)
        return Judged(
            period, recipe, recipe.outputs.truth(y), waiting.weights[which], experts, mixture
        )
