"""LangSmith's runs: the rows of a bulk export, those of its SDK's lists, and what the SDK sends."""

import re
from functools import partial
from typing import Any

from msgspec import Raw

from replaylake.formats.dialects import USUAL_NAMES
from replaylake.formats.envelopes import Fields
from replaylake.formats.exports import rows
from replaylake.formats.exports.rows import objects_in, value_of
from replaylake.formats.identity import Who, identify
from replaylake.formats.neutral import logged
from replaylake.formats.neutral.request import Content
from replaylake.formats.observation import CallObservation, Settings, StepObservation
from replaylake.model.records import grade
from replaylake.model.records.record import Finding
from replaylake.wire import values
from replaylake.wire.jsontext import Json, as_object, dig, first

EMITTER = "langsmith"
_KINDS = {"tool": "tool", "retriever": "retrieval"}
# The last step of `dotted_order` is the run's start and id, and the first ends in the trace's id.
_ORDER = re.compile(r"(\d{8}T\d{6})(\d*)Z([\w-]+)")
_NOT_SENT = ("_type", "model_name", "model_id", "streaming", "stream", "default_headers")


def read_langsmith(members: dict[str, Raw], settings: Settings) -> list[Finding] | None:
    if _is_run(members):
        runs = [members]
    else:  # a run is posted when it starts, and patched when it ends
        merged: dict[bytes, dict[str, Raw]] = {}
        for run in (r for name in ("post", "patch", "runs") for r in objects_in(members.get(name))):
            given = {name: text for name, text in run.items() if bytes(text) != b"null"}
            merged.setdefault(bytes(run.get("id", b"")), {}).update(given)
        runs = list(filter(_is_run, merged.values()))
    if not runs:
        return None
    return rows.read_rows(runs, partial(_identify, settings), partial(_read, settings))


def _is_run(members: dict[str, Raw]) -> bool:
    return "id" in members and ("run_type" in members or "dotted_order" in members)


def _metadata(fields: Fields) -> Json:
    held = dig(value_of(fields.get("extra")), "metadata") or fields.get("metadata")
    return as_object(value_of(held))


def _identify(settings: Settings, fields: Fields) -> Who:
    """A run's own `tenant_id` and `session_id` are LangSmith's workspace and project."""
    metadata = _metadata(fields)
    session = first(metadata, "session_id", "thread_id", "conversation_id")
    scopes = [{"metadata": metadata, "session.id": session}, metadata]
    return identify(scopes, USUAL_NAMES, settings.identity)


def _read(settings: Settings, fields: Fields, who: Who) -> Finding:
    steps = _ORDER.findall(str(fields.get("dotted_order")))
    start = fields.get("start_time") or (steps and "{}.{:0<6}".format(*steps[-1]))
    trace = fields.get("trace_id") or dig(steps, 0, 2)
    parent = fields.get("parent_run_id") or dig(steps[:-1], -1, 2)
    ids, times = (trace, fields["id"], parent), (start, fields.get("end_time"))
    origin = rows.origin_of(fields, who, settings, ids, times)
    given, made = _content(fields.get("inputs")), _content(fields.get("outputs"))
    kind = str(fields.get("run_type") or "").lower()  # the newer API has capitals
    kind = kind or ("llm" if _is_answer(made, _metadata(fields)) else "")
    seen: CallObservation | StepObservation
    if kind in ("llm", "embedding"):
        seen = _read_call(fields, kind, given, made)
    else:
        name = values.or_none(values.code, fields.get("name"))
        seen = StepObservation(emitter=EMITTER, kind=_KINDS.get(kind, "chain"), name=name)
        seen.input, seen.output, seen.failed = given, made, bool(fields.get("error"))
        if fields.get("operation") == "patch" or (made is not None and "inputs" not in fields):
            # Events do not merge, so the end of a step that came apart is a step inside it.
            seen.kind, origin.parent_id = "chain", origin.own_id
            origin.own_id += "/end"
    return rows.to_record(fields, origin, seen, (("inputs",), ("outputs",)), times[1])


def _content(cell: Any) -> Any:
    """A bulk export writes `null` for none, and may hold a list of messages as JSON text again."""
    given = None if cell == "null" else value_of(cell)
    listed = value_of(dig(given, "input"))
    are_messages = isinstance(listed, list) and listed and all(dig(m, "role") for m in listed)
    return as_object(given) | {"input": listed} if are_messages else given


def _is_answer(made: Any, metadata: Json) -> bool:
    return bool(first(made, "generations", "usage_metadata") or metadata.get("ls_model_type"))


def _take_schema(content: Content, schema: Any) -> None:
    """LangChain logs only the name of the class that it sends, and has its schema apart."""
    if isinstance(content.parameters.get("response_format"), str) and isinstance(schema, dict):
        function = as_object(schema.get("function"))  # as older versions have it
        name = function.get("name") or schema.get("title") or "answer"
        named = {"name": name, "schema": function.get("parameters") or schema}
        content.parameters["response_format"] = {"type": "json_schema", "json_schema": named}


def _read_call(fields: Fields, kind: str, given: Any, made: Any) -> CallObservation:
    metadata = _metadata(fields)
    extra = value_of(fields.get("extra"))
    options = as_object(dig(extra, "invocation_params"))
    content = Content(is_chat=kind == "llm")
    seen = CallObservation(emitter=EMITTER, content=content, error=fields.get("error"))
    seen.gaps = {grade.MAYBE_PARAMETERS}
    is_by_hand = not (options or "ls_provider" in metadata)
    if is_by_hand:
        seen.gaps |= {grade.MAYBE_TOOLS, grade.MAYBE_SYSTEM_PROMPT}
    logged.take_options(content, {k: v for k, v in options.items() if k not in _NOT_SENT})
    logged.take_arguments(content, given or None)  # hidden inputs are `{}`
    _take_schema(content, dig(extra, "options", "ls_structured_output_format", "schema"))
    model = metadata.get("ls_model_name") or content.parameters.get("model")
    content.parameters["model"] = model
    seen.columns = {
        "provider": metadata.get("ls_provider"),
        "model_requested": model,
        "reported_cost": values.or_none(values.money, fields.get("total_cost")) or None,
        "otel_trace_id": first(metadata, "OTEL_TRACE_ID", "otel_trace_id"),
        "otel_span_id": first(metadata, "OTEL_SPAN_ID", "otel_span_id"),
    }
    logged.take_result(seen, content, made or None)
    # LangChain and the SDK's wrappers log `previous_response_id`, and a whole response repeats it.
    shows_parent = options or "previous_response_id" in as_object(made)
    is_wrapped = not is_by_hand and "input" in as_object(given)
    if logged.is_of_responses(made) and not (shows_parent or is_wrapped):
        seen.gaps.add(grade.MAYBE_HISTORY)
    counts = dig(made, "usage_metadata") or metadata.get("usage_metadata")
    logged.fill_usage(seen, logged.langchain_usage(counts))
    # LangSmith writes zeros where it has no counts.
    if values.or_none(values.count, fields.get("prompt_tokens")):
        names = ("prompt_tokens", "completion_tokens")
        counts = {name: fields.get(name) for name in names} | {
            name: value_of(fields.get(name))
            for name in ("prompt_token_details", "completion_token_details")
        }
        logged.fill_usage(seen, logged.langchain_usage(counts))
    return seen
