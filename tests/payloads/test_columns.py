"""Threads that are built together, as columns, are the ones that are built one by one."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replaylake.lake.tables.rows import from_arrow
from replaylake.model.payloads.columns import ThreadColumns
from replaylake.model.payloads.parts import Parts
from replaylake.model.payloads.thread import BlobName, Thread, ThreadBuilder
from tests.support.lakes import NOW

PARTS = [b"", b"one", b"two", b"a long one " * 20, b"shared", b"also shared"]
BLOBS = {b"shared": BlobName(b"1" * 32), b"also shared": BlobName(b"2" * 32)}
RECORD = st.dictionaries(
    st.sampled_from(["request", "response", "extra", "template:1", "chunk:2"]),
    st.lists(st.integers(0, len(PARTS) - 1), max_size=5),
    min_size=1,
)
BODIES = pa.schema({"record": pa.int64(), "name": pa.string(), "numbers": pa.list_(pa.int32())})


@pytest.mark.slow
@settings(max_examples=100, deadline=None)
@given(
    st.lists(st.lists(RECORD, min_size=1, max_size=3), min_size=1, max_size=5),
    st.sampled_from([1, 500, 10**6]),
)
def test_columns_hold_the_threads_that_the_builder_gives(threads, group_bytes):
    entries, bodies, expected = [], [], []
    for number, records in enumerate(threads):
        ts, builder = NOW + timedelta(days=number // 2), ThreadBuilder(BLOBS.get)
        thread = {"day": ts.date(), "ts": ts, "tenant_id": "acme", "subject": f"user {number}"}
        for record in records:
            at = len(entries)
            entry = {"trace_id": f"t{at}", "record_checksum": at, "checksum": -at}
            entries.append(thread | entry | {"thread": 9 - number})
            bodies += [{"record": at, "name": n, "numbers": body} for n, body in record.items()]
            builder.add((f"t{at}", at), -at, {n: [PARTS[p] for p in b] for n, b in record.items()})
        expected.append(builder.build(*thread.values()))

    parts = Parts([pa.array(some, pa.large_binary()) for some in (PARTS[:2], [], PARTS[2:])])
    columns = ThreadColumns(
        pa.Table.from_pylist(entries), pa.Table.from_pylist(bodies, BODIES), parts
    )
    uses = columns.uses_of(np.array([part in BLOBS for part in PARTS]))
    names = {use: BLOBS[PARTS[part]].sha256 for use, _, part in uses}
    groups = list(columns.row_groups(names, group_bytes))

    assert [thread for group in groups for thread in from_arrow(group, Thread)] == expected
    assert all(len(group["day"].unique()) == 1 for group in groups)


def test_parts_with_one_hash_get_one_number_only_if_they_are_equal():
    parts = Parts([pa.array(some, pa.large_binary()) for some in ([b"a", b"b"], [b"c", b"a"])])

    numbers = parts.first_copies(np.array([3, 2, 1, 0], np.int32), pa.array([7, 8, 8, 7]))

    assert numbers.tolist() == [0, 2, 1, 0]
