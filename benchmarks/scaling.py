"""Time and memory at ten times the rows, periods or seeds."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Finding, command
from benchmarks.tables import drifting_table

USUAL = {"rows": 2000, "periods": 50, "seeds": 16}
COMMANDS = {
    "compare": "--durations 100,1000 --agents window:4,jtl --seeds {seeds}",
    "backtest": "",
    "diagnose": "",
}


def cost(name: str, sizes: dict[str, int], classes: bool = False) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.parquet")
        drifting_table(sizes["periods"], sizes["rows"], 20, classes).write_parquet(path)
        options = f"--target y --period {{rows}}rows {COMMANDS[name]}".format(**sizes)
        return command([name, path, *options.split()])


def measure() -> Iterator[Finding]:
    for name, options in COMMANDS.items():
        cost(name, USUAL)  # The first run may compile.
        elapsed, peak = cost(name, USUAL)
        for what in list(USUAL)[: 3 if "seeds" in options else 2]:
            longer, higher = cost(name, USUAL | {what: 10 * USUAL[what]})
            yield Finding(
                f"{name}, ten times the {what}: time",
                f"{longer:.1f} against {elapsed:.1f} s",
                longer / elapsed,
                at_most=12,
            )
            yield Finding(
                "… peak memory", f"{higher:.2f} against {peak:.2f} GB", higher / peak, at_most=10
            )
        cost(name, USUAL, classes=True)
        (elapsed, peak), (longer, higher) = (
            cost(name, USUAL | {"periods": times * USUAL["periods"]}, classes=True)
            for times in (1, 10)
        )
        # No target: a logistic fit to all history must read all of it again in each period.
        yield Finding(
            f"{name} of two classes, ten times the periods: time",
            f"{longer:.1f} against {elapsed:.1f} s, {higher:.2f} against {peak:.2f} GB",
            longer / elapsed,
        )
