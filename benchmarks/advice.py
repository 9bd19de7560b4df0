"""How often `backtest`'s advice and intervals are right, on tables whose truth is known."""

from collections.abc import Iterator

import numpy as np

import retadapt as ra
from benchmarks.backtest import TWELVE
from benchmarks.measure import Finding

PERIODS, ROWS, FEATURES = 52, 100, 5
DRIFTS = {
    "no drift": {},
    "jitter": {"jitter_std": 0.3},
    "a random walk": {"walk_std": 0.2},
    "a trend": {"trend": 0.03},
}


def generated(
    seed: int, periods: int = PERIODS, rows: int = ROWS, features: int = FEATURES, **drift: float
) -> ra.Table:
    """Gaussian features and unit noise, with effects that follow a `Drift`."""
    rng = np.random.default_rng(seed)
    effects = (
        ra.Drift(tasks=periods, spectrum=[1] * features, start_std=1, **drift).draw(rng).optima
    )
    x = rng.normal(size=(periods * rows, features))
    y = np.vecdot(x, np.repeat(effects, rows, axis=0)) + rng.normal(size=len(x))
    return ra.Table(
        {**{f"x{i}": x[:, i] for i in range(features)}, "y": y}, target="y", period=f"{rows}rows"
    )


def simulate(tables: int, **drift: float) -> tuple[float, float]:
    """The share of tables that get `jtl`, and of intervals that hold the gain over all tables."""
    results = [
        ra.backtest(generated(seed, **drift), agents=TWELVE, jobs=1) for seed in range(tables)
    ]
    scores, low, high = (
        np.array([r.to_frame()[key] for r in results]) for key in ("score", "gain_low", "gain_high")
    )
    truth = 1 - scores.mean(axis=0) / scores[:, 0].mean()
    return np.mean([r.recommended == "jtl" for r in results]), ((low <= truth) & (truth <= high))[
        :, 1:
    ].mean()


def measure() -> Iterator[Finding]:
    for name, drift in DRIFTS.items():
        kept, covered = simulate(100, **drift)
        target = {"at_least": 90} if name in ("no drift", "jitter") else {"at_most": 0}
        yield Finding(f"tables with {name} that get jtl", "of 100", 100 * kept, "%", **target)
        yield Finding("… intervals that hold the true gain", "", 100 * covered, "%")
