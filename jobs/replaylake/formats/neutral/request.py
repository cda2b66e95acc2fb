"""Giving a call the request and reply that an emitter logged in its own fields."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct, field
from xxhash import xxh3_128_digest

from replaylake.formats import held
from replaylake.formats.memory import remembered
from replaylake.formats.neutral import hidden_history, losses, sections
from replaylake.formats.neutral.parameters import neutral_parameters
from replaylake.formats.neutral.sections import Section
from replaylake.model.records import grade
from replaylake.model.records.agents import borrows
from replaylake.model.records.facts import NEUTRAL_API, NEUTRAL_OTHER_API, REPLY, Call
from replaylake.model.records.record import Notes, Progress, Record
from replaylake.wire import jsontext, values
from replaylake.wire.apis import ON_SERVER
from replaylake.wire.jsontext import dig

READERS: dict[str, Callable[[Any], Section]] = {
    "system": sections.system,
    "tools": sections.tools,
    "messages": sections.messages,
    REPLY: sections.reply,
}
_GLUE = {name: b',"%b":' % name.encode() for name in READERS if name != REPLY}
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


class _Parameters(Struct, frozen=True):
    members: dict[str, Any]
    text: bytes
    sampling: tuple[Any, ...]  # in the order of `_SAMPLING`
    gaps: set[str]


@remembered
def _read_parameters(given: dict[str, Any]) -> _Parameters:
    members = neutral_parameters(given)
    sampling = [values.or_none(convert, members.get(name)) for name, convert in _SAMPLING.items()]
    is_stored = any(dig(members, *path) for path in _STORED_STATE)
    gaps = held.gaps_of(bool(members.get("previous_response_id")), is_stored, held.is_held(members))
    gaps |= losses.of_schema(members)
    return _Parameters(members, sections.encode(members), tuple(sampling), gaps)


def take_content(record: Record, call: Call, content: Content) -> None:
    parameters = _read_parameters(content.parameters)
    call.temperature, call.top_p, call.max_tokens, call.seed = parameters.sampling
    record.terms = parameters.members
    found: dict[str, Section] = {}
    given = {*call.replay_gaps}  # what only the emitter's own form showed, such as a cut section
    gaps: set[str] = set()
    for name, section in content.sections.items():
        if section.pieces:
            found[name] = section
            gaps |= section.gaps
        else:
            given |= section.gaps
    gaps = _without_echoes(gaps | given) | parameters.gaps
    if previous := parameters.members.get("previous_response_id"):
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
    call.api = NEUTRAL_API if content.is_chat else NEUTRAL_OTHER_API
    call.replay_grade, call.replay_gaps = grade.graded(gaps)
    _add_notes(call, *sorted(gaps - given), *[ALL_TOOLS_NOTE] * content.lists_all_tools)
    _take_bodies(record, call, parameters.text, found)


def _take_bodies(record: Record, call: Call, parameters: bytes, found: dict[str, Section]) -> None:
    if REPLY in found:
        record.bodies["response"] = [b"%b%b}" % (REPLY_START, found[REPLY].pieces[0])]
    record.opening = found["messages"].opening if "messages" in found else None
    is_partial = _awaits(call, "system") or _awaits(call, "tools")
    if "messages" not in found or is_partial or borrows(call):
        # Assembly joins these with what comes in other records or files.
        record.bodies["parameters"] = [parameters]
        record.bodies |= {name: found[name].pieces for name in _GLUE if name in found}
        return
    request = record.bodies["request"] = [b'{"parameters":', parameters]
    for name, glue in _GLUE.items():
        if name in found:
            request.append(glue)
            request += found[name].pieces
    request.append(b"}")
    if run := found["messages"].run:
        head = xxh3_128_digest(b"".join(request[: -len(found["messages"].pieces) - 1]))
        if head != run.head:
            run.head, run.notes = head, Notes()
        record.progress = Progress(run.notes, request, len(request) - 2)  # but for the brackets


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
    return bool(call.refs) and any(ref.role == name for ref in call.refs)


def _without_echoes(gaps: set[str]) -> set[str]:
    """A tool result whose call was dropped is no sign of history on the server."""
    return gaps - {grade.SERVER_HISTORY} if grade.DROPPED_ATTRIBUTES in gaps else gaps
