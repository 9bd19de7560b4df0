"""How well the policy and its cadence do, on tables whose truth is known."""

from collections.abc import Iterator

import numpy as np

import retadapt as ra
from benchmarks.advice import PERIODS, ROWS, generated
from benchmarks.measure import Finding

CADENCES = [1, 2, 4, 8]
PRICES = [2, 20, 200]
PATHS = 12


def without_drift(tables: int = 100) -> Iterator[Finding]:
    runs = [ra.backtest(generated(seed), jobs=1).to_dict() for seed in range(tables)]
    clear = np.mean([run["policy"]["evidence"] == "clear" for run in runs])
    yield Finding(
        "tables with no drift whose evidence is clear", f"of {tables}", 100 * clear, "%", at_most=5
    )
    costs = [-100 * run["followed"]["gain"] for run in runs]
    yield Finding(
        "… what following the advice costs",
        f"at worst {max(costs):.2f}%",
        np.mean(costs),
        "%",
        at_most=1,
    )


def on_random_walks() -> Iterator[Finding]:
    """Each path's advice is priced on all the other paths."""
    for price in PRICES:
        options = {"agents": "decay:1,decay:4", "refit_every": CADENCES, "refit_cost": price}
        runs = [
            ra.backtest(generated(seed, walk_std=0.1), jobs=1, **options) for seed in range(PATHS)
        ]
        entries = [run.to_dict()["cadences"] for run in runs]
        choices = [(entry["agent"], entry["refit_every"]) for entry in entries[0]]
        costs = np.array([[entry["cost"] for entry in own] for own in entries])
        excess = []
        for path, run in enumerate(runs):
            elsewhere = np.delete(costs, path, axis=0).mean(axis=0)
            advised = choices.index((run.policy.agent, run.policy.refit_every))
            excess.append(100 * (elsewhere[advised] / elsewhere.min() - 1))
        usual = np.median([run.policy.refit_every for run in runs])
        yield Finding(
            f"at a price of {price}, the advice's cost on new paths over the best's",
            f"every {usual:g} as a rule; at worst {max(excess):.1f}%; {PERIODS} periods of {ROWS}",
            np.mean(excess),
            "%",
            at_most=5,
        )


def measure() -> Iterator[Finding]:
    yield from without_drift()
    yield from on_random_walks()
