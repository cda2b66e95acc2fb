"""Checks that no link in a chain of native events was altered or lost."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import pyarrow as pa
from msgspec import Struct

from replaylake.ingest.removal import removed_events
from replaylake.jobs.verify.report import VerifyReport
from replaylake.lake import sql
from replaylake.lake.lake import Lake
from replaylake.lake.plan import Snapshot
from replaylake.lake.tables.rows import from_arrow
from replaylake.model.records.chain import (
    ALTERED_EVENT,
    CHAINED_KINDS,
    is_intact,
    removal_token,
    removal_tokens,
    revised_id,
)
from replaylake.model.records.facts import Event
from replaylake.model.records.piece_names import NUMBERS

# Two services ship their logs at different times, so a new event's parent may be on its way.
PARENT_DELAY = timedelta(hours=6)
_BATCH_ROWS = 50_000
_LINKS = f"(FROM events WHERE emitter = 'native' AND kind IN {CHAINED_KINDS})"


def check_chains(lake: Lake, tables: Snapshot, now: datetime, report: VerifyReport) -> None:
    with sql.sandbox(lake.store, tables) as database:
        for batch in database.sql(f"FROM {_LINKS}").to_arrow_reader(_BATCH_ROWS):
            report.count("links", batch.num_rows)
            altered = [
                (e, removal_tokens(lake.key, str(e.tenant_id), e.trace_id, revised_id(e)))
                for e in from_arrow(pa.table(batch), Event)
                if not is_intact(e)
            ]
            sought = {token for _, tokens in altered for token in tokens}
            by_erasure = removed_events.find(lake.store, tables, sought)
            for event in (event for event, tokens in altered if tokens.isdisjoint(by_erasure)):
                problem = f"has a {event.kind} event, {event.event_id}, that was altered"
                report.fail(f"trace {event.trace_id} on {event.day}", problem)
        _check_parents(lake, tables, now, report)
        refused = database.execute(
            "SELECT file, line FROM quarantine WHERE cause = ? ORDER BY ALL", [ALTERED_EVENT]
        )
        for file, line in refused.fetchall():
            report.fail(f"{file}:{line}", "is an event that was altered after it was named")


class MissingParent(Struct):
    tenant_id: str
    trace_id: str
    parent_id: str
    kind: str  # of its child, as is the time
    ts: datetime
    token: int
    was_removed: bool  # on purpose


def missing_parents(lake: Lake, tables: Snapshot) -> Iterator[MissingParent]:
    with sql.sandbox(lake.store, tables) as database:
        orphans = database.sql(
            f"""SELECT child.tenant_id, child.trace_id, child.parent_id, child.kind, child.ts
            FROM {_LINKS} child ANTI JOIN events parent
                ON (parent.tenant_id, parent.event_id) = (child.tenant_id, child.parent_id)
                AND regexp_replace(parent.trace_id, '{NUMBERS}', '')
                  = regexp_replace(child.trace_id, '{NUMBERS}', '')
            WHERE child.parent_id IS NOT NULL"""
        )
        for batch in orphans.to_arrow_reader(_BATCH_ROWS):
            rows = list(zip(*batch.to_pydict().values(), strict=True))
            tokens = [removal_tokens(lake.key, *row[:3]) for row in rows]
            removed = removed_events.find(lake.store, tables, set().union(*tokens))
            for (tenant, trace, parent, kind, ts), own in zip(rows, tokens, strict=True):
                token = removal_token(lake.key, tenant, trace, parent)
                yield MissingParent(tenant, trace, parent, kind, ts, token, bool(own & removed))


def _check_parents(lake: Lake, tables: Snapshot, now: datetime, report: VerifyReport) -> None:
    for each in missing_parents(lake, tables):
        if each.was_removed:
            report.count("parents_removed")
        elif abs(now - each.ts) < PARENT_DELAY:
            report.count("parents_awaited")
        else:
            report.fail(
                f"trace {each.trace_id} on {each.ts.date()}",
                f"has a {each.kind} event whose parent, {each.parent_id}, is missing or was "
                "altered",
            )
