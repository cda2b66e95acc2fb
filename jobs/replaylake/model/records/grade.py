"""How replayable a call is. The grade follows from its gaps, so the two cannot disagree."""

from collections.abc import Collection

from replaylake.model.records.facts import REPLY, SECTIONS, Call

# Something that the model saw is not in the lake. docs/grades.md explains each.
NO_CONTENT = "no_content"
INVALID_REQUEST_JSON = "invalid_request_json"
TRUNCATED = "truncated"
REDACTED = "redacted"
DROPPED_ATTRIBUTES = "dropped_attributes"
MISSING_MESSAGES = "missing_messages"
MISSING_MEDIA = "missing_media"
MISSING_TOOL_SCHEMAS = "missing_tool_schemas"
MISSING_SCHEMA = "missing_schema"
MISSING_SYSTEM_PROMPT = "missing_system_prompt"
MISSING_BLOB = "missing_blob"
HASH_MISMATCH = "hash_mismatch"
SERVER_HISTORY = "server_history"
LIKELY_FOLLOW_UP = "likely_follow_up"
HELD_BY_PROVIDER = "held_by_provider"
DAMAGED_ARCHIVE = "damaged_archive"
MENTION_REMOVED = "mention_removed"
PAYLOAD_LOST = "payload_lost"

INCOMPLETE_GAPS = frozenset(
    {
        NO_CONTENT,
        INVALID_REQUEST_JSON,
        TRUNCATED,
        REDACTED,
        DROPPED_ATTRIBUTES,
        MISSING_MESSAGES,
        MISSING_MEDIA,
        MISSING_TOOL_SCHEMAS,
        MISSING_SCHEMA,
        MISSING_SYSTEM_PROMPT,
        MISSING_BLOB,
        HASH_MISMATCH,
        SERVER_HISTORY,
        LIKELY_FOLLOW_UP,
        HELD_BY_PROVIDER,
        DAMAGED_ARCHIVE,
        MENTION_REMOVED,
        PAYLOAD_LOST,
    }
)

# What an emitter may have lost with no sign.
MAYBE_PARAMETERS = "may_lack_parameters"
MAYBE_BLOCK_OPTIONS = "may_lack_block_options"
MAYBE_TOOLS = "may_lack_tools"
MAYBE_HISTORY = "may_lack_history"
MAYBE_TOOL_TURNS = "may_lack_tool_turns"
MAYBE_SYSTEM_PROMPT = "may_lack_system_prompt"
MAYBE_MEDIA = "may_lack_media"
MAYBE_SCHEMA = "may_lack_schema"
JOINED_HISTORY = "joined_history"
MAYBE_DEFAULTS = "may_lack_default_values"
UNPAIRED_TOOL_IDS = "unpaired_tool_ids"
BEFORE_GATEWAY = "before_gateway"
ROW_LOST = "row_lost"

REBUILT_GAPS = frozenset(
    {
        MAYBE_PARAMETERS,
        MAYBE_BLOCK_OPTIONS,
        MAYBE_TOOLS,
        MAYBE_HISTORY,
        MAYBE_TOOL_TURNS,
        MAYBE_SYSTEM_PROMPT,
        MAYBE_MEDIA,
        MAYBE_SCHEMA,
        JOINED_HISTORY,
        MAYBE_DEFAULTS,
        UNPAIRED_TOOL_IDS,
        BEFORE_GATEWAY,
        ROW_LOST,
    }
)


def regrade(call: Call, *, add: Collection[str] = (), remove: Collection[str] = ()) -> None:
    """Any gap that does not make a call `incomplete` makes it `rebuilt`."""
    if not (add or call.replay_gaps):
        call.replay_grade = "exact"
        return
    call.replay_grade, call.replay_gaps = graded({*call.replay_gaps}.difference(remove).union(add))


def graded(gaps: set[str]) -> tuple[str, tuple[str, ...]]:
    level = "incomplete" if gaps & INCOMPLETE_GAPS else "rebuilt" if gaps else "exact"
    return level, tuple(sorted(gaps))


def regrade_for_refs(call: Call) -> None:
    """A body that is not there counts against the grade only if the request depends on it."""
    has_no_request = NO_CONTENT in call.replay_gaps
    states = {
        ref.state
        for ref in call.refs
        if ref.role in SECTIONS or (has_no_request and ref.role not in ("response", REPLY))
    }
    gaps = {"missing": MISSING_BLOB, "mismatch": HASH_MISMATCH}
    regrade(call, add=[gap for state, gap in gaps.items() if state in states], remove=gaps.values())
