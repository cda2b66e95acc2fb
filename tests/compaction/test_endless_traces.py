"""An application that sends one trace id for everything."""

from collections import Counter
from datetime import timedelta
from itertools import chain

import pytest

from replaylake.ingest.overflow import routing, stubs
from replaylake.ingest.traces import Traces
from replaylake.lake.plan import take_snapshot
from replaylake.model.records import runs
from replaylake.model.records.owners import Owners
from tests.support.corrections import unload
from tests.support.crashes import IS_THOROUGH
from tests.support.emitters import TRACE, contents, otlp, span, span_id
from tests.support.events import event, refund_chain
from tests.support.records import call, outcome
from tests.support.validation import check

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}


@pytest.fixture(autouse=True)
def short_limit(monkeypatch):
    monkeypatch.setattr(runs, "LONGEST", 6)
    monkeypatch.setattr(stubs, "_FEW_OWNERS", 2)


def child(n):
    return span(2 * n + 1, CHAT, parent=2 * n, at=(10 * n + 1, 10 * n + 2))


def parent(n):
    who = {"tenant.id": "acme", "user.id": f"user-{n}"}
    return span(2 * n, who, at=(10 * n, 10 * n + 3), scope="shop")


def requests(*numbers):
    return otlp(*(each(n) for n in numbers for each in (child, parent)))


def pieces(lake):
    return [row["trace_id"].removeprefix(TRACE) for row in sorted(lake.calls(), key=_time)]


def _time(row):
    return row["ts"]


@pytest.mark.slow
def test_a_full_trace_goes_on_under_other_ids_and_is_not_loaded_again(local_lake, monkeypatch):
    local_lake.load(requests(1, 2, 3))
    local_lake.load(requests(4, 5, 6))
    loaded, load = [], Traces._load
    monkeypatch.setattr(Traces, "_load", lambda *a: loaded.extend(a[1]) or load(*a))

    local_lake.load(requests(7), call(ts="2026-03-02T23:00:00Z"))

    assert set(loaded) - {"t1"} == {f"{TRACE}~3"}
    assert pieces(local_lake) == ["", "", "", "~2", "~2", "~2", "~3", "t1"]
    assert len({row["subject"] for row in local_lake.calls()} - {None}) == 8
    assert local_lake.faults() == []


def test_copies_and_late_relatives_find_their_piece(local_lake):
    local_lake.load(requests(1, 2), otlp(child(3), parent(4)))
    local_lake.load(requests(5, 6, 7))

    report = local_lake.load(requests(1, 5), otlp(parent(3), child(4)))

    assert (report.records.duplicate, report.records.stored) == (2, 1)
    assert pieces(local_lake) == ["", "", "", "", "~2", "~2", "~2"]
    assert len({row["subject"] for row in local_lake.calls()} - {None}) == 7


@pytest.mark.slow
def test_reprocess_and_erasure_reach_every_piece(local_lake):
    local_lake.load(requests(1, 2, 3))
    local_lake.load(requests(4, 5))
    before = local_lake.calls()

    assert local_lake.cli("reprocess", "--reason", "a test", "--yes").exit_code == 0
    assert local_lake.calls() == before
    assert local_lake.erase("user-4").outcome == "erased"
    assert local_lake.cli("reprocess", "--reason", "no dump", "--yes").exit_code == 0

    assert pieces(local_lake) == ["", "", "", "~2"]
    assert (local_lake.files_holding("user-4"), local_lake.faults()) == ([], [])


@pytest.mark.slow
def test_repair_and_unload_find_the_records_of_every_piece(local_lake):
    lake = local_lake
    for numbers in ((1, 2, 3), (4, 5, 6), (7,), (6, 8)):
        lake.load(*map(requests, numbers))
    before = contents(lake)

    for table in ("calls", "evidence", "payloads"):
        lake.store.delete(file.key for file in take_snapshot(lake.store, [table])[table].files)
        assert lake.cli("verify", "--repair", "--yes").exit_code == 0
        assert contents(lake) == before

    report = unload(lake, file="landing/dump-002.jsonl")
    assert (report.calls, pieces(lake)) == (2, ["", "", "", "~2", "~3", "~3"])


