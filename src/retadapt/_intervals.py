"""95% intervals for means over seeds."""

import numpy as np
from scipy.special import stdtrit

from retadapt._arrays import Array


def half_width(values: Array, exact: bool = False) -> Array:
    """Student's, over the first axis. One seed has no interval, unless its value is exact."""
    if len(values) < 2:
        return np.full(values.shape[1:], 0.0 if exact else np.nan)
    width: Array = (
        stdtrit(len(values) - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(len(values))
    )
    return width


def estimate(name: str, values: Array | None, exact: bool = False) -> dict[str, Array]:
    """The mean under `name`, and the ends of its interval. All are NaN if there are no values."""
    values = np.array([np.nan]) if values is None else values
    mean, width = values.mean(axis=0), half_width(values, exact)
    return {name: mean, f"{name}_low": mean - width, f"{name}_high": mean + width}
