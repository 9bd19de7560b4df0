"""How one fit turns its memories' predictions into one. It holds no rows."""

from dataclasses import dataclass

import numpy as np

from retadapt._arrays import Array
from retadapt._backtest.blend.outputs import Outputs
from retadapt._backtest.models.model import Predictor
from retadapt._tables.columns import Columns


@dataclass(frozen=True)
class Corrected:
    """A memory's predictions, moved, and stretched by a share of themselves."""

    source: int
    move: Array
    stretch: float = 0.0


@dataclass(frozen=True)
class Recipe:
    """The experts are the memories, their `corrected` copies, and the constant `typical`.

    They are mixed by `trust`. The mixture is then moved by `amounts` of each of its own latest
    `misses` and, for classes, of sharpening.
    """

    outputs: Outputs
    corrected: tuple[Corrected, ...]
    typical: Array
    trust: Array
    misses: Array
    amounts: Array
    bounds: tuple[float, float]

    def experts(self, memories: Array) -> Array:
        added = [
            self.outputs.moved(memories[copy.source] * (1 + copy.stretch), copy.move)
            for copy in self.corrected
        ]
        added.append(np.broadcast_to(self.typical, memories.shape[1:]))
        return np.concatenate([memories, self._bounded(np.array(added), memories)])

    def moves(self, mixture: Array) -> Array:
        constant = [np.broadcast_to(miss, mixture.shape) for miss in self.misses]
        return np.array([*constant, *self.outputs.sharpening(mixture)])

    def blend(self, predictions: Array) -> Array:
        memories = self.outputs.opened(predictions)
        mixture = np.tensordot(self.trust, self.experts(memories), 1)
        moved = self.outputs.moved(mixture, np.tensordot(self.amounts, self.moves(mixture), 1))
        return self.outputs.closed(self._bounded(moved, memories))

    def _bounded(self, values: Array, memories: Array) -> Array:
        """A correction never goes where neither a past target nor a memory has."""
        low, high = self.bounds
        if not (values.min() < low or values.max() > high):
            return values
        lowest, highest = memories.min(axis=0), memories.max(axis=0)
        return np.asarray(np.clip(values, np.minimum(low, lowest), np.maximum(high, highest)))


@dataclass(frozen=True)
class BlendPredictor:
    predictors: tuple[Predictor, ...]
    recipe: Recipe

    def predict(self, columns: Columns) -> Array:
        return self.recipe.blend(np.stack([own.predict(columns) for own in self.predictors]))
