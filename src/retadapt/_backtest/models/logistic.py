"""Logistic regression by Newton's method, each fit starting from the one before."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from retadapt._arrays import Array
from retadapt._backtest.history import Fit, History
from retadapt._backtest.models.linear import LinearModel
from retadapt._learners import likelihood
from retadapt._tables.table import Table

_CERTAIN = 1e30
# Rows this much lighter than the heaviest cannot move a fit, and a long decay has many.
_NEGLIGIBLE = 1e-10
# In nats of total loss: a hundredth of a standard error. Small fits can afford less.
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class _Solution:
    """Coefficients of the standardised columns, for the classes present."""

    classes: Array
    beta: Array
    hessian: Array
    chunk_weights: Array


class Logistic(LinearModel):
    """Minimises Σ w logloss + ½‖β‖², over the classes that the memory holds."""

    fits_per_cell = 128  # The first of each starts cold, and costs as much as ten others.

    def __init__(self, table: Table, history: History, deployed: bool) -> None:
        super().__init__(table, history, deployed)
        assert table._classes is not None
        self._classes = len(table._classes)

    @staticmethod
    def link(matrix: Array, fitted: Array) -> Array:
        logits = (fitted @ matrix.T).mT
        shares: Array = expit(logits) if logits.shape[2] == 1 else softmax(logits, axis=2)
        return shares

    def prepare(self) -> None:
        self._x = np.empty((len(self._y), self._design.width))
        self._mass = np.zeros((len(self._moments), self._classes))
        super().prepare()

    def _absorb(self, chunk: int, rows: Any, matrix: Array) -> None:
        weights = self._history.weights
        self._x[rows] = matrix
        self._mass[chunk] = np.bincount(
            self._y[rows], None if weights is None else weights[rows], self._classes
        )

    def fit(self, memory: Any, fits: Sequence[Fit]) -> list[Array]:
        fitted, last = [], None
        for fit in fits:
            weights = self._history.chunk_weights(memory, fit.at)
            weights[weights < _NEGLIGIBLE * weights.max()] = 0
            classes, scaling = np.flatnonzero(weights @ self._mass), self._scaling(fit.at)
            logits = np.zeros((self._classes, self._design.width))
            logits[:, 0] = np.where(np.isin(np.arange(self._classes), classes), 0, -_CERTAIN)
            if len(classes) > 1:
                last = self._solve(
                    weights,
                    classes,
                    scaling,
                    last if last and np.array_equal(last.classes, classes) else None,
                )
                logits[classes[-len(last.beta) :]] = last.beta @ scaling.T
            fitted.append(logits[1:] - logits[:1] if self._classes == 2 else logits)
        return fitted

    def _solve(
        self, chunk_weights: Array, classes: Array, scaling: Array, last: _Solution | None
    ) -> _Solution:
        outputs, width = len(classes) if len(classes) > 2 else 1, self._design.encoded
        codes = np.zeros(self._classes, dtype=np.int64)
        codes[classes] = np.arange(len(classes))
        penalty = np.r_[0.0, np.ones(width - 1)]
        lift = np.kron(np.eye(outputs), scaling)
        # Softmax is blind to a common shift of its intercepts, so its Hessian needs a floor.
        floor = np.diag(
            np.tile(penalty, outputs) + 1e-9 * (chunk_weights @ self._history.chunk_weight)
        )

        def data(weights: Array) -> tuple[Array, Array, Array]:
            rows, row_weights = self._history.training_set(weights)
            return self._x[rows], codes[self._y[rows]], row_weights

        def bend(x: Array, weights: Array, beta: Array) -> Array:
            matrix: Array = lift.T @ likelihood.hessian(x, weights, beta @ scaling.T) @ lift
            return matrix

        x, labels, weights = data(chunk_weights)

        def objective(beta: Array) -> tuple[float, Array]:
            loss, gradient = likelihood.loss_and_gradient(x, labels, weights, beta @ scaling.T)
            return loss + float(np.sum(penalty * beta**2)) / 2, gradient @ scaling + penalty * beta

        start, guess = np.zeros((outputs, width)), None
        if last is not None:
            start = last.beta
            # Most memories are the last one, scaled, plus a new period and less an old one.
            both = (chunk_weights > 0) & (last.chunk_weights > 0)
            ratio = np.median(chunk_weights[both] / last.chunk_weights[both]) if both.any() else 0
            change = chunk_weights - ratio * last.chunk_weights
            change[np.abs(change) < 1e-6 * chunk_weights.max()] = 0
            if (
                np.abs(change) @ self._history.chunk_weight
                < 0.3 * chunk_weights @ self._history.chunk_weight
            ):
                guess, pull = ratio * (last.hessian - floor) + floor, (1 - ratio) * penalty * start
                for sign in (1, -1):
                    if (part := np.maximum(sign * change, 0)) @ self._history.chunk_weight:
                        part_x, part_labels, part_weights = data(part)
                        guess += sign * bend(part_x, part_weights, start)
                        gradient = likelihood.loss_and_gradient(
                            part_x, part_labels, part_weights, start @ scaling.T
                        )[1]
                        pull += sign * gradient @ scaling
                if _is_positive_definite(guess):
                    start = start - np.linalg.solve(guess, pull.ravel()).reshape(start.shape)
                else:
                    guess = None
        tolerance = _TOLERANCE * min(1.0, weights.max(), weights.sum() / 10_000)
        beta, hessian = likelihood.newton(
            objective, lambda b: bend(x, weights, b) + floor, start, tolerance, guess
        )
        return _Solution(classes, beta, hessian, chunk_weights)


def _is_positive_definite(matrix: Array) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True
