"""Def. 33, on drawn streams."""

import numpy as np

from retadapt import theory
from retadapt._reproduce.evidence import Chart, Check, Evidence, line
from retadapt._reproduce.tools import REGIMES, drift, slope

_LAGS, _TASKS, _DRAWS = [1, 2, 4, 8, 16, 32], 400, 50


def test(jobs: int | None) -> Evidence:
    checks, lines, rng = [], [], np.random.default_rng(0)
    for index, (regime, (settings, exponent)) in enumerate(REGIMES.items()):
        stream = drift(tasks=_TASKS, **settings)
        paths = [stream.draw(rng).optima for _ in range(_DRAWS)]
        measured = [
            float(np.mean([theory.mean_squared_displacement(path, lag) for path in paths]))
            for lag in _LAGS
        ]
        expected = [theory.mean_squared_displacement(stream, lag) for lag in _LAGS]
        checks.append(Check(f"exponent, {regime}", exponent, slope(_LAGS, measured), 0.05))
        lines += [
            line(regime, _LAGS, expected, group=index),
            line("", _LAGS, measured, "points", index),
        ]
    return Evidence(
        f"{_DRAWS} drawn streams of {_TASKS} tasks in each regime.",
        checks,
        Chart(
            "lag",
            "mean squared displacement",
            "Points are measured, and lines have slopes 0, 1 and 2.",
            lines,
            log="xy",
        ),
    )
