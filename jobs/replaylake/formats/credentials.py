"""Taking credentials out of envelopes. The text need not be whole JSON, and stays JSON if it was.

Requests and responses never come through here: what a model saw is kept exactly.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from replaylake.wire import jsontext

REMOVED = b"[credential removed]"

# Patterns run on lower-cased text and start with a fixed word, which makes them fast to find.
_NAME = re.compile(
    rb"(?:authorization|cookies?|credentials?|secret|passw(?:or)?d|(?P<vague>(?<![\w.-])token)"
    rb"|(?:api|secret|access|private|subscription|master)[-_. ]?key(?:_hash)?"
    rb"|(?:access|auth|refresh|session|security|bearer|api|[-_.]ad|[-_.]id)[-_.]?token)\Z"
)
_HEADER = re.compile(rb"(?:authorization|cookie|[-_][a-z]+)\Z")
_SHORTEST_TOKEN = 12  # under that name, anything shorter is more likely a model's token

# What may stand between a name and its value: in JSON, in Python's spelling, or in OTLP.
_QUOTE = rb"""\\{0,255}+["']"""
_LINK = (
    rb"(?:%(q)b)?\s*[:=]"
    rb"|%(q)b,\s*%(q)bvalue%(q)b\s*:(?:[\s{\[]|\"(?:arrayvalue|values|stringvalue)\"\s*:)*+"
    rb"|(?P<pair>%(q)b,)"
) % {b"q": _QUOTE}
# It ends at the quote that opened it, whatever the depth of escaping, or where the text was cut.
_QUOTED = rb'(?:\s*\[)?\s*b?(?P<quote>%b)(?P<secret>(?:(?!(?P=quote))(?:\\.|[^\\"])){1,%b}+)'
_BARE = rb"""(?:bearer |basic )?(?P<bare>[^\s"'\\&,;{}\[\]]{6,%b}+)"""
# Each word finds the start of a value, and then all of it. Most names turn out to be harmless,
# and reading their values to the end would take quadratic time on "key=key=key=".
_NAMED = {
    word: [
        re.compile(
            rb"%b(?P<rest>s|ord|d|_hash)?(?:(?:%b)%b|(?:=|(?P<colon>: ?))%b)"
            % (word, _LINK, _QUOTED % (_QUOTE, most), _BARE % most)
        )
        for most in (b"%d" % _SHORTEST_TOKEN, b"")
    ]
    for word in (b"key", b"token", b"secret", b"passw", b"authorization", b"cookie", b"credential")
}
_NAME_BYTES = 32
_SHORT_BYTES = 4096
_URL_VALUE = rb"""=([^\s"'\\&,;{}\[\]]{6,}+)"""
_BY_FORM = {
    b"bearer ": re.compile(rb"bearer ((?=[\w.~+/=-]*[\d_-])[\w.~+/=-]{8,}+)"),
    b"sk-": re.compile(rb"(sk-(?<![\w-]sk-)(?=[\w-]*\d)[\w-]{16,}+)"),
    b"aizasy": re.compile(rb"(aizasy[\w-]{33})"),
    b"key=": re.compile(rb"key(?<=[?&]key)" + _URL_VALUE),
    b"sig=": re.compile(rb"sig(?<=[?&]sig)" + _URL_VALUE),
    b"signature=": re.compile(rb"signature" + _URL_VALUE),
    b"://": re.compile(rb"""://[^\s"'\\/:@]*+:([^\s"'\\/@\[]++)@"""),
}
_SIGNS = [*_BY_FORM, *_NAMED]
_LONGEST_SIGN = max(map(len, _SIGNS))
_find_signs = BytesAhoCorasick(_SIGNS, MatchKind.LeftmostFirst).find_matches_as_indexes
_BODY_FIELDS = ("request", "response")


@lru_cache(maxsize=1024)
def is_credential(name: str) -> bool:
    return _NAME.search(jsontext.to_bytes(name.lower())) is not None


def scrub(text: bytes) -> bytes:
    return _scrub_short(text) if len(text) <= _SHORT_BYTES else _scrub(text)


def _scrub(text: bytes) -> bytes:
    pieces: list[bytes] = []
    position = 0
    for start, end in sorted(_secrets(text.lower())):
        if start >= position:
            pieces += (text[position:start], REMOVED)
        position = max(position, end)
    return b"".join((*pieces, text[position:])) if pieces else text


_scrub_short = lru_cache(maxsize=256)(_scrub)  # most envelopes repeat


def scrub_record(raw: bytes) -> bytes:
    """For the quarantine. A whole record keeps its bodies, because it may be tried again."""
    cleaned = scrub(raw)
    if cleaned == raw:
        return raw
    try:
        members = jsontext.members(raw) or {}
    except (ValueError, RecursionError):
        return cleaned
    bodies = (bytes(members.get(name, b"")) for name in _BODY_FIELDS)
    return _scrub_around(raw, [body for body in bodies if scrub(body) != body])


def _scrub_around(text: bytes, bodies: list[bytes]) -> bytes:
    if not bodies:
        return scrub(text)
    return bodies[0].join(_scrub_around(piece, bodies[1:]) for piece in text.split(bodies[0]))


def _secrets(lowered: bytes) -> Iterator[tuple[int, int]]:
    # One quick pass. It misses only a sign that starts inside another, and this has those too.
    signs = b"".join({lowered[at : end + _LONGEST_SIGN] for _, at, end in _find_signs(lowered)})
    if not signs:
        return
    for sign, pattern in _BY_FORM.items():
        if sign in signs:
            yield from (found.span(1) for found in pattern.finditer(lowered))
    for word, (pattern, whole) in _NAMED.items():
        position = lowered.find(word) if word in signs else -1
        while position >= 0 and (found := pattern.search(lowered, position)):
            # From the name's end, since the value of a harmless name may hold a credential.
            position = found.start() + len(word) + len(found["rest"] or b"")
            where = lowered, max(0, position - _NAME_BYTES), position
            start, end = found.span("secret" if found["secret"] else "bare")
            name = _NAME.search(*where)
            # Prose has colons and lists have commas, so those count only after a header's name.
            is_loose = found["pair"] or found["colon"]
            if not name or (is_loose and not _HEADER.search(*where)):
                continue
            if not name["vague"] or end - start >= _SHORTEST_TOKEN:
                end = (whole.match(lowered, found.start()) or found).end()
                yield start, end
                position = max(position, end - _NAME_BYTES)  # the value may end in another name
