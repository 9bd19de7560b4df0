"""Plain words for agents, periods and gains."""

from retadapt._backtest.record import AgentScore, Moment
from retadapt._backtest.report.view import View, is_own
from retadapt._studies.catalogue import MODELS
from retadapt._text import percent, sentence

_TIMED, _CORRECTED = ", with time as a feature", ", corrected"


def model(view: View) -> str:
    learner = view.built_in_learner
    return MODELS[learner].label if learner else view.record.terms.model


def label(view: View, agent: str) -> str:
    """Short, for tables and figures. An earlier run's agent may no longer be among the results."""
    row = view.rows.get(agent)
    if row is None or is_own(row):
        return row.label if row else agent
    if row.family == "predictive":
        return "self-correcting blend" if view.record.policy else "blend of histories"
    return row.label.replace(_TIMED, " + time")


def noun(view: View, agent: str) -> str:
    """As the subject or object of a sentence."""
    row = view.rows.get(agent)
    if row is None or is_own(row):
        return f"'{label(view, agent)}'"
    if row.family == "predictive":
        return f"a {label(view, agent)}"
    return _history(row) + " with a correction" * row.label.endswith(_CORRECTED)


def doing(view: View, agent: str) -> str:
    """To open a sentence, where "the last week" alone would read as a date."""
    text = noun(view, agent)
    return f"Training on {text}" if text.startswith(("the ", "all ")) else sentence(text)


def _history(row: AgentScore) -> str:
    text = row.label.removesuffix(_CORRECTED).replace(_TIMED, " (time as a feature)")
    if text.startswith("half-life"):
        return f"all history with a {text}"
    return f"the {text}" if text.startswith("last ") else text


def instruction(view: View, agent: str, cadence: int) -> str:
    """What to do, as an order without its capital or full stop."""
    row, retrain = view.rows.get(agent), f"retrain {every(view, cadence)}"
    if row is None or is_own(row) or row.family == "predictive":
        return f"use {noun(view, agent)}, and {retrain}"
    if row.label.endswith(_CORRECTED):
        return f"train on {_history(row)}, {retrain}, and correct it {every(view, 1)}"
    return f"train on {_history(row)}, and {retrain}"


def every(view: View, cadence: int) -> str:
    return "every " + view.span.words(cadence).removeprefix("1 ")


def period(view: View, start: Moment) -> str:
    unit = view.record.terms.period
    return f"the {unit} {'from' if unit in ('period', 'hour') else 'of'} {start}"


def direction(view: View, gain: float) -> str:
    return "higher" if (gain > 0) == view.record.greater_is_better else "lower"


def change(view: View, gain: float | None, than: str = "") -> str:
    """A gain as the move of the metric: "8% lower log loss than …", or "3% higher accuracy"."""
    metric = view.record.terms.metric
    if gain is None:
        return f"a different {metric}" + f" from {than}, which scored 0" * bool(than)
    if gain == 0:
        return f"the same {metric}" + f" as {than}" * bool(than)
    return f"{percent(abs(gain))} {direction(view, gain)} {metric}" + f" than {than}" * bool(than)


def interval(view: View, low: float | None, high: float | None) -> str:
    return interval_in(low, high, direction(view, -1), direction(view, 1))


def interval_in(low: float | None, high: float | None, worse: str, better: str) -> str:
    """The 95% interval of a gain in brackets, with the word for each side of zero."""
    if low is None or high is None or low == high:
        return ""
    if low < 0 < high:
        return f" (95% interval: {percent(-low)} {worse} to {percent(high)} {better})"
    near, far = sorted([abs(low), abs(high)])
    return f" (95% interval: {percent(near)} to {percent(far)} {better if high > 0 else worse})"


def better_or_worse(gain: float) -> str:
    return f"{percent(abs(gain))} {'better' if gain > 0 else 'worse'}" if gain else "no worse"


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
