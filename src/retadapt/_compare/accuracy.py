"""The field's usual figures, from each task's accuracy after each task."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from retadapt._arrays import Array
from retadapt._compare.view import View
from retadapt._lifetime import Records
from retadapt._results import drawing
from retadapt._results.parts import Grid, Picture
from retadapt._text import figure, percent, series

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each figure's name, and its sign where more is better.
_FIGURES = {
    "final_accuracy": ("final accuracy", 1),
    "forgetting": ("forgetting", -1),
    "backward_transfer": ("backward transfer", 1),
    "forward_transfer": ("forward transfer", 1),
}
_MOST_LABELLED = 12


def by_seed(records: Records) -> dict[str, Array]:
    """As Lopez-Paz and Ranzato define them, and forgetting as Chaudhry and others do."""
    if "accuracies" not in records:
        return {}
    matrix = records["accuracies"]  # Seeds by the task just learned by the task scored.
    final, learned = matrix[:, -1], matrix.diagonal(axis1=1, axis2=2)
    peaks = np.tril(matrix[:, :-1, :-1]).max(axis=1)
    just_before = matrix.diagonal(offset=1, axis1=1, axis2=2)
    return {
        "final_accuracy": final.mean(axis=1),
        "forgetting": (peaks - final[:, :-1]).mean(axis=1),
        "backward_transfer": (final - learned)[:, :-1].mean(axis=1),
        "forward_transfer": (just_before - records["untrained"][:, 1:]).mean(axis=1),
    }


def grids(view: View) -> list[Grid]:
    agents = _measured(view)
    if not agents:
        return []
    rows, disputes = [], []
    written = percent if view.metric == "error rate" else figure
    for duration in view.durations:
        found = [view.row(agent, duration) for agent in agents]
        figures = [row.figures() for row in found]
        by_ale = _ranks([-row.ale for row in found])
        ranks = {
            key: _ranks((sign * drawing.column(figures, key)).tolist())
            for key, (_, sign) in _FIGURES.items()
        }
        for index, row in enumerate(found):
            cells = [
                f"{percent(figures[index][key])} "
                f"({rank[index]}{'≠' * (rank[index] != by_ale[index])})"
                for key, rank in ranks.items()
            ]
            rows.append(
                [row.agent, f"{duration:,}", f"{written(row.ale)} ({by_ale[index]})", *cells]
            )
        if ranks["final_accuracy"][by_ale.index(1)] != 1:
            other = agents[ranks["final_accuracy"].index(1)]
            disputes.append(f"{other} over {agents[by_ale.index(1)]} at {duration:,}")
    verdict = (
        f"Final accuracy picks another winner than ALE: {series(disputes)}."
        if disputes
        else "Final accuracy picks the same winner as ALE at every duration."
    )
    return [
        Grid(
            "The field's usual figures",
            ["agent", "duration", "ALE", *(name for name, _ in _FIGURES.values())],
            rows,
            text_columns=1,
            note=(
                "In brackets is the rank of the mean, "
                f"with ≠ where it differs from ALE's. {verdict} "
                "These figures reward remembering old tasks, and ALE doing well on the current one."
            ),
        )
    ]


def pictures(view: View) -> dict[str, Picture]:
    if view.subject not in _measured(view):
        return {}
    caption = (
        "In percent. Read down a column to see a task learned, on the diagonal, and then kept or "
        "forgotten."
    )
    title = f"Accuracy of {view.short_name(view.subject)} at {view.at(view.durations[-1])}"
    return {"accuracy": Picture(title, caption, partial(_matrix, view))}


def _measured(view: View) -> list[str]:
    return [agent for agent in view.agents if view.row(agent).accuracy_matrix]


def _ranks(values: Sequence[float]) -> list[int]:
    return [1 + sum(other > value for other in values) for value in values]


def _matrix(view: View, ax: "Axes") -> None:
    matrix = 100 * np.array(view.row(view.subject).accuracy_matrix)
    if len(matrix) <= _MOST_LABELLED:
        texts = [[f"{value:.0f}" for value in row] for row in matrix]
        drawing.text_map(ax, matrix, texts, cmap="Blues", vmin=0, vmax=170)
        for axis in (ax.xaxis, ax.yaxis):
            drawing.label_ticks(axis, [str(task + 1) for task in range(len(matrix))])
        ax.invert_yaxis()
    else:
        edges = (0.5, len(matrix) + 0.5)
        shown = ax.imshow(
            matrix, cmap="Blues", aspect="auto", extent=(*edges, *edges[::-1]), interpolation="none"
        )
        ax.figure.colorbar(shown, ax=ax)
        ax.grid(False)
    drawing.label_axes(ax, f"scored on {view.task}", f"after learning {view.task}")
