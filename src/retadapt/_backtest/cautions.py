"""What a backtest, or a deployment of its advice, should warn of."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from retadapt._agents.agent import Agent
from retadapt._agents.memories import Window, memory_name
from retadapt._agents.predictive.memory import Predictive
from retadapt._backtest.blend.blender import Blender
from retadapt._backtest.history import WARM_UP, Fit, History
from retadapt._errors import InputError
from retadapt._tables.table import Table
from retadapt._text import count, series

# A fit on less than this share of the rows that its memory usually holds is not the one backtested.
_THIN = 0.25


def cost_of_blending(blender: Blender, field: Sequence[Agent], fits: Sequence[Fit]) -> str:
    added = sum(memory not in [agent.memory for agent in field] for memory in blender.memories)
    return (
        f"predictive blends {len(blender.memories)} memories of this model, which adds "
        f"{count(added * len(fits), 'fit')} to this run. Deployed, it repeats this walk at each "
        "training and asks every one for each prediction. --score-last and --refit-every "
        "bound that."
    )


def about_the_walk(
    model: Any,
    history: History,
    field: Sequence[Agent],
    fits: Sequence[Fit],
    score_last: int | None,
) -> list[str]:
    notices = []
    if not getattr(model, "takes_weights", True):
        uneven = [
            a.name
            for a in field
            if isinstance(a.memory, Predictive)
            or np.ptp(history.training_set(history.chunk_weights(a.memory, fits[-1].at))[1])
        ]
        if uneven:
            notices.append(
                f"The model takes no sample_weight, so for {series(uneven)} rows are resampled by "
                "their weights."
            )
    unscored = fits[0].serves.start - max(
        WARM_UP, len(history.periods) - (score_last or len(history.periods))
    )
    if unscored:
        notices.append(
            f"{count(unscored, 'more period')} at the start had no usable past, and went unscored."
        )
    return notices


def about_labels(table: Table, history: History, cutoffs: Sequence[int]) -> list[str]:
    """Labels of one class often come first, as chargebacks do, and a fit then sees only those."""
    if table._classes is None or table._arrivals is None:
        return []
    arrived = np.unique(table._y[history.usable_rows(len(history.periods))])
    if len(arrived) == 1:
        raise InputError(
            f"Only rows of the class {table._classes.tolist()[arrived[0]]!r} have a label time "
            "within the table, so a model would learn nothing else. Give the other rows the time "
            "at which their label became certain, or use a delay alone."
        )
    skewed = 0
    for at in cutoffs:
        seen = table._y[history.rows(history.chunk_weights(Window(1), at))[0]]
        whole = table._y[history.periods.rows(history.usable_periods(at)[-1])]
        skewed += np.ptp(seen) == 0 and np.mean(whole == seen[0]) < 0.5
    if not skewed:
        return []
    return [
        f"At {skewed:,} of {count(len(cutoffs), 'fit')}, only a minority class of the newest "
        "period had its labels, which misleads every short memory. Add a delay as long as the "
        "slowest labels take."
    ]


def warn_if_thin(history: History, memory: Any) -> None:
    """As after a gap or a mistyped date, when the newest period holds only a few rows."""
    now = len(history.periods)
    fixed = Window(1) if isinstance(memory, Predictive) else memory
    cutoffs = [at for at in range(max(1, now - 20), now + 1) if len(history.usable_periods(at))]
    held = [history.chunk_weights(fixed, at) @ history.chunk_weight for at in cutoffs]
    if held[-1] < _THIN * np.median(held):
        warnings.warn(
            f"{memory_name(memory)} now rests on recent rows with a total weight of "
            f"{held[-1]:,.3g}, against {np.median(held):,.0f} as a rule. Look for a gap or a "
            "wrong date at the end of the rows, or use a longer memory.",
            stacklevel=4,
        )
