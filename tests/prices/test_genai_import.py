"""Imported prices against the calculator of genai-prices. No price is written here."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from replaylake.jobs.cost.importing import import_genai_prices
from replaylake.model.prices.arithmetic import has_dearer_output
from replaylake.model.prices.book import read_book
from replaylake.model.prices.providers import canonical_provider
from replaylake.model.prices.snapshot import Rates
from replaylake.model.prices.vendor_terms import depends_on_the_host
from replaylake.model.records.billing import always_searches
from tests.support.lakes import LakeUnderTest
from tests.support.prices import prices_of, run_cost, used

SEED, CALLS = 7, 4000
SEEN = "claude-sonnet-4-5-20991231"
FINE_TUNED, ON_VERTEX = "ft:gpt-4o-mini-2024-07-18:acme:tents:9aBc", "claude-sonnet-4-6@default"
SELLERS = {canonical_provider(p.id): p.id for p in providers} | {"vertex_ai": "google"}
MAIN_SELLERS = ("openai", "anthropic", "google", "bedrock")


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("genai")
    lake = LakeUnderTest(str(folder / "lake"), folder)
    lake.load(used("dated", SEEN, "anthropic"), used("made up", f"{SEEN}-turbo", "anthropic"))
    lake.load(used("tuned", FINE_TUNED, "openai"), used("default", ON_VERTEX, "vertex_ai"))
    import_genai_prices(lake.lake, lake.now)
    return lake, read_book(lake.store)


def draw(rng, book):
    """Yield calls at the last moment before, and the first after, changes of price."""
    snapshots = list(book.snapshots.values())
    everything = [(s.start, price) for s in snapshots for price in s.prices.models]
    everything = [(s, p) for s, p in everything if not depends_on_the_host(p.provider, p.model)]
    main = [(start, price) for start, price in everything if price.provider in MAIN_SELLERS]
    changes = sorted({s.start for s in snapshots})[1:]
    changes = [*rng.sample(changes, 8), changes[0], changes[-1]]
    for _ in range(CALLS):
        start, price = rng.choice(rng.choice([everything, main]))
        at = (start if start in changes else rng.choice(changes)) - timedelta(0, rng.randrange(2))
        edges = [step.above_input_tokens + n for step in price.long_context for n in (0, 1)]
        total = rng.choice([rng.randrange(1, 5000), rng.randrange(600_000), *edges])
        read = rng.randrange(total + 1) * (rng.random() < 0.3)
        written = rng.randrange(total - read + 1) * (rng.random() < 0.15)
        usage = {
            "input_tokens": total,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
            "cache_write_1h_tokens": rng.randrange(written + 1) * (rng.random() < 0.5),
            "output_tokens": rng.randrange(8000),
        }
        tier = rng.choice([None, None, *price.service_tiers])
        yield price.provider, rng.choice(sorted(price.names)), at, usage, tier


@pytest.mark.slow
def test_costs_agree_with_the_calculator_or_differ_on_purpose(imported):
    lake, book = imported
    calls = dict(enumerate(draw(random.Random(SEED), book)))
    lake.load(
        *(
            used(str(n), name, seller, usage | {"service_tier": tier}, ts=str(at), trace_id=str(n))
            for n, (seller, name, at, usage, tier) in calls.items()
        )
    )
    run_cost(lake)
    ours, outcomes = prices_of(lake), Counter()
    for n, (seller, name, at, usage, tier) in calls.items():
        asked = {"provider_id": SELLERS[seller], "genai_request_timestamp": at}
        context = tier and {"processing": tier, "service_tier": tier, "speed": tier}
        if always_searches(name):  # such a model searches once in every call
            usage |= {"web_searches": 1}
        theirs = calc_price(Usage(**usage), name, **asked, price_context=context)
        cost = ours[str(n)]
        comments = theirs.model.price_comments or ""
        if (seller == "vertex_ai" and "Vertex AI pricing is separate" in comments) or (
            seller == "deepseek" and "UTC" in comments
        ):
            outcomes["its comments say otherwise"] += 1
        elif seller == "vertex_ai" and (tier in ("flex", "priority") or "2.0-flash" in name):
            outcomes["Vertex AI's own"] += 1
        elif isinstance(cost, Decimal):
            # Rates lose their float noise after 12 places, which is under 1e-18 a token.
            assert abs(cost - theirs.total_price) < Decimal("1e-12"), calls[n]
            outcomes["equal" if cost == theirs.total_price else "float noise"] += 1
        elif cost == "unknown_service_tier":
            assert theirs.total_price == calc_price(Usage(**usage), name, **asked).total_price
            outcomes["tier has not begun"] += 1
        elif (
            (rates := book.find(name, seller, at).price.per_million) == Rates()
            or has_dearer_output(rates)
            or (seller == "azure" and always_searches(name))  # Bing has fees of its own
        ):
            assert cost == "missing_rate"
            outcomes["no price by tokens"] += 1
        else:
            used_kinds = (kind for kind, count in usage.items() if count)
            names = [
                k.replace("_tokens", "_mtok").replace("searches", "searches_kcount")
                for k in used_kinds
            ]
            assert cost == "missing_rate"
            assert None in [getattr(theirs.model_price, name) for name in names], calls[n]
            outcomes["rate not listed"] += 1
    print(f"seed {SEED}, {len({call[:2] for call in calls.values()})} ids:", dict(outcomes))
    assert outcomes["equal"] > CALLS * 0.6
    assert outcomes["no price by tokens"] < CALLS * 0.12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "name"),
    [
        (None, "gpt-4o-2024-08-06"),
        (None, "claude-sonnet-4-5-20250929"),
        ("Anthropic", "claude-haiku-4-5-20251001"),
        ("anthropic", SEEN),
        ("azure.ai.openai", "gpt-4o-2024-08-06"),
        ("gcp.gemini", "gemini-2.5-pro"),
        ("vertex_ai", "claude-sonnet-4-5@20250929"),
        ("aws.bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        ("bedrock", "eu.anthropic.claude-3-7-sonnet-20250219-v1:0"),
        ("bedrock", "us.amazon.nova-pro-v1:0"),
        ("openai", "gpt-5-nano-2025-08-07"),
        ("azure", "gpt-6-sol-2026-09-22"),
        ("anthropic", "claude-opus-4-5-20251101"),
        ("vertex_ai", "claude-opus-4-5@20251101"),
        ("bedrock", "global.anthropic.claude-opus-4-5-20251101-v1:0"),
        ("bedrock", "us.anthropic.claude-opus-4-6-v1"),
        ("vertex_ai", ON_VERTEX),
        ("openai", FINE_TUNED),
    ],
)
def test_the_ids_that_providers_really_return_have_prices(imported, provider, name):
    assert imported[1].find(name, provider, datetime.now(UTC)).price.per_million.input > 0


def test_no_prefix_is_taken_for_a_model(imported):
    def find(name, provider="bedrock"):
        return imported[1].find(name, provider, datetime.now(UTC))

    assert calc_price(Usage(input_tokens=1), f"{SEEN}-turbo", provider_id="anthropic").total_price
    assert find(f"{SEEN}-turbo", "anthropic") == "unknown_model"
    claude = "anthropic.claude-sonnet-4-5-20250929-v1:0"
    regional, everywhere = (find(f"{r}.{claude}").price.per_million.input for r in ("us", "global"))
    assert regional > everywhere
    tuned, base = (find(name, "openai").price for name in (FINE_TUNED, "gpt-4o-mini-2024-07-18"))
    assert tuned.per_million.input > base.per_million.input
    assert find("claude-sonnet-4-5-20250929") == "unknown_provider"


@pytest.mark.slow
def test_a_second_import_writes_nothing(local_lake):
    assert "Wrote" in local_lake.cli("prices", "import").stdout
    written = local_lake.keys("prices")
    assert "Nothing was written" in local_lake.cli("prices", "import").stdout
    assert local_lake.keys("prices") == written
