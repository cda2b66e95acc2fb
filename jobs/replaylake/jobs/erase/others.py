"""Taking the people out of other people's records: mentions, and what they wrote there."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date
from functools import partial

import pyarrow as pa
from msgspec import structs

from replaylake.ingest.batch import Batch
from replaylake.ingest.ingestion import Ingestion
from replaylake.ingest.removal import removed_events
from replaylake.ingest.removal.authors import without_author, without_authored_text
from replaylake.ingest.removal.ids import unindex
from replaylake.ingest.removal.tainted import expect_sweep, holding, taint
from replaylake.ingest.removal.target import Target
from replaylake.ingest.traces import Traces
from replaylake.jobs.erase.damage import Damage
from replaylake.jobs.erase.labels import Labelled, Relabelled, relabel_file
from replaylake.jobs.erase.records import in_chunks
from replaylake.jobs.erase.scrubbing import (
    Edits,
    Mentioned,
    Scrub,
    scrub_file,
    with_new_labels,
    without_mentions,
)
from replaylake.jobs.erase.survey import Surveys, rows_with
from replaylake.lake import sql
from replaylake.lake.plan import Change, Snapshot
from replaylake.lake.tables import index
from replaylake.lake.tables.files import DataFile
from replaylake.lake.tables.scan import values_of
from replaylake.lake.writer import Writer
from replaylake.model.payloads.table import THREAD_TABLES, find_entries
from replaylake.model.payloads.thread import RecordKey
from replaylake.model.records.agents import without_mention
from replaylake.model.records.assembly import PayloadPartition
from replaylake.model.records.chain import is_chained, removal_tokens, revised_id
from replaylake.model.records.evidence import key_of
from replaylake.model.records.facts import Event, Facts
from replaylake.model.records.people import author_of
from replaylake.runtime.storage import Store


def replace_in_payloads(
    ingestion: Ingestion,
    surveys: Surveys,
    found: Mapping[Target, Mentioned],
    in_labels: Mapping[Target, Labelled],
    held: frozenset[str],
    damage: Damage,
    save: Callable[[], None],
) -> bool:
    """Says whether it changed any. `save` keeps the surveys, as nothing will show who had one."""
    edits: Edits = defaultdict(list)
    files, mentioning = set[DataFile](), set[RecordKey]()
    for target, mentioned in found.items():
        files |= mentioned.files | _files_holding(ingestion, in_labels[target].records)
        for record in in_labels[target].records:
            edits[target.tenant, record].append(partial(with_new_labels, target.in_labels))
        for record, subject in mentioned.subjects.items():
            # The repair would take no scrubbed record from its dump.
            if subject in held or record in damage.orphans:
                continue
            if record[0] in damage.partial:
                surveys[target].to_regrade.add(record)
            edits[target.tenant, record].append(partial(without_mentions, target.mentions))
            surveys[target].scrubbed.add(record)
            mentioning.add(record)
    if not edits:
        return False
    save()
    _taint_dumps(ingestion.writer, (record for _, record in edits))
    ingestion.progress.begin("Replacing mentions", len(files))
    in_order = sorted(files, key=_key)
    for start in range(0, len(files), at_once := 2 * ingestion.workers.count):
        change, records = _scrub(ingestion, in_order[start : start + at_once], edits)
        traces = {trace for trace, _ in records} - damage.partial
        batch = Batch(ingestion, traces=traces, change=change)
        batch.revise(partial(_regraded, records & mentioning))
    return True


def regrade_postponed(ingestion: Ingestion, surveys: Surveys, damage: Damage) -> None:
    """Calls that lost a mention while their traces could not be assembled."""
    records = {record for survey in surveys.values() for record in survey.to_regrade}
    for traces in in_chunks({trace for trace, _ in records} - damage.partial):
        Batch(ingestion, traces=traces).revise(partial(_regraded, records))


def remove_authored_text(
    ingestion: Ingestion,
    surveys: Surveys,
    held: frozenset[str],
    damage: Damage,
    save: Callable[[], None],
) -> dict[Target, set[str]]:
    """Outcomes and decisions on others' runs lose their author and text. Gives held subjects."""
    writer, blocked = ingestion.writer, defaultdict[Target, set[str]](set)
    authors = {token for target in surveys for token in target.subjects}
    judged = traces_judged_by(writer.store, writer.tables, authors) - damage.traces
    for chunk in in_chunks(sorted(judged)):
        traces, authored = Traces(writer, chunk), dict[RecordKey, PayloadPartition]()
        edits: Edits = {}
        for record in (r for records in traces.records.values() for r in records.values()):
            partition = traces.partition_of(key := key_of(record))
            assert partition
            for target in surveys:
                if target.tenant != partition.tenant_id or not _wrote(target, record):
                    continue
                if partition.subject and partition.subject in held:
                    blocked[target].add(partition.subject)
                else:
                    authored[key] = partition
                    edits[target.tenant, key] = [partial(without_authored_text, record)]
                    surveys[target].scrubbed.add(key)
        save()
        _taint_dumps(writer, authored)
        change, _ = _scrub(ingestion, list(_files_holding(ingestion, authored)), edits)
        ingestion.tombstones.add_scrubbed(checksum for _, checksum in authored)
        batch = Batch(ingestion, traces={trace for trace, _ in authored}, change=change)
        batch.revise(partial(_without_author, authored.keys()))
    return blocked


