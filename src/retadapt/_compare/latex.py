"""A `compare` result as a table for a paper."""

import math

from retadapt._compare.record import Critical, Row
from retadapt._compare.view import View
from retadapt._results.latex import escaped, row_of, tabular
from retadapt._results.terms import key_to
from retadapt._text import count

_ROUGH, _LEVEL, _EDGE = "≈", "†", "‡"


def table(view: View, decomposition: bool) -> str:
    """A block of rows for each duration or, without the decomposition, a column for each."""
    if decomposition:
        header, blocks = _by_duration(view)
    else:
        header, blocks = _by_agent(view)
    shown = " ".join([*header, *(row for block in blocks for row in block)])
    notes = _notes(view, decomposition, shown)
    body = [line for block in blocks for line in (r"\midrule", *block)]
    return tabular(header, body, 1 + decomposition, notes)


def _by_duration(view: View) -> tuple[list[str], list[list[str]]]:
    columns = {"instability": "Instability", "transient": "Transient", "te": "TE"}
    if not _has_settled(view):
        columns = {"te": "TE", "te_over_warm": "TE over warm"}
    blocks = [
        [
            row_of(
                [
                    "" if index else f"{duration:,}",
                    escaped(view.short_name(agent)),
                    " ".join(filter(None, _ale(view, view.row(agent, duration)))),
                    *(_cell(view, view.row(agent, duration), key) for key in columns),
                ]
            )
            for index, agent in enumerate(view.agents)
        ]
        for duration in view.durations
    ]
    return ["$N$", "Agent", "ALE", *columns.values()], blocks


def _by_agent(view: View) -> tuple[list[str], list[list[str]]]:
    rows = []
    for agent in view.agents:
        values, margins = zip(*(_ale(view, row) for row in view.rows(agent)), strict=True)
        rows.append(row_of([escaped(view.short_name(agent)), *values]))
        # Margins go below their values, so that six durations still fit across a page.
        rows += [row_of(["", *margins])] * any(margins)
    return ["Agent", *(f"$N$ = {duration:,}" for duration in view.durations)], [rows]


def _ale(view: View, row: Row) -> tuple[str, str]:
    """The value with its marks, and its margin."""
    best = next(best for best in view.best if best.duration == row.duration)
    value, margin = _estimate(view, row, "ale")
    if row.agent == best.agent:
        value = rf"{{\boldmath\textbf{{{value}}}}}" if "$" in value else rf"\textbf{{{value}}}"
    level = row.agent in best.as_good and row.ale_high is not None
    return value + escaped(_LEVEL * level + _EDGE * row.step_size_at_edge), margin


def _cell(view: View, row: Row, key: str) -> str:
    rough = key in ("instability", "transient") and row.settled is False
    return escaped(_ROUGH * rough) + " ".join(filter(None, _estimate(view, row, key)))


def _estimate(view: View, row: Row, key: str) -> tuple[str, str]:
    value, high = (row.figures()[name] for name in (key, f"{key}_high"))
    if value is None:
        return "--", ""
    margin = "" if high is None or high == value else _number(view, high - value)
    return _number(view, value), margin and rf"{{\scriptsize$\pm${margin}}}"


def _scale(view: View) -> tuple[int, int]:
    """The table's unit as a power of ten, and the decimals that give its least ALE four digits."""
    least = min(abs(row.ale) for agent in view.agents for row in view.rows(agent)) or 1
    exponent = math.floor(math.log10(least))
    return (0, max(0, 3 - exponent)) if -3 < exponent < 6 else (exponent, 3)


def _number(view: View, value: float) -> str:
    unit, decimals = _scale(view)
    return f"{value / 10**unit:z,.{decimals}f}".replace("-", "$-$")


def _has_settled(view: View) -> bool:
    return any(view.row(agent).stationary is not None for agent in view.agents)


def _notes(view: View, decomposition: bool, shown: str) -> str:
    seeds, base = view.settings.seeds, view.baseline
    notes = [
        f"N is the number of {view.pace}. ALE is the average lifelong error, the mean "
        f"{view.metric} while learning; the lowest at each N is bold."
    ]
    if view.terms.exact:
        notes.append("Values are exact expectations.")
    elif seeds > 1:
        notes.append(f"Values are means over {count(seeds, 'seed')} ± half of the 95% interval.")
    else:
        notes.append("Values come from one seed, so they have no intervals.")
    if unit := _scale(view)[0]:
        notes.append(f"All are in units of 1e{unit}.")
    if decomposition:
        notes.append(f"TE is the transfer efficiency, the ALE of {base} less the agent's.")
    if decomposition and _has_settled(view):
        notes.append(
            f"Instability is the agent's stationary {view.metric} less that of {base}, and the "
            f"transient is its ALE less its stationary {view.metric}. So TE is the transient of "
            f"{base}, less the agent's transient and instability."
        )
    marks = {
        _LEVEL: "cannot be told from the lowest, seed by seed",
        _EDGE: "has its step size at the edge of the grid",
        _ROUGH: "comes from a copy that had not settled",
    }
    notes += [
        f"A value with {mark} {meaning}."
        for mark, meaning in marks.items()
        if escaped(mark) in shown
    ]
    if crossings := [
        f"{view.short_name(agent)} {'overtakes' if row.overtakes else 'falls behind'} {base} "
        f"after N = {_duration(row)}"
        for agent, row in view.critical.items()
        if row.status == "crosses"
    ]:
        notes.append(f"Critical durations: {'; '.join(crossings)}.")
    return " ".join([*notes, key_to(" ".join([*notes, *view.agents]))])


def _duration(row: Critical) -> str:
    value, low, high = (f"{n:,.0f}" for n in (row.breakeven, row.breakeven_low, row.breakeven_high))
    return value if low == high else f"{value} ({low} to {high})"
