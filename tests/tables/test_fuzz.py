"""Whatever the input, it is read or refused with an InputError."""

from contextlib import suppress

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing.parametric import series
from support import drifting_frame, weekly

import retadapt as ra
from retadapt._tables.periods import Span
from tests.tables.formats import FORMATS
from tests.tables.spelling import as_csv, cells, save

many = settings(max_examples=3 * settings().max_examples)

CELLS = ["", " ", "1", "-2.5", "1,5", "1.234", "1e999", "9" * 30, "NA", "nan", "inf", "a", "y", "t"]
CELLS += ["true", "(1)", "5%", "$", "Total", "# a", '"', '""', "\x00", "\n", "é", "٣", "^a$", "*"]
CELLS += ["2024-01-15", "01/02/03", "31.12.9999", "0001-01-01", "2024", "12:30", "20240115", "13"]
CELLS += ["2024-W53", "2024-01-15T10:00+99:99", "1705312800", "45306", "Feb-30", "2024-02-30"]
cell = st.sampled_from(CELLS) | st.text(max_size=4)
OPTIONS = {
    "time": ["t", "t,x", "t,x,z", "x"],
    "period": ["1s", "1w", "1mo", "1000y", "2rows", "999999999rows"],
    "task": ["regression", "classification"],
    "categorical": ["x"],
    "features": ["t,x", ","],
    "calendar": ["hour,month"],
    "weight": ["x", "z"],
    "group": ["z", "t"],
    "label_time": ["z"],
    "missing": ["1", "nan", ""],
    "date_format": ["dmy", "ymd", "%Y", "%", "%d%d", ""],
}
SPELLINGS = {
    "separator": [",", " ", "tab", "\x00", "", "é", "\\"],
    "decimal": [",", "."],
    "encoding": ["utf-16", "ascii", "hex", "utf-7", "unicode_escape", "punycode"],
    "sheet": ["1", 0],
}


def some_of(options, most):
    pairs = [(name, value) for name, values in options.items() for value in values]
    return st.lists(st.sampled_from(pairs), max_size=most).map(dict)


def read_or_refuse(source, **options):
    with suppress(ra.InputError):
        table = ra.Table(source, target="y", **options)
        assert table._periods.sizes.sum() == table.rows > 0
        assert table._moment(table._periods.starts[0]) is not None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@many
@given(
    st.lists(st.lists(cell, min_size=1, max_size=3), min_size=3, max_size=4),
    st.integers(0, 7),
    st.sampled_from(",;\t "),
    some_of(OPTIONS, 4),
    some_of(SPELLINGS, 1) | st.just({}),
)
def test_odd_cells(folder, columns, size, separator, options, spelling):
    rows = [[str(n), *(column[n % len(column)] for column in columns)] for n in range(size)]
    text = "\n".join(separator.join(row) for row in [["y", "t", "x", "z"], *rows])
    read_or_refuse(save(folder, text), **options, **spelling)


@many
@given(
    st.sampled_from(["", "y\n", "x,y\n1,2\n", "x;y\n1;2\n", '{"y": 1}\n{"y": 2, "x": ']),
    st.lists(cell | st.sampled_from([*",;\t\n\n{}[]:", '{"y":', "sep=", "\n3,4", '"\\ud800"}'])),
    st.just({}) | some_of(SPELLINGS, 1),
)
def test_odd_text(folder, start, pieces, spelling):
    read_or_refuse(save(folder, start + "".join(pieces)), **spelling)


@many
@given(
    st.sampled_from([as_csv(cells()[:6]).encode(), *FORMATS.values()]).map(bytearray),
    st.randoms(use_true_random=True),
    st.integers(1, 4),
)
def test_damaged_files(folder, content, random, changes):
    for _ in range(changes):
        at = random.randrange(len(content))
        content[at : at + random.choice([0, 1, 1, 1, 50])] = random.randbytes(1)
    read_or_refuse(save(folder, bytes(content)), time="when")


@many
@given(series(min_size=3, max_size=3), st.sampled_from("txyz"), some_of(OPTIONS, 3))
def test_columns_of_any_type(column, name, options):
    frame = pl.DataFrame({"t": ["2024-01-15"] * 3, "x": [1, 2, 3], "z": [1] * 3, "y": [1, 2, 4]})
    read_or_refuse(frame.with_columns(column.alias(name)), **options)


numbers = st.sampled_from(["", "0", "1", "-1", "0.5", "1e-320", "1e99", "nan", "inf", "9" * 9, "٣"])
units = st.sampled_from(["", "s", "min", "h", "d", "w", "mo", "q", "y", "rows", " weeks", "m"])
spans = st.builds(str.__add__, numbers | st.integers(0, 2000).map(str), units) | st.text(max_size=5)
TABLE = weekly(drifting_frame(weeks=4, rows=12))


@many
@given(spans)
def test_periods(text):
    with suppress(ra.InputError):
        span = Span.parse(text)
        assert Span.parse(str(span)) == span
    read_or_refuse(drifting_frame(weeks=2, rows=5), time="when", period=text)


@many
@given(
    st.sampled_from(["window", "decay", " Window", "Decay ", "jtl", "predictive", ""]),
    st.tuples(numbers | spans) | st.lists(spans, max_size=2),
    st.just("") | st.sampled_from(["+reset", "+shrink", "+", "+x+y"]),
)
def test_agent_names(family, arguments, start):
    with suppress(ra.InputError):
        agent = ra.Agent(":".join([family, *arguments]) + start)
        assert ra.Agent(agent.name).memory == agent.memory
        ra.backtest(TABLE, agents=[agent], jobs=1).summary()
