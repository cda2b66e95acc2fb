"""Turning staged bodies into threads and blobs, and moving stored ones to another partition."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from replaylake.ingest import staging
from replaylake.ingest.ingestion import Ingestion, ReadContext
from replaylake.ingest.staged_payloads import read_payloads
from replaylake.ingest.staging import Segment, Slot, Staged, Stager
from replaylake.ingest.thread_plan import placed_records, plan_threads
from replaylake.lake.plan import Change
from replaylake.lake.tables.delta import FileSwap
from replaylake.lake.tables.files import FIRST_ZSTD_LEVEL, DataFile, FileWriter
from replaylake.lake.writer import staging_key
from replaylake.model.payloads import blobs
from replaylake.model.payloads.blobs import Blob, BlobReader, blob_name, write_blobs
from replaylake.model.payloads.columns import ThreadColumns
from replaylake.model.payloads.parts import Parts
from replaylake.model.payloads.table import drop_entries, find_entries
from replaylake.model.payloads.thread import RecordKey
from replaylake.model.records.assembly import PayloadPartition
from replaylake.model.records.facts import Facts
from replaylake.runtime.batching import batched
from replaylake.runtime.storage import Store
from replaylake.runtime.workers import Advance

_SMALLEST_SHARE = 5000
_GROUP_BYTES = 2 << 20  # `dedupe` holds a row group of each file in memory
_TAKEN_OUT_BYTES = 8 << 20


@dataclass(frozen=True)
class _WriteThreads:
    context: ReadContext
    plan: pa.Table
    blob_files: Sequence[DataFile]


def start_writing(
    ingestion: Ingestion,
    segments: Iterable[Segment],
    staged: Sequence[tuple[Facts, Slot]],
    partitions: Mapping[RecordKey, PayloadPartition],
    ready: pa.Table | None,
) -> Callable[[Change], None]:
    """Set the workers going, and give a function that adds their files to a change."""
    blob_files = ingestion.writer.tables["blobs"].files
    records = [record for record, _ in staged]
    places = [partitions[record.trace_id, record.record_checksum] for record in records]
    placed = placed_records(records, places, [slot for _, slot in staged])
    if ready is not None:
        placed = pa.concat_tables([placed, ready.select(placed.column_names)])
    tasks = []
    for batch in staging.in_batches(segments):
        keys = pa.array([segment.key for segment in batch])
        in_batch = placed.filter(pc.is_in(placed["segment"], keys))
        share_records = max(-(-len(in_batch) // ingestion.workers.count), _SMALLEST_SHARE)
        for plan in plan_threads(in_batch, share_records):
            tasks.append(_WriteThreads(ingestion.context, plan, blob_files))
    results = ingestion.workers.start(_write_threads, tasks)

    def finish(change: Change) -> None:
        staged_blobs = []
        for files, blobs_key in results():
            change.add("payloads", files)
            staged_blobs += [blobs_key] if blobs_key else []
        if staged_blobs:
            change.add(
                "blobs",
                ingestion.workers.map(write_staged_blobs, [(ingestion.writer.files, staged_blobs)])[
                    0
                ],
            )
            ingestion.writer.store.delete(staged_blobs)

    return finish


def _write_threads(task: _WriteThreads, advance: Advance) -> tuple[list[DataFile], str | None]:
    store = task.context.store
    entries, bodies, parts, always = _staged_bodies(store, task.plan)
    columns = ThreadColumns(entries, bodies, parts)
    names, new_blobs = _choose_blobs(columns, parts, always, BlobReader(store, task.blob_files))
    files, writer = [], replace(task.context.files, zstd_level=FIRST_ZSTD_LEVEL)
    groups = columns.row_groups(names, _GROUP_BYTES)
    for day, of_day in groupby(groups, key=lambda group: group["day"][0].as_py()):
        files += writer.write_groups("payloads", day, of_day)
    if not new_blobs:
        return files, None
    key = f"{staging_key(task.context.files.epoch)}.blobs"
    staging.save(store, key, new_blobs)
    return files, key


def _staged_bodies(store: Store, plan: pa.Table) -> tuple[pa.Table, pa.Table, Parts, list[int]]:
    """What `ThreadColumns` takes, and the numbers of the parts that are always blobs."""
    keys = plan["segment"].unique()
    segments = [read_payloads(store, key.as_py()) for key in keys]
    parts, bodies, numbers, always = Parts([each.parts for each in segments]), [], [], []
    checksums = np.zeros(len(plan), np.int64)
    for key, payloads, first in zip(keys, segments, parts.starts.tolist(), strict=False):
        records = pc.indices_nonzero(pc.equal(plan["segment"], key)).to_numpy()
        entries = plan["entry"].to_numpy()[records]
        checksums[records] = payloads.checksums.take(entries)
        record_of_entry = np.full(len(payloads.checksums), -1)
        record_of_entry[entries] = records
        record_of_body = record_of_entry[payloads.entries]
        wanted = payloads.numbers.filter(is_wanted := record_of_body >= 0)
        staged = pa.table({"record": record_of_body, "name": payloads.names}).filter(is_wanted)
        bodies.append(staged.append_column("length", pc.list_value_length(wanted)))
        numbers.append(wanted.values.to_numpy() + first)
        always += [number + first for number in payloads.always_blobs]
    hashes = pa.concat_arrays([each.hashes for each in segments])
    firsts = parts.first_copies(np.concatenate([*numbers, np.array(always, np.int32)]), hashes)
    of_bodies, of_always = np.split(firsts, [len(firsts) - len(always)])
    table = pa.concat_tables(bodies)
    starts = np.append(0, np.cumsum(table["length"]))
    table = table.append_column("numbers", pa.ListArray.from_arrays(starts, of_bodies))
    with_checksums = plan.append_column("checksum", pa.array(checksums))
    return with_checksums, table.sort_by("record"), parts, of_always.tolist()


def _choose_blobs(
    columns: ThreadColumns, parts: Parts, always: list[int], stored: BlobReader
) -> tuple[dict[int, bytes], list[Blob]]:
    """The blob's name for each use of a part that becomes one, and the blobs that are new."""
    tenants, subjects = (columns.threads[name].to_pylist() for name in ("tenant_id", "subject"))
    must_be_blob = parts.sizes >= blobs.LARGE_BYTES
    must_be_blob[always] = True
    users: dict[tuple[str, int], dict[int, str | int]] = defaultdict(dict)
    for use, thread, number in columns.uses_of(must_be_blob | (parts.sizes >= blobs.SHARED_BYTES)):
        # Threads with no subject may each be somebody else's.
        users[tenants[thread], number][use] = subjects[thread] or thread
    names, new_blobs = dict[int, bytes](), []
    for (tenant, number), by_use in users.items():
        sha256 = blob_name(part := parts[number])
        is_known, is_shared = stored.has_whole((tenant, sha256)), len({*by_use.values()}) > 1
        if is_known or is_shared or must_be_blob[number]:
            names |= dict.fromkeys(by_use, sha256)
            new_blobs += [] if is_known else [Blob(tenant, sha256, len(part), part)]
    return names, new_blobs


