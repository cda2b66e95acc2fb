import json
import shutil
from contextlib import nullcontext
from datetime import UTC, date, datetime, timedelta
from unittest import mock

import pytest

from replaylake.formats.otlp.extra import extra_body
from replaylake.lake.holds import add_hold
from replaylake.model.costs.totals import Period
from replaylake.model.records.facts import READER_VERSION
from replaylake.wire.reply import Reply
from tests.compaction.test_references import BY_NAME, deliver_bodies
from tests.emitters.test_identity import DUMPS, MAPPING
from tests.support import prices
from tests.support.corrections import (
    delete_dumps,
    everything,
    readers_of_version,
    reprocess,
    reprocess_at,
)
from tests.support.crashes import after_each_kill
from tests.support.emitters import ZOE, bedrock, chat, contents, litellm, otlp, span
from tests.support.events import refund_chain
from tests.support.lakes import LakeUnderTest
from tests.support.paths import PROJECT, SHARED, needs_shared
from tests.support.records import call, lines, outcome, with_raw_request
from tests.support.records import chat as request

pytestmark = pytest.mark.slow

OPENAI = {"provider": "openai"}
MIXED = (
    call("c1", model=OPENAI, tags={"team": "tents"}, own_field=1, session_id="s1"),
    call("c2", model=OPENAI, usage={"input_tokens": 7}, outcome={"state": "edited", "by": "staff"}),
    with_raw_request(rb'{ "messages":[{"content":"\ud83d"}], "n":NaN }', trace_id="odd"),
    BY_NAME | {"trace_id": "by-name"},
    *refund_chain(),
    outcome(by="staff"),
    litellm(response_id="chatcmpl-of-the-gateway", at=600),
    bedrock(),
    otlp(span(1, ZOE, scope="http"), span(2, chat(), parent=1)),
)
SHORT = "[retention]\nfull_days = 5\narchive_days = 5\nskeleton_days = 20\nsample_rate = 0.0\n"
LONG = "[retention]\nfull_days = 300\narchive_days = 300\nskeleton_days = 300\n"


def new_lake(tmp_path, name, policy=""):
    lake = LakeUnderTest(str(tmp_path / name), tmp_path)
    lake.set_policy(policy)
    prices.publish(lake, prices.flat(2, "small-2026-01-01", provider="openai"))
    return lake


def load_with_faulty_readers(lake):
    """They found nothing in a response."""
    deliver_bodies(lake)
    with (
        readers_of_version(READER_VERSION - 1),
        mock.patch("replaylake.formats.bodies.read_response", side_effect=lambda *_, **__: Reply()),
        mock.patch("replaylake.formats.bodies.read_usual_response", return_value=None),
    ):
        lake.load(*MIXED)


def load_from_outside(lake, *records):
    (lake.scratch / "outside.jsonl").write_bytes(lines(*records))
    lake.compact(str(lake.scratch / "outside.jsonl"))


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    fresh = new_lake(tmp_path_factory.mktemp("right"), "lake")
    deliver_bodies(fresh)
    fresh.load(*MIXED)
    return everything(fresh)


@pytest.mark.parametrize("has_dumps", [True, False])
def test_a_readers_fix_reaches_stored_calls(tmp_path, right, has_dumps):
    lake = new_lake(tmp_path, "lake")
    load_with_faulty_readers(lake)
    wrong = everything(lake)
    if not has_dumps:
        delete_dumps(lake)
    assert "reprocess" in lake.cli("doctor").stdout

    plan = reprocess(lake, dry_run=True)
    assert everything(lake) == wrong != right
    done = reprocess(lake)

    assert everything(lake) == right
    assert (plan.before, plan.after) == (done.before, done.after)
    assert (done.before.cost, done.after.cost) == ({}, {"USD": "0.000798"})
    assert (done.dumps_read, done.outdated_calls) == (has_dumps, 0)
    assert "reprocess" not in lake.cli("doctor").stdout
    files = lake.keys("tables/payloads")
    reprocess(lake)
    assert lake.keys("tables/payloads") == files
    assert lake.faults() == []


def test_it_survives_a_kill_at_any_write(tmp_path, right):
    lake = new_lake(tmp_path, "lake")
    load_with_faulty_readers(lake)
    for killed in after_each_kill(lake, reprocess_at, every=41):
        assert killed.faults() == []
        reprocess(killed)
        assert everything(killed) == right


