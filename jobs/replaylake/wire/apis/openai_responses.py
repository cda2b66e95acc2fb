"""OpenAI's Responses API."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from replaylake.model.records.billing import IMAGE_GENERATION, Pass
from replaylake.wire import parts, result, schemas, values, writing
from replaylake.wire.api import Api, Sending
from replaylake.wire.conversation import HOSTED_TOOLS, Conversation
from replaylake.wire.jsontext import Json, as_list, dig, first
from replaylake.wire.parts import CALL, RESULT, TEXT
from replaylake.wire.reply import Reply
from replaylake.wire.streams import append, last
from replaylake.wire.usage import settle_usage
from replaylake.wire.writing import given, only

# They cost only their tokens.
_FREE_TOOLS = (
    "function",
    "custom_tool",
    "mcp",
    "tool_search",
    "computer",
    "local_shell",
    "apply_patch",
)

_HARMLESS = frozenset(
    (
        *("model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text"),
        *("max_output_tokens", "max_tool_calls", "temperature", "top_p", "top_logprobs", "store"),
        *("reasoning", "include", "truncation", "context_management", "image", "moderation"),
        *("metadata", "user", "safety_identifier", "service_tier", "access_programs"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "storage_routing"),
    )
)
_CLIENT_TOOLS = (
    *("function", "custom", "namespace", "local_shell", "apply_patch", "computer"),
    "computer_use_preview",
)
_ACTIONS = ("shell_call", "local_shell_call", "apply_patch_call", "computer_call")
# Items that only tell what has happened.
_RECORDS = (
    *(None, "message", "reasoning", "compaction", "web_search_call", "file_search_call"),
    *("current_time_reminder", "reasoning_deadline"),
    *(
        kind + end
        for kind in ("function_call", "custom_tool_call", "clock_call", *_ACTIONS)
        for end in ("", "_output")
    ),
)
_TOOL_ITEMS = ("additional_tools", "tool_search_output")


def _is_response(event: Json) -> bool:
    return event.get("object") == "response" or str(event.get("type", "")).startswith("response.")


def _read_reply(events: list[Json]) -> Reply:
    response = last(events, "response") or (events[-1] if events else None)
    output = dig(response, "output")
    finish = dig(response, "incomplete_details", "reason")
    if dig(response, "status") == "completed":
        kinds = [dig(item, "type") for item in output] if isinstance(output, list) else []
        finish = "tool_calls" if "function_call" in kinds or "custom_tool_call" in kinds else "stop"
    return Reply(
        response_id=dig(response, "id"),
        model_returned=dig(response, "model"),
        finish_reason=result.finish_reason(finish),
        tier=dig(response, "service_tier"),
        usage_object=dig(response, "usage"),
        hosted_tools=_unknown_usage(response) | _hosted_tools(output),
        error=dig(response, "error"),
        tool_pass=_image_pass(response),
    )


def _image_pass(response: Any) -> Pass | None:
    """Only newer responses name the image tool's model and count its tokens."""
    tools = (
        tool for tool in as_list(dig(response, "tools")) if dig(tool, "type") == IMAGE_GENERATION
    )
    if not (tool := next(tools, None)):
        return None
    used = settle_usage(dig(response, "tool_usage", "image_gen"))
    units = {unit.name: unit.count for unit in used.billed_units}
    counted = structs.replace(
        used.as_pass(tool.get("model")),
        input_image_tokens=units.pop("input_image", 0),
        output_image_tokens=units.pop("output_image", 0),
    )
    return counted if counted.model and counted.output_image_tokens and not units else None


def _unknown_usage(response: Any) -> dict[str, int]:
    """What a new tool counts beside the usage. The two known ones show in the output."""
    if not isinstance(by_tool := dig(response, "tool_usage"), dict):
        return {}
    others = {tool: by_tool[tool] for tool in by_tool.keys() - {"image_gen", "web_search"}}
    return {unit.name: unit.count for unit in settle_usage({"tool": others}).billed_units}


def _hosted_tools(output: Any) -> dict[str, int]:
    """Any kind of tool call that is not known to be free counts, under its own name."""
    uses: Counter[str] = Counter()
    for item in output if isinstance(output, list) else ():
        kind = values.or_none(values.code, dig(item, "type")) or ""
        tool = kind.removesuffix("_call")
        is_local = tool == "shell" and not dig(item, "environment", "container_id")
        is_browsing = dig(item, "action", "type") in ("open_page", "find", "find_in_page")
        if tool != kind and tool not in _FREE_TOOLS and not (is_local or is_browsing):
            uses[tool] += 1
    return uses


