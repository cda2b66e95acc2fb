"""A *charge* is a call as pricing sees it: its facts, and its price or why it has none.

Live calls and the residue of deleted ones take the same shape, so one query prices or sums both.
"""

from collections.abc import Iterable, Mapping
from datetime import date

from msgspec import Struct

from replaylake.lake.tables.contract import contracts
from replaylake.lake.tables.delta import Table
from replaylake.lake.tables.files import DataFile
from replaylake.model.prices.reasons import NOT_BILLED, OF_THE_CALL, Reason
from replaylake.model.records.billing import BilledUnit, Pass

CALLS, COSTS, RESIDUE, TOTALS = "calls", "costs", "cost_residue", "cost_totals"


def _reason_in(reasons: Iterable[Reason]) -> str:
    words = ", ".join(f"'{reason}'" for reason in reasons)
    return f"coalesce(unpriced_reason IN ({words}), false)"


IS_NOT_BILLED = _reason_in(NOT_BILLED)
IS_UNPRICED = f"(cost IS NULL AND NOT {IS_NOT_BILLED})"
AWAITS_PRICE = f"(cost IS NULL AND NOT {_reason_in(OF_THE_CALL)})"
# A call with its provider's own cost has no reason, even if its counts are missing or unsound.
IS_PRICEABLE = f"""(NOT {_reason_in(OF_THE_CALL)} AND (billed_cost IS NULL OR (
    model IS NOT NULL AND output_tokens IS NOT NULL
    AND input_tokens >= coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0)
    ) IS true))"""

# Bedrock answers with the vendor's bare name. Only the requested id, which contains that name,
# tells `us.` from `global.`.
MODEL = """CASE WHEN contains(model_requested, '.' || model_returned) THEN model_requested
                ELSE coalesce(model_returned, model_requested) END"""
# OpenAI caches any prompt of 1,024 tokens or more. Some libraries drop its count of them, and any
# library may write the GenAI conventions, so only those that were checked mean none by no count.
_LOGS_CACHE_COUNT = r"opentelemetry\.instrumentation\.genai\.|pydantic.ai|gen_ai$|gcp\.vertex"
_LOST_CACHE_COUNT = f"""cache_read_tokens IS NULL AND input_tokens >= 1024 AND output_tokens > 0
    AND provider IN ('openai', 'azure') AND (emitter = 'vercel-ai'
        OR scope = 'openinference.instrumentation.openai_agents'
        OR emitter = 'otel-genai' AND reader_version IS NOT NULL
            AND NOT regexp_matches(coalesce(scope, ''), '^({_LOGS_CACHE_COUNT})'))"""
_OWN_REASON = f"""CASE
    WHEN gateway_cache_hit THEN '{Reason.GATEWAY_CACHE_HIT}'
    WHEN status = 'error' AND coalesce(greatest(
        input_tokens, output_tokens, cache_read_tokens, cache_write_tokens), 0) = 0
        THEN '{Reason.CALL_FAILED}'
    WHEN input_tokens IS NULL OR output_tokens IS NULL THEN '{Reason.NO_USAGE}'
    WHEN coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0) > input_tokens
        OR cache_write_1h_tokens > coalesce(cache_write_tokens, 0)
        OR reasoning_tokens > output_tokens THEN '{Reason.INCONSISTENT_USAGE}'
    WHEN model IS NULL THEN '{Reason.NO_MODEL}'
    WHEN {_LOST_CACHE_COUNT} THEN '{Reason.NO_CACHE_COUNT}' END"""


def _listed(column: str, item: type[Struct]) -> str:
    fields = ", ".join(f"item.{name}" for name in item.__struct_fields__)
    items = f"list_transform({column}, lambda item: concat_ws(':', {fields}))"
    return f"nullif(array_to_string({items}, ','), '')"


# MD5 because it is part of the format: DuckDB's own hash may change between versions. A null is
# left out, so the last line changes nothing for a call of format 1.
_BASIS = f"""(('0x' || left(md5(concat_ws('|',
    hour, coalesce(provider, ''), coalesce(model, ''), coalesce(service_tier, ''),
    coalesce(price_snapshot, ''), coalesce(own_reason, ''), coalesce(input_tokens, 0),
    coalesce(cache_read_tokens, 0), coalesce(cache_write_tokens, 0),
    coalesce(cache_write_1h_tokens, 0), coalesce(output_tokens, 0),
    region, {_listed("billed_units", BilledUnit)}, {_listed("passes", Pass)}, billed_cost
    )), 8))::BIGINT - 2147483648)::INTEGER"""


def charges_of(calls: str) -> str:
    """A query for these calls' charges. A stored price counts while its basis is unchanged.

    A gateway's reported cost is its own estimate, so it is no `providers_cost`.
    """
    return f"""
        SELECT facts.*, cost, cache_saving, currency, snapshot, snapshot_sha256,
            CASE WHEN costs.basis IS NULL THEN coalesce(own_reason, '{Reason.NOT_COSTED_YET}')
                 ELSE costs.unpriced_reason END AS unpriced_reason
        FROM (
            SELECT day, tenant_id, trace_id, call_id, template_id, provider,
                env, tags, service_tier, price_snapshot, input_tokens,
                cache_read_tokens, cache_write_tokens, cache_write_1h_tokens, output_tokens,
                region, billed_units, passes, billed_cost,
                coalesce(billed_cost, if(gateway_cache_hit IS NULL, reported_cost, NULL))
                    AS providers_cost,
                epoch_us(ts) // 1800000000 % 2 = 1 AS past_half_hour,
                (epoch_us(ts) // 3600000000 % 24)::INTEGER AS hour, {MODEL} AS model,
                {_OWN_REASON} AS own_reason, {_BASIS} AS basis
            FROM {calls}
        ) AS facts LEFT JOIN costs USING (tenant_id, trace_id, call_id, basis)"""


def all_charges(calls: str) -> str:
    names = contracts()[RESIDUE].schema.names
    columns = ", ".join(name for name in names if name not in ("marks", "dump", "release"))
    return f"SELECT {columns} FROM ({charges_of(calls)}) UNION ALL SELECT {columns} FROM {RESIDUE}"


def on_day(tables: Mapping[str, Table], day: date) -> dict[str, list[DataFile]]:
    return {name: tables[name].on_days([day]) for name in (CALLS, COSTS, RESIDUE, TOTALS)}
