"""Follow-ups, whose history the provider kept."""

import json
from datetime import timedelta

import pytest

from replaylake.api import OpenLake
from replaylake.formats import held
from replaylake.model.records import grade, unmarked
from tests.emitters.test_exports import unchanged_by_reprocess
from tests.readers.test_wrappings import read
from tests.support.emitters import litellm, otlp, span
from tests.support.models import model_server
from tests.support.records import call, lines

pytestmark = pytest.mark.slow
GEMINI_UPLOAD = "https://generativelanguage.googleapis.com/v1beta/files/a"
WHOLE = ["Question 1", "Answer 1", "Question 2", "Answer 2", "Question 3"]


def turn(number, *, day=2, previous=None, **fields):
    text = {"type": "output_text", "text": f"Answer {number}"}
    output = [{"type": "message", "role": "assistant", "content": [text]}]
    request = {"model": "small", "instructions": f"Rules {number}", "input": f"Question {number}"}
    if number > 1:
        request["previous_response_id"] = f"resp_{previous or number - 1}"
    return call(
        f"c{number}",
        **{"ts": f"2026-03-{day:02}T10:00:{number:02}Z", "trace_id": f"t{number}"} | fields,
        api="openai.responses",
        request=request,
        response={"id": f"resp_{number}", "object": "response", "output": output},
    )


def grades(lake):
    return [(row["call_id"], *row["replay_gaps"]) for row in lake.calls()]


def texts(items):
    contents = (item["content"] for item in items)
    return [each if isinstance(each, str) else each[0]["text"] for each in contents]


def test_a_chain_is_joined_whatever_the_order(local_lake):
    local_lake.load(turn(3, day=4))
    local_lake.load(turn(2, day=3))
    assert grades(local_lake) == [("c2", "server_history"), ("c3", "server_history")]
    local_lake.load(turn(1))
    assert grades(local_lake) == [("c1",), ("c2", "joined_history"), ("c3", "joined_history")]
    assert local_lake.faults() == []

    line = local_lake.export("call_id = 'c3'")[0]
    whole = json.loads(line["whole_request"])
    assert json.loads(line["request"]) == turn(3)["request"]
    assert (texts(whole.pop("input")), whole) == (
        WHOLE,
        {"model": "small", "instructions": "Rules 3"},
    )
    assert "Answer 1" in local_lake.cli("show", "t3", "--reason", "a test").output
    with model_server() as server:
        notebook = OpenLake(local_lake.url, lambda: local_lake.now)
        notebook.replay("call_id = 'c3'", model="next", base_url=server.url).run(reason="a test")
        sent = server.seen[0].json
    assert texts(sent.get("input") or sent["messages"])[-5:] == WHOLE
    assert "previous_response_id" not in sent

    before = local_lake.calls()
    local_lake.cli("reprocess", "--reason", "a test", "--yes")
    assert local_lake.calls() == before


def test_a_chain_stays_with_one_person_and_ends(local_lake):
    local_lake.load(
        turn(1),
        turn(2, user_ref="user-two"),
        turn(3, previous=1, tenant_id="globex"),
        turn(4, previous=1, user_ref=...),
        turn(5, previous=6),
        turn(6),
    )
    assert {gaps[1:] for gaps in grades(local_lake)[1:]} == {("server_history",)}


def test_a_parent_may_come_from_another_emitter(local_lake):
    parameters = {"previous_response_id": "resp_1"}
    child = litellm(end_user="user-one", messages="And?", model_parameters=parameters)
    local_lake.load(turn(1, day=1), child)
    whole = json.loads(local_lake.export("emitter = 'litellm'")[0]["whole_request"])
    assert [m["parts"][0]["content"] for m in whole["messages"]] == [*WHOLE[:2], "And?"]


def test_the_grade_falls_when_a_parent_expires(local_lake):
    local_lake.set_policy("[retention]\nsample_rate = 0\n")
    local_lake.retain(confirm=True)
    local_lake.load(turn(1), turn(2, day=5), turn(3, day=5))
    local_lake.now += timedelta(days=28)
    assert [line["whole_request"] for line in local_lake.export()] == [None, None]
    local_lake.retain()
    assert grades(local_lake)[1:] == [("c2", "server_history"), ("c3", "server_history")]
    assert local_lake.files_holding("Question 1") == []


