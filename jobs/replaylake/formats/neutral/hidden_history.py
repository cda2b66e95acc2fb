"""Signs that a call went on from an earlier response, where its emitter does not say so.

The provider counts that history as input. A long one shows in the call's own count. A short one
shows only beside the call before it, which `model.records.unmarked` compares it with.
"""

import re
from functools import lru_cache

from replaylake.formats.neutral.sections import INSTRUCTING, Section, text_bytes
from replaylake.model.records import grade, likeness
from replaylake.model.records.facts import REPLY, Call
from replaylake.wire import jsontext
from replaylake.wire.jsontext import dig

_JSON_TEXT = b'"content":"{'
_UNSEEN_TOKENS = 300  # room for a response schema, which most emitters lose
_FRAME_TOKENS = 8  # around the messages
_AROUND_A_MESSAGE = 3  # the fewest tokens, and as many again start the answer
_SHORTEST_EXCHANGE = 10
_BYTES_PER_TOKEN = 3  # text with this many has no need of a count
# Ordinary text has fewer tokens than it has of the first, and more than it has of the second.
_TOKEN = re.compile(rb"[A-Z]?[a-z]{1,4}|\d\d?|[^ ]| {2,}")
_WORD = re.compile(rb"[A-Za-z]+(?:'[a-z]+)?|\d{1,3}|[\x80-\xff]{1,12}|[.,:;?!]+(?= )")
_MARKUP = re.compile(rb'\[?(?:\{"role":"\w+","parts":\[)?\{"type":"text","content":"|"\}[\]}]+,?')
# Nothing that is counted reaches across a space that follows a letter.
_UP_TO_LAST_SPACE = re.compile(rb".*[A-Za-z\x80-\xff](?= )", re.DOTALL)


def measure(call: Call, found: dict[str, Section], gaps: set[str]) -> set[str]:
    """Note the call's words, and give the gap that its own count of tokens shows."""
    if call.response_id and not likeness.has_unique_id(call):
        return set()  # a server that repeats its ids cannot keep responses under them
    messages = found["messages"]
    start = 2 if messages.roles[0] in INSTRUCTING else 1
    fixed = [piece for name in ("system", "tools") if name in found for piece in found[name].pieces]
    instructions = b"".join((*fixed, *messages.pieces[1:start]))
    turns = b"".join(messages.pieces[start:])
    question, has_answer, _ = turns.partition(b',{"role":"assistant"')
    call.instruction_words = None if has_answer else _count_after(_WORD, instructions)
    call.question_words = 0 if _has_media(question) else _count(_WORD, question)
    is_lacking = gaps & grade.INCOMPLETE_GAPS or any(ref.role != REPLY for ref in call.refs)
    if (
        is_lacking
        or _has_media(turns)
        or not _exceeds(call.input_tokens or 0, instructions, turns, found)
    ):
        return set()
    # What the provider's own tools find counts as input too.
    tools = jsontext.loads(found["tools"].pieces[0]) if "tools" in found else []
    return {grade.SERVER_HISTORY} if all(dig(t, "type") == "function" for t in tools) else set()


def is_ruled_out(call: Call, found: dict[str, Section]) -> bool:
    """Whether the count leaves no room for even the shortest question and answer."""
    if call.instruction_words is None or not call.question_words or not call.input_tokens:
        return False
    system, said = found["system"].pieces if "system" in found else [], found["messages"].pieces
    start = 2 if found["messages"].roles[0] in INSTRUCTING else 1
    words = _count_after(_WORD, b"".join(system + said[:start]), b"".join(said[start:]))
    messages = len(found["messages"].pieces) - 2 + ("system" in found)
    return 0 <= call.input_tokens - words < _AROUND_A_MESSAGE * (messages + 1) + _SHORTEST_EXCHANGE


def _exceeds(tokens: int, instructions: bytes, turns: bytes, found: dict[str, Section]) -> bool:
    """Whether the provider counted more input than the request can have held."""
    reply = found[REPLY].pieces[0] if REPLY in found else _JSON_TEXT
    room = _UNSEEN_TOKENS if _JSON_TEXT in reply or "tools" in found else _FRAME_TOKENS
    is_usual = tokens > _UNSEEN_TOKENS and tokens * _BYTES_PER_TOKEN < len(instructions) + len(
        turns
    )
    return not is_usual and tokens > _count_after(_TOKEN, instructions, turns) + room


def _has_media(text: bytes) -> bool:
    return text_bytes([Section([text], set())]) is None


def _count_after(unit: re.Pattern[bytes], instructions: bytes, turns: bytes = b"") -> int:
    """The count of both together. Instructions repeat, and are counted once."""
    count, rest = _count_start(unit, instructions)
    return count + _count(unit, rest + turns)


@lru_cache(maxsize=64)
def _count_start(unit: re.Pattern[bytes], text: bytes) -> tuple[int, bytes]:
    cut = found.end() if (found := _UP_TO_LAST_SPACE.match(text)) else 0
    return _count(unit, text[:cut]), text[cut:]


def _count(unit: re.Pattern[bytes], text: bytes) -> int:
    return len(unit.findall(_MARKUP.sub(b"..", text)))
