"""Stubs: context records by which a piece knows the owners that only other pieces name.

A record that names nobody takes its nearest ancestor's owner, or else its trace's if there is just
one. So a piece has a stub for each of its records' ancestors that is stored elsewhere, and for each
owner of a trace that has few. Without them, erasure would miss most of a long run. If the trace has
many users, two stand-ins keep a piece that happens to name one from giving that one everything.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from itertools import chain, product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field, structs

from replaylake.ingest.overflow.pieces import COLUMNS, STUB, Link, Pieces
from replaylake.lake.tables.rows import from_arrow
from replaylake.model.records.facts import CONTEXT, NATIVE, READER_VERSION, Event
from replaylake.runtime.checksum import checksum

_FEW_OWNERS = 8  # tenants, or users
_DEEPEST = 16  # generations of ancestors. Each may take a scan.
_OWNER_ID = "owner:"
_STAND_INS = ("0" * 32, "f" * 32)  # nobody's tokens

Owner = tuple[str | None, str | None]  # a tenant, and its user or None


class Edit(Struct):
    put: list[Event] = field(default_factory=list)
    removed: list[int] = field(default_factory=list)  # checksums


def plan(
    pieces: Pieces, days: set[date], arriving: Sequence[Link], relatives: Sequence[Link]
) -> dict[str, Edit]:
    """The arriving records have their pieces already."""
    edits = _owner_stubs(pieces, arriving)
    for stub in _ancestor_stubs(pieces, days, arriving, relatives):
        edits[stub.trace_id].put.append(stub)
    return edits


def _owner_stubs(pieces: Pieces, arriving: Sequence[Link]) -> defaultdict[str, Edit]:
    """The last two pieces know every owner, so the others are read only when there is news."""
    last_two = pieces.names[-2:]
    recent = _Owners(pieces, last_two, arriving)
    edits = recent.edits(recent.named | recent.stubbed, last_two)
    if edits.keys() <= {last_two[-1]}:
        return edits
    whole = _Owners(pieces, pieces.names, arriving)
    has_user = any(subject for _, subject in whole.named)  # or the root expired, or was unloaded
    return whole.edits(whole.named | ({} if has_user else whole.stubbed), last_two)


class _Owners:
    """The tenants and the users that some pieces name. Of either, one more than few is enough."""

    def __init__(self, pieces: Pieces, names: Sequence[str], arriving: Sequence[Link]) -> None:
        self.named: dict[Owner, Link] = {}
        self.stubbed: dict[Owner, Link] = {}
        self._stubs: list[Link] = []
        self._known: set[tuple[str, Owner]] = set()
        self._latest: dict[str, datetime] = {}
        self._inheriting: set[str] = set()
        self._nameless: set[tuple[str, str | None]] = set()  # pieces and tenants
        self._users: dict[tuple[str, str | None], set[str]] = defaultdict(set)  # two are enough
        self._has_stand_ins = False
        for link in chain(_stored_owners(pieces, names, arriving), arriving):
            piece, owners = link.trace_id, {_owner(link): link}
            if link.subject in _STAND_INS:
                self._has_stand_ins = True
                self._users[piece, link.tenant_id].add(link.subject)
                continue
            if link.emitter == STUB:
                self._stubs.append(link)
                self.stubbed |= owners
                self._known.add((piece, _owner(link)))
                continue
            self._latest[piece] = max(link.ts, self._latest.get(piece, link.ts))
            self._inheriting.update(() if all(_owner(link)) else [piece])
            if not link.subject:
                self._nameless.add((piece, link.tenant_id))
            elif len(users := self._users[piece, link.tenant_id]) < len(_STAND_INS):
                users.add(link.subject)
            for owner in {_owner(link), (link.tenant_id, None)} - {(None, None)}:
                if owner not in self.named and len(_of_its_kind(owner, self.named)) <= _FEW_OWNERS:
                    self.named[owner] = link
                self._known.update([(piece, owner)] if owner in self.named else ())

    def edits(self, owners: dict[Owner, Link], also: Sequence[str]) -> defaultdict[str, Edit]:
        """For the pieces with a record that lacks an owner, and `also` for these."""
        wanted = [owner for owner in owners if len(_of_its_kind(owner, owners)) <= _FEW_OWNERS]
        edits: defaultdict[str, Edit] = defaultdict(Edit)
        if self._has_stand_ins or sum(bool(subject) for _, subject in owners) > _FEW_OWNERS:
            wanted = [(tenant, subject) for tenant, subject in wanted if not subject]
            for stand_in in self._stand_ins():
                edits[stand_in.trace_id].put.append(stand_in)
        for stub in self._stubs:
            if _owner(stub) not in wanted:
                edits[stub.trace_id].removed.append(stub.record_checksum)
        for piece, owner in product(self._latest.keys() & {*self._inheriting, *also}, wanted):
            if (piece, owner) not in self._known:
                link = _naming(owner, owners[owner])
                edits[piece].put.append(_stub(link, piece, self._latest[piece]))
        return edits

    def _stand_ins(self) -> Iterator[Event]:
        for (piece, tenant), subject in product(self._nameless, _STAND_INS):
            if len(self._users[piece, tenant]) < len(_STAND_INS):
                link = Link("", piece, 0, self._latest[piece], STUB, None, tenant, subject)
                yield _stub(_naming(_owner(link), link), piece, link.ts)


def _stored_owners(
    pieces: Pieces, names: Sequence[str], arriving: Sequence[Link]
) -> Iterator[Link]:
    """The owners' stubs, and the last record of each owner in each row group."""
    # A record that is read again may name somebody else now.
    again = pa.array([link.record_checksum for link in arriving], pa.int64())
    is_wanted = pc.field("trace_id").isin(names) & ~pc.field("record_checksum").isin(again)
    is_wanted &= (pc.field("emitter") != STUB) | pc.starts_with(pc.field("id"), _OWNER_ID)
    for rows in pieces.links(pieces.days(names)):
        rows = rows.filter(is_wanted).sort_by("ts")
        keys = rows.select(["trace_id", "emitter", "tenant_id", "subject"])
        numbered = keys.append_column("row", pa.array(np.arange(len(rows))))
        last = numbered.group_by(keys.column_names, use_threads=False).aggregate([("row", "max")])
        yield from from_arrow(rows.take(last["row_max"]), Link)


