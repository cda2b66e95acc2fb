"""Native events form chains: each is named by its content, and names its parent."""

import msgspec

from replaylake.lake.key import Key
from replaylake.model.records.facts import Event
from replaylake.model.records.piece_names import delivered_ids, whole_trace
from replaylake.runtime.checksum import as_long, checksum

CHAINED_KINDS = ("prompt", "response", "decision", "side_effect")
ALTERED_EVENT = "altered_event"
# Part of the lake format. An erasure that changes one of these says so: see `revised_id`.
_SEALED = (
    "event_id",
    "parent_id",
    "trace_id",
    "kind",
    "call_id",
    "name",
    "version",
    "status",
    "latency_ms",
    "state",
    "action",
    "reason_code",
    "written_ids",
)


def is_chained(event: Event) -> bool:
    return event.emitter == "native" and event.kind in CHAINED_KINDS


def link_checksum(event: Event) -> int:
    """Tie a row's columns to its name, in a way that can be checked after its payload is gone."""
    values = [event.ts.isoformat(), *(getattr(event, name) for name in _SEALED)]
    return checksum(msgspec.json.encode(values))


def is_intact(event: Event) -> bool:
    """Its checksum covers the trace id that it came with, and not that of its piece."""
    return link_checksum(event) == event.record_checksum or any(
        link_checksum(msgspec.structs.replace(event, trace_id=trace)) == event.record_checksum
        for trace in delivered_ids(event.trace_id)[:-1]
    )


def revised_id(event: Event) -> str:
    """What `removed_events` calls an event after an erasure has changed its ids or labels."""
    return f"revised {link_checksum(event)}"


def removal_token(key: Key, tenant: str, trace_id: str, event_id: str) -> int:
    """Keyed, so that it identifies nobody, and only the key's holder can excuse a gap.

    It is the same in all pieces of a trace, because a chain may pass from one to the next.
    """
    return _token(key, tenant, whole_trace(trace_id), event_id)


def removal_tokens(key: Key, tenant: str, trace_id: str, event_id: str) -> set[int]:
    """Those to look for. Format 1 had no pieces, and took every trace id as it stood."""
    return {_token(key, tenant, trace, event_id) for trace in (trace_id, whole_trace(trace_id))}


def _token(key: Key, *name: str) -> int:
    return as_long(bytes.fromhex(key.digest("removed event", msgspec.json.encode(name))))
