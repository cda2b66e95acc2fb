"""One call, one row: however many records it left, and in whatever order they come."""

import json
from datetime import timedelta
from decimal import Decimal

import duckdb
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable

from replaylake.lake.plan import Change
from replaylake.lake.tables.rewrite import drop_rows
from replaylake.lake.writer import writing
from tests.support import records
from tests.support.emitters import (
    ANTHROPIC_SDK,
    TRACE,
    ZOE,
    chat,
    contents,
    litellm,
    log,
    otlp,
    span,
    span_id,
    text,
)
from tests.support.lakes import LakeUnderTest
from tests.support.paths import PROJECT

FAILED = chat(response_id=..., tokens=...)


def ids(lake):
    return [row["call_id"] for row in lake.calls()]


def in_any_order(folder, *dumps):
    """Load at once, and then one a run with each dump last. Give the lake, if they all agree."""
    first = LakeUnderTest(str(folder / "at-once"), folder)
    first.load(*dumps)
    expected = contents(first)
    for number in range(len(dumps)):
        lake = LakeUnderTest(str(folder / str(number)), folder)
        for dump in (*dumps[number:], *dumps[:number]):
            lake.load(dump)
        assert contents(lake) == expected, number
        assert lake.faults() == []
    return first


@pytest.mark.slow
def test_a_gateway_and_a_span_whose_tenant_is_on_its_root_are_one_call(tmp_path):
    # The gateway's clock has passed midnight, and only the gateway knows the user.
    midnight, response_id = 14 * 3600, "chatcmpl-9f8e7d6c5b4a39281706"
    lake = in_any_order(
        tmp_path,
        otlp(span(2, chat(..., response_id), parent=1, at=(midnight - 1, midnight + 1))),
        otlp(span(1, {"tenant.id": "acme"}, at=(midnight - 2, midnight + 2))),
        litellm(response_id=response_id, at=midnight + 0.1),
    )
    (row,) = lake.calls()
    assert (row["trace_id"], row["call_id"], str(row["day"])) == (TRACE, span_id(2), "2026-03-02")
    assert (row["reported_cost"], row["gateway_cache_hit"]) == (Decimal("0.25"), False)
    assert row["subject"] == lake.lake.key.token("acme", "zoe-1001")
    assert [run["trace_id"] for run in lake.rows("runs")] == [TRACE]
    (line,) = lake.export()
    assert line["replay_grade"] == "rebuilt"
    assert json.loads(line["request"])["messages"] == [text("user", "Where is my tent?")]
    assert len(json.loads(line["extra"])["records"]) == 2


@pytest.mark.slow
def test_a_gateway_adds_its_cost_to_a_native_call(tmp_path):
    native = records.call(user_ref="zoe-1001", request=records.chat("Where is my tent?"))
    lake = in_any_order(tmp_path, native, litellm(response_id="resp-1", completion_tokens=8))
    (row,), (line,) = lake.calls(), lake.export()
    assert (row["call_id"], row["replay_grade"], row["temperature"]) == ("c1", "exact", None)
    assert row["reported_cost"] == Decimal("0.25")
    assert json.loads(line["request"]) == native["request"]


@pytest.mark.slow
def test_a_gateway_session_links_several_traces(tmp_path):
    first = otlp(span(1, chat(response_id="r1") | ZOE))
    second = otlp(span(2, chat(response_id="r2") | ZOE, at=(5, 6), traceId="f" * 32))
    session = [litellm(f"g{n}", f"r{n}", at=5 * n - 5, trace_id="session") for n in (1, 2)]
    lake = in_any_order(tmp_path, first, second, records.lines(*session).strip())
    assert ids(lake) == [span_id(1), span_id(2)]


def test_an_answer_from_the_gateways_cache_is_a_call_of_its_own(local_lake):
    again = litellm("g2", "chatcmpl-1_cache_hit17.5", at=60, cache_hit=True, response_cost=0.0)
    spans = span(1, chat() | ZOE), span(2, chat() | ZOE, at=(60, 61))
    local_lake.load(otlp(*spans), litellm("g1"), again)
    found = [(r["call_id"], r["gateway_cache_hit"], r["reported_cost"]) for r in local_lake.calls()]
    assert found == [(span_id(1), False, Decimal("0.25")), (span_id(2), True, 0)]


@pytest.mark.slow
def test_a_gateways_attempts_that_share_an_id_stay_apart(tmp_path):
    failed = litellm(status="failure", error_information={"error_class": "RateLimitError"})
    failed |= {"completion_tokens": 0, "response_cost": 0}
    lake = in_any_order(tmp_path, failed, litellm(at=2))
    found = [(r["call_id"], r["error_class"], r["input_tokens"]) for r in lake.calls()]
    assert found == [("call-1", "rate_limit", None), ("call-1#2", None, 120)]


