"""Digests of a call's texts, by which two records of a call know each other.

Emitters spell a request in many ways, but they keep what the user wrote, and most keep the system
prompt. The last message alone would not do: many people write "yes".
"""

import json
import re
import struct
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any, Literal

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import astuple
from xxhash import xxh3_128_digest, xxh32_intdigest

from replaylake.formats.memory import Readings
from replaylake.formats.neutral import losses
from replaylake.lake.key import Key
from replaylake.model.records import grade
from replaylake.model.records.facts import Call
from replaylake.model.records.likeness import digests_reply
from replaylake.model.records.record import Progress, Record
from replaylake.wire import jsontext, parts
from replaylake.wire.apis import SYSTEMS
from replaylake.wire.jsontext import parsed
from replaylake.wire.responses import read_answer

_TEXT_IS_DOUBTFUL = {
    grade.NO_CONTENT,
    grade.TRUNCATED,
    grade.REDACTED,
    grade.DROPPED_ATTRIBUTES,
    grade.MENTION_REMOVED,
}
_MESSAGES_TRIED = 3  # tool results may be user messages too, and an agent has hundreds
_HISTORIES = ("messages", "input", "contents", "prompt")
_TEXT_TYPES = (None, "text", "input_text")
_DIGEST_BYTES = 4  # it only tells apart calls that already agree on much else
_as_signed = struct.Struct(">i").unpack
_SYSTEM_MEMBER = rb'"(?:%b)"\s*:\s*' % "|".join(SYSTEMS).encode()
_SYSTEM_FOLLOWS = re.compile(_SYSTEM_MEMBER + rb"\Z")
_SHORT_SYSTEM = re.compile(_SYSTEM_MEMBER + rb'("(?:[^"\\]|\\.){1,64}")')  # no piece of its own
_INSTRUCTS = re.compile(rb'"(?:system|developer)"')
# Most of an agent's messages, as most encoders begin them.
_OF_ASSISTANT, _OF_TOOL = b',{"role":"assistant"', b',{"role":"tool"'
_USERS_TEXT = b',{"role":"user","content":"'
_LATER_MESSAGE = re.compile(rb"\s*,\s*\{")
# It starts with fixed letters, which makes it fast to find.
_RESULT_ID = re.compile(rb'd"(?:(?<=call_id")|(?<=tool_use_id")|(?<=toolUseId"))\s*:\s*"([^"]+)"')
_WHITESPACE = b" \t\n\r\v\f"


class _Piece(Struct, eq=False, gc=False):
    """What a piece of a request holds. Each message is a piece, with the comma before it."""

    may_be_users: bool = False
    is_users: bool = False  # and has text, unlike a tool's result
    is_system: bool = False
    digest: int | None = None
    precedes_system: bool = False  # the next piece is the system prompt
    result: int | None = None  # a digest of the id of its last tool result


class _Plain(Struct, forbid_unknown_fields=True, gc=False):
    role: Literal["user"]
    content: str


_decode_plain = Decoder(_Plain).decode


class _Read(Struct, gc=False):
    """What the first pieces of a request hold."""

    pieces: int = 0
    said: tuple[int | None, ...] = ()  # by the user
    tried: int = 0  # messages that may be a user's, since the last with text
    tool: int | None = None
    system: int | None = None
    secret: bytes = b""  # of the digests, since one process may serve two lakes


_NOTHING_READ = _Read()


@lru_cache(maxsize=1)
def _remembered(secret: bytes) -> Readings[_Piece | None]:
    """An agent's next calls repeat nearly all the pieces of its last one. None: it says nothing."""
    return Readings(partial(_read_piece, secret))


def note_prompt(record: Record, key: Key) -> None:
    """Keyed, so that a reader of `calls` cannot test a guess at the text."""
    call, pieces = record.facts, record.bodies.get("request") or record.bodies.get("messages")
    if isinstance(call, Call) and pieces and _TEXT_IS_DOUBTFUL.isdisjoint(call.replay_gaps):
        try:
            _note_digests(call, key.secret, pieces, record.progress)
            if call.vantage and digests_reply(call):
                call.reply_digest = _reply_digest(key.secret, record.bodies.get("response"))
        except (ValueError, RecursionError):
            return


def _reply_digest(secret: bytes, response: list[bytes] | None) -> int | None:
    """Of its text, or else of its calls of tools without their ids, which gateways may make up."""
    if not (answer := read_answer(b"".join(response), None) if response else None):
        return None
    if answer.text.strip():
        return _digest(secret, answer.text)
    calls = [(call.name, call.arguments or None) for call in answer.tool_calls]
    return _digest(secret, json.dumps(calls, sort_keys=True, default=str)) if calls else None


def _note_digests(
    call: Call, secret: bytes, pieces: list[bytes], progress: Progress | None
) -> None:
    read = _NOTHING_READ
    if progress and progress.holds_for(pieces):
        notes = progress.notes
        read = notes.digests = _read_on(notes.digests or read, secret, pieces, progress.count)
    read = _read_on(read, secret, pieces, len(pieces))
    call.tool_digest, call.system_digest = read.tool, read.system
    if said := read.said:
        call.prompt_digest = said[-1] if read.tried < _MESSAGES_TRIED else None
        if None not in said and grade.MISSING_MESSAGES not in call.replay_gaps:
            call.history_digest = _history_digest(said[:-1])
    elif not read.tried:
        request = jsontext.loads(b"".join(pieces))
        given = next(filter(None, (jsontext.dig(request, name) for name in _HISTORIES)), None)
        call.prompt_digest = _digest(secret, given) if isinstance(given, str) else None


