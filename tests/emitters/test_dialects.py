"""What each emitter's fields mean, in cases that the captures do not have."""

import json
import re

import pytest

from replaylake.formats import dialects
from replaylake.formats.dump import read_document
from replaylake.formats.framing import Document
from replaylake.formats.observation import Settings
from replaylake.model.records import grade
from replaylake.wire import messages
from tests.support.emitters import ANTHROPIC_SDK, bedrock, chat, litellm, otlp, span, text
from tests.support.lakes import NOW
from tests.support.paths import PROJECT

HELLO = [{"role": "user", "content": "Hello"}]
TOOL_CALL = {"role": "assistant", "parts": [{"type": "tool_call", "id": "t", "name": "find"}]}
TOOL_RESULT = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "t", "response": ""}]}
STORED_DOCUMENT = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
OPENINFERENCE = {"openinference.span.kind": "LLM", "llm.system": "openai"}
FLAT = {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "Hi"}


def read(dump):
    ((_, record),) = read_document(Document(json.dumps(dump).encode(), 1, 0), Settings(NOW))
    return record.facts, {name: b"".join(parts) for name, parts in record.bodies.items()}


def one(attributes, scope="an.application", **fields):
    return otlp(span(1, attributes, scope=scope, **fields))


def genai(*messages, **attributes):
    return one(chat(gen_ai__input__messages=json.dumps(messages), **attributes))


def numbered(*contents, start=0):
    attributes = {"llm.request.type": "chat"}
    for n, content in enumerate(contents, start):
        attributes |= {f"gen_ai.prompt.{n}.role": "user", f"gen_ai.prompt.{n}.content": content}
    return one(attributes)


def langfuse(**fields):
    fields = {"type": "generation", "input": HELLO} | fields
    as_text = {k: v if isinstance(v, str) else json.dumps(v) for k, v in fields.items()}
    return one({f"langfuse.observation.{k.replace('__', '.')}": v for k, v in as_text.items()})


def anthropic_through_litellm(**fields):
    return litellm(call_type="anthropic_messages", **{"prompt_tokens": 12} | fields)


def responses(*parts, tokens=20, **attributes):
    """As OpenLLMetry logs a call of the Responses API."""
    messages = json.dumps([{"role": "user", "parts": parts}])
    attributes |= {"gen_ai__input__messages": messages, "response_id": f"resp_{1:032}"}
    attributes = chat(tokens=tokens, **attributes)
    return one(attributes, scope="opentelemetry.instrumentation.openai.v1", name="openai.response")


def adk(usage):
    logged = {
        "request": {"contents": [{"role": "user", "parts": [{"text": "What is this?"}]}]},
        "response": {"usage_metadata": {"prompt_token_count": 300} | usage},
    }
    attributes = {f"gcp.vertex.agent.llm_{name}": json.dumps(v) for name, v in logged.items()}
    return one(attributes, name="call_llm")


def sdk_arguments(name="messages.create", **arguments):
    value = json.dumps({"model": "m", "messages": HELLO} | arguments)
    return one(OPENINFERENCE | FLAT | {"input.value": value}, name=name)


QUESTION = {"type": "text", "content": "And in blue?"}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
WRAPPER = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}

