"""One look for every figure."""

import io
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from retadapt._arrays import Array
from retadapt._results.parts import Figures, Picture
from retadapt._text import printable

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.container import Container
    from matplotlib.text import Text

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
_BELIEFS = {
    "recent": ("recent history", ORANGE),
    "history": ("long history", BLUE),
    "trend": ("trend", GREEN),
    "season": ("season", PINK),
}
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


# Axes narrower than this many inches, such as a panel of a paper's figure, get this size of text.
_NARROW, _SMALL_TEXT = 3.6, 7


class Style(TypedDict):
    color: str
    marker: str
    markersize: float


def is_narrow(ax: "Axes") -> bool:
    return bool(ax.bbox.width / ax.figure.dpi < _NARROW)


def draw(picture: Picture, ax: "Axes") -> None:
    """Draws on a user's axes. On narrow ones, text and lines are scaled down to fit."""
    before = {*ax.lines, *ax.texts}
    picture.draw(ax)
    if is_narrow(ax):
        ax.tick_params(which="both", labelsize=_SMALL_TEXT, pad=2)
        for label in (ax.xaxis.label, ax.yaxis.label):
            label.set_fontsize(_SMALL_TEXT + 1)
        for text in {*ax.texts, ax.xaxis.get_offset_text(), ax.yaxis.get_offset_text()} - before:
            text.set_fontsize(_SMALL_TEXT)
        for line in set(ax.lines) - before:
            line.set(linewidth=0.75 * line.get_linewidth(), markersize=0.7 * line.get_markersize())


def styles(names: Sequence[str]) -> dict[str, Style]:
    others = [name for name in names if name not in _RESERVED]
    return {
        name: {
            "color": _RESERVED.get(name) or _OTHERS[others.index(name) % len(_OTHERS)],
            "marker": _MARKERS[index % len(_MARKERS)],
            "markersize": 4.5,
        }
        for index, name in enumerate(names)
    }


def literal(texts: "Text | Sequence[Text]") -> None:
    """Users' names are text, never mathematics."""
    for text in texts if isinstance(texts, Sequence) else [texts]:
        text.set_parse_math(False)
        text.set_usetex(False)


def label_axes(ax: "Axes", x: str, y: str) -> None:
    literal([ax.set_xlabel(printable(x)), ax.set_ylabel(printable(y))])


def label_ticks(
    axis: "Axis", names: Sequence[str], at: ArrayLike | None = None, fontsize: float | None = None
) -> None:
    axis.set_ticks(range(len(names)) if at is None else at)
    literal(axis.set_ticklabels([printable(name) for name in names]))
    if fontsize:
        axis.set_tick_params(labelsize=fontsize)
    axis.set_ticks([], minor=True)


def legend(ax: "Axes", entries: "Mapping[str, Artist | Container]") -> None:
    """Above the axes, where it covers no data."""
    narrow = is_narrow(ax)
    if narrow:
        columns = _columns_that_fit(list(entries), 21 * ax.bbox.width / ax.figure.dpi)
    else:
        columns = max(1, min(4, 62 // (max(map(len, entries)) + 6)))
    box = ax.legend(
        list(entries.values()),
        ["x"] * len(entries),
        loc="lower left",
        bbox_to_anchor=(0, 1.01),
        ncols=columns,
        frameon=False,
        fontsize=_SMALL_TEXT if narrow else 10,
        handlelength=1.5 if narrow else None,
        handletextpad=0.4 if narrow else None,
        markerscale=0.7 if narrow else None,
        borderaxespad=0,
        columnspacing=0.9 if narrow else 1.2,
    )
    # Matplotlib hides labels that start with an underscore, so they are set afterwards.
    for text, name in zip(box.get_texts(), entries, strict=True):
        text.set_text(printable(name))
    literal(box.get_texts())


def _columns_that_fit(names: list[str], characters: float) -> int:
    """Entries fill a legend column by column, and each column is as wide as its longest."""
    lengths = np.array([len(name) + 5 for name in names])
    for columns in range(len(names), 1, -1):
        if sum(part.max() for part in np.array_split(lengths, columns)) <= characters:
            return columns
    return 1


def log_if_wide(ax: "Axes", values: ArrayLike, ratio: float = 8) -> None:
    values = np.asarray(values, dtype=float)
    values = values[~np.isnan(values)]
    if len(values) and values.min() > 0 and values.max() > ratio * values.min():
        ax.set_yscale("log")
        plain_log_ticks(ax.yaxis)


def plain_log_ticks(axis: "Axis") -> None:
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if 1 <= value < 1e7 else f"{value:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def text_map(
    ax: "Axes",
    shades: ArrayLike,
    texts: Sequence[Sequence[str]],
    *,
    cmap: str,
    vmin: float,
    vmax: float,
) -> None:
    """A grid of shaded cells, each with its text. Cell (0, 0) is centred on the origin."""
    rows, columns = np.shape(shades)
    ax.pcolormesh(
        np.arange(columns + 1) - 0.5,
        np.arange(rows + 1) - 0.5,
        shades,
        edgecolor="white",
        cmap=cmap,
        vmin=vmin,
        vmax=vmax,
    )
    for (y, x), text in np.ndenumerate(texts):
        ax.text(x, y, text, ha="center", va="center", fontsize=9.5)
    ax.grid(False)


def belief_bands(
    ax: "Axes",
    x: ArrayLike,
    shares: "pl.DataFrame | Mapping[str, Array]",
    names: Sequence[str] = tuple(_BELIEFS),
) -> None:
    """`shares` has a column for each of `names`. A user's policy may believe in other things."""
    ours = set(names) == set(_BELIEFS)
    bands = (
        _BELIEFS if ours else {name: (name, own["color"]) for name, own in styles(names).items()}
    )
    labels, colours = zip(*bands.values(), strict=True)
    drawn = ax.stackplot(x, *(shares[name] for name in bands), colors=colours, linewidth=0)
    ax.margins(0)
    legend(ax, dict(zip(labels, drawn, strict=True)))


def time_values(starts: Sequence[str | float]) -> Array:
    return np.array(starts, dtype="datetime64[s]" if isinstance(starts[0], str) else float)


def time_axis(ax: "Axes", x: Array, y_label: str) -> None:
    from matplotlib import dates

    dated = x.dtype.kind == "M"
    if dated:
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(
            dates.ConciseDateFormatter(locator, show_offset=np.ptp(x) < np.timedelta64(120, "D"))
        )
    label_axes(ax, "" if dated else "start of period", y_label)


def errors(rows: Sequence[Figures], key: str) -> Array:
    """Lengths of error bars from the intervals of `key`."""
    middle, low, high = (column(rows, key + end) for end in ("", "_low", "_high"))
    return np.nan_to_num(np.abs([middle - low, high - middle]))


def column(rows: Sequence[Figures], key: str) -> Array:
    return np.array([row[key] for row in rows], dtype=float)


def to_svg(picture: Picture, prefix: str) -> str:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    out = io.StringIO()
    with matplotlib.rc_context({**_STYLE, "svg.hashsalt": prefix}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text.
        figure = Figure(figsize=(6.4, picture.height), layout="constrained")
        picture.draw(figure.add_subplot())
        # Laid out here, the figure is drawn once. Left to savefig, it is drawn twice.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(
            out, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    svg = out.getvalue()
    # Group ids repeat from figure to figure, and a page needs its ids unique.
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
