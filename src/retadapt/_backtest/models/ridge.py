"""Ridge regression from each chunk's Gram matrix, so that all memories cost one pass over rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from retadapt._arrays import Array
from retadapt._backtest.history import Fit
from retadapt._backtest.models.linear import LinearModel
from retadapt._tables import limits


class Ridge(LinearModel):
    """Minimises Σ w (y − b − x·β)² + ‖β‖². A fit is its coefficients, then the range of targets."""

    @staticmethod
    def link(matrix: Array, fitted: Array) -> Array:
        values = fitted[:, :-2] @ matrix.T
        clipped: Array = np.clip(values, fitted[:, [-2]], fitted[:, [-1]], out=values)[:, :, None]
        return clipped

    def prepare(self) -> None:
        chunks, width = len(self._moments), self._design.width
        way_out = "Choose a longer --period, or --drop columns with many levels."
        limits.check("bytes of Gram matrices", 8 * chunks * width**2, limits.MOMENT_BYTES, way_out)
        self._grams, self._targets = np.zeros((chunks, width, width)), np.zeros((chunks, width))
        self._ranges = np.zeros((chunks, 2))
        super().prepare()

    def _absorb(self, chunk: int, rows: Any, matrix: Array) -> None:
        y, weights = self._y[rows], self._history.weights
        weighted = matrix if weights is None else matrix * weights[rows, None]
        # Taken from the first target, like the features, to keep the sums accurate.
        self._grams[chunk], self._targets[chunk] = weighted.T @ matrix, (y - self._y[0]) @ weighted
        self._ranges[chunk] = y.min(), y.max()

    def fit(self, memory: Any, fits: Sequence[Fit]) -> list[Array]:
        weights = np.array([self._history.chunk_weights(memory, fit.at) for fit in fits])
        used = np.flatnonzero(weights.any(axis=0))
        span, width = slice(used[0], used[-1] + 1), self._design.width
        grams = (weights[:, span] @ self._grams[span].reshape(-1, width**2)).reshape(
            -1, width, width
        )
        targets = weights[:, span] @ self._targets[span]
        scalings = self._scaling([fit.at for fit in fits])
        systems = scalings.mT @ grams @ scalings
        slopes = np.arange(1, self._design.encoded)
        systems[:, slopes, slopes] += 1
        coefficients = (scalings @ np.linalg.solve(systems, scalings.mT @ targets[:, :, None]))[
            :, :, 0
        ]
        coefficients[:, 0] += self._y[0]
        usable = self._history.chunk_ready <= np.array([[fit.at] for fit in fits])
        low = np.where(usable, self._ranges[:, 0], np.inf).min(axis=1)
        high = np.where(usable, self._ranges[:, 1], -np.inf).max(axis=1)
        return list(np.column_stack([coefficients, low, high]))
