"""Where a person hides from an erasure, or an erasure reaches too far."""

import json
import random
from datetime import timedelta
from unittest import mock

import pytest

from replaylake.ingest import tombstones
from replaylake.jobs.erase import others, recording
from replaylake.jobs.erase.job import finish_requests
from replaylake.lake.holds import add_hold, release_hold
from replaylake.model.payloads.blobs import is_excerpt
from replaylake.model.records.owners import Owners
from replaylake.runtime.storage import open_store
from tests.retention.test_excerpts import asking, prose
from tests.support import emitters
from tests.support.records import call, chat, lines

USER = "zoe-1001"


def hers(trace, call_id="c1", **fields):
    defaults = {"trace_id": trace, "user_ref": USER, "request": chat(f"secret-{trace}")}
    return call(call_id, **defaults | fields)


def queue(lake, user):
    target = recording.describe(lake.lake, lake.now, "acme", [user])
    return recording.record(lake.lake, target)[0]


def finish(lake):
    return {e.request.id: e.receipt for e in finish_requests(lake.context())}


def load_as_one_call(lake, *records):
    """As format 1 did, although the records name different users."""
    with mock.patch.object(Owners, "same_user", return_value=True):
        lake.load(*records)


@pytest.mark.slow
@pytest.mark.parametrize("user", [USER, "account-9"])
def test_a_call_whose_records_name_two_users_goes_with_either(local_lake, user):
    span = emitters.otlp(emitters.span(1, emitters.chat() | emitters.ZOE))
    gateway = emitters.litellm(end_user="account-9")
    load_as_one_call(local_lake, span, gateway, call(user_ref="bob"))
    assert len(local_lake.calls()) == 2

    receipt = local_lake.erase(user)

    assert (receipt.subjects_found, receipt.removed["calls"]) == (1, 1)
    assert [local_lake.load(record).records.suppressed for record in (span, gateway)] == [1, 1]
    assert local_lake.files_holding("my tent") == local_lake.faults() == []
    assert len(local_lake.export()) == 1


def test_a_call_that_is_also_a_held_users_waits(local_lake):
    span = emitters.otlp(emitters.span(1, emitters.chat() | emitters.ZOE))
    load_as_one_call(local_lake, span, emitters.litellm(end_user="account-9"))
    hold = add_hold(local_lake.lake, local_lake.now, "acme", USER, "Case 7", None)

    assert hold.id in local_lake.erase("account-9").waiting_for
    assert len(local_lake.export()) == 1


@pytest.mark.slow
def test_an_id_in_a_path_is_removed_or_owned_up_to(local_lake, tmp_path):
    local_lake.land(hers("talk"), name=f"user%3D{USER}/day=1/a.jsonl")
    local_lake.compact()
    for name in (f"for-{USER}.zip", f"{USER}0.zip"):
        options = ("--tenant", "acme", "--subject", USER, "--reason", "Art. 15")
        local_lake.cli("subject", "export", *options, "--out", tmp_path / name)
    (tmp_path / f"{USER}.jsonl").write_bytes(lines(hers("outside")))
    local_lake.compact(str(tmp_path / f"{USER}.jsonl"))

    reach = (receipt := local_lake.erase(USER)).out_of_reach

    assert receipt.outcome == "erased_with_exceptions"
    assert [d.destination for d in reach.disclosures] == [
        str(tmp_path / name) for name in ("for-[removed].zip", f"{USER}0.zip")
    ]
    assert "sources.file" in reach.label_columns
    assert local_lake.files_holding(f"{USER}.zip") == []
    assert list(local_lake.store.root.rglob(f"*{USER}*")) == []


@pytest.mark.slow
def test_the_manifest_forgets_the_names_of_files_that_went_unnoted(local_lake):
    dumps = {
        "secret-name.jsonl": hers("talk"),
        f"{USER}.jsonl": call(user_ref="bob"),
        "other.jsonl": call("c2", user_ref="bob"),
    }
    for name, record in dumps.items():
        local_lake.land(record, name=name)
    local_lake.compact()
    local_lake.store.delete(local_lake.keys("landing"))

    local_lake.erase(USER)
    assert local_lake.files_holding("secret-") == local_lake.files_holding(USER) == []

    local_lake.retain()
    assert [row["version"] for row in local_lake.rows("sources")] == [""] * 3


