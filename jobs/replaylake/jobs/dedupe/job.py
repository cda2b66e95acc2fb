"""The `dedupe` job."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from replaylake.ingest.removal.blob_uses import blob_uses
from replaylake.ingest.removal.blobs import SweptBlobs, require_blobs, sweep_blobs
from replaylake.ingest.removal.files import Swept, require_live_files, sweep_files
from replaylake.ingest.threads import write_staged_blobs
from replaylake.jobs.dedupe import sharing, threads
from replaylake.jobs.dedupe.ownerless import SmallFiles, small_files
from replaylake.jobs.dedupe.slices import SLICE_BYTES, Slice, slice_day
from replaylake.lake.changed_days import changed_days, files_by_day, signature
from replaylake.lake.context import JobContext
from replaylake.lake.plan import Change
from replaylake.lake.state import read_state, write_state
from replaylake.lake.tables.delta import FileSwap
from replaylake.lake.tables.files import DataFile, FileWriter
from replaylake.lake.tables.scan import read_groups
from replaylake.lake.writer import Writer
from replaylake.model.payloads.blobs import BlobKey
from replaylake.runtime.progress import Progress
from replaylake.runtime.workers import Advance, Workers, rare_garbage_collection

_ZSTD_LEVEL = 16  # from here zstd stops spending matches on random ids
_TEXT_ZSTD_LEVEL = 12  # level 16 would save 3% of the text, in five times as long
_SKELETONS = ("calls", "events", "evidence", "runs", "late_payloads")
_DAYS_AT_ONCE = 31
_ROWS_AT_ONCE = 400_000
_ROWS_WORTH_RECOMPRESSING = 1000


class DedupeReport(Struct):
    days: int = 0
    files_before: int = 0
    files_after: int = 0
    live_bytes_before: int = 0
    live_bytes_after: int = 0
    # Of the payloads of those days:
    body_bytes: int = 0
    distinct_bytes: int = 0
    saved_by_deduplication: int = 0
    saved_by_compression: int = 0
    blobs_added: int = 0
    blobs: SweptBlobs = field(default_factory=SweptBlobs)
    superseded: Swept = field(default_factory=Swept)
    seconds: float = 0.0


def dedupe(context: JobContext) -> DedupeReport:
    lake, now, progress = context.lake, context.now, context.progress
    started, report = time.monotonic(), DedupeReport()
    with context.writing("dedupe") as writer, rare_garbage_collection():
        require_live_files(writer)
        report.files_before, report.live_bytes_before = _live(writer)
        done = read_state(lake.store, "dedupe", dict[date, int], {})
        days = _days(writer)
        changed = sorted(changed_days(days, done))
        size = sum(file.size for day in changed for file in days[day])
        with writer.worker_pool(Workers.count_for_bytes(size, context.workers)) as pool:
            require_blobs(writer)
            for start in range(0, len(changed), _DAYS_AT_ONCE):
                _merge(writer, pool, changed[start : start + _DAYS_AT_ONCE], report, progress)
            report.blobs = sweep_blobs(writer, merge_small_files=True)
        if changed or done.keys() != days.keys():
            write_state(lake.store, "dedupe", {d: signature(f) for d, f in _days(writer).items()})
        report.superseded = sweep_files(writer, now, at_once=lambda _: False)
        report.files_after, report.live_bytes_after = _live(writer)
    report.days, report.seconds = len(changed), round(time.monotonic() - started, 3)
    return report


def _days(writer: Writer) -> dict[date, list[DataFile]]:
    """The days that have something to merge."""
    days = files_by_day(writer.tables, ["payloads"])
    for table in _SKELETONS:
        for day, files in files_by_day(writer.tables, [table]).items():
            if len(files) > 1:
                days.setdefault(day, []).extend(files)
    return days


def _merge(
    writer: Writer, pool: Workers, days: list[date], report: DedupeReport, progress: Progress
) -> None:
    store, tables = writer.store, writer.tables
    slow = _compressing(writer)
    hot = {day: files for day in days if (files := tables["payloads"].on_days([day]))}
    shares = pool.shares([file for files in hot.values() for file in files], smallest=1)
    shared = sharing.shared_parts(pool.map(sharing.large_parts, [(store, s) for s in shares]))

    change, distinct = Change(), 0
    for files in hot.values():
        change.swap("payloads", FileSwap(remove=files))
    sliced = pool.each(partial(slice_day, store), list(hot.values()))
    slices = [piece for of_day in sliced for piece in of_day]
    progress.begin("Merging days", len(slices))
    for merged in _merge_in_waves(writer, pool, deque(slices), shared, report, progress):
        change.add("payloads", merged.files)
        report.body_bytes += merged.sizes.bodies
        distinct += merged.sizes.parts

    groups = [
        (slow, table, group, small_files(tables[table].on_days([day])))
        for table in _SKELETONS
        for day in days
        for group in _to_merge(tables[table].on_days([day]))
        if len(group) > 1 or (day in hot and group[0].rows >= _ROWS_WORTH_RECOMPRESSING)
    ]
    for (_, table, *_), swap in zip(groups, pool.map(_merge_rows, groups), strict=True):
        change.swap(table, swap)
    writer.commit(change)
    _count_savings(writer, list(hot), distinct, report)


def _merge_in_waves(
    writer: Writer,
    pool: Workers,
    slices: deque[Slice],
    shared: frozenset[int],
    report: DedupeReport,
    progress: Progress,
) -> Iterator[threads.Merged]:
    """Each wave's new blobs are committed at once, so that the next wave uses them."""
    slow = _compressing(writer)
    while slices:
        wave = [slices.popleft()]
        while slices and sum(s.size for s in wave) <= (pool.count - 0.5) * SLICE_BYTES:
            wave.append(slices.popleft())
        tasks = [threads.MergeSlice(slow, s, writer.tables["blobs"].files, shared) for s in wave]
        results, staged = pool.map(threads.merge_slice, tasks, progress.advance), []
        digests: dict[BlobKey, bytes] = {}
        for piece, merged in zip(wave, results, strict=True):
            if any(digests.get(name, own) != own for name, own in merged.digests.items()):
                # Two excerpts came by one name. In a later wave, this slice sees that it is taken.
                writer.store.delete(file.key for file in merged.files)
                slices.append(piece)
            else:
                digests |= merged.digests
                staged += [merged.staged_blobs] if merged.staged_blobs else []
                yield merged
        (new_blobs,) = pool.map(write_staged_blobs, [(slow, staged)])
        writer.store.delete(merged.staged_blobs for merged in results if merged.staged_blobs)
        change = Change()
        change.add("blobs", new_blobs)
        writer.commit(change)
        report.blobs_added += len(digests)


