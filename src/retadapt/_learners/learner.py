"""The protocol between the lifetime loop and a learner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from retadapt._agents.agent import Agent
from retadapt._agents.baselines import Penalty, Reservoir
from retadapt._agents.memories import Window
from retadapt._agents.plan import Outcome, Plan
from retadapt._agents.predictive.memory import Predictive
from retadapt._errors import InputError, not_negative, positive, whole


class Learner(Protocol):
    """Any object with these methods is a learner.

    With a third, `settle(state, plan) -> (state, Outcome)`, it also gets instability and
    transient. With a `step_size` attribute, it can be given a grid of step sizes.
    """

    def begin(self, stream: Any, seeds: tuple[int, ...]) -> Any:
        """The state before the first task. A learner of your own gets one seed at a time."""
        ...

    def learn(self, state: Any, plan: Plan, updates: int) -> tuple[Any, Outcome]:
        """Starts and samples as the plan says, for that many updates."""
        ...


class Resumable(Protocol):
    """The state of a learner whose traits say that it is `resumable`, between two tasks."""

    def snapshot(self) -> bytes | None:
        """All that later tasks depend on, with no pickle; None if that cannot be written."""
        ...

    def restore(self, snapshot: bytes) -> bool:
        """Takes up a snapshot. If it does not fit, stays before the first task and says so."""
        ...

    def weights(self) -> list[bytes]:
        """Each seed's weights, as a safetensors file."""
        ...


@dataclass(frozen=True)
class Traits:
    """How a learner is best run on a stream. The defaults suit a learner that says nothing."""

    # Rough cost of one update in multiply-adds. If known, durations and seeds are chosen by it.
    update_cost: float | None = None
    durations: tuple[int, ...] = (10, 100, 1000)
    seeds: int = 8
    most_seeds_per_cell: int = 1
    releases_gil: bool = False
    exact: bool = False
    # Whether it can run `predictive`: it reports a `Seen` and takes a start, or forecasts itself.
    observes: bool = False
    stores_examples: bool = False
    takes_penalties: bool = False
    on_policy: bool = False
    stationary_note: str | None = None
    unit: str = "update"
    metric: str | None = None
    # Whether where it settles depends on where it starts, so that each start needs its own copy.
    start_matters: bool = False
    # Whether its state is a `Resumable`.
    resumable: bool = False
    # Work that all cells share. It is done before the stream is sent to other processes.
    prepare: Callable[[], object] | None = None
    # The same learner, scored on examples held out of training, for choosing a step size.
    on_validation: Callable[[], Learner] | None = None
    notices: tuple[str, ...] = ()


def traits(learner: Any, stream: Any) -> Traits:
    known: Traits = learner._traits(stream) if hasattr(learner, "_traits") else Traits()
    return known


def fitted_to(learner: Any, stream: Any) -> Any:
    """The learner with the defaults that depend on the stream filled in."""
    return learner._fitted_to(stream) if hasattr(learner, "_fitted_to") else learner


def check_pairing(agent: Agent, learner: Any, stream: Any) -> None:
    """Refuses, before any work, an agent that the learner could only run wrongly."""
    known, memory = traits(learner, stream), agent.memory
    reason = None
    if isinstance(memory, Predictive) and not known.observes:
        reason = "forecasts from the samples drawn in training. Use --learner sgd, or a network"
    elif isinstance(memory, Reservoir) and not known.stores_examples:
        reason = "keeps single examples, as from a table, images or an environment. Try replay:0.5"
    elif isinstance(memory, Penalty) and not known.takes_penalties:
        reason = "is a penalty for supervised networks. Use --learner mlp"
    elif known.on_policy and memory != Window(1):
        reason = (
            "replays task 1 during task 2, while an on-policy algorithm learns only from its "
            "latest steps. Give it itl or warm, or use DQN or SAC"
        )
    if reason:
        name = type(learner).__name__.lower()
        raise InputError(f"The learner {name} cannot run {agent.name} here, since it {reason}.")


def check_sgd_settings(learner: Any) -> None:
    if learner.step_size is not None:
        positive("step_size", learner.step_size)
    object.__setattr__(learner, "batch_size", whole("batch_size", learner.batch_size, 1, 10**6))
    not_negative("init_std", learner.init_std)
