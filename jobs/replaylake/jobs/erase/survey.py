"""What the lake holds of a request's subjects, noted before anything is removed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from replaylake.ingest.overflow import pieces
from replaylake.ingest.removal.ids import ASSEMBLED
from replaylake.ingest.removal.target import Target
from replaylake.ingest.tombstones import Tombstones
from replaylake.lake import requests
from replaylake.lake.lake import Lake
from replaylake.lake.plan import Snapshot
from replaylake.lake.subjects import tokens_of
from replaylake.lake.tables import index
from replaylake.lake.tables.rows import from_arrow
from replaylake.lake.tables.scan import find_rows, read_groups, values_of
from replaylake.lake.tenants import seen_tenants
from replaylake.model.payloads.thread import RecordKey
from replaylake.model.records.evidence import Evidence, key_of
from replaylake.model.records.facts import NATIVE
from replaylake.runtime.storage import Store

_ROW = ("tenant_id", "subject", "ts", "trace_id", "record_checksum", "tier", "emitter")


class Survey(Struct):
    """For a whole tenant there are only counts: its rows are known by the tenant's name."""

    counts: dict[str, int] = field(default_factory=dict)
    found: set[str] = field(default_factory=set)  # the request's ids that have a record
    traces: set[str] = field(default_factory=set)
    records: set[RecordKey] = field(default_factory=set)
    calls: set[tuple[str, str]] = field(default_factory=set)
    other_users: set[str] = field(default_factory=set)  # whose rows some of these calls are
    merged: set[RecordKey] = field(default_factory=set)  # those users' records of these calls
    scrubbed: set[RecordKey] = field(default_factory=set)
    readings: set[int] = field(default_factory=set)  # audit entries that handed these calls out
    to_regrade: set[RecordKey] = field(default_factory=set)  # scrubbed while rows were lost
    has_met_damage: bool = False
    has_raw_files: bool = False  # with a mention
    subjects_found: int = 0  # format 1 kept this in place of `found`

    @property
    def has_found_anything(self) -> bool:
        own = (*ASSEMBLED, "pending_records", "quarantined_records", "rows_with_labels_replaced")
        return bool(
            self.found or self.scrubbed or self.has_raw_files or any(map(self.counts.get, own))
        )

    def note_suppressed(self, target: Target, tombstones: Tombstones) -> None:
        """Records that were never stored. A `compact` since the request may have met some too."""
        tokens = {subject: subject for subject in target.subjects} | target.unbound
        ours = [(k, n) for k, n in tombstones.suppressed.items() if k[0] in (None, target.tenant)]
        traces = self.traces | {trace for (_, subject, trace), _ in ours if subject in tokens}
        theirs = (
            count
            for (_, subject, trace), count in ours
            if target.is_whole_tenant or subject in tokens or (not subject and trace in traces)
        )
        self.count("pending_records", sum(theirs))
        for token, subject in tokens.items():
            if (
                met := tombstones.until(("suppressed", token))
            ) and met >= target.request.requested_at:
                self.found.add(target.people[subject])

    def count(self, name: str, amount: int) -> None:
        self.counts[name] = self.counts.get(name, 0) + amount

    def include(self, later: "Survey") -> None:
        """A later look misses what has been removed, and finds what arrived under a hold."""
        for name, count in later.counts.items():
            self.counts[name] = max(count, self.counts.get(name, 0))
        self.found |= later.found
        self.traces |= later.traces
        self.records |= later.records
        self.calls |= later.calls
        self.merged |= later.merged
        self.other_users = later.other_users


Surveys = dict[Target, Survey]
_Link = tuple[str, str | int]  # a row's trace, and its response id or a checksum
_Read = dict[str, Iterable[pa.Table]]  # by table
_COLUMNS = {
    "calls": [*_ROW, "call_id", "response_id"],
    "events": [*_ROW, "call_id", "event_id"],
    "evidence": None,
    "runs": ["tenant_id", "trace_id", "ts"],
}


