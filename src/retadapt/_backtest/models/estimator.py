"""Any scikit-learn estimator or pipeline, fitted afresh for each memory and period."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from polars.exceptions import ColumnNotFoundError
from scipy.special import expit, softmax
from sklearn.base import clone

from retadapt._agents.memories import memory_name
from retadapt._arrays import Array, Purpose
from retadapt._backtest.history import Fit, History, Rows, as_indices
from retadapt._backtest.models import inputs
from retadapt._backtest.models.inputs import Encoding
from retadapt._errors import InputError, listing
from retadapt._learners.seeding import global_seed
from retadapt._tables.columns import Columns
from retadapt._tables.reading import is_pandas
from retadapt._tables.table import Table


@dataclass(frozen=True)
class EstimatorPredictor:
    """Without an `estimator`, the memory held one class, whose code is `only`."""

    estimator: Any
    encoding: Encoding | None
    classes: Array | None
    only: int = 0

    def predict(self, columns: Columns, rows: Rows | None = None) -> Array:
        rows = slice(0, columns.size) if rows is None else rows
        x = self.encoding.apply(columns, rows) if self.encoding else columns.own(rows)
        if self.classes is None:
            return np.asarray(self.estimator.predict(x), dtype=float).reshape(
                len(as_indices(rows)), 1
            )
        shares = np.zeros((len(as_indices(rows)), len(self.classes)))
        if self.estimator is None:
            shares[:, self.only] = 1
        elif hasattr(self.estimator, "predict_proba"):
            shares[:, self._codes(self.estimator.classes_)] = self.estimator.predict_proba(x)
        elif hasattr(self.estimator, "decision_function"):
            scores = self.estimator.decision_function(x)
            ranked = (
                softmax(scores, axis=1) if scores.ndim > 1 else expit(np.outer(scores, [-1, 1]))
            )
            shares[:, self._codes(self.estimator.classes_)] = ranked
        else:
            shares[np.arange(len(shares)), self._codes(self.estimator.predict(x))] = 1
        return shares[:, 1:] if len(self.classes) == 2 else shares

    def _codes(self, labels: Any) -> Array:
        assert self.classes is not None
        return np.searchsorted(self.classes, np.asarray(labels))


class EstimatorModel:
    fits_per_cell = 1
    releases_gil = False

    def __init__(
        self, estimator: Any, table: Table, history: History, first_fit: int, built_in: bool
    ) -> None:
        self._estimator = _seeded(estimator)
        self._y, self._classes, self._history = table._y, table._classes, history
        self._names = [str(table._moment(moment)) for moment in history.moments]
        self._columns = table._columns(inputs.columns_named_by(estimator))
        self._weight_argument = inputs.weight_argument(estimator)
        self._encode = built_in or self._needs_encoding(table, first_fit)
        if self._encode:
            table._design()  # Refuses a table that is too wide.
        self.notices: list[str] = []
        if self._encode and not built_in:
            self.notices.append(
                "The model does not take these columns as they are, so categories become 0/1 "
                "columns and, if it needs that, gaps take the mean of the past."
            )

    @property
    def takes_weights(self) -> bool:
        return self._weight_argument is not None

    def prepare(self) -> None:
        pass

    def fit(self, memory: Any, fits: Sequence[Fit]) -> list[Array]:
        predictions = []
        for fit in fits:
            try:
                predicted = self._train(memory, fit.at).predict(
                    self._columns, self._history.served_rows(fit)
                )
                if not np.isfinite(predicted).all():
                    raise ValueError("its predictions are not all finite")
            except (InputError, MemoryError):
                raise
            except Exception as error:
                raise InputError(
                    f"The model failed in the period from {self._names[fit.serves.start]} with the "
                    f"memory {memory_name(memory)}. {type(error).__name__}: {error}"
                ) from error
            predictions.append(predicted)
        return predictions

    def predict(self, fitted: Sequence[Array], fit: Fit) -> Array:
        return np.stack(fitted)

    def deploy(self, memory: Any, at: int) -> EstimatorPredictor:
        return self._train(memory, at)

    def _train(self, memory: Any, at: int) -> EstimatorPredictor:
        rows, weights = self._history.training_set(self._history.chunk_weights(memory, at))
        arguments = {}
        if self._weight_argument and np.any(weights != 1):
            arguments[self._weight_argument] = weights
        elif np.ptp(weights) > 0:
            rows = as_indices(rows)[inputs.resample(weights)]
        with global_seed(0, Purpose.SAMPLES):  # For randomness that no random_state reaches.
            return self._fit_rows(rows, self._history.usable_rows(at), self._encode, arguments)

    def _fit_rows(
        self, rows: Rows, usable: Rows, encode: bool, arguments: dict[str, Array]
    ) -> EstimatorPredictor:
        encoding = (
            Encoding.learn(self._columns, usable, not inputs.takes_gaps(self._estimator))
            if encode
            else None
        )
        y = self._y[rows]
        if self._classes is not None and y.min() == y.max():
            return EstimatorPredictor(None, encoding, self._classes, int(y[0]))
        x = encoding.apply(self._columns, rows) if encoding else self._columns.own(rows)
        estimator = clone(self._estimator, safe=False)
        try:
            estimator.fit(x, y.copy() if self._classes is None else self._classes[y], **arguments)
        except (KeyError, ColumnNotFoundError) as error:
            complaint = str(error).partition("\n")[0]  # Polars goes on to print its query.
            raise InputError(
                f"The model may want a column that it is not given ({type(error).__name__}: "
                f"{complaint}). It gets {listing(self._columns.layout.own_names)}. "
                "To give it another, such as the time, list them all in features."
            ) from error
        return EstimatorPredictor(estimator, encoding, self._classes)

    def _needs_encoding(self, table: Table, at: int) -> bool:
        """Whether it takes text is found by trying, on rows that the first fit may use anyway."""
        coded = any(feature.levels is not None for feature in self._columns.features)
        if not inputs.is_pipeline(self._estimator):
            gaps = any(
                f.levels is None and np.isnan(f.values).any() for f in self._columns.features
            )
            # LightGBM aborts the whole process on Polars' text, so it cannot be tried.
            fragile = (
                coded
                and type(self._estimator).__module__.startswith("lightgbm")
                and not is_pandas(self._columns.own(slice(0, 1)))
            )
            if table._recoded or fragile or (gaps and not inputs.takes_gaps(self._estimator)):
                return True
        return coded and not self._can_fit(at, encode=False) and self._can_fit(at, encode=True)

    def _can_fit(self, at: int, encode: bool) -> bool:
        usable = as_indices(self._history.usable_rows(at))
        rows = usable[:: max(1, len(usable) // 500)]
        encoding = Encoding.learn(self._columns, rows, fill=True)
        # Made-up classes, since the first rows may hold only one.
        y = self._y[rows] if self._classes is None else self._classes[np.arange(len(rows)) % 2]
        try:
            with warnings.catch_warnings(action="ignore"):
                x = encoding.apply(self._columns, rows) if encode else self._columns.own(rows)
                clone(self._estimator, safe=False).fit(x, y)
        except Exception:
            return False
        return True


def _seeded(estimator: Any) -> Any:
    """A copy with every unset `random_state` fixed, so that a run can be repeated."""
    copy = clone(estimator, safe=False)
    if hasattr(copy, "get_params"):
        unset = [
            name
            for name, value in copy.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        copy.set_params(**dict.fromkeys(unset, 0))
    return copy
