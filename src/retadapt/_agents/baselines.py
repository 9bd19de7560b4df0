"""The baselines of continual learning that are not a weight for each age."""

from dataclasses import dataclass, replace

import numpy as np

from retadapt._agents.memories import Window
from retadapt._agents.plan import FixedPlanner, Plan
from retadapt._agents.timeline import Timeline
from retadapt._errors import InputError, positive, whole
from retadapt._text import count, percent

_USUAL_STRENGTHS = {"ewc": 10, "l2init": 0.01}


def _checked_share(share: float) -> float:
    if positive("The current task's share", share) >= 1:
        raise InputError(f"The current task's share lies between 0 and 1, not {share!r}.")
    return float(share)


@dataclass(frozen=True)
class Replay:
    """A fixed share of samples from the current task, and the rest from all before it.

    Parameters
    ----------
    share : float
        The current task's share, between 0 and 1.

    Examples
    --------
    >>> import retadapt as ra
    >>> ra.Agent(ra.Replay(0.8)).name
    'replay:0.8'
    """

    share: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "share", _checked_share(self.share))

    @property
    def name(self) -> str:
        """The agent's name in results."""
        return f"replay:{self.share}"

    def _label(self, timeline: Timeline) -> str:
        return f"{percent(self.share)} this {timeline.noun}, else history"

    def _planner(self, timeline: Timeline) -> FixedPlanner:
        return _SharePlanner(self, timeline)


@dataclass(frozen=True)
class Reservoir:
    """As `Replay`, but it keeps only some examples of past tasks, each as likely as any other.

    Parameters
    ----------
    size : int
        How many examples it keeps.
    share : float
        The current task's share of samples, between 0 and 1.

    Examples
    --------
    >>> import retadapt as ra
    >>> ra.Agent(ra.Reservoir(500)).name
    'reservoir:500'
    """

    size: int
    share: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", whole("A reservoir's size", self.size, 1, 10**8))
        object.__setattr__(self, "share", _checked_share(self.share))

    @property
    def name(self) -> str:
        """The agent's name in results."""
        return f"reservoir:{self.size}" + (f":{self.share}" if self.share != 0.5 else "")

    def _label(self, timeline: Timeline) -> str:
        return f"this {timeline.noun} and {count(self.size, 'example')}"

    def _planner(self, timeline: Timeline) -> FixedPlanner:
        return _SharePlanner(self, timeline)


@dataclass(frozen=True)
class Penalty:
    """The current task alone, with a pull on a network's parameters: `ewc` or `l2init`."""

    kind: str
    strength: float | None = None

    def __post_init__(self) -> None:
        given = _USUAL_STRENGTHS[self.kind] if self.strength is None else self.strength
        object.__setattr__(self, "strength", positive("A penalty's strength", given))

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.strength}".removesuffix(".0")

    def _label(self, timeline: Timeline) -> str:
        return f"this {timeline.noun}, with {'EWC' if self.kind == 'ewc' else 'L2 to the start'}"

    def _planner(self, timeline: Timeline) -> FixedPlanner:
        return _PenaltyPlanner(self, timeline)


class _SharePlanner(FixedPlanner):
    def plan(self, task: int) -> Plan:
        past, share = self._timeline.lengths[:task], self._memory.share if task else 1.0
        weights = np.r_[(1 - share) * past / (past.sum() or 1), share]
        return Plan(
            task, self._tasks[: task + 1], weights, _reservoir=getattr(self._memory, "size", None)
        )


class _PenaltyPlanner(FixedPlanner):
    def __init__(self, penalty: Penalty, timeline: Timeline) -> None:
        super().__init__(Window(1), timeline)
        self._penalty = (penalty.kind, penalty.strength or 0.0)

    def plan(self, task: int) -> Plan:
        return replace(super().plan(task), _penalty=self._penalty)
