"""A span or a log record, the same whatever container brought it."""

import base64
import re
from typing import Any

from msgspec import Struct, field, to_builtins

from replaylake.wire.values import UnfitError

Json = dict[str, Any]

_HEX = re.compile(r"[0-9a-fA-F]+")
_PLAIN_IDS = {size: re.compile(f"(?!0+$)[0-9a-f]{{{2 * size}}}").fullmatch for size in (8, 16)}
_FAILED = (2, "2", "STATUS_CODE_ERROR")


class Span(Struct, kw_only=True, gc=False):
    """Dialects `take` the attributes that they store. What is left becomes the `extra` body."""

    trace_id: str | None
    span_id: str | None
    parent_id: str | None = None
    name: str  # of a log record, its event name
    scope: str
    start: int  # nanoseconds
    end: int | None = None
    attributes: Json
    is_log: bool = False
    body: Any = None
    failed: bool = False
    status_message: str | None = None
    dropped_attributes: int = 0
    events: list[Json] = field(default_factory=list)
    links: list[Json] = field(default_factory=list)

    def get(self, *names: str) -> Any:
        """The first of these attributes that is there."""
        for name in names:
            if (value := self.attributes.get(name)) is not None:
                return value
        return None

    def take(self, *names: str) -> Any:
        for name in names:
            if (value := self.attributes.pop(name, None)) is not None:
                return value
        return None

    @property
    def error(self) -> str | None:
        """The best clue to what went wrong, if anything did."""
        if not self.failed and "error.type" not in self.attributes:
            return None
        raised = (event["attributes"].get("exception.type") for event in self.events)
        return str(self.get("error.type") or next(filter(None, raised), self.status_message or "?"))


class _Value(Struct, forbid_unknown_fields=True, omit_defaults=True, rename="camel", gc=False):
    string_value: str | None = None
    int_value: Any = None
    double_value: Any = None
    bool_value: Any = None
    bytes_value: Any = None
    array_value: Any = None
    kvlist_value: Any = None


class Pair(Struct, forbid_unknown_fields=True, gc=False):
    key: str
    value: _Value


def read_span(given: Json, scope: str) -> Span:
    status = given.get("status") or {}
    return Span(
        trace_id=_id(given.get("traceId"), 16),
        span_id=_id(given.get("spanId"), 8),
        parent_id=_id(given.get("parentSpanId"), 8),
        name=str(given.get("name") or ""),
        scope=scope,
        start=int(given.get("startTimeUnixNano") or 0),
        end=int(given.get("endTimeUnixNano") or 0) or None,
        attributes=read_attributes(given.get("attributes")),
        failed=status.get("code") in _FAILED,
        status_message=status.get("message") or None,
        dropped_attributes=int(given.get("droppedAttributesCount") or 0),
        events=list(map(_event, given.get("events") or ())),
        links=list(map(_link, given.get("links") or ())),
    )


def _event(given: Json) -> Json:
    return {
        "name": given.get("name") or "",
        "time": int(given.get("timeUnixNano") or 0),
        "attributes": read_attributes(given.get("attributes")),
    }


def _link(given: Json) -> Json:
    return {
        "trace_id": _id(given.get("traceId"), 16),
        "span_id": _id(given.get("spanId"), 8),
        "attributes": read_attributes(given.get("attributes")),
    }


def read_log(given: Json, scope: str) -> Span:
    attributes = read_attributes(given.get("attributes"))
    return Span(
        trace_id=_id(given.get("traceId"), 16),
        span_id=_id(given.get("spanId"), 8),
        name=str(attributes.pop("event.name", None) or given.get("eventName") or ""),
        scope=scope,
        start=int(given.get("timeUnixNano") or 0) or int(given.get("observedTimeUnixNano") or 0),
        attributes=attributes,
        is_log=True,
        body=_value(given.get("body")),
        dropped_attributes=int(given.get("droppedAttributesCount") or 0),
    )


def read_attributes(pairs: Any) -> Json:
    """From JSON, or from a tuple of `Pair`."""
    if isinstance(pairs, tuple):
        return {
            pair.key: _typed(pair.value) if (text := pair.value.string_value) is None else text
            for pair in pairs
        }
    attributes = {}
    for pair in pairs or ():
        value = pair.get("value")
        text = value.get("stringValue") if value else None  # as most are, which spares a call
        attributes[str(pair.get("key", ""))] = _value(value) if text is None else text
    return attributes


def _typed(value: _Value) -> Any:
    if len(given := to_builtins(value)) > 1:  # the first counts, and a struct does not know which
        raise UnfitError("expected one value")
    return _value(given)


def _value(given: Json | None) -> Any:
    if not given:
        return None
    if (text := given.get("stringValue")) is not None:
        return text
    for kind, value in given.items():
        if value is None:
            continue
        if kind == "intValue":
            return int(value)
        if kind == "doubleValue":
            return float(value)
        if kind == "arrayValue":
            return [_value(item) for item in value.get("values") or ()]
        if kind == "kvlistValue":
            return read_attributes(value.get("values"))
        return value  # a flag, or bytes as base64
    return None


def _id(given: str | None, size: int) -> str | None:
    """OTLP/JSON has hex, and protobuf's own JSON has base64. Some stores drop leading zeros."""
    if not given:
        return None
    if _PLAIN_IDS[size](given):
        return given
    is_base64_sized = len(given.rstrip("=")) == (4 * size + 2) // 3
    if _HEX.fullmatch(given) and len(given) <= 2 * size and not is_base64_sized:
        text = given.lower().zfill(2 * size)
    else:
        text = base64.urlsafe_b64decode(given + "==").hex()
    if len(text) != 2 * size:
        raise UnfitError(f"expected an id of {size} bytes, in hex or base64")
    return text if text.strip("0") else None
