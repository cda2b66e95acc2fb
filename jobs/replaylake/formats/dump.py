"""Reading one dump, whatever its compression, framing and format."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from msgspec import Raw, Struct

from replaylake.formats import cloudwatch, framing, tabular
from replaylake.formats.bedrock import read_bedrock
from replaylake.formats.compression import Unpacked
from replaylake.formats.dialects import claude_code
from replaylake.formats.exports.batches import read_batch
from replaylake.formats.exports.langfuse import read_langfuse
from replaylake.formats.exports.langsmith import read_langsmith
from replaylake.formats.framing import Document
from replaylake.formats.litellm import read_litellm
from replaylake.formats.mapped import read_mapped
from replaylake.formats.native import read_native
from replaylake.formats.native.torn import with_owner
from replaylake.formats.native.usual import read_usual
from replaylake.formats.observation import Settings
from replaylake.formats.otlp import binary
from replaylake.formats.otlp.requests import read_otlp, read_plain_traces, read_request
from replaylake.model.records.record import Finding, Ignored, Rejection
from replaylake.runtime.batching import batched
from replaylake.wire import jsontext, limits
from replaylake.wire.limits import READER_FAULTS, DamagedFileError

# A format gives what it finds in a JSON object, or None if the object is not of its kind.
Format = Callable[[dict[str, Raw], Settings], list[Finding] | None]
FORMATS: tuple[Format, ...] = (
    read_native,
    read_otlp,
    read_litellm,
    read_bedrock,
    read_mapped,  # before the exports, which are known by less
    read_batch,
    read_langfuse,
    read_langsmith,
    claude_code.read_index,
)
BLOCK_BYTES = 1 << 20  # of documents that go through each step together
_FINDING_BYTES = 12 << 10
_HEAD_BYTES = 1 << 16

_NOT_RECOGNISED = ("invalid_json", "not_utf8", "unknown_format")
Found = tuple[Document, Finding]


class Stripe(Struct, frozen=True):
    """One of `count` readers' share of a file: the documents that end in every so many bytes.

    Each reader goes through the whole file, which is a small part of the work. So any compression
    or framing can be shared, and all agree on line numbers and on the file's identity.
    """

    number: int = 0
    count: int = 1
    width: int = 1

    @property
    def is_last(self) -> bool:
        return self.number == self.count - 1

    def has(self, document: Document) -> bool:
        return self.count == 1 or document.end // self.width % self.count == self.number


WHOLE = Stripe()


class Dump:
    """Iterating gives each finding with its document. A fault of the file has no document data."""

    def __init__(self, chunks: Iterable[bytes], settings: Settings, stripe: Stripe = WHOLE) -> None:
        self.content = Unpacked(chunks)
        self._settings = settings
        self._stripe = stripe
        self._is_known = False  # until then every reader looks at every document
        self._line = 1
        self._damage: DamagedFileError | None = None

    def __iter__(self) -> Iterator[Found]:
        try:
            yield from self._in_a_known_format(self._findings())
            damage = self.content.damage
        except DamagedFileError as error:
            damage = self.content.damage or error
        if damage and self._stripe.number == 0:
            place = Document(None, self._line, self.content.content_bytes)
            yield place, Rejection(damage.cause, damage.detail)

    def _findings(self) -> Iterator[Found]:
        head, chunks = _with_head(self.content)
        documents, read = framing.documents, read_document
        if binary.is_binary(head):
            documents, read = binary.requests, _read_binary
        elif tabular.is_table(head):
            documents = tabular.rows
        elif cloudwatch.is_export(head):
            documents = cloudwatch.exported_events
        for block in batched(self._to_read(documents(chunks)), BLOCK_BYTES, weight):
            yield from _usual_first(block, read, self._settings)
        if self._damage:
            raise self._damage

    def _to_read(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Damage ends them without an error, so that those before it are read."""
        try:
            for count, document in enumerate(documents):
                self._line = document.line
                if count > limits.EXPANSION_FREE_RECORDS and count > self.content.stored_bytes:
                    detail = "the file has more records than bytes"
                    raise DamagedFileError("expansion_limit", detail)
                if not self._is_known or self._stripe.has(document):
                    yield document
        except DamagedFileError as error:
            self._damage = error

    def _in_a_known_format(self, findings: Iterator[Found]) -> Iterator[Found]:
        """Hold back faults at the start: a file with nothing else gets one message, not many."""
        held: list[Found] = []
        size = 0
        for document, finding in findings:
            held.append((document, finding))
            if not isinstance(finding, Rejection) or finding.cause not in _NOT_RECOGNISED:
                break
            size += len(document.data or b"")
            if len(held) > limits.UNRECOGNISED_RECORDS or size > 2 * limits.RECORD_BYTES:
                self._refuse(held[0][0])
        else:
            # A torn native record, alone in its file, is still a native record.
            if held and not all(b'"schema"' in (document.data or b"") for document, _ in held):
                self._refuse(held[0][0], alone=held[0][1] if len(held) == 1 else None)
        self._is_known = True
        yield from (found for found in held if self._stripe.has(found[0]))
        held.clear()
        if self._stripe.count > 1:  # the last document that was held may have more
            findings = (found for found in findings if self._stripe.has(found[0]))
        yield from findings

    def _refuse(self, first: Document, alone: Finding | None = None) -> None:
        self._line = first.line
        start = (first.data or b"")[:4]
        if start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\0" in start[:2]:
            raise DamagedFileError(
                "unsupported_encoding", "the file is not UTF-8 text; save it as UTF-8"
            )
        if (
            isinstance(alone, Rejection)
            and start.startswith(b"{")
            and alone.cause != "unknown_format"
        ):
            return
        raise DamagedFileError(
            "unsupported_format",
            "nothing in the file is in a format that replaylake reads, so it is left as it is. "
            "For a log of your own, give its source `fields` in policy.toml",
        )


