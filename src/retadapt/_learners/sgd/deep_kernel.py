"""The compiled loop for a deep linear network on quadratic tasks.

A network is one vector of weights: the first layer (width by inputs), the square layers, and then
the output layer. Its end-to-end map θ is `scale` times their product. The loss depends on θ alone,
so a batch's gradient for each layer is the outer product of two vectors.
"""

import numpy as np

from retadapt._arrays import Array
from retadapt._kernels.compiling import compiled, inlined
from retadapt._kernels.random import alias_table
from retadapt._learners.sgd.quadratic_kernel import add_sample, excess_risk


@inlined
def _from_output(weights: Array, backward: Array, theta: Array, scale: float) -> None:
    """Row l of `backward` becomes the product of all layers after layer l, and `theta` the map."""
    (layers, width), inputs = backward.shape, len(theta)
    for j in range(width):
        backward[layers - 1, j] = weights[len(weights) - width + j]
    for layer in range(layers - 1, 0, -1):
        backward[layer - 1, :] = 0.0
        for j in range(width):
            row, above = width * (inputs + (layer - 1) * width + j), backward[layer, j]
            for i in range(width):
                backward[layer - 1, i] += above * weights[np.uint64(row + i)]
    theta[:] = 0.0
    for j in range(width):
        above = scale * backward[0, j]
        for i in range(inputs):
            theta[i] += above * weights[np.uint64(j * inputs + i)]


@inlined
def _step(weights: Array, backward: Array, forward: Array, inputs: int) -> None:
    """Carries θ's step, which row 0 of `forward` holds, up through the layers and applies it."""
    (layers, width), row = backward.shape, 0
    for layer in range(layers):
        columns = width if layer else inputs
        for j in range(width):
            entry, above = 0.0, backward[layer, j]
            for i in range(columns):
                entry += weights[np.uint64(row + i)] * forward[layer, i]
                weights[np.uint64(row + i)] -= above * forward[layer, i]
            forward[layer + 1, j] = entry
            row += columns
    for j in range(width):
        weights[row + j] -= forward[layers, j]


@compiled
def descend(
    networks: Array,
    depth: int,
    width: int,
    scale: float,
    rate: float,
    optima: Array,
    roots: Array,
    noise_std: Array,
    additive: bool,
    task: int,
    tasks: Array,
    weights: Array,
    batch_size: int,
    edges: Array,
    keys: Array,
) -> Array:
    """Updates each seed's network in place; returns its mean risk between each pair of `edges`."""
    inputs = optima.shape[2]
    risks = np.zeros((len(networks), len(edges) - 1))
    theta, gradient, x = np.empty(inputs), np.empty(inputs), np.empty(inputs)
    scratch = np.empty(inputs), np.empty(inputs), np.empty(inputs + 1)
    backward, forward = np.empty((depth - 1, width)), np.empty((depth, max(width, inputs)))
    mixture = (tasks, *alias_table(weights))
    for seed in range(len(networks)):
        state, network, optimum = keys[seed], networks[seed], optima[seed if len(optima) > 1 else 0]
        for stretch in range(len(edges) - 1):
            excess = 0.0
            for _ in range(edges[stretch], edges[stretch + 1]):
                _from_output(network, backward, theta, scale)
                excess += excess_risk(theta, optimum, roots, task, scratch)
                gradient[:] = 0.0
                for _ in range(batch_size):
                    state, _residual = add_sample(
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
                for i in range(inputs):
                    forward[0, i] = rate * scale / batch_size * gradient[i]
                _step(network, backward, forward, inputs)
            updates = edges[stretch + 1] - edges[stretch]
            risks[seed, stretch] = (excess / updates + noise_std[task] ** 2) / 2
    return risks
