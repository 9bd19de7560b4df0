"""A window against both extremes, over drift and duration."""

import numpy as np

from retadapt._reproduce.evidence import Cells, Chart, Check, Evidence
from retadapt._reproduce.tools import USUAL, drift, exact_risk

_TASKS, _JITTER = 40, 0.3
_WALKS, _DURATIONS = [0.003, 0.01, 0.03, 0.1, 0.3, 1], [1, 3, 10, 30, 100, 1000]
_WINDOWS = np.array([1, 2, 4, 8, 16])


def test(jobs: int | None) -> Evidence:
    agents = ["itl", "jtl", *(f"window:{window}" for window in _WINDOWS)]
    streams = [drift(tasks=_TASKS, walk_std=walk, jitter_std=_JITTER) for walk in _WALKS]
    ale = np.array(
        [
            [[exact_risk(s, agent, n).mean() for agent in agents] for n in _DURATIONS]
            for s in streams
        ]
    )
    extremes, windows = ale[..., :2].min(axis=-1), ale[..., 2:]
    wins, best = windows.min(axis=-1) < extremes, _WINDOWS[windows.argmin(axis=-1)]
    names = np.where(
        wins,
        np.char.add("W = ", best.astype(str)),
        np.array(["ITL", "JTL"])[ale[..., :2].argmin(axis=-1)],
    )
    longer = windows[..., 1:].min(axis=-1) < extremes
    return Evidence(
        f"{_TASKS} tasks on a random walk with jitter {_JITTER}, exact; {USUAL}.",
        [
            Check(
                "share of the map where a window of W > 1 beats ITL and JTL", 1, longer.mean(), 0.1
            )
        ],
        Chart(
            "updates a task",
            "size of a step of the walk",
            "Each cell names the agent with the lowest ALE. W = 1 is a warm start, which replays "
            "nothing.",
            cells=Cells(_DURATIONS, _WALKS, names.tolist()),
        ),
        f"The best window is W = 1 in {np.mean(best == 1):.0%} of the map, but that is a warm "
        f"start and replays nothing. Counting it, a window wins in {wins.mean():.0%}.",
    )
