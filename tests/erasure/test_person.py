"""A request is about a person: every id, spelling and tenant of theirs, and every place."""

import json
import zipfile
from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

import pytest

from replaylake.ingest import reading
from replaylake.ingest.removal.target import is_ordinary
from replaylake.ingest.tombstones import Tombstones
from replaylake.lake import holds, requests
from replaylake.lake.holds import add_hold, read_holds, release_hold
from replaylake.lake.plan import Change
from replaylake.lake.requests import ALL_TENANTS
from replaylake.model.records import people
from tests.support import emitters, prices
from tests.support.events import refund_chain
from tests.support.records import answer, call, chat, lines, outcome

pytestmark = pytest.mark.slow
JANE, LOGGED = "jane.doe@example.com", "Jane.Doe@Example.com"
UUID = "6f9619ff-8b86-d011-b42d-00c04fc964ff"
CUSTOMER, ZOE = "cust_88231", "zoe@example.org"


def of(user, trace, **fields):
    return call(
        **{"trace_id": trace, "user_ref": user, "request": chat(f"secret-{trace}")} | fields
    )


def traces(lake):
    return [row["trace_id"] for row in lake.calls()]


@contextmanager
def as_format_1():
    """Tokens are made of the id as it is spelt, and rows have no reader version."""
    with (
        mock.patch.object(people, "_user", people._user.__wrapped__),  # which remembers nothing
        mock.patch.object(people, "canonical_id", str),
        mock.patch.object(reading, "READER_VERSION", None),
        mock.patch.object(holds, "canonical_id", str),
        mock.patch.object(holds, "other_ids", return_value={}),
    ):
        yield


def export(lake, *users):
    subjects = (word for user in users for word in ("--subject", user))
    options = ("--tenant", "acme", "--reason", "Art. 15", "--out", lake.scratch / "out.zip")
    assert lake.cli("subject", "export", *subjects, *options).exit_code == 0
    with zipfile.ZipFile(lake.scratch / "out.zip") as archive:
        names = (name for name in archive.namelist() if name.endswith(".jsonl"))
        return {name[:-6]: list(map(json.loads, archive.read(name).splitlines())) for name in names}


def test_addresses_and_uuids_match_in_any_case_and_other_ids_do_not(local_lake):
    lake = local_lake
    lake.load(
        of(LOGGED, "a"), of("jAnE.dOe@example.COM", "b"), of(UUID.upper(), "c"), of("Bob", "d")
    )
    hold = add_hold(lake.lake, lake.now, "acme", JANE.upper(), "Case 7", None)
    assert [line["trace_id"] for line in export(lake, JANE)["calls"]] == ["a", "b"]
    assert hold.id in lake.erase(JANE).waiting_for
    release_hold(lake.lake, lake.now, hold.id, None)

    receipt = lake.erase(JANE, UUID, "bob")

    assert (traces(lake), receipt.subjects_found) == (["d"], 2)
    assert receipt.out_of_reach.calls_matched_only_as_spelt == 0
    assert lake.load(of("JANE.doe@example.com", "late")).records.suppressed == 1


def test_rows_holds_and_tombstones_of_format_1_keep_their_meaning(local_lake):
    lake, held, gone = local_lake, "Held@Example.com", "Gone@Example.com"
    with as_format_1():
        lake.load(of(LOGGED, "usual"), of("jAnE.dOe@example.com", "odd"), of(held, "held-old"))
        lake.store.delete(lake.keys("landing"))  # which would show the odd spelling
        add_hold(lake.lake, lake.now, "acme", held, "Case 7", None)
    with lake.context().writing("a test") as writer:
        tombstones, change = Tombstones(writer, lake.lake.key), Change()
        tombstones.add(("subject", lake.lake.key.token("acme", gone)), lake.now)
        tombstones.write(change)
        writer.commit(change)

    assert (
        lake.load(of(gone, "again"), of(held, "held-new"), of(JANE, "new")).records.suppressed == 1
    )
    receipt = lake.erase(JANE)

    assert traces(lake) == ["held-new", "held-old", "odd"]
    assert receipt.out_of_reach.calls_matched_only_as_spelt == 2
    in_force = read_holds(lake.store)
    assert [in_force.cover("acme", row["subject"]) for row in lake.calls()] == [True, True, False]
    assert lake.erase("jAnE.dOe@example.com").removed["calls"] == 1


def test_format_1_spellings_are_learnt_from_dumps_and_from_authors(local_lake):
    lake = local_lake
    with as_format_1():
        lake.load(of("bob", "his"), outcome(trace_id="his", by=LOGGED, note="secret-note"))
        lake.store.delete(lake.keys("landing"))
        lake.load(of("McKay@example.com", "odd"))

    assert [line["trace_id"] for line in export(lake, "mckay@example.com")["calls"]] == ["odd"]
    assert lake.erase("mckay@example.com", JANE).outcome == "erased"
    assert lake.files_holding("secret-odd") == lake.files_holding("secret-note") == []


