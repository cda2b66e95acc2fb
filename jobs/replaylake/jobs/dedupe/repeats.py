"""Finding the passages that several people's texts repeat, whatever joins them.

An anchor that came before points at an earlier copy, and the match is extended to its full length.
The places where many matches of one copy begin or end are the edges of its documents.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from replaylake.jobs.dedupe.anchors import WINDOW, Anchors, find_anchors

Span = tuple[int, int]

SHORTEST = 128  # a shorter passage saves about what its name costs
_EDGE = 96  # matches that end this near each other differ only in the glue that they ran into
_FEW = 8  # an edge that under one match in so many has is a truncated copy, and cuts nothing
_STEP = 512
_GLUE = 48
_DELIMITER = rb'\\+["nrt]|["\n<>\[\]{}|]'
_UP_TO_LAST_DELIMITER = re.compile(rb"(?:.*(?:%b))?[ #*=:,-]*" % _DELIMITER, re.DOTALL)
_FIRST_DELIMITER = re.compile(rb"%b|\Z" % _DELIMITER)


class Repeats:
    def __init__(
        self, texts: Sequence[bytes], users: Sequence[str], own: Anchors, shared: Sequence[bytes]
    ) -> None:
        """`users` has each text's person, and `own` the anchors of the texts when joined."""
        known = sorted(shared, key=len)
        before = find_anchors(head := b"".join(known))
        self._text, self._known = b"".join([head, *texts]), len(known)
        self._anchors = Anchors(
            np.concatenate([before.positions, own.positions + len(head)]),
            np.concatenate([before.fingerprints, own.fingerprints]),
        )
        self._known_texts = known
        self._starts = np.cumsum([0, *map(len, known), *map(len, texts)]).tolist()
        numbers: dict[str, int] = {}
        self._users = [-1] * len(known) + [numbers.setdefault(u, len(numbers)) for u in users]

    def passages(self) -> list[list[Span]]:
        """For each text, where the repeated passages stand in it, in order."""
        found: dict[int, list[Span]] = defaultdict(list)
        for source, copies in sorted(self._matches().items()):
            whole = self._starts[source], self._starts[source + 1]
            if source < self._known:
                for target, shift in copies.pop(whole, ()):
                    found[target].append((whole[0] + shift, whole[1] + shift))
            documents = self._documents(source, copies)
            found[source] += documents
            for (start, end), targets in copies.items():
                for left, right in documents[bisect_left(documents, (start, 0)) :]:
                    if right > end:
                        break
                    for target, shift in targets:
                        found[target].append((left + shift, right + shift))
        return [
            self._apart(number, found[number]) if number in found else []
            for number in range(self._known, len(self._users))
        ]

    def _apart(self, number: int, spans: list[Span]) -> list[Span]:
        """Of spans that overlap, the first keeps its length. The text's two ends stay outside."""
        text, start = self._text, self._starts[number]
        free, kept = [(start + 1, self._starts[number + 1] - 1)], []
        for span in spans:
            at = max(bisect_right(free, span) - 1, 0)
            while at < len(free) and free[at][0] < span[1]:
                low, high = free[at]
                left, right = max(low, span[0]), min(high, span[1])
                if right - left >= SHORTEST:
                    left, right = _whole_characters(text, left, right)
                    kept.append((left - start, right - start))
                    free[at : at + 1] = (low, left), (right, high)
                at += 1
        return sorted(kept)

    def _matches(self) -> dict[int, dict[Span, list[tuple[int, int]]]]:
        """By text and span of the first copy: each later copy's text, and its distance."""
        matches: dict[int, dict[Span, list[tuple[int, int]]]] = defaultdict(dict)
        text, starts = self._text, self._starts
        covered, covered_by = 0, 0
        for at, target, origin, source in self._leads():
            if at + WINDOW <= covered and source >= covered_by:  # the earliest copy is the model
                continue
            before, after = origin - starts[source], starts[source + 1] - origin
            if not (  # most matches are a whole passage that was shared before
                source < self._known
                and at - before >= starts[target]
                and text.startswith(self._known_texts[source], at - before, starts[target + 1])
            ):
                after = _same_after(text, at, origin, starts[target + 1], starts[source + 1])
                before = _same_before(text, at, origin, starts[target], starts[source])
            if before + after >= SHORTEST:
                covered, covered_by = at + after, source
                span = origin - before, origin + after
                matches[source].setdefault(span, []).append((target, at - origin))
        return matches

    def _leads(self) -> Iterator[tuple[int, int, int, int]]:
        """The first anchor of each run that an earlier text has too, and the same anchor there."""
        anchors = self._anchors
        positions, starts = anchors.positions, np.array(self._starts)
        texts = np.repeat(np.arange(len(starts) - 1), np.diff(positions.searchsorted(starts)))
        inside = positions + WINDOW <= starts[texts + 1]
        positions, texts = positions[inside], texts[inside]
        # Numbered in the order of their first appearance, so each first one is the highest so far.
        kinds = pa.array(anchors.fingerprints[inside]).dictionary_encode().indices.to_numpy()
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1))
        first = firsts[kinds]
        users = np.array(self._users)[texts]
        is_shared = np.zeros(len(firsts), bool)
        is_shared[kinds[users != users[first]]] = True
        later = np.flatnonzero(is_shared[kinds] & (texts != texts[first]) & (texts >= self._known))
        origin = first[later]
        distance = positions[later] - positions[origin]
        is_new = (np.diff(distance, prepend=0) != 0) | (np.diff(later, prepend=-1) != 1)
        later, origin = later[is_new], origin[is_new]
        columns = positions[later], texts[later], positions[origin], texts[origin]
        return zip(*(column.tolist() for column in columns), strict=True)

    def _documents(self, source: int, copies: dict[Span, list[tuple[int, int]]]) -> list[Span]:
        opened: Counter[int] = Counter()
        closed: Counter[int] = Counter()
        for (start, end), targets in copies.items():
            opened[start] += len(targets)
            closed[end] += len(targets)
        ends, edges, depth, at = sorted(opened.keys() | closed.keys()), [], 0, 0
        while at < len(ends):
            near = ends[at : (at := bisect_right(ends, ends[at] + _EDGE))]
            opening, closing = sum(opened[end] for end in near), sum(closed[end] for end in near)
            if (opening + closing) * _FEW >= depth - closing:
                edges.append((near[0], near[-1]))
            depth += opening - closing
        user = self._users[source]
        of_others = [s for s, ts in copies.items() if any(self._users[t] != user for t, _ in ts)]
        between = (
            _without_glue(self._text, left, right)
            for (_, left), (right, _) in pairwise(edges)
            if right - left >= SHORTEST and any(s <= left and right <= e for s, e in of_others)
        )
        return [(left, right) for left, right in between if right - left >= SHORTEST]


