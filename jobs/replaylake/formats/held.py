"""Noticing that a request names content which is kept elsewhere: a file, a store, an item.

`self_contained` lists what is known not to. Anything else counts if it could be such a name.
"""

import re
from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from replaylake.formats import self_contained as known
from replaylake.model.records import grade
from replaylake.wire import jsontext
from replaylake.wire.apis import HISTORIES, ON_SERVER, SYSTEMS
from replaylake.wire.jsontext import Json, as_list, dig, first

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|-")
_MODE = re.compile(
    r"(?:(?:no|on|in|top|low|non|all)[_-]|(?![a-z]{1,3}[_-]))[A-Za-z]{1,16}(?:[_-][A-Za-z]{1,16}){0,4}"
    r"|[A-Za-z]{1,5}\d\d?|[\d.:x-]{1,9}[A-Za-z]{0,2}|\d{4}-\d\d-\d\d[\dT:.+Z-]*"
    r"|[a-z]{2}[_-](?:[A-Z]{2}|Han[st])|(?:[\d.]{1,9}[hms]){1,3}|\d\d?/\d\d?/\d{4}"
    r"|(?:application|text|image|audio|video)/[\w.+-]+|\W*"
)
_SWITCHES = ("auto", "none", "default", "on", "off", "enabled", "disabled", "low", "medium", "high")
# Under a name that ends so, even a number or a plain word may be a thing's name.
_ID_NAME = re.compile(r"(?:^|_)(?:id|identifier|ref|reference|handle|arn)s?$")
_THING_NAME = re.compile(
    r"(?:^|_)(?:name|key|store|cache|content|session|thread|conversation|memory|file|index"
    r"|collection|corpus|library|knowledge|base|dataset|source|template|prompt|preset|profile"
    r"|agent|assistant|container|skill|state|document|workspace)s?$"
)
_LINK_NAME = re.compile(r"(?:^|_)ur[il]s?$")
_SCHEME = re.compile(r"([\w+.-]{1,20})://")
_RESOURCE = re.compile(r"[A-Za-z][\w.:/-]{0,200}")  # as opposed to base64, or an emitter's mark
_PRIVATE_LINK = re.compile(r"//generativelanguage\.|[?&](?:[\w-]{0,20}signature|sig|token)=", re.I)
_INLINE = ("data:", "iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR")  # and images in bare base64
_MEDIA = ("image", "document", "video", "audio")
_MEDIA_BLOCKS = ("input_", "image_url", "computer_screenshot")  # how their kinds start
_PRESET = b"@preset/"  # in a model's name: OpenRouter keeps its system prompt
_CALLS = ("function_call", "tool_use", "tool_calls")
_RESULTS = ("function_response", "tool_result")
_RESULT_KINDS = ("tool_call_response", "_call_output")
_LONG_BYTES = 4 << 10
_REMEMBERED_BYTES = 256 << 10


@lru_cache(maxsize=4096)
def _spelt(name: str) -> str:
    return _WORD_START.sub("_", name).lower()


_TURNS = {*map(_spelt, (*HISTORIES, *SYSTEMS)), "content", "prompt"}


# The usual messages have only text, tool calls and their results, which one typed decoding shows.
class _Block(Struct, forbid_unknown_fields=True, gc=False):
    type: Literal[
        "text", "input_text", "tool_use", "tool_call", "tool_result", "tool_call_response"
    ]
    text: Raw = Raw()
    content: "str | list[_Block]" = ""
    cache_control: Raw = Raw()
    id: Raw = Raw()
    name: Raw = Raw()
    input: Raw = Raw()
    arguments: Raw = Raw()
    response: str = ""
    tool_use_id: Raw = Raw()
    is_error: Raw = Raw()


class _Message(Struct, forbid_unknown_fields=True, gc=False):
    role: Raw = Raw()
    content: str | list[_Block] | None = None
    tool_calls: Raw = Raw()
    tool_call_id: Raw = Raw()
    name: Raw = Raw()
    parts: list[_Block] | None = None
    refusal: Raw = Raw()


class _UntypedPart(Struct, forbid_unknown_fields=True, gc=False, rename="camel"):
    text: Raw = Raw()
    function_call: Raw = Raw()
    tool_use: Raw = Raw()
    thought_signature: Raw = Raw()


class _UntypedMessage(Struct, forbid_unknown_fields=True, gc=False):
    """Gemini's and Bedrock's."""

    role: Raw = Raw()
    content: list[_UntypedPart] | None = None
    parts: list[_UntypedPart] | None = None


