"""The results of a batch whose requests were erased before they had one.

A result names no user, and later batches use its `custom_id` again. So each erased request leaves
tombstones that wait for one result. A result that may as well be someone else's is neither deleted
nor given to them: it stays, paired with no request, and the receipt says so.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import count, product
from typing import TYPE_CHECKING

from msgspec import structs

from replaylake.model.records.assembly import Placement
from replaylake.model.records.batches import contradict, file_parts
from replaylake.model.records.evidence import key_of
from replaylake.model.records.facts import Call, Facts

if TYPE_CHECKING:
    from replaylake.ingest.tombstones import Name, Tombstones

_UNDER_WAY = timedelta(days=2)  # a day for a vendor to finish a batch, and one to fetch it
_APART = "apart:"
_Line = tuple[Placement, Call]


class _Lines:
    """The lines of batches among records that were assembled together."""

    def __init__(self, placements: Collection[Placement]) -> None:
        self.requests: dict[str | None, list[_Line]] = defaultdict(list)
        self.results: dict[str | None, list[_Line]] = defaultdict(list)
        self._in_row = Counter[int]()
        for placement in placements:
            if call := _batch_line(placement.record):
                side = self.requests if call.vantage == "batch_request" else self.results
                side[call.batch_key].append((placement, call))
                self._in_row[id(placement.partition)] += 1

    def is_unpaired(self, placement: Placement) -> bool:
        return self._in_row[id(placement.partition)] == 1


class BatchResults:
    def __init__(self, tombstones: "Tombstones") -> None:
        self._tombstones = tombstones

    def doomed(
        self, placements: Collection[Placement], owned: Sequence[tuple[Placement, datetime]]
    ) -> list[Placement]:
        """`owned` are erased with their owner. Gives the results that go with them."""
        lines, found = _Lines(placements), []
        for placement, until in owned:
            if call := _batch_line(placement.record):
                self._erase_for_good(call)
                is_request = call.vantage == "batch_request"
                if is_request and not self._has("request", call, call.call_id):
                    self._mark("request", call, call.call_id)  # a copy awaits no second result
                    found += self._await_result(lines, placement, call, until)
        erased = {id(placement) for placement, _ in owned}
        for key, results in lines.results.items():
            awaited = [(p, r) for p, r in results if id(p) not in erased and self._is_awaited(r)]
            requests = [(p, call) for p, call in lines.requests[key] if id(p) not in erased]
            for placement, result in awaited:
                found += [placement] * self._takes(lines, requests, awaited, (placement, result))
        for placement in found:
            self._erase_for_good(placement.record)
        return found

    def set_apart(self, placements: Collection[Placement]) -> list[Call]:
        """Call after `doomed`. Gives the lines that are in doubt, under keys that no other has."""
        calls = filter(None, (_batch_line(placement.record) for placement in placements))
        return [
            structs.replace(call, batch_key=_APART + call.trace_id)
            for call in calls
            if self._has("in doubt", call, call.trace_id)
        ]

    def counts(self, owner: str) -> tuple[int, int]:
        """Of a subject or a tenant: erased requests that had no result, and results in doubt."""
        return self._count(("awaited by", owner)), self._count(("doubted by", owner))

    def _await_result(
        self, lines: _Lines, placement: Placement, request: Call, until: datetime
    ) -> list[Placement]:
        if not lines.is_unpaired(placement) or str(request.batch_key).startswith(_APART):
            return []
        results, subject = lines.results[request.batch_key], placement.partition.subject
        possible = [
            (p, result)
            for p, result in results
            if lines.is_unpaired(p) and not p.partition.subject and not contradict(request, result)
        ]
        for _, result in results:
            self._mark("judged", result, result.trace_id)
        if possible and self._tombstones.until(("loose", subject)) == until:
            return [p for p, _ in possible]
        for _, result in possible:
            self._mark("in doubt", result, result.trace_id)
            self._note("doubted by", placement)
        if not possible:
            self._note("awaited by", placement)
        last_rival = min(until, datetime.max.replace(tzinfo=until.tzinfo) - _UNDER_WAY) + _UNDER_WAY
        self._tombstones.add(("batch under way", request.batch_key), last_rival)
        self._mark("file", request, request.batch_file)
        for parts in product(*((part, None) for part in file_parts(request))):
            self._increment(("batch awaited", request.batch_key, *parts))
            if possible:
                self._mark("doubt", request, *parts)
        return []

    def _takes(
        self, lines: _Lines, requests: Sequence[_Line], awaited: Sequence[_Line], line: _Line
    ) -> bool:
        """Says whether only an erased request can have this result. Judges each result once."""
        placement, result = line
        if self._has("judged", result, result.trace_id):  # a copy of the one before
            return bool(self._tombstones.until(("trace", None, result.trace_id)))
        self._mark("judged", result, result.trace_id)
        paired = [(p, call) for p, call in requests if p.partition is placement.partition]
        if any(self._rules_out_erased(call, result) for _, call in paired):
            return False
        waiting = (pair for pair in requests if lines.is_unpaired(pair[0]))
        rivals = paired or [(p, call) for p, call in waiting if not contradict(call, result)]
        names = list(self._open_names(result))
        alike = {r.trace_id for _, r in awaited if file_parts(r) == file_parts(result)}
        is_clear = names and not rivals and not self._has("doubt", result, *names[0])
        if is_clear and len(alike) <= self._count(("batch awaited", result.batch_key, *names[0])):
            # The request is also awaited under the names that tell less of it.
            for parts in product(*((part, None) if part else (None, "") for part in names[0])):
                if self._is_open(result, parts):
                    self._increment(("batch answered", result.batch_key, *parts))
            self._erase_for_good(result)
            return True
        for parts in names:
            self._mark("doubt", result, *parts)
        # The rivals too, or they would wait for the results of later batches.
        for _, call in (line, *rivals):
            self._mark("in doubt", call, call.trace_id)
        for rival, _ in rivals:
            self._note("doubted by", rival)
        return False

    def _rules_out_erased(self, request: Call, result: Call) -> bool:
        """Whether a result is this request's, although an erased one fits it too."""
        last_rival = self._tombstones.until(("batch under way", result.batch_key))
        has_vendors_time = result.ts != result.updated_at  # a file's time shows only a download
        if last_rival and has_vendors_time and min(request.ts, result.ts) > last_rival:
            return True
        is_named_alike = request.batch_file == result.batch_file
        return is_named_alike and not self._has("file", result, result.batch_file)

    def _is_awaited(self, result: Call) -> bool:
        is_open = not result.subject and bool(list(self._open_names(result)))
        return is_open and not self._has("judged", result, result.trace_id)

    def _open_names(self, result: Call) -> Iterator["Name"]:
        """The file names that fit a result's, and under which an erased request still waits."""
        # None stands for a part that the result's name lacks, and "" for the request's.
        fitting = product(*((part, "") if part else (None,) for part in file_parts(result)))
        return (parts for parts in fitting if self._is_open(result, parts))

    def _is_open(self, line: Call, parts: "Name") -> bool:
        asked = self._count(("batch awaited", line.batch_key, *parts))
        return asked > 0 and asked > self._count(("batch answered", line.batch_key, *parts))

    def _note(self, what: str, request: Placement) -> None:
        """For the receipt of its subject, or of its tenant."""
        for owner in filter(None, (request.partition.subject, request.partition.tenant_id)):
            self._increment((what, owner))

    def _erase_for_good(self, record: Facts) -> None:
        """A batch's line takes its file's time, so a later copy would look like a new call."""
        self._tombstones.add(("erased record", *key_of(record)))
        self._tombstones.add(("trace", None, record.trace_id))

    def _has(self, mark: str, line: Call, *details: str | int | None) -> bool:
        return bool(self._tombstones.until((f"batch {mark}", line.batch_key, *details)))

    def _mark(self, mark: str, line: Call, *details: str | int | None) -> None:
        self._tombstones.add((f"batch {mark}", line.batch_key, *details))

    def _count(self, name: "Name") -> int:
        """A counter is a tombstone for each number below it."""

        def is_free(number: int) -> bool:
            return not self._tombstones.until((*name, number))

        limit = next(2**power for power in count() if is_free(2**power - 1))
        return bisect_left(range(limit), True, key=is_free)

    def _increment(self, name: "Name") -> None:
        self._tombstones.add((*name, self._count(name)))


def _batch_line(record: Facts) -> Call | None:
    return record if isinstance(record, Call) and record.batch_key else None