@pytest.mark.parametrize("as_child", [True, False])
def test_failed_attempts_each_take_their_own_sdk_span(local_lake, as_child):
    spans = []
    for number, start in ((10, 0), (20, 0.01), (30, 2)):  # two at once, and a retry
        parent = number if as_child else 1
        spans += [
            span(number, FAILED, parent=1, at=(start, start + 1), failed=True),
            span(
                number + 1,
                FAILED | {"http.request.resend_count": number},
                parent=parent,
                at=(start + 0.001, start + 0.9),
                scope=ANTHROPIC_SDK,
                failed=True,
            ),
        ]
    local_lake.load(otlp(*spans))
    found = [(row["call_id"], row["retry_attempt"]) for row in local_lake.calls()]
    assert found == [(span_id(n), n + 1) for n in (10, 20, 30)]


def test_identical_calls_at_the_same_time_stay_apart(local_lake):
    local_lake.load(otlp(*(span(n, chat(response_id=...), parent=1) for n in (2, 3, 4))))
    assert len(local_lake.calls()) == 3


def test_a_wrapper_joins_the_attempt_that_answered(local_lake):
    local_lake.load(
        otlp(
            span(1, chat(..., response_id=...), at=(0, 5)),
            span(2, FAILED, parent=1, at=(1, 2), failed=True),
            span(3, chat(), parent=1, at=(3, 4)),
        )
    )
    found = [(r["status"], r["input_tokens"], r["replay_grade"]) for r in local_lake.calls()]
    assert found == [("ok", 120, "rebuilt"), ("error", None, "rebuilt")]


@pytest.mark.slow
def test_a_wrapper_that_sums_several_calls_is_a_step(tmp_path):
    lake = in_any_order(
        tmp_path,
        otlp(span(1, chat(response_id=..., tokens=300), at=(0, 5))),
        otlp(span(2, chat(response_id="a", tokens=100), parent=1, at=(1, 2))),
        otlp(span(3, chat(response_id="b", tokens=200), parent=1, at=(3, 4))),
    )
    assert [row["input_tokens"] for row in lake.calls()] == [100, 200]
    assert [row["kind"] for row in lake.rows("events")] == ["chain"]


def test_a_call_made_inside_another_is_its_own(local_lake):
    inner = span(2, chat(response_id=..., tokens=50), parent=1, at=(1, 2))
    local_lake.load(otlp(span(1, chat(), at=(0, 5)), inner))
    assert len(local_lake.calls()) == 2


@pytest.mark.slow
def test_messages_logged_one_by_one_come_together(tmp_path):
    same = [log(1, "gen_ai.user.message", {"content": "ok"}, at=0.2) for _ in range(2)]
    choice = {"index": 0, "finish_reason": "stop", "message": {"content": "Friday."}}
    lake = in_any_order(
        tmp_path,
        otlp(span(1, chat(...) | ZOE)),
        otlp(log(1, "gen_ai.system.message", {"content": "Be brief."}, at=0.1)),
        otlp(*same, log(1, "gen_ai.choice", choice, at=0.9)),
    )
    (line,) = lake.export()
    assert line["replay_grade"] == "rebuilt"
    assert json.loads(line["request"]) == {
        "parameters": {"model": "small"},
        "messages": [text("system", "Be brief."), text("user", "ok"), text("user", "ok")],
    }
    assert json.loads(line["response"])["messages"][0]["parts"][0]["content"] == "Friday."


def test_the_manuals_query_rebuilds_merged_requests(local_lake):
    messages = [log(1, "gen_ai.user.message", {"content": f"Turn {n}"}, at=n) for n in range(3)]
    spans = span(1, chat(..., "r1") | ZOE), span(2, chat(..., "r2") | ZOE), span(3, chat(..., "r3"))
    local_lake.load(otlp(*spans), otlp(*messages), litellm(response_id="r2"), records.call())
    database = duckdb.connect()
    for name in ("calls", "payloads", "blobs"):
        database.from_arrow(DeltaTable(f"{local_lake.url}/tables/{name}").scan()).create(name)
    manual = (PROJECT / "docs/query.md").read_text().partition("## Without replaylake")[2]
    rows = database.sql(manual.split("```sql")[1].split("```")[0]).fetchall()
    exported = {line["call_id"]: line["request"] for line in local_lake.export() if line["request"]}
    assert len(exported) == 3
    assert {call_id: request for *_, call_id, request in rows} == exported


def test_verify_finds_a_row_whose_request_is_gone(local_lake):
    local_lake.load(otlp(span(1, chat(...) | ZOE)), litellm())
    with writing(local_lake.store, "damage") as writer:
        swap = drop_rows(
            writer.files,
            "evidence",
            writer.tables["evidence"].files,
            lambda rows: pc.not_equal(rows["trace_id"], TRACE),
        )
        change = Change()
        change.swap("evidence", swap)
        writer.commit(change)
    assert any("the request that a row names" in fault for fault in local_lake.faults())