def test_the_grade_falls_when_a_parent_is_erased_from_or_unloaded(local_lake):
    local_lake.load(turn(1), turn(2), turn(3))
    local_lake.erase("someone-else", mentions=["Answer 2"])
    assert grades(local_lake)[1:] == [
        ("c2", "joined_history", "mention_removed"),
        ("c3", "server_history"),
    ]
    local_lake.cli("unload", "--where", "call_id = 'c1'", "--reason", "a test", "--yes")
    assert grades(local_lake)[0] == ("c2", "mention_removed", "server_history")


def test_the_grade_falls_when_a_repair_gives_up_a_parent(local_lake):
    local_lake.load(turn(1))
    lost = [key for key in local_lake.keys("tables/payloads") if key.endswith(".parquet")]
    local_lake.load(turn(2, day=3))
    local_lake.store.delete([*lost, *local_lake.keys("landing")])
    local_lake.cli("verify", "--repair", "--yes")
    assert grades(local_lake)[1] == ("c2", "server_history")


def said(part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("fields", "is_held"),
    [
        ({"input": [{"id": "msg_1"}]}, True),
        ({"input": [{"id": "msg_1", "role": "assistant", "content": "Hi"}]}, False),
        ({"input": [{"type": "image_generation_call", "id": "ig_1"}]}, True),
        ({"input": [{"type": "image_generation_call", "id": "ig_1", "result": "AA=="}]}, False),
        ({"tools": [{"type": "image_generation", "input_image_mask": {"file_id": "f"}}]}, True),
        ({"messages": [{"role": "assistant", "audio": {"id": "audio_1"}}]}, True),
        ({"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}, True),
        ({"tools": [{"fileSearch": {"fileSearchStoreNames": ["s"]}}]}, True),
        ({"tools": [{"retrieval": {"vertexAiSearch": {"datastore": "d"}}}]}, True),
        ({"tools": [{"type": "document_library", "library_ids": ["l"]}]}, True),
        ({"tools": [{"type": "provider-defined", "id": "openai.file_search"}]}, True),
        ({"tools": [{"type": "function", "name": "file_search", "parameters": {"url": 1}}]}, False),
        ({"data_sources": [{"type": "azure_search"}]}, True),
        ({"input": [{"type": "file_search_call", "id": "fs_1"}]}, True),
        ({"container": {"skills": [{"skill_id": "s"}]}}, True),
        ({"mcp_servers": [{"type": "url", "url": "https://example.com/?token=1"}]}, False),
        ({"contents": [{"parts": [{"fileData": {"fileUri": "gs://b/a.pdf"}}]}]}, True),
        ({"contents": [{"parts": [{"file_data": {"file_uri": GEMINI_UPLOAD}}]}]}, True),
        ({"contents": [{"parts": [{"functionResponse": {"response": {"url": "s3://b"}}}]}]}, False),
        (said({"video": {"source": {"s3Location": {"uri": "s3://b/a.mp4"}}}}), True),
        (said({"type": "image_url", "image_url": {"url": "gs://b/a.png"}}), True),
        (said({"type": "video_url", "video_url": {"url": "file:///a.mp4"}}), True),
        (said({"type": "input_file", "file_url": "https://example.com/a?X-Amz-Signature=1"}), True),
        (said({"type": "image", "source": {"type": "url", "url": "oss://b/a.png"}}), True),
        (said({"type": "image", "source": {"type": "url", "url": "https://example.com/a"}}), False),
        (said({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}), False),
        (said({"type": "text", "text": "s3://b/a.png"}), False),
        # Kinds that no list has.
        ({"tools": [{"type": "wiki_lookup", "wiki": "w_81"}]}, True),
        ({"tools": [{"type": "recall"}]}, True),
        ({"tools": [{"driveSearch": {}}]}, True),
        ({"toolConfig": {"tools": [{"systemTool": {"name": "notes"}}]}}, True),
        ({"tools": [{"type": "web_search", "saved_filter": "flt_9a8b"}]}, True),
        ({"tools": [{"type": "mcp", "server_label": "c", "connector_id": "calendar"}]}, True),
        ({"tools": [{"type": "web_search_20990101", "name": "web_search", "depth": 2}]}, False),
        ({"tools": [{"type": "typed", "name": "f", "input_schema": {"file_id": "f"}}]}, False),
        ({"tools": [{"googleSearch": {}, "functionDeclarations": [{"name": "f"}]}]}, False),
        (said({"type": "snippet", "id": "s1"}), True),
        (said({"type": "snippet", "name": "greeting"}), True),
        (said({"type": "snippet", "snippet": {"id": "s1"}}), True),
        (said({"type": "text", "text": "See this", "attachment": "att_8f2k"}), True),
        (said({"type": "hologram", "hologram_url": "vault://a/b"}), True),
        (said({"id": "s1"}), True),
        (said({"fileData": {"fileUri": "files/abc"}}), True),
        (said({"type": "snippet", "id": "s1", "text": "Hello"}), False),
        (said({"type": "verse", "lines": ["Roses are red"], "mood": "calm"}), False),
        ({"messages": [{"role": "user", "content": "Hi", "file_ids": ["f"]}]}, True),
        ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, True),
        ({"resumption": {"type": "enabled", "token": "Eo8CkB19"}}, True),
        ({"savedContext": "contexts/abc"}, True),
        ({"memory_store": "support"}, True),
        ({"knowledge_base_id": 7}, True),
        ({"generationConfig": {"notebook": "nb_main"}}, True),
        ({"preset": "@preset/comedian"}, True),
        ({"thread": {"type": "create"}, "memory": "off", "previous_response_id": None}, False),
        ({"min_p": 0.1, "beams": 4, "fast": True, "pace": "very_slow", "keep": "24h"}, False),
        ({"reasoning": {"context": "all_turns"}, "size": "1024x1024", "hint": "Be kind."}, False),
        # Vendors' usual members.
        ({"prompt_cache_retention": "in_memory", "schemaVersion": "messages-v1"}, False),
        ({"allowed_token_ids": [1], "locale": "en_US", "ttl": "1h30m", "day": "3/1/2026"}, False),
        ({"model": "a/b", "session_id": "s_1", "plugins": [{"id": "web"}]}, False),
        ({"session_id": "s_1"}, True),
        ({"plugins": [{"id": "web"}, {"id": "wiki"}]}, True),
        ({"model": "a/b@preset/support"}, True),
        ({"messages": [{"role": "assistant", "parsed": {"order_id": "A1"}}]}, False),
        ({"messages": [{"role": "user", "images": ["iVBORw0KGgoAAAANSUhEUg=="]}]}, False),
        (said({"type": "file", "file": {"file_id": "https://example.com/a.pdf"}}), False),
        (said({"type": "file", "file": {"file_id": "gs://b/a.pdf"}}), True),
        ({"input": [{"type": "computer_call", "id": "cu_1", "actions": [{"x": 1}]}]}, False),
        ({"input": [{"type": "shell_call_output", "output": [{"stdout": "/srv/a"}]}]}, False),
        ({"input": [{"type": "image_generation_call", "id": "ig_1", "action": "edit"}]}, True),
        # The application's own values.
        ({"metadata": {"file_id": "f"}, "user": "u_81", "stop": ["a/b"]}, False),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "vs_1"}}}, False),
        (said({"type": "tool_use", "id": "t", "name": "f", "input": {"file_id": "f"}}), False),
        (said({"functionResponse": {"name": "f", "response": {"id": "msg_1"}}}), False),
        (said({"toolResult": {"toolUseId": "t", "content": [{"json": {"id": "rs_1"}}]}}), False),
        ({"messages": [{"role": "tool", "content": [{"type": "order", "id": "o_1"}]}]}, False),
    ],
)
def test_content_that_a_request_only_names_is_held_by_the_provider(fields, is_held):
    request = {"model": "small"} | fields
    (record,) = read(lines(call(request=request)))
    assert record.facts.replay_gaps == (("held_by_provider",) if is_held else ())
    assert held.is_held(request) == is_held  # without the reader's shortcuts