def _compressing(writer: Writer) -> FileWriter:
    return replace(writer.files, zstd_level=_ZSTD_LEVEL, text_zstd_level=_TEXT_ZSTD_LEVEL)


def _to_merge(files: list[DataFile]) -> list[list[DataFile]]:
    groups: list[list[DataFile]] = []
    for file in sorted(files, key=lambda file: file.rows):
        if not groups or sum(f.rows for f in (*groups[-1], file)) > _ROWS_AT_ONCE:
            groups.append([])
        groups[-1].append(file)
    return groups


def _merge_rows(
    task: tuple[FileWriter, str, Sequence[DataFile], SmallFiles], advance: Advance
) -> FileSwap:
    writer, table, files, small = task
    rows = pa.concat_tables(rows for file in files for rows in read_groups(writer.store, file))
    if "subject" not in rows.column_names:
        return FileSwap(writer.write(table, rows), list(files))
    has_user = pc.field("subject").is_valid()
    ownerless = small.writer(writer).write(table, rows.filter(~has_user))
    return FileSwap(writer.write(table, rows.filter(has_user)) + ownerless, list(files))


def _count_savings(writer: Writer, days: list[date], in_threads: int, report: DedupeReport) -> None:
    """Blobs count once, with their share of the bytes of `blobs`."""
    files, blob_files = writer.tables["payloads"].on_days(days), writer.tables["blobs"].files
    in_blobs = in_all_blobs = 0
    for uses in blob_uses(writer, files):
        sizes, is_used = uses.stored["size"].to_numpy(), uses.stored["is_used"].to_numpy()
        in_blobs += int(sizes[is_used & uses.stored["is_first"].to_numpy()].sum())
        in_all_blobs += int(sizes.sum())
    share = in_blobs / max(in_all_blobs, 1)
    on_disk = sum(file.size for file in files) + round(share * sum(f.size for f in blob_files))
    report.saved_by_compression += in_threads + in_blobs - on_disk
    report.distinct_bytes += in_threads + in_blobs
    report.saved_by_deduplication = report.body_bytes - report.distinct_bytes


def _live(writer: Writer) -> tuple[int, int]:
    sizes = [file.size for table in writer.tables.values() for file in table.files]
    return len(sizes), sum(sizes)
