"""Deciding what a usage object's counts include, so that they add up.

In the lake, input includes cached tokens and output includes reasoning. Vendors and emitters differ
on both. The counts themselves decide where they can, and the provider and emitter otherwise.
"""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct, structs

from replaylake.model.prices.providers import canonical_provider
from replaylake.model.records.billing import (
    HOSTED_TOOLS,
    PASS_COUNTS,
    TOKEN_UNITS,
    UNACCOUNTED_TOKENS,
    WEB_SEARCH,
    BilledUnit,
    Pass,
)
from replaylake.wire import values
from replaylake.wire.jsontext import dig
from replaylake.wire.usage.names import AMOUNTS, COUNT_MEANINGS, HARMLESS, LABELS, meaning_of
from replaylake.wire.usage.usual import usual_counts

# These libraries pass on Anthropic's and Bedrock's input count, which leaves out the cache.
_PASS_ON_THE_INPUT = re.compile(
    r"botocore|opentelemetry[./]instrumentation[.-](bedrock|aws)|traceloop/.*bedrock|strands"
    r"|opentelemetry\.aws-sdk"
)
_CACHE_APART = re.compile(r"cache_(read|write|creation)_input_token(s|_count)")
_OF_GEMINI = re.compile(r"gemini|google_gen|vertexai")
_BILLED_ITERATIONS = ("message", "compaction", "advisor_message")
_NO_REGION = (None, "global", "not_available")
_UNITS = frozenset((*TOKEN_UNITS, *HOSTED_TOOLS))
_MAIN = {"input", "output", "total"}
_USUAL = _MAIN | {"cache_read", "reasoning"}
_TERMS = {*LABELS, *AMOUNTS}
_MOST = 2**48
_DEEPEST = 5


class Usage(Struct, kw_only=True, gc=False):
    """Fields are named as in `Call`."""

    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    billed_units: tuple[BilledUnit, ...] = ()
    passes: tuple[Pass, ...] = ()
    service_tier: str | None = None
    region: str | None = None
    reported_cost: Decimal | None = None
    billed_cost: Decimal | None = None

    def columns(self) -> dict[str, Any]:
        given = zip(Usage.__struct_fields__, structs.astuple(self), strict=False)
        return {name: value for name, value in given if value is not None and value != ()}

    def add_units(self, counts: Mapping[str, int]) -> None:
        """A unit that the usage object counted itself keeps that count."""
        units = {name: count for name, count in counts.items() if count > 0}
        units |= {unit.name: unit.count for unit in self.billed_units}
        self.billed_units = tuple(BilledUnit(name, units[name]) for name in sorted(units))

    def as_pass(self, model: Any = None, requests: int = 1) -> Pass:
        return Pass(
            model=values.or_none(values.label, model),
            requests=requests,
            input_tokens=self.input_tokens or 0,
            cache_read_tokens=self.cache_read_tokens or 0,
            cache_write_tokens=self.cache_write_tokens or 0,
            cache_write_1h_tokens=self.cache_write_1h_tokens or 0,
            output_tokens=self.output_tokens or 0,
        )


class _Reading(Struct, gc=False):
    found: dict[str, Any] = {}  # by meaning
    names: dict[str, str] = {}  # under which each was given
    units: dict[str, int] = {}


def settle_usage(
    counts: Any,
    *,
    provider: Any = None,
    model: Any = None,
    library: str | None = None,
    cache_apart: bool | None = None,
    reasoning_apart: bool | None = None,
    into: Usage | None = None,
) -> Usage:
    """Settle a vendor's usage object, or an emitter's counts without their common prefix.

    `library` is the emitter's instrumentation scope, and None for a vendor's own object. A reader
    that knows whether its counts leave out the cache or the reasoning says so.
    """
    usage = into or Usage()
    if not isinstance(counts, dict):
        return usage
    if not (library or cache_apart or reasoning_apart) and (usual := usual_counts(counts)):
        usage.input_tokens, usage.output_tokens = usual.prompt_tokens, usual.completion_tokens
        usage.cache_read_tokens = usual.prompt_tokens_details.cached_tokens
        usage.reasoning_tokens = usual.completion_tokens_details.reasoning_tokens
        return usage
    reading = _Reading()
    _read(counts, "", reading, _DEEPEST)
    found = reading.found
    if any(map(found.get, COUNT_MEANINGS)):  # no call takes no tokens: zeros are placeholders
        usage.input_tokens, usage.output_tokens = found.get("input"), found.get("output")
        usage.cache_read_tokens = found.get("cache_read")
        usage.cache_write_tokens = found.get("cache_write")
        usage.cache_write_1h_tokens = found.get("cache_write_1h")
        usage.reasoning_tokens = found.get("reasoning")
    if not _is_plain(found) or reading.units:
        if cache_apart is None and "input_tokens_details" in counts:  # OpenAI's form
            cache_apart = False
        source = _Source(provider, str(model or "").lower(), library, cache_apart, reasoning_apart)
        _add_up(usage, reading, source)
    # OpenRouter counts all its own tools together. One that is no search may run another model.
    if (others := found.get("server_tools", 0) - reading.units.get(WEB_SEARCH, 0)) > 0:
        reading.units["server_tools"] = others
    if not _TERMS.isdisjoint(found):
        _take_terms(usage, found)
        usage.billed_cost = usage.reported_cost if _is_a_bill(counts, found) else None
    if reading.units:
        usage.add_units(reading.units)
    if isinstance(iterations := counts.get("iterations"), list):
        _take_iterations(usage, iterations)
    elif compacted := found.get("compaction_input"):  # as the spans of Anthropic's SDK have it
        summary = Pass(input_tokens=compacted, output_tokens=found.get("compaction_output", 0))
        take_passes(usage, [summary, usage.as_pass()])
    return usage


