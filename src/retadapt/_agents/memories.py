"""Memories: how much each past task counts."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from retadapt._agents.timeline import Timeline
from retadapt._arrays import Array
from retadapt._errors import InputError, positive, whole
from retadapt._tables.periods import Span


class Memory(Protocol):
    """Any object with this method is a memory. It may also have a `name` and a `label`."""

    def weights(self, ages: Array) -> Array:
        """A weight of 0 or more for each age. The newest task has age 0."""
        ...


@dataclass(frozen=True)
class AllHistory:
    name = "jtl"

    def weights(self, ages: Array) -> Array:
        return np.ones(len(ages))

    def _label(self, timeline: Timeline) -> str:
        return "all history"


@dataclass(frozen=True)
class Window:
    """The last `size` tasks or, on a table with time, a span such as `"52w"`."""

    size: int | str

    def __post_init__(self) -> None:
        size = _span(self.size) if isinstance(self.size, str) else whole("A window", self.size)
        object.__setattr__(self, "size", size)

    @property
    def name(self) -> str:
        return f"window:{self.size}"

    def weights(self, ages: Array) -> Array:
        return (np.asarray(ages) < _in_tasks(self.size, self.name)).astype(float)

    def _label(self, timeline: Timeline) -> str:
        return "last " + _words(self.size, timeline).removeprefix("1 ")


@dataclass(frozen=True)
class Decay:
    """All history, with weights that halve every `half_life` tasks, or span such as `"4w"`."""

    half_life: float | str

    def __post_init__(self) -> None:
        given = self.half_life
        half_life = _span(given) if isinstance(given, str) else positive("A half-life", given)
        object.__setattr__(self, "half_life", half_life)

    @property
    def name(self) -> str:
        return f"decay:{self.half_life}".removesuffix(".0")

    def weights(self, ages: Array) -> Array:
        return 0.5 ** (np.asarray(ages) / max(_in_tasks(self.half_life, self.name), 1e-9))

    def _label(self, timeline: Timeline) -> str:
        return "half-life of " + _words(self.half_life, timeline)


def _span(text: str) -> str:
    return str(Span.parse(text, "span"))


def _in_tasks(extent: float | str, name: str) -> float:
    if isinstance(extent, str):
        raise InputError(f"{name} is a span, which needs a table with time. Count tasks instead.")
    return extent


def _words(extent: float | str, timeline: Timeline) -> str:
    return Span.parse(extent).words() if isinstance(extent, str) else timeline.words(extent)


def memory_name(memory: Any) -> str:
    return str(getattr(memory, "name", type(memory).__name__)).lower()


def memory_label(memory: Any, timeline: Timeline) -> str:
    if hasattr(memory, "_label"):
        return str(memory._label(timeline))
    return str(getattr(memory, "label", getattr(memory, "name", type(memory).__name__)))


def weigh(memory: Any, timeline: Timeline, tasks: Array) -> tuple[Array, Array]:
    """Those of `tasks` (oldest first) that the memory keeps, and the weight of a row of each."""
    extent = getattr(memory, "size", None) if isinstance(memory, Window) else None
    extent = memory.half_life if isinstance(memory, Decay) else extent
    if isinstance(extent, str):
        weights = _by_span(memory, Span.parse(extent), timeline, tasks)
    else:
        if isinstance(memory, Window):
            tasks = tasks[-int(memory.size) :]
        weights = _checked(memory, np.arange(len(tasks))[::-1].copy())
    kept = weights > 0
    return tasks[kept], weights[kept]


def _checked(memory: Memory, ages: Array) -> Array:
    return checked_weights(memory, memory.weights(ages), ages)


def checked_weights(memory: object, given: Array, ages: Array) -> Array:
    weights = np.asarray(given, dtype=float)
    if weights.shape != ages.shape or not (np.isfinite(weights).all() and weights.min() >= 0):
        raise InputError(
            f"The memory {memory_name(memory)!r} must give one finite weight of 0 or more for each "
            f"age. For the ages {ages[-4:]} it ends with {np.atleast_1d(weights)[-4:]}."
        )
    if not weights.any():
        raise InputError(
            f"The memory {memory_name(memory)!r} gives no weight to any of {len(ages)} tasks. "
            "Let it fall back on the newest while history is short."
        )
    return weights


def _by_span(memory: Window | Decay, span: Span, timeline: Timeline, tasks: Array) -> Array:
    period = timeline.span
    if period and not period.dated and not span.dated:
        return _checked(type(memory)(_periods_in(memory, span, period)), tasks[-1] - tasks)
    if not span.dated or timeline.starts is None or timeline.ends is None:
        raise InputError(
            f"{memory.name} needs a table {'with dates' if span.dated else 'cut by rows'}. "
            f"Count {timeline.noun}s instead, as in {memory.name.split(':')[0]}:4."
        )
    end = timeline.ends[tasks[-1:]]
    if isinstance(memory, Decay):
        return 0.5 ** ((end - timeline.ends[tasks]) / span.micros)
    if period and period.dated and span.micros < 0.99 * period.micros:
        raise InputError(f"{memory.name} is shorter than a period ({period}). Shorten --period.")
    inside = timeline.starts[tasks] >= span.shift(end, -1)
    inside[-1] = True
    return inside.astype(float)


def _periods_in(memory: Window | Decay, span: Span, period: Span) -> Any:
    ratio = span.number / period.number
    if isinstance(memory, Window) and ratio % 1:
        raise InputError(f"{memory.name} is not a whole number of periods of {period.words()}.")
    return ratio