def _read_on(so_far: _Read, secret: bytes, pieces: list[bytes], end: int) -> _Read:
    goes_on = so_far.pieces <= end and so_far.secret == secret
    start, said, tried, tool, system, _ = astuple(so_far if goes_on else _NOTHING_READ)
    readings = _remembered(secret)
    for position in range(start, end):
        if (read := readings[pieces[position]]) is None:
            continue
        if read.result is not None:
            tool = read.result
        if read.is_users:
            if position and not said:
                said = _greeting(secret, before := pieces[position - 1], readings[before])
            said, tried = (*said, read.digest), 0
        elif read.may_be_users:
            tried += 1
        if read.is_system and system is None:
            system = read.digest
        elif read.precedes_system and position + 1 < len(pieces):
            system = _system_digest(secret, pieces[position + 1])
    return _Read(end, said, tried, tool, system, secret)


@lru_cache(maxsize=1024)
def _history_digest(said: tuple[int, ...]) -> int:
    return xxh32_intdigest(repr(list(said)).encode()) - 2**31


def _read_piece(secret: bytes, piece: bytes) -> _Piece | None:
    if piece.startswith(_OF_ASSISTANT):
        return None
    if piece.startswith(_USERS_TEXT) and (text := _plain_text(piece)):
        return _Piece(may_be_users=True, is_users=True, digest=_digest(secret, text))
    read = _Piece()
    if result_id := _last_result_id(piece):
        read.result = _digest(secret, result_id)
    if piece.startswith(_OF_TOOL):
        return read
    if not piece.endswith(b"}"):
        read.precedes_system = bool(_SYSTEM_FOLLOWS.search(piece[-40:]))
    has_role = b'"role"' in piece
    read.may_be_users = has_role and b'"user"' in piece
    if has_role and (message := piece.lstrip(b", \t\r\n")).startswith(b"{"):
        if (read.may_be_users or _INSTRUCTS.search(message)) and (found := parsed(message)):
            role, text = found.get("role"), _text(found)
            read.is_users = bool(text) and role == "user"
            read.is_system = role in ("system", "developer")
            read.digest = _digest(secret, text) if text else None
    elif short := _SHORT_SYSTEM.search(piece):
        read.is_system, read.digest = True, _system_digest(secret, short[1])
    return read


def _plain_text(piece: bytes) -> str | None:
    """That of a message which has nothing but the user's role and a string."""
    try:
        return _decode_plain(memoryview(piece)[1:]).content
    except ValueError:
        return None


def _greeting(secret: bytes, piece: bytes, read: _Piece | None) -> tuple[int | None, ...]:
    """What the assistant says before the user does is the application's, and may name them."""
    if (read and read.is_system) or b'"assistant"' not in piece:
        return ()
    message = jsontext.as_object(parsed(piece.lstrip(b", \t\r\n")))
    text = _text(message) if message.get("role") == "assistant" else None
    return (_digest(secret, text),) if text else ()


def _last_result_id(piece: bytes) -> str | None:
    """Emitters write a tool's result in many ways, but they keep its id."""
    if piece.startswith(_USERS_TEXT) or not _LATER_MESSAGE.match(piece):
        return None
    if b'"tool_call_response"' in piece:
        given = jsontext.as_list(jsontext.dig(parsed(piece.partition(b",")[2]), "parts"))
        ids = [part.get("id") for part in given if jsontext.dig(part, "type") == parts.RESULT]
        return ids[-1] if ids and isinstance(ids[-1], str) else None
    found = _RESULT_ID.findall(piece)
    return found[-1].decode(errors="replace") if found else None


@lru_cache(maxsize=64)
def _system_digest(secret: bytes, value: bytes) -> int | None:
    given = parsed(value)
    text = _text(given if isinstance(given, dict) else {"content": given})
    return _digest(secret, text) if text else None


def _digest(secret: bytes, text: str) -> int | None:
    if losses.placeholder(text):
        return None
    # Emitters join a message's parts with a space, a line break or nothing.
    letters = jsontext.to_bytes(text).translate(None, _WHITESPACE)
    digest = _keyed(secret).copy()
    digest.update(xxh3_128_digest(letters))  # which is ten times as fast on a long text
    return int(_as_signed(digest.digest())[0])


@lru_cache(maxsize=1)
def _keyed(secret: bytes) -> blake2b:
    return blake2b(secret, digest_size=_DIGEST_BYTES, person=b"prompt")


def _text(message: dict[str, Any]) -> str | None:
    content = message.get("content") or message.get("parts")
    if not isinstance(content, list):
        return content if isinstance(content, str) else None
    texts = (
        part.get("text") or part.get("content")
        for part in content
        if isinstance(part, dict) and part.get("type") in _TEXT_TYPES
    )
    return "".join(text for text in texts if isinstance(text, str))
