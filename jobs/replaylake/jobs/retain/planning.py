"""What becomes of each run's rows on one day. Nothing here writes.

A run is judged once, as a whole, and its rows on any later day follow that verdict. Rows go when
their own day is past, except that a run which goes on after midnight waits for that next day.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from enum import IntEnum
from functools import cached_property

from replaylake.ingest.overflow import pieces
from replaylake.jobs.retain.report import RunCounts
from replaylake.jobs.retain.sampling import Rates, SampleRate, is_sampled
from replaylake.lake.holds import Holds
from replaylake.lake.key import Key
from replaylake.lake.plan import Snapshot
from replaylake.lake.tables import index
from replaylake.lake.tables.rows import from_arrow
from replaylake.lake.tables.scan import find_rows, read_groups, read_values, values_of
from replaylake.lake.windows import Windows
from replaylake.model import datasets
from replaylake.model.records.evidence import Evidence
from replaylake.model.records.runs import RunRow
from replaylake.model.records.tiers import FLAGGED, HOT, NOT_SAMPLED, SAMPLED, RetentionState
from replaylake.runtime.storage import Store

# A tenant and a trace.
RunKey = tuple[str, str]
DAY_TABLES = ("calls", "events", "evidence", "runs", "payloads", "archive", datasets.TABLE)
_RUN_COLUMNS = (
    "ts",
    "tenant_id",
    "trace_id",
    "steps",
    "flags",
    "template_id",
    "model",
    "retention",
)
_ONE_DAY = timedelta(days=1)


class _Past(IntEnum):
    """The last window that a run has passed."""

    NONE = 0
    FULL = 1
    ARCHIVE = 2
    SKELETON = 3


_PAST_OF_TIER = {"hot": _Past.NONE, "archive": _Past.FULL, "expired": _Past.ARCHIVE}


@dataclass(frozen=True)
class Situation:
    store: Store
    tables: Snapshot
    key: Key
    windows: Windows
    holds: Holds
    confirmed: bool  # the user said yes


@dataclass
class DayPlan:
    day: date
    retention_states: dict[RunKey, RetentionState] = field(default_factory=dict)  # of what stays
    deleted: set[RunKey] = field(default_factory=set)
    judged: dict[date, dict[RunKey, str]] = field(default_factory=lambda: defaultdict(dict))
    rates: list[SampleRate] = field(default_factory=list)
    counts: dict[str, RunCounts] = field(default_factory=lambda: defaultdict(RunCounts))
    next_look: date = date.max  # unless the day's files, the policy or the holds change


@dataclass
class _RunOnDay:
    retention_state: RetentionState = HOT
    calls: int = 0  # with a payload
    rows: int = 0
    held: bool = False


class DayPlanner:
    def __init__(self, situation: Situation, day: date) -> None:
        self._at = situation
        self._day = day
        self._rates = Rates(situation.store, situation.tables, situation.windows)
        self._plan = DayPlan(day, rates=self._rates.new)

    def plan(self) -> DayPlan:
        runs = self._read_runs()
        past = {key: self._past(key, run) for key, run in runs.items()}
        leaving_hot = (_Past.FULL, _Past.ARCHIVE)
        verdicts = self._judge(
            [
                key
                for key, run in runs.items()
                if past[key] in leaving_hot and run.retention_state == HOT
            ]
        )
        in_tier = Counter[str]()
        for run in runs.values():
            in_tier[run.retention_state.tier] += run.rows
        bytes_of_row = {
            tier: sum(file.size for file in self._at.tables[table].on_days([self._day]))
            / max(in_tier[tier], 1)
            for tier, table in (("hot", "payloads"), ("archive", "archive"))
        }
        for key, run in runs.items():
            after = verdicts.get(key, run.retention_state)
            if past[key] == _Past.FULL and after.reason == NOT_SAMPLED:
                after = self._unsampled(key, run)
            if past[key] >= _Past.ARCHIVE:
                after = RetentionState("expired", after.reason, 0.0)
            if past[key] == _Past.SKELETON:
                self._plan.deleted.add(key)
            else:
                self._plan.retention_states[key] = after
            if run.rows and (after != run.retention_state or past[key] == _Past.SKELETON):
                self._count(
                    key, run, after, round(run.rows * bytes_of_row.get(run.retention_state.tier, 0))
                )
        return self._plan

    def _unsampled(self, key: RunKey, run: _RunOnDay) -> RetentionState:
        """A dataset keeps its payloads, but with no weight, so that the sample is not biased."""
        was = run.retention_state
        if was.tier != "expired" and key in self._pinned_until:
            self._look_again(self._pinned_until[key].date())
            return RetentionState("archive", NOT_SAMPLED, 0.0)
        if was.tier == "archive" and run.held:
            self._plan.counts[key[0]].held += bool(run.rows)
            return was
        return RetentionState("expired", NOT_SAMPLED, 0.0)

    def _read_runs(self) -> dict[RunKey, _RunOnDay]:
        at, runs = self._at, defaultdict[RunKey, _RunOnDay](_RunOnDay)
        columns = ("tenant_id", "trace_id", "subject", "tier", "retention", "sample_weight")
        for table in ("calls", "events"):
            files = at.tables[table].on_days([self._day])
            for tenant, trace, subject, *retention_state in read_values(at.store, files, *columns):
                run = runs[tenant, trace]
                state = RetentionState(*retention_state)
                if not run.rows or state.tier != "expired":  # a late row of an expired run counts
                    run.retention_state = state
                run.rows += 1
                run.calls += table == "calls" and state.tier != "expired"
                run.held |= at.holds.cover(tenant, subject)
        files = at.tables["evidence"].on_days([self._day])
        for tenant, trace, subject in read_values(at.store, files, "tenant_id", "run", "subject"):
            runs[tenant, trace].held |= at.holds.cover(tenant, subject)
        for file in files if at.holds.all else ():
            for rows in read_groups(at.store, file):
                for evidence in from_arrow(rows, Evidence):
                    runs[evidence.tenant_id, evidence.run].held |= self._names_held_user(evidence)
        return runs

    def _names_held_user(self, evidence: Evidence) -> bool:
        """A gateway may know the person by another id than the one that their row has."""
        record, tenant = evidence.placement().record, evidence.tenant_id
        subject = record.subject
        if subject and record.tenant_id is None:
            subject = self._at.key.bind(tenant, subject)
        return self._at.holds.cover(tenant, subject)

    def _past(self, key: RunKey, run: _RunOnDay) -> _Past:
        """A run that is held, or that waits for confirmation, counts as past no window."""
        tenant = key[0]
        cutoffs = self._at.windows.cutoffs(tenant)
        ends = (cutoffs.full, cutoffs.archive, cutoffs.skeleton)
        last_day = self._day + _ONE_DAY if self._day in ends and key in self._go_on else self._day
        passed = _Past(sum(last_day <= end for end in ends))
        if passed < _Past.SKELETON:
            self._look_again(self._at.windows.today + (last_day - ends[passed]))
        if passed <= _PAST_OF_TIER[run.retention_state.tier]:
            return passed
        if run.held:
            self._plan.counts[tenant].held += bool(run.rows)
            return _Past.NONE
        if not self._at.confirmed and key in self._arrivals:
            until = self._at.windows.end_of_wait(tenant, self._arrivals[key])
            if self._at.windows.now < until:
                self._plan.counts[tenant].arrived_late += 1
                self._look_again(until.date())
                return _Past.NONE
        return passed

    def _judge(self, keys: Collection[RunKey]) -> dict[RunKey, RetentionState]:
        at, traces = self._at, {trace for _, trace in keys}
        days = {day for _, day in index.find(at.store, at.tables, map(index.trace_key, traces))}
        found = find_rows(
            at.store, at.tables["runs"].on_days(days), "trace_id", traces, _RUN_COLUMNS
        )
        runs = {(r.tenant_id, r.trace_id): r for _, rows in found for r in from_arrow(rows, RunRow)}
        flagged = {key for key, run in runs.items() if run.flags} | self._flagged_as_pieces(keys)
        verdicts = {}
        for key in keys:
            run = runs.get(key)
            if run is None:  # evidence that never became a row
                verdicts[key] = RetentionState("expired", NOT_SAMPLED, 0.0)
                continue
            p = self._rates.p(run.day, (run.tenant_id, run.template_id, run.model))
            reason = run.retention or (FLAGGED if key in flagged else None)
            reason = reason or (SAMPLED if is_sampled(at.key, *key, p) else NOT_SAMPLED)
            weight = {FLAGGED: 1.0, SAMPLED: 1 / (p or 1), NOT_SAMPLED: 0.0}[reason]
            verdicts[key] = RetentionState("archive" if weight else "expired", reason, weight)
            self._plan.judged[run.day][key] = reason
        return verdicts

    def _flagged_as_pieces(self, keys: Collection[RunKey]) -> set[RunKey]:
        """An outcome is about all of a full trace, whichever piece holds it."""
        at, columns = self._at, ("tenant_id", "trace_id", "flags")
        wholes = pieces.wholes_of(at.store, at.tables, {trace for _, trace in keys})
        flagged = {
            (tenant, whole)
            for whole in set(wholes.values())
            for rows in pieces.rows_of_whole(at.store, at.tables, whole, "runs", columns)
            for tenant, flags in values_of(rows, "tenant_id", "flags")
            if flags
        }
        return {(tenant, trace) for tenant, trace in keys if (tenant, wholes.get(trace)) in flagged}

    def _count(self, key: RunKey, run: _RunOnDay, after: RetentionState, size: int) -> None:
        counts, before = self._plan.counts[key[0]], run.retention_state.tier
        if key in self._plan.deleted:
            counts.deleted += 1
        elif after.tier == "archive":
            counts.archived_flagged += after.reason == FLAGGED
            counts.archived_sampled += after.reason == SAMPLED
            return
        else:
            counts.expired += before == "hot"
            counts.archive_expired += before == "archive"
        counts.calls_losing_payload += run.calls
        counts.payload_bytes += size

    def _look_again(self, day: date) -> None:
        self._plan.next_look = min(self._plan.next_look, day)

    @cached_property
    def _go_on(self) -> set[RunKey]:
        """Runs with a step on the next day. An outcome is no step: it may come at any time."""
        at, days = self._at, [self._day + _ONE_DAY]
        calls = read_values(at.store, at.tables["calls"].on_days(days), "tenant_id", "trace_id")
        events = read_values(
            at.store, at.tables["events"].on_days(days), "tenant_id", "trace_id", "kind"
        )
        return {*calls, *((tenant, trace) for tenant, trace, kind in events if kind != "outcome")}

    @cached_property
    def _pinned_until(self) -> dict[RunKey, datetime]:
        at = self._at
        pins = datasets.pinned_until(
            at.store, at.tables[datasets.TABLE].on_days([self._day]), at.windows.now
        )
        return {(tenant, trace): until for (tenant, trace, _), until in pins.items()}

    @cached_property
    def _arrivals(self) -> dict[RunKey, datetime]:
        files = self._at.tables["late_payloads"].on_days([self._day])
        rows = read_values(self._at.store, files, "arrived", "tenant_id", "trace_id")
        return {(tenant, trace): arrived for arrived, tenant, trace in sorted(rows)}
