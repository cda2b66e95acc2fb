"""The exports of Langfuse and LangSmith, and vendors' batch files."""

import io
import json
import os
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.readers.test_wrappings import as_csv, as_parquet, read
from tests.support.emitters import START, TRACE, ZOE, chat, otlp, span, span_id
from tests.support.records import lines

pytestmark = pytest.mark.slow
QUESTION = "Where is my tent?"
SCORES = '[[scores]]\nname = "thumbs"\nat_most = 0\nstate = "flagged"\n'


def generation(number=1, **fields):
    return {
        "id": span_id(number),
        "trace_id": TRACE,
        "type": "GENERATION",
        "start_time": "2026-03-02 10:00:00.000000",
        "end_time": "2026-03-02 10:00:01.000000",
        "updated_at": "2026-03-02 10:00:05.000000",
        "user_id": "zoe-1001",
        "provided_model_name": "small",
        "metadata": {"tenant_id": "acme"},
        "input": json.dumps([{"role": "user", "content": QUESTION}]),
        "output": json.dumps({"role": "assistant", "content": "In Lyon, Zoé Marin."}),
        "usage_details": {"input": 20, "input_cached_tokens": 100, "output": 12, "total": 132},
        "total_cost": 0,
    } | fields


def score(name, value, **fields):
    given = {"id": name, "trace_id": TRACE, "timestamp": "2026-03-02 11:00:00.000000"}
    return given | {"name": name, "value": value, "data_type": "NUMERIC"} | fields


def as_text(row):
    return {name: json.dumps(v) if isinstance(v, dict) else v for name, v in row.items()}


def unchanged_by_reprocess(lake):
    lake.store.delete(lake.keys("landing"))
    before = lake.calls(), lake.export(), sorted(map(str, lake.rows("events")))
    assert lake.cli("reprocess", "--reason", "a test", "--yes").exit_code == 0
    return before == (lake.calls(), lake.export(), sorted(map(str, lake.rows("events"))))


def test_a_call_in_every_container_and_by_otlp_is_one_call(local_lake):
    local_lake.store.write("landing/a.csv", as_csv(as_text(generation())))
    local_lake.store.write("landing/a.parquet", as_parquet(generation()))
    started = generation(end_time=None, output="", updated_at="2026-03-02 10:00:00.500000")
    estimated = started | {"usage_details": {"input": 999}}
    assert local_lake.load(generation(), estimated).records.stored == 4
    (row,) = local_lake.calls()
    assert (row["input_tokens"], row["cache_read_tokens"], row["status"]) == (120, 100, "ok")
    assert (row["tenant_id"], row["replay_grade"], row["reported_cost"]) == (
        "acme",
        "rebuilt",
        None,
    )
    local_lake.load(otlp(span(1, chat() | ZOE)))
    assert [row["response_id"] for row in local_lake.calls()] == ["chatcmpl-1"]
    assert unchanged_by_reprocess(local_lake)


@pytest.mark.parametrize("has_attributes", [True, False])
def test_the_tables_export_has_counts_as_text_and_a_total_that_is_too_large(has_attributes):
    counts = {"input": 380, "input_cached_tokens": 1408, "output": 1186, "reasoning_tokens": 896}
    attributes = {
        "attributes.gen_ai.usage.input_tokens": "1788",
        "attributes.gen_ai.usage.cache_read.input_tokens": "1408",
        "attributes.gen_ai.usage.output_tokens": "1186",
    }
    row = {"id": "a", "traceId": "t", "type": "GENERATION", "startTime": "2026-03-02 10:00:00"}
    row["usageDetails"] = {name: str(n) for name, n in (counts | {"total": 3870}).items()}
    row["metadata"] = attributes if has_attributes else {}
    (record,) = read(lines(row))
    call = record.facts
    assert (call.input_tokens, call.cache_read_tokens, call.output_tokens) == (1788, 1408, 1186)
    assert call.billed_units == ()


def test_a_csv_export_may_have_json_in_its_cells():
    quoted = ("start_time", "end_time", "user_id", "input")
    row = as_text(generation())
    (plain,) = read(as_csv(row))
    (record,) = read(as_csv(row | {name: json.dumps(generation()[name]) for name in quoted}))
    assert (record.people.user, record.facts.call_id) == ("zoe-1001", span_id(1))
    assert (record.facts.latency_ms, record.facts.input_tokens) == (1000, 120)
    assert record.bodies["request"] == plain.bodies["request"]


