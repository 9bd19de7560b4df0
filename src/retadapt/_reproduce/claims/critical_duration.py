"""Lemma 16, from gentle drift to drift so strong that the crossing comes before SGD has mixed."""

import numpy as np

from retadapt._compare.run import compare
from retadapt._reproduce.evidence import Chart, Check, Evidence, line
from retadapt._reproduce.tools import EXACT, SAMPLED, USUAL, crossing, drift, figures

# Any stronger, and the crossing nears one update, where whole durations cannot locate it.
_JITTERS = [0.15, 0.3, 0.6, 1.2]


def test(jobs: int | None) -> Evidence:
    lemma, exact, sampled = [], [], []
    for jitter in _JITTERS:
        stream = drift(tasks=8, jitter_std=jitter)
        theory = compare(stream, agents="jtl", learner=EXACT, durations=1, jobs=1)
        lemma.append(crossing(theory, "asymptotic"))
        exact.append(crossing(theory) + 0.5)
        durations = np.ceil(lemma[-1] * np.geomspace(0.08, 1.6, 9))
        run = compare(
            stream,
            agents="jtl",
            learner=SAMPLED,
            durations=durations,
            seeds=1500,
            settle=False,
            jobs=jobs,
        )
        sampled.append(crossing(run))
    checks = [
        Check(f"crossing at jitter {jitter}", lemma[i], sampled[i], 0.1, True, exact[i])
        for i, jitter in enumerate(_JITTERS)
    ]
    # With one optimum and ever noisier tasks, replay only steadies the learner, so I < 0.
    steady = drift(tasks=8, noise_std=np.linspace(0.2, 1, 8))
    result = compare(steady, agents="jtl", learner=EXACT, durations=10 ** np.arange(7), jobs=1)
    instability = figures(result, "jtl", "instability")[0]
    checks.append(
        Check(
            f"least TE to a million updates, with I = {instability:.2g}",
            0,
            figures(result, "jtl", "te").min(),
            relation="above",
        )
    )
    return Evidence(
        f"8 tasks with jitter, 1,500 seeds; {USUAL}.",
        checks,
        Chart(
            "jitter",
            "critical duration",
            "Where the points leave the dashed line, the lemma is off.",
            [
                line("Lemma 16", _JITTERS, lemma, "dashed", 1),
                line("exact", _JITTERS, exact),
                line("sampled", _JITTERS, sampled, "points"),
            ],
            log="xy",
        ),
        "The lemma counts each task's whole transient. The correction counts only the part that "
        "falls within the task.",
    )
