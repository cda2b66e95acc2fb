"""The spans of the Langfuse SDK."""

import re
from contextlib import suppress
from typing import Any

from replaylake.formats.dialects.attributes import looks_cut, parsed, parsed_object, step_name
from replaylake.formats.neutral import logged, losses, sections
from replaylake.formats.neutral.request import Content
from replaylake.formats.observation import CallObservation, StepObservation
from replaylake.formats.otlp.span import Json, Span
from replaylake.model.records import grade
from replaylake.model.records.facts import REPLY
from replaylake.wire import jsontext, values
from replaylake.wire.jsontext import dig
from replaylake.wire.usage import settle_usage

EMITTER = "langfuse"
_AT = "langfuse.observation."
_KINDS = {"tool": "tool", "retriever": "retrieval", "agent": "agent", "guardrail": "guardrail"}
# Its OpenAI wrapper writes these where the application sent nothing.
_INVENTED = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
_SENT_IN_METADATA = ("response_format", "previous_response_id", "conversation")
_STRUCTURED = re.compile(r'\[\s*(\{|\])|\{\s*"(messages|input|instructions|tool|function|parallel)')


def read(span: Span) -> CallObservation | StepObservation | None:
    kind = span.get(_AT + "type")
    is_call = kind in ("generation", "embedding")
    # It also marks other instrumentations' spans, whose own dialects know them better.
    if (
        kind is None
        or span.is_log
        or (span.get("gen_ai.request.model") and not span.get(_AT + "input"))
    ):
        return None
    failed = span.get(_AT + "level") == "ERROR"
    if not is_call:
        return StepObservation(
            emitter=EMITTER,
            kind=_KINDS.get(str(kind), "chain"),
            name=step_name(span),
            input=span.take(_AT + "input"),
            output=span.take(_AT + "output"),
            failed=failed,
        )
    content = Content(parsed_object(span.get(_AT + "model.parameters")))
    content.is_chat = kind == "generation"
    seen = CallObservation(emitter=EMITTER, content=content)
    seen.gaps = {grade.MAYBE_PARAMETERS}
    seen.error = span.error or ((span.get(_AT + "status_message") or "?") if failed else None)
    model = span.get(_AT + "model.name")
    seen.columns = {
        # The answer's model replaces the requested one.
        "model_requested" if seen.error else "model_returned": model,
        "response_id": _metadata(span, "id") if _metadata(span, "object") == "response" else None,
        "finish_reason": _metadata(span, "finish_reason"),
        "reported_cost": None
        if seen.error
        else dig(parsed(span.get(_AT + "cost_details")), "total"),
        "template_id": span.get(_AT + "prompt.name"),
        "template_version": span.get(_AT + "prompt.version"),
        "env": span.get("langfuse.environment"),
        "release": span.get("langfuse.release"),
        "tags": span.get("langfuse.trace.tags"),
    }
    _read_parameters(span, seen, content)
    seen.columns |= usage_columns(parsed_object(span.get(_AT + "usage_details")), model)
    if logged.is_of_responses(parsed(span.get(_AT + "output"))):
        seen.gaps.add(grade.MAYBE_HISTORY)
    if "provider" in seen.columns:
        _read_input(span, seen, content)
        _read_output(span, seen, content)
    else:
        _read_others(span, seen, content)
    if span.dropped_attributes:
        seen.gaps.add(grade.DROPPED_ATTRIBUTES)
    return seen


def _metadata(span: Span, name: str) -> Any:
    value = span.get(f"{_AT}metadata.{name}")
    return value if (found := parsed(value)) is None and value != "null" else found


def _read_parameters(span: Span, seen: CallObservation, content: Content) -> None:
    given = content.parameters
    if _INVENTED.keys() <= given.keys():
        seen.columns |= {"provider": "openai", "service_tier": given.pop("service_tier", None)}
        seen.gaps.add(grade.MAYBE_DEFAULTS)
        for name, default in (_INVENTED | {"max_tokens": "Infinity"}).items():
            if given.get(name) in (default, float("inf")):
                del given[name]
    given |= {name: value for name in _SENT_IN_METADATA if (value := _metadata(span, name))}
    given["model"] = seen.columns.get("model_requested")


