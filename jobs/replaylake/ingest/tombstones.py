"""What has been erased, as keyed tokens, so that it stays erased whenever it arrives again."""

from collections import Counter
from collections.abc import Collection, Container, Iterable
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from replaylake.ingest.removal.batch_results import BatchResults
from replaylake.ingest.removal.target import Target, open_targets
from replaylake.ingest.removal.torn import TornLine
from replaylake.ingest.staging import FILE_FAULTS, Quarantined
from replaylake.lake.holds import Holds, read_holds, require_holds
from replaylake.lake.ids import canonical_id
from replaylake.lake.key import NO_KEY, Key
from replaylake.lake.lake import Lake
from replaylake.lake.plan import Change
from replaylake.lake.tables.contract import contracts
from replaylake.lake.tables.scan import read_values, values_of
from replaylake.lake.writer import Writer
from replaylake.model.records.assembly import Placement
from replaylake.model.records.facts import DEFAULT_TENANT, NATIVE, Facts
from replaylake.model.records.piece_names import whole_trace
from replaylake.runtime.checksum import as_long

TABLE = "tombstones"
FOREVER = datetime(9999, 1, 1, tzinfo=UTC)
_NO_TIME = datetime(1970, 1, 1, tzinfo=UTC)  # covers no record, but has its trace looked at
Name = tuple[str | int | None, ...]


