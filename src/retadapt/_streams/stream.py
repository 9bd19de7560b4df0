"""What every stream has in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from retadapt._agents.timeline import Timeline
from retadapt._arrays import Array
from retadapt._errors import InputError

MOST_TASKS = 20_000
CONTROL_METRIC = "cost a step"


@runtime_checkable
class Stream(Protocol):
    """A sequence of tasks. Any object with `lengths` is a stream to a learner that knows it.

    For the built-in learners it also has ``draw(rng)``, which returns one seed's `Quadratic`. It
    may have a `name` and a `metric`. For a fuller account of itself, it has
    ``__retadapt_tags__()``, which returns its `StreamTags`.

    Examples
    --------
    >>> import retadapt as ra
    >>> isinstance(ra.Quadratic([[0.0], [1.0]]), ra.Stream)
    True
    """

    @property
    def lengths(self) -> Sequence[float] | Array:
        """Each task's length, relative to a usual one. There are two tasks or more."""
        ...


@dataclass(frozen=True)
class StreamTags:
    """What the analysis and the report need to know of a stream.

    Parameters
    ----------
    description : str
        One line for the head of a report.
    timeline : Timeline
        The stream's `lengths`, and its place in time.
    metric : str
        What its risk is called.
    settings : dict
        What results record of it, in types that JSON has.
    notices : tuple of str
        Notices for every result, such as a credit.
    task_names : tuple of str, optional
        What each task is called.
    usual_learner : str
        The name of the learner that `compare` uses unless it is given one.

    Examples
    --------
    >>> import numpy as np, retadapt as ra
    >>> ra.StreamTags("Two shops", ra.Timeline(np.ones(2)), task_names=("north", "south")).metric
    'risk'
    """

    description: str
    timeline: Timeline
    metric: str = "risk"
    settings: dict[str, object] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    task_names: tuple[str, ...] | None = None
    usual_learner: str = "sgd"


def stream_tags(stream: object) -> StreamTags:
    if hasattr(stream, "__retadapt_tags__") and hasattr(stream, "lengths"):
        tags = stream.__retadapt_tags__()
        if not isinstance(tags, StreamTags):
            raise InputError(f"A stream's __retadapt_tags__ must return StreamTags, not {tags!r}.")
        if not np.array_equal(tags.timeline.lengths, stream.lengths):
            raise InputError("The timeline in a stream's tags must have the stream's own lengths.")
        return tags
    if not hasattr(stream, "lengths"):
        raise InputError(
            f"{type(stream).__name__} is not a stream. Wrap a frame in Table(frame, target=…); "
            "a stream of your own needs `lengths`."
        )
    name = getattr(stream, "name", type(stream).__name__)
    lengths = check_lengths(stream.lengths, len(stream.lengths))
    return StreamTags(
        f"{name}, {len(lengths)} tasks",
        Timeline(lengths),
        getattr(stream, "metric", "risk"),
        {"kind": name, "tasks": len(lengths)},
    )


def usual_learner(stream: object) -> str:
    return stream_tags(stream).usual_learner


def numbers(name: str, value: object, dimensions: tuple[int, ...]) -> Array:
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


def per_task(name: str, value: object, tasks: int) -> Array:
    array = numbers(name, value, (0, 1))
    if array.ndim and len(array) != tasks:
        raise InputError(f"{name} has {len(array)} entries for {tasks} tasks. Give one for each.")
    if array.min() < 0:
        raise InputError(f"{name} cannot be negative.")
    return np.broadcast_to(array, tasks).copy()


def check_lengths(lengths: object, tasks: int) -> Array:
    if not 2 <= tasks <= MOST_TASKS:
        raise InputError(f"A stream needs from 2 to {MOST_TASKS:,} tasks, and this has {tasks:,}.")
    checked = per_task("lengths", 1.0 if lengths is None else lengths, tasks)
    if checked.min() < 1e-9 or checked.max() > 1e6:
        raise InputError("lengths must lie between 1e-9 and a million. They are relative.")
    return checked
