"""A row of `runs`, as a pure function of a trace's rows."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from operator import attrgetter

from msgspec import Struct

from replaylake.model.records.facts import Call, Event, Facts
from replaylake.model.records.tiers import NOT_SAMPLED

REPLAY = "replay"  # the kind of an event that holds another model's answer to a call
LONGEST = 10_000  # records. A trace with so many is taken for a mistake of the application.
_FLAGGING_OUTCOMES = ("edited", "overridden", "escalated", "flagged")
_STATE_BY_FINISH = {
    "tool_calls": "awaiting_tool",
    "length": "truncated",
    "content_filter": "filtered",
}
_time_of = attrgetter("ts")
_LONGEST_MS = 2.0**62  # a latency may be any number, and the column has 64 bits


class RunRow(Struct, kw_only=True, gc=False):
    ts: datetime
    tenant_id: str
    subject: str | None = None
    trace_id: str
    steps: int
    failed_steps: int = 0
    events: int = 0
    duration_ms: int | None = None
    template_id: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    terminal_state: str | None = None
    decision: str | None = None
    outcome: str | None = None
    outcome_at: datetime | None = None
    documents: tuple[str, ...] = ()
    flags: tuple[str, ...]
    model: str | None = None
    retention: str | None = None
    flagged_too_late: bool = False

    @property
    def day(self) -> date:
        return self.ts.date()


def summarise_runs(rows: Sequence[Facts]) -> list[RunRow]:
    """Rows that share a trace id make one run for each tenant among them."""
    if len(rows) == 1 and isinstance(call := rows[0], Call) and (tenant := call.tenant_id):
        has_more = call.outcome or call.retrieval or any(flags_of(call))
        return [_summarise(tenant, rows) if has_more else _of_one_call(tenant, call)]
    by_tenant: dict[str, list[Facts]] = {}
    for row in rows:
        if row.tenant_id and is_step(row):
            by_tenant.setdefault(row.tenant_id, []).append(row)
    return [_summarise(*each) for each in sorted(by_tenant.items())]


def is_step(row: Facts) -> bool:
    """A replay's result is kept and erased with its run, but did not happen in it."""
    return isinstance(row, Call) or row.kind != REPLAY


def flags_of(row: Facts) -> Iterator[str]:
    if isinstance(row, Event):
        state = row.state if row.kind == "outcome" else None
    else:
        state = row.outcome.state if row.outcome else None
        if row.validation_ok is False:
            yield "validation_failed"
        if row.guardrails_fired:
            yield "guardrail_fired"
    if state and state in _FLAGGING_OUTCOMES:
        yield state


def _summarise(tenant: str, rows: Sequence[Facts]) -> RunRow:
    run = RunRow(ts=rows[0].ts, tenant_id=tenant, trace_id=rows[0].trace_id, steps=0, flags=())
    calls, timed, decisions, outcomes = [], [], [], []
    subjects, flags = set(), set[str]()
    for row in rows:
        run.ts, run.retention = min(run.ts, row.ts), run.retention or row.retention or None
        flags.update(flags_of(row))
        if row.subject is not None:
            subjects.add(row.subject)
        if isinstance(row, Call):
            calls.append(row)
            if row.outcome and row.outcome.state:
                outcomes.append((row.outcome.at or row.ts, row.outcome.state))
        elif row.kind == "outcome":
            outcomes += [(row.ts, row.state)] if row.state else []
        else:
            timed.append(row)
            decisions += [(row.ts, row.state)] if row.kind == "decision" and row.state else []
    run.subject = subjects.pop() if len(subjects) == 1 else None
    run.steps, run.events = len(calls), len(rows) - len(calls)
    run.duration_ms = _duration([*calls, *timed])
    if calls:
        _add_calls(run, sorted(calls, key=call_order) if len(calls) > 1 else calls)
    if decisions:
        run.decision = max(decisions)[1]
    if outcomes:
        run.outcome_at, run.outcome = max(outcomes)
    if flags:
        run.flags, run.flagged_too_late = tuple(sorted(flags)), run.retention == NOT_SAMPLED
    return run


def _of_one_call(tenant: str, call: Call) -> RunRow:
    """As `_summarise`, in a third of the time. Much traffic has no other runs."""
    return RunRow(
        ts=call.ts,
        tenant_id=tenant,
        subject=call.subject,
        trace_id=call.trace_id,
        steps=1,
        failed_steps=int(call.status == "error"),
        duration_ms=_duration((call,)) if call.latency_ms else 0,
        template_id=call.template_id,
        input_tokens=call.input_tokens,
        output_tokens=call.output_tokens,
        terminal_state=_terminal_state(call),
        flags=(),
        model=call.model_returned or call.model_requested,
        retention=call.retention or None,
    )


def _add_calls(run: RunRow, calls: Sequence[Call]) -> None:
    requested, documents = None, set[str]()
    for call in calls:
        run.failed_steps += call.status == "error"
        run.template_id = run.template_id or call.template_id
        run.model, requested = run.model or call.model_returned, requested or call.model_requested
        if call.retrieval:
            documents.update(c.id.partition("#")[0] for c in call.retrieval.chunks if c.id)
    run.ts, run.terminal_state = calls[0].ts, _terminal_state(calls[-1])
    run.model, run.documents = run.model or requested, tuple(sorted(documents))
    run.input_tokens = _total(calls, "input_tokens")
    run.output_tokens = _total(calls, "output_tokens")


def call_order(call: Call) -> tuple[datetime, int, int, int, str]:
    """Clocks are coarse, so ties go by step, by attempt, and then so that `c10` follows `c9`."""
    return call.ts, call.step or 0, call.retry_attempt or 0, len(call.call_id), call.call_id


def _total(calls: Sequence[Call], column: str) -> int | None:
    """A sum that left out an unknown count would pass for the whole."""
    total = None
    for call in calls:
        if (count := getattr(call, column)) is not None:
            total = (total or 0) + count
        elif call.status != "error":
            return None
    return total


def _duration(rows: Sequence[Facts]) -> int | None:
    if len(rows) < 2:
        return round(min(max(rows[0].latency_ms or 0, 0), _LONGEST_MS)) if rows else None
    start, end = min(map(_time_of, rows)), 0.0
    for row in rows:
        end = max(end, (row.ts - start).total_seconds() * 1000 + max(row.latency_ms or 0, 0))
    return round(min(end, _LONGEST_MS))


def _terminal_state(last: Call) -> str:
    if last.status != "ok":
        return "failed" if last.status == "error" else "unknown"
    return _STATE_BY_FINISH.get(last.finish_reason or "", "completed")
