"""Which records are one call. Assembly is a pure function, so most cases need no lake."""

import json
import random
from unittest import mock

import pytest

from replaylake.formats.dump import Dump
from replaylake.formats.observation import Settings
from replaylake.formats.prompts import note_prompt
from replaylake.ingest import traces
from replaylake.lake.key import Key
from replaylake.model.records import likeness
from replaylake.model.records.assembly import assemble
from replaylake.model.records.facts import Call
from replaylake.model.records.people import pseudonymise
from replaylake.model.records.record import Record
from tests.emitters.test_merging import in_any_order
from tests.support import records
from tests.support.emitters import (
    START,
    TRACE,
    ZOE,
    bedrock,
    chat,
    litellm,
    otlp,
    span,
    span_id,
    text,
)
from tests.support.lakes import NOW

KEY = Key(b"for these tests")
UNIQUE = "chatcmpl-9f8e7d6c5b4a39281706"
OLLAMA = "chatcmpl-417"
ELSEWHERE = {"traceId": "f" * 32}
OTHER_LIBRARY = {"scope": "a.framework"}
BOB = ZOE | {"user.id": "bob"}
OPENLLMETRY = "opentelemetry.instrumentation.anthropic"
MODEL = {"gen_ai.response.model": "small"}
GLOBEX = {"tenant.id": "globex"}
NO_ID = chat(response_id=...)
FAILED = chat(response_id=..., tokens=...)


def rows(*dumps):
    """The calls that these give, which must be the same in either order."""
    found = [r for _, r in Dump([records.lines(*dumps)], Settings(NOW)) if isinstance(r, Record)]
    for record in found:
        pseudonymise(record, KEY)
        note_prompt(record, KEY)
    facts = [record.facts for record in found]
    assembled = assemble(facts, KEY).rows
    assert assemble(facts[::-1], KEY).rows == assembled
    return [row for row in assembled if isinstance(row, Call)]


def two_spans(first, second, **fields):
    return [otlp(span(1, first, at=(0, 9)), span(2, second, **{"at": (1, 8)} | fields))]


def recorded(response_id="chatcmpl-1", **fields):
    usage = {"prompt_tokens": 120, "completion_tokens": 12}
    given = {
        "ts": START + 0.1,
        "latency_ms": 700,
        "user_ref": "zoe-1001",
        "request": records.chat("Where is my tent?"),
        "response": records.answer() | {"id": response_id, "usage": usage},
    }
    return records.call(**given | fields)


def fetch(number, response=None, kind="aget_responses", at=30, **fields):
    response = {"object": "response", "status": "completed", "created_at": START} | (response or {})
    return litellm(f"get-{number}", "resp_1", at=at, call_type=kind, response=response, **fields)


def conversing(*turns, system=None):
    """A span with no id and no user, which ends as the other records' requests do."""
    roles = ("user", "assistant")
    said = [text(roles[n % 2], turn) for n, turn in enumerate((*turns, "Where is my tent?"))]
    instructions = json.dumps(text("system", system)["parts"]) if system else ...
    fields = {"gen_ai.input.messages": json.dumps(said), "gen_ai.system_instructions": instructions}
    return otlp(span(1, NO_ID | fields))


def instructed(system):
    return recorded(request={"system": system, "messages": ASKS})


def answering(answer, number=1, at=(0, 0.6), **attributes):
    said = {"gen_ai.output.messages": json.dumps([text("assistant", answer)])}
    return otlp(span(number, NO_ID | GLOBEX | said | attributes, at=at, traceId=f"{number:032x}"))


def relayed(answer, name="g", **fields):
    response = {"choices": records.answer(answer)["choices"]}
    return litellm(name, f"chatcmpl-{name}", response=response, **fields)


def after(*turns):
    return recorded(request=records.chat(*turns, "Where is my tent?"))


