"""A person's ids, planted at random in every format, are gone or on the receipt afterwards.

Each id has `CORE` in it, so the search here needs to know nothing of how erasure matches.
"""

import csv
import gzip
import io
import json
import random
import re
from itertools import chain, pairwise
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import emitters
from tests.support.crashes import IS_THOROUGH
from tests.support.events import event
from tests.support.records import answer, call, chat, lines, outcome

CORE = "qz7xk"
ADDRESS, CUSTOMER, NAME = f"zoë.{CORE}@example.org", f"cust_{CORE}_9", f"Zoé {CORE}a Quill"
UUID = "6f9619ff-8b86-d011-b42d-00c04fc964ff"
START = "2026-03-02T10:00:00Z"
STREAM_FIELDS = ("content", "refusal", "reasoning_content", "input", "never_seen_before")
LABELS = ("env", "release", "surface", "branch_id", "run_id", "trace_id", "call_id", "response_id")


class Planter:
    def __init__(self, seed, with_lookalikes):
        self.random = random.Random(seed)
        self._with_lookalikes = with_lookalikes

    def spelt(self, texts=(ADDRESS, CUSTOMER, NAME, UUID)):
        text = self.random.choice(texts)
        cases = (text, text.upper(), "".join(self.random.choice((c, c.upper())) for c in text))
        return self.random.choice(cases)

    def prose(self):
        text, edges = (
            self.spelt(),
            [("Ask ", "."), ("<", ">"), ("\n", ", please"), ("请联系", "获取")],
        )
        text = text.join(
            self.random.choice(edges + [("x", "y"), ("my_", ".pdf")] * self._with_lookalikes)
        )
        return self.random.choice(
            (
                text,
                json.dumps({"to": json.dumps([text])}),
                f"https://shop.example/?q={quote(text)}",
                f"https://shop.example/?next={quote(quote(text))}",
            )
        )

    def label(self):
        return self.random.choice(
            ["a:{}", "{}/2"] + ["for_{}", "{}-2"] * self._with_lookalikes
        ).format(self.spelt((CUSTOMER, UUID)))

    def column(self, name):
        """Spend stays under its env and release, so only the other columns get the call's name."""
        column = self.random.choice(LABELS)
        return {column: f"{'v7' if column in ('env', 'release') else name}/{self.label()}"}

    def stream(self):
        """The core stays in one piece, where a search of the bytes finds it."""
        text, name = (
            f"Hi {self.spelt((ADDRESS, CUSTOMER, NAME))} !",
            self.random.choice(STREAM_FIELDS),
        )
        at = text.lower().index(CORE)
        cuts = sorted({0, at, at + len(CORE), self.random.randrange(at), len(text)})
        pieces = [text[start:end] for start, end in pairwise(cuts)]
        return [{"choices": [{"index": 0, "delta": {name: piece}}]} for piece in pieces]

    def events(self):
        return "".join(f"data: {json.dumps(each)}\n\n" for each in self.stream())

    def native(self, name, user, planted):
        fields = {"call_id": name, "trace_id": name, "user_ref": user}
        choices = [
            lambda: {"request": chat(self.prose())},
            lambda: {"response": answer(self.prose())},
            lambda: {"response": self.events()},
            lambda: {"unknown": {self.prose(): [self.prose()]}},
            lambda: {"tags": [f"owner={self.spelt()}"]},
            lambda: {"prompt": {"template_id": self.label()}},
            lambda: {"tools": [{"name": self.label(), "result_ref": self.label()}]},
            lambda: {"retrieval": {"chunks": [{"id": self.label()}]}},
            lambda: self.column(name),
        ]
        if planted and self.random.random() < 0.2:  # for the quarantine
            return call(
                **fields, ts="never", response=self.random.choice((self.events, self.prose))()
            )
        for choose in self.random.sample(choices, 3) if planted else ():
            fields |= choose()
        return call(**fields)

    def step(self, name, user, planted):
        said = {"trace_id": name, "user_ref": user}
        if self.random.random() < 0.5:
            return outcome(**said, edited_text=self.prose() if planted else name)
        return event(
            "side_effect", **said, action="create", written_ids=[self.label() if planted else name]
        )

    def span(self, name, user, planted):
        said = emitters.chat(
            self.prose() if planted else name, f"{self.label()}/{name}" if planted else name
        )
        who = {"tenant.id": "acme", "user.id": user, "note": self.prose() if planted else "none"}
        trace = f"{self.random.getrandbits(128):032x}"
        return emitters.otlp(
            emitters.span(1, who, traceId=trace), emitters.span(2, said, parent=1, traceId=trace)
        )

    def litellm(self, name, user, planted):
        messages = [{"role": "user", "content": self.prose() if planted else name}]
        tags = [self.label()] if planted else []
        return emitters.litellm(name, name, end_user=user, messages=messages, request_tags=tags)

    def bedrock(self, name, user, planted):
        answered = {"outputBodyJson": self.stream()} if planted else None
        who = {"tenant_id": "acme", "userId": user}
        return emitters.bedrock(name, answered=answered, requestMetadata=who)

    def langfuse(self, name, user, planted):
        said = [{"role": "user", "content": self.prose() if planted else name}]
        row = {"id": name, "trace_id": name, "type": "GENERATION", "start_time": START}
        return row | {"user_id": user, "metadata": {"tenant_id": "acme"}, "input": said}

    def langsmith(self, name, user, planted):
        said = [{"role": "user", "content": self.prose() if planted else name}]
        run = {"id": name, "trace_id": name, "run_type": "llm", "start_time": START}
        who = {"metadata": {"tenant_id": "acme", "user_id": user}}
        return run | {"extra": who, "inputs": {"messages": said}, "tags": [self.label()] * planted}

    def batch(self, name, user, planted):
        text = self.prose() if planted else name
        body = chat(text) | {"metadata": {"tenant_id": "acme", "user_id": user}}
        result = {"status_code": 200, "body": answer(f"{name} {text}") | {"id": name}}
        # A count that does not follow the text's length would not be this request's.
        result["body"]["usage"]["prompt_tokens"] = 900 + len(text) // 3
        return [
            {"custom_id": name, "url": "/v1/chat/completions", "body": body},
            {"custom_id": name, "id": f"batch_req_{name}", "response": result},
        ]


