"""What ridge and logistic share: coefficients over a layout that holds no statistic of the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from retadapt._arrays import Array
from retadapt._backtest.history import Fit, History, as_indices
from retadapt._tables.columns import Columns
from retadapt._tables.design import Design
from retadapt._tables.table import Table

Link = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class LinearPredictor:
    design: Design
    fitted: Array
    link: Link

    def predict(self, columns: Columns) -> Array:
        matrix = replace(self.design, features=columns.features).matrix(slice(None), columns.size)
        predictions: Array = self.link(matrix, self.fitted[None])[0]
        return predictions


class LinearModel:
    fits_per_cell = 16
    releases_gil = True
    link: Link

    def __init__(self, table: Table, history: History, deployed: bool) -> None:
        # New rows may have gaps where the training rows had none.
        self._design = table._design(every_gap=deployed)
        self._y, self._history = table._y, history
        self.notices: list[str] = []
        self._moments = np.zeros((len(history.chunk_period), 3, len(self._design.origin)))

    def prepare(self) -> None:
        for chunk in range(len(self._moments)):
            rows = self._history.chunk(chunk)
            matrix = self._design.matrix(rows, len(as_indices(rows)))
            self._moments[chunk] = self._design.moments(matrix)
            self._absorb(chunk, rows, matrix)
        ready = self._history.chunk_ready
        self._known = np.zeros((len(self._history.periods) + 2, *self._moments.shape[1:]))
        np.add.at(self._known, ready, self._moments)
        np.cumsum(self._known, axis=0, out=self._known)

    def fit(self, memory: Any, fits: Sequence[Fit]) -> list[Array]:
        raise NotImplementedError

    def predict(self, fitted: Sequence[Array], fit: Fit) -> Array:
        rows = self._history.served_rows(fit)
        return type(self).link(self._design.matrix(rows, rows.stop - rows.start), np.stack(fitted))

    def deploy(self, memory: Any, at: int) -> LinearPredictor:
        (fitted,) = self.fit(memory, [Fit(at, range(0))])
        layout = replace(
            self._design, features=tuple(f.without_rows() for f in self._design.features)
        )
        return LinearPredictor(layout, fitted, type(self).link)

    def _absorb(self, chunk: int, rows: Any, matrix: Array) -> None:
        raise NotImplementedError

    def _scaling(self, at: int | list[int]) -> Array:
        """The encoding as it could be known at that fit, the same for every memory."""
        return self._design.scaling(self._known[at])
