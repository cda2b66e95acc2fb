"""Going through a batch's file once before its lines are read, to sum it up."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import Raw
from xxhash import xxh3_64_intdigest

from replaylake.model.records.batch_files import HASHES, SAMPLED, Summary
from replaylake.wire import jsontext
from replaylake.wire.apis import ON_SERVER
from replaylake.wire.limits import READER_FAULTS
from replaylake.wire.outgoing import HOSTED
from replaylake.wire.requests import read_request

Line = dict[str, Raw]
_TOKEN = re.compile(r"[A-Za-z]{1,6}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,2}|\n+")
_BETWEEN_MESSAGES = "\n.\n.\n"  # about as many tokens as a vendor puts there
_LONGEST_SAMPLE = 1 << 20
_UNKNOWN = -1, -1
_ADDS_INPUT = (*ON_SERVER, *HOSTED)


@dataclass
class Tally:
    """A file's requests, or its results."""

    count: int = 0
    digest: int = 0
    last: tuple[int, str] = (0, "")  # so that `request-10` comes after `request-9`
    has_answers: bool = False
    sample: dict[int, Line | None] = field(default_factory=dict)

    def add(self, custom_id: str, line: Line) -> None:
        name = _hash(custom_id)
        self.count, self.digest = self.count + 1, (self.digest + name) % HASHES
        self.last = max(self.last, (len(custom_id), custom_id))
        if len(self.sample) < SAMPLED or name < max(self.sample):
            is_usable = name not in self.sample and sum(map(len, line.values())) < _LONGEST_SAMPLE
            self.sample[name] = {k: text.copy() for k, text in line.items()} if is_usable else None
            if len(self.sample) > SAMPLED:
                del self.sample[max(self.sample)]

    def of_results(self, folder: str, count_tokens: Callable[[Line], int | None]) -> Summary:
        counts = {name: (line and count_tokens(line)) or -1 for name, line in self.sample.items()}
        return self._summary(folder, {name: (n, n) for name, n in counts.items()}, 0)

    def of_requests(self, folder: str) -> Summary:
        """Only requests with the same tools and model can be compared, and by what differs."""
        read = {name: _setup_and_text(line) for name, line in sorted(self.sample.items()) if line}
        setup = next((found[0] for found in read.values() if found), "")
        texts = {name: found[1] for name, found in read.items() if found and found[0] == setup}
        start = _common_start(list(texts.values()))
        end = _common_start([text[len(start) :][::-1] for text in texts.values()])
        sizes = {n: _tokens(text[len(start) : len(text) - len(end)]) for n, text in texts.items()}
        return self._summary(folder, sizes, _tokens(setup + start + end)[1])

    def _summary(self, folder: str, sizes: dict[int, tuple[int, int]], shared: int) -> Summary:
        sample = tuple((name, *sizes.get(name, _UNKNOWN)) for name in sorted(self.sample))
        last = _hash(self.last[1])
        return Summary(
            _hash(folder), self.count, self.digest, last, self.has_answers, sample, shared
        )


def _setup_and_text(line: Line) -> tuple[str, str] | None:
    """None if its size says nothing of its tokens, as with media or a provider's own tools."""
    with suppress(*READER_FAULTS, RecursionError):  # the vendor refuses it
        request = jsontext.loads(line.get("params") or line["body"])
        talk = read_request(request)
        is_only_text = len(talk.parts("text")) == sum(len(m["parts"]) for m in talk.messages)
        is_whole = not any(map(request.get, _ADDS_INPUT))
        if is_only_text and is_whole and all(tool["type"] == "function" for tool in talk.tools):
            said = ("".join(part["content"] for part in m["parts"]) for m in talk.messages)
            setup = str((request.get("model"), talk.tools, talk.output))
            return (setup, _BETWEEN_MESSAGES.join(said)) if talk.messages else None
    return None


def _common_start(texts: list[str]) -> str:
    lowest, highest = min(texts, default=""), max(texts, default="")
    differing = (n for n, (a, b) in enumerate(zip(lowest, highest, strict=False)) if a != b)
    return lowest[: next(differing, len(lowest))]


def _tokens(text: str) -> tuple[int, int]:
    """About the fewest and the most. Other scripts differ far more than English does."""
    usual = len(_TOKEN.findall(text))
    other_bytes = len(jsontext.to_bytes(text)) - len(text.encode("ascii", "ignore"))
    return usual + other_bytes // 8, usual * 13 // 10 + other_bytes // 2 + 3


def _hash(text: str) -> int:
    return xxh3_64_intdigest(jsontext.to_bytes(text)) % HASHES
