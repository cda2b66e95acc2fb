"""Making the rows of a segment's traces, as if the lake held nothing that bears on them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date

import pyarrow as pa
from msgspec import Struct

from replaylake.ingest import staging
from replaylake.ingest.identities import User
from replaylake.ingest.ingestion import ReadContext
from replaylake.ingest.staging import Staged
from replaylake.ingest.thread_plan import placed_records
from replaylake.lake.key import Key
from replaylake.lake.tables import index
from replaylake.lake.tables.rows import pack, to_ipc, unpack
from replaylake.model.records import runs
from replaylake.model.records.assembly import Assembly, Placement, assemble
from replaylake.model.records.conversations import is_follow_up
from replaylake.model.records.evidence import evidence_for
from replaylake.model.records.facts import CONTEXT, NATIVE, Call, Facts
from replaylake.model.records.likeness import library
from replaylake.model.records.people import author_of
from replaylake.runtime.storage import Store


class Keys(Struct):
    """What the holder reads. The tables are in Arrow's IPC format."""

    records: bytes
    deliveries: bytes  # rows of `trace_index`, with the number of an input for its dump
    users: set[User]


def make_ready(context: ReadContext, after: date, segment: str, staged: Sequence[Staged]) -> int:
    """Gives the number of records. Only traces of days later than `after` can be ready."""
    by_trace: dict[str, list[int]] = defaultdict(list)
    for position, item in enumerate(staged):
        if isinstance(item.facts, Facts):
            by_trace[item.facts.trace_id].append(position)
    positions: list[int] = []
    placements: list[Placement] = []
    rows: list[Facts] = []
    run_rows: list[runs.RunRow] = []
    for in_trace in by_trace.values():
        if assembly := _assembled([staged[n] for n in in_trace], context.key, after):
            positions += in_trace
            placements += assembly.placements
            rows += assembly.rows
            run_rows += runs.summarise_runs(assembly.rows)
    if not positions:
        return 0
    tables: dict[str, Sequence[Struct]] = {
        "calls": [row for row in rows if isinstance(row, Call)],
        "events": [row for row in rows if not isinstance(row, Call)],
        "evidence": [evidence_for(each) for each in placements if not each.is_row],
        "runs": run_rows,
    }
    encoded = {name: pack(name, of) for name, of in tables.items() if of}
    staging.save(context.store, f"{segment}.rows", encoded)
    keys = _keys([staged[n] for n in positions], positions, placements)
    staging.save(context.store, f"{segment}.keys", keys)
    return len(positions)


def read_keys(store: Store, segment: str) -> Keys:
    return staging.load(store, f"{segment}.keys", Keys)


def read_rows(store: Store, segment: str) -> dict[str, pa.Table]:
    encoded = staging.load(store, f"{segment}.rows", dict[str, bytes])
    return {table: unpack(table, data) for table, data in encoded.items()}


def library_name(call: Call) -> str:
    return NATIVE if call.emitter == NATIVE else repr(library(call))


def _assembled(items: list[Staged], key: Key, after: date) -> Assembly | None:
    """With its placements in the order of the items. None if the holder must see the trace."""
    records = []
    for item in items:
        record = item.facts
        if item.is_aside or not isinstance(record, Facts) or not _stands_alone(record, after):
            return None
        records.append(record)
    if len(records) > 1 and not _are_distinct(records):
        return None
    assembly = assemble(records, key)
    for placement in assembly.placements:
        if not (placement.is_row or _has_its_owner(placement, key)):
            return None
    if len(records) > 1:
        placed = {id(placement.record): placement for placement in assembly.placements}
        assembly.placements = [placed[id(record)] for record in records]
    return assembly


def _stands_alone(record: Facts, after: date) -> bool:
    """It names nothing that only the lake can supply, and is not past a window."""
    if record.refs or record.ts.date() <= after or "~" in record.trace_id:  # as in a long trace
        return False
    if author_of(record):  # who may have been erased
        return False
    if isinstance(record, Call):
        return not (record.batch_key or (record.previous_response_id and is_follow_up(record)))
    return runs.is_step(record)


def _are_distinct(records: list[Facts]) -> bool:
    """Otherwise admission has a duplicate or a conflict to judge."""
    identities = {record.identity for record in records}
    checksums = {record.record_checksum for record in records}
    return len(identities) == len(checksums) == len(records) < runs.LONGEST


def _has_its_owner(placement: Placement, key: Key) -> bool:
    """Then the tombstones of its partition's owner are all that can name its user."""
    record, partition = placement.record, placement.partition
    if record.subject and record.tenant_id is None:
        return key.bind(partition.tenant_id, record.subject) == partition.subject
    return record.subject in (None, partition.subject)


def _keys(items: list[Staged], positions: list[int], placements: list[Placement]) -> Keys:
    records = [placement.record for placement in placements]
    partitions = [placement.partition for placement in placements]
    calls = [record if isinstance(record, Call) else None for record in records]
    inputs = [item.input for item in items]
    trace_keys = list(map(index.trace_key, (record.trace_id for record in records)))
    columns = {
        "position": pa.array(positions, pa.int32()),
        "input": pa.array(inputs, pa.int32()),
        "trace_key": pa.array(trace_keys, pa.int64()),
        "is_native": _flags(record.emitter == NATIVE for record in records),
        "names_user": _flags(bool(record.subject) for record in records),
        "is_context": _flags(getattr(record, "kind", None) == CONTEXT for record in records),
        "library": pa.array([call and library_name(call) for call in calls], pa.string()),
        "response_id": pa.array([call and call.response_id for call in calls], pa.string()),
    }
    table = placed_records(records, partitions, [item.slot for item in items])
    for name, column in columns.items():
        table = table.append_column(name, column)
    checksums = [record.record_checksum for record in records]
    days = [partition.day for partition in partitions]
    deliveries = index.deliveries(zip(trace_keys, days, inputs, checksums, strict=True))
    users = {(r.tenant_id, item.user) for r, item in zip(records, items, strict=True) if item.user}
    return Keys(to_ipc(table), to_ipc(deliveries), users)


def _flags(values: Iterable[bool]) -> pa.Array:
    return pa.array(list(values), pa.bool_())
