"""What every stream has in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from retadapt._agents.timeline import Timeline
from retadapt._arrays import Array
from retadapt._errors import InputError

MOST_TASKS = 20_000
CONTROL_METRIC = "cost a step"


class Stream(Protocol):
    """Any object with `lengths`, one for each task, is a stream to a learner that knows it.

    For the `sgd` learner it also has `draw(rng)`, which returns one seed's `Quadratic`.
    """

    lengths: Sequence[float]


@dataclass(frozen=True)
class About:
    """What the analysis and the report need to know of a stream."""

    description: str
    timeline: Timeline
    metric: str = "risk"
    settings: dict[str, Any] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    task_names: tuple[str, ...] | None = None


def about(stream: Any) -> About:
    if hasattr(stream, "_about"):
        known: About = stream._about()
        return known
    if not hasattr(stream, "lengths"):
        raise InputError(
            f"{type(stream).__name__} is not a stream. Wrap a frame in Table(frame, target=…); "
            "a stream of your own needs `lengths`."
        )
    name = getattr(stream, "name", type(stream).__name__)
    lengths = check_lengths(stream.lengths, len(stream.lengths))
    return About(
        f"{name}, {len(lengths)} tasks",
        Timeline(lengths),
        getattr(stream, "metric", "risk"),
        {"kind": name, "tasks": len(lengths)},
    )


def usual_learner(stream: Any) -> str:
    return str(getattr(stream, "_usual_learner", "sgd"))


def numbers(name: str, value: Any, dimensions: tuple[int, ...]) -> Array:
    """A read-only array of finite floats."""
    shapes = {
        0: "a number",
        1: "a list of numbers",
        2: "a list of lists of one length",
        3: "a list of matrices",
    }
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError, OverflowError):
        array = np.array([])
    if array.ndim not in dimensions or not array.size or not (np.abs(array) < 1e50).all():
        raise InputError(
            f"{name} must be {' or '.join(shapes[n] for n in dimensions)}, all finite."
        )
    array.flags.writeable = False
    return array


def per_task(name: str, value: Any, tasks: int) -> Array:
    array = numbers(name, value, (0, 1))
    if array.ndim and len(array) != tasks:
        raise InputError(f"{name} has {len(array)} entries for {tasks} tasks. Give one for each.")
    if array.min() < 0:
        raise InputError(f"{name} cannot be negative.")
    return np.broadcast_to(array, tasks).copy()


def check_lengths(lengths: Any, tasks: int) -> Array:
    if not 2 <= tasks <= MOST_TASKS:
        raise InputError(f"A stream needs from 2 to {MOST_TASKS:,} tasks, and this has {tasks:,}.")
    checked = per_task("lengths", 1.0 if lengths is None else lengths, tasks)
    if checked.min() < 1e-9 or checked.max() > 1e6:
        raise InputError("lengths must lie between 1e-9 and a million. They are relative.")
    return checked
