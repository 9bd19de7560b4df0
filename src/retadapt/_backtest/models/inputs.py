"""What a scikit-learn estimator is given: the table's own columns if it can take them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from retadapt._arrays import Array
from retadapt._backtest.history import Rows, as_indices
from retadapt._tables.columns import Columns


@dataclass(frozen=True)
class Encoding:
    """Numbers as they are, and 0/1 columns for the levels known at the fit.

    For each feature it holds those levels' codes, or the value that fills a gap.
    """

    known: tuple[Any, ...]

    @classmethod
    def learn(cls, columns: Columns, usable: Rows, fill: bool) -> "Encoding":
        known: list[Any] = []
        for feature in columns.features:
            values = feature.values[usable]
            if feature.levels is not None:
                known.append(np.unique(values))
            else:
                present = values[~np.isnan(values)]
                known.append(
                    np.nan if not fill and len(present) else present.sum() / max(len(present), 1)
                )
        return cls(tuple(known))

    def apply(self, columns: Columns, rows: Rows) -> Array:
        parts = [
            np.nan_to_num(feature.values[rows], nan=known)
            if feature.levels is None
            else feature.values[rows, None] == known
            for feature, known in zip(columns.features, self.known, strict=True)
        ]
        return np.column_stack(parts or [np.zeros(len(as_indices(rows)))]).astype(float, copy=False)


def _parts(estimator: Any) -> list[Any]:
    return [
        estimator,
        *(estimator.get_params().values() if hasattr(estimator, "get_params") else ()),
    ]


def is_pipeline(estimator: Any) -> bool:
    return any(isinstance(part, (Pipeline, ColumnTransformer)) for part in _parts(estimator))


def columns_named_by(estimator: Any) -> Iterator[str]:
    for part in _parts(estimator):
        for _, _, names in part.transformers if isinstance(part, ColumnTransformer) else ():
            yield from (name for name in np.atleast_1d(names).tolist() if isinstance(name, str))


def takes_gaps(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and bool(get_tags(estimator).input_tags.allow_nan)


def weight_argument(estimator: Any) -> str | None:
    """The argument of `fit` that reaches the final estimator's `sample_weight`, if it has one."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = weight_argument(last)
        return (
            inner
            if inner is None or get_config()["enable_metadata_routing"]
            else f"{name}__{inner}"
        )
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    # Searches and target transformers hand their further arguments on.
    wrapped = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    if wrapped is not None and any(
        has_fit_parameter(estimator, name) for name in ("params", "fit_params")
    ):
        return weight_argument(wrapped)
    return None


def resample(weights: Array) -> Array:
    """Positions drawn in proportion to the weights, as many as the weights are worth (Kish)."""
    shares = weights / weights.sum()
    size = max(1, round(1 / (shares @ shares)))
    points = (np.arange(size) + np.random.default_rng(0).random(size)) / size
    return np.minimum(np.searchsorted(np.cumsum(shares), points), len(weights) - 1)
