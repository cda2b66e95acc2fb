"""OpenInference. Its OpenAI and Anthropic instrumentors keep the whole request and response."""

import re
from contextlib import suppress
from functools import lru_cache
from itertools import filterfalse
from typing import Any

from replaylake.formats import credentials
from replaylake.formats.dialects import agents
from replaylake.formats.dialects.attributes import (
    looks_cut,
    parsed,
    parsed_object,
    providers_id,
    step_name,
    take_flattened,
    take_numbered,
    take_usage,
    with_prefix,
)
from replaylake.formats.memory import remembered
from replaylake.formats.neutral import frameworks, logged, losses, sections
from replaylake.formats.neutral.parameters import TRANSPORT
from replaylake.formats.neutral.request import Content
from replaylake.formats.neutral.sections import Section
from replaylake.formats.observation import CallObservation, StepObservation
from replaylake.formats.otlp.span import Json, Span
from replaylake.model.records import grade
from replaylake.model.records.facts import REPLY
from replaylake.wire import jsontext
from replaylake.wire.responses import read_parsed_response

EMITTER = "openinference"
_CALLS = ("LLM", "EMBEDDING")
_KINDS = {"TOOL": "tool", "RETRIEVER": "retrieval", "RERANKER": "retrieval", "AGENT": "agent"}
# Where frameworks leave the provider's response, or what they kept of it, in `output.value`.
_RESPONSE_PATHS: tuple[tuple[str | int, ...], ...] = (
    (),
    ("generations", 0, 0, "message", "kwargs", "response_metadata"),
    ("generations", 0, 0, "message", "kwargs"),
    ("llm_output",),
    ("llmOutput",),
    ("raw",),
    (0,),
)
# The others log a framework's arguments, which only resemble a request.
_LOGS_THE_REQUEST = re.compile(r"openinference.instrumentation.(openai|anthropic)\Z")
_NOT_IN_THE_BODY = (*TRANSPORT, "extra_body", "betas")
_FLATTENED_COPIES = ("llm.input_messages.", "llm.tools.", "llm.invocation_parameters")


def read(span: Span) -> CallObservation | StepObservation | None:
    kind = span.get("openinference.span.kind")
    if kind is None or span.is_log:
        return None
    # Counting tokens has the kind LLM, but no model answers and nothing is billed.
    if (kind := str(kind).upper()) not in _CALLS or span.name.endswith(".count_tokens"):
        return StepObservation(
            emitter=EMITTER,
            kind=_KINDS.get(kind, "guardrail" if kind == "GUARDRAIL" else "chain"),
            name=span.get("tool.name", "agent.name") or step_name(span),
            input=span.take("input.value"),
            output=span.take("output.value"),
        )
    parameters = parsed_object(span.get("llm.invocation_parameters"))
    seen = CallObservation(emitter=EMITTER)
    seen.columns = {
        "provider": span.get("llm.provider", "llm.system"),
        "model_requested": span.get("llm.request.model_name") or parameters.get("model"),
        "response_id": span.get("gen_ai.response.id", "llm.response.id"),
        "reported_cost": span.get("llm.cost.total"),
        "finish_reason": span.get("llm.finish_reason"),
        "template_version": span.get("llm.prompt_template.version"),
        "tags": span.get("tag.tags"),
    }
    # Until an answer comes, `llm.model_name` holds the requested model, and stays if it is lost.
    model = span.get("llm.response.model_name", "llm.model_name", "embedding.model_name")
    is_returned = "llm.response.model_name" in span.attributes or not (
        span.error or model == span.get("llm.request.model_name")
    )
    if is_returned:
        seen.columns["model_returned"] = model
    else:
        seen.columns["model_requested"] = seen.columns["model_requested"] or model

    counts = with_prefix(span.attributes, "llm.token_count.")
    seen.columns |= take_usage(span, counts, seen.columns["provider"], model)

    if agents.take_agents_sdk(span, seen):
        return seen
    is_wire = "openinference" not in span.scope or bool(_LOGS_THE_REQUEST.search(span.scope))
    content = Content(parameters, is_chat=kind == "LLM")
    if not (is_wire and _take_wire_request(span, seen)):
        seen.content = content
        _read_flattened_request(span, seen, content)
    output = parsed(span.get("output.value"))
    response = jsontext.as_object(output) if is_wire else {}
    if response.keys() & {"choices", "stop_reason", "usage", "object", "usageMetadata"}:
        seen.wire_response = jsontext.to_bytes(span.take("output.value"))
        take_flattened(span, "llm.output_messages")
        return seen
    _read_kept_response(output, seen)
    agents.read_smolagents(output, seen)
    if seen.content and str(seen.columns["response_id"]).startswith("resp_"):
        seen.gaps.add(grade.MAYBE_HISTORY)
    if replies := take_flattened(span, "llm.output_messages")[0]:
        content.sections[REPLY] = sections.reply([_message(reply) for reply in replies])
        logged.name_tool_turn(seen, content.sections[REPLY].uses_tools)
        if seen.content is None:
            seen.wire_response = b'{"messages":%b}' % content.sections[REPLY].pieces[0]
    return seen


