"""A segment's payloads, with each distinct part once. An *entry* is one record's bodies.

The file is an index and then the parts, so that threads are built from it with no decoding.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from replaylake.lake.tables.rows import from_ipc, to_ipc
from replaylake.model.payloads import media
from replaylake.model.payloads.thread import bodies_checksum
from replaylake.model.records.record import Bodies, Progress
from replaylake.runtime.storage import Store

_BYTES_PER_NUMBER = 32  # in the columns from which threads are built
_LENGTH_BYTES = 8
_WRITTEN_BYTES = 256 << 10  # at a time, which stays in the processor's cache


class _Index(Struct):
    """Its tables are in Arrow's IPC format."""

    parts: bytes
    bodies: bytes
    entries: bytes
    always_blobs: set[int]


@dataclass(frozen=True)
class Payloads:
    parts: pa.Array
    hashes: pa.Array  # of each part
    always_blobs: set[int]
    checksums: pa.Array  # of each entry
    entries: pa.Array  # of each body
    names: pa.Array  # of each body
    numbers: pa.ListArray  # of each body's parts

    def bodies(self, entry: int) -> Bodies:
        own = range(*np.searchsorted(self.entries.to_numpy(), [entry, entry + 1]))
        return {
            self.names[body].as_py(): self.parts.take(self.numbers[body].values).to_pylist()
            for body in own
        }

    def body(self, entry: int, name: str) -> bytes:
        return b"".join(self.bodies(entry)[name])


class _PartNumbers(dict[bytes, int]):
    """Numbers each part when it is first looked up."""

    size = 0

    def __missing__(self, part: bytes) -> int:
        self.size += len(part)
        number = self[part] = len(self)
        return number


class PayloadWriter:
    def __init__(self, segment: str) -> None:
        self._segment = segment
        self._parts = _PartNumbers()
        self._always_blobs: set[int] = set()
        self._checksums: list[int] = []
        self._entries: list[int] = []
        self._names: list[str] = []
        self._starts = [0]
        self._numbers: list[int] = []

    @property
    def weight(self) -> int:
        """About the bytes that it takes in memory."""
        return self._parts.size + _BYTES_PER_NUMBER * len(self._numbers)

    def add(
        self,
        bodies: Bodies,
        always_blobs: Iterable[bytes],
        request: bytes | None,
        progress: Progress | None,
    ) -> int:
        """Gives the entry. `request` is that body uncut, which spares joining it."""
        number, numbers, entry = self._parts.__getitem__, self._numbers, len(self._checksums)
        for name, parts in bodies.items():
            if progress and progress.holds_for(parts):
                self._number_new_parts(parts, progress)
            else:
                numbers += map(number, parts)
            self._entries.append(entry)
            self._names.append(name)
            self._starts.append(len(numbers))
        self._checksums.append(
            bodies_checksum(bodies | {"request": [request]} if request else bodies)
        )
        if always_blobs:
            self._always_blobs.update(map(number, always_blobs))
        return entry

    def write(self, store: Store) -> None:
        if self._checksums:
            store.write_temporary(f"{self._segment}.payloads", self._chunks())

    def _number_new_parts(self, parts: list[bytes], progress: Progress) -> None:
        """The earlier ones have the numbers that they had in the conversation's last request."""
        notes, numbers, start = progress.notes, self._numbers, len(self._numbers)
        segment, earlier, count = notes.numbered
        if segment == self._segment and count <= progress.count:
            numbers += numbers[earlier : earlier + count]
        numbers += map(self._parts.__getitem__, parts[len(numbers) - start :])
        notes.numbered = self._segment, start, progress.count

    def _chunks(self) -> Iterator[bytes]:
        numbers = self._with_media_cut_out(
            pa.ListArray.from_arrays(self._starts, pa.array(self._numbers, pa.int32()))
        )
        parts = list(self._parts)
        ends = np.cumsum(np.fromiter(map(len, parts), np.int64, len(parts)))
        hashes = np.fromiter(map(xxh3_64_intdigest, parts), np.uint64, len(parts))
        entries, names = pa.array(self._entries, pa.int64()), pa.array(self._names, pa.string())
        index = _Index(
            to_ipc(pa.table({"end": ends, "hash": hashes})),
            to_ipc(pa.table({"entry": entries, "name": names, "numbers": numbers})),
            to_ipc(pa.table({"checksum": pa.array(self._checksums, pa.int64())})),
            self._always_blobs,
        )
        encoded = msgspec.msgpack.encode(index)
        yield from (len(encoded).to_bytes(_LENGTH_BYTES), encoded)
        cuts = np.flatnonzero(np.diff(ends // _WRITTEN_BYTES, prepend=-1, append=-1))
        yield from (b"".join(parts[start:end]) for start, end in pairwise(cuts.tolist()))

    def _with_media_cut_out(self, bodies: pa.ListArray) -> pa.ListArray:
        parts, kept = self._parts, self._always_blobs
        large = (part for part, n in parts.items() if len(part) > media.SMALLEST and n not in kept)
        cut = {part: pieces for part in large if len(pieces := media.split_media(part)) > 1}
        if not cut:
            return bodies
        self._parts = _PartNumbers()
        number = self._parts.__getitem__
        renumbered = [list(map(number, cut.get(part) or [part])) for part in parts]
        self._always_blobs = {renumbered[old][0] for old in kept}
        in_bodies = pa.array(renumbered, pa.list_(pa.int32())).take(bodies.values)
        return pa.ListArray.from_arrays(in_bodies.offsets.take(bodies.offsets), in_bodies.values)


def read_payloads(store: Store, segment: str) -> Payloads:
    data = store.read_temporary(f"{segment}.payloads")
    text_start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES])
    index = msgspec.msgpack.decode(data[_LENGTH_BYTES:text_start], type=_Index)
    (ends, hashes), bodies, (checksums,) = (
        [column.combine_chunks() for column in from_ipc(table).columns]
        for table in (index.parts, index.bodies, index.entries)
    )
    buffers = [None, pa.py_buffer(np.append(0, ends)), pa.py_buffer(data[text_start:])]
    parts = pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)
    return Payloads(parts, hashes, index.always_blobs, checksums, *bodies)
