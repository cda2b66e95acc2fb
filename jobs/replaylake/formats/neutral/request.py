"""Giving a call the request and reply that an emitter logged in its own fields."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct, field

from replaylake.formats import held
from replaylake.formats.neutral import hidden_history, sections
from replaylake.formats.neutral.parameters import neutral_parameters
from replaylake.formats.neutral.sections import Section
from replaylake.model.records import grade
from replaylake.model.records.agents import STRANDS
from replaylake.model.records.facts import NEUTRAL_API, NEUTRAL_OTHER_API, REPLY, Call
from replaylake.model.records.record import Record
from replaylake.wire import jsontext, values
from replaylake.wire.apis import ON_SERVER
from replaylake.wire.jsontext import dig

READERS: dict[str, Callable[[Any], Section]] = {
    "system": sections.system,
    "tools": sections.tools,
    "messages": sections.messages,
    REPLY: sections.reply,
}
_SAMPLING: dict[str, Callable[[Any], Any]] = {
    "temperature": values.number,
    "top_p": values.number,
    "max_tokens": values.count,
    "seed": values.integer,
}
# In `reader_notes`, beside the gaps that the converted content showed.
ALL_TOOLS_NOTE = "lists_all_tools"
FINISH_NOTE = "finish_reason="
_WORD = re.compile(r"[A-Za-z_-]{1,40}")
REPLY_START = b'{"messages":'  # of a response that was converted
_STORED_STATE = [
    (name, *path) for name, path in ON_SERVER.items() if name != "previous_response_id"
]


class Content(Struct):
    """What an emitter kept of a call."""

    parameters: dict[str, Any] = field(default_factory=dict)
    sections: dict[str, Section] = field(default_factory=dict)  # by their names in `READERS`
    lists_all_tools: bool = False  # so where it lists none, none were sent
    is_chat: bool = True


def take_content(record: Record, call: Call, content: Content) -> None:
    found = {name: section for name, section in content.sections.items() if section.pieces}
    parameters = neutral_parameters(content.parameters)
    for name, convert in _SAMPLING.items():
        setattr(call, name, values.or_none(convert, parameters.get(name)))
    record.terms = parameters
    # What only the emitter's own form showed, such as a section that it had cut.
    given = {*call.replay_gaps}.union(*(s.gaps for s in content.sections.values() if not s.pieces))
    gaps = _without_echoes(given.union(*(section.gaps for section in found.values())))
    is_stored = any(dig(parameters, *path) for path in _STORED_STATE)
    previous = parameters.get("previous_response_id")
    gaps |= held.gaps_of(bool(previous), is_stored, held.is_held(parameters))
    if previous:
        call.previous_response_id = values.or_none(values.identifier, previous)
        gaps.discard(grade.MAYBE_HISTORY)
    if "messages" not in found and not gaps & {grade.TRUNCATED, grade.REDACTED}:
        gaps.add(grade.NO_CONTENT)
    if "tools" in found or content.lists_all_tools or _awaits(call, "tools"):
        gaps.discard(grade.MAYBE_TOOLS)
    elif "messages" in found and (
        call.finish_reason == "tool_calls" or any(s.uses_tools for s in found.values())
    ):
        gaps.add(grade.MISSING_TOOL_SCHEMAS)
    if REPLY in found and b'"type":"file_search_call"' in found[REPLY].pieces[0]:
        gaps.add(grade.HELD_BY_PROVIDER)  # even if the tool was not logged
    if grade.MAYBE_HISTORY in gaps and "messages" in found:
        gaps |= hidden_history.measure(call, found, gaps)
        if hidden_history.is_ruled_out(call, found):
            gaps.discard(grade.MAYBE_HISTORY)
    call.api, call.replay_gaps = NEUTRAL_API if content.is_chat else NEUTRAL_OTHER_API, ()
    grade.regrade(call, add=gaps)
    _add_notes(call, *sorted(gaps - given), *[ALL_TOOLS_NOTE] * content.lists_all_tools)

    bodies = {"parameters": [sections.encode(parameters)]} | {
        name: found[name].pieces for name in READERS if name in found
    }
    if REPLY in bodies:
        record.bodies["response"] = [b"%b%b}" % (REPLY_START, bodies.pop(REPLY)[0])]
    record.opening = found["messages"].opening if "messages" in found else None
    is_partial = any(_awaits(call, name) for name in ("system", "tools"))
    if "messages" not in found or is_partial or str(call.scope).startswith(STRANDS):
        record.bodies |= bodies  # assembly joins these with what comes in other records or files
        return
    request = record.bodies["request"] = []
    for name, pieces in bodies.items():
        request += [b'%b"%b":' % (b"," if request else b"{", name.encode()), *pieces]
    request.append(b"}")


def _add_notes(call: Call, *notes: str) -> None:
    if notes:
        call.reader_notes = " ".join((*notes_of(call), *notes))


def note_finish_reason(call: Call, logged: str) -> None:
    if _WORD.fullmatch(logged):  # anything else may be someone's text
        _add_notes(call, FINISH_NOTE + logged)


def notes_of(call: Call) -> list[str]:
    return (call.reader_notes or "").split()


def has_converted_reply(record: Record) -> bool:
    pieces = record.bodies.get("response")
    return isinstance(record.facts, Call) and bool(pieces and pieces[0].startswith(REPLY_START))


def take_upload(record: Record, call: Call, name: str, data: bytes) -> None:
    """Take a section that was uploaded as a file of JSON, or of JSON Lines."""
    try:
        section = READERS[name](_listed(data))
    except (ValueError, RecursionError):
        record.bodies[name] = [sections.encode([data.decode(errors="replace")])]
        if name != REPLY:
            gone = [grade.NO_CONTENT] if name == "messages" else []
            grade.regrade(call, add=[grade.TRUNCATED], remove=gone)
        return
    record.bodies[name] = section.pieces or [b"[]"]
    gaps = {*section.gaps}
    uses_tools = section.uses_tools or call.finish_reason == "tool_calls"
    if uses_tools and "tools" not in call.bodies and not _awaits(call, "tools"):
        gaps.add(grade.MISSING_TOOL_SCHEMAS)
    if name == "messages":
        record.opening = section.opening
        if grade.MAYBE_HISTORY in call.replay_gaps and section.pieces:
            gaps |= hidden_history.measure(call, {name: section}, gaps)
        grade.regrade(call, remove=[grade.NO_CONTENT])
    grade.regrade(call, add=gaps)


def _listed(data: bytes) -> Any:
    if data.lstrip().startswith(b"["):
        return data
    items = [jsontext.loads(line) for line in data.splitlines() if line.strip()]
    for item in items:
        if isinstance(item, dict):
            item.pop("index", None)  # the uploader numbers its lines
    return items


def _awaits(call: Call, name: str) -> bool:
    return any(ref.role == name for ref in call.refs)


def _without_echoes(gaps: set[str]) -> set[str]:
    """A tool result whose call was dropped is no sign of history on the server."""
    return gaps - {grade.SERVER_HISTORY} if grade.DROPPED_ATTRIBUTES in gaps else gaps
