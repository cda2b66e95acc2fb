"""Where each blob is in the files of `blobs`. No text is read to find out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from replaylake.lake.tables.files import DataFile
from replaylake.lake.tables.scan import open_parquet, read_group, values_of
from replaylake.runtime.storage import Store

# A tenant and a name.
BlobKey = tuple[str, bytes]

_EXCERPT_NAME_BYTES = 8
_COLUMNS = ("tenant_id", "sha256", "size")
_PLACE = np.dtype([("file", "u4"), ("group", "u4"), ("row", "u4"), ("size", "u4")])
_NO_EXCERPTS = np.empty(0, np.uint64), np.empty(0, _PLACE)


class Place(NamedTuple):
    file: int  # a position among the files
    group: int
    row: int
    size: int


def is_excerpt(name: bytes) -> bool:
    return len(name) == _EXCERPT_NAME_BYTES


class Prefixes:
    """The first four bytes of the names that a task may ask for, as big-endian numbers."""

    def __init__(self, numbers: NDArray[np.uint32]) -> None:
        self.numbers = np.sort(numbers)

    @classmethod
    def of(cls, names: Iterable[bytes]) -> "Prefixes":
        return cls(_prefixes(names))

    def have(self, numbers: NDArray[np.uint32]) -> NDArray[np.bool_]:
        return self.numbers.searchsorted(numbers) < self.numbers.searchsorted(numbers, "right")


def _prefixes(names: Iterable[bytes]) -> NDArray[np.uint32]:
    return np.frombuffer(b"".join([name[:4] for name in names]), ">u4").astype(np.uint32)


class BlobIndex:
    """Excerpts may be millions. So they are listed only when one is sought, in 24 bytes each."""

    def __init__(self, store: Store, files: Sequence[DataFile], only: Prefixes | None) -> None:
        """With `only`, other blobs count as missing, and take no memory."""
        self._only = only
        self._store = store
        self._files = files

    def find(self, key: BlobKey) -> Place | None:
        tenant, name = key
        if not is_excerpt(name):
            return self._whole.get(key) or self._whole_among_excerpts.get(key)
        names, places = self._excerpts.get(tenant, _NO_EXCERPTS)
        at = names.searchsorted(number := np.uint64(int.from_bytes(name)))
        return Place(*places[at].item()) if at < len(names) and names[at] == number else None

    def is_free(self, key: BlobKey) -> bool:
        """Whether it is sure that no stored blob has this name."""
        is_listed = not self._only or self._only.have(_prefixes([key[1]]))[0]
        return bool(is_listed) and self.find(key) is None

    def size(self, key: BlobKey) -> int:
        return place.size if (place := self.find(key)) else 0

    def has_whole(self, key: BlobKey) -> bool:
        """Never reads the excerpts' names."""
        return key in self._whole

    def excerpt_names(self, tenant: str) -> NDArray[np.uint64]:
        """As big-endian numbers, in order."""
        return self._excerpts.get(tenant, _NO_EXCERPTS)[0]

    @cached_property
    def _whole(self) -> dict[BlobKey, Place]:
        return self._whole_in(lambda least: not is_excerpt(least))

    @cached_property
    def _whole_among_excerpts(self) -> dict[BlobKey, Place]:
        """A file that another engine merged has both kinds in one row group."""
        return self._whole_in(is_excerpt)

    def _whole_in(self, is_wanted: Callable[[bytes], bool]) -> dict[BlobKey, Place]:
        return {
            (tenant, name): Place(file, group, row, size)
            for file, group, rows in self._rows(is_wanted, excerpts=False)
            for tenant, name, size, row in values_of(rows, *_COLUMNS, "row")
        }

    @cached_property
    def _excerpts(self) -> dict[str, tuple[NDArray[np.uint64], NDArray[np.void]]]:
        names, places = defaultdict(list), defaultdict(list)
        for file, group, rows in self._rows(lambda _: True, excerpts=True):
            for tenant in pc.unique(rows["tenant_id"]).to_pylist():
                own = rows.filter(pc.equal(rows["tenant_id"], tenant))
                found = np.empty(len(own), _PLACE)
                found["file"], found["group"] = file, group
                found["row"], found["size"] = own["row"].to_numpy(), own["size"].to_numpy()
                places[tenant].append(found)
                names[tenant].append(np.frombuffer(b"".join(own["sha256"].to_pylist()), ">u8"))
        excerpts = {}
        for tenant in names:
            order = (numbers := np.concatenate(names[tenant], dtype=np.uint64)).argsort()
            excerpts[tenant] = numbers[order], np.concatenate(places[tenant])[order]
        return excerpts

    def _rows(
        self, is_wanted: Callable[[bytes], bool], *, excerpts: bool
    ) -> Iterator[tuple[int, int, pa.Table]]:
        """The rows of one kind, from each row group whose least name is wanted."""
        for number, file in enumerate(self._files):
            with open_parquet(self._store, file) as parquet:
                column = parquet.schema_arrow.get_field_index("sha256")
                for group in range(parquet.num_row_groups):
                    if is_wanted(parquet.metadata.row_group(group).column(column).statistics.min):
                        rows = read_group(self._store, file, parquet, group, _COLUMNS)
                        rows = rows.append_column("row", pa.array(np.arange(len(rows))))
                        yield number, group, rows.filter(self._are_listed(rows["sha256"], excerpts))

    def _are_listed(self, names: pa.ChunkedArray, excerpts: bool) -> NDArray[np.bool_]:
        of_kind: NDArray[np.bool_] = (
            pc.binary_length(names).to_numpy() == _EXCERPT_NAME_BYTES
        ) == excerpts
        return of_kind & self._only.have(_prefixes(names.to_pylist())) if self._only else of_kind
