"""What a reader gives for each thing that it finds in a dump."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field

from replaylake.model.records.facts import Facts

# Bodies by name, each cut into pieces whose concatenation is the body.
Bodies = dict[str, list[bytes]]


class People(Struct, gc=False):
    """Raw ids. They become keyed tokens before anything is written."""

    user: str | None = None
    session: str | None = None
    actor: str | None = None
    trace_is_session: bool = False  # then the trace id is one of these
    user_tokens: tuple[str, ...] = ()  # `unbound_tokens`, once the record is pseudonymised


class Notes(Struct, gc=False):
    """What the steps of loading keep from one request of a conversation for the next."""

    digests: Any = None
    numbered: tuple[str, int, int] = ("", 0, 0)  # a segment, a place in its numbers, and how many


class Progress(Struct, gc=False):
    """Each later request with the same `notes` starts with the first `count` of these pieces."""

    notes: Notes
    pieces: list[bytes]
    count: int

    def holds_for(self, pieces: list[bytes]) -> bool:
        """A reader may since have given the record another body."""
        return pieces is self.pieces


class Record(Struct, gc=False):
    facts: Facts
    people: People = field(default_factory=People)
    bodies: Bodies = field(default_factory=dict)
    opening: int | None = None  # a hash of the conversation's first messages
    request: bytes | None = None  # uncut, if the reader had it so
    progress: Progress | None = None
    terms: dict[str, Any] | None = None  # the tier and region that the request asked for


class Rejection(Struct, gc=False):
    """Input for the quarantine. `detail` never quotes it."""

    cause: str
    detail: str
    tenant_id: str | None = None
    user: str | None = None
    trace_id: str | None = None
    call_id: str | None = None
    dated: datetime | None = None
    raw: bytes | None = None  # what to keep, if that is less than the whole document
    context: Record | None = None  # whom it names, for the other records of its trace


class Ignored(Struct, gc=False):
    """A well-formed record that is not about an LLM."""


Finding = Record | Rejection | Ignored
