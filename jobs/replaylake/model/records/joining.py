"""Joining the records of one call by what they say, in whichever traces they lie."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import permutations, product, starmap

from replaylake.model.records import likeness, merging
from replaylake.model.records.facts import FETCHES, FRAGMENTS, INTERMEDIARIES, REPLY, Call
from replaylake.model.records.likeness import Match, Pair, end, took_as_long
from replaylake.model.records.matching import Group, Groups, in_order
from replaylake.model.records.merging import Strangers
from replaylake.model.records.owners import Owners

_INFERRED = (Match.SHORT_ID, Match.CONTENT)
_ROUNDS = 8  # in which those of a crowd that are left over look for each other
_TENANTS_TRIED = 16


def join_calls(found: Sequence[Group], owners: Owners) -> tuple[list[Group], Strangers]:
    """The surest pairs go first."""
    pairs = list(likeness.pairs(call for group in found for call in group))
    if not pairs:
        return list(found), {}
    joining = _Joining(found, owners)
    joining.join([pair for pair in pairs if not _is_inferred(pair)])
    joining.learn_users()
    inferred = list(filter(_is_inferred, pairs))
    if len({id(call) for pair in inferred for call in pair[1:]}) < 2 * len(inferred):
        joining.join_by_user()  # or a person could take a nameless record in place of their own
    joining.join(inferred)
    joining.join_crowds()
    return joining.groups.all(), joining.strangers


class _Joining:
    def __init__(self, found: Sequence[Group], owners: Owners) -> None:
        self.groups = Groups(found)
        self.strangers: Strangers = {}
        self._owners = owners
        self._partners: dict[int, dict[int, Call]] = defaultdict(dict)

    def join(self, pairs: list[Pair]) -> None:
        pairs.sort(key=_doubt)
        for _, first, second in pairs:
            self._partners[id(first)][id(second)] = second
            self._partners[id(second)][id(first)] = first
        self._try(self._try(pairs))  # a later pair may have taken a contested one's rival

    def learn_users(self) -> None:
        """A trace whose user a sure join shows is no longer anybody's."""
        owners = self._owners
        joined = [(merging.principal(g), g) for g in self.groups.all() if len(g) > 1]
        learnt = [
            (first.trace_id, tenant, user)
            for first, group in joined
            for tenant in {owners.tenant([first]), owners.tenant_of_call(group)}
            if (user := owners.own_user(group, tenant))
        ]
        for each in learnt:
            owners.learn_user(*each)

    def join_by_user(self) -> None:
        for calls in self._by_user(self._left_over()):
            self.join(list(likeness.pairs(calls)))

    def join_crowds(self) -> None:
        """Each record of a crowd has met only a few others, so its own partner may be left."""
        if all(len(met) < likeness.NEIGHBOURS for met in self._partners.values()):
            return
        for _ in range(_ROUNDS):
            before = len(self.groups.all())
            self.join(list(likeness.pairs(c for group in self._left_over() for c in group)))
            if len(self.groups.all()) == before:
                break

    def _left_over(self) -> list[Group]:
        """Those that lack a record of some library."""
        groups = self.groups.all()
        libraries = [set(map(likeness.library, group)) for group in groups]
        every = set().union(*libraries)
        return [group for group, has in zip(groups, libraries, strict=True) if has != every]

    def _by_user(self, groups: list[Group]) -> Iterator[list[Call]]:
        """A gateway's user is also sought in the applications' tenants."""
        owners = self._owners
        tenants = sorted({owners.tenant_of_call(g) for g in groups if not _is_relayed(g)})
        calls: dict[tuple[str, str], list[Call]] = defaultdict(list)
        for group in groups:
            others = tenants[:_TENANTS_TRIED] if _is_relayed(group) else ()
            for tenant in {owners.tenant_of_call(group), *others}:
                if user := owners.user(group, tenant):
                    calls[tenant, user[0]] += group
        return (calls[user] for user in sorted(calls))

    def _try(self, pairs: Iterable[Pair]) -> list[Pair]:
        """Give those that are contested."""
        postponed = []
        contested: set[Hashable] = set()  # judged once, since a crowd has many pairs
        for pair in pairs:
            match, first, second = pair
            ours, theirs = self.groups.of(first), self.groups.of(second)
            if ours is theirs or not self._fit(match, ours, theirs):
                continue
            if _could_mix_owners(match, ours, theirs, self._owners):
                sides = {(id(a), likeness.library(b)): (a, b) for a, b in permutations(pair[1:])}
                if contested.isdisjoint(sides):
                    contested.update(k for k, s in sides.items() if self._is_contested(match, *s))
                if not contested.isdisjoint(sides):
                    postponed.append(pair)
                    continue
            if guess := self._guess(match, ours, theirs):
                self.strangers |= dict.fromkeys(map(id, guess[1]), _adds_no_text(*guess))
            self.groups.join(first, second)
        return postponed

    def _fit(self, match: Match, ours: Group, theirs: Group) -> bool:
        if not _are_one_call(match, ours, theirs, self._owners):
            return False
        guess = self._guess(match, ours, theirs)
        return guess is None or _is_settled(match, *guess)

    def _guess(self, match: Match, ours: Group, theirs: Group) -> tuple[Group, Group] | None:
        """A person's own records, and nameless ones that likeness alone would make theirs."""
        has_user = self._owners.has_user
        if match not in _INFERRED or has_user(ours) == has_user(theirs) or _are_near(ours, theirs):
            return None
        named, nameless = (ours, theirs) if has_user(ours) else (theirs, ours)
        return [call for call in named if id(call) not in self.strangers], nameless

    def _is_contested(self, match: Match, one: Call, other: Call) -> bool:
        """Whether `one` could as well be the call of a record that is somebody else's."""
        ours, theirs = self.groups.of(one), self.groups.of(other)
        own, owner = self._owners.owner(ours), self._owners.owner(theirs)
        rivals = self._rivals(one, other)
        others = (rival for rival in rivals if self._owners.owner(rival) != owner)
        if any(_are_one_call(match, ours, rival, self._owners) for rival in others):
            return True
        if owner[1] or owner == own or (own[1] is None and likeness.same_reply(one, other)):
            return False
        # Records that name nobody may not all be of `one`'s owner if they outnumber that owner's.
        if len(self._partners[id(one)]) >= likeness.NEIGHBOURS:  # too many to count
            is_as_good = likeness.same_reply(one, other) or not any(map(_has_answer, theirs))
            return own[1] is not None and not is_as_good
        fitting = sum(_are_one_call(match, ours, rival, self._owners) for rival in rivals)
        return fitting > sum(
            _are_one_call(match, theirs, rival, self._owners) for rival in self._rivals(other, one)
        )

    def _rivals(self, one: Call, other: Call) -> list[Group]:
        """The calls of `other`'s library that `one` looks like."""
        alike = (c for c in self._partners[id(one)].values() if likeness.same_library(c, other))
        return list({id(group): group for group in map(self.groups.of, alike)}.values())