def test_a_table_that_langfuse_exported_in_2024_is_not_valid_csv():
    def cell(value):
        text = json.dumps(value, separators=(",", ":"))
        is_bare = isinstance(value, str) and "," not in text
        return text if is_bare else '"{}"'.format(text.replace('"', '""'))

    row = {"id": "a", "model": "small", "modelParameters": None, "traceId": "t"}
    row |= {"startTime": "2026-03-02T10:00:00.000Z", "statusMessage": None, "unit": "TOKENS"}
    row |= {"promptTokens": 120, "completionTokens": 12, "calculatedTotalCost": "0.5"}
    row |= {"input": [{"role": "user", "content": QUESTION}], "metadata": '{"tenant_id":"acme"}'}
    answers = ['It is in "Lyon".\nBye', 'In Lyon, "soon"', "C:\\new"]
    cells = (map(cell, (row | {"output": answer}).values()) for answer in answers)
    records = read("\n".join(map(",".join, ([*row, "output"], *cells))).encode())
    for record, answer in zip(records, answers, strict=True):
        call, reply = record.facts, json.loads(b"".join(record.bodies["response"]))
        assert (call.tenant_id, call.input_tokens, call.reported_cost) == ("acme", 120, 0.5)
        assert (call.status, reply["messages"][0]["parts"][0]["content"]) == ("ok", answer)


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_the_column_types_of_langsmiths_bulk_export(zone):
    messages = json.dumps([{"role": "user", "content": QUESTION}])
    columns = {"id": "r1", "run_type": "LLM", "error": None, "outputs": "null", "tags": "[]"}
    columns |= {"inputs": json.dumps({"input": messages, "messages": None})}
    columns |= {"prompt_tokens": 120, "completion_tokens": 12, "total_cost": Decimal("0.5")}
    start = pa.array([int(START) * 10**9 + 1], pa.timestamp("ns", zone))
    table = pa.Table.from_pylist([columns]).append_column("start_time", start)
    pq.write_table(table, file := io.BytesIO(), compression="zstd")
    (record,) = read(file.getvalue())
    call, asked = record.facts, json.loads(b"".join(record.bodies["request"]))
    assert (call.ts.timestamp(), call.input_tokens, call.reported_cost) == (START, 120, 0.5)
    assert asked["messages"][0]["parts"][0]["content"] == QUESTION
    assert "response" not in record.bodies


def test_the_older_export_names_the_user_apart_and_scores_are_outcomes(local_lake):
    local_lake.set_policy(SCORES)
    trace = {"id": TRACE, "timestamp": "2026-03-02 10:00:00.000000", "bookmarked": False}
    local_lake.load(generation(user_id=""), score("thumbs", 0), score("length", 0))
    local_lake.load(
        trace | {"user_id": "zoe-1001", "session_id": ""}, generation(2, start_time="?")
    )
    assert local_lake.calls()[0]["subject"] == local_lake.lake.key.token("acme", "zoe-1001")
    assert sorted(row["kind"] for row in local_lake.rows("events")) == ["chain", "outcome", "score"]
    assert local_lake.rows("runs")[0]["flags"] == ["flagged"]
    assert [row["cause"] for row in local_lake.rows("quarantine")] == ["invalid_field"]
    assert unchanged_by_reprocess(local_lake)


def test_erasure_and_retention_reach_tables(local_lake):
    def other(number, **fields):
        return generation(number, trace_id=f"t{number}", user_id="ann-1002", **fields)

    local_lake.store.write("landing/hers.parquet", as_parquet(generation(output="")))
    local_lake.store.write("landing/mention.parquet", as_parquet(other(2)))
    local_lake.store.write("landing/mention.csv", as_csv(as_text(other(3))))
    local_lake.store.write("landing/neither.parquet", as_parquet(other(4, output="")))
    local_lake.compact()
    receipt = local_lake.erase("zoe-1001", mentions=["Zoé Marin"])
    assert local_lake.keys("landing") == ["landing/neither.parquet"]
    assert local_lake.files_holding("Marin") == local_lake.files_holding("zoe-1001") == []
    assert receipt.outcome == "erased"
    local_lake.now += timedelta(days=4)
    local_lake.retain()
    assert local_lake.keys("landing") == []