@pytest.mark.slow
def test_a_record_that_merges_into_an_archived_call_joins_it_in_the_archive(local_lake):
    local_lake.set_policy("[retention]\nsample_rate = 1")
    local_lake.load(litellm())
    local_lake.now += timedelta(days=40)
    local_lake.retain()

    local_lake.load(otlp(span(1, chat() | ZOE)))
    local_lake.retain()

    (row,) = local_lake.calls()
    assert (row["call_id"], row["tier"], row["retention"]) == (span_id(1), "archive", "sampled")
    assert (len(local_lake.export()), local_lake.rows("payloads"), local_lake.faults()) == (
        1,
        [],
        [],
    )


def test_messages_whose_answer_has_not_come_may_not_be_all(local_lake):
    local_lake.load(otlp(span(1, chat(...))), otlp(log(1, "gen_ai.user.message", {"content": "a"})))
    assert "missing_messages" in local_lake.calls()[0]["replay_gaps"]


def test_a_span_that_a_pipeline_changed_is_still_one_call(local_lake):
    tool = {"gen_ai.operation.name": "execute_tool"}
    local_lake.load(otlp(span(1, chat(..., response_id=...)), span(2, tool)))
    local_lake.load(otlp(span(1, chat(response_id=...)), span(2, tool), resource={"pod": "a"}))
    assert [row["replay_grade"] for row in local_lake.calls()] == ["rebuilt"]
    assert len(local_lake.rows("events")) == 1
    assert local_lake.faults() == []


@pytest.mark.slow
def test_a_user_on_an_unrelated_root_span_reaches_calls_and_payloads(tmp_path):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": "Lyon"}
    lake = in_any_order(
        tmp_path,
        otlp(span(1, ZOE | {"url.path": "/unrelated-marker"}, scope="http")),
        otlp(span(3, chat(), parent=2), span(4, tool, parent=2)),
    )
    owner = ("acme", lake.lake.key.token("acme", "zoe-1001"))
    for table in ("calls", "events", "payloads"):
        assert {(row["tenant_id"], row["subject"]) for row in lake.rows(table)} == {owner}
    assert all(key.startswith("landing/") for key in lake.files_holding("unrelated-marker"))


def test_each_call_takes_the_nearest_user_above_it(local_lake):
    local_lake.load(
        otlp(
            span(1, {"tenant.id": "acme"}),
            *(span(n, {"user.id": f"u{n}"}, parent=1) for n in (2, 3)),
            *(span(10 + n, chat(response_id=f"r{n}"), parent=n) for n in (1, 2, 3)),
        )
    )
    token = local_lake.lake.key.token
    subjects = [row["subject"] for row in local_lake.calls()]
    assert subjects == [None, token("acme", "u2"), token("acme", "u3")]


def test_unrelated_spans_are_ignored(local_lake):
    dump = otlp(span(1, ZOE), span(2, {"db.system": "postgresql"}, parent=1))
    for _ in range(2):
        counts = local_lake.load(dump, otlp(log(1, "", "started"))).records
        assert counts.ignored == counts.read == 3
    assert not any(local_lake.rows(table) for table in ("calls", "events", "runs", "payloads"))
    assert len(local_lake.rows("evidence")) == 1
    assert local_lake.faults() == []


@pytest.mark.slow
def test_a_call_after_a_tool_call_lacks_the_turns_that_its_emitter_drops(tmp_path):
    asks = {"gen_ai.completion.0.tool_calls.0.name": "find"}
    asks["gen_ai.completion.0.tool_calls.0.arguments"] = "{}"

    def responses_call(number, answer):
        attributes = chat(..., response_id=f"resp_{number}", tokens=20) | answer
        attributes |= {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Where is it?"}
        attributes |= {"llm.request.functions.0.parameters": "{}"}
        return otlp(span(number, attributes, name="openai.response", at=(number, number + 0.5)))

    lake = in_any_order(tmp_path, responses_call(1, asks), responses_call(2, {}))

    assert [(c["finish_reason"], c["replay_grade"]) for c in lake.calls()] == [
        ("tool_calls", "rebuilt"),
        (None, "incomplete"),
    ]
    assert all("Where is it?" in line["request"] for line in lake.export())


def test_a_gateways_attempts_stay_apart_though_they_share_their_start(local_lake):
    answered = litellm()
    failed = [litellm(status="failure", endTime=answered["startTime"] + n) for n in (0.1, 0.2)]
    local_lake.load(*failed, answered)
    assert sorted(row["status"] for row in local_lake.calls()) == ["error", "error", "ok"]
