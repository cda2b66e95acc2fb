"""Costs that may be wrong: calls that look counted twice, and costs that the provider disputes."""

from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal

from msgspec import Struct

from replaylake.lake.tables.delta import Table
from replaylake.model.costs import charges
from replaylake.model.costs.charges import CALLS
from replaylake.model.costs.database import Database, for_each_day
from replaylake.model.records.likeness import CLOCK_SKEW, ID_PREFIX, UNIQUE_ID_CHARACTERS
from replaylake.runtime.storage import Store

# More than a hundredth apart, and more than a provider's rounding explains.
DEPARTS = """coalesce(currency = 'USD'
    AND abs(cost - providers_cost) > greatest(providers_cost * 0.01, 0.00001), false)"""

# A gateway encrypts the ids of Responses, so those say nothing beside a span's.
_CALLS = f"""
    SELECT tenant_id, trace_id, call_id, input_tokens, output_tokens, response_id, prompt_digest,
        concat_ws(' ', emitter, vantage, scope) AS library, epoch(ts) AS started,
        started + coalesce(latency_ms, 0) / 1000 + {CLOCK_SKEW.total_seconds()} AS ended,
        regexp_extract(response_id, '^{ID_PREFIX.pattern}') AS prefix,
        if(prefix = 'resp_' AND vantage = 'gateway', 'encrypted', prefix) AS id_kind
    FROM {CALLS} WHERE input_tokens > 0 AND gateway_cache_hit IS NOT true"""
_COUNTS = "input_tokens, output_tokens"
# Looser than joining, which must never mix up two people: owners and models play no part here.
# A crowd is calls with the same counts that overlap in time. Of two libraries' calls in it, those
# of the one whose name sorts last are taken for copies, up to the number that the other has.
_SUSPECTED_DUPLICATES = f"""
    WITH billed AS NOT MATERIALIZED ({_CALLS}),
    shared AS (
        SELECT *, started > max(ended) OVER (PARTITION BY {_COUNTS} ORDER BY started
            GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS follows_a_gap
        FROM billed WHERE (SELECT min(library) < max(library) FROM billed)),
    crowds AS (
        SELECT *, count(*) FILTER (follows_a_gap) OVER (
            PARTITION BY {_COUNTS} ORDER BY started) AS crowd
        FROM shared),
    prompts AS (
        SELECT *, if(bool_or(prompt_digest IS NULL) OVER (PARTITION BY {_COUNTS}, crowd),
            NULL, prompt_digest) AS prompt
        FROM crowds),
    numbered AS MATERIALIZED (
        SELECT tenant_id, trace_id, call_id, library, id_kind, response_id,
            struct_pack({_COUNTS}, crowd, prompt) AS alike, row_number() OVER (
                PARTITION BY {_COUNTS}, crowd, prompt, library, id_kind
                ORDER BY started, trace_id, call_id) AS number
        FROM prompts)
    SELECT copy.tenant_id, copy.trace_id, copy.call_id
    FROM numbered AS copy JOIN numbered AS other USING (alike, number)
    WHERE other.library < copy.library
        AND (other.id_kind = copy.id_kind AND other.response_id <> copy.response_id) IS NOT true
    UNION
    SELECT tenant_id, trace_id, call_id FROM billed
    WHERE length(response_id) - length(prefix) >= {UNIQUE_ID_CHARACTERS}
    QUALIFY row_number() OVER (
        PARTITION BY response_id, output_tokens ORDER BY library, started, trace_id, call_id) > 1"""
# The charges of a day's live calls, with a column `is_duplicate`.
JUDGED_CHARGES = f"""
    SELECT charge.*, suspect.call_id IS NOT NULL AND NOT {charges.IS_NOT_BILLED} AS is_duplicate
    FROM ({charges.charges_of(CALLS)}) AS charge
    LEFT JOIN ({_SUSPECTED_DUPLICATES}) AS suspect USING (tenant_id, trace_id, call_id)"""


class Doubts(Struct):
    """Those of one tenant on one day."""

    day: date
    tenant_id: str
    duplicate_cost: Decimal
    unpriced_duplicates: int
    departure: Decimal  # the distances between our costs and the providers', added up


def find_doubts(store: Store, tables: Mapping[str, Table], days: Iterable[date]) -> list[Doubts]:
    def of_day(database: Database, day: date) -> list[Doubts]:
        rows = database.execute(
            f"""SELECT tenant_id, coalesce(sum(cost) FILTER (is_duplicate), 0),
                count(*) FILTER (is_duplicate AND cost IS NULL),
                coalesce(sum(abs(cost - providers_cost)) FILTER ({DEPARTS}), 0)
            FROM ({JUDGED_CHARGES}) GROUP BY ALL"""
        )
        return [Doubts(day, *row) for row in rows.fetchall() if any(row[1:])]

    files = {day: charges.on_day(tables, day) for day in days if tables[CALLS].on_days([day])}
    return [doubts for found in for_each_day(store, of_day, files) for doubts in found]