def _read_choices(events: list[Json]) -> list[list[Any]]:
    output = last(events, "response", "output") or last(events, "output")
    if output and isinstance(output, list):
        return [output]
    items: dict[Any, Json] = {}  # of a stream that was cut before its last event
    for event in events:
        if event.get("type") == "response.output_item.done":
            items[event.get("output_index")] = event["item"]
        elif event.get("type") == "response.output_text.delta":
            item = items.setdefault(event.get("output_index"), {"role": "assistant"})
            append(item, {"content": event.get("delta")}, "content")
    is_ours = output == [] or any(map(_is_response, events))
    return [list(items.values()) or [{"role": "assistant"}]] if is_ours else []


def _interpret_part(part: Json) -> Json | None:
    kind = str(part.get("type"))
    if kind in _ACTIONS:
        name, arguments = kind.removesuffix("_call"), first(part, "action", "actions", "operation")
        return {"type": CALL, "id": part.get("call_id"), "name": name, "arguments": arguments}
    if kind.removesuffix("_output") in _ACTIONS:
        return {"type": RESULT, "id": first(part, "call_id", "id"), "response": part.get("output")}
    return None


def _interpret_request(talk: Conversation) -> None:
    for holder in (*talk.messages, *talk.parts("tool_search_output")):
        talk.tools += [tool for tool in as_list(holder.get("tools")) if isinstance(tool, dict)]
    if dig(wanted := talk.take_inner("text", "format"), "type") in ("json_schema", "json_object"):
        talk.output = {"name": "answer"} | wanted
    if effort := talk.take_inner("reasoning", "effort"):
        talk.parameters["reasoning_effort"] = effort


def _write(talk: Conversation) -> Json:
    items: list[Json] = []
    for role, held in writing.turns(talk.messages):
        for each in only(held, RESULT):
            text = writing.result_text(each, talk)
            items.append({"type": "function_call_output", "call_id": each["id"], "output": text})
        if role == "assistant" and (texts := only(held, TEXT)):
            items.append({"role": role, "content": "\n".join(part["content"] for part in texts)})
        elif role != "assistant" and (blocks := list(map(_block, writing.said(held)))):
            items.append({"role": role, "content": blocks})
        for call in only(held, CALL):
            items.append({"type": "function_call", "call_id": call["id"], **writing.called(call)})
    choice = talk.tool_choice
    if isinstance(choice, dict):
        choice = {"type": "function", **choice}
    output: Json | None = {"type": "json_object"} if talk.output else None
    if talk.output and (schema := talk.output.get("schema")):
        spec = schemas.for_openai(talk.output, schema, "schema", talk.losses)
        output = {"type": "json_schema", **spec}
    tools, effort = _write_tools(talk), talk.take("reasoning_effort")
    options = given(
        tools=tools,
        tool_choice=tools and choice,
        text=output and {"format": output},
        reasoning=effort and {"effort": effort},
        max_output_tokens=talk.take("max_tokens"),
    )
    sampling = writing.parameters(talk, "temperature", "top_p", "parallel_tool_calls")
    return {"input": items} | options | sampling


def _block(part: Json) -> Json:
    if part["type"] == TEXT:
        return {"type": "input_text", "text": part["content"]}
    url = writing.url_of(part)
    if parts.is_image(part):
        return {"type": "input_image", "image_url": url, "detail": part.get("detail") or "auto"}
    if url.startswith("data:"):
        return {"type": "input_file", "filename": "document.pdf", "file_data": url}
    return {"type": "input_file", "file_url": url}


def _write_tools(talk: Conversation) -> list[Json]:
    """Here alone a tool is strict unless it says otherwise."""
    return [
        {"type": "function", "strict": False}
        | schemas.for_openai(tool, tool.get("parameters"), "parameters", talk.losses)
        for tool in talk.tools
    ]


def _set_system(request: Json, text: str) -> None:
    request["instructions"] = text
    if isinstance(request.get("input"), list):
        request["input"] = writing.after_instructions(request["input"])


