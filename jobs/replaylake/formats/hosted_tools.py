"""The uses of a provider's own tools that an answer shows. Any not known to be free counts."""

import re
from collections import Counter
from typing import Any

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from replaylake.model.records.billing import CODE_EXECUTION, CODE_INTERPRETER, WEB_SEARCH
from replaylake.model.records.facts import Call
from replaylake.wire import jsontext, values
from replaylake.wire.jsontext import as_list, dig, first
from replaylake.wire.responses import read_choices

NEUTRAL_REPLY = b'{"messages":'
_SERVERS_PARTS = ("server_tool_call", "server_tool_use")
_SERVERS_IDS = ("srvtoolu_", "ws_", "fs_", "ci_", "ig_")
_MARKS = (
    "server_tool",
    "builtin",
    "providerExecuted",
    *(f'"{n}' for n in (*_SERVERS_IDS, "nova_")),
)
_find_marks = BytesAhoCorasick(
    [mark.encode() for mark in _MARKS], MatchKind.LeftmostFirst
).find_matches_as_indexes
_ANTHROPICS = re.compile(rb'"server_tool_use"\s*[,}]')  # as a block's type, not in the usage
_BROWSES = re.compile(r"open_page|find_in_page")
# They cost only their tokens, or run in the application.
_FREE = re.compile(
    r"web_fetch|url_context|tool_search.*|mcp.*"
    r"|function|custom_tool|computer|local_shell|apply_patch"
)


def tool_uses(call: Call, model: str, response: bytes) -> dict[str, int]:
    """For logs that keep no vendor's usage, and for vendors whose usage leaves tools out."""
    is_neutral = response.startswith(NEUTRAL_REPLY)
    if is_neutral and _may_show_one(response):
        said = as_list(dig(jsontext.parsed(response), "messages"))
    elif ("claude" in model and _ANTHROPICS.search(response)) or (
        "nova" in model and b'"nova_' in response
    ):
        said = next(iter(read_choices(response)), [])
    else:
        return {}
    parts = (part for message in said for part in as_list(dig(message, "parts")))
    uses = Counter(filter(None, (_billed_tool(part, model) for part in parts)))
    if not is_neutral:
        del uses[WEB_SEARCH]  # the usage counts those that did not fail
    if call.passes:
        del uses["advisor"]  # its tokens are all that it costs
    return dict(uses)


def _may_show_one(reply: bytes) -> bool:
    """Most replies have only text and plain calls, and are not parsed."""
    return bool(_find_marks(reply)) or reply.count(b'_call"') > reply.count(b'"tool_call"')


def _billed_tool(part: Any, model: str) -> str | None:
    """An application's own tool may have the same name, and costs nothing."""
    kind, part_id = str(dig(part, "type")), str(dig(part, "id"))
    name = str(dig(part, "name") or kind.removesuffix("_call")).removesuffix("_preview")
    if kind == "tool_call":
        is_marked = first(part, "builtin", "providerExecuted") is True
        is_novas = "nova" in model and name.startswith("nova_")
        is_hosted = is_marked or is_novas or part_id.startswith(_SERVERS_IDS)
    else:
        is_hosted = kind in (*_SERVERS_PARTS, f"{name}_call")
    signs = name, part_id, str(dig(part, "server_tool_call", "type"))
    if not is_hosted or any(map(_FREE.fullmatch, signs)):
        return None
    if name.endswith(CODE_EXECUTION):  # frameworks give every vendor's tool this name
        if "gemini" in model:
            return None
        return CODE_EXECUTION if "claude" in model else CODE_INTERPRETER
    if name in (WEB_SEARCH, "google_search"):
        return None if _BROWSES.search(str(part)) else WEB_SEARCH
    return values.or_none(values.code, name) or "hosted_tool"
