"""Bedrock, Gemini and embeddings; providers and spans; and calls that are not recorded."""

import base64
import gc
import json
import struct
import tomllib
import zlib
from datetime import UTC, datetime

import boto3
import httpx
import openai
import pytest
from botocore.config import Config
from botocore.exceptions import EndpointConnectionError, EventStreamError
from opentelemetry.sdk.trace import TracerProvider

from replaylake.capture import Mask, Recorder, context
from tests.capture.test_recorder import KEY, MASK, records, written
from tests.support.models import Reply, model_server
from tests.support.paths import PROJECT

CLAUDE = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
ASKED = [{"role": "user", "content": [{"text": "Où?"}]}]
USAGE = {"inputTokens": 9, "outputTokens": 2, "totalTokens": 11}
STREAM = {"content-type": "application/vnd.amazon.eventstream"}
ADDRESS = "zoe.quill@example.org"


@pytest.fixture
def server():
    with model_server() as running:
        running.compresses = False  # Bedrock never does
        yield running


def bedrock(recorder, url, attempts=1):
    config = Config(retries={"mode": "standard", "total_max_attempts": attempts})
    client = boto3.Session(region_name="us-east-1").client(
        "bedrock-runtime", endpoint_url=url, config=config
    )
    return recorder.wrap(recorder.wrap(client))


def message(kind, content, message_type="event"):
    named = {f":{message_type}-type": kind, ":message-type": message_type}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps(content | {"p": "abcdefgh"}).encode()
    data = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    data += struct.pack(">I", zlib.crc32(data)) + headers + payload
    return data + struct.pack(">I", zlib.crc32(data))


def converse_stream(*pieces):
    deltas = ({"contentBlockIndex": 0, "delta": {"text": piece}} for piece in pieces)
    return [
        message("messageStart", {"role": "assistant"}),
        *(message("contentBlockDelta", delta) for delta in deltas),
        message("messageStop", {"stopReason": "end_turn"}),
        message("metadata", {"usage": USAGE, "metrics": {"latencyMs": 5}}),
    ]


def chunks(*events):
    packed = (base64.b64encode(json.dumps(event).encode()).decode() for event in events)
    return b"".join(message("chunk", {"bytes": text}) for text in packed)


def posting(recorder, answer=b"{}"):
    """A client whose requests, to whatever address, are answered in this process."""
    transport = httpx.MockTransport(lambda _: httpx.Response(200, content=answer))
    return recorder.wrap(httpx.Client(transport=transport)).post


@pytest.mark.slow
def test_bedrock_gemini_and_embeddings_load_with_their_usage(local_lake, server):
    whole = {"output": {"message": ASKED[0]}, "stopReason": "end_turn", "usage": USAGE}
    start = {"id": "m1", "type": "message", "model": "claude", "usage": {"input_tokens": 9}}
    end = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}}
    counted = {"x-amzn-bedrock-input-token-count": "9", "x-amzn-bedrock-output-token-count": "2"}
    metrics = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 9, "outputTokenCount": 2}}
    claude = {"type": "message_start", "message": start}, {"type": "message_delta"} | end
    replies = iter(
        [
            Reply(body=json.dumps(whole).encode()),
            Reply(body=b"".join(converse_stream("In ", "Lyon")), headers=STREAM),
            Reply(body=chunks(*claude), headers=STREAM),
            Reply(body=b'{"generation": "Lyon"}', headers=counted),
            Reply(body=chunks({"generation": "Lyon"} | metrics), headers=STREAM),
            Reply(body=b'{"embedding": [0.5]}', headers={"x-amzn-bedrock-input-token-count": "9"}),
            Reply(body=b'{"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 9}}'),
        ]
    )
    server.answer = lambda _: next(replies)
    recorder = Recorder(f"{local_lake.url}/landing")
    client, llama = (
        bedrock(recorder, server.url),
        {"modelId": "meta.llama3", "body": '{"prompt":"?"}'},
    )
    gemini = {
        "candidates": [{"finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 2},
    }

    with context(tenant="acme", user="u1"):
        arn = f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/{CLAUDE}"
        assert client.converse(modelId=arn, messages=ASKED)["usage"] == USAGE
        assert len(list(client.converse_stream(modelId=CLAUDE, messages=ASKED)["stream"])) == 5
        body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "messages": ASKED})
        list(client.invoke_model_with_response_stream(modelId=CLAUDE, body=body)["body"])
        assert json.load(client.invoke_model(**llama)["body"]) == {"generation": "Lyon"}
        list(client.invoke_model_with_response_stream(**llama)["body"])
        client.invoke_model(modelId="amazon.titan-embed-text-v2:0", body=b'{"inputText":"?"}')
        embedder = recorder.wrap(openai.OpenAI(base_url=server.url, api_key=KEY))
        embedder.embeddings.create(model="text-embedding-3-small", input="?")
        posting(recorder, json.dumps(gemini).encode())(
            "https://generativelanguage.googleapis.com/v1beta/models/gemini-x:generateContent",
            json={"contents": [{"parts": [{"text": "?"}]}]},
        )
    recorder.flush()
    local_lake.now = datetime.now(UTC)
    local_lake.compact()

    rows = local_lake.sql(
        """SELECT api, provider, model_requested, input_tokens, coalesce(output_tokens, 0), status,
        replay_grade FROM calls ORDER BY step"""
    )
    assert [tuple(row.values()) for row in rows] == [
        (*row, "ok", "exact")
        for row in (
            *[("bedrock.converse", "bedrock", CLAUDE, 9, 2)] * 2,
            ("anthropic.messages", "bedrock", CLAUDE, 9, 2),
            *[("bedrock.invoke", "bedrock", "meta.llama3", 9, 2)] * 2,
            ("bedrock.embed", "bedrock", "amazon.titan-embed-text-v2:0", 9, 0),
            ("openai.embeddings", None, "text-embedding-3-small", 9, 0),
            ("gemini.generate", "google", "gemini-x", 9, 2),
        )
    ]
    exported = {line["request"].encode() for line in local_lake.export()}
    assert exported >= {seen.body for seen in server.seen}


