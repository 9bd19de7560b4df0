"""Turns what Python users hold, from pandas frames to arrays, into Polars frames."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from retadapt._errors import InputError, listing


def is_pandas(source: Any) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def to_polars(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, np.ndarray) and source.ndim == 2 and source.dtype.kind in "biuf":
        return pl.DataFrame(
            {f"x{index}": column for index, column in enumerate(source.T.astype(float))}
        )
    if is_pandas(source):
        names = [str(name) for name in source.columns]
        if len(set(names)) < len(names):
            repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
            raise InputError(f"The frame has two columns named {listing(repeated)}. Rename one.")
        columns = {name: _from_pandas(source.iloc[:, i]) for i, name in enumerate(names)}
        for level in source.index.names:
            if level is not None and str(level) not in columns:
                values = _from_pandas(source.index.get_level_values(level).to_series())
                if values.dtype.is_temporal():
                    columns[str(level)] = values
        return pl.DataFrame(columns)
    if isinstance(source, Mapping):
        try:
            return pl.DataFrame(
                {str(name): values for name, values in source.items()}, strict=False
            )
        except (pl.exceptions.PolarsError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"The columns do not make a table: {error}") from error
    raise InputError(
        f"A table is a path, a Polars or pandas frame or a dict, not {type(source).__name__}."
    )


def _from_pandas(column: Any) -> pl.Series:
    """By way of NumPy, because Polars' own conversion needs PyArrow for text."""
    if column.dtype.kind == "M":
        if (zone := getattr(column.dtype, "tz", None)) is None:
            return pl.Series(column.to_numpy().astype("datetime64[us]"))
        utc = pl.Series(column.dt.tz_convert(None).to_numpy().astype("datetime64[us]"))
        try:
            return utc.dt.replace_time_zone("UTC").dt.convert_time_zone(str(zone))
        except pl.exceptions.PolarsError:
            return pl.Series(
                column.dt.strftime("%Y-%m-%d %H:%M:%S.%f%z")
                .to_numpy(object, na_value=None)
                .tolist()
            )
    if column.dtype.kind == "m":
        return pl.Series(column.dt.total_seconds().to_numpy())
    if column.dtype.kind in "biuf":
        if isinstance(column.dtype, np.dtype):
            return pl.Series(column.to_numpy())
        if column.dtype.kind == "f":
            return pl.Series(column.to_numpy(np.float64, na_value=np.nan))
    values = column.astype(object).where(column.notna(), None).tolist()
    if column.dtype.kind in "biu":
        return pl.Series(values)
    text = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    return text.cast(pl.Categorical) if column.dtype.name == "category" else text
