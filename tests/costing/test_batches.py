"""A batch is billed once, whether it was polled, loaded from its files, or both."""

from datetime import date, timedelta

import pytest

from replaylake.jobs.cost.polls import judge
from replaylake.model.costs.priced_days import BatchKind, BatchSum
from tests.support.emitters import START, litellm
from tests.support.prices import model, prices_of, publish, report, run_cost

MILLION = 1_000_000
LONG = [{"above_input_tokens": 3 * MILLION, "per_million": {"input": "6"}}]
LOADED, PARTLY = "batch_files_loaded", "batch_partly_loaded"


def polled(name, tokens):
    response = {
        "status": "completed",
        "created_at": START - 3600,
        "request_counts": {"completed": 2},
    }
    counts = {"prompt_tokens": tokens, "completion_tokens": 0, "end_user": None}
    return litellm(name, name, call_type="aretrieve_batch", response=response, **counts)


def result(name):
    usage = {"prompt_tokens": MILLION, "completion_tokens": 0}
    body = {"model": "small", "created": START + 20 * 3600, "usage": usage, "user": name}
    body["metadata"] = {"tenant_id": "acme"}
    return {"id": f"batch_req_{name}", "custom_id": name, "response": {"body": body}}


@pytest.mark.slow
def test_a_polled_batch_is_billed_by_its_files_for_as_long_as_they_count(local_lake):
    def costs():
        run_cost(local_lake)
        (total,), _ = report(local_lake, "provider")
        return total["cost"], total["input_tokens"] // MILLION, prices_of(local_lake)["both"]

    local_lake.now += timedelta(days=2)
    publish(
        local_lake, model("small", provider="openai", service_tiers={"batch": 1}, long_context=LONG)
    )
    local_lake.load(polled("both", 2 * MILLION), polled("only", 3 * MILLION))
    assert costs() == (15, 5, 6)
    local_lake.load(result("ann"), result("bob"))
    assert costs() == (15, 5, LOADED)

    unloaded = local_lake.copy("unloaded")
    unloaded.cli("unload", "--where", "emitter = 'batch'", "--reason", "twice", "--yes")
    run_cost(unloaded)
    assert prices_of(unloaded) == {"both": 6, "only": 9}

    local_lake.erase("ann")
    local_lake.load(polled("perhaps long", 4 * MILLION))
    local_lake.cli("cost", "--reprice")
    assert prices_of(local_lake) == {
        "both": LOADED,
        "only": 9,
        "batch_req_bob": 3,
        "perhaps long": "unknown_request_sizes",
    }


@pytest.mark.slow
def test_a_poll_has_no_cost_while_only_some_of_its_lines_are_loaded(local_lake):
    def polls():
        run_cost(local_lake)
        return {name: cost for name, cost in prices_of(local_lake).items() if "req" not in name}

    local_lake.now += timedelta(days=2)
    publish(local_lake, model("small", provider="openai", service_tiers={"batch": 1}))
    local_lake.load(polled("whole", 2 * MILLION) | {"end_user": "eve"}, polled("next", 3 * MILLION))
    local_lake.load(result("ann"))
    assert polls() == {"whole": PARTLY, "next": PARTLY}
    local_lake.load(result("bob"))
    assert polls() == {"whole": LOADED, "next": 9}
    local_lake.erase("eve")
    assert polls() == {"next": 9}


def poll(tokens, number=1, name="small"):
    return BatchSum(BatchKind.POLL, number, tokens, tokens // 10, models=(name,))


def file(tokens, number=1, name="small-2026-01-01", **more):
    return BatchSum(BatchKind.FILE, number, tokens, tokens // 10, models=(name,), **more)


@pytest.mark.parametrize(
    ("days", "reasons"),
    [
        ({0: [poll(1000), file(600)], 1: [file(400)]}, [LOADED]),
        ({0: [poll(1000), file(600), file(400, 2)]}, [LOADED]),
        ({0: [poll(1000)], 20: [file(1000), file(70, 2)]}, [LOADED]),
        ({0: [poll(1000)], 1: [poll(1000), file(1000)]}, [LOADED, None]),
        ({0: [poll(1000), poll(1000, 2), file(1000)]}, [LOADED, None]),
        ({0: [poll(1000), file(950)]}, [PARTLY]),
        ({0: [poll(1000)], 2: [file(10)]}, [PARTLY]),
        ({0: [poll(1000)], 3: [file(10)]}, [None]),
        ({0: [poll(1000)], 20: [file(10, is_undated=True)]}, [PARTLY]),
        ({0: [poll(1000), file(500, name="large")]}, [None]),
        ({0: [poll(1000), poll(700), file(1700)]}, [PARTLY, PARTLY]),
        ({0: [poll(1000), poll(950), file(950)]}, [None, LOADED]),
        ({0: [file(950)], 1: [poll(1000)]}, [None]),
        ({0: [poll(1000), file(1010)]}, [PARTLY]),
        ({0: [poll(1000), poll(700)], 1: [file(9000)]}, [PARTLY, PARTLY]),
        (
            {0: [poll(1000), poll(1000, 2), BatchSum(BatchKind.DELETED, 0, 1000, 100)]},
            [LOADED, None],
        ),
        ({0: [poll(1000), BatchSum(BatchKind.DELETED, 0, 5000, 500)]}, [None]),
    ],
)
def test_which_polls_repeat_loaded_files(days, reasons):
    judged = judge({date(2026, 3, 1) + timedelta(n): tuple(sums) for n, sums in days.items()}, {})
    assert [s.reason for sums in judged.values() for s in sums if s.kind == "poll"] == reasons
