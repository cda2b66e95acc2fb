import base64
import json
import random
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replaylake.formats.dump import Dump
from replaylake.formats.history import History
from replaylake.formats.observation import Settings
from replaylake.lake.tables.rows import from_arrow, to_arrow
from replaylake.model.payloads.media import SMALLEST, split_media
from replaylake.model.payloads.thread import Thread, ThreadBuilder, bodies_checksum
from replaylake.wire import jsontext
from replaylake.wire.split import split_request
from tests.support.lakes import NOW
from tests.support.records import call, chat, lines, with_raw_request

# JSON as text, so that its spelling varies as well as its value.
SPACE = st.sampled_from(["", "", " ", "\t", "  \r "])
STRINGS = st.one_of(
    st.text(st.characters(codec=None), max_size=12).map(json.dumps),
    st.text(max_size=12).map(lambda text: json.dumps(text, ensure_ascii=False)),
    st.sampled_from([r'"\"messages\":["', r'"\/\u0041"', '"' + "QUJD" * 1100 + '"', '"system"']),
)
NUMBERS = st.one_of(
    st.integers(-(2**80), 2**80).map(str),
    st.floats().map(json.dumps),
    st.sampled_from(["1.10", "-0", "1E+400", "9" * 5000, "true", "null"]),
)
NAMES = st.one_of(
    st.sampled_from(["messages", "input", "contents", "system", "tools", "role", "seed"]).map(
        json.dumps
    ),
    STRINGS,
)


def spaced(texts):
    return st.tuples(SPACE, texts, SPACE).map("".join)


def arrays(values):
    return st.lists(spaced(values), max_size=4).map(lambda items: f"[{','.join(items)}]")


def objects(values):
    members = st.tuples(spaced(NAMES), spaced(values)).map(":".join)
    return st.lists(members, max_size=4).map(lambda items: f"{{{','.join(items)}}}")


VALUES = st.recursive(
    STRINGS | NUMBERS, lambda inner: arrays(inner) | objects(inner), max_leaves=12
)
BODIES = objects(arrays(objects(VALUES)) | VALUES) | arrays(VALUES)


def stored_and_read_back(bodies):
    builder = ThreadBuilder()
    pieces = {n: [p for part in parts for p in split_media(part)] for n, parts in bodies.items()}
    builder.add(("t1", 1), bodies_checksum(bodies), pieces)
    rows = to_arrow("payloads", [builder.build(date(2026, 3, 2), NOW, "acme", None)])
    (thread,) = from_arrow(rows, Thread)
    return {name: b"".join(parts) for name, parts in thread.bodies(thread.records[0], None).items()}


@pytest.mark.slow
@settings(max_examples=300, deadline=None)
@given(BODIES, st.booleans())
def test_any_json_body_survives_split_and_join(text, as_string):
    body = text.encode()
    line = lines(call(request=text) if as_string else with_raw_request(body))

    ((_, record),) = Dump([line], Settings(NOW))

    assert stored_and_read_back(record.bodies)["request"] == body
    assert "invalid_request_json" not in record.facts.replay_gaps


@pytest.mark.slow
@settings(max_examples=150, deadline=None)
@given(
    st.lists(spaced(objects(STRINGS | NUMBERS) | NUMBERS), max_size=6),
    objects(VALUES),
    st.sampled_from([1, 3, 100]),
    st.booleans(),
)
def test_skipping_known_history_changes_nothing(messages, tools, turns_per_seed, is_one_chat):
    history = History(lambda members: jsontext.loads(members["seed"]))
    for turn in range(len(messages) + 1):
        listed, seed = ",".join(messages[:turn]), turn // turns_per_seed
        body = f'{{"tools":{tools},"messages":[{listed}],"seed":{seed}}}'.encode()

        assert history.parse("chat" if is_one_chat else f"chat {turn}", body)[:3] == (
            seed,
            split_request(body, jsontext.members(body)),
            History(bool).parse("never seen", body)[2],
        )


@pytest.mark.parametrize("added", ['],"seed":2,"more":[{}', ',{"a":1}],"seed":2,"more":[{}'])
@pytest.mark.parametrize("conversation", ["conversation", "another"])
def test_a_member_that_hides_between_known_ends_is_read(added, conversation):
    history = History(lambda members: "seed" in members)
    history.parse("conversation", b'{"messages":[{"a":1},{"a":2}]}')

    has_seed, *_ = history.parse(conversation, b'{"messages":[{"a":1},{"a":2}%b]}' % added.encode())

    assert has_seed


def test_held_content_is_noticed_in_a_known_template_and_is_not_passed_on():
    history = History(dict)
    plain, held = {"role": "user"}, {"content": [{"type": "file", "file": {"file_id": "f"}}]}
    bodies = [json.dumps({"messages": [message]}).encode() for message in (held, plain) * 2]

    found = [history.parse(str(n), body)[2] for n, body in enumerate(bodies)]

    assert found == [True, False, True, False]


@pytest.mark.parametrize("offset", range(0, 130, 13))
def test_the_shortest_media_is_cut_out_wherever_it_starts(offset):
    before, media = b" " * offset + b'"', b"Q" * SMALLEST

    assert split_media(before + media + b'"') == [before, media, b'"']


def test_each_message_is_a_piece_of_its_own():
    tools = [{"name": "search", "description": "Finds things. " * 9}]
    body = json.dumps(chat("One", "Two", system="Be brief.") | {"tools": tools}).encode()

    pieces = split_request(body, jsontext.members(body)).pieces

    assert [json.loads(piece.lstrip(b", "))["content"] for piece in pieces[1:4]] == [
        "Be brief.",
        "One",
        "Two",
    ]
    assert json.loads(pieces[5]) == tools


@pytest.mark.slow
def test_awkward_payloads_come_back_from_a_lake(lake):
    image = base64.b64encode(random.Random(0).randbytes(15_000_000)).decode()
    values = [
        rb'{"messages":[{"content":"\u0000 \ud83d alone, \udc00 too"}]}',
        b'{ "messages" :[ {"n":18446744073709551617} ,\t{"x":NaN,"y":-Infinity}  ] ,"t":1.10 }',
        '{"messages":[{"content":"raw \0 and Zoé 🙂 \u2028"}],"a":1,"a":2}'.encode(),
        json.dumps(chat(f"data:image/png;base64,{image}")).encode(),
    ]
    texts = ['{"content": "a lone \ud83d, a \0"}\r\n', "not JSON at all"]
    lake.load(
        *(with_raw_request(body, call_id=f"a{n}") for n, body in enumerate(values)),
        *(call(f"b{n}", request=text, response=text) for n, text in enumerate(texts)),
    )

    exported = lake.export()

    assert [line["request"] for line in exported] == [body.decode() for body in values] + texts
    assert [line["response"] for line in exported[-2:]] == texts
    assert [line["replay_grade"] for line in exported] == ["exact"] * 5 + ["incomplete"]
    assert lake.faults() == []
