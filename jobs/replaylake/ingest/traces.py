"""Stored traces: finding them, and writing what new evidence changes in their rows."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import date
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from replaylake.ingest import links
from replaylake.ingest.ready.choosing import ReadyTraces
from replaylake.ingest.rows import NewRows, start_writing_rows
from replaylake.ingest.tombstones import Tombstones
from replaylake.lake.key import Key
from replaylake.lake.plan import Change
from replaylake.lake.tables import index
from replaylake.lake.tables.files import DataFile
from replaylake.lake.tables.rewrite import drop_rows
from replaylake.lake.tables.rows import from_arrow
from replaylake.lake.tables.scan import find_rows, values_of
from replaylake.lake.writer import Writer
from replaylake.model.payloads.thread import RecordKey
from replaylake.model.records import conversations, tiers
from replaylake.model.records.assembly import (
    Assembly,
    PayloadPartition,
    Placement,
    assemble,
    needs_no_merge,
    partition_of,
)
from replaylake.model.records.evidence import Evidence, evidence_for, key_of
from replaylake.model.records.facts import NATIVE, TABLE_OF, Call, Facts
from replaylake.model.records.grade import NO_CONTENT
from replaylake.model.records.runs import RunRow, is_step, summarise_runs
from replaylake.runtime.workers import Workers

# A row's trace, with its record's checksum or, for a run, its tenant.
RowKey = tuple[str, int | str]
PlacedRow = tuple[tuple[str, RowKey], Struct]


class Traces:
    """The traces that one batch touches. Callers edit `records`, then `reassemble`."""

    def __init__(self, writer: Writer, trace_ids: Collection[str]) -> None:
        self._writer = writer
        self._stored: dict[str, Assembly] = defaultdict(lambda: Assembly([], []))
        self._stored_runs: dict[str, list[RunRow]] = defaultdict(list)
        self._file_of: dict[tuple[str, RowKey], DataFile] = {}
        self._joined: dict[str, set[str]] = defaultdict(set)  # traces that share a stored row
        self._index: set[index.IndexEntry] = set()
        self.records: dict[str, dict[int, Facts]] = {}
        self._load(trace_ids)
        self.changed: set[str] = set()
        self.old_partitions: dict[RecordKey, PayloadPartition] = {}
        self.partitions: dict[RecordKey, PayloadPartition] = {}
        self.other_traces: dict[RecordKey, str] = {}
        self.expired: set[RecordKey] = set()  # their rows keep no payload
        self.retention: dict[RecordKey, tiers.RetentionState] = {}  # set for their runs
        self.read_before: set[RecordKey] = set()  # not stored, and no new arrivals either
        self._states: dict[RecordKey, tiers.RetentionState] = {}
        self.erased: dict[RecordKey, Facts] = {}
        self.erased_rows: list[Facts] = []
        self.rows_updated = 0
        self.is_paired: dict[str, bool] = {}  # by the trace of a batch's result
        self._emitter_days: set[date] = set()
        self._batch_keys: set[index.IndexEntry] = set()
        self._added: dict[str, list[Any]] = defaultdict(list)
        self._appended: list[list[Facts]] = []
        self._dropped: dict[str, set[RowKey]] = defaultdict(set)

    def put(self, record: Facts) -> None:
        self.records[record.trace_id][record.record_checksum] = record
        self.changed.add(record.trace_id)

    def remove(self, record: Facts) -> None:
        del self.records[record.trace_id][record.record_checksum]
        self.changed.add(record.trace_id)

    def load(self, trace_ids: Iterable[str]) -> None:
        if new := set(trace_ids) - self.records.keys():
            self._load(new)

    def stored_rows(self, keys: Collection[RecordKey]) -> list[Facts]:
        traces = {trace for trace, _ in keys} & self._stored.keys()
        return [row for trace in traces for row in self._stored[trace].rows if key_of(row) in keys]

    def retention_of(self, key: RecordKey) -> tiers.RetentionState:
        """Of a stored record, which has the state of its row."""
        if key not in self._states:
            self._states |= tiers.states_of_records(self._with_joined(key[0]))
        return self._states.get(key, tiers.HOT)

    def expired_beside(self, keys: Collection[RecordKey]) -> list[Facts]:
        """The records without a payload in the runs of these stored ones."""
        stored = (a for trace in {trace for trace, _ in keys} for a in self._with_joined(trace))
        placements = {key_of(p.record): p for assembly in stored for p in assembly.placements}
        runs = {placements[key].run_day for key in keys if key in placements}
        return [
            self.records[trace][checksum]
            for (trace, checksum), placement in placements.items()
            if placement.run_day in runs
            and checksum in self.records[trace]
            and self.retention_of((trace, checksum)).tier == "expired"
        ]

    def assemblies(self, key: Key) -> Iterator[Assembly]:
        self.changed.update(self.records)
        for together in links.assembled_together(self._linked(), self._joined, self.changed):
            yield self._assemble(together, key)

    def _with_joined(self, trace: str) -> list[Assembly]:
        """The stored trace, and those that share a row with it."""
        self.load(joined := {trace, *self._joined.get(trace, ())})
        return [self._stored[each] for each in joined if each in self._stored]

    def _linked(self) -> dict[str, dict[int, Facts]]:
        """The changed traces, those that share a call with them, and so on. Loads what it lacks."""
        days = {day for key, day in self._index if key == index.EMITTERS_KEY}
        reached, newest = set(self.changed), self.changed
        while newest:
            records = [record for trace in newest for record in self.records[trace].values()]
            joined = {other for trace in newest for other in self._joined.get(trace, ())}
            joined |= links.batch_traces(self._writer, records) if days else set()
            newest = (links.linked_traces(self._writer, records, days, reached) | joined) - reached
            reached |= newest
            self.load(newest)
        return {trace: self.records[trace] for trace in reached}

    def reassemble(self, key: Key, tombstones: Tombstones, *, erasing: bool = False) -> None:
        for together in links.assembled_together(self._linked(), self._joined, self.changed):
            old = [self._stored[trace] for trace in together if trace in self._stored]
            is_new = len(together) == 1 and not (old or self.retention)
            is_new &= together[0] not in self._stored_runs  # which outlive rows that were lost
            records = list(self.records[together[0]].values()) if is_new else []
            if is_new and needs_no_merge(records) and not tombstones.may_cover(records):
                self._append(together[0])
                continue
            new = self._assemble(together, key)
            while tombstones and (doomed := _doomed(tombstones, old, new, erasing)):
                self._erase(doomed, old)
                new = self._assemble(together, key)
            if tombstones and (lines := tombstones.batch_results.set_apart(new.placements)):
                for line in lines:
                    self.records[line.trace_id][line.record_checksum] = line
                new = self._assemble(together, key)
            for row in new.rows:
                if isinstance(row, Call) and row.vantage == "batch_result":
                    self.is_paired[row.trace_id] = NO_CONTENT not in row.replay_gaps
            self.expired |= tiers.carry_over(old, new, self.retention, self._may_wait)
            old_runs = [run for trace in together for run in self._stored_runs.get(trace, ())]
            self._compare(_table_rows(old, old_runs), _table_rows([new], _runs(new.rows, together)))
            self.old_partitions.update(
                (key_of(p.record), p.partition) for a in old for p in a.placements
            )
            for placement in new.placements:
                record = placement.record
                self.partitions[record.trace_id, record.record_checksum] = placement.partition
                if placement.other_trace:
                    self.other_traces[key_of(record)] = placement.other_trace
                if record.emitter != NATIVE:
                    self._emitter_days.add(placement.partition.day)
                if isinstance(record, Call) and record.batch_key:
                    self._batch_keys.add(
                        (index.batch_key(record.batch_key), placement.partition.day)
                    )
        self._grade_follow_ups()

    def _may_wait(self, record: Facts) -> bool:
        """In an expired run. A replay's result never outlasts its call."""
        is_new = key_of(record) not in self.read_before
        return bool(record.bodies or record.refs) and is_new and is_step(record)

    def _grade_follow_ups(self) -> None:
        """So that most are written once. `ingest.conversations` sees to the stored ones."""
        calls = self.changed_calls()[1]
        if follow_ups := [call for call in calls if conversations.is_follow_up(call)]:
            parents = conversations.Parents(calls)
            parents.load(self._writer.store, self._writer.tables["calls"], follow_ups)
            conversations.regrade(follow_ups, parents)

    def _append(self, trace: str) -> None:
        """The usual trace is new, and its records are its rows."""
        records = list(self.records[trace].values())
        for record in records:
            self.partitions[trace, record.record_checksum] = partition_of(record)
        self._appended.append(records)

    def partition_of(self, key: RecordKey) -> PayloadPartition | None:
        """Also of a record whose trace has not changed."""
        if key not in self.partitions and key not in self.old_partitions and key[0] in self._stored:
            self.old_partitions.update(
                (key_of(p.record), p.partition) for p in self._stored[key[0]].placements
            )
        return self.partitions.get(key) or self.old_partitions.get(key)

    def _assemble(self, together: list[str], key: Key) -> Assembly:
        return assemble([r for trace in together for r in self.records[trace].values()], key)

    def _erase(self, doomed: list[Placement], old: list[Assembly]) -> None:
        records = {key_of(placement.record): placement.record for placement in doomed}
        self.erased |= records
        self.erased_rows += (row for a in old for row in a.rows if key_of(row) in records)
        for trace, checksum in records:
            del self.records[trace][checksum]

    def changed_calls(self) -> tuple[set[RowKey], list[Call]]:
        added = chain(self._added.get("calls", ()), *self._appended)
        return self._dropped.get("calls", set()), [row for row in added if isinstance(row, Call)]

    def write(
        self,
        change: Change,
        workers: Workers,
        dumps: Mapping[RecordKey, int | None],
        ready: ReadyTraces,
    ) -> Callable[[Change], None]:
        """Give a function that waits for the new rows' files, and adds them to the change."""
        files = self._writer.files
        rows = NewRows(**self._added, whole_traces=self._appended, ready=ready.rows)
        add_rows = start_writing_rows(workers, files, rows)
        for table, keys in self._dropped.items():
            holders = {self._file_of[table, key] for key in keys}
            change.swap(table, drop_rows(files, table, holders, partial(_has_key, table, keys)))
        delivered = (
            (index.trace_key(key[0]), partition.day, dumps.get(key), key[1])
            for key, partition in self.partitions.items()
            if key not in self.old_partitions
        )
        deliveries = index.deliveries(delivered, {key for key, _ in self._index})
        stored = (key for key in self.old_partitions if key in self.partitions)
        days = {(key[0], self.partitions[key].day) for key in stored}
        entries = {(index.trace_key(trace), day) for trace, day in days}
        entries |= {(index.EMITTERS_KEY, day) for day in self._emitter_days | ready.emitter_days}
        entries |= self._batch_keys
        entries -= self._index
        entries -= set(values_of(deliveries, "key", "day")) if days else set()
        change.add(index.TABLE, index.write(files, entries, deliveries, ready.deliveries))
        return add_rows

    def _load(self, trace_ids: Collection[str]) -> None:
        store, tables = self._writer.store, self._writer.tables
        keys = [*map(index.trace_key, trace_ids), *([] if self.records else [index.EMITTERS_KEY])]
        entries = index.find(store, tables, keys)
        self._index |= entries
        days = {day for key, day in entries if key != index.EMITTERS_KEY}
        for kind, table in TABLE_OF.items():
            for file, rows in find_rows(store, tables[table].on_days(days), "trace_id", trace_ids):
                for row in from_arrow(rows, kind):
                    self._file_of[table, key_of(row)] = file
                    stored = self._stored[row.trace_id]
                    stored.rows.append(row)
                    if not row.derived:
                        stored.placements.append(Placement(row, partition_of(row), is_row=True))
        for file, rows in find_rows(store, tables["evidence"].on_days(days), "trace_id", trace_ids):
            for evidence in from_arrow(rows, Evidence):
                self._file_of["evidence", key_of(evidence)] = file
                self._stored[evidence.trace_id].placements.append(evidence.placement())
        for trace, other in links.stored_joins(self._writer, self._stored, trace_ids):
            self._joined[trace].add(other)
            self._joined[other].add(trace)
        for file, rows in find_rows(store, tables["runs"].on_days(days), "trace_id", trace_ids):
            for run in from_arrow(rows, RunRow):
                self._file_of["runs", (run.trace_id, run.tenant_id)] = file
                self._stored_runs[run.trace_id].append(run)
        for trace in trace_ids:
            placements = self._stored[trace].placements if trace in self._stored else ()
            self.records[trace] = {p.record.record_checksum: p.record for p in placements}

    def _compare(self, old: Iterable[PlacedRow], new: Iterable[PlacedRow]) -> None:
        before = dict(old)
        for place, row in new:
            if before and before.get(place) == row:
                del before[place]
            else:
                self._added[place[0]].append(row)
        for table, key in before:
            self._dropped[table].add(key)
            self.rows_updated += table in TABLE_OF.values()


