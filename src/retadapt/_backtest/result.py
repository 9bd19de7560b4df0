"""The result of `backtest`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from retadapt._agents.agent import Agent
from retadapt._arrays import Array
from retadapt._backtest import figures, words
from retadapt._backtest.rule import row_weights
from retadapt._results.parts import Grid, Picture
from retadapt._results.result import Result


@dataclass(frozen=True)
class _StoredMemory:
    """A user's memory, over the ages that the backtest saw."""

    by_age: list[float]

    def weights(self, ages: Array) -> Array:
        return np.array(self.by_age)[np.minimum(ages, len(self.by_age) - 1)]


class BacktestResult(Result):
    """How much history to train on. Frames go by `agent`, `period`, `group` or `belief`."""

    _KIND = "backtest"

    @property
    def recommended(self) -> str:
        """The fixed memory to use: the baseline, unless another's gain survives selection."""
        return str(self._data["recommended"])

    @property
    def as_good(self) -> tuple[str, ...]:
        """The fixed memories that cannot be told from the best."""
        return tuple(self._data["as_good"])

    def weights(self, frame: Any, as_of: Any = None) -> Array:
        """The recommended rule as one sample weight for each row of `frame`, in its order.

        Periods are counted back from `as_of`, by default the end of the rows. A row from then on,
        or whose label had not arrived, gets 0.
        """
        rule, settings = self._data["rule"], self._data["settings"]
        memory = Agent(rule).memory if isinstance(rule, str) else _StoredMemory(rule)
        return row_weights(frame, memory, settings["table"], settings["delay"], as_of)

    def _answer(self) -> list[str]:
        return words.answer(self._data)

    def _grids(self) -> list[Grid]:
        return words.grids(self._data, self._frames)

    def _printed_grids(self) -> list[Grid]:
        return [grid for grid in self._grids() if not grid.folded]

    def _pictures(self) -> dict[str, Picture]:
        return figures.pictures(self._data, self._frames)

    def _code(self) -> str:
        return words.code(self._data)
