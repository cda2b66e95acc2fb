"""The usual `llm_call/v1`, which differs from an earlier one only in its ids, time and bodies.

One typed decoding checks those. What the other fields mean is taken from the first record that
had them, which `call.py` read. Any record that does not fit goes there too.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from operator import itemgetter
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType, structs

from replaylake.formats.bodies import take_request, take_response
from replaylake.formats.native.call import describe_call, settle_bodies
from replaylake.formats.native.envelope import Envelope, InvalidFieldError, body_of, digest_of
from replaylake.model.records.facts import Call
from replaylake.model.records.record import Bodies, People, Record
from replaylake.runtime.checksum import as_long
from replaylake.wire import jsontext, limits, values

_Id = Annotated[str, Meta(min_length=1, max_length=limits.TEXT_CHARACTERS)]
_DURATION = Meta(ge=0, le=24 * 3600 * 1000)
_ANY_TIME = datetime(2001, 1, 1, tzinfo=UTC)
_NULL = Raw(b"null")
_LONGEST_REST = 4096


class _Own(Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    """The ids come first."""

    call_id: _Id
    trace_id: _Id | UnsetType = UNSET
    run_id: _Id | UnsetType = UNSET
    parent_call_id: _Id | UnsetType = UNSET
    response_id: _Id | UnsetType = UNSET
    tenant_id: _Id | UnsetType = UNSET
    user_ref: _Id | UnsetType = UNSET
    session_id: _Id | UnsetType = UNSET
    ts: str
    step: Annotated[int, Meta(ge=0, lt=2**48)] | UnsetType = UNSET
    latency_ms: Annotated[int, _DURATION] | Annotated[float, _DURATION] | UnsetType = UNSET
    otel: dict[Literal["trace_id", "span_id"], _Id] | UnsetType = UNSET


class _Usual(_Own, kw_only=True):
    schema: Literal["llm_call/v1"]
    env: Raw = Raw()
    release: Raw = Raw()
    surface: Raw = Raw()
    tags: Raw = Raw()
    api: Raw = Raw()
    endpoint: Raw = Raw()
    anthropic_beta: Raw = Raw()
    status: Raw = Raw()
    http_status: Raw = Raw()
    prompt: Raw = Raw()
    model: Raw = Raw()
    output: Raw = Raw()
    request: Raw = _NULL
    response: Raw = _NULL


class _Shape(Struct, gc=False):
    """What records have in common if they have the same fields, and differ only in their own."""

    call: Call  # before its bodies are read
    extra: Bodies
    values: dict[str, Any]
    own_names: tuple[str, ...]
    own_values: Callable[[tuple[Any, ...]], tuple[Any, ...]]
    id_count: int


_Started = tuple[Record, Call, bytes | None, bytes | None, Bodies]  # a request, a response, others
_OWN = _Own.__struct_fields__
_IDS = _OWN.index("ts")
_REST = slice(len(_OWN) + 1, -2)
_decode = msgspec.json.Decoder(_Usual).decode


def read_usual(lines: Sequence[bytes | None], now: datetime) -> list[Record | None]:
    """None for a line that is not usual.

    Each step goes through all the lines, which suits the processor's caches: it saves a third.
    """
    try:
        decoded = [_decoded(line, now) if line else None for line in lines]
        shaped = [each and _shaped(*each) for each in decoded]
        started = [each and _start(*each) for each in shaped]
        calls = list(filter(None, started))
        for record, call, request, _, _ in calls:
            if request:
                take_request(record, call, request)
        for record, call, _, response, _ in calls:
            if response:
                take_response(record, call, response)
        for record, call, request, response, extra in calls:
            settle_bodies(record, call, request, response)
            record.bodies |= extra
            call.bodies = tuple(record.bodies)
    except (*limits.READER_FAULTS, RecursionError):  # the general reader finds whose it is
        return [None] * len(lines)
    return [each and each[0] for each in started]


def _decoded(data: bytes, now: datetime) -> tuple[_Usual, datetime] | None:
    try:
        usual = _decode(data)
        if not data.isascii():
            jsontext.to_text(data)  # msgspec does not check the text that it passes over
        ts = values.event_time(usual.ts, now)
    except (ValueError, RecursionError):
        return None
    return (usual, ts) if ts else None


def _shaped(usual: _Usual, ts: datetime) -> tuple[_Usual, datetime, _Shape, tuple[Any, ...]] | None:
    fields, otel = structs.astuple(usual), usual.otel or {}
    rest = b"\0".join(fields[_REST])
    if len(rest) > _LONGEST_REST:
        return None
    shape = _shape(rest, tuple(map(type, fields[: len(_OWN)])), tuple(otel))
    if shape is None:
        return None
    own = shape.own_values(fields)
    ids = (*own[: shape.id_count], *otel.values())
    are_plain = "".join(ids).isprintable() and all(map(str.strip, ids))
    return (usual, ts, shape, own) if are_plain else None


def _start(usual: _Usual, ts: datetime, shape: _Shape, own: tuple[Any, ...]) -> _Started:
    request, response = body_of(usual.request), body_of(usual.response)
    given = shape.values.copy()
    given.update(zip(shape.own_names, own, strict=False))
    digest = digest_of(given, request, response)
    call = structs.replace(
        shape.call,
        ts=ts,
        record_checksum=as_long(digest),
        call_id=usual.call_id,
        trace_id=usual.trace_id or usual.run_id or digest.hex(),
        run_id=usual.run_id or None,
        parent_call_id=usual.parent_call_id or None,
        response_id=usual.response_id or None,
        tenant_id=usual.tenant_id or shape.call.tenant_id,
        step=None if usual.step is UNSET else usual.step,
        latency_ms=None if usual.latency_ms is UNSET else float(usual.latency_ms),
    )
    if otel := usual.otel:
        call.otel_trace_id, call.otel_span_id = otel.get("trace_id"), otel.get("span_id")
    record = Record(call, People(usual.user_ref or None, usual.session_id or None))
    return record, call, request, response, shape.extra


@lru_cache(maxsize=1024)
def _shape(rest: bytes, own_types: tuple[type, ...], otel: tuple[str, ...]) -> _Shape | None:
    """Read a record with these fields, and with stand-ins for its own values."""
    positions = [n for n, kind in enumerate(own_types) if kind is not UnsetType]
    members = dict(zip(_Usual.__struct_fields__[_REST], rest.split(b"\0"), strict=True))
    stand_ins = {str: _ANY_TIME, int: 1, float: 1, dict: dict.fromkeys(otel, "id")}
    members |= {_OWN[n]: msgspec.json.encode(stand_ins[own_types[n]]) for n in positions}
    members["schema"] = b'"llm_call/v1"'
    try:
        envelope = Envelope({k: Raw(text) for k, text in members.items() if text}, _ANY_TIME)
        record, call, _ = describe_call(envelope, bytes(16))
    except (InvalidFieldError, jsontext.InvalidJsonError, RecursionError):
        return None
    names = tuple(_OWN[n] for n in positions)
    extra = envelope.finish(record).bodies
    id_count = sum(n < _IDS for n in positions)
    return _Shape(call, extra, envelope.values, names, itemgetter(*positions), id_count)
