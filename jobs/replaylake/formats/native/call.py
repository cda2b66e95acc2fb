"""`llm_call/v1`. docs/records.md describes it."""

import hashlib
import re
from functools import lru_cache
from typing import Any

from replaylake.capture.endpoints import provider_at
from replaylake.formats.billing_signs import take_billing_signs
from replaylake.formats.bodies import explain_usage, take_request, take_response
from replaylake.formats.native.envelope import IDENTITY, Envelope, Fields, Nested, To, require
from replaylake.formats.native.outcome import outcome_state
from replaylake.model.prices.providers import region_of
from replaylake.model.records import grade
from replaylake.model.records.facts import COUNTS, Call, Chunk, Outcome, Ref, Retrieval, ToolUse
from replaylake.model.records.record import People, Record
from replaylake.runtime.checksum import as_long
from replaylake.wire import result
from replaylake.wire import values as v
from replaylake.wire.usage import settle_usage

_BodyName = tuple[str | None, str | None]  # its SHA-256, and where it is
_ARRAY_INDEX = re.compile(r"(?<=\[)\d+(?=\])|(?<![^./])\d+(?![^./\[])")
_STATUSES = {
    **dict.fromkeys(("ok", "success", "succeeded", "completed"), "ok"),
    **dict.fromkeys(("error", "failure", "failed"), "error"),
}


def _status(value: Any) -> str:
    if (status := _STATUSES.get(str(value).lower())) is None:
        raise v.UnfitError("expected ok or error")
    return status


def _same_name(**converters: Any) -> Fields:
    return {name: To(name, convert) for name, convert in converters.items()}


_CHUNK = _same_name(
    id=v.identifier,
    doc_version=v.label,
    sha256=v.sha256,
    score=v.number,
    rank_initial=v.count,
    rank_final=v.count,
)
_RETRIEVAL = _same_name(
    index=v.label,
    index_version=v.label,
    embedding_version=v.label,
    reranker=v.label,
    k_requested=v.count,
    k_returned=v.count,
    newest_doc_ts=v.timestamp,
) | {"chunks": Nested("chunks", Chunk, _CHUNK, many=True)}
_TOOL = _same_name(
    name=v.label,
    args_source=v.code,
    status=v.code,
    latency_ms=v.milliseconds,
    policy=v.code,
    result_sha256=v.sha256,
    result_ref=v.identifier,
)
_OUTCOME = _same_name(
    state=outcome_state, by=v.raw_id, at=v.timestamp, edit_distance=v.count, reason_code=v.code
)
FIELDS: Fields = {
    **IDENTITY,
    "call_id": To("call_id", v.identifier, vital=True),
    **_same_name(
        parent_call_id=v.identifier,
        response_id=v.identifier,
        step=v.count,
        branch_id=v.identifier,
        env=v.label,
        release=v.label,
        surface=v.label,
        tags=v.tags,
        api=v.code,
        status=_status,
        http_status=v.count,
        latency_ms=v.milliseconds,
        request_sha256=v.sha256,
        request_ref=v.identifier,
    ),
    "otel": {
        "trace_id": To("otel_trace_id", v.identifier),
        "span_id": To("otel_span_id", v.identifier),
    },
    "prompt": {
        "template_id": To("template_id", v.label),
        "version": To("template_version", v.label),
        "sha256": To("template_sha256", v.sha256),
        "assembled_tokens": To("assembled_tokens", v.count),
    },
    "model": {
        "requested": To("model_requested", v.label),
        "returned": To("model_returned", v.label),
        **_same_name(
            provider=v.label,
            tokenizer_revision=v.label,
            temperature=v.number,
            top_p=v.number,
            max_tokens=v.count,
            seed=v.integer,
        ),
    },
    "retrieval": Nested("retrieval", Retrieval, _RETRIEVAL),
    "tools": Nested("tools", ToolUse, _TOOL, many=True),
    "output": {
        "raw_sha256": To("output_sha256", v.sha256),
        "raw_ref": To("output_ref", v.identifier),
        "validation": {"ok": To("validation_ok", v.flag), **_same_name(failing_paths=v.labels)},
        **_same_name(parsed_ok=v.flag, guardrails_fired=v.labels, finish_reason=v.label),
    },
    "usage": {
        # A count that cannot be read would silently change what a call costs.
        **{name: To(name, v.count, vital=True) for name in COUNTS},
        "cached_input_tokens": To("cache_read_tokens", v.count, vital=True),
        "cost": To("reported_cost", v.money),
        **_same_name(service_tier=v.code, price_snapshot=v.label),
    },
    "retry": {
        "attempt": To("retry_attempt", v.count),
        "of": To("retry_max_attempts", v.count),
        "previous_call_id": To("retry_previous_call_id", v.identifier),
        "reason": To("retry_reason", v.code),
    },
    "outcome": Nested("outcome", Outcome, _OUTCOME),
}


