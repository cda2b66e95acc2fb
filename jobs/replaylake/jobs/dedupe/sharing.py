"""Which large parts several people use. It takes 16 bytes to note a part and its user.

Two parts with one mark would at worst both become blobs, each under its own name.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from replaylake.lake.tables.files import DataFile
from replaylake.lake.tables.scan import read_groups
from replaylake.model.payloads.blobs import SHARED_BYTES
from replaylake.runtime.checksum import checksum
from replaylake.runtime.storage import Store
from replaylake.runtime.workers import Advance

_USE = np.dtype([("part", "i8"), ("user", "i8")])
_COLUMNS = ("tenant_id", "subject", "records.list.element.trace_id", "parts.list.element")


def mark(tenant: str, part: bytes) -> int:
    return checksum(tenant.encode()) ^ checksum(part)


def large_parts(task: tuple[Store, Sequence[DataFile]], advance: Advance) -> NDArray[np.void]:
    store, files = task
    groups = (rows for file in files for rows in read_groups(store, file, _COLUMNS))
    return np.fromiter((use for rows in groups for use in _uses(rows)), _USE)


def shared_parts(found: Sequence[NDArray[np.void]]) -> frozenset[int]:
    """Their marks."""
    uses = np.concatenate([np.empty(0, _USE), *found])
    order = uses["part"].argsort()
    parts, users = uses["part"][order], uses["user"][order]
    return frozenset(parts[1:][(parts[1:] == parts[:-1]) & (users[1:] != users[:-1])].tolist())


def _uses(rows: pa.Table) -> Iterator[tuple[int, int]]:
    parts = pc.list_flatten(rows["parts"])
    is_large = pc.greater_equal(pc.binary_length(parts), SHARED_BYTES)
    threads = pc.list_parent_indices(rows["parts"]).filter(is_large)
    # Threads with no subject may each be somebody else's.
    users = pc.coalesce(rows["subject"], pc.struct_field(pc.list_element(rows["records"], 0), 0))
    columns = rows["tenant_id"].take(threads), users.take(threads), parts.filter(is_large)
    for tenant, user, part in zip(*(column.to_pylist() for column in columns), strict=True):
        yield mark(tenant, part), checksum(user.encode())