@pytest.mark.slow
def test_torn_lines_of_emitters_go_by_their_ids_and_so_do_copies_of_their_dumps(local_lake):
    span = emitters.otlp(emitters.span(1, emitters.chat("secret-span") | emitters.ZOE))
    log = emitters.otlp(emitters.log(1, "gen_ai.user.message", {"content": "secret-log"}))
    elsewhere = emitters.otlp(emitters.span(2, emitters.ZOE | {"tenant.id": "globex"}))
    gateway = emitters.litellm(messages=[{"role": "user", "content": "secret-gateway"}])
    torn = [json.dumps(record).encode()[:-3] for record in (span, log, gateway, elsewhere)]
    local_lake.load(span)
    for _ in range(2):
        local_lake.load(call(user_ref="bob"), *torn)

    assert local_lake.erase(USER).removed["quarantined_records"] == 3

    assert local_lake.files_holding("secret-") == []
    assert [row["raw"] for row in local_lake.rows("quarantine")] == torn[3:]
    counts = local_lake.load(call(user_ref="bob"), *(line[:-1] for line in torn)).records
    assert (counts.suppressed, counts.quarantined) == (3, 1)
    assert local_lake.files_holding("secret-") == []


@pytest.mark.slow
def test_a_short_numeric_id_goes_only_where_it_is_an_id(local_lake):
    torn = [
        json.dumps(emitters.litellm(end_user=user, stream_index="7")).encode()[:-3]
        for user in (7, 77)
    ]
    local_lake.load(hers("talk", user_ref=7, tags=["tier 7"]), call(user_ref=77), *torn)
    hold = add_hold(local_lake.lake, local_lake.now, "globex", "7", "User 7 sued", None)
    local_lake.cli("cost")
    by_tag = local_lake.cli("cost", "report", "--by", "tag", "--csv").stdout

    assert local_lake.erase("7", ticket="DSR-7").removed["calls"] == 1

    assert [row["raw"] for row in local_lake.rows("quarantine")] == torn[1:]
    assert "tier 7" in by_tag
    assert local_lake.cli("cost", "report", "--by", "tag", "--csv").stdout == by_tag
    assert f"{hold.id}" in (listed := local_lake.cli("hold", "list").stdout)
    assert "User 7 sued" in listed


@pytest.mark.slow
def test_files_that_were_never_records_are_named_on_the_receipt(local_lake):
    local_lake.load(hers("her-talk"))
    local_lake.land(hers("her-talk", "c2", user_ref=...), name="half.jsonl.tmp")
    local_lake.store.write("landing/blobs/orphan", json.dumps({"user": USER}).encode())
    local_lake.store.write("landing/blobs/near", b"Write to chloe.zoe@example.org")

    reach = local_lake.erase(USER, mentions=["zoe@example.org"]).out_of_reach

    assert [place.rsplit("/", 1)[1] for place in reach.unreadable_files] == [
        "near",
        "half.jsonl.tmp",
    ]
    assert local_lake.keys("landing/blobs") == ["landing/blobs/near"]


@pytest.mark.slow
def test_dumps_read_before_their_source_became_managed_go_too(local_lake, tmp_path):
    logs = open_store(tmp_path / "logs")
    logs.write("hers.jsonl", lines(hers("talk")))
    logs.write("bobs.jsonl", lines(call(user_ref="bob")))
    local_lake.set_policy(f'[[sources]]\npath = "{logs.url}"\n')
    local_lake.compact()
    local_lake.set_policy(f'[[sources]]\npath = "{logs.url}"\nmanaged = true\n')

    assert local_lake.erase(USER).completed_at

    assert [entry.key for entry in logs.list("")] == ["bobs.jsonl"]
    assert local_lake.compact().files.read == 0


@pytest.mark.slow
def test_open_requests_that_share_a_trace_each_count_their_own(local_lake):
    local_lake.load(hers("shared"), hers("shared", "c2", user_ref="bob"))
    local_lake.export()
    queue(local_lake, USER)
    queue(local_lake, "bob")
    local_lake.compact()

    receipts = finish(local_lake).values()

    assert [
        (r.subjects_found, r.removed["calls"], len(r.out_of_reach.disclosures)) for r in receipts
    ] == [(1, 1, 1)] * 2
    assert local_lake.files_holding("secret-") == local_lake.faults() == []


@pytest.mark.slow
def test_a_hold_that_comes_after_the_request_is_honoured(local_lake):
    local_lake.load(hers("shared"), hers("shared", "c2", user_ref="bob"))
    request = queue(local_lake, USER)
    local_lake.compact()
    hold = add_hold(local_lake.lake, local_lake.now, "acme", USER, "Case 7", None)

    assert local_lake.erase("bob").completed_at
    assert local_lake.load(hers("late")).records.stored == 1
    assert [row["trace_id"] for row in local_lake.calls()] == ["late", "shared"]

    local_lake.now += timedelta(days=1)
    release_hold(local_lake.lake, local_lake.now, hold.id, None)
    assert finish(local_lake)[request.id].removed["calls"] == 2
    assert local_lake.files_holding("secret-") == local_lake.faults() == []