def read_call(envelope: Envelope) -> Record:
    request, response = envelope.body("request"), envelope.body("response")
    record, call, request_name = describe_call(envelope, envelope.digest(request, response))
    vendors = _vendors_usage(call, envelope) if "usage" in envelope.left_over else None
    if request:
        take_request(record, call, request)
    if response:
        take_response(record, call, response)
    settle_bodies(record, call, request, response, request_name, vendors)
    if request and any(request_name):
        envelope.left_over += [
            n for n in ("request_sha256", "request_ref") if n in envelope.members
        ]
    return envelope.finish(record)


def describe_call(envelope: Envelope, digest: bytes) -> tuple[Record, Call, _BodyName]:
    """All but the bodies. Also gives the name of a request that lies elsewhere."""
    columns = envelope.columns(FIELDS)
    require(columns, "call_id")
    columns.setdefault("trace_id", columns.get("run_id") or digest.hex())
    people = People(columns.pop("user", None), columns.pop("session", None))
    request_name = columns.pop("request_sha256", None), columns.pop("request_ref", None)
    http_status = columns.pop("http_status", None)

    call = Call(**columns, record_checksum=as_long(digest), emitter="native")
    call.own_fields = _listed(*columns)
    if call.outcome:
        people.actor, call.outcome.by = call.outcome.by, None
    if isinstance(endpoint := envelope.values.get("endpoint"), str):
        call.provider, call.region = call.provider or provider_at(endpoint), region_of(endpoint)
    _read_result(call, envelope, http_status)
    return Record(call, people), call, request_name


def settle_bodies(
    record: Record,
    call: Call,
    request: bytes | None,
    response: bytes | None,
    request_name: _BodyName = (None, None),
    vendors_usage: dict[str, Any] | None = None,
) -> None:
    """After the call has taken those that it has."""
    if not request:
        grade.regrade(call, add=[grade.NO_CONTENT])
    for name, value in vendors_usage.items() if vendors_usage else ():
        if getattr(call, name) in (None, ()):
            setattr(call, name, value)
    if call.status == "error":
        call.error_class = call.error_class or "other"
    explain_usage(call, has_response=bool(response))
    take_billing_signs(record, call)
    names_a_body = call.template_sha256 or call.output_sha256 or call.output_ref
    if names_a_body or call.tools or call.retrieval or not request:
        call.refs = _refs(call, request_name, request, response)
    if call.refs:
        grade.regrade_for_refs(call)


@lru_cache(maxsize=1024)
def _listed(*names: str) -> str:
    return " ".join(sorted(names))


def _vendors_usage(call: Call, envelope: Envelope) -> dict[str, Any]:
    """Settle a `usage` with names that are not ours, as when a vendor's object was copied whole.

    Counts that it shows to mean something else are cleared, so that the response can give them.
    """
    model = call.model_returned or call.model_requested
    settled = settle_usage(envelope.values["usage"], provider=call.provider, model=model).columns()
    if any(getattr(call, name) not in (None, settled[name]) for name in settled.keys() & COUNTS):
        for name in COUNTS:
            setattr(call, name, None)
    if "service_tier" in settled:
        call.service_tier = settled["service_tier"]
    return settled


def _read_result(call: Call, envelope: Envelope, http_status: int | None) -> None:
    call.finish_reason = result.finish_reason(call.finish_reason)
    # The vendor's own word, and the status code, have no column.
    if call.finish_reason == "other":
        envelope.left_over.append("output")
    if http_status is not None:
        envelope.left_over.append("http_status")
    if call.failing_paths:  # without their array indices, so that they group
        paths = tuple(dict.fromkeys(_ARRAY_INDEX.sub("*", path) for path in call.failing_paths))
        if paths != call.failing_paths:
            call.failing_paths = paths
            envelope.left_over.append("output")
    error = envelope.values.get("error")
    if error or (http_status or 0) >= 400:
        call.status, call.error_class = "error", result.error_class(error, http_status)
    elif call.status == "unknown" and (
        http_status or call.finish_reason or call.output_tokens or call.output_sha256
    ):
        call.status = "ok"


def _refs(
    call: Call, request_name: _BodyName, request: bytes | None, response: bytes | None
) -> tuple[Ref, ...]:
    named: list[tuple[str, str | None, str | None]] = [("template", call.template_sha256, None)]
    if not request:
        named.append(("request", *request_name))
    if not response:
        named.append(("response", call.output_sha256, call.output_ref))
    elif call.output_sha256 is None or call.output_sha256 != hashlib.sha256(response).hexdigest():
        named.append(("output", call.output_sha256, call.output_ref))
    for tool in call.tools:
        named.append(("tool_result", tool.result_sha256, tool.result_ref))
    if call.retrieval:
        named += [("chunk", chunk.sha256, None) for chunk in call.retrieval.chunks]
    refs = {}
    for role, sha256, location in named:
        if sha256 or location:
            ref = Ref(role=role, sha256=sha256, location=location, state="missing")
            refs[role, sha256, location] = ref
    return tuple(refs.values())
