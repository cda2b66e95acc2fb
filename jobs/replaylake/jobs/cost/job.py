"""The `cost` job."""

import time
from datetime import date, datetime

from msgspec import Struct, structs

from replaylake.jobs.cost import containers, history, polls
from replaylake.jobs.cost.day import DayUpdate, Departure, day_task, price_day
from replaylake.lake import audit
from replaylake.lake.context import JobContext
from replaylake.lake.lake import Lake
from replaylake.lake.plan import Change
from replaylake.lake.tables.delta import FileSwap
from replaylake.lake.tables.rows import to_arrow
from replaylake.lake.writer import Writer
from replaylake.model.costs import charges, storage, totals
from replaylake.model.costs.charges import TOTALS
from replaylake.model.costs.database import Database, Files, for_each_day, open_files
from replaylake.model.costs.priced_days import PRICED_DAYS, PricedDay, read_priced_days
from replaylake.model.costs.totals import Period, Summary
from replaylake.model.prices.book import PriceBook, read_book

_MODELS_SHOWN = 10


class Restatement(Struct):
    period: Period
    changed_calls: int
    before: Summary
    after: Summary
    audit_entry: int | None = None


class UnpricedModel(Struct):
    provider: str | None
    model: str | None
    reason: str
    calls: int


class CostReport(Struct):
    dry_run: bool
    snapshots: int
    days_updated: int
    newly_priced_calls: int
    total: Summary  # of the whole lake
    unpriced_models: list[UnpricedModel]
    departures: list[Departure]  # from the costs that providers reported, among the newly priced
    restatement: Restatement | None
    seconds: float


def cost(
    context: JobContext,
    *,
    reprice: Period | None = None,
    reason: str | None = None,
    dry_run: bool = False,
) -> CostReport:
    """Price the calls that have no price yet. Only `reprice` moves one that is set."""
    started = time.monotonic()
    lake, now, progress = context.lake, context.now, context.progress
    if reprice and not dry_run:
        lake.key  # noqa: B018 (without the key there can be no audit entry)
    store = lake.store
    with context.writing("cost", dry_run=dry_run) as writer:
        book, priced_days = read_book(store), read_priced_days(store, writer.tables)
        restated = {day for day in priced_days if reprice and day in reprice}
        history.refuse_edits(
            store, book, (e for e in priced_days.values() if e.day not in restated)
        )

        tasks = _tasks(writer, book, priced_days, restated)
        entries = priced_days | {day: entry for day, (entry, _) in tasks.items()}
        free = containers.days_with_free_time(entries.values())

        def update(database: Database, day: date) -> DayUpdate:
            return price_day(
                writer.files,
                database,
                book,
                *tasks[day],
                restate=day in restated,
                has_free_time=day in free,
            )

        progress.begin("Pricing", len(tasks))
        updates = []
        for done in for_each_day(writer.store, update, {day: tasks[day][1] for day in tasks}):
            updates.append(done)
            progress.advance(1)
        # One change for all the days, so that a restatement is whole or not at all.
        change = _change(writer, priced_days, updates)
        storage.record_raw_volume(writer, change)
        history.keep_copies(writer.store, book, (done.entry for done in updates))
        restatement = _restatement(reprice, updates) if reprice else None
        if restatement and not dry_run:
            restatement.audit_entry = _audit(lake, now, restatement, reason)
        writer.commit(change)
        total, models = _overview(writer)
    return CostReport(
        dry_run=dry_run,
        snapshots=len(book.snapshots),
        days_updated=len(updates),
        newly_priced_calls=sum(done.newly_priced for done in updates),
        total=total,
        unpriced_models=models,
        departures=_departures(updates),
        restatement=restatement,
        seconds=round(time.monotonic() - started, 3),
    )


