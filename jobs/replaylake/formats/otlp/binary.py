"""The Collector's binary containers: one protobuf request, or requests that follow their length."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from replaylake.formats.compression import Decompressed
from replaylake.formats.framing import Document
from replaylake.wire import limits
from replaylake.wire.limits import DamagedFileError

HEAD_BYTES = 4096
_LENGTH_BYTES = 4
_FIRST_FIELD = b"\n"  # the tag of field 1, with which every request starts
_SECOND_FIELD = b"\x12"  # in every request, and in no text
_FRAME_STARTS = (_FIRST_FIELD, b'{"', b"\x28\xb5\x2f\xfd")


def is_binary(head: bytes) -> bool:
    return _is_framed(head) or (
        head.startswith(_FIRST_FIELD) and _SECOND_FIELD in head[:HEAD_BYTES]
    )


def requests(chunks: Iterable[bytes]) -> Iterator[Document]:
    """Each request's bytes, with its number in place of a line."""
    stream = iter(chunks)
    data = bytearray(head := next(stream))

    def fill(size: int) -> bool:
        while len(data) < size and (chunk := next(stream, None)) is not None:
            data.extend(chunk)
        return len(data) >= size

    if not _is_framed(head):
        fits = not fill(limits.RECORD_BYTES + 1)
        yield Document(bytes(data) if fits else None, 1, len(data))
        return
    number = offset = 0
    while fill(1):
        number += 1
        end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES]) if fill(_LENGTH_BYTES) else 0
        if not end or end > limits.RECORD_BYTES or not fill(end):
            detail = f"request {number} is cut, or its length is wrong; all before it was read"
            raise DamagedFileError("cut_archive", detail)
        offset += end
        if end > _LENGTH_BYTES:
            yield Document(_unpacked(bytes(data[_LENGTH_BYTES:end])), number, offset)
        del data[:end]


def decode(data: bytes) -> dict[str, Any] | None:
    """A protobuf request as OTLP/JSON has it, or None if it is none.

    The signals share their outer fields, so only the types of the inner ones tell them apart.
    """
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
    from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    from replaylake.formats.otlp.protobuf import as_json

    with suppress(DecodeError):
        traces = TracesData.FromString(data)
        spans = (s for r in traces.resource_spans for c in r.scope_spans for s in c.spans)
        if any(span.start_time_unix_nano for span in spans):
            return as_json(traces)
    with suppress(DecodeError):
        logs = LogsData.FromString(data)
        records = (x for r in logs.resource_logs for c in r.scope_logs for x in c.log_records)
        if any(record.time_unix_nano or record.observed_time_unix_nano for record in records):
            return as_json(logs)
    with suppress(DecodeError):
        metrics = MetricsData.FromString(data)
        series = (m for r in metrics.resource_metrics for c in r.scope_metrics for m in c.metrics)
        if any(metric.WhichOneof("data") for metric in series):
            return as_json(metrics)
    return None


def _is_framed(head: bytes) -> bool:
    size = int.from_bytes(head[:_LENGTH_BYTES])
    return 0 < size <= limits.RECORD_BYTES and head.startswith(_FRAME_STARTS, _LENGTH_BYTES)


def _unpacked(frame: bytes) -> bytes | None:
    content = Decompressed([frame])
    pieces = []
    for piece in content:
        pieces.append(piece)
        if content.content_bytes > limits.RECORD_BYTES:
            return None
    return frame if content.damage else b"".join(pieces)
