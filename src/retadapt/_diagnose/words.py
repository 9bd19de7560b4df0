"""What a `diagnose` result says, in sentences and tables."""

from typing import Any

from retadapt._diagnose.regime import LEAST_PERIODS
from retadapt._results.parts import Grid, with_interval
from retadapt._text import count, figure, series

Data = dict[str, Any]
_CHANGES_NAMED = 5
_FEATURES_LISTED = 40
_OPENINGS = {
    "stationary": "No drift shows: the best model is stationary, up to estimation noise.",
    "bounded": "The drift is bounded: the best model varies, but stays near one place.",
    "diffusive": "The drift is diffusive: the best model wanders like a random walk.",
    "linear": "The drift is linear: the best model moves steadily one way.",
    "periodic": "The drift is periodic: the best model comes back every {cycle}.",
}


def drifts(data: Data) -> bool:
    return data["regime"] not in (None, "stationary")


def answer(data: Data) -> list[str]:
    terms = data["terms"]
    if data["regime"] is None:
        way_out = "Choose a shorter --period, or add rows" if _is_table(data) else "Add tasks"
        return [
            f"Too few periods to tell how this drifts: there are {data['periods']}, and it takes "
            f"{LEAST_PERIODS}.",
            f"{way_out}. Until then, all history (jtl) is the default, not a finding.",
        ]
    opening = _OPENINGS[data["regime"]].format(cycle=terms["cycle"])
    return [opening, " ".join(filter(None, _details(data))), _guess(data)]


def _is_table(data: Data) -> bool:
    return bool(data["settings"]["stream"]["kind"] == "table")


def _details(data: Data) -> list[str]:
    chances, terms = data["probabilities"], data["terms"]
    second = max((name for name in chances if name != data["regime"]), key=chances.get)
    rival = f", and {second} has {_chance(chances[second])}" if chances[second] >= 0.05 else ""
    sure = f"Among five regimes its probability is {_chance(chances[data['regime']])}{rival}."
    if not drifts(data):
        return [sure]
    beside = data["cycle"] and data["regime"] != "periodic"
    starts = [str(change["start"]) for change in data["changes"]]
    place = f"in the {terms['period']} from" if _is_table(data) else "in task"
    changes = (
        f"{place} {series(starts)}" if len(starts) <= _CHANGES_NAMED else f"{len(starts)} times"
    )
    return [
        sure,
        f"It also has a cycle of {terms['cycle']}." if beside else "",
        f"It changes abruptly {changes}." if starts else "",
    ]


def _guess(data: Data) -> str:
    label = next(row["label"] for row in data["memories"] if row["agent"] == data["memory"])
    judge = "backtest" if _is_table(data) else "compare"
    text = (
        f"As a first guess, which {judge} overrules, the best memory for the next "
        f"{data['terms']['period']} is {data['memory']} ({label})."
    )
    if (duration := data["critical_duration"]) is None:
        return f"{text} Replaying all history should beat learning afresh at any duration."
    if duration == 0:
        return f"{text} Replaying all history should lose to learning afresh at any duration."
    return (
        f"{text} Replaying all history should beat learning afresh up to about "
        f"{count(duration, 'update')} a {data['terms']['period']}, at a step size of "
        f"{data['settings']['learner']['step_size']:g}."
    )


def _chance(probability: float) -> str:
    return (
        "over 99%"
        if probability > 0.99
        else "under 1%"
        if probability < 0.01
        else f"{probability:.0%}"
    )


def grids(data: Data) -> list[Grid]:
    terms = data["terms"]
    changes = Grid(
        "Abrupt changes",
        [f"first {terms['period']} after", f"{terms['metric']} that the jump adds"],
        [[str(change["start"]), figure(change["size"])] for change in data["changes"]],
        text_columns=1,
    )
    features = Grid(
        "How far each effect moves",
        ["feature", f"change in {terms['effect']}"],
        [[row["feature"], figure(row["movement"])] for row in data["features"][:_FEATURES_LISTED]],
        text_columns=1,
        folded=True,
    )
    memories = Grid(
        "What the theory predicts of each memory",
        ["agent", "trains on", f"excess {terms['metric']}"],
        [[row["agent"], row["label"], figure(row["excess"])] for row in data["memories"]],
        note=f"The excess is over the next {terms['period']}'s own best model.",
        folded=True,
    )
    shown = [changes] * bool(data["changes"]) + [features] * drifts(data)
    return [_summary(data), *shown, *[memories] * bool(data["regime"])]


def _summary(data: Data) -> Grid:
    terms, chances = data["terms"], data["probabilities"]
    regime = chances and f"{data['regime']} ({_chance(chances[data['regime']])})"
    rows = [["regime", regime or "too few periods to tell"]]
    if drifts(data):
        cycle = with_interval(data, "cycle", "{:g}".format) if data["cycle"] else "none found"
        movers = [row["feature"] for row in data["features"][:3] if row["movement"]]
        rows += [
            [
                "exponent",
                with_interval(data, "exponent", lambda x: "–" if x is None else f"{x:.2f}"),
            ],
            [f"cycle, in {terms['period']}s", cycle],
            ["abrupt changes", str(len(data["changes"]) or "none found")],
            ["effects that move most", ", ".join(movers) or "none beyond noise"],
        ]
    if data["regime"]:
        duration = data["critical_duration"]
        rows += [
            ["memory (first guess)", data["memory"]],
            [
                "critical duration (first guess)",
                "none" if duration is None else count(duration, "update"),
            ],
        ]
    return Grid(
        f"Drift of the best model over {count(data['periods'], terms['period'])}",
        ["what", "finding"],
        rows,
        note="Ranges are 95% intervals. The exponent is 0 for bounded drift, 1 for diffusive and 2 "
        "for linear." * drifts(data),
    )
