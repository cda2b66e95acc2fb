"""Building many threads at once, as Arrow columns. They are the rows that `ThreadBuilder` gives.

Loading has hundreds of thousands of small threads, and objects for each would be most of its work.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from replaylake.lake.tables.contract import contracts
from replaylake.model.payloads.parts import Numbers, Parts
from replaylake.model.payloads.table import ENTRY_BYTES
from replaylake.runtime.batching import batched

_MAIN_BODIES = ("request", "response", "extra")


class ThreadColumns:
    """A *use* is one distinct part of one thread. Uses are in the order of their threads."""

    def __init__(self, entries: pa.Table, bodies: pa.Table, parts: Parts) -> None:
        """`entries` has a row for each record: its entry's and its thread's plain columns, and a
        `thread` that changes where the next thread begins.

        `bodies` has a row for each body, in the order of their records: its `record`'s position,
        its `name`, and its `numbers`, which are positions in `parts`.
        """
        self._entries, self._bodies, self._parts = entries, bodies, parts
        is_first = np.diff(entries["thread"].to_numpy(), prepend=-1) != 0
        self._entry_starts = np.flatnonzero(np.append(is_first, True))
        self.threads = entries.filter(is_first).select(["day", "ts", "tenant_id", "subject"])

        self._numbers = bodies["numbers"].combine_chunks()
        thread_of_body = (np.cumsum(is_first) - 1)[bodies["record"].to_numpy()]
        width = len(parts.sizes) + 1
        pairs = np.repeat(thread_of_body * width, np.diff(self._numbers.offsets))
        pairs += self._numbers.values.to_numpy()
        uses = pc.dictionary_encode(pa.array(pairs))  # in the order of first appearance
        self._use_of_number = uses.indices.to_numpy()
        self._thread_of_use, self._part_of_use = np.divmod(uses.dictionary.to_numpy(), width)

    def uses_of(self, is_wanted: NDArray[np.bool_]) -> Iterator[tuple[int, int, int]]:
        """Each use of the wanted parts, with its thread and its part."""
        uses = np.flatnonzero(is_wanted[self._part_of_use])
        found = uses, self._thread_of_use[uses], self._part_of_use[uses]
        return zip(*(each.tolist() for each in found), strict=True)

    def row_groups(self, blob_names: Mapping[int, bytes], group_bytes: int) -> Iterator[pa.Table]:
        """`blob_names` are by use. A group has one day's threads."""
        schema = contracts()["payloads"].schema
        is_blob = np.zeros(len(self._part_of_use), bool)
        is_blob[list(blob_names)] = True
        part_starts, part_numbers = self._ranks(~is_blob)
        blob_starts, blob_numbers = self._ranks(is_blob)
        numbers = np.where(is_blob, -blob_numbers, part_numbers).astype(np.int32)
        records = _lists(self._entry_starts, self._entry_column(numbers[self._use_of_number]))
        blobs = _lists(blob_starts, pa.array(map(blob_names.get, sorted(blob_names)), pa.binary()))
        rows = self.threads.append_column("records", records).append_column("blobs", blobs)

        inline = self._part_of_use[~is_blob]
        text_before = np.append(0, np.cumsum(self._parts.sizes[inline]))
        sizes = np.diff(text_before[part_starts] + ENTRY_BYTES * self._entry_starts).tolist()
        days = self.threads["day"].to_numpy()
        for of_day in np.split(np.arange(len(days)), np.flatnonzero(days[1:] != days[:-1]) + 1):
            for group in batched(of_day.tolist(), group_bytes, sizes.__getitem__):
                # Only now, since a part is copied for each thread that has it.
                starts = part_starts[group[0] : group[-1] + 2]
                parts = _lists(starts - starts[0], self._parts.take(inline[starts[0] : starts[-1]]))
                some = rows.slice(group[0], len(group)).append_column("parts", parts)
                yield some.select(schema.names).cast(schema)

    def _ranks(self, is_chosen: NDArray[np.bool_]) -> tuple[Numbers, Numbers]:
        """Where each thread's chosen uses start, and each one's number in its thread, from 1."""
        so_far = np.append(0, np.cumsum(is_chosen))
        starts = so_far[np.searchsorted(self._thread_of_use, np.arange(len(self.threads) + 1))]
        return starts, so_far[1:] - starts[self._thread_of_use]

    def _entry_column(self, numbers: NDArray[np.int32]) -> pa.StructArray:
        lists = _lists(self._numbers.offsets, pa.array(numbers))
        names, records = self._bodies["name"].combine_chunks(), self._bodies["record"].to_numpy()
        fields = {
            name: self._entries[name].combine_chunks()
            for name in ("trace_id", "record_checksum", "checksum")
        }
        kinds = pc.index_in(names, pa.array(_MAIN_BODIES)).fill_null(-1).to_numpy()
        for kind, name in enumerate(_MAIN_BODIES):
            body = np.full(len(self._entries), -1)
            body[records[kinds == kind]] = np.flatnonzero(kinds == kind)
            fields[name] = lists.take(pa.array(body, mask=body < 0))
        others = np.flatnonzero(kinds < 0)
        starts = np.searchsorted(records[others], np.arange(len(self._entries) + 1))
        attachments = _structs({"name": names.take(others), "parts": lists.take(others)})
        fields["attachments"] = _lists(starts, attachments, mask=pa.array(np.diff(starts) == 0))
        return _structs(fields)


def _lists(starts: Numbers, values: pa.Array, mask: pa.Array | None = None) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(starts, pa.int32()), values, mask=mask)


def _structs(fields: Mapping[str, pa.Array]) -> pa.StructArray:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))
