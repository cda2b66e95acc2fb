"""Rebuilding a span from its `extra` body, and the attributes that went elsewhere."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from replaylake.formats.neutral.sections import encode
from replaylake.formats.observation import Settings
from replaylake.formats.otlp.records import Resource, to_finding
from replaylake.formats.otlp.span import Json, Span
from replaylake.formats.stored.content import Stored
from replaylake.model.records.facts import FRAGMENTS, REPLY, Call, Event
from replaylake.model.records.record import Record
from replaylake.wire import jsontext

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_GENAI = "otel-genai"
# Where format 1 had taken its columns from. Later records say so themselves, in `moved`.
_GENAI_COLUMNS = {
    "gen_ai.response.id": "response_id",
    "gen_ai.provider.name": "provider",
    "gen_ai.response.model": "model_returned",
    "gen_ai.usage.input_tokens": "input_tokens",
    "gen_ai.usage.output_tokens": "output_tokens",
    "gen_ai.usage.cache_read.input_tokens": "cache_read_tokens",
    "gen_ai.usage.cache_write.input_tokens": "cache_write_tokens",
    "anthropic.usage.cache_creation.ephemeral_1h_input_tokens": "cache_write_1h_tokens",
    "gen_ai.usage.reasoning.output_tokens": "reasoning_tokens",
    "openai.response.service_tier": "service_tier",
    "gen_ai.prompt.name": "template_id",
    "gen_ai.prompt.version": "template_version",
}
# OpenLLMetry's dialect knows a whole answer by its model coming before its id. Format 1 kept the
# order of neither, but of these two.
_NO_STREAMS_ORDER = ["gen_ai.response.finish_reasons", "gen_ai.usage.total_tokens"]
_OPENINFERENCE_COLUMNS = {
    "llm.token_count.prompt": "input_tokens",
    "llm.token_count.completion": "output_tokens",
    "llm.token_count.prompt_details.cache_read": "cache_read_tokens",
    "llm.token_count.prompt_details.cache_write": "cache_write_tokens",
    "llm.token_count.completion_details.reasoning": "reasoning_tokens",
}
_GENAI_SECTIONS = {
    "gen_ai.system_instructions": "system",
    "gen_ai.tool.definitions": "tools",
    "gen_ai.input.messages": "messages",
    "gen_ai.output.messages": REPLY,
}
_STEP_BODIES = {
    _GENAI: ("gen_ai.input.messages", "gen_ai.output.messages"),
    "openinference": ("input.value", "output.value"),
    "openllmetry": ("traceloop.entity.input", "traceloop.entity.output"),
    "langfuse": ("langfuse.observation.input", "langfuse.observation.output"),
}
_GENAI_TOOL_BODIES = ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result")


def is_span(stored: Stored) -> bool:
    return "resource" in stored.extra and not stored.extra.keys().isdisjoint(("scope", "name"))


def read_span(stored: Stored, settings: Settings) -> Record | None:
    """None if no dialect knows the span any more, since that may be for want of an attribute."""
    facts = stored.facts
    extra = {name: jsontext.loads(text) for name, text in stored.extra.items()}
    is_call = isinstance(facts, Call)
    vantage = facts.vantage if isinstance(facts, Call) else None
    start = (facts.ts - _EPOCH) // timedelta(microseconds=1) * 1000
    span = Span(
        trace_id=facts.trace_id,
        span_id=facts.call_id if isinstance(facts, Call) else facts.event_id,
        parent_id=facts.parent_call_id if isinstance(facts, Call) else facts.parent_id,
        name=extra.get("name") or "",
        scope=extra.get("scope") or "",
        start=start,
        end=None if facts.latency_ms is None else start + round(facts.latency_ms * 1e6),
        attributes=_moved_attributes(stored, extra) | (extra.get("attributes") or {}),
        is_log=extra.get("is_log") or vantage in ("log", *FRAGMENTS),
        body=extra.get("body"),
        failed=facts.status == "error",
        status_message=extra.get("status_message"),
        dropped_attributes=extra.get("dropped_attributes") or 0,
        events=extra.get("events") or [],
        links=extra.get("links") or [],
    )
    resource = Resource(extra.get("resource") or {})
    found = to_finding(span, resource, settings)
    if (
        found and is_call and found.facts.emitter == _GENAI
    ):  # its own dialect knew it by its content
        found.facts.emitter = facts.emitter
    return found


def _moved_attributes(stored: Stored, extra: Json) -> Json:
    facts = stored.facts
    moved = extra["moved"] if "moved" in extra else _moved_in_format_1(stored, extra)
    found = _CONTENT.get(facts.emitter, lambda _: {})(stored) if isinstance(facts, Call) else {}
    if "moved" not in extra and _CONTENT.get(facts.emitter) is _genai_content:
        found |= {f"gen_ai.request.{name}": value for name, value in stored.parameters.items()}
    for attribute, name in moved.items():
        value = _text(stored.wire(name)) if name in facts.bodies else getattr(facts, name, None)
        if value is not None:
            found[attribute] = value
    return found


def _moved_in_format_1(stored: Stored, extra: Json) -> dict[str, str]:
    facts = stored.facts
    if isinstance(facts, Event):
        is_tool = (facts.emitter, facts.kind) == (_GENAI, "tool")
        names = _GENAI_TOOL_BODIES if is_tool else _STEP_BODIES.get(facts.emitter, ())
        return dict(zip(names, ("request", "response"), strict=False))
    if facts.emitter == "openinference":
        has_counts = "llm.token_count.total" in (extra.get("attributes") or ())
        columns = _OPENINFERENCE_COLUMNS if has_counts or not stored.wire("response") else {}
        return columns | {"input.value": "request", "output.value": "response"}
    order = [name for name in extra.get("attributes") or () if name in _NO_STREAMS_ORDER]
    if facts.emitter == "openllmetry" and order == _NO_STREAMS_ORDER:
        return {"gen_ai.response.model": "model_returned"} | _GENAI_COLUMNS
    return _GENAI_COLUMNS if _CONTENT.get(facts.emitter) is _genai_content else {}


def _genai_content(stored: Stored) -> Json:
    """Neutral sections are in the form of these conventions."""
    sections = stored.sections
    return {at: _text(sections[name]) for at, name in _GENAI_SECTIONS.items() if name in sections}


def _openinference_content(stored: Stored) -> Json:
    parameters = stored.parameters
    return {"llm.invocation_parameters": _text(encode(parameters))} if parameters else {}


def _text(body: bytes | None) -> Any:
    return None if body is None else jsontext.to_text(body)


# Content that was converted, as far as it converts back. The rest is supplied after the reading.
_CONTENT: dict[str, Callable[[Stored], Json]] = {
    _GENAI: _genai_content,
    "anthropic-sdk": _genai_content,
    "openllmetry": _genai_content,
    "openinference": _openinference_content,
}
