"""Turns a text file of any usual encoding into UTF-8 blocks of whole records."""

import codecs
import io
from collections.abc import Iterator
from typing import IO

from retadapt._errors import InputError
from retadapt._tables import limits
from retadapt._tables.sources import peek

_BLOCK = 2**24
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def likely_encodings(file: IO[bytes], given: str | None) -> list[str]:
    """Encodings to try in turn. Latin-1 takes the five bytes that Windows-1252 leaves out."""
    if given:
        try:
            "".encode(given)
        except (LookupError, ValueError):
            raise InputError(f"Unknown encoding {given!r}. Try utf-8, utf-16 or cp1252.") from None
        return [given]
    head = peek(file, 4096)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return [encoding]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(odd - even) > len(head) / 4:
        return ["utf-16-le" if odd > even else "utf-16-be"]
    # Beyond Latin script, only the line ends give UTF-16 away.
    pairs = [head[index : index + 2] for index in range(0, len(head), 2)]
    for line_end, encoding in [(b"\n\x00", "utf-16-le"), (b"\x00\n", "utf-16-be")]:
        if pairs.count(line_end) > max(2, 0.9 * head.count(b"\n")):
            return [encoding]
    return ["utf-8", "cp1252", "latin-1"]


def blocks(file: IO[bytes], encoding: str, most_bytes: int) -> Iterator[bytes]:
    """Blocks that end with a line feed outside quotes, so that each can be parsed alone."""
    file.seek(0)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
    pending, total = b"", 0
    while raw := file.read(_BLOCK):
        total += len(raw)
        limits.check("unpacked bytes", total, most_bytes, "Unpack the file first, or use Parquet.")
        pending += decoder.decode(raw).encode()
        end = pending.rfind(b"\n") + 1
        limits.check("bytes in a line", len(pending) - end, limits.LINE_BYTES, "Is this a table?")
        # A stray quote (5" nails) never closes, so the wait for its partner is bounded.
        in_quotes = b'"' in pending and pending.count(b'"', 0, end) % 2 == 1
        if len(raw) == _BLOCK and end and (not in_quotes or len(pending) > 4 * _BLOCK):
            yield pending[:end]
            pending = pending[end:]
    pending = (pending + decoder.decode(b"", final=True).encode()).rstrip(b"\x1a\x00")
    if pending:
        yield pending if pending.endswith(b"\n") else pending + b"\n"
