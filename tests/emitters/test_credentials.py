import json

import pytest

from replaylake.formats.credentials import scrub
from tests.support import records
from tests.support.emitters import bedrock, chat, litellm, otlp, span

SECRET = "hunter2-Zq81"
HEADERS = {"Authorization": f"Bearer {SECRET}", "x-api-key": SECRET, "accept": "kept-marker"}
REQUEST = {"model": "small", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.mark.parametrize(
    "envelope",
    [
        {"Authorization": f"Basic {SECRET}"},
        {"http.request.header.x_api_key": [SECRET]},
        {"aws_secret_access_key": f'a"b\\{SECRET}\\'},
        {"Cookie": f"a=1; session={SECRET}"},
        {"url": f"/v1?key={SECRET}"},  # whose sign starts with another
        {"headers": str({"api-key": SECRET})},
        {"headers": json.dumps({"inner": json.dumps({"access_token": SECRET})})},
        {"headers": [["x-api-key", SECRET]]},
        {"headers": [{"name": "x-api-key", "value": SECRET}]},
        {"key": "db.password", "value": {"stringValue": SECRET}},
        {"url": f"https://example.com/v1?alt=sse&key={SECRET}"},
        {"url": f"https://me:{SECRET}@example.com"},
        {"error": f"Incorrect API key provided: sk-proj-{SECRET}."},
        {"error": f"sent\nx-goog-api-key: {SECRET}\n"},
    ],
)
def test_a_credential_is_removed_and_the_json_stays_whole(envelope):
    cleaned = scrub(json.dumps(envelope | {"after": "kept"}).encode())
    assert SECRET.encode() not in cleaned
    assert json.loads(cleaned)["after"] == "kept"
    assert scrub(cleaned) == cleaned


def test_what_only_looks_like_one_stays():
    envelope = {
        "max_tokens": "100",
        "user_api_key_team_id": "acme",
        "api_key": None,
        "key": "colour",
        "note": "The bearer of this letter forgot the password: ask at the desk-side-counter-today",
        "mail": "zoe@example.com",
        "schema": {"password": {"type": "string"}, "required": ["password", "name"]},
    }
    assert scrub(json.dumps(envelope).encode()) == json.dumps(envelope).encode()


def test_no_table_holds_a_credential(local_lake):
    header = {
        "http.request.header.authorization": [f"Bearer {SECRET}"],
        "llm.headers": str(HEADERS),
    }
    arguments = json.dumps(REQUEST | {"extra_headers": HEADERS})
    torn = json.dumps(records.call("torn", headers=HEADERS, request=..., response=...))
    report = local_lake.load(
        records.call(headers=HEADERS),
        records.call(headers=HEADERS, latency_ms=1),  # a conflict
        records.call("bad", ts="never", headers=HEADERS),
        torn[: torn.rindex(SECRET) + len(SECRET)].encode(),
        otlp(
            span(1, chat(response_id="r1") | header),
            span(2, chat() | header, startTimeUnixNano="0"),
            span(3, {"openinference.span.kind": "LLM", "input.value": arguments}, at=(5, 6)),
            resource={"api_key": SECRET},
        ),
        litellm(
            metadata={"user_api_key_hash": SECRET, "requester_custom_headers": HEADERS},
            model_parameters={"extra_headers": HEADERS, "api_key": SECRET},
            request_tags=[f"x-api-key: {SECRET}"],
        ),
        bedrock(requestMetadata={"token": SECRET}),
    )
    assert (report.records.stored, report.records.quarantined) == (5, 4)
    assert local_lake.files_holding(SECRET) == ["landing/dump-001.jsonl"]
    holders = {key.split("/")[1] for key in local_lake.files_holding("kept-marker")}
    assert holders >= {"payloads", "quarantine"}


def test_what_the_model_saw_is_never_changed(local_lake):
    request = records.chat(f"Is api_key={SECRET} valid?")
    local_lake.load(
        records.call(request=request),
        records.call("bad", ts="never", request=request, headers=HEADERS),
    )
    assert json.loads(local_lake.export()[0]["request"]) == request
    quarantined = json.loads(local_lake.rows("quarantine")[0]["raw"])
    assert (quarantined["request"], SECRET in str(quarantined["headers"])) == (request, False)
