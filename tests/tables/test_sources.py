import json
import os
import threading

import pandas as pd
import polars as pl
import pytest
from support import WEEKLY, cli, cli_json, refusal, weekly

import retadapt as ra
from tests.tables.formats import CLEAN, FORMATS, ROWS, parquet, workbook
from tests.tables.spelling import FRAME, HEADER, as_csv, cells, read_clean, save, values_of


@pytest.mark.parametrize("content", FORMATS.values(), ids=FORMATS)
def test_formats_are_known_by_content(tmp_path, content):
    read_clean(save(tmp_path, content, "sales.dat"))


@pytest.mark.parametrize(
    "frame", [FRAME, FRAME.lazy(), FRAME.to_dict(), pd.DataFrame(FRAME.to_dict(as_series=False))]
)
def test_frames(frame):
    read_clean(frame)


@pytest.mark.parametrize("content", [CLEAN, FORMATS["gzip"], FORMATS["parquet"]], ids=range(3))
def test_standard_input(tmp_path, content):
    run = [*WEEKLY, "--agents", "jtl,window:1", "--jobs", 1]
    piped = json.loads(cli("backtest", "-", *run, "--json", stdin=content).stdout)
    assert piped["results"] == cli_json("backtest", save(tmp_path, CLEAN), *run)["results"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no named pipes in folders")
def test_a_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CLEAN], daemon=True).start()
    read_clean(pipe)


def test_a_folder_or_pattern_joins_files_in_natural_order_and_adds_up_counts(tmp_path):
    rows = cells()
    save(tmp_path, as_csv([*rows[:9], [], *rows[9:21]]), "part2.csv")
    shouted = [[name.upper() for name in HEADER], [], *rows[21:41]]
    save(tmp_path, as_csv([row[::-1] for row in shouted], ";"), "part10.csv")
    save(tmp_path, parquet(FRAME[40:60]), "part11.parquet")
    save(tmp_path, workbook({"Sales": [HEADER, *ROWS[61:]]}), "part12.xlsx")
    for name in ["README.txt", "~$part12.xlsx", ".hidden.csv", "_SUCCESS"]:
        save(tmp_path, "Not a table", name)
    for source in (tmp_path, tmp_path / "*part*"):
        notices = read_clean(source)
        assert "Joined 4 files in the order of their names." in notices
        assert "Skipped 2 empty rows." in notices
    assert values_of(ra.Table(tmp_path, target="y"))["y"] == FRAME["y"].to_list()


def test_a_partitioned_folder_keeps_the_column_in_its_paths(tmp_path):
    for (shop,), part in FRAME.group_by("shop"):
        save(tmp_path, parquet(part.drop("shop")), f"shop={shop.replace(' ', '%20')}/0.parquet")
    read_clean(tmp_path)


def test_a_fault_in_one_of_several_files_names_it(tmp_path):
    save(tmp_path, "x,y\n1,2\n3,4\n5,6\n", "a/sales.csv")
    save(tmp_path, "x,y\n1,2\nlots,4\n", "b/sales.csv")
    assert f"line 3 of b{os.sep}sales.csv has 'lots'" in refusal("backtest", tmp_path, "--target=y")
    save(tmp_path, "z,y\n1,2\n", "b/sales.csv")
    assert "differ in the columns 'x', 'z'" in refusal("backtest", tmp_path, "--target=y")


def test_sheets_are_picked_by_name_or_number(tmp_path):
    path = save(tmp_path, workbook({"Draft": ROWS[:9], "Final Sales": ROWS}), "sales.xlsx")
    assert "'Draft', 'Final Sales'. Pick one with --sheet" in refusal("backtest", path, *WEEKLY)
    assert "Did you mean 'Draft'" in refusal("backtest", path, *WEEKLY, "--sheet", "Drafft")
    for sheet in ("final sales", "2", 2):
        read_clean(path, sheet=sheet)


def test_a_workbook_keeps_every_digit_and_names_the_sheets_own_row(tmp_path):
    rows = [["x", "y"], [1.25e-12, 1], ["-", 2], [1 / 3, 3], [4, 4], ["lots", 5]]
    path = save(tmp_path, workbook({"Sales": rows}, corner=(4, 0)), "sales.xlsx")
    with pytest.raises(ra.InputError, match="line 10 has 'lots'"):
        ra.Table(path, target="y")
    got = values_of(ra.Table(path, target="y", missing="lots"))["x"]
    assert got == [1.25e-12, None, 1 / 3, 4, None]


def test_a_workbook_with_date_and_time_cells(tmp_path):
    rows = [[when.date(), when.time(), *rest] for when, *rest in FRAME.rows()]
    path = save(tmp_path, workbook({"Sales": [["d", "t", *HEADER[1:]], *rows]}), "sales.xlsx")
    read_clean(path, time="d,t")


def test_json_may_nest_and_hold_nan(tmp_path):
    records = [{"x": {"a": 1}, "y": 1}, {"x": {"a": float("nan")}, "y": 2.5}, {"y": 3}]
    table = ra.Table(save(tmp_path, "\n".join(map(json.dumps, records))), target="y")
    assert values_of(table) == {"x.a": [1, None, None], "when": None, "y": [1, 2.5, 3]}


@pytest.mark.parametrize("name", ["gzip", "xz", "zip", "parquet", "json", "json lines", "workbook"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    with pytest.raises(ra.InputError, match=r"sales\.csv"):
        weekly(save(tmp_path, FORMATS[name][:-40]))


def test_a_parquet_column_of_lists_can_be_dropped(tmp_path):
    path = save(tmp_path, parquet(FRAME.with_columns(tags=pl.concat_list("shop"))))
    assert "Leave it out with --drop" in refusal("backtest", path, *WEEKLY)
    read_clean(path, drop="tags")