@pytest.mark.parametrize("name", ["cached_content", "previous_interaction_id", "promptVariables"])
def test_a_request_that_goes_on_from_what_google_or_bedrock_keeps_is_incomplete(name):
    fields = {name: {"genre": {"text": "pop"}} if name == "promptVariables" else "v1_abc"}
    records = call(request={"model": "small"} | fields), litellm(model_parameters=fields)
    assert ["server_history" in r.facts.replay_gaps for r in read(lines(*records))] == [True, True]


def vercel(number, question, tokens, *, day=0, user="bob", answer=4, earlier=(), trace=None):
    """It logs nothing of `previousResponseId`. The instructions and the tool take 900 tokens."""
    asked = [{"role": "system", "content": "Antidisestablishmentarianism rules. " * 120}, *earlier]
    given = {"operationId": "ai.generateText.doGenerate", "model.provider": "openai.responses"}
    given |= {"model.id": "small", "telemetry.metadata.userId": user, "response.text": "Hi Bob"}
    given |= {"prompt.messages": json.dumps([*asked, {"role": "user", "content": question}])}
    given |= {"prompt.tools": ['{"type": "function", "name": "find", "inputSchema": {"a": 1}}']}
    given |= {"usage.inputTokens": 900 + tokens, "usage.outputTokens": answer}
    attributes = {f"ai.{name}": value for name, value in given.items()}
    attributes["gen_ai.response.id"] = f"resp_{number:032}"
    start = number * 10 - day * 86400
    return otlp(span(number, attributes, at=(start, start + 1), traceId=f"{trace or number:032x}"))


