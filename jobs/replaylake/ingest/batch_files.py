"""Adding to a batch's lines what is learnt of their files later, or from another file.

A file may have been read while it grew. And OpenAI puts a batch's failures in a file of their own,
without which its output looks like a smaller batch's.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from msgspec import structs

from replaylake.ingest.staging import Staged
from replaylake.ingest.traces import Traces
from replaylake.lake.tables.scan import find_rows, values_of
from replaylake.lake.writer import Writer
from replaylake.model.records import grade
from replaylake.model.records.batch_files import read
from replaylake.model.records.batches import name_parts
from replaylake.model.records.facts import Call, Facts

_NEAR_DAYS = 3  # between the lines of an output file and those of its error file
_Side = tuple[int, tuple[str, ...], bool]  # a folder, a name's parts, and whether it has answers


class BatchFiles:
    def __init__(self, writer: Writer, traces: Traces, staged: Sequence[Staged]) -> None:
        """Make it before the records are admitted, since a new reading may replace a stored one."""
        self._writer, self._traces = writer, traces
        records = (item.facts for item in staged)
        self._arriving = [r for r in records if isinstance(r, Call) and r.batch_lines]
        self._before = [self._held(line) for line in self._arriving]

    def complete(self) -> None:
        for line, before in zip(self._arriving, self._before, strict=True):
            known = (before or self._held(line) or line).batch_lines
            counts = (summary.count for summary in map(read, known) if summary.sample)
            has_grown = read(line.batch_lines[0]).count > max(counts)
            self._note(line, {*known, *(line.batch_lines if has_grown else ())})
        if results := [line for line in self._arriving if line.vantage == "batch_result"]:
            self._introduce_files(results)

    def _introduce_files(self, results: list[Call]) -> None:
        """Give an output file's lines the summary of its error file, and the other way round."""
        files: dict[_Side, set[str]] = defaultdict(set)
        for line in results:
            files[_side(line.batch_file, line.batch_lines)].update(_own(line.batch_lines))
        awaiting, waiting = set(map(_opposite, files)), set()
        for trace, name, summaries, gaps in self._stored_near(results):
            files[side := _side(name, summaries)].update(_own(summaries))
            if side in awaiting and grade.NO_CONTENT in gaps:
                waiting.add(trace)
        self._traces.load(waiting)
        stored = [r for trace in waiting for r in self._traces.records[trace].values()]
        for record in (*results, *stored):
            if (held := self._held(record)) and held.batch_lines:
                others = files[_opposite(_side(held.batch_file, held.batch_lines))]
                self._note(held, {*held.batch_lines, *others})

    def _stored_near(self, results: list[Call]) -> Iterator[tuple[Any, ...]]:
        shifts = [timedelta(days) for days in range(-_NEAR_DAYS, _NEAR_DAYS + 1)]
        dated = {moment.date() for r in results for moment in (r.ts, r.updated_at or r.ts)}
        files = self._writer.tables["calls"].on_days({d + s for d in dated for s in shifts})
        columns = ["trace_id", "batch_file", "batch_lines", "replay_gaps"]
        for _, rows in find_rows(self._writer.store, files, "vantage", {"batch_result"}, columns):
            yield from (row for row in values_of(rows, *columns) if row[2])

    def _held(self, line: Facts) -> Call | None:
        held = self._traces.records[line.trace_id].get(line.record_checksum)
        return held if isinstance(held, Call) else None

    def _note(self, line: Call, summaries: set[str]) -> None:
        if (held := self._held(line)) and summaries != {*held.batch_lines}:
            self._traces.put(structs.replace(held, batch_lines=tuple(sorted(summaries))))


def _side(batch_file: str | None, summaries: Sequence[str]) -> _Side:
    own = [summary for summary in map(read, summaries) if summary.sample]
    return own[0].folder, tuple(name_parts(batch_file)), any(s.has_answers for s in own)


def _opposite(side: _Side) -> _Side:
    return side[0], side[1], not side[2]


def _own(summaries: Sequence[str]) -> set[str]:
    return {summary.bare.text for summary in map(read, summaries) if summary.sample}