def _read_others(span: Span, seen: CallObservation, content: Content) -> None:
    """A call that a framework logged, or the application by hand."""
    seen.gaps |= {grade.MAYBE_TOOLS, grade.MAYBE_SYSTEM_PROMPT}
    seen.columns["provider"] = _metadata(span, "ls_provider")
    text = span.get(_AT + "input")
    if gap := losses.placeholder(text):
        seen.gaps.add(gap)
    elif text is not None:
        given, is_json = parsed(text), str(text).startswith(("[", "{"))
        if (given is None and is_json) or (not is_json and looks_cut(span, _AT + "input")):
            seen.gaps.add(grade.TRUNCATED)
        if logged.take_arguments(content, given if is_json or isinstance(given, str) else text):
            del span.attributes[_AT + "input"]
    if (text := span.get(_AT + "output")) is not None and not losses.placeholder(text):
        given = parsed(span.take(_AT + "output"))
        logged.take_result(seen, content, given if isinstance(given, dict | list | str) else text)
    if "input_tokens_details" in str(span.get(_AT + "usage_details")):
        seen.gaps.add(grade.MAYBE_HISTORY)


def _read_input(span: Span, seen: CallObservation, content: Content) -> None:
    text = span.get(_AT + "input")
    if text is None:
        return
    if gap := losses.placeholder(text):
        seen.gaps.add(gap)
        return
    # The wrapper writes a prompt that is one text as it is, though it may look like JSON.
    is_json_text = isinstance(text, str) and (not content.is_chat or _STRUCTURED.match(text))
    body = jsontext.to_bytes(text) if is_json_text else sections.encode(text)
    if not _STRUCTURED.match(str(text)) and looks_cut(span, _AT + "input"):
        seen.gaps.add(grade.TRUNCATED)
    try:
        members = jsontext.members(body) if body.startswith(b"{") else None
        members = members or {}
        listed = next(filter(None, map(members.get, ("messages", "input", "prompt"))), None)
        if members and listed is None and "role" not in members:
            return  # an application's own arguments, which do not say what the model saw
        is_json = body.startswith((b"[", b"{", b'"'))
        content.sections["messages"] = sections.messages(listed or (body if is_json else text))
    except (ValueError, RecursionError):
        seen.gaps.add(grade.TRUNCATED)
        return
    if tools := members.get("tools") or members.get("functions"):
        content.sections["tools"] = sections.tools(tools)
    if system := members.get("system") or members.get("instructions"):
        content.sections["system"] = sections.system(system)
    taken = ("messages", "input", "prompt", "tools", "functions", "system", "instructions")
    if listed is not None:
        content.parameters |= {n: jsontext.loads(t) for n, t in members.items() if n not in taken}
    if "input" in members or "input_tokens_details" in str(span.get(_AT + "usage_details")):
        seen.gaps.add(grade.MAYBE_HISTORY)
    del span.attributes[_AT + "input"]


def _read_output(span: Span, seen: CallObservation, content: Content) -> None:
    text = span.get(_AT + "output")
    if text is None or losses.placeholder(text):
        return
    items = jsontext.as_list(parsed(text))
    # A stream's text is written bare, and may itself be JSON.
    are_messages = items and all(
        isinstance(item, dict) and ("role" in item or {"type", "id"} <= item.keys())
        for item in items
    )
    is_quoted = len(items) == 1 and isinstance(items[0], str)
    with suppress(ValueError, RecursionError):
        reply = content.sections[REPLY] = sections.reply(
            items if are_messages or is_quoted else [text]
        )
        if reply.uses_tools:
            seen.columns["finish_reason"] = seen.columns["finish_reason"] or "tool_calls"
        del span.attributes[_AT + "output"]


def usage_columns(usage: Json, model: Any) -> Json:
    """Langfuse takes a vendor's object, or its own form, in which each token is in one count."""
    if usage.keys().isdisjoint(("input", "output")):
        return settle_usage(usage, model=model).columns()
    counts = dict(usage)
    for side in ("input", "output"):
        parts = [values.or_none(values.count, n) for name, n in usage.items() if side in name]
        counts[side] = None if parts.count(None) == len(parts) else sum(filter(None, parts))
    return settle_usage(
        counts, model=model, library=EMITTER, cache_apart=False, reasoning_apart=False
    ).columns()
