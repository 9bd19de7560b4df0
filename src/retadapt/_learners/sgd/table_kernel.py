"""The compiled loop for tables.

A row is its features, then its target, then padding. The parameter that faces the target is held
at −1 for regression, which makes a row's dot product its residual, and at 0 for classes.
"""

import math

import numpy as np

from retadapt._arrays import Array
from retadapt._kernels.compiling import compiled, inlined
from retadapt._kernels.lanes import LANES, load, multiply_add, prefetch, spread, store, total
from retadapt._kernels.random import alias_table, pick, uniform

# Scoring classes costs many updates, so a long stretch is scored at this many random updates.
_SCORES_PER_STRETCH = 8


@inlined
def _dot(left: Array, i: int, right: Array, j: int) -> float:
    sums = spread(0.0)
    for column in range(0, left.shape[1], LANES):
        sums = multiply_add(load(left, i, column), load(right, j, column), sums)
    return total(sums)


@inlined
def _squared_error(factor: Array, theta: Array, target: int) -> float:
    """|θᵀL|², where the lower-triangular L is a square root of the held-out rows' Gram matrix."""
    squares = spread(0.0)
    for column in range(0, factor.shape[1], LANES):
        sums = spread(0.0)
        for row in range(np.uint64(column), np.uint64(target + 1)):
            sums = multiply_add(spread(theta[0, row]), load(factor, row, column), sums)
        squares = multiply_add(sums, sums, squares)
    return total(squares)


@inlined
def _softmax(rows: Array, row: int, theta: Array, out: Array, label: int) -> float:
    """Writes the probabilities, and returns the log loss."""
    top = -np.inf
    for output in range(len(theta)):
        out[output] = _dot(rows, row, theta, output)
        top = max(top, out[output])
    margin, mass = top - out[label], 0.0
    for output in range(len(theta)):
        out[output] = math.exp(out[output] - top)
        mass += out[output]
    for output in range(len(theta)):
        out[output] /= mass
    return margin + math.log(mass)


@inlined
def _log_loss(rows: Array, theta: Array, target: int, scratch: Array) -> float:
    loss = 0.0
    for row in range(len(rows)):
        if len(theta) > 1:
            loss += _softmax(rows, row, theta, scratch, int(rows[row, target]))
        else:
            margin = _dot(rows, row, theta, 0) * (1 - 2 * rows[row, target])
            loss += max(margin, 0.0) + math.log1p(math.exp(-abs(margin)))
    return loss / len(rows)


@inlined
def _residuals(
    rows: Array, batch: Array, theta: Array, target: int, classify: bool, scratch: Array, out: Array
) -> None:
    for b in range(len(batch)):
        row = batch[b]
        if not classify:
            out[0, b] = _dot(rows, row, theta, 0)
        elif len(theta) == 1:
            out[0, b] = 1 / (1 + math.exp(-_dot(rows, row, theta, 0))) - rows[row, target]
        else:
            label = int(rows[row, target])
            _softmax(rows, row, theta, scratch, label)
            for output in range(len(theta)):
                out[output, b] = scratch[output] - (output == label)


@inlined
def _step(
    rows: Array, batch: Array, residuals: Array, theta: Array, rate: float, shrink: float
) -> None:
    for output in range(len(theta)):
        for column in range(0, theta.shape[1], LANES):
            gradient = spread(0.0)
            for b in range(len(batch)):
                gradient = multiply_add(
                    spread(residuals[output, b]), load(rows, batch[b], column), gradient
                )
            kept = multiply_add(spread(shrink), load(theta, output, column), spread(0.0))
            store(theta, output, column, multiply_add(spread(-rate), gradient, kept))


@compiled
def descend(
    thetas: Array,
    rows: Array,
    held_out: Array,
    target: int,
    classify: bool,
    firsts: Array,
    sizes: Array,
    weights: Array,
    step_size: float,
    weight_decay: float,
    batch_size: int,
    edges: Array,
    keys: Array,
    drawn: Array,
) -> Array:
    """Updates each seed's `thetas` in place; returns its mean risk between each pair of `edges`.

    With probability `weights[i]`, a sample is one of the `sizes[i]` rows from `firsts[i]`.
    `held_out` is rows to classify, or for regression the factor that `_squared_error` takes.
    The numbers of the first rows trained on are written to `drawn`, as many as it has room for.
    """
    seeds, outputs, width = thetas.shape
    risks = np.zeros((seeds, len(edges) - 1))
    residuals, scratch = np.empty((outputs, batch_size)), np.empty(outputs)
    batch, upcoming = np.zeros(batch_size, np.uint64), np.zeros(batch_size, np.uint64)
    rate, shrink = step_size / batch_size, 1 - step_size * weight_decay
    shares, aliases = alias_table(weights)
    for seed in range(seeds):
        state, theta = keys[seed], thetas[seed]
        stretch, stratum, scored, end = 0, 0, 0, 0
        # Each pass draws the next batch first, so that its rows arrive while this one is used.
        for update in range(-1, edges[-1]):
            for b in range(batch_size):
                state, slot = pick(state, shares, aliases)
                state, u = uniform(state)
                batch[b] = upcoming[b]
                upcoming[b] = firsts[slot] + int(u * sizes[slot])
                for column in range(0, width, LANES):
                    prefetch(rows, upcoming[b], column)
            for output in range(outputs):
                theta[output, target] = 0.0 if classify else -1.0
            if update < 0:
                continue
            if update == edges[stretch + 1]:
                stretch += 1
            if not classify:
                risks[seed, stretch] += _squared_error(held_out, theta, target)
            else:
                if update == end:
                    stratum = 1 + (edges[stretch + 1] - edges[stretch] - 1) // _SCORES_PER_STRETCH
                    stratum = min(stratum, edges[stretch + 1] - update)
                    state, u = uniform(state)
                    scored, end = update + int(u * stratum), update + stratum
                if update == scored:
                    risks[seed, stretch] += stratum * _log_loss(held_out, theta, target, scratch)
            for b in range(min(batch_size, len(drawn) - update * batch_size)):
                drawn[update * batch_size + b] = batch[b]
            _residuals(rows, batch, theta, target, classify, scratch, residuals)
            _step(rows, batch, residuals, theta, rate, shrink)
        for stretch in range(len(edges) - 1):
            risks[seed, stretch] /= edges[stretch + 1] - edges[stretch]
    return risks
