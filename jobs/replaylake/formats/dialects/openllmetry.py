"""OpenLLMetry: the GenAI conventions with additions, and before those, numbered attributes."""

import re
from typing import Any

from replaylake.formats.dialects import genai
from replaylake.formats.dialects.attributes import (
    looks_cut,
    parsed,
    step_name,
    take_flattened,
    take_numbered,
)
from replaylake.formats.memory import remembered
from replaylake.formats.neutral import sections
from replaylake.formats.neutral.request import Content
from replaylake.formats.neutral.sections import Message, Section
from replaylake.formats.observation import CallObservation, StepObservation
from replaylake.formats.otlp.span import Json, Span
from replaylake.model.records import grade
from replaylake.model.records.billing import OVERCOUNTED_OUTPUT, BilledUnit
from replaylake.model.records.facts import REPLY

EMITTER = "openllmetry"
_KINDS = {"tool": "tool", "agent": "agent", "workflow": "agent"}
_VECTOR_STORES = ("chroma", "lancedb", "marqo", "milvus", "pinecone", "qdrant", "weaviate")
_OWN_ATTRIBUTES = (
    "llm.request.type",
    "llm.usage.total_tokens",
    "gen_ai.is_streaming",
    "gen_ai.prompt.0.role",
    "gen_ai.prompt.0.content",
    "gen_ai.completion.0.role",
)
# OpenTelemetry's own packages have `genai` or a version in their names.
_OWN_SCOPE = re.compile(
    r"@traceloop/|opentelemetry\.instrumentation\."
    r"(openai\.v[01]|openai|anthropic|bedrock|google_generativeai|groq|mistralai|ollama|cohere)\Z"
)
# It adds the count of a stream's first event to that of its last, which already includes it.
_OVERCOUNTS_STREAMS = "opentelemetry.instrumentation.anthropic"
_WHOLE_ANSWERS_ORDER = ["gen_ai.response.model", "gen_ai.response.id"]
_LISTS = ("gen_ai.prompt", "llm.request.functions", "gen_ai.completion")
_BLOCKS = re.compile(r'\[\s*\{\s*"')
_BLOCK_TYPES = re.compile(
    r"(input_|output_)?(text|image|file|audio)|image_url|document|(redacted_)?thinking|refusal"
    r"|\w*tool_(use|result)|search_result|container_upload"
)


def read(span: Span) -> CallObservation | StepObservation | None:
    if span.is_log:
        return None
    kind, request_type = span.get("traceloop.span.kind"), span.get("llm.request.type")
    if kind not in (None, "llm") and not request_type:
        return _read_step(span, _KINDS.get(str(kind), "chain"))
    if str(span.get("db.system")).lower().startswith(_VECTOR_STORES):
        return _read_step(span, "retrieval")
    is_ours = _OWN_SCOPE.match(span.scope) and span.get(
        "gen_ai.request.model", "gen_ai.response.id"
    )
    if not is_ours and span.get(*_OWN_ATTRIBUTES) is None:
        return None

    is_cut = looks_cut(span, "gen_ai.prompt.")
    is_numbered = "gen_ai.prompt.0.role" in span.attributes
    may_overcount = span.scope == _OVERCOUNTS_STREAMS and not _is_whole_answer(span)
    genai.take_details(span)
    # First, so that the names which are left are the same from call to call.
    lists = [take_flattened(span, prefix) for prefix in _LISTS]
    seen = genai.read_call(span, EMITTER)
    content = seen.content
    assert content
    content.is_chat &= request_type not in ("embedding", "rerank")
    _read_numbered(lists, seen, content)
    _read_parameters(span, content.parameters)
    if may_overcount and seen.columns.get("output_tokens"):
        units = seen.columns.get("billed_units") or ()
        seen.columns["billed_units"] = (*units, BilledUnit(OVERCOUNTED_OUTPUT, 1))
    if is_cut:
        seen.gaps.add(grade.TRUNCATED)
    messages = content.sections.get("messages")
    if span.name.endswith(".response"):
        seen.gaps.add(grade.MAYBE_HISTORY)
        if messages and messages.roles == ("system",):  # it leaves out tool results
            seen.gaps.add(grade.MISSING_MESSAGES)
        elif is_numbered and "tools" in content.sections:
            seen.gaps.add(grade.MAYBE_TOOL_TURNS)
    elif messages and messages.has_link:
        # It uploads an image and leaves a link, which looks like one that the application sent.
        seen.gaps.add(grade.MISSING_MEDIA)
    return seen