def load_surveys(lake: Lake, targets: Sequence[Target]) -> Surveys:
    """For the targets of one request, as an earlier run has left them."""
    request = targets[0].request
    saved = requests.unseal(lake, request.id, "surveys", dict[str, Survey])
    if saved is None:  # format 1 kept a single one
        saved = {request.tenant_id: requests.unseal(lake, request.id, "survey", Survey) or Survey()}
    if targets[0].one_of_all:  # a tenant may have had no other user, and be gone from the tables
        gone = saved.keys() - {target.tenant for target in targets}
        targets = [*targets, *(replace(targets[0], one_of_all=tenant) for tenant in sorted(gone))]
    return {target: saved.get(target.tenant) or Survey() for target in targets}


def save_surveys(lake: Lake, surveys: Surveys) -> None:
    by_request: dict[str, dict[str, Survey]] = defaultdict(dict)
    for target, survey in surveys.items():
        by_request[target.request.id][target.tenant] = survey
    for name, by_tenant in by_request.items():
        requests.seal(lake, name, "surveys", by_tenant)


def take_surveys(store: Store, tables: Snapshot, targets: Sequence[Target]) -> Surveys:
    """Reads the tables once for all the people, and once for each whole tenant."""
    surveys = {target: Survey() for target in targets}
    merged: dict[Target, set[_Link]] = defaultdict(set)
    joined_in: dict[Target, set[str]] = defaultdict(set)  # tenants
    of_subject: dict[str, list[Target]] = defaultdict(list)
    for target in targets:
        for subject in target.subjects:
            of_subject[subject].append(target)
    for subject, evidence in _named_second(store, tables, targets):
        for target in of_subject[subject]:
            survey = surveys[target]
            survey.found.add(target.people[subject])
            survey.other_users.update({evidence.subject or subject} - target.subjects)
            joined_in[target].add(evidence.tenant_id)
            survey.traces.update((evidence.trace_id, evidence.run))
            merged[target].add((evidence.run, evidence.response_id or evidence.record_checksum))
    for rows in rows_with(store, tables, "subject", of_subject, ["trace_id", "subject"]):
        for trace, subject in set(values_of(rows, "trace_id", "subject")):
            for target in of_subject[subject]:
                surveys[target].traces.add(trace)
                surveys[target].found.add(target.people[subject])
    _add_other_pieces(store, tables, surveys)

    traces = {trace for survey in surveys.values() for trace in survey.traces}
    days = {day for _, day in index.find(store, tables, map(index.trace_key, traces))}
    in_traces = {
        name: [r for _, r in find_rows(store, tables[name].on_days(days), "trace_id", traces, cols)]
        for name, cols in _COLUMNS.items()
    }
    for target, survey in surveys.items():
        if target.is_whole_tenant:
            _count(target, survey, set(), _of_tenant(store, tables, target.tenant))
        elif survey.traces:
            theirs = pc.field("trace_id").isin(survey.traces)
            theirs &= pc.field("tenant_id").isin({target.tenant, *joined_in[target]})
            read: _Read = {
                n: [rows.filter(theirs) for rows in all_] for n, all_ in in_traces.items()
            }
            _count(target, survey, merged[target], read)
        survey.counts = {name: survey.counts.get(name, 0) for name in ASSEMBLED}
    return surveys


def rows_with(
    store: Store,
    tables: Snapshot,
    column: str,
    values: Collection[str],
    columns: list[str],
    names: Sequence[str] = ("calls", "events", "evidence"),
) -> Iterator[pa.Table]:
    """Days come in order."""
    files = sorted((f for name in names for f in tables[name].files), key=lambda f: (f.day, f.key))
    return (rows for _, rows in find_rows(store, files, column, values, columns))


def other_tenants_with(
    store: Store, tables: Snapshot, targets: Sequence[Target]
) -> dict[Target, set[str]]:
    """Where the same ids are users too, as when a call was logged with no tenant."""
    asking = [t for t in targets if t.ids and not t.one_of_all]
    tenants = seen_tenants(store, tables) if asking else set()
    of_token: dict[str, list[Target]] = defaultdict(list)
    for target in asking:
        for user in target.ids:
            for token in tokens_of(target.key, tenants - {target.tenant}, user):
                of_token[token].append(target)
    found: dict[Target, set[str]] = {target: set() for target in targets}
    for rows in rows_with(store, tables, "subject", of_token, ["subject", "tenant_id"]):
        for subject, tenant in set(values_of(rows, "subject", "tenant_id")):
            for target in of_token[subject]:
                found[target].add(tenant)
    return found


