"""The prices bundled with the genai-prices package. Nothing is fetched."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import groupby
from typing import Any

from genai_prices import types
from genai_prices.data import providers

from replaylake.model.prices import genai_gaps, vendor_terms
from replaylake.model.prices.genai_names import Names
from replaylake.model.prices.snapshot import (
    STANDARD_TIERS,
    LongContext,
    ModelPrice,
    Rates,
    Tariff,
    TimeOfDay,
    clean_rate,
)
from replaylake.model.prices.timeline import THE_START, Timeline
from replaylake.model.records.billing import FILE_SEARCH, WEB_SEARCH

SOURCE = "genai-prices"
# Its names for our rates. It has none for 12-hour writes.
_RATES = {name: f"{name}_mtok" for name in Rates.__struct_fields__ if name != "cache_write_12h"} | {
    f"cache_read_{kind}": f"cache_{kind}_read_mtok" for kind in ("audio", "image", "video")
}
_FEES = {WEB_SEARCH: "web_searches_kcount", FILE_SEARCH: "storage_searches_kcount"}
# Any other price may be for each call, or for something that no record counts.
_KNOWN_PRICES = {
    *_RATES.values(),
    *_FEES.values(),
    "output_reasoning_mtok",
    # A call that is billed by these has no tokens, or a count that nothing explains.
    *("audio_hours", "input_audio_hours", "input_mchars", "input_text_messages_kcount"),
    *("input_document_kpages", "input_annotated_document_kpages"),
}
_ALSO_SOLD_AS = {"google": ["vertex_ai"]}
_STANDARD_TIER_OF = {"groq": "on_demand"}
_HALF_HOURS = [timedelta(minutes=minutes) for minutes in range(0, 24 * 60, 30)]


def timelines(seen_models: Iterable[str] = ()) -> Iterator[Timeline]:
    names = Names(providers, seen_models)
    by_id = {provider.id: provider for provider in providers}
    for provider in providers:
        for maker in (provider.id, *(provider.fallback_model_providers or ())):
            for model in by_id[maker].models:
                if ids := names.of(provider, model):
                    for seller in (provider.id, *_ALSO_SOLD_AS.get(provider.id, ())):
                        yield _timeline(seller, model, ids, is_resold=maker != provider.id)


def _timeline(seller: str, model: types.ModelInfo, ids: list[str], *, is_resold: bool) -> Timeline:
    is_default = seller == _assumed_provider(ids[0])
    names: dict[str, Any] = {"provider": seller, "model": ids[0], "aliases": tuple(ids[1:])}
    names["regions"] = genai_gaps.regions(seller, ids[0])
    if (rates := genai_gaps.other_rates(seller, model, is_resold=is_resold)) is not None:
        return {THE_START: ModelPrice(**names, per_million=rates)}
    if all(vendor_terms.depends_on_the_host(seller, name) for name in ids):
        return {THE_START: ModelPrice(**names, per_million=Rates())}
    variants = [] if is_resold else model.price_variants or []
    starts = {THE_START} | _starts(_conditional(model)) | _starts(variants)
    if genai_gaps.keeps_first_prices(seller, model):
        starts = {start for start in starts if start < min(_starts(_conditional(model)))}
    if genai_gaps.spares_weekends(model):
        starts |= {genai_gaps.PEAKS_BEGAN, genai_gaps.WEEKENDS_SPARED}
    timeline = {}
    for start in sorted(starts):
        tiers: dict[str, Decimal | Tariff] = {}
        if seller in _STANDARD_TIER_OF:
            tiers[_STANDARD_TIER_OF[seller]] = Decimal(1)
        for variant in variants:
            tier = next(
                filter(None, map(variant.when.get, ("service_tier", "processing", "speed"))), None
            )
            has_begun = variant.constraint is None or variant.constraint.active(start)
            if tier and tier not in STANDARD_TIERS and len(variant.when) == 1 and has_begun:
                tiers[tier] = _tariff(seller, model, model.get_prices(start, variant.when))
        price = model.get_prices(start)
        standard = _tariff(seller, model, price)
        hours = tuple(_times_of_day(seller, model, start))
        fees = {
            name: clean_rate(fee)
            for name, theirs in _FEES.items()
            if isinstance(fee := getattr(price, theirs), Decimal)
        }
        if is_resold and seller == "azure":  # whose searches are Bing's, at a price of their own
            fees.pop(WEB_SEARCH, None)
        timeline[genai_gaps.real_start(seller, start)] = ModelPrice(
            **names,
            default_provider=is_default,
            per_million=standard.per_million,
            long_context=standard.long_context,
            service_tiers={**tiers, **genai_gaps.traffic_types(seller, model.id, standard)},
            time_of_day=hours,
            holidays=vendor_terms.holidays(seller, hours),
            per_thousand=vendor_terms.with_search_fees(seller, model.id, fees),
        )
    if disputed := genai_gaps.DISPUTED_SINCE.get((seller, model.id)):
        timeline = {start: price for start, price in timeline.items() if start < disputed}
        timeline[disputed] = ModelPrice(**names, per_million=Rates())
    return timeline


def _conditional(model: types.ModelInfo) -> list[types.ConditionalPrice]:
    return model.prices if isinstance(model.prices, list) else []


def _starts(prices: Iterable[types.ConditionalPrice | types.PriceVariant]) -> set[datetime]:
    return {
        datetime.combine(price.constraint.start_date, time(), UTC)
        for price in prices
        if isinstance(price.constraint, types.StartDateConstraint)
    }


def _times_of_day(seller: str, model: types.ModelInfo, day: datetime) -> Iterator[TimeOfDay]:
    """The hours whose rates are not those of midnight."""
    if not any(isinstance(c.constraint, types.TimeOfDateConstraint) for c in _conditional(model)):
        return
    spares_weekends = genai_gaps.spares_weekends(model)
    if spares_weekends and day < genai_gaps.PEAKS_BEGAN:
        return
    is_weekly = spares_weekends and day >= genai_gaps.WEEKENDS_SPARED
    for price, run in groupby((day + offset for offset in _HALF_HOURS), key=model.get_prices):
        if price != model.get_prices(day):
            moments, tariff = list(run), _tariff(seller, model, price)
            if spares_weekends and any(day < later for later in _starts(_conditional(model))):
                # The source has only the peak rates of today.
                tariff = _tariff(seller, model, model.get_prices(day)).times(Decimal(2))
            yield TimeOfDay(
                start=f"{moments[0]:%H:%M}",
                end=f"{moments[-1] + _HALF_HOURS[1]:%H:%M}",
                weekdays=genai_gaps.WORKING_DAYS if is_weekly else (),
                per_million=tariff.per_million,
                long_context=tariff.long_context,
            )


def _assumed_provider(name: str) -> str | None:
    return next((p.id for p in providers if p.model_match and p.model_match.is_match(name)), None)


def _tariff(seller: str, model: types.ModelInfo, price: types.ModelPrice) -> Tariff:
    """A price that a snapshot cannot express gets no rates, so that its calls stay unpriced."""
    listed = {name: rate for name, rate in vars(price).items() if rate is not None}
    reasoning = listed.get("output_reasoning_mtok", price.output_mtok)
    if any(map(listed.get, listed.keys() - _KNOWN_PRICES)) or reasoning != price.output_mtok:
        return Tariff(per_million=Rates())
    given = {name: listed[theirs] for name, theirs in _RATES.items() if theirs in listed}
    given = genai_gaps.with_audio_rates(seller, given)
    tiered = [rate for rate in given.values() if isinstance(rate, types.TieredPrices)]
    steps = (
        LongContext(above_input_tokens=above, per_million=_rates(given, above + 1))
        for above in {tier.start for rate in tiered for tier in rate.tiers}
    )
    tariff = Tariff(per_million=_rates(given, 0), long_context=tuple(steps))
    return tariff.changed(partial(genai_gaps.with_implied_rates, seller, model.id))


def _rates(given: dict[str, Decimal | types.TieredPrices], input_tokens: int) -> Rates:
    per_million = {
        name: clean_rate(types.calc_unit_price(rate, 1, input_tokens, 1))
        for name, rate in given.items()
    }
    return Rates(**per_million)
