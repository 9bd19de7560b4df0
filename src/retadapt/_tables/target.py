"""Reads the column to predict, and settles the task."""

import polars as pl

from retadapt._arrays import Array
from retadapt._errors import InputError, one_of
from retadapt._tables import limits
from retadapt._tables.numbers import ColumnReader


def read_target(reader: ColumnReader, name: str, task: str | None) -> tuple[pl.Series, bool]:
    """The values, and whether they are classes."""
    task = task and one_of("task", task, ["regression", "classification"])
    way_out = "If the values are classes, add --task classification."
    try:
        values = reader.numbers(name, way_out, required=task == "regression")
    except InputError:
        if task != "classification":
            raise
        values = None
    values = reader.text(name) if values is None else values
    if task:
        return values, task == "classification"
    known = values.drop_nulls()
    if values.dtype == pl.String:
        reason, classified = "is text", True
    elif known.head(10_000).n_unique() <= 2 and known.n_unique() == 2:
        reason, classified = "has two values", True
    else:
        reason, classified = "is a number", False
    kind = "classification" if classified else "regression"
    reader.raw.notices.append(f"The target {name!r} {reason}, so the task is {kind}.")
    return values, classified


def encode_target(values: pl.Series, name: str, classified: bool) -> tuple[Array, Array | None]:
    """Numbers and None, or each row's code and the sorted classes."""
    if not classified:
        return values.to_numpy(), None
    distinct = values.unique().sort()
    limits.check("classes", len(distinct), limits.CLASSES, "For a quantity, use --task regression.")
    if len(distinct) < 2:
        raise InputError(f"The target {name!r} has only one class, so there is nothing to learn.")
    codes = distinct.search_sorted(values).cast(pl.Int64).to_numpy()
    whole = distinct.dtype.is_float() and ((distinct % 1 == 0) & (distinct.abs() < 2**63)).all()
    return codes, (distinct.cast(pl.Int64) if whole else distinct).to_numpy()