LOSSES = {
    "no_content": [one(chat(...)), genai(), litellm(messages=[]), langfuse(input={"order": 7})],
    "truncated": [
        one(chat(gen_ai__tool__definitions='[{"name": "fi')),
        numbered("x" * 2048),
        langfuse(input="x" * 1024),
        one(chat(anthropic__content__truncated=True), scope=ANTHROPIC_SDK),
        langfuse(input='[{"role": "user", "cont'),
        one(OPENINFERENCE | {"input.value": '{"model": "sm'}),
        litellm(messages=[{"role": "user", "content": "ab... (litellm_truncated 90 chars)"}]),
    ],
    "redacted": [
        one(chat(gen_ai__input__messages="****")),
        langfuse(input="<fully masked due to failed mask function>"),
        one(OPENINFERENCE | {"input.value": '{"model": "m", "input": "__REDACTED__"}'}),
    ],
    "dropped_attributes": [one(chat(), droppedAttributesCount=1)],
    "missing_messages": [
        numbered("Hi", start=1),
        genai({"role": "user", "parts": []}),
        genai({"role": "user", "parts": [{"type": "anthropic_search_result"}]}),
    ],
    "missing_media": [
        adk({"prompt_tokens_details": [{"modality": "TEXT"}, {"modality": "IMAGE"}]}),
        responses({"type": "file", "file_id": None, "filename": "invoice.pdf"}),
        bedrock(sent={"inputBodyJson": {"messages": [{"content": [{"image": {"source": {}}}]}]}}),
        genai({"role": "user", "parts": [{"type": "blob", "modality": "image", "content": ""}]}),
        bedrock(sent={"inputBodyJson": {"messages": ["s3://b/BedrockModelInvocationLogs/a.png"]}}),
    ],
    "missing_tool_schemas": [
        genai(TOOL_CALL, TOOL_RESULT),
        one(chat(gen_ai__tool__definitions='[{"type": "function", "name": "find"}]')),
    ],
    "missing_schema": [
        sdk_arguments("messages.parse", output_format="<class 'Order'>"),
        one(chat(gen_ai__request__response_format="<class 'app.Order'>")),
        one(chat(gen_ai__request__a_new_name="<class 'app.Order'>")),
    ],
    "missing_system_prompt": [anthropic_through_litellm(prompt_tokens=900)],
    "held_by_provider": [
        sdk_arguments(input=[{"type": "item_reference", "id": "msg_1"}]),
        sdk_arguments(input=[{"type": "reasoning", "id": "rs_1", "summary": []}]),
        sdk_arguments(
            input=[{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]
        ),
        sdk_arguments(tools=[{"type": "code_interpreter", "container": "cntr_1"}]),
        sdk_arguments(messages=HELLO, container="container_1"),
        sdk_arguments(messages=[{"role": "user", "content": [STORED_DOCUMENT]}]),
        litellm(messages=[{"role": "user", "content": [STORED_DOCUMENT]}]),
    ],
    "server_history": [
        responses(QUESTION, tokens=900),
        responses(QUESTION, tokens=40, gen_ai__output__messages=json.dumps([text("ai", "Bob")])),
        sdk_arguments(prompt={"id": "pmpt_1"}),
        litellm(model_parameters={"prompt": {"id": "pmpt_1"}}),
        litellm(model_parameters={"conversation": "conv_1"}),
        one(chat(gen_ai__request__previous_response__id="resp_1")),
    ],
}


@pytest.mark.parametrize(("gap", "dump"), [(g, d) for g, dumps in LOSSES.items() for d in dumps])
def test_a_loss_is_named(gap, dump):
    call, _ = read(dump)
    assert call.replay_grade == "incomplete"
    assert grade.INCOMPLETE_GAPS & {*call.replay_gaps} == {gap}


@pytest.mark.parametrize(
    "dump",
    [
        genai(text("user", 'Why does my log say "__REDACTED__" or [REDACTED]?')),
        genai({"role": "user", "parts": [{"type": "uri", "uri": "https://example.com/a.png"}]}),
        numbered('[{"type": "shoe", "size": 42}]', "x" * 2047),
        anthropic_through_litellm(),
        anthropic_through_litellm(prompt_tokens=900, messages=[HELLO[0] | {"content": [PICTURE]}]),
        responses(QUESTION),
        responses(QUESTION, tokens=9000, gen_ai__tool__definitions='[{"type": "web_search"}]'),
        responses({"type": "uri", "uri": "https://example.com/a.png"}, tokens=900),
        one(chat(gen_ai__request__client="<class 'openai.ChatCompletion'>")),
        langfuse(input="A prompt as plain text"),
        one(OPENINFERENCE | FLAT | {"input.value": '{"model": "small", "messages": [{"ro'}),
        one(
            OPENINFERENCE | FLAT | {"input.value": json.dumps({"model": "m", "messages": HELLO})},
            scope="openinference.instrumentation.langchain",
        ),
    ],
)
def test_a_call_with_every_message_is_rebuilt(dump):
    call, bodies = read(dump)
    assert (call.replay_grade, call.api) == ("rebuilt", "neutral.chat")
    assert json.loads(bodies["request"])["messages"][0]["role"] == "user"


@pytest.mark.parametrize("prompt", ['{"order": 7}', "[1] Why?", '"Hi" in French?', "[1, 2]"])
def test_a_prompt_that_looks_like_json_stays_text(prompt):
    call, bodies = read(langfuse(input=prompt, model__parameters=WRAPPER))
    assert call.replay_grade == "rebuilt"
    assert json.loads(bodies["request"])["messages"] == [text("user", prompt)]


def test_a_list_of_things_is_not_taken_for_blocks():
    things = '[{"type": "textbook"}, {"type": "profile"}]'
    assert json.loads(read(numbered(things))[1]["request"])["messages"] == [text("user", things)]


def test_a_data_uri_is_an_image_that_is_there():
    call, bodies = read(responses({"type": "uri", "uri": "data:image/png;base64,AAAA"}))
    assert call.replay_grade == "rebuilt"
    (message,) = json.loads(bodies["request"])["messages"]
    assert message["parts"] == [{"type": "blob", "mime_type": "image/png", "content": "AAAA"}]


def test_betas_are_a_header_and_no_part_of_the_body():
    call, bodies = read(sdk_arguments("beta.messages.create", betas=["files"]))
    assert call.replay_grade == "exact"
    assert json.loads(bodies["request"]) == {"model": "m", "messages": HELLO}
    assert json.loads(bodies["extra"])["attributes"]["betas"] == ["files"]


def test_every_reason_is_documented():
    page = (PROJECT / "docs/grades.md").read_text()
    listed = set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE))
    assert listed - {"exact", "rebuilt", "incomplete"} == grade.INCOMPLETE_GAPS | grade.REBUILT_GAPS