ASKS = [{"role": "user", "content": "Where is my tent?"}]
HELP_ZOE, HELP_BOB = "You help Zoe. " * 9, "You help Bob. " * 9
ASKS_OTHER = [{"role": "user", "content": "Is it raining?"}]
SHORT, LONG = chat(response_id=OLLAMA), chat(response_id=UNIQUE)
APART = {
    "two histories": [conversing("I am Bob", "Hi"), after("I am Zoe", "Hi")],
    "a history and none": [conversing(), after("I am Zoe", "Hi")],
    "two system prompts": [conversing(system=HELP_BOB), instructed(HELP_ZOE)],
    "two short system prompts": [conversing(system="Help Bob"), instructed("Help Zoe")],
    "another system message": [conversing(system=HELP_BOB), recorded()],
    "one library, one short id, two traces": two_spans(SHORT, SHORT, **ELSEWHERE),
    "one library, one unique id, two traces": two_spans(LONG, LONG, **ELSEWHERE),
    "a short id and two prompts": [otlp(span(1, SHORT)), litellm("g", OLLAMA, messages=ASKS_OTHER)],
    "a short id and two counts": [otlp(span(1, SHORT)), litellm("g", OLLAMA, completion_tokens=13)],
    "a short id and two models": [
        otlp(span(1, SHORT)),
        litellm("g", OLLAMA, model="small-mini", model_group="small-mini", response={}),
    ],
    "a short id and two times": [otlp(span(1, SHORT)), litellm("g", OLLAMA, at=30)],
    "a short id and nothing else": [
        otlp(span(1, chat(..., OLLAMA, ...))),
        litellm("g", OLLAMA),
    ],
    "a unique id and two prompts": [otlp(span(1, LONG)), litellm("g", UNIQUE, messages=ASKS_OTHER)],
    "a unique id and two users": [otlp(span(1, LONG | BOB)), litellm("g", UNIQUE)],
    "two users, one of them on the root span, in two tenants": [
        otlp(span(1, BOB), span(2, LONG, parent=1)),
        litellm("g", UNIQUE, team="team-7"),
    ],
    "two applications' tenants": [
        otlp(span(1, LONG | ZOE)),
        recorded(UNIQUE, tenant_id="globex"),
    ],
    "two ids": two_spans(chat(response_id="r1"), chat(response_id="r2"), **OTHER_LIBRARY),
    "no id and two prompts": two_spans(NO_ID, chat("Rain?", ...), **OTHER_LIBRARY),
    "no id, one after the other": two_spans(NO_ID, NO_ID, at=(9, 12), **OTHER_LIBRARY),
    "no id, and two services": [
        otlp(span(1, NO_ID)),
        otlp(span(2, NO_ID, **OTHER_LIBRARY, **ELSEWHERE), resource={"service.name": "mail"}),
    ],
    "no id, no text and no user": [otlp(span(1, chat(..., ...))), litellm()],
    "two tenants and two answers": [answering("Here."), relayed("There.")],
    "two tenants and two counts": [answering("Here."), relayed("Here.", prompt_tokens=121)],
    "two tenants and two users": [answering("Here.", **{"user.id": "bob"}), relayed("Here.")],
    "two tenants and no text": [otlp(span(1, chat(..., ...) | GLOBEX)), litellm(end_user=None)],
    "two tenants, no answer and two lengths": [
        otlp(span(1, NO_ID | GLOBEX, at=(0, 4))),
        litellm(),
    ],
    "a cached answer and an earlier span": [
        otlp(span(1, LONG)),
        litellm("g", f"{UNIQUE}_cache_hit1", at=600, cache_hit=True),
    ],
}
ONE_CALL = {
    "one history": [conversing("I am Zoe", "Hi"), after("I am Zoe", "Hi")],
    "one short system prompt": [conversing(system="Help Zoe"), instructed("Help Zoe")],
    "one system prompt, in blocks": [
        conversing(system=HELP_ZOE),
        instructed([{"type": "text", "text": HELP_ZOE}]),
    ],
    "a system prompt as a message": [conversing(system=records.SYSTEM_PROMPT), recorded()],
    "two libraries in a trace": two_spans(NO_ID, chat(), **OTHER_LIBRARY),
    "two libraries with a trace each": two_spans(NO_ID, chat(), **OTHER_LIBRARY, **ELSEWHERE),
    "two libraries' failures": [
        otlp(span(1, FAILED, failed=True), span(2, FAILED, failed=True, **OTHER_LIBRARY))
    ],
    "a gateway with no common id": [otlp(span(1, NO_ID | ZOE)), litellm()],
    "a gateway and spans with no tenant": [otlp(span(1, NO_ID)), litellm()],
    "a gateway's team": [otlp(span(1, LONG | {"tenant.id": "globex"})), litellm("g", UNIQUE)],
    "a gateway's team and no id": [otlp(span(1, NO_ID | ZOE)), litellm(team="team-7")],
    "no common tenant, id or user": [otlp(span(1, NO_ID | GLOBEX)), litellm()],
    "no common tenant, but one answer": [answering("Here.", at=(0, 4)), relayed("Here.")],
    "a gateway's alias": [
        otlp(span(1, NO_ID)),
        litellm(model="openai/large", response={"choices": []}),
    ],
    "a gateway's encrypted id": [
        otlp(span(1, chat(response_id="resp_" + "a" * 20))),
        litellm("g", "resp_" + "b" * 20),
    ],
    "a gateway's failure": [
        otlp(span(1, FAILED | ZOE, failed=True)),
        litellm(status="failure", prompt_tokens=0, completion_tokens=0, response=None),
    ],
    "no text, but a short id": [otlp(span(1, chat(..., OLLAMA), at=(0, 2))), litellm("g", OLLAMA)],
    "no text, but one user": [otlp(span(1, chat(..., ...) | ZOE)), litellm()],
    "a unique id, hours later": [otlp(span(1, LONG)), litellm("g", UNIQUE, at=7200)],
    "the recorder, by its id": [otlp(span(1, chat() | ZOE)), recorded()],
    "the recorder, by content": [otlp(span(1, NO_ID | ZOE)), recorded()],
    "the recorder, by its span": [
        otlp(span(1, chat(..., ..., ...))),
        recorded(user_ref=..., otel={"trace_id": TRACE, "span_id": span_id(1)}),
    ],
    "the recorder with no tenant": [
        otlp(span(1, NO_ID | ZOE)),
        recorded(tenant_id=..., otel={"trace_id": TRACE, "span_id": span_id(1)}),
    ],
    "Bedrock's log and botocore's span": [
        otlp(span(1, chat(..., ..., ..., aws__request_id=bedrock()["requestId"]))),
        bedrock(modelId="us.example.small-v1:0"),
    ],
    "a call and its fetches": [litellm("post", "resp_1"), fetch(1), fetch(2, at=4 * 86_400)],
    "a background call and its polls": [
        litellm("post", "resp_1", prompt_tokens=0, completion_tokens=0, response_cost=0),
        *(fetch(n, {"background": True}, at=n * 86_400) for n in (1, 2)),
    ],
    "a batch that two teams poll": [
        fetch(n, kind="aretrieve_batch", at=n * 86_400, team=f"team-{n}") for n in (1, 2)
    ],
}


