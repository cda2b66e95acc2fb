"""What one record says, without its payload. The fields are the columns of `calls` and `events`."""

from datetime import date, datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from replaylake.model.records.billing import BilledUnit, Pass

DEFAULT_TENANT = "default"
NATIVE = "native"
# Raise it when readers or joins would give a stored record another row: `doctor` then asks for a
# `reprocess`. Rows of format 1 have none.
READER_VERSION = 4
# The `api` of a request that was put together from an emitter's fields. docs/neutral.md has it.
NEUTRAL_API = "neutral.chat"
NEUTRAL_OTHER_API = "neutral.other"  # the same shape, but no conversation: embeddings, say
# A neutral request's members, and its reply. Each may be stored, and arrive, by itself.
SECTIONS = ("parameters", "system", "tools", "messages")
REPLY = "reply"
# The kind of an event that only says whose trace this is. It never becomes a row.
CONTEXT = "context"

COUNTS = (
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "output_tokens",
    "reasoning_tokens",
)

# Where a call was seen from.
CapturePoint = Literal[
    "instrumentation",
    "sdk",
    "log",
    "gateway",
    "provider",
    "message",
    "choice",
    "fetch",
    "result",
    "batch_request",
    "batch_result",
]
FRAGMENTS = frozenset(("message", "choice"))  # logs of one message each
INTERMEDIARIES = frozenset(("gateway", "provider"))  # outside the application
# Readings of a stored answer. A `result`, of a batch or a background call, is also a call alone.
FETCHES = frozenset(("fetch", "result"))


class _Fields(Struct, kw_only=True, omit_defaults=True, gc=False):
    pass


class Ref(_Fields, kw_only=True):
    """A body that the record names instead of carrying."""

    role: str  # `request`, `response`, or what kind of attachment it is
    sha256: str | None = None
    location: str | None = None
    state: Literal["missing", "mismatch", "stored"]

    @property
    def body_name(self) -> str:
        if self.role in ("request", "response", REPLY, *SECTIONS):
            return self.role
        return f"{self.role}:{self.sha256 or self.location}"


class Piece(_Fields, kw_only=True):
    """A row's body is its pieces in order: each is `glue`, then a record's stored body if any."""

    body: str
    glue: str
    trace_id: str | None = None
    record_checksum: int | None = None
    name: str | None = None


class Chunk(_Fields, kw_only=True):
    id: str | None = None
    doc_version: str | None = None
    sha256: str | None = None
    score: float | None = None
    rank_initial: int | None = None
    rank_final: int | None = None


class Retrieval(_Fields, kw_only=True, omit_defaults=False):  # no chunks is [], not null
    index: str | None = None
    index_version: str | None = None
    embedding_version: str | None = None
    reranker: str | None = None
    k_requested: int | None = None
    k_returned: int | None = None
    newest_doc_ts: datetime | None = None
    chunks: tuple[Chunk, ...] = ()


class ToolUse(_Fields, kw_only=True):
    name: str | None = None
    args_source: str | None = None
    status: str | None = None
    latency_ms: float | None = None
    policy: str | None = None
    result_sha256: str | None = None
    result_ref: str | None = None


class Outcome(_Fields, kw_only=True):
    state: str | None = None
    by: str | None = None
    at: datetime | None = None
    edit_distance: int | None = None
    reason_code: str | None = None


class _Common(_Fields, kw_only=True, tag_field="type"):
    ts: datetime
    trace_id: str
    record_checksum: int
    emitter: str
    tenant_id: str | None = None  # None: the trace decides
    subject: str | None = None
    subject_is_email: bool | None = None
    subject_as_logged: bool | None = None
    portable_subject: str | None = None  # of events, only a `CONTEXT` has one
    session: str | None = None
    source: str | None = None
    bodies: tuple[str, ...] = ()
    refs: tuple[Ref, ...] = ()
    unparsed_fields: tuple[str, ...] = ()
    tier: str = "hot"
    retention: str | None = None
    sample_weight: float = 1.0
    derived: bool = False
    updated_at: datetime | None = None
    reader_version: int | None = None

    @property
    def day(self) -> date:
        return self.ts.date()

    @property
    def body_names(self) -> set[str]:
        """The names under which `payloads` holds something for this record."""
        return {*self.bodies, *(ref.body_name for ref in self.refs if ref.state == "stored")}


