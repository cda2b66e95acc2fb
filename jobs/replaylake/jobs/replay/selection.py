"""Which calls a replay takes, and why it leaves out the others. No payload is read here."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import date, datetime
from functools import partial
from typing import Any

import pyarrow as pa
from msgspec import Struct

from replaylake.ingest.removal.target import open_targets
from replaylake.ingest.removal.under_way import ErasureWatch
from replaylake.jobs.replay.results import CallKey, IsErased
from replaylake.jobs.replay.target import Target
from replaylake.lake import sql
from replaylake.lake.lake import Lake
from replaylake.lake.plan import Snapshot, take_snapshot
from replaylake.lake.policy import POLICY_FILE
from replaylake.lake.tables.rows import from_arrow
from replaylake.lake.tables.scan import find_rows, values_of
from replaylake.lake.tenants import check_tenants
from replaylake.model import datasets
from replaylake.model.payloads.access import Access
from replaylake.model.payloads.fetch import PayloadReader
from replaylake.model.records.facts import Call
from replaylake.model.records.grade import INCOMPLETE_GAPS, MAYBE_HISTORY
from replaylake.wire.requests import CONVERSATION_APIS

_PAGE_CALLS = 500
_OWNER = ("tenant_id", "subject", "day", "window_tier")
_COLUMNS = (
    *("ts", "trace_id", "call_id", "api", "status", "replay_grade", "replay_gaps"),
    *("input_tokens", "output_tokens", "emitter", "derived", "model_requested", "model_returned"),
)
_REASON = f"""coalesce(refusal, CASE
    WHEN replay_grade = 'incomplete' THEN 'incomplete: ' || array_to_string(
        [gap FOR gap IN replay_gaps IF gap IN {sorted(INCOMPLETE_GAPS)}], ', ')
    WHEN status = 'error' THEN 'original_failed'
    WHEN api NOT IN {CONVERSATION_APIS} THEN 'not_a_conversation' END)"""


class Scope(Struct, frozen=True):
    """Which calls the user asks for."""

    where: str | None = None
    sample: int | None = None
    seed: int = 0
    dataset: str | None = None
    assume_no_history: bool = False  # the application never sends `previous_response_id`


class Chosen(Struct, gc=False):
    day: date
    tenant_id: str
    trace_id: str
    call_id: str
    # If not, its user is its trace's, and its result follows the trace as it does.
    names_its_user: bool = True
    api: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    model_requested: str | None = None
    model_returned: str | None = None
    may_lack_history: bool = False

    @property
    def key(self) -> CallKey:
        return self.tenant_id, self.trace_id, self.call_id


class Selection(Struct):
    matching: int
    left_out: dict[str, int]
    eligible: int
    calls: list[Chosen]


class Gate:
    """What may be read now and, given a target, sent there."""

    def __init__(self, lake: Lake, now: datetime, target: Target | None) -> None:
        self.access = Access(lake, now)
        self._watch = ErasureWatch(lake)
        self._mark = self._watch.mark()  # before anything is read through this gate
        self.now = now
        self.has_target = target is not None
        self._target = target
        # Not the last good policy: the edit that broke the file may be a ban.
        self._policy = lake.policy() if target else None
        if self._policy:
            check_tenants(lake.store, self._policy.tenants, POLICY_FILE)
        self._erasing = list(open_targets(lake)) if target else []

    def awaits_erasure(self, tenant: str, body: bytes) -> bool:
        """Whether it has a mention that an open request is to remove."""
        theirs = (e.mentions for e in self._erasing if e.tenant == tenant and e.mentions)
        return any(mentions.scrub(body) != body for mentions in theirs)

    def is_erased(self, call: Call, request: bytes = b"") -> IsErased:
        """Tells whether an erasure since this gate was made may cover a result of this call."""
        return partial(self._watch.forbids, self._mark, str(call.tenant_id), call.subject, request)

    def refusal(self, tenant: str, subject: str | None, day: date, tier: str) -> str | None:
        if not self.access.allows(tenant, subject, day, tier):
            return "past_window"
        if not (self._target and self._policy):
            return None
        if any(
            e.is_whole_tenant or subject in e.subjects for e in self._erasing if e.tenant == tenant
        ):
            return "erasure_requested"
        return self.forbids(tenant)

    def forbids(self, tenant: str) -> str | None:
        """Why the policy keeps this tenant's calls from the target, if it does."""
        assert self._target and self._policy  # noqa: PT018
        return self._target.refusal(self._policy.replay_for(tenant))

    def is_confined(self, call: Call) -> bool:
        """Whether the policy names the only places that it may go to."""
        assert self._policy
        return self._policy.replay_for(str(call.tenant_id)).destinations is not None


