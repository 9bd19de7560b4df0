"""Arithmetic on predictions, which are values or the probabilities of every class."""

import numpy as np

from retadapt._arrays import Array

# Log-odds beyond those of this probability say little, and would swamp the others.
_UNLIKELY = 1e-3
_SMOOTHING = 0.005


class Values:
    """Judged by squared error. A move is an amount added."""

    def truth(self, y: Array) -> Array:
        return y[:, None].astype(float)

    def opened(self, predictions: Array) -> Array:
        return predictions

    def closed(self, predictions: Array) -> Array:
        return predictions

    def extent(self, y: Array) -> Array:
        """What the targets span, in a form whose maximum over sets of rows spans them all."""
        return np.array([-y.min(), y.max()])

    def bounds(self, extent: Array) -> tuple[float, float]:
        return -extent[0], extent[1]

    def typical(self, y: Array, weights: Array, extent: Array) -> Array:
        return np.array([weights @ y / weights.sum()])

    def miss(self, truth: Array, predictions: Array, weights: Array) -> Array:
        """The move that puts the predictions' mean right."""
        return np.asarray(weights @ (truth - predictions) / weights.sum())

    def moved(self, predictions: Array, move: Array) -> Array:
        return np.asarray(predictions + move)

    def sharpening(self, predictions: Array) -> list[Array]:
        return []

    def stacking(
        self, truth: Array, experts: Array, trust: Array, weights: Array
    ) -> tuple[Array, float]:
        """The matrix G for which a blend w loses wᵀGw, and the total loss of the blend `trust`."""
        errors = (experts - truth)[:, :, 0]
        gram = (errors * weights) @ errors.T
        loss = float(trust @ gram @ trust)
        # Between squared and relative error, so that one wild period does not decide everything.
        return gram / (np.sqrt(loss / weights.sum()) or 1), loss

    def curvature(self, predictions: Array, moves: Array, weights: Array) -> Array:
        return np.asarray((moves[:, :, 0] * weights) @ moves[:, :, 0].T)


class Shares:
    """Judged by log loss. A move is added to the logarithms."""

    def __init__(self, classes: int) -> None:
        self._classes = classes

    def truth(self, y: Array) -> Array:
        return (y[:, None] == np.arange(self._classes)).astype(float)

    def opened(self, predictions: Array) -> Array:
        """Models give two classes one column."""
        if self._classes > 2:
            return predictions
        return np.concatenate([1 - predictions, predictions], axis=-1)

    def closed(self, predictions: Array) -> Array:
        return predictions if self._classes > 2 else predictions[..., 1:]

    def extent(self, y: Array) -> Array:
        return np.bincount(y, minlength=self._classes) > 0

    def bounds(self, extent: Array) -> tuple[float, float]:
        return 0.0, 1.0

    def typical(self, y: Array, weights: Array, extent: Array) -> Array:
        """Each class seen so far gets half a row more. One still to come must get nothing."""
        counts = np.bincount(y, weights / weights.mean(), self._classes) + 0.5 * extent
        return np.asarray(counts / counts.sum())

    def miss(self, truth: Array, predictions: Array, weights: Array) -> Array:
        shares = weights / weights.sum()
        floor = shares.max() + _SMOOTHING
        move = np.log((shares @ truth + floor) / (shares @ predictions + floor))
        return np.asarray(move - move.mean())

    def moved(self, predictions: Array, move: Array) -> Array:
        scaled = predictions * np.exp(move)
        return np.asarray(scaled / _row_sums(scaled))

    def sharpening(self, predictions: Array) -> list[Array]:
        """Mixing probabilities blunts them; this move undoes it."""
        logs = np.log(np.maximum(predictions, _UNLIKELY))
        return [logs - _row_sums(logs) / self._classes]

    def stacking(
        self, truth: Array, experts: Array, trust: Array, weights: Array
    ) -> tuple[Array, float]:
        """As for values, from the second-order expansion of log loss about a cautious blend."""
        labels = truth.argmax(axis=1)
        # The floor follows the class's share, so that a rare class still tells experts apart.
        floor = 0.02 * (weights @ truth / weights.sum())[labels]
        given = np.maximum(experts[:, np.arange(len(labels)), labels], floor)
        errors = given / ((trust + 1 / len(trust)) / 2 @ given) - 2
        return (errors * weights) @ errors.T, float(-weights @ np.log(trust @ given))

    def curvature(self, predictions: Array, moves: Array, weights: Array) -> Array:
        centred = moves - _row_sums(moves * predictions)
        weighted = centred * (predictions * weights[:, None])
        return np.asarray(np.tensordot(weighted, centred, ([1, 2], [1, 2])))


Outputs = Values | Shares


def _row_sums(array: Array) -> Array:
    """As a product, since NumPy is slow to sum over a short last axis."""
    return np.asarray(array @ np.ones((array.shape[-1], 1)))
