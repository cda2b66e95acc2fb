"""The recorder: it wraps clients, and writes what happens around their calls."""

import json
import os
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .dumps import DumpWriter, log
from .endpoints import Request, call_fields, kind_of_other_call
from .exchange import Exchange
from .masking import Mask
from .scope import Scope, context, current_scope
from .taps import tap
from .taps.sockets import watch_sockets

ClientT = TypeVar("ClientT")
T = TypeVar("T")
P = ParamSpec("P")
_OWNER = ("tenant_id", "user_ref", "session_id")
_LINKS = ("trace_id", "call_id", "parent_id", "response_id", "retry", "otel")
# Erasure finds a person by these, and the lake keeps them only as keyed tokens.
_NEVER_MASKED = (*_OWNER, "by", "schema", "ts", *_LINKS)
# The SDKs retry in the thread or task of the first attempt.
_last_attempt: ContextVar[tuple[Scope, dict[str, Any]] | None] = ContextVar("attempt", default=None)


def _never_raising(
    method: Callable[Concatenate["Recorder", P], T],
) -> Callable[Concatenate["Recorder", P], T | None]:
    @wraps(method)
    def guarded(self: "Recorder", /, *arguments: P.args, **options: P.kwargs) -> T | None:
        try:
            return method(self, *arguments, **options)
        except Exception as error:  # noqa: BLE001 (recording must not break the application)
            self._writer.lose(1, f"{type(error).__name__} in {method.__name__}")
            return None

    return guarded


