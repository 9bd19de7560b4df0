"""The figures of a `backtest` result."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from retadapt._arrays import Array
from retadapt._backtest.report import drifted
from retadapt._backtest.report.phrases import every, label
from retadapt._backtest.report.view import View, is_plain
from retadapt._results import drawing
from retadapt._results.parts import Picture
from retadapt._text import percent

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_COLOURS = {"window": drawing.GREEN, "decay": drawing.PINK, "predictive": drawing.RED}
_PARTS = (drawing.BLUE, drawing.ORANGE, drawing.GREEN, drawing.PINK, drawing.SKY)
_LOW = 2.9


def pictures(view: View) -> dict[str, Picture]:
    """Nothing is drawn until it is asked for."""
    unit = view.record.terms.period
    found = {
        "gain": Picture(
            "The gain of each option",
            "Right of zero is better than the baseline, and bars are 95% intervals. The star is "
            "the advice. Hollow points are plain choices that the best plain one clearly beats.",
            partial(_gain, view),
            height=min(1 + 0.24 * len(view.rows), 12),
        ),
        "loss": Picture(
            "Score over time",
            f"Each point is one {unit}, predicted from its past alone; "
            f"{'higher' if view.sign > 0 else 'lower'} is better. A break in the lines is a gap in "
            f"the data or has no score, and a hollow point is a partial {unit}.",
            partial(_loss, view),
            height=_LOW,
        ),
        "leader": Picture(
            "Which history led when",
            f"A mark shows the best plain choice in each {unit}, with shorter histories lower "
            "down. Runs of low marks are times of fast change; marks scattered everywhere are "
            "noise.",
            partial(_leader, view),
        ),
    }
    if "belief" in view.frames:
        found["beliefs"] = Picture(
            "What the blend trusted",
            f"The bands are the weight that it gave to each kind of prediction in each {unit}.",
            partial(_beliefs, view),
        )
    if view.record.ages:
        found["age"] = Picture(
            "Loss against the model's age",
            "Each point compares the baseline's model at that age with one just retrained. Below "
            "zero is better than retraining.",
            partial(_age, view),
            height=_LOW,
        )
    if drifted.moved(view) and "drift" in view.frames:
        found["drift"] = Picture(
            "When it drifted",
            "Each line adds up what correcting that part has gained. It climbs where the part "
            "mattered, and falls where correcting it did harm.",
            partial(_drift, view),
            height=_LOW,
        )
    return found


def _floats(values: Iterable[float | None]) -> Array:
    return np.array(list(values), dtype=float)


def _starts(view: View) -> Array:
    return drawing.time_values([outcome.start for outcome in view.outcomes])


def _gain(view: View, ax: "Axes") -> None:
    rows = view.record.results[::-1]
    gain, low, high = (
        100 * _floats(getattr(row, key) for row in rows)
        for key in ("gain", "gain_low", "gain_high")
    )
    colours = [_COLOURS.get(row.family, drawing.BLUE) for row in rows]
    ax.axvline(0, color=drawing.GREY, linewidth=1)
    ax.hlines(np.arange(len(rows)), low, high, colors=colours)
    for y, (row, colour) in enumerate(zip(rows, colours, strict=True)):
        chosen = row is view.advised
        filled = chosen or row.agent in view.record.as_good or not is_plain(row)
        ax.plot(
            gain[y],
            y,
            color=colour,
            marker="*" if chosen else "o",
            markersize=14 if chosen else 6,
            markerfacecolor=colour if filled else "white",
        )
    if ax.get_xlim()[0] < -300:
        ax.set_xscale("symlog", linthresh=100, linscale=2)
        ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set_ylim(-0.6, len(rows) - 0.4)
    drawing.label_ticks(ax.yaxis, [label(view, row.agent) for row in rows], fontsize=10)
    drawing.label_axes(ax, f"gain in {view.record.terms.metric} (%)", "")


def _loss(view: View, ax: "Axes") -> None:
    x, outcomes = _starts(view), view.outcomes
    series = {f"baseline: {label(view, view.baseline.agent)}": [o.baseline for o in outcomes]}
    if not view.keeps_baseline:
        cadence = f", {every(view, view.advice.refit_every)}" * (len(view.cadences) > 1)
        series[f"advice: {label(view, view.advice.agent)}{cadence}"] = [o.score for o in outcomes]
    elif rival := view.rival:
        series[label(view, rival.agent)] = [period.score for period in rival.by_period]
    steps, gaps = np.diff(x).astype(float), np.empty(0, int)
    if len(steps) and view.record.terms.dated:
        gaps = np.flatnonzero(steps > 1.6 * np.median(steps)) + 1
    lines: dict[str, Artist] = {}
    for (name, scores), colour in zip(series.items(), (drawing.GREY, drawing.BLUE), strict=False):
        y = _floats(scores)
        broken = np.insert(x, gaps, x[gaps]), np.insert(y, gaps, np.nan)
        (lines[name],) = ax.plot(*broken, ".-", color=colour, linewidth=1.3, markersize=3.5)
        if outcomes[-1].partial:
            ax.plot(x[-1:], y[-1:], "o", color=colour, markerfacecolor="white")
    if (worst := view.worst) and (worst.gain or 0) < 0:
        at = outcomes.index(worst)
        (lines[f"worst: {percent(worst.gain, True)}"],) = ax.plot(
            x[at : at + 1], _floats([worst.score]), "v", color=drawing.RED, markersize=7
        )
    drawing.log_if_wide(ax, np.concatenate([_floats(own) for own in series.values()]), 30)
    drawing.time_axis(ax, x, view.record.metric)
    drawing.legend(ax, lines)


def _leader(view: View, ax: "Axes") -> None:
    rows = sorted(filter(is_plain, view.record.results), key=lambda row: row.periods_held or 0)
    scores = view.sign * np.array([_floats(p.score for p in row.by_period) for row in rows])
    defined = ~np.isnan(scores).any(axis=0)
    # Early on several memories hold the same rows; the longest takes the tie.
    leaders = len(rows) - 1 - scores[::-1, defined].argmax(axis=0)
    x = _starts(view)
    ax.plot(x[defined], leaders, "s", color=drawing.BLUE, markersize=5 if len(x) < 150 else 2.5)
    ax.set_ylim(-0.6, len(rows) - 0.4)
    drawing.label_ticks(ax.yaxis, [label(view, row.agent) for row in rows], fontsize=10)
    drawing.time_axis(ax, x, "")


def _beliefs(view: View, ax: "Axes") -> None:
    shares = view.frames["belief"].drop("start").fill_null(0)
    drawing.belief_bands(ax, _starts(view), shares, shares.columns)
    drawing.time_axis(ax, _starts(view), "share of weight")


def _age(view: View, ax: "Axes") -> None:
    ages, lines = view.record.ages, {}
    x = [own.age for own in ages]
    ax.axhline(0, color=drawing.INK, linewidth=0.8)
    for name, values, colour in [
        ("left alone", (own.worse for own in ages), drawing.GREY),
        (f"corrected {every(view, 1)}", (own.corrected for own in ages), drawing.BLUE),
    ]:
        (lines[name],) = ax.plot(x, 100 * _floats(values), "o-", color=colour, markersize=4)
    ax.locator_params(axis="x", integer=True)
    drawing.label_axes(ax, f"{view.record.terms.period}s since retraining", "worse than fresh (%)")
    drawing.legend(ax, lines)


def _drift(view: View, ax: "Axes") -> None:
    frame, lines = view.frames["drift"], {}
    earned = frame.group_by("part").agg(pl.col("benefit").sum().clip(0))["benefit"].sort().sum()
    for part, colour in zip(drifted.moved(view), _PARTS, strict=False):
        own = frame.filter(part=part.name or f"({part.part})")
        x = drawing.time_values(own["start"].to_list())
        (lines[drifted.name_of(view, part).removeprefix("the ")],) = ax.plot(
            x, 100 * np.nancumsum(own["benefit"].to_numpy()) / earned, color=colour
        )
    drawing.time_axis(ax, x, "share of the gain (%)")
    drawing.legend(ax, lines)
