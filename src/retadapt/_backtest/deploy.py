"""A model for the period that starts now, made as the backtest made its own."""

import warnings
from typing import Any

from retadapt._agents.predictive.memory import Predictive
from retadapt._backtest import cautions, walk
from retadapt._backtest.blend.blender import Blender
from retadapt._backtest.blend.pool import experts_for
from retadapt._backtest.blend.recipe import BlendPredictor
from retadapt._backtest.history import History
from retadapt._backtest.models import choice
from retadapt._backtest.models.model import Predictor
from retadapt._runs.store import open_store
from retadapt._runs.workers import Workers
from retadapt._tables.table import Table


def deploy(
    learner: Any,
    table: Table,
    history: History,
    memory: Any,
    schedule: tuple[int, int, int | None],
    jobs: int,
) -> Predictor:
    """`schedule` is the horizon, the periods between refits and how many periods to score."""
    now, (horizon, _, score_last) = len(history.periods), schedule
    cautions.warn_if_thin(history, memory)
    for notice in [*table._leaks, *cautions.about_labels(table, history, [now])]:
        warnings.warn(notice, stacklevel=3)
    model = choice.bind(learner, table, history, now, deployed=True)
    model.prepare()
    if not isinstance(memory, Predictive):
        return model.deploy(memory, now)
    blender = Blender(
        table, history, experts_for(table, history, horizon, choice.is_linear(learner))
    )
    if history.first_scored(horizon, score_last) < now:
        fits = history.schedule(*schedule)
        with (
            open_store(None, "backtest", {}) as store,
            Workers(model, jobs, model.releases_gil) as workers,
        ):
            for _ in walk.predictions(
                model, history, [memory], blender, fits, workers, store, False
            ):
                pass  # The blender learns from what it has served.
    return BlendPredictor(
        tuple(model.deploy(own, now) for own in blender.memories), blender.recipe(now)
    )
