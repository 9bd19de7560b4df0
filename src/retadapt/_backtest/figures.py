"""The figures of a `backtest` result."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from retadapt._backtest.words import Data, by_agent
from retadapt._results import drawing
from retadapt._results.drawing import column, errors
from retadapt._results.parts import Picture


def pictures(data: Data, frames: Mapping[str, pl.DataFrame]) -> dict[str, Picture]:
    noun = data["terms"]["period"]
    found = {
        "gain": Picture(
            "Gain against memory",
            f"Right of zero is better than {by_agent(data)[data['baseline']]['label']}; bars are "
            "95% intervals. The star is recommended, and filled points cannot be told from the "
            "best.",
            partial(_gain, data),
        ),
        "loss": Picture(
            "Score over time",
            f"Each point is one {noun}, predicted from its past alone. A break in the lines is a "
            f"gap in the data, and a hollow point is a partial {noun}.",
            partial(_loss, data),
        ),
        "leader": Picture(
            "Which memory led when",
            f"A mark shows the best memory in each {noun}, with shorter memories lower down. Runs "
            "of low marks are times of fast change; marks scattered everywhere are noise.",
            partial(_leader, data),
        ),
    }
    if "belief" in frames:
        found["beliefs"] = Picture(
            "What predictive believed",
            "The bands are the weight that it gave to short memories, to long ones, to memories "
            f"that carry their latest errors forward (trend), and to {noun}s like the coming one "
            "(season). It starts with equal trust in each memory.",
            partial(_beliefs, data, frames["belief"]),
        )
    return found


def _beliefs(data: Data, beliefs: pl.DataFrame, ax: Any) -> None:
    drawing.belief_bands(ax, _starts(data), beliefs)
    drawing.time_axis(ax, _starts(data), "share of weight")


def _gain(data: Data, ax: Any) -> None:
    rows = data["results"][::-1]
    colours = {"window": drawing.GREEN, "decay": drawing.PINK, "predictive": drawing.RED}
    ax.axvline(0, color=drawing.GREY, linewidth=1)
    for y, row in enumerate(rows):
        colour, chosen = (
            colours.get(row["family"], drawing.BLUE),
            row["agent"] == data["recommended"],
        )
        filled = row["agent"] in data["as_good"] or row["family"] == "predictive"
        ax.errorbar(
            100 * column([row], "gain"),
            y,
            xerr=100 * errors([row], "gain"),
            color=colour,
            marker="*" if chosen else "o",
            markersize=14 if chosen else 6,
            markerfacecolor=colour if filled else "white",
        )
    if ax.get_xlim()[0] < -300:
        ax.set_xscale("symlog", linthresh=100, linscale=2)
        ax.xaxis.set_major_formatter("{x:,.0f}")
    drawing.label_ticks(ax.yaxis, [row["label"] for row in rows], fontsize=10)
    drawing.label_axes(ax, f"gain in {data['terms']['metric']} (%)", "")


def _starts(data: Data) -> Any:
    return drawing.time_values([period["start"] for period in data["results"][0]["by_period"]])


def _loss(data: Data, ax: Any) -> None:
    rows, x, lines = by_agent(data), _starts(data), {}
    shown = [
        data["baseline"],
        data["recommended"] if data["recommended"] != data["baseline"] else data["best"],
    ]
    shown += [row["agent"] for row in data["results"] if row["family"] == "predictive"]
    steps = np.diff(x).astype(float)
    gaps: Any = (
        np.flatnonzero(steps > 1.6 * np.median(steps)) + 1
        if len(steps) and data["terms"]["dated"]
        else []
    )
    scores = {agent: column(rows[agent]["by_period"], "score") for agent in shown}
    for agent, style in drawing.styles(list(scores)).items():
        y, colour = scores[agent], style["color"]
        broken = np.insert(x, gaps, x[gaps]), np.insert(y, gaps, np.nan)
        lines[rows[agent]["label"]] = ax.plot(
            *broken, ".-", color=colour, linewidth=1.2, markersize=3
        )[0]
        if rows[agent]["by_period"][-1]["partial"]:
            ax.plot(x[-1:], y[-1:], "o", color=colour, markerfacecolor="white")
    drawing.log_if_wide(ax, np.concatenate(list(scores.values())), 30)
    drawing.time_axis(ax, x, data["terms"]["metric"])
    drawing.legend(ax, lines)


def _leader(data: Data, ax: Any) -> None:
    rows = sorted(
        (row for row in data["results"] if row["family"] != "predictive"),
        key=lambda row: row["periods_held"],
    )
    scores = np.array([column(row["by_period"], "score") for row in rows]) * (
        1 if data["greater_is_better"] else -1
    )
    defined = ~np.isnan(scores).any(axis=0)
    # Early on several memories hold the same rows; the longest takes the tie.
    leaders = len(rows) - 1 - scores[::-1, defined].argmax(axis=0)
    x = _starts(data)
    ax.plot(x[defined], leaders, "s", color=drawing.BLUE, markersize=5 if len(x) < 150 else 2.5)
    ax.set_ylim(-0.6, len(rows) - 0.4)
    drawing.label_ticks(ax.yaxis, [row["label"] for row in rows], fontsize=10)
    drawing.time_axis(ax, x, "")
