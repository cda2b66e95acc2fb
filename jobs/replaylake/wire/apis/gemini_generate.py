"""Google's generateContent, of the Gemini API and Vertex AI."""

from typing import Any

from replaylake.model.records.billing import MAPS_SEARCH, WEB_SEARCH, billed_searches
from replaylake.wire import parts, result
from replaylake.wire.api import Api
from replaylake.wire.conversation import Conversation
from replaylake.wire.jsontext import Json, as_list, as_object, dig, first
from replaylake.wire.parts import BLOB, FILE, REASONING, TEXT
from replaylake.wire.reply import Reply
from replaylake.wire.schemas import map_schemas
from replaylake.wire.streams import append, last

_MODES = {"AUTO": "auto", "VALIDATED": "auto", "NONE": "none", "ANY": "required"}


def _read_reply(events: list[Json]) -> Reply:
    finish = result.finish_reason(last(events, "candidates", 0, "finishReason"))
    contents = (dig(event, "candidates", 0, "content", "parts") for event in events)
    said = [part for listed in contents if isinstance(listed, list) for part in listed]
    if finish == "stop" and any(dig(part, "functionCall") for part in said):
        finish = "tool_calls"
    elif last(events, "promptFeedback", "blockReason"):
        finish = "content_filter"
    reply = Reply(
        response_id=last(events, "responseId"),
        model_returned=last(events, "modelVersion"),
        finish_reason=finish,
        usage_object=_usage(events),
    )
    groundings = (dig(event, "candidates", 0, "groundingMetadata") for event in reversed(events))
    if grounding := next(filter(None, groundings), None):
        _count_searches(reply, grounding, last(events, "candidates", 0, "urlContextMetadata"))
    return reply


def _usage(events: list[Json]) -> Any:
    """Some chunks of Vertex AI have only the traffic type."""
    given = [event["usageMetadata"] for event in events if event.get("usageMetadata")]
    counted = [usage for usage in given if dig(usage, "promptTokenCount")]
    return (counted or given or [None])[-1]


def _count_searches(reply: Reply, grounding: Any, fetched_pages: Any) -> None:
    queries = len([query for query in as_list(dig(grounding, "webSearchQueries")) if query])
    uses_maps = any(dig(chunk, "maps") for chunk in as_list(dig(grounding, "groundingChunks")))
    uses = billed_searches(reply.model_returned, queries)
    reply.hosted_tools = {MAPS_SEARCH: uses or 1} if uses_maps else {WEB_SEARCH: uses}
    if dig(grounding, "retrievalQueries") and not uses_maps:  # of the customer's own data
        reply.hosted_tools["retrieval"] = 1
    others = as_object(grounding).keys() - {"webSearchQueries", "retrievalQueries"}
    reply.hosted_tools["other_search"] = sum(
        len(as_list(grounding[name])) for name in others if name.endswith("Queries")
    )
    if queries and not fetched_pages:  # the fee covers what a search adds to the prompt
        usage = dict(as_object(reply.usage_object))
        found, total = usage.pop("toolUsePromptTokenCount", 0), usage.get("totalTokenCount")
        if isinstance(found, int) and isinstance(total, int):
            reply.usage_object = usage | {"totalTokenCount": total - found}


def _read_choices(events: list[Json]) -> list[list[Any]]:
    choices: dict[Any, list[Json]] = {0: []} if last(events, "promptFeedback") else {}
    for event in events:
        for position, candidate in enumerate(as_list(event.get("candidates"))):
            said = choices.setdefault(candidate.get("index", position), [])
            for part in as_list(dig(candidate, "content", "parts")):
                is_text = said and "text" in part and "text" in said[-1]
                if is_text and part.get("thought") == said[-1].get("thought"):
                    append(said[-1], part, "text")
                else:
                    said.append(dict(part))
    return [[{"parts": said}] for said in choices.values()]


def _interpret_part(part: Json) -> Json | None:
    if part.get("thought") and part.get("type") in (TEXT, None):
        return parts.rest(part, "thought") | {"type": REASONING}
    if "type" in part:
        return None
    # The Python SDK logs its own spelling.
    for name, convert in (("function_call", parts.call), ("function_response", parts.result)):
        if isinstance(part.get(name), dict):
            return convert(part[name])
    if inline := first(part, "inlineData", "inline_data"):
        mime_type = first(inline, "mimeType", "mime_type")
        return {"type": BLOB, "mime_type": mime_type, "content": dig(inline, "data")}
    if held := first(part, "fileData", "file_data"):
        return {"type": FILE, "file_id": first(held, "fileUri", "file_uri")}
    return None


def _interpret_request(talk: Conversation) -> None:
    for tool in talk.tools:
        schema = tool.pop("parametersJsonSchema", None) or tool.get("parameters")
        tool |= {"parameters": map_schemas(schema, _as_json_schema)} if schema else {}
    if config := talk.take("functionCallingConfig"):
        allowed, mode = as_list(dig(config, "allowedFunctionNames")), str(dig(config, "mode"))
        talk.tool_choice = {"name": allowed[0]} if len(allowed) == 1 else _MODES.get(mode.upper())
        if len(allowed) > 1:
            talk.losses.add("parameter tool_choice")
    schema = talk.take("responseJsonSchema", "responseSchema")
    if talk.take("responseMimeType") == "application/json" or schema:
        talk.output = {"name": "answer", "schema": map_schemas(schema, _as_json_schema)}


def _as_json_schema(node: Json) -> Json:
    """Gemini's schemas are OpenAPI's, with the types in capitals."""
    node.pop("propertyOrdering", None)
    if isinstance(kind := node.get("type"), str):
        node["type"] = [kind.lower(), "null"] if node.pop("nullable", None) else kind.lower()
    return node


API = Api(
    name="gemini.generate",
    is_response=lambda event: "candidates" in event or "usageMetadata" in event,
    read_reply=_read_reply,
    read_choices=_read_choices,
    history="contents",
    system=("systemInstruction", "system_instruction"),
    repeated=("tools", "toolConfig"),
    groups=("generationConfig", "generation_config", "toolConfig"),
    spellings={
        "maxOutputTokens": "max_tokens",
        "topP": "top_p",
        "topK": "top_k",
        "stopSequences": "stop",
        "candidateCount": "n",
        "presencePenalty": "presence_penalty",
        "frequencyPenalty": "frequency_penalty",
    },
    marker="contents",
    # As the API, its SDK and the Interactions API spell them.
    on_server={"cachedContent": (), "cached_content": (), "previous_interaction_id": ()},
    untyped_parts={
        "text": parts.text,
        "functionCall": parts.inside("functionCall", parts.call),
        "functionResponse": parts.inside("functionResponse", parts.result),
    },
    tool_lists=("function_declarations", "functionDeclarations"),
    interpret_part=_interpret_part,
    interpret_request=_interpret_request,
)