def _is_inferred(pair: Pair) -> bool:
    return pair[0] in _INFERRED and not likeness.in_one_trace(*pair[1:])


def _are_near(ours: Group, theirs: Group) -> bool:
    return any(starmap(likeness.in_one_trace, product(ours, theirs)))


def _is_settled(match: Match, named: Group, nameless: Group) -> bool:
    """Whether nameless records may become a person's, whose erasure would then remove them.

    Somebody else may have sent the same request, so it is the answer that has to fit.
    """
    across = list(product(named, nameless))
    has_id = match is Match.SHORT_ID
    if not (has_id or any(starmap(likeness.same_prompt, across))):
        return False
    if any(starmap(likeness.same_reply, across)):
        return True
    if any(map(_has_answer, nameless)) and not any(map(_has_answer, named)):
        return False
    return any(
        (a.input_tokens, a.output_tokens) == (b.input_tokens, b.output_tokens)
        and (has_id or took_as_long(a, b))
        for a, b in across
    )


def _has_answer(call: Call) -> bool:
    if likeness.digests_reply(call) and call.prompt_digest is not None:
        return call.reply_digest is not None
    return bool(call.output_tokens) and not call.body_names.isdisjoint(("response", REPLY))


def _adds_no_text(named: Group, nameless: Group) -> bool:
    """Whether the first have the others' answer, and each text of their request."""
    texts = [{text for call in side for text in likeness.texts(call)} for side in (named, nameless)]
    return texts[0] >= texts[1] and any(starmap(likeness.same_reply, product(named, nameless)))