def _is_plain(found: dict[str, Any]) -> bool:
    """The usual call has two counts that make its total, and zeros for the rest."""
    if "output" not in found or not found.keys() <= _USUAL:
        return False
    total = found.get("input", 0) + found["output"]
    has_details = found.get("cache_read") or found.get("reasoning")
    return not has_details and found.get("total", total) == total


def _read(counts: dict[str, Any], parent: str, reading: _Reading, depth: int) -> None:
    for key, value in counts.items():
        name, meaning = meaning_of(parent, key)
        if value is None or meaning == HARMLESS:
            continue
        if type(value) is dict or type(value) is list:
            if depth:
                _read(_members(value), name, reading, depth - 1)
            elif value:
                reading.units[name] = 1
        elif meaning is None:
            is_figure = not isinstance(value, str) or "token" in name
            if is_figure and (number := values.or_none(values.number, value) or 0) > 0:
                reading.units[name] = math.ceil(min(number, _MOST))
        elif meaning in _TERMS:
            reading.found[meaning] = value
        else:
            is_count = type(value) is int and 0 <= value < _MOST
            count = value if is_count else values.or_none(values.count, value)
            if count is None:
                if value != "" and meaning not in _MAIN:  # without those, it has no usage anyway
                    reading.units[f"unreadable_{meaning}"] = 1
            elif meaning in _UNITS:
                if count:
                    reading.units[meaning] = count
            elif count > reading.found.get(meaning, -1):  # a second spelling may be a placeholder
                reading.found[meaning], reading.names[meaning] = count, name


def _members(value: dict[str, Any] | list[Any]) -> dict[str, Any]:
    """Gemini lists its counts by modality, and Bedrock its cache writes by lifetime."""
    if isinstance(value, dict):
        return value
    members: dict[str, Any] = {}
    for item in value:
        kind = item.get("modality") or item.get("ttl") if isinstance(item, dict) else None
        if not isinstance(kind, str):
            members[str(len(members))] = item
            continue
        counts = (values.or_none(values.count, v) for k, v in item.items() if "oken" in k)
        members[kind] = members.get(kind, 0) + sum(filter(None, counts))
    return members


class _Source(Struct, gc=False):
    """Who counted, which decides wherever the counts alone do not."""

    provider: Any
    model: str
    library: str | None
    cache_apart: bool | None
    reasoning_apart: bool | None

    def is_one_of(self, *providers: str) -> bool:
        return canonical_provider(str(self.provider or "")) in providers

    def leaves_out_cache(self, names: dict[str, str]) -> bool:
        if self.cache_apart is not None:
            return self.cache_apart
        if self.library is None:  # Anthropic's and Bedrock's objects, known by their names
            spelt = (names.get("cache_read", ""), names.get("cache_write", ""))
            return names["input"].startswith("input") and any(map(_CACHE_APART.fullmatch, spelt))
        return bool(_PASS_ON_THE_INPUT.search(self.library)) and (
            self.is_anthropic_or_bedrock() or "bedrock" in self.library
        )

    def is_anthropic_or_bedrock(self) -> bool:
        return self.is_one_of("anthropic", "bedrock") or "claude" in self.model

    def leaves_out_reasoning(self, names: dict[str, str]) -> bool:
        if self.reasoning_apart is not None:
            return self.reasoning_apart
        if self.library is None and names.get("reasoning", "").startswith(("thought", "total_th")):
            return True
        return self.is_one_of("xai") and names.get("output", "").startswith("completion")

    def hides_reasoning(self) -> bool:
        """Gemini's thinking may show only in the total."""
        names = f"{self.model} {self.library}"
        return self.is_one_of("google", "vertex_ai") or bool(_OF_GEMINI.search(names))


