"""What a call's model, request and answer show to be billed, where its usage does not say.

Many logs keep only two token counts. Priced by those alone, a search would be free.
"""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from replaylake.formats.hosted_tools import NEUTRAL_REPLY, tool_uses
from replaylake.model.prices.providers import is_priced_by_region
from replaylake.model.records.billing import (
    CODE_EXECUTION,
    EITHER_SEARCH,
    PREVIEW_SEARCH,
    UNCOUNTED_AUDIO,
    UNCOUNTED_CACHE,
    UNCOUNTED_CACHE_HOURS,
    UNCOUNTED_SEARCH,
    WEB_SEARCH,
    BilledUnit,
    always_searches,
    billed_searches,
    has_two_search_fees,
    without_counted,
)
from replaylake.model.records.facts import Call
from replaylake.model.records.record import Record
from replaylake.wire import values

TERMS = ("service_tier", "speed", "inference_geo")
_USUAL_TIERS = ("auto", "default", "standard", "standard_only", "on_demand", "unspecified")
_SEARCH_TOOL = re.compile(rb'"(?:type|id)":\s*"(?:openai\.)?web_search(_preview)?[_\d]*"')
_CITES_THE_WEB = re.compile(rb'"type":\s*"url_citation"|"executed_tools":\s*\[\s*\{')
_SOUND = re.compile(rb'"(?:modality|(?:mime|media)_?[tT]ype|type)":\s*"(?:input_)?(?:audio|video)')
_BY_MODALITY = b'"promptTokensDetails"'
_MEDIA_ANSWER = re.compile(rb'"(?:audio|inline_?[dD]ata)":\s*\{|"images":\s*\[\s*\{')
_BREAKPOINT = re.compile(rb'"cache(?:_control|Control|Point)":\s*\{')
_SHORTEST_CACHED_BYTES = 2048  # Claude caches no prompt of under 512 tokens
_GOOGLE_SEARCH = re.compile(rb'"(?:type":\s*"google_search|google_?[sS]earch\w*":\s*\{)')
_NEUTRAL_TOOLS = b',"tools":'
_CONTAINER = re.compile(rb'"container":\s*\{')
_DATED_WEB_TOOL = re.compile(rb'"type":\s*"web_(?:search|fetch)_(\d{8})"')
_FIRST_WITH_FREE_CONTAINER = b"20260209"
_CONTAINER_PERIOD_MS = 300_000  # the least that is billed
_FOR_AN_HOUR = re.compile(rb'"ttl":\s*"1h"')


def take_billing_signs(record: Record, call: Call) -> None:
    """Whatever the usage says itself is kept."""
    if record.terms:
        _take_terms(call, record.terms)
    if call.region and not is_priced_by_region(
        call.provider, call.model_requested or "", call.region
    ):
        call.region = None
    if call.input_tokens is None:
        return
    model = (call.model_returned or call.model_requested or "").lower()
    response = b"".join(record.bodies.get("response", ()))
    units = _hosted_tools(call, model, response)
    may_hide_sound = ("gemini" in model or "audio" in model) and _BY_MODALITY not in response
    if may_hide_sound and _SOUND.search(_request(record)):
        units[UNCOUNTED_AUDIO] = 1
    if call.cache_write_tokens and call.cache_write_1h_tokens is None:
        units |= _take_cache_hours(call, _request(record))
    if not response or response.startswith(NEUTRAL_REPLY):  # not as the vendor gave it
        units |= dict.fromkeys(_doubts(record, call, model), 1)
    if call.billed_units:
        units |= {unit.name: unit.count for unit in call.billed_units}
    if "audio" in model or "image" in model:
        units = _no_media_output(call, model, response) | units
    if WEB_SEARCH in units:  # LiteLLM counts queries, whatever the model
        units[WEB_SEARCH] = billed_searches(model, units[WEB_SEARCH])
        if has_two_search_fees(model):
            units[_search_tool(response + _request(record))] = units.pop(WEB_SEARCH)
    if "claude" in model and (units.pop(CODE_EXECUTION, 0) or _has_container(record, response)):
        units |= _container_time(call, _request(record))
    if units or call.billed_units:
        listed = [BilledUnit(name, units[name]) for name in sorted(units)]
        call.billed_units = without_counted(listed, call.cache_write_1h_tokens)


