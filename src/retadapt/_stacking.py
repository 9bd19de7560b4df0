"""Weights for blending forecasts."""

import numpy as np
from scipy.optimize import nnls

from retadapt._arrays import Array


def simplex_weights(gram: Array) -> Array:
    """The weights, none negative and summing to 1, that minimise wᵀ gram w."""
    values, vectors = np.linalg.eigh(gram)
    if not values[-1] > 0:
        return np.full(len(gram), 1 / len(gram))
    root = (vectors * np.sqrt(np.maximum(values / values[-1], 0))).T
    # The objective is homogeneous, so a soft constraint on the sum finds the same direction.
    system, wanted = np.vstack([root, np.ones(len(gram))]), np.r_[np.zeros(len(gram)), 1]
    weights: Array = nnls(system, wanted, maxiter=100 * len(gram))[0]
    return np.asarray(weights / weights.sum())
