"""`backtest` on ten million rows, from a file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Finding, command
from benchmarks.tables import drifting_table


def measure() -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("parquet", "csv"):
            path, costs = Path(folder, f"table.{kind}"), []
            for rows in (10_000, 100_000):
                frame = drifting_table(100, rows, 20)
                frame.write_parquet(path) if kind == "parquet" else frame.write_csv(
                    path, float_precision=4
                )
                del frame
                costs.append(
                    command(["backtest", path, "--target", "y", "--period", f"{rows}rows"])
                )
            (small, _), (elapsed, peak) = costs
            path.unlink()
            yield Finding(
                f"ten million rows of {kind}",
                "20 features, default agents",
                elapsed,
                "s",
                at_most=60,
            )
            yield Finding("… peak memory", "", peak, "GB", at_most=4)
            yield Finding(
                "… against one million",
                f"{elapsed:.1f} against {small:.1f} s",
                elapsed / small,
                at_most=12,
            )
