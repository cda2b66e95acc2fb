"""Skipping what a request repeats from earlier ones.

An agent's next request is its last one with more messages, and an application's requests have the
same members around their messages. Comparing bytes is much cheaper than parsing and hashing them
again, so only the new messages are parsed.
"""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Generic, TypeVar

from msgspec import Raw, Struct

from replaylake.formats import held
from replaylake.formats.memory import Latest
from replaylake.model.records.record import Notes, Progress
from replaylake.wire import jsontext
from replaylake.wire.split import Split, message_cuts, opening_of, split_request

T = TypeVar("T")

_SHARED_BYTES = range(1 << 10, 64 << 10)
_TEMPLATES = 16
_TEMPLATE_BYTES = 1 << 20


class _Template(Struct, Generic[T], gc=False):
    """All of a request but its messages."""

    head: bytes
    tail: bytes
    head_pieces: list[bytes]
    tail_pieces: list[bytes]
    description: T


class _Request(Struct, Generic[T], gc=False):
    body: bytes
    template: _Template[T]
    split: Split
    names_held_content: bool
    progress: Progress | None = None


class History(Generic[T]):
    def __init__(self, describe: Callable[[dict[str, Raw]], T]) -> None:
        """`describe` reads a request's members. It must not depend on the messages."""
        self._describe = describe
        self._latest = Latest[_Request[T]]()
        self._templates: deque[_Template[T]] = deque(maxlen=_TEMPLATES)

    def parse(self, conversation: str, body: bytes) -> tuple[T, Split, bool, Progress | None]:
        """Also say whether the request names something that only its provider holds."""
        last = self._latest.take(conversation)
        request = _continued(last, body) if last else None
        request = request or self._from_template(body) or self._parse_whole(body)
        split = request.split
        # Few requests of one turn are continued. Only an object cannot go on, as 1 does in 12.
        if len(split.messages) > 2 and split.pieces[split.messages.stop - 1].endswith(b"}"):
            self._latest.put(conversation, request, len(body))
        return request.template.description, split, request.names_held_content, request.progress

    def _from_template(self, body: bytes) -> _Request[T] | None:
        for template in self._templates:
            if body.startswith(template.head) and body.endswith(template.tail):
                return _filled(template, body)
        return None

    def _parse_whole(self, body: bytes) -> _Request[T]:
        members = jsontext.members(body) or {}
        split = split_request(body, members)
        split.pieces = [_shared(p) if len(p) in _SHARED_BYTES else p for p in split.pieces]
        before, after = split.pieces[: split.messages.start], split.pieces[split.messages.stop :]
        head, tail = b"".join(before), b"".join(after)
        template = _Template(head, tail, before, after, self._describe(members))
        is_held = held.any_member_is_held(members)
        # What was cut may be an earlier list that only starts as the messages do.
        is_certain = split.messages and split.pieces[split.messages.start] not in tail
        if is_certain and not is_held and len(head) + len(tail) <= _TEMPLATE_BYTES:
            self._templates.appendleft(template)
        return _Request(body, template, split, is_held)


def _filled(template: _Template[T], body: bytes) -> _Request[T] | None:
    start, end = len(template.head), len(body) - len(template.tail)
    listed = b"".join((b"[", memoryview(body)[start:end], b"]"))
    messages = _elements(listed)
    if not messages or not body.startswith(messages[0], start):
        return None
    cuts = message_cuts(body, start, messages)
    if cuts[-1] != end:
        return None
    pieces = list(map(body.__getitem__, map(slice, cuts, cuts[1:])))
    if len(pieces[0]) in _SHARED_BYTES:
        pieces[0] = _shared(pieces[0])
    first = len(template.head_pieces)
    split = Split(
        template.head_pieces + pieces + template.tail_pieces,
        opening_of(body, cuts),
        range(first, first + len(pieces)),
    )
    return _Request(body, template, split, held.names_held_content(listed))


def _continued(last: _Request[T], body: bytes) -> _Request[T] | None:
    tail = last.template.tail
    start, end = len(last.body) - len(tail), len(body) - len(tail)
    if not (
        start <= end and body.endswith(tail) and body.startswith(memoryview(last.body)[:start])
    ):
        return None
    added = b"[{}%b]" % body[start:end]  # the empty object stands for the earlier messages
    if not (messages := _elements(added)):
        return None
    cuts = message_cuts(added, 1, messages)
    if cuts[-1] != len(added) - 1:
        return None
    pieces, span = last.split.pieces[:], last.split.messages
    pieces[span.stop : span.stop] = map(added.__getitem__, map(slice, cuts[1:], cuts[2:]))
    split = Split(pieces, last.split.opening, range(span.start, span.stop + len(cuts) - 2))
    is_held = last.names_held_content or held.names_held_content(added)
    notes = last.progress.notes if last.progress else Notes()
    progress = Progress(notes, pieces, split.messages.stop)
    return _Request(body, last.template, split, is_held, progress)


def _elements(listed: bytes) -> list[Raw] | None:
    try:
        return jsontext.elements(listed)
    except ValueError:  # the list ended in there, and other members changed
        return None


@lru_cache(maxsize=256)
def _shared(piece: bytes) -> bytes:
    """One object for a prompt that many conversations have, so that later comparisons are free."""
    return piece
