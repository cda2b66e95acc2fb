"""The input and output files of OpenAI's and Anthropic's batches.

A request and its result are records apart, which `model.records.batches` pairs. Their `custom_id`
is unique only within one batch, and no line names its batch, so the files' places stand in for it.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from msgspec import Raw
from xxhash import xxh3_64_hexdigest, xxh3_128

from replaylake.formats import framing, observation
from replaylake.formats.compression import Unpacked
from replaylake.formats.envelopes import Fields, encode_members
from replaylake.formats.exports.batch_summaries import Tally
from replaylake.formats.exports.rows import objects_in
from replaylake.formats.identity import UsualNames, Who, identify
from replaylake.formats.observation import CallObservation, Origin, Settings
from replaylake.model.records.batches import UNIQUE_KEY
from replaylake.model.records.facts import Call
from replaylake.model.records.record import Finding, Rejection
from replaylake.runtime.checksum import as_long
from replaylake.wire import jsontext, values
from replaylake.wire.jsontext import dig
from replaylake.wire.limits import READER_FAULTS, DamagedFileError
from replaylake.wire.requests import read_request
from replaylake.wire.responses import read_response
from replaylake.wire.values import UnfitError, or_none

EMITTER = "batch"
USUAL_NAMES = UsualNames(
    tenant=("metadata.tenant_id", "metadata.tenant"),
    user=("metadata.user_id", "safety_identifier", "user"),
    session=("metadata.session_id",),
)
_OPENAI_APIS = {
    "chat/completions": "openai.chat",
    "responses": "openai.responses",
    "embeddings": "openai.embeddings",
}
_BATCH_ID = re.compile(r"(?:msg)?batch_[A-Za-z0-9]{20,}")
_FILE_ID = re.compile(r"file-[A-Za-z0-9]{20,}")
_RANDOM_ID = re.compile(
    r"[0-9a-f]{8}-?[0-9a-f]{4}-?[47][0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}"
)
_ROLE_WORDS = re.compile(
    r"batch(?:es)?|jsonl?|\b(?:in|out|req|resp?|err|failed|ndjson|txt|gz|zst)\b"
    r"|(?:input|output|request|response|result|error|question|answer|prompt|completion|task|job)s?"
)
_SEPARATORS = re.compile(r"[\W_]+")


def read_batch(members: dict[str, Raw], settings: Settings) -> list[Finding] | None:
    return [_read_line(line, settings) for line in _lines_in(members)] or None


def _lines_in(members: dict[str, Raw]) -> list[dict[str, Raw]]:
    # Anthropic's input is no file, but the body that creates the batch, with a list of them.
    listed = objects_in(members.get("requests")) if "custom_id" not in members else [members]
    return (
        listed if listed and all(_is_request(line) or _is_result(line) for line in listed) else []
    )


@lru_cache(maxsize=1)
def _summaries(stream: Callable[[], Iterable[bytes]], file: str) -> dict[bool, tuple[str, ...]]:
    """Of a file's requests (True) and of its results."""
    requests, results = Tally(), Tally()
    with suppress(DamagedFileError):  # the reading itself reports what is damaged
        for document in framing.documents(Unpacked(stream())):
            with suppress(*READER_FAULTS, RecursionError):
                for line in _lines_in(jsontext.members(document.data or b"{}") or {}):
                    side = requests if _is_request(line) else results
                    side.add(str(jsontext.loads(line["custom_id"])), line)
                    if side is results and not side.has_answers:
                        side.has_answers = not _read_result(Fields(dict(line))).error
    folder = _without_roles(file.rpartition("/")[0])
    return {
        True: (requests.of_requests(folder).text,) if requests.count else (),
        False: (results.of_results(folder, _input_tokens).text,) if results.count else (),
    }


def _input_tokens(result: dict[str, Raw]) -> int | None:
    with suppress(*READER_FAULTS, RecursionError):
        body = _read_result(Fields(dict(result))).wire_response
        return read_response(body, None, None).input_tokens if body else None
    return None


def _is_request(line: dict[str, Raw]) -> bool:
    return "custom_id" in line and ("params" in line or line.keys() >= {"url", "body"})


def _is_result(line: dict[str, Raw]) -> bool:
    return "custom_id" in line and ("result" in line or line.keys() >= {"id", "response"})


