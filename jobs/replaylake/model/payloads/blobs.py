"""The `blobs` table: whole parts under their SHA-256, and excerpts of parts under short names."""

import hashlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa
from msgspec import Struct

from replaylake.errors import DamagedLakeError
from replaylake.lake.tables.files import DataFile, FileWriter
from replaylake.lake.tables.rows import to_arrow
from replaylake.lake.tables.scan import open_parquet, read_group
from replaylake.model.payloads.blob_index import BlobIndex, Place, Prefixes
from replaylake.model.payloads.blob_index import BlobKey as BlobKey
from replaylake.model.payloads.blob_index import is_excerpt as is_excerpt
from replaylake.runtime.storage import Store

if TYPE_CHECKING:
    from replaylake.model.payloads.thread import Thread

SHARED_BYTES = 1024  # from this size, a part that several subjects use is worth a 32-byte name
LARGE_BYTES = 256 << 10  # from this size, any part is
_GROUP_BYTES = 1 << 20
_CACHED_GROUPS = 16
_KEY = ("tenant_id", "sha256")
_PRELOADED_BYTES = 64 << 20


class Blob(Struct, gc=False):
    tenant_id: str
    sha256: bytes
    size: int
    data: bytes

    def matches_its_name(self) -> bool:
        digest = blob_name(self.data)
        return self.sha256[4:] == digest[:4] if is_excerpt(self.sha256) else self.sha256 == digest


class BlobReader:
    def __init__(
        self, store: Store, files: Sequence[DataFile], only: Prefixes | None = None
    ) -> None:
        self._store = store
        self._files = files
        self.index = BlobIndex(store, files, only)
        self._group = lru_cache(maxsize=_CACHED_GROUPS)(self._read_group)
        self._preloaded: dict[BlobKey, bytes] = {}
        self._coming: deque[list[BlobKey]] = deque()
        self._times_coming: Counter[BlobKey] = Counter()

    def __contains__(self, key: BlobKey) -> bool:
        return self.index.find(key) is not None

    def has_whole(self, key: BlobKey) -> bool:
        return self.index.has_whole(key)

    def read(self, tenant: str, name: bytes) -> bytes:
        key = tenant, name
        if key not in self._preloaded and self._times_coming[key]:
            self._preload_from(key)
        if (data := self._preloaded.get(key)) is not None:
            return data
        if (place := self.index.find(key)) is None:
            raise DamagedLakeError(
                f"The blob {name.hex()} of tenant {tenant} is missing.",
                safe="A stored blob is missing. Run `replaylake verify`.",
            )
        return self._read_at(place)

    def read_many(self, keys: Iterable[BlobKey]) -> Iterator[tuple[BlobKey, bytes]]:
        """Those that exist, in the order that reads each row group once."""
        places = [(place, key) for key in set(keys) if (place := self.index.find(key))]
        return ((key, self._read_at(place)) for place, key in sorted(places))

    def preload(self, threads: Iterable["Thread"]) -> None:
        """Call before reading these threads in order. Their excerpts lie all over the table."""
        self._coming = deque(
            [(thread.tenant_id, name) for name in thread.blobs if is_excerpt(name)]
            for thread in threads
        )
        self._times_coming = Counter(chain.from_iterable(self._coming))

    def _preload_from(self, first: BlobKey) -> None:
        """Load the excerpts of the next thread with this one, and of as many more as fit."""
        keys: set[BlobKey] = set()
        size = 0
        while self._coming and size < _PRELOADED_BYTES:
            self._times_coming.subtract(of_thread := self._coming.popleft())
            if keys or first in of_thread:
                size += sum(map(self.index.size, set(of_thread) - keys))
                keys.update(of_thread)
        self._preloaded = {key: data for key, data in self._preloaded.items() if key in keys}
        self._preloaded.update(self.read_many(keys - self._preloaded.keys()))

    def _read_at(self, place: Place) -> bytes:
        return bytes(self._group(place.file, place.group)[place.row].as_py())

    def _read_group(self, number: int, group: int) -> pa.ChunkedArray:
        with open_parquet(self._store, file := self._files[number]) as parquet:
            return read_group(self._store, file, parquet, group, ["data"])["data"]


def blob_name(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def excerpt_name(anchor: int, data: bytes) -> bytes:
    """Four bytes by which `dedupe` finds it again, and four of its SHA-256."""
    return anchor.to_bytes(4) + blob_name(data)[:4]


def write_blobs(writer: FileWriter, blobs: Iterable[Blob]) -> list[DataFile]:
    return writer.write_groups("blobs", None, _row_groups(blobs))


def _row_groups(blobs: Iterable[Blob]) -> Iterator[pa.Table]:
    """A row group holds one kind, so that its statistics tell which."""
    groups: dict[bool, list[Blob]] = {False: [], True: []}
    sizes = dict.fromkeys(groups, 0)
    for blob in blobs:
        groups[kind := is_excerpt(blob.sha256)].append(blob)
        sizes[kind] += blob.size
        if sizes[kind] >= _GROUP_BYTES:
            yield to_arrow("blobs", groups[kind])
            groups[kind], sizes[kind] = [], 0
    yield from (to_arrow("blobs", group) for group in groups.values())
