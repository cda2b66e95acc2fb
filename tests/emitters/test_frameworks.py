"""What frameworks write, against what their server received.

Each folder of `frameworks/` has a real library's output for an agent that finds an order, and the
requests that a loopback server got from it. That server counted 1,000 tokens in, 200 of them
cached, and 100 out.
"""

import gzip
import json
from datetime import timedelta
from pathlib import Path

import pytest

from replaylake.model.prices.providers import canonical_provider, split_model_id
from replaylake.model.records.facts import READER_VERSION
from replaylake.model.records.grade import INCOMPLETE_GAPS
from replaylake.wire.jsontext import plain
from replaylake.wire.requests import read_request
from tests.emitters.test_exports import unchanged_by_reprocess
from tests.support.cases import AFTER_EVERY_CASE, KEEP_EVERYTHING, assert_right, cases_in
from tests.support.emitters import ZOE, chat, log, otlp, span
from tests.support.lakes import LakeUnderTest
from tests.support.paths import SHARED, needs_shared
from tests.support.prices import flat, publish, run_cost

CAPTURES = sorted((Path(__file__).parent / "frameworks").iterdir())
# By framework: its tool events, its calls with a user, and its calls with no count of the cache.
EXPECTED = {
    "adk-1": (1, 0, 0),
    "adk-2": (1, 0, 0),
    "langsmith": (0, 4, 0),
    "mlflow": (1, 0, 0),
    "openai-agents": (3, 0, 2),
    "pydantic-ai": (2, 0, 0),
    "smolagents": (2, 0, 0),
    "strands": (1, 2, 0),
    "strands-latest": (1, 2, 0),
    "vercel-5": (3, 6, 2),
    "vercel-6": (2, 4, 0),
    "vercel-7": (3, 6, 0),
}


def read_lines(path):
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """Each framework is a source of its own. The dumps are gone once they are loaded."""
    folder = tmp_path_factory.mktemp("frameworks")
    lake = LakeUnderTest(str(folder / "lake"), folder)
    lake.now = AFTER_EVERY_CASE
    for capture in CAPTURES:
        (folder / capture.name).write_bytes((capture / "dump.jsonl.gz").read_bytes())
    sources = (f'[[sources]]\npath = "{folder / capture.name}"\n' for capture in CAPTURES)
    lake.set_policy(KEEP_EVERYTHING + "".join(sources))
    assert lake.compact().records.quarantined == 0
    for capture in CAPTURES:
        (folder / capture.name).unlink()
    lake.set_policy(KEEP_EVERYTHING)
    return lake


def said_in(request):
    talk = read_request(request)
    parts = [(message["role"], part) for message in talk.messages for part in message["parts"]]
    return [
        (role.replace("developer", "system"), part["content"])
        if part["type"] == "text"
        else (part["type"], "A-1" in plain(part))
        for role, part in parts
    ]


@pytest.mark.slow
@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name)
def test_each_call_is_what_the_server_saw(lake, capture):
    def own(rows):
        return [row for row in rows if row["source"].endswith(capture.name)]

    rows = [row for row in own(lake.calls()) if row["api"] == "neutral.chat"]
    rows.sort(key=lambda row: row["ts"])
    wire = [r for r in read_lines(capture / "wire.jsonl.gz") if "embed" not in r.get("model", "")]
    requests = {
        line["call_id"]: json.loads(line["request"]) for line in lake.export() if line["request"]
    }
    for row, sent in zip(rows, wire, strict=True):
        stored = requests[row["call_id"]]
        assert (row["input_tokens"], row["output_tokens"]) == (1000, 100)
        # Where these two leave turns to the provider, they still log them.
        is_automatic = capture.name == "pydantic-ai" and "previous_response_id" in sent
        if is_automatic or "item_reference" in str(sent):
            assert said_in(stored)[-1] == said_in(sent)[-1]
        else:
            assert said_in(stored) == said_in(sent)
        has_all_tools = len(read_request(stored).tools) == len(read_request(sent).tools)
        assert has_all_tools != ("missing_tool_schemas" in row["replay_gaps"])
        assert all(tool["parameters"]["properties"] for tool in read_request(stored).tools)
        assert has_all_tools or not capture.name.startswith("strands")
    tools = sum(event["kind"] == "tool" for event in own(lake.rows("events")))
    assert (
        tools,
        sum(row["subject"] is not None for row in rows),
        sum(row["cache_read_tokens"] != 200 for row in rows),
    ) == EXPECTED[capture.name]


