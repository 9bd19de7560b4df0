"""The loop: one agent meets every task in turn, with one learner."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from retadapt._agents.agent import STARTS, Agent
from retadapt._agents.plan import CURVE_POINTS, Outcome, curve_points, planner_for
from retadapt._arrays import Array
from retadapt._errors import InputError, UnstableStepError
from retadapt._streams.stream import about

Records = dict[str, Array]


def updates_of(duration: int, length: float) -> int:
    return max(1, round(duration * length))


def walk(
    stream: Any, agent: Agent, learner: Any, seeds: tuple[int, ...], duration: int | None
) -> Iterator[Mapping[str, Any]]:
    """A record for each task. With no duration, every task is left to settle."""
    timeline = about(stream).timeline
    planner = planner_for(agent.memory, timeline)
    keep, fresh = STARTS[agent.start]
    state = learner.begin(stream, seeds)
    try:
        for task, length in enumerate(timeline.lengths.tolist()):
            plan = planner.plan(task)
            if duration is None:
                state, outcome = learner.settle(state, plan)
                record = {"risk": _risk(outcome, task), "settled": outcome.settled}
            else:
                updates = updates_of(duration, length)
                plan = replace(plan, keep=keep, fresh=fresh) if task else plan
                state, outcome = learner.learn(state, plan, updates)
                record = {"risk": _risk(outcome, task), **_curve(outcome, updates)}
            yield {**record, **outcome._extras, **planner.observe(outcome._seen)}
    finally:
        if hasattr(state, "close"):
            state.close()


def live(
    stream: Any, agent: Agent, learner: Any, seeds: tuple[int, ...], duration: int | None
) -> Records:
    """The records of a lifetime, as arrays whose first axes are seed and task."""
    columns = defaultdict(list)
    try:
        for record in walk(stream, agent, learner, seeds, duration):
            for name, value in record.items():
                columns[name].append(value if np.ndim(value) else np.full(len(seeds), value))
    except InputError as error:
        raise type(error)(f"Agent {agent.name!r}: {error}") from error.__cause__
    return {name: np.stack(values, axis=1) for name, values in columns.items()}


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
    if curve.shape[1] not in (updates, len(points)):
        raise InputError(
            f"A curve needs a risk for each of {updates} updates, not {curve.shape[1]}."
        )
    padded = np.full((len(curve), CURVE_POINTS), np.nan, dtype=np.float32)
    padded[:, : len(points)] = curve[:, points] if curve.shape[1] == updates else curve
    return {"curve": padded}
