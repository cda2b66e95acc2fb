"""Merging a slice of a day's threads, and taking out what turns out to be shared."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

from msgspec import Struct

from replaylake.ingest import staging
from replaylake.jobs.dedupe import sharing
from replaylake.jobs.dedupe.excerpts import Excerpts, excerpts_near
from replaylake.jobs.dedupe.grouping import to_join
from replaylake.jobs.dedupe.slices import Slice
from replaylake.lake.tables.files import DataFile, FileWriter
from replaylake.lake.writer import staging_key
from replaylake.model.payloads.blob_index import BlobIndex, Prefixes
from replaylake.model.payloads.blobs import SHARED_BYTES, Blob, BlobKey, blob_name
from replaylake.model.payloads.media import is_media
from replaylake.model.payloads.table import TEXT_GROUP_BYTES, write_threads
from replaylake.model.payloads.thread import BlobName, Part, Thread, ThreadBuilder
from replaylake.runtime.workers import Advance


class Sizes(Struct):
    bodies: int = 0  # if each body were kept whole
    parts: int = 0


@dataclass(frozen=True)
class MergeSlice:
    writer: FileWriter
    slice: Slice
    blob_files: Sequence[DataFile]
    shared: frozenset[int]  # marks of parts


@dataclass(frozen=True)
class Merged:
    files: list[DataFile]
    staged_blobs: str | None
    digests: dict[BlobKey, bytes]  # the SHA-256 of each of those
    sizes: Sizes


def merge_slice(task: MergeSlice, advance: Advance) -> Merged:
    merger = _Merger(task, sorted(task.slice.threads(task.writer.store), key=_owner))
    merged = list(merger.merge())
    small = task.slice.small_files.writer(task.writer)
    files = write_threads(task.writer, task.slice.day, (t for t in merged if t.subject))
    files += write_threads(
        small,
        task.slice.day,
        (t for t in merged if not t.subject),
        group_bytes=min(task.slice.small_group_bytes, TEXT_GROUP_BYTES),
    )
    key = f"{staging_key(task.writer.epoch)}.blobs" if merger.new_blobs else None
    if key:
        staging.save(task.writer.store, key, list(merger.new_blobs.values()))
    advance(1)
    digests = {name: blob_name(blob.data) for name, blob in merger.new_blobs.items()}
    return Merged(files, key, digests, merger.sizes)


class _Merger:
    """Lists only the stored blobs that its threads may need, so it does not grow with the lake."""

    def __init__(self, task: MergeSlice, threads: list[Thread]) -> None:
        self._task, self._threads = task, threads
        self._users: dict[str, dict[bytes, str]] = defaultdict(dict)  # by tenant and large part
        for thread in threads:
            for part in thread.parts:
                if len(part) >= SHARED_BYTES:
                    user = thread.subject or thread.records[0].trace_id
                    self._users[thread.tenant_id][part] = user
        self._names = {part: blob_name(part) for parts in self._users.values() for part in parts}
        names = chain(self._names.values(), *(thread.blobs for thread in threads))
        self._stored = BlobIndex(task.writer.store, task.blob_files, Prefixes.of(names))
        # What takes a large part's place: a blob, or its own text around excerpts.
        self._replaced: dict[str, dict[bytes, list[Part]]] = defaultdict(dict)
        self._sizes: dict[BlobKey, int] = {}
        self.new_blobs: dict[BlobKey, Blob] = {}
        self.sizes = Sizes()

    def merge(self) -> Iterator[Thread]:
        self._share_whole_parts()
        self._cut_excerpts()
        for (tenant, _), owned in groupby(self._threads, _owner):
            for pieces in to_join(owned):
                yield self._measured(_joined(pieces, self._replaced[tenant]))

    def _share_whole_parts(self) -> None:
        for tenant, parts in self._users.items():
            for part in parts:
                is_stored = self._stored.has_whole(key := (tenant, self._names[part]))
                if is_stored or sharing.mark(tenant, part) in self._task.shared:
                    self._replaced[tenant][part], self._sizes[key] = [BlobName(key[1])], len(part)
                    if not is_stored:
                        self.new_blobs[key] = Blob(*key, len(part), part)

    def _cut_excerpts(self) -> None:
        tenants = []
        for tenant, users in self._users.items():
            whole = self._replaced[tenant]
            if texts := {p: user for p, user in users.items() if p not in whole and _may_quote(p)}:
                tenants.append(Excerpts(tenant, texts))
        stored = excerpts_near(tenants, self._task.writer.store, self._task.blob_files)
        while tenants:
            excerpts = tenants.pop(0)
            self._replaced[excerpts.tenant] |= excerpts.cut(stored)
            self._sizes |= excerpts.sizes()
            self.new_blobs |= excerpts.new

    def _size(self, key: BlobKey) -> int:
        if key not in self._sizes:
            self._sizes[key] = self._stored.size(key)
        return self._sizes[key]

    def _measured(self, thread: Thread) -> Thread:
        sizes = [0, *map(len, thread.parts)]  # so that a part's number is its index
        self.sizes.parts += sum(sizes)
        sizes += [self._size((thread.tenant_id, name)) for name in reversed(thread.blobs)]
        bodies = [body for entry in thread.records for body in entry.numbers().values()]
        self.sizes.bodies += sum(map(sizes.__getitem__, chain.from_iterable(bodies)))
        return thread


def _may_quote(part: bytes) -> bool:
    """A stream repeats its own framing, which zstd stores better."""
    return not part.startswith((b"data:", b"event:")) and not is_media(part)


def _joined(pieces: list[Thread], replaced: Mapping[bytes, list[Part]]) -> Thread:
    first = pieces[0]
    if len(pieces) == 1 and replaced.keys().isdisjoint(first.parts):
        return first
    builder = ThreadBuilder()
    for piece in pieces:
        builder.add_thread(piece, replaced)
    return builder.build(first.day, first.ts, first.tenant_id, first.subject)


def _owner(thread: Thread) -> tuple[str, str]:
    return thread.tenant_id, thread.subject or ""
