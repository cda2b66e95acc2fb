"""64-bit checksums, signed so that they fit a Delta `long`. They are part of the lake format."""

import struct

from xxhash import xxh3_64_digest

_first_long = struct.Struct(">q").unpack_from


def as_long(digest: bytes) -> int:
    return _first_long(digest)[0]  # type: ignore[no-any-return]


def checksum(data: bytes) -> int:
    return _first_long(xxh3_64_digest(data))[0]  # type: ignore[no-any-return]
