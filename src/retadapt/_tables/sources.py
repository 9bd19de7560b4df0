"""Finds the files that a name stands for, and opens them unpacked."""

import bz2
import glob
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from retadapt._errors import InputError, listing
from retadapt._tables import limits

STANDARD_INPUT = "-"
_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".parquet", ".pq", ".jsonl", ".ndjson"}
_TABLE_SUFFIXES |= {".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open}
_UNPACKERS |= {b"BZh%d1AY" % level: bz2.open for level in range(1, 10)}


def find_files(name: str) -> list[str]:
    """The file itself, or a folder's tables or a pattern's matches in natural order."""
    path = Path(name).expanduser()
    if name == STANDARD_INPUT:
        return [name]
    if path.is_dir():
        files = [
            file
            for file in path.rglob("*")
            if file.is_file()
            and _TABLE_SUFFIXES & {suffix.lower() for suffix in file.suffixes}
            and not any(part[0] in "._~" for part in file.relative_to(path).parts)
        ]
        if not files:
            raise InputError(f"The folder {name} holds no CSV, Parquet, Excel or JSON Lines file.")
    elif path.exists():
        return [str(path)]
    else:
        files = [Path(m) for m in glob.glob(str(path), recursive=True) if Path(m).is_file()]
        if not files:
            raise InputError(f"There is no file {name}. Check the path.")
    return sorted(map(str, files), key=_natural_order)


def _natural_order(name: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


@contextmanager
def open_unpacked(name: str) -> Iterator[tuple[IO[bytes], int]]:
    """A seekable stream of the file's content, and the most bytes that it may yield."""
    try:
        with ExitStack() as stack:
            file: IO[bytes]
            if name == STANDARD_INPUT:
                file = io.BytesIO(sys.stdin.buffer.read())
            else:
                file = stack.enter_context(open(name, "rb"))
                file = file if file.seekable() else io.BytesIO(file.read())
            size = file.seek(0, io.SEEK_END)
            most = min(limits.UNPACKED_BYTES, max(size * limits.PACKING_RATIO, 2**26))
            yield _unpack(file, name, stack), most
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {name}: {error}. If it is damaged or cut short, fetch it again."
        ) from error


def peek(file: IO[bytes], size: int) -> bytes:
    file.seek(0)
    head = file.read(size)
    file.seek(0)
    return head


def _unpack(file: IO[bytes], name: str, stack: ExitStack) -> IO[bytes]:
    head = peek(file, 8)
    for magic, unpacker in _UNPACKERS.items():
        if head.startswith(magic):
            unpacked: IO[bytes] = stack.enter_context(unpacker(file))
            return unpacked
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        raise InputError(
            f"{name} is packed with Zstandard. Pipe it in: zstdcat FILE | retadapt … -"
        )
    if not head.startswith(b"PK\x03\x04"):
        return file
    archive = stack.enter_context(zipfile.ZipFile(file))
    members = [m for m in archive.infolist() if not (m.is_dir() or "__MACOSX" in m.filename)]
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        size = sum(member.file_size for member in members)
        limits.check("unpacked bytes in a workbook", size, limits.WORKBOOK_BYTES, "Use Parquet.")
        file.seek(0)
        return file
    if len(members) != 1:
        names = listing(member.filename for member in members)
        raise InputError(f"{name} holds {len(members)} files ({names}). Unpack it and name one.")
    try:
        return stack.enter_context(archive.open(members[0]))
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(f"Cannot open {name}: {error}. Unpack it first.") from error
