"""How much of the difference between periods is estimation noise.

Rows near in time are near copies, so the unit is a block of rows, and neighbouring blocks are
never taken as independent.
"""

import numpy as np

from retadapt._arrays import Array
from retadapt._diagnose.models import Model

BLOCKS = 8
_GAPS = np.abs(np.subtract.outer(np.arange(BLOCKS), np.arange(BLOCKS)))


def pulls(model: Model, x: Array, y: Array, theta: Array, penalty: Array) -> Array:
    """Which way each block of a period moves the flattened parameters from `theta`."""
    return np.linalg.solve(model.hessian(x, theta) + penalty, _scores(model, x, y, theta).T).T


def influences(model: Model, x: Array, y: Array, theta: Array, penalty: Array) -> Array:
    """How a period's fit changes, to first order, when each block is left out."""
    scores = _scores(model, x, y, theta)
    hessians = [model.hessian(rows, theta) for rows in np.array_split(x, BLOCKS)]
    whole = sum(hessians) + penalty
    left_out = [np.linalg.solve(whole - own, s) for own, s in zip(hessians, scores, strict=True)]
    return np.asarray(left_out - np.mean(left_out, axis=0))


def without_rhythm(by_period: list[Array]) -> Array:
    """Less what a block does in every period, as a weekend might: that is not noise."""
    stack = np.array(by_period)
    return np.asarray((stack - stack.mean(axis=0)) / np.sqrt(1 - 1 / len(stack)))


def covariance(influences: Array) -> Array:
    """Of one period's fit: the jackknife's, with the products of neighbouring blocks added."""
    # The influences sum to zero, which alone makes those products negative.
    return influences.T @ (_GAPS <= 1) @ influences * (BLOCKS - 1) / (BLOCKS - 2)


def surplus(products: Array) -> float:
    """How far blocks of one period agree in pulling away from the pooled fit, in standard errors.

    `products` holds, for each period, the inner products of its blocks' pulls. Without drift those
    of distant blocks have mean zero, whatever the noise or the features do.
    """
    own, near, far = (products[:, pairs] for pairs in (_GAPS == 0, _GAPS == 1, _GAPS > 1))
    if not far.any():
        return 0.0
    overlap = np.clip((near.mean() - far.mean()) / ((own.mean() - far.mean()) or 1), 0, 1)
    return float(far.sum() / np.sqrt(2 * np.sum(far**2)) / (1 + 2 * overlap))


def _scores(model: Model, x: Array, y: Array, theta: Array) -> Array:
    blocks = (np.array_split(values, BLOCKS) for values in (model.residuals(x, y, theta), x))
    return np.array([(residuals.T @ rows).ravel() for residuals, rows in zip(*blocks, strict=True)])