@needs_shared
def test_every_captured_format_can_be_derived_from_its_payloads(tmp_path):
    old, fresh = (new_lake(tmp_path, name) for name in ("old", "fresh"))
    for lake in (old, fresh):
        lake.now = datetime(2027, 1, 1, tzinfo=UTC)
        lake.set_policy(LONG.replace("300", "9000"))
        for dump in (*SHARED.glob("captures/given/*/dump"), *SHARED.glob("cases/formats/*/dump")):
            shutil.copytree(dump, f"{lake.url}/landing/{dump.parent.name}")
    fresh.compact()
    with readers_of_version(READER_VERSION - 1):
        old.compact()
    delete_dumps(old)

    report = reprocess(old)

    assert (report.records_needing_dumps, report.outdated_calls) == (0, 0)
    for table in ("calls", "events", "runs"):
        assert sorted(old.rows(table), key=repr) == sorted(fresh.rows(table), key=repr)
    bodies = [sorted(repr((e["request"], e["response"])) for e in k.export()) for k in (old, fresh)]
    assert len(bodies[0]) == len(bodies[1])
    assert not {*bodies[0]} ^ {*bodies[1]}  # a diff of the two lists would take minutes


@pytest.mark.parametrize("fault", ["too strict", "too kind"])
def test_converted_spans_are_graded_again_from_their_payloads(tmp_path, fault):
    def flattened(number, **more):
        attributes = {
            "llm.request.type": "chat",
            "gen_ai.request.model": "small",
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": f"Question {number}",
            "gen_ai.completion.0.role": "assistant",
            "gen_ai.completion.0.content": "An answer",
            "gen_ai.completion.0.finish_reason": "max_tokens",
        }
        return span(number, ZOE | attributes | more, at=(number * 99, number * 99 + 1))

    lacks_a_message = {"gen_ai.prompt.2.role": "user", "gen_ai.prompt.2.content": "And?"}
    spans = otlp(flattened(1), flattened(2, **lacks_a_message), span(3, ZOE | chat()))
    untyped_run = {
        "id": "r1",
        "dotted_order": "20260302T110000000000Zr1",
        "inputs": {"prompt": "Hi"},
    }
    counts = {"token_usage": {"prompt_tokens": 9, "completion_tokens": 2}}
    dump = (
        spans,
        untyped_run | {"outputs": {"generations": [[{"text": "Hello"}]], "llm_output": counts}},
    )
    old, fresh = (new_lake(tmp_path, name) for name in ("old", "fresh"))
    finds_a_gap = mock.patch(  # in a step whose results are not remembered
        "replaylake.formats.neutral.request._without_echoes",
        lambda gaps: gaps | {"held_by_provider"},
    )
    then, today = (finds_a_gap, nullcontext())[:: 1 if fault == "too strict" else -1]
    with (
        then,
        readers_of_version(READER_VERSION - 1),
        mock.patch.dict("replaylake.wire.result._NEUTRAL_FINISH", clear=True),
    ):
        old.load(*dump)
    delete_dumps(old)

    with today:
        fresh.load(*dump)
        report = reprocess(old)

    assert contents(old) == contents(fresh)
    assert [row["finish_reason"] for row in old.calls()] == ["length", "length", None, None]
    assert {report.before.incomplete, report.after.incomplete} == {1, 4}


@pytest.mark.parametrize("is_format_1", [False, True])
def test_a_payload_still_shows_which_of_openllmetrys_calls_were_streams(tmp_path, is_format_1):
    def as_stored(*given):
        fields = json.loads(b"".join(extra_body(*given)))
        return [json.dumps({k: v for k, v in fields.items() if k != "moved"}).encode()]

    model, total = {"gen_ai.response.model": "small-2026-01-01"}, {"gen_ai.usage.total_tokens": 132}
    finish = {"gen_ai.response.finish_reasons": ["stop"]}
    orders = model | chat() | finish | total, chat(response_id="other") | total | model | finish
    scope = "opentelemetry.instrumentation.anthropic"
    lake = new_lake(tmp_path, "lake")
    stores = as_stored if is_format_1 else extra_body
    with (
        mock.patch("replaylake.formats.otlp.records.extra_body", stores),
        readers_of_version(READER_VERSION - 1),
    ):
        lake.load(otlp(*(span(n, each, scope=scope) for n, each in enumerate(orders, 1))))
    assert {"moved" in json.loads(line["extra"]) for line in lake.export()} == {not is_format_1}
    delete_dumps(lake)

    assert reprocess(lake).outdated_calls == 0

    doubts = {row["response_id"]: len(row["billed_units"]) for row in lake.calls()}
    assert doubts == {"chatcmpl-1": 0, "other": 1}


