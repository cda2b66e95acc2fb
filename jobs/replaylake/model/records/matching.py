"""Which records of a trace describe the same call. It depends on the set, never on its order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import product

from replaylake.model.records import grade, likeness
from replaylake.model.records.facts import INTERMEDIARIES, Call, Event, Facts
from replaylake.model.records.likeness import end, same_model

_DEEPEST = 64  # steps between a span and the call inside it; also ends a loop of parents
_SPANS = ("instrumentation", "sdk")

Group = list[Call]


class Groups:
    """Records of calls, joined one pair at a time."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._of = {id(call): group for group in groups for call in group}
        self._kinds: dict[int, dict[object, Call]] = {}

    def of(self, call: Call) -> Group:
        return self._of[id(call)]

    def all(self) -> list[Group]:
        return list({id(group): group for group in self._of.values()}.values())

    def join(self, one: Call, other: Call) -> None:
        kept, taken = self.of(one), self.of(other)
        if kept is not taken:
            self._distinct(kept).update(self._distinct(taken))
            del self._kinds[id(taken)]
            kept += taken
            self._of.update((id(call), kept) for call in taken)

    def may_join(self, one: Call, other: Call) -> bool:
        ours, theirs = (self._distinct(self.of(call)).values() for call in (one, other))
        tenants = {call.tenant_id for call in (*ours, *theirs) if call.tenant_id}
        return len(tenants) < 2 and not any(
            likeness.ids_differ(a, b) for a, b in product(ours, theirs)
        )

    def _distinct(self, group: Group) -> dict[object, Call]:
        """One of each kind of record in it, since a record may come in thousands of copies."""
        if id(group) not in self._kinds:
            self._kinds[id(group)] = {(c.tenant_id, c.response_id, c.vantage): c for c in group}
        return self._kinds[id(group)]


def in_order(record: Facts) -> tuple[datetime, str, int]:
    return record.ts, record.trace_id, record.record_checksum


def match_in_trace(calls: list[Call], events: Sequence[Event]) -> tuple[list[Group], list[Group]]:
    """Group a trace's records by their span ids. Also give the groups that only sum up others."""
    calls = sorted(calls, key=in_order)
    groups = Groups([[call] for call in calls])
    _join_same_id(groups, calls)
    spans = [call for call in calls if call.vantage in _SPANS]
    sums = list(_join_wrappers(groups, spans, events))
    sum_ids = {id(call) for wrapper in sums for call in groups.of(wrapper)}
    found = groups.all()
    return [g for g in found if id(g[0]) not in sum_ids], [g for g in found if id(g[0]) in sum_ids]


def after_a_tool_call(rows: Iterable[Call]) -> set[int]:
    """The `id` of each row that cannot show tool turns, though it follows a call of a tool.

    Every later call of that loop had the tool's result too, sent again or on the server.
    """
    first_asked: dict[tuple[str, str | None], datetime] = {}
    found = set()
    for row in sorted((r for r in rows if grade.MAYBE_TOOL_TURNS in r.replay_gaps), key=in_order):
        loop = row.trace_id, row.model_requested
        if loop in first_asked and first_asked[loop] <= row.ts:
            found.add(id(row))
        elif row.finish_reason == "tool_calls":
            first_asked.setdefault(loop, end(row))
    return found


def _join_same_id(groups: Groups, calls: list[Call]) -> None:
    """A span's copies and its logs. A gateway's attempts share an id, and may share a start."""
    firsts: dict[tuple[str, object], Call] = {}
    for call in sorted(calls, key=lambda call: call.vantage not in _SPANS):
        if call.vantage:
            # One success may be logged twice, but each failure is an attempt.
            attempt = call.ts, end(call) if call.status == "error" else None
            is_logged = call.vantage in INTERMEDIARIES
            first = firsts.setdefault((call.call_id, attempt if is_logged else None), call)
            has_a_log = call.vantage == "log" and any(c.vantage == "log" for c in groups.of(first))
            if groups.may_join(first, call) and (call.response_id or not has_a_log):
                groups.join(first, call)


def _join_wrappers(groups: Groups, spans: list[Call], events: Sequence[Event]) -> Iterator[Call]:
    """Join a span to the call inside it that it repeats. Yield those that repeat several."""
    by_id = {span.call_id: span for span in spans}
    steps = {event.event_id: event.parent_id for event in events if event.kind != "tool"}
    inside: dict[str, list[Call]] = defaultdict(list)
    for span in by_id.values():
        parent = span.parent_call_id
        for _ in range(_DEEPEST):
            if parent not in steps:
                break
            parent = steps[parent]
        if parent in by_id and parent != span.call_id:
            inside[parent].append(span)
    for parent, children in inside.items():
        wrapper = by_id[parent]
        if repeated := _repeated_by(wrapper, children):
            if groups.may_join(wrapper, repeated):
                groups.join(wrapper, repeated)
        elif len(children) > 1 and wrapper.input_tokens in (
            None,
            sum(child.input_tokens or 0 for child in children),
        ):
            yield wrapper


def _repeated_by(wrapper: Call, children: list[Call]) -> Call | None:
    """Failed attempts before the last are calls of their own."""
    for child in children:
        if wrapper.response_id and child.response_id == wrapper.response_id:
            return child
    answered = [child for child in children if child.status != "error"]
    if not answered:
        last = children[-1]
        return (
            last if wrapper.status == "error" and same_model(wrapper, last) is not False else None
        )
    child = answered[-1]
    if wrapper.input_tokens is not None and child.input_tokens is not None:
        # An emitter may leave the cached tokens out of its input count, and still have the output.
        same = wrapper.input_tokens == child.input_tokens or (
            len(answered) == 1 and wrapper.output_tokens == child.output_tokens
        )
        return child if same else None
    # Spans side by side, which one call left, are not several answers.
    is_one = len(set(map(likeness.library, answered))) == len(answered)
    return child if is_one and same_model(wrapper, child) is not False else None
