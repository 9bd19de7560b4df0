"""Random numbers inside compiled loops: SplitMix64, whose whole state is one integer.

NumPy's generators cost tens of microseconds to make and hand over, once for each seed and task.
"""

import math

import numpy as np

from retadapt._arrays import Array
from retadapt._kernels.compiling import compiled, inlined

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@inlined
def uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """The next state, and a number in [0, 1)."""
    state = state + _GOLDEN
    bits = (state ^ (state >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return state, np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) * 2.0**-52


@inlined
def fill_normal(state: np.uint64, out: Array) -> np.uint64:
    """Marsaglia's polar method."""
    filled = 0
    while filled < len(out):
        state, u = uniform(state)
        state, v = uniform(state)
        u, v = 2 * u - 1, 2 * v - 1
        radius = u * u + v * v
        if 0 < radius < 1:
            scale = math.sqrt(-2 * math.log(radius) / radius)
            out[filled] = u * scale
            out[min(filled + 1, len(out) - 1)] = v * scale
            filled += 2
    return state


@compiled
def normals(keys: Array, size: int) -> Array:
    out = np.empty((len(keys), size))
    for index in range(len(keys)):
        fill_normal(keys[index], out[index])
    return out


@compiled
def alias_table(weights: Array) -> tuple[Array, Array]:
    """Walker's table, with which a draw costs the same however many weights there are."""
    size = len(weights)
    shares, aliases = weights * (size / weights.sum()), np.arange(size)
    small, large = (
        [i for i in range(size) if shares[i] < 1],
        [i for i in range(size) if shares[i] >= 1],
    )
    while small and large:
        short, donor = small.pop(), large[-1]
        aliases[short] = donor
        shares[donor] -= 1 - shares[short]
        if shares[donor] < 1:
            small.append(large.pop())
    return shares, aliases


@inlined
def pick(state: np.uint64, shares: Array, aliases: Array) -> tuple[np.uint64, np.int64]:
    """The next state, and an index drawn from an alias table."""
    state, u = uniform(state)
    spot = u * len(shares)
    slot = np.uint64(np.int64(spot))
    alias = aliases[slot]
    return state, np.int64(slot) if spot - np.int64(slot) < shares[slot] else alias
