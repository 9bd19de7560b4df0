"""Abrupt changes: lasting jumps that are far larger than the track's usual movement."""

import numpy as np
from scipy.special import chdtri

from retadapt._arrays import Array

_REACH = 4
_FALSE_ALARMS = 0.002


def find_changes(points: Array) -> list[tuple[int, float]]:
    """The first point after each change, and the squared size of its jump."""
    places = np.arange(2, len(points) - 1)
    sides = [(points[max(0, at - _REACH) : at], points[at : at + _REACH]) for at in places]
    jumps = np.array([after.mean(axis=0) - before.mean(axis=0) for before, after in sides])
    scales = np.array([1 / len(before) + 1 / len(after) for before, after in sides])
    # One odd period shifts a side's mean, but it scatters that side as much.
    scatters = np.array(
        [
            sum(len(s) * s.var(axis=0).sum() for s in pair) / (sum(map(len, pair)) - 2)
            for pair in sides
        ]
    )
    sizes = np.sum(jumps**2, axis=1)
    surprises = sizes / scales
    usual = max(np.median(surprises), 1e-12 * surprises.max())
    freedom = _freedom(jumps[surprises <= np.quantile(surprises, 0.75)])
    threshold = chdtri(freedom, _FALSE_ALARMS / len(places)) / chdtri(freedom, 0.5)
    flagged = np.flatnonzero(surprises > threshold * np.maximum(usual, scatters))
    found: list[int] = []
    for index in flagged[np.argsort(-surprises[flagged])]:
        if all(abs(index - other) >= _REACH for other in found):
            found.append(index)
    return [(int(places[index]), float(sizes[index])) for index in sorted(found)]


def _freedom(jumps: Array) -> float:
    """In how many directions ordinary jumps go."""
    products = jumps @ jumps.T
    return float(np.trace(products) ** 2 / np.sum(products**2)) if products.any() else 1.0
