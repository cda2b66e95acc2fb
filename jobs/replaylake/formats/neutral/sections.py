"""A neutral request's sections as stored pieces, each with what it shows to be lost.

An agent sends each message again with every later call, so a message is converted once and then
found by its bytes. The pieces are cut as `split.py` cuts a wire request.
"""

import json
import re
import sys
from collections.abc import Iterable
from itertools import filterfalse
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct, field
from xxhash import xxh3_64_intdigest

from replaylake.formats import held
from replaylake.formats.memory import Latest, Readings
from replaylake.formats.neutral import frameworks, losses
from replaylake.model.records import grade
from replaylake.model.records.record import Notes
from replaylake.wire import jsontext
from replaylake.wire import messages as neutral
from replaylake.wire.jsontext import as_list
from replaylake.wire.parts import CALL, RESULT, URI

_NO_GAPS = frozenset[str]()
_MEDIA = re.compile(rb'"type":"(?:blob|uri|file|image|document|input_image|input_file)"')
HISTORY_BYTES = 32 << 20  # of messages that a dialect remembers
INSTRUCTING = ("system", "developer")
_encode = msgspec.json.Encoder().encode
_piece_of, _is_plain = attrgetter("piece"), attrgetter("is_plain")


class Message(Struct, gc=False):
    piece: bytes  # with the comma before it
    role: str
    gaps: frozenset[str]
    calls: tuple[Any, ...]  # the ids of its tool calls
    results: tuple[Any, ...]
    has_link: bool  # to media
    is_plain: bool


class Run(Struct, gc=False):
    """Shared by sections of which each starts with all the messages of the one before."""

    head: bytes = b""  # a digest of what stood before the messages in the last request
    notes: Notes = field(default_factory=Notes)


class Section(Struct, gc=False):
    pieces: list[bytes]
    gaps: set[str]
    uses_tools: bool = False
    has_link: bool = False
    roles: tuple[str, ...] = ()  # of its first two messages
    opening: int | None = None
    run: Run | None = None


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # a lone surrogate
        return json.dumps(value, separators=(",", ":")).encode()


def read_message(given: Any, role: str = "user") -> Message:
    message = neutral.message(given, role)
    text = encode(message)
    gaps = losses.marked_in(text)
    calls, results, has_link = [], [], False
    for part in message["parts"]:
        kind = part.get("type")
        if kind == CALL:
            calls.append(part.get("id"))
        elif kind == RESULT:
            results.append(part.get("id"))
        elif kind == URI:
            has_link = True
        gaps |= losses.lost_from(part)
    if not message["parts"]:
        gaps.add(grade.MISSING_MESSAGES)
    if held.names_held_content(text):
        gaps.add(grade.HELD_BY_PROVIDER)
    is_plain = not (gaps or calls or results or has_link)
    role, lost = sys.intern(message["role"]), frozenset(gaps) or _NO_GAPS  # many are remembered
    return Message(b"," + text, role, lost, tuple(calls), tuple(results), has_link, is_plain)


_remembered = Readings(lambda text: read_message(jsontext.loads(text)))


def read_as_json(given: Any) -> Message:
    """As `messages` reads each of a list. JSON has no NaN, so that is left out."""
    return read_message(jsontext.loads(encode(given)))


class _Tally(Struct, gc=False):
    """Of a list of messages that may go on."""

    first: list[Message] = []  # two at most
    later: list[bytes] = []  # the pieces of all but the first
    gaps: set[str] = set()
    calls: list[Any] = []
    results: list[Any] = []
    has_link: bool = False
    roles: tuple[str, ...] = ()
    start: bytes = b""  # the first message, which has no comma
    opening: int | None = None
    run: Run | None = None

    def add(self, found: list[Message]) -> None:
        skipped = 0 if self.first else 1
        self.later += map(_piece_of, found[skipped:])
        if found and len(self.first) < 2:
            self.first += found[:2]
            self.roles = tuple([message.role for message in self.first[:2]])
            self.start = self.first[0].piece[1:]
            first_turn = (self.later[:1] or [b"]"]) if self.roles[0] in INSTRUCTING else []
            self.opening = xxh3_64_intdigest(b"".join((self.start, *first_turn)))
        for message in filterfalse(_is_plain, found):
            self.gaps |= message.gaps
            self.has_link |= message.has_link
            self.calls += message.calls
            self.results += message.results

    def section(self) -> Section:
        if not self.first:
            return Section([], {grade.NO_CONTENT})
        gaps, calls, results = self.gaps.copy(), self.calls, self.results
        # Providers refuse a call without its result, and a result without its call.
        if len(results) > len(calls):
            gaps.add(grade.SERVER_HISTORY)
        elif len(calls) > len(results):
            gaps.add(grade.MISSING_MESSAGES)
        elif calls != results and {*map(str, calls)} != {*map(str, results)}:
            gaps.add(grade.UNPAIRED_TOOL_IDS)
        pieces = [b"[", self.start, *self.later, b"]"]
        uses_tools = bool(calls or results)
        return Section(pieces, gaps, uses_tools, self.has_link, self.roles, self.opening, self.run)


_latest = Latest[tuple[str, _Tally]]()  # with the text, but for its closing bracket


def messages(given: Any) -> Section:
    """From JSON text or parsed values. Raises `InvalidJsonError` if the text was cut."""
    return section_of(_messages_in(given))


def section_of(found: list[Message]) -> Section:
    (tally := _Tally()).add(found)
    return tally.section()


def messages_of_run(text: str, trace_id: str) -> Section:
    """As `messages`. What the run's last call had at its start is not read again."""
    last = _latest.take(trace_id)
    if last and (added := _added(last[0], text)) is not None:
        (tally := last[1]).add(added)
        tally.run = tally.run or Run()
    else:
        (tally := _Tally()).add(_messages_in(jsontext.to_bytes(text)))
    if text.startswith("[") and text.endswith("}]"):
        _latest.put(trace_id, (text[:-1], tally), len(text))
    return tally.section()


def _added(start: str, text: str) -> list[Message] | None:
    if not text.startswith(start):
        return None
    try:  # the empty object stands for the earlier messages
        added = jsontext.elements(jsontext.to_bytes("[{}" + text[len(start) :])) or ()
    except ValueError:
        return None
    return list(map(_remembered.__getitem__, map(bytes, added[1:])))


def _messages_in(given: Any) -> list[Message]:
    items = jsontext.elements(given) if isinstance(given, bytes | Raw) else None
    if items is not None:
        return list(map(_remembered.__getitem__, map(bytes, items)))
    return [_remembered[encode(item)] for item in as_list(_parsed(given))]


def reply(given: Any) -> Section:
    """What a reply lacks does not keep its request from being sent again."""
    found = [neutral.message(item, "assistant") for item in as_list(_parsed(given))]
    kinds = [part.get("type") for message in found for part in message["parts"]]
    return Section([b"[%b]" % b",".join(map(encode, found))] if found else [], set(), CALL in kinds)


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
