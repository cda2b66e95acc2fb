"""The file here has the shape of LiteLLM's, and made-up models and prices."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest

from replaylake.jobs.cost.importing import import_litellm
from tests.support.prices import flat, prices_of, publish, run_cost, used


def entry(provider="openai", rate=1e-06, **fields):
    rates = {"input_cost_per_token": rate, "output_cost_per_token": rate}
    return {"litellm_provider": provider, "mode": "chat"} | rates | fields


def save(lake, document):
    path = lake.scratch / "model_prices.json"
    path.write_text(json.dumps(document))
    return path


def test_rates_tiers_and_names_carry_over(local_lake):
    lake = local_lake
    big = entry(
        rate=3e-06,
        cache_read_input_token_cost=3.0000000000000004e-07,
        cache_creation_input_token_cost=3.75e-06,
        cache_creation_input_token_cost_above_1hr=6e-06,
        input_cost_per_token_above_1000k_tokens=6e-06,
        cache_creation_input_token_cost_above_1hr_above_1000k_tokens=1.2e-05,
        input_cost_per_token_batches=1e-06,
        cache_creation_input_token_cost_above_12hr=7.5e-06,
        provider_specific_entry={"us": 1.1, "fast": 2},
    )
    ranges = [
        {"range": [0, 500000.0], "input_cost_per_token": 1e-06},
        {"range": [500000.0, 9000000.0], "input_cost_per_token": 8e-06},
    ]
    change = {"effective_at": "2026-03-02T10:00:00Z", "input_cost_per_token": 9e-06}
    half_price = {"input_cost_per_token": 5e-07}
    sundays = {"hours_utc": "00:00-00:00", "weekdays": [7]}
    document = {
        "sample_spec": entry(rate="the price of a token"),
        "big": big,
        "azure/big": entry("azure", 4e-06),
        "vertex_ai/big@1": entry("vertex_ai-anthropic_models", 5e-06),
        "ranged": {"litellm_provider": "openai", "tiered_pricing": ranges},
        "scheduled": entry(scheduled_pricing=[change]),
        "zero": entry(rate=0.0),
        "off-peak": entry(off_peak_pricing={"hours_utc": "09:00-00:00"} | half_price),
        "off on Sundays": entry(off_peak_pricing={"windows": [sundays]} | half_price),
        "searcher": entry(search_context_cost_per_query={"low": 0.01, "high": 0.01}),
        "painter": entry(mode="image_generation"),
    }
    long, million = {"input_tokens": 2_000_000}, 1_000_000
    hourly = {"cache_write_tokens": million, "cache_write_1h_tokens": million}
    half_day = {"cache_write_tokens_details": {"ttl_12h_tokens": million}}
    cases = [
        ("big", None, {}, 3),
        ("big", "openai", {"cache_read_tokens": million}, Decimal("0.3")),
        ("big", "openai", hourly, 6),
        ("big", "openai", long | hourly, 18),
        ("big", "openai", {"service_tier": "batch"}, 1),
        ("big", "openai", long | {"service_tier": "batch"}, "missing_rate"),
        ("big", "azure", {}, 4),
        ("azure/big", None, {}, 4),
        ("big@1", "gcp.vertex_ai", {}, 5),
        ("ranged", None, {}, 8),
        ("ranged", None, {"input_tokens": 500_000}, Decimal("0.5")),
        ("scheduled", None, {}, 9),
        ("zero", None, {}, "missing_rate"),
        ("off-peak", None, {}, Decimal("0.5")),
        ("off on Sundays", None, {}, 1),
        ("searcher", None, {"web_search_requests": 3}, Decimal("1.03")),
        ("big", "openai", {"cache_write_tokens": million} | half_day, Decimal("7.5")),
        ("big", "openai", {"speed": "fast", "inference_geo": "us"}, Decimal("6.6")),
        ("painter", None, {}, "unknown_model"),
    ]
    lake.load(*(used(str(n), *case[:3]) for n, case in enumerate(cases)))

    assert lake.cli("prices", "import", save(lake, document)).exit_code == 0

    run_cost(lake)
    assert prices_of(lake) == {str(n): case[3] for n, case in enumerate(cases)}


def test_todays_file_does_not_overwrite_known_history(local_lake):
    lake = local_lake
    publish(lake, flat(7, "mine", provider="openai"), effective_from="1970-01-01")
    import_litellm(lake.lake, lake.now, save(lake, {"a": entry(), "b": entry()}))
    first = {key: lake.store.read(key) for key in lake.keys("prices")}
    newer = save(lake, {"a": entry(rate=2e-06), "b": entry(), "mine": entry()})

    (written,) = import_litellm(lake.lake, lake.now, newer).written

    assert (written.name, written.models) == ("prices/litellm-2026-03-05.json", 2)
    assert import_litellm(lake.lake, lake.now, newer).written == []
    assert {key: lake.store.read(key) for key in first} == first
    today = used("today", "a", None, ts=lake.now.isoformat())
    lake.load(used("past", "a", None), used("mine", "mine", None), today)
    run_cost(lake)
    assert prices_of(lake) == {"past": 1, "mine": 7, "today": 2}
    listed = json.loads(lake.cli("prices", "list", "--model", "a", "--json").stdout)
    assert [(row["effective_from"], row["input"]) for row in listed] == [
        ("2026-03-05", "2"),
        ("1970-01-01", "1"),
    ]


def test_it_prices_the_past_of_a_model_that_was_listed_with_no_rates(local_lake):
    lake = local_lake
    import_litellm(lake.lake, lake.now, save(lake, {"a": entry(rate=0.0)}))
    lake.load(used("past", "a", "openai"))
    import_litellm(lake.lake, lake.now + timedelta(1), save(lake, {"a": entry()}))
    run_cost(lake)
    assert prices_of(lake) == {"past": 1}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "is not a LiteLLM price file"),
        ({"a": entry(rate="cheap")}, "a: `input_cost_per_token` must be a number"),
        ({"a": entry(rate=-1)}, "a: `input_cost_per_token` must be a number"),
        ({"a": entry(tiered_pricing=[{}])}, "a: each `range`"),
    ],
)
def test_a_bad_file_is_refused_whole(local_lake, document, message):
    result = local_lake.cli("prices", "import", save(local_lake, document))
    assert (result.exit_code, local_lake.keys("prices")) == (2, [])
    assert "model_prices.json" in result.stderr
    assert message in result.stderr
