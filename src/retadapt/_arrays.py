"""Array types, and random numbers that depend on what they are for and on nothing else."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_MASK = 2**64 - 1


class Purpose(IntEnum):
    """Keeps a seed's uses apart. Agents share each of them, which tightens paired intervals."""

    STREAM = 1
    START = 2
    SAMPLES = 3
    SETTLING = 4
    BUFFER = 5
    SCORING = 6


def generator(seed: int, purpose: Purpose, task: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, purpose, task])


def keys(seeds: tuple[int, ...], purpose: Purpose, task: int = 0) -> Array:
    """One well-mixed 64-bit key for each seed, to start a compiled generator from."""
    salt = np.uint64((purpose * 0xD1342543DE82EF95 + task * 0xA0761D6478BD642F) & _MASK)
    return _scramble(_scramble(np.asarray(seeds, dtype=np.uint64) + np.uint64(1)) ^ salt)


def _scramble(bits: Array) -> Array:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
