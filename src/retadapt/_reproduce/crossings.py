"""The test that a sampled learner has a critical duration, which falls as the shift grows."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from retadapt._compare.run import compare
from retadapt._learners.learner import AnyLearner
from retadapt._reproduce.evidence import Check, Line, line
from retadapt._reproduce.tools import crossing, figures
from retadapt._streams.stream import Stream

CAPTION = "Where a line passes zero, replay stops paying. A larger shift passes it sooner."


def falling_crossings(
    streams: Mapping[str, Stream],
    learner: AnyLearner | str,
    durations: Sequence[int],
    seeds: int,
    jobs: int | None,
    colour: int = 0,
) -> tuple[list[Check], list[Line]]:
    """`streams` go by name, from the smallest shift to the largest."""
    results = {
        name: compare(
            stream,
            agents="jtl",
            learner=learner,
            durations=durations,
            seeds=seeds,
            settle=False,
            jobs=jobs,
        )
        for name, stream in streams.items()
    }
    checks = [
        Check(
            f"crossing at {more}, below that at {less}",
            crossing(results[less]),
            crossing(results[more]),
            relation="below",
        )
        for less, more in pairwise(results)
    ]
    lines = []
    for group, (name, result) in enumerate(results.items(), colour):
        lowest, highest = (figures(result, "jtl", f"te_{end}") for end in ("low", "high"))
        checks += [
            Check(f"TE's lower limit at {durations[0]:,}, {name}", 0, lowest[0], relation="above"),
            Check(
                f"TE's upper limit at {durations[-1]:,}, {name}", 0, highest[-1], relation="below"
            ),
        ]
        lines.append(line(name, durations, figures(result, "jtl", "te"), "marked", group))
    return checks, lines