class Call(_Common, kw_only=True, tag="call"):
    call_id: str
    run_id: str | None = None
    response_id: str | None = None
    parent_call_id: str | None = None
    step: int | None = None
    branch_id: str | None = None
    retry_attempt: int | None = None
    retry_max_attempts: int | None = None
    retry_previous_call_id: str | None = None
    retry_reason: str | None = None
    env: str | None = None
    release: str | None = None
    surface: str | None = None
    tags: tuple[str, ...] = ()
    api: str | None = None
    provider: str | None = None
    model_requested: str | None = None
    model_returned: str | None = None
    tokenizer_revision: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    template_id: str | None = None
    template_version: str | None = None
    template_sha256: str | None = None
    assembled_tokens: int | None = None
    retrieval: Retrieval | None = None
    tools: tuple[ToolUse, ...] = ()
    status: str = "unknown"
    error_class: str | None = None
    finish_reason: str | None = None
    latency_ms: float | None = None
    output_sha256: str | None = None
    output_ref: str | None = None
    parsed_ok: bool | None = None
    validation_ok: bool | None = None
    failing_paths: tuple[str, ...] = ()
    guardrails_fired: tuple[str, ...] = ()
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    usage_gap: str | None = None
    service_tier: str | None = None
    price_snapshot: str | None = None
    reported_cost: Decimal | None = None
    billed_cost: Decimal | None = None
    gateway_cache_hit: bool | None = None
    outcome: Outcome | None = None
    replay_grade: str = "incomplete"
    replay_gaps: tuple[str, ...] = ()
    vantage: CapturePoint | None = None  # None: the application's own record
    scope: str | None = None
    otel_trace_id: str | None = None
    otel_span_id: str | None = None
    prompt_digest: int | None = None
    history_digest: int | None = None
    system_digest: int | None = None
    tool_digest: int | None = None
    reply_digest: int | None = None
    own_fields: str | None = None
    reader_notes: str | None = None
    previous_response_id: str | None = None
    instruction_words: int | None = None
    question_words: int | None = None
    batch_key: str | None = None
    batch_file: str | None = None
    batch_lines: tuple[str, ...] = ()
    model_alias: str | None = None
    region: str | None = None
    billed_units: tuple[BilledUnit, ...] = ()
    passes: tuple[Pass, ...] = ()
    pieces: tuple[Piece, ...] = ()  # only in rows, for bodies that their own record lacks

    @property
    def identity(self) -> tuple[str | None, ...]:
        """What may exist only once in a trace. Emitters' records merge, so none conflict."""
        if self.emitter != NATIVE:
            return (str(self.record_checksum),)
        return (self.tenant_id, "call", self.call_id)


class Event(_Common, kw_only=True, tag="event"):
    event_id: str
    kind: str
    parent_id: str | None = None
    call_id: str | None = None
    name: str | None = None
    version: str | None = None
    status: str | None = None
    latency_ms: float | None = None
    action: str | None = None
    written_ids: tuple[str, ...] = ()
    offered_tools: tuple[str, ...] = ()
    lost_mention: bool | None = None
    actor: str | None = None
    state: str | None = None
    edit_distance: int | None = None
    reason_code: str | None = None

    @property
    def identity(self) -> tuple[str | None, ...]:
        if self.emitter != NATIVE:
            return (str(self.record_checksum),)
        return (self.tenant_id, "event", self.event_id)


Facts = Call | Event
TABLE_OF: dict[type[Facts], str] = {Call: "calls", Event: "events"}
