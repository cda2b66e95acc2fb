"""Finding the tenant, user and session among an emitter's attributes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

from msgspec import Struct, structs

from replaylake.lake.policy import IdentityPolicy
from replaylake.wire import jsontext, values


class UsualNames(Struct, frozen=True, cache_hash=True):
    """Where an emitter's users tend to put each id, in the order to try."""

    tenant: tuple[str, ...]
    user: tuple[str, ...]
    session: tuple[str, ...]


class Who(Struct, frozen=True, gc=False):
    tenant: str | None = None
    user: str | None = None
    session: str | None = None

    def __bool__(self) -> bool:
        return bool(self.tenant or self.user or self.session)


def identify(scopes: Sequence[Mapping[str, Any]], usual: UsualNames, policy: IdentityPolicy) -> Who:
    """Raises `UnfitError` for a tenant that no column can hold: it must not pass for none."""
    names, starts = _names_to_try(
        usual, policy.usual_attributes, policy.tenant, policy.user, policy.session
    )
    ids: list[str | None] = []
    for places in _places(names, *map(starts.intersection, scopes)):
        found = None
        for name, scope in places:
            if found := _as_id(name, _look_up(scopes[scope], name)):
                break
        ids.append(found)
    tenant, user, session = ids
    return Who(
        values.identifier(policy.tenants.get(tenant, tenant)) if tenant else None,
        policy.users.get(user, user) if user else None,
        session,
    )


@lru_cache(maxsize=64)
def _names_to_try(
    usual: UsualNames, adds_usual: bool, *given: tuple[str, ...]
) -> tuple[UsualNames, frozenset[str]]:
    """Also the members through which one of them can be found. Most spans have few of those."""
    pairs = zip(given, structs.astuple(usual), strict=True)
    names = [own + others if adds_usual or not own else own for own, others in pairs]
    return UsualNames(*names), frozenset[str]().union(*map(_starts, chain(*names)))


@lru_cache(maxsize=1024)
def _places(names: UsualNames, *members: frozenset[str]) -> list[list[tuple[str, int]]]:
    """For each id, the names that may be found, each with the number of its scope."""
    return [
        [(name, n) for name in of_id for n, held in enumerate(members) if held & _starts(name)]
        for of_id in structs.astuple(names)
    ]


def _look_up(scope: Mapping[str, Any], name: str) -> Any:
    """A dot is part of a name, or leads into an object, which may be written as JSON text."""
    if name in scope:
        return scope[name]
    for outer, rest in _cuts(name):
        if outer in scope:
            inner = scope[outer]
            if isinstance(inner, str) and inner.startswith("{"):
                inner = _parsed(inner)
            if isinstance(inner, dict) and (found := _look_up(inner, rest)) is not None:
                return found
    return None


def _starts(name: str) -> set[str]:
    return {name, *(outer for outer, _ in _cuts(name))}


@lru_cache(maxsize=1024)
def _cuts(name: str) -> list[tuple[str, str]]:
    return [(name[:at], name[at + 1 :]) for at, letter in enumerate(name) if letter == "."]


@lru_cache(maxsize=16)
def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return jsontext.loads(jsontext.to_bytes(text))
    return None


def _as_id(name: str, value: Any) -> str | None:
    if isinstance(value, list) and len(value) == 1:  # as a captured HTTP header is
        value = value[0]
    if isinstance(value, str) and name.startswith("langfuse.") and "metadata" in name:
        if value == "null":  # Langfuse writes these as JSON
            return None
        value = (_parsed(value) if value.startswith('"') else None) or value
    return values.or_none(values.raw_id, value)
