"""Generated tables to measure on."""

import numpy as np
import polars as pl


def drifting_table(periods: int, rows: int, features: int, classes: bool = False) -> pl.DataFrame:
    """Gaussian features whose effects on `y` take a random walk from period to period."""
    rng = np.random.default_rng(0)
    effects = rng.normal(size=features) + 0.05 * rng.normal(size=(periods, features)).cumsum(axis=0)
    y, columns = rng.normal(size=(periods, rows)), {}
    for index in range(features):
        x = rng.normal(size=(periods, rows))
        y += x * effects[:, [index]] * (2 / np.sqrt(features))
        columns[f"x{index}"] = x.ravel()
    return pl.DataFrame({**columns, "y": (y > 0).ravel().astype(int) if classes else y.ravel()})
