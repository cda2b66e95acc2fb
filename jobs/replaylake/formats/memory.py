"""What readers remember of earlier requests, within a limit of bytes."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec
from xxhash import xxh3_64_intdigest

T = TypeVar("T")

_MOST_BYTES = 40 << 20
_GENERATION_BYTES = 32 << 20
_BYTES_PER_PIECE = 250
_BYTES_PER_REQUEST = 2 << 10  # its objects, which outweigh a small body
_pack = msgspec.msgpack.Encoder().encode


class Readings(dict[bytes, T]):
    """Reads each text once. When it is full it starts again, and takes over what is asked for."""

    def __init__(self, read: Callable[[bytes], T]) -> None:
        self._read, self._size = read, 0
        self._earlier: dict[bytes, T] = {}

    def __missing__(self, text: bytes) -> T:
        if self._size > _GENERATION_BYTES:
            self._earlier, self._size = self.copy(), 0
            self.clear()
        self._size += len(text) + _BYTES_PER_PIECE
        found = self[text] = self._earlier.pop(text) if text in self._earlier else self._read(text)
        return found


def remembered(read: Callable[[Any], T], most_bytes: int = 4 << 20) -> Callable[[Any], T]:
    """For a pure function of a JSON value. Its results are shared, so nobody may change them.

    Unlike `lru_cache`, this takes lists and objects, tells 1 from 1.0, and is quick on long text.
    """
    known: dict[int, tuple[bytes, T]] = {}
    size = 0

    def recall(value: Any) -> T:
        nonlocal size
        try:
            text = _pack(value)
        except (UnicodeEncodeError, OverflowError):
            return read(value)
        found = known.get(key := xxh3_64_intdigest(text))
        if found is None or found[0] != text:
            if size > most_bytes:
                known.clear()
                size = 0
            size += len(text) + _BYTES_PER_PIECE
            found = known[key] = text, read(value)
        return found[1]

    return recall


class Latest(Generic[T]):
    """The latest request of each conversation."""

    def __init__(self) -> None:
        self._requests: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._size = 0

    def take(self, conversation: str) -> T | None:
        request, size = self._requests.pop(conversation, (None, 0))
        self._size -= size
        return request

    def put(self, conversation: str, request: T, size: int) -> None:
        """Call `take` first."""
        self._requests[conversation] = request, size + _BYTES_PER_REQUEST
        self._size += size + _BYTES_PER_REQUEST
        while self._size > _MOST_BYTES:
            self._size -= self._requests.popitem(last=False)[1][1]
