"""Deciding each staged record's fate, and keeping the books."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec import structs

from replaylake.ingest import unloaded
from replaylake.ingest.batch_files import BatchFiles
from replaylake.ingest.identities import carry_over, users_of
from replaylake.ingest.ingestion import Ingestion
from replaylake.ingest.manifest import latest_ingested
from replaylake.ingest.quarantine import QuarantineEdit
from replaylake.ingest.reading import Input, quarantine_id
from replaylake.ingest.renewals import Renewals, names_someone
from replaylake.ingest.report import Fate, Problem
from replaylake.ingest.staging import FILE_FAULTS, Quarantined, Slot, Staged
from replaylake.ingest.suppression import torn_and_erased
from replaylake.ingest.traces import Traces
from replaylake.model.payloads.thread import RecordKey
from replaylake.model.records import grade
from replaylake.model.records.evidence import key_of
from replaylake.model.records.facts import CONTEXT, Call, Event, Facts


class Admission:
    def __init__(self, ingestion: Ingestion, traces: Traces, inputs: Sequence[Input]) -> None:
        self._run = ingestion
        self._traces = traces
        self._inputs = inputs
        self._holders: dict[str, dict[tuple[str | None, ...], Facts]] = {}
        self._retried: dict[int, bool] = {}  # by row id: whether it has been written back
        self._torn_and_erased: set[tuple[str, int]] = set()
        self.fates: list[tuple[Staged, Fate]] = []
        self.slots: dict[RecordKey, list[Slot]] = {}
        self.replaced: set[RecordKey] = set()
        self._unloaded = unloaded.Bars(ingestion.writer, ingestion.context.key)
        self.renewals = Renewals(ingestion, traces, self.slots)
        self.quarantine = QuarantineEdit(
            ingestion.context, ingestion.writer.tables["quarantine"].files
        )

    def admit(self, staged: Sequence[Staged]) -> None:
        carry_over(self._run, users_of(staged))
        self._torn_and_erased = torn_and_erased(self._run, staged)
        self._unloaded.load(staged, [source.ingested for source in self._inputs])
        self.renewals.find_moved(staged)
        batch_files = BatchFiles(self._run.writer, self._traces, staged)
        if any(source.result.doubtful for source in self._inputs):
            staged = sorted(staged, key=self._mark_if_doubtful)  # a sound copy goes first
        for item in staged:
            fate = self._fate(item)
            if not (item.retried or item.is_aside) and _only_names_someone(item.facts):
                self._inputs[item.input].ingested.names_owners = True
            if not item.is_aside:
                self.fates.append((item, fate))
            if item.retried:
                self._retried.setdefault(item.retried[0].id, False)
        self.renewals.mark_unfilled()
        batch_files.complete()
        tally = Counter((None if item.retried else item.input, fate) for item, fate in self.fates)
        for (number, fate), amount in tally.items():
            self._tally(number, fate, amount)
        self.quarantine.removed |= self._retried.keys()
        self._run.report.quarantine_cleared += sum(not kept for kept in self._retried.values())

    def count_ready(self, fates: Iterable[tuple[int, Fate, int]]) -> None:
        for number, fate, amount in fates:
            self._tally(number, fate, amount)
            if fate == "ignored":  # of ready records, only those that name an owner are
                self._inputs[number].ingested.names_owners = True

    def first_dumps(self) -> dict[RecordKey, int | None]:
        """The dump of each record that this batch stores."""
        dumps = [each.ingested.dump_id for each in self._inputs]
        labels = (
            {item.retried[0].file for item, _ in self.fates if item.retried} if not dumps else ()
        )
        named = {file: r.dump_id for file, r in latest_ingested(self._run.writer, labels).items()}
        return {
            (record.trace_id, record.record_checksum): (
                named.get(item.retried[0].file) if item.retried else dumps[item.input]
            )
            for item, fate in self.fates
            if fate in ("stored", "ignored") and isinstance(record := item.facts, Facts)
        }

    def _fate(self, item: Staged) -> Fate:
        record = item.facts
        if record is None:
            return "ignored"
        if self._unloaded.epochs and self._unloaded.bars(item):
            if self._unloaded.may_be_erased(record, self._run.tombstones):
                self._taint(item)
            return "suppressed"
        if isinstance(record, Quarantined):
            return self._quarantine(item, record)
        if self._run.tombstones.was_relabelled(record):
            self._taint(item)
            return "duplicate"
        if was_scrubbed := self._run.tombstones.was_scrubbed(record):
            self._taint(item)  # its dump has the text that the record has lost
        is_reread = self._run.rereading and not item.retried
        if is_reread and (fate := self.renewals.from_dump(item, record, self._inputs[item.input])):
            self._holders.pop(record.trace_id, None)
            return fate
        records = self._traces.records[record.trace_id]
        if was_scrubbed and record.record_checksum in records:
            return "duplicate"
        if (holders := self._holders.get(record.trace_id)) is None:
            holders = self._holders[record.trace_id] = {r.identity: r for r in records.values()}
        identity = record.identity
        if isinstance(record, Event) and record.kind == CONTEXT:
            if record.record_checksum not in records and names_someone(record):
                self._traces.put(record)
            return "ignored"
        # A new release or mapping may give the same record another identity.
        if held := holders.get(identity) or records.get(record.record_checksum):
            is_same = held.record_checksum == record.record_checksum
            is_better = (
                _has_gap(held, grade.DAMAGED_ARCHIVE)
                or (is_same and _has_gap(held, grade.PAYLOAD_LOST))
                or (is_same and _has_gap(held, grade.ROW_LOST))
                or (isinstance(held, Event) and held.kind == CONTEXT)  # no dialect read it then
            )
            if is_better and not _has_gap(record, grade.DAMAGED_ARCHIVE):
                del records[held.record_checksum]
                self.replaced.add(key_of(held))
            elif is_same:
                return "duplicate"
            else:
                return self._quarantine(item, self._conflict(item, record))
        holders[identity] = record
        self._traces.put(record)
        if item.slot:
            self.slots[key_of(record)] = [item.slot]
        return "stored"

    def _conflict(self, item: Staged, record: Facts) -> Quarantined:
        file = item.retried[0].file if item.retried else self._inputs[item.input].file.label
        return Quarantined(
            ts=self._run.context.now,
            id=quarantine_id(file, item.line, b"%d" % record.record_checksum),
            source=record.source or "",
            file=file,
            line=item.line,
            cause="conflict",
            detail="a record with the same ids and other content is already stored",
            tenant_id=record.tenant_id,
            subject=record.subject,
            trace_id=record.trace_id,
            call_id=record.call_id if isinstance(record, Call) else None,
            dated=record.ts,
            checksum=record.record_checksum,
        )

    def _quarantine(self, item: Staged, row: Quarantined) -> Fate:
        place = item.slot and (item.slot.segment, item.slot.entry)
        if self._run.tombstones.suppresses(row) or place in self._torn_and_erased:
            self._taint(item)
            self._run.tombstones.note_suppressed(row, self._run.context.now)
            return "suppressed"
        if item.retried:
            old, raw = item.retried
            # Its arrival stays as it was, or retrying would put off its expiry.
            row = structs.replace(old, cause=row.cause, detail=row.detail)
            if not self._retried.get(old.id):
                self.quarantine.staged.append((row, raw))
            self._retried[old.id] = True
        else:
            source = self._inputs[item.input]
            is_of_file = row.cause in FILE_FAULTS
            source.ingested.whole &= not is_of_file
            if is_of_file:  # said again at each reading, in place of the last
                self.quarantine.removed.add(row.id)
            elif row.id in source.result.quarantined_before or (
                source.is_copy and not self.renewals.is_newly_rejected(item, row)
            ):
                return "duplicate"
            source.result.quarantined_before.add(row.id)
            if isinstance(item.facts, Facts):
                self.quarantine.conflicts.append((row, source.file, item.facts.record_checksum))
            else:
                self.quarantine.staged.append((row, item.slot))
        self._run.report.note_quarantined(Problem(row.file, row.line, row.cause, row.detail))
        return "quarantined"

    def suppress(self, erased: Collection[RecordKey]) -> None:
        """Only assembly shows whose a record is, so these fates are corrected after it."""
        suppresses, edit = self._run.tombstones.suppresses, self.quarantine
        rows = filter(suppresses, [*(e[0] for e in edit.staged), *(e[0] for e in edit.conflicts)])
        places = {(row.file, row.line) for row in rows}
        edit.staged = [each for each in edit.staged if not suppresses(each[0])]
        edit.conflicts = [each for each in edit.conflicts if not suppresses(each[0])]
        for key in erased:
            self.slots.pop(key, None)
        for position, (item, fate) in enumerate(self.fates):
            file = item.retried[0].file if item.retried else self._inputs[item.input].file.label
            is_erased = isinstance(item.facts, Facts) and key_of(item.facts) in erased
            if item.facts and (
                is_erased or (fate == "quarantined" and (file, item.line) in places)
            ):
                self._taint(item)
                self._run.tombstones.note_suppressed(item.facts, self._run.context.now)
                number = None if item.retried else item.input
                self._tally(number, fate, -1)
                self._tally(number, "suppressed", 1)
                self.fates[position] = item, "suppressed"

    def _taint(self, item: Staged) -> None:
        if not item.retried:
            self._inputs[item.input].ingested.tainted = True

    def _tally(self, input_number: int | None, fate: Fate, amount: int) -> None:
        self._run.report.records.count(fate, amount)
        if input_number is not None:
            self._inputs[input_number].ingested.records.count(fate, amount)

    def _mark_if_doubtful(self, item: Staged) -> bool:
        if item.retried or not isinstance(item.facts, Call):
            return False
        spans = self._inputs[item.input].result.doubtful
        if spans and any(start < item.end <= end for start, end in spans):
            grade.regrade(item.facts, add=[grade.DAMAGED_ARCHIVE])
            return True
        return False


def _only_names_someone(record: object) -> bool:
    return isinstance(record, Event) and record.kind == CONTEXT and names_someone(record)


def _has_gap(record: Facts, gap: str) -> bool:
    return isinstance(record, Call) and gap in record.replay_gaps