class _LongMessage(Struct, forbid_unknown_fields=True, gc=False):
    """Its text is skipped, which is quicker than decoding it."""

    content: Raw
    role: Raw


_decode_long = msgspec.json.Decoder(list[_LongMessage]).decode
_USUAL = (
    msgspec.json.Decoder(list[_Message] | _Message | str).decode,
    msgspec.json.Decoder(list[_UntypedMessage]).decode,
)


def names_held_content(json_text: bytes | Raw) -> bool:
    """Of a request, a message, or a list of messages or parts."""
    if len(json_text) > _LONG_BYTES and _is_only_text(json_text):
        return False
    for decode in _USUAL:
        try:
            decode(json_text)
        except (ValueError, RecursionError):
            continue
        return False
    return is_held(jsontext.parsed(bytes(json_text)))


def _is_only_text(messages: bytes | Raw) -> bool:
    try:
        return all(memoryview(m.content)[0] == ord('"') for m in _decode_long(messages))
    except (ValueError, RecursionError):
        return False


def any_member_is_held(request: dict[str, Raw]) -> bool:
    """As `is_held`, but it parses only what is neither usual nor remembered."""
    model = bytes(request.get("model", b""))
    if _PRESET in model:
        return True
    for name, text in request.items():
        if name in known.SETTINGS or _is_label(name, model):
            continue
        if name in HISTORIES and memoryview(text)[0] != ord("{"):
            found = names_held_content(text)
        else:
            judge = _remembered if len(text) < _REMEMBERED_BYTES else _member_is_held
            found = judge(name, bytes(text))
        if found:
            return True
    return False


def _is_label(name: str, model: bytes) -> bool:
    """At a router, whose models are `vendor/name`. Elsewhere a session may have a history."""
    return name == "session_id" and b"/" in model


def _member_is_held(name: str, text: bytes) -> bool:
    return is_held(jsontext.parsed(text), name)


_remembered = lru_cache(maxsize=128)(_member_is_held)


def gaps_of(names_parent: bool, names_stored_state: bool, names_content: bool) -> set[str]:
    """Stored state, such as a prompt or a conversation, is still lacking once a parent is found."""
    gaps = {grade.SERVER_HISTORY} if names_parent or names_stored_state else set()
    is_lasting = names_content or (names_parent and names_stored_state)
    return gaps | {grade.HELD_BY_PROVIDER} if is_lasting else gaps


def is_held(value: Any, member: str = "") -> bool:
    """`member` is the name under which it stands in a request, if it is only a piece of one."""
    try:
        if not member and (not isinstance(value, dict) or "role" in value):
            return _in_part(value)
        members = [(member, value)] if member else value.items()
        model = b"" if member else jsontext.to_bytes(str(value.get("model")))
        return _PRESET in model or any(
            _in_setting(name, inner)
            for name, inner in members
            # These have a gap of their own, which a parent in the lake can fill.
            if not (name in ON_SERVER and dig(inner, *ON_SERVER[name]))
            and not _is_label(name, model)
        )
    except RecursionError:
        return True


def _in_setting(name: str, value: Any) -> bool:
    name = _spelt(name)
    if name in known.SETTINGS or not value:
        return False
    if name in _TURNS:
        return _in_part(value)
    if name == "tools":
        return any(map(_in_tool, as_list(value)))
    if name == "plugins":
        return any(str(dig(plugin, "id")) not in known.PLUGINS for plugin in as_list(value))
    if name == "data_sources":  # Azure's, which name their index among settings of any kind
        return True
    if isinstance(value, dict):
        is_thing = _THING_NAME.search(name) and first(value, "name") is not None
        return bool(is_thing) or _in_settings(value)
    if isinstance(value, list):
        return any(_in_setting(name, item) for item in value)
    return _could_be_a_name(name, value)


def _in_settings(members: Json, *but: str) -> bool:
    return any(_in_setting(name, value) for name, value in members.items() if name not in but)


