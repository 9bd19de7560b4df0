"""What a claim's test returns, and how a verdict follows from it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

VERDICTS = ("holds", "holds_with_correction", "fails")


@dataclass(frozen=True)
class Check:
    """`measured` must be `near`, `above` or `below` the prediction, give or take the tolerance.

    Failing that, it may match our `corrected` prediction within the same tolerance.
    """

    what: str
    predicted: float
    measured: float
    tolerance: float = 0.0
    relative: bool = False
    corrected: float | None = None
    relation: str = "near"

    @property
    def verdict(self) -> str:
        if self._matches(self.predicted):
            return "holds"
        return (
            "holds_with_correction"
            if self.corrected is not None and self._matches(self.corrected)
            else "fails"
        )

    def _matches(self, expected: float) -> bool:
        gap, slack = (
            self.measured - expected,
            self.tolerance * (abs(expected) if self.relative else 1),
        )
        return bool(
            {"near": abs(gap) <= slack, "above": gap > -slack, "below": gap < slack}[self.relation]
        )


@dataclass(frozen=True)
class Line:
    """`style` is `line`, `dashed`, `points`, `marked` or `region`. A `group` shares a colour."""

    label: str
    x: Any
    y: Any
    style: str = "line"
    group: int = 0


@dataclass(frozen=True)
class Chart:
    """A figure as data, so that a saved run can be drawn again. `cells` makes it a map."""

    x: str
    y: str
    caption: str
    lines: Sequence[Line] = ()
    log: str = ""
    cells: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Evidence:
    setting: str
    checks: Sequence[Check]
    chart: Chart
    remark: str = ""

    def to_dict(self) -> dict[str, Any]:
        """The claim's own figures are those of the first check with its worst verdict."""
        checks = [asdict(check) | {"verdict": check.verdict} for check in self.checks]
        worst = max(checks, key=lambda check: VERDICTS.index(check["verdict"]))
        return {**asdict(self), **worst, "checks": checks}
