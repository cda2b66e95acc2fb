"""What loading keeps between a conversation's requests, and in its temporary files."""

import json
from unittest import mock

import pytest

from replaylake.ingest import staging
from replaylake.runtime.storage import LocalStore
from tests.support.records import SYSTEM_PROMPT, call

DIGESTS = ("prompt_digest", "history_digest", "system_digest", "tool_digest")


def conversation(name):
    """Each request of an agent that greets, asks tools and is once retried."""
    messages = [{"role": "assistant", "content": f"Hello {name}"}]
    for turn in range(9):
        said = {"role": "user", "content": f"{name} says {turn}"}
        result = {"role": "tool", "tool_call_id": f"{name}-{turn}", "content": "42"}
        if turn != 5:
            messages += [{"role": "assistant", "content": "Well"}, result if turn % 3 else said]
        yield {"model": "small", "messages": [*messages], "system": SYSTEM_PROMPT}


@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize("segment_records", [5, 1000])
def test_a_request_that_continues_another_is_stored_as_if_alone(
    local_lake, monkeypatch, segment_records, is_mixed
):
    monkeypatch.setattr(staging, "SEGMENT_RECORDS", segment_records)
    in_turns = zip(conversation("Ann"), conversation("Bo"), strict=True)
    requests = [request for both in in_turns for request in both]
    alone = local_lake.copy("alone")

    for lake, traces in ((local_lake, 2), (alone, len(requests))):
        records = [
            call(f"c{n:02}", trace_id=f"{traces}-{n % traces}", request=request)
            for n, request in enumerate(requests)
        ]
        lines = [json.dumps(record, separators=(",", ":")).encode() for record in records]
        lines[6] = lines[6].replace(b'"acme"', b"[]")  # so the conversation has a gap
        if is_mixed:  # these are staged first, but are not usual and so are read last
            lines = [b'{"note":1,' + line[1:] for line in lines[10:]] + lines[:10]
        lake.load(*lines)

    def stored(lake):
        bodies = {line["call_id"]: json.loads(line["request"]) for line in lake.export()}
        digests = {row["call_id"]: [row[name] for name in DIGESTS] for row in lake.calls()}
        return bodies, digests

    assert stored(local_lake) == stored(alone)
    assert stored(alone)[0] == {f"c{n:02}": r for n, r in enumerate(requests) if n != 6}
    assert None not in stored(alone)[1]["c08"]


def test_a_staged_file_that_was_altered_is_not_stored(local_lake):
    write = LocalStore.write_temporary

    def altering(store, key, chunks):
        write(store, key, chunks)
        path = store.root / key
        path.write_bytes(path.read_bytes().replace(b"Question", b"Qu3stion"))

    with (
        mock.patch.object(LocalStore, "write_temporary", altering),
        pytest.raises(OSError, match="not as it was written"),
    ):
        local_lake.load(call())

    assert local_lake.calls() == []
    assert local_lake.compact().records.stored == 1
    assert local_lake.faults() == []
