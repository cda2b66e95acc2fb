import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import Enum, auto
from typing import Any, Literal

import zstandard
from msgspec import Struct

from replaylake.errors import UsageError

CHUNK_BYTES = 1 << 20
_TEMPORARY_ZSTD_LEVEL = -20  # such a file is read once, so time counts for more than size


class Failure(Enum):
    """Why a store did not give a file's bytes."""

    MISSING = auto()
    REFUSED = auto()
    OUTAGE = auto()  # the file may be sound, so nothing may be given up


class KmsKey(Struct, frozen=True):
    """A key that replaces the bucket's default one, for Delta logs and under these prefixes."""

    arn: str
    prefixes: tuple[str, ...]


class Entry(Struct, frozen=True):
    key: str
    size: int
    version: str  # changes whenever the content may have
    modified: datetime


class Leftover(Struct, frozen=True):
    """What S3 keeps out of sight: an old version, a delete marker or an unfinished upload."""

    key: str
    kind: Literal["version", "marker", "upload"]
    id: str
    modified: datetime


class Store(ABC):
    """Keys use "/". Failures are `OSError`s: a missing key is `FileNotFoundError`.

    Stores are pickled to reach workers, so they hold no connection.
    """

    url: str
    # pyarrow, DuckDB and deltalake tell these apart only in words. The first match counts.
    failure_words: tuple[tuple[Failure, tuple[str, ...]], ...] = ()

    def address(self, key: str) -> str:
        return f"{self.url.rstrip('/')}/{key}" if key else self.url

    def read(self, key: str) -> bytes:
        return b"".join(self.stream(key))

    @abstractmethod
    def stream(self, key: str) -> Iterator[bytes]: ...

    @abstractmethod
    def stat(self, key: str) -> Entry | None: ...

    @abstractmethod
    def write(self, key: str, data: bytes) -> None:
        """Write whole or not at all."""

    def write_temporary(self, key: str, chunks: Iterable[bytes]) -> None:
        """For `read_temporary` in the same run. A crash of the machine may damage it."""
        stream = zstandard.ZstdCompressor(_TEMPORARY_ZSTD_LEVEL, write_checksum=True).compressobj()
        self.write(key, b"".join([*map(stream.compress, chunks), stream.flush()]))

    def read_temporary(self, key: str) -> memoryview:
        return memoryview(zstandard.ZstdDecompressor().decompressobj().decompress(self.read(key)))

    def create(self, key: str, data: bytes) -> bool:
        """Write only if the key is absent, and say whether it was."""
        return self.swap(key, data, expected=None) is not None

    @abstractmethod
    def read_versioned(self, key: str) -> tuple[bytes, str]:
        """Give the content, and its version for `swap`."""

    @abstractmethod
    def swap(self, key: str, data: bytes, expected: str | None) -> str | None:
        """Write if the key has the expected version (None: is absent). Give the new version."""

    def ignores_conditions(self, existing_key: str) -> bool:
        return any(self.swap(existing_key, b"probe", wrong) for wrong in (None, '"0"'))

    def require_conditional_writes(self) -> None:
        """Refuse a server that ignores conditions: it would lose commits without an error."""
        key = f"state/probe-{secrets.token_hex(8)}"
        try:
            self.swap(key, b"first", expected=None)
            ignored = self.ignores_conditions(key)
        finally:
            self.delete([key])
        if ignored:
            raise UsageError(
                f"The server behind {self.url} ignores conditional writes (If-None-Match and "
                "If-Match), so two writers could lose data. Use AWS S3, MinIO or another that "
                "honours them.",
                safe=True,
            )

    def classify(self, error: Exception) -> Failure | None:
        """For an error of any library that read from this store. None: the store did its part."""
        if isinstance(error, FileNotFoundError):
            return Failure.MISSING
        if isinstance(error, PermissionError):
            return Failure.REFUSED
        for failure, words in self.failure_words:
            if any(word in str(error) for word in words):
                return failure
        return Failure.OUTAGE if getattr(error, "errno", None) is not None else None

    @abstractmethod
    def list(self, folder: str, *, recursive: bool = True) -> Iterator[Entry]:
        """List the files in a folder in a stable order, hidden ones included."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Remove files for good, old versions included. A missing key is not an error."""

    @abstractmethod
    def delete_unchanged(self, entries: Iterable[Entry]) -> set[str]:
        """Remove the files that are still as they were listed, and give their keys."""

    @abstractmethod
    def arrow_path(self, key: str) -> tuple[Any, str]:
        """Give a native pyarrow filesystem and the key's path in it."""

    def leftovers(self, folder: str) -> Iterator[Leftover]:
        return iter(())

    def stream_leftover(self, leftover: Leftover) -> Iterator[bytes]:
        return iter(())

    def delete_leftovers(self, leftovers: Iterable[Leftover]) -> None:  # noqa: B027 (none on disk)
        pass

    def delta_options(self) -> dict[str, str]:
        return {}

    def with_kms_key(self, key: KmsKey) -> "Store":
        """A store that has no such keys stays as it is."""
        return self

    def caller(self) -> str | None:
        """Who the server takes this process for."""
        return None

    def make_durable(self, key: str) -> None:  # noqa: B027 (object stores need nothing)
        """Flush a file that another library wrote."""

    def leaves_root(self, key: str) -> bool:
        """Say whether a link leads from this key to somewhere outside the root."""
        return False
