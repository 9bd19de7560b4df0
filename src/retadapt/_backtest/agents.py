"""Which agents a backtest runs."""

from typing import Any

from retadapt._agents.agent import Agent, line_up
from retadapt._agents.memories import Decay, Window, memory_label
from retadapt._agents.predictive.memory import Predictive
from retadapt._agents.timeline import Timeline
from retadapt._errors import InputError
from retadapt._tables.periods import YEAR

_HALF_LIVES = (1, 2, 4, 8, 16)


def default_memories(timeline: Timeline) -> list[str]:
    """A window that holds every fit's whole history would only repeat `jtl`."""
    longest = len(timeline.lengths) - 2
    windows: dict[float, int | str] = {
        2**power: 2**power for power in range(max(longest, 1).bit_length())
    }
    if timeline.span and timeline.span.dated and timeline.starts is not None:
        year = YEAR / timeline.span.micros
        if not timeline.gappy and 1 <= round(year) <= longest:
            windows[round(year)] = round(year)
        elif timeline.gappy and year >= 1 and timeline.starts[-2] - timeline.starts[0] > YEAR:
            windows[year] = "1y"
    names = [Window(windows[size]).name for size in sorted(windows)]
    return ["jtl", *names, *(Decay(half_life).name for half_life in _HALF_LIVES)]


def choose_agents(given: Any, baseline: Any, defaults: list[str]) -> tuple[list[Agent], Agent]:
    agents, base = line_up(
        defaults if given is None else given, "jtl" if baseline is None else baseline
    )
    if isinstance(base.memory, Predictive):
        raise InputError(
            "The baseline is a fixed memory, such as jtl. Name predictive in --agents."
        )
    for agent in agents:
        check_agent(agent)
    return agents, base


def check_agent(agent: Agent) -> None:
    if agent.learner is not None:
        raise InputError(
            f"{agent.name} has a learner of its own, which is for compare. Backtest each model in "
            "turn."
        )
    only_plans = hasattr(agent.memory, "_planner") and agent.memory != Predictive()
    if (agent.start != "keep" and agent.name != "itl") or only_plans:
        raise InputError(
            f"{agent.name} is for compare: backtest fits each model afresh on whole periods. "
            "Use jtl, window:W, decay:H or predictive."
        )


def label(agent: Agent, timeline: Timeline) -> str:
    if isinstance(agent.memory, Predictive):
        return agent._title or "a blend of memories"
    return str(agent._title or memory_label(agent.memory, timeline))