@pytest.mark.slow
def test_a_hold_on_a_second_request_does_not_undo_the_first_erasure(local_lake):
    local_lake.erase(USER)
    local_lake.now += timedelta(days=1)
    queue(local_lake, USER)
    local_lake.compact()
    add_hold(local_lake.lake, local_lake.now, "acme", USER, "Case 7", None)

    between = (local_lake.now - timedelta(hours=1)).isoformat()
    local_lake.load(hers("erased"), hers("held", ts=between))

    assert [row["trace_id"] for row in local_lake.calls()] == ["held"]


@pytest.mark.slow
def test_many_holds_cost_one_more_reading_of_the_tombstones(local_lake, monkeypatch):
    users = [f"person-{n}" for n in range(3)]
    for user in users:
        queue(local_lake, user)
    local_lake.compact()
    for user in users:
        add_hold(local_lake.lake, local_lake.now, "acme", user, "Case 7", None)
    readings, read = [], tombstones.read_values
    monkeypatch.setattr(tombstones, "read_values", lambda *a: readings.append(a) or read(*a))

    report = local_lake.load(*(call(trace_id=user, user_ref=user) for user in users))

    assert (report.records.stored, len(readings)) == (3, 2)


@pytest.mark.slow
def test_mentions_that_hide_in_other_scripts_escapes_and_syntax(local_lake):
    address, pair = "zoe@example.org", '"pin": 4711'
    chinese = call(trace_id="chinese", request=chat(f"请联系{address}获取"))
    torn = lines(call(trace_id="torn", request=chat(f"<{address}>")))[:-9]
    local_lake.load(
        json.dumps(chinese, ensure_ascii=False).encode(),
        chinese | {"trace_id": "escaped"},
        torn.replace(b"<", b"\\u003c"),
        call(trace_id="nested", request=chat(f"{{{pair}}}")),
        call(trace_id="member", request=chat("Hello") | {"pin": 4711}),
    )

    assert local_lake.erase(mentions=[address, pair]).completed_at

    assert local_lake.files_holding(address) == local_lake.files_holding(": 4711") == []
    assert len([json.loads(line["request"]) for line in local_lake.export()]) == 4
    refused = local_lake.cli("erase", "--tenant", "acme", "--mention", "Remove", "--yes")
    assert (refused.exit_code, local_lake.faults()) == (2, [])


@pytest.mark.slow
def test_a_mention_across_the_cut_of_an_excerpt_and_an_excerpt_that_only_they_use(local_lake):
    rng, lake = random.Random(1), local_lake
    shared, private = (prose(rng, 300).replace('"', "") for _ in range(2))
    lake.load(
        *(asking(f"t{n}", f"u{n}", f"{n} {shared}lives at\n{n} Elm St") for n in range(5)),
        *(asking(f"hers-{n}", f"her_{n}", f"{n} {private} {n}") for n in range(5)),
    )
    lake.dedupe()
    excerpts = [blob["data"] for blob in lake.rows("blobs") if is_excerpt(blob["sha256"])]
    word = private.split()[150][:6]
    (cut,) = (data for data in excerpts if word.encode() not in data)
    whole = lake.export("trace_id = 't3'")[0]["request"]
    mention = json.loads(f'"{whole[whole.index(cut.decode()) + len(cut) - 4 : -4]}"')
    assert (len(excerpts), mention.endswith("3 Elm St")) == (2, True)

    with mock.patch.object(others, "replace_in_payloads"):
        assert "still finds" in lake.copy("unscrubbed").erase(mentions=[mention]).waiting_for
    receipt = lake.erase(*(f"her_{n}" for n in range(5)), mentions=[mention])

    assert (receipt.outcome, receipt.removed["records_with_mentions_replaced"]) == ("erased", 1)
    assert "Elm St" not in lake.export("trace_id = 't3'")[0]["request"]
    assert lake.files_holding(word) == []


@pytest.mark.slow
def test_a_gateways_record_goes_with_its_team_although_it_joined_another_tenants_span(local_lake):
    span = emitters.otlp(emitters.span(1, emitters.chat() | emitters.ZOE))
    local_lake.load(span, emitters.litellm(team="team-7"))
    assert [row["tenant_id"] for row in local_lake.calls()] == ["acme"]

    assert local_lake.erase(USER, tenant="team-7").removed["calls"] == 1
    assert local_lake.files_holding("my tent") == local_lake.faults() == []
