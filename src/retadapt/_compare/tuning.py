"""Choices made before the reported runs, on seeds of their own: durations, seeds and step sizes."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from retadapt._agents.agent import Agent
from retadapt._arrays import Array
from retadapt._compare.cells import Runner, Trial
from retadapt._errors import InputError, UnstableStepError
from retadapt._intervals import half_width
from retadapt._learners.learner import AnyLearner, LearnerTags, learner_tags
from retadapt._lifetime import Records, run_lifetime
from retadapt._streams.stream import Stream

MOST_SEED = 2**31 - 1
_UNREPORTED = MOST_SEED + 1
# What one agent's default run may cost, in the units of `LearnerTags.update_cost`: a few seconds.
_BUDGET = 2.5e10
_FEWEST_SEEDS, _MOST_SEEDS = 8, 64
_LADDER = [step * 10**power for power in range(9) for step in (1, 3)]
_RUNGS = 6


def lifetime(values: Array, lengths: ArrayLike) -> Array:
    """The mean over tasks, weighted by length, for each seed."""
    means: Array = (values * np.asarray(lengths)).sum(axis=1) / np.asarray(lengths).sum()
    return means


def default_durations(runner: Runner, learner: AnyLearner, known: LearnerTags) -> list[int]:
    """A ladder that ends where a short pilot finds all history behind starting from scratch."""
    if known.update_cost is None:
        return list(known.durations)
    lengths = runner.stream.lengths
    longest = _BUDGET / (_FEWEST_SEEDS * known.update_cost * np.sum(lengths))
    ladder = [rung for rung in _LADDER if known.exact or rung <= max(longest, 100)]
    seeds = range(_UNREPORTED, _UNREPORTED + (1 if known.exact else 4))
    top = ladder[-1]
    for rung in ladder[4:-1]:
        itl, jtl = trials = [Trial(Agent(name), learner, rung) for name in ("itl", "jtl")]
        records = runner.run("Finding durations", trials, seeds)
        gain = lifetime(records[itl]["risk"] - records[jtl]["risk"], lengths)
        if gain.mean() + half_width(gain, known.exact) < 0:
            top = rung
            break
    return [rung for rung in ladder if rung <= top][-_RUNGS:]


def default_seeds(stream: Stream, known: LearnerTags, durations: Sequence[int]) -> int:
    if known.update_cost is None:
        return known.seeds
    affordable = _BUDGET / (known.update_cost * np.sum(stream.lengths) * (sum(durations) + 3000))
    return int(np.clip(2 ** int(np.log2(max(affordable, 1))), _FEWEST_SEEDS, _MOST_SEEDS))


def with_setting(learner: AnyLearner, name: str, value: object) -> AnyLearner:
    if not hasattr(learner, name):
        raise InputError(f"The learner {type(learner).__name__} has no {name} to set.")
    changed = copy.copy(learner)
    object.__setattr__(changed, name, value)
    return changed


def choose_step_sizes(
    runner: Runner, trials: Sequence[Trial], grid: Sequence[float], notices: list[str]
) -> list[Trial]:
    """Each trial with the step size that gives it the lowest ALE, on validation if it can."""
    # Trials that share a learner share its copies, so that equal ones are still found equal.
    learners = {id(trial.learner): trial.learner for trial in trials}
    stepped = {
        key: [with_setting(learner, "step_size", step) for step in grid]
        for key, learner in learners.items()
    }
    tried = {
        key: [_on_validation(learner, runner.stream) for learner in row]
        for key, row in stepped.items()
    }
    options = [[replace(t, learner=learner) for learner in tried[id(t.learner)]] for t in trials]
    known = learner_tags(trials[0].learner, runner.stream)
    seeds = range(_UNREPORTED, _UNREPORTED + (1 if known.exact else known.seeds))
    records = runner.run(
        "Choosing step sizes", [t for row in options for t in row], seeds, may_diverge=True
    )
    scores = np.array([[_score(records[trial], runner) for trial in row] for row in options])
    # A step that diverges at any duration would do so while settling too.
    names = np.array([trial.agent.name for trial in trials])
    for name in dict.fromkeys(names.tolist()):
        diverges = np.isinf(scores[names == name]).any(axis=0)
        if diverges.all():
            smallest = [row[0] for row in options if row[0].agent.name == name]
            for trial in smallest:
                _raise_divergence(runner, trial, seeds)
        scores[np.ix_(names == name, diverges)] = np.inf
    for step in np.array(grid)[np.isinf(scores).any(axis=0)]:
        notices.append(f"The step size {step:g} diverges, and was not chosen where it does.")
    if known.on_validation:
        notices.append("Step sizes were chosen on examples held out of the training sets.")
    return [
        replace(trial, learner=stepped[id(trial.learner)][int(np.argmin(score))])
        for trial, score in zip(trials, scores, strict=True)
    ]


def _on_validation(learner: AnyLearner, stream: Stream) -> AnyLearner:
    validating = learner_tags(learner, stream).on_validation
    return validating() if validating else learner


def _score(records: Records, runner: Runner) -> float:
    return float(lifetime(records["risk"], runner.stream.lengths).mean())


def _raise_divergence(runner: Runner, trial: Trial, seeds: range) -> None:
    """Runs the trial again in the open, for the learner's own account of what is stable."""
    try:
        for seed in seeds:
            run_lifetime(runner.stream, trial.agent, trial.learner, (seed,), trial.duration)
    except UnstableStepError as error:
        raise UnstableStepError(f"No step size of the grid is stable. {error}") from None
