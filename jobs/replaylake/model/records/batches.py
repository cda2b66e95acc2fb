"""Pairing the requests of a vendor's batch with their results.

A wrong pair would give one person's answer to another, so a pair needs evidence: files that are
named alike and hold the same batch, counts of tokens that follow the requests' lengths, an id that
no other batch would use, or one user on both lines.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta

from replaylake.model.records import batch_files
from replaylake.model.records.facts import Call
from replaylake.model.records.likeness import same_model
from replaylake.model.records.matching import Group, in_order

# Files that are closer in time may have been copied together, so their times show no order.
_BETWEEN_BATCHES = timedelta(hours=1)
_UNTIL_ANSWERED = timedelta(days=2)  # vendors finish a batch within a day
_COMPARED_PARTS = 3  # of a file's name: words, numbers and batch id. Each file has its own file id.
UNIQUE_KEY = "id-"  # starts the `batch_key` of a line whose id is random
_Pair = tuple[Call, Call]


def pair(groups: Sequence[Group]) -> tuple[list[Group], list[Group]]:
    """Give the groups with each request joined to its result, and the requests that have none."""
    requests: dict[str, list[Call]] = defaultdict(list)
    results: dict[str, list[Call]] = defaultdict(list)
    group_of = {}
    for group in groups:
        for call in (call for call in group if call.batch_key):
            group_of[id(call)] = group
            side = requests if call.vantage == "batch_request" else results
            side[call.batch_key or ""].append(call)
    claims: dict[int, list[_Pair]] = defaultdict(list)
    for key, asked in requests.items():
        for request, result in _pairs(sorted(asked, key=in_order), results[key]):
            claims[id(group_of[id(result)])].append((request, result))
    answered: set[int] = set()
    for found in claims.values():  # copies of a result may lie beside different requests
        if len({request.call_id for request, _ in found}) == 1:
            joining = {id(request): request for request, _ in found}
            group_of[id(found[0][1])].extend(sorted(joining.values(), key=in_order))
            answered |= joining.keys()
    waiting = [[q] for asked in requests.values() for q in asked if id(q) not in answered]
    return [group for group in groups if group[0].vantage != "batch_request"], waiting


def _pairs(requests: list[Call], results: list[Call]) -> list[_Pair]:
    """Among the lines with one `custom_id` in one folder."""
    if only := _only_pair(requests, results):
        return only
    found: list[_Pair] = []
    for name in {tuple(file_parts(request)) for request in requests}:
        asked, answers = (
            [c for c in s if tuple(file_parts(c)) == name] for s in (requests, results)
        )
        found += _only_pair(asked, answers) or _by_time(asked, answers)
    taken = {call.trace_id for both in found for call in both}
    requests, results = ([c for c in s if c.trace_id not in taken] for s in (requests, results))
    return found + (_only_pair(requests, results) or _by_lengths(requests, results))


def _by_lengths(requests: list[Call], results: list[Call]) -> list[_Pair]:
    """Vendors name an output by the batch's id alone, and one folder may have many of them."""
    fitting = [
        (q, r)
        for q in requests
        for r in results
        if batch_files.compare(q.batch_lines, r.batch_lines).is_shown and _may_belong(q, r)
    ]
    answers: dict[str, set[str]] = defaultdict(set)
    questions: dict[str, set[str]] = defaultdict(set)
    for request, result in fitting:
        answers[request.trace_id].add(result.trace_id)
        questions[result.trace_id].add(request.call_id)
    return [
        (q, r)
        for q, r in fitting
        if len(answers[q.trace_id]) == len(questions[r.trace_id]) == 1
        and batch_files.compare(q.batch_lines, r.batch_lines).is_proven
    ]


def _only_pair(requests: list[Call], results: list[Call]) -> list[_Pair]:
    """Equal lines have one call id, whichever file they came in."""
    if len({q.call_id for q in requests}) > 1 or len({r.trace_id for r in results}) > 1:
        return []
    return [(q, r) for q in requests for r in results if _belong_together(q, r)]


def _belong_together(request: Call, result: Call) -> bool:
    if contradict(request, result):
        return False
    if str(request.batch_key).startswith(UNIQUE_KEY) or (request.subject and result.subject):
        return True
    ours, theirs = file_parts(request), file_parts(result)
    words, numbers, batch_id = (bool(a) and a == b for a, b in zip(ours, theirs, strict=True))
    if batch_id:
        return True
    # Any other name may be written over by each batch, though one with a number seldom is.
    files = batch_files.compare(request.batch_lines, result.batch_lines)
    if numbers:
        return not files.is_refuted
    return (words or ours == theirs) and files.is_shown and _may_belong(request, result)


def _may_belong(request: Call, result: Call) -> bool:
    is_same_api = request.api == result.api or not (request.api and result.api)
    is_fit = is_same_api and _times_fit(request, result) and _tokens_fit(request, result)
    return is_fit and not contradict(request, result)


def _tokens_fit(request: Call, result: Call) -> bool:
    """Each word takes at least one token. Tools and media allow no upper bound."""
    return not result.input_tokens or result.input_tokens >= (request.question_words or 0)


def _times_fit(request: Call, result: Call) -> bool:
    """A result's `updated_at` is its file's time, and its `ts` the vendor's where it gives one."""
    saved = result.updated_at or result.ts
    is_much_later = result.ts != saved and result.ts - request.ts > _UNTIL_ANSWERED
    return request.ts - saved < _BETWEEN_BATCHES and not is_much_later


def _by_time(requests: list[Call], results: list[Call]) -> Iterator[_Pair]:
    """For as long as each batch had its result before the next was written."""
    first_copies = {r.trace_id: r for r in sorted(results, key=in_order, reverse=True)}
    left = sorted(first_copies.values(), key=in_order)
    for request, later in zip(requests, [*requests[1:], None], strict=False):
        due = [result for result in left if later is None or result.ts < later.ts]
        if later and later.ts - request.ts < _BETWEEN_BATCHES:
            return
        if len(due) != 1 or due[0].ts < request.ts or not _belong_together(request, due[0]):
            return
        yield request, left.pop(0)


def file_parts(call: Call) -> list[str]:
    """What a line's file name tells of its batch. A part that it does not tell is empty."""
    return name_parts(call.batch_file)


def name_parts(batch_file: str | None) -> list[str]:
    return (batch_file or "").split(":")[:_COMPARED_PARTS]


def contradict(request: Call, result: Call) -> bool:
    """What both tell, of their files' names, their owner or their model, must agree."""
    ours, theirs = ((*file_parts(c), c.tenant_id, c.subject) for c in (request, result))
    # Azure's requests name a deployment, which need not be called after its model.
    is_other_model = result.provider is not None and same_model(request, result) is False
    return is_other_model or any(a and b and a != b for a, b in zip(ours, theirs, strict=False))