@pytest.mark.parametrize("name", APART)
def test_these_are_two_calls(name):
    assert len(rows(*APART[name])) == 2


@pytest.mark.parametrize("name", ONE_CALL)
def test_these_are_one_call(name):
    (row,) = rows(*ONE_CALL[name])
    assert row.status == "error" or row.input_tokens in (100, 120)


def test_digests_are_of_the_lakes_own_key_whichever_lake_came_before():
    def digest(key):
        dump = Dump([records.lines(recorded(), recorded(call_id="c2"))], Settings(NOW))
        found = [record for _, record in dump]
        for record in found:
            note_prompt(record, key)
        return found[-1].facts.prompt_digest

    assert digest(KEY) != digest(Key(b"another lake's"))


def test_a_fetch_by_itself_is_no_call():
    assert rows(fetch(1), fetch(2)) == []


@pytest.mark.parametrize(
    ("name", "tenant"),
    [
        ("a gateway's team", "globex"),
        ("no common tenant, id or user", "globex"),
        ("a gateway and spans with no tenant", "acme"),
        ("the recorder with no tenant", "acme"),
    ],
)
def test_a_call_keeps_its_user_in_the_tenant_that_it_takes(name, tenant):
    (row,) = rows(*ONE_CALL[name])
    assert (row.tenant_id, row.subject) == (tenant, KEY.token(tenant, "zoe-1001"))


def test_parallel_calls_with_one_prompt_each_find_one_partner():
    spans = [span(n, NO_ID, at=(n / 100, 2)) for n in range(1, 6)]
    spans += [span(10 + n, NO_ID, at=(n / 100 + 0.001, 1.9), **OTHER_LIBRARY) for n in range(1, 6)]
    assert [row.call_id for row in rows(otlp(*spans))] == [span_id(n) for n in range(1, 6)]


