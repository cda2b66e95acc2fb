"""What a provider bills beyond a call's plain token counts. docs/cost.md lists the units."""

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

# Tokens that are part of a plain count but may have a rate of their own, each with that count.
TOKEN_UNITS = {
    "input_audio": "input",
    "input_image": "input",
    "input_video": "input",
    "cache_read_audio": "cache_read",
    "cache_read_image": "cache_read",
    "cache_read_video": "cache_read",
    "cache_write_12h": "cache_write",
    "output_audio": "output",
    "output_image": "output",
    "output_video": "output",
}
WEB_SEARCH, FILE_SEARCH, MAPS_SEARCH = "web_search", "file_search", "maps_search"
# OpenAI has two search tools. Their fees differ for its models that do not reason.
PREVIEW_SEARCH, EITHER_SEARCH = "web_search_preview", "web_search_or_preview"
SEARCH_TOOLS = (WEB_SEARCH, PREVIEW_SEARCH, EITHER_SEARCH)
IMAGE_GENERATION = "image_generation"
# OpenAI's containers, and Anthropic's, which are counted in periods of five minutes.
CODE_INTERPRETER, CODE_EXECUTION = "code_interpreter", "code_execution"
HOSTED_TOOLS = (
    *(*SEARCH_TOOLS, FILE_SEARCH, MAPS_SEARCH),
    *(CODE_INTERPRETER, CODE_EXECUTION, IMAGE_GENERATION),
)
# By how much the counts miss the total that came with them.
UNACCOUNTED_TOKENS = "unaccounted_tokens"
# The request shows sound, or cache writes of an hour, and the usage does not say how much.
UNCOUNTED_AUDIO, UNCOUNTED_CACHE_HOURS = "uncounted_audio", "uncounted_cache_write_1h"
# The request offers a search or asks for the cache, and the record does not say what came of it.
UNCOUNTED_SEARCH, UNCOUNTED_CACHE = "uncounted_search", "uncounted_cache"
OVERCOUNTED_OUTPUT = "overcounted_output"  # by an unknown number of tokens
_COUNTED_SOUND = {"input_audio", "input_video", "cache_read_audio", "cache_read_video"}


class BilledUnit(Struct, frozen=True, gc=False):
    """A name that is not listed above is the vendor's own, for a count that nothing explains."""

    name: str
    count: int


class Pass(Struct, frozen=True, kw_only=True, gc=False):
    """A part of a call that is priced by itself: a request of a batch, or one of several runs."""

    model: str | None = None  # None: the call's own
    requests: int = 1  # that it adds up. 0: an unknown number
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    output_tokens: int = 0
    input_image_tokens: int = 0
    output_image_tokens: int = 0


# The counts that a call has too.
PASS_COUNTS = tuple(name for name in Pass.__struct_fields__[2:] if "image" not in name)
_ALWAYS_SEARCHES = re.compile(r"-search-(preview|api)|^sonar|-online$")


def always_searches(model: object) -> bool:
    return isinstance(model, str) and _is_a_search_model(model)


@lru_cache(maxsize=256)
def _is_a_search_model(model: str) -> bool:
    return bool(_ALWAYS_SEARCHES.search(model))


def has_two_search_fees(model: str) -> bool:
    return model.startswith("gpt-4") and not always_searches(model)


def billed_searches(model: object, queries: int) -> int:
    """Gemini's first two generations bill a grounded prompt once, and later ones each query."""
    is_billed_once = str(model).rpartition("/")[2].startswith(("gemini-1", "gemini-2"))
    return min(queries, 1) if is_billed_once else queries


def without_counted(units: Sequence[BilledUnit], hourly: int | None) -> tuple[BilledUnit, ...]:
    """Drop each unit that stands for a doubt which another count settles."""
    names = {unit.name for unit in units}
    is_counted = {
        UNCOUNTED_AUDIO: not names.isdisjoint(_COUNTED_SOUND),
        UNCOUNTED_CACHE_HOURS: hourly is not None,
        EITHER_SEARCH: WEB_SEARCH in names or PREVIEW_SEARCH in names,
        UNCOUNTED_SEARCH: not names.isdisjoint(SEARCH_TOOLS),
    }
    return tuple(unit for unit in units if not is_counted.get(unit.name))
