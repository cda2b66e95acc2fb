"""From a span or a log record to what the lake keeps of it."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_128

from replaylake.formats import observation
from replaylake.formats.dialects import USUAL_NAMES, Observation, sight, usual_names
from replaylake.formats.dialects.attributes import whereabouts
from replaylake.formats.dialects.message_logs import MessageObservation, message_record
from replaylake.formats.identity import Who, identify
from replaylake.formats.observation import CallObservation, Origin, Settings, StepObservation
from replaylake.formats.otlp.extra import extra_body, is_flattened
from replaylake.formats.otlp.span import Json, Span, read_attributes, read_span
from replaylake.model.records.facts import CONTEXT
from replaylake.model.records.record import Ignored, Record, Rejection
from replaylake.runtime.checksum import as_long
from replaylake.wire import values
from replaylake.wire.values import UnfitError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FROM_RESOURCE = {
    "env": ("deployment.environment.name", "deployment.environment"),
    "release": ("service.version",),
    "surface": ("service.name",),
}
_ID_TYPES = {"stringValue", "intValue"}
_canonical = msgspec.msgpack.Encoder(order="sorted").encode


class Resource:
    def __init__(self, attributes: Json) -> None:
        self.attributes = attributes

    @cached_property
    def text(self) -> bytes:
        return observation.envelope_text(dict(sorted(self.attributes.items())))

    @cached_property
    def columns(self) -> Json:
        found = self.attributes.get
        return {
            c: next(filter(None, map(found, names)), None) for c, names in _FROM_RESOURCE.items()
        }


class Sighting(Struct, gc=False):
    span: Span  # as its dialect left it
    as_delivered: Span
    seen: Observation | None  # None: no dialect reads it
    in_events: Json  # the attributes that its events came with
    origin: Origin | None = None
    position: int = 0  # of a message, among its call's at that moment
    record: Record | None = None


def look_at(span: Span) -> Sighting:
    as_delivered = msgspec.structs.replace(span, attributes=span.attributes.copy())
    in_events = _of_events(span) if span.events else {}
    return Sighting(span, as_delivered, sight(span), in_events)


def to_finding(span: Span, resource: Resource, settings: Settings) -> Record | None:
    """None if no dialect reads the span. A dump's spans take each of these steps together."""
    return finish(resource, describe(resource, place(resource, settings, Counter(), look_at(span))))


def place(
    resource: Resource, settings: Settings, repeats: Counter[Any], sighting: Sighting
) -> Sighting:
    """`repeats` counts, within one export request, the logs that nothing else tells apart."""
    if sighting.seen is None:
        return sighting
    span, digest = sighting.span, _digest(sighting.as_delivered, resource)
    if isinstance(sighting.seen, MessageObservation):
        if not (span.trace_id and span.span_id):
            raise UnfitError("a message needs the ids of its call's span")
        repeats.update([digest, moment := (span.span_id, span.start // 1000)])
        digest = xxh3_128(b"%b%d" % (digest, repeats[digest])).digest()
        sighting.position = repeats[moment]
    sighting.origin = _origin(sighting.as_delivered, resource, settings, digest)
    return sighting


def describe(resource: Resource, sighting: Sighting) -> Sighting:
    span, as_delivered, seen = sighting.span, sighting.as_delivered, sighting.seen
    if seen is None or (origin := sighting.origin) is None:
        return sighting
    if isinstance(seen, MessageObservation):
        sighting.record = message_record(origin, seen, sighting.position)
    elif isinstance(seen, CallObservation):
        seen.columns = resource.columns | {k: v for k, v in seen.columns.items() if v is not None}
        seen.columns |= whereabouts(as_delivered)
        seen.error = seen.error or as_delivered.error
        record = sighting.record = observation.call_record(origin, seen)
        # A value that did not fit its column is kept where it was.
        for name, value in as_delivered.attributes.items() if record.facts.unparsed_fields else ():
            if len(str(value)) < 4096 and not is_flattened(name):
                span.attributes[name] = value
    else:
        seen.failed |= bool(span.error)
        sighting.record = observation.step_record(origin, seen)
    return sighting


def finish(resource: Resource, sighting: Sighting) -> Record | None:
    span, delivered, record = sighting.span, sighting.as_delivered.attributes, sighting.record
    if record is None:
        return None
    if isinstance(sighting.seen, MessageObservation) and not span.attributes:
        return observation.finish(record, [])
    # A dialect may move an event's attributes to the span, and take them there.
    if in_events := sighting.in_events:
        stayed = _of_events(span)
        delivered = {name: v for name, v in in_events.items() if name not in stayed} | delivered
    return observation.finish(record, extra_body(span, delivered, resource.text, record))


def _of_events(span: Span) -> Json:
    return {name: value for event in span.events for name, value in event["attributes"].items()}


def with_owner(
    rejection: Rejection, item: Any, resource: Resource, settings: Settings
) -> Rejection:
    """Say whose span it was as far as that can be read, so that erasure can find it."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        texts = [pair for pair in item["attributes"] if _ID_TYPES & {*(pair.get("value") or ())}]
        who = identify(
            [read_attributes(texts), resource.attributes], USUAL_NAMES, settings.identity
        )
        rejection.tenant_id, rejection.user = who.tenant, who.user
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        rejection.trace_id = read_span({"traceId": item.get("traceId")}, "").trace_id
    return rejection


def to_context(span: Span, resource: Resource, settings: Settings) -> Record | Ignored:
    """Of a span that is not about an LLM, keep only whom it names, for the calls in its trace."""
    if span.is_log or not (span.trace_id and span.span_id):
        return Ignored()
    # A resource speaks for all of its spans, and the root is enough to say so.
    scopes = [span.attributes] if span.parent_id else [span.attributes, resource.attributes]
    try:
        who = identify(scopes, USUAL_NAMES, settings.identity)
        if not who and not settings.reread:
            return Ignored()
        origin = _origin(span, resource, settings, _digest(span, resource), who)
    except UnfitError:
        return Ignored()
    if who:
        origin.who = identify(
            [span.attributes, resource.attributes], USUAL_NAMES, settings.identity
        )
    origin.latency_ms = None
    return observation.step_record(origin, StepObservation(emitter="otel", kind=CONTEXT))


def _origin(
    span: Span, resource: Resource, settings: Settings, digest: bytes, who: Who | None = None
) -> Origin:
    ts = _EPOCH + timedelta(microseconds=span.start // 1000)
    values.plausible_time(ts, settings.now)
    if who is None:
        scopes = [span.attributes, resource.attributes]
        who = identify(scopes, usual_names(span), settings.identity)
    return Origin(
        ts=ts,
        trace_id=span.trace_id or digest.hex(),
        own_id=span.span_id or digest.hex()[:16],
        parent_id=span.parent_id,
        checksum=as_long(digest),
        latency_ms=(span.end - span.start) / 1e6 if span.end and span.end >= span.start else None,
        who=who,
    )


def _digest(span: Span, resource: Resource) -> bytes:
    try:
        content = xxh3_128(_canonical(span))
    except (UnicodeEncodeError, OverflowError):
        content = xxh3_128(ascii(msgspec.structs.astuple(span)).encode())
    content.update(resource.text)
    return content.digest()
