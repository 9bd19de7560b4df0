"""The rules for a learner and for a stream, which show only when the two run together."""

import json
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from retadapt._agents.agent import Agent, AnyMemory
from retadapt._agents.predictive.memory import Predictive
from retadapt._arrays import Array, Purpose
from retadapt._conformance.rules import (
    FINITE,
    PICKLES,
    PLANS,
    PURE,
    REPEATABLE,
    SHAPES,
    TAGS,
    Rules,
    copied,
    same,
)
from retadapt._errors import UnstableStepError
from retadapt._learners.learner import AnyLearner, LearnerTags, Resumable, learner_tags, resolved
from retadapt._learners.seeding import global_seed
from retadapt._lifetime import Observer, Record, stacked, walk
from retadapt._streams.stream import Stream, check_lengths, stream_tags

_TASKS = 3
# Networks compute in single precision, and round differently when seeds are stacked.
_ROUNDING = 1e-3
_TOO_SHORT = "If it learns nothing in so few updates, give check a longer duration."


@dataclass(frozen=True)
class _Pair:
    rules: Rules
    stream: Stream
    learner: AnyLearner
    duration: int | None

    def risks(
        self,
        agent: str | AnyMemory = "warm",
        seeds: tuple[int, ...] = (0,),
        observer: Observer | None = None,
        global_offset: int = 0,
    ) -> Array:
        """Seeds by the first tasks."""
        records = walk(self.stream, Agent(agent), self.learner, seeds, self.duration, observer)
        try:
            with (
                global_seed(seeds[0] + global_offset, Purpose.SAMPLES),
                closing(records),
            ):
                risks = stacked(list(islice(records, _TASKS)), len(seeds))["risk"]
        except UnstableStepError as error:
            self.rules.fail(str(error), FINITE)
        self.rules.require(
            risks.ndim == 2 and len(risks) == len(seeds),
            "the risk of a task is one number, or one for each seed.",
        )
        return risks


def check_learner(rules: Rules, learner: AnyLearner, stream: Stream, duration: int) -> None:
    with rules.rule(TAGS):
        learner = resolved(learner, stream)
        tags = learner_tags(learner, stream)
        if tags.prepare:
            tags.prepare()
    with rules.rule(PICKLES):
        one, other = (_Pair(rules, stream, copied(learner), duration) for _ in range(2))
    pair = _Pair(rules, stream, learner, duration)
    warm = _check_repeats(rules, pair, one, other)
    with rules.rule(PLANS):
        rules.require(
            not same(warm, pair.risks("itl")),
            f"itl and warm have the same risks, so plan.keep is not applied. {_TOO_SHORT}",
        )
        rules.require(
            tags.on_policy or not same(warm, pair.risks("jtl")),
            f"jtl and warm have the same risks, so plan.weights are not followed. {_TOO_SHORT}",
        )
    if hasattr(learner, "settle"):
        with rules.rule(SHAPES):
            replace(pair, duration=None).risks()
    with rules.rule(TAGS):
        _check_agents(rules, pair, tags, warm)
        _check_running(rules, pair, tags, warm)


def _check_repeats(rules: Rules, own: _Pair, one: _Pair, other: _Pair) -> Array:
    """`one` and `other` have fresh copies of the part. Returns the risks of `warm`."""
    with rules.rule(SHAPES):
        first = one.risks()
        rules.require(np.isfinite(first).all(), "a risk is not finite.", FINITE)
    with rules.rule(REPEATABLE):
        rules.require(
            same(first, other.risks()),
            "one seed gave two sets of risks. Draw all random numbers from the seed.",
        )
    with rules.rule(PURE):
        one.risks("itl", (1,))
        rules.require(
            same(first, one.risks()),
            "a lifetime depends on those before it. Keep all that changes in the learner's state.",
        )
    with rules.rule(PICKLES):
        rules.require(same(first, own.risks()), "a pickled copy gives other risks.")
    return first


def _check_agents(rules: Rules, pair: _Pair, tags: LearnerTags, warm: Array) -> None:
    rules.require(
        tags.predictive or not tags.forecasts_itself, "forecasts_itself needs predictive."
    )
    if tags.predictive:
        pair.risks("predictive")
        near, far = Predictive(lambda past: past[-1]), Predictive(lambda past: -past[-1])
        rules.require(
            not same(pair.risks(near), pair.risks(far)),
            "it says predictive, but the forecast changes nothing. Start from plan.parameters.",
        )
    if tags.reservoir:
        rules.require(
            not same(pair.risks("reservoir:1"), pair.risks("replay:0.5")),
            f"it says reservoir, but plan.reservoir changes nothing. {_TOO_SHORT}",
        )
    if tags.methods:
        rules.require(
            not same(warm, pair.risks("l2init:1")),
            f"it says methods, but plan.method changes nothing. {_TOO_SHORT}",
        )


def _check_running(rules: Rules, pair: _Pair, tags: LearnerTags, warm: Array) -> None:
    if tags.exact:
        rules.require(same(warm, pair.risks(seeds=(1,))), "it says exact, but seeds differ.")
    if tags.most_seeds_per_cell > 1:
        apart = np.vstack([warm, pair.risks(seeds=(1,))])
        rules.require(
            same(apart, pair.risks(seeds=(0, 1)), _ROUNDING),
            "it takes several seeds at once, but a seed's risks then depend on the others.",
        )
    if tags.releases_gil:
        rules.require(
            same(warm, pair.risks(global_offset=1)),
            "it says releases_gil, but uses global generators.",
        )
    if tags.on_validation:
        replace(pair, learner=tags.on_validation()).risks()
    if tags.resumable:
        pair.risks(observer=(resumer := _Resumer()))
        rules.require(
            same(warm, pair.risks(observer=resumer)),
            "it says resumable, but a restored snapshot leads to other risks.",
        )


class _Resumer:
    """Takes a snapshot after the first task, and starts the next lifetime from it."""

    def __init__(self) -> None:
        self._snapshot: bytes | None = None
        self._done: list[Record] = []

    def resume(self, state: Resumable) -> list[Record]:
        return self._done if self._snapshot is not None and state.restore(self._snapshot) else []

    def finished(self, state: Resumable, record: Record) -> None:
        if not self._done:
            self._snapshot, self._done = state.snapshot(), [record]


def check_stream(rules: Rules, stream: Stream, learner: AnyLearner | None, duration: int) -> None:
    with rules.rule(SHAPES):
        tasks = len(check_lengths(stream.lengths, len(stream.lengths)))
    with rules.rule(TAGS):
        tags = stream_tags(stream)
        json.dumps(tags.settings)
        named = tasks if tags.task_names is None else len(tags.task_names)
        rules.require(named == tasks, f"it has {named} task_names for {tasks} tasks.")
    with rules.rule(PICKLES):
        copies = copied(stream), copied(stream)
    if learner is None:
        return
    with rules.rule(SHAPES):
        learner = resolved(learner, copied(stream))
    own, one, other = (_Pair(rules, each, learner, duration) for each in (stream, *copies))
    warm = _check_repeats(rules, own, one, other)
    if learner_tags(learner, stream).releases_gil:
        with rules.rule(REPEATABLE):
            rules.require(
                same(warm, own.risks(global_offset=1)),
                "it uses a global generator. Draw all random numbers from the one it is given.",
            )
