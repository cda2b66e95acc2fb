"""Removing the people's records, and their rows in every other table."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from replaylake.ingest.batch import Batch
from replaylake.ingest.ingestion import Ingestion
from replaylake.ingest.overflow import pieces
from replaylake.ingest.removal.ids import dependent_tables, files_with
from replaylake.ingest.removal.tainted import expect_sweep
from replaylake.ingest.removal.target import Target
from replaylake.jobs.erase.survey import Surveys, rows_with
from replaylake.lake.plan import Change
from replaylake.lake.tables.contract import contracts
from replaylake.lake.tables.rewrite import without
from replaylake.lake.writer import Writer
from replaylake.model.costs import residue

_TRACES_AT_ONCE = 20_000


def remove_records(ingestion: Ingestion, surveys: Surveys, but: Collection[str]) -> None:
    """The tombstones say what is erased. Assembling a trace again applies them.

    `but` are traces that have lost rows, and cannot be assembled.
    """
    writer, naming = ingestion.writer, defaultdict[str, list[str]](list)
    for target, survey in surveys.items():
        for record in survey.merged:  # assembling it again may part it from theirs
            ingestion.tombstones.add(("merged record", *record), target.request.requested_at)
        naming[target.tenant] += [*target.long_ids, *target.secrets.mentions]
    leaving = [target for target in surveys if target.is_whole_tenant]
    tenants = {target.tenant for target in leaving}
    of_tenants = rows_with(writer.store, dict(writer.tables), "tenant_id", tenants, ["trace_id"])
    traces = chain(
        sorted({trace for survey in surveys.values() for trace in survey.traces}),
        (trace for rows in of_tenants for trace in pc.unique(rows["trace_id"]).to_pylist()),
    )
    for chunk in in_chunks(trace for trace in traces if trace not in but):
        Batch(ingestion, traces=chunk).erase({*chain(*naming.values())})
    for piece in sorted(_spread_over_pieces(ingestion, surveys).difference(but)):
        Batch(ingestion, traces=[piece]).erase({*chain(*naming.values())})

    change = Change()
    for tenant, texts in naming.items():
        residue.withhold_tags(writer, change, tenant, texts)
    _drop_owned_rows(writer, change, list(surveys))
    expect_sweep(writer)
    writer.commit(change, removing=True)
    for tenant in sorted(tenants):
        forget_tenant(writer, tenant)


def forget_tenant(writer: Writer, tenant: str) -> None:
    """Figures about the tenant go too, unless it has since sent more. Its spend stays, unnamed."""
    change = Change()
    residue.forget_tenant(writer, change, tenant)
    if not any(rows_with(writer.store, writer.tables, "tenant_id", [tenant], ["tenant_id"])):
        anonymous = (c for c in contracts().values() if c.handling.erasure == "anonymous")
        names = (c.name for c in (*anonymous, *dependent_tables()))
        drop_tenant(writer, change, tenant, (name for name in names if name not in change.swaps))
    expect_sweep(writer)
    writer.commit(change, removing=True)


def drop_tenant(
    writer: Writer, change: Change, tenant: str, tables: Iterable[str], day: date | None = None
) -> None:
    for name in tables:
        if "tenant_id" in contracts()[name].schema.names:
            table = writer.tables[name]
            files = table.on_days([day]) if day else files_with(writer, name, "tenant_id", [tenant])
            change.swap(name, writer.edit_on_workers(name, files, partial(_without_tenant, tenant)))


def in_chunks(traces: Iterable[str]) -> Iterator[set[str]]:
    return pieces.in_chunks(traces, _TRACES_AT_ONCE)


def _spread_over_pieces(ingestion: Ingestion, surveys: Surveys) -> set[str]:
    """One piece's tombstone holds for all of a full trace. Gives the pieces that get it now."""
    writer, tombstones, reached = ingestion.writer, ingestion.tombstones, set()
    traces = {trace for survey in surveys.values() for trace in survey.traces}
    wholes = pieces.wholes_of(writer.store, writer.tables, traces)
    families: dict[tuple[str, str], set[str]] = defaultdict(set)
    for target, survey in surveys.items():
        for piece in survey.traces & wholes.keys():
            families[target.tenant, wholes[piece]].update((piece, wholes[piece]))
    for (tenant, _), family in families.items():
        if until := tombstones.until(*(("trace", tenant, piece) for piece in family)):
            for piece in (p for p in family if tombstones.until(("trace", tenant, p)) != until):
                tombstones.add(("trace", tenant, piece), until)
                reached.add(piece)
    return reached


def _drop_owned_rows(writer: Writer, change: Change, targets: Sequence[Target]) -> None:
    """Rows that name the person, though no record of theirs is in the same run."""
    subjects = {subject for target in targets for subject in target.subjects}
    tenants = {target.tenant for target in targets if target.is_whole_tenant}
    for contract in dependent_tables():
        name, columns = contract.name, contract.schema.names
        files = files_with(writer, name, "tenant_id", tenants)
        files += files_with(writer, name, "subject", subjects) if "subject" in columns else []
        edit = partial(_without_owned, targets)
        change.swap(name, writer.edit_on_workers(name, list(dict.fromkeys(files)), edit))


def _without_owned(targets: Sequence[Target], rows: pa.Table) -> pa.Table:
    names = rows.column_names
    for target in targets:
        if target.is_whole_tenant:
            theirs = pc.equal(rows["tenant_id"], target.tenant)
        elif "subject" in names:
            theirs = pc.is_in(rows["subject"], pa.array(target.subjects, pa.string()))
        else:
            continue
        until = target.request.requested_at
        if dated := next((name for name in ("ts", "day") if name in names), None):
            is_earlier = pc.less_equal(rows[dated], until if dated == "ts" else until.date())
            theirs = pc.and_(theirs, pc.fill_null(is_earlier, True))
        rows = without(rows, theirs)
    return rows


def _without_tenant(tenant: str, rows: pa.Table) -> pa.Table:
    return without(rows, pc.equal(rows["tenant_id"], tenant))
