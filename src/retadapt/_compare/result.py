"""The result of `compare`."""

import polars as pl

from retadapt._compare import accuracy, episodes, figures, words
from retadapt._compare.view import View
from retadapt._results.parts import Grid, Picture
from retadapt._results.result import Result


class CompareResult(Result):
    """Who wins at which duration, and why.

    Frames go by `agent`, `seed` or `task` and, where they apply, `update`, `belief` or `episode`.
    """

    _KIND = "compare"

    @property
    def critical(self) -> pl.DataFrame:
        """Each agent's `status` against the baseline, and both forms of its critical duration."""
        return pl.DataFrame(self._data["critical"], infer_schema_length=None)

    @property
    def best(self) -> dict[int, str]:
        """The agent with the lowest ALE at each duration."""
        return {row["duration"]: row["agent"] for row in self._data["best"]}

    def _answer(self) -> list[str]:
        return words.answer(View(self._data))

    def _grids(self) -> list[Grid]:
        view = View(self._data)
        return words.grids(view) + accuracy.grids(view)

    def _pictures(self) -> dict[str, Picture]:
        view = View(self._data)
        usual = figures.pictures(view, self._frames)
        return usual | accuracy.pictures(view) | episodes.pictures(view, self._frames)
