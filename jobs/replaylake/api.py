"""The lake from Python, with the commands' audit trail and refusals. docs/python.md shows it."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from itertools import starmap
from typing import Any, TypedDict, Unpack

import pandas as pd
from msgspec import Struct, structs

from replaylake.errors import UsageError
from replaylake.jobs.dataset.job import (
    Created,
    Dataset,
    create_dataset,
    drop_dataset,
    list_datasets,
)
from replaylake.jobs.export.job import audited_reading
from replaylake.jobs.export.messages import messages_line
from replaylake.jobs.replay import wording
from replaylake.jobs.replay.comparing import Decision
from replaylake.jobs.replay.job import Outcome
from replaylake.jobs.replay.judge import choose_judge
from replaylake.jobs.replay.options import DEFAULT_MARGIN, ReportOptions
from replaylake.jobs.replay.plan import Limits, Plan, plan_replay
from replaylake.jobs.replay.preview import Preview, preview
from replaylake.jobs.replay.prompts import PromptChange, Transform
from replaylake.jobs.replay.report import Report
from replaylake.jobs.replay.reporting import list_replays, reporter
from replaylake.jobs.replay.scores import Scorer, named_scorers
from replaylake.jobs.replay.selection import Scope
from replaylake.jobs.replay.target import Endpoint, Target
from replaylake.jobs.replay.terminal import report_lines
from replaylake.jobs.search.job import Match, search
from replaylake.lake import sql
from replaylake.lake.audit import require_reason
from replaylake.lake.context import JobContext
from replaylake.lake.filters import choose_calls
from replaylake.lake.lake import open_lake
from replaylake.lake.plan import take_snapshot
from replaylake.lake.tables.contract import contracts
from replaylake.model.records.facts import Call
from replaylake.runtime.text import printable
from replaylake.wire.follow_ups import SENT
from replaylake.wire.jsontext import Json, parsed

_DESTINATION = "a Python program"
_KEY = ["tenant_id", "trace_id", "call_id"]
# An SQL condition on calls and their runs, or rows of `calls()`.
Where = str | pd.DataFrame | None


class Reporting(TypedDict, total=False):
    """The options of `ReplayPlan.run` and `OpenLake.report`."""

    page: str | os.PathLike[str] | None
    scorer: Scorer | None
    scorers: Mapping[str, Scorer] | None
    decision: Decision | None
    noise_floor: str | None
    compare: str | Sequence[str]
    measure: str | None
    margin: float
    judge_model: str | None
    judge_base_url: str | None
    judge_provider: str | None
    judge_api_key_env: str | None
    judge_rubric: str | None
    fail_if: str | Sequence[str]
    examples: int


@dataclass(frozen=True)
class StoredRequest:
    call: Call  # with the columns of an export's line
    request_bytes: bytes | None = field(repr=False)
    response_bytes: bytes | None = field(repr=False)
    # The same as `request_bytes`, unless the provider kept its history: then with that joined.
    whole_request_bytes: bytes | None = field(repr=False)

    @property
    def request(self) -> Any:
        return parsed(self.request_bytes or b"null")

    @property
    def response(self) -> Any:
        """None for a stream, which is not one JSON value."""
        return parsed(self.response_bytes or b"null")


@dataclass(frozen=True, repr=False)
class Replay:
    report: Report
    outcome: Outcome | None = None

    @property
    def passed(self) -> bool:
        """Whether the command would exit with status 0."""
        stopped = self.outcome and (self.outcome.stopped_by or self.outcome.judge_stopped_by)
        return not stopped and self.report.has_passed

    def frame(self) -> pd.DataFrame:
        """Each call's measures, with no text."""
        return pd.DataFrame(self.report.rows)

    def __repr__(self) -> str:
        ending = wording.outcome_lines(self.outcome) if self.outcome else ()
        return "\n".join(map(printable, (*report_lines(self.report), *ending)))


