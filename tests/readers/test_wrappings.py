"""Records inside Parquet, CSV and CloudWatch's wrapping, in a team's own log, and in no dialect."""

import csv
import gzip
import io
import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from replaylake.formats.dump import Dump, searchable_text
from replaylake.formats.observation import Settings
from replaylake.model.records.record import Ignored, Record
from tests.support.emitters import bedrock, chat, otlp, span
from tests.support.lakes import NOW
from tests.support.records import call

REQUEST = '{"model": "m",  "messages": [{"role": "user", "content": "Say \\"hi\\",\\nZoé"}]}'
ROW = {"schema": "llm_call/v1", "ts": "2026-03-01T10:00:00Z", "call_id": "c", "request": REQUEST}
MAPPING = """
[[sources]]
path = "landing/app"
constants = {model.provider = "azure"}
[sources.fields]
ts = "time"
tenant_id = "who.org"
user_ref = "who.uid"
request = "data.sent"
usage.input_tokens = "n"
"""


def read(data):
    chunks = (data[at : at + 50] for at in range(0, len(data), 50))
    return [finding for _, finding in Dump(chunks, Settings(NOW))]


def as_csv(*rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([rows[0], *(row.values() for row in rows)])
    return out.getvalue().encode()


def as_parquet(*rows):
    pq.write_table(pa.Table.from_pylist(rows), out := io.BytesIO())
    return out.getvalue()


def firehose(*messages):
    events = [{"id": "1", "timestamp": 1, "message": message} for message in messages]
    return gzip.compress(json.dumps({"messageType": "DATA_MESSAGE", "logEvents": events}).encode())


@pytest.mark.parametrize(
    "data",
    [
        as_csv(ROW),
        as_csv(ROW | {"call_id": " c "}).replace(b',"{', b', "{'),
        b"\xef\xbb\xbfsep=;\r\n" + as_csv(ROW, delimiter=";") + b";;;\r\n",
        gzip.compress(as_csv(ROW, delimiter="\t", quoting=csv.QUOTE_ALL)),
        as_parquet(ROW | {"ts": datetime(2026, 3, 1, 10, tzinfo=UTC)}),
    ],
    ids=["csv", "padded", "spreadsheet", "tsv", "parquet"],
)
def test_a_row_of_a_table_is_a_record(data):
    (record,) = read(data)
    assert (record.request.decode(), record.facts.ts.hour) == (REQUEST, 10)
    assert record.facts.call_id == "c"
    assert "Zoé".encode() in b"".join(searchable_text(lambda: [data]))


def test_a_damaged_table_loses_nothing_silently():
    whole, short, open_quote = read(as_csv(ROW) + b'a,b\r\n"never closed')
    assert isinstance(whole, Record)
    assert short.detail == "the row has 2 cells, and the header has 4"
    assert (open_quote.cause, "line 4" in open_quote.detail) == ("unsupported_format", True)
    assert [f.cause for f in read(as_parquet(ROW)[:-9])] == ["unsupported_format"]


LOG = json.dumps(bedrock())
LAMBDA_JSON = {"timestamp": "2026-03-01", "level": "INFO", "message": LOG, "requestId": "a"}
NOTICE = "Permissions are correctly set for Amazon Bedrock logs."


@pytest.mark.parametrize(
    "data",
    [
        firehose(NOTICE) + firehose(LOG),
        gzip.compress(firehose(NOTICE, LOG)),
        gzip.compress(
            f"2026-03-01T10:00:00.000Z {NOTICE}\n2026-03-01T10:00:01.000Z {LOG}".encode()
        ),
        f"START RequestId: 1\n2026-03-01T10:00:01.000Z\tab-12\tINFO\t{LOG}\n".encode(),
        f"{NOTICE}\n{json.dumps(LAMBDA_JSON)}\n".encode(),
    ],
    ids=["firehose", "compressed twice", "s3 export", "extracted text", "extracted JSON"],
)
def test_cloudwatch_is_unwrapped(data):
    notice, record = read(data)
    assert isinstance(notice, Ignored)
    assert record.facts == read(LOG.encode())[0].facts


@pytest.mark.parametrize(
    "ids",
    [
        {"tenant": "globex", "user_id": 7},
        {"tenantId": "globex", "userId": "7"},
        {"metadata": {"tenant_id": "globex", "user_id": "8"}, "end_user": "7"},
        {"tenant": {"id": "globex"}, "user": {"id": "7"}},
        {"tenant_id": "globex", "tenant": "Globex Inc.", "user_ref": "7", "user": "Ann"},
    ],
)
def test_the_usual_spellings_of_ids(ids):
    (record,) = read(json.dumps(call(tenant_id=..., user_ref=...) | ids).encode())
    assert (record.facts.tenant_id, record.people.user) == ("globex", "7")


@pytest.mark.slow
def test_a_mapped_log_is_exact(local_lake):
    line = '{"time":1772359200,"who":{"org":"acme","uid":"u-77"},"n":5,"data":{"sent":?}}'
    line = line.replace("?", REQUEST)
    local_lake.store.write("landing/app/a.log", f'{line}\n{{"time":1772359200}}'.encode())
    local_lake.set_policy(MAPPING.replace("who.uid", "uid"))
    shown = local_lake.cli("compact", "--dry-run").output
    assert 'tenant_id = who.org: in 1 of 2 records, first "acme"' in shown
    assert "user_ref = uid: in 0 of 2 records" in shown
    assert local_lake.compact().quarantine_causes == {"missing_field": 1}

    local_lake.set_policy(MAPPING)
    assert "u-77" not in local_lake.cli("compact", "--dry-run").output
    local_lake.compact(reread=True)
    (row,) = local_lake.calls()
    assert (row["replay_grade"], row["provider"], row["input_tokens"]) == ("exact", "azure", 5)
    assert row["subject"] == local_lake.lake.key.token("acme", "u-77")
    assert local_lake.export()[0]["request"] == REQUEST

    local_lake.set_policy(MAPPING.replace("user_ref", "user_rf"))
    assert "Did you mean `user_ref`?" in local_lake.cli("compact").output


@pytest.mark.parametrize(
    ("attributes", "is_call"),
    [
        ({"acme.usage.inputTokens": 3}, True),
        ({"acme.model": "m", "acme.prompt": "Hi"}, True),
        ({"result": '{"usage": {"prompt_tokens": 3}}'}, True),
        ({"note": "model=m tokens=12"}, True),
        ({"device.model.name": "Pixel", "http.route": "/chat"}, False),
        ({"db.statement": "SELECT model FROM cars", "auth.token": "x"}, False),
    ],
)
def test_what_looks_like_a_call_is_not_ignored(attributes, is_call):
    (finding,) = read(json.dumps(otlp(span(1, attributes, scope="acme.ai"))).encode())
    assert not isinstance(finding, Ignored) if is_call else isinstance(finding, Ignored)
    assert not is_call or "the scope acme.ai" in finding.detail


@pytest.mark.slow
def test_an_unread_span_is_reported_and_still_names_its_user(local_lake, tmp_path):
    unread = span(1, {"user.id": "u_1", "total_tokens": 9}, scope="acme.ai")
    (tmp_path / "unread.json").write_text(json.dumps(otlp(unread)))
    for _ in ("read", "unchanged"):
        assert local_lake.cli("compact", tmp_path / "unread.json").exit_code == 1
    records = local_lake.load(otlp(span(2, chat(), parent=1))).records
    assert (records.read, records.stored) == (1, 1)
    assert local_lake.calls()[0]["subject"]
    assert "model_calls_read" in local_lake.cli("validate").output


def test_an_export_of_cloudwatch_with_long_messages_and_lambdas_json():
    def around(message):
        fields = {"timestamp": "2026-03-02T10:00:00Z", "level": "INFO", "requestId": "r"}
        return json.dumps(fields | {"message": message})

    messages = [
        '{"time":"2026-03-02T10:00:00.000Z","type":"platform.start","record":{}}',
        json.dumps(call("c1"), indent=2) + "\n",
        around(call("c2")),
        around(json.dumps(call("c3"))),
    ]
    _, *records = read("".join(f"2026-03-02T10:00:00.123Z {m}\n" for m in messages).encode())
    assert [record.facts.call_id for record in records] == ["c1", "c2", "c3"]


def test_a_log_that_starts_with_a_sentence_is_no_table():
    at_start_up = f"[INFO]\t2026-03-01T10:00:01.000Z\t\t{LOG}"  # with no request's id
    text, *records = read(f"Loading the model, please wait\n{LOG}\n{at_start_up}\n".encode())
    assert text.cause == "invalid_json"
    assert [record.facts.emitter for record in records] == ["bedrock"] * 2
