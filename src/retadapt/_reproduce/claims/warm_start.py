"""A.2.2. `warm` and `itl` share a settled copy by design, so this uses very long tasks."""

import numpy as np

from retadapt._compare.run import compare
from retadapt._reproduce.evidence import Chart, Check, Evidence, line
from retadapt._reproduce.tools import EXACT, USUAL, crossing, drift, exact_risk, figures

_DURATIONS = [1, 3, 10, 30, 100, 300, 1000]


def test(jobs: int | None) -> Evidence:
    stream = drift(tasks=20, jitter_std=0.3)
    gap = np.mean(exact_risk(stream, "warm", 10**9) - exact_risk(stream, "itl", 10**9))
    against_itl, against_warm = (
        compare(
            stream, agents="jtl", baseline=baseline, learner=EXACT, durations=_DURATIONS, jobs=1
        )
        for baseline in ("itl", "warm")
    )
    moved = crossing(against_warm)
    return Evidence(
        f"20 tasks with jitter 0.3, exact; {USUAL}.",
        [
            Check(
                "JTL's crossing against warm, below that against ITL",
                crossing(against_itl),
                moved,
                relation="below",
            ),
            Check("warm's ALE less ITL's, at a billion updates", 0, gap, 1e-6),
        ],
        Chart(
            "updates a task",
            "TE of JTL",
            "Both curves end at minus the same instability, but the warm start takes away the "
            "head start.",
            [
                line("against ITL", _DURATIONS, figures(against_itl, "jtl", "te")),
                line("against warm", _DURATIONS, figures(against_warm, "jtl", "te"), group=1),
            ],
            log="x",
        ),
        "" if moved else "A crossing of 0 means that JTL is ahead of a warm start at no duration.",
    )