def test_a_lake_of_format_1_gains_and_loses_nothing_else(tmp_path):
    folder = PROJECT / "tests/formats/v1"
    lake = LakeUnderTest(str(shutil.copytree(folder / "lake", tmp_path / "lake")), tmp_path)
    tiers = [(row["trace_id"], row["tier"], row["subject"]) for row in lake.calls()]

    report = reprocess(lake)

    assert (report.outdated_calls, report.new_records) == (0, 0)
    assert report.before == report.after
    assert [(row["trace_id"], row["tier"], row["subject"]) for row in lake.calls()] == tiers
    released = json.loads((folder / "export.json").read_text())
    for name in ("call_id", "request", "response"):
        assert [line[name] for line in lake.export()] == [line[name] for line in released]
    assert lake.faults() == []


def test_a_mapping_that_changes_the_day_and_the_trace_moves_the_call(local_lake):
    lake, record = local_lake, {"id": "c1", "body": {"model": "small", "messages": []}}
    record |= {"logged": "2026-03-04T10:00:00Z", "sent": "2026-03-01T10:00:00Z", "a": "x", "b": "y"}
    (logs := lake.scratch / "logs").mkdir()
    (logs / "1.jsonl").write_text(json.dumps(record))

    def map_to(ts, trace):
        fields = f'ts = "{ts}", trace_id = "{trace}", call_id = "id", request = "body"'
        lake.set_policy(f'[[sources]]\npath = "{logs}"\nfields = {{{fields}}}')

    map_to("logged", "a")
    assert lake.compact().records.stored == 1
    map_to("sent", "b")
    reprocess(lake)

    assert [(row["trace_id"], row["day"].day) for row in lake.calls()] == [("y", 1)]
    assert (len(lake.export()), lake.faults()) == (1, [])


def test_spans_that_were_ignored_are_loaded_within_the_period(local_lake):
    next_day = span(2, chat(response_id="later"), at=(90_000, 90_001))
    with (
        mock.patch("replaylake.formats.otlp.records.sight", return_value=None),
        mock.patch("replaylake.formats.otlp.unread._suggests_a_call", return_value=False),
    ):
        load_from_outside(local_lake, otlp(span(1, chat() | ZOE), next_day))
    assert local_lake.calls() == []

    assert reprocess(local_lake, period=Period(date(2026, 3, 3))).after.calls == 1
    assert [row["response_id"] for row in local_lake.calls()] == ["later"]
    assert reprocess(local_lake).after.calls == 2
    assert local_lake.faults() == []


def test_a_changed_identity_applies_without_dumps(tmp_path):
    dumps = (*DUMPS[:2], otlp(span(1, ZOE | {"tenant.id": "team-7"}, scope="http")))
    dumps += (otlp(span(2, chat(response_id="other-span"), parent=1, at=(900, 901))),)
    lake, fresh = new_lake(tmp_path, "lake"), new_lake(tmp_path, "fresh", MAPPING.decode())
    fresh.load(*dumps)
    lake.load(*dumps)
    delete_dumps(lake)
    lake.set_policy(MAPPING.decode())
    assert "[identity]" in lake.cli("doctor").stdout

    reprocess(lake)

    assert contents(lake) == contents(fresh)
    assert "[identity]" not in lake.cli("doctor").stdout
    assert lake.faults() == []


def test_a_held_record_keeps_its_owner(local_lake):
    local_lake.load(litellm(team="team-7"))
    add_hold(local_lake.lake, local_lake.now, "team-7", None, "a dispute", None)
    local_lake.set_policy(MAPPING.decode())

    assert reprocess(local_lake).held_records == 1
    assert [row["tenant_id"] for row in local_lake.calls()] == ["team-7"]


@pytest.mark.parametrize("days", [10, 40], ids=["payloads", "rows"])
def test_a_raised_window_is_refilled_and_billed_once(tmp_path, days):
    lake = new_lake(tmp_path, "lake", SHORT)
    load_from_outside(lake, *(record for record in MIXED if record is not MIXED[3]))
    whole = everything(lake)
    lake.now += timedelta(days)
    lake.retain(confirm=True)
    expired = everything(lake)

    reprocess(lake)
    assert everything(lake) == expired
    assert lake.files_holding("Question c1") == []
    lake.set_policy(LONG)
    assert "window" in lake.cli("doctor").stdout
    reprocess(lake)

    assert everything(lake) == whole
    assert lake.faults() == []


