"""How large a table may be. Each limit is checked before the memory for it is asked for."""

from retadapt._errors import InputError

ROWS = 100_000_000
COLUMNS = 20_000
CELLS = 2_000_000_000
ENCODED_COLUMNS = 5_000
CLASSES = 200
PERIODS = 20_000
UNPACKED_BYTES = 32 * 2**30
# Real tables pack about tenfold, so a far higher ratio is known long before the size limit.
PACKING_RATIO = 500
ANY_RATIO_BYTES = 64 * 2**20
LINE_BYTES = 16 * 2**20
WORKBOOK_BYTES = 2 * 2**30
SHEET_CELLS = 100_000_000
MOMENT_BYTES = 8 * 2**30


def check(what: str, size: float, limit: int, way_out: str, so_far: bool = False) -> None:
    """`so_far` says that counting stopped early."""
    if size > limit:
        number = f"{'at least ' if so_far else ''}{size:,.0f}"
        raise InputError(f"Too many {what}: {number}, and the limit is {limit:,}. {way_out}")


def check_shape(rows: int, columns: int = 1, so_far: bool = False) -> None:
    check("rows", rows, ROWS, "Take a sample, or a shorter span of time.", so_far)
    check("columns", columns, COLUMNS, "Save only those that you need.")
    check("cells", rows * columns, CELLS, "Save fewer rows or columns.", so_far)
