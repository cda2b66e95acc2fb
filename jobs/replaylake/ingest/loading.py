"""Loading the new files of some sources, under the lease."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from itertools import islice

from replaylake.ingest import partitioning, references, staging, unloaded
from replaylake.ingest.batch import Batch
from replaylake.ingest.conversations import regrade_follow_ups
from replaylake.ingest.ingestion import Ingestion, ReadContext
from replaylake.ingest.listing import listed, note_unreadable
from replaylake.ingest.manifest import (
    IngestedFile,
    dump_checksum,
    find_ingested,
    latest_ingested,
    new_ingested,
)
from replaylake.ingest.mappings import read_settings
from replaylake.ingest.old_residue import mark_old_residue
from replaylake.ingest.reading import DumpResult, Input, ReadDumps, read_dumps, read_quarantine
from replaylake.ingest.removal.erased_texts import ErasedTexts
from replaylake.ingest.report import CompactReport
from replaylake.ingest.rereading import Rereading
from replaylake.ingest.sources import Source, SourceFile
from replaylake.ingest.staging import Segment
from replaylake.ingest.tombstones import Tombstones
from replaylake.lake import windows
from replaylake.lake.context import JobContext
from replaylake.lake.holds import read_holds, require_holds
from replaylake.lake.plan import Change
from replaylake.lake.policy import Policy
from replaylake.lake.tables.rows import to_arrow
from replaylake.model.records.outdated import note_first_policy
from replaylake.runtime.workers import rare_garbage_collection

PAGE_FILES = 50_000
_WAKE_TRACES = 5000


@contextmanager
def ingesting(
    context: JobContext,
    policy: Policy,
    job: str,
    *,
    dry_run: bool = False,
    reread: Callable[[date], bool] | None = None,
) -> Iterator[Ingestion]:
    """Take the lease for a job that changes records, and so assembles their traces again.

    On the days that `reread` accepts, a record that is read again replaces the stored one.
    """
    lake, now, key = context.lake, context.now, context.lake.key
    settings = read_settings(lake.store, policy, now, reread=reread is not None)
    with (
        context.writing(job, dry_run=dry_run) as writer,
        writer.worker_pool(context.workers) as pool,
        rare_garbage_collection(),
    ):
        in_force = windows.in_force(lake.store, policy)
        if not dry_run:
            windows.remember(lake, now, in_force)
            note_first_policy(writer, in_force)
        limits, tombstones = windows.Windows(in_force, now), Tombstones(writer, key)
        rereading = erased_texts = None
        if reread is not None:
            require_holds(lake, writer.store)
            deleted = frozenset(file.day for file in writer.tables["cost_residue"].files)
            rereading = Rereading(reread, limits, read_holds(lake.store), tombstones, deleted)
            erased_texts = ErasedTexts(lake, writer)
        yield Ingestion(
            ReadContext(writer.files, key, now, dry_run, settings, erased_texts),
            writer,
            pool,
            context.progress,
            CompactReport(dry_run),
            limits,
            tombstones,
            rereading,
        )
        if not dry_run:
            regrade_follow_ups(writer)


def load_sources(
    ingestion: Ingestion, sources: list[Source], retry_quarantined: bool = False
) -> None:
    for page in _new_files(ingestion, sources, retry_quarantined):
        dumps = [file for file in page if file.kind == "dump"]
        dumps += _load_bodies(ingestion, [file for file in page if file.kind != "dump"])
        load_dumps(ingestion, dumps)


def retry_quarantine(ingestion: Ingestion, cause: str | None = None) -> None:
    ingestion.progress.begin("Retrying the quarantine")
    files = ingestion.writer.tables["quarantine"].files
    read = ingestion.workers.map(read_quarantine, [(ingestion.context, f, cause) for f in files])
    for segments in staging.in_batches(s for staged in read for s in staged if s.records):
        Batch(ingestion, segments).commit()


def _new_files(
    ingestion: Ingestion, sources: list[Source], retry: bool
) -> Iterator[list[SourceFile]]:
    def is_wanted_again(last: IngestedFile) -> bool:
        return (retry and not last.whole) or bool(ingestion.rereading and last.kind == "dump")

    listing = (file for source in sources for file in listed(ingestion, source))
    ingestion.progress.begin("Looking for new files")
    while page := {file.label: file for file in islice(listing, PAGE_FILES)}:
        known = latest_ingested(ingestion.writer, page)
        new = [
            file
            for label, file in page.items()
            if not (last := known.get(label))
            or not last.is_of(file)
            or (last.epoch < ingestion.writer.epoch and is_wanted_again(last))
        ]
        ingestion.report.files.unchanged += len(page) - len(new)
        unchanged = known.keys() - {file.label for file in new}
        ingestion.report.files.understood += sum(known[n].is_understood for n in unchanged)
        yield new


def _load_bodies(ingestion: Ingestion, files: list[SourceFile]) -> list[SourceFile]:
    """Give back the files that turn out to be dumps."""
    if not files:
        return []
    ingestion.progress.begin("Checking bodies", sum(file.entry.size for file in files))
    tasks = [
        (ingestion.context, share) for share in partitioning.shares(files, ingestion.workers.count)
    ]
    described = ingestion.workers.map(references.describe_bodies, tasks, ingestion.progress.advance)
    bodies, dumps = [], []
    known = latest_ingested(ingestion.writer, [file.label for file in files])
    for file, result in zip(files, (r for results in described for r in results), strict=True):
        if isinstance(result, IngestedFile) and result.kind == "dump":
            dumps.append(replace(file, kind="dump", name=None))
        elif isinstance(result, IngestedFile):
            result.follow(known.get(file.label))
            _mark_if_erased(ingestion, result)
            bodies.append(result)
            ingestion.report.files.bodies += 1
            ingestion.report.bytes_in += result.size
        elif not isinstance(result, FileNotFoundError):
            note_unreadable(ingestion, file.label, result)
    waiting = references.waiting_traces(ingestion.writer, bodies)
    for start in range(0, len(waiting), _WAKE_TRACES):
        Batch(ingestion, traces=waiting[start : start + _WAKE_TRACES]).commit(new_bodies=bodies)
    # Last, so that after a crash these files still count as new and wake the remaining traces.
    change = Change()
    change.add("sources", ingestion.writer.files.write("sources", to_arrow("sources", bodies)))
    ingestion.writer.commit(change)
    return dumps


def _mark_if_erased(ingestion: Ingestion, body: IngestedFile) -> None:
    names = (("body", name) for name in references.names_of(body))
    body.tainted = bool(ingestion.tombstones.until(*names))
    if body.kind == "blob" and ingestion.tombstones.until(("scrubbed body", body.content_id)):
        # With no name it serves no record, so the mention cannot come back, and the file goes.
        body.tainted, body.content_id, body.name, body.named_sha256 = True, None, None, None


def load_dumps(ingestion: Ingestion, files: list[SourceFile]) -> None:
    mark_old_residue(ingestion, files)
    if files:
        ingestion.progress.begin("Compacting", sum(file.entry.size for file in files))
    is_plain = not (ingestion.context.dry_run or ingestion.rereading)
    ready_after = ingestion.windows.newest_expiring_day if is_plain else None
    for wave in partitioning.waves(files, ingestion.workers.count):
        staged, results = read_wave(ingestion, wave, ready_after)
        inputs = [
            Input(file, result, new_ingested(ingestion.context.now, ingestion.writer.epoch, file))
            for file, result in zip(wave, results, strict=True)
        ]
        _account_for(ingestion, inputs)
        done = 0
        for segments in staging.in_batches(staged):
            finished, done = inputs[done : segments[-1].last_input], segments[-1].last_input
            Batch(ingestion, segments, inputs).commit([f for f in finished if not f.result.error])
        ingestion.report.files.understood += sum(f.ingested.is_understood for f in inputs)


def read_wave(
    ingestion: Ingestion, files: list[SourceFile], ready_after: date | None = None
) -> tuple[list[Segment], list[DumpResult]]:
    quarantine = ingestion.writer.tables["quarantine"].files
    tasks, first = [], 0
    for share, stripe in partitioning.striped_shares(files, ingestion.workers.count):
        tasks.append(ReadDumps(ingestion.context, share, first, quarantine, stripe, ready_after))
        first += len(share) if stripe.is_last else 0
    segments: list[Segment] = []
    results: list[DumpResult] = []
    read = ingestion.workers.map(read_dumps, tasks, ingestion.progress.advance)
    for task, (staged, found) in zip(tasks, read, strict=True):
        segments += staged
        if task.stripe.number:
            results[-1].join(*found)
        else:
            results += found
    return segments, results


def _account_for(ingestion: Ingestion, inputs: list[Input]) -> None:
    contents = {source.result.content_id for source in inputs if source.result.content_id}
    earlier = defaultdict(list)
    for reading in find_ingested(ingestion.writer, "content_id", contents):
        earlier[reading.content_id].append(reading)
    same_dumps = defaultdict(list)  # those that the lake has deleted too
    for reading in find_ingested(ingestion.writer, "dump_id", set(map(dump_checksum, contents))):
        same_dumps[reading.dump_id].append(reading)
    seen = {content for content, same in earlier.items() if any(r.whole for r in same)}
    known = latest_ingested(ingestion.writer, [source.file.label for source in inputs])
    for source in inputs:
        if source.result.error is None:
            content = source.ingested.content_id = source.result.content_id
            source.ingested.follow(known.get(source.file.label))
            source.is_copy = content is not None and content in seen
            source.was_read = content in earlier
            seen.add(content)
            source.ingested.dump_id = dump_checksum(content or source.file.entry.version)
            same = earlier.get(content, []) + same_dumps[source.ingested.dump_id]
            unloaded.follow(source.ingested, source.file, same, known.get(source.file.label))
            ingestion.report.files.read += 1
            ingestion.report.bytes_in += source.file.entry.size
        elif not isinstance(source.result.error, FileNotFoundError):  # moved since the listing
            note_unreadable(ingestion, source.file.label, source.result.error)
