"""How large a table may be. Each limit is checked before the memory for it is asked for."""

from retadapt._errors import InputError

ROWS = 100_000_000
COLUMNS = 20_000
ENCODED_COLUMNS = 5_000
CLASSES = 200
PERIODS = 20_000
UNPACKED_BYTES = 32 * 2**30
# Real tables pack about tenfold, so a far higher ratio is known long before the size limit.
PACKING_RATIO = 500
LINE_BYTES = 16 * 2**20
WORKBOOK_BYTES = 2 * 2**30
MOMENT_BYTES = 8 * 2**30


def check(what: str, size: float, limit: int, way_out: str) -> None:
    if size > limit:
        raise InputError(f"Too many {what}: {size:,.0f}, and the limit is {limit:,}. {way_out}")
