"""Which ready traces stand as their worker made them. The others are admitted record by record."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from replaylake.ingest import links, staging, unloaded
from replaylake.ingest.identities import carry_over, users_of
from replaylake.ingest.ingestion import Ingestion
from replaylake.ingest.overflow import pieces
from replaylake.ingest.reading import Input
from replaylake.ingest.ready import rejoining
from replaylake.ingest.ready.making import library_name, read_keys
from replaylake.ingest.report import Fate
from replaylake.ingest.rows import ReadyRows
from replaylake.ingest.staging import Segment, Staged
from replaylake.lake.tables import index
from replaylake.lake.tables.rows import from_ipc
from replaylake.lake.tables.scan import values_of
from replaylake.model.costs.marks import days_near_residue
from replaylake.model.records import likeness
from replaylake.model.records.facts import NATIVE, Call, Facts
from replaylake.runtime.storage import Store

_MINUTES = [timedelta(minutes=shift) for shift in (-1, 0, 1)]
assert _MINUTES[-1] >= likeness.START_WINDOW


class _Made:
    """The keys of what a worker made of one segment."""

    def __init__(self, store: Store, segment: str) -> None:
        keys = read_keys(store, segment)
        self.records, self.deliveries = from_ipc(keys.records), from_ipc(keys.deliveries)
        self.users = keys.users
        self.without: list[str] = []

    def having(self, trace_keys: Iterable[int]) -> pa.Table:
        wanted = pa.array(trace_keys, pa.int64())
        return self.records.filter(pc.is_in(self.records["trace_key"], wanted))

    def take_back(self, taken: pa.Table) -> None:
        if len(keys := taken["trace_key"]):
            self.records = _without(self.records, "trace_key", keys)
            self.deliveries = _without(self.deliveries, "key", keys)
            self.without += pc.unique(taken["trace_id"]).to_pylist()


class ReadyTraces:
    """A batch's records. `records` has the keys of the ready ones, and `others` the rest."""

    def __init__(
        self, ingestion: Ingestion, segments: Sequence[Segment], inputs: Sequence[Input]
    ) -> None:
        self._run, self._inputs = ingestion, inputs
        self._made: dict[str, _Made] = {}
        self._unready: dict[str, dict[int, Staged]] = {}
        self.segments = list(segments)
        self.records: pa.Table | None = None
        self.rows: list[ReadyRows] = []
        self.deliveries = index.rows(())
        self.emitter_days: set[date] = set()
        if not any(segment.ready for segment in segments):
            self.others = staging.read_staged(ingestion.writer.store, segments)
            return
        self._read(segments)
        users = (made.users for made in self._made.values())
        carry_over(ingestion, users_of(self._others()).union(*users))

        doubted = self._doubted()
        for segment, made in self._made.items():
            made.take_back(taken := made.having(doubted))
            positions = taken["position"].to_pylist()
            self._unready[segment] |= staging.read_some(ingestion.writer.store, segment, positions)
            if size := len(made.records):
                self.rows.append(ReadyRows(segment, size, made.without))
        self.others = self._others()
        self.records = pa.concat_tables(made.records for made in self._made.values())
        deliveries = pa.concat_tables(made.deliveries for made in self._made.values())
        dumps = pa.array([each.ingested.dump_id for each in inputs], pa.int64())
        position = deliveries.schema.get_field_index("dump")
        self.deliveries = deliveries.set_column(position, "dump", dumps.take(deliveries["dump"]))
        of_emitters = self.records["day"].filter(pc.invert(self.records["is_native"]))
        self.emitter_days = set(pc.unique(of_emitters).to_pylist())

    def distinct(self, *columns: str) -> set[tuple[Any, ...]]:
        return set() if self.records is None else set(values_of(self.records, *columns))

    def fates(self) -> Iterator[tuple[int, Fate, int]]:
        """Each input's number, with a fate and how many records have it."""
        if (records := self.records) is not None:
            is_context = records["is_context"]
            fates: dict[Fate, Any] = {"ignored": is_context, "stored": pc.invert(is_context)}
            for fate, has_it in fates.items():
                for counted in pc.value_counts(records["input"].filter(has_it)).to_pylist():
                    yield counted["values"], fate, counted["counts"]

    def _read(self, segments: Iterable[Segment]) -> None:
        store = self._run.writer.store
        for segment in segments:
            unready = np.ones(segment.records, bool)
            if segment.ready:
                made = self._made[segment.key] = _Made(store, segment.key)
                unready[made.records["position"]] = False
            positions = np.flatnonzero(unready).tolist()
            self._unready[segment.key] = staging.read_some(store, segment.key, positions)

    def _others(self) -> list[Staged]:
        return [item for items in self._unready.values() for _, item in sorted(items.items())]

    def _cut_traces(self) -> set[int]:
        keys = [pc.unique(made.records["trace_key"]) for made in self._made.values()]
        counts = pc.value_counts(pa.concat_arrays(keys))
        return set(counts.field("values").filter(pc.greater(counts.field("counts"), 1)).to_pylist())

    def _rejoin(self, trace_keys: set[int]) -> None:
        cut = {segment: made.having(trace_keys) for segment, made in self._made.items()}
        if sum(map(len, cut.values())) >= rejoining.SMALLEST_SHARE:
            for segment, taken in cut.items():
                self._made[segment].take_back(taken)
            self._read(rejoined := rejoining.rejoin(self._run, cut))
            self.segments += rejoined

    def _unready_facts(self) -> list[Facts]:
        return [item.facts for item in self._others() if isinstance(item.facts, Facts)]

    def _doubted(self) -> set[int]:
        """The keys of the traces on which something outside their segment may bear."""
        doubted = {index.trace_key(record.trace_id) for record in self._unready_facts()}
        keys = pa.concat_tables(made.records for made in self._made.values())["trace_key"]
        doubted.update(key for key, _ in self._find(pc.unique(keys).to_pylist()))
        self._rejoin(self._cut_traces() - doubted)
        doubted |= self._cut_traces()
        records = pa.concat_tables(made.records for made in self._made.values())
        writer = self._run.writer
        if pieces.has_full_traces(writer):
            full = pieces.full_among(writer, pc.unique(records["trace_id"]).to_pylist())
            doubted.update(map(index.trace_key, full))

        days, newest = pc.unique(records["day"]).to_pylist(), self._run.windows.newest_expiring_day
        suspects: dict[str, set[Any]] = {
            "input": self._suspect_inputs(),
            "day": days_near_residue(writer, days, newest),
        }
        if self._run.tombstones:
            suspects |= self._run.tombstones.suspects(records)
        for column, values in suspects.items():
            doubted.update(_traces_with(records, column, values))
        return doubted.union(self._maybe_logged_twice(records, self._unready_facts()))

    def _suspect_inputs(self) -> set[int]:
        """A dump that was read before may have been unloaded, and a damaged one lowers grades."""
        writer, inputs = self._run.writer, self._inputs
        barred = unloaded.dumps_among(writer, [each.ingested for each in inputs])
        return {
            number
            for number, each in enumerate(inputs)
            if each.result.doubtful or each.ingested.first_epoch or each.ingested.dump_id in barred
        }

    def _maybe_logged_twice(self, records: pa.Table, unready: list[Facts]) -> Iterator[int]:
        """Two traces can share a call only by a response id, or by two libraries at one time."""
        emitter_days = {day for _, day in self._find([index.EMITTERS_KEY])}
        are_native = pc.all(records["is_native"]).as_py()
        if are_native and not emitter_days and all(each.emitter == NATIVE for each in unready):
            return
        calls = records.filter(pc.is_valid(records["library"]))
        calls = calls.append_column("minute", pc.floor_temporal(calls["ts"], unit="minute"))
        minutes = {
            name: pc.unique(calls["minute"].filter(pc.equal(calls["library"], name))).to_pylist()
            for name in pc.unique(calls["library"]).to_pylist()
        }
        starts = {minute for own in minutes.values() for minute in own}
        traces_of: dict[str, set[int]] = defaultdict(set)
        for response_id, trace in values_of(calls, "response_id", "trace_key"):
            if response_id:
                traces_of[response_id].add(trace)
        days = emitter_days if are_native else None
        near = [*links.stored_near(self._run.writer, traces_of.keys(), starts, days), *unready]

        libraries: dict[datetime, set[str]] = defaultdict(set)
        for name, own in minutes.items():
            for minute in own:
                libraries[minute].add(name)
        for call in (each for each in near if isinstance(each, Call)):
            libraries[call.ts.replace(second=0, microsecond=0)].add(library_name(call))
            yield from traces_of.get(call.response_id or "", ())
        yield from (trace for traces in traces_of.values() if len(traces) > 1 for trace in traces)
        mixed = {m for m in starts if len(set().union(*(libraries[m + s] for s in _MINUTES))) > 1}
        yield from _traces_with(calls, "minute", mixed)

    def _find(self, keys: Iterable[int]) -> set[tuple[int, date]]:
        return index.find(self._run.writer.store, self._run.writer.tables, keys)


def _without(rows: pa.Table, column: str, values: pa.ChunkedArray) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(rows[column], values)))


def _traces_with(records: pa.Table, column: str, values: set[Any]) -> list[int]:
    if not values:
        return []
    has_one = pc.is_in(records[column], pa.array(values, records[column].type))
    return list(records["trace_key"].filter(has_one).to_pylist())