def _runs_on_client(tool: Json) -> bool:
    if tool.get("type") == "shell":
        return dig(tool, "environment", "type") == "local" or not tool.get("environment")
    if tool.get("type") == "tool_search":
        return tool.get("execution") == "client"
    return tool.get("type") in _CLIENT_TOOLS


def _safe_tools(tools: Any, losses: set[str], can_search: bool) -> list[Json]:
    kept = []
    for tool in writing.client_tools(tools, _runs_on_client, losses):
        tool = writing.callable_directly(tool, losses, lost_search=not can_search)
        if "tools" in tool:  # a namespace
            tool["tools"] = _safe_tools(tool["tools"], losses, can_search)
        kept += [tool] if tool.get("tools") != [] else []
    return kept


def _make_safe(request: Json, losses: set[str]) -> None:
    request["store"] = False  # or the provider keeps a copy that no erasure reaches
    declared = writing.client_tools(request.get("tools"), _runs_on_client, losses)
    can_search = any(tool["type"] == "tool_search" for tool in declared)
    tools, added = _safe_tools(declared, losses, can_search), []
    if isinstance(request.get("input"), list):
        request["input"] = list(_safe_items(request["input"], tools, can_search, losses))
        added = [tool for item in request["input"] for tool in as_list(dig(item, "tools"))]
    writing.set_tools(request, tools, added, losses)


def _safe_items(
    items: list[Any], declared: list[Json], can_search: bool, losses: set[str]
) -> Iterator[Any]:
    names, lost_reasoning = [tool.get("name") for tool in declared], False
    for item in items:
        kind, item = dig(item, "type"), writing.with_short_id(item, "call_id", losses)
        if kind == "tool_search_call":
            yield from [item] if can_search else []
        elif kind == "tool_search_output" and can_search:
            yield item | {"tools": _safe_tools(item.get("tools"), losses, can_search)}
        elif kind in _TOOL_ITEMS:
            tools = _safe_tools(item.get("tools"), losses, can_search)
            if tools := [tool for tool in tools if tool.get("name", 0) not in names]:
                yield {"type": "additional_tools", "role": "developer", "tools": tools}
        elif kind == "reasoning" and not first(item, "encrypted_content", "content"):
            losses.add("reasoning")  # with storing off, the provider cannot look it up
            lost_reasoning = True
        elif kind in _RECORDS or (kind == "mcp_call" and first(item, "output", "error")):
            if dig(item, "tools"):
                item = item | {"tools": _safe_tools(item["tools"], losses, can_search)}
            yield _without_id(item) if lost_reasoning else item
        else:
            losses.add(HOSTED_TOOLS if str(kind).startswith("mcp_") else "items of other kinds")


def _without_id(item: Any) -> Any:
    """An item with the provider's id is refused without the reasoning that came before it."""
    if dig(item, "role") == "assistant" and isinstance(content := item.get("content"), list):
        texts = (first(block, "text", "refusal") or "" for block in content)
        return {"role": "assistant", "content": "".join(texts)}
    is_call = dig(item, "type") in ("function_call", "custom_tool_call")
    return parts.rest(item, "id") if is_call else item


_call = parts.renamed(CALL, id="item_id", call_id="id", input="arguments")
_result = parts.renamed(RESULT, id="item_id", call_id="id", output="response")

API = Api(
    name="openai.responses",
    is_response=_is_response,
    read_reply=_read_reply,
    read_choices=_read_choices,
    history="input",
    system=("instructions",),
    repeated=("tools",),
    spellings={"max_output_tokens": "max_tokens"},
    on_server={"previous_response_id": (), "conversation": (), "prompt": ("id",)},
    parts={
        "input_text": parts.text,
        "output_text": parts.text,
        "input_image": parts.media("image", "image_url"),
        "input_file": parts.media("document", "file"),
        "function_call": _call,
        "custom_tool_call": _call,
        "function_call_output": _result,
        "custom_tool_call_output": _result,
    },
    interpret_part=_interpret_part,
    interpret_request=_interpret_request,
    sending=Sending(
        provider="openai",
        path="/responses",
        output_limit="max_output_tokens",
        harmless=_HARMLESS,
        write=_write,
        write_tools=_write_tools,
        set_system=_set_system,
        make_safe=_make_safe,
    ),
)