def test_a_follow_up_that_does_not_say_so_shows_in_its_tokens(local_lake):
    def shown():
        rows = sorted(local_lake.calls(), key=lambda row: row["call_id"])
        return [sorted(grade.INCOMPLETE_GAPS.intersection(row["replay_gaps"])) for row in rows]

    step = [{"role": "user", "content": "Who am I?"}, {"role": "assistant", "content": "Wait"}]
    local_lake.load(
        vercel(2, "Who am I?", 7 + 8 + 8),
        vercel(3, "Go on", 40, earlier=step, trace=2),
        vercel(4, "Where is my tent, which I ordered a week ago?", 16, answer=30),
        vercel(5, "Who am I?", 23, user="ann"),
        vercel(6, "Who am I?", 9000, user="cy"),
        vercel(7, "I am Di", 7, user=...),
        vercel(8, "Who am I?", 23, user=...),
    )
    likely, long = ["likely_follow_up"], ["server_history"]
    assert shown() == [[], [], [], [], long, [], likely]
    local_lake.load(vercel(1, "I am Bob", 7, day=1))
    assert shown() == [[], likely, likely, [], [], long, [], likely]
    assert local_lake.faults() == []
    assert unchanged_by_reprocess(local_lake)
    local_lake.cli("unload", "--where", "day = '2026-03-01'", "--reason", "a test", "--yes")
    assert shown()[:2] == [[], []]


def test_a_day_that_expires_has_no_later_day_judged_again(local_lake, monkeypatch):
    local_lake.set_policy("[retention]\nsample_rate = 0\n")
    local_lake.retain(confirm=True)
    local_lake.load(vercel(1, "I am Bob", 7, day=1), vercel(2, "Who am I?", 23))
    read, days = unmarked.read_candidates, []
    monkeypatch.setattr(
        unmarked, "read_candidates", lambda store, file: days.append(file.day) or read(store, file)
    )
    local_lake.now += timedelta(days=27)
    local_lake.retain()
    parent, child = local_lake.calls()
    assert (parent["tier"], child["tier"], set(days)) == ("expired", "hot", {parent["day"]})
    assert "likely_follow_up" in child["replay_gaps"]


def test_a_replay_sends_a_call_that_may_be_a_follow_up_only_when_told_to(local_lake):
    def brief(number, question, tokens):
        given = {"operationId": "ai.generateText.doGenerate", "model.provider": "openai.responses"}
        given |= {"model.id": "small", "response.text": "Bob", "usage.inputTokens": tokens}
        given |= {"prompt.messages": json.dumps([{"role": "user", "content": question}])}
        attributes = {f"ai.{name}": value for name, value in given.items() if value}
        attributes["gen_ai.response.id"] = f"resp_{number:032}"
        return otlp(span(number, attributes, traceId=f"{number:032x}"))

    # No parent is in the lake. Only the first has too few tokens to have had one.
    calls = brief(3, "Is it raining?", 11), brief(4, "And then?", None), vercel(2, "Who am I?", 23)
    local_lake.load(*calls)
    assert unchanged_by_reprocess(local_lake)
    with model_server() as server:
        options = ["--model", "next", "--base-url", server.url, "--reason", "a test", "--yes"]
        shown = " ".join(local_lake.cli("replay", *options).output.split())
        assert "2 left out: they may be follow-ups" in shown
        assert ["raining" in str(seen) for seen in server.seen] == [True]
        shown = local_lake.cli("replay", *options, "--assume-no-history").output
        assert shown.count("2 are assumed to have no earlier turns") == 2  # plan and report
        assert len(server.seen) == 3
