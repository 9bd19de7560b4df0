"""The compiled loop for quadratic tasks."""

import numpy as np

from retadapt._arrays import Array
from retadapt._kernels.compiling import compiled, inlined
from retadapt._kernels.random import alias_table, fill_normal, pick

Triple = tuple[Array, Array, Array]


@inlined
def _times_root(roots: Array, task: int, vector: Array, out: Array) -> None:
    """H^½ times a vector. `roots` has one row if H is diagonal, and one matrix if H is shared."""
    which = task if len(roots) > 1 else 0
    if roots.shape[1] < roots.shape[2]:
        for i in range(len(out)):
            out[i] = roots[which, 0, i] * vector[i]
    else:
        for i in range(len(out)):
            entry = 0.0
            for j in range(len(out)):
                entry += roots[which, i, j] * vector[j]
            out[i] = entry


@inlined
def excess_risk(theta: Array, optima: Array, roots: Array, task: int, scratch: Triple) -> float:
    """Twice the task's risk above its least."""
    error, whitened, _ = scratch
    for i in range(len(theta)):
        error[i] = theta[i] - optima[task, i]
    _times_root(roots, task, error, whitened)
    excess = 0.0
    for i in range(len(theta)):
        excess += whitened[i] ** 2
    return excess


@inlined
def add_sample(
    state: np.uint64,
    theta: Array,
    optima: Array,
    roots: Array,
    noise_std: Array,
    additive: bool,
    mixture: Triple,
    scratch: Triple,
    x: Array,
    gradient: Array,
) -> tuple[np.uint64, float]:
    """Draws x from the mixture and adds its gradient; returns the next state and the residual."""
    (tasks, shares, aliases), (error, whitened, draws), dimension = mixture, scratch, len(theta)
    state, slot = pick(state, shares, aliases)
    source = tasks[slot]
    state = fill_normal(state, draws)
    for i in range(dimension):
        error[i] = theta[i] - optima[source, i]
    if additive:
        _times_root(roots, source, error, whitened)
        for i in range(dimension):
            whitened[i] += noise_std[source] * draws[i]
        _times_root(roots, source, whitened, x)
        residual = 1.0
    else:
        _times_root(roots, source, draws, x)
        residual = -noise_std[source] * draws[dimension]
        for i in range(dimension):
            residual += x[i] * error[i]
    for i in range(dimension):
        gradient[i] += residual * x[i]
    return state, residual


@compiled
def descend(
    thetas: Array,
    optima: Array,
    roots: Array,
    noise_std: Array,
    additive: bool,
    task: int,
    tasks: Array,
    weights: Array,
    step_size: float,
    batch_size: int,
    edges: Array,
    keys: Array,
    drawn: Array,
) -> Array:
    """Updates each seed's `thetas` in place; returns its mean risk between each pair of `edges`.

    A sample's gradient is a residual times a vector x. As many of the first samples as `drawn` has
    rows are written there: x, the parameters at the time, and the residual.
    """
    seeds, dimension = thetas.shape
    risks = np.zeros((seeds, len(edges) - 1))
    gradient, x = np.empty(dimension), np.empty(dimension)
    scratch = np.empty(dimension), np.empty(dimension), np.empty(dimension + 1)
    mixture = (tasks, *alias_table(weights))
    written = 0
    for seed in range(seeds):
        state, theta = keys[seed], thetas[seed].copy()
        optimum = optima[seed if len(optima) > 1 else 0]
        for stretch in range(len(edges) - 1):
            excess = 0.0
            for _ in range(edges[stretch], edges[stretch + 1]):
                excess += excess_risk(theta, optimum, roots, task, scratch)
                for i in range(dimension):
                    gradient[i] = 0.0
                for _ in range(batch_size):
                    state, residual = add_sample(
                        state,
                        theta,
                        optimum,
                        roots,
                        noise_std,
                        additive,
                        mixture,
                        scratch,
                        x,
                        gradient,
                    )
                    if written < len(drawn):
                        for i in range(dimension):
                            drawn[written, i], drawn[written, dimension + i] = x[i], theta[i]
                        drawn[written, -1] = residual
                        written += 1
                for i in range(dimension):
                    theta[i] -= step_size / batch_size * gradient[i]
            updates = edges[stretch + 1] - edges[stretch]
            risks[seed, stretch] = (excess / updates + noise_std[task] ** 2) / 2
        for i in range(dimension):
            thetas[seed, i] = theta[i]
    return risks
