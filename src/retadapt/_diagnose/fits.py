"""From rows to their track: one fit for each period."""

import numpy as np

from retadapt._arrays import Array
from retadapt._diagnose import noise
from retadapt._diagnose.models import LogLoss, Model, Squares
from retadapt._diagnose.rows import LEAST_ROWS, Rows, spaced
from retadapt._diagnose.track import Track

LEVEL = "(overall level)"
# Each fit is drawn to the pooled one by this share of its rows, so that an effect which a period
# cannot show stays where it is.
_SHRINKAGE = 0.03
_MOST_PREDICTIONS = 50_000_000


class Fits:
    """Each period's rows, and the fit to all of them."""

    def __init__(self, rows: Rows) -> None:
        x, y, self.periods, self._owners = rows.x, rows.y, rows.periods, rows.owners
        self.model: Model
        if rows.classified:
            self.model, ridge, self.target_scale = LogLoss(y.max() + 1), 1.0, 1.0
        else:
            y = y.astype(float)
            self.target_scale = float(y.std()) or 1.0
            y = (y - y.mean()) / self.target_scale
            self.model, ridge = Squares(y), 1e-9 * len(y)
        cuts = np.cumsum(rows.sizes)[:-1]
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
        shrinkage = ceiling / claimed if claimed > ceiling else 1.0
        most = max(_MOST_PREDICTIONS // (len(fitted) ** 2 * model.outputs), LEAST_ROWS)
        losses = [
            model.losses(x[rows := spaced(len(x), most)], y[rows], fitted) for x, y in self.parts
        ]
        # Where the model is exact, the periods differ by rounding alone.
        moves = np.vdot(scatter, metric) > 1e-12
        return Track(
            self.periods,
            pooled.ravel() + shifts,
            unit * metric,
            unit * shrinkage * np.array(noises),
            unit * np.array(losses).T,
            self._movement(unit * (scatter - shrinkage * covariance)),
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
