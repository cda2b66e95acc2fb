"""One batch: from staged records, or newly arrived bodies, to one change of the tables."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date

from msgspec import structs

from replaylake.ingest import references, staging, threads
from replaylake.ingest.admission import Admission
from replaylake.ingest.contents import note_contents
from replaylake.ingest.ingestion import Ingestion
from replaylake.ingest.late import note_late_runs
from replaylake.ingest.manifest import IngestedFile
from replaylake.ingest.overflow import pieces, routing, stubs
from replaylake.ingest.quarantine import edit_quarantine
from replaylake.ingest.reading import Input
from replaylake.ingest.ready.choosing import ReadyTraces
from replaylake.ingest.removal.authors import remove_erased_authors
from replaylake.ingest.removal.ids import forget_rows
from replaylake.ingest.removal.tainted import expect_sweep
from replaylake.ingest.staging import Segment
from replaylake.ingest.suppression import follow_erasure
from replaylake.ingest.traces import Traces
from replaylake.lake.plan import Change
from replaylake.lake.tables import index
from replaylake.lake.tables.rows import to_arrow
from replaylake.model.payloads.table import THREAD_TABLES
from replaylake.model.payloads.thread import RecordKey
from replaylake.model.records.assembly import Assembly, PayloadPartition, Placement
from replaylake.model.records.evidence import key_of
from replaylake.model.records.facts import Facts
from replaylake.model.records.tiers import RetentionState


class Batch:
    def __init__(
        self,
        ingestion: Ingestion,
        segments: Sequence[Segment] = (),
        inputs: Sequence[Input] = (),
        traces: Collection[str] = (),
        change: Change | None = None,
        are_derived: bool = False,
    ) -> None:
        """`traces` are stored ones to look at again. `change` is committed along with the batch.

        With `are_derived`, the segments hold stored records, derived again from their payloads.
        """
        self._run = ingestion
        self._inputs = inputs
        self._change = change or Change()
        self._ready = ReadyTraces(ingestion, segments, inputs)
        self._segments, staged = self._ready.segments, self._ready.others
        records = [item.facts for item in staged if isinstance(item.facts, Facts)]
        self._diverted = set() if are_derived else self._divert(records)
        trace_ids = {record.trace_id for record in records}
        self._traces = Traces(ingestion.writer, trace_ids.union(traces))
        self._admission = Admission(ingestion, self._traces, inputs)
        if are_derived:
            self._admission.renewals.from_payloads(staged)
        else:
            self._segments += remove_erased_authors(ingestion, staged, self._traces)
            self._admission.admit(staged)
            self._admission.count_ready(self._ready.fates())

    def commit(
        self, finished: Sequence[Input] = (), new_bodies: Collection[IngestedFile] = ()
    ) -> None:
        """`finished` are the dumps whose last record is in this batch."""
        self._attach_bodies(new_bodies)
        self._commit(finished)

    def revise(self, revised: Callable[[Facts], Facts]) -> None:
        for records in self._traces.records.values():
            for record in list(records.values()):
                if (after := revised(record)) != record:
                    self._traces.put(after)
        self._commit()

    def erase(self, naming: Collection[str]) -> None:
        """Remove whatever the tombstones cover from these traces."""
        self._traces.changed.update(self._traces.records)
        self._commit(naming=naming)

    def assemblies(self) -> Iterator[Assembly]:
        """These traces as they stand, each with those that share its calls."""
        return self._traces.assemblies(self._run.context.key)

    def unload(self, placements: Collection[Placement]) -> list[Facts]:
        """Remove these records with no residue, and give the stored rows that they named."""
        ingestion, traces = self._run, self._traces
        keys = {key_of(placement.record) for placement in placements}
        rows = traces.stored_rows(keys)
        for placement in placements:
            traces.remove(placement.record)
        self._admission.renewals.superseded |= keys
        emptied = {trace for trace, _ in keys if not traces.records[trace]}
        writer, key, today = ingestion.writer, ingestion.context.key, ingestion.windows.today
        forget_rows(writer, self._change, key, today, rows, emptied)
        expect_sweep(writer)
        self._commit(is_removal=True)
        return rows

    def restore(
        self,
        records: Iterable[Facts],
        partitions: Mapping[RecordKey, PayloadPartition],
        retention: Mapping[RecordKey, RetentionState],
    ) -> None:
        """Put back records that were lost, and assemble all of these traces again.

        `partitions` says where their payloads lie. A payload there that gets no record is removed.
        """
        ingestion, traces = self._run, self._traces
        taken = {(r.trace_id, r.identity) for rs in traces.records.values() for r in rs.values()}
        for record in records:
            if (identity := (record.trace_id, record.identity)) not in taken:
                taken.add(identity)
                traces.put(record)
        traces.changed.update(traces.records)
        traces.old_partitions.update(partitions)
        self._keep_inherited_owners()
        traces.retention.update(retention)
        self._admission.renewals.superseded.update(
            (trace, checksum)
            for trace, checksum in partitions
            if checksum not in traces.records[trace]
        )
        emptied = {trace for trace, left in traces.records.items() if not left}
        writer, key, today = ingestion.writer, ingestion.context.key, ingestion.windows.today
        forget_rows(writer, self._change, key, today, (), emptied)
        self._commit()

    def _divert(self, records: Sequence[Facts]) -> set[str]:
        """Stubs go first, a piece at a time. After a crash, these records are read again."""
        diversion = routing.divert(self._run.writer, self._run.tombstones, records)
        for piece, edit in sorted(diversion.edits.items()):
            Batch(self._run, traces=[piece])._edit_stubs(piece, edit)
        return diversion.traces

    def _edit_stubs(self, piece: str, edit: stubs.Edit) -> None:
        for checksum in edit.removed:
            self._traces.remove(self._traces.records[piece][checksum])
        for stub in edit.put:
            self._traces.put(stub)
        self._commit()

    def _keep_inherited_owners(self) -> None:
        """Erasure must still find a record whose user was named only by one that is lost."""
        for records in self._traces.records.values():
            if not any(record.subject for record in records.values()):
                for record in list(records.values()):
                    if (old := self._traces.partition_of(key_of(record))) and old.subject:
                        owner = {"tenant_id": old.tenant_id, "subject": old.subject}
                        self._traces.put(structs.replace(record, **owner))

    def _commit(
        self,
        finished: Sequence[Input] = (),
        naming: Collection[str] | None = None,
        is_removal: bool = False,
    ) -> None:
        ingestion, traces, change, ready = self._run, self._traces, self._change, self._ready
        traces.reassemble(ingestion.context.key, ingestion.tombstones, erasing=naming is not None)
        if traces.erased:
            self._admission.suppress(traces.erased)
        ingestion.report.rows_updated += traces.rows_updated
        ingestion.note_pairs(traces.is_paired)
        if ingestion.context.dry_run:
            ingestion.preview.note(*traces.changed_calls())
        else:
            self._take_out_displaced_payloads()
        add_rows = traces.write(change, ingestion.workers, self._admission.first_dumps(), ready)
        staged = [
            (traces.records[key[0]][key[1]], slot)
            for key, slots in self._admission.slots.items()
            for slot in slots
            if key not in traces.expired
        ]
        add_payloads = threads.start_writing(
            ingestion, self._segments, staged, traces.partitions, ready.records
        )
        self._index_named_bodies()
        pieces.mark_full(ingestion.writer, change, traces.records, self._diverted)
        note_contents(self._admission.fates, self._inputs, traces, ready, ingestion.windows)
        note_late_runs(ingestion, change, traces, self._admission)
        add_rows(change)
        add_payloads(change)
        if traces.erased and not ingestion.context.dry_run:
            self._admission.quarantine.removed |= follow_erasure(
                ingestion, change, traces, naming or ()
            )
        self._edit_quarantine(finished)
        ingested_files = to_arrow("sources", [source.ingested for source in finished])
        change.add("sources", ingestion.writer.files.write("sources", ingested_files))
        ingestion.tombstones.write(change)
        ingestion.writer.commit(change, removing=is_removal or naming is not None)
        staging.discard(ingestion.writer.store, self._segments)

    def _attach_bodies(self, new_bodies: Collection[IngestedFile]) -> None:
        ingestion = self._run
        waiting = [
            record
            for records in self._traces.records.values()
            for record in records.values()
            if record.refs and record.tier != "expired" and references.unresolved(record)
        ]
        matches = references.match_bodies(ingestion.writer, waiting, new_bodies)
        tasks = [
            (ingestion.context, share) for share in ingestion.workers.shares(matches, smallest=500)
        ]
        for segments in ingestion.workers.map(references.attach_bodies, tasks):
            for record in self._restage(segments):
                self._traces.put(record)

    def _take_out_displaced_payloads(self) -> None:
        """A payload follows its record to a new owner or day, so that erasure finds it there."""
        ingestion, traces = self._run, self._traces
        dropped = self._admission.replaced | traces.erased.keys() | traces.expired
        dropped |= self._admission.renewals.superseded
        displaced: dict[date, dict[RecordKey, PayloadPartition]] = defaultdict(dict)
        for key, partition in traces.old_partitions.items():
            # A record that is gone for another reason only gave context, and had no payload.
            if key in dropped or traces.partitions.get(key, partition) != partition:
                displaced[partition.day][key] = partition
        tables = ingestion.writer.tables
        tasks = {
            (table, day): threads.TakeOut(
                ingestion.context,
                files,
                tables["blobs"].files,
                partitions,
                {key: traces.records[key[0]][key[1]] for key in partitions.keys() - dropped},
            )
            for day, partitions in displaced.items()
            for table in THREAD_TABLES
            if (files := tables[table].on_days([day]))
        }
        results = ingestion.workers.map(threads.take_out, list(tasks.values()))
        for (table, _), (swap, segments) in zip(tasks, results, strict=True):
            self._change.swap(table, swap)
            self._restage(segments)

    def _restage(self, segments: list[Segment]) -> list[Facts]:
        self._segments += segments
        records = []
        for item in staging.read_staged(self._run.writer.store, segments):
            assert isinstance(item.facts, Facts)
            records.append(item.facts)
            if item.slot:
                slots = self._admission.slots.setdefault(key_of(item.facts), [])
                if slots:  # keeps a record's bodies in one thread
                    item.slot.opening = slots[0].opening = slots[0].opening or item.slot.opening
                slots.append(item.slot)
        return records

    def _index_named_bodies(self) -> None:
        writer, traces = self._run.writer, self._traces
        entries = {
            (index.body_key(name), traces.partitions[key_of(record)].day)
            for trace in traces.changed
            for record in traces.records[trace].values()
            if record.refs
            for name in references.named_bodies(writer.store, record)
        }
        entries -= index.find(writer.store, writer.tables, (key for key, _ in entries))
        self._change.add(index.TABLE, index.write(writer.files, entries))

    def _edit_quarantine(self, finished: Sequence[Input]) -> None:
        ingestion, edit = self._run, self._admission.quarantine
        for source in finished:
            edit.removed |= source.result.outdated
            ingestion.report.quarantine_cleared += len(source.result.outdated)
        if edit and not ingestion.context.dry_run:
            self._change.swap("quarantine", ingestion.workers.map(edit_quarantine, [edit])[0])
