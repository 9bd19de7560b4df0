"""The result of `diagnose`."""

from retadapt._diagnose import figures, words
from retadapt._results.parts import Grid, Picture
from retadapt._results.result import Result


class DiagnoseResult(Result):
    """How a stream drifts. Frames go by `lag`, `period`, `pair`, `feature` or `agent`."""

    _KIND = "diagnose"
    _ROWS = ("lag", "displacement")

    @property
    def regime(self) -> str | None:
        """`stationary`, `bounded`, `diffusive`, `linear` or `periodic`; None if too few periods."""
        regime: str | None = self._data["regime"]
        return regime

    @property
    def exponent(self) -> float | None:
        """The power of the lag by which mean squared displacement grows; None without drift."""
        exponent: float | None = self._data["exponent"]
        return exponent

    @property
    def cycle(self) -> float | None:
        """After how many periods the drift repeats, if it does."""
        cycle: float | None = self._data["cycle"]
        return cycle

    @property
    def memory(self) -> str:
        """The agent that the theory favours: a first guess, which `backtest` overrules."""
        return str(self._data["memory"])

    def _answer(self) -> list[str]:
        return words.answer(self._data)

    def _grids(self) -> list[Grid]:
        return words.grids(self._data)

    def _pictures(self) -> dict[str, Picture]:
        return figures.pictures(self._data, self._frames)
