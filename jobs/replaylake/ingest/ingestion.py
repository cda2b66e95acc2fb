from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from replaylake.formats.observation import Settings
from replaylake.ingest.preview import Preview
from replaylake.ingest.report import CompactReport
from replaylake.lake.key import Key
from replaylake.lake.tables.files import FileWriter
from replaylake.lake.windows import Windows
from replaylake.lake.writer import Writer
from replaylake.runtime.progress import Progress
from replaylake.runtime.storage import Store
from replaylake.runtime.workers import Workers

if TYPE_CHECKING:
    from replaylake.ingest.removal.erased_texts import ErasedTexts
    from replaylake.ingest.rereading import Rereading
    from replaylake.ingest.tombstones import Tombstones


@dataclass(frozen=True)
class ReadContext:
    """What a worker needs to know of the run."""

    files: FileWriter
    key: Key
    now: datetime
    dry_run: bool  # then no payload is written anywhere
    settings: Settings
    erased_texts: "ErasedTexts | None" = None  # only when dumps are read again

    @property
    def store(self) -> Store:
        return self.files.store


@dataclass(frozen=True)
class Ingestion:
    context: ReadContext
    writer: Writer
    workers: Workers
    progress: Progress
    report: CompactReport
    windows: Windows
    tombstones: "Tombstones"
    rereading: "Rereading | None" = None  # then today's reading replaces a stored record
    preview: Preview = field(default_factory=Preview)
    _unpaired: set[str] = field(default_factory=set)

    def note_pairs(self, is_paired: dict[str, bool]) -> None:
        """Of batches' results, by trace. A later file of this run may bring a request."""
        self._unpaired.difference_update(is_paired)
        self._unpaired.update(trace for trace, has_request in is_paired.items() if not has_request)
        self.report.unpaired_batch_results = len(self._unpaired)
