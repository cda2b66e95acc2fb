"""The quick paths give what the general ones give, or leave the input to them."""

import json
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from replaylake.formats.dump import Dump
from replaylake.formats.native.usual import read_usual
from replaylake.formats.neutral import sections
from replaylake.formats.observation import Settings
from replaylake.model.records.record import Record
from replaylake.wire.usual import read_usual_response
from tests.support import emitters
from tests.support.crashes import IS_THOROUGH
from tests.support.lakes import NOW
from tests.support.records import answer, call, chat

EXAMPLES = settings(max_examples=3000 if IS_THOROUGH else 150, deadline=None)
ODD = [..., None, "", " ", 7, -1, 1.5, True, [], {}, "a\0b", "\ud800", "é\u2028", "x" * 5000]
USAGE = {"prompt_tokens": 120, "completion_tokens": 8}
CHOICE = answer()["choices"][0]
RESPONSE = {
    "id": ["chatcmpl-1"],
    "model": ["gpt-4o-search-preview", "gpt-4o-audio-preview", "text-embed-1"],
    "service_tier": ["default", "flex", "Not a code"],
    "created": [1],
    "error": [{"type": "overloaded"}],
    "choices": [
        [CHOICE | {"finish_reason": reason}, CHOICE] for reason in (None, "", "length", "new")
    ]
    + [[CHOICE | {"usage": USAGE}], [CHOICE | {"message": {"annotations": "url_citation"}}]],
    "usage": [
        USAGE | more
        for more in (
            {"total_tokens": 128, "completion_tokens_details": {"reasoning_tokens": 3}},
            {"total_tokens": 140},
            {"prompt_tokens_details": {"cached_tokens": 100}},
            {"prompt_tokens_details": {"cached_tokens": 200}},
            {"prompt_tokens": 0, "completion_tokens": 0},
            {"completion_tokens": 0},
            {"cost": 0.5},
        )
    ],
}
RECORD = {
    **{name: ["other"] for name in ("call_id", "trace_id", "run_id", "parent_call_id", "env")},
    **{name: ["other"] for name in ("response_id", "tenant_id", "user_ref", "session_id", "api")},
    "user_id": ["other"],
    "ts": ["2026-03-02 10:00:00 +01:00", "1772445600", "1999-01-01T00:00:00Z", "soon"],
    "step": [0, 3, 2**48],
    "latency_ms": [0, 840, 0.25, 1e12],
    "otel": [{"trace_id": "a", "span_id": "b"}, {"span_id": "b"}, {"span_id": " "}, {"new": 1}],
    "tags": [["a", "user-one"], {"team": 1.0}],
    "endpoint": ["api.openai.com", "eu.api.openai.com"],
    "http_status": [200, 429],
    "status": ["ok", "failed"],
    "prompt": [{"template_id": "t", "version": 1}, {"sha256": "ab"}, {"new": "api_key=abcdefgh"}],
    "model": [{"provider": "azure", "requested": "big", "temperature": 0}],
    "output": [{"finish_reason": "odd"}, {"raw_sha256": "ab"}, {"raw_ref": "s3://a/b"}],
    "usage": [{"cache_read_tokens": 5}, {"service_tier": "flex"}, {"input_tokens": 1}],
    "request": [json.dumps(chat("Hello")), chat("Hello") | {"service_tier": "flex"}, "{"],
    "response": [json.dumps(answer()), "data: " + json.dumps(answer())],
}


def changes(usual_values):
    """A few members with another value, which is mostly a usual one."""
    members = [
        st.tuples(st.just(name), st.sampled_from(values * len(ODD) + ODD * len(values) * is_odd))
        for name, values in usual_values.items()
        for is_odd in (0, 1)
    ]
    return st.lists(st.one_of(members), max_size=5).map(dict)


def read(line):
    """Without the records' `progress`, which depends on what was read before."""
    found = [finding for _, finding in Dump([line], Settings(NOW))]
    return [structs.replace(f, progress=None) if isinstance(f, Record) else f for f in found]


def read_generally(line):
    with (
        mock.patch("replaylake.formats.dump.read_usual", lambda lines, _: [None] * len(lines)),
        mock.patch("replaylake.formats.dump.read_plain_traces", return_value=None),
        mock.patch("replaylake.formats.bodies.read_usual_response", return_value=None),
    ):
        return read(line)


@EXAMPLES
@given(changes(RECORD), changes(RESPONSE), st.sampled_from([(",", ":"), (", ", ": ")]))
def test_a_record_is_read_alike_on_both_paths(fields, members, separators):
    response = {name: value for name, value in (answer() | members).items() if value is not ...}
    line = json.dumps(call(**{"response": response} | fields), separators=separators).encode()

    assert repr(read(line)) == repr(read_generally(line))  # which tells 1 from 1.0


def test_the_recorders_records_are_usual():
    recorded = call(
        request=json.dumps(chat("Hello")),
        response=json.dumps(answer()),
        otel={"trace_id": "a", "span_id": "b"},
        endpoint="api.openai.com",
        http_status=200,
        step=0,
        latency_ms=12.5,
    )

    assert all(read_usual([json.dumps(recorded).encode()], NOW))
    assert read_usual_response(json.dumps(answer()).encode())


def test_damaged_lines_are_read_alike_on_both_paths():
    spans = emitters.otlp(emitters.span(1, emitters.chat() | emitters.ZOE))
    for record in (call(env="prod"), spans, spans | {"schema": "other"}):
        line = json.dumps(record).encode()
        for damage in (b"", b"\0", b"\xff", b"\\ud800", b"\\x", b'"'):
            for place in (b"prod", b"acme", b"small"):
                damaged = line.replace(place, place + damage)
                assert read(damaged) == read_generally(damaged)


MESSAGES = [
    emitters.text("user", "Hello"),
    emitters.text("assistant", "[REDACTED]"),
    {"role": "assistant", "parts": [{"type": "tool_call", "id": "1"}]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "1", "response": "é"}]},
    1,
    12,
]


@EXAMPLES
@given(
    st.lists(st.sampled_from(MESSAGES), max_size=6),
    st.lists(st.tuples(st.integers(0, 6), st.sampled_from(["", "", " ", "]", "cut"])), max_size=5),
)
def test_a_runs_messages_are_read_as_those_of_a_single_call(messages, calls):
    def outcome(read_section, *arguments):
        try:
            return structs.replace(read_section(*arguments), run=None)
        except ValueError:
            return "cut"

    for count, ending in calls:
        text = json.dumps(messages[:count])
        text = text[:-2] if ending == "cut" else text + ending

        of_run = outcome(sections.messages_of_run, text, "trace")
        assert of_run == outcome(sections.messages, text.encode())
