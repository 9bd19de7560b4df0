"""Eq. 94 beside the true boundary. The parts of the paper at hand leave four constants undefined.

An error e along curvature λ adds e² / (2η(2 − ηλ)) to the cumulative transient, so we read τ as 2η
and γ as 1/(2 − ηλ). ρ_μ is what is left of the slowest error after one task.
"""

import numpy as np

from retadapt import theory
from retadapt._reproduce.evidence import Chart, Check, Evidence, line
from retadapt._reproduce.tools import (
    BATCH,
    INIT_STD,
    NOISE_STD,
    SPECTRUM,
    STEP,
    USUAL,
    drift,
    exact_risk,
)

_TASK = 20
_WALKS = np.geomspace(0.02, 2, 11)
_DURATIONS = np.unique(np.rint(np.geomspace(1, 10_000, 49))).astype(int)


def _margin(walk: float, duration: int) -> float:
    left, right = theory.master_inequality(
        _TASK,
        duration,
        SPECTRUM,
        walk**2,
        STEP,
        BATCH,
        init_variance=len(SPECTRUM) * INIT_STD**2,
        noise_variance=len(SPECTRUM) * NOISE_STD**2,
        gamma_min=1 / (2 - STEP * SPECTRUM.min()),
        gamma_max=1 / (2 - STEP * SPECTRUM.max()),
        tau=2 * STEP,
        rho_mu=(1 - STEP * SPECTRUM.min()) ** duration,
    )
    return left - right


def test(jobs: int | None) -> Evidence:
    streams = [
        drift(tasks=_TASK, walk_std=walk, start_std=INIT_STD, noise="additive") for walk in _WALKS
    ]
    true = np.array(
        [
            [exact_risk(s, "itl", n)[-1] > exact_risk(s, "jtl", n)[-1] for n in _DURATIONS]
            for s in streams
        ]
    )
    promised = np.array([[_margin(walk, n) > 0 for n in _DURATIONS] for walk in _WALKS])
    true_edge, promised_edge = ((region * _DURATIONS).max(axis=1) for region in (true, promised))
    ratios = promised_edge / true_edge
    return Evidence(
        f"Task {_TASK} of a random walk, additive noise, exact; {USUAL}. We take τ = 2η, γ = 1/(2 "
        "− ηλ) at the extreme curvatures, and ρ_μ = (1 − ηλ_min)^N.",
        [
            Check(
                "share of its promised region that has no positive transfer",
                0,
                (promised & ~true).sum() / promised.sum(),
                0.02,
            ),
            Check("share of the map that it gets right", 1, (promised == true).mean(), 0.1),
        ],
        Chart(
            "size of a step of the walk",
            "updates a task",
            "JTL beats ITL in the shaded region. Eq. 94 promises that up to the dashed line.",
            [
                line("true boundary", _WALKS, true_edge, "region"),
                line("Eq. 94", _WALKS, promised_edge, "dashed", 1),
            ],
            log="xy",
        ),
        f"Its boundary lies at {ratios.min():.2f} to {ratios.max():.2f} times the true one. The "
        "verdict rests on our reading of the four constants.",
    )