def _tasks(
    writer: Writer, book: PriceBook, priced_days: dict[date, PricedDay], restated: set[date]
) -> dict[date, tuple[PricedDay, Files]]:
    tasks = {}
    for day, entry in priced_days.items():
        files = charges.on_day(writer.tables, day)
        if task := day_task(book, entry, files, restate=day in restated):
            tasks[day] = task
    before = {day: entry.batches for day, entry in priced_days.items() if entry.batches}
    changed = {
        day: polls.read_sums(writer.store, files, kept.batches)
        for day, (kept, files) in tasks.items()
    }
    for day, sums in polls.judge(before | changed, before).items() if tasks else ():
        if polls.repeats(sums) != polls.repeats(before.get(day, ())):
            tasks[day] = PricedDay(day), charges.on_day(writer.tables, day)
        if day in tasks:
            tasks[day] = structs.replace(tasks[day][0], batches=sums), tasks[day][1]
    for day, (kept, opened) in tasks.items():
        periods = (kept.container_periods or 0) + containers.count_periods(writer.store, opened)
        tasks[day] = structs.replace(kept, container_periods=periods), opened
    return tasks


def _change(writer: Writer, priced_days: dict[date, PricedDay], updates: list[DayUpdate]) -> Change:
    change = Change()
    for update in updates:
        for table, swap in update.swaps.items():
            change.swap(table, swap)
    if updates:
        entries = (priced_days | {update.entry.day: update.entry for update in updates}).values()
        rows = to_arrow(PRICED_DAYS, [e for e in entries if e.call_files or e.residue_files])
        old = list(writer.tables[PRICED_DAYS].files)
        change.swap(PRICED_DAYS, FileSwap(writer.files.write(PRICED_DAYS, rows), old))
    return change


def _departures(updates: list[DayUpdate]) -> list[Departure]:
    by_model: dict[tuple[str | None, str], Departure] = {}
    for found in (found for update in updates for found in update.departures):
        if (total := by_model.setdefault((found.provider, found.model), found)) is not found:
            total.calls += found.calls
            total.cost += found.cost
            total.reported_cost += found.reported_cost
    largest = sorted(by_model.values(), key=lambda total: -abs(total.cost - total.reported_cost))
    return largest[:_MODELS_SHOWN]


def _restatement(period: Period, updates: list[DayUpdate]) -> Restatement:
    return Restatement(
        period,
        changed_calls=sum(update.restated for update in updates),
        before=totals.summarise(row for update in updates for row in update.before),
        after=totals.summarise(row for update in updates for row in update.after),
    )


def _audit(lake: Lake, now: datetime, restatement: Restatement, reason: str | None) -> int:
    period = restatement.period
    figures: dict[str, int | str] = {
        "from": str(period.first or "the start"),
        "to": str(period.last or "the end"),
        "calls": restatement.after.calls,
        "changed_calls": restatement.changed_calls,
    }
    for moment, summary in (("before", restatement.before), ("after", restatement.after)):
        figures[f"unpriced_{moment}"] = summary.unpriced_calls
        figures |= {f"{unit}_{moment}": f"{amount:f}" for unit, amount in summary.cost.items()}
    return audit.append_entry(lake, now, "reprice", text={"reason": reason}, figures=figures).seq


def _overview(writer: Writer) -> tuple[Summary, list[UnpricedModel]]:
    with open_files(writer.store, {TOTALS: writer.tables[TOTALS].files}) as database:
        database.execute(
            f"""CREATE TEMP TABLE sums AS SELECT provider, model, currency, unpriced_reason,
            {totals.SUMS} FROM {TOTALS} GROUP BY ALL"""
        )
        total = totals.summarise(totals.summary_rows(database, "sums"))
        models = database.execute(
            f"""SELECT provider, model, unpriced_reason, calls FROM sums WHERE {charges.IS_UNPRICED}
            ORDER BY calls DESC, model, provider, unpriced_reason LIMIT {_MODELS_SHOWN}"""
        )
        return total, [UnpricedModel(*row) for row in models.fetchall()]
