"""The workers' first task: reading dumps, or the quarantine, into segments."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from functools import partial

from msgspec import structs
from xxhash import xxh3_128

from replaylake.formats.credentials import scrub_record
from replaylake.formats.dump import BLOCK_BYTES, WHOLE, Dump, Stripe, read_document, weight
from replaylake.formats.framing import Document
from replaylake.formats.prompts import note_prompt
from replaylake.ingest.ingestion import ReadContext
from replaylake.ingest.manifest import IngestedFile
from replaylake.ingest.ready.making import make_ready
from replaylake.ingest.sources import SourceFile
from replaylake.ingest.staging import Quarantined, Segment, Staged, Stager
from replaylake.lake.ids import canonical_id
from replaylake.lake.key import Key
from replaylake.lake.tables.files import DataFile
from replaylake.lake.tables.rows import from_arrow
from replaylake.lake.tables.scan import find_rows, read_groups
from replaylake.model.records.facts import DEFAULT_TENANT, READER_VERSION, Call
from replaylake.model.records.people import pseudonymise, unbound_tokens
from replaylake.model.records.record import Finding, Ignored, Record, Rejection
from replaylake.runtime.batching import batched
from replaylake.runtime.checksum import checksum
from replaylake.runtime.storage import LocalStore
from replaylake.runtime.workers import Advance

_PREFETCHED_FILES = 16
_PREFETCHED_BYTES = 1 << 20
_ADVANCE_BYTES = 4 << 20


@dataclass(frozen=True)
class ReadDumps:
    context: ReadContext
    files: Sequence[SourceFile]
    first_input: int
    quarantine: Sequence[DataFile]
    stripe: Stripe = WHOLE  # of one large file
    ready_after: date | None = None  # None: make no trace ready


@dataclass
class DumpResult:
    content_id: str | None = None  # None: not read to its end
    error: OSError | None = None
    doubtful: list[tuple[int, int]] = field(default_factory=list)
    quarantined_before: set[int] = field(default_factory=set)
    outdated: set[int] = field(default_factory=set)  # those of them that no longer hold
    still_bad: set[int] = field(default_factory=set)

    def join(self, other: "DumpResult") -> None:
        """Add what another stripe of the same file gave."""
        if other.content_id != self.content_id:  # it changed meanwhile, and will be read again
            self.content_id = None
        self.error = self.error or other.error
        self.still_bad |= other.still_bad
        self.outdated = (self.outdated | other.outdated) - self.still_bad


@dataclass
class Input:
    """One dump of the current wave."""

    file: SourceFile
    result: DumpResult
    ingested: IngestedFile
    is_copy: bool = False  # the same content has been read before, and all of it was stored
    was_read: bool = False  # the same content has been read before


class _SourceError(Exception):
    """Keeps a failure to read one dump apart from a failure to write to the lake."""


def read_dumps(task: ReadDumps, advance: Advance) -> tuple[list[Segment], list[DumpResult]]:
    after = task.ready_after
    stager = Stager(task.context, partial(make_ready, task.context, after) if after else None)
    earlier: dict[str, dict[int, list[Quarantined]]] = {file.label: {} for file in task.files}
    for _, rows in find_rows(task.context.store, task.quarantine, "file", earlier):
        for row in from_arrow(rows, Quarantined):
            earlier[row.file].setdefault(row.line, []).append(row)
    results = []
    for number, (file, chunks) in enumerate(_prefetched(task.files), task.first_input):
        reader = _DumpReader(task.context, stager, file, number, earlier[file.label])
        results.append(reader.read(chunks, task.stripe, advance))
    return stager.close(task.first_input + (len(task.files) if task.stripe.is_last else 0)), results


def read_quarantine(
    task: tuple[ReadContext, DataFile, str | None], advance: Advance
) -> list[Segment]:
    context, file, only_cause = task
    stager = Stager(context)
    for rows in read_groups(context.store, file):
        for row in from_arrow(rows, Quarantined):
            if row.raw is None or only_cause not in (None, row.cause):
                continue
            settings = context.settings.for_file(row.file)
            for _, finding in read_document(Document(row.raw, row.line, 0), settings):
                _add_keyed_fields(context.key, [finding])
                staged = _stage(context, stager, finding, row.source, row.file, row.line, None)
                staged.retried = structs.replace(row, raw=None), stager.put({"raw": [row.raw]})
                stager.add(staged)
    return stager.close()


def quarantine_id(file: str, line: int, content: bytes) -> int:
    return checksum(b"%b\0%d\0%b" % (file.encode(), line, content))


@dataclass
class _DumpReader:
    context: ReadContext
    stager: Stager
    file: SourceFile
    number: int
    earlier: dict[int, list[Quarantined]]
    result: DumpResult = field(default_factory=DumpResult)

    def read(self, chunks: Iterable[bytes], stripe: Stripe, advance: Advance) -> DumpResult:
        rows = [row for on_line in self.earlier.values() for row in on_line]
        self.result.quarantined_before = {row.id for row in rows}
        # A row with no bytes only describes the file, so this reading replaces it.
        self.result.outdated = {row.id for row in rows if row.raw is None}
        hashed = self._hashed(chunks, lambda size: advance(size // stripe.count))
        settings = self.context.settings.for_file(self.file.label, self.file.entry.modified)
        dump = Dump(hashed, structs.replace(settings, stream=partial(_again, self.file)), stripe)
        try:
            # One kind of work for a while suits the processor's caches.
            for block in batched(dump, BLOCK_BYTES, lambda found: weight(found[0])):
                _add_keyed_fields(self.context.key, [finding for _, finding in block])
                for document, finding in block:
                    self._take(document, finding)
        except _SourceError as error:
            self.result.error = error.args[0]
        self.result.outdated -= self.result.still_bad
        self.result.doubtful = dump.content.doubtful
        return self.result

    def _take(self, document: Document, finding: Finding) -> None:
        file = self.file
        staged = _stage(
            self.context,
            self.stager,
            finding,
            file.source,
            file.label,
            document.line,
            document.data,
        )
        staged.input, staged.line, staged.end = self.number, document.line, document.end
        if (erased := self.context.erased_texts) and not isinstance(finding, Ignored):
            staged.names_erased = erased.may_be_in(finding, document.data, was_scanned=file.owned)
        for row in self.earlier.get(document.line, ()):
            if _is_mended(row, document, finding):
                self.result.outdated.add(row.id)
        if isinstance(staged.facts, Quarantined) and document.line in self.earlier:
            self.result.still_bad.add(staged.facts.id)
        self.stager.add(staged)
        if isinstance(finding, Rejection) and (named := finding.context):
            _add_keyed_fields(self.context.key, [named])
            aside = _stage(self.context, self.stager, named, file.source, file.label, 0, None)
            aside.input, aside.is_aside = self.number, True
            self.stager.add(aside)

    def _hashed(self, chunks: Iterable[bytes], advance: Advance) -> Iterator[bytes]:
        content, unreported = xxh3_128(), 0
        try:
            for chunk in chunks:
                content.update(chunk)
                if (unreported := unreported + len(chunk)) >= _ADVANCE_BYTES:
                    advance(unreported)
                    unreported = 0
                yield chunk
        except OSError as error:
            raise _SourceError(error) from None
        advance(unreported)
        self.result.content_id = content.hexdigest()


def _again(file: SourceFile) -> Iterator[bytes]:
    try:
        yield from file.store.stream(file.entry.key)
    except OSError as error:
        raise _SourceError(error) from None


def _is_mended(row: Quarantined, document: Document, finding: Finding) -> bool:
    """Whether this line is the quarantined one, since finished by its writer or put right."""
    if row.raw is None or document.data is None or row.cause == "conflict":
        return False
    if scrub_record(document.data).startswith(row.raw):
        return True
    if not isinstance(finding, Record) or not isinstance(call := finding.facts, Call):
        return False
    return (row.tenant_id, row.trace_id, row.call_id) == (
        call.tenant_id,
        call.trace_id,
        call.call_id,
    )


def _add_keyed_fields(key: Key, findings: list[Finding]) -> None:
    records = [finding for finding in findings if isinstance(finding, Record)]
    for step in (pseudonymise, note_prompt):
        for record in records:
            step(record, key)


def _stage(
    context: ReadContext,
    stager: Stager,
    finding: Finding,
    source: str,
    file: str,
    line: int,
    raw: bytes | None,
) -> Staged:
    if isinstance(finding, Record):
        finding.facts.source, finding.facts.reader_version = source, READER_VERSION
        slot = stager.put(finding.bodies, finding.opening, (), finding.request, finding.progress)
        return Staged(finding.facts, slot, user=finding.people.user_tokens)
    if not isinstance(finding, Rejection):
        return Staged(None)
    raw = finding.raw or raw
    row = Quarantined(
        ts=context.now,
        id=quarantine_id(file, line, raw or finding.cause.encode()),
        source=source,
        file=file,
        line=line,
        cause=finding.cause,
        detail=finding.detail,
        tenant_id=finding.tenant_id,
        subject=finding.user
        and context.key.token(finding.tenant_id or DEFAULT_TENANT, canonical_id(finding.user)),
        trace_id=finding.trace_id,
        call_id=finding.call_id,
        dated=finding.dated,
        checksum=checksum(raw or b""),
    )
    slot = stager.put({"raw": [scrub_record(raw)]} if raw else {})
    return Staged(row, slot, user=unbound_tokens(context.key, finding.user))


def _prefetched(files: Sequence[SourceFile]) -> Iterator[tuple[SourceFile, Iterable[bytes]]]:
    """Fetch small objects ahead, because waiting for each in turn would be all the work."""

    def chunks(file: SourceFile, fetch: Future[bytes] | None) -> Iterator[bytes]:
        yield from [fetch.result()] if fetch else file.store.stream(file.entry.key)

    ahead: deque[tuple[SourceFile, Iterable[bytes]]] = deque()
    with ThreadPoolExecutor(_PREFETCHED_FILES) as pool:
        for file in files:
            worth_it = file.entry.size <= _PREFETCHED_BYTES and not isinstance(
                file.store, LocalStore
            )
            fetch = pool.submit(file.store.read, file.entry.key) if worth_it else None
            ahead.append((file, chunks(file, fetch)))
            if len(ahead) > _PREFETCHED_FILES:
                yield ahead.popleft()
        yield from ahead
