"""LiteLLM's `model_prices_and_context_window.json`, which gives dollars for one token."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from replaylake.errors import UsageError
from replaylake.model.prices import vendor_terms
from replaylake.model.prices.book import PriceBook
from replaylake.model.prices.providers import canonical_provider
from replaylake.model.prices.snapshot import (
    ANY_REGION,
    EXACT,
    LongContext,
    ModelPrice,
    Rates,
    Tariff,
    TimeOfDay,
    clean_rate,
    parse_start,
)
from replaylake.model.prices.timeline import THE_START, Timeline
from replaylake.model.records.billing import MAPS_SEARCH, WEB_SEARCH

SOURCE = "litellm"
_RATES = {
    "input_cost_per_token": "input",
    "cache_read_input_token_cost": "cache_read",
    "cache_creation_input_token_cost": "cache_write",
    "cache_creation_input_token_cost_above_1hr": "cache_write_1h",
    "cache_creation_input_token_cost_above_12hr": "cache_write_12h",
    "output_cost_per_token": "output",
    **{
        field.format(kind): f"{name}_{kind}"
        for field, name in (
            ("input_cost_per_{}_token", "input"),
            ("cache_read_input_{}_token_cost", "cache_read"),
            ("output_cost_per_{}_token", "output"),
        )
        for kind in ("audio", "image", "video")
    },
}
_TIERS = {"batches": "batch", **{n: n for n in ("flex", "priority", "ultrafast", "balanced")}}
_FIELD = re.compile(rf"({'|'.join(_RATES)})(?:_above_(\d+)k_tokens)?(?:_({'|'.join(_TIERS)}))?")
_MODES = (None, "chat", "completion", "responses", "embedding")
# Any other cost may be for each call, or for something that no record counts. These are our rates,
# for any tier, or fees for what a call's usage names, or the same price in another unit.
_KNOWN_COST = re.compile(
    rf"(explicit_)?({'|'.join(_RATES)}|output_cost_per_reasoning_token).*"
    r"|(search_context|google_maps|code_interpreter|file_search|vector_store|computer_use)_.*"
    r"|(in|out)put_(dbu_cost_.*|cost_per_(image|character|(video|audio)_per_second).*)"
)
_SURCHARGES = {
    "regional_processing_uplift_multiplier_eu": "eu",
    "regional_processing_uplift_multiplier_us": "us",
    "regional_endpoint_uplift_multiplier": ANY_REGION,
}
Entry = dict[str, Any]


def timelines(
    data: bytes, file: str, book: PriceBook, today: datetime, start: datetime | None
) -> list[Timeline]:
    """The file has no history, so by default it speaks of the past only where nothing else does."""
    try:
        document = json.loads(data, parse_float=Decimal)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{file} is not JSON: {error}.", safe="The price file is not JSON."
        ) from None
    except InvalidOperation:
        raise UsageError(
            f"{file} has a number with too large an exponent.",
            safe="The price file has a number with too large an exponent.",
        ) from None
    found = []
    for key, provider, names in _models(document if isinstance(document, dict) else {}):
        others = (other.price for other in book.listings(names[0]))
        is_known = any(p.provider == provider and p.per_million != Rates() for p in others)
        first = start or (today if is_known else THE_START)
        try:
            timeline = {}
            for moment, entry in _schedule(document[key], first):
                is_routed = vendor_terms.depends_on_the_host(provider, names[0])
                standard, tiers = _tariffs({} if is_routed else entry)
                hours = tuple(_off_peak(entry)) if standard.per_million != Rates() else ()
                timeline[moment] = ModelPrice(
                    provider=provider,
                    model=names[0],
                    aliases=tuple(names[1:]),
                    default_provider="/" not in key,
                    per_million=standard.per_million,
                    long_context=standard.long_context,
                    service_tiers={**tiers, **_fast_mode(entry, standard)},
                    time_of_day=hours,
                    holidays=vendor_terms.holidays(provider, hours),
                    regions=_regions(entry, provider),
                    per_thousand=vendor_terms.with_search_fees(provider, names[0], _fees(entry)),
                )
                # A snapshot that cannot be read back would stop every later `cost`.
                msgspec.json.decode(msgspec.json.encode(timeline[moment]), type=ModelPrice)
        except ValueError as error:
            raise UsageError(
                f"{file}: {key}: {error}.", safe="An entry of the price file is not valid."
            ) from None
        found.append(timeline)
    if not found:
        raise UsageError(
            f"{file} is not a LiteLLM price file: no entry has a `litellm_provider` and an "
            "`input_cost_per_token`.",
            safe="That is not a LiteLLM price file.",
        )
    return found


def _models(document: Entry) -> Iterator[tuple[str, str | None, list[str]]]:
    """A key may start with its provider, which the model's id in a call does not."""
    taken: set[tuple[str | None, str]] = set()
    for key in sorted(document, key=lambda key: (key.count("/"), key)):
        entry = document[key]
        if (
            not isinstance(entry, dict)
            or not isinstance(seller := entry.get("litellm_provider"), str)
            or entry.get("mode") not in _MODES
            or not ("input_cost_per_token" in entry or "tiered_pricing" in entry)
            or key == "sample_spec"
        ):
            continue
        provider = canonical_provider(re.sub(r"-.*models$", "", seller))
        prefix, _, bare = key.partition("/")
        names = [bare, key] if bare and canonical_provider(prefix) == provider else [key]
        if provider and (names := [name for name in names if (provider, name) not in taken]):
            taken |= {(provider, name) for name in names}
            yield key, provider, names


