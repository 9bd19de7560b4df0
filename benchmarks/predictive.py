"""What `predictive` costs in `backtest`."""

from collections.abc import Iterator

from benchmarks.backtest import FEATURES, PERIODS, ROWS, ours
from benchmarks.measure import Finding, seconds
from benchmarks.tables import drifting_table


def measure() -> Iterator[Finding]:
    for name, target in [("ridge", 5), ("logistic", None)]:
        frame = drifting_table(PERIODS, ROWS, FEATURES, classes=name == "logistic")
        fixed, blended = seconds(
            lambda frame=frame: ours(frame), lambda frame=frame: ours(frame, "predictive")
        )
        yield Finding(
            f"predictive against twelve fixed memories, {name}",
            f"{blended:.2f} against {fixed:.2f} s",
            blended / fixed,
            at_most=target,
        )
