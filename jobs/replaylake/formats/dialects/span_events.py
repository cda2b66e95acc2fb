"""Messages logged as events of their span, as Strands and the older Pydantic AI do."""

import re
from typing import Any

from replaylake.formats.dialects.attributes import parsed, parsed_object
from replaylake.formats.neutral import logged
from replaylake.formats.neutral.request import Content
from replaylake.formats.observation import CallObservation, StepObservation
from replaylake.formats.otlp.span import Json, Span
from replaylake.model.records import grade
from replaylake.model.records.facts import REPLY
from replaylake.wire.jsontext import as_list, dig
from replaylake.wire.parts import rest

_EVENT = re.compile(r"gen_ai\.(?:(?P<role>\w+)\.message|choice)")
_REPLACED = '"<replaced>"'  # Strands' stand-in for bytes
_NOT_OF_THE_MESSAGE = (
    "event.name",
    "gen_ai.system",
    "gen_ai.message.index",
    "gen_ai.event.content",
)


def take_messages(span: Span, seen: CallObservation, content: Content) -> None:
    asked, answered = [], []
    for role, fields in _take_events(span):
        if role:
            asked.append(_message(role, fields, seen))
        else:
            logged.fill(seen, {"finish_reason": fields.get("finish_reason")})
            said = fields.get("message")
            inner = said if isinstance(said, dict) else {"content": said}
            answered.append(_message("assistant", inner, seen))
    if asked:
        logged.take_arguments(content, asked)
    if answered and REPLY not in content.sections:
        logged.take_reply(seen, content, answered)


def take_early_strands(span: Span, seen: CallObservation, content: Content) -> None:
    """Before version 1, two attributes held what the events do now."""
    text = span.get("gen_ai.prompt")
    if isinstance(asked := parsed(text), list) and logged.take_arguments(content, asked):
        del span.attributes["gen_ai.prompt"]
        seen.gaps |= {grade.MISSING_MEDIA} if _REPLACED in str(text) else set()
    if said := span.take("gen_ai.completion"):
        logged.take_reply(seen, content, [_message("assistant", {"content": said}, seen)])


def read_step(span: Span, seen: StepObservation) -> None:
    """The last message is the step's input."""
    for event in span.events:
        if found := _EVENT.fullmatch(event["name"]):
            fields = event["attributes"]
            if found["role"]:
                seen.input = fields.get("content", seen.input)
            else:
                seen.output = fields.get("message", seen.output)


def _take_events(span: Span) -> list[tuple[str | None, Json]]:
    events = [(event["name"], event["attributes"]) for event in span.events]
    span.events = [event for event in span.events if not _EVENT.fullmatch(event["name"])]
    listed = as_list(parsed(span.get("events")))
    if listed and all(_EVENT.fullmatch(str(dig(event, "event.name"))) for event in listed):
        events += [(event["event.name"], event) for event in listed]
        del span.attributes["events"]
    return [
        (
            found["role"],
            rest(fields, *_NOT_OF_THE_MESSAGE) | parsed_object(fields.get("gen_ai.event.content")),
        )
        for name, fields in events
        if (found := _EVENT.fullmatch(name))
    ]


def _message(role: str, fields: Json, seen: CallObservation) -> Json:
    """Strands writes Bedrock's blocks as JSON text, with tools' results in a user's turn."""
    text: Any = fields.get("content")
    if not (isinstance(text, str) and text.startswith('[{"')):
        return {"role": role, **fields}
    blocks = parsed(text)
    if blocks is None:
        seen.gaps.add(grade.TRUNCATED)
    elif _REPLACED in text:
        seen.gaps |= set() if role == "assistant" else {grade.MISSING_MEDIA}
    has_results = any(dig(block, "toolResult") for block in as_list(blocks))
    return {**fields, "role": "user" if has_results else role, "content": blocks or text}