def test_a_bulk_export_of_langsmith(local_lake):
    usage = {"input_tokens": 120, "output_tokens": 12, "input_token_details": {"cache_read": 100}}
    about = {"id": "chatcmpl-0123456789abcdef", "model_name": "small"}
    said = {"type": "ai", "content": "Lyon", "usage_metadata": usage, "response_metadata": about}
    run = {
        "id": "r1",
        "run_type": "llm",
        "tenant_id": "a-workspace",
        "session_id": "a-project",
        "start_time": datetime.fromtimestamp(START, UTC),
        "inputs": {"messages": [[{"type": "human", "content": QUESTION}]]},
        "outputs": {"generations": [[{"message": said}]]},
        "extra": {"metadata": {"user_id": "zoe-1001", "ls_provider": "openai"}},
    }
    local_lake.store.write("landing/runs/a.parquet", as_parquet(as_text(run)))
    local_lake.compact()
    (row,) = local_lake.calls()
    assert (row["tenant_id"], row["session"], row["cache_read_tokens"]) == ("default", None, 100)
    assert (row["subject"] is not None, row["replay_grade"]) == (True, "rebuilt")
    local_lake.load(otlp(span(1, chat(response_id=about["id"]))))
    assert len(local_lake.calls()) == 1
    assert unchanged_by_reprocess(local_lake)


def test_an_exported_answer_of_the_responses_api_may_have_had_a_history(local_lake):
    item = {"type": "message", "id": "msg_1", "role": "assistant"}
    item["content"] = [{"type": "output_text", "text": "Bob"}]
    run = {"id": "1", "trace_id": "1", "run_type": "llm", "start_time": "2026-03-02T10:00:00"}
    run |= {"inputs": {"messages": [{"role": "user", "content": "Who am I?"}]}}
    run["outputs"] = {"id": "resp_1", "object": "response", "output": [item]}
    whole = run | {"outputs": run["outputs"] | {"previous_response_id": None}}
    found = read(lines(generation(output=json.dumps(item)), run, generation(), whole))
    assert ["may_lack_history" in r.facts.replay_gaps for r in found] == [True, True, False, False]
    wrapped = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
    by_wrapper = generation(2, output=json.dumps(item), model_parameters=wrapped, trace_id="2")
    local_lake.load(generation(output=json.dumps(item)), by_wrapper, run)
    assert unchanged_by_reprocess(local_lake)


def request(user, custom_id="r0"):
    asked = [{"role": "user", "content": f"I am {user}"}]
    params = {"model": "claude-x", "messages": asked, "metadata": {"user_id": user}}
    return {"custom_id": custom_id, "params": params}


def result(user, custom_id="r0"):
    usage = {"input_tokens": 5, "output_tokens": 2}
    message = {"id": f"msg_{user}", "type": "message", "role": "assistant", "model": "claude-x"}
    message |= {"content": [{"type": "text", "text": f"Hello {user}"}], "usage": usage}
    return {"custom_id": custom_id, "result": {"type": "succeeded", "message": message}}


def exchanges(lake):
    def asked(line):
        return line["request"] and json.loads(line["request"])["metadata"]["user_id"]

    answered = (line for line in lake.export() if line["response"])
    return {json.loads(line["response"])["id"]: asked(line) for line in answered}


@pytest.mark.parametrize("order", [1, -1])
def test_a_batch_is_joined_in_either_order(local_lake, order):
    expired = {"custom_id": "r1", "result": {"type": "expired"}}
    files = [
        ("in/questions-7.jsonl", [request("ann-1002"), request("bo", "r1"), request("cy", "r2")]),
        ("out/7_msgbatch_01HkcTjaV5uDC8jWR4ZsDV8d_results.jsonl", [expired, result("ann-1002")]),
    ]
    for name, records in files[::order]:
        local_lake.land(*records, name=name)
        local_lake.compact()
        local_lake.now += timedelta(days=1)
    local_lake.land(result("ann-1002"), name="a/copy.jsonl")
    local_lake.compact()
    rows = sorted((r["status"], r["replay_grade"], r["service_tier"]) for r in local_lake.calls())
    assert rows == [("error", "exact", "batch"), ("ok", "exact", "batch")]
    assert [row["kind"] for row in local_lake.rows("events")] == ["prompt"]
    assert exchanges(local_lake) == {"msg_ann-1002": "ann-1002"}
    assert local_lake.faults() == []
    assert unchanged_by_reprocess(local_lake)
    local_lake.erase("ann-1002", tenant="default")
    assert local_lake.files_holding("ann-1002") == []


