"""Bringing one day's costs, residue and totals up to date."""

from decimal import Decimal

import pyarrow as pa
from msgspec import Struct

from replaylake.jobs.cost import containers, polls
from replaylake.jobs.cost.pricing import priced, quoter
from replaylake.lake.changed_days import file_keys
from replaylake.lake.tables.delta import FileSwap
from replaylake.lake.tables.files import FileWriter
from replaylake.model.costs import charges, totals
from replaylake.model.costs.charges import CALLS, COSTS, RESIDUE, TOTALS
from replaylake.model.costs.database import Database, Files, write_rows
from replaylake.model.costs.doubts import DEPARTS
from replaylake.model.costs.priced_days import PricedDay
from replaylake.model.costs.totals import SummaryRow
from replaylake.model.prices.book import PriceBook

_LIVE = f"SELECT * EXCLUDE (tags, own_reason) FROM ({charges.charges_of(CALLS)})"
_ROUNDING = "0.0000000001"  # xAI counts in these
_OLD = "SELECT *, 1 AS calls, cost AS old_cost, currency AS old_currency"
_NEW_SUMS = f"""
    SELECT {totals.TOTALS_KEY}, price_snapshot, {totals.SUMS},
        count(*) FILTER (old_cost IS NULL AND cost IS NOT NULL) AS newly_priced,
        count(*) FILTER (old_cost IS NOT NULL AND
            (cost IS DISTINCT FROM old_cost OR currency IS DISTINCT FROM old_currency)) AS restated
    FROM new GROUP BY ALL"""


class Departure(Struct):
    provider: str | None
    model: str
    calls: int
    cost: Decimal
    reported_cost: Decimal


class DayUpdate(Struct):
    entry: PricedDay
    swaps: dict[str, FileSwap]
    newly_priced: int
    restated: int
    departures: list[Departure]
    before: list[SummaryRow]  # these two are empty unless the day was restated
    after: list[SummaryRow]


def day_task(
    book: PriceBook, entry: PricedDay, files: Files, *, restate: bool
) -> tuple[PricedDay, Files] | None:
    """Give what stands of a day's entry and the files to price, or None if nothing changed."""
    keeps_rows = (
        not restate
        and not entry.lost_calls(files)
        and entry.residue_files == file_keys(files[RESIDUE])
        and entry.awaited_digest == book.digest(entry.awaited)
    )
    if not keeps_rows:
        return PricedDay(entry.day), files
    if entry.is_current(files):
        return None
    new = [file for file in files[CALLS] if file.key not in entry.call_files]
    return entry, {**files, CALLS: new, COSTS: [], RESIDUE: []}


def price_day(
    writer: FileWriter,
    database: Database,
    book: PriceBook,
    kept: PricedDay,
    files: Files,
    *,
    restate: bool,
    has_free_time: bool,
) -> DayUpdate:
    """Price these files, which the database has open, and add them to what `kept` describes."""
    condition = charges.IS_PRICEABLE if restate else charges.AWAITS_PRICE
    earlier = TOTALS if kept.call_files or kept.residue_files else f"{TOTALS} LIMIT 0"
    source = _LIVE
    queries = {
        COSTS: "FROM new WHERE call_id IS NOT NULL",
        TOTALS: f"""SELECT {totals.TOTALS_KEY}, {totals.SUMS}
            FROM (FROM sums UNION ALL BY NAME (FROM {earlier})) GROUP BY ALL""",
    }
    if files[RESIDUE]:
        source += f" UNION ALL BY NAME FROM {RESIDUE}"
        queries[RESIDUE] = "FROM new WHERE call_id IS NULL"
    database.execute(f"CREATE TEMP TABLE old AS {_OLD} FROM ({source})")
    if not kept.call_files:
        polls.mark_repeats(database, kept.batches)
    quote = containers.for_free(quoter(book)) if has_free_time else quoter(book)
    listed = priced(database, kept.day, "old", condition, quote)
    new = _with_billed_costs(database, listed, book, restate=restate)
    database.execute(f"CREATE TEMP TABLE new AS {new}; CREATE TEMP TABLE sums AS {_NEW_SUMS}")
    swaps = {
        table: FileSwap(write_rows(writer, database, table, kept.day, query), files[table])
        for table, query in queries.items()
    }
    used = _distinct(database, "[snapshot_sha256 || ':' || snapshot]", "cost IS NOT NULL")
    awaited = _distinct(database, "[model, price_snapshot]", charges.AWAITS_PRICE)
    awaited |= _distinct(
        database, "list_transform(passes, lambda p: p.model)", charges.AWAITS_PRICE, "new"
    )
    ((newly_priced, restated),) = database.execute(
        "SELECT coalesce(sum(newly_priced), 0), coalesce(sum(restated), 0) FROM sums"
    ).fetchall()
    departing = database.execute(
        f"""SELECT provider, model, count(*), sum(cost), sum(providers_cost) FROM (
            SELECT * REPLACE (listed_cost AS cost) FROM new WHERE cost IS DISTINCT FROM old_cost
        ) WHERE {DEPARTS} GROUP BY ALL"""
    )
    departures = [Departure(*row) for row in departing.fetchall()]
    before, after = (totals.summary_rows(database, t) if restate else [] for t in ("old", "sums"))
    awaited |= set(kept.awaited)
    entry = PricedDay(
        kept.day,
        call_files=tuple(sorted((*kept.call_files, *file_keys(files[CALLS])))),
        residue_files=file_keys(swaps[RESIDUE].add) if files[RESIDUE] else kept.residue_files,
        snapshots=tuple(sorted(used | set(kept.snapshots))),
        awaited=tuple(sorted(awaited)),
        awaited_digest=book.digest(awaited),
        batches=kept.batches,
        container_periods=kept.container_periods,
    )
    return DayUpdate(entry, swaps, newly_priced, restated, departures, before, after)


def _with_billed_costs(database: Database, listed: str, book: PriceBook, *, restate: bool) -> str:
    """What a provider says that it charged beats a list price, but not the user's own rates."""
    imported = [name for name, each in book.snapshots.items() if each.prices.imported_from]
    database.register("imported", pa.table({"name": pa.array(imported, pa.string())}))
    is_replaced = f"""billed_cost IS NOT NULL AND NOT {charges.IS_NOT_BILLED}
        AND (cost IS NULL OR (({restate} OR old_cost IS NULL) AND snapshot IN (FROM imported)
            AND abs(cost - billed_cost) > {_ROUNDING}))"""
    unknown = ("cache_saving", "snapshot", "snapshot_sha256", "unpriced_reason")
    values = {"cost": "billed_cost", "currency": "'USD'"} | dict.fromkeys(unknown, "NULL")
    columns = ", ".join(f"if(is_replaced, {v}, {name}) AS {name}" for name, v in values.items())
    return f"""SELECT * REPLACE ({columns}) FROM (
        SELECT *, cost AS listed_cost, {is_replaced} AS is_replaced FROM ({listed}))"""


def _distinct(database: Database, values: str, condition: str, table: str = "sums") -> set[str]:
    rows = database.execute(f"SELECT DISTINCT {values} FROM {table} WHERE {condition}").fetchall()
    return {value for (found,) in rows for value in found or () if value}
