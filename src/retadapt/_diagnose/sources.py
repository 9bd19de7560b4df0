"""What `diagnose` needs of a table or a quadratic stream."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from retadapt._agents.timeline import Timeline
from retadapt._arrays import Purpose, generator
from retadapt._diagnose.fits import TableFits
from retadapt._diagnose.guesses import Descent
from retadapt._diagnose.track import Track, quadratic_track
from retadapt._errors import InputError, whole
from retadapt._learners.exact.learner import Exact
from retadapt._learners.stability import default_step, step_limit
from retadapt._streams.quadratic import Drift, Quadratic
from retadapt._streams.stream import About
from retadapt._studies.study import Study
from retadapt._tables import limits
from retadapt._tables.table import Table, dataset_of
from retadapt._text import series
from retadapt.theory import variance_step_limit

_MOST_DIMENSIONS = 2000


@dataclass(frozen=True)
class Source:
    """`starts` names every period, and `unit` is what a feature's effect is measured in."""

    about: About
    track: Track
    descent: Descent
    starts: list[Any]
    unit: str


def check_kind(stream: Any) -> None:
    if not isinstance(stream, (Table, Quadratic, Drift)):
        raise InputError(
            f"diagnose reads tables and quadratic or drift streams, not {type(stream).__name__}. "
            "Wrap a frame in Table(frame, target=…); for other streams, use compare."
        )


def read(study: Study, notices: list[str]) -> Source:
    return (_table if isinstance(study.stream, Table) else _quadratic)(study, notices)


def _table(study: Study, notices: list[str]) -> Source:
    data = dataset_of(study.stream)
    if unused := [role.replace("_", " ") for role in data.roles]:
        notices.append(f"diagnose ignores the {series(unused)}; only backtest uses that.")
    fits, periods = TableFits(data, notices), data.periods
    model, usual = fits.model, _usual_learner(study)
    limit = min(
        variance_step_limit(
            np.maximum(np.linalg.eigvalsh(model.steepest * x.T @ x / len(x)), 1e-12),
            usual.batch_size,
        )
        for x, _ in fits.parts
    )
    clocks = (periods.starts, periods.ends) if data.dated else (None, None)
    regression = data.task == "regression"
    return Source(
        About(
            data.describe(),
            Timeline(periods.sizes / periods.sizes.mean(), periods.span, *clocks),
            "mean squared error" if regression else "log loss",
            data.settings(),
        ),
        fits.track(),
        _descent(usual, limit, model.loss_per_objective * fits.target_scale**2),
        [data.moment(start) for start in periods.starts],
        data.target if regression else f"the log-odds of {data.target}",
    )


def _quadratic(study: Study, notices: list[str]) -> Source:
    stream, usual = study.stream, _usual_learner(study)
    about = stream._about()
    if isinstance(stream, Drift):
        seed = whole("first_seed", study.first_seed or 0, 0)
        notices.append(f"Each seed draws its own optima, and these are those of seed {seed}.")
        stream = stream.draw(generator(seed, Purpose.STREAM))
    limits.check("dimensions for diagnose", stream.optima.shape[1], _MOST_DIMENSIONS, "Use fewer.")
    descent = _descent(usual, step_limit(stream, usual.batch_size))
    tasks = list(range(1, len(stream.optima) + 1))
    return Source(about, quadratic_track(stream), descent, tasks, "the prediction")


def _usual_learner(study: Study) -> Exact:
    """SGD's settings as `compare` would take them, checked. A grid of step sizes is passed over."""
    keys = study.learner if study.learner.get("kind", "sgd") in ("sgd", "exact") else {}
    names = [name for name in ("step_size", "batch_size", "init_std") if name in keys]
    return Exact(**{name: keys[name] for name in names if not isinstance(keys[name], list)})


def _descent(learner: Exact, limit: float, unit: float = 1.0) -> Descent:
    stable = learner.step_size is not None and learner.step_size < limit
    step_size = learner.step_size if stable and learner.step_size else default_step(limit)
    return Descent(step_size, learner.batch_size, learner.init_std, unit)
