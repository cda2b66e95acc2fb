"""What must hold of each parser, whatever it is given. A target fails by raising."""

import json
import random
import tempfile
from contextlib import suppress
from datetime import timedelta
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import msgspec

from replaylake.capture.masking import Mask
from replaylake.errors import UsageError
from replaylake.formats import credentials
from replaylake.formats.bedrock import take_late_response
from replaylake.formats.dump import Dump
from replaylake.formats.history import History
from replaylake.formats.neutral.request import READERS, take_upload
from replaylake.formats.observation import Settings, take_logged_request
from replaylake.ingest.reading import _add_keyed_fields, _stage
from replaylake.ingest.removal.mentions import Mentions, is_json
from replaylake.ingest.staging import Quarantined, Staged
from replaylake.jobs.erase.scan.text import Needles
from replaylake.jobs.erase.subject_list import read_subjects
from replaylake.lake.key import Key
from replaylake.lake.requests import Request
from replaylake.lake.tables.rows import to_arrow
from replaylake.model.prices import litellm, timeline
from replaylake.model.prices.book import PriceBook
from replaylake.model.prices.snapshot import parse_price_list
from replaylake.model.records.facts import Call, Event
from replaylake.model.records.record import Record
from replaylake.runner.running import run_jobs
from replaylake.wire import jsontext
from replaylake.wire.apis import SENDING
from replaylake.wire.conversation import UntranslatableError
from replaylake.wire.outgoing import api_of, outgoing
from replaylake.wire.responses import read_answer
from replaylake.wire.splicing import with_members
from replaylake.wire.split import split_request
from tests.fuzz import seeds
from tests.fuzz.mutation import mutated, places
from tests.support.emitters import TRACE
from tests.support.lakes import KEY, NOW, LakeUnderTest

_CONTEXT = SimpleNamespace(key=Key(KEY.encode()), now=NOW)
_NO_PAYLOADS = SimpleNamespace(put=lambda *_, **__: None)
_TABLES = {Call: "calls", Event: "events", Quarantined: "quarantine"}
_MENTIONS = Mentions(["Zoé", "2019", "ann@x.org"])
_NEEDLES = Needles(["Zoé", "2019"], ["ann@x.org"])
_MASK = Mask(KEY)


def records(data):
    """Each record gets a fate that can be staged and stored, and no reader fails on it."""
    rows = {kind: [] for kind in _TABLES}
    for document, finding in Dump([data], Settings(NOW)):
        assert getattr(finding, "cause", None) != "reader_failed", finding.detail
        if isinstance(finding, Record) and finding.request:
            assert b"".join(finding.bodies["request"]) == finding.request
        _add_keyed_fields(_CONTEXT.key, [finding])
        staged = _stage(_CONTEXT, _NO_PAYLOADS, finding, "s", "f", document.line, document.data)
        if facts := msgspec.msgpack.decode(msgspec.msgpack.encode(staged), type=Staged).facts:
            facts.tenant_id = facts.tenant_id or "default"
            rows[type(facts)].append(facts)
    for kind in filter(rows.get, rows):
        to_arrow(_TABLES[kind], rows[kind])


def containers(data):
    """Also, the way in which a file is cut into chunks changes nothing."""

    def read(size):
        chunks = (data[at : at + size] for at in range(0, len(data), size))
        return [(d.line, d.data, type(f)) for d, f in Dump(chunks, Settings(NOW))]

    records(data)
    assert read(1024) == read(1 << 20)


def compact(data, then=lambda lake: None):
    """Hundreds of changed records, a few to a trace, go into a real lake that then verifies."""
    rng, lines = random.Random(data), []
    donors = list(places([json.loads(seed) for seed in seeds.RECORDS]))
    for seed in rng.choices(seeds.RECORDS, k=500):
        number = b"%d" % rng.randrange(100, 160)
        for name in (b'"t1', b'"chatcmpl-1', b'"resp-1', b"call-1", b'"7487'):
            seed = seed.replace(name, name + number)
        seed = seed.replace(TRACE[:3].encode(), number)
        lines.append(mutated(seed, rng, donors) or seed)
    with tempfile.TemporaryDirectory() as folder:
        lake = LakeUnderTest(f"{folder}/lake", Path(folder))
        lake.load(*lines[:250])
        lake.load(*lines[250:])
        then(lake)
        # A changed event breaks its chain, which is for `verify` to report.
        faults = [fault for fault in lake.faults() if "was altered" not in fault]
    assert not faults, faults


def jobs(data):
    """Also, nothing that `compact` has stored stops another job."""

    def run_all(lake):
        lake.export()
        for days in (0, 60):
            lake.now += timedelta(days)
            assert not [step.error for step in run_jobs(lake.context()) if step.error]
            assert not isinstance(lake.erase("zoe-1001", mentions=["ann@x.org"]), Request)

    compact(data, run_all)


def bodies(data):
    """Any bytes can arrive late, as any body of a call."""
    ((_, record),) = Dump(seeds.RECORDS[-1:], Settings(NOW))
    take_logged_request(record, record.facts, data)
    take_late_response(record, record.facts, data)
    for name in READERS:
        take_upload(record, record.facts, name, data)
    to_arrow("calls", [record.facts])