def _without_glue(text: bytes, left: int, right: int) -> Span:
    """Two copies may agree on some markup by chance, and the next copy would then not match."""
    head = _UP_TO_LAST_DELIMITER.match(text, left, left + _GLUE)
    tail = _FIRST_DELIMITER.search(text, right - _GLUE, right)
    assert head
    assert tail
    return head.end(), right - _GLUE + len(text[right - _GLUE : tail.start()].rstrip(b" #*=,-"))


def _whole_characters(text: bytes, left: int, right: int) -> Span:
    """SQL engines decode each piece by itself."""
    for _ in range(3 if (text[left] | text[right]) & 0x80 else 0):
        left += text[left] & 0xC0 == 0x80
        right -= text[right] & 0xC0 == 0x80
    return left, right


def _same_after(text: bytes, a: int, b: int, a_end: int, b_end: int) -> int:
    most = min(a_end - a, b_end - b)
    for done in range(0, most, _STEP):
        upto = min(done + _STEP, most)
        one, other = text[a + done : a + upto], text[b + done : b + upto]
        if one != other:
            return upto - _bytes_from_first_difference(one, other)
    return most


def _same_before(text: bytes, a: int, b: int, a_start: int, b_start: int) -> int:
    most = min(a - a_start, b - b_start)
    for done in range(0, most, _STEP // 4):
        upto = min(done + _STEP // 4, most)
        one, other = text[a - upto : a - done], text[b - upto : b - done]
        if one != other:
            return upto - _bytes_from_first_difference(one[::-1], other[::-1])
    return most


def _bytes_from_first_difference(one: bytes, other: bytes) -> int:
    return ((int.from_bytes(one) ^ int.from_bytes(other)).bit_length() + 7) // 8
