"""`cost_days`: what each day was last priced from."""

from collections.abc import Mapping
from datetime import date
from enum import StrEnum

from msgspec import Struct

from replaylake.lake.changed_days import file_keys, only_added_to
from replaylake.lake.tables.delta import Table
from replaylake.lake.tables.files import DataFile
from replaylake.lake.tables.rows import from_arrow
from replaylake.lake.tables.scan import read_groups
from replaylake.model.costs.charges import CALLS, RESIDUE
from replaylake.runtime.storage import Store

PRICED_DAYS = "cost_days"


class BatchKind(StrEnum):
    POLL = "poll"  # a gateway's record of a whole batch
    FILE = "file"  # the loaded lines of one result file
    DELETED = "deleted"  # all lines that are now in the residue


class BatchSum(Struct, frozen=True):
    kind: BatchKind
    number: int  # of a file, a hash of its name and time. Polls with equal counts count from 1.
    input_tokens: int
    output_tokens: int
    reason: str | None = None  # why a poll has no cost
    models: tuple[str, ...] = ()  # of a poll or a file
    is_undated: bool = False  # a file whose lines have only the time of their download


class PricedDay(Struct, frozen=True):
    day: date
    call_files: tuple[str, ...] = ()
    residue_files: tuple[str, ...] = ()
    snapshots: tuple[str, ...] = ()
    awaited: tuple[str, ...] = ()
    awaited_digest: str = ""
    batches: tuple[BatchSum, ...] = ()
    container_periods: int | None = None

    def is_current(self, files: Mapping[str, list[DataFile]]) -> bool:
        now = file_keys(files[CALLS]), file_keys(files[RESIDUE])
        return (self.call_files, self.residue_files) == now

    def lost_calls(self, files: Mapping[str, list[DataFile]]) -> bool:
        """A file of calls has gone, so any of the day's calls may have changed or moved."""
        return not only_added_to(self.call_files, files[CALLS])


def read_priced_days(store: Store, tables: Mapping[str, Table]) -> dict[date, PricedDay]:
    """Give an entry for every day that has or had charges. It is empty for a day not yet priced."""
    days = {file.day for name in (CALLS, RESIDUE) for file in tables[name].files if file.day}
    priced_days = {day: PricedDay(day) for day in days}
    for file in tables[PRICED_DAYS].files:
        for rows in read_groups(store, file):
            priced_days |= {entry.day: entry for entry in from_arrow(rows, PricedDay)}
    return dict(sorted(priced_days.items()))
