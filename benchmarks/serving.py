"""One row through a deployed estimator, against the bare model on the same row."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBRegressor

import retadapt as ra
from benchmarks.measure import Finding, seconds

ROWS, NUMBERS, CALLS = 2000, 10, 200
TIMES, EXTRA_MS = 1.5, 0.5


def shops() -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(ROWS, NUMBERS))).add_prefix("x")
    x["shop"] = pd.Categorical.from_codes(rng.integers(20, size=ROWS), [f"s{i}" for i in range(20)])
    return x, (x.x0 + x.shop.cat.codes % 3 + rng.normal(size=ROWS)).to_numpy()


def one_row(name: str, model: BaseEstimator, x: pd.DataFrame, y: np.ndarray) -> Finding:
    ours = ra.AdaptiveRegressor(model, memory="jtl").fit(x, y)
    bare, row = model.fit(x, y), x[-1:]
    calls = (partial(fitted.predict, row) for fitted in (ours, bare))
    ours_ms, bare_ms = (1000 * taken for taken in seconds(*calls, repeats=CALLS))
    return Finding(
        f"one row through {name}",
        f"against {bare_ms:.2f} ms for the bare model",
        ours_ms,
        "ms",
        at_most=round(TIMES * bare_ms + EXTRA_MS, 2),
    )


def measure() -> Iterator[Finding]:
    x, y = shops()
    encoder = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    yield one_row("LightGBM", LGBMRegressor(n_jobs=1, verbose=-1), x, y)
    yield one_row("XGBoost", XGBRegressor(n_jobs=1, enable_categorical=True), x, y)
    yield one_row("CatBoost", CatBoostRegressor(100, cat_features=["shop"], **quiet), x, y)
    yield one_row("a pipeline", make_pipeline(encoder, Ridge()), x, y)
    yield one_row("Ridge", Ridge(), x.drop(columns="shop"), y)
