"""What several dialects need: JSON held in an attribute, and lists flattened into many."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial
from typing import Any

from replaylake.capture.endpoints import host_in, provider_at
from replaylake.formats.memory import remembered
from replaylake.formats.neutral import losses
from replaylake.formats.neutral.request import READERS
from replaylake.formats.neutral.sections import Section, messages_of_run
from replaylake.formats.otlp.span import Json, Span
from replaylake.model.prices.providers import region_of
from replaylake.model.records import grade
from replaylake.model.records.facts import REPLY
from replaylake.wire import jsontext, values
from replaylake.wire.usage import settle_usage
from replaylake.wire.usage.names import COUNT_MEANINGS, meaning_of

# Usual values of OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, and of backends' own limits.
_LENGTH_LIMITS = {2**n for n in range(10, 21)} | {1000, 2000, 4000, 4095, 5000, 8000, 10_000}


def parsed(value: Any) -> Any:
    """The JSON that an attribute holds, or None if it holds none."""
    if not isinstance(value, str):
        return value
    try:
        return jsontext.loads(jsontext.to_bytes(value))
    except (ValueError, RecursionError):
        return None


def parsed_object(value: Any) -> Json:
    found = parsed(value)
    return found if isinstance(found, dict) else {}


def take_section(span: Span, attribute: str, name: str) -> Section | None:
    """What cannot be read stays among the attributes, and gives a section with only a gap."""
    value = span.attributes.get(attribute)
    if value is None:
        return None
    gap = losses.placeholder(value)
    if gap is None:
        try:
            if name in _REPEATED:
                section = _REPEATED[name](value)
            elif name == "messages" and span.trace_id and _is_json(value):
                section = messages_of_run(value, span.trace_id)
            else:
                section = _read_section(name, value)
        except (ValueError, RecursionError):
            gap = grade.TRUNCATED
        else:
            del span.attributes[attribute]
            return section
    return Section([], set() if name == REPLY else {gap})


def _read_section(name: str, value: Any) -> Section:
    return READERS[name](jsontext.to_bytes(value) if _is_json(value) else value)


def _is_json(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith(("[", "{"))


_REPEATED = {name: remembered(partial(_read_section, name)) for name in ("system", "tools")}


def take_flattened(span: Span, prefix: str) -> tuple[list[Json], bool]:
    """Take `prefix.N.name` attributes as a list of objects. Also say if they are all there."""
    return take_numbered(span.attributes, prefix)


def take_numbered(fields: Json, prefix: str) -> tuple[list[Json], bool]:
    items: defaultdict[int, Json] = defaultdict(dict)
    for name, number, inner in list(filter(None, map(_places(prefix), fields))):
        items[number][inner] = fields.pop(name)
    return list(map(items.__getitem__, sorted(items))), max(items, default=-1) == len(items) - 1


@cache
def _places(prefix: str) -> Callable[[str], tuple[str, int, str] | None]:
    @lru_cache(maxsize=4096)
    def place(name: str) -> tuple[str, int, str] | None:
        number, _, inner = name[len(prefix) + 1 :].partition(".")
        is_numbered = name.startswith(prefix) and inner and number.isascii() and number.isdigit()
        return (name, int(number), inner) if is_numbered else None

    return place


def take_usage(span: Span, attributes: dict[str, str], provider: Any, model: Any) -> Json:
    """Settle these attributes, each given with its name in a usage object, into columns."""
    counts = {name: span.attributes[attribute] for attribute, name in attributes.items()}
    as_written = {}  # so that one that cannot be read is named in `unparsed_fields`
    for attribute, name in attributes.items():
        if column := _count_column(name):
            as_written[column] = span.attributes.pop(attribute, None) or None
    usage = settle_usage(counts, provider=provider, model=model, library=span.scope)
    return as_written | usage.columns()


@lru_cache(maxsize=1024)
def _count_column(name: str) -> str | None:
    meaning = meaning_of("", name)[1]
    return f"{meaning}_tokens" if meaning in COUNT_MEANINGS else None


def whereabouts(span: Span) -> Json:
    """Its library and endpoint. An SDK names its maker as the provider, whatever the host."""
    address = span.get("server.address", "gen_ai.openai.api_base", "llm.openai.api_base")
    return _whereabouts(span.scope, str(address or ""))


@lru_cache(maxsize=256)
def _whereabouts(scope: str, address: str) -> Json:
    host = host_in(address)
    is_on_vertex = scope.endswith("vertexai")  # these libraries name Google as the provider
    found = {
        "scope": scope,
        "provider": provider_at(host) or ("vertex_ai" if is_on_vertex else None),
        "region": region_of(host),
    }
    return {name: value for name, value in found.items() if value}


def providers_id(given: Any) -> Any:
    """LangChain gives a message with no id one of its own, which no other record would share."""
    return None if str(given).startswith(("run-", "lc_run-")) else given


def with_prefix(names: Iterable[str], *prefixes: str) -> dict[str, str]:
    """The attributes that start so, each with the rest of its name."""
    return dict(filter(None, map(_rests(prefixes), names)))


@cache
def _rests(prefixes: tuple[str, ...]) -> Callable[[str], tuple[str, str] | None]:
    @lru_cache(maxsize=4096)
    def rest(name: str) -> tuple[str, str] | None:
        return next(((name, name[len(p) :]) for p in prefixes if name.startswith(p)), None)

    return rest


def looks_cut(span: Span, prefix: str, limit: int | None = None) -> bool:
    """A length limit leaves no mark on plain text, but then no attribute is longer than it."""
    longest = max([len(v) for v in span.attributes.values() if isinstance(v, str)], default=0)
    if longest != limit and longest not in _LENGTH_LIMITS:
        return False
    texts = (value for name, value in span.attributes.items() if name.startswith(prefix))
    return any(isinstance(text, str) and len(text) == longest for text in texts)


def step_name(span: Span) -> str | None:
    """A span's name may be prose, which belongs in the payload."""
    name = span.name.removeprefix(f"{span.get('gen_ai.operation.name')} ")
    return values.or_none(values.code, name)