def test_batches_that_share_custom_ids_never_mix(local_lake):
    local_lake.land(request("ann"), name="day1_input.jsonl")
    local_lake.land(result("bo"), name="day2_output.jsonl")
    local_lake.land(result("cy"), name="other/output.jsonl")
    local_lake.compact()
    assert exchanges(local_lake) == {"msg_bo": None, "msg_cy": None}
    local_lake.store.write("landing/day2_input.jsonl", lines(request("bo")))
    local_lake.store.write("landing/day1_output.jsonl", lines(result("ann")))
    local_lake.compact()
    assert exchanges(local_lake) == {"msg_ann": "ann", "msg_bo": "bo", "msg_cy": None}


def land_at(lake, name, hours, *records):
    lake.land(*records, name=name)
    moment = START + hours * 3600
    os.utime(lake.store.address(f"landing/{name}"), (moment, moment))


def test_names_times_and_users_tell_batches_apart(local_lake):
    first, second = (f"msgbatch_{letter * 24}" for letter in "AB")
    uuid = "0b1c2d3e-0000-4000-8000-000000000001"
    for name, hours, record in [
        ("words/tickets_input.jsonl", 0, request("a")),
        ("words/reviews_output.jsonl", 1, result("b")),
        (f"ids/{first}_input.jsonl", 0, request("c")),
        (f"ids/{second}_output.jsonl", 1, result("d")),
        (f"both/{first}_input.jsonl", 0, request("e")),
        (f"both/{second}_input.jsonl", 0, request("f")),
        (f"both/{first}_output.jsonl", 1, result("e")),
        (f"both/{second}_output.jsonl", 1, result("f")),
        ("summaries/input.jsonl", 0, request("g", uuid)),
        ("labels/output.jsonl", 1, result("h", uuid)),
        ("random/monday.json", 0, {"requests": [request("i", uuid)]}),
        (f"random/{first}_results.jsonl", 2, result("i", uuid)),
        (f"{first}/requests.jsonl", 0, request("j")),
        (f"{first}/{first}_results.jsonl", 2, result("j")),
        ("alone/requests.jsonl", 0, request("o")),
        (f"alone/{first}_results.jsonl", 2, result("p")),
        ("unnamed/monday.jsonl", 0, request("q")),
        ("unnamed/output.jsonl", 2, result("r")),
        ("stale/output.jsonl", 2, result("s")),
        ("stale/input.jsonl", 24, request("t")),
        ("overlap/monday.jsonl", 0, request("k")),
        ("overlap/tuesday.jsonl", 24, request("l")),
        (f"overlap/{first}_results.jsonl", 25, result("k")),
    ]:
        land_at(local_lake, name, hours, record)
    echo = result("n")
    echo["result"]["message"]["metadata"] = {"user_id": "n"}
    local_lake.land(request("m"), echo, name="echo/batch.jsonl")
    for user in ("ann-1002", "bo-1003"):
        expired = {"custom_id": "r0", "result": {"type": "expired"}}
        local_lake.land(request(user), expired, name=f"{user[:2]}/batch.jsonl")
    local_lake.compact()
    paired = {f"msg_{user}": user for user in "efij"}
    assert exchanges(local_lake) == {f"msg_{user}": None for user in "bdhknprs"} | paired
    failed = [row for row in local_lake.calls() if row["status"] == "error"]
    assert len({row["subject"] for row in failed}) == len(failed) == 2


def test_files_that_each_batch_writes_over_pair_in_order(local_lake):
    for hours, user in ((0, "ann"), (24, "bo")):
        land_at(local_lake, "input.jsonl", hours, request(user))
        local_lake.compact()
        land_at(local_lake, "output.jsonl", hours + 2, result(user))
        local_lake.compact()
    assert exchanges(local_lake) == {"msg_ann": "ann", "msg_bo": "bo"}


