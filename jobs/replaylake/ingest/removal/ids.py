"""What goes with erased records: their rows in the other tables, as the contracts say."""

from collections.abc import Collection, Sequence
from datetime import date
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from replaylake.ingest.overflow.pieces import wholes_of
from replaylake.ingest.removal import removed_events
from replaylake.lake.key import Key
from replaylake.lake.plan import Change
from replaylake.lake.tables import index
from replaylake.lake.tables.contract import Contract, contracts
from replaylake.lake.tables.files import DataFile
from replaylake.lake.tables.rewrite import edit_rows, with_columns, without
from replaylake.lake.tables.rows import to_arrow
from replaylake.lake.tables.scan import find_rows, values_of
from replaylake.lake.writer import Writer
from replaylake.model.records.evidence import key_of
from replaylake.model.records.facts import Call, Event, Facts
from replaylake.model.records.lookup import find_runs

# Assembly writes these from the records themselves.
ASSEMBLED = ("calls", "events", "evidence", "runs", "payloads", "archive")
_WITH_OWN_REMOVAL = (*ASSEMBLED, index.TABLE, "costs", "blobs", "quarantine", "sources")
_IDS = ("tenant_id", "subject", "trace_id", "call_id")


def forget_ids(
    writer: Writer,
    change: Change,
    key: Key,
    today: date,
    rows: Sequence[Facts],
    emptied_traces: Collection[str],
    naming: Collection[str],
) -> None:
    """`rows` are deleted by the same change. `naming` are texts that the residue must not keep."""
    if calls := [row for row in rows if isinstance(row, Call)]:
        # Here, because it brings DuckDB and pandas, which most runs of `compact` never need.
        from replaylake.model.costs.residue import retire_calls

        retire_calls(writer, change, to_arrow("calls", calls), naming)
    forget_rows(writer, change, key, today, rows, emptied_traces)


def forget_rows(
    writer: Writer,
    change: Change,
    key: Key,
    today: date,
    rows: Sequence[Facts],
    emptied_traces: Collection[str],
) -> None:
    """As `forget_ids`, but their costs leave no residue."""
    # A chain may go on in another piece of a full trace.
    ended = set(emptied_traces) - wholes_of(writer.store, writer.tables, emptied_traces).keys()
    parents = [row for row in rows if isinstance(row, Event) and row.trace_id not in ended]
    change.add(removed_events.TABLE, removed_events.write(writer.files, key, today, parents))

    gone = _Gone(writer, rows, emptied_traces)
    traces = {row.trace_id for row in rows}.union(emptied_traces)  # a lone parent span has no row
    for contract in dependent_tables():
        files = list(writer.tables[contract.name].files)
        if "trace_id" in contract.schema.names and not _lists_of_traces(contract):
            files = files_with(writer, contract.name, "trace_id", traces)
        elif not _lists_of_traces(contract):
            continue
        edit = partial(gone.without_rows, contract)
        change.swap(contract.name, writer.edit_on_workers(contract.name, files, edit))

    keys = [index.trace_key(trace) for trace in emptied_traces]
    unindex(writer, change, keys)


def dependent_tables() -> list[Contract]:
    """The tables whose rows are about a person or a run, and go by their contract alone."""
    return [
        contract
        for contract in contracts().values()
        if contract.handling.erasure != "anonymous" and contract.name not in _WITH_OWN_REMOVAL
    ]


def files_with(writer: Writer, table: str, column: str, values: Collection[Any]) -> list[DataFile]:
    files = writer.tables[table].files
    found = writer.workers.collect(find_rows, writer.store, files, column, set(values), [column])
    return list(dict(found))


def unindex(writer: Writer, change: Change, keys: list[int]) -> None:
    files = files_with(writer, index.TABLE, "key", keys)
    change.swap(index.TABLE, edit_rows(writer.files, index.TABLE, files, partial(_unindexed, keys)))


class _Gone:
    def __init__(self, writer: Writer, rows: Sequence[Facts], emptied: Collection[str]) -> None:
        erased = set(map(key_of, rows))
        self._emptied = emptied
        self._runs = {(row.tenant_id, row.trace_id) for row in rows}
        self._subjects = {row.subject for row in rows}
        self._calls = {(r.tenant_id, r.trace_id, r.call_id) for r in rows if isinstance(r, Call)}
        shared = find_runs(writer.store, writer.tables, {r.trace_id for r in rows} - {*emptied})
        self._going_on = {run for run, its in shared.items() if set(map(key_of, its)) - erased}

    def without_rows(self, contract: Contract, rows: pa.Table) -> pa.Table:
        is_gone = partial(self._is_gone, contract)
        if "trace_id" in rows.column_names:
            ids = rows.select([name for name in rows.column_names if name in _IDS])
            rows = without(rows, list(map(is_gone, ids.to_pylist())))
        for name in _lists_of_traces(contract):
            lists = [
                items and [item for item in items if not is_gone({"tenant_id": tenant} | item)]
                for tenant, items in values_of(rows, "tenant_id", name)
            ]
            rows = with_columns(rows, **{name: lists})
        return rows

    def _is_gone(self, contract: Contract, row: dict[str, Any]) -> bool:
        run = row["tenant_id"], row["trace_id"]
        if run not in self._going_on:
            return run in self._runs or row["trace_id"] in self._emptied
        if row.get("call_id"):
            return (*run, row["call_id"]) in self._calls
        if row.get("subject"):
            return run in self._runs and row["subject"] in self._subjects
        return run in self._runs and contract.handling.holds == "payload"  # it may quote them


def _lists_of_traces(contract: Contract) -> list[str]:
    """Columns such as the `examples` of a failed check."""
    return [
        column.name
        for column in contract.columns
        if column.items and any(field.name == "trace_id" for field in column.items.properties)
    ]


def without_examples(runs: Collection[tuple[str | None, str]], rows: pa.Table) -> pa.Table:
    examples = [
        [example for example in row if (example["tenant_id"], example["trace_id"]) not in runs]
        for row in rows["examples"].to_pylist()
    ]
    return with_columns(rows, examples=examples)


def _unindexed(keys: list[int], rows: pa.Table) -> pa.Table:
    return without(rows, pc.is_in(rows["key"], pa.array(keys, pa.int64())))