def _add_up(usage: Usage, reading: _Reading, source: _Source) -> None:
    found, names = reading.found, reading.names
    lifetimes = (found.get("cache_write_short", 0), usage.cache_write_1h_tokens or 0)
    if usage.cache_write_tokens is None and any(lifetimes):
        usage.cache_write_tokens = sum(lifetimes) + reading.units.get("cache_write_12h", 0)
    if usage.cache_write_1h_tokens is None and "cache_write_short" in found:
        usage.cache_write_1h_tokens = 0
    for kind in ("audio", "image", "video") if reading.units else ():
        if cached := reading.units.get(f"cache_read_{kind}"):  # the input's count has them too
            reading.units[f"input_{kind}"] = reading.units.get(f"input_{kind}", 0) - cached
    if usage.input_tokens is None:
        return

    given_in = usage.input_tokens + (found.get("tool_prompt", 0) if source.library is None else 0)
    given_out = usage.output_tokens or 0
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    reasoning = usage.reasoning_tokens or 0
    surplus = total - given_in - given_out if (total := found.get("total")) else None

    # Some emitters make up a total from the two counts, so no surplus says nothing of the cache.
    if cached and found.get("uncached") != given_in - cached:
        is_in_total = surplus in (cached, cached + reasoning) and surplus != reasoning
        is_too_many = cached > given_in and source.is_anthropic_or_bedrock()
        if is_in_total or is_too_many or source.leaves_out_cache(names):
            given_in += cached
            surplus = surplus - cached if surplus and surplus >= cached else surplus
    is_apart = surplus == reasoning or reasoning > given_out or source.leaves_out_reasoning(names)
    if reasoning and surplus != 0 and is_apart:
        given_out += reasoning
        surplus = surplus - reasoning if surplus else surplus
    if surplus and surplus > 0 and not reasoning and source.hides_reasoning():
        given_out, usage.reasoning_tokens, surplus = given_out + surplus, surplus, 0

    usage.input_tokens = given_in
    if usage.output_tokens is not None or given_out or surplus == 0:  # Gemini omits a zero
        usage.output_tokens = given_out
        if surplus and -surplus not in (cached, usage.cache_read_tokens):
            reading.units[UNACCOUNTED_TOKENS] = abs(surplus)


def _take_terms(usage: Usage, found: dict[str, Any]) -> None:
    tier, speed, traffic, region = (
        (values.or_none(values.code, found.get(name)) or "").lower() or None
        for name in ("service_tier", "speed", "traffic_type", "inference_geo")
    )
    tier = tier and tier.removeprefix("service_tier_")  # as Gemini's enum spells it
    if traffic and traffic != "traffic_type_unspecified":
        tier = "standard" if traffic == "on_demand" else traffic.removeprefix("on_demand_")
    if speed not in (None, "standard"):
        tier = speed if tier in (None, "standard") else f"{tier}_{speed}"
    usage.service_tier, usage.region = tier, None if region in _NO_REGION else region

    cost, upstream = (values.or_none(values.money, found.get(n)) for n in ("cost", "upstream_cost"))
    if ticks := values.or_none(values.count, found.get("cost_in_usd_ticks")):
        cost = values.or_none(values.money, f"{ticks}e-10")
    if upstream and found.get("is_byok") is True:  # then OpenRouter's `cost` is only its own fee
        cost = values.or_none(values.money, str(upstream + (cost or 0)))
    usage.reported_cost = cost


def _is_a_bill(counts: dict[str, Any], found: dict[str, Any]) -> bool:
    """Whether the cost is OpenRouter's, xAI's or Perplexity's own. Any other may be an estimate."""
    cost, upstream = (values.or_none(values.money, found.get(n)) for n in ("cost", "upstream_cost"))
    if "is_byok" in found:
        return found["is_byok"] is False or bool(upstream)
    if upstream:  # with the customer's own key, the cost would be only a small fee
        return (cost or 0) >= upstream
    return "cost_in_usd_ticks" in found or any(
        dig(counts, "cost", name) is not None for name in ("request_cost", "search_queries_cost")
    )


def _take_iterations(usage: Usage, iterations: list[Any]) -> None:
    """Anthropic's own counts are those of the `message` iterations. The others are billed too."""
    listed = [iteration for iteration in iterations if isinstance(iteration, dict)]
    # Several messages are no long context together, so they too are priced apart.
    if len(listed) < 2 and all(iteration.get("type") == "message" for iteration in listed):
        return
    passes = []
    for iteration in listed:
        counts = {name: value for name, value in iteration.items() if name != "iterations"}
        counted = settle_usage(counts, cache_apart=True)
        passes.append(counted.as_pass(iteration.get("model")))
        units = {unit.name: unit.count for unit in counted.billed_units}
        if iteration.get("type") not in _BILLED_ITERATIONS:
            units[UNACCOUNTED_TOKENS] = passes[-1].input_tokens + passes[-1].output_tokens
        usage.add_units(units)
    take_passes(usage, passes)


def take_passes(usage: Usage, passes: list[Pass]) -> None:
    usage.passes = tuple(passes)
    for name in PASS_COUNTS:
        if (total := sum(getattr(each, name) for each in passes)) or getattr(usage, name):
            setattr(usage, name, total)