def _schedule(entry: Entry, first: datetime) -> Iterator[tuple[datetime, Entry]]:
    yield first, entry
    # A rate that an announced change does not restate is unknown from then on.
    blank = entry | {field: None for field in entry if _FIELD.fullmatch(field)}
    changes = _objects(entry, "scheduled_pricing")
    dated = {parse_start(str(c.get("effective_at")), "effective_at"): c for c in changes}
    for moment in sorted(dated):
        yield max(moment, first), blank | dated[moment]


def _tariffs(entry: Entry) -> tuple[Tariff, dict[str, Tariff]]:
    rates: dict[str | None, dict[int, dict[str, Decimal]]] = {None: {0: {}}}
    parts = [(0, entry)] + [(_lower_end(part), part) for part in _objects(entry, "tiered_pricing")]
    for lower_end, part in parts:
        for field, value in part.items():
            if name := _FIELD.fullmatch(field):
                above = int(name[2]) * 1000 if name[2] else lower_end
                band = rates.setdefault(_TIERS.get(name[3]), {0: {}}).setdefault(above, {})
                if value is not None:
                    band[_RATES[name[1]]] = _number(field, value, 6)
    if (
        not any(rates[None][0].values())  # the file writes an unknown price as zero too
        or any(entry[f] and "cost" in f and not _KNOWN_COST.fullmatch(f) for f in entry)
        or any(_reasoning_costs_extra(part) for _, part in parts)
    ):
        return Tariff(per_million=Rates()), {}

    def tariff(bands: dict[int, dict[str, Decimal]]) -> Tariff:
        steps = (
            LongContext(above_input_tokens=above, per_million=Rates(**bands.get(above, {})))
            for above in {*bands, *rates[None]} - {0}
        )
        return Tariff(per_million=Rates(**bands[0]), long_context=tuple(steps))

    return tariff(rates[None]), {tier: tariff(bands) for tier, bands in rates.items() if tier}


def _off_peak(entry: Entry) -> Iterator[TimeOfDay]:
    if not (cheaper := _object(entry, "off_peak_pricing")):
        return
    tariff, _ = _tariffs(entry | cheaper)
    for window in _objects(cheaper, "windows") or [cheaper]:
        hours = window.get("hours_utc")
        for each in hours if isinstance(hours, list) else [hours]:
            start, _, end = str(each).partition("-")
            yield TimeOfDay(
                start=start,
                end=end,
                weekdays=tuple(days) if isinstance(days := window.get("weekdays"), list) else (),
                per_million=tariff.per_million,
                long_context=tariff.long_context,
            )


def _fast_mode(entry: Entry, standard: Tariff) -> dict[str, Tariff]:
    factor = _object(entry, "provider_specific_entry").get("fast")
    return {"fast": standard.times(_number("fast", factor), rounded=True)} if factor else {}


def _regions(entry: Entry, provider: str | None) -> dict[str, Decimal]:
    """The file lists a surcharge wherever there is one."""
    factors = {name: entry[field] for field, name in _SURCHARGES.items() if entry.get(field)}
    if in_the_us := _object(entry, "provider_specific_entry").get("us"):
        factors["us"] = in_the_us
    if not factors and provider in ("openai", "vertex_ai"):
        factors[ANY_REGION] = 1
    return {name: _number(name, factor) for name, factor in factors.items()}


def _fees(entry: Entry) -> dict[str, Decimal]:
    """A search whose fee depends on its size has no known one."""
    fees = {MAPS_SEARCH: entry.get("google_maps_grounding_cost_per_query")}
    searches = list(_object(entry, "search_context_cost_per_query").values())
    if searches and searches.count(searches[0]) == len(searches):
        fees[WEB_SEARCH] = searches[0]
    return {name: _number(name, fee, 3) for name, fee in fees.items() if fee}


def _object(entry: Entry, field: str) -> Entry:
    given = entry.get(field) or {}
    if not isinstance(given, dict):
        raise ValueError(f"`{field}` must be an object")
    return given


def _reasoning_costs_extra(part: Entry) -> bool:
    rate = part.get("output_cost_per_reasoning_token")
    return bool(rate) and rate != part.get("output_cost_per_token")


def _objects(entry: Entry, field: str) -> list[Entry]:
    items = entry.get(field) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError(f"`{field}` must be a list of objects")
    return items


def _lower_end(part: Entry) -> int:
    match part.get("range"):
        case [int() | Decimal() as tokens, _] if 0 <= tokens <= 2**48:
            return int(tokens)
    raise ValueError("each `range` in `tiered_pricing` must be two numbers")


def _number(field: str, value: object, exponent: int = 0) -> Decimal:
    try:
        rate = clean_rate(Decimal(str(value)).scaleb(exponent, EXACT))
        if rate >= 0:
            return rate
    except ArithmeticError:
        pass
    raise ValueError(f"`{field}` must be a number, zero or more")
