"""Scores. Predictions are agents by rows by outputs; two classes have one output."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from retadapt._arrays import Array
from retadapt._errors import InputError, positive, unknown
from retadapt._user_code import import_object

DEFAULT_CLIP = 0.001
# Scores one agent's predictions, given how many times each row counts.
Pooled = Callable[[Array, Array, Array | None], Callable[[Array], float]]


@dataclass(frozen=True)
class Metric:
    """Either a ratio of sums over rows (`losses` over `scale`), or `pooled` over all of them."""

    name: str
    label: str
    task: str | None
    greater_is_better: bool = False
    losses: Callable[[Array, Array], Array] | None = None
    scale: Callable[[Array], Array] = np.ones_like
    pooled: Pooled | None = None
    resamples: int = 2000


def _squared(y: Array, predicted: Array) -> Array:
    errors: Array = np.square(predicted[..., 0] - y)
    return errors


def _absolute(y: Array, predicted: Array) -> Array:
    errors: Array = np.abs(predicted[..., 0] - y)
    return errors


def share_of_truth(y: Array, shares: Array) -> Array:
    """The probability given to each row's own class."""
    if shares.shape[-1] == 1:
        return np.where(y == 1, shares[..., 0], 1 - shares[..., 0])
    own: Array = shares[..., np.arange(len(y)), y]
    return own


def _log_loss(y: Array, shares: Array, clip: float = DEFAULT_CLIP) -> Array:
    losses: Array = -np.log(np.clip(share_of_truth(y, shares), clip, 1 - clip))
    return losses


def _brier(y: Array, shares: Array) -> Array:
    """As scikit-learn has it: from 0 to 1 for two classes, and to 2 for more."""
    if shares.shape[-1] == 1:
        return _squared(y, shares)
    losses: Array = np.square(shares).sum(axis=-1) - 2 * share_of_truth(y, shares) + 1
    return losses


def _error(y: Array, shares: Array) -> Array:
    wrong: Array = (shares[..., 0] > 0.5 if shares.shape[-1] == 1 else shares.argmax(axis=-1)) != y
    return wrong.astype(float)


def _area(hits: Array, misses: Array) -> float:
    """Under the ROC curve, from the weight of each class at each score, highest first."""
    pairs = hits.sum() * misses.sum()
    return float(misses @ (np.cumsum(hits) - hits / 2) / pairs) if pairs else np.nan


def _precision(hits: Array, misses: Array) -> float:
    found = np.cumsum(hits)
    return (
        float(hits @ (found / np.maximum(found + np.cumsum(misses), 1e-300)) / found[-1])
        if found[-1]
        else np.nan
    )


def _ranked(
    summarise: Callable[[Array, Array], float],
    positive_class: int,
    y: Array,
    shares: Array,
    weights: Array | None,
) -> Callable[[Array], float]:
    """Sorts once, so that each resample is two sums. Many classes: each against the rest."""
    pairs = [(y == index, shares[:, index]) for index in range(shares.shape[1])]
    if shares.shape[1] == 1:
        pairs = [(y == positive_class, shares[:, 0] if positive_class else -shares[:, 0])]
    slots = [2 * np.unique(-scores, return_inverse=True)[1] + is_hit for is_hit, scores in pairs]

    def score(counts: Array) -> float:
        mass = counts if weights is None else counts * weights
        tallies = (np.bincount(slot, mass, (slot.max() | 1) + 1) for slot in slots)
        values = [
            value for tally in tallies if not np.isnan(value := summarise(tally[1::2], tally[::2]))
        ]
        return float(np.mean(values)) if values else np.nan

    return score


def _users(
    function: Any, classes: Array | None, y: Array, predicted: Array, weights: Array | None
) -> Callable[[Array], float]:
    truth = y if classes is None else classes[y]
    predicted = predicted[:, 0] if predicted.shape[1] == 1 else predicted

    def score(counts: Array) -> float:
        rows = np.repeat(np.arange(len(y)), counts.astype(np.int64))
        arguments = {} if weights is None else {"sample_weight": weights[rows]}
        return float(function(truth[rows], predicted[rows], **arguments))

    return score


