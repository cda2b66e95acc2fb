"""Turning people's raw ids into keyed tokens."""

from functools import lru_cache

from msgspec import structs

from replaylake.capture.addresses import has_address
from replaylake.lake.ids import canonical_id, ignores_case
from replaylake.lake.key import Key
from replaylake.model.records.facts import (
    CONTEXT,
    DEFAULT_TENANT,
    INTERMEDIARIES,
    Call,
    Event,
    Facts,
)
from replaylake.model.records.record import Record


def pseudonymise(record: Record, key: Key) -> None:
    """With no tenant yet, tokens stay unbound until the trace supplies one."""
    facts, people = record.facts, record.people
    if people.user is not None:
        subject, facts.subject_is_email, unbound = _user(key.secret, facts.tenant_id, people.user)
        facts.subject, people.user_tokens = subject, unbound
        if _may_change_tenant(facts):
            facts.portable_subject = _masked(key.secret, subject, unbound[0])
    if people.session is not None:
        facts.session = _token(key.secret, facts.tenant_id, people.session)
    if isinstance(facts, Call) and facts.tags:
        ids = people.user, people.session
        facts.tags = tuple("(withheld)" if _is_an_id(tag, ids) else tag for tag in facts.tags)
    if people.trace_is_session:
        facts.trace_id = _token(key.secret, None, facts.trace_id)
    if people.actor is not None:
        actor = _user(key.secret, facts.tenant_id, people.actor)[0]
        if isinstance(facts, Event):
            facts.actor = actor
        elif isinstance(facts, Call) and facts.outcome:
            facts.outcome.by = actor


def author_of(record: Facts) -> str | None:
    if isinstance(record, Event):
        return record.actor
    return record.outcome.by if record.outcome else None


def subject_in(tenant: str, record: Facts, key: Key) -> str | None:
    """The token of the record's user in another tenant than it named."""
    if not (record.subject and record.portable_subject):
        return None
    return key.bind(tenant, _masked(key.secret, record.subject, record.portable_subject))


def in_tenant(tenant: str, record: Facts, key: Key) -> Facts:
    """The record in that tenant, or as it is if its user could not go along."""
    if not record.subject:
        return structs.replace(record, tenant_id=tenant)
    if not record.portable_subject:
        return record
    unbound = _masked(key.secret, record.subject, record.portable_subject)
    portable = _masked(key.secret, subject := key.bind(tenant, unbound), unbound)
    return structs.replace(record, tenant_id=tenant, subject=subject, portable_subject=portable)


def _may_change_tenant(call: Facts) -> bool:
    """Calls that take the tenant of the spans that they join, and what has no payload to go by."""
    if isinstance(call, Event):
        return call.kind == CONTEXT and call.tenant_id is not None
    if call.vantage in INTERMEDIARIES:
        return call.tenant_id is not None
    return call.tenant_id == DEFAULT_TENANT and call.otel_trace_id is not None


@lru_cache(maxsize=65_536)
def _masked(secret: bytes, subject: str, token: str) -> str:
    """Its own inverse. Masked, an unbound token does not show that two tenants share a user."""
    mask = Key(secret).digest("portable subject", subject.encode())[: len(token)]
    return f"{int(token, 16) ^ int(mask, 16):0{len(token)}x}"


def _is_an_id(tag: str, ids: tuple[str | None, ...]) -> bool:
    """A tag that repeats the user's or session's id would put it in the skeleton after all."""
    pairs = ((tag.lower(), raw.lower()) if ignores_case(raw) else (tag, raw) for raw in ids if raw)
    return any(text == raw or text.endswith((f"={raw}", f":{raw}")) for text, raw in pairs)


def unbound_tokens(key: Key, user: str | None) -> tuple[str, ...]:
    """The user's token before it has a tenant and, if that differs, the one of format 1."""
    return () if user is None else _user(key.secret, None, user)[2]


@lru_cache(maxsize=65_536)
def _user(secret: bytes, tenant: str | None, user: str) -> tuple[str, bool, tuple[str, ...]]:
    """Their token, whether their id is an address, and their `unbound_tokens`."""
    key = Key(secret)
    unbound = tuple(map(key.unbound, dict.fromkeys((canonical_id(user), user))))
    token = unbound[0] if tenant is None else key.bind(tenant, unbound[0])
    return token, has_address(user), unbound


@lru_cache(maxsize=65_536)
def _token(secret: bytes, tenant: str | None, raw_id: str) -> str:
    key = Key(secret)
    return key.unbound(raw_id) if tenant is None else key.token(tenant, raw_id)
