"""The compiled loop of acting and learning on CartPole."""

from typing import NamedTuple

import numpy as np

from retadapt._arrays import Array
from retadapt._kernels.compiling import compiled, inlined
from retadapt._kernels.lanes import prefetch
from retadapt._kernels.random import alias_table, pick, uniform
from retadapt._learners.control.q_network import adam, backward, forward
from retadapt._streams.cartpole import EPISODE_STEPS, START_RANGE, observe, push

# A transition's row: the observation, the next one, the action, and whether the pole fell.
INPUTS, ACTIONS = 4, 2
NEXT, ACTION, FELL, ROW = INPUTS, 2 * INPUTS, 2 * INPUTS + 1, 2 * INPUTS + 2


class Settings(NamedTuple):
    step_size: float
    discount: float
    epsilon: float
    target_every: int


class Net(NamedTuple):
    """The network with its target and Adam's moments, then room to work in."""

    widths: Array
    parameters: Array
    target: Array
    first: Array
    second: Array
    gradient: Array
    units: Array
    errors: Array
    acting: Array
    batch: Array


@inlined
def update(net: Net, rows: Array, settings: Settings, step: int) -> None:
    """Adam on the mean Huber loss of the rows in `net.batch`. Only a fall is terminal."""
    units, errors, batch = net.units, net.errors, net.batch
    for b in range(len(batch)):
        for i in range(INPUTS):
            units[i, b] = rows[batch[b], NEXT + i]
    out = forward(net.target, net.widths, units)
    for b in range(len(batch)):
        future = settings.discount * max(units[out, b], units[out + 1, b])
        errors[out, b] = -1.0 if rows[batch[b], FELL] else future
        for i in range(INPUTS):
            units[i, b] = rows[batch[b], i]
    forward(net.parameters, net.widths, units)
    for b in range(len(batch)):
        action = int(rows[batch[b], ACTION])
        slope = min(max(units[out + action, b] - errors[out, b], -1.0), 1.0) / len(batch)
        errors[out + action, b], errors[out + 1 - action, b] = slope, 0.0
    backward(net.parameters, net.widths, units, errors, net.gradient)
    adam(net.parameters, net.gradient, net.first, net.second, settings.step_size, step)
    if step % settings.target_every == 0:
        for i in range(len(net.target)):
            net.target[i] = net.parameters[i]


@inlined
def _choose(
    net: Net, rows: Array, row: int, epsilon: float, random: np.uint64
) -> tuple[np.uint64, bool]:
    random, u = uniform(random)
    if u < epsilon:
        return random, u < epsilon / 2
    for i in range(INPUTS):
        net.acting[i, 0] = rows[row, i]
    out = forward(net.parameters, net.widths, net.acting)
    return random, net.acting[out + 1, 0] > net.acting[out, 0]


@compiled
def act_and_learn(
    net: Net,
    settings: Settings,
    steps_before: int,
    turn: tuple[float, float],
    rows: Array,
    first_row: int,
    firsts: Array,
    sizes: Array,
    weights: Array,
    key: np.uint64,
    ended: Array,
) -> None:
    """One step and one update for each entry of `ended`, which marks where episodes end.

    Transitions go to `rows` from `first_row`. With probability `weights[i]`, a sample is one of the
    `sizes[i]` rows from `firsts[i]`; a source that starts at `first_row` grows with them.
    """
    state, random, age = np.zeros(INPUTS), key, 0
    shares, aliases = alias_table(weights)
    for step in range(len(ended)):
        row = first_row + step
        for i in range(INPUTS if age == 0 else 0):
            random, u = uniform(random)
            state[i] = START_RANGE * (2 * u - 1)
        for i, value in enumerate(observe(state, *turn)):
            rows[row, i] = value
        random, right = _choose(net, rows, row, settings.epsilon, random)
        fell = push(state, right)
        for i, value in enumerate(observe(state, *turn)):
            rows[row, NEXT + i] = value
        rows[row, ACTION], rows[row, FELL] = right, fell
        ended[step] = fell or age + 1 == EPISODE_STEPS
        age = 0 if ended[step] else age + 1
        sizes[-1] += firsts[-1] == first_row
        for b in range(len(net.batch)):
            random, slot = pick(random, shares, aliases)
            random, u = uniform(random)
            net.batch[b] = firsts[slot] + int(u * sizes[slot])
            prefetch(rows, net.batch[b], 0)
            prefetch(rows, net.batch[b], FELL)
        update(net, rows, settings, steps_before + step + 1)
