"""Plans each task from a forecast of its optimum."""

from collections.abc import Mapping

import numpy as np

from retadapt._agents.plan import Forecaster, LocalLoss, Plan
from retadapt._agents.predictive.forecasters import OwnForecaster, Pool
from retadapt._arrays import Array
from retadapt._stacking import simplex_weights

# The forecast counts as this many samples a parameter, so that a few samples still give an optimum.
_PRIOR_SAMPLES = 0.25
_MOST_REPLAY, _REPLAYABLE = 0.9, 32
_DISCOUNT = 0.9


class PredictivePlanner:
    """Follows one seed. All that it knows comes from the `LocalLoss` of each task."""

    def __init__(self, forecaster: Forecaster | None) -> None:
        self._own = forecaster
        self._forecaster = Pool() if forecaster is None else OwnForecaster(forecaster)
        self._optima: list[Array] = []
        self._forecast: Array | None = None
        self._curvature: Array = np.zeros(())
        # Fading sums of the forecasts' errors, and of the part that a task's few rows explain.
        self._missed, self._overfit, self._latest_overfit = 0.0, 0.0, 0.0

    def plan(self, task: int) -> Plan:
        tasks, weights = np.array([task]), np.ones(1)
        if self._overfit > 0:
            replay = self._overfit / max(self._missed, self._overfit / _MOST_REPLAY)
            weights = np.r_[replay * self._stand_ins(), 1 - replay]
            tasks = np.arange(task + 1 - len(weights), task + 1)[weights > 0]
        return Plan(
            task,
            tasks,
            weights[weights > 0],
            # A copy, since a learner may train it in place.
            parameters=None if self._forecast is None else self._forecast.copy(),
            observe=True,
            forecaster=self._own,
        )

    def observe(self, seen: LocalLoss | None) -> Mapping[str, Array]:
        if seen is None:  # A network forecasts its own weights.
            return {}
        self._curvature = self._curvature + (seen.curvature - self._curvature) / (
            len(self._optima) + 1
        )
        expected = seen.parameters if self._forecast is None else self._forecast
        optimum, self._latest_overfit = self._estimate(seen, expected)
        if self._forecast is not None:
            miss = optimum - expected
            self._missed = _DISCOUNT * self._missed + miss @ self._curvature @ miss
            self._overfit = _DISCOUNT * self._overfit + self._latest_overfit
        self._optima.append(optimum)
        self._forecast = self._forecaster.forecast(self._optima, seen.parameters, self._curvature)
        return self._forecaster.beliefs()

    def _estimate(self, seen: LocalLoss, expected: Array) -> tuple[Array, float]:
        """The task's optimum, and how far a task's finite rows put it from the true one."""
        if not seen.samples:
            return expected, 0.0
        size = len(expected)
        worth = 1 / (1 / seen.samples + 1 / seen.rows)
        floor = 1e-6 * np.trace(self._curvature) / size * np.eye(size)
        system = seen.curvature + _PRIOR_SAMPLES * size / worth * (self._curvature + floor)
        slope = seen.gradient + seen.curvature @ (expected - seen.parameters)
        if np.isinf(seen.rows):
            return expected - np.linalg.solve(system, slope), 0.0
        inverse = np.linalg.inv(system)
        gain = inverse @ seen.curvature
        noise = 1.0
        if seen.squared_error is not None:
            noise = max(seen.squared_error - seen.gradient @ inverse @ seen.gradient, 0)
        return expected - inverse @ slope, float(noise * np.vdot(gain, gain.T) / seen.rows)

    def _stand_ins(self) -> Array:
        """The mixture of past tasks whose optimum is nearest the forecast, counting their noise."""
        offsets = np.array(self._optima[-_REPLAYABLE:]) - self._forecast
        gram = offsets @ self._curvature @ offsets.T
        return simplex_weights(gram + self._latest_overfit * np.eye(len(gram)))