def _doubt(pair: Pair) -> tuple[object, ...]:
    match, first, second = pair
    is_named = first.otel_span_id == second.call_id or second.otel_span_id == first.call_id
    distance: timedelta = abs(second.ts - first.ts) + abs(end(second) - end(first))
    is_far = not likeness.in_one_trace(first, second)
    reply = likeness.same_reply(first, second)
    return match, not is_named, is_far, not reply, distance, in_order(first), in_order(second)


def _could_mix_owners(match: Match, ours: Group, theirs: Group, owners: Owners) -> bool:
    """Whether a wrong choice of partner would give somebody another's answer, or another's run."""
    if match not in _INFERRED:
        return False
    if _are_near(ours, theirs) or owners.same_user(ours, theirs):
        return False
    own, relayed = sorted((ours, theirs), key=_is_relayed)
    adds_no_owner = _is_relayed(relayed) and owners.owner(own + relayed) == owners.owner(own)
    is_anonymous = adds_no_owner and not owners.has_user(relayed)
    return not (is_anonymous and any(starmap(likeness.same_reply, product(ours, theirs))))


def _is_relayed(group: Group) -> bool:
    return all(call.vantage in INTERMEDIARIES for call in group)


def _are_one_call(match: Match, ours: Group, theirs: Group, owners: Owners) -> bool:
    """Two records look alike. Whatever else is known of their calls must not contradict that."""
    if any(all(call.vantage in FETCHES for call in group) for group in (ours, theirs)):
        return True  # whoever fetched a result, it was billed once
    ours, theirs = (
        [call for call in group if call.vantage not in FETCHES] for group in (ours, theirs)
    )
    across = [
        (a, b) for a, b in product(ours, theirs) if FRAGMENTS.isdisjoint((a.vantage, b.vantage))
    ]
    if match is not Match.REPEAT and any(likeness.same_library(a, b) for a, b in across):
        return False
    if any(likeness.ids_differ(a, b) for a, b in across):
        return False
    hits = {any(call.gateway_cache_hit for call in group) for group in (ours, theirs)}
    if match is Match.REPEAT and len(hits) > 1:
        return False  # one is the call, and the other its answer from a gateway's cache
    same_user = owners.same_user(ours, theirs)
    if same_user is False:
        return False
    prompts = {likeness.same_prompt(a, b) for a, b in across}
    usages = {likeness.same_usage(a, b) for a, b in across}
    is_near = any(likeness.in_one_trace(a, b) for a, b in across)
    if prompts - {None} == {False} and not (is_near and match in (Match.UNIQUE_ID, Match.REPEAT)):
        return False
    is_inferred = match in _INFERRED and not is_near
    if is_inferred and any(likeness.contexts_differ(a, b) for a, b in across):
        return False
    is_certain = match is Match.UNIQUE_ID or same_user is True
    replies = {likeness.same_reply(a, b) for a, b in across}
    if not is_certain:
        if owners.has_user(ours) and owners.has_user(theirs):
            return False  # their tokens cannot be compared
        if is_inferred and replies - {None} == {False}:
            return False
    is_relayed = _is_relayed(ours) or _is_relayed(theirs)
    if owners.in_two_tenants(ours, theirs):
        # A gateway knows a key's team, which need not be what the application calls its tenant.
        has_more = match is Match.SHORT_ID or True in replies or any(starmap(took_as_long, across))
        return is_relayed and (is_certain or (True in prompts and True in usages and has_more))
    if match is not Match.CONTENT or is_near or is_certain or True in prompts:
        return True
    # Time and counts alone will do for a gateway's record, if no person could get another's text.
    return is_relayed and True in usages and not (owners.has_user(ours) or owners.has_user(theirs))
