"""The OpenTelemetry GenAI conventions, with content in attributes, in a log or by reference."""

from functools import lru_cache

from msgspec import Struct

from replaylake.formats.dialects import agents, span_events
from replaylake.formats.dialects.attributes import (
    parsed,
    providers_id,
    step_name,
    take_section,
    take_usage,
    with_prefix,
)
from replaylake.formats.neutral import logged
from replaylake.formats.neutral.request import Content
from replaylake.formats.observation import CallObservation, StepObservation
from replaylake.formats.otlp.span import Json, Span
from replaylake.model.records import grade
from replaylake.model.records.agents import STRANDS
from replaylake.model.records.facts import REPLY, Ref
from replaylake.wire import values
from replaylake.wire.jsontext import as_list

EMITTER = "otel-genai"
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_STEPS = {
    "execute_tool": "tool",
    "retrieval": "retrieval",
    "invoke_agent": "agent",
    "create_agent": "agent",
    "invoke_workflow": "agent",
    "fetch_response": "chain",  # it repeats the usage of the call that it fetches
}
_CALLS = ("chat", "text_completion", "generate_content", "embeddings")
_SIGNS_OF_A_CALL = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "gen_ai.response.id")
_SECTIONS = {
    "system": "gen_ai.system_instructions",
    "tools": "gen_ai.tool.definitions",
    "messages": "gen_ai.input.messages",
    REPLY: "gen_ai.output.messages",
}
_REQUEST = "gen_ai.request."
# Each column's attributes, from the current name to the oldest.
_COLUMNS = {
    "response_id": ("gen_ai.response.id",),
    "provider": ("gen_ai.provider.name", "gen_ai.system"),
    "model_returned": ("gen_ai.response.model",),
    "service_tier": (
        "openai.response.service_tier",
        "gen_ai.openai.response.service_tier",
        "anthropic.response.service_tier",
    ),
    "template_id": ("gen_ai.prompt.name",),
    "template_version": ("gen_ai.prompt.version",),
}
_NO_COLUMNS = dict.fromkeys(_COLUMNS)
_USAGE = ("gen_ai.usage.", "anthropic.usage.", "llm.usage.")
# Counts and terms that lie elsewhere, each with its name in a usage object.
_STRAY_USAGE = {
    **{f"gen_ai.response.{n}_tokens": n for n in ("input", "prompt", "output", "completion")},
    "anthropic.response.speed": "speed",
    "anthropic.response.inference_geo": "inference_geo",
}
_PARAMETERS = {
    "choice.count": "n",
    "previous_response.id": "previous_response_id",
    "reasoning.level": "reasoning_effort",
}


class _Layout(Struct, frozen=True):
    """Which attributes hold what. An application's spans repeat a few sets of names."""

    parameters: list[tuple[str, str]]  # each with its name in the request
    columns: list[tuple[str, list[str]]]
    counts: dict[str, str]  # each with its name in a usage object
    sections: list[tuple[str, str, str | None]]  # a name, its attribute, and its reference's


@lru_cache(maxsize=256)
def _layout(names: tuple[str, ...]) -> _Layout:
    parameters = sorted(with_prefix(names, _REQUEST).items())
    stray = {name: same for name, same in _STRAY_USAGE.items() if name in names}
    return _Layout(
        parameters=[(attribute, _PARAMETERS.get(name, name)) for attribute, name in parameters],
        columns=[
            (column, given)
            for column, attributes in _COLUMNS.items()
            if (given := [name for name in attributes if name in names])
        ],
        counts=stray | with_prefix(names, *_USAGE),
        sections=[
            (name, attribute, ref if ref in names else None)
            for name, attribute in _SECTIONS.items()
            if (ref := f"{attribute}_ref") in names or attribute in names
        ],
    )


def read(span: Span) -> CallObservation | StepObservation | None:
    operation = str(span.get("gen_ai.operation.name"))
    if span.is_log:
        if span.name != _DETAILS_EVENT:
            return None
        seen = read_call(span, EMITTER)
        seen.vantage = "log"
        return seen
    if operation in _STEPS:
        return _read_step(span, _STEPS[operation])
    if span.scope == "pydantic-ai" and span.get("agent_name"):  # its older runs have no operation
        return _read_step(span, "agent")
    if span.scope.startswith(STRANDS) and (kind := agents.strands_step_kind(span)):
        return _read_step(span, kind)
    has_model = span.get("gen_ai.request.model") and span.get(
        "gen_ai.system", "gen_ai.provider.name"
    )
    if operation in _CALLS or has_model or span.get(*_SIGNS_OF_A_CALL, _SECTIONS["messages"]):
        return read_call(span, EMITTER)
    if span.get("gen_ai.tool.name"):
        return _read_step(span, "tool")
    return _read_step(span, "chain") if "gen_ai.operation.name" in span.attributes else None


