"""Retrieved text is stored once, however an application joins its documents."""

import json
import random
import re
from datetime import timedelta

import duckdb
import pytest
from deltalake import DeltaTable

from replaylake.ingest.removal import blob_uses
from replaylake.jobs.dedupe import excerpts, job, slices, threads
from replaylake.lake.plan import Change
from replaylake.lake.writer import writing
from replaylake.model.payloads import blob_index, blobs
from replaylake.model.payloads.blobs import BlobReader, is_excerpt
from tests.support.paths import PROJECT
from tests.support.records import call

LAYOUTS = {
    "blank lines": lambda docs: "\n\n".join(docs),
    "spaces": lambda docs: " ".join(docs),
    "nothing": lambda docs: "".join(docs),
    "tags": lambda docs: "".join(f'<doc n="{n}">{doc}</doc>\n' for n, doc in enumerate(docs)),
    "markdown": lambda docs: "".join(f"## Source {n}\n\n{doc}\n\n" for n, doc in enumerate(docs)),
    "json": lambda docs: json.dumps([{"score": n / 7, "text": d} for n, d in enumerate(docs)]),
    "cut short": lambda docs: "\n".join([*docs[:-1], docs[-1][: 200 + len(docs[0]) % 700]]),
}


def prose(rng, words, letters="abcdefghijklmnop"):
    ends = [" "] * 20 + [". ", "\n", '" ']
    return "".join("".join(rng.choices(letters, k=6)) + rng.choice(ends) for _ in range(words))


def asking(name, user, text, **fields):
    request = {"model": "m", "messages": [{"role": "user", "content": text}]}
    text = json.dumps(request, ensure_ascii=False)
    return call(trace_id=name, user_ref=user, request=text, **fields)


def traffic(corpus, layout, count, seed=0, **fields):
    rng = random.Random(seed)
    return [
        asking(f"t{seed}-{n}", f"u{n}", layout(rng.sample(corpus, 4)) + prose(rng, 5), **fields)
        for n in range(count)
    ]


def stored_text(lake):
    own = sum(len(part) for thread in lake.rows("payloads") for part in thread["parts"])
    return own + sum(blob["size"] for blob in lake.rows("blobs"))


@pytest.fixture
def corpus():
    rng = random.Random(1)
    return [prose(rng, rng.randint(200, 300)) for _ in range(12)]


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_documents_are_stored_about_once_however_they_are_joined(local_lake, corpus, layout):
    local_lake.load(*traffic(corpus, LAYOUTS[layout], 150))
    before, size = local_lake.export(), stored_text(local_lake)

    local_lake.dedupe()

    assert stored_text(local_lake) < size / 5
    assert sum(blob["size"] for blob in local_lake.rows("blobs")) < 1.6 * len("".join(corpus))
    assert (local_lake.export(), local_lake.faults()) == (before, [])


def test_the_documented_query_rebuilds_them_in_any_script(local_lake):
    rng = random.Random(2)
    corpus = [prose(rng, 100, "日本語の文章😀é").replace(" ", "") for _ in range(8)]
    local_lake.load(*traffic(corpus, LAYOUTS["nothing"], 40))
    local_lake.dedupe()
    database = duckdb.connect()
    for name in ("calls", "payloads", "blobs"):
        database.from_arrow(DeltaTable(f"{local_lake.url}/tables/{name}").scan()).create(name)
    manual = (PROJECT / "docs/query.md").read_text()
    (query,) = re.findall(r"```sql\n(WITH entries.*?)```", manual, re.DOTALL)

    rebuilt = {trace: text for _, trace, _, text in database.sql(query).fetchall()}

    assert len(local_lake.rows("blobs")) >= 8
    assert rebuilt == {line["trace_id"]: line["request"] for line in local_lake.export()}


@pytest.mark.slow
def test_a_later_day_uses_the_stored_excerpts_and_compact_reads_none(
    local_lake, corpus, monkeypatch
):
    local_lake.load(*traffic(corpus, LAYOUTS["tags"], 60))
    local_lake.dedupe()
    size = stored_text(local_lake)
    listed, read = [], blob_index.read_group
    monkeypatch.setattr(blob_index, "read_group", lambda *a: listed.append(a) or read(*a))

    local_lake.load(*traffic(corpus, LAYOUTS["markdown"], 1, seed=1, ts="2026-03-03T10:00:00Z"))
    assert listed == []
    before = local_lake.export()

    assert local_lake.dedupe().blobs_added == 0
    assert stored_text(local_lake) < size + 1500
    assert local_lake.export() == before


def test_documents_that_begin_alike_are_not_all_loaded_for_one(local_lake, corpus, monkeypatch):
    header = prose(random.Random(3), 16)
    corpus = [header + text for text in corpus]
    local_lake.load(*traffic(corpus, LAYOUTS["nothing"], 60))
    local_lake.dedupe()
    local_lake.load(asking("t", "ann", f"See {corpus[0]}.", ts="2026-03-03T10:00:00Z"))
    places, read = [], BlobReader._read_at
    monkeypatch.setattr(BlobReader, "_read_at", lambda *a: places.append(a[1]) or read(*a))

    assert local_lake.dedupe().blobs_added == 0
    assert 0 < sum(place.size for place in places) < 2 * len(corpus[0])


