"""What each name in a usage object means. A count that is not listed here makes a call unpriced.

A name is its path in the object, in snake case: `promptTokensDetails.cachedTokens` and
`prompt_tokens_details.cached_tokens` are both `prompt_tokens_details_cached_tokens`.
"""

import re
from functools import lru_cache

from replaylake.model.records.billing import CODE_EXECUTION, FILE_SEARCH, MAPS_SEARCH, WEB_SEARCH

HARMLESS = "harmless"  # not billed, or a part of another count that costs the same
COUNT_MEANINGS = ("input", "output", "cache_read", "cache_write", "cache_write_1h", "reasoning")
LABELS = ("service_tier", "speed", "traffic_type", "inference_geo", "is_byok")
AMOUNTS = ("cost", "cost_in_usd_ticks", "upstream_cost")

_TOKENS = "(_tokens?)?(_count)?"
_IN = "(prompt|input)(_tokens?)?(_details)?_"
_OUT = "(completion|output|candidates|response)(_tokens?)?(_details)?_"
_CACHED = f"({_IN})?cached?(_read)?(_tokens)?_details_"
_WRITE = f"({_IN})?cached?_(creation|write)(_input)?{_TOKENS}"
_MEDIA = ("audio", "image", "video")

# The first pattern that matches a whole name decides.
_PATTERNS = {
    "input": f"(billed_units_|total_)?(prompt|input){_TOKENS}|prompt_eval_count|{_IN}total",
    "output": f"(billed_units_|total_)?(completion|output|candidates|response){_TOKENS}"
    f"|eval_count|{_OUT}total",
    "total": f"total{_TOKENS}",
    "cache_read": f"({_IN}|total_|prompt_)?"
    f"(cached(_input|_content|_prompt_text|_prompt)?|cache_(read|hit|input)(_input)?){_TOKENS}",
    "cache_write": _WRITE,
    "cache_write_1h": f"(({_WRITE}|cache)(_details)?_|{_IN})(ephemeral_|ttl_)?1h(_input)?{_TOKENS}",
    "cache_write_12h": f"({_WRITE}|cache)(_details)?_(ephemeral_|ttl_)?12h(_input)?{_TOKENS}",
    "cache_write_short": f"(({_WRITE}|cache)(_details)?_|{_IN})"
    f"(ephemeral_|ttl_)?(5|30)m(_input)?{_TOKENS}",
    "uncached": f"({_IN})?(no_cache|uncached(_input)?|cache_miss){_TOKENS}",
    "reasoning": f"({_OUT}|total_|experimental_)?(reasoning|thinking|thoughts?)(_output)?{_TOKENS}",
    "compaction_input": "compaction_input_tokens",
    "compaction_output": "compaction_output_tokens",
    "tool_prompt": f"(tool_use_prompt|total_tool_use){_TOKENS}",
    **{f"input_{kind}": f"({_IN}{kind}|{kind}_(input|prompt)){_TOKENS}" for kind in _MEDIA},
    **{
        f"cache_read_{kind}": f"({_CACHED}{kind}|{kind}_cache(_read_input)?|cache_{kind}_read)"
        + _TOKENS
        for kind in _MEDIA
    },
    **{f"output_{kind}": f"({_OUT}{kind}|{kind}_(output|candidates)){_TOKENS}" for kind in _MEDIA},
    WEB_SEARCH: ".*web_search_(requests|calls)|num_search_queries",
    CODE_EXECUTION: "server_tool_use_code_execution_requests",
    "server_tools": ".*tool_calls_executed",
    FILE_SEARCH: ".*file_search_calls",
    MAPS_SEARCH: ".*google_maps_grounding_requests",
    "cost": "(total_)?cost(_total|_total_cost|_usd)?",
    "cost_in_usd_ticks": "cost_in_usd_ticks",
    "upstream_cost": "cost_details_upstream_inference_cost",
    **{label: label for label in LABELS},
    HARMLESS: "|".join(
        (
            f"({_IN}|{_OUT}|{_CACHED})(text|document|modality_unspecified){_TOKENS}",
            f"(text|document)_(input|prompt|output|candidates|cache|cache_read_input){_TOKENS}",
            f"({_OUT})?(accepted|rejected)_prediction{_TOKENS}",
            f"{_IN}(tool_use|initial_prompt|flex|priority){_TOKENS}",
            f"{_OUT}(flex|priority)",
            "tool_use_prompt_tokens_details_.*|.*_tool_use_prompt_tokens",
            "tokens_(input|output)_tokens",  # Cohere bills `billed_units` instead
            "num_cached_tokens",  # Mistral's, from before it gave a discount for the cache
            "experimental_system_instruction_tokens",
            ".*(web_fetch|tool_search)_requests|.*tool_calls_requested",
            "cost_(?!details$).*|pydantic_ai_gateway_.*|requests",
            # Any other time may be billed, as that of audio or of a container is.
            "(.*_)?(queue|prompt|completion|total|load|eval|predicted|response|first_token)"
            "_(time|time_sec|duration|ms)",
            ".*(_latency|_per_sec|_per_second)|time_.*|(.*_)?latency_.*",
            "iterations|batch_usage_by_(model|request).*",
        )
    ),
}
_MEANINGS = [(meaning, re.compile(pattern)) for meaning, pattern in _PATTERNS.items()]
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_NOT_A_LETTER = re.compile(r"[^a-z0-9]+")
_LONGEST = 128


@lru_cache(maxsize=4096)
def meaning_of(parent: str, key: str) -> tuple[str, str | None]:
    """Give a member's name, and its meaning if it has a known one."""
    words = _NOT_A_LETTER.sub("_", _WORD_START.sub("_", key[:_LONGEST]).lower()).strip("_")
    name = f"{parent}_{words}" if parent else words.removeprefix("details_")
    found = next((meaning for meaning, pattern in _MEANINGS if pattern.fullmatch(name)), None)
    return name[:_LONGEST], found
