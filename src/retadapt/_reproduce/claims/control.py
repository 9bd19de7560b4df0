"""A DQN's critical duration, on CartPole."""

from retadapt._learners.control.dqn import DQN
from retadapt._reproduce.crossings import CAPTION, falling_crossings
from retadapt._reproduce.evidence import Chart, Evidence
from retadapt._streams.cartpole import CartPole

_DEGREES, _DURATIONS, _SEEDS = (15, 30), [1000, 5000, 50_000], 8


def test(jobs: int | None) -> Evidence:
    streams = {f"{degrees}° a task": CartPole(degrees=degrees) for degrees in _DEGREES}
    checks, lines = falling_crossings(streams, DQN(), _DURATIONS, _SEEDS, jobs)
    return Evidence(
        f"Ten tasks of CartPole, the compiled DQN with its defaults, {_SEEDS} seeds.",
        checks,
        Chart("steps a task", "TE of jtl, in falls a step", CAPTION, lines, log="x"),
    )
