"""A line of spans as the Collector writes it, decoded and so checked in one pass.

Attributes become small structs, which cost much less than two objects each. No member may be
unknown, because msgspec does not check the text that it passes over.
"""

from typing import Any

import msgspec
from msgspec import Struct, structs

from replaylake.formats.otlp.span import Json, Pair


class _Strict(Struct, forbid_unknown_fields=True, rename="camel", gc=False):
    pass


_OTHER_MEMBERS = (
    *("traceId", "spanId", "parentSpanId", "traceState", "flags", "name", "kind", "status"),
    *("startTimeUnixNano", "endTimeUnixNano", "events", "links"),
    *("droppedAttributesCount", "droppedEventsCount", "droppedLinksCount"),
)
_Span = msgspec.defstruct(
    "_Span",
    [("attributes", tuple[Pair, ...], ()), *((name, Any, None) for name in _OTHER_MEMBERS)],
    bases=(_Strict,),
)


class _Scoped(_Strict):
    spans: list[_Span]  # type: ignore[valid-type]
    scope: Any = None
    schema_url: Any = None


class _Group(_Strict):
    scope_spans: list[_Scoped]
    resource: Any = None
    schema_url: Any = None


class _Request(_Strict):
    resource_spans: list[_Group]


_decode = msgspec.json.Decoder(_Request).decode


def usual_request(data: bytes) -> Json | None:
    try:
        groups = _decode(data).resource_spans
    except ValueError:
        return None
    return {
        "resourceSpans": [
            {"resource": group.resource, "scopeSpans": list(map(_scoped, group.scope_spans))}
            for group in groups
        ]
    }


def _scoped(given: _Scoped) -> Json:
    return {"scope": given.scope, "spans": map(structs.asdict, given.spans)}
