"""Fits a small linear model to what a model gets wrong on recent rows."""

from dataclasses import dataclass

import numpy as np

from retadapt._arrays import Array
from retadapt._backtest.models.linear import Encoding
from retadapt._backtest.policies.families import Family, Quantile, Shares, bounded
from retadapt._backtest.policies.policy import Correction
from retadapt._backtest.recent import OF_ERRORS, OF_TARGETS, Recent

_STEPS = 8
# A step that gains less than this many rows' worth of loss is the last.
_ENOUGH = 0.5


@dataclass(frozen=True, eq=False)
class Adjustment:
    """A fitted correction. Without a model it starts from the constant `start`.

    It moves a prediction by `level`, by `stretch` times its link, and by the features' `effects`.
    """

    family: Family
    bounds: tuple[float, float]
    start: Array
    level: Array
    stretch: float = 0.0
    encoding: Encoding | None = None
    effects: Array | None = None

    def apply(self, base: Array | None, by_features: Array | None, rows: int) -> Array:
        """`by_features` is the encoding applied to `effects`."""
        start = np.broadcast_to(self.start, (rows, len(self.start))) if base is None else base
        move = self.level if by_features is None else self.level + by_features.T
        if self.stretch:
            move = move + self.stretch * self.family.link(start)
        return bounded(self.family.moved(start, move), self.bounds, start[None])


def fit_correction(
    correction: Correction,
    recent: Recent,
    base: Array | None,
    family: Family,
    bounds: tuple[float, float],
    classes: Array,
) -> Adjustment:
    """`base` is the model's predictions for the recent rows, and `classes` are those known."""
    periods = OF_TARGETS if base is None else OF_ERRORS
    weights = recent.weights(correction.half_life, periods)
    truth = family.truth(recent.y[: len(weights)])
    start = family.typical(truth, weights, classes)
    if base is None and correction.penalty is None:
        return Adjustment(family, bounds, start, np.zeros(len(start)))

    design, gram = np.ones((1, len(weights))), np.array([[weights.sum()]])
    if correction.penalty is not None:
        design, gram = recent.design[:, : len(weights)], recent.gram(correction.half_life, periods)
    # A class's level is held back too, since a few rows of a rare one say little.
    penalties = np.full(len(gram), correction.penalty or 0.0)
    penalties[0] = 1 if isinstance(family, Shares) else 1e-6
    # On its own training rows a classifier looks too timid, so classes are not stretched.
    scale = np.zeros((0, len(weights)))
    centre = spread = 0.0
    if base is not None and not isinstance(family, Shares):
        link = family.link(base)[:, 0]
        if (spread := float(link.std())) > 1e-12 * abs(centre := float(link.mean())):
            scale = (link[None] - centre) / spread
            border = design @ (weights * scale).T
            gram = np.block([[gram, border], [border.T, (weights * scale) @ scale.T]])
            penalties = np.r_[penalties, 1]
    predictions = np.broadcast_to(start, truth.shape) if base is None else base
    beta, predictions = _minimise(
        family, truth, predictions, weights, design, scale, gram, penalties
    )

    stretch = float(beta[-1, 0] / spread) if len(scale) else 0.0
    effects = None
    if correction.penalty is not None:
        effects = np.zeros((recent.encoding.width, truth.shape[1]))
        effects[recent.dense[1:]] = beta[1 : len(design)]
        predictions = _fit_rare(
            effects, recent, correction.penalty, family, truth, predictions, weights
        )
    level = beta[0] - stretch * centre
    if isinstance(family, Quantile):
        level = level + family.miss(truth, predictions, weights)
    if effects is None:
        return Adjustment(family, bounds, start, level, stretch)
    return Adjustment(family, bounds, start, level, stretch, recent.encoding, effects.T.copy())


def _minimise(
    family: Family,
    truth: Array,
    start: Array,
    weights: Array,
    design: Array,
    scale: Array,
    gram: Array,
    penalties: Array,
) -> tuple[Array, Array]:
    """Newton's method with every row at the mean curvature, so that one Gram matrix serves."""
    beta, predictions = np.zeros((len(gram), truth.shape[1])), start
    loss = float(weights @ family.losses(truth, start))
    for _ in range(_STEPS):
        pull, curvature = family.derivatives(truth, predictions, weights)
        mean, pull = weights @ curvature / weights.sum(), weights[:, None] * pull
        strength = _strength(family, mean) * penalties[:, None]
        wanted = np.vstack([design @ pull, scale @ pull]) - strength * beta
        systems = mean[:, None, None] * gram + strength.T[:, :, None] * np.eye(len(gram))
        step = np.linalg.solve(systems, wanted.T[:, :, None])[:, :, 0].T
        before = loss + (strength * beta**2).sum() / 2
        for size in (1, 0.4, 0.1):
            trial = beta + size * step
            move = (trial[: len(design)].T @ design + trial[len(design) :].T @ scale).T
            moved = family.moved(start, move)
            if family.quadratic:
                return trial, moved
            new_loss = float(weights @ family.losses(truth, moved))
            if (gained := before - new_loss - (strength * trial**2).sum() / 2) > 0:
                break
        else:
            break
        beta, predictions, loss = trial, moved, new_loss
        if gained < _ENOUGH * np.square(pull).sum() / (weights @ weights) / mean.sum():
            break
    return beta, predictions


def _strength(family: Family, curvature: Array) -> Array:
    """Log-odds have a scale of their own. For numbers a penalty counts rows, whatever the unit."""
    return np.full(len(curvature), 2.0) if isinstance(family, Shares) else curvature


def _fit_rare(
    effects: Array,
    recent: Recent,
    penalty: float,
    family: Family,
    truth: Array,
    predictions: Array,
    weights: Array,
) -> Array:
    """Gives each level outside the dense design its shrunken mean error, a category at a time."""
    rare = np.ones(len(effects), bool)
    rare[recent.dense] = False
    for columns in recent.level_columns:
        if not rare[columns := columns[: len(weights)]].any():
            continue
        pull, curvature = family.derivatives(truth, predictions, weights)
        top, bottom = (
            np.array([np.bincount(columns, weights * own, len(effects)) for own in values.T]).T
            for values in (pull, curvature)
        )
        strength = penalty * _strength(family, weights @ curvature / weights.sum())
        found = rare[:, None] * top / (bottom + strength)
        effects += found
        predictions = family.moved(predictions, found[columns])
    return predictions