def test_the_status_tells_server_errors_apart():
    failure = {"error_class": "InternalServerError", "error_code": "503"}
    assert read(litellm(status="failure", error_information=failure))[0].error_class == "overloaded"


@pytest.mark.parametrize(
    "dump",
    [
        one(chat(gen_ai__operation__name="fetch_response")),
        one(chat(..., gen_ai__operation__name=...), scope=ANTHROPIC_SDK),  # counting tokens
        sdk_arguments("messages.count_tokens"),
    ],
)
def test_naming_a_model_does_not_make_a_call(dump):
    assert read(dump)[0].kind == "chain"


@pytest.mark.parametrize(
    ("dump", "api"),
    [
        (litellm(call_type="aembedding", messages=["a text"]), "neutral.other"),
        (one(chat(gen_ai__operation__name="embeddings")), "neutral.other"),
        (litellm(call_type="agenerate_content"), "neutral.chat"),
        (bedrock(operation="InvokeModel"), "bedrock.invoke"),
        (bedrock(answered={"outputBodyJson": "{not JSON"}), "bedrock.converse"),
    ],
)
def test_the_api_says_how_a_request_can_be_sent(dump, api):
    assert read(dump)[0].api == api


def test_a_gateways_housekeeping_is_ignored_unless_it_cost_something(local_lake):
    fetched = litellm("fetched", call_type="aget_responses", response_cost=0)
    batch = litellm("batch", "batch_1", call_type="aretrieve_batch")
    assert local_lake.load(fetched, batch).records.ignored == 1
    assert [row["call_id"] for row in local_lake.calls()] == ["batch"]


def test_text_that_is_cut_is_still_kept():
    _, bodies = read(one(chat(gen_ai__input__messages='[{"role": "user", "parts": [{"con')))
    assert json.loads(bodies["extra"])["attributes"]["gen_ai.input.messages"].endswith('{"con')


def test_invented_parameters_are_not_sent_ones():
    invented = {"max_tokens": "Infinity", "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
    call, bodies = read(langfuse(model__parameters=invented | {"temperature": 0}))
    assert (call.temperature, call.top_p, call.max_tokens) == (0, None, None)
    assert json.loads(bodies["request"])["parameters"] == {"temperature": 0}
    assert read(langfuse(model__parameters={"top_p": 1}))[0].top_p == 1  # logged by hand


GEMINI = {
    "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 2, "thoughtsTokenCount": 5}
}
OLDER_BEDROCK = {
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 3, "cache_read_input_tokens": 9},
}


@pytest.mark.parametrize(
    ("dump", "expected"),
    [
        (bedrock(), (100, 90, 5, None)),
        (
            bedrock(answered={"outputBodyJson": OLDER_BEDROCK}, input={"inputTokenCount": 3}),
            (12, 9, 5, None),
        ),
        (bedrock(errorCode="ThrottlingException"), (None, None, None, None)),
        (one(chat(tokens=10, gen_ai__usage__cache_read__input_tokens=90)), (10, 90, 1, None)),
        (
            one(
                chat(tokens=90, gen_ai__usage__total_tokens=130),
                scope="opentelemetry.instrumentation.google_generativeai",
            ),
            (90, None, 40, 31),
        ),
        (one(OPENINFERENCE | {"output.value": json.dumps(GEMINI)}), (9, None, 7, 5)),
        (
            langfuse(
                usage_details={"input": 3, "input_cached_tokens": 9, "output": 2, "total": 14}
            ),
            (12, 9, 2, None),
        ),
        (langfuse(usage_details=OLDER_BEDROCK["usage"]), (12, 9, None, None)),
        (litellm(prompt_tokens=0, completion_tokens=0), (None, None, None, None)),
    ],
)
def test_tokens_follow_one_convention(dump, expected):
    call, _ = read(dump)
    counts = call.input_tokens, call.cache_read_tokens, call.output_tokens, call.reasoning_tokens
    assert counts == expected


