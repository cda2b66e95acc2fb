"""Completing a call's request from the spans around it.

Strands logs no tools on a call's span. Its agent's span names them, and may define them. Otherwise
each tool is defined by the span of its execution. The Vercel AI SDK logs the schema of an answer on
the span around the call. The row only points at those records' bodies.
"""

from collections import defaultdict
from collections.abc import Collection

from msgspec import structs

from replaylake.model.records import grade
from replaylake.model.records.facts import Call, Event, Facts, Piece
from replaylake.model.records.matching import in_order
from replaylake.model.records.merging import listed, piece_of

STRANDS = "strands"  # starts the scope of its spans
_DEEPEST = 64  # ends a loop of parents
_MESSAGES = ',"messages":'
SCHEMA = "response_format"
_LENT = ("system", "tools", "tool", SCHEMA)


def borrows(call: Call) -> bool:
    return str(call.scope).startswith(STRANDS) or grade.MAYBE_SCHEMA in call.replay_gaps


def without_mention(record: Facts) -> Facts:
    """The record once an erasure has replaced a mention in its bodies."""
    if isinstance(record, Event):
        lends = any(name in record.bodies for name in _LENT)
        return structs.replace(record, lost_mention=True) if lends else record
    call = structs.replace(record)
    grade.regrade(call, add=[grade.MENTION_REMOVED])
    return call


def without_borrowed(call: Call, own: Collection[int]) -> Call:
    """For a call that outlasts the spans around it. `own` are the checksums of its records."""
    pieces, lost = list[Piece](), set[str]()
    rest = iter(call.pieces)
    for piece in rest:
        if piece.name not in _LENT or piece.record_checksum in own:
            pieces.append(piece)
        elif piece.name == "system":
            lost.add(grade.MISSING_SYSTEM_PROMPT)
        elif piece.name == SCHEMA:
            lost.add(grade.MAYBE_SCHEMA)
        else:
            lost.add(grade.MISSING_TOOL_SCHEMAS)
            while piece.name == "tool":  # up to the bracket that closes their list
                piece = next(rest)
    row = structs.replace(call, pieces=tuple(pieces))
    if lost:
        grade.regrade(row, add=lost)
    return row


def complete_requests(rows: list[Facts]) -> list[Facts]:
    """Rows must have their owners: a call reads only what is stored with its day and person."""
    steps = {(row.trace_id, row.event_id): row for row in rows if isinstance(row, Event)}
    if not any(
        s.offered_tools or "system" in s.bodies or SCHEMA in s.bodies for s in steps.values()
    ):
        return rows

    def agent_above(row: Facts) -> Event | None:
        parent = row.parent_call_id if isinstance(row, Call) else row.parent_id
        for _ in range(_DEEPEST):
            step = steps.get((row.trace_id, parent or ""))
            if step is None or step.kind in ("agent", "tool"):  # a tool may call a model itself
                return step
            parent = step.parent_id
        return None

    executed: dict[int, list[Event]] = defaultdict(list)
    for step in sorted((step for step in steps.values() if step.kind == "tool"), key=in_order):
        executed[id(agent_above(step))].append(step)
    return [
        _completed(row, agent, executed[id(agent)])
        if isinstance(row, Call) and borrows(row) and (agent := agent_above(row))
        else row
        for row in rows
    ]


def _completed(call: Call, agent: Event, executed: list[Event]) -> Call:
    glues = [piece.glue for piece in call.pieces]
    if _MESSAGES not in glues:
        return call
    added: list[Piece] = []
    lost, found = set[str](), set[str]()
    if grade.MAYBE_SYSTEM_PROMPT in call.replay_gaps and "system" in agent.bodies:
        found.add(grade.MAYBE_SYSTEM_PROMPT)
        if _is_with(call, agent):
            added.append(piece_of("request", ',"system":', agent, "system"))
        else:
            lost.add(grade.MISSING_SYSTEM_PROMPT)
    if agent.offered_tools and ',"tools":' not in glues:
        if tools := _tools(call, agent, executed):
            added += tools
            found |= {grade.MISSING_TOOL_SCHEMAS, grade.MAYBE_TOOLS}
        else:
            lost.add(grade.MISSING_TOOL_SCHEMAS)
    if SCHEMA in agent.bodies and _is_with(call, agent):
        added.append(piece_of("request", f',"{SCHEMA}":', agent, SCHEMA))
        found.add(grade.MAYBE_SCHEMA)
    edited = {step.record_checksum for step in (agent, *executed) if step.lost_mention}
    if any(piece.record_checksum in edited for piece in added):
        lost.add(grade.MENTION_REMOVED)
    at = glues.index(_MESSAGES)
    row = structs.replace(call, pieces=(*call.pieces[:at], *added, *call.pieces[at:]))
    grade.regrade(row, add=lost, remove=found)
    return row


def _tools(call: Call, agent: Event, executed: list[Event]) -> list[Piece]:
    """All that the model was offered, or none. The tool for a structured answer is not listed."""
    names = dict.fromkeys((*agent.offered_tools, *(step.name for step in executed)))
    if "tools" in agent.bodies and _is_with(call, agent) and names.keys() <= {*agent.offered_tools}:
        return [piece_of("request", ',"tools":', agent, "tools")]
    defined = {s.name: s for s in reversed(executed) if "tool" in s.bodies and _is_with(call, s)}
    if not names.keys() <= defined.keys():
        return []
    return listed("request", ',"tools":[', [defined[name] for name in names], "tool", "]")


def _is_with(call: Call, step: Event) -> bool:
    return (call.day, call.tenant_id, call.subject) == (step.day, step.tenant_id, step.subject)