def test_what_they_wrote_on_others_runs_loses_its_text_when_it_arrives_later(lake):
    lake.load(of("bob", "his"))
    lake.erase(CUSTOMER)
    judged = {"state": "edited", "by": CUSTOMER, "note": "her-note"}
    late = [
        outcome(trace_id="his", by=CUSTOMER, note="her-note"),
        outcome(trace_id="new", by=CUSTOMER, note="her-note"),
        of("bob", "judged", outcome=judged),
        outcome(trace_id="judged", by="agent-7", note="staff-note"),
    ]

    for _ in ("delivered", "again"):
        lake.load(*late)
        assert lake.files_holding("her-note") == []

    assert [bool(row["actor"]) for row in lake.rows("events")].count(True) == 1
    assert [row["state"] for row in lake.rows("events")] == ["edited"] * 3
    assert lake.files_holding("staff-note")
    assert "secret-judged" in json.dumps(lake.export())
    assert lake.faults() == []


@pytest.mark.parametrize("asked", [ZOE.upper(), CUSTOMER])
def test_the_policys_aliases_are_followed_both_ways(local_lake, asked):
    lake = local_lake
    lake.set_policy(f'[identity.users]\n"{ZOE}" = "{CUSTOMER}"\n"zq-old-1" = "{CUSTOMER}"')
    lake.load(
        emitters.litellm(end_user=ZOE), of(ZOE, "native"), of("zq-old-1", "old"), of("bob", "b")
    )

    receipt = lake.erase(asked)

    assert (traces(lake), receipt.outcome) == (["b"], "erased_with_exceptions")
    assert [left.place for left in receipt.exceptions] == lake.files_holding(ZOE) == ["policy.toml"]


def test_a_broken_policy_with_aliases_withholds_the_receipt_but_not_the_deletion(local_lake):
    local_lake.load(of(ZOE, "hers"))
    local_lake.set_policy(f'[identity.users]\n"{ZOE}" = ')

    assert "policy.toml cannot be read" in local_lake.erase(ZOE).waiting_for
    assert local_lake.files_holding("secret-") == []


def test_all_tenants_and_what_is_said_of_the_others(local_lake):
    lake = local_lake
    lake.load(
        *(
            of(CUSTOMER, tenant, tenant_id=tenant)
            for tenant in ("acme", "default", "globex", "held")
        ),
        call(tenant_id="initech", request=chat(f"Ask {CUSTOMER}")),
    )
    result = lake.cli("erase", "--tenant", "acme", "--subject", CUSTOMER, "--yes")
    assert "another tenant: default, globex, held, initech" in result.stderr
    assert "with exceptions" in result.stdout.splitlines()[0]
    assert "globex" not in result.stdout

    lake.land(call(tenant_id="just-arrived", trace_id="t2", request=chat(f"Ask {CUSTOMER}")))
    hold = add_hold(lake.lake, lake.now, "held", CUSTOMER, "Case 7", None)
    assert lake.cli("erase", "--all-tenants", "--subject", CUSTOMER, "--yes").exit_code == 1
    assert traces(lake) == ["held", "t1", "t2"]
    assert not any(CUSTOMER in line["request"] for line in lake.export())
    release_hold(lake.lake, lake.now, hold.id, None)
    receipt = json.loads(lake.cli("erase", "--pending", "--json").stdout)[0]

    assert (receipt["tenant_id"], receipt["outcome"]) == (ALL_TENANTS, "erased")
    assert receipt["removed"]["calls"] == 3
    assert lake.load(of(CUSTOMER, "late", tenant_id="unheard-of")).records.suppressed == 1
    assert lake.files_holding(CUSTOMER) == lake.files_holding("secret-") == []


def test_a_misspelt_tenant_is_refused_and_no_match_says_so(local_lake):
    lake = local_lake
    lake.load(of(CUSTOMER, "hers"))
    who, why = ("--tenant", "Acme", "--subject", CUSTOMER), ("--reason", "x")
    for command in (
        ("erase", *who, "--yes"),
        ("erase", *who, "--queue"),
        ("hold", "add", *who, *why),
        ("subject", "export", *who, *why, "--out", lake.scratch / "out.zip"),
    ):
        result = lake.cli(*command)
        assert (result.exit_code, 'it has "acme"' in result.stderr) == (2, True)
    assert lake.keys("erasures") == lake.keys("holds") == []

    result = lake.cli("erase", "--tenant", "acmee", "--subject", "cust_1", "--yes")
    assert 'Similar: "acme"' in result.stderr
    assert result.stdout.splitlines()[0].endswith(": nothing found")

    lake.cli("erase", "--tenant", "acme", "--subject", "cust_2", "--queue")
    lake.load(of("cust_2", "never-stored"))
    (receipt,) = json.loads(lake.cli("erase", "--pending", "--json").stdout)
    assert receipt["outcome"] == "erased"
    assert receipt["completed_at"] > lake.now.isoformat()[:19] + ".001"


