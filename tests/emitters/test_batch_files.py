"""Files with plain names pair only if, taken whole, they are one batch's."""

import random

import pytest

from tests.emitters.test_exports import unchanged_by_reprocess
from tests.support.records import answer, lines

pytestmark = pytest.mark.slow
WORDS = "my tent came late and torn so please send another before Friday".split()  # noqa: SIM905


def batch(seed, count, *, failing=(), words=(5, 80)):
    """The lines of its input, output and error files. A word takes about a token."""
    draw, files = random.Random(seed), {"input": [], "output": [], "errors": []}
    for number in range(1, count + 1):
        text = draw.choices(WORDS, k=draw.randint(*words))
        asked = [{"role": "system", "content": "Sort this ticket. " * 50}]
        asked += [{"role": "user", "content": " ".join(text)}]
        body = {"model": "small", "messages": asked, "user": f"{seed}-{number}"}
        line = {"custom_id": f"request-{number}"}
        files["input"].append(line | {"url": "/v1/chat/completions", "body": body})
        usage = {"prompt_tokens": 300 + len(text) + draw.randint(0, 2), "completion_tokens": 1}
        reply = answer("Urgent") | {"id": f"{seed}-{number}", "model": "small", "usage": usage}
        line |= {"id": f"batch_req_{seed}_{number}"}
        if number in failing:
            files["errors"].append(line | {"response": None, "error": {"code": "batch_expired"}})
        else:
            files["output"].append(line | {"response": {"status_code": 200, "body": reply}})
    return files


def put(lake, folder, **files):
    for name, records in files.items():
        lake.store.write(f"landing/{folder}/{name}.jsonl", lines(*records))


def paired(lake, seed):
    """How many of this batch's results have a request. Each must be its own."""
    rows = [
        r for r in lake.calls() if r["call_id"].startswith(f"batch_req_{seed}_") and r["subject"]
    ]
    for row in rows:
        user = row["call_id"].removeprefix("batch_req_").replace("_", "-")
        assert row["subject"] == lake.lake.key.token("default", user)
    return len(rows)


def test_another_batchs_output_stays_apart_and_the_user_is_told(local_lake):
    alike = {"words": (9, 9)}
    other_ids = batch("h", 4, **alike)["output"]
    other_ids[0]["custom_id"] = "first"
    put(local_lake, "sizes", input=batch("a", 30)["input"], output=batch("b", 30)["output"])
    for folder, count, seed in (("fewer", 3, "d"), ("more", 7, "f")):
        answered = batch(seed, count, **alike)["output"]
        put(local_lake, folder, input=batch(folder, 5, **alike)["input"], output=answered)
    put(local_lake, "ids", input=batch("g", 4, **alike)["input"], output=other_ids)
    put(local_lake, "v", v2_input=batch("i", 20)["input"], v2_output=batch("j", 20)["output"])
    failed = batch("l", 5, failing=[2])["errors"]
    put(local_lake, "failed", input=batch("k", 5)["input"], errors=failed)

    shown = local_lake.cli("compact").output

    assert [row for row in local_lake.calls() if row["subject"]] == []
    assert "Not paired with a request: 65 batch results" in shown


@pytest.mark.parametrize("order", ["input output errors", "errors output input", None])
def test_one_batchs_files_pair_in_any_order(local_lake, order):
    batches = {
        "whole": batch("whole", 40),
        "alike": batch("alike", 4, words=(9, 9)),
        "failing": batch("failing", 4, words=(9, 9), failing=[2, 4]),
        "cancelled": batch("cancelled", 40),
    }
    del batches["cancelled"]["output"][25:]
    for name in (order or "input output errors").split():
        for folder, files in batches.items():
            put(local_lake, folder, **({name: files[name]} if files[name] else {}))
        if order:
            local_lake.compact()
    assert local_lake.compact().unpaired_batch_results == 0
    assert [paired(local_lake, seed) for seed in batches] == [40, 4, 4, 25]
    assert local_lake.faults() == []
    assert order or unchanged_by_reprocess(local_lake)


@pytest.mark.parametrize("order", ["input output", "output input"])
def test_outputs_with_the_vendors_names_pair_by_their_counts(local_lake, order):
    batches = {day: batch(day, 30) for day in ("monday", "tuesday", "friday", "sunday")}
    batches |= {day: batch(day, 30, words=(9, 9)) for day in ("march", "april")}
    del batches["friday"]["input"], batches["sunday"]["output"]
    for side in order.split():
        for number, (day, files) in enumerate(batches.items()):
            name = day if side == "input" else f"batch_{number:032}_output"
            put(local_lake, "b", **({name: files[side]} if side in files else {}))
        local_lake.compact()
    assert [paired(local_lake, day) for day in batches] == [30, 30, 0, 0, 0, 0]
    local_lake.erase("monday-7", tenant="default")
    assert [paired(local_lake, day) for day in batches] == [29, 30, 0, 0, 0, 0]
    assert local_lake.files_holding("batch_req_monday_7") == []


def test_files_that_were_read_while_they_grew_pair(local_lake):
    files = batch("a", 6, words=(9, 9))
    put(local_lake, "b", input=files["input"][:2], output=files["output"][:4])
    assert local_lake.compact().unpaired_batch_results == 4
    put(local_lake, "b", input=files["input"], output=files["output"])
    assert local_lake.compact().records.duplicate == 6
    assert (paired(local_lake, "a"), len(local_lake.calls())) == (6, 6)


def test_the_batchs_id_in_both_names_pairs_what_nothing_else_does(local_lake):
    files, name = batch("a", 4, words=(9, 9)), "batch_" + "6f" * 16
    put(local_lake, "b", input=files["input"], output=files["output"][:2])
    assert local_lake.compact().unpaired_batch_results == 2
    put(local_lake, "b", **{f"{name}_input": files["input"], f"{name}_output": files["output"][:2]})
    assert local_lake.compact().unpaired_batch_results == 0
    assert (paired(local_lake, "a"), len(local_lake.calls())) == (2, 2)
