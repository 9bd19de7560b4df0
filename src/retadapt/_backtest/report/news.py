"""What an update found changed since the last run."""

from collections.abc import Sequence

from retadapt._backtest.record import Moment, Update
from retadapt._backtest.report import phrases
from retadapt._backtest.report.view import View
from retadapt._text import count, series

_NAMED = 3


def since_last_run(view: View) -> str:
    if (update := view.record.update) is None:
        return ""
    if (previous := update.previous) is None:
        return "This is the first run in its folder. The next update will say what has changed."
    verdict = "The advice is unchanged since the last run."
    if update.changed:
        before = phrases.instruction(view, previous.agent, previous.refit_every)
        verdict = f"The advice has changed. The last run's was to {before}."
    scored = count(update.periods_reused + update.periods_computed, view.record.terms.period)
    work = (
        f"Of the {scored} scored, this run reused {update.periods_reused:,} and computed "
        f"{update.periods_computed:,}."
    )
    return phrases.joined(verdict, _table(view, update), work)


def _table(view: View, update: Update) -> str:
    periods = {
        "Added": update.added,
        "Filled with more rows": update.filled,
        "Revised": update.revised,
        "Removed": update.removed,
    }
    features = {"New features": update.features_added, "Features gone": update.features_removed}
    said = [
        f"{verb}: {count(len(starts), view.record.terms.period)} ({_starts(starts)})."
        for verb, starts in periods.items()
        if starts
    ]
    for heading, names in features.items():
        quoted = [f"'{name}'" for name in names[:_NAMED]]
        rest = [f"{len(names) - _NAMED:,} more"] * (len(names) > _NAMED)
        said += [f"{heading}: {series(quoted + rest)}."] * bool(names)
    if not update.compared:
        said.append("The last run kept no record of its rows, so revisions cannot be told.")
    return " ".join(said) or "The table is as it was."


def _starts(starts: Sequence[Moment]) -> str:
    if len(starts) > _NAMED:
        return f"the first {starts[0]}, the last {starts[-1]}"
    return series([str(start) for start in starts])