def as_rows(records):
    names = sorted({name for record in records for name in record})
    cell = lambda value: value if isinstance(value, str | None) else json.dumps(value)  # noqa: E731
    return [{name: cell(record.get(name)) for name in names} for record in records]


def as_csv(records):
    rows, out = as_rows(records), io.StringIO()
    csv.writer(out).writerows([rows[0], *(row.values() for row in rows)])
    return out.getvalue().encode()


def as_parquet(records):
    pq.write_table(pa.Table.from_pylist(as_rows(records)), out := io.BytesIO())
    return out.getvalue()


def as_firehose(records):
    events = [{"id": "1", "timestamp": 1, "message": json.dumps(record)} for record in records]
    return gzip.compress(json.dumps({"messageType": "DATA_MESSAGE", "logEvents": events}).encode())


FORMATS = {
    "native.jsonl": (Planter.native, lambda records: lines(*records)),
    "native.json": (
        Planter.native,
        lambda records: json.dumps(records, ensure_ascii=False).encode(),
    ),
    "native.csv": (Planter.native, as_csv),
    "native.parquet": (Planter.native, as_parquet),
    "steps.jsonl": (Planter.step, lambda records: lines(*records)),
    "spans.json.gz": (Planter.span, lambda records: gzip.compress(lines(*records))),
    "spans.pb": (Planter.span, lambda records: emitters.framed(*map(emitters.protobuf, records))),
    "gateway.jsonl": (Planter.litellm, lambda records: lines(*records)),
    "bedrock.jsonl": (Planter.bedrock, lambda records: lines(*records)),
    "firehose": (Planter.bedrock, as_firehose),
    "langfuse.csv": (Planter.langfuse, as_csv),
    "langsmith.parquet": (Planter.langsmith, as_parquet),
    "batch.jsonl": (Planter.batch, lambda pairs: lines(*chain(*pairs))),
}


def deliver(lake, planter, wave):
    for number, (name, (make, write)) in enumerate(FORMATS.items()):
        hers = planter.spelt((ADDRESS, UUID))
        for kind, users in (("own", [hers, CUSTOMER]), ("planted", ["bob"] * 3), ("clean", ["cy"])):
            records = [
                make(planter, f"{kind}-{wave}-{number}-{n}", user, kind != "clean")
                for n, user in enumerate(users)
            ]
            lake.store.write(f"landing/{wave}/{kind}-{name}", write(records))


def places_with_the_person(lake):
    def plain(content):
        text = content.decode(errors="replace")
        return unquote(
            unquote(re.sub(r"\\+u00([2-7]\w)", lambda m: chr(int(m[1], 16)), text))
        ).lower()

    signs = (CORE, UUID[:8], "own-")
    return {
        key for key, content in lake.contents() if any(sign in plain(content) for sign in signs)
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40 if IS_THOROUGH else 2))
def test_each_planted_id_is_gone_or_on_the_receipt(local_lake, seed):
    lake, planter = local_lake, Planter(seed, with_lookalikes=seed % 2)
    deliver(lake, planter, "stored")
    assert lake.compact().unreadable == []
    lake.cli("cost")
    lake.dedupe()
    clean = f"subject = '{lake.lake.key.token('acme', 'cy')}'"
    untouched, rows = lake.export(clean), lake.sql(f"FROM calls WHERE {clean} ORDER BY ALL")
    lake.export()
    deliver(lake, planter, "pending")
    assert len(untouched) == len(FORMATS) - 1
    assert {"tables", "landing", "audit"} == {k.split("/")[0] for k in places_with_the_person(lake)}

    receipt = lake.erase(ADDRESS, CUSTOMER, UUID, mentions=[NAME])

    assert receipt.completed_at, receipt.waiting_for
    listed = {left.place.removeprefix(f"{lake.url}/") for left in receipt.exceptions}
    tables = {place.split(".")[0] for place in listed}
    left = places_with_the_person(lake)
    assert [key for key in left if key not in listed and key.split("/")[1] not in tables] == []
    assert (bool(left), receipt.outcome == "erased_with_exceptions") == (bool(seed % 2),) * 2
    if left:
        assert lake.erase(ADDRESS, CUSTOMER, UUID, loose=True).outcome == "erased"
        assert places_with_the_person(lake) == set()
    assert [line for line in lake.export(clean) if line in untouched] == untouched
    assert [
        row for row in lake.sql(f"FROM calls WHERE {clean} ORDER BY ALL") if row in rows
    ] == rows
    assert lake.faults() == []