def twins(first, second, users):
    """Two tenants ask the same at once. By the clock, each span is nearer the other's record."""
    return [
        answering(first, 1),
        answering(second, 2, at=(0.3, 0.9), **{"tenant.id": "initech"}),
        relayed(first, "g1", at=0.35, end_user=users[0]),
        relayed(second, "g2", at=0.05, end_user=users[1]),
    ]


def test_parallel_calls_of_two_tenants_are_told_apart_by_their_answers():
    found = rows(*twins("Here.", "There.", ("ann", "bob")))
    assert {(row.tenant_id, row.response_id, row.subject) for row in found} == {
        ("globex", "chatcmpl-g1", KEY.token("globex", "ann")),
        ("initech", "chatcmpl-g2", KEY.token("initech", "bob")),
    }


def test_equal_parallel_calls_are_joined_only_if_nobody_could_get_anothers_run():
    assert len(rows(*twins("Here.", "Here.", (None, None)))) == 2
    found = rows(*twins("Here.", "Here.", ("ann", "bob")))
    assert [row.subject for row in found if row.tenant_id != "acme"] == [None, None]


def unanswered(number, user, response_id=...):
    attributes = chat(response_id=response_id) | GLOBEX | {"user.id": user}
    return otlp(span(number, attributes, at=(0, 0.6), traceId=f"{number:032x}"))


def test_a_sampled_span_takes_none_of_several_nameless_records():
    nameless = [relayed(f"Hi {name}.", name, end_user=None) for name in ("ann", "bob")]
    assert len(rows(unanswered(1, "ann"), *nameless)) == 3
    assert len(rows(unanswered(1, "ann"), unanswered(2, "bob"), *nameless)) == 4
    assert len(rows(unanswered(1, "ann"), unanswered(2, "ann"), *nameless)) == 4


ANN = {"user.id": "ann"}
NO_ANSWER = {"response": {}, "end_user": None}


def test_a_span_with_no_answer_takes_no_nameless_record_that_has_one():
    bobs = relayed("Hi Bob.", end_user=None)
    assert len(rows(unanswered(1, "ann"), bobs)) == 2
    assert len(rows(unanswered(1, "ann", OLLAMA), bobs | {"id": OLLAMA})) == 2
    assert len(rows(answering("Hi Bob.", **ANN), bobs)) == 1
    assert len(rows(unanswered(1, "ann"), litellm(**NO_ANSWER))) == 1


@pytest.mark.parametrize(
    "difference", [{"endTime": START + 3}, {"completion_tokens": None}, {"messages": None}]
)
def test_with_no_answer_to_compare_all_else_must_be_known_and_equal(difference):
    assert len(rows(unanswered(1, "ann"), litellm(**NO_ANSWER | difference))) == 2


@pytest.mark.parametrize(("order", "calls"), [("ann's", 1), ("bob's", 2)])
def test_answers_that_only_call_a_tool_are_compared(order, calls):
    part = {"type": "tool_call", "id": "1", "name": "find", "arguments": {"order": "ann's"}}
    said = {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [part]}])}
    call = {"id": "2", "function": {"name": "find", "arguments": json.dumps({"order": order})}}
    choice = {"message": {"role": "assistant", "tool_calls": [call]}}
    relay = litellm(end_user=None, response={"choices": [choice]})
    assert len(rows(answering("", **said | ANN), relay)) == calls


def test_a_guessed_user_is_not_given_the_rest_of_the_trace():
    other = span(2, chat("My PIN is 4711", UNIQUE), at=(5, 6))
    found = rows(otlp(span(1, NO_ID), other), litellm())
    assert [row.subject for row in found] == [KEY.token("acme", "zoe-1001"), None]


@pytest.mark.slow
def test_an_erasure_spares_the_rest_of_a_trace_that_it_could_only_guess(local_lake):
    guessed, other = span(1, NO_ID), span(2, chat("My PIN is 4711", UNIQUE), at=(5, 6))
    local_lake.load(otlp(guessed, other), litellm())
    local_lake.erase("zoe-1001")
    local_lake.load(otlp(guessed))
    assert [row["call_id"] for row in local_lake.calls()] == [span_id(2)]
    assert (local_lake.files_holding("Where is my tent?"), local_lake.faults()) == ([], [])


