"""Gains with intervals, and a recommendation that allows for having picked the best of many."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

from retadapt._arrays import Array

FEWEST_PERIODS = 4


@dataclass(frozen=True)
class Advice:
    """Arrays over agents, and positions among them."""

    gain: Array
    gain_low: Array
    gain_high: Array
    score_low: Array
    score_high: Array
    best: int
    recommended: int
    as_good: list[int]


def block_length(differences: Array, overlap: int) -> int:
    """Longer as the periods' differences from the baseline persist, by the rule for an AR(1).

    It is at least `overlap`, the number of periods that lean on one model.
    """
    periods, centred = len(differences), np.nan_to_num(differences)
    centred = centred - centred.mean(axis=0)
    power = (centred**2).sum(axis=0)
    lagged = (centred[1:] * centred[:-1]).sum(axis=0)[power > 0] / power[power > 0]
    persistence = np.clip(np.median(lagged), 0, 0.9) if len(lagged) else 0
    wanted = min(1.5 * (2 * persistence / (1 - persistence**2)) ** 2, 2) * periods
    return max(1, min(max(round(wanted ** (1 / 3)), overlap), periods // 4))


def block_counts(periods: int, length: int, resamples: int) -> Array:
    """How often each period is drawn in each resample of a circular block bootstrap."""
    starts = np.random.default_rng(0).integers(periods, size=(resamples, -(-periods // length), 1))
    drawn = ((starts + np.arange(length)) % periods).reshape(resamples, -1)[:, :periods]
    flat = (drawn + periods * np.arange(resamples)[:, None]).ravel()
    return (
        np.bincount(flat, minlength=resamples * periods).reshape(resamples, periods).astype(float)
    )


def gains(scores: Array, baseline: Array, greater_is_better: bool) -> Array:
    """The relative improvement: positive when better."""
    change = scores - baseline if greater_is_better else baseline - scores
    return np.where(change == 0, 0.0, change / np.where(baseline == 0, np.nan, np.abs(baseline)))


def advise(
    scores: Array,
    resample: Callable[[Array], Array],
    by_period: Array,
    *,
    overlap: int,
    resamples: int,
    baseline: int,
    fixed: Array,
    greater_is_better: bool,
) -> Advice:
    """`fixed` lists the agents that may be recommended. All agents share each resample."""
    sign = 1 if greater_is_better else -1
    best = int(max(fixed, key=lambda agent: (sign * scores[agent], agent == baseline)))
    gain = gains(scores, scores[baseline], greater_is_better)
    periods, length = len(by_period), block_length(by_period - by_period[:, [baseline]], overlap)
    draws = (
        resample(block_counts(periods, length, resamples))
        if periods >= FEWEST_PERIODS
        else np.empty((0, 1))
    )
    draws = draws[np.isfinite(draws).all(axis=1)]
    if len(draws) < 50:
        unknown = np.full(len(scores), np.nan)
        return Advice(gain, unknown, unknown, unknown, unknown, best, baseline, fixed.tolist())

    # Ratios of losses are skewed, and their logarithms far less so.
    logged = min(scores.min(), draws.min()) > 0
    level, levels = (np.log(scores), np.log(draws)) if logged else (scores, draws)
    restore = np.exp if logged else np.asarray
    # A bootstrap of few blocks understates spread, and its estimate of spread is itself uncertain.
    inflation, freedom = (
        (1 - length / periods) ** -0.5,
        max(2.0, min(1.5 * (periods / length - 1), periods - 1)),
    )
    quantile = stdtrit(freedom, 0.975)

    def against(other: int) -> tuple[Array, Array, Array]:
        """Each agent's lead, its standard error, and its resampled deviations in those units."""
        leads = sign * (levels - levels[:, [other]])
        spread = np.maximum(leads.std(axis=0), 1e-9 * (1 if logged else np.abs(scores).max() or 1))
        return (
            sign * (level - level[other]),
            inflation * spread,
            (leads - leads.mean(axis=0)) / spread,
        )

    def bar(deviations: Array) -> float:
        """What the largest of these deviations exceeds by chance one time in twenty."""
        largest = np.quantile(deviations[:, fixed].max(axis=1), 0.95)
        return float(max(quantile, stdtrit(freedom, ndtr(largest))))

    lead, error, deviations = against(baseline)
    ends = [
        gains(restore(level + side * sign * quantile * error), scores[baseline], greater_is_better)
        for side in (-1, 1)
    ]
    needed = bar(deviations)
    survivors = [agent for agent in fixed if lead[agent] > needed * error[agent]]
    recommended = int(max(survivors, key=lambda agent: lead[agent], default=baseline))

    shortfall, shortfall_error, deviations = against(best)
    level_with_best = -shortfall <= bar(-deviations) * shortfall_error
    level_with_best[baseline] = not survivors
    level_with_best[[best, recommended]] = True
    width = quantile * inflation * levels.std(axis=0)
    low, high = (np.where(lead == 0, gain, end) for end in ends)
    as_good = [int(agent) for agent in fixed if level_with_best[agent]]
    return Advice(
        gain, low, high, restore(level - width), restore(level + width), best, recommended, as_good
    )
