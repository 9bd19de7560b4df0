"""The `predictive` memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from retadapt._agents.timeline import Timeline
from retadapt._errors import InputError

BELIEFS = ("recent", "history", "trend", "season")


@dataclass(frozen=True)
class Predictive:
    """Trains for the future that the past suggests. It has nothing to tune.

    For `compare`, a `forecaster` of your own may replace the built-in ones. It is called with the
    estimated optima of the tasks so far, one to a row and oldest first, and returns the next.
    """

    forecaster: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if self.forecaster is not None and not callable(self.forecaster):
            raise InputError(
                f"A forecaster is a function of the past optima, not {self.forecaster!r}."
            )

    @property
    def name(self) -> str:
        if self.forecaster is None:
            return "predictive"
        own = getattr(self.forecaster, "__name__", type(self.forecaster).__name__)
        return f"predictive:{own.strip('<>_').lower()}"

    def _label(self, timeline: Timeline) -> str:
        return "the forecast future"

    def _planner(self, timeline: Timeline) -> Any:
        from retadapt._agents.predictive.planner import PredictivePlanner

        return PredictivePlanner(self.forecaster)
