"""Choosing a piece for each record of a full trace. Related spans stay together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from replaylake.ingest.overflow import stubs
from replaylake.ingest.overflow.pieces import (
    STUB,
    Link,
    Pieces,
    full_among,
    has_full_traces,
    link_of,
)
from replaylake.ingest.tombstones import Tombstones
from replaylake.lake.tables.rows import from_arrow
from replaylake.lake.writer import Writer
from replaylake.model.records.facts import Facts
from replaylake.model.records.runs import is_step

_MOST_RELATIVES = 1000  # a span with more under it is the root of everything, and relates nothing


class Diversion(Struct):
    traces: set[str] = field(default_factory=set)  # the ids that the records came with
    edits: dict[str, stubs.Edit] = field(default_factory=dict)  # by piece


def divert(writer: Writer, tombstones: Tombstones, records: Iterable[Facts]) -> Diversion:
    """Give the records of full traces their new trace ids."""
    if not has_full_traces(writer):
        return Diversion()
    by_trace = defaultdict(list)
    for record in records:
        by_trace[record.trace_id].append(record)
    diversion = Diversion(full_among(writer, by_trace))
    for trace in diversion.traces:
        pieces, of_trace = Pieces(writer, trace), by_trace[trace]
        arriving = list(map(link_of, of_trace))
        # A late root is dated before its children. An early one has a stub in the last pieces.
        since = min(record.day for record in of_trace) - timedelta(days=1)
        days = {day for day in pieces.days(pieces.names) if day >= since}
        days |= pieces.days(pieces.names[-2:])
        relatives = _Relatives(pieces, days, arriving)
        chosen = relatives.pieces(_erased_pieces(tombstones, pieces, arriving))
        for record, link, piece in zip(of_trace, arriving, chosen, strict=True):
            if is_step(record):  # a replay's result names its call's piece already
                record.trace_id = link.trace_id = piece
        diversion.edits |= stubs.plan(pieces, days, arriving, relatives.stored)
    return diversion


class _Relatives:
    """The stored copies, parents, children and siblings of the arriving records, in any piece."""

    def __init__(self, pieces: Pieces, days: set[date], arriving: Sequence[Link]) -> None:
        self._arriving, self._newest = arriving, pieces.names[-1]
        self._children: Counter[str | None] = Counter()
        self._copies: dict[int, str] = {}
        self.stored: list[Link] = []  # of a span's many children, some in each piece
        checksums = {link.record_checksum for link in arriving}
        ids = {name for link in arriving for name in (link.id, link.parent) if name}
        names = pa.array(ids, pa.string())
        is_near = pc.field("id").isin(names) | pc.field("parent").isin(names)
        is_near |= pc.field("record_checksum").isin(pa.array(checksums, pa.int64()))
        kept: set[tuple[str, str | None]] = set()
        for rows in pieces.links(days):
            for link in from_arrow(rows.filter(is_near), Link):
                self._children[link.parent] += link.emitter != STUB
                if link.record_checksum in checksums:
                    self._copies[link.record_checksum] = link.trace_id
                is_few = self._children[link.parent] <= _MOST_RELATIVES
                if is_few or link.id in ids or (link.trace_id, link.parent) not in kept:
                    self.stored.append(link)
                    kept.add((link.trace_id, link.parent))
        self._children.update(a.parent for a in arriving if a.record_checksum not in self._copies)

    def pieces(self, erased: dict[int, str]) -> list[str]:
        stored = [link for link in self.stored if link.emitter != STUB]
        parents = self._close_parents([*stored, *self._arriving])

        def eldest(link: Link) -> str:
            name = link.id
            for _ in range(_MOST_RELATIVES):  # also ends a loop of parents
                if name not in parents:
                    break
                name = parents[name]
            return name

        named = {eldest(link) for link in self._arriving if link.subject}
        piece_of = {
            eldest(link): erased[link.record_checksum]
            for link in self._arriving
            if link.record_checksum in erased and eldest(link) not in named
        }
        # Away from all of its children, a span that adds up their tokens would count as a call.
        piece_of |= {link.parent: link.trace_id for link in stored if link.parent}
        piece_of |= {eldest(link): link.trace_id for link in stored}
        return [
            self._copies.get(link.record_checksum) or piece_of.get(eldest(link), self._newest)
            for link in self._arriving
        ]

    def _close_parents(self, links: Sequence[Link]) -> dict[str, str]:
        """Grandchildren are estimated, as if each child had as many as the one with the most."""
        most: Counter[str | None] = Counter()
        for link in links:
            most[link.parent] = max(most[link.parent], self._children[link.id])
        return {
            link.id: link.parent
            for link in links
            if link.parent
            and self._children[link.parent] * (1 + most[link.parent]) <= _MOST_RELATIVES
        }


def _erased_pieces(
    tombstones: Tombstones, pieces: Pieces, arriving: Sequence[Link]
) -> dict[int, str]:
    """A record that names nobody goes with an erased user's trace, so it must go to that piece."""
    erased: dict[int, str] = {}
    for tenant in {link.tenant_id for link in arriving} if tombstones else ():
        cutoffs = ((tombstones.until(("trace", tenant, name)), name) for name in pieces.names)
        if found := [(until, name) for until, name in cutoffs if until]:
            until, piece = max(found)
            covered = (link for link in arriving if link.tenant_id == tenant and link.ts <= until)
            erased |= {link.record_checksum: piece for link in covered}
    return erased
