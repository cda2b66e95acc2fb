"""From all the records of a trace, and of the traces that share its calls, to their rows.

This is a pure function of the *set* of records, which is what makes compaction order-free: when a
record joins a stored trace, the trace is assembled again and the differences are written.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date

from msgspec import Struct, structs

from replaylake.lake.key import Key
from replaylake.model.records import agents, batches, grade, joining, matching, merging
from replaylake.model.records.facts import CONTEXT, DEFAULT_TENANT, NATIVE, Call, Event, Facts
from replaylake.model.records.matching import Group, in_order
from replaylake.model.records.owners import Owners


class PayloadPartition(Struct, frozen=True, gc=False):
    """Where a record's payload belongs, which is also whose it is."""

    day: date
    tenant_id: str
    subject: str | None


class Placement(Struct, gc=False):
    record: Facts
    partition: PayloadPartition
    is_row: bool  # a row says exactly what the record does, so `evidence` need not
    other_trace: str | None = None  # that of its row, if it is not the record's own
    row_checksum: int | None = None  # only where its run's tier may not be its row's
    is_guessed: bool = False  # its trace may be somebody else's, since no answer confirms its join
    has_traces_user: bool = False  # for want of its own or an ancestor's

    @property
    def run_day(self) -> tuple[str, str, date]:
        """What retention judges it with: its row's tenant, trace and day."""
        return (
            self.partition.tenant_id,
            self.other_trace or self.record.trace_id,
            self.partition.day,
        )


class Assembly(Struct, gc=False):
    rows: list[Facts]
    placements: list[Placement]


class _Draft(Struct, gc=False):
    """A row before it has an owner, and its records with the one that names it first."""

    row: Facts
    tenant: str
    members: Sequence[Facts]
    strangers: merging.Strangers = {}


def assemble(records: Sequence[Facts], key: Key) -> Assembly:
    if needs_no_merge(records):
        return Assembly(
            list(records), [Placement(r, partition_of(r), is_row=True) for r in records]
        )
    owners = Owners(records, key)
    drafts = list(_drafts(records, owners))
    users = [owners.own_user(draft.members, draft.tenant) for draft in drafts]
    for draft, user in zip(drafts, users, strict=True):
        if user and len(draft.members) > 1 and id(draft.members[0]) not in draft.strangers:
            owners.learn_user(draft.row.trace_id, draft.tenant, user)

    assembly = Assembly([], [])
    for draft, user in zip(drafts, users, strict=True):
        row = _owned(draft, user or owners.trace_user(draft.members, draft.tenant), owners)
        partition = partition_of(row)
        is_context = isinstance(row, Event) and row.kind == CONTEXT
        assembly.rows += [] if is_context else [row]
        assembly.placements += [
            Placement(
                record,
                partition,
                record is row and not is_context,
                row.trace_id if row.trace_id != record.trace_id else None,
                is_guessed=draft.strangers.get(id(record)) is False,
                has_traces_user=user is None and row.subject is not None,
            )
            for record in draft.members
        ]
    assembly.rows = agents.complete_requests(assembly.rows)
    _tell_apart(assembly)
    return assembly


def partition_of(row: Facts) -> PayloadPartition:
    assert row.tenant_id is not None
    return PayloadPartition(row.ts.date(), row.tenant_id, row.subject)


def needs_no_merge(records: Sequence[Facts]) -> bool:
    """Native records do not merge, so only a user that some of them lack can change them."""
    has_user = bool(records and records[0].subject)
    return all(r.emitter == NATIVE and r.tenant_id and bool(r.subject) is has_user for r in records)