def _doomed(
    tombstones: Tombstones, old: list[Assembly], new: Assembly, erasing: bool
) -> list[Placement]:
    stored = {key_of(each.record): each for assembly in old for each in assembly.placements}
    doomed = tombstones.doomed(new.placements, stored)
    if erasing or not doomed or not any(map(tombstones.owner_erased, stored.values())):
        return doomed
    # A request is open. What is already stored is its to count and remove.
    return [placement for placement in doomed if key_of(placement.record) not in stored]


def _runs(rows: list[Facts], traces: list[str]) -> list[RunRow]:
    """A trace has no run if it only gave context, or if its calls are rows of other traces."""
    if len(traces) == 1:
        return summarise_runs(rows)
    by_trace = defaultdict(list)
    for row in rows:
        by_trace[row.trace_id].append(row)
    return [run for in_trace in by_trace.values() for run in summarise_runs(in_trace)]


def _table_rows(assemblies: Iterable[Assembly], runs: Iterable[RunRow]) -> Iterable[PlacedRow]:
    for run in runs:
        yield ("runs", (run.trace_id, run.tenant_id)), run
    for assembly in assemblies:
        for row in assembly.rows:
            yield (TABLE_OF[type(row)], key_of(row)), row
        for placement in assembly.placements:
            if not placement.is_row:
                yield ("evidence", key_of(placement.record)), evidence_for(placement)


def _has_key(table: str, keys: set[RowKey], rows: pa.Table) -> pa.Array:
    second = pc.cast(rows["tenant_id" if table == "runs" else "record_checksum"], pa.string())
    names = pc.binary_join_element_wise(rows["trace_id"], second, "\0")  # no id holds a NUL
    return pc.is_in(names, pa.array([f"{trace}\0{other}" for trace, other in keys]))
