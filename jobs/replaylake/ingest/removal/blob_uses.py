"""Which blobs some threads point at. A lake may have more names than fit in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from replaylake.lake.tables.files import DataFile
from replaylake.lake.tables.scan import read_groups
from replaylake.lake.writer import Writer
from replaylake.runtime.storage import Store

_NAMES_AT_ONCE = 400_000
_LAST_BYTES = [bytes([byte]) for byte in range(256)]  # of a name, which ends in a digest
_STORED = pa.schema(
    [
        ("key", pa.binary()),
        ("tenant_id", pa.string()),
        ("size", pa.int64()),
        ("file", pa.int32()),  # a position among the table's files
        ("row", pa.int64()),
    ]
)


@dataclass(frozen=True)
class BlobUses:
    """Of one share of the names."""

    stored: pa.Table  # as `_STORED`, with `is_used`, and `is_first` among the copies of a blob
    missing: int


def blob_uses(writer: Writer, files: Sequence[DataFile]) -> Iterator[BlobUses]:
    """Only `payloads` points at blobs. Threads in the archive carry their own copies."""
    workers, blob_files = writer.workers, writer.tables["blobs"].files
    count = min(sum(file.rows for file in blob_files) // _NAMES_AT_ONCE + 1, len(_LAST_BYTES))
    for endings in (_LAST_BYTES[first::count] for first in range(count)):
        named = partial(_named_by, writer.store, endings)
        used = _distinct(workers.each(named, workers.shares(files, smallest=1)))
        stored = workers.call(_stored_in, writer.store, endings, blob_files)
        keys = stored["key"].combine_chunks()
        is_first = pc.index_in(keys, keys).to_numpy() == np.arange(len(keys))
        is_used = pc.is_in(keys, used).to_numpy(zero_copy_only=False)
        stored = stored.append_column("is_used", pa.array(is_used))
        stored = stored.append_column("is_first", pa.array(is_first))
        yield BlobUses(stored, len(used) - int(np.sum(is_used & is_first)))


def _named_by(store: Store, endings: list[bytes], files: Iterable[DataFile]) -> pa.Array:
    def keys(rows: pa.Table) -> pa.Array:
        names = pc.list_flatten(rows["blobs"])
        tenants = rows["tenant_id"].take(pc.list_parent_indices(rows["blobs"]))
        return pc.unique(_keys(tenants, names).filter(_ends_in(endings, names)))

    groups = (rows for file in files for rows in read_groups(store, file, ["tenant_id", "blobs"]))
    return _distinct(map(keys, groups))


def _stored_in(store: Store, endings: list[bytes], files: Sequence[DataFile]) -> pa.Table:
    tables = [_STORED.empty_table()]
    for number, file in enumerate(files):
        start = 0
        for rows in read_groups(store, file, ["tenant_id", "sha256", "size"]):
            tenants, names, sizes = rows.columns
            places = np.full(len(rows), number), np.arange(start, start := start + len(rows))
            found = pa.table([_keys(tenants, names), tenants, sizes, *places], schema=_STORED)
            tables.append(found.filter(_ends_in(endings, names)))
    return pa.concat_tables(tables).combine_chunks()


def _keys(tenants: pa.ChunkedArray, names: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(tenants.cast(pa.binary()), names, b"\0")  # no id holds a NUL


def _ends_in(endings: list[bytes], names: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.is_in(pc.binary_slice(pc.binary_reverse(names), 0, 1), pa.array(endings))


def _distinct(arrays: Iterable[pa.Array]) -> pa.Array:
    held, added = [], 0
    for array in arrays:
        held.append(array)
        if (added := added + len(array)) > _NAMES_AT_ONCE:
            held, added = [pc.unique(pa.chunked_array(held))], 0
    return pc.unique(pa.chunked_array(held, pa.binary()))
