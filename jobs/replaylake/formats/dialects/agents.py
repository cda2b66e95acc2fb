"""What agent frameworks add to the GenAI conventions and to OpenInference's attributes."""

import re
from typing import Any

from replaylake.formats.dialects.attributes import parsed, parsed_object, take_flattened
from replaylake.formats.neutral import logged, sections
from replaylake.formats.neutral.request import Content
from replaylake.formats.observation import CallObservation, StepObservation
from replaylake.formats.otlp.span import Span
from replaylake.model.records import grade
from replaylake.wire import jsontext, values
from replaylake.wire.jsontext import as_list, dig

_REPR_ID = re.compile(r"\w+\(id='([\w-]+)'")
_REPR_COUNT = re.compile(r"\b(cached_tokens|cache_creation_input_tokens|reasoning_tokens)=(\d+)")
_REPR_COLUMNS = {
    "cached_tokens": "cache_read_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
    "reasoning_tokens": "reasoning_tokens",
}


def take_pydantic_ai(span: Span, content: Content) -> None:
    """It lists all tools, and the schema of the answer, in an attribute of its own."""
    if "model_request_parameters" not in span.attributes:
        return
    given = parsed_object(span.get("model_request_parameters"))
    if "function_tools" not in given:
        return
    content.lists_all_tools = True
    tools = [*as_list(given["function_tools"]), *as_list(given.get("output_tools"))]
    if tools and "tools" not in content.sections:
        names = ("name", "description", "parameters_json_schema")
        logged.take_options(content, {"tools": [{n: dig(t, n) for n in names} for t in tools]})
    if given.get("output_mode") == "native" and (wanted := given.get("output_object")):
        schema = {"name": dig(wanted, "name") or "answer", "schema": dig(wanted, "json_schema")}
        content.parameters["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif given.get("output_tools") and given.get("allow_text_output") is False:
        content.parameters["tool_choice"] = "required"


def has_instructions(content: Content) -> bool:
    messages = content.sections.get("messages")
    return "system" in content.sections or bool(messages and "system" in messages.roles)


def strands_step_kind(span: Span) -> str | None:
    """Older versions name no operation. Their agent's span adds up the calls inside it."""
    if "gen_ai.operation.name" in span.attributes or span.name == "Model invoke":
        return None
    kinds = {"event_loop.cycle_id": "chain", "tool.name": "tool", "agent.name": "agent"}
    return next((kind for name, kind in kinds.items() if name in span.attributes), None)


def settle_strands_cache(span: Span, seen: CallObservation) -> None:
    """Versions that log finish reasons leave out a count of none. Older ones lose OpenAI's count,
    and some write zeros in its place."""
    counts = seen.columns
    if "gen_ai.response.finish_reasons" in span.attributes:
        if counts.get("input_tokens") is not None:
            logged.fill(seen, {"cache_read_tokens": 0})
    elif counts.get("cache_read_tokens") == counts.get("cache_write_tokens") == 0:
        counts["cache_read_tokens"] = counts["cache_write_tokens"] = None


def read_strands_step(span: Span, seen: StepObservation) -> None:
    """Keep what its calls' spans leave out. `model.records.agents` gives it to them."""
    found = {}
    if seen.kind == "agent":
        names = parsed(span.get("gen_ai.agent.tools"))
        seen.offered_tools = values.or_none(values.labels, names) or ()
        if prompt := span.get("system_prompt"):
            found["system"] = sections.system(prompt)
        if definitions := parsed(span.get("gen_ai.tool.definitions")):
            found["tools"] = sections.tools(definitions)
    elif schema := parsed_object(span.get("gen_ai.tool.json_schema")):
        tool = {"name": seen.name, "description": span.get("gen_ai.tool.description")}
        found["tool"] = sections.tools([tool | {"parameters": schema}])
    seen.sections = {name: each.pieces[0] for name, each in found.items() if not each.gaps}
    if "tool" in seen.sections:
        seen.sections["tool"] = seen.sections["tool"][1:-1]  # an item of the list


def take_agents_sdk(span: Span, seen: CallObservation) -> bool:
    """The OpenAI Agents SDK logs a call's input items and its response, which repeats the rest.

    The flattened attributes repeat the instructions as a message, and call every ending `stop`.
    """
    if not span.scope.endswith("openai_agents"):
        return False
    if "/" in str(span.get("llm.model_name")):  # it says `openai` of every model
        seen.columns["provider"] = None
    response, content = parsed_object(span.get("output.value")), Content(lists_all_tools=True)
    given = span.get("input.value")
    is_text = span.get("input.mime_type") == "text/plain"
    if response.get("object") != "response":
        return False
    if not logged.take_arguments(content, given if is_text else parsed(given)):
        return False
    logged.take_echo(content, response)
    seen.content, seen.wire_response = content, jsontext.to_bytes(span.take("output.value"))
    seen.columns["finish_reason"] = None
    seen.gaps = {grade.MAYBE_PARAMETERS}
    for prefix in ("llm.input_messages", "llm.output_messages", "llm.tools"):
        take_flattened(span, prefix)
    del span.attributes["input.value"]
    span.take("llm.invocation_parameters")
    return True


def read_smolagents(output: Any, seen: CallObservation) -> None:
    """It keeps the provider's response only as Python prints it, with the usage near the end."""
    if isinstance(raw := dig(output, "raw"), str) and "usage=" in raw:
        counts = _REPR_COUNT.findall(raw.rpartition("usage=")[2])
        logged.fill(seen, {_REPR_COLUMNS[name]: int(count) for name, count in counts})
        logged.fill(seen, {"response_id": (found := _REPR_ID.match(raw)) and found[1]})
