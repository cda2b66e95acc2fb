"""A call's input and output as tracing tools log them: a function's arguments, and its result."""

import re
from typing import Any

from replaylake.formats.neutral import frameworks, losses, sections
from replaylake.formats.neutral.request import Content
from replaylake.formats.observation import CallObservation
from replaylake.model.records.facts import REPLY
from replaylake.wire.apis import SYSTEMS
from replaylake.wire.jsontext import Json, as_list, as_object, dig, first
from replaylake.wire.parts import rest
from replaylake.wire.responses import read_response
from replaylake.wire.usage import settle_usage

_HISTORIES = ("messages", "contents", "input", "prompt", "prompts")
_TOOLS = ("tools", "functions")
_RESPONSES_SIGN = re.compile(rb'"id":"(?:resp|rs|fc)_|"type":"(?:output_text|function_call)"')
_ECHOED = (
    *("model", "instructions", "tools", "tool_choice", "parallel_tool_calls", "temperature"),
    *("top_p", "max_output_tokens", "reasoning", "text", "prompt", "conversation"),
    "previous_response_id",
)
_NOT_SENT = ("self", "http_options", "should_return_http_response", "automatic_function_calling")


def take_arguments(content: Content, given: Any) -> bool:
    """Say whether they hold what the model saw, and not only an application's own arguments."""
    fields = dict(given) if isinstance(given, dict) and not _is_message(given) else None
    history = given if fields is None else _pop(fields, _HISTORIES)
    if history is None:
        return False
    if fields:  # Google's SDK has all but the messages under `config`
        take_options(content, as_object(fields.pop("config", None)) | fields)
    items = as_list(history)
    if len(items) == 1 and isinstance(items[0], list):  # LangChain logs a batch of one
        items = items[0]
    # Langfuse lists LangChain's tools among the messages.
    if listed := [item["content"] for item in items if _is_tool(item)]:
        take_options(content, {"tools": listed})
    said = [frameworks.message(item) for item in items if not _is_tool(item)]
    content.sections["messages"] = sections.messages(said)
    return True


def take_options(content: Content, given: Json) -> None:
    """All that a request has beside its messages."""
    fields = rest(given, *_NOT_SENT)
    if tools := _pop(fields, _TOOLS):
        content.sections["tools"] = sections.tools(tools)
    if system := _pop(fields, SYSTEMS):
        said = frameworks.message(system) if isinstance(system, dict) else system
        content.sections["system"] = sections.system(dig(said, "parts") or said)
    content.parameters |= fields


def take_result(seen: CallObservation, content: Content, given: Any) -> None:
    """Fills the columns that are still empty, but for a vendor's own usage, which goes first."""
    if given is None or losses.placeholder(given):
        return None
    if isinstance(given, dict):
        if _is_google_object(given):
            return _take_google_result(seen, content, given)
        if generations := as_list(dig(given, "generations", 0)):
            return _take_generations(seen, content, generations, as_object(given.get("llm_output")))
        if read_response(body := sections.encode(given), None).api or "usage" in given:
            seen.wire_response = body
            if given.get("object") == "response" and "messages" in content.sections:
                take_echo(content, given)
            return None
    items = as_list(first(given, "messages", "message", "output") or given)
    are_messages = all(isinstance(item, str) or _is_message(item) for item in items)
    # An answer in JSON is text too.
    take_reply(seen, content, items if are_messages else [sections.encode(given).decode()])
    return None


def is_of_responses(result: Any) -> bool:
    """Whether a logged result has the id or the items of the Responses API."""
    return bool(_RESPONSES_SIGN.search(sections.encode(result)))


