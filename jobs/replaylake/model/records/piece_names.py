"""A full trace goes on in pieces, under the ids `TRACE~2`, `TRACE~3` and so on."""

import re

NUMBERS = r"(~[0-9]+)+$"
_NUMBERS = re.compile(NUMBERS)


def whole_trace(trace: str) -> str:
    """The same for all pieces. An application's own ids may end alike, so it proves no kinship."""
    return _NUMBERS.sub("", trace) if "~" in trace else trace


def delivered_ids(trace: str) -> list[str]:
    """Those with which a record that is stored under this id may have come, shortest first."""
    ids, whole = [trace], whole_trace(trace)
    while ids[0] != whole:
        ids.insert(0, ids[0].rpartition("~")[0])
    return ids