def test_rows_come_back_without_payloads_that_their_window_does_not_allow(tmp_path):
    lake = new_lake(tmp_path, "lake", SHORT)
    load_from_outside(lake, call())
    lake.now += timedelta(40)
    lake.retain(confirm=True)
    lake.set_policy(SHORT.replace("20", "300"))

    reprocess(lake)

    assert [row["tier"] for row in lake.calls()] == ["expired"]
    assert lake.files_holding("Question c1") == []
    assert lake.faults() == []


def test_a_refilled_run_says_which_payloads_no_dump_had(tmp_path):
    lake = new_lake(tmp_path, "lake", SHORT)
    lake.load(call("c1"))
    load_from_outside(lake, call("c2"))
    lake.now += timedelta(10)
    lake.retain(confirm=True)
    lake.set_policy(LONG)

    assert reprocess(lake).refilled_records == 1

    assert ["payload_lost" in (row["replay_gaps"] or ()) for row in lake.calls()] == [True, False]
    assert lake.faults() == []


@pytest.mark.parametrize("has_expired", [False, True])
def test_it_brings_back_nothing_that_was_erased(tmp_path, has_expired):
    lake = new_lake(tmp_path, "lake", SHORT)
    with readers_of_version(READER_VERSION - 1):
        load_from_outside(
            lake,
            otlp(span(1, chat("Her own question") | ZOE)),
            call(trace_id="mentions", request=request("Is ZO\u00cb QUILL coming?")),
            call(trace_id="judged", outcome={"state": "accepted", "by": "zoe-1001", "odd": 1}),
            call(trace_id="labelled", prompt={"template_id": "for_zoe-1001", "odd": 1}),
            call(trace_id="unrelated", request=request("Nothing to do with it")),
        )
    if has_expired:
        lake.now += timedelta(10)
        lake.retain(confirm=True)
    lake.erase("zoe-1001", mentions=["Zo\u00eb Quill"])
    lake.set_policy(LONG + '[identity.users]\nzoe-1001 = "someone-else"')

    report = reprocess(lake)

    rows = {row["trace_id"]: row for row in lake.calls()}
    assert rows.keys() == {"mentions", "judged", "labelled", "unrelated"}
    assert "zoe" not in rows["labelled"]["template_id"]
    assert rows["judged"]["outcome"]["by"] is None
    assert rows["unrelated"]["tier"] == "hot"
    assert report.withheld_records == 2 * has_expired
    assert ("mention_removed" in (rows["mentions"]["replay_gaps"] or ())) != has_expired
    assert lake.files_holding("Her own question") == lake.files_holding("QUILL") == []
    assert lake.faults() == []


def test_the_command_shows_its_plan_asks_and_is_audited(tmp_path):
    lake = new_lake(tmp_path, "lake")
    load_with_faulty_readers(lake)

    assert lake.cli("reprocess", "--yes").exit_code == 2
    declined = lake.cli("reprocess", "--reason", "an upgrade", input="n\n")
    assert (declined.exit_code, lake.sql("FROM audit WHERE action LIKE 'repro%'")) == (2, [])
    assert "Cost, USD 0.00 0.000798" in " ".join(declined.stderr.split())
    assert lake.cli("reprocess", "--reason", "an upgrade", input="y\n").exit_code == 0

    began, ended = lake.sql("FROM audit WHERE action LIKE 'reprocess%' ORDER BY seq")
    assert began["reason"] == "an upgrade"
    assert json.loads(ended["figures"])["USD_after"] == "0.000798"


def test_a_dump_that_was_read_again_stays_within_reach_of_its_tenants_erasure(tmp_path):
    """Its span is not stored any more, so only the dump says whose it is."""
    lake = new_lake(tmp_path, "lake", SHORT)
    lake.now += timedelta(days=30)
    lake.load(otlp(span(1, ZOE, scope="http"), span(2, chat(), parent=1)))
    with mock.patch("replaylake.jobs.retain.raw.RawRetention.apply", return_value=None):
        lake.retain(confirm=True)  # as if it was killed before it deleted the dump
    lake.load(call(ts=lake.now.isoformat()))
    with readers_of_version(READER_VERSION + 1):
        reprocess(lake)

    assert lake.erase(whole_tenant=True).outcome == "erased"
    assert lake.keys("landing") == []
