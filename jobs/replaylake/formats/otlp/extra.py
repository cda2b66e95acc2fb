"""A span's `extra` body: what columns and content do not hold, and where the rest went.

With it the span can be read again after its dump is gone. An attribute whose value is a column or
a body is listed in `moved` by that name. Most spans have the same list, so it is stored once.
"""

import re
from functools import lru_cache
from itertools import filterfalse
from operator import attrgetter
from typing import Any

from replaylake.formats import observation
from replaylake.formats.neutral.request import has_converted_reply
from replaylake.formats.neutral.sections import encode
from replaylake.formats.otlp.span import Json, Span
from replaylake.model.records.facts import COUNTS, Call
from replaylake.model.records.record import Record
from replaylake.wire import jsontext

_COLUMNS = (
    *("response_id", "provider", "model_requested", "model_returned", "service_tier"),
    *("temperature", "top_p", "max_tokens", "seed"),
    *COUNTS,
)
# A framework's whole result, of which a converted reply lacks the usage, ids and errors.
_RESULTS = ("llm_response", ".output", "Outputs", "output.value")
_LONGEST_LABEL = 200
_LAST_FIRST = _COLUMNS[::-1]
_columns_of = attrgetter(*_LAST_FIRST)
_KEPT = ("scope", "is_log", "status_message", "dropped_attributes", "body", "events", "links")
_kept_of = attrgetter(*_KEPT)


def extra_body(span: Span, delivered: Json, resource: bytes, record: Record) -> list[bytes]:
    """`span` is as its dialect left it, and `delivered` has the attributes that it came with."""
    stored = _columns_of(record.facts) if isinstance(record.facts, Call) else ()
    attributes, moved = span.attributes.copy(), {}
    for name in filterfalse(is_flattened, filterfalse(span.attributes.__contains__, delivered)):
        value = delivered[name]
        is_label = _is_label(value)
        if is_label and value and value in stored and (column := _column_that_is(value, stored)):
            moved[name] = column
        elif isinstance(value, str) and (body := _body_that_is(value, record)):
            moved[name] = body
        elif is_label or (name.endswith(_RESULTS) and has_converted_reply(record)):
            attributes[name] = value
    given: Json = {"name": span.name}
    for name, value in zip(_KEPT, _kept_of(span), strict=True):
        if value:
            given[name] = value
    if attributes:
        given["attributes"] = attributes
    # In pieces that the other spans of a thread tend to repeat.
    start = b'{"resource":%b,"moved":%b,' % (resource, encode(moved))
    return [start, observation.envelope_text(given)[1:]]


@lru_cache(maxsize=8192)
def is_flattened(name: str) -> bool:
    """A part of a message or a tool, which the request holds."""
    return bool(re.search(r"\.\d+\.", name))


def _is_label(value: Any) -> bool:
    """As opposed to content, which the bodies hold."""
    if isinstance(value, str):
        return len(value) <= _LONGEST_LABEL and not value.startswith(("[", "{"))
    return all(map(_is_label, value)) if isinstance(value, list) else not isinstance(value, dict)


def _column_that_is(value: Any, stored: tuple[Any, ...]) -> str | None:
    for at in range(stored.index(value), len(stored)):
        if type(stored[at]) is type(value) and stored[at] == value:
            return _LAST_FIRST[at]
    return None


def _body_that_is(text: str, record: Record) -> str | None:
    for name, pieces in record.bodies.items():
        whole = (name == "request" and record.request) or (pieces[0] if len(pieces) == 1 else b"")
        # A character has one to four bytes.
        may_be = 0 < len(text) <= len(whole) <= 4 * len(text) and name in ("request", "response")
        if may_be and whole == jsontext.to_bytes(text):
            return name
    return None