def history(data):
    """Pieces join to their body, and remembering the call before changes nothing."""
    remembering = History(lambda members: {n: bytes(members[n]) for n in {"model"} & {*members}})
    for body in data.splitlines():
        try:
            described, split = remembering.parse("one", body)
        except (ValueError, RecursionError):
            continue
        assert b"".join(split.pieces) == body
        with suppress(RecursionError):
            members = jsontext.members(body) or {}
            assert split == split_request(body, members)
            assert described.get("model") == (members.get("model") and bytes(members["model"]))


def scrubbing(data):
    """JSON stays JSON, and a key is removed whatever stands before it."""
    for scrub in (credentials.scrub, credentials.scrub_record):
        assert is_json(scrub(data)) or not is_json(data)
    assert b"hunter2" not in credentials.scrub(b'%b\n{"api_key": "hunter2"}' % data)


def mentions(data):
    """JSON stays JSON, and the scan behind a receipt finds nothing that is left."""
    scrubbed = _MENTIONS.scrub(data)
    _MENTIONS.is_spread_over(data)
    assert scrubbed == data or _MENTIONS.may_be_in(data)
    if is_json(data) and data.lstrip().startswith((b"{", b"[")):
        assert is_json(scrubbed)
        assert is_json(_MENTIONS.scrub_json_piece(data))
    assert not _NEEDLES.found_in(scrubbed)


def masking(data):
    """JSON stays JSON, the address goes, and masking twice changes nothing."""
    text = data.decode(errors="replace")
    masked = _MASK.text("acme", text)
    with suppress(RecursionError):  # the recorder then writes nothing, which is safe
        _MASK.response("acme", text)
    assert " ann@x.org " not in masked
    if is_json(text.encode()):
        assert is_json(jsontext.to_bytes(masked))
        assert _MASK.text("acme", masked) == masked


def subjects(data):
    """A list is refused, or each id is one line's text with nothing unseen around it."""
    with tempfile.NamedTemporaryFile() as file, suppress(UsageError):
        Path(file.name).write_bytes(data)
        users = read_subjects(Path(file.name))
        assert users
        assert all(user and user == user.strip() and user.isprintable() for user in users)


def snapshots(data):
    """A snapshot is refused, or gives a tariff for each tier and can be written again."""
    try:
        prices = parse_price_list(data, "prices.json")
    except UsageError:
        return
    tariffs = (model.tariff(tier, NOW) for model in prices.models for tier in model.service_tiers)
    assert "unknown_service_tier" not in tariffs
    assert parse_price_list(msgspec.json.encode(prices), "prices.json") == prices


def litellm_prices(data):
    """A price file is refused, or becomes snapshots that load."""
    try:
        found = litellm.timelines(data, "prices.json", PriceBook([]), NOW, None)
    except UsageError:
        return
    store = SimpleNamespace(create=lambda name, written: parse_price_list(written, name))
    assert list(timeline.write_snapshots(store, timeline.differences(found, {}), "a", "", NOW))


def replay(data):
    """What goes out is a JSON object for the new model, and splicing leaves the rest alone."""
    str(read_answer(data, None))
    if not (is_json(data) and data.lstrip().startswith(b"{")):
        return
    with suppress(UntranslatableError):
        api_of(data, None)
    for source, api in [*zip(SENDING, SENDING, strict=True), *product([None], SENDING)]:
        with suppress(UntranslatableError):
            sent = outgoing(data, source, api, "new", {"seed": 1}, lambda _: {"call_3": "Nice"})
            assert bytes(jsontext.members(sent.body)["model"]) == b'"new"'
    with suppress(ValueError, RecursionError):  # which `outgoing` reports as untranslatable
        assert with_members(data, {}) == data
        spliced = with_members(data, {"messages": None, "model": 1})
        assert is_json(spliced)
        expected = jsontext.members(data) | {"model": msgspec.Raw(b"1")}
        expected.pop("messages", None)
        assert jsontext.members(spliced) == expected


# Each with its seeds, and the code whose coverage guides the fuzzer.
TARGETS = {
    "records": (records, seeds.RECORDS, "formats"),
    "containers": (containers, seeds.CONTAINERS, "formats"),
    "compact": (compact, [b"a seed"], None),
    "jobs": (jobs, [], None),  # too slow for CI
    "bodies": (bodies, seeds.BODIES + seeds.each(*seeds.RESPONSES, seeds.PARTS), "wire"),
    "history": (history, seeds.GROWING, "formats"),
    "scrubbing": (scrubbing, seeds.ENVELOPES, "formats/credentials"),
    "mentions": (mentions, seeds.TEXTS, "ingest/removal/mentions"),
    "masking": (masking, seeds.TEXTS, "capture/masking"),
    "subjects": (subjects, seeds.SUBJECT_LISTS, "jobs/erase/subject_list"),
    "snapshots": (snapshots, seeds.SNAPSHOTS, "model/prices"),
    "litellm_prices": (litellm_prices, seeds.LITELLM_PRICES, "model/prices"),
    "replay": (replay, seeds.BODIES + seeds.each(*seeds.RESPONSES), "wire"),
}
