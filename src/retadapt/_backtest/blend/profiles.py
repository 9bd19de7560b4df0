"""What each period looked like, as far as is known at a fit."""

import numpy as np

from retadapt._arrays import Array
from retadapt._backtest.history import History, as_indices
from retadapt._tables.design import Design
from retadapt._tables.table import Table

# Older periods are not compared, so that a fit costs the same however long history grows.
_COMPARED = 256
_MOST_ROWS = 5000


class Profiles:
    """A period's profile: the means of features and target, and their covariances."""

    def __init__(self, table: Table, history: History) -> None:
        design, chunks = table._design(), range(len(history.chunk_period))
        self._sums = np.stack(
            [_summed(table, design, as_indices(history.chunk(c))) for c in chunks]
        )

    def overall_distances(self, history: History, usable: Array, at: int) -> Array:
        """Between the newest usable periods, with every part of a profile counting alike."""
        profiles = self._profiles(history, usable, at)[0]
        profiles = profiles.reshape(len(profiles), -1)
        spread = profiles.std(axis=0)
        varied = spread > 1e-9 * np.abs(profiles).max(axis=0)
        return _distances(profiles[:, varied] / spread[varied])

    def effect_distances(self, history: History, usable: Array, at: int) -> Array:
        """The same for the target's mean and each feature's effect on it, in the target's units."""
        profiles, deviations = self._profiles(history, usable, at)
        varied = deviations > 0
        return _distances((profiles[:, 1:, varied] / deviations[varied]).reshape(len(profiles), -1))

    def _profiles(self, history: History, usable: Array, at: int) -> tuple[Array, Array]:
        """Periods by [1, targets] by [1, features], and each feature's deviation."""
        periods = usable[-_COMPARED:]
        chunks = np.flatnonzero(
            (history.chunk_ready <= at) & np.isin(history.chunk_period, periods)
        )
        sums = np.add.reduceat(
            self._sums[chunks], np.searchsorted(history.chunk_period[chunks], periods)
        )
        means, squares = np.split(sums / sums[:, :1, :1], [-1], axis=1)
        means[:, 1:, 1:] -= means[:, 1:, :1] * means[:, :1, 1:]
        square = squares.mean(axis=(0, 1))
        variances = square - np.r_[0, means[:, 0, 1:].mean(axis=0)] ** 2
        return means, np.sqrt(np.where(variances > 1e-12 * square, variances, 0))

    def _content(self) -> None:
        """Nothing beyond the table, which a run's identity covers already."""


def _summed(table: Table, design: Design, rows: Array) -> Array:
    """Sums of the products of [1, targets] and [1, features], then of the features' squares."""
    size = len(rows)
    if size > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False))
    x, y = design.matrix(rows, len(rows)), table._y[rows, None]
    targets = y - table._y[0] if table._classes is None else y == np.arange(len(table._classes))
    sums = [x.sum(axis=0), targets.T @ x, np.einsum("ij,ij->j", x, x)]
    return np.asarray(np.vstack(sums) * (size / len(rows)))


def _distances(points: Array) -> Array:
    """Squared, and relative to their mean."""
    centred = points - points.mean(axis=0)
    products = centred @ centred.T
    sizes = np.diag(products)
    return np.asarray(
        np.maximum(sizes[:, None] + sizes - 2 * products, 0) / (2 * sizes.mean() or 1)
    )
