"""Rows that a worker makes are those that the lease's holder would have made."""

import random
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replaylake.ingest import staging
from replaylake.ingest.admission import Admission
from replaylake.ingest.ready import rejoining
from replaylake.lake.plan import take_snapshot
from replaylake.lake.tables.index import FirstDumps
from replaylake.model.records import runs
from replaylake.model.records.facts import Call, Outcome
from replaylake.model.records.tiers import NOT_SAMPLED
from tests.support.crashes import IS_THOROUGH
from tests.support.emitters import START, chat, litellm, otlp, span
from tests.support.lakes import NOW
from tests.support.records import answer, call, outcome

USERS = ["zoe-1001", "Max@Example.org", "max@example.org", "ida-1003"]


def traffic(rng, kinds):
    """Records that now and then share a trace, an id or a call."""
    for _ in range(60):
        number, user = rng.randrange(150), rng.choice(USERS)
        at = number * 200  # seconds, so that only records with one number are near each other
        ts = datetime.fromtimestamp(START + at, UTC).isoformat()
        response_id = f"chatcmpl-{rng.choice([number, number, number // 2]):020}"
        native = {"trace_id": f"t{number}", "ts": ts}
        who, trace = {"tenant.id": "acme", "user.id": user}, f"{number + 1:032x}"
        inner = chat(f"Question {number}", rng.choice([response_id, ...]))
        inner_span = span(2, inner, parent=1, at=(at, at + 1), traceId=trace)
        root = span(1, rng.choice([who, {"user.id": user}]), at=(at, at + 2), traceId=trace)
        asked = [{"role": "user", "content": f"Question {number}"}]
        choices = {
            "native": [
                [call("c1", **native, user_ref=user, response=answer() | {"id": response_id})],
                [call("c2", **native, user_ref=...)],
                [call("c1", **native, user_ref=user), call("c3", **native, user_ref=...)],
                [outcome(**native)],
            ],
            "spans": [[otlp(inner_span, root)], [otlp(inner_span)], [otlp(root)]],
            "gateway": [[litellm(f"g{number}", response_id, at=at, end_user=user, messages=asked)]],
        }
        yield from rng.choice(choices[rng.choice(kinds)])


def live_through(lake, seed, kinds):
    rng, reports = random.Random(seed), []
    for load in range(3):
        records = list(traffic(rng, kinds))
        lake.land(*records[::2], b'{"schema": "llm_call/v1", "ts', name=f"{load}-a.jsonl")
        lake.land(*records[1::2], name=f"{load}-b.jsonl")
        reports.append(lake.compact().records)
        if load == 0:
            lake.erase(rng.choice(USERS))
        lake.now += timedelta(minutes=1)
    tables = ("calls", "events", "runs", "evidence")
    dumps = [(r["file"], r["tenants"], r["traces"], r["records"]) for r in lake.rows("sources")]
    found = {table: lake.rows(table) for table in tables} | {"dumps": dumps, "all": lake.export()}
    found["index"] = [(row["key"], row["day"], row["dump"]) for row in lake.rows("trace_index")]
    records = [(r["trace_id"], r["record_checksum"]) for r in found["calls"] + found["evidence"]]
    first = FirstDumps(
        lake.store, take_snapshot(lake.store, ["trace_index"]), (trace for trace, _ in records)
    )
    found["first dumps"] = [(record, first.of(*record)) for record in records]
    return {"reports": reports} | {name: sorted(rows, key=repr) for name, rows in found.items()}


@pytest.fixture
def ready_records():
    """How many each batch had."""
    counts, count_ready = [], Admission.count_ready

    def counted(self, fates):
        fates = list(fates)
        counts.append(sum(amount for *_, amount in fates))
        count_ready(self, fates)

    with mock.patch.object(Admission, "count_ready", counted):
        yield counts


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6 if IS_THOROUGH else 1))
@pytest.mark.parametrize("kinds", ["native", "spans", "native spans gateway"])
def test_ready_traces_change_no_result(local_lake, ready_records, monkeypatch, kinds, seed):
    monkeypatch.setattr(staging, "SEGMENT_RECORDS", 25)
    monkeypatch.setattr(staging, "BATCH_RECORDS", 75)
    monkeypatch.setattr(rejoining, "SMALLEST_SHARE", 4)
    other = local_lake.copy("other")

    quick = live_through(local_lake, seed, kinds.split())
    assert sum(ready_records) > 10
    ready_records.clear()
    with mock.patch("replaylake.ingest.reading.make_ready", return_value=0):
        general = live_through(other, seed, kinds.split())

    assert sum(ready_records) == 0
    for name, rows in general.items():
        assert [row for row in quick[name] if row not in rows] == [], name
        assert quick[name] == rows, name
    assert local_lake.faults() == []


def test_a_trace_in_several_segments_is_ready_too(local_lake, ready_records, monkeypatch):
    monkeypatch.setattr(staging, "SEGMENT_RECORDS", 3)
    monkeypatch.setattr(rejoining, "SMALLEST_SHARE", 1)
    calls = [call(f"c{step}", trace_id=trace) for step in range(4) for trace in "ab"]

    report = local_lake.load(*calls, calls[0])

    assert ready_records == [4]  # the other trace has a duplicate to judge
    assert (report.records.stored, report.records.duplicate) == (8, 1)
    assert [run["steps"] for run in local_lake.rows("runs")] == [4, 4]
    assert local_lake.faults() == local_lake.keys("staging") == []


def test_an_erasure_holds_up_only_that_persons_traces(local_lake, ready_records):
    local_lake.erase("zoe-1001")
    ready_records.clear()

    report = local_lake.load(
        call(trace_id="hers", user_ref="zoe-1001"), call(trace_id="his", user_ref="max-1002")
    )

    assert ready_records == [1]
    assert (report.records.stored, report.records.suppressed) == (1, 1)
    assert [row["trace_id"] for row in local_lake.calls()] == ["his"]


@given(
    st.builds(
        Call,
        ts=st.just(NOW),
        tenant_id=st.just("acme"),
        subject=...,
        status=st.sampled_from(["ok", "error", "unknown"]),
        finish_reason=st.sampled_from([None, "stop", "length", "tool_calls"]),
        latency_ms=st.none() | st.floats(-10, 1e20),
        input_tokens=...,
        output_tokens=...,
        template_id=st.sampled_from([None, "triage"]),
        model_requested=st.sampled_from([None, "gpt-4o"]),
        model_returned=st.sampled_from([None, "gpt-4o-2024-08-06"]),
        retention=st.sampled_from([None, NOT_SAMPLED]),
        validation_ok=...,
        outcome=st.sampled_from([None, Outcome(state="edited"), Outcome(state="accepted")]),
    )
)
def test_a_run_of_one_call_is_summarised_like_any_other(row):
    assert runs.summarise_runs([row]) == [runs._summarise("acme", [row])]