def take_echo(content: Content, response: Json) -> None:
    """A response of the Responses API repeats all of its request but the input."""
    echoed: Json = {name: response.get(name) for name in _ECHOED if name not in content.parameters}
    if schema := dig(echoed, "text", "format", "schema_"):  # as OpenAI's Python SDK dumps it
        wanted = rest(echoed["text"]["format"], "schema_") | {"schema": schema}
        echoed["text"] = echoed["text"] | {"format": wanted}
    said = content.sections.get("messages")
    text = sections.encode(response.get("instructions"))
    if "system" in content.sections or (said and said.pieces[1:] and text in said.pieces[1]):
        echoed.pop("instructions", None)
    if "tools" in content.sections:
        echoed.pop("tools", None)
    take_options(content, echoed)


def take_reply(seen: CallObservation, content: Content, said: list[Any]) -> None:
    reply = sections.reply([frameworks.message(item, "assistant") for item in said])
    content.sections[REPLY] = reply
    name_tool_turn(seen, reply.uses_tools)


def fill(seen: CallObservation, columns: Json) -> None:
    seen.columns |= {n: v for n, v in columns.items() if seen.columns.get(n) in (None, "")}


def name_tool_turn(seen: CallObservation, uses_tools: bool) -> None:
    """Some emitters give no reason for an answer that calls tools, or call it `stop`."""
    if uses_tools and str(seen.columns.get("finish_reason") or "stop").lower() == "stop":
        seen.columns["finish_reason"] = "tool_calls"


def fill_usage(seen: CallObservation, columns: Json) -> None:
    """The counts of two sources never mix."""
    if seen.columns.get("input_tokens") is None:
        seen.columns |= columns


def _is_google_object(given: Json) -> bool:
    """The Python SDK's response, or ADK's. LangSmith adds a `usage_metadata` to others too."""
    has_parts = dig(given, "content", "parts") or dig(given, "candidates", 0, "finish_reason")
    return bool(has_parts or dig(given, "usage_metadata", "prompt_token_count"))


def _take_google_result(seen: CallObservation, content: Content, given: Json) -> None:
    candidates = as_list(given.get("candidates")) or [given]
    fill(seen, {"response_id": given.get("response_id")})
    fill(seen, {"model_returned": given.get("model_version")})
    fill(seen, {"finish_reason": dig(candidates, 0, "finish_reason")})
    seen.columns |= settle_usage(given.get("usage_metadata")).columns()
    take_reply(seen, content, [said for each in candidates if (said := dig(each, "content"))])


def _take_generations(
    seen: CallObservation, content: Content, generations: list[Any], output: Json
) -> None:
    """LangChain's `LLMResult`."""
    said = [dig(each, "message") or dig(each, "text") for each in generations]
    fields = frameworks.langchain_fields(as_object(said[0])) or {}
    about = output | as_object(dig(generations, 0, "generation_info"))
    about |= as_object(fields.get("response_metadata"))
    own_id = str(fields.get("id") or "")
    columns = {
        "response_id": about.get("id") or (None if "run-" in own_id else own_id),
        "model_returned": first(about, "model_name", "model"),
        "finish_reason": first(about, "finish_reason", "stop_reason", "stopReason"),
        "service_tier": about.get("service_tier"),
    }
    fill(seen, columns)
    seen.columns |= settle_usage(first(about, "token_usage", "usage")).columns()
    fill_usage(seen, langchain_usage(fields.get("usage_metadata")))
    take_reply(seen, content, said)


def langchain_usage(counts: Any) -> Json:
    """Its input includes the cache and its output the reasoning, whatever the provider."""
    return settle_usage(counts, cache_apart=False, reasoning_apart=False).columns()


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    has_role = "role" in item and not item.keys().isdisjoint(("content", "parts", "tool_calls"))
    return has_role or item.keys() >= {"type", "id"} or bool(frameworks.langchain_fields(item))


def _is_tool(item: Any) -> bool:
    is_schema = first(dig(item, "content"), "function", "input_schema", "function_declarations")
    return dig(item, "role") == "tool" and "tool_call_id" not in item and bool(is_schema)


def _pop(fields: Json, names: tuple[str, ...]) -> Any:
    return next((fields.pop(name) for name in names if fields.get(name) is not None), None)