def write_staged_blobs(task: tuple[FileWriter, list[str]], advance: Advance) -> list[DataFile]:
    """Several workers may have found the same blob, so one task writes them all."""
    writer, keys = task

    def distinct() -> Iterator[Blob]:
        seen = set()
        for key in keys:
            for blob in staging.load(writer.store, key, list[Blob]):
                if (blob.tenant_id, blob.sha256) not in seen:
                    seen.add((blob.tenant_id, blob.sha256))
                    yield blob

    return write_blobs(writer, distinct())


@dataclass(frozen=True)
class TakeOut:
    """Remove records' payloads from one day's files, and stage again those with `moving` facts."""

    context: ReadContext
    files: Sequence[DataFile]
    blob_files: Sequence[DataFile]
    partitions: Mapping[RecordKey, PayloadPartition]
    moving: Mapping[RecordKey, Facts]


def take_out(task: TakeOut, advance: Advance) -> tuple[FileSwap, list[Segment]]:
    store = task.context.store
    stager = Stager(task.context)
    reader = BlobReader(store, task.blob_files)
    subjects = {partition.subject for partition in task.partitions.values()}
    holders: set[DataFile] = set()
    found = find_entries(store, task.files, task.partitions, subjects)
    for some in batched(found, _TAKEN_OUT_BYTES, lambda each: sum(map(len, each[1].parts))):
        holders.update(file for file, _, _ in some)
        moving = [(thread, entry) for _, thread, entry in some if entry.key in task.moving]
        reader.preload(thread for thread, _ in moving)
        for thread, entry in moving:
            bodies = thread.bodies(entry, reader.read)
            stager.add(Staged(task.moving[entry.key], stager.put(bodies)))
    return drop_entries(task.context.files, list(holders), task.partitions), stager.close()
