"""The path of a stream's optimum, which is all that the diagnosis reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retadapt._arrays import Array
from retadapt._streams.quadratic import Quadratic

MOST_PERIODS = 1000


@dataclass(frozen=True)
class Track:
    """One optimum for each of `periods`, which count from 0 and may skip some.

    An error e in the parameters adds eᵀ `metric` e to the loss, and so does each period's `noise`
    on average. `losses[i, j]` is that of period i's model on period j. `movement` says how far each
    feature's effect strays, and `surplus` by how many standard errors periods differ beyond noise.
    """

    periods: Array
    optima: Array
    metric: Array
    noise: Array
    losses: Array
    movement: list[tuple[str, float]]
    surplus: float

    @property
    def usual_noise(self) -> float:
        return max(float(self.noise.mean()), 0.0)

    @cached_property
    def points(self) -> Array:
        """The optima about their mean, scaled so that a squared distance is a loss."""
        spectrum, axes = np.linalg.eigh(self.metric)
        # Of all roots, the symmetric one keeps each coordinate closest to its own feature.
        root = (axes * np.sqrt(np.maximum(spectrum, 0))) @ axes.T
        points: Array = (self.optima - self.optima.mean(axis=0)) @ root
        return points


def quadratic_track(stream: Quadratic) -> Track:
    """The optima are known, so there is no noise to remove."""
    periods = np.arange(len(stream.optima))[-MOST_PERIODS:]
    optima = stream.optima[periods]
    hessians = stream._matrices()
    hessians = hessians[periods] if len(hessians) > 1 else hessians
    losses = np.empty((len(periods), len(periods)))
    for task, optimum in enumerate(optima):
        errors = optima - optimum
        pulls = (
            errors * stream.spectrum
            if stream.hessians is None
            else errors @ hessians[task % len(hessians)]
        )
        losses[:, task] = (np.vecdot(pulls, errors) + stream.noise_std[periods[task]] ** 2) / 2
    hessian = hessians.mean(axis=0)
    spread = np.sqrt(np.diag(hessian)) * (optima - optima[0]).std(axis=0, ddof=1)
    return Track(
        periods,
        optima,
        hessian / 2,
        np.zeros(len(periods)),
        losses,
        [(f"coordinate {index}", size) for index, size in enumerate(spread, 1)],
        np.inf if spread.any() else -np.inf,
    )