def _is_whole_answer(span: Span) -> bool:
    """The span of `messages.stream()` has no flag, and differs only in its attributes' order.

    A whole answer's model comes before its id, and a stream's after. Sorted, both look streamed.
    """
    order = [name for name in span.attributes if name in _WHOLE_ANSWERS_ORDER]
    is_flagged = span.get("gen_ai.is_streaming", "llm.is_streaming") is True
    return order == _WHOLE_ANSWERS_ORDER and not is_flagged


def _read_step(span: Span, kind: str) -> StepObservation:
    return StepObservation(
        emitter=EMITTER,
        kind=kind,
        name=span.get("traceloop.entity.name") or step_name(span),
        input=span.take("traceloop.entity.input"),
        output=span.take("traceloop.entity.output"),
    )


def _read_numbered(
    lists: list[tuple[list[Json], bool]], seen: CallObservation, content: Content
) -> None:
    (prompts, has_all_prompts), (functions, has_all_tools), (completions, _) = lists
    if prompts and "messages" not in content.sections:
        messages, gaps = zip(*map(_recall_prompt, prompts), strict=True)
        content.sections["messages"] = sections.section_of(list(messages))
        seen.gaps.update(*gaps)
        if not any("content" in prompt for prompt in prompts):
            seen.gaps.add(grade.NO_CONTENT)
    if completions and REPLY not in content.sections:
        content.sections[REPLY] = sections.reply(_choices(completions))
        reasons = (completion.get("finish_reason") for completion in completions)
        seen.columns["finish_reason"] = seen.columns["finish_reason"] or next(
            filter(None, reasons), None
        )
        # Responses have no reason. The provider's own tools, which it runs, have no arguments.
        if any(name.endswith(".arguments") for name in completions[0]):
            seen.columns["finish_reason"] = seen.columns["finish_reason"] or "tool_calls"
    if functions:
        tools, is_cut = _read_functions(functions)
        content.sections.setdefault("tools", tools)
        seen.gaps |= {grade.TRUNCATED} if is_cut else set()
    seen.gaps |= set() if has_all_prompts else {grade.MISSING_MESSAGES}
    seen.gaps |= set() if has_all_tools else {grade.MISSING_TOOL_SCHEMAS}


def _read_prompt(fields: Json) -> tuple[Message, tuple[str, ...]]:
    gaps: set[str] = set()
    return sections.read_as_json(_message(fields, gaps)), tuple(gaps)


_recall_prompt = remembered(_read_prompt, sections.HISTORY_BYTES)


@remembered
def _read_functions(given: list[Json]) -> tuple[Section, bool]:
    """Also say whether a schema was cut."""
    functions, is_cut = list(map(dict, given)), False
    for function in functions:
        for name in function.keys() & {"parameters", "input_schema"}:
            schema = parsed(function[name])
            is_cut |= schema is None
            function[name] = function[name] if schema is None else schema
    return sections.tools(functions), is_cut


def _message(fields: Json, gaps: set[str]) -> Json:
    calls, _ = take_numbered(message := fields.copy(), "tool_calls")
    return message | {"content": _content(message.get("content"), gaps), "tool_calls": calls}


def _content(text: Any, gaps: set[str]) -> Any:
    """A list of blocks is written as JSON, with nothing to tell it from text that is JSON."""
    if not isinstance(text, str) or not _BLOCKS.match(text):
        return text
    blocks = parsed(text)
    if blocks is None and re.match(r'\[\{"type": "(text|image|tool_result)', text):
        gaps.add(grade.TRUNCATED)
    are_blocks = isinstance(blocks, list) and all(
        isinstance(block, dict) and _BLOCK_TYPES.fullmatch(str(block.get("type")))
        for block in blocks
    )
    return blocks if are_blocks else text


def _choices(completions: list[Json]) -> list[Json]:
    """Thinking is logged as a completion of its own, before the one that it belongs to."""
    choices, thoughts = [], []
    for completion in completions:
        if completion.get("role") == "thinking":
            thoughts.append({"type": "thinking", "thinking": completion.get("content")})
        else:
            choices.append(_message(completion, set()) | {"thinking_blocks": thoughts})
            thoughts = []
    return [*choices, {"thinking_blocks": thoughts}] if thoughts else choices


def _read_parameters(span: Span, parameters: Json) -> None:
    for name in ("frequency_penalty", "presence_penalty", "top_k"):
        parameters.setdefault(name, span.take(f"llm.{name}"))
    if isinstance(schema := parsed(parameters.get("structured_output_schema")), dict):
        del parameters["structured_output_schema"]
        wrapped = schema if "schema" in schema else {"schema": schema}
        parameters["response_format"] = {"type": "json_schema", "json_schema": wrapped}