def test_a_trace_whose_user_a_gateway_showed_takes_no_other_persons_record():
    spans = otlp(span(1, NO_ID), span(2, chat("Rain?", UNIQUE), at=(5, 6)))
    sure = litellm("sure", UNIQUE, at=5, messages=[{"role": "user", "content": "Rain?"}])
    others = relayed("Hi Bob.", end_user="bob"), relayed("Hi Bob.", end_user=None), relayed("Hi.")
    assert [len(rows(spans, sure, other)) for other in others] == [3, 3, 2]


@pytest.mark.slow
def test_a_person_gets_no_text_that_only_a_nameless_record_holds(local_lake):
    told = [{"role": "system", "content": "You help Bob."}, *ASKS]
    nameless = relayed("Here.", end_user=None, messages=told, requester_ip_address="192.0.2.7")
    local_lake.load(answering("Here.", **ANN), nameless)
    (line,) = map(json.dumps, local_lake.export())
    assert ("Here." in line, "Bob" in line, "192.0.2.7" in line) == (True, False, False)
    assert local_lake.faults() == []


@pytest.mark.parametrize("tenant", ["acme", "globex", ...])
@pytest.mark.parametrize("users", ["none", "one", "many", "some"])
def test_each_call_of_a_crowd_finds_a_partner_among_a_few(tenant, users):
    size, rng, dumps = 100, random.Random(1), []
    for n in range(1, size + 1):
        is_named = users == "many" or (users == "some" and n % 3 == 0)
        user = f"worker-{n}" if is_named else "monitor" if users == "one" else None
        owner = {"tenant.id": tenant, "user.id": user or ...}
        dumps.append(answering("OK", n, at=(rng.random() / 50, 0.7), **owner))
        dumps.append(relayed("OK", f"g{n}", at=0.03 + rng.random() / 50, end_user=user))
    with mock.patch.object(likeness, "match", wraps=likeness.match) as comparing:
        assert len(rows(*dumps)) == size
    assert comparing.call_count < 2 * size * 6 * likeness.NEIGHBOURS


def test_a_short_id_that_two_people_got_at_once_joins_neither():
    spans = unanswered(1, "ann", OLLAMA), unanswered(2, "bob", OLLAMA)
    assert len(rows(*spans, litellm("g", OLLAMA, end_user=None))) == 3


@pytest.mark.parametrize(
    "result",
    [
        {"role": "tool", "content": "At Bob's", "tool_call_id": "call_of_bob"},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_of_bob"}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "call_of_bob"}}]},
        {"type": "function_call_output", "call_id": "call_of_bob", "output": "At Bob's"},
    ],
)
def test_calls_that_differ_only_in_a_tools_result_stay_apart(result):
    def after_a_tool(name):
        part = {"id": f"call_of_{name}", "response": "Found", "type": "tool_call_response"}
        said = [text("user", "Where is my tent?"), {"role": "tool", "parts": [part]}]
        attributes = {"gen_ai.input.messages": json.dumps(said), "user.id": name}
        return answering("Found it.", **attributes)

    bobs = relayed("Found it.", end_user=None, messages=[*ASKS, result])
    assert len(rows(after_a_tool("ann"), bobs)) == 2
    assert len(rows(after_a_tool("bob"), bobs)) == 1


def test_calls_that_differ_only_in_a_greeting_stay_apart():
    def greeted(name):
        said = [text("assistant", f"Hi {name}"), text("user", "Where is my tent?")]
        return answering("Here.", **{"gen_ai.input.messages": json.dumps(said), "user.id": name})

    greeting = {"role": "assistant", "content": "Hi bob"}
    bobs = relayed("Here.", end_user=None, messages=[greeting, *ASKS])
    assert [len(rows(greeted(name), bobs)) for name in ("ann", "bob")] == [2, 1]


@pytest.mark.parametrize(
    ("sign", "doubt"),
    [
        ({"gen_ai.is_streaming": True, "gen_ai.usage.output_tokens": 13}, "overcounted_output"),
        ({"gen_ai.is_streaming": True, "gen_ai.input.messages": ...}, "overcounted_output"),
        ({"gen_ai.tool.definitions": '[{"type": "web_search_20250305"}]'}, "uncounted_search"),
    ],
)
def test_a_spans_doubtful_count_is_settled_by_a_whole_record(sign, doubt):
    doubtful = otlp(span(1, MODEL | LONG | ZOE | sign, scope=OPENLLMETRY))
    assert [unit.name for unit in rows(doubtful)[0].billed_units] == [doubt]
    (row,) = rows(doubtful, recorded(UNIQUE))
    assert (row.output_tokens, row.billed_units) == (12, ())