def _naming(owner: Owner, link: Link) -> Link:
    """A link that names this owner alone. `link` may also name a user of the tenant."""
    name = f"{_OWNER_ID}{checksum(repr(owner).encode()) % 2**64:x}"
    if owner[1]:
        return structs.replace(link, id=name, parent=None, session=None)
    return Link(name, link.trace_id, 0, link.ts, STUB, link.source, link.tenant_id)


def _of_its_kind(owner: Owner, owners: Iterable[Owner]) -> list[Owner]:
    return [other for other in owners if bool(other[1]) == bool(owner[1])]


def _ancestor_stubs(
    pieces: Pieces, days: set[date], arriving: Sequence[Link], relatives: Sequence[Link]
) -> Iterator[Event]:
    spans: dict[str, Link] = {}
    held: set[tuple[str, str]] = set()

    def note(links: Sequence[Link]) -> None:
        for link in links:
            held.add((link.trace_id, link.id))
            # Log records share their span's id, and may name less than it does.
            if link.emitter != NATIVE and _detail(link) >= _detail(spans.get(link.id, link)):
                spans[link.id] = link

    note(relatives)
    note(arriving)
    new = {link.id: spans[link.id] for link in arriving if link.id in spans}
    for stub in relatives:
        if stub.emitter == STUB and (span := new.get(stub.id)) and _owner(span) != _owner(stub):
            yield _stub(span, stub.trace_id, stub.ts)
    sought = {name for link in arriving for name in (link.id, link.parent)}
    children = [*arriving, *(link for link in relatives if link.parent in new)]
    for _ in range(_DEEPEST):
        lacking = {
            (link.trace_id, link.parent): link.ts
            for link in children
            if link.parent and (link.trace_id, link.parent) not in held
        }
        if unsought := {parent for _, parent in lacking} - sought:
            sought |= unsought
            for rows in pieces.links(days):
                note(from_arrow(rows.filter(pc.field("id").isin(pa.array(unsought))), Link))
        children = [
            structs.replace(spans[parent], trace_id=piece, ts=ts)
            for (piece, parent), ts in lacking.items()
            if parent in spans and (piece, parent) not in held
        ]
        note(children)
        yield from (_stub(link, link.trace_id, link.ts) for link in children)


def _stub(link: Link, piece: str, ts: datetime) -> Event:
    """It takes the time of a record of its piece, so that the two expire together."""
    stub = Event(
        **{name: getattr(link, name) for name in COLUMNS},
        event_id=link.id,
        parent_id=link.parent,
        kind=CONTEXT,
        reader_version=READER_VERSION,
    )
    name = checksum(f"stub:{piece}:{link.id}:{ts.timestamp()}".encode())
    return structs.replace(stub, trace_id=piece, ts=ts, emitter=STUB, record_checksum=name)


def _owner(link: Link) -> Owner:
    return link.tenant_id, link.subject


def _detail(link: Link) -> int:
    return sum(map(bool, (link.parent, link.tenant_id, link.subject, link.session)))
