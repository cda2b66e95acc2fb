"""Outcomes and decisions that an erased person wrote on someone else's run."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import structs

from replaylake.ingest.ingestion import Ingestion, ReadContext
from replaylake.ingest.removal.mentions import REMOVED
from replaylake.ingest.staged_payloads import read_payloads
from replaylake.ingest.staging import Segment, Slot, Staged, Stager
from replaylake.ingest.traces import Traces
from replaylake.lake.holds import read_holds
from replaylake.model.records.facts import DEFAULT_TENANT, Call, Facts
from replaylake.model.records.people import author_of
from replaylake.model.records.record import Bodies
from replaylake.runtime.workers import Advance
from replaylake.wire import jsontext

_LOST = json.dumps(REMOVED).encode()


def without_author(record: Facts) -> Facts:
    if isinstance(record, Call):
        outcome = record.outcome and structs.replace(record.outcome, by=None)
        return structs.replace(record, outcome=outcome)
    return structs.replace(record, actor=None)


def without_authored_text(record: Facts, bodies: Bodies) -> Bodies:
    """An event is all its author's. Of a call, only the outcome that it carries is."""
    if not isinstance(record, Call):
        return {name: [b"{}" if name == "extra" else _LOST] for name in bodies}
    members = jsontext.members(b"".join(bodies["extra"])) if "extra" in bodies else None
    if not members or "outcome" not in members:
        return bodies
    pairs = (
        b"%b:%b" % (json.dumps(name).encode(), _LOST if name == "outcome" else value)
        for name, value in members.items()
    )
    return bodies | {"extra": [b"{%b}" % b",".join(pairs)]}


def remove_erased_authors(
    ingestion: Ingestion, staged: Sequence[Staged], traces: Traces
) -> list[Segment]:
    """From records that arrive after the erasure. Gives the segments with their new bodies."""
    tombstones, edits = ingestion.tombstones, []
    for item, record, author in _by_erased_authors(ingestion, staged, traces) if tombstones else ():
        item.facts = without_author(record)
        tombstones.add(("suppressed", author), ingestion.context.now)
        tombstones.add_scrubbed([record.record_checksum])
        edits += [(item, record, item.slot)] if item.slot else []
    if not edits:
        return []
    task = ingestion.context, [(record, slot) for _, record, slot in edits]
    ((slots, segments),) = ingestion.workers.map(_stage_again, [task])
    for (item, _, _), slot in zip(edits, slots, strict=True):
        item.slot = slot
    return segments


def _by_erased_authors(
    ingestion: Ingestion, staged: Sequence[Staged], traces: Traces
) -> Iterator[tuple[Staged, Facts, str]]:
    records = [(item, item.facts) for item in staged if isinstance(item.facts, Facts)]
    if not (authored := [(i, r, author) for i, r in records if (author := author_of(r))]):
        return
    holds, arriving = read_holds(ingestion.writer.store), defaultdict(list)
    for _, record in records:
        arriving[record.trace_id].append(record)
    for item, record, author in authored:
        run = [*arriving[record.trace_id], *traces.records[record.trace_id].values()]
        named = {each.tenant_id for each in ([record] if record.tenant_id else run)}
        for tenant in [name for name in named if name] or [DEFAULT_TENANT]:
            token = author if record.tenant_id else ingestion.context.key.bind(tenant, author)
            until = ingestion.tombstones.until(("subject", token))
            is_held = any(holds.cover(tenant, each.subject) for each in run)
            if until and record.ts <= until and not is_held:
                yield item, record, token
                break


def _stage_again(
    task: tuple[ReadContext, list[tuple[Facts, Slot]]], advance: Advance
) -> tuple[list[Slot | None], list[Segment]]:
    context, edits = task
    stager, slots = Stager(context), []
    payloads = lru_cache(maxsize=1)(lambda segment: read_payloads(context.store, segment))
    for record, slot in edits:
        bodies = without_authored_text(record, payloads(slot.segment).bodies(slot.entry))
        slots.append(stager.put(bodies, slot.opening))
        stager.add(Staged(None, slots[-1]))
    return slots, stager.close()
