"""All that is billed beyond plain tokens. The cases share a lake, each with a model of its own."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from replaylake.model.prices.book import read_book
from tests.support.cases import give_list_prices
from tests.support.emitters import bedrock, chat, litellm, otlp, span
from tests.support.lakes import LakeUnderTest
from tests.support.prices import flat, model, prices_of, publish, report, run_cost, used
from tests.support.validation import check

MILLION = 1_000_000
PLAIN = {"input_tokens": MILLION, "output_tokens": 0}
SEARCHES = {"per_thousand": {"web_search": "10", "file_search": "2.5"}}
AUDIO = {"per_million": {"input": "3", "input_audio": "30", "cache_read": "1", "output": "15"}}
PAINTS = {"per_million": {"input": "3", "output": "15", "output_image": "100"}}
NIGHT = {"from": "22:00", "to": "10:30", "per_million": {"input": "1"}}
LONG = {"long_context": [{"above_input_tokens": MILLION, "per_million": {"input": "6"}}]}


def answered(usage=(), **response):
    return {"usage": {}, "response": {"usage": PLAIN | dict(usage)} | response}


def with_output(*kinds):
    items = [{"type": kind} if isinstance(kind, str) else kind for kind in kinds]
    return answered(object="response", status="completed", output=items)


def using(call, *tools, **response):
    output = [{"type": f"{call}_call"}]
    return answered(object="response", output=output, tools=list(tools), **response)


def painting(**tool):
    tool |= {"type": "image_generation"}
    return using("image_generation", tool, tool_usage={"image_gen": IMAGE_USAGE})


def grounded(version, **usage):
    candidate = {"groundingMetadata": {"webSearchQueries": ["a", "b", "c"]}}
    counts = {"promptTokenCount": MILLION, "candidatesTokenCount": 0} | usage
    response = {"candidates": [candidate], "modelVersion": version, "usageMetadata": counts}
    return {"usage": {}, "response": response}


def iterations(*more):
    return answered({"iterations": [PLAIN | {"type": "message"}, *more]}, type="message")


def asking(*blocks, usage=(), **parameters):
    request = {"messages": [{"role": "user", "content": list(blocks)}]} | parameters
    return {"usage": PLAIN | dict(usage), "request": request}


def chatted(**message):
    return answered(choices=[{"message": message}])


def cached(**control):
    return {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"} | control}


def bare(response):
    return {"api": None, "usage": {}, "response": response}


HOURLY = {"per_million": {"input": "3", "cache_write": "4", "cache_write_1h": "6"}}
WRITTEN = {"cache_write_tokens": MILLION}
SOUND = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
GEMINI_COUNTS = {"usageMetadata": {"promptTokenCount": MILLION, "candidatesTokenCount": 0}}
GEMINI_SEARCH = {"candidates": [{"groundingMetadata": {"webSearchQueries": ["a"]}}]}
TWO_FEES = {"per_thousand": {"web_search": "10", "web_search_preview": "25"}}
HOLIDAY = {"time_of_day": [NIGHT | {"weekdays": [7]}], "holidays": ["2026-03-02"]}
IMAGE_USAGE = {
    "input_tokens": 3000,
    "input_tokens_details": {"image_tokens": 2000, "text_tokens": 1000},
    "output_tokens": 1000,
    "output_tokens_details": {"image_tokens": 1000, "text_tokens": 0},
}
ANSWERS = {"output_tokens": MILLION}
OPENS_A_PAGE = {"type": "web_search_call", "action": {"type": "open_page"}}
CASES = {
    "gpt-4 searches": (TWO_FEES, using("web_search", {"type": "web_search"}), "3.01"),
    "gpt-4 previews": (
        TWO_FEES,
        using("web_search", {"type": "web_search_preview_2025_03_11"}),
        "3.025",
    ),
    "gpt-4 with either tool": (TWO_FEES, using("web_search"), "missing_rate"),
    "gpt-5 previews": (TWO_FEES, using("web_search", {"type": "web_search_preview"}), "3.01"),
    "sonar with no reported cost": ({}, asking(), "missing_rate"),
    "an image tool": ({}, painting(model="painter"), "3.123"),
    "an image tool with no model": ({}, painting(), "missing_rate"),
    "a new tool's own usage": (
        {},
        answered(object="response", tool_usage={"video_gen": {"seconds": 4}}),
        "unaccounted_usage",
    ),
    "a new tool that was not used": (
        {},
        answered(object="response", tool_usage={"video_gen": {"seconds": 0}}),
        "3",
    ),
    "a tier spelt as an enum": (
        {"service_tiers": {"flex": "0.5"}},
        answered({"serviceTier": "SERVICE_TIER_FLEX"}),
        "1.5",
    ),
    "gemini counts by modality": (
        AUDIO,
        asking(SOUND)
        | bare({"usageMetadata": GEMINI_COUNTS["usageMetadata"] | {"promptTokensDetails": []}}),
        "3",
    ),
    "a holiday": (HOLIDAY, {}, "1"),
    "the day after a holiday": (HOLIDAY, {"ts": "2026-03-03T10:00Z"}, "3"),
    "a year with no known holidays": (
        HOLIDAY | {"holidays": ["2025-10-01"]},
        {},
        "unknown_holidays",
    ),
    "an hour that no holiday changes": (
        HOLIDAY | {"holidays": ["2025-10-01"]},
        {"ts": "2026-03-02T12:00Z"},
        "3",
    ),
    "a bill with no rate": ({}, answered({"glyph_tokens": 1, "cost": 7, "is_byok": False}), "7"),
    "a bill with unsound counts": (
        {},
        answered({"cached_tokens": 2 * MILLION, "cost_in_usd_ticks": 7 * 10**10}),
        "7",
    ),
    "a bill with no counts": ({}, bare({"usage": {"cost": 7, "is_byok": False}}), "7"),
    "sonar with its bill": ({}, answered({"cost": {"request_cost": 1, "total_cost": 7}}), "7"),
    "a bill and one's own rates": ({}, answered({"cost": 7, "is_byok": False}), "3"),
    "a router's fee alone": (
        {},
        answered({"glyph_tokens": 1, "cost": 7, "is_byok": True}),
        "unaccounted_usage",
    ),
    "an estimate": ({}, answered({"glyph_tokens": 1, "cost": 7}), "unaccounted_usage"),
    "two-counts-search-api": (SEARCHES, asking(), "3.01"),
    "a cited page": (SEARCHES, chatted(annotations=[{"type": "url_citation"}]), "3.01"),
    "a citation in words": (SEARCHES, chatted(content='{"type": "url_citation"}'), "3"),
    "grounding before the last chunk": (
        SEARCHES,
        bare(
            [
                GEMINI_SEARCH | GEMINI_COUNTS,
                {"candidates": [{"groundingMetadata": {}}], "usageMetadata": {"trafficType": None}},
            ]
        ),
        "3.01",
    ),
    "gemini hears, uncounted": (AUDIO, asking(SOUND), "unaccounted_usage"),
    "gemini hears at the rate of text": (
        {"per_million": {"input": "3", "input_audio": "3"}},
        asking(SOUND),
        "3",
    ),
    "gemini hears, counted": (
        AUDIO,
        asking(SOUND) | answered({"input_tokens_details": {"audio_tokens": 100_000}}),
        "5.7",
    ),
    "an image model answers in text": (PAINTS, answered(ANSWERS, choices=[]), "18"),
    "an image model paints, uncounted": (
        PAINTS,
        answered(ANSWERS, choices=[{"message": {"images": [{}]}}]),
        "missing_rate",
    ),
    "a tier only asked for": (
        {"service_tiers": {"flex": "0.5"}},
        asking(service_tier="flex"),
        "1.5",
    ),
    "a tier that was refused": (
        {"service_tiers": {"priority": "2"}},
        asking(service_tier="priority") | answered(service_tier="default"),
        "3",
    ),
    "a region only asked for": ({"regions": {"us": "1.1"}}, asking(inference_geo="us"), "3.3"),
    "a cache asked for an hour": (HOURLY, asking(cached(ttl="1h"), usage=WRITTEN), "6"),
    "claude's cache with no counts": (
        {},
        asking(cached() | {"text": "Hi " * 900}),
        "unaccounted_usage",
    ),
    "claude's cache for too little": ({}, asking(cached()), "3"),
    "a search on offer": (SEARCHES, asking(tools=[{"type": "web_search"}]), "unaccounted_usage"),
    "one's own search": ({}, asking(tools=[{"type": "function", "name": "web_search"}]), "3"),
    "a cache with no lifetime": (HOURLY, asking(cached(), usage=WRITTEN), "4"),
    "a cache with two lifetimes": (
        HOURLY,
        asking(cached(ttl="1h"), cached(), usage=WRITTEN),
        "unaccounted_usage",
    ),
    "two messages are no long context": (LONG, iterations(PLAIN | {"type": "message"}), "6"),
    "Llama on Bedrock": (
        {},
        bare({"stop_reason": "stop", "prompt_token_count": MILLION, "generation_token_count": 0}),
        "3",
    ),
    "Cohere's cache": ({}, bare({"usage": {"billed_units": PLAIN, "cached_tokens": 9}}), "3"),
    "Cohere's embedding": ({}, bare({"meta": {"billed_units": {"input_tokens": MILLION}}}), "3"),
    "zeros in a last chunk": (
        {},
        bare([{"choices": [], "usage": u} for u in (PLAIN, {"input_tokens_details": {"x": 0}})]),
        "3",
    ),
    "OpenRouter's advisor": (
        SEARCHES,
        answered({"server_tool_use_details": {"tool_calls_executed": 2, "web_search_requests": 1}}),
        "unaccounted_usage",
    ),
    "Voyage": ({}, bare({"data": [], "usage": {"total_tokens": MILLION}}), "3"),
    "searches": (SEARCHES, answered({"server_tool_use": {"web_search_requests": 4}}), "3.04"),
    "searches with no fee": ({}, answered({"web_search_requests": 4}), "missing_rate"),
    "tools in the output": (
        SEARCHES,
        with_output("web_search_call", OPENS_A_PAGE, "file_search_call", "function_call"),
        "3.0125",
    ),
    "a container": (SEARCHES, with_output("code_interpreter_call"), "missing_rate"),
    "a search of a new kind": (
        SEARCHES,
        bare(GEMINI_COUNTS | {"candidates": [{"groundingMetadata": {"imageQueries": ["a"]}}]}),
        "unaccounted_usage",
    ),
    "a time that may be billed": ({}, answered({"audio_duration": 4}), "unaccounted_usage"),
    "a time that is not": ({}, answered({"queue_time": 4}), "3"),
    "a new tier that was asked for": ({}, asking(service_tier="rush"), "unknown_service_tier"),
    "a new tool": (SEARCHES, with_output("teleport_call"), "unaccounted_usage"),
    "a new tool with a fee": (
        {"per_thousand": {"teleport": 500}},
        with_output("teleport_call"),
        "3.5",
    ),
    "grounding in one's own data": (
        SEARCHES,
        bare(GEMINI_COUNTS | {"candidates": [{"groundingMetadata": {"retrievalQueries": ["a"]}}]}),
        "unaccounted_usage",
    ),
    "grounding by the query": (
        SEARCHES,
        grounded("gemini-3", toolUsePromptTokenCount=50, totalTokenCount=MILLION + 50),
        "3.03",
    ),
    "grounding by the prompt": (SEARCHES, grounded("gemini-2.5-pro"), "3.01"),
    "a count that nothing explains": ({}, answered({"glyph_tokens": 1}), "unaccounted_usage"),
    "a total that is too high": ({}, answered({"total_tokens": 2 * MILLION}), "unaccounted_usage"),
    "audio": (AUDIO, answered({"input_tokens_details": {"audio_tokens": 100_000}}), "5.7"),
    "audio with no rate": (
        {},
        answered({"input_tokens_details": {"audio_tokens": 1}}),
        "missing_rate",
    ),
    "images cost what text does": (
        {},
        answered({"input_tokens_details": {"image_tokens": 9}}),
        "3",
    ),
    "a drawn image": (
        PAINTS,
        answered({"output_tokens": 2000, "output_tokens_details": {"image_tokens": 1000}}),
        "3.115",
    ),
    "output that may be an image": (PAINTS, {"usage": {"output_tokens": 2000}}, "missing_rate"),
    "fast mode": ({"service_tiers": {"fast": 2}}, answered({"speed": "fast"}), "6"),
    "a region": ({"regions": {"us": "1.1"}}, answered({"inference_geo": "us"}), "3.3"),
    "a region's endpoint": ({"regions": {"*": "1.1"}}, {"endpoint": "eu.api.openai.com"}, "3.3"),
    "a region with no rate": (
        {},
        {"endpoint": "us-east5-aiplatform.googleapis.com"},
        "unknown_region",
    ),
    "no surcharge on fees": (
        SEARCHES | {"regions": {"us": "1.1"}},
        answered({"inference_geo": "us", "web_search_requests": 1}),
        "3.31",
    ),
    "the last half hour of the night": ({"time_of_day": [NIGHT]}, {"ts": "2026-03-02T10:29Z"}, "1"),
    "the day": ({"time_of_day": [NIGHT]}, {"ts": "2026-03-02T10:30Z"}, "3"),
    "another weekday": ({"time_of_day": [NIGHT | {"weekdays": [6, 7]}]}, {}, "3"),
    "passes are no long context": (LONG, iterations(PLAIN | {"type": "compaction"}), "6"),
    "an advisor": ({}, iterations(PLAIN | {"type": "advisor_message", "model": "advisor"}), "10"),
    "an unknown advisor": (
        {},
        iterations(PLAIN | {"type": "advisor_message", "model": "nobody"}),
        "unknown_model",
    ),
    "an embedding": (
        {},
        {"api": "openai.embeddings"} | answered({"output_tokens": None}, object="list"),
        "3",
    ),
    "a vendor's object in the record": (
        {},
        {"usage": {"cache_read_input_tokens": MILLION}},
        "3.3",
    ),
}


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("billing")
    lake = LakeUnderTest(str(folder / "lake"), folder)
    painter = model("painter", per_million=PAINTS["per_million"] | {"input_image": "10"})
    publish(
        lake, flat(7, "advisor"), painter, *(model(name, **case[0]) for name, case in CASES.items())
    )
    calls = []
    for name, (_, fields, _) in CASES.items():
        call = used(name, name, **fields)
        calls.append({k: v for k, v in call.items() if k != "usage" or "response" not in fields})
    lake.load(*calls)
    run_cost(lake)
    return lake, prices_of(lake)


@pytest.mark.parametrize("name", CASES)
def test_a_call_costs_all_that_is_billed_or_has_no_cost(priced, name):
    expected = CASES[name][2]
    assert priced[1][name] == (Decimal(expected) if expected[0].isdigit() else expected)


@pytest.mark.slow
def test_erased_calls_keep_what_their_price_rests_on(priced):
    lake = priced[0].copy("erased")
    before = report(lake)[1]
    lake.erase("user-one")
    result = lake.cli("cost", "--reprice")
    assert (lake.calls(), report(lake)[1]) == ([], before)
    assert "Restated 0 calls" in result.stdout


def test_a_report_by_month_and_tier(local_lake):
    publish(local_lake, flat(2, service_tiers={"flex": "0.5"}))
    tiers = {"a": None, "b": "default", "c": "Flex"}
    local_lake.load(*(used(name, usage={"service_tier": tier}) for name, tier in tiers.items()))
    local_lake.load(used("d", ts="2026-02-28T23:00:00Z", trace_id="t2"))
    run_cost(local_lake)
    rows, _ = report(local_lake, "month,service_tier")
    assert [(row["month"], row["service_tier"], row["cost"]) for row in rows] == [
        ("2026-02", "standard", 2),
        ("2026-03", "standard", 4),
        ("2026-03", "flex", 1),
    ]
    assert [row["cost"] for row in report(local_lake, "month")[0]] == [2, 5]


def test_the_endpoint_says_whose_prices_apply(local_lake):
    publish(local_lake, flat(1, "small", provider="openai"), flat(2, "small", provider="azure"))
    at_azure = chat(tokens=MILLION, server__address="shop.openai.azure.com")
    local_lake.load(
        used("n", "small", None, endpoint="shop.openai.azure.com"), otlp(span(1, at_azure))
    )
    run_cost(local_lake)
    assert sorted(prices_of(local_lake).values()) == [2, Decimal("2.2")]


def test_bedrocks_region_counts_only_where_it_changes_the_price(local_lake):
    calls = {
        "a": ("qwen.large", "eu-west-2"),
        "b": ("qwen.large", "us-east-1"),
        "c": ("eu.qwen.large", "eu-west-2"),
        "d": ("anthropic.large", "eu-west-2"),
    }
    local_lake.load(
        *(bedrock(n, modelId=name, region=region) for n, (name, region) in calls.items()),
        used("e", "qwen.large", "aws", endpoint="bedrock-runtime.eu-west-2.amazonaws.com"),
    )
    found = {row["call_id"]: row["region"] for row in local_lake.calls() if row["region"]}
    assert found == {"a": "eu-west-2", "e": "eu-west-2"}


def test_a_span_pays_for_the_searches_that_its_answer_shows(local_lake):
    publish(local_lake, model("small", provider="openai", **SEARCHES))
    search = {"type": "tool_call", "name": "web_search"}
    parts = [
        search | {"type": "server_tool_call"},
        search | {"id": "srvtoolu_1"},
        search | {"id": "call_of_the_application"},
        OPENS_A_PAGE,
    ]
    said = json.dumps([{"role": "assistant", "parts": parts}])
    local_lake.load(otlp(span(1, chat(tokens=MILLION, gen_ai__output__messages=said))))
    run_cost(local_lake)
    assert list(prices_of(local_lake).values()) == [Decimal("4.52")]


def test_records_of_one_call_with_no_text_to_compare_are_joined(local_lake):
    stored = chat(..., "resp_" + "a" * 24, tokens=500) | {"llm.request.type": "chat"}
    local_lake.load(
        otlp(span(1, chat(..., ...) | {"tenant.id": "acme"})),
        litellm(end_user=None),
        otlp(span(2, stored, at=(60, 61), traceId="1" * 32)),
        otlp(span(3, stored, at=(90, 91), traceId="2" * 32)),  # a fetch of that response
    )
    assert sorted(call["input_tokens"] for call in local_lake.calls()) == [120, 500]


@pytest.mark.slow
def test_doubtful_costs_are_reported_with_their_amounts(local_lake):
    def measured():
        return {f.rule: f.groups[0].measured for f in check(local_lake).failures}

    publish(local_lake, flat(1000, "small", provider="openai"), flat(3))
    another_user = chat(response_id=...) | {"tenant.id": "acme", "user.id": "a-hashed-id"}
    local_lake.load(
        otlp(span(1, another_user), span(2, another_user, at=(60, 61))),
        litellm(),
        used("disputed", usage={"cost": "3.5"}),
        used("rounded", usage={"cost": "3.001"}),
    )
    assert measured()["unpriced_counted_once"] == 1

    assert "3.00 USD by prices/, 3.50 USD reported" in local_lake.cli("cost").stdout

    found = measured()
    assert (found["counted_once"], found["reported_cost_agrees"]) == (0.14, 0.5)
    assert "unpriced_counted_once" not in found


@pytest.mark.slow
def test_a_providers_own_cost_replaces_a_list_price_with_a_warning(local_lake):
    give_list_prices(local_lake)
    bill = answered({"cost": 7, "is_byok": False})
    local_lake.load(used("routed", "openai/gpt-4o", "openrouter", **bill))
    assert "2.50 USD by prices/, 7.00 USD reported" in local_lake.cli("cost").stdout
    assert [(row["cost"], row["snapshot"]) for row in local_lake.rows("costs")] == [(7, None)]


@pytest.mark.slow
def test_list_prices_have_what_their_source_says_only_in_words(local_lake):
    give_list_prices(local_lake)
    book, saturday = read_book(local_lake.store), datetime(2026, 12, 19, 2, tzinfo=UTC)

    def price(provider, name, at=saturday):
        return book.find(name, provider, at).price

    before_rerouting = price("google", "gemini-2.5-pro", saturday.replace(month=11)).per_million
    assert price("vertex_ai", "gemini-2.5-pro").per_million == before_rerouting
    assert price("google", "gemini-2.5-pro").per_million != before_rerouting
    assert price("vertex_ai", "gemini-2.0-flash").per_million.input == Decimal("0.15")
    assert price("vertex_ai", "gemini-1.5-pro").per_million.input is None
    assert price("azure", "deepseek-v4-pro").per_million.input is None
    assert price("azure", "gpt-5.6").per_million.input is None
    assert price("azure", "gpt-5.6", saturday.replace(month=11)).per_million.input == 4
    for many_hosts in ("openai/gpt-oss-120b", "meta-llama/llama-3.3-70b-instruct"):
        assert price("openrouter", many_hosts).per_million.input is None
    assert book.find("eu.amazon.nova-pro-v1:0", "bedrock", saturday) == "unknown_model"
    flex = price("vertex_ai", "gemini-3-flash-preview").tariff("flex", saturday).per_million
    assert (flex.input, flex.cache_read) == (Decimal("0.25"), None)
    assert price("openai", "gpt-6-sol").per_million.cache_write_12h == 5
    fees = price("openai", "gpt-4.1").per_thousand
    assert (fees["web_search"], fees["web_search_preview"]) == (10, 25)

    def at_deepseek(name, day):
        at = datetime.fromisoformat(f"{day}T02:00Z")
        tariff = price("deepseek", name, at).tariff(None, at)
        return tariff if isinstance(tariff, str) else str(tariff.per_million.input)

    pro = {
        "2026-08-14": "0.435",  # before there were peak hours
        "2026-08-22": "1.32",  # the one Saturday that had them
        "2026-08-29": "0.66",
        "2026-09-30": "1.32",
        "2026-10-01": "0.66",
        "2027-02-08": "0.66",
        "2028-03-01": "unknown_holidays",
    }
    assert {day: at_deepseek("deepseek-v4-pro", day) for day in pro} == pro
    assert [at_deepseek("deepseek-v4-flash", f"2026-09-{d}") for d in ("09", "11")] == [
        "0.44",
        "0.3",
    ]
    surcharges = [
        price(provider, name).surcharge(region)
        for provider, name, region in (
            ("anthropic", "claude-sonnet-4-6", "us"),
            ("openai", "gpt-5.4", "eu"),
            ("openai", "gpt-5-mini", "eu"),
            ("vertex_ai", "claude-sonnet-4-5", "us-east5"),
            ("vertex_ai", "gemini-2.5-pro", "us-central1"),
            ("openai", "gpt-5.4", "jp"),
        )
    ]
    assert surcharges == [Decimal("1.1"), Decimal("1.1"), 1, Decimal("1.1"), 1, None]


@pytest.mark.slow
def test_a_model_asked_for_online_has_searched(local_lake):
    publish(local_lake, model(**SEARCHES))
    names = {"provider": "example", "requested": "large:online", "returned": "large"}
    local_lake.load(used(model=names))
    run_cost(local_lake)
    assert prices_of(local_lake) == {"c1": Decimal("3.01")}


@pytest.mark.slow
def test_each_copy_in_a_crowd_is_reported(local_lake):
    publish(local_lake, flat(1000, "small", provider="openai"))
    asked = chat() | {"tenant.id": "acme", "user.id": "a-hashed-id"}
    spans = [span(n, asked | {"gen_ai.response.id": f"resp_{n:a>20}"}) for n in range(1, 6)]
    relayed = [litellm(f"g{n}", f"resp_{n:b>20}", at=0.1) for n in range(4)]
    local_lake.load(otlp(*spans), *relayed, litellm("later", at=60))
    (finding,) = (f for f in check(local_lake).failures if f.rule == "unpriced_counted_once")
    assert finding.groups[0].measured == 4


@pytest.mark.slow
def test_an_unknown_library_with_no_cache_count_may_have_dropped_it(local_lake):
    publish(local_lake, flat(1000, "small", provider="openai"))
    none_cached = {"gen_ai.usage.cache_read.input_tokens": 0}
    spans = [
        span(n, chat(f"{n}?", f"r{n}", tokens) | more, at=(n, n + 0.5), scope="in.house")
        for n, (tokens, more) in enumerate([(1000, {}), (2000, {}), (2000, none_cached)], 1)
    ]
    local_lake.load(otlp(*spans))
    run_cost(local_lake)
    rows = local_lake.sql("SELECT unpriced_reason FROM costs ORDER BY call_id")
    assert [row["unpriced_reason"] for row in rows] == [None, "no_cache_count", None]
