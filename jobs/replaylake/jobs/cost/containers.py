"""Anthropic's container time, which costs nothing until a month's free hours are used up.

`cost_days` keeps each day's sum, so that no other day is opened to add up a month.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import date
from decimal import Decimal

import pyarrow.compute as pc
from msgspec import structs

from replaylake.jobs.cost.pricing import Purchase, Quote, Quoter
from replaylake.lake.tables.scan import read_groups
from replaylake.model.costs.charges import CALLS, RESIDUE
from replaylake.model.costs.database import Files
from replaylake.model.costs.priced_days import PricedDay
from replaylake.model.prices.book import Listing
from replaylake.model.records.billing import CODE_EXECUTION
from replaylake.runtime.storage import Store

FREE_PERIODS = 1550 * 12  # of five minutes


def count_periods(store: Store, files: Files) -> int:
    total = 0
    for file in (*files[CALLS], *files[RESIDUE]):
        for rows in read_groups(store, file, ["billed_units"]):
            units = pc.list_flatten(rows["billed_units"])
            found = units.filter(pc.equal(pc.struct_field(units, "name"), CODE_EXECUTION))
            total += pc.sum(pc.struct_field(found, "count")).as_py() or 0
    return total


def days_with_free_time(days: Iterable[PricedDay]) -> set[date]:
    periods = {entry.day: entry.container_periods or 0 for entry in days}
    by_month: Counter[date] = Counter()
    for day, count in periods.items():
        by_month[day.replace(day=1)] += count
    return {day for day in periods if by_month[day.replace(day=1)] <= FREE_PERIODS}


def for_free(quote: Quoter) -> Quoter:
    """A snapshot's own fee still applies."""

    def free_quote(call: Purchase) -> Quote:
        listing, tariff = quote(call)
        if listing:
            fees = {CODE_EXECUTION: Decimal(0)} | listing.price.per_thousand
            price = structs.replace(listing.price, per_thousand=fees)
            listing = Listing(listing.snapshot, price)
        return listing, tariff

    return free_quote
