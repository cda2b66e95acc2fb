"""A price of a kind that an import does not know may be a fee for each call."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest

from replaylake.model.prices import genai, litellm
from replaylake.model.prices.book import read_book


@pytest.mark.parametrize(
    ("field", "rate"), [("input_cost_per_session", None), ("input_dbu_cost_per_token", 2)]
)
def test_litellms(local_lake, field, rate):
    entry = {"litellm_provider": "acme", "input_cost_per_token": 2e-6, field: 1}
    data, now = json.dumps({"small": entry}).encode(), datetime(2026, 1, 1, tzinfo=UTC)
    (timeline,) = litellm.timelines(data, "map.json", read_book(local_lake.store), now, None)
    assert [price.per_million.input for price in timeline.values()] == [rate]


@pytest.mark.parametrize(("field", "rate"), [("sessions_kcount", None), ("audio_hours", 2)])
def test_genai_prices(field, rate):
    price = SimpleNamespace(input_mtok=Decimal(2), output_mtok=None, **{field: Decimal(1)})
    assert genai._tariff("acme", SimpleNamespace(id="small"), price).per_million.input == rate
