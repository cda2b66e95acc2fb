"""A neutral request's sections as stored pieces, each with what it shows to be lost.

An agent sends each message again with every later call, so a message is converted once and then
found by its bytes. The pieces are cut as `split.py` cuts a wire request.
"""

import json
import re
import sys
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from replaylake.formats import held
from replaylake.formats.memory import Latest, Readings
from replaylake.formats.neutral import frameworks, losses
from replaylake.model.records import grade
from replaylake.wire import jsontext
from replaylake.wire import messages as neutral
from replaylake.wire.jsontext import as_list

_NO_GAPS = frozenset[str]()
_MEDIA = re.compile(rb'"type":"(?:blob|uri|file|image|document|input_image|input_file)"')
INSTRUCTING = ("system", "developer")
_encode = msgspec.json.Encoder().encode


class Message(Struct, gc=False):
    piece: bytes  # with the comma before it
    role: str
    gaps: frozenset[str]
    calls: tuple[Any, ...]  # the ids of its tool calls
    results: tuple[Any, ...]
    has_link: bool  # to media
    is_plain: bool


class Section(Struct, gc=False):
    pieces: list[bytes]
    gaps: set[str]
    uses_tools: bool = False
    has_link: bool = False
    roles: tuple[str, ...] = ()  # of its first two messages
    opening: int | None = None


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # a lone surrogate
        return json.dumps(value, separators=(",", ":")).encode()


def read_message(given: Any, role: str = "user") -> Message:
    message = neutral.message(given, role)
    piece = b"," + encode(message)
    gaps = losses.marked_in(piece)
    by_type: dict[str, list[Any]] = {}
    for part in message["parts"]:
        by_type.setdefault(str(part.get("type")), []).append(part.get("id"))
        gaps |= losses.lost_from(part)
    if not by_type:
        gaps.add(grade.MISSING_MESSAGES)
    if held.names_held_content(piece[1:]):
        gaps.add(grade.HELD_BY_PROVIDER)
    calls, results = by_type.get("tool_call", []), by_type.get("tool_call_response", [])
    has_link = "uri" in by_type
    is_plain = not (gaps or calls or results or has_link)
    role, lost = sys.intern(message["role"]), frozenset(gaps) or _NO_GAPS  # many are remembered
    return Message(piece, role, lost, tuple(calls), tuple(results), has_link, is_plain)


_remembered = Readings(lambda text: read_message(jsontext.loads(text)))


class _History(Struct, gc=False):
    start: str  # the text without its closing bracket
    messages: list[Message]


_latest = Latest[_History]()


def messages(given: Any) -> Section:
    """From JSON text or parsed values. Raises `InvalidJsonError` if the text was cut."""
    return _section_of(_messages_in(given))


def messages_of_run(text: str, trace_id: str) -> Section:
    """As `messages`. What the run's last call had at its start is not read again."""
    last = _latest.take(trace_id)
    found = (last and _continued(last, text)) or _messages_in(jsontext.to_bytes(text))
    if text.startswith("[") and text.endswith("}]"):
        _latest.put(trace_id, _History(text[:-1], found), len(text))
    return _section_of(found)


def _continued(last: _History, text: str) -> list[Message] | None:
    if not text.startswith(last.start):
        return None
    try:  # the empty object stands for the earlier messages
        added = jsontext.elements(jsontext.to_bytes("[{}" + text[len(last.start) :])) or ()
    except ValueError:
        return None
    return [*last.messages, *map(_remembered.__getitem__, map(bytes, added[1:]))]


def _messages_in(given: Any) -> list[Message]:
    items = jsontext.elements(given) if isinstance(given, bytes | Raw) else None
    if items is not None:
        return list(map(_remembered.__getitem__, map(bytes, items)))
    return [_remembered[encode(item)] for item in as_list(_parsed(given))]


def _section_of(found: list[Message]) -> Section:
    if not found:
        return Section([], {grade.NO_CONTENT})
    section = Section(_pieces(found), set(), roles=tuple([message.role for message in found[:2]]))
    first_turn = 2 if section.roles[0] in INSTRUCTING else 1
    section.opening = xxh3_64_intdigest(b"".join(section.pieces[1 : 1 + first_turn]))
    _judge(section, [message for message in found if not message.is_plain])
    return section


def reply(given: Any) -> Section:
    """What a reply lacks does not keep its request from being sent again."""
    found = [read_message(item, "assistant") for item in as_list(_parsed(given))]
    return Section([b"".join(_pieces(found))] if found else [], set(), any(m.calls for m in found))


def system(given: Any) -> Section:
    return _whole(neutral.parts(_parsed(given)), "system")


def tools(given: Any) -> Section:
    text = bytes(given) if isinstance(given, bytes | Raw) else encode(given)
    if text not in _recent_tools:
        found = frameworks.tools(jsontext.loads(text))
        section = _whole(found, "tools")
        # With content capture off, some emitters still list the tools' names.
        if found and all(isinstance(t, dict) and t.keys() <= {"type", "name"} for t in found):
            is_function = any(tool["type"] == "function" for tool in found)
            section.gaps |= {grade.MISSING_TOOL_SCHEMAS} if is_function else set()
        if len(_recent_tools) >= 64:
            _recent_tools.clear()
        _recent_tools[text] = section
    return _recent_tools[text]


_recent_tools: dict[bytes, Section] = {}


def text_bytes(found: Iterable[Section]) -> int | None:
    """The size of these sections, or None if they hold media, whose size says nothing of tokens."""
    pieces = [piece for section in found for piece in section.pieces]
    return None if any(map(_MEDIA.search, pieces)) else sum(map(len, pieces))


def _parsed(given: Any) -> Any:
    return jsontext.loads(given) if isinstance(given, bytes | Raw) else given


def _whole(items: list[Any], name: str) -> Section:
    text = encode(items)
    gaps = {grade.HELD_BY_PROVIDER} if held.is_held(items, name) else set()
    return Section([text] if items else [], gaps | losses.marked_in(text))


def _pieces(found: list[Message]) -> list[bytes]:
    return [b"[", found[0].piece[1:], *[message.piece for message in found[1:]], b"]"]


def _judge(section: Section, notable: Iterable[Message]) -> None:
    calls: list[Any] = []
    results: list[Any] = []
    for message in notable:
        section.gaps |= message.gaps
        section.has_link |= message.has_link
        calls += message.calls
        results += message.results
    section.uses_tools = bool(calls or results)
    # Providers refuse a call without its result, and a result without its call.
    if len(results) > len(calls):
        section.gaps.add(grade.SERVER_HISTORY)
    elif len(calls) > len(results):
        section.gaps.add(grade.MISSING_MESSAGES)
    elif calls != results and {*map(str, calls)} != {*map(str, results)}:
        section.gaps.add(grade.UNPAIRED_TOOL_IDS)
