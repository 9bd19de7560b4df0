"""One look for every figure."""

import io
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from retadapt._results.parts import Picture
from retadapt._text import printable

# Okabe and Ito's palette, which people with the common kinds of colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED, PINK, SKY = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
)
GREY, INK = "#8a8f98", "#1f2430"
_RESERVED = {"itl": GREY, "warm": ORANGE, "jtl": BLUE, "predictive": RED}
_OTHERS = [GREEN, PINK, SKY, "#6f4e9c", "#8c6d31", INK]
_MARKERS = "osD^vP<>"
_STYLE: dict[Any, Any] = {
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaee",
    "svg.fonttype": "none",
}


def styles(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    others = [name for name in names if name not in _RESERVED]
    return {
        name: {
            "color": _RESERVED.get(name) or _OTHERS[others.index(name) % len(_OTHERS)],
            "marker": _MARKERS[index % len(_MARKERS)],
            "markersize": 4.5,
        }
        for index, name in enumerate(names)
    }


def literal(texts: Any) -> None:
    """Users' names are text, never mathematics."""
    for text in np.atleast_1d(texts):
        text.set_parse_math(False)
        text.set_usetex(False)


def label_axes(ax: Any, x: str, y: str) -> None:
    literal([ax.set_xlabel(printable(x)), ax.set_ylabel(printable(y))])


def label_ticks(axis: Any, names: Sequence[str], at: Any = None, **options: Any) -> None:
    axis.set_ticks(range(len(names)) if at is None else at)
    literal(axis.set_ticklabels([printable(name) for name in names], **options))
    axis.set_ticks([], minor=True)


def legend(ax: Any, entries: dict[str, Any]) -> None:
    """Above the axes, where it covers no data."""
    columns = max(1, min(4, 62 // (max(map(len, entries)) + 6)))
    box = ax.legend(
        list(entries.values()),
        ["x"] * len(entries),
        loc="lower left",
        bbox_to_anchor=(0, 1.01),
        ncols=columns,
        frameon=False,
        fontsize=10,
        borderaxespad=0,
        columnspacing=1.2,
    )
    # Matplotlib hides labels that start with an underscore, so they are set afterwards.
    for text, name in zip(box.get_texts(), entries, strict=True):
        text.set_text(printable(name))
    literal(box.get_texts())


def log_if_wide(ax: Any, values: Any, ratio: float = 8) -> None:
    values = np.asarray(values, dtype=float)
    values = values[~np.isnan(values)]
    if len(values) and values.min() > 0 and values.max() > ratio * values.min():
        ax.set_yscale("log")
        plain_log_ticks(ax.yaxis)


def plain_log_ticks(axis: Any) -> None:
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if 1 <= value < 1e7 else f"{value:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def text_map(ax: Any, shades: Any, texts: Sequence[Sequence[str]], **colours: Any) -> None:
    """A grid of shaded cells, each with its text. Cell (0, 0) is centred on the origin."""
    rows, columns = np.shape(shades)
    ax.pcolormesh(
        np.arange(columns + 1) - 0.5,
        np.arange(rows + 1) - 0.5,
        shades,
        edgecolor="white",
        **colours,
    )
    for (y, x), text in np.ndenumerate(texts):
        ax.text(x, y, text, ha="center", va="center", fontsize=9.5)
    ax.grid(False)


def belief_bands(ax: Any, x: Any, shares: Any) -> None:
    """`shares` has a column for each thing that a predictive agent can believe in."""
    bands = {
        "recent": ("recent history", ORANGE),
        "history": ("long history", BLUE),
        "trend": ("trend", GREEN),
        "season": ("season", PINK),
    }
    labels, colours = zip(*bands.values(), strict=True)
    drawn = ax.stackplot(x, *(shares[name] for name in bands), colors=colours, linewidth=0)
    ax.margins(0)
    legend(ax, dict(zip(labels, drawn, strict=True)))


def time_values(starts: Sequence[Any]) -> Any:
    return np.array(starts, dtype="datetime64[s]" if isinstance(starts[0], str) else float)


def time_axis(ax: Any, x: Any, y_label: str) -> None:
    from matplotlib import dates

    dated = x.dtype.kind == "M"
    if dated:
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(
            dates.ConciseDateFormatter(locator, show_offset=np.ptp(x) < np.timedelta64(120, "D"))
        )
    label_axes(ax, "" if dated else "start of period", y_label)


def errors(rows: Sequence[dict[str, Any]], key: str) -> Any:
    """Lengths of error bars from the intervals of `key`."""
    middle, low, high = (column(rows, key + end) for end in ("", "_low", "_high"))
    return np.nan_to_num(np.abs([middle - low, high - middle]))


def column(rows: Sequence[dict[str, Any]], key: str) -> Any:
    return np.array([row[key] for row in rows], dtype=float)


def to_svg(picture: Picture, prefix: str) -> str:
    import matplotlib
    from matplotlib.figure import Figure

    out = io.StringIO()
    with matplotlib.rc_context({**_STYLE, "svg.hashsalt": prefix}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text.
        figure = Figure(figsize=(6.4, 3.9), layout="constrained")
        picture.draw(figure.add_subplot())
        figure.savefig(
            out, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    svg = out.getvalue()
    # Group ids repeat from figure to figure, and a page needs its ids unique.
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
