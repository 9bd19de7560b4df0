"""Learns the blend from the errors of its own earlier predictions, as their labels arrive."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from retadapt._agents.memories import Window
from retadapt._agents.predictive.memory import BELIEFS
from retadapt._arrays import Array
from retadapt._backtest.blend.ledger import Judged, Ledger
from retadapt._backtest.blend.outputs import Outputs, Shares, Values
from retadapt._backtest.blend.pool import Expert
from retadapt._backtest.blend.recipe import Corrected, Recipe
from retadapt._backtest.history import History
from retadapt._stacking import simplex_weights
from retadapt._tables.table import Table

# The pull towards equal trust, in periods' worth of the experts' disagreement.
_PULL = 0.3
# A third of the trust is earned on errors that fade by this much a period.
_FADING, _FADING_SHARE = 0.7, 1 / 3
# The pool starts with its longest memories, which are those that gain from a correction.
_SHIFTED, _STRETCHED = 2, 3
_RECENT_HALF_LIFE = 1.5
# The mixture's miss is taken over the whole latest period, and over two stretches at its end.
_TAILS = np.array([np.inf, 1 / 8, 1 / 64])


class Blender:
    def __init__(self, table: Table, history: History, experts: Sequence[Expert]) -> None:
        self.memories = [expert.memory for expert in experts]
        self.beliefs: list[Array] = []
        self._y, self._history = table._y, history
        self._outputs: Outputs = Values() if table._classes is None else Shares(len(table._classes))
        self._stretched = _STRETCHED if table._classes is None else 0
        names = [e.belief for e in experts] + ["trend"] * (_SHIFTED + self._stretched) + ["recent"]
        self._belief_of = np.array(names)[:, None] == BELIEFS
        targets = (self._y[history.chunk(chunk)] for chunk in range(len(history.chunk_period)))
        self._extents = np.array([self._outputs.extent(y) for y in targets])
        self._ledger = Ledger(self._y, history)
        self._judged: set[int] = set()
        moves = len(_TAILS) + (table._classes is not None)
        self._gram, self._fading_gram = np.zeros((2, len(names), len(names)))
        self._curvature, self._slope, self._loss = np.zeros((moves, moves)), np.zeros(moves), 0.0

    def serve(self, recipe: Recipe, period: int, predictions: Array) -> Array:
        """The blend of the memories' predictions for a period."""
        self._ledger.add(period, recipe, predictions)
        self.beliefs.append(recipe.trust @ self._belief_of)
        return recipe.blend(predictions)

    def recipe(self, at: int) -> Recipe:
        """For the fit at that period, from the labels that had arrived by then."""
        for judged in self._ledger.arrivals(at):
            self._learn(judged)
        history, outputs = self._history, self._outputs
        rows, weights = history.training_set(history.chunk_weights(Window(1), at))
        extent = self._extents[history.chunk_ready <= at].max(axis=0)
        typical = outputs.typical(self._y[rows], weights, extent)
        sources = (*range(_SHIFTED), *range(self._stretched))
        corrected = [Corrected(source, np.zeros(len(typical))) for source in sources]
        misses = np.zeros((len(_TAILS), len(typical)))
        if recent := self._ledger.recent():
            last = recent[0]
            corrected = [
                Corrected(source, outputs.miss(last.truth, last.experts[source], last.weights))
                for source in range(_SHIFTED)
            ] + [_refitted(source, recent) for source in range(self._stretched)]
            ages = np.arange(len(last.truth))[::-1]
            tails = last.weights * np.exp(-ages / np.maximum(_TAILS * len(ages), 1)[:, None])
            misses = np.array([outputs.miss(last.truth, last.mixture, tail) for tail in tails])
        bounds = outputs.bounds(extent)
        return Recipe(
            outputs, tuple(corrected), typical, self._trust(), misses, self._amounts(), bounds
        )

    def _learn(self, judged: Judged) -> None:
        outputs, recipe, weights = self._outputs, judged.recipe, judged.weights
        gram, loss = outputs.stacking(judged.truth, judged.experts, recipe.trust, weights)
        before = max(self._judged, default=0)
        latest = max(before, judged.period)
        self._fading_gram *= _FADING ** (latest - before)
        self._fading_gram += _FADING ** (latest - judged.period) * gram
        self._gram += gram
        self._judged.add(judged.period)
        moves = recipe.moves(judged.mixture)
        self._curvature += outputs.curvature(judged.mixture, moves, weights)
        self._slope += np.tensordot(moves, (judged.truth - judged.mixture) * weights[:, None], 2)
        self._loss += loss

    def _trust(self) -> Array:
        size = len(self._gram)
        disagreement = np.trace(self._gram) / size - self._gram.mean()
        if not disagreement > 1e-12 * self._gram.mean():
            # Until there are errors to go by, the constant is not worth a full share.
            return np.r_[np.ones(size - 1), 0.5] / (size - 0.5)
        pull = _PULL * disagreement / len(self._judged) * np.eye(size)
        lasting, fading = (simplex_weights(g + pull) for g in (self._gram, self._fading_gram))
        return np.asarray((1 - _FADING_SHARE) * lasting + _FADING_SHARE * fading)

    def _amounts(self) -> Array:
        """How much of each move to make, from none to all: a ridge fit to past errors."""
        if not self._loss > 0:
            return np.zeros(len(self._slope))
        ridge = np.diag(np.diag(self._curvature) + self._loss) / len(self._judged)
        root = np.linalg.cholesky((self._curvature + ridge) / self._loss)
        amounts = nnls(root.T, np.linalg.solve(root, self._slope / self._loss))[0]
        return np.asarray(np.minimum(amounts, 1))


def _refitted(source: int, parts: Sequence[Judged]) -> Corrected:
    """A line through a memory's recent errors, against what it predicted."""
    weights = np.concatenate(
        [
            p.weights / p.weights.sum() * 0.5 ** (age / _RECENT_HALF_LIFE)
            for age, p in enumerate(parts)
        ]
    )
    weights /= weights.sum()
    predicted = np.concatenate([part.experts[source, :, 0] for part in parts])
    errors = np.concatenate([part.truth[:, 0] for part in parts]) - predicted
    centre = weights @ predicted
    offsets = predicted - centre
    # The errors in the divisor hold back the slope of a memory that explains little.
    spread = weights @ (1.1 * offsets**2 + 0.1 * errors**2)
    stretch = weights @ (offsets * errors) / (spread or 1)
    return Corrected(source, np.array([weights @ errors - stretch * centre]), stretch)