def _drafts(records: Sequence[Facts], owners: Owners) -> Iterator[_Draft]:
    calls: dict[str, list[Call]] = defaultdict(list)
    events: dict[str, list[Event]] = defaultdict(list)
    for record in records:
        if isinstance(record, Call):
            calls[record.trace_id].append(record)
        else:
            events[record.trace_id].append(record)

    groups, steps = [], []
    for trace, in_trace in calls.items():
        matched, sums = matching.match_in_trace(in_trace, events.get(trace, []))
        groups += matched
        steps += sums
    groups, unanswered = batches.pair(groups)
    for members in unanswered:
        yield _Draft(_as_step(members[0], "prompt"), owners.tenant(members), members)
    joined: list[Group] = []
    groups, strangers = joining.join_calls(groups, owners)
    for group in map(_ranked, groups):
        (steps if all(call.vantage == "fetch" for call in group) else joined).append(group)
    for group, tenant in [(g, owners.tenant_of_call(g)) for g in joined if len(g) > 1]:
        for call in group if tenant != DEFAULT_TENANT else ():
            owners.learn_tenant(call.trace_id, tenant)
    for members in map(_ranked, steps):
        yield _Draft(_as_step(members[0]), owners.tenant(members), members)
    merged = [(merging.merge(g, strangers), owners.tenant_of_call(g), g) for g in joined]
    continuing = matching.after_a_tool_call(row for row, _, _ in merged)
    for row, tenant, group in merged:
        judged = _without_tool_turns(row) if id(row) in continuing else row
        yield _Draft(judged, tenant, group, strangers)

    copies: dict[tuple[object, ...], list[Event]] = defaultdict(list)
    for event in (event for in_trace in events.values() for event in in_trace):
        own_key = event.identity if event.emitter == NATIVE else event.event_id
        copies[event.trace_id, own_key].append(event)
    for same in copies.values():
        same.sort(key=lambda event: (event.kind == CONTEXT, -len(event.bodies), in_order(event)))
        same = merging.newest_first(same) if same[0].updated_at else same
        yield _Draft(same[0], owners.tenant(same), same)


def _without_tool_turns(call: Call) -> Call:
    row = structs.replace(call, derived=True)
    grade.regrade(row, add=[grade.MISSING_MESSAGES])
    return row


def _ranked(group: Group) -> Group:
    first = merging.principal(group)
    return [first, *sorted((call for call in group if call is not first), key=in_order)]


def _as_step(wrapper: Call, kind: str = "chain") -> Event:
    """A span that adds up the calls inside it, or a fetch, would double their tokens as a call.

    And a batch's request is no call until it has a result.
    """
    shared = {*Event.__struct_fields__} & {*Call.__struct_fields__} - {"call_id", "derived"}
    return Event(
        **{name: getattr(wrapper, name) for name in shared},
        event_id=wrapper.call_id,
        parent_id=wrapper.parent_call_id,
        kind=kind,
        derived=True,
    )


def _owned(draft: _Draft, user: tuple[str, bool | None] | None, owners: Owners) -> Facts:
    row, tenant = draft.row, draft.tenant
    subject, is_email = user or (None, None)
    session = owners.session(draft.members, tenant)
    if (row.tenant_id, row.subject, row.session) == (tenant, subject, session):
        return row
    owned = structs.replace(
        row,
        tenant_id=tenant,
        subject=subject,
        subject_is_email=is_email,
        session=session,
        derived=True,
    )
    if isinstance(owned, Event):
        owned.actor = owners.token(row, owned.actor, tenant)
    return owned


def _tell_apart(assembly: Assembly) -> None:
    """Number the rows that emitters gave one id, such as a gateway's attempts at a request."""
    taken = set()
    renamed = set()
    copies: Counter[tuple[str | None, ...]] = Counter()
    rows = assembly.rows
    rows.sort(key=lambda row: (row.emitter != NATIVE, in_order(row)))
    for position, row in enumerate(rows):
        field = "call_id" if isinstance(row, Call) else "event_id"
        name = given = getattr(row, field)
        first = row.tenant_id, row.trace_id, field, given
        while (row.tenant_id, row.trace_id, field, name) in taken:
            copies[first] += 1
            name = f"{given}#{copies[first] + 1}"
        taken.add((row.tenant_id, row.trace_id, field, name))
        if name != given:
            renamed.add(id(row))
            rows[position] = structs.replace(row, **{field: name}, derived=True)
    for placement in assembly.placements if renamed else ():
        placement.is_row &= id(placement.record) not in renamed
