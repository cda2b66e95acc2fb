import errno
import fcntl
import hashlib
import mmap
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from xxhash import xxh3_64, xxh3_64_digest

from replaylake.runtime.storage.store import CHUNK_BYTES, Entry, Failure, Store

_SET_ASIDE = re.compile(r"\.(?P<name>.+)\.(?P<identity>[0-9a-f]{8})\.del", re.DOTALL)
_NAME_BYTES = 255
_CHECKSUM_BYTES = 8


class LocalStore(Store):
    failure_words = (
        (Failure.MISSING, ("No such file or directory",)),
        (Failure.REFUSED, ("Permission denied",)),
        (Failure.OUTAGE, ("[errno ", "(os error ")),
    )

    def __init__(self, root: Path) -> None:
        self.root = root
        self.url = str(root)

    def stream(self, key: str) -> Iterator[bytes]:
        with (self.root / key).open("rb", buffering=0) as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def stat(self, key: str) -> Entry | None:
        return _entry(key, self.root / key)

    def write(self, key: str, data: bytes) -> None:
        with self._draft(key, [data]) as draft:
            draft.replace(self.root / key)

    def write_temporary(self, key: str, chunks: Iterable[bytes]) -> None:
        """Neither compressed nor flushed: it is mostly gone before it leaves the page cache."""
        with self._draft(key, _with_checksum(chunks), is_durable=False) as draft:
            draft.replace(self.root / key)

    def read_temporary(self, key: str) -> memoryview:
        with (self.root / key).open("rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        if xxh3_64_digest(data := mapped[:-_CHECKSUM_BYTES]) != mapped[-_CHECKSUM_BYTES:]:
            raise OSError(errno.EIO, "The file is not as it was written", self.address(key))
        return data

    def create(self, key: str, data: bytes) -> bool:
        with self._draft(key, [data]) as draft:
            try:
                os.link(draft, self.root / key)
            except FileExistsError:
                return False
        return True

    def read_versioned(self, key: str) -> tuple[bytes, str]:
        data = self.read(key)
        return data, _content_version(data)

    def swap(self, key: str, data: bytes, expected: str | None) -> str | None:
        if expected is None:
            return _content_version(data) if self.create(key, data) else None
        with self._draft(key, [data]) as draft, _opened(draft.parent) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if not self.stat(key) or self.read_versioned(key)[1] != expected:
                return None
            draft.replace(self.root / key)
        return _content_version(data)

    def require_conditional_writes(self) -> None:
        """The system's hard links and locks need no probe."""

    def list(self, folder: str, *, recursive: bool = True) -> Iterator[Entry]:
        return self._walk(folder, os.path.realpath(self.root / folder), recursive, ())

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.root / key).unlink(missing_ok=True)

    def delete_unchanged(self, entries: Iterable[Entry]) -> set[str]:
        """A file is renamed first, so that the last look at it and its removal cannot be parted."""
        deleted = set()
        for entry in entries:
            path = self.root / entry.key
            with suppress(FileNotFoundError):
                identity = _identity(path)
                now = self.stat(entry.key)
                if not now or (now.size, now.version) != (entry.size, entry.version):
                    continue
                aside = path.with_name(f".{path.name}.{identity}.del")
                if len(os.fsencode(aside.name)) > _NAME_BYTES:
                    path.unlink()
                elif not _finish_deleting(path.rename(aside)):
                    continue
                deleted.add(entry.key)
        return deleted

    def arrow_path(self, key: str) -> tuple[Any, str]:
        from pyarrow.fs import LocalFileSystem

        return LocalFileSystem(), self.address(key)

    def make_durable(self, key: str) -> None:
        _sync(self.root / key)
        _sync((self.root / key).parent)

    def leaves_root(self, key: str) -> bool:
        return not (self.root / key).resolve().is_relative_to(self.root)

    def _walk(
        self, folder: str, real: str, recursive: bool, parents: tuple[str, ...]
    ) -> Iterator[Entry]:
        if real in parents:  # a link back up the tree
            return
        children = []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(real) as found:
            children = sorted(found, key=lambda child: child.name)
        refused = None
        for child in children:
            key = f"{folder}/{child.name}" if folder else child.name
            try:
                if child.is_dir():
                    if recursive:
                        path = os.path.realpath(child) if child.is_symlink() else child.path
                        yield from self._walk(key, path, recursive, (*parents, real))
                elif _SET_ASIDE.fullmatch(child.name) and os.access(real, os.W_OK):
                    _finish_deleting(Path(child.path))  # for a job that was killed
                elif entry := _entry(key, child):
                    yield entry
            except OSError as error:  # such as for lost+found, which must not hide the rest
                refused = refused or error
        if refused:
            raise refused

    @contextmanager
    def _draft(self, key: str, chunks: Iterable[bytes], is_durable: bool = True) -> Iterator[Path]:
        path = self.root / key
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            _sync(path.parent.parent)
        # The draft keeps the final name, so that a sweep can tell whose it is.
        draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
        try:
            with draft.open("xb") as file:
                file.writelines(chunks)
                if is_durable:
                    file.flush()
                    os.fsync(file.fileno())
            yield draft
            if is_durable:
                _sync(path.parent)
        except OSError as error:
            error.filename = error.filename or str(path)  # a full disk does not say which
            raise
        finally:
            draft.unlink(missing_ok=True)


def _with_checksum(chunks: Iterable[bytes]) -> Iterator[bytes]:
    checksum = xxh3_64()
    for chunk in chunks:
        checksum.update(chunk)
        yield chunk
    yield checksum.digest()


def _entry(key: str, file: "Path | os.DirEntry[str]") -> Entry | None:
    try:
        status = file.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    # `cp -p` and rsync keep size and mtime, but nothing keeps ctime.
    version = f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    return Entry(key, status.st_size, version, datetime.fromtimestamp(status.st_mtime, UTC))


def _identity(path: Path) -> str:
    """What a rename keeps."""
    status = path.stat()
    return _content_version(b"%d-%d-%d" % (status.st_ino, status.st_mtime_ns, status.st_size))[:8]


def _finish_deleting(aside: Path) -> bool:
    """Delete a file that was set aside, or put it back if it is not the one that was meant."""
    meant = _SET_ASIDE.fullmatch(aside.name)
    assert meant
    with suppress(FileNotFoundError):  # a listing has done it
        if _identity(aside) != meant["identity"]:
            names = (meant["name"], f"{meant['identity']}-{meant['name']}")
            aside.rename(aside.with_name(names[os.path.lexists(aside.with_name(names[0]))]))
            return False
        aside.unlink()
    return True


def _content_version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _sync(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
