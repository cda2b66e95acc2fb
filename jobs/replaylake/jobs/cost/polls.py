"""A batch that a gateway polled, and whose result files were loaded too, is billed by its files.

No line of a vendor's file names its batch, so only the sums of tokens can show that they are one.
`cost_days` keeps each day's sums, so that no other day is opened to compare them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import pyarrow as pa
from msgspec import Struct, structs
from xxhash import xxh32_intdigest

from replaylake.lake.tables.scan import find_rows
from replaylake.model.costs.charges import CALLS, RESIDUE
from replaylake.model.costs.database import Database, Files
from replaylake.model.costs.priced_days import BatchKind, BatchSum
from replaylake.model.prices.reasons import Reason
from replaylake.model.records.likeness import share_a_model
from replaylake.runtime.storage import Store

_DAYS_KEPT = 30  # by vendors
_DAYS_TO_FINISH = 2
_COUNTS = ["input_tokens", "output_tokens"]
_MODELS = ("model_requested", "model_returned")
_OF_CALLS = ("emitter", "vantage", "batch_file", "updated_at", "ts", *_MODELS)
_MARK_POLLS = f"""
    UPDATE old SET cost = NULL, cache_saving = NULL, currency = NULL, snapshot = NULL,
        snapshot_sha256 = NULL, unpriced_reason = coalesce(reason, '{Reason.NOT_COSTED_YET}')
    FROM (
        SELECT *, row_number() OVER (
            PARTITION BY input_tokens, output_tokens ORDER BY ts, trace_id, call_id) AS number
        FROM {CALLS} WHERE service_tier = 'batch' AND emitter = 'litellm' AND len(passes) > 0
    ) AS poll LEFT JOIN repeats USING (input_tokens, output_tokens, number)
    WHERE (old.tenant_id, old.trace_id, old.call_id) = (poll.tenant_id, poll.trace_id, poll.call_id)
        AND (reason IS NOT NULL OR old.unpriced_reason
            IN ('{Reason.BATCH_FILES_LOADED}', '{Reason.BATCH_PARTLY_LOADED}'))"""
_REPEATS = pa.schema([*((n, pa.int64()) for n in (*_COUNTS, "number")), ("reason", pa.string())])

Sums = tuple[BatchSum, ...]
_Key = tuple[str, int, int, int]


class _Tokens(Struct, eq=False):
    day: date
    sent: int = 0
    answered: int = 0
    models: tuple[str, ...] = ()
    is_undated: bool = False

    def add(self, other: "_Tokens") -> None:
        self.sent += other.sent
        self.answered += other.answered
        self.models = tuple(sorted({*self.models, *other.models}))
        self.is_undated |= other.is_undated

    def is_within(self, whole: "_Tokens") -> bool:
        return self.sent <= whole.sent and self.answered <= whole.answered

    def may_be_of(self, poll: "_Tokens") -> bool:
        """Whether this file's time and models allow that it has some of the poll's batch."""
        latest = _DAYS_KEPT if self.is_undated else _DAYS_TO_FINISH
        is_in_time = 0 <= (self.day - poll.day).days <= latest
        return is_in_time and share_a_model(self.models, poll.models) is not False


def read_sums(store: Store, files: Files, kept: Sums) -> Sums:
    """The sums of these files of one day, with those that are `kept` of its other files."""
    parts: dict[tuple[BatchKind, int], _Tokens] = defaultdict(lambda: _Tokens(date.min))
    polls = [_tokens(date.min, each) for each in kept if each.kind == BatchKind.POLL]
    for each in kept:
        if each.kind != BatchKind.POLL:
            parts[each.kind, each.number].add(_tokens(date.min, each))
    for row in _batch_rows(store, files, CALLS, *_OF_CALLS):
        if row["vantage"] == "batch_result":
            file = f"{row['batch_file']} {row['updated_at']}"
            parts[BatchKind.FILE, xxh32_intdigest(file.encode())].add(_counted(row))
        elif row["emitter"] == "litellm" and row["passes"]:
            polls.append(_counted(row))
    for row in _batch_rows(store, files, RESIDUE, "unpriced_reason"):
        if row["unpriced_reason"] == Reason.BATCH_FILES_LOADED:
            polls.append(_counted(row))  # it still accounts for its file
        elif not row["passes"]:
            parts[BatchKind.DELETED, 0].add(_counted(row))
    sums = [
        BatchSum(*name, part.sent, part.answered, None, part.models, part.is_undated)
        for name, part in parts.items()
    ]
    equal: dict[tuple[int, int], list[_Tokens]] = defaultdict(list)
    for poll in polls:
        equal[poll.sent, poll.answered].append(poll)
    sums += [
        BatchSum(BatchKind.POLL, number + 1, *counts, models=_total(same).models)
        for counts, same in equal.items()
        for number in range(len(same))
    ]
    return tuple(sorted(sums, key=_key))


def judge(now: Mapping[date, Sums], before: Mapping[date, Sums]) -> dict[date, Sums]:
    """Give each poll that repeats loaded files, or may, its reason."""
    files: dict[int, _Tokens] = {}
    deleted, polls = [], {}
    for day in sorted(now):
        for each in now[day]:
            if each.kind == BatchKind.FILE:  # whose lines may be of two days
                files.setdefault(each.number, _Tokens(day)).add(_tokens(day, each))
            elif each.kind == BatchKind.DELETED:
                deleted.append(_tokens(day, each))
            else:
                polls[day, _key(each)] = _tokens(day, each)
    earlier = {(day, _key(each)): each.reason for day in before for each in repeats(before[day])}
    unclaimed = [file for file in files.values() if file.sent]
    reasons: dict[tuple[date, _Key], Reason] = {}

    for name, poll in polls.items():
        if _claim(unclaimed, poll, _Tokens(poll.day)):
            reasons[name] = Reason.BATCH_FILES_LOADED
    for name, poll in polls.items():
        # Erasure and retention take lines out of a file, and must not move any total.
        if name in earlier and name not in reasons and (gone := _total(_near(poll, deleted))).sent:
            if earlier[name] == Reason.BATCH_PARTLY_LOADED:
                reasons[name] = Reason.BATCH_PARTLY_LOADED
            elif _claim(unclaimed, poll, gone):
                reasons[name] = Reason.BATCH_FILES_LOADED
    for name, poll in polls.items():  # a whole file may be gone before its poll is first judged
        gone = _total(part for part in deleted if part.may_be_of(poll))
        is_whole = gone.sent and gone.is_within(poll) and poll.is_within(gone)
        if is_whole and not _near(poll, (polls[other] for other in reasons)):
            reasons[name] = Reason.BATCH_FILES_LOADED
    # Any other file may be a part of a poll's batch, or hold that batch among others.
    for name, poll in polls.items():
        if any(file.may_be_of(poll) for file in unclaimed):
            reasons.setdefault(name, Reason.BATCH_PARTLY_LOADED)
    return {
        day: tuple(structs.replace(each, reason=reasons.get((day, _key(each)))) for each in sums)
        for day, sums in now.items()
    }


def _claim(files: list[_Tokens], poll: _Tokens, gone: _Tokens) -> bool:
    """Take the file, or the parts of one, that have the poll's tokens but for those `gone`."""
    largest_first = sorted(_near(poll, files), key=lambda file: -file.sent)
    for some in (*([file] for file in largest_first), [f for f in files if f.may_be_of(poll)]):
        if _total(some).is_within(poll) and poll.is_within(_total([*some, gone])):
            files[:] = [file for file in files if file not in some]
            return True
    return False