def step(n, parent=2, **attributes):
    """Each six are three days after the last."""
    return span(n, CHAT | attributes, parent=parent, at=(3 * 86_400 * ((n + 2) // 6 % 17) + n,) * 2)


def agent(number, parent):
    return span(number, {"gen_ai.operation.name": "invoke_agent"}, parent=parent)


def owners(lake):
    return {row["call_id"]: (row["tenant_id"], row["subject"]) for row in lake.calls()}


def native(n, **fields):
    return call(f"c{n}", trace_id=TRACE, **({"user_ref": ...} | fields))


def in_runs(records, size=6):
    return [records[start : start + size] for start in range(0, len(records), size)]


def long_run(parent=2):
    return [[otlp(*some)] for some in in_runs([step(n, parent) for n in range(100, 118)])]


ROOT = [otlp(parent(1))]
AGENTS = [otlp(agent(50, 2), agent(51, 50))]
OTHERS = [otlp(*(step(n, 99, **{"user.id": f"other-{n}"}) for n in range(10, 16)))]
LONG_RUNS = {
    "root first": [ROOT, *long_run()],
    "root first, among other users": [OTHERS, ROOT, AGENTS, *long_run(51)],
    "root last, above spans that were never stored": [*long_run(77), ROOT],
    "root last": [*long_run(), ROOT],
    "root last, among other users": [OTHERS, *long_run(51), AGENTS, ROOT],
    "a second user, so neither": [*long_run(77), ROOT, [otlp(parent(3))]],
    "many users, so none": [*long_run(77), ROOT, OTHERS],
    "native": [[native(0, user_ref="user-1")], *in_runs([native(n) for n in range(1, 19)])],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", list(LONG_RUNS)[:: 1 if IS_THOROUGH else 2])
def test_the_pieces_of_a_long_run_have_the_owners_of_the_whole(local_lake, monkeypatch, name):
    local_lake.now += timedelta(days=40)
    whole = local_lake.copy("whole")
    whole.load(*chain(*LONG_RUNS[name]))
    monkeypatch.setattr(routing, "_MOST_RELATIVES", 3)

    for records in LONG_RUNS[name]:
        local_lake.load(*records)

    assert max(Counter(pieces(local_lake)).values()) <= 9
    assert owners(local_lake) == owners(whole)
    assert local_lake.faults() == []


@pytest.mark.slow
def test_a_long_run_is_loaded_a_piece_at_a_time_and_erased_whole(local_lake, monkeypatch):
    monkeypatch.setattr(routing, "_MOST_RELATIVES", 3)
    local_lake.now += timedelta(days=40)
    for records in (*long_run(), ROOT):
        local_lake.load(*records)
    before = owners(local_lake)
    assert local_lake.cli("reprocess", "--reason", "a test", "--yes").exit_code == 0
    assert owners(local_lake) == before
    loaded, load = [], Traces._load
    monkeypatch.setattr(Traces, "_load", lambda *a: loaded.append(set(a[1])) or load(*a))

    local_lake.load(otlp(step(118)))
    assert set().union(*loaded) == {f"{TRACE}~4"}

    assert local_lake.erase("user-1").outcome == "erased"
    assert max(len(traces - {TRACE}) for traces in loaded) == 1
    report = local_lake.load(otlp(step(104), step(119)))

    assert report.records.suppressed == 2
    assert (local_lake.calls(), local_lake.rows("evidence"), local_lake.faults()) == ([], [], [])


@pytest.mark.slow
def test_a_copy_of_an_erased_users_span_does_not_come_back_in_a_later_piece(local_lake):
    for numbers in ((1, 2, 3), (4, 5, 6), (7, 8, 9)):
        local_lake.load(requests(*numbers))
    local_lake.erase("user-5")

    assert local_lake.load(otlp(child(5)), requests(10)).records.suppressed == 1

    assert len(local_lake.calls()) == 9


@pytest.mark.slow
def test_validate_reports_it(local_lake):
    local_lake.load(*(call(f"c{n}", user_ref=f"u{n}") for n in range(6)))
    assert "traces_end" in [failure.rule for failure in check(local_lake).failures]


def decisions(count, **fields):
    """One chain, each event the parent of the next."""
    events = [None]
    for n in range(count):
        events.append(event("decision", events[-1], inputs=f"secret-{n}.", **fields))
    return events[1:]


def crowd(lake, count=3, **fields):
    """Fills pieces with calls of different users."""
    for some in in_runs([call(f"c{n}", user_ref=f"u{n}", **fields) for n in range(6 * count)]):
        lake.load(*some)


def traces_of(lake, table):
    return Counter(row["trace_id"] for row in lake.rows(table))


@pytest.mark.slow
def test_native_events_go_on_in_pieces_and_their_chain_holds(local_lake, monkeypatch):
    *early, last = decisions(13)
    for some in in_runs(early):
        local_lake.load(*some)
    loaded, load = [], Traces._load
    with monkeypatch.context() as patch:
        patch.setattr(Traces, "_load", lambda *a: loaded.extend(a[1]) or load(*a))
        local_lake.load(last, outcome(), call(tenant_id="other", trace_id="t2"))

    assert set(loaded) - {"t2"} == {"t1~3"}
    assert traces_of(local_lake, "events") == {"t1": 6, "t1~2": 6, "t1~3": 2}
    assert local_lake.load(early[0], early[7], outcome()).records.duplicate == 3
    assert "traces_end" in [failure.rule for failure in check(local_lake).failures]
    before = contents(local_lake)
    assert local_lake.cli("reprocess", "--reason", "a test", "--yes").exit_code == 0
    assert contents(local_lake) == before
    local_lake.store.delete(f.key for f in take_snapshot(local_lake.store)["events"].files)
    assert local_lake.cli("verify", "--repair", "--yes").exit_code == 0
    assert (contents(local_lake), local_lake.faults()) == (before, [])


def test_a_call_and_the_events_about_it_share_a_piece(local_lake):
    prompt, response, *_ = refund_chain()
    early = event("prompt", call_id="late")
    local_lake.load(early, *(call(f"c{n}", user_ref=f"u{n}") for n in range(5)))

    local_lake.load(prompt, response, call("late"), call("new"))

    assert traces_of(local_lake, "events") == {"t1": 3}
    assert traces_of(local_lake, "calls") == {"t1": 6, "t1~2": 1}


@pytest.mark.slow
def test_erasure_takes_events_that_name_nobody_from_every_piece(local_lake):
    crowd(local_lake)
    nameless = [outcome(edited_text="secret-edit"), *decisions(2)]
    child = event("side_effect", nameless[-1], user_ref="u1")
    for some in ([*nameless, outcome(tenant_id="other")], decisions(2, user_ref="u2"), [child]):
        local_lake.load(*some)
    local_lake.load(*decisions(1, user_ref="u3"))
    assert [row["subject"] for row in local_lake.rows("events")].count(None) == 4

    receipt = local_lake.erase("u7")

    assert receipt.outcome == "erased"
    assert local_lake.load(*nameless).records.suppressed == 3
    assert (len(local_lake.calls()), len(local_lake.rows("events"))) == (17, 5)
    assert local_lake.files_holding("secret-edit") == local_lake.faults() == []


@pytest.mark.slow
def test_a_chain_may_lose_a_whole_piece_to_erasure_or_retention(local_lake):
    first = decisions(6, user_ref="u1")
    local_lake.load(*first)
    local_lake.load(event("side_effect", first[-1], user_ref="u2", ts="2026-03-09T10:00:00Z"))
    expiring = local_lake.copy("expiring")
    expiring.set_policy("[retention]\nfull_days = 7\narchive_days = 7\nskeleton_days = 7\n")
    expiring.now = expiring.now.replace(month=3, day=12)

    expiring.retain(confirm=True)
    local_lake.erase("u1")

    for lake in (expiring, local_lake):
        assert [row["kind"] for row in lake.rows("events")] == ["side_effect"]
        assert lake.faults() == []


@pytest.mark.slow
def test_an_outcome_flags_every_piece_for_retention(local_lake):
    local_lake.set_policy("[retention]\nsample_rate = 0.0\n")
    crowd(local_lake, 2)
    local_lake.load(outcome("flagged"), call(tenant_id="other"), call(trace_id="t1x"))
    local_lake.now += timedelta(days=60)

    local_lake.retain(confirm=True)

    tiers = Counter((row["tenant_id"], row["tier"]) for row in local_lake.calls())
    assert tiers == {("acme", "archive"): 12, ("acme", "expired"): 1, ("other", "expired"): 1}


@pytest.mark.parametrize("limit", [4, 100])
def test_an_erased_users_spans_do_not_become_those_of_the_one_user_who_is_left(
    local_lake, monkeypatch, limit
):
    def request(n, user):
        return otlp(child(n), span(2 * n, {"tenant.id": "acme", "user.id": user}, scope="shop"))

    monkeypatch.setattr(runs, "LONGEST", limit)
    local_lake.load(request(1, "ann"), request(2, "bob"))
    local_lake.load(request(3, "ann"), request(4, "bob"))
    local_lake.erase("ann")
    of_ann, of_bob = (span(100 + n, CHAT, parent=2 * n) for n in (1, 2))

    counts = local_lake.load(otlp(child(1), child(3), of_ann, of_bob)).records

    assert (counts.suppressed, counts.stored) == (3, 1)
    assert owners(local_lake).keys() == {span_id(5), span_id(9), span_id(102)}


def test_nor_do_their_native_records_when_another_user_starts_the_trace_again(local_lake):
    local_lake.load(call("a", user_ref="ann"), nameless := call("b", user_ref=...))
    local_lake.erase("ann")

    local_lake.load(nameless, call("c", user_ref="bob"))

    assert [row["call_id"] for row in local_lake.calls()] == ["c"]


@pytest.mark.slow
def test_an_event_is_erased_with_the_user_of_its_call_and_with_no_other(local_lake):
    crowd(local_lake, 2)
    prompts = [event("prompt", call_id=f"c{n}", request=f"secret-{n}.") for n in (1, 2, 7)]
    local_lake.load(*prompts)

    local_lake.erase("u1")

    assert local_lake.load(*prompts).records.suppressed == 1
    assert {row["call_id"] for row in local_lake.rows("events")} == {"c2", "c7"}
    assert local_lake.files_holding("secret-1.") == local_lake.faults() == []


def test_so_is_one_that_was_stored_with_no_user(local_lake, monkeypatch):
    users = ("ann", "bob")
    with monkeypatch.context() as patch:
        patch.setattr(Owners, "own_user", lambda _, of, __: of[0].subject and (of[0].subject, None))
        local_lake.load(
            *(call(u, user_ref=u) for u in users), *(event("prompt", call_id=u) for u in users)
        )
    assert [row["subject"] for row in local_lake.rows("events")] == [None, None]

    assert local_lake.erase("ann").outcome == "erased"

    assert [row["call_id"] for row in local_lake.rows("events")] == ["bob"]
