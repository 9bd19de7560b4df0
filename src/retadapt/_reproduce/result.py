"""The result of `reproduce`."""

from collections import Counter
from functools import partial
from typing import Any

from retadapt._reproduce.figures import draw
from retadapt._results.parts import Grid, Picture
from retadapt._results.result import Result
from retadapt._text import count, figure, percent, sentence, series

_PHRASES = {
    "holds": ("holds", "hold"),
    "holds_with_correction": ("holds with a correction", "hold with a correction"),
    "fails": ("fails", "fail"),
    "skipped": ("was skipped", "were skipped"),
}


class ReproduceResult(Result):
    """Each claim's predicted and measured value, and its verdict. Figures go by claim name."""

    _KIND = "reproduce"
    _ROWS = ("claim", "claims")

    @property
    def verdicts(self) -> dict[str, str]:
        """`holds`, `holds_with_correction`, `fails` or `skipped`, for each claim."""
        return {claim["claim"]: claim["verdict"] for claim in self._data["claims"]}

    def _answer(self) -> list[str]:
        tally = Counter(self.verdicts.values())
        parts = [
            f"{tally[verdict]} {words[tally[verdict] > 1]}"
            for verdict, words in _PHRASES.items()
            if tally[verdict]
        ]
        paragraphs = [f"Of {count(tally.total(), 'claim')}, {series(parts)}."]
        for claim in self._data["claims"]:
            if off := [check for check in claim["checks"] if check["verdict"] != "holds"]:
                misses = "; ".join(f"{check['what']}: {_miss(check)}" for check in off)
                opening = f"{claim['source']} {_PHRASES[claim['verdict']][0]} ({claim['claim']})."
                paragraphs.append(f"{opening} {sentence(misses)}. {claim['remark']}".strip())
        return [
            *paragraphs,
            "Each tolerance is fixed in the claim's code, and each verdict is computed from it.",
        ]

    def _grids(self) -> list[Grid]:
        rows = [
            [
                f"{c['number']} {c['claim']}",
                c["source"],
                c["verdict"],
                *(_values(c) if c["checks"] else "–––"),
            ]
            for c in self._data["claims"]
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
        return {claim["claim"]: _picture(claim) for claim in self._data["claims"] if claim["chart"]}


def _picture(claim: dict[str, Any]) -> Picture:
    rows = [
        [
            check["what"],
            check["verdict"].removeprefix("holds_").replace("_", " "),
            *_values(check),
            figure(check["corrected"]),
        ]
        for check in claim["checks"]
    ]
    header = ["check", "verdict", "predicted", "measured", "within", "corrected"]
    return Picture(
        f"{claim['number']}. {claim['statement']} ({claim['source']}): "
        f"{_PHRASES[claim['verdict']][0]}",
        f"{claim['chart']['caption']} {claim['remark']}",
        partial(draw, claim["chart"]),
        Grid("", header, rows, note=claim["setting"]),
    )


def _values(check: dict[str, Any]) -> list[str]:
    sign = {"near": "", "above": "> ", "below": "< "}[check["relation"]]
    tolerance = percent(check["tolerance"]) if check["relative"] else f"{check['tolerance']:.2g}"
    return [sign + figure(check["predicted"]), figure(check["measured"]), tolerance]


def _miss(check: dict[str, Any]) -> str:
    return f"{figure(check['measured'])} measured against {figure(check['predicted'])}"
