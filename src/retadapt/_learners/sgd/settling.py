"""How long a copy must run before its risk counts as stationary."""

import numpy as np

from retadapt._arrays import Array

_LONGEST = 20_000
_SHORTEST = 100
_UNSETTLED_SHARE = 0.01


def schedule(curvatures: Array, importance: Array, step_size: float) -> tuple[Array, bool]:
    """The edges of a burn-in and of two halves to average, and whether the burn-in is enough.

    From the minimiser, the variance along an eigenvector of curvature λ reaches all but
    (1 − ηλ)²ⁿ of its limit after n updates. `importance` is what that limit adds to the risk.
    """
    lengths = np.geomspace(_SHORTEST, _LONGEST, 24).astype(np.int64)
    unsettled = np.minimum((1 - step_size * curvatures) ** 2, 1) ** lengths[:, None] @ importance
    enough = unsettled <= _UNSETTLED_SHARE * importance.sum()
    burn_in = lengths[np.argmax(enough)] if enough.any() else _LONGEST
    half = max(burn_in // 2, _SHORTEST)
    return np.cumsum([0, burn_in, half, half]), bool(enough.any())
