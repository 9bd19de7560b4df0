"""Draws a claim's chart from its data."""

from typing import TYPE_CHECKING

import numpy as np

from retadapt._reproduce.evidence import Chart
from retadapt._results import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = [drawing.BLUE, drawing.RED, drawing.GREEN, drawing.PINK, drawing.ORANGE]
_FORMATS = {"line": "-", "region": "-", "dashed": "--", "points": "o", "marked": "o-"}


def draw(chart: Chart, ax: "Axes") -> None:
    entries = {}
    for line in chart.lines:
        colour, y = _COLOURS[line.group], np.array(line.y, dtype=float)
        y = np.where(y > 0, y, np.nan) if "y" in chart.log else y
        entries[line.label] = ax.plot(line.x, y, _FORMATS[line.style], color=colour)[0]
        if line.style == "region":
            ax.fill_between(line.x, 1, y, color=colour, alpha=0.15)
    for name in chart.log:
        getattr(ax, f"set_{name}scale")("log")
        drawing.plain_log_ticks(getattr(ax, f"{name}axis"))
    entries.pop("", None)
    if entries:
        drawing.legend(ax, entries)
    if (cells := chart.cells).names:
        kinds = cells.kinds or np.unique(cells.names, return_inverse=True)[1]
        drawing.text_map(ax, kinds, cells.names, cmap="Pastel2", vmin=0, vmax=7)
        drawing.label_ticks(ax.xaxis, [_tick(x) for x in cells.x])
        drawing.label_ticks(ax.yaxis, [_tick(y) for y in cells.y])
    drawing.label_axes(ax, chart.x, chart.y)


def _tick(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:,g}"
