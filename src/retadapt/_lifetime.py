"""The loop: one agent meets every task in turn, with one learner."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from retadapt._agents.agent import STARTS, Agent
from retadapt._agents.plan import CURVE_POINTS, Outcome, curve_points, planner_for
from retadapt._arrays import Array
from retadapt._errors import InputError, UnstableStepError
from retadapt._learners.learner import Learner, traits
from retadapt._streams.stream import Stream, about

Record = Mapping[str, ArrayLike]
Records = dict[str, Array]


class Observer(Protocol):
    """Follows a lifetime from outside, and may let it take up where an earlier one stopped."""

    def resume(self, state: Any) -> list[Record]:
        """Brings the learner's state forward, and returns the records of the tasks skipped."""
        ...

    def finished(self, state: Any, record: Record) -> None:
        """Called after each task."""
        ...


def updates_of(duration: int, length: float) -> int:
    return max(1, round(duration * length))


def walk(
    stream: Stream,
    agent: Agent,
    learner: Any,
    seeds: tuple[int, ...],
    duration: int | None,
    observer: Observer | None = None,
) -> Iterator[Record]:
    """A record for each task. With no duration, every task is left to settle."""
    timeline = about(stream).timeline
    planner = planner_for(agent.memory, timeline)
    starts = duration is not None or traits(learner, stream).start_matters
    state = learner.begin(stream, seeds)
    try:
        yield from (done := observer.resume(state) if observer else [])
        for task, length in enumerate(timeline.lengths.tolist()[len(done) :], len(done)):
            keep, fresh = STARTS[agent.start if task and starts else "keep"]
            plan = replace(
                planner.plan(task), keep=keep, fresh=fresh, agent=agent.name, duration=duration
            )
            if duration is None:
                state, outcome = learner.settle(state, plan)
                record = {"risk": _risk(outcome, task), "settled": outcome.settled}
            else:
                updates = updates_of(duration, length)
                state, outcome = learner.learn(state, plan, updates)
                record = {"risk": _risk(outcome, task), **_curve(outcome, updates)}
            record |= {**outcome._extras, **planner.observe(outcome._seen)}
            if observer:
                observer.finished(state, record)
            yield record
    finally:
        if hasattr(state, "close"):
            state.close()


def live(
    stream: Stream,
    agent: Agent,
    learner: Learner,
    seeds: tuple[int, ...],
    duration: int | None,
    observer: Observer | None = None,
) -> Records:
    """The records of a lifetime, as arrays whose first axes are seed and task."""
    try:
        return stacked(list(walk(stream, agent, learner, seeds, duration, observer)), len(seeds))
    except InputError as error:
        raise type(error)(f"Agent {agent.name!r}: {error}") from error.__cause__


def stacked(records: Sequence[Record], seeds: int) -> Records:
    """A number that a task did not record is NaN."""
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        values = (np.asarray(record.get(name, np.nan)) for record in records)
        columns[name] = np.stack([v if v.ndim else np.full(seeds, v) for v in values], axis=1)
    return columns


def scored_updates(record: Record, updates: int) -> Array:
    """After how many updates each point of a task's curve was taken."""
    if "curve_updates" not in record:
        return curve_points(updates)
    points = np.asarray(record["curve_updates"])[0]
    return np.asarray(points[points >= 0])


def _risk(outcome: Outcome, task: int) -> Array:
    if not isinstance(outcome, Outcome):
        raise InputError(f"A learner must return (state, Outcome), not {type(outcome).__name__}.")
    risk = np.asarray(outcome.risk, dtype=float)
    if not np.abs(risk).max() < 1e140:
        raise UnstableStepError(
            f"the risk is {risk.max()} in task {task + 1}. Lower the step size."
        )
    return risk


def _curve(outcome: Outcome, updates: int) -> Records:
    if outcome.curve is None:
        return {}
    curve, points = np.atleast_2d(outcome.curve), curve_points(updates)
    if outcome._scored_at is not None:
        padded = np.full((len(curve), len(outcome._scored_at)), np.nan, dtype=np.float32)
        padded[:, : curve.shape[1]] = curve
        return {"curve": padded, "curve_updates": np.tile(outcome._scored_at, (len(curve), 1))}
    if curve.shape[1] not in (updates, len(points)):
        raise InputError(
            f"A curve needs a risk for each of {updates} updates, not {curve.shape[1]}."
        )
    padded = np.full((len(curve), CURVE_POINTS), np.nan, dtype=np.float32)
    padded[:, : len(points)] = curve[:, points] if curve.shape[1] == updates else curve
    return {"curve": padded}
