"""The shortcuts in reading spans change no result."""

import json
from unittest import mock

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from replaylake.formats.memory import remembered
from replaylake.formats.neutral import hidden_history
from replaylake.formats.otlp import binary
from replaylake.formats.otlp.usual import usual_request
from tests.readers.test_usual import EXAMPLES, read, read_generally
from tests.support.emitters import ZOE, chat, log, otlp, protobuf, span, text

VALUES = [
    *(None, {}, [], {"other": 1}, {"stringValue": None}, {"stringValue": 5}, {"stringValue": ""}),
    *({"stringValue": "é"}, {"stringValue": "\ud800"}, {"bytesValue": "YQ=="}),
    *({"intValue": "1"}, {"intValue": 0}, {"intValue": "x"}, {"intValue": 2**70}),
    *({"doubleValue": 1}, {"doubleValue": "NaN"}, {"boolValue": False}, {"boolValue": True}),
    *({"doubleValue": 2.5, "intValue": "3"}, {"intValue": "3", "stringValue": "a"}),
    *({"arrayValue": {}}, {"arrayValue": {"values": [{"intValue": "1"}, {}]}}),
    {"kvlistValue": {"values": [{"key": "user_id", "value": {"stringValue": "7"}}]}},
]
KEYS = ["gen_ai.request.seed", "gen_ai.usage.input_tokens", "user.id", "metadata", "", 7]
MEMBERS = ["traceId", "parentSpanId", "name", "status", "events", "attributes", "other"]


@EXAMPLES
@given(
    st.sampled_from([chat() | ZOE, ZOE, {"prompt_tokens": 3}]),
    st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(VALUES)), max_size=3),
    st.dictionaries(st.sampled_from(MEMBERS), st.sampled_from([None, "", "0a", 1, []]), max_size=1),
)
def test_a_span_is_read_alike_on_both_paths(attributes, added, members):
    scoped = span(1, attributes)
    scoped["spans"][0]["attributes"] += [{"key": key, "value": value} for key, value in added]
    scoped["spans"][0] |= members
    line = json.dumps(otlp(scoped, span(2, chat()))).encode()

    assert ascii(read(line)) == ascii(read_generally(line))


def test_the_collectors_lines_are_usual():
    scoped = span(1, chat() | {"a": [1.5], "b": True}, parent=2, flags=256, kind=3, traceState="a")

    assert usual_request(json.dumps(otlp(scoped | {"schemaUrl": "a"})).encode())


SCALARS = st.text("aé", max_size=2) | st.booleans() | st.integers(-(2**63), 2**63 - 1)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
NAMES = st.text("ab", max_size=2)
ATTRIBUTES = st.dictionaries(
    NAMES, SCALARS | NUMBERS | st.lists(SCALARS, max_size=2) | st.dictionaries(NAMES, SCALARS)
)


@EXAMPLES
@given(ATTRIBUTES, st.floats(), st.integers(0, 9))
def test_protobuf_gives_what_its_own_library_gives(attributes, number, kind):
    events = [{"name": "exception", "timeUnixNano": "1"}]
    traces = TracesData.FromString(protobuf(otlp(span(1, attributes, failed=True, events=events))))
    item = traces.resource_spans[0].scope_spans[0].spans[0]
    item.kind, item.flags = kind, 256
    item.attributes.add(key="number").value.double_value = number
    item.attributes.add(key="bytes").value.bytes_value = b"\xff\xfe"
    item.attributes.add(key="nothing")
    logs = LogsData.FromString(protobuf(otlp(log(1, "said", attributes, attributes))))

    for message in (traces, logs):
        assert repr(binary.decode(message.SerializeToString())) == repr(MessageToDict(message))


@pytest.mark.parametrize("most_bytes", [0, 1 << 20])
def test_values_that_python_finds_equal_are_remembered_apart(most_bytes):
    recall = remembered(ascii, most_bytes)
    values = [1, 1.0, True, [1], [True], {"a": 1, "b": 2}, {"b": 2, "a": 1}, "\ud800", 2**70] * 2

    with mock.patch("replaylake.formats.memory.xxh3_64_intdigest", return_value=0):
        assert list(map(recall, values)) == list(map(ascii, values))
    assert list(map(recall, values)) == list(map(ascii, values))


def test_a_run_whose_instructions_change_keeps_each_request(local_lake):
    prompts = ["Be brief.", "Be brief.", "Be brief.", "Be kind.", "Be brief.", "Be brief."]
    turns = [text("user", f"Question {number}") for number in range(len(prompts))]
    calls = [
        chat()
        | {
            "gen_ai.response.id": f"chatcmpl-{number:020}",
            "gen_ai.system_instructions": prompt,
            "gen_ai.input.messages": json.dumps(turns[: number + 1]),
        }
        for number, prompt in enumerate(prompts)
    ]
    local_lake.load(otlp(*(span(n, call, at=(n, n + 1)) for n, call in enumerate(calls, 1))))

    requests = [json.loads(line["request"]) for line in local_lake.export()]
    assert [request["system"][0]["content"] for request in requests] == prompts
    assert [request["messages"] for request in requests] == [turns[:n] for n in range(1, 7)]


WORDS = ["a", "Bc", "é", " ", "  ", ".", "'s", "12", '"}]}', ",", '{"type":"text","content":"']
TEXTS = st.lists(st.sampled_from(WORDS), max_size=8).map("".join).map(str.encode)


@EXAMPLES
@given(st.sampled_from([hidden_history._WORD, hidden_history._TOKEN]), TEXTS, TEXTS)
def test_instructions_that_are_counted_once_give_the_same_count(unit, instructions, turns):
    whole = hidden_history._count(unit, instructions + turns)

    assert hidden_history._count_after(unit, instructions, turns) == whole
