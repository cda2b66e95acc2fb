"""Each reason for a grade in brief, with its fix. docs/grades.md has them in full.

A fix in `GAP_FIXES` suits any emitter. One that names an emitter's setting is in `EMITTER_FIXES`.
"""

GAP_FIXES = {
    "no_content": (
        "No messages were logged.",
        "Turn on the emitter's capture of messages.",
    ),
    "truncated": (
        "The text was cut short.",
        "Unset `OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT` and `OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT`.",
    ),
    "redacted": (
        "A placeholder stands for content.",
        "Turn off the redaction of messages, in the emitter or the Collector.",
    ),
    "dropped_attributes": (
        "The span hit its limit of 128 attributes, and no whole body survived.",
        "Raise `OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT`.",
    ),
    "missing_messages": (
        "A message, a part or a tool's result is missing.",
        "Raise `OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT`, and export logs as well as traces.",
    ),
    "missing_media": (
        "An image or file was stripped, or uploaded elsewhere.",
        "Use the recorder, or add OpenInference.",
    ),
    "missing_tool_schemas": (
        "Tools were called, and their definitions were not logged.",
        "Add `opentelemetry-instrumentation-genai-*` or OpenInference.",
    ),
    "missing_schema": (
        "The answer had a schema, and only the name of its class was logged.",
        "Use the recorder.",
    ),
    "missing_system_prompt": (
        "The gateway dropped the system prompt.",
        "Send `system` as a string, or instrument the application too.",
    ),
    "server_history": (
        "The call goes on from history that the provider keeps.",
        "Log the earlier calls too, with the same user, or send the whole history.",
    ),
    "likely_follow_up": (
        "Its tokens have room for an earlier call, and its emitter drops `previous_response_id`.",
        "Add OpenInference or LiteLLM.",
    ),
    "held_by_provider": (
        "The request names a file, private link, vector store or item that the lake does not have.",
        "Send files and retrieved text inline, and ask for `reasoning.encrypted_content`.",
    ),
    "missing_blob": (
        "A body that the record names has not come.",
        "Put the uploaded files in a source.",
    ),
    "hash_mismatch": (
        "The file with that name has other content.",
        "Deliver the right file.",
    ),
    "invalid_request_json": (
        "The request is not JSON. It is stored as it is.",
        "Log the body as it was sent.",
    ),
    "mention_removed": (
        "An erasure replaced a mention in one of its bodies.",
        "Nothing: the text is meant to be gone.",
    ),
    "payload_lost": (
        "A stored file was lost, and `verify --repair` gave up a body.",
        "Deliver the dump again, with `compact --reread`.",
    ),
    "row_lost": (
        "Its row was lost, and `verify --repair` rebuilt it from the payload alone.",
        "Deliver the dump again.",
    ),
    "damaged_archive": (
        "The record came from a corrupt part of a compressed file.",
        "Deliver a sound copy.",
    ),
    "may_lack_parameters": (
        "The emitter may lose parameters such as `tool_choice`.",
        "Add OpenInference.",
    ),
    "may_lack_block_options": (
        "The emitter may lose options such as `cache_control`.",
        "Add OpenInference.",
    ),
    "may_lack_tools": (
        "The emitter may lose tools that were offered and not called.",
        "Add `opentelemetry-instrumentation-genai-*` or OpenInference.",
    ),
    "may_lack_history": (
        "This emitter does not log `previous_response_id`, so a follow-up can look like a first "
        "question.",
        "Add OpenInference or LiteLLM.",
    ),
    "may_lack_tool_turns": (
        "This emitter can leave earlier tool calls and results out of a request.",
        "Upgrade OpenLLMetry.",
    ),
    "may_lack_system_prompt": (
        "It has no system prompt, and this emitter can lose one with no sign.",
        "Send `system` as a string, or instrument the application too.",
    ),
    "may_lack_default_values": (
        "The emitter does not tell defaults from values that were sent.",
        "None is needed for OpenAI, whose defaults they are.",
    ),
    "may_lack_schema": (
        "The span that has the answer's schema has not come, or has expired.",
        "Export all of the Vercel AI SDK's spans.",
    ),
    "may_lack_media": (
        "The emitter leaves images and files out of a message that also has text.",
        "Use the recorder.",
    ),
    "joined_history": (
        "The history was put together from earlier calls, without reasoning that was not returned.",
        "None is needed.",
    ),
    "unpaired_tool_ids": (
        "Tool calls and results have different ids, as with OpenLLMetry and the Responses API. "
        "Their order pairs them.",
        "Add OpenInference.",
    ),
    "before_gateway": (
        "This is the client's request. The gateway may have translated it or added to it.",
        "Turn on the provider's own logs, if it has them.",
    ),
}

EMITTER_FIXES = {
    "native": {
        "no_content": "Put the request body in the record's `request`, or use the recorder.",
        "missing_blob": "Put the bodies that records name in `landing/blobs/`.",
    },
    "otel-genai": {
        "no_content": "Set `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only`. With "
        "openai-v2, set it to `true` and export logs.",
    },
    "openinference": {
        "no_content": "Unset `OPENINFERENCE_HIDE_*`.",
        "redacted": "Unset `OPENINFERENCE_HIDE_*`.",
    },
    "openllmetry": {
        "no_content": "Set `TRACELOOP_TRACE_CONTENT=true`.",
        "dropped_attributes": "Upgrade OpenLLMetry, or raise `OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT`.",
    },
    "anthropic-sdk": {
        "no_content": "Set `ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content`.",
        "truncated": "Raise `max_content_bytes`.",
    },
    "langfuse": {"missing_media": "Set `LANGFUSE_MEDIA_UPLOAD_ENABLED=false`."},
    "litellm": {
        "redacted": "Unset `turn_off_message_logging`.",
        "missing_media": "Set `MAX_BASE64_LENGTH_FOR_LOGGING=0`.",
    },
    "bedrock": {
        "no_content": "Turn on `textDataDeliveryEnabled`.",
        "missing_blob": "Put Bedrock's `data/` folders in a source.",
    },
}
