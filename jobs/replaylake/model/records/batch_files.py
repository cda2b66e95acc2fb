"""What a batch's file says as a whole, by which two files show whether they are one batch's.

Each line carries its file's summary, so that a pair still depends only on its own records.
"""

from functools import lru_cache
from itertools import permutations

import msgspec
from msgspec import Struct

HASHES = 1 << 24  # too few to tell whose id it was
SAMPLED = 24
_MOST_MISFITS = 0.2  # of the comparisons. Another batch's counts fail half of them.
_HIDDEN_TOKENS = 2000  # that a server may add to every request
_FEW_TOKENS = 20
_CONVINCING_COUNTS = 8
_PROVING_FITS = 40  # comparisons, of which at most one in 20 may fail


class Summary(Struct, frozen=True, array_like=True, omit_defaults=True):
    """Of a file's requests, or of its results."""

    folder: int
    count: int
    digest: int  # the sum of the hashes of its `custom_id`s
    last: int  # the hash of the highest of them
    has_answers: bool = False
    # The ids with the lowest hashes, so that both files sample the same. Each has the fewest and
    # the most tokens of a request's own text, or a result's input tokens twice. -1 is unknown.
    sample: tuple[tuple[int, int, int], ...] = ()
    shared: int = 0  # the most tokens of what all those requests have in common

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def bare(self) -> "Summary":
        """All that an output file's lines need of its error file, and the other way round."""
        return Summary(self.folder, self.count, self.digest, self.last, self.has_answers)


class Verdict(Struct, frozen=True):
    is_shown: bool  # the files are one batch's, as far as anything in them can tell
    is_refuted: bool  # whatever their names say
    is_proven: bool = False  # the counts follow the requests' lengths too well for chance


@lru_cache(maxsize=1024)
def read(text: str) -> Summary:
    return msgspec.json.decode(text, type=Summary)


@lru_cache(maxsize=1 << 16)  # each input of a folder may meet each output
def compare(of_request: tuple[str, ...], of_result: tuple[str, ...]) -> Verdict:
    """A file that was read while it grew has several summaries, and any one of them may fit."""
    results = list(map(read, of_result))
    others = [summary for summary in results if not summary.sample]
    found = [_compare(read(q), r, others) for q in of_request for r in results if r.sample]
    is_refuted = bool(found) and all(verdict.is_refuted for verdict in found)
    return Verdict(any(v.is_shown for v in found), is_refuted, any(v.is_proven for v in found))


def _compare(asked: Summary, answered: Summary, others: list[Summary]) -> Verdict:
    if not _is_within(*sorted((asked, answered), key=lambda summary: summary.count)):
        return Verdict(is_shown=False, is_refuted=True)
    counts = {name: tokens for name, tokens, _ in answered.sample if tokens > 0}
    lines = [(low, high, counts[n]) for n, low, high in asked.sample if low >= 0 and n in counts]
    fits, misfits = _weigh(lines, asked.shared)
    if misfits > _MOST_MISFITS * (fits + misfits):
        return Verdict(False, is_refuted=len({line[2] for line in lines}) >= _CONVINCING_COUNTS)
    # A smaller batch that counts its ids from 1 looks like a part of a larger one.
    is_whole = asked.last == answered.last or any(
        (answered.count + other.count, (answered.digest + other.digest) % HASHES)
        == (asked.count, asked.digest)
        for other in others
    )
    is_proven = fits >= max(_PROVING_FITS, 20 * misfits)
    return Verdict(is_whole or fits > 0, is_refuted=False, is_proven=is_proven)


def _is_within(smaller: Summary, larger: Summary) -> bool:
    if smaller.count == larger.count:
        return smaller.digest == larger.digest
    names = {name for name, _, _ in larger.sample}
    reach = max(names) if larger.count > SAMPLED else HASHES
    return all(name in names for name, _, _ in smaller.sample if name <= reach)


def _weigh(lines: list[tuple[int, int, int]], shared: int) -> tuple[int, int]:
    """How often a clearly longer request has the higher count, and how often a count is amiss."""
    fits = 0
    misfits = sum(tokens > 3 * (high + shared) + _HIDDEN_TOKENS for _, high, tokens in lines)
    slack = _FEW_TOKENS if len({tokens for _, _, tokens in lines}) == 1 else 0  # a rough count
    for (low, high, tokens), (other_low, other_high, other_tokens) in permutations(lines, 2):
        more = tokens - other_tokens
        if more > 3 * high - other_low / 3 + _FEW_TOKENS:
            misfits += 1
        elif (longer := low - other_high) > slack:
            fits += more > longer / 3
            misfits += more <= longer / 3
    return fits, misfits
