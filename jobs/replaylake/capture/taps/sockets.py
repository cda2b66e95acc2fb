"""Noticing WebSocket sessions, which do not go through a client's transport."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any

_RESOURCES = ("responses", "realtime", "live", "beta", "aio")  # that connect, or hold one that does


def watch_sockets(holder: Any, notice: Callable[[], None]) -> Any:
    """`holder` is a client, or one of its resources."""
    kind = getattr(holder, "_unwatched", type(holder))  # a second watch replaces the first
    members: dict[str, Any] = {}
    if callable(getattr(kind, "connect", None)):
        holder.connect = _noticed(kind.connect.__get__(holder), notice)
    for name in _RESOURCES:
        member = getattr(kind, name, None)
        if isinstance(member, cached_property):
            members[name] = _when_used(member.func, notice)
        if isinstance(member, property) or name in getattr(holder, "__dict__", ()):
            watch_sockets(getattr(holder, name), notice)
    if members:  # in a subclass, because to import all of OpenAI's resources takes a second
        members |= {"_unwatched": kind, "__module__": kind.__module__}
        holder.__class__ = type(kind.__name__, (kind,), members)
    return holder


def _when_used(make: Callable[[Any], Any], notice: Callable[[], None]) -> cached_property[Any]:
    return cached_property(lambda holder: watch_sockets(make(holder), notice))


def _noticed(connect: Callable[..., Any], notice: Callable[[], None]) -> Callable[..., Any]:
    @wraps(connect)
    def noticed(*args: Any, **options: Any) -> Any:
        notice()
        return connect(*args, **options)

    return noticed
