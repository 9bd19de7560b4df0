"""Ridge on a category of many levels, against a sparse scikit-learn refit loop."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.linear_model import Ridge

import retadapt as ra
from benchmarks.backtest import HALF_LIVES, TWELVE, WINDOWS
from benchmarks.measure import Finding, seconds
from benchmarks.tables import drifting_table

PERIODS, ROWS, NUMBERS = 52, 600, 3


def refit_loop(frame: pl.DataFrame) -> None:
    flags = sparse.csr_array(
        (np.ones(len(frame)), (np.arange(len(frame)), frame["item"].to_numpy()))
    )
    x, y = sparse.hstack([frame.drop("item", "y").to_numpy(), flags], "csr"), frame["y"].to_numpy()
    for end in range(2 * ROWS, len(frame), ROWS):
        ages = (end - 1 - np.arange(end)) // ROWS
        sets = [(max(0, end - window * ROWS), None) for window in [PERIODS, *WINDOWS]]
        for start, weights in sets + [(0, 0.5 ** (ages / half_life)) for half_life in HALF_LIVES]:
            Ridge().fit(x[start:end], y[start:end], weights).predict(x[end : end + ROWS])


def ours(frame: pl.DataFrame) -> None:
    table = ra.Table(frame, target="y", period=f"{ROWS}rows", categorical="item")
    ra.backtest(table, agents=TWELVE, jobs=1)


def measure() -> Iterator[Finding]:
    for levels in (1000, 3000):
        item = np.random.default_rng(0).integers(levels, size=PERIODS * ROWS)
        frame = drifting_table(PERIODS, ROWS, NUMBERS)
        frame = frame.with_columns(item=item, y=pl.col("y") + np.sin(item))
        fast, slow = seconds(partial(ours, frame), partial(refit_loop, frame), repeats=2)
        detail = f"{fast:.2f} against {slow:.1f} s"
        yield Finding(
            f"ridge on {levels:,} levels against a sparse loop", detail, slow / fast, at_least=1
        )