def _could_be_a_name(name: str, value: Any) -> bool:
    """Numbers, switches, mode words and prose are not, unless the member's name says so."""
    if value in (None, "") or isinstance(value, bool | float):
        return False
    if _ID_NAME.search(name):  # LiteLLM takes a link as a `file_id`
        return not (isinstance(value, str) and _SCHEME.match(value)) or _is_closed(value)
    if not isinstance(value, str) or value.lower() in _SWITCHES:
        return False
    if _LINK_NAME.search(name) or _SCHEME.match(value):
        return _is_closed(value)
    if len(value) > 2048 or " " in value or "\n" in value or not value.isascii():
        return False
    return not value.startswith(_INLINE) and bool(
        _THING_NAME.search(name) or not _MODE.fullmatch(value)
    )


def _is_closed(link: str) -> bool:
    """In a bucket or among the provider's uploads, or behind a signature that expires."""
    if scheme := _SCHEME.match(link):
        return scheme[1].lower() not in ("http", "https") or bool(_PRIVATE_LINK.search(link))
    return bool(_RESOURCE.fullmatch(link))


def _in_tool(tool: Any) -> bool:
    if not isinstance(tool, dict):
        return False
    kind = str(tool.get("type") or "function")
    if kind.startswith("provider"):  # the Vercel AI SDK's wrapping
        kind, tool = str(tool.get("id")).rpartition(".")[2], {"options": tool.get("args")}
    if kind not in ("function", "custom", "object"):
        has_schema = "input_schema" in tool or dig(tool, "parameters", "properties") is not None
        if has_schema or known.is_known_tool(_spelt(kind.rpartition(":")[2])):
            return _in_settings(tool, *["parameters"] * has_schema)
        return True
    if first(tool, "name", "title", "function", "custom", "toolSpec", "tool_spec"):
        return False
    if "parameters" in tool:  # a function whose name was not logged
        return False
    # Gemini and Bedrock have a member for each kind.
    for name, inner in tool.items():
        kind = str(dig(inner, "name")) if name == "systemTool" else _spelt(name)
        is_own = kind in known.SETTINGS or kind == "function_declarations" or inner is None
        if not is_own and (not known.is_known_tool(kind) or _in_setting("options", inner)):
            return True
    return False


def _in_part(part: Any) -> bool:
    """Or in a message, an item, or a list of any of them."""
    if isinstance(part, list):
        return any(map(_in_part, part))
    if not isinstance(part, dict):
        return False
    kind = _spelt(str(part.get("type") or ""))
    if kind in known.PARTS:
        return False
    if kind == "image_generation_call":
        return not part.get("result")
    if _lacks_its_content(kind, part):
        return True
    is_result = part.get("role") in ("tool", "function") or kind.endswith(_RESULT_KINDS)
    return any(
        _in_result(value)
        if name == "response" or (is_result and name in ("content", "result", "output"))
        else _in_member(_spelt(name), value)
        for name, value in part.items()
        # A container matters only to a later call that names it as its own.
        if value and (kind, name) != ("code_interpreter_call", "container_id")
    )


def _lacks_its_content(kind: str, part: Json) -> bool:
    if kind == "reasoning":  # its summary is not what the model reads
        return bool(part.get("id")) and not (part.get("encrypted_content") or part.get("content"))
    if "role" in part or kind in known.PLAIN_PARTS:
        return False
    if any(part[name] for name in part if _spelt(name) in known.CONTENT):
        return False
    has_link = any(_LINK_NAME.search(_spelt(name)) for name in part)
    return not has_link and bool(part.get("id") or (kind and part.get("name")))


def _in_member(name: str, value: Any) -> bool:
    if name in known.PART_MEMBERS or name in _CALLS:
        return False
    if name == "tools":
        return any(map(_in_tool, as_list(value)))
    if name == "tool":
        return _in_tool(value["definition"]) if dig(value, "definition") else _in_part(value)
    if name in _RESULTS and isinstance(value, dict):
        return _in_part(value | {"type": "tool_result"})
    if isinstance(value, list):
        return any(_in_member(name, item) for item in value)
    if isinstance(value, dict):
        return _in_part(value)
    return name not in known.CONTENT and _could_be_a_name(name, value)


def _in_result(result: Any) -> bool:
    """A tool's result is the application's own value, unless it has a provider's media in it."""
    return any(
        _in_part(block)
        for block in as_list(result)
        if isinstance(block, dict)
        and (
            str(block.get("type")).startswith(_MEDIA_BLOCKS)
            or (block.get("type") in ("uri", "file") and first(block, "modality", "file"))
            or (block.get("type") in _MEDIA and isinstance(block.get("source"), dict))
            or (len(block) == 1 and isinstance(dig(first(block, *_MEDIA), "source"), dict))
        )
    )