def _read_kept_response(output: Any, seen: CallObservation) -> None:
    """Its id joins this span to other records of the call, and its usage has what is billed."""
    for path in _RESPONSE_PATHS:
        kept = jsontext.as_object(jsontext.dig(output, *path))
        given = kept.get("id") or kept.get("response_id")
        given = given or jsontext.dig(kept, "ResponseMetadata", "RequestId")
        is_a_response = not kept.keys().isdisjoint(("usage", "token_usage", "usage_metadata"))
        if is_a_response or "model_name" in kept or "ResponseMetadata" in kept:
            seen.columns["response_id"] = seen.columns["response_id"] or providers_id(given)
        if usage := kept.get("usage") or kept.get("token_usage"):
            reply = read_parsed_response(kept | {"usage": usage}, seen.columns["provider"])
            if reply.input_tokens is not None:
                seen.columns |= reply.columns()
                return


def _take_wire_request(span: Span, seen: CallObservation) -> bool:
    text, members = span.get("input.value"), None
    if isinstance(text, str):
        with suppress(ValueError, RecursionError):
            members = jsontext.members(body := jsontext.to_bytes(text))
    if not members or "model" not in members or not members.keys() & {"messages", "input"}:
        return False
    if "output_format" in members and span.name.endswith((".parse", ".stream")):
        return False  # a class, from which the SDK makes the schema that it sends
    # It logs the SDK's arguments. These few are not the body as the SDK then sends it.
    unsent = [n for n in members if n in _NOT_IN_THE_BODY or _is_secret(n)]
    if "betas" in members:
        span.attributes["betas"] = jsontext.loads(members["betas"])
    adds_stream = span.name.endswith(".stream") and "stream" not in members
    if unsent or adds_stream:
        added = parsed_object(jsontext.loads(members.get("extra_body", b"null")))
        added |= {"stream": True} if adds_stream else {}
        body = sections.encode({n: t for n, t in members.items() if n not in unsent} | added)
    seen.wire_request = body
    if "messages" not in members:
        seen.columns["api"] = (
            "openai.embeddings" if "Embedding" in span.name else "openai.responses"
        )
    else:
        is_anthropic = span.get("llm.system") == "anthropic"
        seen.columns["api"] = "anthropic.messages" if is_anthropic else "openai.chat"
    span.attributes = {n: span.attributes[n] for n in filterfalse(_is_in_request, span.attributes)}
    return True


@lru_cache(maxsize=8192)
def _is_in_request(name: str) -> bool:
    return name == "input.value" or name.startswith(_FLATTENED_COPIES)


def _is_secret(name: str) -> bool:
    return name not in ("model", "messages") and credentials.is_credential(name)


def _read_flattened_request(span: Span, seen: CallObservation, content: Content) -> None:
    seen.gaps = {grade.MAYBE_PARAMETERS, grade.MAYBE_BLOCK_OPTIONS}
    given = span.get("input.value")
    arguments = parsed(given) if isinstance(given, str) and given.startswith("{") else {}
    is_cut = arguments is None
    seen.gaps |= losses.of_schema(arguments or {})
    if looks_cut(span, "llm.input_messages.", len(given) if is_cut else None):
        seen.gaps.add(grade.TRUNCATED)
    if span.dropped_attributes:
        seen.gaps.add(grade.DROPPED_ATTRIBUTES)
    if content.parameters:
        del span.attributes["llm.invocation_parameters"]
    messages, has_all_messages = take_flattened(span, "llm.input_messages")
    if messages:
        content.sections["messages"] = sections.section_of(list(map(_read_message, messages)))
        if content.sections["messages"].roles[0] == "system":  # it would be sent twice
            content.parameters.pop("instructions", None)
        seen.gaps |= set() if has_all_messages else {grade.MISSING_MESSAGES}
    elif gap := losses.placeholder(given) or (is_cut and grade.TRUNCATED):
        seen.gaps.add(gap)
    listed, has_all_tools = take_flattened(span, "llm.tools")
    schemas = [tool.get("tool.json_schema") for tool in listed]
    content.sections["tools"], are_whole = _read_tools(
        [schemas, content.parameters.pop("tools", None)]
    )
    if not (has_all_tools and are_whole):
        seen.gaps.add(grade.MISSING_TOOL_SCHEMAS)


@remembered
def _read_tools(given: list[Any]) -> tuple[Section, bool]:
    schemas, in_parameters = given
    tools = sections.tools([parsed(schema) or schema for schema in schemas] or in_parameters)
    return tools, all(map(parsed, schemas))


_read_message = remembered(lambda m: sections.read_as_json(_message(m)), sections.HISTORY_BYTES)


def _message(given: Json) -> Json:
    fields = given.copy()
    blocks = [_block(block) for block in take_numbered(fields, "message.contents")[0]]
    calls = take_numbered(fields, "message.tool_calls")[0]
    return {
        "role": frameworks.ROLES.get(str(role := fields.get("message.role")), role),
        "name": fields.get("message.name"),
        **({"tool_call_id": call} if (call := fields.get("message.tool_call_id")) else {}),
        "content": [block for block in blocks if block] or fields.get("message.content"),
        "tool_calls": [
            {
                "id": call.get("tool_call.id"),
                "name": call.get("tool_call.function.name"),
                "arguments": call.get("tool_call.function.arguments"),
            }
            for call in calls
        ],
    }


def _block(fields: Json) -> Any:
    block = {name.removeprefix("message_content."): value for name, value in fields.items()}
    if block.get("type") == "tool_use":  # listed again among the message's tool calls
        return None
    if block.get("type") == "image":
        return {"type": "image_url", "image_url": block.get("image.image.url")}
    return {"type": "text", **block, "text": None, "content": block.get("text")}
