"""The marks that emitters leave where they took something out."""

import re
from typing import Any

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from replaylake.model.records import grade

# Quoted marks count only as a whole value, so that text which mentions one stays text.
_MARKS = (
    (b'"__REDACTED__"', grade.REDACTED),
    (b'"redacted-by-litellm"', grade.REDACTED),
    (b'"[REDACTED]"', grade.REDACTED),
    (b'"<redacted>"', grade.REDACTED),
    (b'"<REDACTED>"', grade.REDACTED),  # Claude Code
    (b'"<elided>"', grade.REDACTED),  # Google's instrumentations
    (b'"default-message-value"', grade.NO_CONTENT),  # LiteLLM, when it did not get the messages
    (b'"****"', grade.REDACTED),
    (b'"<fully masked due to failed mask function>"', grade.REDACTED),
    (b'"<truncated due to size exceeding limit>"', grade.TRUNCATED),
    (b'"[...truncated...]"', grade.TRUNCATED),
    (b"... (litellm_truncated ", grade.TRUNCATED),
    (b"...truncated by litellm, ", grade.TRUNCATED),
    (b"[base64_data truncated: ", grade.MISSING_MEDIA),
    (b"@@@langfuseMedia:type=", grade.MISSING_MEDIA),
)
_TEXTS = [mark for mark, _ in _MARKS]
_find_marks = BytesAhoCorasick(_TEXTS).find_matches_as_indexes
# Much faster, but it misses a mark that overlaps another.
_find_some_marks = BytesAhoCorasick(_TEXTS, MatchKind.LeftmostFirst).find_matches_as_indexes
_WHOLE_VALUES = {mark[1:-1].decode(): gap for mark, gap in _MARKS if mark.startswith(b'"')}
_MEDIA = ("image", "document", "audio", "video", "file", "blob", "uri", "binary")
_CLASS = re.compile(r"<class '[^']*'>")
_NEVER_SENT = ("client", "async_client")  # which older LangChain logs among the parameters
_ONLY_DESCRIBES = {
    *("type", "modality", "mime_type", "media_type", "format"),
    *("filename", "title", "detail", "cache_control"),
}


def marked_in(json_text: bytes) -> set[str]:
    if not _find_some_marks(json_text):
        return set()
    return {_MARKS[found[0]][1] for found in _find_marks(json_text, overlapping=True)}


def placeholder(value: Any) -> str | None:
    """The gap that a value stands for, if it is nothing but a mark."""
    is_short = isinstance(value, str) and len(value) < 64
    return _WHOLE_VALUES.get(value.strip('"')) if is_short else None


def of_schema(arguments: dict[str, Any]) -> set[str]:
    """An SDK takes a class and sends its schema. A log may have only the class's name."""
    sent = (value for name, value in arguments.items() if name not in _NEVER_SENT)
    is_lost = any(isinstance(value, str) and _CLASS.fullmatch(value) for value in sent)
    return {grade.MISSING_SCHEMA} if is_lost else set()


def lost_from(part: Any) -> set[str]:
    """The gaps of a part, or of those in a tool's result, that only says what stood there."""
    if not isinstance(part, dict):
        return set()
    if isinstance(inner := part.get("response"), list):
        return set().union(*map(lost_from, inner)) & {grade.MISSING_MEDIA}
    kind = str(part.get("type"))
    if kind.endswith(_MEDIA):
        holds = {name for name, value in part.items() if value} - _ONLY_DESCRIBES
        return set() if holds else {grade.MISSING_MEDIA}
    # Providers often withhold reasoning.
    is_stub = len(part) == 1 and "type" in part and kind != "reasoning"
    return {grade.MISSING_MESSAGES} if is_stub else set()
