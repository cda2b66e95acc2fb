"""Adding rows to `quarantine` with their raw bytes, and removing those that were put right."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from replaylake.errors import ReplaylakeError
from replaylake.formats.credentials import scrub_record
from replaylake.formats.dump import Dump
from replaylake.ingest.ingestion import ReadContext
from replaylake.ingest.sources import SourceFile
from replaylake.ingest.staged_payloads import read_payloads
from replaylake.ingest.staging import Quarantined, Slot
from replaylake.lake.tables.delta import FileSwap
from replaylake.lake.tables.files import FILE_BYTES, DataFile
from replaylake.lake.tables.rewrite import drop_rows
from replaylake.lake.tables.rows import to_arrow
from replaylake.lake.tables.scan import find_rows
from replaylake.model.records.record import Record
from replaylake.runtime.batching import batched
from replaylake.runtime.workers import Advance


@dataclass
class QuarantineEdit:
    context: ReadContext
    files: Sequence[DataFile]
    staged: list[tuple[Quarantined, Slot | None]] = field(default_factory=list)
    # A conflict shows only after the reading, so its bytes are fetched from the dump again.
    conflicts: list[tuple[Quarantined, SourceFile, int]] = field(default_factory=list)
    removed: set[int] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.staged or self.conflicts or self.removed)


def edit_quarantine(edit: QuarantineEdit, advance: Advance) -> FileSwap:
    writer = edit.context.files
    holders = {file for file, _ in find_rows(writer.store, edit.files, "id", edit.removed, ["id"])}
    swap = drop_rows(writer, "quarantine", holders, partial(_has_id, edit.removed))
    for rows in batched(_with_raw_bytes(edit), FILE_BYTES, lambda row: len(row.raw or b"")):
        swap.add += writer.write("quarantine", to_arrow("quarantine", rows))
    return swap


def _has_id(ids: Collection[int], rows: pa.Table) -> pa.Array:
    return pc.is_in(rows["id"], pa.array(ids, pa.int64()))


def _with_raw_bytes(edit: QuarantineEdit) -> Iterator[Quarantined]:
    payloads = lru_cache(maxsize=1)(partial(read_payloads, edit.context.store))
    for row, slot in edit.staged:
        yield structs.replace(row, raw=slot and payloads(slot.segment).body(slot.entry, "raw"))

    by_file: dict[SourceFile, dict[tuple[int, int], Quarantined]] = defaultdict(dict)
    for row, file, record_checksum in edit.conflicts:
        by_file[file][row.line, record_checksum] = row
    for file, wanted in by_file.items():
        settings = edit.context.settings.for_file(file.label, file.entry.modified)
        for document, finding in Dump(file.store.stream(file.entry.key), settings):
            if isinstance(finding, Record):
                if row_found := wanted.pop((document.line, finding.facts.record_checksum), None):
                    yield structs.replace(row_found, raw=scrub_record(document.data or b""))
                if not wanted:
                    break
        if wanted:
            raise ReplaylakeError(
                f"{file.label} changed while it was read. Run `compact` again.",
                safe="A dump changed while it was read. Run `compact` again.",
            )
