"""Parquet and CSV files. Each row becomes a JSON object, which is then read like any record."""

import csv
import io
import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from replaylake.formats.exports.langfuse_csv import as_valid_csv
from replaylake.formats.framing import Document
from replaylake.wire import limits
from replaylake.wire.limits import DamagedFileError

_PARQUET = b"PAR1"
_BATCH_ROWS = 64  # a row may hold a whole conversation
_NAME = r' *+(?:"[^"\r\n]{1,200}+"|[^\W\d][\w .@/()-]{0,200}+)?+ *+'
_HEADER = re.compile(
    rf"\s*+(?:sep=.\r?\n)?{_NAME}(?P<delimiter>[,;\t]){_NAME}(?:(?P=delimiter){_NAME})*+(?:[\r\n]|\Z)"
)
# A log may start with a sentence that has a comma. In a CSV cell, these quotes would be doubled.
_JSON_LINE = re.compile(rb'\n(?:\{"\w+": ?[^\t\n]*\}\r?\n|(?:START|END) RequestId: [\w-]{36})')
_HEADER_BYTES = 1 << 16


def is_table(head: bytes) -> bool:
    return head.startswith(_PARQUET) or _delimiter(head) is not None


def rows(chunks: Iterable[bytes]) -> Iterator[Document]:
    """The first chunk holds the header. A Parquet row's number stands in for its line."""
    stream = _Stream(chunks)
    if delimiter := _delimiter(stream.unread):
        return _csv_rows(stream, delimiter)
    return _parquet_rows(stream)


def _delimiter(head: bytes) -> str | None:
    found = _HEADER.match(head[:_HEADER_BYTES].removeprefix(BOM_UTF8).decode(errors="replace"))
    if not found or head.startswith(_PARQUET) or _JSON_LINE.search(head, 0, _HEADER_BYTES):
        return None
    return found["delimiter"]


def _parquet_rows(stream: "_Stream") -> Iterator[Document]:
    data = bytearray()
    while chunk := stream.read(1 << 20):  # its index comes last, so it cannot be streamed
        data += chunk
        if len(data) > limits.PARQUET_BYTES:
            detail = f"the Parquet file is over the limit of {limits.PARQUET_BYTES >> 20} MiB"
            raise DamagedFileError("record_too_large", detail)
    number = end = 0
    try:
        parquet = pq.ParquetFile(pa.BufferReader(data), coerce_int96_timestamp_unit="us")
        for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
            plain = batch.cast(pa.schema(map(_in_microseconds, batch.schema)), safe=False)
            for row in plain.to_pylist(maps_as_pydicts="lossy"):
                text = _as_json(row)
                number, end = number + 1, end + len(text)
                yield Document(text if len(text) <= limits.RECORD_BYTES else None, number, end)
    except (pa.ArrowException, OSError, ValueError, TypeError, OverflowError):
        detail = f"the Parquet file is cut or corrupt after row {number}; it is left as it is"
        raise DamagedFileError("unsupported_format", detail) from None


def _in_microseconds(field: pa.Field) -> pa.Field:
    """Python has no finer times."""
    is_time = pa.types.is_timestamp(field.type)
    return field.with_type(pa.timestamp("us")) if is_time else field


def _csv_rows(stream: "_Stream", delimiter: str) -> Iterator[Document]:
    csv.field_size_limit(limits.RECORD_BYTES)
    text = io.TextIOWrapper(io.BufferedReader(stream), "utf-8-sig", "surrogateescape", newline="")
    lines = iter(lambda: text.readline(limits.RECORD_BYTES + 1), "")
    reader = csv.reader(
        as_valid_csv(lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    names: list[str] = []
    line = 1
    try:
        for cells in reader:
            if not any(map(str.strip, cells)) or (line == 1 and cells[0].startswith("sep=")):
                pass
            elif not names:
                names = _column_names(cells)
            elif len(cells) == len(names):
                row = dict(zip(names, map(_value, cells), strict=True))
                yield Document(_as_json(row), line, stream.offset)
            else:
                fault = f"the row has {len(cells)} cells, and the header has {len(names)}"
                yield Document(_as_json({"cells": cells}), line, stream.offset, fault)
            line = reader.line_num + 1
    except csv.Error as error:
        detail = f"the CSV row at line {line} is malformed ({error}); all before it was read"
        raise DamagedFileError("unsupported_format", detail) from None


def _value(cell: str) -> str | None:
    """Padding would make another id. A body keeps its bytes."""
    return cell if cell.startswith(("{", "[")) else cell.strip(" ") or None


def _column_names(cells: list[str]) -> list[str]:
    names = [cell.strip() or f"column {number}" for number, cell in enumerate(cells, 1)]
    if len(set(names)) < len(names):
        raise DamagedFileError("unsupported_format", "two columns of the CSV file have one name")
    return names


def _as_json(row: dict[str, Any]) -> bytes:
    text = json.dumps(row, ensure_ascii=False, separators=(",", ":"), default=_as_text)
    return text.encode(errors="surrogateescape")


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return value.isoformat() if isinstance(value, date) else str(value)


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self.unread = next(self._chunks, b"")
        self._position = self.offset = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._position == len(self.unread):
            self.unread, self._position = next(self._chunks, b""), 0
        piece = self.unread[self._position : self._position + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        self.offset += len(piece)
        return len(piece)
