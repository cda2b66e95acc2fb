"""Cutting out of large parts what several people's calls repeat, such as retrieved documents."""

from collections.abc import Mapping, Sequence

import numpy as np

from replaylake.jobs.dedupe.anchors import find_anchors, middle_fingerprint
from replaylake.jobs.dedupe.repeats import Repeats, Span
from replaylake.lake.tables.files import DataFile
from replaylake.model.payloads.blob_index import Prefixes
from replaylake.model.payloads.blobs import Blob, BlobKey, BlobReader, excerpt_name
from replaylake.model.payloads.thread import BlobName, Part
from replaylake.runtime.batching import batched
from replaylake.runtime.storage import Store

_HIGH_HALF = np.uint64(32)
_KNOWN_BYTES = 128 << 20


class Excerpts:
    """One tenant's, as far as some texts need them."""

    def __init__(self, tenant: str, users: Mapping[bytes, str]) -> None:
        """`users` has each text's person."""
        self.tenant = tenant
        self._users = users
        self._anchors = find_anchors(b"".join(users))
        self.prefixes = Prefixes((self._anchors.fingerprints >> _HIGH_HALF).astype(np.uint32))
        self._names: dict[bytes, BlobName | None] = {}
        self.new: dict[BlobKey, Blob] = {}

    def cut(self, stored: BlobReader) -> dict[bytes, list[Part]]:
        """The pieces of each text that quotes any."""
        texts, users = list(self._users), list(self._users.values())
        passages = Repeats(texts, users, self._anchors, self._quoted(stored)).passages()
        cut = (
            (t, self._pieces(t, spans, stored)) for t, spans in zip(texts, passages, strict=True)
        )
        return {text: pieces for text, pieces in cut if len(pieces) > 1}

    def sizes(self) -> dict[BlobKey, int]:
        return {(self.tenant, name.sha256): len(text) for text, name in self._names.items() if name}

    def _quoted(self, stored: BlobReader) -> list[bytes]:
        """If there are too many, those that share their anchor with the fewest others."""
        names = stored.index.excerpt_names(self.tenant)
        names = names[self.prefixes.have((names >> _HIGH_HALF).astype(np.uint32))]
        _, sharing = np.unique(names >> _HIGH_HALF, return_counts=True)
        names = names[np.repeat(sharing, sharing).argsort(kind="stable")]
        keys = ((self.tenant, int(name).to_bytes(names.itemsize)) for name in names)
        fitting = next(batched(keys, _KNOWN_BYTES, stored.index.size), [])
        self._names = {data: BlobName(name) for (_, name), data in stored.read_many(fitting)}
        return list(self._names)

    def _pieces(self, text: bytes, passages: list[Span], stored: BlobReader) -> list[Part]:
        pieces: list[Part] = []
        position = 0
        for left, right in passages:
            if name := self._names.get(passage := text[left:right]) or self._add(passage, stored):
                pieces += [text[position:left], name] if left > position else [name]
                position = right
        return [*pieces, text[position:]]

    def _add(self, passage: bytes, stored: BlobReader) -> BlobName | None:
        if passage not in self._names:
            self._names[passage] = None
            if fingerprint := middle_fingerprint(passage):
                key = self.tenant, excerpt_name(fingerprint >> int(_HIGH_HALF), passage)
                # Names are short. If another passage has this one, the text stays in its row.
                if key not in self.new and stored.index.is_free(key):
                    self._names[passage] = BlobName(key[1])
                    self.new[key] = Blob(*key, len(passage), passage)
        return self._names[passage]


def excerpts_near(
    tenants: Sequence[Excerpts], store: Store, files: Sequence[DataFile]
) -> BlobReader:
    """The stored excerpts whose middle anchor is in one of these texts."""
    numbers = [np.empty(0, np.uint32), *(each.prefixes.numbers for each in tenants)]
    return BlobReader(store, files, Prefixes(np.concatenate(numbers)))