@pytest.mark.parametrize(
    ("attributes", "doubts"),
    [
        (MODEL | LONG, []),
        (LONG | MODEL, ["overcounted_output"]),
        (dict(sorted((MODEL | LONG).items())), ["overcounted_output"]),
        (chat(tokens=0), []),
    ],
)
def test_a_stream_with_no_flag_is_known_by_the_order_of_its_attributes(attributes, doubts):
    (row,) = rows(otlp(span(1, attributes, scope=OPENLLMETRY)))
    assert [unit.name for unit in row.billed_units] == doubts


def test_a_rival_that_finds_its_own_partner_contests_nothing():
    bobs = answering("Here.", 2, at=(0.3, 1.9), **{"user.id": "bob"})
    found = rows(answering("Here."), bobs, relayed("Here."), relayed("Here.", "b", end_user="bob"))
    assert [row.subject for row in found] == [KEY.token("globex", u) for u in ("zoe-1001", "bob")]


@pytest.mark.slow
def test_a_join_comes_apart_when_another_persons_record_fits_as_well(tmp_path):
    lake = in_any_order(
        tmp_path, answering("Here."), relayed("Here."), relayed("Here.", "b", end_user="bob")
    )
    assert [row["subject"] for row in lake.calls() if row["tenant_id"] == "globex"] == [None]


def test_a_langchain_span_gives_up_its_response_id():
    message = {
        "kwargs": {"id": "lc_run--1", "response_metadata": {"id": UNIQUE, "model_name": "m"}}
    }
    output = json.dumps({"generations": [[{"message": message}]]})
    attributes = {"openinference.span.kind": "LLM", "output.value": output}
    (row,) = rows(otlp(span(1, attributes, scope="openinference.instrumentation.langchain")))
    assert row.response_id == UNIQUE


def test_a_span_with_no_answers_tier_has_the_one_it_asked_for():
    asked = chat(openai__request__service_tier="priority")
    refused = asked | {"openai.response.service_tier": "default"}
    assert [row.service_tier for row in rows(*two_spans(asked, refused, **ELSEWHERE))] == [
        "priority",
        "default",
    ]


@pytest.mark.slow
def test_thousands_of_attempts_with_one_id_are_numbered():
    found = rows(*(litellm(response_id=f"r{n}", at=n) for n in range(2000)))
    assert [row.call_id for row in found] == ["call-1", *(f"call-1#{n}" for n in range(2, 2001))]


@pytest.mark.slow
def test_services_that_share_short_ids_neither_merge_nor_load_each_other(local_lake):
    def service(name, first):
        rng = random.Random(name)
        for n in range(first, first + 300):
            attributes = chat(f"{name} {n}", f"chatcmpl-{rng.randrange(50)}", **{"user.id": name})
            yield span(n, attributes, at=(n % 300, n % 300 + 20), scope=name, traceId=f"{n:032x}")

    local_lake.load(otlp(*service("one", 1)))
    with mock.patch.object(traces, "assemble", wraps=assemble) as assembling:
        local_lake.load(otlp(*service("two", 1000)))
    assert len(local_lake.calls()) == 600
    assert [len(call.args[0]) for call in assembling.call_args_list] == [1] * 300


@pytest.mark.slow
def test_records_with_no_id_meet_in_any_order_and_erasure_finds_them_all(tmp_path):
    lake = in_any_order(tmp_path, otlp(span(1, NO_ID | ZOE)), litellm(team="team-7"), recorded())
    assert [(row["tenant_id"], row["replay_grade"]) for row in lake.calls()] == [("acme", "exact")]
    lake.erase("zoe-1001")
    assert lake.files_holding("Where is my tent?") == []


@pytest.mark.slow
def test_a_join_comes_apart_when_a_later_span_shows_another_user(tmp_path):
    lake = in_any_order(
        tmp_path, otlp(span(2, chat(), parent=1)), litellm(), otlp(span(1, BOB, scope="http"))
    )
    token = lake.lake.key.token
    assert {row["subject"] for row in lake.calls()} == {
        token("acme", u) for u in ("bob", "zoe-1001")
    }
    lake.erase("bob")
    assert [row["subject"] for row in lake.calls()] == [token("acme", "zoe-1001")]
    assert (len(lake.export()), lake.faults()) == (1, [])
