"""What an emitter saw of a call or a step, and the record that is made of it."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

from msgspec import Struct, field, structs

from replaylake.formats import credentials
from replaylake.formats.billing_signs import take_billing_signs
from replaylake.formats.bodies import explain_usage, take_request, take_response
from replaylake.formats.identity import Who
from replaylake.formats.neutral import losses
from replaylake.formats.neutral.request import Content, note_finish_reason, take_content
from replaylake.formats.neutral.sections import encode
from replaylake.lake.policy import IdentityPolicy, ScorePolicy, SourcePolicy
from replaylake.model.prices.providers import canonical_provider, split_model_id
from replaylake.model.records import grade
from replaylake.model.records.facts import COUNTS, Call, CapturePoint, Event, Facts, Ref
from replaylake.model.records.record import People, Record
from replaylake.wire import jsontext, result, values

_COLUMNS: dict[str, Callable[[Any], Any]] = {
    "response_id": values.identifier,
    "provider": values.label,
    "model_requested": values.label,
    "model_returned": values.label,
    "finish_reason": result.finish_reason,
    **dict.fromkeys(COUNTS, values.count),
    "service_tier": values.code,
    "reported_cost": values.money,
    "billed_cost": values.money,
    "billed_units": tuple,
    "passes": tuple,
    "region": values.code,
    "model_alias": values.label,
    "scope": values.label,
    "otel_trace_id": values.identifier,
    "otel_span_id": values.identifier,
    "gateway_cache_hit": values.flag,
    "retry_attempt": values.count,
    "template_id": values.label,
    "template_version": values.label,
    "env": values.label,
    "release": values.label,
    "surface": values.label,
    "tags": values.labels,
    "api": values.code,
    "batch_key": values.code,
}
_EMPTY_SOURCE = re.compile(rb'"source":\s*\{\s*(?:"bytes":\s*(?:null|"")\s*)?\}')


class MappedSource(Struct, frozen=True):
    """A source whose policy maps its fields to a native record's."""

    roots: tuple[str, ...]  # its address, and its path in the lake if it lies there
    policy: SourcePolicy

    def holds(self, file: str) -> bool:
        return any(file == root or file.startswith(f"{root.rstrip('/')}/") for root in self.roots)


class Settings(Struct, frozen=True):
    """What reading depends on, apart from the bytes."""

    now: datetime
    identity: IdentityPolicy = IdentityPolicy()
    reread: bool = False  # then a span that names nobody is reported too: it may have before
    scores: tuple[ScorePolicy, ...] = ()
    mapped_sources: tuple[MappedSource, ...] = ()  # the innermost first
    # Of the file that is being read:
    file: str = ""
    modified: datetime | None = None
    mapping: SourcePolicy | None = None
    stream: Callable[[], Iterable[bytes]] | None = None  # gives it again, from its start

    def for_file(self, file: str, modified: datetime | None = None) -> "Settings":
        """`file` is its address, or its name in the manifest."""
        mapping = next((s.policy for s in self.mapped_sources if s.holds(file)), None)
        return structs.replace(self, file=file, modified=modified, mapping=mapping)


class Origin(Struct, kw_only=True, gc=False):
    """What a record's envelope says, whichever dialect its content is in."""

    ts: datetime
    trace_id: str
    own_id: str
    parent_id: str | None = None
    checksum: int
    latency_ms: float | None = None
    who: Who


class CallObservation(Struct, kw_only=True):
    emitter: str
    vantage: CapturePoint = "instrumentation"
    # By their names in `calls`. Input includes cached tokens, and output includes reasoning.
    columns: dict[str, Any] = field(default_factory=dict)
    error: Any = None  # the name of its type, or an error object
    http_status: Any = None
    content: Content | None = None  # None: the request is `wire_request`, or a reference
    wire_request: bytes | None = None
    wire_response: bytes | None = None
    refs: list[Ref] = field(default_factory=list)
    gaps: set[str] = field(default_factory=set)


class StepObservation(Struct, kw_only=True):
    emitter: str
    kind: str
    name: Any = None
    input: Any = None
    output: Any = None
    failed: bool = False
    offered_tools: tuple[str, ...] = ()
    sections: dict[str, bytes] = field(default_factory=dict)  # for the requests of calls inside it


