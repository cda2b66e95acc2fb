"""A batch's result names no user, and may come long after its request was erased."""

import os
from datetime import timedelta

import pytest

from tests.support.records import answer, chat

pytestmark = pytest.mark.slow
CUSTOMER = "cust_88231"


def request(user, text="Hi", name="request-1"):
    body = chat(text, system="Be brief.") | {"metadata": {"tenant_id": "acme", "user_id": user}}
    return {"custom_id": name, "url": "/v1/chat/completions", "body": body}


def result(text, name="request-1"):
    response = {"status_code": 200, "body": answer(text) | {"id": text}}
    return {"custom_id": name, "id": f"batch_req_{text}", "response": response}


def owners(lake):
    bob = lake.lake.key.token("acme", "bob")
    return {row["response_id"]: row["subject"] == bob for row in lake.calls()}


def run_at_night(lake, asked, answered, created=None):
    answer = result(answered)
    answer["response"]["body"] |= {"created": int(created.timestamp())} if created else {}
    for name, line in (("input", request("bob", asked)), ("output", answer)):
        lake.land(line, name=f"night_{name}.jsonl")
        os.utime(f"{lake.url}/landing/night_{name}.jsonl", (lake.now.timestamp(),) * 2)
    lake.compact()


def test_each_erased_request_takes_one_result_however_late(local_lake):
    lake = local_lake
    lake.land(request("bob", "Earlier"), name="b-2_input.jsonl")
    lake.land(result("earlier"), name="b-2_output.jsonl")
    lake.land(request(CUSTOMER), request("bob", name="request-2"), name="b-3_input.jsonl")
    lake.land(request("bob", "Later"), name="b-5_input.jsonl")
    lake.compact()
    receipt = lake.erase(CUSTOMER)
    assert (receipt.outcome, receipt.out_of_reach.batch_requests_without_result) == ("erased", 1)
    lake.now += timedelta(days=40)
    late = lake.now.timestamp()

    lake.land(result("of-another-batch"), name="b-4_output.jsonl")
    lake.land(result("later"), name="b-5_output.jsonl")
    for name in ("b-3_output.jsonl", "copy/b-3_output.jsonl"):
        hers = result("secret-answer")
        hers["response"]["body"]["created"] = int(late)
        lake.land(hers, result("his", "request-2"), name=name)
        assert lake.compact().records.suppressed == 1
    lake.land(result("same-name-again"), name="b-3_output.jsonl")
    lake.compact()

    assert lake.files_holding("secret-") == lake.faults() == []
    his = dict.fromkeys(("earlier", "later", "his"), True)
    assert owners(lake) == his | {"of-another-batch": False, "same-name-again": False}


def test_a_result_that_may_be_theirs_is_not_given_to_another(local_lake):
    lake = local_lake
    lake.land(request(CUSTOMER), name="night_input.jsonl")
    lake.compact()
    lake.erase(CUSTOMER)
    run_at_night(lake, "Tonight", "whose")

    assert (owners(lake), lake.faults()) == ({"whose": False}, [])
    lake.now += timedelta(days=7)
    run_at_night(lake, "A week later", "may-be-hers-too")
    assert owners(lake) == {"whose": False, "may-be-hers-too": False}
    lake.land(request("bob", "Numbered"), name="night-9_input.jsonl")
    lake.land(result("his"), name="night-9_output.jsonl")
    lake.compact()
    assert owners(lake)["his"]
    assert [left.place for left in lake.erase("bob").exceptions] == ["results of batches"]


@pytest.mark.parametrize(("days_later", "is_his"), [(0, False), (None, False), (7, True)])
def test_only_the_vendors_time_gives_a_result_to_a_later_request(local_lake, days_later, is_his):
    lake = local_lake
    lake.land(request(CUSTOMER), name="night_input.jsonl")
    lake.compact()
    lake.erase(CUSTOMER)
    created = None if days_later is None else lake.now + timedelta(days_later, seconds=-60)
    lake.now += timedelta(days=7)

    run_at_night(lake, "A week later", "whose", created)

    assert owners(lake) == {"whose": is_his}
