"""From a table to its track: one fit for each period."""

import numpy as np

from retadapt._arrays import Array
from retadapt._diagnose import noise
from retadapt._diagnose.models import LogLoss, Model, Squares
from retadapt._diagnose.track import MOST_PERIODS, Track
from retadapt._errors import InputError
from retadapt._tables import limits
from retadapt._tables.dataset import Dataset
from retadapt._tables.design import Design
from retadapt._text import count

LEVEL = "(overall level)"
_LEAST_ROWS = 10
# Each fit is drawn to the pooled one by this share of its rows, so that an effect which a period
# cannot show stays where it is.
_SHRINKAGE = 0.03
_MOST_COLUMNS = 1000
_MOST_PARAMETERS = 300
_MOST_CELLS = 40_000_000
_MOST_PREDICTIONS = 50_000_000


class TableFits:
    """A table's periods, encoded alike, and the fit to all of them."""

    def __init__(self, data: Dataset, notices: list[str]) -> None:
        whole = data.collected().read(0, len(data.periods))
        design = Design.of(whole.columns)
        limits.check("encoded columns for diagnose", design.encoded, _MOST_COLUMNS, "Use --drop.")
        self.periods, self._owners = _usable_periods(data, notices), design.owners
        sizes = data.periods.sizes[self.periods]
        stride = int(np.ceil(sizes.sum() * design.width / _MOST_CELLS))
        if stride > 1:
            notices.append(
                f"To save time, the fits use one row in {stride:,}, so they are noisier."
            )
        picked = [
            data.periods.bounds[period] + _spaced(size, max(size // stride, _LEAST_ROWS))
            for period, size in zip(self.periods, sizes, strict=True)
        ]
        rows = np.concatenate(picked)
        matrix = design.matrix(rows, len(rows))
        x = matrix @ design.scaling(design.moments(matrix))

        self.model: Model
        if data.classes is None:
            y = whole.y[rows].astype(float)
            self.target_scale = float(y.std()) or 1.0
            y = (y - y.mean()) / self.target_scale
            self.model, ridge = Squares(y), 1e-9 * len(y)
        else:
            y = _common_classes(whole.y[rows], max(3, _MOST_PARAMETERS // x.shape[1]), notices)
            self.model, ridge, self.target_scale = LogLoss(y.max() + 1), 1.0, 1.0
        cuts = np.cumsum([len(part) for part in picked])[:-1]
        self.parts = list(zip(np.split(x, cuts), np.split(y, cuts), strict=True))

        zero = np.zeros((self.model.outputs, x.shape[1]))
        self._pooled = self.model.fit(x, y, zero, ridge * np.eye(zero.size))
        self._hessian = self.model.hessian(x, self._pooled) / len(x)
        self._gram = x.T @ x / len(x)

    def track(self) -> Track:
        model, pooled, unit = self.model, self._pooled, self.target_scale**2
        metric = self._hessian * model.loss_per_objective / 2
        fitted = np.array([model.fit(x, y, pooled, self._penalty(x)) for x, y in self.parts])
        noises, covariance = [], np.zeros(metric.shape)
        influences = [
            noise.influences(model, x, y, theta, self._penalty(x))
            for (x, y), theta in zip(self.parts, fitted, strict=True)
        ]
        for blocks in noise.without_rhythm(influences):
            own = (1 + _SHRINKAGE) ** 2 * noise.covariance(blocks)
            covariance += own / len(fitted)
            noises.append(np.vdot(own, metric))
        shifts = (1 + _SHRINKAGE) * (fitted - pooled).reshape(len(fitted), -1)
        scatter = np.atleast_2d(np.cov(shifts, rowvar=False))
        # The jackknife overstates noise where rows are few, but it cannot exceed a whole step.
        steps = np.diff(shifts, axis=0)
        ceiling, claimed = np.vdot(steps @ metric, steps), sum(noises[1:]) + sum(noises[:-1])
        trust = ceiling / claimed if claimed > ceiling else 1.0
        most = max(_MOST_PREDICTIONS // (len(fitted) ** 2 * model.outputs), _LEAST_ROWS)
        losses = [
            model.losses(x[rows := _spaced(len(x), most)], y[rows], fitted) for x, y in self.parts
        ]
        # Where the model is exact, the periods differ by rounding alone.
        moves = np.vdot(scatter, metric) > 1e-12
        return Track(
            self.periods,
            pooled.ravel() + shifts,
            unit * metric,
            unit * trust * np.array(noises),
            unit * np.array(losses).T,
            self._movement(unit * (scatter - trust * covariance)),
            self._surplus() if moves else -np.inf,
        )

    def _penalty(self, x: Array) -> Array:
        return _SHRINKAGE * len(x) * self._hessian + 0.1 * np.eye(self._pooled.size)

    def _surplus(self) -> float:
        pulls = noise.without_rhythm(
            [noise.pulls(self.model, x, y, self._pooled, self._penalty(x)) for x, y in self.parts]
        )
        return noise.surplus(pulls @ self._hessian @ pulls.mT)

    def _movement(self, drift: Array) -> list[tuple[str, float]]:
        """The root mean square change in a prediction that each feature's drift makes alone."""
        outputs, width = self._pooled.shape
        drift = np.einsum("aiaj->ij", drift.reshape(outputs, width, outputs, width)) / outputs
        mean, owners = self._gram[0], np.array(["", *self._owners])
        parts = (self._gram - np.outer(mean, mean)) * drift
        variances = [(LEVEL, mean @ drift @ mean)] + [
            (name, parts[owners == name][:, owners == name].sum())
            for name in dict.fromkeys(self._owners)
        ]
        return [(name, float(np.sqrt(max(variance, 0)))) for name, variance in variances]


def _spaced(size: int, most: int) -> Array:
    """Evenly spread positions. Golden-ratio offsets keep them from locking on to a rhythm."""
    if size <= most:
        return np.arange(size)
    edges = np.arange(most + 1) * size // most
    return edges[:-1] + (np.diff(edges) * (np.arange(most) * 0.6180339887 % 1)).astype(int)


def _usable_periods(data: Dataset, notices: list[str]) -> Array:
    sizes = data.periods.sizes
    least = max(_LEAST_ROWS, int(np.median(sizes) / 5))
    usable = np.flatnonzero(sizes >= least)
    if len(usable) < 2:
        way_out = "longer" if len(sizes) > 2 else "shorter"
        raise InputError(
            f"Too few periods: {count(data.rows, 'row')} make {count(len(usable), 'period')} of "
            f"{least:,} rows or more at --period {data.periods.span}, and diagnose needs 2. "
            f"Choose a {way_out} period, or add rows."
        )
    if small := len(sizes) - len(usable):
        notices.append(f"Left out {count(small, 'period')} of under {least:,} rows.")
    return usable[-MOST_PERIODS:]


def _common_classes(y: Array, most: int, notices: list[str]) -> Array:
    """Codes from 0, with the rarest classes as one if there are more than `most`."""
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(counts) <= most:
        return codes
    notices.append(
        f"To keep each fit cheap, the {len(counts) - most + 1} rarest classes count as one."
    )
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.asarray(np.minimum(ranks[codes], most - 1))
