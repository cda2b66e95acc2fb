"""The Vercel AI SDK's own attributes. Version 7 can also write the GenAI conventions instead."""

from typing import Any

from replaylake.formats.dialects import genai
from replaylake.formats.dialects.attributes import parsed, parsed_object
from replaylake.formats.neutral import logged
from replaylake.formats.neutral.request import Content
from replaylake.formats.neutral.sections import encode
from replaylake.formats.observation import CallObservation, StepObservation
from replaylake.formats.otlp.span import Json, Span
from replaylake.model.records import grade
from replaylake.model.records.agents import SCHEMA
from replaylake.wire.jsontext import as_list, dig, first
from replaylake.wire.parts import rest
from replaylake.wire.usage import settle_usage

EMITTER = "vercel-ai"
_CHATS = (".doGenerate", ".doStream")
_OBJECTS = ("ai.generateObject.", "ai.streamObject.")
_USAGE = "ai.usage."
_PARAMETERS = {"seed": "seed", "maxOutputTokens": "max_tokens", "stopSequences": "stop"}


def read(span: Span) -> CallObservation | StepObservation | None:
    operation = span.get("ai.operationId")
    if span.is_log or not isinstance(operation, str):
        return None
    if operation == "ai.toolCall":
        return StepObservation(
            emitter=EMITTER,
            kind="tool",
            name=span.get("ai.toolCall.name"),
            input=span.take("ai.toolCall.args", "ai.toolCall.input"),
            output=span.take("ai.toolCall.result", "ai.toolCall.output"),
        )
    if ".do" not in operation:  # it adds up the calls inside it
        return StepObservation(
            emitter=EMITTER,
            kind="agent",
            name=span.get("ai.telemetry.functionId") or operation,
            input=span.take("ai.prompt"),
            output=span.take("ai.response.text", "ai.response.object"),
            sections=_schema_to_lend(span),
        )
    provider, model = str(span.get("ai.model.provider") or ""), span.get("ai.model.id")
    usage = _usage(span, provider, model)
    seen = genai.read_call(span, EMITTER)
    content = seen.content
    assert content
    content.is_chat, content.lists_all_tools = operation.endswith(_CHATS), True
    content.parameters["model"] = model
    for old, new in _PARAMETERS.items():
        if (value := span.get(f"ai.settings.{old}")) is not None:
            content.parameters[new] = value
    seen.columns |= usage | {"provider": _provider(provider), "model_requested": model}
    logged.fill(seen, {"finish_reason": span.get("ai.response.finishReason")})
    if provider.endswith(".responses"):  # `providerOptions` are not logged
        seen.gaps.add(grade.MAYBE_HISTORY)
    if operation.startswith(_OBJECTS):
        seen.gaps.add(grade.MAYBE_SCHEMA)
    _read_request(span, seen, content)
    _read_reply(span, seen, content)
    return seen


def _schema_to_lend(span: Span) -> dict[str, bytes]:
    if not (schema := parsed_object(span.get("ai.schema"))):
        return {}
    named = {"name": span.get("ai.schema.name") or "response", "schema": schema}
    named |= rest({"description": span.get("ai.schema.description")})
    return {SCHEMA: encode({"type": "json_schema", "json_schema": named})}


def _provider(name: str) -> str:
    """It names the API too, as in `openai.responses` and `google.vertex.chat`."""
    return "vertex_ai" if "vertex" in name.lower() else name.partition(".")[0]


def _usage(span: Span, provider: str, model: Any) -> Json:
    metadata = parsed_object(span.get("ai.response.providerMetadata"))
    own = dig(metadata, "anthropic", "usage") or first(
        first(metadata, "google", "vertex"), "usageMetadata"
    )
    counts = {n.removeprefix(_USAGE): v for n, v in span.attributes.items() if n.startswith(_USAGE)}
    if "tokens" in counts:  # of an embedding
        counts = {"input": counts["tokens"], "output": 0}
    has_details = "inputTokenDetails.noCacheTokens" in counts
    # A stream's own object may be that of its first event.
    if own and not (has_details or span.name.endswith(".doStream")):
        return settle_usage(own).columns()
    # Before version 6, some counts are only in the provider's metadata.
    theirs = dig(metadata, "bedrock", "usage") or first(metadata, "anthropic", "openai")
    others = {
        "cache_read": first(
            theirs, "cacheReadInputTokens", "cachedPromptTokens", "cache_read_input_tokens"
        ),
        "cache_write": first(theirs, "cacheCreationInputTokens", "cacheWriteInputTokens"),
        "cache_write_1h": dig(own, "cache_creation", "ephemeral_1h_input_tokens"),
        "reasoning": dig(theirs, "reasoningTokens"),
        "service_tier": dig(theirs, "serviceTier"),
    }
    is_recent = has_details or str(span.get("ai.request.headers.user-agent")).startswith("ai/6")
    is_apart = not is_recent and any(
        name in f"{provider} {model}" for name in ("anthropic", "bedrock")
    )
    if is_apart:  # its total leaves the cache out too
        counts.pop("totalTokens", None)
    given = counts | others
    return settle_usage(
        given, provider=_provider(provider), model=model, library=span.scope, cache_apart=is_apart
    ).columns()


def _read_request(span: Span, seen: CallObservation, content: Content) -> None:
    if (text := span.get("ai.prompt.messages")) is not None:
        if logged.take_arguments(content, parsed(text)):
            del span.attributes["ai.prompt.messages"]
        else:
            seen.gaps.add(grade.TRUNCATED)
    elif inputs := span.take("ai.values"):
        logged.take_arguments(content, list(map(parsed, as_list(inputs))))
    listed = span.get("ai.prompt.tools")
    tools = list(map(parsed, as_list(parsed(listed))))
    if all(tools):
        span.take("ai.prompt.tools")
        logged.take_options(content, {"tools": tools})
    else:
        seen.gaps.add(grade.MISSING_TOOL_SCHEMAS)
    choice = parsed_object(span.get("ai.prompt.toolChoice"))
    if tools and (name := choice.get("toolName")):
        content.parameters["tool_choice"] = {"type": "function", "name": name}
    elif tools:
        content.parameters["tool_choice"] = choice.get("type")


def _read_reply(span: Span, seen: CallObservation, content: Content) -> None:
    calls = parsed(span.get("ai.response.toolCalls"))
    if calls is not None:
        del span.attributes["ai.response.toolCalls"]
    said = [
        {"type": kind, "text": text}
        for kind, text in (
            ("reasoning", span.take("ai.response.reasoning")),
            ("text", span.take("ai.response.text", "ai.response.object")),
        )
        if text
    ]
    said += [call | {"type": "tool-call"} for call in as_list(calls) if isinstance(call, dict)]
    if said:
        logged.take_reply(seen, content, [{"role": "assistant", "content": said}])
