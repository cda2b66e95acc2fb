"""One row from all the records of a call, with the best evidence of each."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf
from typing import TypeVar

from msgspec import Struct, structs

from replaylake.model.records import grade
from replaylake.model.records.billing import (
    OVERCOUNTED_OUTPUT,
    UNCOUNTED_CACHE,
    UNCOUNTED_SEARCH,
    without_counted,
)
from replaylake.model.records.facts import (
    FRAGMENTS,
    NEUTRAL_API,
    REPLY,
    SECTIONS,
    Call,
    Event,
    Facts,
    Piece,
)
from replaylake.model.records.matching import Group, in_order

F = TypeVar("F", Call, Event)
# The `id` of each nameless record that joined a person's call on likeness alone, and whether the
# person's own records have its texts too. The row must not show what only such a record holds.
Strangers = dict[int, bool]

# The row is named by the record nearest to the application, and measured by the one nearest to
# the provider.
_NAMES_IT = (
    *(None, "instrumentation", "sdk", "log", "gateway", "provider"),
    *("batch_result", "batch_request", "result", "fetch", "message", "choice"),
)
_MEASURES_IT = (
    *("provider", "gateway", None, "sdk", "instrumentation", "log"),
    *("batch_result", "batch_request", "result", "fetch", "choice", "message"),
)
_MEASURED = (
    "response_id",
    "provider",
    "model_requested",
    "model_returned",
    "finish_reason",
    "model_alias",
    "service_tier",
    "region",
    "gateway_cache_hit",
)
_INPUT = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")
_OUTPUT = ("output_tokens", "reasoning_tokens")
_SAMPLING = ("temperature", "top_p", "max_tokens", "seed")
_LABELS = ("env", "release", "surface", "tags", "template_id", "template_version", "retry_attempt")


class _Offer(Struct):
    """A request and a response that some of the records can give together."""

    judged: Call  # has their grade, `api` and sampling parameters
    request: list[Piece]
    response: list[Piece]


def principal(group: Group) -> Call:
    return min(group, key=lambda call: (_NAMES_IT.index(call.vantage), in_order(call)))


def merge(group: Group, strangers: Strangers) -> Call:
    """A lone record with whole bodies is given back as it is."""
    first = principal(group)
    if len(group) == 1 and first.vantage not in FRAGMENTS and not _has_sections(first):
        return first
    # Of nested spans, the innermost starts last.
    members = newest_first(sorted(group, key=in_order, reverse=True))
    members.sort(key=lambda call: _MEASURES_IT.index(call.vantage))
    row = structs.replace(first, derived=True, step=None if first.vantage else first.step)
    for name in _MEASURED:
        setattr(row, name, _first_known(members, name))
    for name in _LABELS:
        setattr(row, name, getattr(row, name) or _first_known(members, name) or getattr(row, name))
    _take_usage(row, [call for call in members if not _is_outdated(call, members)])
    row.reader_version = min(call.reader_version or 0 for call in members) or None
    _take_result(row, members)
    _take_bodies(row, first, [c for c in members if strangers.get(id(c), True)], strangers)
    if any(grade.MENTION_REMOVED in call.replay_gaps for call in members):
        grade.regrade(row, add=[grade.MENTION_REMOVED])
    return row


def newest_first(records: Sequence[F]) -> list[F]:
    """An export gives a row again after each update."""
    return sorted(
        records, key=lambda r: r.updated_at.timestamp() if r.updated_at else inf, reverse=True
    )


def _is_outdated(call: Call, members: list[Call]) -> bool:
    return call.updated_at is not None and any(
        other.updated_at and other.updated_at > call.updated_at
        for other in members
        if (other.emitter, other.call_id) == (call.emitter, call.call_id)
        and other.input_tokens is not None
    )


def _first_known(calls: Sequence[Call], name: str) -> object:
    return next((v for call in calls if (v := getattr(call, name)) not in (None, ())), None)


def _has(call: Call, unit: str) -> bool:
    return any(each.name == unit for each in call.billed_units)


def _counts_output(members: list[Call]) -> bool:
    return any(c.output_tokens is not None and not _has(c, OVERCOUNTED_OUTPUT) for c in members)


def _take_usage(row: Call, members: list[Call]) -> None:
    """Details come only from records with the row's totals, or the counts would not add up."""
    # A record that itemises the bill has read all of it. A smaller input has left out the cache.
    # And one with no count of reasoning may have left that out of its output.
    ranked = sorted(
        members,
        key=lambda c: (
            not c.passes,
            _has(c, OVERCOUNTED_OUTPUT),
            -(c.input_tokens or 0),
            not c.reasoning_tokens,
        ),
    )
    for total, *details in (_INPUT, _OUTPUT):
        count = _first_known(ranked, total)
        agreeing = [call for call in ranked if getattr(call, total) in (count, None)]
        for name in (total, *details):
            setattr(row, name, _first_known(agreeing, name))
    row.passes = ranked[0].passes
    counted = [call for call in ranked if call.input_tokens in (row.input_tokens, None)]
    units = {unit.name: unit for call in reversed(counted) for unit in call.billed_units}
    is_settled = {
        OVERCOUNTED_OUTPUT: _counts_output(members),
        UNCOUNTED_CACHE: (row.cache_read_tokens, row.cache_write_tokens) != (None, None),
        UNCOUNTED_SEARCH: any(
            {"request", "response"} <= {*c.bodies} and not _has(c, UNCOUNTED_SEARCH)
            for c in counted
        ),
    }
    units = {name: unit for name, unit in units.items() if not is_settled.get(name)}
    row.billed_units = without_counted([units[n] for n in sorted(units)], row.cache_write_1h_tokens)
    for name in ("reported_cost", "billed_cost"):
        setattr(row, name, _first_known(ranked, name))


