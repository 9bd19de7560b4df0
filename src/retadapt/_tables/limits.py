"""How large a table may be. Each limit is checked before the memory for it is asked for."""

import os
import sys
from pathlib import Path

from retadapt._errors import InputError

ROWS = 100_000_000
COLUMNS = 20_000
CELLS = 2_000_000_000
ENCODED_COLUMNS = 5_000
CLASSES = 200
LEVELS = 1_000_000
PERIODS = 20_000
UNPACKED_BYTES = 32 * 2**30
# Real tables pack about tenfold, so a far higher ratio is known long before the size limit.
PACKING_RATIO = 500
ANY_RATIO_BYTES = 64 * 2**20
LINE_BYTES = 16 * 2**20
WORKBOOK_BYTES = 2 * 2**30
SHEET_CELLS = 100_000_000
MOMENT_BYTES = 8 * 2**30
# So few bytes are not worth asking the system about.
_trifle = 2**26


def check(what: str, size: float, limit: int, way_out: str, so_far: bool = False) -> None:
    """`so_far` says that counting stopped early."""
    if size > limit:
        number = f"{'at least ' if so_far else ''}{size:,.0f}"
        raise InputError(f"Too many {what}: {number}, and the limit is {limit:,}. {way_out}")


def check_shape(rows: int, columns: int = 1, so_far: bool = False) -> None:
    check("rows", rows, ROWS, "Save it as Parquet, or take a sample.", so_far)
    check("columns", columns, COLUMNS, "Save only those that you need.")
    check(
        "cells", rows * columns, CELLS, "Save it as Parquet, or with fewer rows or columns.", so_far
    )


def check_fits_in_memory(size: float, what: str, way_out: str) -> None:
    """Refuses `what`, which starts the message, if `size` more bytes are not to be had."""
    if size > _trifle and size > (free := free_memory()):
        raise InputError(
            f"{what} needs about {size / 1e9:,.1f} GB more memory, and {free / 1e9:,.1f} GB is "
            f"free. {way_out}"
        )


def check_can_hold(size: float, name: str) -> None:
    """For a table that is read whole, as Polars ends the process when memory runs out."""
    check_fits_in_memory(
        size,
        f"Reading {name}",
        "Parquet files and Polars LazyFrames are read period by period, so save the table as "
        "Parquet, as with polars.scan_csv(old).sink_parquet(new), or take a sample.",
    )


def free_memory() -> float:
    """The least that the machine, the container and the process's own limits leave."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    machine, process = _figures("/proc/meminfo"), _figures("/proc/self/status")
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1024
    rooms = [1024 * (machine.get("MemAvailable:", whole) + machine.get("SwapFree:", 0))]
    for kind, used in [(resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")]:
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            rooms.append(limit - 1024 * process.get(used, 0))
    group = Path(_text("/proc/self/cgroup").partition("0::/")[2].strip())
    folders = [f"/sys/fs/cgroup/{folder}" for folder in (group, *group.parents)]
    places = [(folder, "max", "anon") for folder in folders]
    for folder, name, used in [*places, ("/sys/fs/cgroup/memory", "limit_in_bytes", "total_rss")]:
        if (most := _text(f"{folder}/memory.{name}").strip()).isdigit():
            rooms.append(int(most) - _figures(f"{folder}/memory.stat").get(used, 0))
    return max(min(rooms), 0)


def _text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _figures(path: str) -> dict[str, int]:
    lines = [line.split() for line in _text(path).splitlines()]
    return {words[0]: int(words[1]) for words in lines if len(words) > 1 and words[1].isdigit()}