def test_a_result_that_counted_fewer_tokens_than_a_request_has_words_is_not_its(local_lake):
    long = request("bo")
    long["params"]["system"] = [{"type": "text", "text": "Sort this ticket by its urgency."}]
    cached = result("bo")
    cached["result"]["message"]["usage"]["cache_read_input_tokens"] = 9
    odd = {"custom_id": "q", "params": {"messages": [{"role": "user", "content": [{"text": 1}]}]}}
    for folder, answer in (("mixed", result("ann")), ("whole", cached)):
        land_at(local_lake, f"{folder}/input.jsonl", 0, long, odd)
        land_at(local_lake, f"{folder}/output.jsonl", 0, answer)
    assert local_lake.compact().records.quarantined == 0
    assert exchanges(local_lake) == {"msg_ann": None, "msg_bo": "bo"}
    assert {row["question_words"] for row in local_lake.calls()} == {None}


def test_openais_own_time_dates_a_result_and_tells_a_later_batch(local_lake):
    asked = {"custom_id": "r0", "url": "/v1/responses", "body": {"model": "small", "input": "Hi"}}
    for name, hours in (("created", 5), ("created_at", 60)):
        body = {"id": name, "model": "small", name: int(START) + hours * 3600}
        line = {"custom_id": "r0", "id": f"batch_req_{name}", "response": {"body": body}}
        land_at(local_lake, f"{name}/input.jsonl", 0, asked)
        land_at(local_lake, f"{name}/output.jsonl", 70, line)
    local_lake.compact()
    found = [(row["ts"].timestamp() - START, row["replay_grade"]) for row in local_lake.calls()]
    assert sorted(found) == [(5 * 3600, "exact"), (60 * 3600, "incomplete")]


def test_an_erasure_reaches_a_result_that_comes_later_and_copies_of_the_files(local_lake):
    requests = request("ann-1002"), request("bo-1003", "r1")
    results = result("ann-1002"), result("bo-1003", "r1")
    land_at(local_lake, "input.jsonl", 0, *requests)
    local_lake.compact()
    local_lake.erase("ann-1002", tenant="default")
    land_at(local_lake, "output.jsonl", 80, *results)
    local_lake.compact()
    assert exchanges(local_lake) == {"msg_bo-1003": "bo-1003"}
    local_lake.erase("bo-1003", tenant="default")
    local_lake.now += timedelta(days=9)
    land_at(local_lake, "output.jsonl", 240, *results)
    local_lake.compact()
    land_at(local_lake, "input.jsonl", 240, *requests)
    local_lake.compact()
    assert local_lake.calls() == local_lake.rows("events") == []


def test_an_erased_persons_unpaired_result_does_not_become_anothers(local_lake):
    land_at(local_lake, "tickets.jsonl", 0, request("ann-1002"))
    land_at(local_lake, "reviews.jsonl", 0, request("bo-1003"))
    land_at(local_lake, "output.jsonl", 1, result("ann"))
    land_at(local_lake, "labels_output.jsonl", 1, result("cy"))
    local_lake.compact()
    strict = local_lake.copy("strict")
    left = strict.erase("ann-1002", tenant="default").exceptions
    assert [(each.place, each.count) for each in left] == [("results of batches", 1)]
    assert (exchanges(strict), strict.faults()) == ({"msg_ann": None, "msg_cy": None}, [])

    assert local_lake.erase("ann-1002", tenant="default", loose=True).outcome == "erased"
    assert exchanges(local_lake) == {"msg_cy": None}
    assert local_lake.files_holding("Hello ann") == local_lake.faults() == []


CITY = {"type": "object", "required": ["city"]}


@pytest.mark.parametrize("apart", [CITY, {"function": {"name": "C", "parameters": CITY}}, None])
def test_langchains_schema_takes_the_place_of_its_class(apart):
    extra = {"invocation_params": {"response_format": "<class 'app.C'>"}}
    extra["options"] = {"ls_structured_output_format": {"schema": apart}}
    run = {"id": "r", "run_type": "llm", "start_time": "2026-03-01T10:00:00Z", "extra": extra}
    (record,) = read(lines(run | {"inputs": {"messages": [{"role": "user", "content": "Hi"}]}}))
    assert ("missing_schema" in record.facts.replay_gaps) == (apart is None)
    assert apart is None or record.terms["response_format"]["json_schema"]["schema"] == CITY
