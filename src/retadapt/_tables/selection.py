"""Settles which columns are numbers, which are categories, and which are of no use."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from retadapt._arrays import Array
from retadapt._errors import listing
from retadapt._tables.features import Feature, categories
from retadapt._tables.numbers import ColumnReader
from retadapt._text import count

_WAY_OUT = "If the column holds codes, name it in --categorical; or leave it out with --drop."


@dataclass
class Selection:
    features: list[Feature] = field(default_factory=list)
    # Built-in models never see these, but a user's pipeline may ask for them.
    left_out: list[Feature] = field(default_factory=list)
    codes_from_numbers: bool = False
    numbers_from_text: bool = False


def in_order(values: pl.Series, order: Array | None) -> pl.Series:
    return values if order is None else values.gather(order)


def select_features(
    reader: ColumnReader, names: Iterable[str], categorical: Collection[str], order: Array | None
) -> Selection:
    found, schema, notices, empty = Selection(), reader.raw.frame.schema, reader.raw.notices, []
    for name in names:
        coded = name in categorical
        numbers = None if coded else reader.truths(name)
        if numbers is None and not coded:
            numbers = reader.numbers(name, _WAY_OUT)
        column = in_order(reader.text(name) if numbers is None else numbers, order)
        found.codes_from_numbers |= coded and schema[name].is_numeric()
        found.numbers_from_text |= numbers is not None and schema[name] == pl.String
        if column.null_count() == len(column):
            empty.append(name)
            found.left_out.append(Feature(name, np.full(len(column), np.nan)))
        elif numbers is not None:
            found.features.append(Feature(name, column.to_numpy()))
        elif not coded and _is_identifier(column):
            found.left_out.append(categories(name, column))
            notices.append(
                f"Left out {name!r}: {column.n_unique():,} different values in "
                f"{count(len(column), 'row')}. To keep it, "
                "name it in --categorical or in a pipeline's ColumnTransformer."
            )
        else:
            found.features.append(categories(name, column))
    if empty:
        notices.append(f"Left out {count(len(empty), 'empty column')}: {listing(empty)}.")
    return found


def _is_identifier(text: pl.Series) -> bool:
    distinct, known = text.n_unique(), text.drop_nulls()
    dates = known.head(100).str.contains(r"^\d+[-/.]\d+[-/.]\d+").all()
    return distinct > 20 and (distinct > 0.5 * len(known) or dates)