class Tombstones:
    """Each is a name and a time. What it names is erased if it is dated up to that time."""

    def __init__(self, writer: Writer, key: Key) -> None:
        self._writer = writer
        self._key = key
        rows = read_values(writer.store, writer.tables[TABLE].files, "until", "token")
        self._until: dict[int, datetime] = {token: until for until, token in sorted(rows)}
        self._new: dict[int, datetime] = {}
        self._tokens: dict[Name, int] = {}
        self.batch_results = BatchResults(self)
        # Records that this job has suppressed, by tenant, subject and trace.
        self.suppressed = Counter[tuple[str | None, str | None, str | None]]()

    def __getstate__(self) -> dict[str, object]:
        """A worker's copy only answers questions."""
        return {"_key": self._key, "_until": self._until, "_tokens": {}}

    def __bool__(self) -> bool:
        return bool(self._until)

    def add(self, name: Name, until: datetime = FOREVER) -> None:
        token = self.token(name)
        if token not in self._until or self._until[token] < until:
            self._until[token] = self._new[token] = until

    def until(self, *names: Name) -> datetime | None:
        tokens = self.tokens(names) if self._until else []
        return max((self._until[token] for token in tokens if token in self._until), default=None)

    def tokens(self, names: Collection[Name]) -> list[int]:
        """A tenant has two, because it may have been erased while the key was lost."""
        keyless = [_keyless_token(name) for name in names if name[0] == "tenant"]
        return [*map(self.token, names), *keyless]

    def may_cover(self, records: Iterable[Facts]) -> bool:
        """Whether `doomed` could find any of these native records, which name their tenants."""
        names: set[Name] = set()
        for record in records if self._until else ():
            owner = ("subject", record.subject) if record.subject else None
            names.add(owner or ("trace", record.tenant_id, record.trace_id))
            names.add(("tenant", record.tenant_id))
        return self.has_any(self.tokens(names))

    def suspects(self, records: pa.Table) -> dict[str, set[Any]]:
        """By column, the values with which one of a ready trace's records may be covered.

        A tombstone of a single record comes with one of its trace, or has its checksum as token.
        """
        inheriting = records.filter(~pc.field("is_native") | ~pc.field("names_user"))
        return {
            "record_checksum": self._until.keys() & records["record_checksum"].to_pylist(),
            "tenant_id": self._named("tenant", records["tenant_id"]),
            "subject": self._named("subject", records["subject"]),
            "trace_id": {
                trace
                for tenant, trace in set(values_of(inheriting, "tenant_id", "trace_id"))
                if self.until(("trace", tenant, trace), ("trace", None, trace))
            },
        }

    def _named(self, kind: str, column: pa.ChunkedArray) -> set[str]:
        return {name for name in pc.unique(column).to_pylist() if name and self.until((kind, name))}

    def has_any(self, tokens: Iterable[int]) -> bool:
        return not self._until.keys().isdisjoint(tokens)

    def write(self, change: Change) -> None:
        columns = [list(self._new), list(self._new.values())]
        rows = pa.table(columns, schema=contracts()[TABLE].schema)
        change.add(TABLE, self._writer.files.write(TABLE, rows))
        self._new, self._tokens = {}, {}

    def add_open_requests(self, lake: Lake) -> None:
        """A request counts from when it was recorded, except for what a hold covers."""
        holds, targets = read_holds(lake.store), list(open_targets(lake))
        for tenant in {target.tenant for target in targets}:
            require_holds(lake, self._writer.store, tenant)
        self.add_targets(targets, holds)

    def add_targets(self, targets: Iterable[Target], holds: Holds) -> None:
        change, targets = Change(), list(targets)
        suspended: set[int] = set()
        for target in targets:
            tenant, until = target.tenant, target.request.requested_at
            held = {target.people[s] for s in target.subjects if holds.cover(tenant, s)}
            owners: list[tuple[Name, bool]] = [
                (("subject", subject), user in held) for subject, user in target.people.items()
            ]
            if target.is_whole_tenant:
                owners.append((("tenant", tenant), holds.might_cover(tenant, None)))
            if target.secrets.loose:
                owners += [(("loose", subject), False) for subject in target.subjects]
            if target.one_of_all:  # for the tenants that have sent nothing yet
                owners += [(("person", unbound), False) for unbound in target.unbound]
            for name, is_held in owners:
                if not is_held:
                    self.add(name, until)
                elif self.until(name) == until:  # added before the hold came
                    suspended.add(self.token(name))
                    del self._until[self.token(name)]
            for record in target.secrets.postdated:
                self.add(("erased record", *record))
        self._keep_earlier(suspended, {target.request.requested_at for target in targets})
        self.write(change)
        self._writer.commit(change)

    def _keep_earlier(self, suspended: Collection[int], open_since: Collection[datetime]) -> None:
        """A hold sets aside what open requests added. An earlier, finished erasure still counts."""
        files = self._writer.tables[TABLE].files if suspended else ()
        for token, until in read_values(self._writer.store, files, "token", "until"):
            if token in suspended and until not in open_since:
                self._until[token] = max(until, self._until.get(token, until))

    def note_suppressed(self, record: Facts | Quarantined, now: datetime) -> None:
        """Lets an erasure tell that it found someone whose records were never stored."""
        self.suppressed[record.tenant_id, record.subject, record.trace_id] += 1
        if record.subject:
            self.add(("suppressed", record.subject), now)

    def owner_erased(self, placement: Placement) -> datetime | None:
        """When the record's own subject or tenant was erased, if that covers the record."""
        record, partition = placement.record, placement.partition
        names: list[Name] = [("subject", partition.subject), ("tenant", partition.tenant_id)]
        if record.emitter != NATIVE:
            names.append(("merged record", *_key_of(record)))
        until = self.until(*names, ("subject", self.own_subject(placement)))
        if until and (record.ts <= until or self.until(("erased record", *_key_of(record)))):
            return until
        return None

    def doomed(
        self, placements: Collection[Placement], stored: Container[tuple[str, int]]
    ) -> list[Placement]:
        """The erased among the records of traces that were assembled together."""
        # The records of one row share a partition. If they name several users, it is each one's.
        rows = {id(p.partition): until for p in placements if (until := self.owner_erased(p))}
        owned = [(p, rows[id(p.partition)]) for p in placements if id(p.partition) in rows]
        for placement, until in owned:
            own = self.own_subject(placement) or placement.partition.subject
            if not self.until(("subject", own), ("tenant", placement.partition.tenant_id)):
                self.add(("merged record", *_key_of(placement.record)), until)
            if placement.is_guessed:  # the rest of its trace stays
                self.add(("erased record", *_key_of(placement.record)))
                until = _NO_TIME
            self.add(("trace", placement.partition.tenant_id, placement.record.trace_id), until)
            if placement.record.emitter != NATIVE:  # its log events may come with no tenant
                self.add(("trace", None, placement.record.trace_id), until)
        doomed = [placement for placement, _ in owned]
        doomed += self.batch_results.doomed(placements, owned)
        rows |= {id(placement.partition): FOREVER for placement in doomed}
        for placement in placements:
            if not placement.record.subject and id(placement.partition) not in rows:
                doomed += [placement] if self._goes_with_its_trace(placement, stored) else []
        return doomed

    def suppresses(self, row: Quarantined) -> bool:
        """A record with no readable date counts as dated before any request."""
        if row.cause in FILE_FAULTS:
            return False
        names: list[Name] = [("erased bytes", row.checksum), ("tenant", row.tenant_id)]
        if row.subject:
            names.append(("subject", row.subject))
        elif row.trace_id:
            tenant = row.tenant_id or DEFAULT_TENANT
            names += [("trace", tenant, row.trace_id), ("trace", None, row.trace_id)]
        until = self.until(*names)
        return until is not None and (row.dated is None or row.dated <= until)

    def suppresses_line(self, line: TornLine) -> bool:
        """With no readable date, it too counts as dated before any request."""
        tenants = line.tenants or line.teams or {DEFAULT_TENANT}
        names: list[Name] = [("tenant", tenant) for tenant in line.tenants or line.teams]
        users = line.users | set(map(canonical_id, line.users))
        names += [("subject", self._key.token(t, user)) for t in tenants for user in users]
        names += [("person", self._key.unbound(user)) for user in users]
        if not line.users:
            names += [("trace", t, trace) for t in (None, *tenants) for trace in line.traces]
        return self.until(*names) is not None

    def was_scrubbed(self, record: Facts) -> bool:
        return bool(self._until) and record.record_checksum in self._until

    def add_scrubbed(self, checksums: Iterable[int]) -> None:
        """The row still shows this checksum, so it needs no key, and costs no time to look up."""
        for checksum in checksums:
            self._until[checksum] = self._new[checksum] = FOREVER

    def was_relabelled(self, record: Facts) -> bool:
        """Then its stored row may have other ids, under which it would not be found."""
        return self.was_scrubbed(record) and bool(
            self.until(("relabelled", record.record_checksum))
        )

    def add_relabelled(self, checksums: Iterable[int]) -> None:
        for checksum in checksums:
            self.add_scrubbed([checksum])
            self.add(("relabelled", checksum))

    def own_subject(self, placement: Placement) -> str | None:
        record = placement.record
        if record.subject and record.tenant_id is None:
            return self._key.bind(placement.partition.tenant_id, record.subject)
        return record.subject

    def _goes_with_its_trace(
        self, placement: Placement, stored: Container[tuple[str, int]]
    ) -> bool:
        record, partition = placement.record, placement.partition
        unknown = record.tenant_id is None and partition.tenant_id == DEFAULT_TENANT
        until = self.until(("trace", None if unknown else partition.tenant_id, record.trace_id))
        if until is None:
            return False
        # By name, or it could come back as the record of another user who is left in the trace.
        # A copy may go to another piece of a full trace, so the name leaves the piece out.
        name = ("erased record", whole_trace(record.trace_id), record.record_checksum)
        # The trace's only user may be so only because the other was erased.
        is_doubtful = placement.has_traces_user and _key_of(record) not in stored
        if (partition.subject is None or is_doubtful) and record.ts <= until:
            self.add(name)
        return self.until(name, ("erased record", *_key_of(record))) is not None

    def token(self, name: Name) -> int:
        if (token := self._tokens.get(name)) is None:
            token = self._tokens[name] = _token(self._key, name)
        return token


def _token(key: Key, name: Name) -> int:
    return as_long(bytes.fromhex(key.digest("tombstone", msgspec.json.encode(name))))


_keyless_token = lru_cache(maxsize=4096)(partial(_token, NO_KEY))


def _key_of(record: Facts) -> tuple[str, int]:
    return record.trace_id, record.record_checksum
