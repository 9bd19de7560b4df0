"""The walk-forward loop: fit every memory at every cut-off, then predict period by period."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retadapt._agents.predictive.memory import Predictive
from retadapt._arrays import Array
from retadapt._backtest.blend.blender import Blender
from retadapt._backtest.history import Fit, History
from retadapt._backtest.models.model import Model
from retadapt._runs.fingerprint import fingerprint
from retadapt._runs.progress import progress_bar
from retadapt._runs.store import Store
from retadapt._runs.workers import Workers
from retadapt._version import __version__


@dataclass(frozen=True)
class _Cell:
    """One memory over consecutive fits. Neither they nor their result depend on the cores."""

    key: str
    memory: Any
    fits: Sequence[Fit]
    cost: float


def _run_cell(model: Model, cell: _Cell) -> list[Array]:
    return model.fit(cell.memory, cell.fits)


def _fit_all(
    model: Model,
    history: History,
    memories: Mapping[str, Any],
    fits: Sequence[Fit],
    workers: Workers,
    store: Store,
    progress: bool | None,
) -> dict[str, dict[int, Array]]:
    """What the model keeps of each fit, by the memory's key and the period of the fit."""
    fitted: dict[str, dict[int, Array]] = {key: {} for key in memories}
    cells = []
    for key, memory in memories.items():
        for stored in store.read_cells(key):
            fitted[key] |= {int(at): array for at, array in stored.items()}
        for first in range(0, len(fits), model.fits_per_cell):
            block = fits[first : first + model.fits_per_cell]
            if any(fit.at not in fitted[key] for fit in block):
                # Beside its rows, a fit has a fixed cost, here that of four average periods.
                rows = (history.chunk_weights(memory, block[-1].at) > 0) @ history.chunk_weight
                cells.append(
                    _Cell(key, memory, block, len(block) * (rows + 4 * history.chunk_weight.mean()))
                )
    if cells:
        model.prepare()
    cells.sort(key=lambda cell: cell.fits[0].at)
    with progress_bar("Fitting", sum(cell.cost for cell in cells), progress) as advance:
        for index, arrays in workers.run(_run_cell, cells):
            cell = cells[index]
            by_fit = {fit.at: array for fit, array in zip(cell.fits, arrays, strict=True)}
            store.write_cell(
                cell.key, str(cell.fits[0].at), {str(at): array for at, array in by_fit.items()}
            )
            fitted[cell.key] |= by_fit
            advance(cell.cost)
    return fitted


def predictions(
    model: Model,
    history: History,
    memories: Sequence[Any],
    blender: Blender | None,
    fits: Sequence[Fit],
    workers: Workers,
    store: Store,
    progress: bool | None,
) -> Iterator[tuple[int, Array]]:
    """Each scored period in order, with every memory's predictions for it.

    The `blender` makes those of a predictive memory. Its pool shares fits with the other memories.
    """
    fixed = [memory for memory in memories if not isinstance(memory, Predictive)]
    needed = [*fixed, *(blender.memories if blender else ())]
    keys = [fingerprint(__version__, memory) for memory in needed]
    fitted = _fit_all(
        model, history, dict(zip(keys, needed, strict=True)), fits, workers, store, progress
    )
    places = np.array([list(fitted).index(key) for key in keys])
    is_fixed = np.array([not isinstance(memory, Predictive) for memory in memories])
    for fit in fits:
        served = model.predict([by_fit[fit.at] for by_fit in fitted.values()], fit)
        recipe = blender.recipe(fit.at) if blender else None
        first = history.periods.bounds[fit.serves.start]
        for period in fit.serves:
            rows = slice(*history.periods.bounds[period : period + 2] - first)
            predicted = np.empty((len(memories), *served[0, rows].shape))
            predicted[is_fixed] = served[places[: len(fixed)], rows]
            if blender and recipe:
                predicted[~is_fixed] = blender.serve(
                    recipe, period, served[places[len(fixed) :], rows]
                )
            yield period, predicted