def take_details(span: Span) -> None:
    """SDKs with no logs pipeline put them in an event."""
    for event in span.events:
        if event["name"] == _DETAILS_EVENT:
            span.attributes = event["attributes"] | span.attributes
            event["attributes"] = {}


def read_call(span: Span, emitter: str) -> CallObservation:
    """Dialects that extend these conventions start from here."""
    take_details(span)
    layout = _layout(tuple(span.attributes))
    content = Content(_take_parameters(span, layout))
    content.is_chat = span.get("gen_ai.operation.name") != "embeddings"
    seen = CallObservation(emitter=emitter, content=content, columns=_NO_COLUMNS.copy())
    for column, names in layout.columns:
        seen.columns[column] = span.take(*names)
    seen.columns["model_requested"] = content.parameters.get("model")
    model = seen.columns["model_returned"] or seen.columns["model_requested"]
    seen.columns |= take_usage(span, layout.counts, seen.columns["provider"], model)
    # Bedrock's answers have no id of their own. Its logs, and the recorder, use the request's.
    request_id = None if span.error else span.get("aws.request_id")
    seen.columns["response_id"] = providers_id(seen.columns["response_id"]) or request_id
    reasons = span.get("gen_ai.response.finish_reasons")
    seen.columns["finish_reason"] = next(iter(as_list(parsed(reasons) or reasons)), None)
    seen.http_status = span.get("http.response.status_code")
    for name, attribute, ref in layout.sections:
        section = take_section(span, attribute, name)
        location = values.or_none(values.identifier, span.get(ref)) if ref else None
        if location and not (section and section.pieces):
            seen.refs.append(Ref(role=name, location=location.partition("?")[0], state="missing"))
        elif section:
            content.sections[name] = section
    seen.gaps = {grade.MAYBE_PARAMETERS, grade.MAYBE_BLOCK_OPTIONS}
    if "messages" not in content.sections and (span.events or "events" in span.attributes):
        span_events.take_messages(span, seen, content)
    if "messages" not in content.sections and span.scope.startswith(STRANDS):
        span_events.take_early_strands(span, seen, content)
    agents.take_pydantic_ai(span, content)
    if REPLY in content.sections:
        logged.name_tool_turn(seen, content.sections[REPLY].uses_tools)
    if not span.scope.startswith("opentelemetry.instrumentation.genai.") and emitter == EMITTER:
        seen.gaps.add(grade.MAYBE_TOOLS)
    if span.scope.startswith(STRANDS):
        agents.settle_strands_cache(span, seen)
        if not agents.has_instructions(content):
            seen.gaps.add(grade.MAYBE_SYSTEM_PROMPT)
    if content.is_chat and _may_be_responses(span, seen.columns):
        seen.gaps.add(grade.MAYBE_HISTORY)
    if span.dropped_attributes:
        seen.gaps.add(grade.DROPPED_ATTRIBUTES)
    return seen


def _may_be_responses(span: Span, columns: Json) -> bool:
    """Frameworks do not name the API. Only Chat Completions gives a reason for each ending."""
    if (
        str(columns["response_id"]).startswith("resp_")
        or span.get("openai.api.type") == "responses"
    ):
        return True
    is_told = columns["response_id"] or columns["finish_reason"] or span.get("openai.api.type")
    return not is_told and "openai" in str(columns["provider"]).lower()


def _take_parameters(span: Span, layout: _Layout) -> Json:
    found = {name: span.attributes.pop(attribute) for attribute, name in layout.parameters}
    found["service_tier"] = span.get(
        "openai.request.service_tier",
        "gen_ai.openai.request.service_tier",
        "anthropic.request.service_tier",
    ) or found.get("service_tier")
    found["speed"] = span.get("anthropic.request.speed") or found.get("speed")
    return found


def _read_step(span: Span, kind: str) -> StepObservation:
    names = ("gen_ai.tool.name", "tool.name") if kind == "tool" else ("gen_ai.agent.name",)
    name = span.get(*names)
    seen = StepObservation(
        emitter=EMITTER,
        kind=kind,
        name=name or span.get("gen_ai.data_source.id") or step_name(span),
        input=span.take(
            "gen_ai.tool.call.arguments",
            "gcp.vertex.agent.tool_call_args",
            "tool_arguments",
            "gen_ai.retrieval.query.text",
            "gen_ai.input.messages",
            "tool.parameters",
            "gen_ai.prompt",
        ),
        output=span.take(
            "gen_ai.tool.call.result",
            "anthropic.tool_result.content",
            "gcp.vertex.agent.tool_response",
            "tool_response",
            "gen_ai.retrieval.documents",
            "gen_ai.output.messages",
            "final_result",
            "gen_ai.completion",
        ),
    )
    span_events.read_step(span, seen)
    if span.scope.startswith(STRANDS):
        agents.read_strands_step(span, seen)
    return seen
