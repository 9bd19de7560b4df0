"""How often `backtest`'s advice and intervals are right, on tables whose truth is known."""

from collections.abc import Iterable, Iterator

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


def generated(seed: int, redraw: int = 0, **drift: float) -> ra.Table:
    """Gaussian features and unit noise, with effects that follow a `Drift`.

    Each `redraw` keeps the effects and draws other rows.
    """
    rng = np.random.default_rng(seed)
    stream = ra.Drift(tasks=PERIODS, spectrum=[1] * FEATURES, start_std=1, **drift)
    effects = stream.draw(rng).optima
    if redraw:
        rng = np.random.default_rng([seed, redraw])
    x = rng.normal(size=(PERIODS * ROWS, FEATURES))
    y = np.vecdot(x, np.repeat(effects, ROWS, axis=0)) + rng.normal(size=len(x))
    columns = {f"x{i}": x[:, i] for i in range(FEATURES)}
    return ra.Table({**columns, "y": y}, target="y", period=f"{ROWS}rows")


def backtests(tables: Iterable[ra.Table]) -> list[ra.BacktestResult]:
    return [ra.backtest(table, agents=TWELVE, jobs=1) for table in tables]


def coverage(results: list[ra.BacktestResult], population: list[ra.BacktestResult]) -> float:
    """The share of the results' intervals that hold the gain pooled over the population."""
    scores = np.mean([result.to_frame()["score"] for result in population], axis=0)
    truth = 1 - scores[1:] / scores[0]
    low, high = (
        np.array([result.to_frame()[key][1:] for result in results])
        for key in ("gain_low", "gain_high")
    )
    return ((low <= truth) & (truth <= high)).mean()


def simulate(tables: int, **drift: float) -> tuple[float, float]:
    """The share of tables that get `jtl`, and of intervals that hold the gain over all tables."""
    results = backtests(generated(seed, **drift) for seed in range(tables))
    return np.mean([result.recommended == "jtl" for result in results]), coverage(results, results)


def coverage_of_own_path(seed: int, **drift: float) -> float:
    first, *others = backtests(generated(seed, redraw, **drift) for redraw in range(6))
    return coverage([first], others)


def measure() -> Iterator[Finding]:
    for name, drift in DRIFTS.items():
        kept, covered = simulate(100, **drift)
        own = np.mean([coverage_of_own_path(seed, **drift) for seed in range(100)])
        target = {"at_least": 90} if name in ("no drift", "jitter") else {"at_most": 0}
        yield Finding(f"tables with {name} that get jtl", "of 100", 100 * kept, "%", **target)
        yield Finding("… intervals that hold the gain on their own path", "", 100 * own, "%")
        yield Finding("… and the gain over all paths", "", 100 * covered, "%")
