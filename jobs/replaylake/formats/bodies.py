"""Giving a call its wire bodies, whether its record carried them or they came later.

What the record said itself is kept: a body only fills the columns that are still empty. Only
counts that were copied from a response give way to that response's whole usage.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Raw, Struct

from replaylake.capture.endpoints import EMBEDDING_APIS
from replaylake.formats import held
from replaylake.formats.billing_signs import TERMS
from replaylake.formats.history import History
from replaylake.model.prices.providers import canonical_provider
from replaylake.model.records import grade
from replaylake.model.records.facts import INTERMEDIARIES, NEUTRAL_OTHER_API, Call
from replaylake.model.records.record import Record
from replaylake.wire import jsontext, result, values
from replaylake.wire.apis import GROUPS, MARKERS, ON_SERVER, REPEATED, SPELLINGS
from replaylake.wire.reply import Reply
from replaylake.wire.responses import read_response
from replaylake.wire.split import Split
from replaylake.wire.usual import read_usual_response

Convert = Callable[[Any], Any]

_COLUMNS: dict[str, tuple[str, Convert]] = {
    "model": ("model_requested", values.label),
    "temperature": ("temperature", values.number),
    "top_p": ("top_p", values.number),
    "max_tokens": ("max_tokens", values.count),
    "seed": ("seed", values.integer),
}
_PARAMETERS = _COLUMNS | {n: _COLUMNS[same] for n, same in SPELLINGS.items() if same in _COLUMNS}
_PARAMETER_GROUPS = {*GROUPS} - {*REPEATED}
_PREVIOUS = "previous_response_id"
_WITHOUT_OUTPUT = (*EMBEDDING_APIS, NEUTRAL_OTHER_API)


class _Request(Struct, gc=False):
    """What a request says apart from its messages."""

    columns: dict[str, Any]
    is_empty: bool
    on_server: set[str]  # the members that name what the provider has stored
    terms: dict[str, Any] = {}


def _describe(members: dict[str, Raw]) -> _Request:
    request = _Request({}, not members, set())
    for name, text in members.items():
        if name in _PARAMETERS:
            _take_parameter(request, name, jsontext.loads(text))
        elif name in _PARAMETER_GROUPS and isinstance(group := jsontext.loads(text), dict):
            for inner in _PARAMETERS:
                _take_parameter(request, inner, group.get(inner))
        elif name in ON_SERVER and (named := jsontext.dig(jsontext.loads(text), *ON_SERVER[name])):
            request.on_server.add(name)
            if name == _PREVIOUS:
                request.columns[name] = values.or_none(values.identifier, named)
        elif name in TERMS:
            request.terms[name] = jsontext.loads(text)
        if name in MARKERS:
            request.columns.setdefault("api", MARKERS[name])
    return request


def _take_parameter(request: _Request, name: str, value: Any) -> None:
    column, convert = _PARAMETERS[name]
    if (converted := values.or_none(convert, value)) is not None:
        request.columns.setdefault(column, converted)


_history = History(_describe)


def take_request(record: Record, call: Call, body: bytes) -> None:
    """Take `body` as the whole request, as it went over the wire."""
    conversation = record.people.session or call.trace_id
    try:
        request, split, is_held, record.progress = _history.parse(conversation, body)
    except (ValueError, RecursionError):
        request, split = _Request({}, False, set()), Split([body])
        gaps = {grade.INVALID_REQUEST_JSON}
    else:
        named = request.on_server
        gaps = {grade.NO_CONTENT} if request.is_empty else set()
        if named or is_held:
            gaps |= held.gaps_of(_PREVIOUS in named, bool(named - {_PREVIOUS}), is_held)
    record.bodies["request"], record.opening, record.request = split.pieces, split.opening, body
    record.terms = request.terms
    for column, value in request.columns.items():
        if getattr(call, column) is None:
            setattr(call, column, value)
    grade.regrade(call, add=gaps, remove=(grade.NO_CONTENT,))


def take_response(record: Record, call: Call, body: bytes) -> None:
    # Not split: its message comes next in the thread, where compression finds it.
    record.bodies["response"] = [body]
    is_uncounted = call.input_tokens is None and call.output_tokens is None and not call.vantage
    usual = read_usual_response(body) if is_uncounted else None
    reply = usual or read_response(body, call.api, call.provider)
    call.api = call.api or reply.api
    call.finish_reason = call.finish_reason or reply.finish_reason
    call.response_id = call.response_id or values.or_none(values.identifier, reply.response_id)
    call.model_returned = call.model_returned or values.or_none(values.label, reply.model_returned)
    if usual and call.cache_read_tokens is None and call.reasoning_tokens is None:
        call.input_tokens, call.output_tokens = usual.input_tokens, usual.output_tokens
        call.cache_read_tokens = usual.cache_read_tokens
        call.reasoning_tokens, call.billed_units = usual.reasoning_tokens, ()
        call.service_tier = call.service_tier or usual.service_tier
    else:
        _take_usage(call, reply)
    if reply.error:
        call.status = "error"
        if call.error_class in (None, "other"):
            call.error_class = result.error_class(reply.error)
    elif call.status == "unknown":
        call.status = "ok"


def _take_usage(call: Call, reply: Reply) -> None:
    given = jsontext.as_object(reply.usage_object)
    if "trafficType" in given and canonical_provider(call.provider) in (None, "google"):
        call.provider = "vertex_ai"  # only it says so, and it has prices of its own
    if reply.input_tokens is not None and _is_copied(call, reply, given):
        call.billed_units = ()
        for name, value in reply.columns().items():
            is_stated = name in ("service_tier", "reported_cost") and not call.vantage
            if not is_stated or getattr(call, name) is None:
                setattr(call, name, value)
    else:
        for name, value in reply.columns().items():
            if getattr(call, name) in (None, ()) and name != "passes":
                setattr(call, name, value)


def _is_copied(call: Call, reply: Reply, given: dict[str, Any]) -> bool:
    """Whether the record's counts were taken from this usage object, which then says more."""
    if call.vantage:
        return call.vantage not in INTERMEDIARIES or bool(reply.passes)
    return (
        call.input_tokens is None
        or call.input_tokens == reply.input_tokens
        or call.input_tokens in given.values()
    ) and (
        call.output_tokens in (None, reply.output_tokens) or call.output_tokens in given.values()
    )


def explain_usage(call: Call, *, has_response: bool) -> None:
    if call.output_tokens is None and call.input_tokens is not None and _has_no_output(call):
        call.output_tokens = 0
    if call.input_tokens is not None and call.output_tokens is not None:
        call.usage_gap = None
    elif call.status == "error":
        call.usage_gap = "call_failed"
    else:
        call.usage_gap = "not_reported" if has_response else "no_response"


def _has_no_output(call: Call) -> bool:
    return call.api in _WITHOUT_OUTPUT or "embed" in (
        call.model_requested or call.model_returned or ""
    )
