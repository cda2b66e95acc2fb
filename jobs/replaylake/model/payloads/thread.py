"""A row of `payloads`: building one from bodies, and getting the bodies back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from itertools import chain

from msgspec import Struct
from xxhash import xxh3_64

from replaylake.errors import DamagedLakeError
from replaylake.model.payloads.blobs import is_excerpt
from replaylake.model.records.record import Bodies
from replaylake.runtime.checksum import as_long

# A record's trace id and delivered checksum.
RecordKey = tuple[str, int]
THREAD_RECORDS = 1000  # keeps a row bounded when nothing tells conversations apart


class BlobName(Struct, frozen=True, gc=False):
    sha256: bytes


Part = bytes | BlobName


class Attachment(Struct, gc=False):
    name: str
    parts: list[int]


class Entry(Struct, gc=False):
    """Bodies of one record. A body that arrives later gets a second entry with the same key."""

    trace_id: str
    record_checksum: int
    checksum: int
    request: list[int] | None = None
    response: list[int] | None = None
    extra: list[int] | None = None
    attachments: list[Attachment] | None = None

    @property
    def key(self) -> RecordKey:
        return self.trace_id, self.record_checksum

    def numbers(self) -> dict[str, list[int]]:
        bodies = {"request": self.request, "response": self.response, "extra": self.extra}
        named = {name: numbers for name, numbers in bodies.items() if numbers is not None}
        return named | {attachment.name: attachment.parts for attachment in self.attachments or ()}


class Thread(Struct, gc=False):
    day: date
    ts: datetime
    tenant_id: str
    records: list[Entry]
    parts: list[bytes]
    blobs: list[bytes]
    subject: str | None = None

    def pieces(self, entry: Entry) -> dict[str, list[Part]]:
        return {
            name: [self.parts[n - 1] if n > 0 else BlobName(self.blobs[-n - 1]) for n in numbers]
            for name, numbers in entry.numbers().items()
        }

    def bodies(self, entry: Entry, read_blob: Callable[[str, bytes], bytes]) -> Bodies:
        """Give an entry's bodies, with each excerpt back in its part, checked as stored."""
        has_excerpts = any(map(is_excerpt, self.blobs))
        bodies = {
            name: [self._text(run, read_blob) for run in self._runs(numbers)]
            if has_excerpts
            else [self._text((n,), read_blob) if n < 0 else self.parts[n - 1] for n in numbers]
            for name, numbers in entry.numbers().items()
        }
        if bodies_checksum(bodies) != entry.checksum:
            raise DamagedLakeError(
                f"A payload of trace {entry.trace_id} on {self.day} does not match its checksum.",
                safe=f"A payload of {self.day} is altered. Run `replaylake verify`.",
            )
        return bodies

    def parts_with_excerpts(self, read_blob: Callable[[str, bytes], bytes]) -> list[bytes]:
        """Each part that was cut, whole again. A search of the pieces would miss what straddles."""
        if not any(map(is_excerpt, self.blobs)):
            return []
        bodies = (numbers for entry in self.records for numbers in entry.numbers().values())
        runs = {tuple(run) for numbers in bodies for run in self._runs(numbers) if len(run) > 1}
        return [self._text(run, read_blob) for run in runs]

    def _runs(self, numbers: list[int]) -> list[list[int]]:
        """An excerpt is never at a part's end, so it belongs with both of its neighbours."""
        runs: list[list[int]] = []
        after_excerpt = False
        for n in numbers:
            is_inside = n < 0 and is_excerpt(self.blobs[-n - 1])
            if is_inside or after_excerpt:
                runs[-1].append(n)
            else:
                runs.append([n])
            after_excerpt = is_inside
        return runs

    def _text(self, numbers: Sequence[int], read_blob: Callable[[str, bytes], bytes]) -> bytes:
        return b"".join(
            [
                self.parts[n - 1] if n > 0 else read_blob(self.tenant_id, self.blobs[-n - 1])
                for n in numbers
            ]
        )

    def with_only(self, entries: Iterable[Entry]) -> "Thread":
        """Build the thread again, so that no part outlives the last entry that used it."""
        builder = ThreadBuilder()
        for entry in entries:
            builder.add(entry.key, entry.checksum, self.pieces(entry))
        return builder.build(self.day, self.ts, self.tenant_id, self.subject)


class _Numbering(dict[Part, int]):
    """Numbers each part when it is first looked up."""

    def __init__(self, blob_for: Callable[[bytes], BlobName | None]) -> None:
        self.parts: list[bytes] = []
        self.blobs: list[bytes] = []
        self._blob_for = blob_for

    def __missing__(self, part: Part) -> int:
        if isinstance(part, BlobName):
            self.blobs.append(part.sha256)
            self[part] = -len(self.blobs)
        elif blob := self._blob_for(part):
            self[part] = self[blob]
        else:
            self.parts.append(part)
            self[part] = len(self.parts)
        return self[part]


class ThreadBuilder:
    def __init__(self, blob_for: Callable[[bytes], BlobName | None] = lambda _: None) -> None:
        self._numbering = _Numbering(blob_for)
        self._entries: list[Entry] = []

    def add(self, key: RecordKey, checksum: int, bodies: Mapping[str, Iterable[Part]]) -> None:
        number = self._numbering.__getitem__
        self._append(key, checksum, {n: list(map(number, parts)) for n, parts in bodies.items()})

    def add_thread(self, thread: Thread, replaced: Mapping[bytes, list[Part]]) -> None:
        """Add all of its entries, with other pieces in the place of some parts."""
        number = self._numbering.__getitem__
        parts = [list(map(number, replaced.get(part) or (part,))) for part in thread.parts]
        blobs = [[number(BlobName(name))] for name in reversed(thread.blobs)]
        renumbered = [[], *parts, *blobs].__getitem__  # so that an old number is its index
        for entry in thread.records:
            numbers = {
                name: list(chain.from_iterable(map(renumbered, old)))
                for name, old in entry.numbers().items()
            }
            self._append(entry.key, entry.checksum, numbers)

    def _append(self, key: RecordKey, checksum: int, numbers: dict[str, list[int]]) -> None:
        request, response = numbers.pop("request", None), numbers.pop("response", None)
        extra = numbers.pop("extra", None)
        attachments = [Attachment(name, parts) for name, parts in numbers.items()]
        self._entries.append(Entry(*key, checksum, request, response, extra, attachments or None))

    def build(self, day: date, ts: datetime, tenant: str, subject: str | None) -> Thread:
        numbering = self._numbering
        return Thread(day, ts, tenant, self._entries, numbering.parts, numbering.blobs, subject)


def bodies_checksum(bodies: Mapping[str, Sequence[bytes]]) -> int:
    """Depends on each body's name and bytes, and not on how it is cut."""
    content = xxh3_64()
    for name in sorted(bodies):
        body = b"".join(bodies[name])
        content.update(b"%b:%d:" % (name.encode(), len(body)))
        content.update(body)
    return as_long(content.digest())
