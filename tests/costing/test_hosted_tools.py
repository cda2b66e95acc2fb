"""Tools that a provider runs: which of them are billed, and Anthropic's free container hours."""

import json
from datetime import timedelta

import pytest

from replaylake.jobs.cost import containers
from tests.emitters.test_joining import rows
from tests.support import records
from tests.support.emitters import START, chat, otlp, span
from tests.support.prices import flat, prices_of, publish, run_cost

USAGE = {"input_tokens": 1_000_000, "output_tokens": 0}
RUNS_CODE = {"code_execution": 1}


def claude(*used, tools=(), name="c", ts=START, latency_ms=900, **response):
    blocks = [{"type": "server_tool_use", "id": "srvtoolu_1", "name": tool} for tool in used]
    return records.call(
        call_id=name,
        ts=ts,
        latency_ms=latency_ms,
        model={"provider": "anthropic", "requested": "claude-x"},
        request=records.chat("Add it up.") | {"tools": [{"type": tool} for tool in tools]},
        response={"type": "message", "content": blocks, "usage": USAGE} | response,
    )


def nova(tool):
    said = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": tool}}]}
    usage = {"inputTokens": 9, "outputTokens": 9}
    response = {"output": {"message": said}, "stopReason": "end_turn", "usage": usage}
    return records.call(model={"requested": "amazon.nova-x"}, response=response)


def spanned(model, **part):
    said = json.dumps([{"role": "assistant", "parts": [{"type": "tool_call", "id": "1"} | part]}])
    return otlp(span(1, chat(gen_ai__request__model=model, gen_ai__output__messages=said)))


COUNTED = {"usage": USAGE | {"server_tool_use": {"code_execution_requests": 3}}}
CASES = {
    "code": (claude("bash_code_execution", "text_editor_code_execution"), RUNS_CODE),
    "code for eleven minutes": (
        claude("code_execution", latency_ms=660_000),
        {"code_execution": 3},
    ),
    "code that the usage counts": (claude(**COUNTED), RUNS_CODE),
    "files and no code": (claude(container={"id": "container_1"}), RUNS_CODE),
    "code on offer": (claude(tools=["code_execution_20250825"], container=None), {}),
    "code beside a fetch": (claude("code_execution", tools=["web_fetch_20260209"], **COUNTED), {}),
    "code beside an old search": (
        claude("code_execution", tools=["web_search_20250305"]),
        RUNS_CODE,
    ),
    "free tools": (claude("web_fetch", "tool_search_tool_regex"), {}),
    "a search that failed": (claude("web_search"), {}),
    "a new tool": (claude("teleport"), {"teleport": 1}),
    "Nova's grounding": (nova("nova_grounding"), {"nova_grounding": 1}),
    "Claude's code in a span": (
        spanned("claude-x", name="code_execution", builtin=True),
        RUNS_CODE,
    ),
    "Gemini's code": (spanned("gemini-x", name="code_execution", builtin=True), {}),
    "OpenAI's code": (
        spanned("gpt-x", name="code_execution", builtin=True),
        {"code_interpreter": 1},
    ),
    "an advisor with no counts": (
        spanned("claude-x", name="advisor", id="srvtoolu_1"),
        {"advisor": 1},
    ),
    "a new tool in a span": (spanned("x", type="server_tool_call", name="fax"), {"fax": 1}),
    "an MCP server's tool": (spanned("x", name="fax", id="mcp_1", providerExecuted=True), {}),
    "the application's tool": (spanned("claude-x", name="code_execution"), {}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_hosted_tool_counts_unless_it_is_known_to_be_free(name):
    record, units = CASES[name]
    (row,) = rows(record)
    assert {unit.name: unit.count for unit in row.billed_units} == units


@pytest.mark.slow
def test_container_time_is_free_until_the_months_hours_are_used_up(local_lake, monkeypatch):
    def costs_with(name, days):
        local_lake.load(claude("code_execution", name=name, ts=START + days * 86_400))
        run_cost(local_lake)
        return prices_of(local_lake)

    monkeypatch.setattr(containers, "FREE_PERIODS", 2)
    local_lake.now += timedelta(days=2)
    publish(local_lake, flat(3, "claude-x", provider="anthropic"))
    assert costs_with("february", -2) == {"february": 3}
    costs_with("a", 0)
    assert costs_with("b", 0) == {"february": 3, "a": 3, "b": 3}
    assert costs_with("c", 1) == {"february": 3, "a": 3, "b": 3, "c": "missing_rate"}
