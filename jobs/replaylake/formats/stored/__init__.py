"""Reading a stored record again when its dump is gone.

The input is rebuilt from the record's facts and bodies, and goes through the same readers as a
dump. So a fix to a reader reaches stored records with no code of its own.
"""

from msgspec import structs

from replaylake.formats import credentials
from replaylake.formats.dump import read_document
from replaylake.formats.framing import Document
from replaylake.formats.observation import Settings
from replaylake.formats.stored import envelopes, native, spans
from replaylake.formats.stored.content import Stored, supply_content
from replaylake.model.records.facts import FRAGMENTS, NATIVE, Call, Event, Facts
from replaylake.model.records.record import Finding, Record
from replaylake.wire.limits import READER_FAULTS

_REMOVED = "[removed]"
_PLACEHOLDERS = (credentials.REMOVED.decode(), _REMOVED)


def read_again(stored: Stored, settings: Settings) -> Record | None:
    """None: the record cannot be read again, and stays as it is."""
    try:
        if _has_lost_a_value(stored):
            return Record(structs.replace(stored.facts), bodies=stored.carried)
        finding = _read(stored, settings.for_file("", stored.facts.ts))
    except (*READER_FAULTS, RecursionError):
        return None
    if not isinstance(finding, Record):
        return None  # a rebuilt input is no ground for dropping what is stored
    old, new = stored.facts, finding.facts
    if isinstance(old, Call) and not isinstance(new, Call) and not spans.is_span(stored):
        return None  # its content may have shown that it is a call
    # A rebuilt input has another checksum, and so have the ids that a reader makes from that.
    new.trace_id, new.record_checksum = old.trace_id, old.record_checksum
    own_id = old.call_id if isinstance(old, Call) else old.event_id
    setattr(new, "call_id" if isinstance(new, Call) else "event_id", own_id)
    if isinstance(new, Call) and isinstance(old, Call):  # these come from the dump's name and time
        new.batch_key, new.batch_file = old.batch_key, old.batch_file
        new.batch_lines = old.batch_lines
        new.updated_at = old.updated_at if old.batch_file else new.updated_at
    if isinstance(new, Event) and isinstance(old, Event):
        new.lost_mention = old.lost_mention
    finding.people.trace_is_session = False  # the stored id is a token already
    finding.people.actor = None  # an erasure may have taken it out of the row
    if _names_a_placeholder(finding):
        return Record(structs.replace(old), bodies=stored.carried)
    saw_messages = not finding.bodies.keys().isdisjoint(("request", "messages"))
    supply_content(finding, stored)
    if isinstance(new, Call) and isinstance(old, Call) and old.reader_version and not saw_messages:
        new.model_requested = old.model_requested or new.model_requested
        extra = {name: parts for name, parts in finding.bodies.items() if name == "extra"}
        finding.bodies, finding.request = stored.carried | extra, None
        new.bodies = tuple(dict.fromkeys((*old.bodies, *extra)))
    return finding


def _read(stored: Stored, settings: Settings) -> Finding | None:
    facts = stored.facts
    if facts.emitter == NATIVE and isinstance(facts, Call):
        return _read_native_call(stored, facts, settings)
    if facts.emitter == NATIVE:
        return _with_new_owner(stored, _read_json(native.owner_record(stored), settings))
    if isinstance(facts, Call) and facts.vantage in FRAGMENTS:
        return _with_new_owner(stored, spans.read_span(stored, settings))
    if spans.is_span(stored):
        return spans.read_span(stored, settings)
    return _read_json(envelopes.whole_record(stored), settings)


def _read_native_call(stored: Stored, call: Call, settings: Settings) -> Finding | None:
    own = native.own_columns(stored, call)
    found = _read_json(native.call_record(stored, call, own), settings)
    new = found.facts if isinstance(found, Record) else None
    if isinstance(new, Call) and (lost := native.lost_columns(call, new) - own):
        return _read_json(native.call_record(stored, call, own | lost), settings)
    return found


def _read_json(data: bytes, settings: Settings) -> Finding | None:
    found = read_document(Document(data, 1, 0), settings)
    return found[0][1] if len(found) == 1 else None


def _with_new_owner(stored: Stored, found: Finding | None) -> Record:
    """For a record whose columns are all that it said, so that only its owner can change."""
    record = Record(structs.replace(stored.facts), bodies=stored.carried)
    if isinstance(found, Record) and (found.people.user or not stored.facts.subject):
        facts: Facts = record.facts
        facts.tenant_id, facts.subject, facts.session = found.facts.tenant_id, None, None
        record.people = found.people
    return record


def _has_lost_a_value(stored: Stored) -> bool:
    """An erasure replaced a whole body or field, so the row knows more than the payload does."""
    is_removed = f'"{_REMOVED}"'.encode().__eq__
    bodies = (parts[0] for parts in stored.carried.values() if len(parts) == 1)
    return any(map(is_removed, bodies)) or (
        stored.facts.emitter == NATIVE and is_removed(bytes(stored.extra.get("outcome", b"")))
    )


def _names_a_placeholder(record: Record) -> bool:
    """An id that was taken out of the payload must not become the id of everyone who lost one."""
    ids = (record.facts.tenant_id, record.people.user, record.people.session)
    return any(mark in text for text in ids if text for mark in _PLACEHOLDERS)
