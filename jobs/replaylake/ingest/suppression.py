"""What else must go when assembly finds records erased, whether stored or just arrived."""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby

from replaylake.ingest import references
from replaylake.ingest.ingestion import Ingestion
from replaylake.ingest.removal import tainted
from replaylake.ingest.removal.ids import forget_ids
from replaylake.ingest.removal.torn import TornLine
from replaylake.ingest.staged_payloads import read_payloads
from replaylake.ingest.staging import Quarantined, Slot, Staged
from replaylake.ingest.tombstones import Tombstones
from replaylake.ingest.traces import Traces
from replaylake.lake.plan import Change
from replaylake.lake.tables.rows import from_arrow
from replaylake.lake.tables.scan import find_rows
from replaylake.runtime.storage import Store

_BUT_RAW = [name for name in Quarantined.__struct_fields__ if name != "raw"]


def follow_erasure(
    ingestion: Ingestion, change: Change, traces: Traces, naming: Collection[str]
) -> set[int]:
    """Add to the change, and give the ids of the quarantine's rows that go with it."""
    writer, erased = ingestion.writer, traces.erased
    bodies = {name for r in erased.values() for name in references.named_bodies(writer.store, r)}
    for name in bodies:  # one may yet arrive, or arrive again
        ingestion.tombstones.add(("body", name))
    trace_ids = {trace for trace, _ in erased}
    tainted.taint(writer, change, tainted.holding(trace_ids, bodies))
    if not erased.keys().isdisjoint(traces.old_partitions):
        emptied = {trace for trace in trace_ids if not traces.records[trace]}
        today = ingestion.windows.today
        forget_ids(
            writer, change, ingestion.context.key, today, traces.erased_rows, emptied, naming
        )
        tainted.expect_sweep(writer)
    if naming:  # an erasure goes through the whole quarantine itself
        return set()
    files = writer.tables["quarantine"].files
    found = ingestion.workers.collect(
        find_rows, writer.store, files, "trace_id", trace_ids, _BUT_RAW
    )
    rows = (row for _, some in found for row in from_arrow(some, Quarantined))
    return {row.id for row in rows if ingestion.tombstones.suppresses(row)}


def torn_and_erased(ingestion: Ingestion, staged: Iterable[Staged]) -> set[tuple[str, int]]:
    """Readers find the owner only of a torn line that is native. Gives segments and entries."""
    slots = [
        item.slot
        for item in (staged if ingestion.tombstones else ())
        if item.slot
        and isinstance(row := item.facts, Quarantined)
        and not (row.tenant_id or row.subject or row.dated)
    ]
    if not slots:
        return set()
    return set(
        ingestion.workers.collect(
            _erased_lines, ingestion.writer.store, ingestion.tombstones, slots
        )
    )


def _erased_lines(
    store: Store, tombstones: Tombstones, slots: Iterable[Slot]
) -> Iterator[tuple[str, int]]:
    for segment, its_slots in groupby(slots, lambda slot: slot.segment):
        payloads = read_payloads(store, segment)
        for slot in its_slots:
            if tombstones.suppresses_line(TornLine(payloads.body(slot.entry, "raw"))):
                yield segment, slot.entry
