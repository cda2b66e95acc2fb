"""CloudWatch Logs' wrapping around records: Firehose's envelopes, and the lines of an S3 export."""

import re
from collections.abc import Iterable, Iterator

from replaylake.formats import framing
from replaylake.formats.framing import Document
from replaylake.wire import jsontext, limits
from replaylake.wire.jsontext import as_object

_NATIVE_START = b'{"schema":'  # no envelope has it, and it spares most lines a search
_ENVELOPE_START = 4096  # only a few names come before the events
_TIME = rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"
_EXPORTED = re.compile(_TIME + b" ")
_LAMBDA_PREFIX = re.compile(rb"(?:\[[A-Z]+\]\t)?%b\t[\w-]*\t(?:[A-Z]+\t)?" % _TIME)
# What AWS itself writes to a log group.
_NOTICE = re.compile(
    rb"Permissions are correctly set for Amazon Bedrock logs|CWL CONTROL MESSAGE: "
    rb"|(?:START|END|REPORT) RequestId: |(?:INIT|RESTORE)_(?:START|REPORT) "
    rb"|XRAY TraceId: |(?:EXTENSION|TELEMETRY|LOGS)\tName: "
    rb'|\{"time":"[^"]+","type":"platform\.'
)
_LAMBDA_JSON = {"timestamp", "level", "requestId", "message"}


def is_export(head: bytes) -> bool:
    return bool(_EXPORTED.match(head))


def exported_events(chunks: Iterable[bytes]) -> Iterator[Document]:
    """A message may take several lines, and only its first has a time."""
    event: list[Document] = []
    size = 0
    for line in framing.documents(chunks):
        is_whole = line.data is None or size > limits.RECORD_BYTES or is_export(line.data)
        if event and (is_whole or event[0].data is None):
            yield _joined(event)
            event, size = [], 0
        event.append(line)
        size += len(line.data or b"")
    if event:
        yield _joined(event)


def _joined(lines: list[Document]) -> Document:
    data = b"\n".join(line.data or b"" for line in lines)
    fits = 0 < len(data) <= limits.RECORD_BYTES
    return Document(data if fits else None, lines[0].line, lines[-1].end)


def messages(data: bytes, is_mapped: bool = False) -> list[bytes] | None:
    """The log messages in a document, or None if CloudWatch did not wrap it."""
    if not data.startswith(b"{"):
        stamp = _EXPORTED.match(data)
        return [_without_prefix(data[stamp.end() :])] if stamp else _extracted(data)
    if data.startswith(_NATIVE_START):
        return None
    if data.find(b'"logEvents"', 0, _ENVELOPE_START) < 0:
        # A mapping names the fields of a line as it stands.
        return _extracted(data) if data.startswith(b'{"time') and not is_mapped else None
    try:
        envelope = jsontext.loads(data)
        texts = [jsontext.to_bytes(event["message"]) for event in envelope["logEvents"]]
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        return None
    return list(map(_without_prefix, texts)) if "messageType" in envelope else None


def _extracted(data: bytes) -> list[bytes] | None:
    """Firehose can drop the envelope, and leave only what AWS wrote in the messages."""
    message = _without_prefix(data)
    return [message] if message != data.strip() or _NOTICE.match(message) else None


def is_notice(message: bytes) -> bool:
    return not message or bool(_NOTICE.match(message))


def _without_prefix(message: bytes) -> bytes:
    """Lambda puts a time and a request's id before a message, or around it as JSON."""
    prefix = _LAMBDA_PREFIX.match(message)
    message = message[prefix.end() if prefix else 0 :].strip()
    outer = as_object(jsontext.parsed(message)) if message.startswith(b'{"timestamp"') else {}
    if outer.keys() >= _LAMBDA_JSON:
        inner = outer["message"]
        if isinstance(inner, str) and inner.startswith("{"):
            return jsontext.to_bytes(inner)
        if isinstance(inner, dict):
            return bytes((jsontext.members(message) or {})["message"])
    return message