def test_ids_and_labels_lose_their_mentions_and_rows_still_refer_to_each_other(local_lake):
    lake, ticket = local_lake, f"ticket-{ZOE}"
    prices.publish(lake, prices.flat(2, "small-2026-01-01", provider=None))
    his = {"user_ref": "bob", "trace_id": ticket}
    others = [
        call(f"for-{CUSTOMER}", **his, prompt={"template_id": f"letter_for_{ZOE}"}),
        call("c2", **his, parent_call_id=f"for-{CUSTOMER}", tags=[f"owner={CUSTOMER}"]),
        call(user_ref="bob", trace_id=ticket.upper(), request=chat(f"customer {CUSTOMER}")),
        call("c3", **his, request=chat("?to=zoe%40example.org", f"invoice_{ZOE}.pdf")),
        outcome(trace_id=ticket, by=CUSTOMER, edited_text="secret-edit"),
        call("c4", **his, outcome={"state": "edited", "by": CUSTOMER, "text": "secret-note"}),
        *refund_chain(trace_id=ticket),
        emitters.otlp(
            emitters.span(1, {"tenant.id": "acme", "user.id": "bob"}),
            emitters.span(2, emitters.chat(response_id=f"re-{CUSTOMER}"), parent=1),
        ),
    ]
    lake.load(of(CUSTOMER, "hers", prompt={"template_id": f"tpl_{CUSTOMER}"}), *others)
    lake.cli("run")
    lake.export()
    total = lake.sql("SELECT sum(cost) AS cost, sum(calls) AS calls FROM cost_totals")

    receipt = lake.erase(CUSTOMER, mentions=[ZOE])

    assert [(left.place, left.count) for left in receipt.exceptions] == [("payloads.parts", 1)]
    assert receipt.outcome == "erased_with_exceptions"
    for text in (
        f"tpl_{CUSTOMER}",
        f"={CUSTOMER}",
        f" {CUSTOMER}",
        "secret-",
        "zoe%40",
        f"-{ZOE}",
        f"for_{ZOE}",
        ZOE.upper(),
    ):
        assert lake.files_holding(text) == [], text
    calls = {row["call_id"]: row for row in lake.calls()}
    parent = calls[calls["c2"]["parent_call_id"]]
    assert parent["trace_id"] == calls["c2"]["trace_id"] != calls["c1"]["trace_id"]
    assert calls["c2"]["tags"] == ["owner=[removed]"]
    assert "Question c2" in lake.cli("show", parent["trace_id"], "--reason", "a test").stdout
    assert lake.sql("SELECT count(*) AS n FROM calls JOIN costs USING (trace_id, call_id)") == [
        {"n": 6}
    ]
    assert lake.faults() == []

    assert lake.load(*others).records.stored == 0
    assert lake.cli("reprocess", "--reason", "a test", "--yes").exit_code == 0
    assert {row["call_id"]: row for row in lake.calls()} == calls
    assert lake.erase(CUSTOMER, mentions=[ZOE], loose=True).outcome == "erased"
    lake.cli("run")
    assert lake.files_holding(ZOE) == lake.files_holding(CUSTOMER) == lake.faults() == []
    assert lake.sql("SELECT sum(cost) AS cost, sum(calls) AS calls FROM cost_totals") == total


def test_a_label_that_a_held_record_shares_stays_everywhere(local_lake):
    shared = {"trace_id": f"ticket-{CUSTOMER}"}
    local_lake.load(call(user_ref="bob", **shared), call("c2", user_ref="cy", **shared))
    hold = add_hold(local_lake.lake, local_lake.now, "acme", "bob", "Case 7", None)

    assert hold.id in local_lake.erase(CUSTOMER).waiting_for
    assert (traces(local_lake), local_lake.faults()) == ([shared["trace_id"]] * 2, [])


def test_an_id_that_may_be_a_word_is_listed_and_not_replaced(local_lake):
    local_lake.load(of("alice", "hers"), call(response=answer("Alice in Wonderland. Malice.")))

    assert "payloads.parts" in [left.place for left in local_lake.erase("alice").exceptions]
    assert local_lake.erase("alice", loose=True).outcome == "erased"
    assert "[removed] in Wonderland. Malice." in local_lake.export()[0]["response"]