def replace_in_labels(
    ingestion: Ingestion,
    surveys: Surveys,
    found: Mapping[Target, Labelled],
    held: frozenset[str],
    save: Callable[[], None],
) -> None:
    writer = ingestion.writer
    if not (files := sorted({f for labelled in found.values() for f in labelled.files}, key=_key)):
        return
    for target, labelled in found.items():
        surveys[target].scrubbed.update(labelled.records)
        surveys[target].count("rows_with_labels_replaced", labelled.rows.total())
    save()
    change, relabelled = Change(), Relabelled()
    relabel = partial(relabel_file, writer.files, writer.tables["blobs"].files, found, held)
    for file, (swap, new) in zip(files, writer.workers.each(relabel, files), strict=True):
        change.swap(file.table, swap)
        relabelled.traces |= new.traces
        relabelled.events += new.events
    _index_again(writer, change, relabelled.traces)
    _excuse_in_chains(ingestion, change, relabelled.events)
    records = (record for labelled in found.values() for record in labelled.records)
    ingestion.tombstones.add_relabelled(checksum for _, checksum in records)
    ingestion.tombstones.write(change)
    expect_sweep(writer)
    writer.commit(change, removing=True)


def traces_judged_by(store: Store, tables: Snapshot, authors: Collection[str]) -> set[str]:
    if not authors:
        return set()
    with sql.sandbox(store, {name: tables[name] for name in ("calls", "events")}) as database:
        database.register("authors", pa.table({"token": pa.array(authors, pa.string())}))
        judged = database.sql(
            """SELECT trace_id FROM events SEMI JOIN authors ON actor = token
            UNION SELECT trace_id FROM calls SEMI JOIN authors ON outcome."by" = token"""
        )
        return {trace for (trace,) in judged.fetchall()}


def _wrote(target: Target, record: Facts) -> bool:
    is_author = author_of(record) in target.subjects or author_of(record) in target.unbound
    return is_author and record.ts <= target.request.requested_at


def _files_holding(
    ingestion: Ingestion, records: Mapping[RecordKey, PayloadPartition]
) -> set[DataFile]:
    writer, days = ingestion.writer, {partition.day for partition in records.values()}
    files = [file for table in THREAD_TABLES for file in writer.tables[table].on_days(days)]
    return ingestion.workers.call(_holders, writer.store, files, records) if files else set()


def _holders(
    store: Store, files: Sequence[DataFile], records: Mapping[RecordKey, PayloadPartition]
) -> set[DataFile]:
    subjects = {partition.subject for partition in records.values()}
    return {file for file, _, _ in find_entries(store, files, records, subjects)}


def _taint_dumps(writer: Writer, records: Iterable[RecordKey]) -> None:
    """Before the records change, because afterwards nothing says which dumps held them."""
    change = Change()
    taint(writer, change, holding({trace for trace, _ in records}, ()))
    expect_sweep(writer)
    writer.commit(change)


def _scrub(
    ingestion: Ingestion, files: Sequence[DataFile], edits: Edits
) -> tuple[Change, set[RecordKey]]:
    writer, change, records = ingestion.writer, Change(), set[RecordKey]()
    tasks = [Scrub(writer.files, file, writer.tables["blobs"].files, edits) for file in files]
    results = ingestion.workers.map(scrub_file, tasks, ingestion.progress.advance)
    for file, (swap, edited) in zip(files, results, strict=True):
        change.swap(file.table, swap)
        records |= edited
    ingestion.tombstones.add_scrubbed(checksum for _, checksum in records)
    return change, records


def _regraded(records: Collection[RecordKey], record: Facts) -> Facts:
    return without_mention(record) if key_of(record) in records else record


def _without_author(authored: Collection[RecordKey], record: Facts) -> Facts:
    return without_author(record) if key_of(record) in authored else record


def _index_again(
    writer: Writer, change: Change, renamed: Collection[tuple[str, str, str, date]]
) -> None:
    entries = {(index.trace_key(new), day) for _, _, new, day in renamed}
    change.add(index.TABLE, index.write(writer.files, entries))
    runs, old = {run[:2] for run in renamed}, {trace for _, trace, _, _ in renamed}
    for rows in rows_with(
        writer.store, writer.tables, "trace_id", set(old), ["tenant_id", "trace_id"]
    ):
        # Another tenant may use the same id.
        old -= {trace for _, trace in set(values_of(rows, "tenant_id", "trace_id")) - runs}
    unindex(writer, change, list(map(index.trace_key, old)))


def _excuse_in_chains(
    ingestion: Ingestion, change: Change, events: Sequence[tuple[Event, Event]]
) -> None:
    """`verify` would take these events for altered, and a parent removed earlier for lost."""
    writer, key = ingestion.writer, ingestion.context.key
    links = [(old, new) for old, new in events if is_chained(new)]
    parents = {
        token: new
        for old, new in links
        if old.parent_id
        for token in removal_tokens(key, str(old.tenant_id), old.trace_id, old.parent_id)
    }
    orphans = map(parents.__getitem__, removed_events.find(writer.store, writer.tables, parents))
    excused = [structs.replace(new, event_id=revised_id(new)) for _, new in links]
    excused += [structs.replace(orphan, event_id=orphan.parent_id) for orphan in orphans]
    today = ingestion.windows.today
    change.add(removed_events.TABLE, removed_events.write(writer.files, key, today, excused))


def _key(file: DataFile) -> str:
    return file.key