@dataclass(frozen=True, repr=False)
class ReplayPlan:
    """Nothing has been read or sent yet. Calling `run` is the confirmation."""

    _lake: "OpenLake"
    _make: Callable[[], Plan]
    plan: Plan

    def example(self, *, reason: str) -> Preview | None:
        """One request `before` and `after` the change to the prompt. Audited."""
        self.plan.require_calls()
        return preview(self._lake.lake, self._lake.clock(), self.plan, reason)

    def run(self, *, reason: str, **options: Unpack[Reporting]) -> Replay:
        self.plan.require_calls()
        # Again, so that running a cell twice resumes, but with no call that was not shown.
        plan, target = self._make().within(self.plan), self.plan.target
        endpoint = Endpoint(target.base_url, target.provider, target.api_key_env)
        with reporter(
            self._lake.lake, self._lake.clock, _options(reason, endpoint, **options)
        ) as making:
            making.check(plan)
            outcome, report = making.replay(plan)
        return Replay(report, outcome)

    def __repr__(self) -> str:
        return "\n".join(map(printable, wording.plan_lines(self.plan.summary)))


class OpenLake:
    def __init__(
        self,
        location: str | os.PathLike[str] | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        if not (location := location or os.environ.get("REPLAYLAKE_LAKE")):
            raise UsageError("Name the lake, or set REPLAYLAKE_LAKE.", safe=True)
        self.lake = open_lake(os.fspath(location))
        self.clock = clock

    def sql(self, query: str) -> pd.DataFrame:
        """One SELECT over the tables that hold no payload."""
        with sql.query(self.lake, query) as rows:
            frame: pd.DataFrame = rows.read_all().to_pandas()
        return frame

    def calls(self, where: str | None = None) -> pd.DataFrame:
        """The matching rows of `calls`, which hold no payload."""
        store = self.lake.store
        with sql.sandbox(store, take_snapshot(store, sql.queryable_tables())) as database:
            choose_calls(database, where, contracts()["calls"].columns_without_pii)
            frame: pd.DataFrame = database.sql(f"FROM chosen ORDER BY ts, {', '.join(_KEY)}").df()
        return frame

    def requests(
        self, where: Where = None, *, reason: str, dataset: str | None = None
    ) -> Iterator[StoredRequest]:
        """The matching calls' bodies, as an audited export. Expired ones are left out."""
        rows = self._read(_condition(where), require_reason(reason), dataset)
        return (
            StoredRequest(
                c, held.get(SENT, held.get("request")), held.get("response"), held.get("request")
            )
            for c, held, _ in rows
        )

    def messages(
        self, where: Where = None, *, reason: str, dataset: str | None = None
    ) -> Iterator[Json]:
        """The lines of `export --format messages`."""
        rows = self._read(_condition(where), require_reason(reason), dataset)
        return filter(None, starmap(messages_line, rows))

    def search(
        self, text: str, where: Where = None, *, reason: str, dataset: str | None = None
    ) -> pd.DataFrame:
        """The calls that hold a text. The result can be another method's `where`."""
        found = search(
            self._context(), text, reason=reason, where=_condition(where), dataset=dataset
        )
        return _frame(found.matches, Match)

    def create_dataset(
        self,
        name: str,
        where: Where = None,
        *,
        days: int,
        reason: str,
        sample: int | None = None,
        seed: int = 0,
    ) -> Created:
        context, condition = self._context(), _condition(where)
        return create_dataset(
            context, name, days=days, reason=reason, where=condition, sample=sample, seed=seed
        )

    def datasets(self) -> pd.DataFrame:
        return _frame(list_datasets(self.lake, self.clock()), Dataset)

    def drop_dataset(self, name: str, *, reason: str | None = None) -> None:
        drop_dataset(self._context(), name, reason)

    def replay(
        self,
        where: Where = None,
        *,
        model: str,
        base_url: str | None = None,
        provider: str | None = None,
        api: str | None = None,
        api_key_env: str | None = None,
        overrides: dict[str, Any] | None = None,
        system: str | None = None,
        tools: list[Any] | None = None,
        transform: Transform | None = None,
        dataset: str | None = None,
        tool_results: str = "sent",
        name: str | None = None,
        sample: int | None = None,
        seed: int = 0,
        max_cost: Decimal | float | str | None = None,
        concurrency: int = 4,
        retries: int = 5,
        timeout: float = 600,
        resend_unanswered: bool = False,
        assume_no_history: bool = False,
    ) -> ReplayPlan:
        """Plan a replay. Look at the plan, then call its `run`."""
        changes = dict(overrides or {})
        scope = Scope(_condition(where), sample, seed, dataset, assume_no_history)
        prompt = PromptChange(system, tools, transform)
        target = Target(
            model, base_url, provider, api, api_key_env, changes, tool_results, name, prompt
        )
        limits = Limits(concurrency, retries, timeout, _amount(max_cost), resend_unanswered)

        def make() -> Plan:
            return plan_replay(self.lake, self.clock(), target, limits, scope)

        return ReplayPlan(self, make, make())

    def report(
        self,
        replay_id: str,
        where: Where = None,
        *,
        reason: str,
        dataset: str | None = None,
        max_cost: Decimal | float | str | None = None,
        **options: Unpack[Reporting],
    ) -> Replay:
        """Report on an earlier replay. It sends nothing, unless to a judge."""
        scope, limits = (
            Scope(_condition(where), dataset=dataset),
            Limits(max_cost=_amount(max_cost)),
        )
        with reporter(self.lake, self.clock, _options(reason, Endpoint(), **options)) as making:
            outcome, report = making.earlier(replay_id, scope, limits)
        return Replay(report, outcome)

    def replays(self) -> pd.DataFrame:
        """The replays that the lake has results of."""
        return pd.DataFrame(list_replays(self.lake), columns=["replay_id", "model", "calls"])

    def _read(
        self, where: str | None, reason: str, dataset: str | None
    ) -> Iterator[tuple[Call, dict[str, bytes], Json]]:
        with audited_reading(self.lake, self.clock(), reason, where, _DESTINATION, dataset) as read:
            yield from read.rows

    def _context(self) -> JobContext:
        # One worker: another process would run an unguarded script's own code again.
        return JobContext(self.lake, self.clock(), workers=1)


def _frame(rows: Sequence[Struct], kind: type[Struct]) -> pd.DataFrame:
    return pd.DataFrame(list(map(structs.astuple, rows)), columns=list(kind.__struct_fields__))


def _options(reason: str, of_replay: Endpoint, **given: Unpack[Reporting]) -> ReportOptions:
    if unknown := given.keys() - Reporting.__annotations__.keys():
        raise TypeError(f"There is no option {', '.join(sorted(unknown))}.")
    page, scorer = given.get("page"), given.get("scorer")
    scorers = [*([("score", scorer)] if scorer else []), *(given.get("scorers") or {}).items()]
    own = Endpoint(
        given.get("judge_base_url"), given.get("judge_provider"), given.get("judge_api_key_env")
    )
    return ReportOptions(
        reason=require_reason(reason),
        shown_in=_DESTINATION,
        page=os.fspath(page) if page else None,
        scorers=named_scorers(scorers),
        decision=given.get("decision"),
        noise_floor=given.get("noise_floor"),
        compare=_several(given.get("compare")),
        judge=choose_judge(given.get("judge_model"), own, of_replay, given.get("judge_rubric")),
        measure=given.get("measure"),
        margin=given.get("margin", DEFAULT_MARGIN),
        fail_if=_several(given.get("fail_if")),
        examples=given.get("examples", 10),
    )


def _several(texts: str | Sequence[str] | None) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(dict.fromkeys(texts or ()))


def _amount(max_cost: Decimal | float | str | None) -> Decimal | None:
    try:
        return None if max_cost is None else Decimal(str(max_cost))
    except InvalidOperation:
        raise UsageError("max_cost must be an amount, such as 25 or 0.50.", safe=True) from None


def _condition(where: Where) -> str | None:
    if not isinstance(where, pd.DataFrame):
        return where
    if missing := [name for name in _KEY if name not in where.columns]:
        raise UsageError(f"The DataFrame names no calls: it lacks {', '.join(missing)}.", safe=True)
    # By digest, so that the filter's text in the audit trail holds no id that erasure would miss.
    keys = ("\x1f".join(map(str, row)) for row in where[_KEY].itertuples(index=False))
    digests = " ".join(hashlib.sha256(key.encode()).hexdigest()[:32] for key in keys)
    own = f"left(sha256(concat_ws(chr(31), {', '.join(_KEY)})), 32)"
    return f"{own} IN (SELECT unnest(string_split('{digests}', ' ')))"
