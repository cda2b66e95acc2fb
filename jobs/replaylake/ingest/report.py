from collections import Counter
from typing import Literal

from msgspec import Struct, field

Fate = Literal["stored", "duplicate", "quarantined", "suppressed", "ignored"]
EXAMPLES = 10
UNSUPPORTED_EXAMPLES = 100  # each is a whole file that was left out


class RecordCounts(Struct):
    read: int = 0
    stored: int = 0
    duplicate: int = 0
    quarantined: int = 0
    suppressed: int = 0
    ignored: int = 0

    def count(self, fate: Fate, amount: int = 1) -> None:
        self.read += amount
        setattr(self, fate, getattr(self, fate) + amount)


class FileCounts(Struct):
    read: int = 0
    unchanged: int = 0
    bodies: int = 0  # new files in blobs/ and registry/
    understood: int = 0  # read or unchanged dumps with a record that the lake has a use for


class Problem(Struct):
    file: str
    line: int | None
    cause: str
    detail: str


class CallCounts(Struct):
    source: str
    emitter: str
    tenant_id: str
    calls: int = 0
    exact: int = 0
    rebuilt: int = 0
    incomplete: int = 0
    no_user: int = 0
    reasons: dict[str, int] = field(default_factory=dict)  # why they are incomplete


class ResolvedField(Struct):
    """What a source's mapping finds for one field of a native record."""

    source: str
    field: str
    path: str
    found: int  # of `sampled`
    sampled: int
    example: str | None


class LateCounts(Struct):
    """What was past `full_days` when it arrived, and waits before `retain` removes it."""

    runs: int = 0
    calls: int = 0
    calls_past_skeleton_days: int = 0  # their rows would go too
    records_of_expired_runs: int = 0  # they describe expired calls, so only dumps keep their text
    possible_duplicates: int = 0  # of calls that release 0.1.0 deleted, whose costs are now null

    def note(self, runs: int, calls: int, past_skeleton_days: int) -> None:
        self.runs += runs
        self.calls += calls
        self.calls_past_skeleton_days += past_skeleton_days


class CompactReport(Struct):
    dry_run: bool
    records: RecordCounts = field(default_factory=RecordCounts)
    files: FileCounts = field(default_factory=FileCounts)
    late: LateCounts = field(default_factory=LateCounts)
    rows_updated: int = 0  # stored rows that later evidence changed
    unpaired_batch_results: int = 0
    calls: list[CallCounts] = field(default_factory=list)  # new or changed; only in a dry run
    fields: list[ResolvedField] = field(default_factory=list)  # only in a dry run
    quarantine_causes: dict[str, int] = field(default_factory=Counter)
    quarantine_examples: list[Problem] = field(default_factory=list)
    quarantine_cleared: int = 0
    raw_files_removed: int = 0  # because they held something erased
    unreadable: list[Problem] = field(default_factory=list)  # the next run tries these again
    bytes_in: int = 0
    bytes_out: int | None = 0  # growth of the tables' live files; unknown in a dry run
    seconds: float = 0.0

    def note_quarantined(self, problem: Problem) -> None:
        seen = self.quarantine_causes.get(problem.cause, 0)
        self.quarantine_causes[problem.cause] = seen + 1
        always = UNSUPPORTED_EXAMPLES if problem.cause == "unsupported_format" else 1
        if seen < always or len(self.quarantine_examples) < EXAMPLES:
            self.quarantine_examples.append(problem)
