"""Constant-step SGD on one quadratic."""

import numpy as np
from numpy.typing import ArrayLike

from retadapt._errors import one_of


def variance_step_limit(hessian: ArrayLike, batch_size: int, noise: str = "regression") -> float:
    """The step size from which the variance diverges (ours; Lemma 18 covers only the mean)."""
    spectrum = np.asarray(hessian, dtype=float)
    if one_of("noise", noise, ("regression", "additive")) == "additive":
        return float(2 / spectrum.max())
    stable, unstable = 0.0, float(2 / (spectrum.max() * (1 + 1 / batch_size)))
    for _ in range(50):
        step = (stable + unstable) / 2
        load = np.sum(step * spectrum / batch_size / (2 - step * spectrum * (1 + 1 / batch_size)))
        stable, unstable = (step, unstable) if load < 1 else (stable, step)
    return stable
