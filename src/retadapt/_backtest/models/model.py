"""What the walk-forward loop needs of a model."""

from collections.abc import Sequence
from typing import Any, Protocol

from retadapt._arrays import Array
from retadapt._backtest.history import Fit
from retadapt._tables.columns import Columns


class Predictor(Protocol):
    """A fitted model that holds no training rows."""

    def predict(self, columns: Columns) -> Array:
        """Rows by outputs: a value, the second class's probability, or every class's."""
        ...


class Model(Protocol):
    """A kind of model, bound to a table and its history."""

    fits_per_cell: int
    releases_gil: bool
    notices: list[str]

    def prepare(self) -> None:
        """Work that all cells share."""

    def fit(self, memory: Any, fits: Sequence[Fit]) -> list[Array]:
        """For each fit, a plain array from which `predict` gets the periods that it serves."""
        ...

    def predict(self, fitted: Sequence[Array], fit: Fit) -> Array:
        """Memories by rows by outputs."""
        ...

    def deploy(self, memory: Any, at: int) -> Predictor: ...
