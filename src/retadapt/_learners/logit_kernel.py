"""Log loss and gradient for one logit, compiled so that each row is read from memory once."""

import math

import numpy as np

from retadapt._arrays import Array
from retadapt._kernels.compiling import compiled
from retadapt._kernels.lanes import LANES, load, multiply_add, prefetch, spread, store, total

_BLOCK = 32


@compiled
def loss_and_gradient(x: Array, labels: Array, weights: Array, theta: Array) -> tuple[float, Array]:
    """`x` and `theta` are row-major. Columns past the last whole set of lanes go one by one."""
    size, width = x.shape
    whole = width - width % LANES
    loss, gradient, residuals = 0.0, np.zeros((1, width)), np.empty(_BLOCK)
    for first in range(0, size, _BLOCK):
        rows = min(_BLOCK, size - first)
        # Neighbours mostly share a weight, so one logarithm of a product serves them all.
        weight, product = weights[first], 1.0
        for offset in range(rows):
            row, sums = first + offset, spread(0.0)
            ahead = min(row + _BLOCK, size - 1)
            for column in range(0, whole, LANES):
                prefetch(x, ahead, column)
                sums = multiply_add(load(x, row, column), load(theta, 0, column), sums)
            logit = total(sums)
            for column in range(whole, width):
                logit += x[row, column] * theta[0, column]
            residuals[offset] = logit
        for offset in range(rows):
            row = first + offset
            sign = 1.0 - 2 * labels[row]
            margin = sign * residuals[offset]
            odds = math.exp(-abs(margin))
            if weights[row] != weight:
                loss += weight * math.log(product)
                weight, product = weights[row], 1.0
            product *= 1 + odds
            loss += weight * max(margin, 0.0)
            residuals[offset] = weight * sign * (1.0 if margin > 0 else odds) / (1 + odds)
        loss += weight * math.log(product)
        for column in range(0, whole, LANES):
            even, odd = load(gradient, 0, column), spread(0.0)
            for offset in range(rows):
                term = spread(residuals[offset])
                even, odd = odd, multiply_add(term, load(x, first + offset, column), even)
            store(gradient, 0, column, multiply_add(spread(1.0), even, odd))
        for column in range(whole, width):
            rest = 0.0
            for offset in range(rows):
                rest += residuals[offset] * x[first + offset, column]
            gradient[0, column] += rest
    return loss, gradient