def _has_container(record: Record, response: bytes) -> bool:
    """One that is given files is billed even if no code runs. A span may not show either."""
    if response and not response.startswith(NEUTRAL_REPLY):
        return bool(_CONTAINER.search(response))
    return b'"code_execution_20' in _tools(record)


def _container_time(call: Call, request: bytes) -> dict[str, int]:
    """It is free beside the newer tools for searching and fetching."""
    if any(day >= _FIRST_WITH_FREE_CONTAINER for day in _DATED_WEB_TOOL.findall(request)):
        return {}
    return {CODE_EXECUTION: max(1, math.ceil((call.latency_ms or 0) / _CONTAINER_PERIOD_MS))}


def _tools(record: Record) -> bytes:
    pieces = record.bodies.get("request", [])
    if _NEUTRAL_TOOLS in pieces:
        return pieces[pieces.index(_NEUTRAL_TOOLS) + 1]
    return record.request or b""


def _doubts(record: Record, call: Call, model: str) -> Iterator[str]:
    tools = _tools(record)
    if _offers_search(tools) if tools is record.request else _list_offers_search(tools):
        yield UNCOUNTED_SEARCH
    if "claude" in model and call.cache_read_tokens is None and call.cache_write_tokens is None:
        request = _request(record)
        if len(request) >= _SHORTEST_CACHED_BYTES and _BREAKPOINT.search(request):
            yield UNCOUNTED_CACHE


def _offers_search(text: bytes) -> bool:
    return b"earch" in text and bool(_SEARCH_TOOL.search(text) or _GOOGLE_SEARCH.search(text))


_list_offers_search = lru_cache(maxsize=64)(_offers_search)  # an application's tools repeat


def _take_terms(call: Call, terms: Mapping[str, Any]) -> None:
    """Many logs have only the tier and region that were asked for, which are seldom refused."""
    asked = (terms.get(name) for name in ("speed", "service_tier"))  # a voice's speed is a number
    tiers = (values.or_none(values.code, tier.lower()) for tier in asked if isinstance(tier, str))
    call.service_tier = call.service_tier or next(
        (tier for tier in tiers if tier and tier not in _USUAL_TIERS), None
    )
    if (region := values.or_none(values.code, terms.get("inference_geo"))) != "global":
        call.region = call.region or region


def _request(record: Record) -> bytes:
    names = record.bodies.keys() - {"response", "extra"}
    return record.request or b"".join(piece for name in names for piece in record.bodies[name])


def _hosted_tools(call: Call, model: str, response: bytes) -> dict[str, int]:
    if uses := tool_uses(call, model, response):
        return uses
    if always_searches(model) or (call.model_requested or "").endswith(":online"):  # OpenRouter's
        return {WEB_SEARCH: 1}
    may_cite = b"url_citation" in response or b"executed_tools" in response
    # The Responses API lists its searches, and may cite those of an earlier turn.
    if may_cite and b'"choices"' in response and _CITES_THE_WEB.search(response):
        return {WEB_SEARCH: 1}
    return {}


def _search_tool(text: bytes) -> str:
    """Both tools give the same output, so only the list of tools tells which it was."""
    tools = {PREVIEW_SEARCH if found[1] else WEB_SEARCH for found in _SEARCH_TOOL.finditer(text)}
    return tools.pop() if len(tools) == 1 else EITHER_SEARCH


def _take_cache_hours(call: Call, request: bytes) -> dict[str, int]:
    """A write costs more if it lasts an hour. Of mixed breakpoints, the shares are unknown."""
    hourly = len(_FOR_AN_HOUR.findall(request))
    if hourly and hourly == len(_BREAKPOINT.findall(request)):
        call.cache_write_1h_tokens = call.cache_write_tokens
    elif hourly:
        return {UNCOUNTED_CACHE_HOURS: 1}
    return {}


def _no_media_output(call: Call, model: str, response: bytes) -> dict[str, int]:
    """Only a whole response shows that such a model answered in text alone."""
    is_whole = call.vantage is None and (b'"choices"' in response or b'"candidates"' in response)
    if not is_whole or _MEDIA_ANSWER.search(response):
        return {}
    return {"output_audio" if "audio" in model else "output_image": 0}