@pytest.mark.slow
def test_merging_lists_only_the_blobs_that_its_day_may_need(local_lake, corpus, monkeypatch):
    others = [prose(random.Random(n), 200) for n in range(10, 16)]
    whole = [asking(f"{u}{n}", u, text) for n, text in enumerate(others) for u in ("ann", "bob")]
    local_lake.load(*traffic(corpus, LAYOUTS["tags"], 60), *whole)
    local_lake.dedupe()
    later = {"ts": "2026-03-03T10:00:00Z"}
    local_lake.load(asking("a", "cat", f"See {corpus[0]}.", **later))
    local_lake.load(asking("b", "cat", others[0], **later))
    listed, rows = set(), blob_index.BlobIndex._rows

    def noting(*args, **options):
        for file, group, found in rows(*args, **options):
            listed.update(found["sha256"].to_pylist())
            yield file, group, found

    monkeypatch.setattr(blob_index.BlobIndex, "_rows", noting)

    assert local_lake.dedupe().blobs_added == 0
    assert sorted(map(is_excerpt, listed)) == [False, True]
    assert len(local_lake.rows("blobs")) >= 18


@pytest.mark.slow
def test_blobs_are_swept_a_share_of_their_names_at_a_time(local_lake, corpus, monkeypatch):
    local_lake.load(*traffic(corpus[:6], LAYOUTS["tags"], 30))
    local_lake.load(*traffic(corpus, LAYOUTS["json"], 60, tenant_id="other"))
    local_lake.dedupe()
    ours = [blob for blob in local_lake.rows("blobs") if blob["tenant_id"] == "acme"]
    with writing(local_lake.store, "test") as writer:  # as after a run that was killed
        (change := Change()).add("blobs", blobs.write_blobs(writer.files, [blobs.Blob(**ours[0])]))
        writer.commit(change)
        monkeypatch.setattr(blob_uses, "_NAMES_AT_ONCE", 4)
        shares = list(blob_uses.blob_uses(writer, writer.tables["payloads"].files))
    assert max(len(share.stored) for share in shares) < len(local_lake.rows("blobs")) / 2

    local_lake.erase(tenant="other", whole_tenant=True)

    assert sorted(local_lake.rows("blobs"), key=str) == sorted(ours, key=str)
    assert local_lake.faults() == []


def test_more_excerpts_than_fit_in_memory_are_still_read_in_batches(local_lake, monkeypatch):
    rng = random.Random(4)
    corpus = [prose(rng, 60) for _ in range(100)]
    local_lake.load(*traffic(corpus, LAYOUTS["tags"], 100))
    before = local_lake.export()
    local_lake.dedupe()
    monkeypatch.setattr(blobs, "_PRELOADED_BYTES", 10_000)
    reads, batches, read_at, read_many = [], [], BlobReader._read_at, BlobReader.read_many
    monkeypatch.setattr(BlobReader, "_read_at", lambda *a: reads.append(1) or read_at(*a))
    monkeypatch.setattr(BlobReader, "read_many", lambda *a: batches.append(a[1]) or read_many(*a))

    assert local_lake.export() == before
    assert 1 < len(batches) < 30
    assert len(reads) == sum(map(len, batches))


def test_text_that_one_person_or_tenant_repeats_stays_in_its_rows(local_lake, corpus):
    same = [asking(f"t{n}", "ann", f"{n} {corpus[0]} {n}") for n in range(5)]
    apart = [asking("t", f"u{n}", f"{n} {corpus[1]} {n}", tenant_id=f"firm{n}") for n in range(5)]
    local_lake.load(*same, *apart)

    local_lake.dedupe()

    assert local_lake.rows("blobs") == []


@pytest.mark.slow
@pytest.mark.parametrize("slice_bytes", [1 << 20, 20_000])
def test_two_passages_never_share_a_name(local_lake, corpus, monkeypatch, slice_bytes):
    monkeypatch.setattr(excerpts, "excerpt_name", lambda *_: b"all same")
    monkeypatch.setattr(threads, "excerpts_near", lambda _, *table: BlobReader(*table))
    monkeypatch.setattr(slices, "SLICE_BYTES", slice_bytes)
    monkeypatch.setattr(job, "SLICE_BYTES", 1 << 20)  # all slices in one wave
    local_lake.load(*(asking(f"t{n}", f"u{n}", f"{n} {corpus[n // 4]} {n}") for n in range(24)))
    before = local_lake.export()

    local_lake.dedupe()

    assert len(local_lake.rows("blobs")) == 1
    assert local_lake.export() == before


@pytest.mark.slow
def test_the_archive_takes_its_own_copy(local_lake, corpus):
    local_lake.set_policy("[retention]\nsample_rate = 1")
    local_lake.load(*traffic(corpus, LAYOUTS["json"], 20))
    local_lake.dedupe()
    assert any(is_excerpt(blob["sha256"]) for blob in local_lake.rows("blobs"))
    requests = [line["request"] for line in local_lake.export()]

    local_lake.now += timedelta(days=40)
    local_lake.retain(confirm=True)

    assert local_lake.rows("blobs") == []
    assert [line["request"] for line in local_lake.export()] == requests