@pytest.mark.slow
def test_reading_them_again_without_their_dumps_changes_nothing(lake):
    before = lake.calls(), lake.export()
    assert lake.cli("reprocess", "--reason", "a test", "--yes").exit_code == 0
    assert (lake.calls(), lake.export()) == before


def step(number, operation, parent, attributes, trace):
    attributes = attributes | {"gen_ai.operation.name": operation}
    fields = {"scope": "strands.telemetry.tracer", "traceId": f"{trace:032x}"}
    return span(number, attributes, parent=parent, **fields)


def agent(trace, *tools, prompt="Be brief."):
    given = {"gen_ai.agent.tools": json.dumps(tools), "system_prompt": prompt}
    return step(1, "invoke_agent", None, given | ZOE, trace)


def executed(trace, description="Finds an order."):
    tool = {"gen_ai.tool.name": "find", "gen_ai.tool.json_schema": '{"type": "object"}'}
    return step(4, "execute_tool", 1, tool | {"gen_ai.tool.description": description}, trace)


def asked_in(trace):
    return step(3, "chat", 1, chat(response_id=...), trace)


@pytest.mark.slow
def test_a_mention_that_a_borrowed_prompt_or_tool_loses_lowers_the_grade(local_lake, monkeypatch):
    def losses():
        return [INCOMPLETE_GAPS.intersection(row["replay_gaps"]) for row in local_lake.calls()]

    prompted = [agent(n, "find", prompt="Copy in Ann Lovelace.") for n in (1, 4)]
    tools = executed(1), executed(2, "Asks Ann Lovelace."), executed(3), executed(4)
    local_lake.load(
        otlp(*prompted, agent(2, "find"), agent(3, "find"), *tools, *map(asked_in, (1, 2, 3)))
    )
    local_lake.erase("someone-else", mentions=["Ann Lovelace"])
    local_lake.load(otlp(asked_in(4)))
    expected = [{"mention_removed"}, {"mention_removed"}, set(), {"mention_removed"}]
    assert losses() == expected
    monkeypatch.setattr("replaylake.ingest.rederiving.READER_VERSION", READER_VERSION + 1)
    assert local_lake.cli("reprocess", "--reason", "a test", "--yes").exit_code == 0
    assert losses() == expected
    assert local_lake.files_holding("Lovelace") == local_lake.faults() == []

    local_lake.erase(ZOE["user.id"])
    assert local_lake.calls() == local_lake.rows("events") == []


@pytest.mark.slow
def test_a_late_call_borrows_nothing_from_spans_that_have_expired(local_lake):
    local_lake.set_policy("[retention]\nsample_rate = 0\n")
    local_lake.load(otlp(agent(1, "find"), executed(1)))
    local_lake.now += timedelta(days=31)
    local_lake.retain(confirm=True)
    local_lake.load(otlp(asked_in(1)))
    assert local_lake.faults() == []
    (row,) = local_lake.calls()
    assert {"missing_system_prompt", "missing_tool_schemas"} <= {*row["replay_gaps"]}
    local_lake.set_policy("[retention]\nfull_days = 90\n")
    assert list(json.loads(local_lake.export()[0]["request"])) == ["parameters", "messages"]


@pytest.mark.slow
def test_a_call_of_strands_takes_its_tools_and_prompt_from_the_spans_around_it(local_lake):
    tool = {"gen_ai.tool.name": "find", "gen_ai.tool.json_schema": '{"type": "object"}'}
    for trace in (1, 2):
        cycle = step(2, "execute_event_loop_cycle", 1, {}, trace)
        asked = step(3, "chat", 2, chat(response_id=...), trace)
        local_lake.load(otlp(cycle, asked, step(4, "execute_tool", 2, tool, trace)))
    local_lake.load(otlp(agent(1, "find"), agent(2, "find", "never_called")))
    whole, lacking = sorted(local_lake.export(), key=lambda line: line["trace_id"])
    assert (whole["replay_grade"], lacking["replay_grade"]) == ("rebuilt", "incomplete")
    request = json.loads(whole["request"])
    assert request["system"] == [{"type": "text", "content": "Be brief."}]
    assert request["tools"] == [
        {"type": "function", "name": "find", "parameters": {"type": "object"}}
    ]
    assert local_lake.faults() == []
    local_lake.set_policy("[retention]\nsample_rate = 1\n")
    local_lake.now += timedelta(days=31)
    local_lake.retain(confirm=True)
    assert {row["tier"] for row in local_lake.calls()} == {"archive"}
    assert whole["request"] in [line["request"] for line in local_lake.export()]