def call_record(origin: Origin, seen: CallObservation) -> Record:
    call = Call(
        **_shared(origin, seen.emitter),
        call_id=origin.own_id,
        parent_call_id=origin.parent_id,
        vantage=seen.vantage,
        refs=tuple(seen.refs),
        replay_gaps=tuple(seen.gaps),
        status="error" if seen.error else "unknown" if seen.vantage == "batch_request" else "ok",
    )
    record = Record(call, People(origin.who.user, origin.who.session))
    for name, value in seen.columns.items():
        if value is None:
            continue
        try:  # not `or_none`, since this runs for each column of each call
            converted = _COLUMNS[name](value)
        except values.UnfitError:
            converted = None
        if converted is not None:
            setattr(call, name, converted)
        elif value not in ("", []):
            call.unparsed_fields += (name,)
    if call.finish_reason and (logged := seen.columns["finish_reason"]) != call.finish_reason:
        note_finish_reason(call, logged)
    _name_provider(call)
    if seen.error:
        status = values.or_none(values.count, seen.http_status)
        call.error_class = result.error_class(seen.error, status)
        if status and call.error_class == "server":  # clients raise one type for every 5xx
            call.error_class = result.error_class(None, status)
    if seen.wire_response:
        take_response(record, call, seen.wire_response)
    if seen.content:
        take_content(record, call, seen.content)
    elif seen.wire_request:
        take_logged_request(record, call, seen.wire_request)
    else:
        grade.regrade(call, add=[grade.NO_CONTENT])
    if call.refs:
        grade.regrade_for_refs(call)
    explain_usage(call, has_response=True)
    take_billing_signs(record, call)
    return record


def _name_provider(call: Call) -> None:
    """A gateway's record has the provider that it used, and the model as it is priced."""
    if call.vantage == "gateway":
        call.provider = canonical_provider(call.provider)
    else:
        names = _plain_names(call.provider, call.model_requested, call.model_returned)
        call.provider, call.model_requested, call.model_returned = names


@lru_cache(maxsize=256)
def _plain_names(provider: str | None, *models: str | None) -> tuple[str | None, ...]:
    provider, plain = canonical_provider(provider), []
    for model in models:
        name = model
        if model and ("/" in model or ":" in model):
            provider, name = split_model_id(model, provider)
        plain.append(name)
    return provider, *plain


def step_record(origin: Origin, seen: StepObservation) -> Record:
    event = Event(
        **_shared(origin, seen.emitter),
        event_id=origin.own_id,
        parent_id=origin.parent_id,
        kind=seen.kind,
        name=values.or_none(values.label, seen.name),
        status="error" if seen.failed else "ok",
        offered_tools=seen.offered_tools,
    )
    given = {"request": seen.input, "response": seen.output}
    bodies = {
        name: [jsontext.to_bytes(value) if isinstance(value, str) else encode(value)]
        for name, value in given.items()
        if value is not None
    }
    bodies |= {name: [text] for name, text in seen.sections.items()}
    return Record(event, People(origin.who.user, origin.who.session), bodies)


def take_logged_request(record: Record, call: Call, body: bytes) -> None:
    """Take a wire body that went through a logger, which may have replaced values in it."""
    take_request(record, call, body)
    gaps = losses.marked_in(body)
    # Bedrock moves images and documents to its logs' folder, or leaves them out.
    if b"/BedrockModelInvocationLogs/" in body or _EMPTY_SOURCE.search(body):
        gaps.add(grade.MISSING_MEDIA)
    grade.regrade(call, add=gaps)


def finish(record: Record, extra: Iterable[bytes]) -> Record:
    """Add the `extra` body from pieces that are already free of credentials."""
    if pieces := list(extra):
        record.bodies["extra"] = pieces
    facts: Facts = record.facts
    facts.bodies = tuple(record.bodies)
    return record


def envelope_text(fields: Mapping[str, Any]) -> bytes:
    return credentials.scrub(encode(fields))


def _shared(origin: Origin, emitter: str) -> dict[str, Any]:
    return {
        "ts": origin.ts,
        "trace_id": origin.trace_id,
        "record_checksum": origin.checksum,
        "emitter": emitter,
        "tenant_id": origin.who.tenant,
        "latency_ms": values.or_none(values.milliseconds, origin.latency_ms),
    }