def _take_result(row: Call, members: list[Call]) -> None:
    row.status = next((call.status for call in members if call.status != "unknown"), "unknown")
    classes = [call.error_class for call in members if call.error_class not in (None, "other")]
    row.error_class = next(iter(classes), "other") if row.status == "error" else None
    if row.input_tokens is not None and row.output_tokens is not None:
        row.usage_gap = None
    else:
        row.usage_gap = "call_failed" if row.status == "error" else row.usage_gap or "not_reported"
    if any(call.vantage == "gateway" for call in members):  # which answers with the alias it got
        dated = (
            c for c in members if c.vantage == "gateway" or c.model_returned != c.model_requested
        )
        row.model_returned = next((c.model_returned for c in dated if c.model_returned), None)


def _take_bodies(row: Call, first: Call, members: list[Call], strangers: Strangers) -> None:
    offers = sorted(_offers(first, members), key=_worth)
    best = offers[0].judged
    row.api, row.replay_gaps = best.api, best.replay_gaps
    row.previous_response_id = best.previous_response_id
    if best.vantage != "batch_request":  # whose words serve only to find its result
        row.instruction_words, row.question_words = best.instruction_words, best.question_words
    # Only some emitters show that the history was left out, but then all of them lack it.
    shown = {gap for offer in offers for gap in offer.judged.replay_gaps}
    if grade.JOINED_HISTORY in shown:  # until the new row is graded by its parent
        shown.add(grade.SERVER_HISTORY)
    betrayed = shown & {grade.SERVER_HISTORY, grade.HELD_BY_PROVIDER} if best.replay_gaps else ()
    grade.regrade(row, add=betrayed, remove=[grade.JOINED_HISTORY, grade.LIKELY_FOLLOW_UP])
    for name in _SAMPLING:  # in a whole request, what is absent was not sent
        sources = [best] if best.replay_grade == "exact" else [best, *members]
        setattr(row, name, _first_known(sources, name))

    response = next((offer.response for offer in offers if offer.response), [])
    known = [call for call in members if id(call) not in strangers]
    extras = [call for call in known if "extra" in call.bodies and call.vantage not in FRAGMENTS]
    extra = listed("extra", '{"records":[', extras, "extra", "]}")
    if len(extras) == 1:
        extra = [piece_of("extra", "", extras[0], "extra")]
    pieces = [*offers[0].request, *response, *extra]
    row.bodies = tuple(dict.fromkeys(piece.body for piece in pieces))
    row.pieces = tuple(p for p in pieces if p != piece_of(p.body, "", first, p.body))
    # Whatever is still awaited stays on the row, where a body that arrives will find it.
    awaited = (ref for call in members if call is not first for ref in call.refs)
    own = (
        ref
        for ref in first.refs
        if ref.state != "stored" or not (ref.role in (*SECTIONS, REPLY) or id(first) in strangers)
    )
    row.refs = (*own, *(ref for ref in awaited if ref.state != "stored"))


