"""Whether two records may describe one call. docs/counting.md states the rules.

Records must agree on what both know, and one contradiction keeps them apart. A missed join counts
a call twice, which `validate` reports. A wrong join gives one person's text to another.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from datetime import datetime, timedelta
from enum import IntEnum
from functools import lru_cache
from itertools import product

from replaylake.model.records.facts import FETCHES, FRAGMENTS, INTERMEDIARIES, Call

# How far apart two records of one call may start: with a unique response id, and without one.
RESPONSE_WINDOW = timedelta(hours=12)
START_WINDOW = timedelta(minutes=1)
# How many records each is compared with, which bounds the work where thousands look alike.
NEIGHBOURS, _WITH_ONE_ID = 8, 64
CLOCK_SKEW = timedelta(seconds=5)  # between an application and its gateway or provider
_MAY_REPEAT = {"instrumentation", "sdk", *FETCHES}
_SAME_CLOCK = timedelta(milliseconds=1)
UNIQUE_ID_CHARACTERS = 16  # after the prefix. Ollama's ids have three.
ID_PREFIX = re.compile(r"([a-z]+[-_])?")
_RELAY_MS = 1000  # the most that passing through a gateway adds to a call
_RECOUNTED_TOKENS = 8  # by which an emitter's own count of a stream may be off


class Match(IntEnum):
    """What ties two records together. The lowest are joined first."""

    UNIQUE_ID = 0
    SHORT_ID = 1
    REPEAT = 2  # one library logged the call again: a fetch, or a span around its own span
    CONTENT = 3


Pair = tuple[Match, Call, Call]


def pairs(calls: Iterable[Call]) -> Iterator[Pair]:
    """The records that may be one call, the earlier first."""
    calls = [call for call in calls if call.vantage not in FRAGMENTS]
    has_several_libraries = len({library(call) for call in calls}) > 1
    by_id: dict[str, list[Call]] = defaultdict(list)
    by_content: dict[Hashable, list[Call]] = defaultdict(list)
    for call in calls:
        if call.response_id:
            by_id[call.response_id].append(call)
        if has_several_libraries:
            by_content["trace", call.otel_trace_id or call.trace_id].append(call)
            if call.prompt_digest is not None:
                by_content["prompt", call.prompt_digest].append(call)
            if call.reply_digest is not None:
                by_content["reply", call.reply_digest].append(call)
            if tokens := call.output_tokens or call.input_tokens:
                by_content["tokens", tokens].append(call)
    compared = set()
    for share_an_id, alike in ((True, by_id.values()), (False, by_content.values())):
        for same in (same for same in alike if len(same) > 1):
            for first, second in _neighbours(same, share_an_id=share_an_id):
                if (both := (id(first), id(second))) not in compared:
                    compared.add(both)
                    if (found := match(first, second)) is not None:
                        yield found, first, second


def match(first: Call, second: Call) -> Match | None:
    if first.response_id and first.response_id == second.response_id:
        return _match_by_id(first, second)
    if (
        same_library(first, second)
        or first.vantage in FETCHES
        or second.vantage in FETCHES
        or _is_unfinished(first)
        or _is_unfinished(second)
        or ids_differ(first, second)
        or (first.status == "error") != (second.status == "error")
        or not _overlap(first, second)
    ):
        return None
    model, usage, prompt = _agreement(first, second)
    if False in (model, usage, prompt):
        return None
    if in_one_trace(first, second):
        return Match.CONTENT if model or usage else None
    is_alike = model and (usage or prompt) and _one_contains_the_other(first, second)
    return Match.CONTENT if is_alike and not _in_two_services(first, second) else None


def _is_unfinished(call: Call) -> bool:
    """The start of a call, with no end, id or usage, would look like any with its prompt."""
    return call.vantage is not None and call.status == "unknown"


def has_unique_id(call: Call) -> bool:
    given = call.response_id or ""
    return len(given) - len(_id_prefix(given)) >= UNIQUE_ID_CHARACTERS


def ids_differ(one: Call, other: Call) -> bool:
    """Only ids of one kind can: a gateway makes up its own, and encrypts those of Responses."""
    if not one.response_id or not other.response_id or one.response_id == other.response_id:
        return False
    prefix = _id_prefix(one.response_id)
    is_encrypted = prefix == "resp_" and (one.vantage == "gateway") != (other.vantage == "gateway")
    return prefix == _id_prefix(other.response_id) and not is_encrypted


def library(call: Call) -> tuple[str, str | None, str | None]:
    return call.emitter, call.vantage, call.scope


def same_library(one: Call, other: Call) -> bool:
    """A library logs each call once. Records of format 1 have no scope, so it may be the same."""
    return (one.emitter, one.vantage) == (other.emitter, other.vantage) and (
        one.scope == other.scope or not (one.scope and other.scope)
    )


def in_one_trace(one: Call, other: Call) -> bool:
    return one.trace_id == other.trace_id or (
        (one.otel_trace_id or one.trace_id) == (other.otel_trace_id or other.trace_id)
    )


def same_prompt(one: Call, other: Call) -> bool | None:
    if one.prompt_digest is None or other.prompt_digest is None:
        return None
    return one.prompt_digest == other.prompt_digest


def same_reply(one: Call, other: Call) -> bool | None:
    if one.reply_digest is None or other.reply_digest is None:
        return None
    return one.reply_digest == other.reply_digest


def digests_reply(call: Call) -> bool:
    """Reading an answer takes time, and a record that others know by its id has no need."""
    is_known_by_id = has_unique_id(call) and not str(call.response_id).startswith("resp_")
    return call.vantage in INTERMEDIARIES or not (is_known_by_id or call.vantage is None)


def texts(call: Call) -> set[tuple[int, int]]:
    """The digests that it has, each with its place."""
    context = call.history_digest, call.system_digest, call.tool_digest
    digests = call.prompt_digest, call.reply_digest, *context
    return {(place, digest) for place, digest in enumerate(digests) if digest is not None}


def took_as_long(one: Call, other: Call) -> bool:
    """Two machines' clocks may differ by seconds, but they measure one call's length alike."""
    if one.latency_ms is None or other.latency_ms is None:
        return False
    return abs(one.latency_ms - other.latency_ms) <= _RELAY_MS


def contexts_differ(one: Call, other: Call) -> bool:
    """Whether what came before the last message shows them to be of two conversations."""
    digests = (
        (one.history_digest, other.history_digest),
        (one.system_digest, other.system_digest),
        (one.tool_digest, other.tool_digest),
    )
    return any(None not in both and both[0] != both[1] for both in digests)


def same_model(one: Call, other: Call) -> bool | None:
    """A returned model adds a date to the requested one, and a router or a cloud adds a prefix."""
    return share_a_model(
        *((c.model_requested, c.model_returned, c.model_alias) for c in (one, other))
    )


@lru_cache(maxsize=1024)
def share_a_model(*both: tuple[str | None, ...]) -> bool | None:
    ours, theirs = ([name.rpartition("/")[2].lower() for name in names if name] for names in both)
    if not ours or not theirs:
        return None
    return any(_names_a_version(a, b) or _names_a_version(b, a) for a, b in product(ours, theirs))


def end(call: Call) -> datetime:
    return call.ts + timedelta(milliseconds=call.latency_ms or 0)


def _neighbours(calls: list[Call], *, share_an_id: bool) -> Iterator[tuple[Call, Call]]:
    """Each record with the next ones in time, and in a crowd with those at its own place in it."""
    reach = _WITH_ONE_ID if share_an_id else NEIGHBOURS
    by_library: dict[Hashable, list[Call]] = defaultdict(list)
    for call in sorted(calls, key=lambda call: (call.ts, call.trace_id, call.record_checksum)):
        by_library[library(call)].append(call)
    is_lasting = share_an_id and (
        has_unique_id(calls[0]) or any(call.vantage in FETCHES for call in calls)
    )
    for ours, theirs in product(by_library.values(), repeat=2):
        if ours is theirs and not (share_an_id and ours[0].vantage in _MAY_REPEAT):
            continue
        starts = [call.ts for call in theirs]
        place = -1
        for first in ours:
            latest = first.ts + RESPONSE_WINDOW if is_lasting else end(first) + CLOCK_SKEW
            start, stop = bisect_left(starts, first.ts), bisect_right(starts, latest)
            place = min(max(place + 1, start), stop - 1)
            beyond = min(start + reach, stop)
            further = theirs[max(beyond, place - reach // 2) : min(place + reach // 2, stop)]
            for second in theirs[start:beyond] + (further if beyond < stop else []):
                if second is not first:
                    yield first, second


def _match_by_id(first: Call, second: Call) -> Match | None:
    if first.vantage in FETCHES or second.vantage in FETCHES:
        return Match.REPEAT if same_usage(first, second) is not False else None
    is_unique, is_near = has_unique_id(first), in_one_trace(first, second)
    if same_library(first, second):
        # A cache gives one id many times, so these are two calls, unless one is inside the other.
        is_nested = is_near and first.vantage in _MAY_REPEAT and end(second) <= end(first)
        agrees = is_nested and (is_unique or False not in _agreement(first, second))
        # OpenLLMetry's span for the fetch of a stored response looks like that of its call.
        agrees = agrees or (
            is_unique
            and first.emitter == "openllmetry"
            and str(first.response_id).startswith("resp_")
            and same_usage(first, second) is not False
        )
        return Match.REPEAT if agrees else None
    model, usage, prompt = _agreement(first, second)
    if not is_unique:
        agrees = False not in (model, usage, prompt) and bool(usage or prompt or is_near)
        return Match.SHORT_ID if agrees and _overlap(first, second) else None
    if (first.gateway_cache_hit or second.gateway_cache_hit) and not _overlap(first, second):
        return None
    # Emitters miscount, and a gateway swaps the model, but the same prompt and id settle it.
    is_routed = first.vantage == "gateway" or second.vantage == "gateway"
    agrees = prompt or (
        prompt is None
        and (model is not False or is_routed)
        and (usage is not False or first.output_tokens == second.output_tokens)
    )
    return Match.UNIQUE_ID if is_near or agrees else None


def _agreement(one: Call, other: Call) -> tuple[bool | None, bool | None, bool | None]:
    return same_model(one, other), same_usage(one, other), same_prompt(one, other)


def same_usage(one: Call, other: Call) -> bool | None:
    """An emitter that logs no cache or reasoning count may have left those tokens out."""
    if one.input_tokens is None or other.input_tokens is None:
        return None
    less, more = sorted((one, other), key=lambda call: call.input_tokens or 0)
    cached = (more.cache_read_tokens or 0) + (more.cache_write_tokens or 0)
    if abs(one.input_tokens - other.input_tokens) not in (0, cached):
        return False
    if one.output_tokens is None or other.output_tokens is None:
        return True
    gap = abs(one.output_tokens - other.output_tokens)
    is_recounted = gap <= _RECOUNTED_TOKENS and (one.emitter == "openllmetry") != (
        other.emitter == "openllmetry"
    )
    return is_recounted or gap in (0, less.reasoning_tokens, more.reasoning_tokens)


def _names_a_version(name: str, versioned: str) -> bool:
    """`gpt-4o` names `gpt-4o-2024-08-06` and `us.vendor.gpt-4o-v1:0`, but not `gpt-4o-mini`."""
    before, found, after = versioned.partition(name.removesuffix("-latest"))
    is_version = after[:1] in ("", "@", ":") or (
        after[0] == "-" and after[1:].startswith((*"0123456789", "v", "latest", "preview", "exp"))
    )
    return bool(found) and before[-1:] in ("", ".") and is_version


@lru_cache(maxsize=1024)
def _id_prefix(response_id: str) -> str:
    found = ID_PREFIX.match(response_id)
    return found[0] if found else ""


def _slack(one: Call, other: Call) -> timedelta:
    """A record with no duration has only a moment, which may be a rounded one."""
    is_exact = all(
        call.vantage not in INTERMEDIARIES and call.latency_ms is not None for call in (one, other)
    )
    return _SAME_CLOCK if is_exact else CLOCK_SKEW


def _overlap(one: Call, other: Call) -> bool:
    if one.trace_id != other.trace_id and abs(one.ts - other.ts) > START_WINDOW:
        return False
    slack = _slack(one, other)
    if slack is _SAME_CLOCK:  # calls that only touch came one after the other
        return max(one.ts, other.ts) < min(end(one), end(other)) or one.ts == other.ts
    return max(one.ts, other.ts) <= min(end(one), end(other)) + slack


def _one_contains_the_other(one: Call, other: Call) -> bool:
    """The record nearer the provider starts later and ends sooner, bar the time to log it."""
    slack = max(_slack(one, other), abs(end(one) - one.ts) / 10)
    return any(
        outer.ts <= inner.ts + slack and end(inner) <= end(outer) + slack
        for outer, inner in ((one, other), (other, one))
    )


def _in_two_services(one: Call, other: Call) -> bool:
    return bool(one.scope and other.scope) and (one.surface, one.env) != (other.surface, other.env)
