"""The one message model: any API's messages and tools in the spelling of docs/neutral.md.

The APIs' shapes do not overlap, and emitters mix them, so each function takes them all.
Members that have no neutral name, such as `cache_control`, are kept under their own.
"""

from typing import Any

from replaylake.wire.apis import APIS
from replaylake.wire.jsontext import Json, as_list
from replaylake.wire.parts import BLOB, CALL, DATA_URI, RESULT, TEXT, URI, rest

_ROLES = {"model": "assistant", "ai": "assistant", "human": "user", "function": "tool"}
_BESIDE_CONTENT = {"thinking_blocks", "refusal", "tool_calls", "function_call"}


def message(given: Any, role: str = "user") -> Json:
    if not isinstance(given, dict):
        return {"role": role, "parts": parts(given)}
    kind = given.get("type")
    if "role" not in given and isinstance(kind, str) and kind != "message":  # a part by itself
        role = "tool" if kind.endswith("_output") else "assistant"
        return {"role": role, "parts": [part(given)]}
    others = rest(given, "type")
    role = str(others.pop("role", role))
    content = others.pop("parts") if "parts" in others else others.pop("content", None)
    if "tool_call_id" in others or (role in ("tool", "function") and "parts" not in given):
        call_id = others.pop("tool_call_id", None) or others.pop("id", None)
        found = [rest({"type": RESULT, "id": call_id, "response": content})]
    elif _BESIDE_CONTENT.isdisjoint(others):  # the usual message
        return {"role": _ROLES.get(role, role), "parts": parts(content), **others}
    else:
        found = parts(others.pop("thinking_blocks", None)) + parts(content)
    found += parts(others.pop("refusal", None))
    calls = [*as_list(others.pop("tool_calls", None)), *as_list(others.pop("function_call", None))]
    found += [_listed_call(call) for call in calls if isinstance(call, dict)]
    return {"role": _ROLES.get(role, role), "parts": found, **others}


def parts(content: Any) -> list[Json]:
    return list(map(part, as_list(content)))


def part(given: Any) -> Json:
    if not isinstance(given, dict):
        return {"type": TEXT, "content": given}
    if len(given) == 2 and given.get("type") == TEXT and (text := given.get("content")):
        return {"type": TEXT, "content": text}  # the usual part
    kind = given.get("type") or next((name for name in _UNTYPED if given.get(name)), None)
    convert = _PARTS.get(kind) if isinstance(kind, str) else None
    return convert(rest(given, "type")) if convert else rest(given)


def tools(given: Any) -> list[Any]:
    found: list[Any] = []
    for item in as_list(given):
        listed = map(item.get, _TOOL_LISTS) if isinstance(item, dict) else ()
        found += map(_tool, as_list(next(filter(None, listed), item)))
    return found


def interpreted(given: Any, role: str = "user") -> Json:
    """As `message`, and also with the parts that a rebuilt request stores as they came."""
    found = message(given, role)
    return found | {"parts": list(map(_interpreted, found["parts"]))}


def interpreted_parts(content: Any) -> list[Json]:
    return list(map(_interpreted, parts(content)))


def _interpreted(given: Json) -> Json:
    readings = (api.interpret_part(given) for api in APIS.values() if api.interpret_part)
    found = next(filter(None, readings), given)
    if found.get("type") == RESULT and "response" not in found and "result" in found:
        return rest(found, "result") | {"response": found["result"]}  # the older conventions
    return found


def _tool(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    tool = rest(given)
    for api in APIS.values():
        tool = api.read_tool(tool) if api.read_tool else tool
    return {"type": "function", **tool}


def _listed_call(given: Json) -> Json:
    inner = given.get("function") or given.get("custom")
    call = rest(given, "type", "function", "custom", "index")
    return {"type": CALL, **call, **(rest(inner) if isinstance(inner, dict) else {})}


def _link(given: Json) -> Json:
    uri = given.get("uri")
    if isinstance(uri, str) and (inline := DATA_URI.match(uri)):
        media = {"mime_type": inline[1], "content": uri[inline.end() :]}
        return {"type": BLOB} | rest(given, "uri") | media
    return {"type": URI, **given}


_TOOL_LISTS = [name for api in APIS.values() for name in api.tool_lists]
_UNTYPED = {name: read for api in APIS.values() for name, read in api.untyped_parts.items()}
_PARTS = {URI: _link, **_UNTYPED} | {
    kind: read for api in APIS.values() for kind, read in api.parts.items()
}