_NAMED = {
    metric.name: metric
    for metric in [
        Metric("mse", "squared error", "regression", losses=_squared),
        Metric("mae", "absolute error", "regression", losses=_absolute),
        Metric(
            "wape",
            "weighted absolute percentage error",
            "regression",
            losses=_absolute,
            scale=np.abs,
        ),
        Metric("log_loss", "log loss", "classification", losses=_log_loss),
        Metric("brier", "Brier score", "classification", losses=_brier),
        Metric("error_rate", "error rate", "classification", losses=_error),
        Metric("roc_auc", "ROC AUC", "classification", True, resamples=400),
        Metric("average_precision", "average precision", "classification", True, resamples=400),
    ]
}
_ALIASES = {
    "squared": "mse",
    "squared_error": "mse",
    "mean_squared_error": "mse",
    "absolute": "mae",
}
_ALIASES |= {
    "absolute_error": "mae",
    "mean_absolute_error": "mae",
    "logloss": "log_loss",
    "brier_score": "brier",
}
_ALIASES |= {"error": "error_rate", "auc": "roc_auc", "ap": "average_precision"}


def choose_metric(
    given: Any,
    y: Array,
    classes: Array | None,
    greater_is_better: bool | None,
    clip: float | None,
    notices: list[str],
) -> Metric:
    task = "regression" if classes is None else "classification"
    given = import_object(given) if isinstance(given, str) and ":" in given else given
    if callable(given):
        name = getattr(given, "__name__", "score")
        if greater_is_better is None and (greater_is_better := _rises(given, y, classes)) is None:
            notices.append(f"Lower {name} is taken to be better. If not, add --greater-is-better.")
        return Metric(
            name,
            name,
            None,
            bool(greater_is_better),
            pooled=partial(_users, given, classes),
            resamples=200,
        )
    name = str(given or ("mse" if classes is None else "log_loss")).lower().replace("-", "_")
    if (metric := _NAMED.get(_ALIASES.get(name, name))) is None:
        raise unknown("metric", given, _NAMED)
    if metric.task != task:
        fitting = ", ".join(other.name for other in _NAMED.values() if other.task == task)
        raise InputError(
            f"{metric.name} is for {metric.task}, but the task is {task}. Choose from {fitting}."
        )
    if greater_is_better not in (None, metric.greater_is_better):
        raise InputError(
            f"greater_is_better is for a metric of your own; that of {metric.name} is fixed."
        )
    if clip is not None:
        if metric.name != "log_loss" or positive("clip", clip) >= 0.5:
            raise InputError("--clip is for log_loss, and lies between 0 and 0.5.")
        return replace(metric, losses=partial(_log_loss, clip=clip))
    if metric.losses is None and classes is not None:
        positive_class = _positive_class(y, classes)
        if len(classes) == 2 and metric.name == "average_precision":
            notices.append(f"The positive class is {classes.tolist()[positive_class]!r}.")
        return replace(
            metric,
            pooled=partial(
                _ranked, _area if metric.name == "roc_auc" else _precision, positive_class
            ),
        )
    return metric


def _rises(function: Any, y: Array, classes: Array | None) -> bool | None:
    """Whether a user's metric scores right answers above wrong ones, if that can be told."""
    y = np.r_[np.arange(0 if classes is None else len(classes)), y[:: max(1, len(y) // 1000)]]
    right = y[:, None] if classes is None else 0.9 * np.eye(len(classes))[y] + 0.1 / len(classes)
    right = right[:, 1:] if right.shape[1] == 2 else right
    wrong = np.random.default_rng(0).permutation(right)
    try:
        with warnings.catch_warnings(action="ignore"):
            good, bad = (
                _users(function, classes, y, own, None)(np.ones(len(y))) for own in (right, wrong)
            )
    except Exception:  # The run itself will report it.
        return None
    return None if np.isclose(good, bad, atol=0) or np.isnan(good - bad) else bool(good > bad)


def _positive_class(y: Array, classes: Array) -> int:
    """The greater number, or yes; between other words, the rarer."""
    if not isinstance(classes[-1], str) or classes[-1].lower() in ("yes", "y", "true", "t"):
        return 1
    return int(np.argmin(np.bincount(y)))
