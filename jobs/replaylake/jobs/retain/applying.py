"""Carrying out one day's plan, as one change."""

from collections.abc import Collection, Mapping
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from replaylake.ingest.overflow.pieces import wholes_of
from replaylake.ingest.removal import removed_events
from replaylake.ingest.removal.ids import without_examples
from replaylake.jobs.retain import sampling
from replaylake.jobs.retain.payloads import MovePayloads, move_payloads
from replaylake.jobs.retain.planning import DayPlan, RunKey
from replaylake.lake.key import Key
from replaylake.lake.plan import Change
from replaylake.lake.tables import index
from replaylake.lake.tables.rewrite import edit_rows, with_columns, without
from replaylake.lake.tables.rows import from_arrow, to_arrow
from replaylake.lake.tables.scan import read_groups, values_of
from replaylake.lake.windows import Windows
from replaylake.lake.writer import Writer
from replaylake.model.costs.residue import retire_calls
from replaylake.model.payloads.table import THREAD_TABLES
from replaylake.model.records.facts import Event
from replaylake.model.records.tiers import RetentionState


def apply_day(writer: Writer, key: Key, windows: Windows, plan: DayPlan) -> None:
    tables, day, change = writer.tables, plan.day, Change()
    moved = writer.workers.start(move_payloads, _moves(writer, plan))
    if plan.deleted:
        _delete_runs(writer, change, key, windows, plan)
    for table in ("calls", "events"):
        files = tables[table].on_days([day])
        change.swap(table, edit_rows(writer.files, table, files, partial(_apply_tiers, plan)))
    for run_day in {day, *plan.judged}:
        gone = plan.deleted if run_day == day else set()
        edit = partial(_record_verdicts, plan.judged.get(run_day, {}), gone)
        change.swap(
            "runs", edit_rows(writer.files, "runs", tables["runs"].on_days([run_day]), edit)
        )
    change.add(
        sampling.TABLE, writer.files.write(sampling.TABLE, to_arrow(sampling.TABLE, plan.rates))
    )
    for hot, archive in moved():
        change.swap("payloads", hot)
        change.swap("archive", archive)
    writer.commit(change, removing=True)


def _moves(writer: Writer, plan: DayPlan) -> list[MovePayloads]:
    tables, day = writer.tables, plan.day
    tiers = {run: retention_state.tier for run, retention_state in plan.retention_states.items()}
    files = [file for table in THREAD_TABLES for file in tables[table].on_days([day])]
    return [
        MovePayloads(
            writer.files,
            day,
            [file for file in share if file.table == "payloads"],
            [file for file in share if file.table == "archive"],
            tables["evidence"].on_days([day]),
            tables["blobs"].files,
            tiers,
        )
        for share in writer.workers.shares(files, smallest=1)
    ]


def _apply_tiers(plan: DayPlan, rows: pa.Table) -> pa.Table:
    rows = _without_runs(plan.deleted, "trace_id", rows)
    columns = ("tenant_id", "trace_id", "tier", "retention", "sample_weight")
    retention_states = [
        RetentionState(*state) if state[0] == "expired" else plan.retention_states[tenant, trace]
        for tenant, trace, *state in values_of(rows, *columns)
    ]
    return with_columns(
        rows,
        tier=[retention_state.tier for retention_state in retention_states],
        retention=[retention_state.reason for retention_state in retention_states],
        sample_weight=[retention_state.weight for retention_state in retention_states],
    )


def _record_verdicts(reasons: Mapping[RunKey, str], gone: set[RunKey], rows: pa.Table) -> pa.Table:
    rows = _without_runs(gone, "trace_id", rows)
    runs = values_of(rows, "tenant_id", "trace_id", "retention")
    return with_columns(rows, retention=[old or reasons.get((t, run)) for t, run, old in runs])


def _without_runs(runs: Collection[RunKey], column: str, rows: pa.Table) -> pa.Table:
    return without(rows, _among(runs, column, rows)) if runs else rows


def _among(runs: Collection[RunKey], column: str, rows: pa.Table) -> pa.Array:
    return pa.array([run in runs for run in values_of(rows, "tenant_id", column)], pa.bool_())


def _delete_runs(writer: Writer, change: Change, key: Key, windows: Windows, plan: DayPlan) -> None:
    """All that goes with the rows of `calls`, `events` and `runs`."""
    store, tables, day = writer.store, writer.tables, plan.day

    def leaving(table: str) -> list[pa.Table]:
        groups = (
            rows for file in tables[table].on_days([day]) for rows in read_groups(store, file)
        )
        return [rows.filter(_among(plan.deleted, "trace_id", rows)) for rows in groups]

    if calls := leaving("calls"):
        retire_calls(writer, change, pa.concat_tables(calls), marking_key=key)
    edit, files = partial(_without_runs, plan.deleted, "run"), tables["evidence"].on_days([day])
    change.swap("evidence", edit_rows(writer.files, "evidence", files, edit))
    # A hold on one subject keeps the tenant's results, which must not name the runs that go.
    edit = partial(without_examples, plan.deleted)
    files = tables["quality"].on_days([day])
    change.swap("quality", edit_rows(writer.files, "quality", files, edit))

    traces = {index.trace_key(trace) for _, trace in plan.deleted}
    go_on = {trace for trace, other in index.find(store, tables, traces) if other != day}
    go_on.update(map(index.trace_key, wholes_of(store, tables, {t for _, t in plan.deleted})))
    events = (event for rows in leaving("events") for event in from_arrow(rows, Event))
    parents = (event for event in events if index.trace_key(event.trace_id) in go_on)
    change.add(
        removed_events.TABLE, removed_events.write(writer.files, key, windows.today, parents)
    )
    if not plan.retention_states:
        drop = partial(_without_day, day)
        change.swap(
            index.TABLE, edit_rows(writer.files, index.TABLE, tables[index.TABLE].files, drop)
        )


def _without_day(day: date, rows: pa.Table) -> pa.Table:
    return without(rows, pc.equal(rows["day"], day))