@pytest.mark.slow
@pytest.mark.parametrize("is_before_1", [False, True])
def test_older_strands_names_no_operation_on_some_spans(local_lake, is_before_1):
    usage = {"gen_ai.system": "strands-agents", "gen_ai.request.model": "small"}
    usage |= {"gen_ai.usage.prompt_tokens": 9, "gen_ai.usage.completion_tokens": 2}
    said = {"gen_ai.prompt": '[{"role": "user", "content": [{"text": "Hi"}]}]'}
    said |= {"gen_ai.completion": '[{"text": "Hello"}]'}
    early, own = usage | said | {"agent.name": "a"}, {"scope": "strands-agents"}
    spans = [agent(1), step(3, "chat", 2, chat(response_id=...), 1)]
    own["traceId"] = spans[0]["spans"][0]["traceId"]
    if is_before_1:
        spans = [span(1, early | {"system_prompt": "Be brief."}, **own)]
        spans += [span(3, early, parent=2, name="Model invoke", **own)]
    cycle = span(2, said | {"event_loop.cycle_id": "c"}, parent=1, **own)
    assert local_lake.load(otlp(cycle, *spans)).records.quarantined == 0
    (line,) = local_lake.export()
    assert line["replay_grade"] == "rebuilt"
    assert json.loads(line["request"])["system"] == [{"type": "text", "content": "Be brief."}]
    assert unchanged_by_reprocess(local_lake)


@pytest.mark.slow
def test_vercel_4s_limit_and_older_pydantic_ais_image_are_kept(local_lake):
    asked = {"ai.operationId": "ai.generateText.doGenerate", "gen_ai.request.max_tokens": 50}
    asked["ai.prompt.messages"] = '[{"role": "user", "content": "Hi"}]'
    image = {"kind": "binary", "media_type": "image/png", "binary_content": "AAAA"}
    event = {"event.name": "gen_ai.user.message", "role": "user", "content": ["See", image]}
    shown = {"gen_ai.operation.name": "chat", "events": json.dumps([event])}
    local_lake.load(otlp(span(1, asked), span(2, shown, at=(5, 6))))
    first, second = sorted(local_lake.export(), key=lambda line: line["call_id"])
    assert json.loads(first["request"])["parameters"]["max_tokens"] == 50
    blob = {"type": "blob", "modality": "image", "mime_type": "image/png", "content": "AAAA"}
    assert json.loads(second["request"])["messages"][0]["parts"][1] == blob


@pytest.mark.slow
def test_the_schema_of_an_answer_is_kept(local_lake):
    schema = {"type": "object", "required": ["city"]}
    asked = {"ai.operationId": "ai.generateObject.doGenerate"}
    asked["ai.prompt.messages"] = '[{"role": "user", "content": "Hi"}]'
    local_lake.load(otlp(span(2, asked, parent=1)))
    assert "may_lack_schema" in local_lake.calls()[0]["replay_gaps"]
    around = {"ai.operationId": "ai.generateObject", "ai.schema": json.dumps(schema)}
    echo = {"object": "response", "output": []}
    echo["text"] = {"format": {"type": "json_schema", "name": "a", "schema_": schema}}
    agents_sdk = {"openinference.span.kind": "LLM", "output.value": json.dumps(echo)}
    agents_sdk["input.value"] = '[{"role": "user", "content": "Hello"}]'
    scope = "openinference.instrumentation.openai_agents"
    local_lake.load(otlp(span(1, around), span(3, agents_sdk, scope=scope, at=(5, 6))))
    requests = [json.loads(line["request"]) for line in local_lake.export()]
    assert [read_request(request).output["schema"] for request in requests] == [schema] * 2
    assert not any("may_lack_schema" in row["replay_gaps"] for row in local_lake.calls())
    assert local_lake.faults() == []
    assert unchanged_by_reprocess(local_lake)


