"""Replacing e-mail addresses and other patterns with tokens that are stable within a tenant."""

import hmac
import json
import re
from base64 import b64decode, b64encode
from bisect import bisect
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote

from .addresses import EMAIL as EMAIL
from .streams import Stream

_ESCAPE = re.compile(
    r"\\{1,8}(u[0-9a-fA-F]{4}|[nrt])|%(?i:[0-7][0-9a-f]|[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3})"
)
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_TOKEN = re.compile(r"<[^<>:]+:[0-9a-f]{16}>")
_BASE64 = re.compile(
    r"(data:[^,]{0,100},)?((?:[\w+/-]{64,76}+\r?\n)*+[\w+/-]*+={0,2}\s{0,2})", re.ASCII
)
_BINARY = re.compile(rb"^%PDF|[\x00-\x08\x0e-\x19]")
_UTF16 = {BOM_UTF16_LE: "utf-16-le", BOM_UTF16_BE: "utf-16-be"}
_SHORTEST_BASE64 = 8
_SHORTEST_BINARY = 200  # anything shorter may be a word or a number
_LONGEST_KEY = 2000  # keys and tokens are written in the alphabet of URLs too
_EVENT = re.compile(r"^(data: ?)([^\r\n]*)", re.MULTILINE)
_SHORTEST_KEY = 16
_LONGEST_ADDRESS = 320


class Mask:
    def __init__(self, key: str | bytes, patterns: Mapping[str, str] | None = None) -> None:
        """`patterns` are regular expressions by name. The default is `{"email": EMAIL}`."""
        self._key = key.encode() if isinstance(key, str) else key
        if len(self._key) < _SHORTEST_KEY:
            raise ValueError(f"A mask's key needs {_SHORTEST_KEY} bytes, or tokens can be guessed.")
        given = {"email": EMAIL} if patterns is None else patterns
        self._patterns = {name: re.compile(pattern) for name, pattern in given.items()}

    def token(self, tenant: str, name: str, found: str) -> str:
        message = json.dumps([tenant, name, found.lower()]).encode()
        return f"<{name}:{hmac.digest(self._key, message, 'sha256').hex()[:16]}>"

    def text(self, tenant: str, text: str) -> str:
        if len(text) >= _SHORTEST_BASE64 and (packed := _BASE64.fullmatch(text)):
            prefix, data = packed[1] or "", packed[2]
            alphabet = b"-_" if "-" in data or "_" in data else None  # as Google's SDK sends it
            if masked := self._file(tenant, data, alphabet):
                return prefix + masked
            if len(data) >= (_LONGEST_KEY if alphabet else _SHORTEST_BINARY):
                return text
        if text.lstrip().startswith(("{", "[")) and _parsed(text) is not None:
            return self._json(tenant, text)
        token_edges = [edge for found in _TOKEN.finditer(text) for edge in found.span()]
        pieces, position = [], 0
        for start, minus_end, name, meant in sorted(self._matches(text)):
            if bisect(token_edges, start) % 2:  # inside a token
                continue
            if start >= position:
                pieces += [text[position:start], self.token(tenant, name, meant)]
            position = max(position, -minus_end)
        return "".join(pieces) + text[position:]

    def response(self, tenant: str, body: str) -> str:
        """An address may be spelt over several events of a stream, or over log probabilities."""
        stream = Stream(body)
        stream.drop_logprobs()
        stream.edit(partial(self.text, tenant))
        if not _EVENT.search(body := str(stream)):
            return self.text(tenant, body)

        def rewrite(found: re.Match[str]) -> str:
            if _parsed(found[2]) is None:  # the end mark, or an event cut short
                return found[0] if found[2] == "[DONE]" else found[1]
            return found[1] + self._json(tenant, found[2])

        return _EVENT.sub(rewrite, body)

    def _file(self, tenant: str, packed: str, alphabet: bytes | None) -> str | None:
        """An attached text, such as a CSV, if it has a match."""
        # Bytes of another encoding, as in a spreadsheet's CSV, stay as they are.
        errors = "surrogateescape" if len(packed) >= _SHORTEST_BINARY else "strict"
        try:
            head = b64decode("".join(packed[:512].split())[:256] + "==", alphabet)
            if head[:2] not in _UTF16 and _BINARY.search(head):
                return None
            encoding = _UTF16.get(head[:2], "utf-8")
            plain = b64decode(packed + "==", alphabet).decode(encoding, errors)
            masked = self.text(tenant, plain)
            data = masked.encode(encoding, errors)
        except ValueError:
            return None
        return None if masked == plain else b64encode(data, alphabet).decode()

    def _matches(self, text: str) -> Iterator[tuple[int, int, str, str]]:
        """Also through the escapes of a URL, or of JSON that is quoted in prose or cut short."""
        plain, place = _unescaped(text)
        for name, pattern in self._patterns.items():
            is_email = pattern.pattern == EMAIL
            spans = _addresses(pattern, plain) if is_email else _spans(pattern, plain)
            yield from ((place(start), -place(end), name, plain[start:end]) for start, end in spans)
            if plain != text and not is_email:
                yield from ((s, -e, name, text[s:e]) for s, e in _spans(pattern, text))

    def _json(self, tenant: str, text: str) -> str:
        """Each string is masked as what it means, and all else stays byte for byte."""

        def replace(found: re.Match[str]) -> str:
            value = json.loads(found[0], strict=False)
            masked = self.text(tenant, value)
            return found[0] if masked == value else _dumped(masked)

        return _STRING.sub(replace, text)


def _spans(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, int]]:
    return (found.span() for found in pattern.finditer(text) if found[0])


def _addresses(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, int]]:
    """The pattern starts only at a word's start, and would miss the second of `a@x.org+b@x.org`."""
    end = 0 if "@" in text else len(text)
    while found := pattern.search(text, end):
        yield found.start(), (end := found.end())
        while joined := pattern.match(text[end : end + _LONGEST_ADDRESS]):
            yield end, (end := end + joined.end())


def _unescaped(text: str) -> tuple[str, Callable[[int], int]]:
    """Also gives a function from a position in the result to its position in `text`."""
    ends, shifts = [0], [0]

    def decode(found: re.Match[str]) -> str:
        meant = json.loads(f'"\\{found[1]}"') if found[1] else unquote(found[0])
        shifts.append(shifts[-1] + len(found[0]) - len(meant))
        ends.append(found.end() - shifts[-1])
        return str(meant)

    return _ESCAPE.sub(decode, text), lambda at: at + shifts[bisect(ends, at) - 1]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def _dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