class Recorder:
    context = staticmethod(context)

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        tenant: object = None,
        mask: Mask | None = None,
        rotate_seconds: float = 10,
        rotate_bytes: int = 32 << 20,
        **fields: Any,
    ) -> None:
        """`fields` go into each call's record, such as `env` and `release`."""
        if "://" in os.fspath(folder):
            raise ValueError("The recorder writes to a local folder. Ship its files from there.")
        self._writer = DumpWriter(
            Path(folder).expanduser().absolute(), rotate_bytes, rotate_seconds
        )
        self._mask = mask
        self._passed_over: Counter[str] = Counter()
        self._fields = fields if tenant is None else fields | {"tenant_id": str(tenant)}

    def wrap(self, client: ClientT) -> ClientT:
        """Record the calls of a client of openai, anthropic, google-genai, boto3 or httpx."""
        tap(client, self._begin)
        if hasattr(client, "websocket_base_url") or hasattr(client, "aio"):
            watch_sockets(client, lambda: self._pass_over("websocket"))
        return client

    @property
    def dropped(self) -> int:
        return self._writer.dropped

    @property
    def passed_over(self) -> int:
        """How many calls to models were of a kind that is not recorded, such as images."""
        return self._passed_over.total()

    def flush(self, timeout: float | None = 30) -> bool:
        """Write what has been recorded, and say whether that worked."""
        return self._writer.flush(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    @_never_raising
    def tool_result(
        self, /, tool_call_id: str, result: Any, *, name: str | None = None, **fields: Any
    ) -> None:
        """A tool's result as it came, before anything shortens it for the model."""
        text = result if isinstance(result, str) else _dumped(result)
        given = {"tool_call_id": tool_call_id, "name": name, "response": text}
        self._event("llm_tool_result/v1", given | fields)

    @_never_raising
    def retrieval(self, /, chunks: Iterable[Mapping[str, Any]], **fields: Any) -> None:
        """What was retrieved for the next call in this context."""
        listed = [{"rank_final": rank, **chunk} for rank, chunk in enumerate(chunks, 1)]
        found = {"k_returned": len(listed), "chunks": listed} | fields
        current_scope().run.retrieval = json.loads(_dumped(found))

    @_never_raising
    def decision(self, /, rule: str, outcome: str, **fields: Any) -> None:
        """What the system made of the last answer."""
        self._event("llm_decision/v1", {"rule": rule, "outcome": outcome} | fields)

    @_never_raising
    def outcome(
        self, /, state: str, *, trace: object = None, tenant: object = None, **fields: Any
    ) -> None:
        """What a person did with a run's result. Outside its context, name the run."""
        if trace is None:
            self._event("llm_outcome/v1", {"state": state, "call_id": None} | fields)
        else:  # whoever is in the current context may be judging someone else's run
            tenant = tenant or current_scope().fields.get("tenant_id")
            scope = Scope(str(trace), {} if tenant is None else {"tenant_id": str(tenant)})
            self._event("llm_outcome/v1", {"state": state} | fields, scope)

    def _event(self, schema: str, fields: dict[str, Any], scope: Scope | None = None) -> None:
        scope = scope or current_scope()
        known = {**self._fields, **scope.fields}
        record = {name: known.get(name) for name in _OWNER} | _head(schema, scope)
        # Serialised now, because the application may go on to change its objects.
        text = _dumped(record | {"call_id": scope.run.last_call_id} | fields)
        self._writer.put(lambda: _line(self._masked(json.loads(text))), len(text))

    @_never_raising
    def _begin(self, describe: Callable[[], Request]) -> Exchange | None:
        if (known := call_fields(request := describe())) is None:
            self._pass_over(kind_of_other_call(request))
            return None
        retries, last = request.retries, _last_attempt.get()
        scope = current_scope()
        # A gateway passes on its callers' retry counts, and its last call was someone else's.
        if retries and last and (last[0] is scope or not (last[0].fields or scope.fields)):
            scope, before = last
            retry = {"attempt": retries + 1, "previous_call_id": before["call_id"]}
            fields = before | _head("llm_call/v1", scope) | {"retry": retry}
        else:
            run, given = scope.run, json.loads(_dumped({**self._fields, **scope.fields}))
            own = known | {"step": next(run.steps), "retrieval": run.retrieval}
            fields, run.retrieval = own | given | _head("llm_call/v1", scope), None
            if isinstance(model := given.get("model", {}), dict):
                fields["model"] = known["model"] | model or None
        fields["otel"] = _current_span()
        fields["call_id"] = scope.run.last_call_id = uuid.uuid4().hex[:16]
        _last_attempt.set((scope, fields))
        return Exchange(request, dict(fields), self._finish)

    def _pass_over(self, kind: str | None) -> None:
        if kind:
            self._passed_over[kind] += 1
            if (count := self._passed_over[kind]).bit_count() == 1:  # ever more rarely
                log.warning(
                    "replaylake cannot record model calls of the kind %r: %d so far", kind, count
                )

    @_never_raising
    def _finish(self, exchange: Exchange) -> None:
        size = len(exchange.body) + sum(map(len, exchange.chunks))
        self._writer.put(lambda: _line(self._call_record(exchange)), size)

    def _call_record(self, exchange: Exchange) -> dict[str, Any]:
        return self._masked(exchange.record(self._mask), "request", "response")

    def _masked(self, record: dict[str, Any], *done: str) -> dict[str, Any]:
        if not self._mask:
            return record
        rest = {k: v for k, v in record.items() if k not in (*_NEVER_MASKED, *done)}
        tenant = record.get("tenant_id") or "default"
        return record | dict(json.loads(self._mask.text(tenant, _dumped(rest))))


def _head(schema: str, scope: Scope) -> dict[str, Any]:
    return {"schema": schema, "ts": datetime.now(UTC).isoformat(), "trace_id": scope.trace_id}


def _current_span() -> dict[str, str] | None:
    """With it, `compact` can tell that this record and an instrumentor's span are one call."""
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return None
    span = trace.get_current_span().get_span_context()
    ids = {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
    return ids if span.is_valid else None


def _dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _line(record: Mapping[str, Any]) -> bytes:
    given = {name: value for name, value in record.items() if value is not None}
    return json.dumps(given, ensure_ascii=False).encode(errors="backslashreplace")