@pytest.mark.slow
def test_each_bedrock_attempt_is_a_record_however_it_ends(tmp_path, server, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    events = converse_stream("In ", "Lyon")
    failure = message("throttlingException", {"message": "Slow down"}, "exception")
    replies = iter(
        [
            Reply(status=503),
            Reply(body=b"".join(events), headers=STREAM),
            Reply(body=events[0] + failure, headers=STREAM),
        ]
    )
    server.answer = lambda _: next(replies)
    recorder, question = Recorder(tmp_path), {"modelId": CLAUDE, "messages": ASKED}
    client = bedrock(recorder, server.url, attempts=2)

    client.converse_stream(**question)["stream"].close()
    with pytest.raises(EventStreamError):
        list(client.converse_stream(**question)["stream"])
    with pytest.raises(EndpointConnectionError):
        bedrock(recorder, server_that_has_gone()).converse(**question)
    gc.collect()  # the SDK leaves a failed stream open

    busy, closed, failed, unreached = records(recorder, tmp_path)
    assert (busy["http_status"], closed["error"]) == (503, "cancelled")
    assert closed["retry"] == {"attempt": 2, "previous_call_id": busy["call_id"]}
    assert '{"error":{"type":"throttlingException"' in failed["response"]
    assert unreached["error"] == "EndpointConnectionError"


def server_that_has_gone():
    with model_server() as running:
        return running.url


def test_a_mask_reaches_binary_streams_and_drops_vectors(tmp_path, server):
    events = converse_stream("To zoe.qu", "ill@exam", "ple.org.")
    server.answer = lambda _: Reply(body=b"".join(events), headers=STREAM)
    recorder = Recorder(tmp_path, mask=MASK)
    list(bedrock(recorder, server.url).converse_stream(modelId=CLAUDE, messages=ASKED)["stream"])
    vectors = b'{"data": [{"embedding": [0.4242]}, {"embedding": "QUJD"}], "usage": {"n": 9}}'
    posting(recorder, vectors)(f"{server.url}/embeddings", json={"input": [[4242], ADDRESS]})

    stream, embedding = records(recorder, tmp_path)
    token = MASK.token("default", "email", ADDRESS)
    assert token in stream["response"]
    assert "zoe" not in stream["response"]
    assert json.loads(embedding["request"]) == {"input": [None, token]}
    assert json.loads(embedding["response"]) == {
        "data": [{"embedding": None}] * 2,
        "usage": {"n": 9},
    }


def test_geminis_credentials_are_removed_and_a_functions_parameters_are_not(tmp_path):
    function = {"functionDeclarations": [{"parameters": {"properties": {"apiKey": {"type": "S"}}}}]}
    search = {"retrieval": {"externalApi": {"apiAuth": {"apiKeyConfig": {"apiKeyString": KEY}}}}}
    recorder, other = Recorder(tmp_path), "another-key-of-the-application"
    posting(recorder, f"{KEY} {other}".encode())(
        f"http://127.0.0.1/v1beta/models/g:generateContent?key={other}",
        json={"contents": [], "tools": [function, search]},
    )
    assert b"key-of-the" not in written(recorder, tmp_path)
    assert json.loads(records(recorder, tmp_path)[0]["request"])["tools"][0] == function


def test_the_provider_comes_from_the_endpoint(tmp_path):
    vertex = "aiplatform.googleapis.com/v1/projects/p/locations/l/publishers"
    expected = {
        "eu.api.openai.com/v1/responses": ("openai", None),
        "shop.openai.azure.com/openai/deployments/d/chat/completions?v=1": ("azure", None),
        "shop.services.ai.azure.com/anthropic/v1/messages": ("azure", None),
        "openrouter.ai/api/v1/chat/completions": ("openrouter", None),
        "bedrock-runtime.us-west-2.amazonaws.com/openai/v1/chat/completions": ("bedrock", None),
        f"us-east5-{vertex}/anthropic/models/c@2025:streamRawPredict": ("vertex_ai", "c@2025"),
        f"{vertex}/google/models/text-embedding-005:predict": ("vertex_ai", "text-embedding-005"),
        "api.openai.com.example.org/v1/responses": (None, None),
    }
    recorder = Recorder(tmp_path)
    post = posting(recorder)
    for address in expected:
        post(f"https://ann:password@{address}", json={})
    assert [
        (r["endpoint"], r.get("model", {}).get("provider"), r.get("model", {}).get("requested"))
        for r in records(recorder, tmp_path)
    ] == [(address.partition("/")[0], *model) for address, model in expected.items()]


def test_the_current_span_is_noted(tmp_path):
    recorder = Recorder(tmp_path, mask=Mask("a-key-for-the-mask-0123", {"number": r"\d"}))
    post = posting(recorder)
    with TracerProvider().get_tracer("app").start_as_current_span("agent") as span:
        post("http://127.0.0.1/responses", json={})
    post("http://127.0.0.1/responses", json={})
    ids = span.get_span_context()
    assert [record.get("otel") for record in records(recorder, tmp_path)] == [
        {"trace_id": f"{ids.trace_id:032x}", "span_id": f"{ids.span_id:016x}"},
        None,
    ]


def test_model_calls_that_are_not_recorded_are_counted(tmp_path, caplog):
    recorder = Recorder(tmp_path)
    post = posting(recorder)
    for harmless in ("api.openai.com/v1/files", "api.anthropic.com/v1/messages/count_tokens"):
        post(f"https://{harmless}", json={"model": "m"})
    post("http://127.0.0.1/orders", json={})
    assert recorder.passed_over == 0

    post("http://127.0.0.1/v1/audio/transcriptions", files={"file": b"sound"})
    post("https://api.openai.com/v1/zoe-7731/invented", json={})
    post("http://127.0.0.1/api/generate", json={"model": "m"})
    post("http://127.0.0.1/v1/responses", content=iter([b"{}"]))

    assert (recorder.passed_over, records(recorder, tmp_path)) == (4, [])
    assert "'audio': 1 so far" in caplog.text
    assert "zoe" not in caplog.text


def test_websocket_sessions_are_counted_once(tmp_path, server):
    recorder, client = Recorder(tmp_path), openai.OpenAI(api_key=KEY, base_url=server.url)
    assert client.responses  # one that was used before the client was wrapped
    recorder.wrap(recorder.wrap(client))
    for resource in (client.responses, client.with_options(timeout=1).realtime):
        resource.connect()  # which opens nothing until it is entered
    assert recorder.passed_over == 2


@pytest.mark.parametrize("prefix", ["", "data:text/csv;base64,"])
@pytest.mark.parametrize("rows", [1, 50])
def test_a_mask_reaches_a_text_file_in_base64_and_leaves_an_image(prefix, rows):
    packed = base64.b64encode("Zoé,zoe@example.org\n".encode() * rows).decode()
    masked = base64.b64decode(MASK.text("acme", prefix + packed).removeprefix(prefix)).decode()
    assert masked == f"Zoé,{MASK.token('acme', 'email', 'zoe@example.org')}\n" * rows
    image = prefix + base64.b64encode(b"\x89PNG\r\n\x1a\n\0 zoe@example.org " * rows).decode()
    assert MASK.text("acme", image) == image


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("pack", [base64.urlsafe_b64encode, base64.encodebytes])
def test_a_mask_reaches_other_alphabets_and_encodings(encoding, pack):
    rows = "Zoé???>>>ÿÿÿ,{0}\n" * 9
    packed = pack(rows.format("zoe@example.org").encode(encoding)).decode()
    masked = base64.urlsafe_b64decode(MASK.text("acme", packed)).decode(encoding)
    assert masked == rows.format(MASK.token("acme", "email", "zoe@example.org"))


def test_a_client_that_would_record_nothing_is_refused(tmp_path):
    for client in (object(), boto3.Session(region_name="us-east-1").client("sts")):
        with pytest.raises(TypeError, match="bedrock-runtime"):
            Recorder(tmp_path).wrap(client)


def test_both_distributions_have_one_version():
    files = PROJECT / "pyproject.toml", PROJECT / "jobs/replaylake/capture/pyproject.toml"
    assert len({tomllib.loads(file.read_text())["project"]["version"] for file in files}) == 1
