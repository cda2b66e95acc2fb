"""Segments: what workers have read, with repeated parts stored once, on its way to the tables.

A segment is several files under `staging/`, so that the lease's holder can read the facts, or only
their keys, and leave the payloads to workers.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import date, datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from replaylake.ingest.ingestion import ReadContext
from replaylake.ingest.staged_payloads import PayloadWriter
from replaylake.lake.writer import staging_key
from replaylake.model.records.facts import Call, Event
from replaylake.model.records.record import Bodies, Progress
from replaylake.runtime.storage import Store

T = TypeVar("T")

SEGMENT_RECORDS = 50_000
SEGMENT_BYTES = 96 << 20
BATCH_RECORDS = 100_000
BATCH_BYTES = 256 << 20
# These keep no bytes in the quarantine, so the file stays the only copy.
FILE_FAULTS = (
    "corrupt_archive",
    "cut_archive",
    "expansion_limit",
    "record_too_large",
    "unsupported_format",
    "unsupported_encoding",
)


class Quarantined(Struct, kw_only=True, tag_field="type", tag="quarantined"):
    """A row of `quarantine`."""

    ts: datetime
    id: int
    source: str
    file: str
    line: int
    cause: str
    detail: str
    tenant_id: str | None = None
    subject: str | None = None
    trace_id: str | None = None
    call_id: str | None = None
    dated: datetime | None = None
    checksum: int
    raw: bytes | None = None

    @property
    def day(self) -> date:
        return self.ts.date()


class Slot(Struct, array_like=True, gc=False):
    """Where some bodies are staged."""

    segment: str
    entry: int
    opening: int | None = None


class Staged(Struct, array_like=True, gc=False):
    facts: Call | Event | Quarantined | None  # None: ignored
    slot: Slot | None = None
    input: int = 0
    line: int = 0
    end: int = 0
    # Only for a record out of the quarantine: its row there, and its raw bytes.
    retried: tuple[Quarantined, Slot | None] | None = None
    is_aside: bool = False  # only says whom a quarantined span names, and has no fate of its own
    names_erased: bool = False  # it may hold an erased mention; looked for only in a rereading
    user: tuple[str, ...] = ()  # see `people.unbound_tokens`. It is never stored
    former: Call | Event | None = None  # the stored record from whose payload it was derived


class Segment(Struct):
    key: str
    records: int
    weight: int  # about the bytes that its payloads take in memory
    last_input: int  # the inputs before this one end in this segment or an earlier one
    ready: int = 0  # of its records. See `ingest.ready`


MakeReady = Callable[[str, list[Staged]], int]
_encode = msgspec.msgpack.Encoder().encode
_decode_staged = msgspec.msgpack.Decoder(Staged).decode


class Stager:
    """Collects records, and writes them out whenever they fill a segment."""

    def __init__(self, context: ReadContext, make_ready: MakeReady | None = None) -> None:
        self._context, self._make_ready = context, make_ready
        self.segments: list[Segment] = []
        self._begin()

    def put(
        self,
        bodies: Bodies,
        opening: int | None = None,
        always_blobs: Iterable[bytes] = (),
        request: bytes | None = None,
        progress: Progress | None = None,
    ) -> Slot | None:
        if not bodies or self._context.dry_run:
            return None
        entry = self._payloads.add(bodies, always_blobs, request, progress)
        return Slot(self._key, entry, opening)

    def add(self, staged: Staged) -> None:
        self._staged.append(staged)
        if len(self._staged) >= SEGMENT_RECORDS or self._payloads.weight >= SEGMENT_BYTES:
            self._write(staged.input)
            self._begin()

    def close(self, end_input: int = 0) -> list[Segment]:
        self._write(end_input)
        return self.segments

    def _begin(self) -> None:
        self._key = staging_key(self._context.files.epoch)
        self._staged: list[Staged] = []
        self._payloads = PayloadWriter(self._key)

    def _write(self, last_input: int) -> None:
        store, weight = self._context.store, self._payloads.weight
        if self._staged:
            save(store, f"{self._key}.facts", self._staged)
        self._payloads.write(store)
        ready = self._make_ready(self._key, self._staged) if self._make_ready else 0
        self.segments.append(Segment(self._key, len(self._staged), weight, last_input, ready))


def read_staged(store: Store, segments: Iterable[Segment]) -> list[Staged]:
    full = (segment for segment in segments if segment.records)
    return [item for segment in full for item in load(store, f"{segment.key}.facts", list[Staged])]


def read_some(store: Store, segment_key: str, positions: Collection[int]) -> dict[int, Staged]:
    items = load(store, f"{segment_key}.facts", list[Raw]) if positions else []
    return {position: _decode_staged(items[position]) for position in positions}


def discard(store: Store, segments: Iterable[Segment]) -> None:
    store.delete(
        f"{segment.key}.{kind}"
        for segment in segments
        if segment.records
        for kind in ("facts", "payloads", *(("keys", "rows") if segment.ready else ()))
    )


def in_batches(segments: Iterable[Segment]) -> Iterator[list[Segment]]:
    batch: list[Segment] = []
    for segment in segments:
        records = sum(s.records for s in (*batch, segment))
        weight = sum(s.weight for s in (*batch, segment))
        if batch and (records > BATCH_RECORDS or weight > BATCH_BYTES):
            yield batch
            batch = []
        batch.append(segment)
    if batch:
        yield batch


def save(store: Store, key: str, value: Any) -> None:
    store.write_temporary(key, [_encode(value)])


def load(store: Store, key: str, kind: type[T]) -> T:
    return msgspec.msgpack.decode(store.read_temporary(key), type=kind)
