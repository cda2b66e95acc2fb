"""Exact ids for the models of genai-prices, which itself matches them by prefix and pattern.

An id is accepted only if genai-prices resolves it to the model, and it is one of the names that
the model's patterns spell out, give or take a date, a version or a Bedrock region.
"""

import re
from collections.abc import Iterable, Iterator

from genai_prices import types

_REGION = r"(?:us|eu|apac|au|jp|ca|us-gov)\."
_REGIONS = ("", "us.", "eu.", "apac.", "au.", "jp.", "ca.", "us-gov.")
# The source has the prices of the US. Only these two makers' are the same in every region.
_PRICED_BY_REGION = re.compile(r"(?:eu|apac|au|jp|ca)\.(?!anthropic\.|openai\.)|us-gov\.")
_VERSION = re.compile(r"-v\d+(:\d+)?$")
_DATE = re.compile(r"([-@]20\d{6}|-20\d\d-\d\d-\d\d|-\d\d-20\d\d|-latest|@default)$")
_FINE_TUNED = re.compile(r"^(ft:[^:]+):.*")  # the rest is its owner's name for it
_BEDROCK_VENDOR = re.compile(r"^([a-z0-9-]+\.)+(?=[a-z])")
# Ids that vendors return and the source matches only by pattern. Any other is priced once it is in
# the lake, by the next import.
_UNSPELT = (
    *("gpt-5-nano-2025-08-07", "gpt-4.5-preview-2025-02-27", "gpt-5.6-luna-2026-07-09"),
    *("gpt-5.6-sol-2026-07-09", "gpt-5.6-terra-2026-07-09", "gpt-6-astra-2026-09-03"),
    *("gpt-6-luna-2026-09-22", "gpt-6-sol-2026-09-22", "gpt-6.1-sol-2026-09-29"),
    "gemini-2.5-flash-lite-preview-09-2025",
)
_UNSPELT_ON_BEDROCK = ("anthropic.claude-opus-4-5-20251101-v1:0", "anthropic.claude-opus-4-6-v1")


class Names:
    def __init__(self, providers: list[types.Provider], seen: Iterable[str]) -> None:
        self._providers = providers
        self._by_stem: dict[str, set[str]] = {}
        for name in (*seen, *_UNSPELT, *_dated_ids(providers)):
            for stem in _stems(name.lower()):
                self._by_stem.setdefault(stem, set()).add(name)

    def of(self, provider: types.Provider, model: types.ModelInfo) -> list[str]:
        """The model's own id comes first."""
        own = model.id.removeprefix("regional.")  # which stands for any of Bedrock's regions
        spelt = {own, *_literals(model.match)}
        if provider.id == "mistral":  # whose answers keep that name
            spelt.add(f"{own}-latest")
        names = spelt.union(*(self._by_stem.get(name.lower(), ()) for name in spelt))
        if provider.id == "aws":
            # A bare name does not say whether the regional or the global price applies.
            names = {name for name in names if _BEDROCK_VENDOR.match(name)}
            names = {name for name in names if not _PRICED_BY_REGION.match(name)}
        resolved = (
            name
            for name in names
            if provider.find_model(name, all_providers=self._providers) is model
        )
        return sorted(resolved, key=lambda name: (name != own, name))


def _literals(clause: types.MatchLogic) -> Iterator[str]:
    match clause:
        case types.ClauseOr(parts) | types.ClauseAnd(parts):
            yield from (name for part in parts for name in _literals(part))
        case (
            types.ClauseEquals(name)
            | types.ClauseStartsWith(name)
            | types.ClauseContains(name)
            | types.ClauseEndsWith(name)
        ) if name[:1] not in "-./" and name[-1:] not in "-.@:":
            yield name


def _stems(name: str) -> set[str]:
    unversioned = _VERSION.sub("", _FINE_TUNED.sub(r"\1", name))
    stems = {name, unversioned, _DATE.sub("", unversioned)}
    return stems | {re.sub(f"^{_REGION}", "", stem) for stem in stems}


def _dated_ids(providers: list[types.Provider]) -> Iterator[str]:
    """Bedrock's ids spell out the dates that vendors' own APIs put in their answers."""
    listed = next(provider for provider in providers if provider.id == "aws").models
    yield from (f"global.{name}" for name in _UNSPELT_ON_BEDROCK)
    for name in (*(model.id for model in listed), *_UNSPELT_ON_BEDROCK):
        if not name.startswith("global."):
            yield from (region + name.removeprefix("regional.") for region in _REGIONS)
        bare = _VERSION.sub("", _BEDROCK_VENDOR.sub("", name))
        yield from (bare, re.sub(r"-(20\d{6})$", r"@\1", bare))