def select(lake: Lake, gate: Gate, scope: Scope) -> Selection:
    limit, reason = datasets.sampling(scope.sample, scope.seed), _REASON
    if scope.dataset is None and gate.has_target:  # they would bias a sample of the traffic
        reason = f"coalesce({reason}, CASE WHEN sample_weight = 0 THEN 'kept_for_a_dataset' END)"
    if gate.has_target and not scope.assume_no_history:
        is_unsure = f"list_contains(replay_gaps, '{MAYBE_HISTORY}')"
        reason = f"coalesce({reason}, CASE WHEN {is_unsure} THEN '{MAYBE_HISTORY}' END)"
    with sql.sandbox(lake.store, take_snapshot(lake.store, sql.queryable_tables())) as database:
        datasets.choose_with_windows(database, gate.now, scope.where, scope.dataset, _COLUMNS)
        owners = database.sql(f"SELECT DISTINCT {', '.join(_OWNER)} FROM chosen").to_arrow_table()
        refusals = pa.array([gate.refusal(*row) for row in values_of(owners, *_OWNER)], pa.string())
        database.register("owners", owners.append_column("refusal", refusals))
        same = " AND ".join(f"chosen.{name} IS NOT DISTINCT FROM owners.{name}" for name in _OWNER)
        database.execute(
            f"CREATE TEMP VIEW judged AS SELECT chosen.*, {reason} AS reason "
            f"FROM chosen JOIN owners ON {same}"
        )
        counted = database.sql("SELECT reason, count(*) FROM judged GROUP BY ALL ORDER BY ALL")
        counts = Counter(dict(counted.fetchall()))
        rows = database.sql(
            f"""SELECT c.day, tenant_id, trace_id, call_id, api, c.input_tokens, c.output_tokens,
                model_requested, model_returned,
                list_contains(replay_gaps, '{MAYBE_HISTORY}') AS may_lack_history,
                (emitter = 'native' AND NOT derived) OR runs.subject IS NULL AS names_its_user
            FROM (FROM judged WHERE reason IS NULL {limit}) c
            LEFT JOIN runs USING (tenant_id, trace_id)
            ORDER BY c.day, tenant_id, c.subject, c.ts, trace_id, call_id"""
        ).to_arrow_table()
    matching, eligible = counts.total(), counts.pop(None, 0)
    return Selection(matching, dict(counts), eligible, from_arrow(rows, Chosen))


def pages(calls: Sequence[Chosen], size: int = _PAGE_CALLS) -> Iterator[Sequence[Chosen]]:
    return (calls[start : start + size] for start in range(0, len(calls), size))


def audit_pages(calls: Sequence[Chosen]) -> Iterator[list[dict[str, Any]]]:
    for page in pages(calls, 100_000):
        yield [
            {"tenant_id": c.tenant_id, "trace_id": c.trace_id, "call_id": c.call_id} for c in page
        ]


class View:
    """The lake as it is now. A replay may outlast the files that it was planned on."""

    def __init__(self, lake: Lake, gate: Gate) -> None:
        self.store = lake.store
        self.tables: Snapshot = take_snapshot(lake.store)
        self.reader = PayloadReader(lake.store, self.tables, gate.access)
        self.gate = gate

    def calls(self, wanted: Collection[Chosen]) -> dict[CallKey, Call]:
        """Those that are still there, whole and allowed."""
        files = self.tables["calls"].on_days({call.day for call in wanted})
        found = find_rows(self.store, files, "trace_id", {call.trace_id for call in wanted})
        rows = {
            (str(row.tenant_id), row.trace_id, row.call_id): row
            for _, some in found
            for row in from_arrow(some, Call)
            if row.replay_grade != "incomplete"
            and not self.gate.refusal(
                str(row.tenant_id), row.subject, row.day, self.reader.tier_of(row)
            )
        }
        return {call.key: rows[call.key] for call in wanted if call.key in rows}
