"""The result of `reproduce`."""

from collections import Counter
from functools import cached_property, partial

import msgspec

from retadapt._reproduce.evidence import Chart
from retadapt._reproduce.figures import draw
from retadapt._reproduce.findings import CheckResult, Finding
from retadapt._results.parts import Grid, Picture
from retadapt._results.result import Result
from retadapt._results.terms import with_key
from retadapt._text import count, figure, percent, sentence, series

_MISSES_TOLD = 3
_PHRASES: dict[str, tuple[str, str]] = {
    "holds": ("holds", "hold"),
    "holds_with_correction": ("holds with a correction", "hold with a correction"),
    "fails": ("fails", "fail"),
    "skipped": ("was skipped", "were skipped"),
}


class ReproduceResult(Result):
    """Each claim's predicted and measured value, and its verdict. Figures go by claim name.

    Examples
    --------
    >>> import retadapt as ra
    >>> result = ra.reproduce("displacement", jobs=1)
    >>> result.to_frame().select("number", "verdict").rows()
    [(7, 'holds')]
    """

    _KIND = "reproduce"
    _ROWS = ("claim", "claims")

    @property
    def verdicts(self) -> dict[str, str]:
        """`holds`, `holds_with_correction`, `fails` or `skipped`, for each claim."""
        return {claim.claim: claim.verdict for claim in self._findings}

    @cached_property
    def _findings(self) -> list[Finding]:
        return msgspec.convert(self._data["claims"], list[Finding])

    def _answer(self) -> list[str]:
        tally = Counter(self.verdicts.values())
        parts = [
            f"{tally[verdict]} {words[tally[verdict] > 1]}"
            for verdict, words in _PHRASES.items()
            if tally[verdict]
        ]
        paragraphs = [f"Of {count(tally.total(), 'claim')}, {series(parts)}."]
        for claim in self._findings:
            if off := [check for check in claim.checks if check.verdict != "holds"]:
                misses = "; ".join(f"{check.what}: {_miss(check)}" for check in off[:_MISSES_TOLD])
                if len(off) > _MISSES_TOLD:
                    misses += f"; and {count(len(off) - _MISSES_TOLD, 'more check')}"
                opening = f"Claim {claim.number}, {claim.claim} ({claim.source}), "
                opening += f"{_PHRASES[claim.verdict][0]}."
                paragraphs.append(f"{opening} {sentence(misses)}. {claim.remark}".strip())
        paragraphs.append(
            "Each tolerance is fixed in the claim's code, and each verdict is computed from it."
        )
        # The report shows every claim's evidence, so the key covers that too.
        return with_key(paragraphs, msgspec.json.encode(self._findings).decode())

    def _grids(self) -> list[Grid]:
        rows = [
            [
                f"{c.number} {c.claim}",
                c.source,
                c.verdict,
                *(_values(c) if c.checks else "–––"),
            ]
            for c in self._findings
        ]
        note = "A claim has several checks. Shown is the first with the claim's verdict."
        return [
            Grid(
                "Claims",
                ["claim", "source", "verdict", "predicted", "measured", "within"],
                rows,
                3,
                note,
            )
        ]

    def _pictures(self) -> dict[str, Picture]:
        return {
            claim.claim: _picture(claim, claim.chart) for claim in self._findings if claim.chart
        }


def _picture(claim: Finding, chart: Chart) -> Picture:
    rows = [
        [
            check.what,
            check.verdict.removeprefix("holds_").replace("_", " "),
            *_values(check),
            figure(check.corrected),
        ]
        for check in claim.checks
    ]
    header = ["check", "verdict", "predicted", "measured", "within", "corrected"]
    return Picture(
        f"{claim.number}. {claim.statement} ({claim.source}): {_PHRASES[claim.verdict][0]}",
        f"{chart.caption} {claim.remark}",
        partial(draw, chart),
        Grid("", header, rows, note=claim.setting),
    )


def _values(check: CheckResult) -> list[str]:
    sign = {"near": "", "above": "> ", "below": "< "}[check.relation]
    tolerance = percent(check.tolerance) if check.relative else f"{check.tolerance:.2g}"
    return [sign + figure(check.predicted), figure(check.measured), tolerance]


def _miss(check: CheckResult) -> str:
    return f"{figure(check.measured)} measured against {figure(check.predicted)}"
