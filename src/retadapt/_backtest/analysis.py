"""From scores to the data of a `backtest` result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from retadapt._agents.agent import Agent
from retadapt._agents.memories import AllHistory, Decay, Window
from retadapt._agents.predictive.memory import BELIEFS
from retadapt._arrays import Array
from retadapt._backtest import advice
from retadapt._backtest.agents import label
from retadapt._backtest.history import Fit, History
from retadapt._backtest.metrics import Metric
from retadapt._backtest.scores import Scores
from retadapt._errors import InputError
from retadapt._tables.table import Table


@dataclass
class Analysis:
    table: Table
    history: History
    fits: Sequence[Fit]
    agents: Sequence[Agent]
    baseline: Agent
    metric: Metric
    scores: Scores
    overlap: int

    def __post_init__(self) -> None:
        self._names = [agent.name for agent in self.agents]
        self._base = self._names.index(self.baseline.name)
        self._served = [(fit, period) for fit in self.fits for period in fit.serves]
        self._overall = self.scores.resampled(np.ones((1, len(self._served))))[0]
        if not np.isfinite(self._overall).all():
            raise InputError(
                f"The {self.metric.label} is undefined on the scored rows, as with one class, or "
                "weights or targets that are all 0. Choose another --metric, or score more periods."
            )
        self._advice = advice.advise(
            self._overall,
            self.scores.resampled,
            self._by_period,
            overlap=self.overlap,
            resamples=self.metric.resamples,
            baseline=self._base,
            fixed=np.flatnonzero([not hasattr(agent.memory, "_planner") for agent in self.agents]),
            greater_is_better=self.metric.greater_is_better,
        )

    def data(self) -> dict[str, Any]:
        found, table = self._advice, self.table
        periods = [{key: row[key] for key in ("start", "rows", "partial")} for row in self._periods]
        results = [
            {
                "agent": agent.name,
                "label": label(agent, self.history.timeline),
                "score": self._overall[index],
                **{
                    key: getattr(found, key)[index]
                    for key in ("score_low", "score_high", "gain", "gain_low", "gain_high")
                },
                **self._shape(agent),
                "by_period": [
                    {**row, "score": score}
                    for row, score in zip(periods, self._by_period[:, index].tolist(), strict=True)
                ],
            }
            for index, agent in enumerate(self.agents)
        ]
        chosen = self.agents[found.recommended].memory
        ages = np.arange(table.periods)
        own = not isinstance(chosen, (AllHistory, Window, Decay))
        return {
            "rows": table.rows,
            "periods": table.periods,
            "metric": self.metric.name,
            "greater_is_better": self.metric.greater_is_better,
            "baseline": self.baseline.name,
            "recommended": self._names[found.recommended],
            "best": self._names[found.best],
            "as_good": [self._names[index] for index in found.as_good],
            "results": results,
            "fits": [self._describe(fit) for fit in self.fits],
            # A user's memory cannot be stored, but its weights can.
            "rule": np.asarray(chosen.weights(ages[::-1]), dtype=float)[::-1]
            if own
            else chosen.name,
            "terms": {
                "period": self.history.timeline.noun,
                "metric": self.metric.label,
                "dated": table._dated,
            },
        }

    def cautions(self) -> list[str]:
        notices = []
        if self.table._partial:
            notices.append(
                f"The last {self.history.timeline.noun} is partial, and counts by its rows."
            )
        if np.isnan(self._advice.score_low).all():
            notices.append(
                f"Intervals need {advice.FEWEST_PERIODS} scored periods. Score more, "
                "or choose a shorter --period."
            )
        return notices

    def frames(self) -> dict[str, pl.DataFrame]:
        frames = {"period": self._tidy(pl.DataFrame(self._periods), self._by_period)}
        if groups := self.table._groups:
            scored = groups.values[self.history.served_rows(self.fits[0]).start :]
            sizes = np.bincount(scored, minlength=len(groups.levels or ()))
            units = pl.DataFrame({"group": groups.levels, "rows": sizes})
            frames["group"] = self._tidy(units, self.scores.by_group()).filter(pl.col("rows") > 0)
        return frames

    def beliefs(self, by_period: Sequence[Array]) -> pl.DataFrame:
        shares = pl.DataFrame(np.array(by_period), list(BELIEFS), orient="row")
        return pl.DataFrame(self._periods).select("start").hstack(shares)

    def _tidy(self, units: pl.DataFrame, scores: Array) -> pl.DataFrame:
        gain = advice.gains(scores, scores[:, [self._base]], self.metric.greater_is_better)
        pairs = pl.DataFrame({"agent": self._names}).join(
            units, how="cross", maintain_order="left_right"
        )
        return pairs.with_columns(score=scores.T.ravel(), gain=gain.T.ravel())

    @cached_property
    def _by_period(self) -> Array:
        return self.scores.by_period()

    @cached_property
    def _periods(self) -> list[dict[str, Any]]:
        periods, moment = self.history.periods, self.table._moment
        sizes = periods.sizes.tolist()
        return [
            {
                "start": moment(periods.starts[period]),
                "rows": sizes[period],
                "partial": bool(self.table._partial and period == len(periods) - 1),
                "cutoff": moment(self.history.moments[fit.at]),
            }
            for fit, period in self._served
        ]

    def _describe(self, fit: Fit) -> dict[str, Any]:
        moment, history = self.table._moment, self.history
        return {
            "cutoff": moment(history.moments[fit.at]),
            "newest": moment(history.periods.starts[history.usable_periods(fit.at)[-1]]),
            "rows": history.usable_count(fit.at),
            "predicts": moment(history.periods.starts[fit.serves.start]),
        }

    def _shape(self, agent: Agent) -> dict[str, Any]:
        """Its family, and how many periods' worth of rows it holds at the last fit."""
        family = {AllHistory: "all", Window: "window", Decay: "decay"}.get(
            type(agent.memory), "other"
        )
        if hasattr(agent.memory, "_planner"):
            return {"family": "predictive", "periods_held": None}
        weights = self.history.chunk_weights(agent.memory, self.fits[-1].at)
        by_period = np.zeros(len(self.history.periods))
        np.maximum.at(by_period, self.history.chunk_period, weights)
        return {"family": family, "periods_held": by_period.sum() / by_period.max()}
