"""The `sources` table: which files have been read, and as which version."""

from collections.abc import Collection
from datetime import date, datetime

from msgspec import Struct, field

from replaylake.ingest.report import RecordCounts
from replaylake.ingest.sources import Kind, SourceFile
from replaylake.lake.tables.index import trace_key
from replaylake.lake.tables.rows import from_arrow
from replaylake.lake.tables.scan import find_rows
from replaylake.lake.writer import Writer
from replaylake.runtime.checksum import checksum


class TenantSpan(Struct):
    tenant_id: str
    first_day: date


class IngestedFile(Struct, kw_only=True):
    ts: datetime
    arrived: datetime
    epoch: int
    first_epoch: int | None = None
    source: str
    file: str
    kind: Kind
    size: int
    version: str
    content_id: str | None = None
    dump_id: int | None = None
    name: str | None = None
    named_sha256: str | None = None
    whole: bool = True
    owned: bool = False
    tenants: list[TenantSpan] = field(default_factory=list)
    traces: list[int] = field(default_factory=list)
    late: bool = False
    tainted: bool = False
    source_names_person: bool | None = None
    names_owners: bool | None = None
    records: RecordCounts = field(default_factory=RecordCounts)

    @property
    def is_understood(self) -> bool:
        """Whether it has a record that the lake has a use for."""
        counts = self.records
        return bool(self.names_owners) or counts.read > counts.quarantined + counts.ignored

    @property
    def is_of_format_1(self) -> bool:
        return self.kind == "dump" and self.dump_id is None

    @property
    def first_read(self) -> int:
        return self.first_epoch or self.epoch

    def is_of(self, file: SourceFile) -> bool:
        return self.version == file.entry.version and self.may_be_of(file)

    def may_be_of(self, file: SourceFile) -> bool:
        """A dump is read again when it becomes the lake's, because only then are contents noted."""
        is_adopted = file.owned and not self.owned and self.kind == "dump"
        return self.size == file.entry.size and not is_adopted

    def follow(self, last: "IngestedFile | None") -> None:
        """Reading the same bytes again, as after a restore, does not put off their removal."""
        if last and last.source_names_person and last.source == self.source:
            self.source_names_person = True
        if last and last.content_id and last.content_id == self.content_id and last.owned:
            self.arrived, self.late = last.arrived, last.late
            self.tainted |= last.tainted


def trace_mark(trace_id: str) -> int:
    """A false match only makes a file go early, after all that it holds is stored."""
    return trace_key(trace_id) >> 32


def dump_checksum(content_id: str) -> int:
    return checksum(content_id.encode())


def new_ingested(now: datetime, epoch: int, file: SourceFile) -> IngestedFile:
    # The version is from before the reading, so a file that changes meanwhile is read again.
    return IngestedFile(
        ts=now,
        arrived=now,
        epoch=epoch,
        source=file.source,
        file=file.label,
        kind=file.kind,
        size=file.entry.size,
        version=file.entry.version,
        name=file.name,
        owned=file.owned,
    )


def find_ingested(writer: Writer, column: str, values: Collection[str | int]) -> list[IngestedFile]:
    found = find_rows(writer.store, writer.tables["sources"].files, column, values)
    return [ingested for _, rows in found for ingested in from_arrow(rows, IngestedFile)]


def latest_ingested(writer: Writer, labels: Collection[str]) -> dict[str, IngestedFile]:
    ingested_files = sorted(
        find_ingested(writer, "file", labels), key=lambda ingested: ingested.epoch
    )
    return {ingested.file: ingested for ingested in ingested_files}