def repeats(sums: Sums) -> list[BatchSum]:
    return [each for each in sums if each.reason]


def mark_repeats(database: Database, sums: Sums) -> None:
    """In the table `old`, of a whole day's charges, give or take back the polls' reasons."""
    if any(each.kind == BatchKind.POLL for each in sums):
        rows = [structs.asdict(each) for each in repeats(sums)]
        database.register("repeats", pa.Table.from_pylist(rows, _REPEATS))
        database.execute(_MARK_POLLS)


def _batch_rows(store: Store, files: Files, table: str, *more: str) -> Iterable[dict[str, Any]]:
    columns = [*_COUNTS, "passes", *more]
    for _, rows in find_rows(store, files[table], "service_tier", ["batch"], columns):
        yield from rows.to_pylist()


def _counted(row: dict[str, Any]) -> _Tokens:
    names = {row.get(column) for column in _MODELS} | {p["model"] for p in row["passes"] or ()}
    sent, answered = (row[column] or 0 for column in _COUNTS)
    is_undated = "ts" in row and row["ts"] == row["updated_at"]
    return _Tokens(date.min, sent, answered, tuple(filter(None, names)), is_undated)


def _tokens(day: date, each: BatchSum) -> _Tokens:
    return _Tokens(day, each.input_tokens, each.output_tokens, each.models, each.is_undated)


def _near(poll: _Tokens, parts: Iterable[_Tokens]) -> list[_Tokens]:
    return [part for part in parts if abs((part.day - poll.day).days) <= _DAYS_KEPT]


def _total(parts: Iterable[_Tokens]) -> _Tokens:
    total = _Tokens(date.min)
    for part in parts:
        total.add(part)
    return total


def _key(each: BatchSum) -> _Key:
    return each.kind, each.input_tokens, each.output_tokens, each.number
