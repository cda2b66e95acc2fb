"""Whose a record is, when it does not say: its nearest ancestor's, or else its trace's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from replaylake.lake.key import Key
from replaylake.model.records.facts import DEFAULT_TENANT, NATIVE, Call, Facts
from replaylake.model.records.people import subject_in

User = tuple[str, bool | None]  # a subject, and whether its id was an e-mail address
_DEEPEST = 256  # also ends a loop of parents


class Owners:
    def __init__(self, records: Iterable[Facts], key: Key) -> None:
        self._key = key
        self._traces: dict[str, list[Facts]] = defaultdict(list)
        self._spans: dict[tuple[str, str], list[Facts]] = defaultdict(list)
        self._native_calls: dict[tuple[str | None, ...], Call] = {}
        self._tenants: dict[str, set[str]] = defaultdict(set)
        self._learnt: dict[str, set[str]] = defaultdict(set)
        self._people: dict[tuple[str, str], tuple[set[User], set[str]]] = {}
        self._owners: dict[tuple[int, ...], tuple[str, User | None]] = {}
        for record in records:
            if record.subject or record.session:
                self._traces[record.trace_id].append(record)
            if record.tenant_id:
                self._tenants[record.trace_id].add(record.tenant_id)
            if record.emitter != NATIVE:
                own_id = record.call_id if isinstance(record, Call) else record.event_id
                self._spans[record.trace_id, own_id].append(record)
            elif isinstance(record, Call):
                self._native_calls[record.tenant_id, record.trace_id, record.call_id] = record

    def tenant(self, members: Sequence[Facts]) -> str:
        for record in self._lineage(members):
            if record.tenant_id:
                return record.tenant_id
        trace_id = members[0].trace_id
        tenants = self._tenants[trace_id] or self._learnt[trace_id]
        return next(iter(tenants)) if len(tenants) == 1 else DEFAULT_TENANT

    def tenant_of_call(self, members: Sequence[Facts]) -> str:
        """The first that its records name, unless the call would lose its user there."""
        tenants = self._named_tenants(members)
        if len(members) == 1 or not tenants:
            return tenants[0] if tenants else DEFAULT_TENANT
        with_user = (t for t in (*tenants, DEFAULT_TENANT) if self.user(members, t))
        return next(with_user, tenants[0])

    def in_two_tenants(self, ours: Sequence[Facts], theirs: Sequence[Facts]) -> bool:
        named = {*self._named_tenants(ours)}, {*self._named_tenants(theirs)}
        return all(named) and named[0].isdisjoint(named[1])

    def owner(self, members: Sequence[Facts]) -> tuple[str, User | None]:
        """Remembered, since each record of a crowd is asked about many times."""
        if (owner := self._owners.get(key := tuple(map(id, members)))) is None:
            tenant = self.tenant_of_call(members)
            owner = self._owners[key] = tenant, self.user(members, tenant)
        return owner

    def has_user(self, members: Sequence[Facts]) -> bool:
        return self.owner(members)[1] is not None

    def same_user(self, ours: Sequence[Facts], theirs: Sequence[Facts]) -> bool | None:
        """None if either names nobody, or if their tokens are of two tenants."""
        for tenant in dict.fromkeys((self.owner(ours)[0], self.owner(theirs)[0])):
            if (one := self.user(ours, tenant)) and (other := self.user(theirs, tenant)):
                return one[0] == other[0]
        return None

    def user(self, members: Sequence[Facts], tenant: str) -> User | None:
        return self.own_user(members, tenant) or self.trace_user(members, tenant)

    def own_user(self, members: Sequence[Facts], tenant: str) -> User | None:
        """What the records of one call or event say, or their ancestors, or the event's call."""
        for record in self._lineage(members):
            if subject := self.token(record, record.subject, tenant):
                return subject, record.subject_is_email
        for record in members:
            if isinstance(record, Call) and (subject := subject_in(tenant, record, self._key)):
                return subject, record.subject_is_email
            if record.emitter == NATIVE and not isinstance(record, Call):
                about = self._native_calls.get((tenant, record.trace_id, record.call_id))
                if about and about.subject:
                    return about.subject, about.subject_is_email
        return None

    def trace_user(self, members: Sequence[Facts], tenant: str) -> User | None:
        users = {user for m in members for user in self._people_in(m.trace_id, tenant)[0]}
        return users.pop() if len(users) == 1 else None  # among several, any would be a guess

    def learn_tenant(self, trace_id: str, tenant: str) -> None:
        """A gateway may know the tenant of a trace in which no span does."""
        if not self._tenants[trace_id]:
            self._learnt[trace_id].add(tenant)
            self._owners.clear()

    def learn_user(self, trace_id: str, tenant: str, user: User) -> None:
        """A gateway may know the user of a trace in which no span does."""
        self._people_in(trace_id, tenant)[0].add(user)
        self._owners.clear()

    def session(self, members: Sequence[Facts], tenant: str) -> str | None:
        for record in self._lineage(members):
            if session := self.token(record, record.session, tenant):
                return session
        if members[0].emitter == NATIVE:
            return None
        sessions = self._people_in(members[0].trace_id, tenant)[1]
        return next(iter(sessions)) if len(sessions) == 1 else None

    def token(self, record: Facts, token: str | None, tenant: str) -> str | None:
        """A record's token as it is in this tenant. Tenants never mix."""
        if token and record.tenant_id is None:
            return self._key.bind(tenant, token)
        return token if record.tenant_id == tenant else None

    def _named_tenants(self, members: Sequence[Facts]) -> list[str]:
        tenants = dict.fromkeys(self.tenant([member]) for member in members)
        return [tenant for tenant in tenants if tenant != DEFAULT_TENANT]

    def _people_in(self, trace_id: str, tenant: str) -> tuple[set[User], set[str]]:
        if (people := self._people.get((trace_id, tenant))) is None:
            people = self._people[trace_id, tenant] = set(), set()
            for record in self._traces[trace_id]:
                is_undecided = not self._tenants[trace_id]  # so its users are any tenant's
                if not (record.tenant_id or is_undecided) and self.tenant([record]) != tenant:
                    continue
                if subject := self.token(record, record.subject, tenant):
                    people[0].add((subject, record.subject_is_email))
                if session := self.token(record, record.session, tenant):
                    people[1].add(session)
        return people

    def _lineage(self, members: Sequence[Facts]) -> Iterator[Facts]:
        yield from members
        for member in members:
            record = member
            for _ in range(_DEEPEST):
                parent = record.parent_call_id if isinstance(record, Call) else record.parent_id
                if not parent or not (copies := self._spans.get((record.trace_id, parent))):
                    break
                copies.sort(key=lambda copy: (copy.ts, copy.record_checksum))
                yield from copies
                record = copies[0]
