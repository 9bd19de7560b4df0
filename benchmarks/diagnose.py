"""How often `diagnose` names the regime, how good its memory is, and how long it takes.

RETADAPT_TABLES may name a folder of study files (.toml) for tables of one's own to measure on.
"""

import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import retadapt as ra
from benchmarks.backtest import TWELVE
from benchmarks.measure import Finding, command
from benchmarks.tables import drifting_table
from retadapt._studies.study import open_study

PERIODS, ROWS, FEATURES = 60, 200, 8
CYCLES = (2, 3, 4, 6, 7, 12, 20)
REGIMES = ("stationary", "bounded", "diffusive", "linear", "periodic")
SIZES, NOISES, CLASSES = (0.15, 0.4, 1.0), (0.5, 1.0), (0, 2)


def effects_of(regime: str, size: float, seed: int, periods: int = PERIODS) -> np.ndarray:
    """In every regime, an effect strays from its mean over time by about `size`."""
    drift = {
        "stationary": {},
        "bounded": {"jitter_std": size},
        "diffusive": {"walk_std": size * np.sqrt(6 / periods)},
        "linear": {"trend": size * np.sqrt(12) / periods},
        "periodic": {"cycle_std": size, "cycle": CYCLES[seed % len(CYCLES)]},
    }[regime]
    stream = ra.Drift(tasks=periods, spectrum=[1] * FEATURES, start_std=0.5, **drift)
    return stream.draw(np.random.default_rng([seed, 0])).optima


def table_of(
    effects: np.ndarray, seed: int, noise: float = 1.0, classes: int = 0, likeness: float = 0.0
) -> ra.Table:
    """`likeness` is the correlation of neighbouring rows, in both features and noise."""
    rng = np.random.default_rng([seed, 1])
    draws = rng.normal(size=(len(effects) * ROWS, effects.shape[1] + 1))
    draws = lfilter([np.sqrt(1 - likeness**2)], [1, -likeness], draws, axis=0)
    x = draws[:, 1:]
    y = np.vecdot(x, np.repeat(effects, ROWS, axis=0)) + noise * draws[:, 0]
    if classes:
        y = np.digitize(y, np.linspace(-2, 2, classes + 1)[1:-1])
    return ra.Table(
        {**{f"x{i}": column for i, column in enumerate(x.T)}, "y": y},
        target="y",
        period=f"{ROWS}rows",
        task="classification" if classes else "regression",
    )


def regret(table: ra.Table, memory: str) -> float:
    """How much more loss the memory has than the best of twelve fixed ones, in percent."""
    frame = ra.backtest(table, agents=[*TWELVE, memory], jobs=1).to_frame()
    scores = dict(frame.select("agent", "score").iter_rows())
    return 100 * (scores[memory] / min(scores[agent] for agent in TWELVE) - 1)


def generated() -> Iterator[Finding]:
    settings = list(itertools.product(SIZES, NOISES, CLASSES)) * 3
    regrets, covered, alarms = [], [], []
    for regime in REGIMES:
        named = []
        for seed, (size, noise, classes) in enumerate(settings, 1000):
            table = table_of(effects_of(regime, size, seed), seed, noise, classes)
            found = ra.diagnose(table).to_dict()
            cycle = CYCLES[seed % len(CYCLES)] if regime == "periodic" else None
            named.append((found["regime"], found["cycle"]) == (regime, cycle))
            regrets.append(regret(table, found["memory"]))
            alarms.append(bool(found["changes"]))
            exponent = {"bounded": 0, "diffusive": 1, "linear": 2}.get(regime)
            if exponent is not None and found["exponent_low"] is not None:
                covered.append(found["exponent_low"] <= exponent <= found["exponent_high"])
        share = 100 * np.mean(named)
        yield Finding(f"{regime} tables named", f"of {len(named)}", share, "%", at_least=90)
    yield Finding(
        "… exponent inside its interval", f"of {len(covered)}", 100 * np.mean(covered), "%"
    )
    yield Finding("… with a false abrupt change", f"of {len(alarms)}", 100 * np.mean(alarms), "%")
    yield Finding(
        "… memory's loss above the best", f"worst {max(regrets):.1f}%", np.mean(regrets), "%"
    )
    still = [
        ra.diagnose(table_of(effects_of("stationary", 0, seed), seed, 1.0, classes, 0.9)).regime
        for seed, classes in enumerate(CLASSES * 20, 1000)
    ]
    share = 100 * np.mean([regime == "stationary" for regime in still])
    yield Finding("stationary tables of near copies named", "of 40", share, "%", at_least=90)


def timed() -> Iterator[Finding]:
    yield Finding(
        "diagnose flights", "whole command", command(["diagnose", "flights"])[0], "s", at_most=5
    )
    with tempfile.TemporaryDirectory() as folder:
        for task, classes in [("regression", False), ("classification", True)]:
            drifting_table(100, 500, 40, classes).write_csv(path := Path(folder, "table.csv"))
            elapsed, _ = command(["diagnose", path, "--target", "y", "--period", "500rows"])
            yield Finding(f"diagnose, {task}", "50,000 rows, 40 features", elapsed, "s", at_most=5)


def own(folder: Path) -> Iterator[Finding]:
    for study in sorted(folder.glob("*.toml")):
        table = open_study(study).stream
        result = ra.diagnose(table)
        elapsed, _ = command(["diagnose", study])
        yield Finding(f"diagnose {study.stem}", str(result.regime), elapsed, "s", at_most=5)
        yield Finding(
            "… memory's loss above the best", result.memory, regret(table, result.memory), "%"
        )


def measure() -> Iterator[Finding]:
    yield from generated()
    yield from timed()
    if folder := os.environ.get("RETADAPT_TABLES"):
        yield from own(Path(folder))
