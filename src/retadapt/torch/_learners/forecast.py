"""The `predictive` agent for networks. It uses only what any method may use."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from retadapt._agents.plan import Forecaster
from retadapt._agents.predictive.beliefs import BELIEFS
from retadapt._agents.predictive.forecasters import checked_forecast
from retadapt._arrays import Array
from retadapt.torch._learners.trainer import Batch, Method, Trainer, Weights

_STORED = 8
# How fast old evidence fades, so that a change of regime is followed.
_DISCOUNT = 0.8
# An extrapolation becomes part of the next step, so a whole step would never die down.
_TREND_STEP = 0.25
# Replay of a task fades once its conflict is worth this many of the current task's examples.
_TOLERATED = 4
# A network that has lost more of its confidence than this has learned another task.
_MOST_OVERCONFIDENCE = 0.5
# Of eleven candidates, one often looks better by chance than one standard error allows.
_STANDARD_ERRORS = 2
# A start is a belief, with how many tasks back it looks or how many steps ahead.
_Start = tuple[str, int]
_LATEST: _Start = ("recent", 1)


class Forecast(Method):
    """Keeps the networks that ended the last few tasks, and tries them on each first batch."""

    def __init__(self, forecaster: Forecaster | None) -> None:
        # One that keeps state must not carry it from seed to seed.
        self._forecaster = copy.deepcopy(forecaster)
        self._stored: list[Weights] = []
        # Fading sums: of each start's error over the latest network's, and of conflicts by lag.
        self._excess: dict[_Start, Array] = {}
        self._conflict = np.zeros((_STORED, 2))
        self._start: _Start | None = None

    def begin_task(self, trainer: Trainer) -> None:
        """Before it has seen the task, it takes the start that has done best of late."""
        self._start = None
        # A reset or a shrink is the user's choice of start, and stands.
        if trainer.restarted:
            return
        self._stored[-1] = trainer.weights()  # Another method may have changed them since.
        if self._forecaster is not None:
            trainer.load(self._own_forecast(self._forecaster, trainer))
            return
        bounds = {start: _bound(*sums) for start, sums in self._excess.items()}
        self._start = min(bounds, key=bounds.__getitem__, default=_LATEST)
        trainer.load(self._weights(self._start, trainer))

    def begin_update(self, trainer: Trainer, batch: Batch) -> None:
        if trainer.update or not self._stored:
            return
        distinct = torch.from_numpy(np.unique(batch.indices, return_index=True)[1])
        errors, self._conflict = {}, _DISCOUNT * self._conflict
        for start in self._starts():
            predictions, targets = trainer.probe(batch, self._weights(start, trainer))
            if batch.y.ndim == 1 or batch.y.is_floating_point():  # Sequences have no row each.
                predictions, targets = predictions[distinct], targets[distinct]
            errors[start] = (targets - predictions).square().sum(1).cpu().double().numpy()
            if start[0] in ("recent", "season"):
                shared, whole = _conflict(predictions, targets, trainer.classes)
                # With few examples a class, part of a network's error is shared without any drift.
                learned = trainer.sizes[: -start[1]].sum()
                usual = trainer.classes / (trainer.classes + 2 * learned)
                self._conflict[start[1] - 1] += shared - usual * whole, whole
        if self._start is not None:
            self._choose_start(trainer, self._start, errors)
        self._choose_replay(trainer, len(batch))

    def end_task(self, trainer: Trainer) -> None:
        self._stored = [*self._stored[1 - _STORED :], trainer.weights()]
        for belief in BELIEFS if self._forecaster is None else ():
            trainer.log(belief, belief == (self._start or _LATEST)[0])

    def _starts(self) -> Iterator[_Start]:
        yield _LATEST
        yield from (("season", lag) for lag in range(2, len(self._stored) + 1))
        if self._start is not None and len(self._stored) > 1:
            yield from [("trend", 1), ("trend", 2), ("history", 0)]

    def _weights(self, start: _Start, trainer: Trainer) -> Weights:
        (belief, number), stored = start, self._stored
        if belief in ("recent", "season"):
            return stored[-number]
        # Buffers stay the latest, since a variance cannot be extrapolated.
        weights = dict(stored[-1])
        for name in _parameters(trainer, stored[0]):
            if belief == "trend":
                weights[name] = torch.lerp(
                    stored[-2][name], stored[-1][name], 1 + number * _TREND_STEP
                )
            else:
                weights[name] = torch.stack([network[name] for network in stored]).mean(0)
        return weights

    def _choose_start(
        self, trainer: Trainer, expected: _Start, errors: dict[_Start, Array]
    ) -> None:
        """It leaves the start that it expected only for one that is better beyond noise."""
        bounds = {expected: 0.0}
        for start, own in errors.items():
            if np.isfinite(own).all() and len(own):
                before = self._excess.get(start, np.zeros(3)) * [_DISCOUNT, _DISCOUNT**2, _DISCOUNT]
                self._excess[start] = before + _evidence(own - errors[_LATEST])
                bounds[start] = _bound(*_evidence(own - errors[expected]))
        self._start = min(bounds, key=bounds.__getitem__)
        if self._start != expected:
            trainer.load(self._weights(self._start, trainer))

    def _choose_replay(self, trainer: Trainer, batch_size: int) -> None:
        """Old tasks count as far as this one's samples repeat, unless they conflict with it."""
        size = trainer.sizes[-1]
        passes = trainer.updates * batch_size / size
        if not passes:
            return
        repeated = 1 + np.expm1(-passes) / passes
        systematic, total = self._conflict[: len(self._stored)].T
        conflict = np.clip(systematic / np.maximum(total, 1e-30), 0, 1)
        by_lag = repeated * np.exp(-((conflict * size / _TOLERATED) ** 4))
        lags = np.minimum(np.arange(trainer.task)[::-1], len(by_lag) - 1)
        weights = np.r_[by_lag[lags], 1]
        trainer.mix(weights)
        trainer.log("replay", 1 - 1 / weights.sum())

    def _own_forecast(self, forecaster: Forecaster, trainer: Trainer) -> Weights:
        names, latest = _parameters(trainer, self._stored[0]), self._stored[-1]
        past = [torch.cat([network[name].flatten() for name in names]) for network in self._stored]
        forecast = checked_forecast(forecaster, torch.stack(past).double().numpy(), trainer.task)
        parts = torch.tensor(forecast).split([latest[name].numel() for name in names])
        return {name: part.view_as(latest[name]) for name, part in zip(names, parts, strict=True)}


