"""What an agent tells a learner before a task, and what it hears back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from retadapt._agents.memories import Window, weigh
from retadapt._agents.timeline import Timeline
from retadapt._arrays import Array

CURVE_POINTS = 16


@dataclass(frozen=True)
class Plan:
    """How to learn task number `task`, counted from 0.

    Each sample comes from one of `tasks`, with the probabilities `weights`. Before the first
    update, the parameters become `keep` times themselves plus `fresh` times a new draw.
    """

    task: int
    tasks: Array
    weights: Array
    keep: float = 1.0
    fresh: float = 0.0
    # Parameters that take the place of the learner's own, before `keep` and `fresh` apply.
    _start: Array | None = None
    _observe: bool = False
    # If set, samples of past tasks come from a reservoir of this many of their examples.
    _reservoir: int | None = None
    _penalty: tuple[str, float] | None = None
    # No later plan will draw on a task before this one.
    _oldest_needed: int = 0


@dataclass(frozen=True)
class Seen:
    """The mean loss of the samples drawn from the current task, as a quadratic about `parameters`.

    `rows` is how many examples they were drawn from. Log loss has no `squared_error`.
    """

    parameters: Array
    gradient: Array
    curvature: Array
    samples: int
    rows: float = np.inf
    squared_error: float | None = None


@dataclass(frozen=True)
class Outcome:
    """What came of a task. Each figure is a number, or has a first axis over the cell's seeds.

    `risk` is the mean of the current task's risk before each update, and `curve`, if given, is
    that risk at every update. From `settle`, `risk` is stationary, unless `settled` is false.
    """

    risk: Any
    curve: Any = None
    settled: Any = True
    _seen: Any = None
    _extras: Mapping[str, Array] = field(default_factory=dict)


def stationary(early: Any, late: Any, enough: Any = True, seen: Any = None) -> Outcome:
    """From the risks of two halves of a settled stretch. Their gap shows if it was still moving."""
    return Outcome((early + late) / 2, settled=enough, _seen=seen, _extras={"creep": late - early})


def curve_points(updates: int) -> Array:
    """Log-spaced update numbers from 0 to the last. Built-in learners give their curve here."""
    spaced = updates ** np.linspace(0, 1, CURVE_POINTS)
    return np.unique(np.rint(spaced).astype(np.int64)) - 1


class Planner(Protocol):
    """The part of an agent that changes as tasks go by."""

    def plan(self, task: int) -> Plan: ...

    def observe(self, seen: Any) -> Mapping[str, Array]:
        """Takes in what the learner saw in training; returns anything worth recording."""
        ...


class FixedPlanner:
    def __init__(self, memory: Any, timeline: Timeline) -> None:
        self._memory, self._timeline = memory, timeline
        self._tasks = np.arange(len(timeline.lengths))

    def plan(self, task: int) -> Plan:
        tasks, weights = weigh(self._memory, self._timeline, self._tasks[: task + 1])
        weights = weights * self._timeline.lengths[tasks]
        oldest = int(tasks[0]) if isinstance(self._memory, Window) else 0
        return Plan(task, tasks, weights / weights.sum(), _oldest_needed=oldest)

    def observe(self, seen: Any) -> Mapping[str, Array]:
        return {}


def planner_for(memory: Any, timeline: Timeline) -> Planner:
    if hasattr(memory, "_planner"):
        planner: Planner = memory._planner(timeline)
        return planner
    return FixedPlanner(memory, timeline)
