"""Sweeping `blobs`. A blob lives by its references, whatever its age."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from replaylake.errors import DamagedLakeError
from replaylake.ingest.removal.blob_uses import blob_uses
from replaylake.lake.plan import Change
from replaylake.lake.tables.delta import FileSwap
from replaylake.lake.tables.files import DataFile, FileWriter
from replaylake.lake.tables.rows import from_arrow
from replaylake.lake.tables.scan import read_groups, values_of
from replaylake.lake.writer import Writer
from replaylake.model.payloads.blobs import Blob, write_blobs

_SMALL_FILE_BYTES = 8 << 20


class SweptBlobs(Struct):
    kept: int = 0
    removed: int = 0


def require_blobs(writer: Writer) -> None:
    if missing := sum(uses.missing for uses in blob_uses(writer, writer.tables["payloads"].files)):
        raise DamagedLakeError(
            f"Stored payloads point at {missing:,} blobs that are missing, so nothing was "
            "removed. Restore them, or run `replaylake verify --repair` to regrade their calls.",
            safe=True,
        )


def sweep_blobs(
    writer: Writer,
    *,
    merge_small_files: bool = False,
    spares_tenant: Callable[[str], bool] | None = None,
) -> SweptBlobs:
    """Keep one copy of each blob that a thread points at."""
    files, swept = writer.tables["blobs"].files, SweptBlobs()
    is_gone: dict[DataFile, np.ndarray] = {}  # for each row of a file that loses any
    for uses in blob_uses(writer, writer.tables["payloads"].files):
        tenants = pc.unique(uses.stored["tenant_id"]).to_pylist()
        spared = pa.array(filter(spares_tenant, tenants) if spares_tenant else (), pa.string())
        is_wanted = pc.field("is_used") | pc.field("tenant_id").isin(spared)
        gone = uses.stored.filter(~(is_wanted & pc.field("is_first")))
        swept.kept += len(uses.stored) - len(gone)
        swept.removed += len(gone)
        by_file = gone.group_by("file", use_threads=False).aggregate([("row", "list")])
        for number, rows in values_of(by_file, "file", "row_list"):
            is_gone.setdefault(files[number], np.zeros(files[number].rows, bool))[rows] = True
    small = [file for file in files if merge_small_files and file.size < _SMALL_FILE_BYTES]
    rewritten = [file for file in files if file in is_gone or (len(small) > 1 and file in small)]
    change = Change()
    change.swap("blobs", writer.workers.call(_rewrite, writer.files, rewritten, is_gone))
    writer.commit(change, removing=True)
    return swept


def _rewrite(
    writer: FileWriter, files: Sequence[DataFile], is_gone: Mapping[DataFile, np.ndarray]
) -> FileSwap:
    def survivors(file: DataFile) -> Iterator[Blob]:
        start = 0
        for rows in read_groups(writer.store, file):
            group = slice(start, start := start + len(rows))
            yield from from_arrow(
                rows.filter(~is_gone[file][group]) if file in is_gone else rows, Blob
            )

    return FileSwap(
        write_blobs(writer, (b for file in files for b in survivors(file))), list(files)
    )