def _read_line(line: dict[str, Raw], settings: Settings) -> Finding:
    fields, who, is_request = Fields(dict(line)), Who(), _is_request(line)
    digest = fields.digest()
    seen = _read_request(fields) if is_request else _read_result(fields)
    seen.columns["service_tier"] = "batch"
    body = Fields(jsontext.members(seen.wire_request or seen.wire_response or b"{}") or {})
    key, name = _place(str(fields["custom_id"]), settings.file)
    try:
        who = identify([body, fields], USUAL_NAMES, settings.identity)
        created = None if is_request else body.get("created") or body.get("created_at")
        ts = _time(created, settings)
    except UnfitError as error:
        raw = encode_members(line)
        return Rejection("invalid_field", str(error), who.tenant, who.user, raw=raw)
    # A result with an id is one call wherever its file lies. Other lines recur in many batches.
    placed = xxh3_128(digest + f"{key} {name}".encode()).digest()
    own = None if is_request else or_none(values.identifier, fields.get("id") or body.get("id"))
    trace = (digest if own else placed).hex()
    origin = Origin(
        ts=ts, trace_id=trace, own_id=own or digest.hex(), checksum=as_long(placed), who=who
    )
    record = observation.call_record(origin, seen)
    call = record.facts
    assert isinstance(call, Call)
    call.batch_key, call.batch_file = key, name
    if settings.stream:
        call.batch_lines = _summaries(settings.stream, settings.file)[is_request]
    call.question_words = _count_words(seen.wire_request) if seen.wire_request else None
    call.updated_at = None if is_request else _time(None, settings)
    return observation.finish(record, fields.extra(without=()))


def _read_request(fields: Fields) -> CallObservation:
    seen = CallObservation(emitter=EMITTER, vantage="batch_request")
    if "params" in fields:
        seen.wire_request = bytes(fields.members.pop("params"))
        seen.columns = {"provider": "anthropic", "api": "anthropic.messages"}
    else:
        seen.wire_request = bytes(fields.members.pop("body"))
        apis = (api for path, api in _OPENAI_APIS.items() if str(fields["url"]).endswith(path))
        seen.columns = {"api": next(apis, None)}
    return seen


def _count_words(request: bytes) -> int | None:
    """Of the texts that a vendor always counts. It may drop earlier thinking and tool results."""
    with suppress(ValueError, TypeError, AttributeError, RecursionError):  # the vendor refuses it
        parts = read_request(jsontext.loads(request)).parts("text")
        return sum(len(part["content"].split()) for part in parts if "content" in part)
    return None


def _read_result(fields: Fields) -> CallObservation:
    seen = CallObservation(emitter=EMITTER, vantage="batch_result")
    holder, name = ("result", "message") if "result" in fields else ("response", "body")
    result = Fields(jsontext.members(fields.members[holder]) or {})
    if (body := bytes(result.members.pop(name, b"null"))) != b"null":
        seen.wire_response = body
        fields.members[holder] = Raw(encode_members(result.members))
    if holder == "result":
        seen.columns["provider"] = "anthropic"
        if (outcome := result.get("type")) != "succeeded":  # errored, canceled or expired
            seen.error = dig(result.get("error"), "error") or result.get("error") or outcome or "?"
        return seen
    # Others copy OpenAI's files, but not the ids of its lines.
    seen.columns["provider"] = "openai" if str(fields["id"]).startswith("batch_req_") else None
    seen.http_status = or_none(values.count, result.get("status_code"))
    seen.error = fields.get("error") or ("?" if (seen.http_status or 0) >= 400 else None)
    return seen


def _time(created: Any, settings: Settings) -> datetime:
    """Only OpenAI's answers have a time of their own. The other lines take their file's."""
    own = or_none(lambda given: values.event_time(given, settings.now), created)
    return own or min(settings.modified or settings.now, settings.now)


def _place(custom_id: str, file: str) -> tuple[str, str]:
    """A hash of what a request and its result share, and hashes of the parts of the file's name."""
    folder, _, name = file.rpartition("/")
    rest = _without_roles(_FILE_ID.sub("", _BATCH_ID.sub("", name)))
    words, numbers = re.findall(r"[^\W\d]+", rest), re.findall(r"\d+", rest)
    batch_id = _BATCH_ID.findall(name) or _BATCH_ID.findall(folder.rpartition("/")[2])
    parts = words, numbers, batch_id, _FILE_ID.findall(name)
    label = ":".join(_hash(" ".join(part)) if part else "" for part in parts)
    prefix = UNIQUE_KEY if _RANDOM_ID.search(custom_id.lower()) else ""
    return prefix + _hash(f"{_without_roles(folder)}\0{custom_id}"), label


def _without_roles(name: str) -> str:
    return " ".join(_ROLE_WORDS.sub(" ", _SEPARATORS.sub(" ", name.lower())).split())


def _hash(text: str) -> str:
    return xxh3_64_hexdigest(jsontext.to_bytes(text))
