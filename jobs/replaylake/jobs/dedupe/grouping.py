"""Which of one owner's threads `dedupe` joins into one."""

import re
from collections.abc import Iterable

from replaylake.model.payloads.table import thread_size
from replaylake.model.payloads.thread import THREAD_RECORDS, Thread
from replaylake.runtime.batching import batched

_USER_MESSAGE = re.compile(rb'"role"\s*:\s*"user"')
# A row's own columns would be much of a smaller conversation, so such ones share a row.
_SMALL_BYTES = 2 << 10
_SHARED_ROW_BYTES = 32 << 10


def to_join(threads: Iterable[Thread]) -> list[list[Thread]]:
    """The groups, and the threads in each, are in order of time."""
    groups, small = [], []
    for pieces in _conversations(threads):
        # Threads with no subject may each be somebody else's.
        if len(pieces) == 1 and pieces[0].subject and thread_size(pieces[0]) < _SMALL_BYTES:
            small += pieces
        else:
            groups.append(pieces)
    groups += batched(small, _SHARED_ROW_BYTES, thread_size)
    return sorted(groups, key=lambda group: group[0].ts)


def _conversations(threads: Iterable[Thread]) -> list[list[Thread]]:
    """Pieces of a conversation share a trace, or their opening."""
    if len(threads := list(threads)) == 1:
        return [threads]
    groups: list[list[Thread]] = []
    group_of: dict[object, list[Thread]] = {}
    for thread in sorted(threads, key=lambda thread: thread.ts):
        signs: list[object] = [thread.records[0].trace_id]
        if asking := next((entry.request for entry in thread.records if entry.request), None):
            signs.append(_opening(thread, asking))
        group = next((group_of[sign] for sign in signs if sign in group_of), None)
        if group is None or sum(len(t.records) for t in (*group, thread)) > THREAD_RECORDS:
            groups.append(group := [])
        group.append(thread)
        group_of |= dict.fromkeys(signs, group)
    return groups


def _opening(thread: Thread, request: list[int]) -> tuple[bytes, ...]:
    """Up to the end of the first user message. What comes before it, most calls have alike."""
    opening, has_begun = [], False
    for number in request:
        opening.append(
            part := thread.parts[number - 1] if number > 0 else thread.blobs[-number - 1]
        )
        has_begun = has_begun or bool(_USER_MESSAGE.search(part))
        if has_begun and number > 0 and part.endswith(b"}"):
            break
    return tuple(opening)