@pytest.mark.parametrize(
    "user", ["anna", "Mary-Jane", "O'Neil", "88231", "1,250.50", "21st", "+49 151"]
)
def test_words_and_numbers_are_ordinary(user):
    assert is_ordinary(user)
    assert not is_ordinary(f"cust_{user}")


def test_an_access_request_has_what_waits_and_sets_apart_what_staff_wrote(local_lake):
    lake = local_lake
    torn = [json.dumps(emitters.litellm(end_user=user)).encode()[:-3] for user in (CUSTOMER, "bob")]
    about_her = json.dumps(emitters.litellm(end_user="bob", about=CUSTOMER)).encode()[:-3]
    lake.load(
        of(CUSTOMER, "stored"),
        outcome(trace_id="stored", by="agent-7", note="staff-note"),
        of("bob", "his"),
        outcome(trace_id="his", by=CUSTOMER, note="her-note"),
        *torn,
        about_her,
        torn[0] + torn[1],
    )
    span = emitters.span(1, {"tenant.id": "acme", "user.id": CUSTOMER})
    lake.land(of(CUSTOMER, "stored"), of(CUSTOMER, "waiting"), of("bob", "his-waiting"))
    lake.land(emitters.otlp(emitters.span(2, emitters.chat("secret-span"), parent=1)))
    lake.land(emitters.otlp(span), lines(of(CUSTOMER, "cut"))[:-40])

    files = export(lake, CUSTOMER)

    assert [line["trace_id"] for line in files["pending"]] == ["waiting", emitters.TRACE]
    assert files["unreadable"][0]["record"].encode() == torn[0]
    assert len(files["unreadable"]) == 2
    apart = json.dumps(files.pop("for-review/written-by-others"))
    sent = json.dumps(files)
    assert ("staff-note" in apart, "staff-note" in sent) == (True, False)
    assert ("her-note" in sent, "secret-span" in sent, "secret-his" in sent) == (True, True, False)


def test_an_access_request_sets_apart_the_instructions_of_every_api(local_lake):
    said, staff = [{"role": "user", "content": "her-words"}], "staff-prompt"
    echo = {"type": "response.completed", "response": {"instructions": staff}}
    tool = {"type": "tool_use", "id": "1", "name": "pay", "input": {"instructions": "her-order"}}
    requests_of = {
        "openai.chat": chat("her-words", system=staff) | {"tools": [{"description": staff}]},
        "openai.responses": {"instructions": staff, "input": said},
        "anthropic.messages": {"system": staff, "messages": [*said, {"content": [tool]}]},
        "gemini.generate": {"systemInstruction": {"parts": [{"text": staff}]}, "contents": said},
    }
    given = json.dumps([{"type": "text", "content": staff}])
    span = emitters.chat("her-words", "chatcmpl-2", gen_ai__system_instructions=given)
    local_lake.load(
        *(
            of(CUSTOMER, api, api=api, request=request, response=f"data: {json.dumps(echo)}\n\n")
            for api, request in requests_of.items()
        ),
        emitters.otlp(
            emitters.span(1, span | {"tenant.id": "acme", "user.id": CUSTOMER}, at=(300, 301))
        ),
    )
    messages = [{"role": "developer", "content": staff}, *said]
    local_lake.land(emitters.litellm(end_user=CUSTOMER, messages=messages, at=600))

    files = export(local_lake, CUSTOMER)

    assert files["unreadable"] == []
    apart, sent = files.pop("for-review/written-by-others"), json.dumps(files)
    assert [staff in line["instructions"] for line in apart] == [True] * 6
    assert (staff in sent, sent.count("her-words"), "her-order" in sent) == (False, 6, True)


def test_the_list_goes_by_the_holds_now_in_force_and_validate_warns_a_week_ahead(local_lake):
    lake = local_lake
    lake.load(of(CUSTOMER, "hers"))

    def is_held():
        (request,) = requests.requests_now(lake.store, read_holds(lake.store))
        assert ("legal hold" in lake.cli("erase", "--list").stdout) == request.is_held
        return request.is_held

    def hold(user):
        who = ("--tenant", "acme", "--subject", user, "--reason", "Case 7", "--json")
        return json.loads(lake.cli("hold", "add", *who).stdout)["id"]

    lake.cli("erase", "--tenant", "acme", "--subject", CUSTOMER, "--queue")
    hold("bob")
    assert not is_held()
    hers = hold(CUSTOMER)
    assert is_held()
    lake.cli("erase", "--pending")
    lake.cli("hold", "release", hers)
    assert not is_held()

    for days, is_warned in ((22, False), (2, True)):
        lake.now += timedelta(days)
        assert ("erasures_due_soon" in lake.cli("validate").stdout) == is_warned
