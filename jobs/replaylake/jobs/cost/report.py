"""`cost report`: charges summed by any of their dimensions. It only reads."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import pyarrow as pa

from replaylake.errors import ReplaylakeError, UsageError
from replaylake.jobs.cost.containers import for_free
from replaylake.jobs.cost.estimate import Estimate, Target
from replaylake.jobs.cost.pricing import priced
from replaylake.lake.lake import Lake
from replaylake.lake.plan import take_snapshot
from replaylake.model.costs import charges, totals
from replaylake.model.costs.charges import CALLS, COSTS, RESIDUE, TOTALS
from replaylake.model.costs.database import Database, for_each_day, open_files
from replaylake.model.costs.priced_days import PRICED_DAYS, read_priced_days
from replaylake.model.costs.tags import without_people
from replaylake.model.costs.totals import Period, Summary
from replaylake.model.prices.reasons import Reason

DIMENSIONS = {
    "tenant": "tenant_id",
    "template": "template_id",
    "provider": "provider",
    "model": "model",
    "environment": "env",
    "tag": "tag",
    "service_tier": "service_tier",
    "day": "day",
    "month": "month",
}
_SPELLINGS = {column: name for name, column in DIMENSIONS.items()} | {
    "tags": "tag",
    "tier": "service_tier",
}
_NOT_IN_TOTALS = {"tag", "service_tier"}
# Providers have several words for their ordinary tier, and often give none.
_TIER = "coalesce(lower(service_tier), 'default')"
_DERIVED = f"""SELECT * REPLACE (
    if({_TIER} IN ('default', 'auto', 'on_demand'), 'standard', {_TIER}) AS service_tier),
    strftime(day, '%Y-%m') AS month"""
_SUMS = f"{totals.SUMS}, sum(estimate) AS estimate, sum(estimated_calls) AS estimated_calls"
_NO_ESTIMATE = "NULL::DECIMAL(38, 18) AS estimate, 0 AS estimated_calls"


@dataclass(frozen=True)
class Spend:
    by: list[str]
    period: Period
    rows: pa.Table
    total: Summary  # counts each call once, however many tags it has
    estimate: Estimate | None


def spend(
    lake: Lake,
    by: Sequence[str] = (),
    period: Period | None = None,
    *,
    tenant: str | None = None,
    as_model: Target | None = None,
) -> Spend:
    by, period = _dimensions(by), period or Period()
    keys = [DIMENSIONS[name] for name in by if name != "tag"] + ["currency", "unpriced_reason"]
    keys += ["tags"] if "tag" in by else []
    store, key = lake.store, None
    if "tag" in by:
        with suppress(ReplaylakeError):  # analysts report without the key
            key = lake.key
    tables = take_snapshot(store, [CALLS, COSTS, RESIDUE, TOTALS, PRICED_DAYS])

    def sums(database: Database, source: str) -> pa.Table:
        chosen = f"FROM ({_DERIVED} FROM ({source})) WHERE tenant_id = coalesce($tenant, tenant_id)"
        query = f"SELECT {', '.join(keys)}, {_SUMS} {chosen} GROUP BY ALL"
        return database.sql(query, params={"tenant": tenant}).to_arrow_table()

    def sums_of_day(database: Database, day: date) -> pa.Table:
        calls = without_people(database, CALLS, key) if "tag" in by else CALLS
        return sums(database, _charges(database, day, charges.all_charges(calls), as_model))

    # Stored totals serve the days that have not changed, but they have no tags, tiers or sizes.
    summed, detailed = [], {}
    for day, entry in read_priced_days(store, tables).items():
        if day in period:
            files = charges.on_day(tables, day)
            if entry.is_current(files) and _NOT_IN_TOTALS.isdisjoint(by) and not as_model:
                summed += files[TOTALS]
            else:
                detailed[day] = files
    with open_files(store, {TOTALS: summed}) as database:
        missing = "[]::VARCHAR[] AS tags, NULL::VARCHAR AS service_tier"
        stored = f"SELECT *, {missing}, {_NO_ESTIMATE} FROM {TOTALS}"
        database.from_arrow(sums(database, stored)).to_table("sums")
        for found in for_each_day(store, sums_of_day, detailed):
            database.from_arrow(found).insert_into("sums")
        total = totals.summarise(totals.summary_rows(database, "sums"))
        estimate = None
        if as_model:
            both = "SELECT sum(estimate), coalesce(sum(estimated_calls), 0)::BIGINT FROM sums"
            estimate = as_model.estimate(*database.execute(both).fetchall()[0])
        rows = database.sql(_grouped(by, bool(as_model))).to_arrow_table()
    if estimate:
        currency = pa.repeat(estimate.currency, rows.num_rows)
        rows = rows.append_column("estimate_currency", currency)
    return Spend(by, period, rows, total, estimate)


def _dimensions(given: Sequence[str]) -> list[str]:
    words = [word.strip().lower() for text in given for word in text.split(",") if word.strip()]
    names = [_SPELLINGS.get(word, word) for word in words]
    for name in names:
        if name not in DIMENSIONS:
            raise UsageError(
                f"Cannot group by {name}. Choose from: {', '.join(DIMENSIONS)}.",
                safe="A column of --by is not one that costs can be grouped by.",
            )
    return list(dict.fromkeys(names))


def _charges(database: Database, day: date, source: str, target: Target | None) -> str:
    if target is None:
        return f"SELECT *, 1 AS calls, {_NO_ESTIMATE} FROM ({source})"
    database.execute(
        f"""CREATE TEMP TABLE actual AS SELECT *, cost AS old_cost, cache_saving AS old_saving,
        currency AS old_currency, unpriced_reason AS old_reason FROM ({source})"""
    )
    repriced = priced(database, day, "actual", charges.IS_PRICEABLE, for_free(target.quote))
    return f"""
        SELECT * REPLACE (old_cost AS cost, old_saving AS cache_saving, old_currency AS currency,
                old_reason AS unpriced_reason),
            1 AS calls, repriced.cost AS estimate,
            (repriced.cost IS NOT NULL)::INTEGER AS estimated_calls
        FROM ({repriced}) AS repriced"""


def _grouped(by: list[str], with_estimate: bool) -> str:
    """One row for each group and currency. Calls with no cost join the group's only currency."""
    tag = ", unnest(if(len(tags) > 0, list_distinct(tags), [NULL])) AS tag" if "tag" in by else ""
    group = f"PARTITION BY {', '.join(DIMENSIONS[name] for name in by)}" if by else ""
    names = "".join(f"{DIMENSIONS[name]} AS {name}, " for name in by)
    once = f"FILTER (unpriced_reason IS DISTINCT FROM '{Reason.BATCH_FILES_LOADED}')"
    tokens = ", ".join(f"(sum({name}) {once})::BIGINT AS {name}" for name in totals.TOKENS)
    estimate = ", sum(estimate) AS estimate, sum(estimated_calls)::BIGINT AS estimated_calls"
    order = [*(name for name in ("month", "day") if name in by), "currency", "cost DESC", *by]
    return f"""
        SELECT * FROM (
            SELECT {names} sum(calls)::BIGINT AS calls, sum(cost) AS cost, unit AS currency,
                any_value(share) AS unpriced_share, sum(unpriced)::BIGINT AS unpriced_calls,
                sum(not_billed)::BIGINT AS not_billed_calls, sum(cache_saving) AS cache_saving,
                {tokens} {estimate if with_estimate else ""}
            FROM (
                SELECT *, if({charges.IS_UNPRICED}, calls, 0) AS unpriced,
                    if({charges.IS_NOT_BILLED}, calls, 0) AS not_billed,
                    sum(unpriced) OVER whole / greatest(sum(calls - not_billed) OVER whole, 1)
                        AS share,
                    if(min(currency) OVER whole = max(currency) OVER whole,
                        min(currency) OVER whole, currency) AS unit
                FROM (SELECT * {tag} FROM sums) WINDOW whole AS ({group})
            ) GROUP BY ALL
        ) ORDER BY {", ".join(order)}"""