def _evidence(gaps: Array) -> Array:
    """Their mean, its variance, and a count of one. Those of several tasks add up."""
    return np.array([gaps.mean(), gaps.var() / max(len(gaps) - 1, 1), 1])


def _bound(total: float, variance: float, tasks: float) -> float:
    """How large a mean gap may be, given its noise."""
    return float((total + _STANDARD_ERRORS * np.sqrt(variance)) / tasks)


def _parameters(trainer: Trainer, oldest: Weights) -> list[str]:
    named = trainer.model.named_parameters()
    return [name for name, parameter in named if parameter.requires_grad and name in oldest]


def _conflict(predictions: Tensor, targets: Tensor, classes: int) -> Array:
    """The part of the squared error that examples with like predictions share, and the whole.

    A network that lacks data errs at random. One that learned another task errs alike.
    """
    errors = targets - predictions
    if classes:  # A network that is merely too sure of itself is toned down first.
        lean = predictions - predictions.mean()
        slope = (errors * lean).sum() / lean.square().sum().clamp(min=1e-12)
        errors = errors - slope.clamp(-_MOST_OVERCONFIDENCE, 0) * lean
    distances = torch.cdist(predictions, predictions).square()
    likeness = torch.exp(-4 * distances / distances.mean().clamp(min=1e-12)).fill_diagonal_(0)
    products = errors @ errors.T
    shared = (likeness * products).sum() / likeness.sum().clamp(min=1e-12)
    return np.nan_to_num([float(shared), float(products.diagonal().mean())], posinf=0, neginf=0)
