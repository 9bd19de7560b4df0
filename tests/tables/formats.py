"""The small table in each format."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import xlsxwriter

from tests.tables.spelling import FRAME, HEADER, as_csv, cells

CLEAN = as_csv().encode()
RECORDS = [{**row, "when": str(row["when"])} for row in FRAME.to_dicts()]
ROWS = [HEADER, *FRAME.rows()]


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def parquet(frame=FRAME):
    frame.write_parquet(content := io.BytesIO())
    return content.getvalue()


def workbook(sheets, corner=(0, 0)):
    options = {"default_date_format": "yyyy-mm-dd hh:mm"}
    with xlsxwriter.Workbook(content := io.BytesIO(), options) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for index, row in enumerate(rows):
                sheet.write_row(corner[0] + index, corner[1], row)
    return content.getvalue()


FORMATS = {
    "gzip": gzip.compress(CLEAN),
    "bzip2": bz2.compress(CLEAN),
    "xz": lzma.compress(CLEAN),
    "zip": zipped({"a/sales.csv": CLEAN, "__MACOSX/._sales.csv": "", "README.txt": "Sales"}),
    "parquet": parquet(),
    "parquet in gzip": gzip.compress(parquet()),
    "json lines": "\r\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
    "json lines in utf-16": "\n".join(map(json.dumps, RECORDS)).encode("utf-16"),
    "json": json.dumps(RECORDS, indent=2).encode(),
    "json under a key": json.dumps({"count": 70, "data": RECORDS}).encode(),
    "json columns": json.dumps({key: [row[key] for row in RECORDS] for key in HEADER}).encode(),
    "workbook": workbook({"Sales": ROWS}),
    "workbook of text": workbook({"Sales": cells()}),
    "workbook in zip": zipped({"sales.xlsx": workbook({"Sales": ROWS})}),
    "workbook for people": workbook(
        {
            "About": [["Author", "Finance"], ["Version", 2]],
            "Sales": [["Sales"], [], *ROWS[:9], [], HEADER, *ROWS[9:], ["Total", 1, 2]],
        },
        corner=(2, 1),
    ),
}
