"""Keeps what is needed to score every agent overall, by period, by group and under resampling."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from retadapt._arrays import Array
from retadapt._backtest.metrics import Metric
from retadapt._errors import InputError
from retadapt._tables.table import Table


class SummedScores:
    """For ratios of sums, which need two numbers a period and no prediction kept."""

    def __init__(self, metric: Metric, table: Table, agents: int) -> None:
        self._metric, self._table = metric, table
        self._losses: list[Array] = []
        self._scales: list[float] = []
        groups = len(table._groups.levels or ()) if table._groups else 0
        self._by_group = np.zeros((agents + 1, groups))

    def add(self, rows: slice, predictions: Array) -> None:
        """One period's predictions."""
        table, y = self._table, self._table._y[rows]
        assert self._metric.losses is not None
        losses, scales = self._metric.losses(y, predictions), self._metric.scale(y)
        if table._weights is not None:
            losses, scales = losses * table._weights[rows], scales * table._weights[rows]
        self._losses.append(losses.sum(axis=1))
        self._scales.append(scales.sum())
        if table._groups:
            for sums, values in zip(self._by_group, [*losses, scales], strict=True):
                sums += np.bincount(table._groups.values[rows], values, len(sums))

    def resampled(self, counts: Array) -> Array:
        """Resamples by agents, where each resample counts each period so many times."""
        return _ratio(counts @ np.array(self._losses), (counts @ self._scales)[:, None])

    def by_period(self) -> Array:
        return _ratio(np.array(self._losses), np.array(self._scales)[:, None])

    def by_group(self) -> Array:
        return _ratio(self._by_group[:-1], self._by_group[-1]).T


class PooledScores:
    """For all other metrics, which are computed from every scored row at once."""

    def __init__(self, metric: Metric, table: Table, agents: int) -> None:
        self._metric, self._table, self._agents = metric, table, agents
        self._rows: list[Array] = []
        self._predictions: list[Array] = []

    def add(self, rows: slice, predictions: Array) -> None:
        self._rows.append(np.arange(rows.start, rows.stop))
        self._predictions.append(predictions)

    def resampled(self, counts: Array) -> Array:
        sizes, rows = [len(rows) for rows in self._rows], np.concatenate(self._rows)
        scores = np.empty((len(counts), self._agents))
        for agent in range(self._agents):
            score = self._scorer(rows, np.concatenate([part[agent] for part in self._predictions]))
            whole = len(counts) == 1
            scores[:, agent] = [
                self._attempt(score, np.repeat(row, sizes), whole) for row in counts
            ]
        return scores

    def by_period(self) -> Array:
        return np.array(
            [self._each_agent(*part) for part in zip(self._rows, self._predictions, strict=True)]
        )

    def by_group(self) -> Array:
        assert self._table._groups is not None
        rows, predictions = np.concatenate(self._rows), np.concatenate(self._predictions, axis=1)
        codes = self._table._groups.values[rows]
        sizes = np.bincount(codes, minlength=len(self._table._groups.levels or ()))
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
        return np.array(
            [self._each_agent(rows[member], predictions[:, member]) for member in members]
        )

    def _each_agent(self, rows: Array, predictions: Array) -> Sequence[float]:
        if not len(rows):
            return [np.nan] * self._agents
        return [self._attempt(self._scorer(rows, own), np.ones(len(rows))) for own in predictions]

    def _scorer(self, rows: Array, predictions: Array) -> Callable[[Array], float]:
        assert self._metric.pooled is not None
        weights = self._table._weights
        return self._metric.pooled(
            self._table._y[rows], predictions, None if weights is None else weights[rows]
        )

    def _attempt(
        self, score: Callable[[Array], float], counts: Array, whole: bool = False
    ) -> float:
        """A part of the rows may have no score, as with no positives. The whole must have one."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return score(counts)
        except Exception as error:
            if whole:
                raise InputError(
                    f"The metric {self._metric.name} raised {type(error).__name__}: {error}. It is "
                    "called as metric(y_true, y_pred), with probabilities for classes, and with "
                    "sample_weight if rows have weights."
                ) from error
            return np.nan


Scores = SummedScores | PooledScores


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))