@pytest.mark.parametrize(
    ("attributes", "kind"),
    [
        ({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": "Lyon"}, "tool"),
        ({"openinference.span.kind": "RETRIEVER", "output.value": "Lyon"}, "retrieval"),
        ({"traceloop.span.kind": "workflow", "traceloop.entity.output": "Lyon"}, "agent"),
        ({"langfuse.observation.type": "span", "langfuse.observation.output": "Lyon"}, "chain"),
    ],
)
def test_a_steps_result_is_payload(attributes, kind):
    event, bodies = read(one(attributes, name="Look up Zoé in Lyon"))
    assert (event.kind, bodies["response"]) == (kind, b"Lyon")
    assert "Lyon" not in repr(event)


def test_an_agent_is_named_by_its_span():
    event, _ = read(one({"gen_ai.operation.name": "invoke_agent"}, name="invoke_agent support"))
    assert (event.kind, event.name) == ("agent", "support")


def test_each_apis_messages_come_to_one_shape():
    call = {"type": "tool_call", "id": "t", "name": "find", "arguments": "{}"}
    result = {"type": "tool_call_response", "id": "t", "response": "Lyon"}
    image = {"type": "blob", "modality": "image", "mime_type": "image/png", "content": "AAAA"}
    function = {"name": "find", "arguments": "{}"}
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    uri = "data:image/png;base64,AAAA"
    cases = [
        ({"role": "assistant", "tool_calls": [{"id": "t", "function": function}]}, call),
        ({"type": "function_call", "call_id": "t", **function}, call),
        ({"content": [{"type": "tool_use", "id": "t", "name": "find", "input": "{}"}]}, call),
        ({"role": "tool", "tool_call_id": "t", "content": "Lyon"}, result),
        ({"type": "function_call_output", "call_id": "t", "output": "Lyon"}, result),
        ({"content": [{"type": "tool_result", "tool_use_id": "t", "content": "Lyon"}]}, result),
        ({"content": [{"type": "image_url", "image_url": {"url": uri}}]}, image),
        ({"content": [{"type": "input_image", "image_url": uri}]}, image),
        ({"content": [{"type": "image", "source": source}]}, image),
    ]
    for given, part in cases:
        assert messages.message(given)["parts"] == [part]
        assert messages.part(part) == part


def test_history_is_stored_once(local_lake):
    turns = [text("user", f"Turn {n} of the talk") for n in range(6)]
    calls = [
        chat(response_id=f"r{n}", gen_ai__input__messages=json.dumps(turns[:n])) for n in (2, 4, 6)
    ]
    local_lake.load(otlp(*(span(n, call, at=(n, n + 1)) for n, call in enumerate(calls, 1))))
    (thread,) = local_lake.rows("payloads")
    assert b"".join(thread["parts"]).count(b"Turn 1 of") == 1


def test_the_documented_dialect_works(monkeypatch):
    page = (PROJECT / "docs/adding-a-dialect.md").read_text()
    module = {}
    exec(page.split("```python")[1].split("```")[0], module)
    monkeypatch.setattr(dialects, "DIALECTS", (module["read"], *dialects.DIALECTS))
    call, bodies = read(one({"acme.model": "m", "acme.messages": json.dumps(HELLO)}))
    assert (call.emitter, call.replay_grade) == ("acme", "rebuilt")
    assert json.loads(bodies["request"])["messages"] == [text("user", "Hello")]


@pytest.mark.parametrize(
    ("attributes", "is_a_call"),
    [
        ({"model": "m", "question": "a", "response": "b"}, True),
        ({"app.model_version": "m", "app.prompt_text": "a"}, True),
        ({"app.input_json": "[]", "app.metadata": '{"model": "m"}'}, True),
        ({"app.request.model": "m", "app.data.inputs": "{}"}, True),
        ({"prompt": "a", "completion": "b"}, True),
        ({"model": "Order", "http.request.method": "GET", "http.response.status_code": 200}, False),
        ({"request": "a", "response": "b"}, False),
    ],
)
def test_a_span_that_may_be_a_model_call_is_not_ignored(attributes, is_a_call):
    dump = Document(json.dumps(one(attributes)).encode(), 1, 0)
    ((_, finding),) = read_document(dump, Settings(NOW))
    assert (getattr(finding, "cause", None) == "unread_model_call") == is_a_call


@pytest.mark.slow
def test_named_paths_with_only_unread_calls_and_other_spans_fail(local_lake):
    dump = local_lake.scratch / "spans.json"
    dump.write_text(json.dumps(otlp(span(1, {"prompt": "a", "completion": "b"}), span(2, {}))))
    assert local_lake.cli("compact", dump).exit_code == 1
