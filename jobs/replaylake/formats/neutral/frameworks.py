"""Messages and tools as frameworks spell them, respelt so that `wire.messages` knows them."""

from typing import Any

from replaylake.wire import messages, parts
from replaylake.wire.jsontext import Json, as_list, as_object, dig, first

_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
# smolagents sends its own record of tool use as plain turns.
ROLES = {"tool-call": "assistant", "tool-response": "user"}
_BOOKKEEPING = (
    *("id", "type", "example", "status", "artifact", "additional_kwargs", "response_metadata"),
    *("usage_metadata", "invalid_tool_calls", "tool_call_chunks", "chunk_position"),
)
_SCHEMA_NAMES = ("inputSchema", "parameters_json_schema", "parametersJsonSchema")


def message(given: Any, role: str = "user") -> Any:
    if not isinstance(given, dict):
        return given
    fields = langchain_fields(given) or given
    if fields is not given or "additional_kwargs" in fields:
        fields = _from_langchain(fields, role)
    fields = dict(fields)
    if (own := fields.get("role")) and isinstance(own, str):
        fields["role"] = ROLES.get(own, own)
    content = fields.get("content")
    if isinstance(content, list) and "tool_call_id" not in fields:
        held = [_part(item) for item in content]
        if fields.get("role") != "tool" or any(dig(p, "type") == parts.RESULT for p in held):
            fields["parts"] = held
            del fields["content"]
    elif isinstance(fields.get("parts"), list):  # Google's SDK logs every member, null or not
        fields["parts"] = [parts.rest(p) if isinstance(p, dict) else p for p in fields["parts"]]
    return messages.interpreted(fields, role)


def langchain_fields(given: Json) -> Json | None:
    """A LangChain message's fields, however it was serialised. None for any other message."""
    if "lc" in given and isinstance(fields := given.get("kwargs"), dict):
        name = str(dig(given, "id", -1)).lower().partition("message")[0]
        return {"type": name} | fields
    kind = str(given.get("type")).lower().partition("message")[0]
    is_message = kind in _LANGCHAIN_ROLES and ("content" in given or "data" in given)
    return {"type": kind} | (as_object(given.get("data")) or given) if is_message else None


def tools(given: Any) -> list[Any]:
    """With each schema under `parameters`."""
    found = messages.tools([first(tool, "toolSpec") or tool for tool in as_list(given)])
    for tool in found:
        if isinstance(tool, dict) and (schema := first(tool, *_SCHEMA_NAMES)):
            for name in _SCHEMA_NAMES:
                tool.pop(name, None)
            tool["parameters"] = dig(schema, "json") or schema
    return found


def _from_langchain(fields: Json, role: str) -> Json:
    kind = str(fields.get("type")).lower().partition("message")[0]
    calls = as_list(fields.get("tool_calls") or dig(fields, "additional_kwargs", "tool_calls"))
    content = fields.get("content")
    if isinstance(content, list) and calls:  # Anthropic's and the Responses API's repeat them
        repeats = ("tool_use", "tool_call", "function_call")
        content = [block for block in content if dig(block, "type") not in repeats]
    return parts.rest(fields, *_BOOKKEEPING) | {
        "role": fields.get("role") or _LANGCHAIN_ROLES.get(kind, role),
        "content": content if content or not calls else None,
        "tool_calls": [
            {"id": call.get("id"), "name": call.get("name"), "arguments": call["args"]}
            if "args" in call
            else call
            for call in map(as_object, calls)
        ],
    }


def _part(given: Any) -> Any:
    """The Vercel AI SDK's parts, from version 4 on."""
    kind = dig(given, "type")
    if dig(given, "kind") == "binary":  # the older Pydantic AI's
        data = first(given, "binary_content", "content")
        return _part({"type": "file", "mediaType": given.get("media_type"), "data": data})
    if kind in ("tool-call", "tool-result"):
        named = {"id": given.get("toolCallId"), "name": given.get("toolName")}
        if kind == "tool-call":
            return {"type": parts.CALL, **named, "arguments": first(given, "input", "args")}
        output = first(given, "output", "result")
        is_wrapped = isinstance(output, dict) and output.keys() >= {"type", "value"}
        return {
            "type": parts.RESULT,
            **named,
            "response": output["value"] if is_wrapped else output,
        }
    if kind == "reasoning" and "text" in given:
        return {"type": parts.REASONING, "content": given["text"]}
    if kind in ("file", "image") and (mime_type := first(given, "mediaType", "mimeType")):
        data = first(given, "data", "image")
        data = first(data, "data", "url") or data
        modality = "image" if str(mime_type).startswith("image") else "document"
        media = {"modality": modality, "mime_type": mime_type}
        if not isinstance(data, str):  # bytes that were logged as an object, or not at all
            return {"type": parts.FILE, **media}
        if data.startswith(("http:", "https:", "data:", "gs:", "s3:")):
            return {"type": parts.URI, **media, "uri": data}
        return {"type": parts.BLOB, **media, "content": data}
    return parts.rest(given, "providerOptions") if kind == "text" else given
