import json

import pytest

from replaylake.errors import UsageError
from tests.support.emitters import ZOE, bedrock, chat, contents, litellm, otlp, span
from tests.support.lakes import LakeUnderTest

MAPPING = b"""
[identity]
tenant = ["app.org", "identity.arn"]
user = ["app.context.customer"]
[identity.tenants]
team-7 = "globex"
"arn:aws:iam::1:role/shop" = "initech"
[identity.users]
zoe-1001 = "zoe"
"""
DUMPS = (
    litellm(team="team-7", response_id="other"),
    bedrock(identity={"arn": "arn:aws:iam::1:role/shop"}),
    otlp(
        span(1, {"app.context": json.dumps({"customer": 42})}, scope="http"),
        span(2, chat(), parent=1),
        resource={"app.org": "acme"},
    ),
)


def owners(lake):
    return [(row["tenant_id"], row["subject"]) for row in lake.calls()]


def test_names_and_values_are_remapped(local_lake):
    local_lake.store.write("policy.toml", MAPPING)
    local_lake.load(*DUMPS)
    expected = [("acme", "42"), ("globex", "zoe"), ("initech", "zoe")]
    assert owners(local_lake) == [(t, local_lake.lake.key.token(t, user)) for t, user in expected]


@pytest.mark.slow
def test_reread_gives_the_lake_that_the_mapping_would_have(local_lake, tmp_path):
    local_lake.load(*DUMPS)
    before = contents(local_lake)
    local_lake.store.write("policy.toml", MAPPING)
    assert local_lake.load(*DUMPS).records.stored == 0
    assert "globex" not in dict(owners(local_lake))

    assert local_lake.compact(reread=True).records.stored == 0
    fresh = LakeUnderTest(str(tmp_path / "fresh"), tmp_path)
    fresh.store.write("policy.toml", MAPPING)
    fresh.load(*DUMPS)
    assert contents(local_lake) == contents(fresh)
    assert local_lake.faults() == []

    local_lake.store.write("policy.toml", b"")
    local_lake.compact(reread=True)
    assert contents(local_lake) == before
    assert local_lake.faults() == []


def test_a_gateways_record_stays_with_its_span_when_its_team_is_mapped(local_lake):
    local_lake.load(litellm(team="team-7"), otlp(span(1, chat() | ZOE)))
    assert [row["tenant_id"] for row in local_lake.calls()] == ["acme"]
    local_lake.store.write("policy.toml", b'[identity.tenants]\nteam-7 = "acme"')
    local_lake.compact(reread=True)
    assert len(local_lake.calls()) == 1
    assert local_lake.faults() == []


def test_the_usual_attributes_can_be_turned_off(local_lake):
    local_lake.store.write("policy.toml", b'[identity]\nuser = ["x"]\nusual_attributes = false')
    local_lake.load(otlp(span(1, chat() | ZOE)))
    assert owners(local_lake) == [("acme", None)]


@pytest.mark.parametrize("line", [b'users = ["a"]', b'tenants = {a = " "}', b'tennant = ["a"]'])
def test_a_wrong_mapping_is_an_error(local_lake, line):
    local_lake.store.write("policy.toml", b"[identity]\n" + line)
    with pytest.raises(UsageError, match="identity"):
        local_lake.compact()


def test_a_dry_run_shows_tenants_grades_and_calls_with_no_user(local_lake):
    local_lake.land(litellm("a", "ra"), litellm("b", "rb", end_user="", messages=None))
    local_lake.land(otlp(span(1, chat("Another question", tokens=70))))
    report = json.loads(local_lake.cli("compact", "--dry-run", "--json").stdout)
    counts = {"source": "landing", "exact": 0, "rebuilt": 1, "no_user": 1}
    assert report["calls"] == [
        counts
        | {"emitter": "litellm", "tenant_id": "acme", "calls": 2, "incomplete": 1}
        | {"reasons": {"no_content": 1}},
        counts
        | {"emitter": "otel-genai", "tenant_id": "default", "calls": 1, "incomplete": 0}
        | {"reasons": {}},
    ]
    shown = [line.split() for line in local_lake.cli("compact", "--dry-run").stdout.splitlines()]
    assert ["landing", "litellm", "acme", "2", "0", "1", "1", "1"] in shown
    assert local_lake.calls() == []


@pytest.mark.parametrize("has_call", [False, True])
def test_a_path_with_only_a_span_that_names_a_user_was_read(local_lake, tmp_path, has_call):
    if has_call:
        local_lake.load(otlp(span(2, chat(), parent=1)))
    for name, attributes in (("root", {"user.id": "ann"}), ("nobody", {"http.route": "/"})):
        (tmp_path / f"{name}.json").write_text(json.dumps(otlp(span(1, attributes))))
    names = "root", "root", "nobody"  # the second time it is unchanged
    assert [local_lake.cli("compact", tmp_path / f"{n}.json").exit_code for n in names] == [0, 0, 1]