@pytest.mark.slow
def test_claude_codes_logs_and_spans_are_one_call(local_lake):
    model = {"model": "claude-sonnet-4-5[1m]", "user.id": "u_1", "prompt.id": "p-1"}
    usage = model | {"input_tokens": "6", "cache_read_tokens": "90", "output_tokens": "7"}

    def event(name, attributes, **ids):
        ids = {"traceId": "", "spanId": ""} | ids
        return log(1, "", f"claude_code.{name}", attributes, at=2, **ids)

    first, second = ({"request_id": f"req_{n:024}", "duration_ms": "2000"} for n in (1, 2))
    reply = {"type": "message", "role": "assistant", "content": [], "stop_reason": "tool_use"}
    local_lake.load(
        otlp(
            event("user_prompt", {"prompt.id": "p-1", "prompt": "Fix it"}),
            event("api_request", usage | first),
            event("api_response_body", model | first | {"body": json.dumps(reply)}),
            event("tool_result", {"prompt.id": "p-1", "tool_name": "Read", "success": "false"}),
            event("api_error", model | {"error": "Oh", "status_code": 529}),
            event("api_request", usage | second, traceId="ab" * 16, spanId="cd" * 8),
        ),
        otlp(span(2, usage | second, name="claude_code.llm_request", at=(0, 2), traceId="ab" * 16)),
    )
    columns = ("trace_id", "model_requested", "input_tokens", "finish_reason", "error_class")
    assert {tuple(map(row.get, columns)) for row in local_lake.calls()} == {
        ("p-1", "claude-sonnet-4-5", 96, "tool_calls", None),
        ("p-1", "claude-sonnet-4-5", None, None, "overloaded"),
        ("ab" * 16, "claude-sonnet-4-5", 96, None, None),
    }
    assert len(local_lake.calls()) == 3
    steps = {
        (row["kind"], row["status"], bool(row["subject"])) for row in local_lake.rows("events")
    }
    assert steps == {("prompt", "ok", True), ("tool", "error", True)}


@pytest.mark.slow
def test_older_strands_loses_openais_cached_count(local_lake):
    asked = {"gen_ai.system": "strands-agents", "gen_ai.request.model": "openai/large"}
    asked |= {"gen_ai.usage.input_tokens": 2000, "gen_ai.usage.output_tokens": 9}
    zeros = {f"gen_ai.usage.cache_{kind}_input_tokens": 0 for kind in ("read", "write")}
    versions = {}, zeros, {"gen_ai.response.finish_reasons": ["end_turn"]}
    publish(local_lake, flat("1", provider="openai"))
    spans = (step(n, "chat", None, asked | own, n) for n, own in enumerate(versions, 1))
    local_lake.load(otlp(*spans))
    run_cost(local_lake)
    rows = local_lake.sql("SELECT unpriced_reason FROM costs ORDER BY call_id")
    assert [row["unpriced_reason"] for row in rows] == ["no_cache_count", "no_cache_count", None]
    assert unchanged_by_reprocess(local_lake)


@pytest.mark.slow
def test_a_call_whose_cached_count_was_dropped_has_no_price(local_lake):
    def generate(number, tokens, **usage):
        given = {"operationId": "ai.generateText.doGenerate", "model.provider": "openai.chat"}
        given |= {"model.id": "large", "usage.promptTokens": tokens, "usage.completionTokens": 9}
        given |= {f"usage.{name}": count for name, count in usage.items()}
        return span(number, {f"ai.{name}": value for name, value in given.items()})

    publish(local_lake, flat("1", provider="openai"))
    local_lake.load(
        otlp(generate(1, 1023), generate(2, 1024), generate(3, 2000, cachedInputTokens=0))
    )
    run_cost(local_lake)
    rows = local_lake.sql("SELECT unpriced_reason FROM costs ORDER BY call_id")
    assert [row["unpriced_reason"] for row in rows] == [None, "no_cache_count", None]


@pytest.mark.parametrize(
    ("provider", "model", "resolved"),
    [
        ("strands-agents", "anthropic/claude-x", ("anthropic", "claude-x")),
        ("gateway", "openai/gpt-x", ("openai", "gpt-x")),
        (None, "litellm/bedrock/converse/us.x-v1:0", ("bedrock", "us.x-v1:0")),
        (None, "projects/p/locations/l/publishers/google/models/g", ("vertex_ai", "g")),
        ("openrouter", "openai/gpt-x", ("openrouter", "openai/gpt-x")),
        (None, "meta-llama/Llama-x", (None, "meta-llama/Llama-x")),
        (None, "mistral:7b", (None, "mistral:7b")),
    ],
)
def test_provider_and_model_ids(provider, model, resolved):
    assert split_model_id(model, canonical_provider(provider)) == resolved


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("case", cases_in("formats"))
def test_a_case_has_its_right_result(local_lake, case):
    assert_right(local_lake, case)


@needs_shared
@pytest.mark.slow
def test_a_follow_up_that_does_not_say_so_is_incomplete(local_lake):
    local_lake.now = AFTER_EVERY_CASE
    local_lake.compact(str(SHARED / "cases/history/dump"))
    grades = [
        line["replay_grade"] for line in local_lake.export() if "Who am I?" in line["request"]
    ]
    assert grades == ["incomplete", "incomplete"]
