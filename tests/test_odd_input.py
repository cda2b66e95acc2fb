"""What fuzzing found. The large inputs take a moment, or many minutes in quadratic time."""

import json

import pytest

from replaylake.capture.masking import Mask
from replaylake.errors import UsageError
from replaylake.formats import credentials
from replaylake.ingest.removal.mentions import Mentions
from replaylake.lake.policy import parse_policy
from replaylake.model.prices.book import PriceBook
from replaylake.model.prices.litellm import timelines
from replaylake.model.prices.snapshot import parse_price_list
from replaylake.model.quality.documents import read_document
from replaylake.wire.conversation import UntranslatableError
from replaylake.wire.outgoing import CHAT, outgoing
from replaylake.wire.portable import make_portable
from replaylake.wire.requests import read_request
from tests.fuzz.targets import TARGETS
from tests.prices.test_litellm_import import entry
from tests.readers.test_dump import read
from tests.support.emitters import TRACE, bedrock, chat, otlp, span
from tests.support.lakes import KEY, NOW
from tests.support.paths import PROJECT
from tests.support.prices import model, snapshot
from tests.support.records import call, lines


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, (_, seeds, _) in TARGETS.items() if seeds])
def test_each_fuzz_target_holds_for_its_seeds(name):
    target, examples, package = TARGETS[name]
    assert not package or any(PROJECT.glob(f"jobs/replaylake/{package}*"))  # or nothing guides it
    for example in examples:
        target(example)


def test_a_fault_in_a_reader_costs_one_record_until_it_is_mended(local_lake, monkeypatch):
    def faulty(record, call):
        return {}["secret"] if call.call_id == "c2" else None

    with monkeypatch.context() as patch:
        patch.setattr("replaylake.formats.native.call.take_billing_signs", faulty)
        local_lake.load(call("c1"), call("c2"), call("c3"))
    (row,) = local_lake.rows("quarantine")
    assert (row["cause"], row["line"]) == ("reader_failed", 2)
    assert row["subject"] == local_lake.calls()[0]["subject"]
    assert "secret" not in row["detail"]

    local_lake.compact(retry_quarantined=True)

    assert [row["call_id"] for row in local_lake.calls()] == ["c1", "c2", "c3"]


@pytest.mark.parametrize(("filler", "end"), [("9", ""), ("9", "x"), (" ", "x")])
def test_an_endless_time_is_quarantined(filler, end):
    bad = call(ts=f"1{filler * 1_100_000}{end}")

    assert read(lines(bad, call("c2"))) == [(1, "invalid_timestamp"), "c2"]


def test_an_endless_latency_is_unknown_and_stops_no_run(local_lake):
    stop = {"stopReason": "end_turn", "metrics": {"latencyMs": 1e30}}

    local_lake.load(
        otlp(span(1, chat(), endTimeUnixNano="9" * 40), span(2, chat(response_id=...), parent=1)),
        call(trace_id=TRACE, latency_ms=1e308),
        bedrock(answered={"outputBodyJson": stop}),
    )

    assert {row["latency_ms"] for row in local_lake.calls()} - {1000} == {None}


@pytest.mark.slow
def test_many_torn_records_in_a_pretty_printed_file():
    first, last = (json.dumps(call(name), indent=1).encode() for name in ("c1", "c2"))

    found = read(first + b'\n{\n "model": {' * 20_000 + b"\n" + last)

    assert found == ["c1", *((line, "invalid_json") for line, _ in found[1:-1]), "c2"]
    assert len(found) == 20_002


@pytest.mark.slow
def test_a_credential_after_a_run_of_harmless_names():
    run = b"key=" * 100_000

    assert credentials.scrub(run + b"&secret=" * 2 + b"abcdef").startswith(run)
    assert credentials.scrub(b"secret=" * 100_000) == b"secret=" + credentials.REMOVED
    assert b"hunter2" not in credentials.scrub(b'secret=%bsecret="hunter2"' % run)


def test_a_mention_after_a_run_of_backslashes():
    run = b"\\" * 100_000

    assert Mentions(["zoé"]).scrub(run + rb" Zo\u00e9") == run + b" [removed]"


def test_the_text_around_a_mention_keeps_its_spelling():
    assert Mentions(["nancy"]).scrub(b'"Nancy\n\\/ \\u00E9"') == b'"[removed]\n\\/ \\u00E9"'


def test_a_stream_that_is_not_utf8_is_still_searched():
    stream = b'data: {"text": "\xc2 Nan"}\n\ndata: {"text": "cy"}\n'

    assert Mentions(["nancy"]).is_spread_over(stream)


def test_masking_a_text_of_brackets_or_of_many_tokens():
    mask = Mask(KEY)
    token = mask.token("acme", "email", "ann@x.org")

    assert mask.text("acme", "[" * 5000 + "ann@x.org") == "[" * 5000 + token
    assert mask.text("acme", f"{token} ann@x.org " * 20_000) == f"{token} {token} " * 20_000


@pytest.mark.slow
def test_many_tool_results_find_their_calls():
    ids = [f"u{number}" for number in range(20_000)]
    uses = [{"id": name, "function": {"name": name}} for name in ids]
    results = [{"role": "tool", "tool_call_id": name} for name in reversed(ids)]

    talk = read_request({"messages": [{"role": "assistant", "tool_calls": uses}, *results]})

    assert [m["name"] for turn in make_portable(talk).messages for m in turn["parts"]] == ids + ids[
        ::-1
    ]


def test_an_infinite_limit_on_output_is_untranslatable():
    with pytest.raises(UntranslatableError):
        outgoing(b'{"messages": [], "max_tokens": Infinity}', CHAT, CHAT, "new", {})


@pytest.mark.parametrize(
    "document",
    [
        {"big": entry("")},
        {"\ud800": entry()},
        {" ": entry()},
        {"big": entry(input_cost_per_token_above_999999999999999k_tokens=1e-06)},
        {"big": entry(rate="1e999999")},
        {"big": entry(tiered_pricing=[{"range": ["<1e99999999>", 1]}])},
        {"big": entry(rate="<1e99999999999999999999>")},
    ],
)
def test_a_price_file_that_would_give_an_unreadable_snapshot_is_refused(document):
    data = json.dumps(document).replace('"<', "").replace('>"', "").encode()

    with pytest.raises(UsageError, match="the-file"):
        timelines(data, "the-file", PriceBook([]), NOW, None)


def test_a_snapshot_with_a_lone_surrogate_is_refused():
    with pytest.raises(UsageError, match="surrogate"):
        parse_price_list(json.dumps(snapshot(model("\ud800"))).encode(), "the-file")


@pytest.mark.parametrize(
    ("parse", "text", "named"),
    [
        (parse_policy, "[retention]\nfull_days =\u00a07\n", "Line 2 has a no-break space"),
        (parse_policy, "[[sources]]\npath = \u201clogs\u201d", "Line 2 has a left double quot"),
        (parse_policy, '[[sources]]\npath = "D:\\temp\\new"', "Windows path in single quotes"),
        (lambda data: parse_price_list(data, "a"), "{\n\u201cschema", "Line 2 has a left double"),
        (lambda data: read_document("a", data), "id:\u00a0a\nkind: b", "Line 1 has a no-break"),
    ],
)
def test_what_looks_right_on_screen_is_named(parse, text, named):
    with pytest.raises((ValueError, UsageError), match=named):
        parse(text.encode())
