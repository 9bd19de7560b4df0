"""The `backtest` function."""

import os
from collections.abc import Callable
from typing import Any

from retadapt._agents.predictive.memory import Predictive
from retadapt._backtest import agents as lineup
from retadapt._backtest import cautions, walk
from retadapt._backtest.analysis import Analysis
from retadapt._backtest.blend.blender import Blender
from retadapt._backtest.blend.pool import experts_for
from retadapt._backtest.history import History, check_schedule, parse_delay
from retadapt._backtest.metrics import Metric, choose_metric
from retadapt._backtest.models import choice
from retadapt._backtest.result import BacktestResult
from retadapt._backtest.scores import PooledScores, SummedScores
from retadapt._errors import InputError
from retadapt._runs.fingerprint import fingerprint
from retadapt._runs.progress import announce
from retadapt._runs.store import open_store
from retadapt._runs.workers import Workers
from retadapt._studies.study import open_table
from retadapt._user_code import describe


def backtest(
    table: Any,
    *,
    learner: Any = None,
    agents: Any = None,
    baseline: Any = None,
    metric: str | Callable[..., float] | None = None,
    greater_is_better: bool | None = None,
    clip: float | None = None,
    horizon: int = 1,
    delay: str | None = None,
    refit_every: int = 1,
    score_last: int | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> BacktestResult:
    """Walks forward through a `Table`, fitting on the past alone, and says how much of it to keep.

    `learner` is a built-in's name or any scikit-learn estimator or pipeline. `metric` is a name or
    a function of (y_true, y_pred). The other arguments are the command line's options.
    """
    table = open_table(table)
    notices = list(table.notices)
    announce(notices)
    learner = choice.resolve(learner, table.task)
    scoring = choose_metric(metric, table._y, table._classes, greater_is_better, clip, notices)
    _check_probabilities(learner, scoring)
    horizon, refit_every, score_last = check_schedule(horizon, refit_every, score_last)
    wait = parse_delay(delay)
    history = History(
        table._periods, table._clock, table._dated, table._weights, table._arrivals, wait
    )
    fits = history.schedule(horizon, refit_every, score_last)
    linear = choice.is_linear(learner)
    defaults = lineup.default_memories(history.timeline) + ["predictive"] * linear
    field, base = lineup.choose_agents(agents, baseline, defaults)
    notices += cautions.about_labels(table, history, [fit.at for fit in fits])
    model = choice.bind(learner, table, history, fits[0].at)
    notices += [*model.notices, *cautions.about_the_walk(model, history, field, fits, score_last)]
    blender = None
    if any(isinstance(agent.memory, Predictive) for agent in field):
        blender = Blender(table, history, experts_for(table, history, horizon, linear))
        notices += [] if linear else [cautions.cost_of_blending(blender, field, fits)]
    announce(notices)

    walking = {
        "horizon": horizon,
        "delay": wait and str(wait),
        "refit_every": refit_every,
        "score_last": score_last,
    }
    fixed = {
        "data": {**table._settings(), "digest": fingerprint(table)},
        "learner": {"model": describe(learner), "digest": fingerprint(learner)},
        "metric": {
            "name": scoring.name,
            "clip": clip,
            "greater is better": scoring.greater_is_better,
            "digest": fingerprint(scoring.pooled if scoring.task is None else None),
        },
        "baseline": base.name,
        **walking,
    }
    extent = {"agents": {agent.name: fingerprint(agent.memory) for agent in field}}
    with (
        open_store(out, "backtest", fixed) as store,
        Workers(model, jobs, model.releases_gil, scheduler) as workers,
    ):
        store.check_extent(extent)
        memories = [agent.memory for agent in field]
        scores = (SummedScores if scoring.losses else PooledScores)(scoring, table, len(field))
        for period, predicted in walk.predictions(
            model, history, memories, blender, fits, workers, store, progress
        ):
            scores.add(history.periods.rows(period), predicted)

        analysis = Analysis(
            table, history, fits, field, base, scoring, scores, max(horizon, refit_every)
        )
        settings = {
            "agents": [agent.name for agent in field],
            "learner": describe(learner),
            **walking,
        }
        data = {
            "source": table._describe(),
            **analysis.data(),
            "settings": {**settings, "clip": clip, "table": table._settings()},
            "notices": notices + analysis.cautions(),
            "run": {"fixed": fixed, "extent": extent},
        }
        arguments = {
            "agents": settings["agents"],
            "baseline": base.name,
            "metric": scoring.name,
            **walking,
        }
        written = ", ".join(
            f"{name}={value!r}" for name, value in arguments.items() if value is not None
        )
        frames = analysis.frames() | (
            {"belief": analysis.beliefs(blender.beliefs)} if blender else {}
        )
        result = BacktestResult._build(
            data, frames, f"ra.backtest(table, learner=learner, {written})"
        )
        result._write(store)
    return result


def _check_probabilities(learner: Any, metric: Metric) -> None:
    if (
        metric.name in ("log_loss", "brier")
        and not isinstance(learner, str)
        and not hasattr(learner, "predict_proba")
    ):
        raise InputError(
            f"{metric.name} needs probabilities, and the model has no predict_proba. "
            "Use --metric error_rate or roc_auc."
        )
