"""What a `backtest` result says, in sentences, tables and a line of Python."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from retadapt._results.parts import Grid
from retadapt._studies.catalogue import MODELS
from retadapt._text import count, figure, percent, series

Data = Mapping[str, Any]
_GROUPS_SHOWN = 40


def by_agent(data: Data) -> dict[str, dict[str, Any]]:
    return {row["agent"]: row for row in data["results"]}


def answer(data: Data) -> list[str]:
    rows = by_agent(data)
    chosen, best, base = (rows[data[key]] for key in ("recommended", "best", "baseline"))
    if chosen is not base:
        opening = (
            f"{_instruction(chosen)}: {_gain(data, chosen)} than {_noun(base)}{_between(chosen)}."
        )
        reason = "That gain survives having been picked as the best of many."
    elif best is base:
        opening, reason = f"Keep training on {_noun(base)}: no other memory did better.", ""
    else:
        opening = f"Keep training on {_noun(base)}: no other memory is clearly better."
        reason = (
            f"The best in hindsight was {_noun(best)}, with {_gain(data, best)}{_between(best)}, "
            "but "
        )
        reason += (
            "the best of many can gain that much by chance."
            if best["gain_low"] is not None
            else "too few periods were scored to trust that."
        )
    blends = [
        f"{row['agent']}, which blends many memories by their past errors, had {_gain(data, row)} "
        f"than {_noun(base)}{_between(row)}."
        for row in data["results"]
        if row["family"] == "predictive"
    ]
    return [opening, *filter(None, [" ".join(filter(None, [reason, _as_good(data), *blends]))])]


def _noun(row: Data) -> str:
    label = str(row["label"])
    if label.startswith("half-life"):
        return f"all history with a {label}"
    return f"the {label}" if label.startswith("last ") else label


def _instruction(row: Data) -> str:
    if row["label"].startswith("half-life"):
        return f"Weight history with a {row['label']}"
    return f"Train on {_noun(row)}"


def _gain(data: Data, row: Data) -> str:
    gain, name = row["gain"] or 0.0, data["terms"]["metric"]
    up = (gain > 0) == data["greater_is_better"]
    words = ("more", "less") if name.endswith(("error", "loss")) else ("higher", "lower")
    return f"{percent(abs(gain))} {words[not up]} {name}"


def _between(row: Data) -> str:
    if row["gain_low"] is None or row["gain_high"] is None:
        return ""
    low, high = sorted(
        end if row["gain"] > 0 else -end for end in (row["gain_low"], row["gain_high"])
    )
    return f" (between {percent(low)} and {percent(high)})"


def _as_good(data: Data) -> str:
    rows = [row for row in data["results"] if row["agent"] in data["as_good"]]
    if len(rows) < 2 or rows[0]["score_low"] is None:
        return ""
    parts = []
    for family, plural, prefix in [
        ("window", "windows", "last "),
        ("decay", "half-lives", "half-life of "),
    ]:
        members = sorted(
            (row for row in rows if row["family"] == family), key=lambda row: row["periods_held"]
        )
        if len(members) > 1:
            first, last = (row["label"].removeprefix(prefix) for row in (members[0], members[-1]))
            parts.append(f"{plural} from {first if first[0].isdigit() else '1 ' + first} to {last}")
        elif members:
            parts.append(_noun(members[0]))
    parts += [_noun(row) for row in rows if row["family"] not in ("window", "decay")]
    return f"About as good as the best: {series(parts)}."


def code(data: Data) -> str:
    """The estimator that applies the advice."""
    settings, table = data["settings"], data["settings"]["table"]
    learner = settings["learner"] if settings["learner"] in list(MODELS) else None
    time = table["time"][0] if len(table["time"]) == 1 else table["time"]
    options = {"time": time, "period": table["period"]}
    options |= {key: table["given"][key] for key in ("features", "categorical")}
    options |= {
        "drop": table["given"]["drop"]
        + [table["weight"]] * bool(table["weight"] and not options["features"])
    }
    options |= {key: table[key] for key in ("calendar", "missing", "date_format", "label_time")} | {
        "delay": settings["delay"]
    }
    arguments = [
        repr(learner) if learner else "estimator",
        *(f"{key}={value!r}" for key, value in options.items() if value),
    ]
    arguments.append(
        f"memory={data['rule']!r}" if isinstance(data["rule"], str) else "memory=memory"
    )
    weights = f", sample_weight=X[{table['weight']!r}]" if table["weight"] else ""
    kind = "Regressor" if table["task"] == "regression" else "Classifier"
    return f"model = ra.Adaptive{kind}({', '.join(arguments)}).fit(X, y{weights})"


def grids(data: Data, frames: Mapping[str, pl.DataFrame]) -> list[Grid]:
    def verdict(agent: str) -> str:
        marks = ["recommended"] * (agent == data["recommended"]) + ["baseline"] * (
            agent == data["baseline"]
        )
        return ", ".join(marks) or ("as good" if agent in data["as_good"] else "")

    def interval(row: Data) -> str:
        if row["gain_low"] is None or row["agent"] == data["baseline"]:
            return ""
        return f"{percent(row['gain_low'], True)} to {percent(row['gain_high'], True)}"

    terms, scored = data["terms"], len(data["results"][0]["by_period"])
    ahead = count(data["settings"]["horizon"], terms["period"])
    summary = Grid(
        f"Scores over {count(scored, terms['period'])}, each predicted {ahead} ahead",
        ["agent", "trains on", data["metric"], "gain", "95% interval", ""],
        [
            [
                row["agent"],
                row["label"],
                figure(row["score"], 4),
                percent(row["gain"], True),
                interval(row),
                verdict(row["agent"]),
            ]
            for row in data["results"]
        ],
    )
    fits = Grid(
        "The cut-off of each fit",
        ["labels in before", "newest period used", "predicts from", "rows usable"],
        [
            [*(str(fit[key]) for key in ("cutoff", "newest", "predicts")), f"{fit['rows']:,}"]
            for fit in data["fits"]
        ],
        text_columns=3,
        folded=True,
    )
    return [summary, *([_group_grid(data, frames["group"])] if "group" in frames else []), fits]


def _group_grid(data: Data, groups: pl.DataFrame) -> Grid:
    shown = data["best"] if data["recommended"] == data["baseline"] else data["recommended"]
    fixed = [row["agent"] for row in data["results"] if row["family"] != "predictive"]
    leaders = (
        groups.filter(pl.col("agent").is_in(fixed))
        .drop_nulls("gain")
        .sort("gain", descending=True, maintain_order=True)
    )
    best = dict(leaders.unique("group", keep="first").select("group", "agent").iter_rows())
    rows = groups.filter(agent=shown).sort("rows", descending=True, maintain_order=True)
    rest = (
        f" These are the {_GROUPS_SHOWN} largest of {rows.height:,} groups."
        if rows.height > _GROUPS_SHOWN
        else ""
    )
    return Grid(
        f"By {data['settings']['table']['group']}",
        ["group", "best in hindsight", "rows", f"{data['metric']} of {shown}", "gain"],
        [
            [
                row["group"],
                best.get(row["group"], "–"),
                f"{row['rows']:,}",
                figure(row["score"], 4),
                percent(row["gain"], True),
            ]
            for row in rows.head(_GROUPS_SHOWN).iter_rows(named=True)
        ],
        note=f"One model serves all groups, and their figures have no intervals.{rest}",
    )
