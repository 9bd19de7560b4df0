"""What an agent tells a learner before a task, and what it hears back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from retadapt._agents.memories import Window, weigh
from retadapt._agents.timeline import Timeline
from retadapt._arrays import Array

CURVE_POINTS = 16
# Records whose names begin so are what a method logged, and become columns of the frame by task.
LOGGED = "logged "
Forecaster = Callable[[Array], ArrayLike]


@dataclass(frozen=True)
class Plan:
    """How a learner is to learn one task.

    Parameters
    ----------
    task : int
        The task's number, from 0.
    tasks, weights : array
        Each sample comes from one of `tasks`, with the probabilities `weights`.
    keep, fresh : float
        Before the first update, the parameters become `keep` times themselves plus `fresh` times
        a new draw.
    agent : str
        The name of the agent that made the plan.
    duration : int or None
        The updates in a task of usual length, or None for a copy that is left to settle.

    Examples
    --------
    >>> import numpy as np
    >>> import retadapt as ra
    >>> plan = ra.Plan(1, tasks=np.array([0, 1]), weights=np.array([0.25, 0.75]))
    >>> plan.keep, plan.fresh
    (1.0, 0.0)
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
    _forecaster: Forecaster | None = None
    agent: str = field(default="", kw_only=True)
    duration: int | None = field(default=None, kw_only=True)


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

    Parameters
    ----------
    risk : float or array
        The mean of the current task's risk before each update. From `settle`, the stationary risk.
    curve : array, optional
        That risk at every update.
    settled : bool or array
        From `settle`, false if the risk was still moving.

    Examples
    --------
    >>> import retadapt as ra
    >>> ra.Outcome(risk=0.3, curve=[0.4, 0.2]).settled
    True
    """

    risk: ArrayLike
    curve: ArrayLike | None = None
    settled: ArrayLike = True
    _seen: Seen | None = None
    _extras: Mapping[str, Array] = field(default_factory=dict)
    # The updates of a curve that is not at `curve_points`, padded with -1 to one length a lifetime.
    _scored_at: Array | None = None


def stationary(
    early: Any, late: Any, enough: ArrayLike = True, seen: Seen | None = None
) -> Outcome:
    """From the risks of two halves of a settled stretch. Their gap shows if it was still moving."""
    return Outcome((early + late) / 2, settled=enough, _seen=seen, _extras={"creep": late - early})


def curve_points(updates: int, most: int = CURVE_POINTS) -> Array:
    """Log-spaced update numbers from 0 to the last. Built-in learners give their curve here."""
    spaced = updates ** np.linspace(0, 1, most)
    return np.unique(np.rint(spaced).astype(np.int64)) - 1


class Planner(Protocol):
    """The part of an agent that changes as tasks go by."""

    def plan(self, task: int) -> Plan: ...

    def observe(self, seen: Seen | None) -> Mapping[str, Array]:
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

    def observe(self, seen: Seen | None) -> Mapping[str, Array]:
        return {}


def planner_for(memory: Any, timeline: Timeline) -> Planner:
    if hasattr(memory, "_planner"):
        planner: Planner = memory._planner(timeline)
        return planner
    return FixedPlanner(memory, timeline)
