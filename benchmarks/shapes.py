"""Dumps in other shapes than agent conversations in native records."""

import base64
import json
import random
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

Json = dict[str, Any]

_LINES_PER_FILE = 2000
_SPANS_PER_REQUEST = 100
_START = datetime.now(UTC).replace(hour=9, minute=0) - timedelta(days=1)


def write(folder: Path, lines: Iterable[Json], per_file: int = _LINES_PER_FILE) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, batch in enumerate(_batches(lines, per_file)):
        with (folder / f"{number:06}.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(f"{_text(line)}\n" for line in batch)


def read(dumps: Path) -> Iterator[Json]:
    for path in sorted(dumps.glob("*.jsonl")):
        with path.open(encoding="utf-8") as file:
            yield from map(json.loads, file)


def as_otlp(calls: Iterable[Json]) -> Iterator[Json]:
    return _requests(calls, "opentelemetry.instrumentation.openai_v2", _genai_attributes)


def as_openinference(calls: Iterable[Json]) -> Iterator[Json]:
    """The whole request and response, and each message again in attributes of its own."""
    return _requests(calls, "openinference.instrumentation.openai", _openinference_attributes)


def as_openllmetry(calls: Iterable[Json]) -> Iterator[Json]:
    """Its numbered attributes, from which the request is rebuilt."""
    return _requests(calls, "opentelemetry.instrumentation.openai.v1", _openllmetry_attributes)


def as_litellm(calls: Iterable[Json]) -> Iterator[Json]:
    for call in calls:
        request, response = call["request"], call["response"]
        start = datetime.fromisoformat(call["ts"]).timestamp()
        yield {
            "id": response["id"],
            "litellm_call_id": call["call_id"],
            "trace_id": call["trace_id"],
            "call_type": "acompletion",
            "status": "success",
            "custom_llm_provider": "openai",
            "model": request["model"],
            "startTime": start,
            "endTime": start + call["latency_ms"] / 1000,
            "end_user": call["user_ref"],
            "metadata": {
                "user_api_key_team_id": call["tenant_id"],
                "usage_object": response["usage"],
            },
            "prompt_tokens": response["usage"]["prompt_tokens"],
            "completion_tokens": response["usage"]["completion_tokens"],
            "messages": request["messages"],
            "response": response,
            "model_parameters": {"tools": request["tools"], "temperature": request["temperature"]},
        }


def retrieval(calls: Iterable[Json]) -> Iterator[Json]:
    """Single turns, each with five of 2,000 chunks inside its one message."""
    rng, texts = random.Random(0), _texts(calls)
    chunks = [" ".join(rng.sample(texts, 4))[:1200] for _ in range(2000)]
    for number in range(20_000):
        context = "\n\n".join(rng.sample(chunks, 5))
        question = f"Context:\n\n{context}\n\nQuestion: {rng.choice(texts)}"
        messages = [_message("system", chunks[0]), _message("user", question)]
        yield _call(rng, number, f"user-{number % 5000}", messages, rng.choice(texts))


def anonymous(calls: Iterable[Json]) -> Iterator[Json]:
    """The same conversations, with no user, session or trace."""
    return ({k: v for k, v in c.items() if k not in ("user_ref", "trace_id")} for c in calls)


def long_agent(calls: Iterable[Json]) -> Iterator[Json]:
    """Four runs of 500 turns."""
    rng, texts = random.Random(0), _texts(calls)
    for run in range(4):
        messages = [_message("system", texts[0])]
        for turn in range(500):
            messages.append(_message("user", rng.choice(texts)))
            reply = rng.choice(texts)
            yield _call(rng, turn, f"user-{run}", messages[:], reply) | {"trace_id": f"run-{run}"}
            messages.append(_message("assistant", reply))


def images(calls: Iterable[Json]) -> Iterator[Json]:
    """Runs of three turns, each of which adds an image of 20 to 300 kB."""
    rng, texts = random.Random(0), _texts(calls)
    for run in range(200):
        messages: list[Json] = []
        for turn in range(3):
            image = base64.b64encode(rng.randbytes(rng.randrange(20_000, 300_000))).decode()
            part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
            messages.append(_message("user", [{"type": "text", "text": rng.choice(texts)}, part]))
            reply = rng.choice(texts)
            yield _call(rng, turn, f"user-{run}", messages[:], reply) | {"trace_id": f"run-{run}"}
            messages.append(_message("assistant", reply))


SHAPES: dict[str, tuple[Callable[[Iterable[Json]], Iterator[Json]], int]] = {
    "otlp": (as_otlp, _LINES_PER_FILE // _SPANS_PER_REQUEST),
    "openinference": (as_openinference, _LINES_PER_FILE // _SPANS_PER_REQUEST),
    "openllmetry": (as_openllmetry, _LINES_PER_FILE // _SPANS_PER_REQUEST),
    "litellm": (as_litellm, _LINES_PER_FILE),
    "retrieval": (retrieval, _LINES_PER_FILE),
    "anonymous": (anonymous, _LINES_PER_FILE),
    "long_agent": (long_agent, 250),
    "images": (images, 100),
}


def reshape(shape: str, dumps: Path, out: Path) -> None:
    convert, per_file = SHAPES[shape]
    write(out, convert(read(dumps)), per_file)


def _requests(
    calls: Iterable[Json], scope: str, describe: Callable[[Json, Json], Json]
) -> Iterator[Json]:
    resource = {"attributes": _attributes({"service.name": "support"})}
    for batch in _batches(calls, _SPANS_PER_REQUEST):
        spans = [_span(call, describe(call["request"], call["response"])) for call in batch]
        scoped = {"scope": {"name": scope}, "spans": spans}
        yield {"resourceSpans": [{"resource": resource, "scopeSpans": [scoped]}]}


def _span(call: Json, attributes: Json) -> Json:
    start = int(datetime.fromisoformat(call["ts"]).timestamp() * 1000) * 10**6
    who = {"tenant.id": call["tenant_id"], "user.id": call["user_ref"]}
    return {
        "traceId": call["trace_id"],
        "spanId": call["call_id"],
        "name": f"chat {call['request']['model']}",
        "kind": 3,
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + call["latency_ms"] * 10**6),
        "attributes": _attributes(attributes | who),
    }


def _genai_attributes(request: Json, response: Json) -> Json:
    choice = response["choices"][0]
    reply = _genai(choice["message"]) | {"finish_reason": choice["finish_reason"]}
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": request["model"],
        "gen_ai.response.model": response["model"],
        "gen_ai.response.id": response["id"],
        "gen_ai.usage.input_tokens": response["usage"]["prompt_tokens"],
        "gen_ai.usage.output_tokens": response["usage"]["completion_tokens"],
        "gen_ai.input.messages": _text(list(map(_genai, request["messages"]))),
        "gen_ai.output.messages": _text([reply]),
        "gen_ai.tool.definitions": _text(request["tools"]),
    }


def _openinference_attributes(request: Json, response: Json) -> Json:
    def message(given: Json) -> Json:
        uses = [{"tool_call": use} for use in given.get("tool_calls") or ()]
        return {"message": given | {"tool_calls": uses}}

    choice = response["choices"][0]
    about = {
        "tools": [{"tool.json_schema": json.dumps(tool)} for tool in request["tools"]],
        "invocation_parameters": json.dumps({n: request[n] for n in ("model", "temperature")}),
        "input_messages": list(map(message, request["messages"])),
        "token_count.prompt": response["usage"]["prompt_tokens"],
        "token_count.completion": response["usage"]["completion_tokens"],
        "output_messages": [message(choice["message"])],
        "finish_reason": choice["finish_reason"],
        "system": "openai",
        "model_name": response["model"],
    }
    return {
        "input.value": json.dumps(request, ensure_ascii=False),
        "input.mime_type": "application/json",
        "output.value": _text(response),
        "output.mime_type": "application/json",
        **dict(_flattened("llm", about)),
        "openinference.span.kind": "LLM",
    }


def _openllmetry_attributes(request: Json, response: Json) -> Json:
    def message(given: Json) -> Json:
        uses = [{"id": use["id"], **use["function"]} for use in given.get("tool_calls") or ()]
        return given | {"tool_calls": uses}

    choice, usage = response["choices"][0], response["usage"]
    tools = [tool["function"] for tool in request["tools"]]
    functions = [tool | {"parameters": json.dumps(tool["parameters"])} for tool in tools]
    about = {
        "system": "openai",
        "request.model": request["model"],
        "prompt": list(map(message, request["messages"])),
        "response": {"model": response["model"], "id": response["id"]},
        "usage": {name: usage[name] for name in ("prompt_tokens", "completion_tokens")},
        "completion": [{"finish_reason": choice["finish_reason"], **message(choice["message"])}],
    }
    return {
        "llm.request.type": "chat",
        **dict(_flattened("gen_ai", about)),
        **dict(_flattened("llm.request.functions", functions)),
    }


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for inner, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{name}.{inner}", each)
    elif value is not None:
        yield name, value


def _genai(message: Json) -> Json:
    if message["role"] == "tool":
        result = {"id": message["tool_call_id"], "response": message["content"]}
        return {"role": "tool", "parts": [{"type": "tool_call_response", **result}]}
    parts = [{"type": "text", "content": message["content"]}] if message["content"] else []
    uses = message.get("tool_calls") or ()
    parts += [{"type": "tool_call", "id": use["id"], **use["function"]} for use in uses]
    return {"role": message["role"], "parts": parts}


def _attributes(values: Json) -> list[Json]:
    return [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in values.items()
    ]


def _call(rng: random.Random, second: int, user: str, messages: list[Json], reply: str) -> Json:
    return {
        "schema": "llm_call/v1",
        "ts": (_START + timedelta(seconds=second)).isoformat(),
        "tenant_id": "acme",
        "trace_id": rng.randbytes(16).hex(),
        "call_id": rng.randbytes(8).hex(),
        "user_ref": user,
        "request": {"model": "gpt-4o", "messages": messages},
        "response": {"choices": [{"message": _message("assistant", reply)}]},
    }


def _message(role: str, content: Any) -> Json:
    return {"role": role, "content": content}


def _texts(calls: Iterable[Json]) -> list[str]:
    replies = (call["response"]["choices"][0]["message"]["content"] for call in calls)
    return list(islice(filter(None, replies), 10_000))


def _batches(items: Iterable[Json], size: int) -> Iterator[list[Json]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