def _add_other_pieces(store: Store, tables: Snapshot, surveys: Surveys) -> None:
    """A record that names nobody may be theirs, in whichever piece of a full trace it lies."""
    wholes = pieces.wholes_of(store, tables, {t for s in surveys.values() for t in s.traces})
    nameless: dict[tuple[str, str], set[str]] = defaultdict(set)
    columns = ("tenant_id", "trace_id", "subject")
    for whole, table in product(set(wholes.values()), ("calls", "events", "evidence")):
        for rows in pieces.rows_of_whole(store, tables, whole, table, columns):
            for tenant, piece in values_of(rows.filter(rows["subject"].is_null()), *columns[:2]):
                nameless[tenant, whole].add(piece)
    for target, survey in surveys.items():
        for whole in {wholes[trace] for trace in survey.traces & wholes.keys()}:
            survey.traces |= nameless[target.tenant, whole]


def _count(target: Target, survey: Survey, merged: set[_Link], read: _Read) -> None:
    def is_erased(subject: str | None, link: _Link, ts: datetime, record: RecordKey) -> bool:
        is_theirs = target.is_whole_tenant or subject is None or subject in target.subjects
        if is_covered := (is_theirs or link in merged) and target.covers(ts, record):
            survey.records.update(() if target.is_whole_tenant else [record])
            survey.merged.update(() if is_theirs else [record])
        return is_covered

    users: dict[tuple[str, str], str | None] = {}  # of native calls
    for table in ("calls", "events"):
        for rows in read[table]:
            for _, subject, ts, trace, checksum, tier, emitter, call, link in values_of(
                rows, *rows.column_names
            ):
                if emitter == NATIVE and not target.is_whole_tenant:
                    # Format 1 did not give an event the user of its call. Assembly now will.
                    if table == "calls":
                        users[trace, call] = subject
                    subject = subject or users.get((trace, call))
                if is_erased(subject, (trace, link), ts, (trace, checksum)):
                    survey.count(table, 1)
                    survey.count({"hot": "payloads", "archive": "archive"}.get(tier, ""), 1)
                    if table == "calls" and not target.is_whole_tenant:
                        survey.calls.add((trace, call))
    for evidence in (each for rows in read["evidence"] for each in from_arrow(rows, Evidence)):
        link = evidence.run, evidence.response_id or evidence.record_checksum
        record = evidence.placement().record
        if is_erased(evidence.subject, link, record.ts, key_of(evidence)):
            survey.count("evidence", 1)
            own = record.subject
            own = target.key.bind(target.tenant, own) if own and not record.tenant_id else own
            if own and own not in target.subjects and not target.is_whole_tenant:
                survey.merged.add(key_of(evidence))
                survey.other_users.add(own)
    for rows in read["runs"]:
        survey.count("runs", sum(t <= target.request.requested_at for t in rows["ts"].to_pylist()))


def _of_tenant(store: Store, tables: Snapshot, tenant: str) -> _Read:
    def read(name: str) -> Iterator[pa.Table]:
        found = find_rows(store, tables[name].files, "tenant_id", [tenant], _COLUMNS[name])
        return (rows for _, rows in found)

    return {name: read(name) for name in _COLUMNS}


def _named_second(
    store: Store, tables: Snapshot, targets: Sequence[Target]
) -> Iterator[tuple[str, Evidence]]:
    """Records that name a subject, though another record of the same call gave the row its user."""
    subjects = {subject for target in targets for subject in target.subjects}
    bound = {(t.tenant, token): subject for t in targets for token, subject in t.unbound.items()}
    tokens = pa.array({*subjects, *(token for _, token in bound)}, pa.string())
    # In every tenant, because a gateway's record goes to that of the span which it joins.
    files = tables["evidence"].files if subjects else ()
    for rows in (rows for file in files for rows in read_groups(store, file)):
        own = pc.struct_field(pc.extract_regex(rows["facts"], r'"subject":"(?P<own>\w+)"'), "own")
        for evidence in from_arrow(rows.filter(pc.is_in(own, tokens)), Evidence):
            named = evidence.placement().record.subject or ""
            subject = named if named in subjects else bound.get((evidence.tenant_id, named))
            if subject and subject != evidence.subject:
                yield subject, evidence
