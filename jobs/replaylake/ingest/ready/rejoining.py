"""Traces that lie in several segments of a batch. Workers join each, and make it again."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

import pyarrow as pa

from replaylake.ingest import staging
from replaylake.ingest.ingestion import Ingestion, ReadContext
from replaylake.ingest.ready.making import make_ready
from replaylake.ingest.staging import Segment
from replaylake.lake.writer import staging_key
from replaylake.runtime.workers import Advance

SMALLEST_SHARE = 1000  # records. The lease's holder is done with fewer sooner than a worker.


@dataclass(frozen=True)
class _Rejoin:
    context: ReadContext
    after: date
    positions: dict[str, list[int]]  # by segment


def rejoin(ingestion: Ingestion, records: Mapping[str, pa.Table]) -> list[Segment]:
    """Stage these records again, each trace in one segment. Their payloads stay where they are."""
    count = min(sum(map(len, records.values())) // SMALLEST_SHARE, ingestion.workers.count) or 1
    shares: dict[int, dict[str, list[int]]] = defaultdict(dict)
    for segment, table in records.items():
        positions, numbers = table["position"].to_numpy(), table["trace_key"].to_numpy() % count
        for number in set(numbers.tolist()):
            shares[number][segment] = sorted(positions[numbers == number].tolist())
    after = ingestion.windows.newest_expiring_day
    tasks = [_Rejoin(ingestion.context, after, share) for share in shares.values()]
    return ingestion.workers.map(_rejoin, tasks)


def _rejoin(task: _Rejoin, advance: Advance) -> Segment:
    store, key = task.context.store, staging_key(task.context.files.epoch)
    staged = [
        item
        for segment, positions in task.positions.items()
        for item in staging.read_some(store, segment, positions).values()
    ]
    staging.save(store, f"{key}.facts", staged)
    return Segment(key, len(staged), 0, 0, make_ready(task.context, task.after, key, staged))
