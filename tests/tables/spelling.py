"""One small table, and ways to write it."""

import csv
import io

import numpy as np
import polars as pl
from support import drifting_frame, weekly

FRAME = drifting_frame(weeks=5, rows=14).select(
    "when",
    price=(200 * pl.col("a")).round(2),
    change=pl.col("b").round(3),
    units=(900 * pl.col("c") + 1200).cast(pl.Int64),
    shop=pl.col("shop").replace({"north": "Zürich", "south": "São Paulo"}),
    promo=pl.col("c") > 0,
    y=(1000 * pl.col("y")).round(1),
)
HEADER = FRAME.columns


def cells(number=str, date="%Y-%m-%d %H:%M:%S"):
    """The header and the rows, as text."""
    return [HEADER[:]] + [
        [when.strftime(date), *map(number, numbers), shop, str(promo), number(y)]
        for when, *numbers, shop, promo, y in FRAME.rows()
    ]


def as_csv(rows=None, separator=",", **options):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, **{"lineterminator": "\n", **options})
    writer.writerows(cells() if rows is None else rows)
    return text.getvalue()


def marked(decimal=".", thousands=""):
    return lambda value: f"{value:,}".translate({ord("."): decimal, ord(","): thousands})


def save(folder, content, name="sales.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def values_of(table):
    """Each feature's values, the time and the target, as plain lists with None for a gap."""
    columns = {
        feature.name: [feature.levels[code] for code in feature.values]
        if feature.levels
        else [None if np.isnan(value) else value for value in feature.values.tolist()]
        for feature in table._features
    }
    when = table._clock.astype("datetime64[us]").tolist() if table._dated else None
    return {**columns, "when": when, "y": table._y.tolist()}


def read_clean(source, **options):
    """Checks that the source gives FRAME's own values, and returns its notices."""
    table = weekly(source, **options)
    got = {name.lower(): values for name, values in values_of(table).items()}
    assert got == FRAME.to_dict(as_series=False)
    return table.notices
