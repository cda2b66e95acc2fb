"""OpenTelemetry export requests: finding their spans and logs, and giving each to the dialects."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from replaylake.formats.dialects import claude_code
from replaylake.formats.neutral.sections import encode
from replaylake.formats.observation import Settings
from replaylake.formats.otlp import unread
from replaylake.formats.otlp.records import (
    Resource,
    Sighting,
    describe,
    finish,
    look_at,
    place,
    to_context,
    with_owner,
)
from replaylake.formats.otlp.span import Json, Span, read_attributes, read_log, read_span
from replaylake.formats.otlp.usual import usual_request
from replaylake.model.records.record import Finding, Ignored, Record, Rejection
from replaylake.wire import jsontext
from replaylake.wire.limits import READER_FAULTS
from replaylake.wire.values import UnfitError

T = TypeVar("T")
U = TypeVar("U")


class _Signal(Struct, frozen=True):
    scopes: tuple[str, ...]  # with the name from before OTLP 1.0, which Tempo still writes
    items: str
    read: Callable[[Json, str], Span] | None


_TRACES = _Signal(("scopeSpans", "instrumentationLibrarySpans"), "spans", read_span)
_SIGNALS = {
    "resourceSpans": _TRACES,
    "batches": _TRACES,
    "resourceLogs": _Signal(("scopeLogs", "instrumentationLibraryLogs"), "logRecords", read_log),
    "resourceMetrics": _Signal(("scopeMetrics",), "metrics", None),
}


def read_otlp(members: dict[str, Raw], settings: Settings) -> list[Finding] | None:
    request = {name: jsontext.loads(members[name]) for name in _SIGNALS if name in members}
    if "batches" in request and not jsontext.dig(request, "batches", 0, "resource"):
        del request["batches"]  # too common a word to go by alone
    return read_request(request, settings) if request else None


def read_plain_traces(data: bytes, settings: Settings) -> list[Finding] | None:
    """A line that has only spans is decoded, and so checked, in one pass and not three."""
    if not data.startswith(b'{"resourceSpans":'):
        return None
    if usual := usual_request(data):
        findings = read_request(usual, settings)
        if Rejection not in map(type, findings):  # which keeps its span as it was written
            return findings
    try:
        request = msgspec.json.decode(data)
    except ValueError:
        return None
    return read_request(request, settings) if len(request) == 1 else None


def read_request(request: Json, settings: Settings) -> list[Finding]:
    findings: list[Finding] = []
    repeats: Counter[Any] = Counter()
    try:
        for name in _SIGNALS.keys() & request.keys():
            for group in request[name] or ():
                findings += _read_resource(name, group, settings, repeats)
    except READER_FAULTS:
        return [Rejection("invalid_field", "the export request is not laid out as OTLP says")]
    return findings


def _read_resource(
    name: str, group: Json, settings: Settings, repeats: Counter[Any]
) -> Iterator[Finding]:
    signal = _SIGNALS[name]
    resource = Resource(read_attributes((group.get("resource") or {}).get("attributes")))
    for scoped in next(filter(None, map(group.get, signal.scopes)), ()):
        scope = scoped.get("scope") or scoped.get("instrumentationLibrary") or {}
        items = list(scoped.get(signal.items) or ())
        if signal.read is None:
            yield from (Ignored() for _ in items)
            continue
        # One kind of work for a while suits the processor's caches.
        spans = _each(partial(_read_item, signal.read, scope), items)
        placed = _each(partial(place, resource, settings, repeats), _each(look_at, spans))
        described = _each(partial(describe, resource), placed)
        found = _each(partial(_judge, resource, settings), described)
        for position, (item, finding) in enumerate(zip(items, found, strict=True), 1):
            if isinstance(finding, Rejection):
                # Alone in a request of its own, so that nobody else's text is kept with it.
                alone = {signal.scopes[0]: [{"scope": scope, signal.items: [item]}]}
                outer = "resourceSpans" if signal is _TRACES else name
                finding.raw = encode({outer: [{"resource": group.get("resource"), **alone}]})
                finding.detail = f"{signal.items}[{position}]: {finding.detail}"
                with_owner(finding, item, resource, settings)
            yield finding


def _each(step: Callable[[T], U], given: Iterable[T | Rejection]) -> list[U | Rejection]:
    """One span's fault does not stop the others."""
    found: list[U | Rejection] = []
    for value in given:
        try:
            found.append(value if isinstance(value, Rejection) else step(value))
        except (*READER_FAULTS, RecursionError) as error:
            why = str(error) if isinstance(error, UnfitError) else "a field has the wrong type"
            found.append(Rejection("invalid_field", why))
    return found


def _read_item(read: Callable[[Json, str], Span], scope: Json, item: Json) -> Span:
    span = read(item, str(scope.get("name") or ""))
    claude_code.place(span)
    return span


def _judge(resource: Resource, settings: Settings, sighting: Sighting) -> Finding:
    if record := finish(resource, sighting):
        return record
    context = to_context(sighting.span, resource, settings)
    if not unread.looks_like_a_call(sighting.span):
        return context
    rejection = Rejection(unread.CAUSE, unread.describe(sighting.span))
    rejection.context = context if isinstance(context, Record) else None
    return rejection
