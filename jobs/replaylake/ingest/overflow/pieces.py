"""Which traces are full, and what their pieces hold."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from msgspec import Struct

from replaylake.lake.plan import Change, Snapshot
from replaylake.lake.tables import index
from replaylake.lake.tables.contract import contracts
from replaylake.lake.tables.scan import conform, read_groups
from replaylake.lake.writer import Writer
from replaylake.model.payloads.thread import RecordKey
from replaylake.model.records import runs
from replaylake.model.records.facts import NATIVE, Event, Facts
from replaylake.model.records.piece_names import delivered_ids, whole_trace
from replaylake.runtime.batching import batched
from replaylake.runtime.storage import Store

STUB = "overflow"  # the emitter of a record that stands for one in another piece
_NUMBERS_AT_ONCE = 1000
_IDS = {"calls": ("call_id", "parent_call_id"), "events": ("event_id", "parent_id")}


class Link(Struct, gc=False):
    """What ties a record to others, and whom it names by itself."""

    id: str
    trace_id: str
    record_checksum: int
    ts: datetime
    emitter: str
    source: str | None = None
    tenant_id: str | None = None
    subject: str | None = None
    subject_is_email: bool | None = None
    subject_as_logged: bool | None = None
    portable_subject: str | None = None
    session: str | None = None
    parent: str | None = None  # of a native event, the call that it is about


COLUMNS = Link.__struct_fields__[1:-1]  # those that a record has under the same name


def link_of(record: Facts) -> Link:
    own, parent = _IDS["events" if isinstance(record, Event) else "calls"]
    link = Link(*(getattr(record, name) for name in (own, *COLUMNS)))
    if record.emitter != NATIVE:  # which inherits nothing from its parent
        link.parent = getattr(record, parent)
    elif isinstance(record, Event):
        link.parent = record.call_id
    return link


def as_delivered(key: RecordKey) -> RecordKey:
    """The same for a stored record, in whichever piece, and for its copy in a dump."""
    return whole_trace(key[0]), key[1]


def in_chunks(traces: Iterable[str], most: int) -> Iterator[set[str]]:
    """To load together. A piece may be as large as a whole batch, so a chunk has at most one."""
    return map(set, batched(traces, most, lambda trace: 1 if whole_trace(trace) == trace else most))


def mark_full(
    writer: Writer, change: Change, traces: Mapping[str, Mapping[int, Facts]], diverted: set[str]
) -> None:
    """A mark expires with its day, so each day that continues a trace has one."""
    entries: set[index.IndexEntry] = set()
    is_any_long = max(map(len, traces.values()), default=0) >= runs.LONGEST
    for trace, records in traces.items() if diverted or is_any_long else ():
        names = {trace.rpartition("~")[0]} & diverted
        if len(records) >= runs.LONGEST:
            names.add(trace)
        keys = [index.FULL_TRACES_KEY, *map(index.full_trace_key, names)]
        entries.update((k, r.day) for r in (records.values() if names else ()) for k in keys)
    if entries:
        entries -= index.find(writer.store, writer.tables, (key for key, _ in entries))
        change.add(index.TABLE, index.write(writer.files, entries))


def has_full_traces(writer: Writer) -> bool:
    return bool(index.find(writer.store, writer.tables, [index.FULL_TRACES_KEY]))


def full_among(writer: Writer, traces: Iterable[str]) -> set[str]:
    named = {index.full_trace_key(trace): trace for trace in traces}
    return {named[key] for key, _ in index.find(writer.store, writer.tables, named)}


def wholes_of(store: Store, tables: Snapshot, traces: Iterable[str]) -> dict[str, str]:
    """For those that are pieces, the id of their full trace, which is also its first piece."""
    if not index.find(store, tables, [index.FULL_TRACES_KEY]):
        return {}
    candidates = [(trace, whole) for trace in traces for whole in reversed(delivered_ids(trace))]
    keys = [index.full_trace_key(whole) for _, whole in candidates]
    full = {key for key, _ in index.find(store, tables, keys)}
    return dict(pair for pair, key in zip(candidates, keys, strict=True) if key in full)


def rows_of_whole(
    store: Store, tables: Snapshot, whole: str, table: str, columns: Sequence[str]
) -> Iterator[pa.Table]:
    """Those of all pieces of a full trace, a row group at a time."""
    days = {day for _, day in index.find(store, tables, [index.full_trace_key(whole)])}
    for file in tables[table].on_days(days):
        yield from (rows.filter(_is_piece_of(whole)) for rows in read_groups(store, file, columns))


class Pieces:
    """Those of one full trace."""

    def __init__(self, writer: Writer, trace: str) -> None:
        self._writer = writer
        self.names = [trace]  # all are full but the last
        for first in count(2, _NUMBERS_AT_ONCE):
            names = [f"{trace}~{number}" for number in range(first, first + _NUMBERS_AT_ONCE)]
            full = full_among(writer, names)
            for name in names:
                self.names.append(name)
                if name not in full:
                    return

    def days(self, names: Iterable[str]) -> set[date]:
        keys = map(index.trace_key, names)
        return {day for _, day in index.find(self._writer.store, self._writer.tables, keys)}

    def links(self, days: Collection[date]) -> Iterator[pa.Table]:
        """Their stored records, a row group at a time, with the fields of `Link`."""
        store, tables, trace = self._writer.store, self._writer.tables, self.names[0]
        is_ours = _is_piece_of(trace)
        for table, ids in _IDS.items():
            columns = [name for name in COLUMNS if name in contracts()[table].schema.names]
            columns += {*ids, "call_id", "derived"}
            for file in tables[table].on_days(days):
                for rows in read_groups(store, file, columns):
                    # A derived row's records are in `evidence`.
                    yield _as_links(rows.filter(is_ours & ~pc.field("derived")))
        for file in tables["evidence"].on_days(days):
            for rows in read_groups(store, file, ["trace_id", "facts"]):
                if facts := rows.filter(is_ours)["facts"].cast(pa.binary()).to_pylist():
                    yield _as_links(_parsed(b"\n".join(facts)))


def _is_piece_of(trace: str) -> pc.Expression:
    return pc.starts_with(pc.field("trace_id"), trace) & pc.match_substring_regex(
        pc.utf8_slice_codeunits(pc.field("trace_id"), len(trace)), r"^(~\d+)*$"
    )


def _schema() -> pa.Schema:
    calls = contracts()["calls"].schema
    ids = [(name, pa.string()) for names in _IDS.values() for name in names]
    return pa.schema([*ids, *((name, calls.field(name).type) for name in COLUMNS)])


def _parsed(lines: bytes) -> pa.Table:
    return pyarrow.json.read_json(
        pa.BufferReader(lines),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        pyarrow.json.ParseOptions(explicit_schema=_schema(), unexpected_field_behavior="ignore"),
    )


def _as_links(rows: pa.Table) -> pa.Table:
    rows = conform(rows, _schema())
    parent = pc.coalesce(rows["parent_id"], rows["parent_call_id"])
    about = pc.if_else(rows["event_id"].is_valid(), rows["call_id"], None)
    ids = {
        "id": pc.coalesce(rows["event_id"], rows["call_id"]),
        "parent": pc.if_else(pc.equal(rows["emitter"], NATIVE), about, parent),
    }
    return pa.table(ids | {name: rows[name] for name in COLUMNS})
