"""Any table, written in any dialect, reads back as its values."""

import csv
import gzip
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import weekly

from tests.tables.spelling import as_csv, marked, save, values_of

DATES = [
    "%Y-%m-%d %H:%M",
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%Y %I:%M %p",
    "%d.%m.%Y %H:%M",
    "%d %b %Y %H:%M",
]
MARKS = [(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", " "), (",", "\u00a0")]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]

moments = st.datetimes(datetime(1950, 1, 1), datetime(2050, 1, 1)).map(
    lambda moment: moment.replace(second=0, microsecond=0)
)
amounts = st.integers(-(10**10), 10**10).map(lambda thousandths: thousandths / 1000)
words = st.text('ab é€,;|\t"\n#1', max_size=8).map(lambda middle: f"k{middle}z")
rows = st.tuples(moments, st.none() | amounts, st.integers(-(10**7), 10**7), words, amounts)
# A day past 12 and a short fraction leave the file with only one reading.
ANCHOR = (datetime(2024, 1, 31), 0.5, 1, "kz", 0.25)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dialects")


@pytest.mark.slow
@given(data=st.data(), table=st.lists(rows, min_size=2, max_size=15))
def test_values_survive_any_dialect(folder, data, table):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    table = sorted([*table, ANCHOR], key=lambda row: row[0])
    number, date, gap = marked(*pick(*MARKS)), pick(*DATES), pick("", "NA", "-", "#N/A")
    header = ["when", "x", "n", "word", "y"]
    grid = [
        [when.strftime(date), gap if x is None else number(x), number(n), word, number(y)]
        for when, x, n, word, y in table
    ]
    for extra in data.draw(st.lists(st.sampled_from([[""] * 5, header]), max_size=3)):
        grid.insert(data.draw(st.integers(0, len(grid))), extra)
    order, padding = data.draw(st.permutations(range(5))), pick("", " ")
    before, after = [""] * pick(0, 1), [""] * pick(0, 2)
    grid = [[*before, *(padding + row[i] for i in order), *after] for row in [header, *grid]]
    separator, line_end = pick(",", ";", "\t", "|"), pick("\n", "\r\n")
    titles = pick([], [["Sales; north, south"], []], [["Exported", "2024-03-01"]])
    quoting = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    text = as_csv(titles + grid, separator, lineterminator=line_end, quoting=quoting)
    content = (pick("", f"sep={separator}{line_end}") + text).encode(pick(*ENCODINGS))
    got = weekly(save(folder, pick(bytes, gzip.compress)(content)), task="regression")
    assert values_of(got) == dict(zip(header, map(list, zip(*table, strict=True)), strict=True))


@given(
    st.lists(st.floats(-1e99, 1e99), min_size=1, max_size=20),
    st.sampled_from([".", ","]),
    st.sampled_from(["{!r}", "{:.17e}", "{:.17G}"]),
)
def test_floats_lose_no_bit(folder, numbers, mark, spelling):
    grid = [["x", "y"], *([1, spelling.format(y).replace(".", mark)] for y in [*numbers, 0.5])]
    path = save(folder, as_csv(grid, ";"))
    table = weekly(path, time=None, period="5rows", task="regression")
    assert values_of(table)["y"] == [*numbers, 0.5]
