"""`backtest` on tens of millions of rows, from files."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import Finding, command
from benchmarks.tables import drifting_table

_MILLION = 10**6


def write_year(folder: Path, millions: int, shuffled: bool = False) -> None:
    """A year of rows with 20 features, in Parquet files of a million that differ only in time."""
    frame, rng = drifting_table(1, _MILLION, 20), np.random.default_rng(0)
    step = 364 * 86_400 * _MILLION // (millions * _MILLION)
    for part in range(millions):
        rows = part * _MILLION + np.arange(_MILLION)
        rows = rng.integers(millions * _MILLION, size=_MILLION) if shuffled else rows
        dated = frame.with_columns(t=np.datetime64("2024-01-01", "us") + rows * step)
        dated.write_parquet(folder / f"{part}.parquet", compression="snappy")


def measure() -> Iterator[Finding]:
    for millions, shuffled, most in [(20, False, 1.2), (20, True, 1.2), (100, False, 2)]:
        with tempfile.TemporaryDirectory() as folder:
            write_year(Path(folder), millions, shuffled)
            elapsed, peak = command(["backtest", folder, "--target=y", "--time=t", "--period=1w"])
        what = f"{millions} million rows of Parquet{', out of order' * shuffled}"
        yield Finding(what, "20 features, 52 weeks, default agents", peak, "GB", at_most=most)
        limit = None if shuffled else 1.5
        yield Finding("… for each million", "", elapsed / millions, "s", at_most=limit)
    with tempfile.TemporaryDirectory() as folder:
        path, costs = Path(folder, "table.csv"), []
        for rows in (10_000, 100_000):
            drifting_table(100, rows, 20).write_csv(path, float_precision=4)
            costs.append(command(["backtest", path, "--target=y", f"--period={rows}rows"]))
    (small, _), (elapsed, peak) = costs
    yield Finding("10 million rows of CSV", "20 features, default agents", elapsed, "s", at_most=60)
    yield Finding("… peak memory", "", peak, "GB", at_most=4)
    against = f"{elapsed:.1f} against {small:.1f} s"
    yield Finding("… against one million", against, elapsed / small, at_most=12)