def searchable_text(stream: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
    """All that a raw file says, in chunks: its content and, for a table, its rows as JSON.

    `stream` gives the file from its start. Raises `DamagedFileError` if a table cannot be read.
    """
    head, chunks = _with_head(Unpacked(stream()))
    yield from chunks
    if tabular.is_table(head):
        for row in tabular.rows(_with_head(Unpacked(stream()))[1]):
            if row.data is None:
                raise DamagedFileError("record_too_large", f"row {row.line} is too large")
            yield b"\n" + row.data


def _with_head(content: Iterable[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The start of the content, and all of it with that as the first chunk."""
    chunks, head = iter(content), b""
    while len(head) < _HEAD_BYTES and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head, chain([head], chunks)


def read_document(document: Document, settings: Settings) -> list[Found]:
    if document.fault:
        return [(document, Rejection("invalid_json", document.fault))]
    is_mapped = settings.mapping is not None
    messages = cloudwatch.messages(document.data, is_mapped) if document.data else None
    if messages is None:
        return _read_line(document, settings)
    parts = [Document(message, document.line, document.end) for message in messages]
    return list(_usual_first(parts, _read_message, settings))


def weight(document: Document) -> int:
    return len(document.data or b"") + _FINDING_BYTES


def _usual_first(
    documents: list[Document],
    read_other: Callable[[Document, Settings], list[Found]],
    settings: Settings,
) -> Iterator[Found]:
    usual = read_usual([None if d.fault else d.data for d in documents], settings.now)
    for document, record in zip(documents, usual, strict=True):
        if record:
            yield document, record
        else:
            yield from read_other(document, settings)


def _read_message(message: Document, settings: Settings) -> list[Found]:
    is_notice = cloudwatch.is_notice(message.data or b"")
    return [(message, Ignored())] if is_notice else _read_line(message, settings)


def _read_line(document: Document, settings: Settings) -> list[Found]:
    findings = _read_json(document.data, settings)
    if document.data and _is_invalid(findings):
        # Joining files, or copying from an array, leaves whole records that share a line.
        several: list[Found] = []
        for part in framing.values([document.data]):
            if _is_invalid(found := _read_json(part.data, settings)):
                break
            part.line, part.end = document.line + part.line - 1, document.end
            several += [(part, finding) for finding in found]
        else:
            return several or [(document, findings[0])]
        if rescued := _after_a_tear(document, document.data, settings):
            return rescued
    return [(document, finding) for finding in findings]


def _after_a_tear(document: Document, data: bytes, settings: Settings) -> list[Found]:
    """A writer that died in mid-record goes on with the same line when it is restarted."""
    whole: list[Found] = []
    torn_end, line = len(data), document.line + data.count(b"\n")
    for start, end in framing.last_objects(data):
        line -= data.count(b"\n", start, end)
        part = Document(data[start:end], line, document.end)
        found = _read_json(part.data, settings)
        if all(isinstance(finding, Rejection) for finding in found):  # it may be the torn one's
            break
        whole += [(part, finding) for finding in reversed(found)]
        torn_end = start
    if not whole:
        return []
    torn = data[:torn_end].rstrip(b"\0")
    rest = Document(torn, document.line, document.end)
    return [(rest, finding) for finding in _read_json(torn, settings)] + whole[::-1]


def _read_binary(document: Document, settings: Settings) -> list[Found]:
    if document.data is None or document.data.startswith(b"{"):
        return read_document(document, settings)
    request = binary.decode(document.data)
    # Credentials cannot be taken out of bytes that cannot be read, so the file stays the only copy.
    place = Document(None, document.line, document.end)
    if request is None:
        detail = f"request {document.line} is not OTLP protobuf, or is cut"
        return [(place, Rejection("corrupt_archive", detail))]
    return [(place, finding) for finding in read_request(request, settings)]


def _is_invalid(findings: list[Finding]) -> bool:
    first = findings[0] if findings else None
    return isinstance(first, Rejection) and first.cause in _NOT_RECOGNISED


def _read_json(data: bytes | None, settings: Settings) -> list[Finding]:
    if data is None:
        limit = limits.RECORD_BYTES >> 20
        return [Rejection("record_too_large", f"the record is over the limit of {limit} MiB")]
    try:
        if (findings := read_plain_traces(data, settings)) is not None:
            return findings
        if not data.isascii():
            jsontext.to_text(data)  # msgspec does not check the text that it passes over
        members = jsontext.members(data) or {}
        for read in FORMATS:
            if (findings := read(members, settings)) is not None:
                return findings
    except UnicodeDecodeError as error:
        broken = Rejection("not_utf8", f"byte {error.start + 1} of the record is not UTF-8")
    except jsontext.InvalidJsonError as error:
        broken = Rejection("invalid_json", f"the record is cut or malformed: {error}")
    except RecursionError:
        broken = Rejection("nesting_limit", "the record is nested too deeply")
    except READER_FAULTS as error:  # one record must not stop this run and every later one
        detail = f"replaylake failed on this record with {type(error).__name__}; please report it"
        broken = Rejection("reader_failed", detail)
    else:
        return [Rejection("unknown_format", "the record is in no format that replaylake reads")]
    return [with_owner(broken, data, settings.now)]