def _worth(offer: _Offer) -> tuple[int, ...]:
    gaps = {*offer.judged.replay_gaps} - {grade.LIKELY_FOLLOW_UP}  # which each new row gets afresh
    names_parent = offer.judged.previous_response_id is not None
    if names_parent:  # its history may yet be joined to it, unlike that of the others
        gaps -= {grade.SERVER_HISTORY, grade.JOINED_HISTORY}
    losses = gaps & grade.INCOMPLETE_GAPS
    return (
        bool(losses),
        not names_parent or bool(losses),
        bool(gaps),
        losses == {grade.NO_CONTENT},  # any other reason tells the user more
        not offer.request,
        grade.REDACTED in gaps,
        len(losses),
        len(gaps),
    )


def _offers(first: Call, members: list[Call]) -> Iterator[_Offer]:
    for call in members:
        if call.vantage not in FRAGMENTS:
            yield _offer_of(call)
    if fragments := [call for call in members if call.vantage in FRAGMENTS]:
        span = next((c for c in (first, *members) if c.call_id == fragments[0].call_id), first)
        yield _offer_of_fragments(span, sorted(fragments, key=_as_logged))


def _offer_of(call: Call) -> _Offer:
    names = call.body_names
    request, response = (
        [piece_of(name, "", call, name)] if name in names else []
        for name in ("request", "response")
    )
    if "messages" in names:
        request = [*_preamble(call), piece_of("request", ',"messages":', call, "messages"), _CLOSE]
    if REPLY in names:
        response = [
            piece_of("response", '{"messages":', call, REPLY),
            Piece(body="response", glue="}"),
        ]
    return _Offer(call, request, response)


def _offer_of_fragments(span: Call, fragments: list[Call]) -> _Offer:
    messages = [call for call in fragments if call.vantage == "message"]
    choices = [call for call in fragments if call.vantage == "choice"]
    gaps = {gap for call in fragments for gap in call.replay_gaps}
    gaps |= {*span.replay_gaps} - {grade.NO_CONTENT}
    if "tools" in span.body_names:
        gaps -= {grade.MISSING_TOOL_SCHEMAS, grade.MAYBE_TOOLS}
    # Messages carry no number. The answer is logged last, so without it others may be under way.
    is_unfinished = not choices and span.status != "error"
    if is_unfinished or any(_as_logged(a)[:2] == _as_logged(b)[:2] for a, b in pairwise(messages)):
        gaps.add(grade.MISSING_MESSAGES)
    judged = structs.replace(span, api=NEUTRAL_API, replay_gaps=())
    grade.regrade(judged, add=gaps if messages else {*gaps, grade.NO_CONTENT})
    request = listed("request", ',"messages":[', messages, "message", "]}")
    response = listed("response", '{"messages":[', choices, "message", "]}")
    return _Offer(judged, request and [*_preamble(span), *request], response)


def _as_logged(fragment: Call) -> tuple[object, ...]:
    return fragment.ts, fragment.step or 0, fragment.record_checksum


def _has_sections(call: Call) -> bool:
    return call.vantage is not None and not call.body_names.isdisjoint(("messages", REPLY))


def _preamble(call: Call) -> list[Piece]:
    names = call.body_names
    opening = Piece(body="request", glue='{"parameters":{}')
    if "parameters" in names:
        opening = piece_of("request", '{"parameters":', call, "parameters")
    others = (name for name in ("system", "tools") if name in names)
    return [opening, *(piece_of("request", f',"{name}":', call, name) for name in others)]


def listed(body: str, start: str, calls: Sequence[Facts], name: str, end: str) -> list[Piece]:
    pieces = [piece_of(body, "," if n else start, call, name) for n, call in enumerate(calls)]
    return pieces and [*pieces, Piece(body=body, glue=end)]


def piece_of(body: str, glue: str, call: Facts, name: str) -> Piece:
    return Piece(
        body=body,
        glue=glue,
        trace_id=call.trace_id,
        record_checksum=call.record_checksum,
        name=name,
    )


_CLOSE = Piece(body="request", glue="}")
