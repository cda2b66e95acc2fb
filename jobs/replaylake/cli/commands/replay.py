import json
import sys
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from replaylake.cli.common import JsonOption, LakeOption, ReasonOption, location, now
from replaylake.cli.output import say, say_json, terminal_progress, warn
from replaylake.errors import ReplaylakeError, UsageError

if TYPE_CHECKING:
    from replaylake.jobs.replay.job import Outcome
    from replaylake.jobs.replay.report import Report


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def replay(
    model: Annotated[
        str | None, _option("NAME", "The model to send the calls to.", "--model")
    ] = None,
    base_url: Annotated[str | None, _option("URL", "An OpenAI-compatible endpoint.")] = None,
    provider: Annotated[str | None, _option("NAME", "openai, anthropic or litellm.")] = None,
    api: Annotated[
        str | None, _option("NAME", "Translate all to openai.chat or .responses.")
    ] = None,
    api_key_env: Annotated[str | None, _option("VAR", "The variable that holds the key.")] = None,
    where: Annotated[str | None, _option("SQL", "A condition on calls and their runs.")] = None,
    dataset: Annotated[str | None, _option("NAME", "Only the calls of this dataset.")] = None,
    sample: Annotated[int | None, _option("N", "Take N of the calls at random.")] = None,
    seed: Annotated[int, _option("N", "Which random sample.")] = 0,
    assume_no_history: Annotated[
        bool, typer.Option("--assume-no-history", help="Also send calls with may_lack_history.")
    ] = False,
    overrides: Annotated[
        list[str] | None, _option("NAME=JSON", "Change a parameter; null removes it.", "--set")
    ] = None,
    system: Annotated[str | None, _option("FILE", "Replace the system prompt.")] = None,
    tools: Annotated[str | None, _option("FILE", "Replace the tools: a JSON list.")] = None,
    transform: Annotated[str | None, _option("FILE:FUNCTION", "Changes each request.")] = None,
    tool_results: Annotated[str, _option("WHICH", "sent, or original.")] = "sent",
    name: Annotated[str | None, _option("TEXT", "Start afresh under this name.")] = None,
    max_cost: Annotated[str | None, _option("AMOUNT", "Stop before spending more.")] = None,
    concurrency: Annotated[int, _option("N", "Requests at once.")] = 4,
    retries: Annotated[int, _option("N", "After a 429, a 5xx or no connection.")] = 5,
    timeout: Annotated[float, _option("SECONDS", "How long to wait for an answer.")] = 600,
    resend_unanswered: Annotated[
        bool, typer.Option("--resend-unanswered", help="Send again what may have been billed.")
    ] = False,
    scorer: Annotated[
        list[str] | None, _option("[NAME=]FILE:FUNCTION", "Scores each pair. Repeatable.")
    ] = None,
    decision: Annotated[str | None, _option("FILE:FUNCTION", "Decides from an answer.")] = None,
    noise_floor: Annotated[str | None, _option("ID", "A replay against the old model.")] = None,
    compare: Annotated[
        list[str] | None, _option("ID", "Decide between this replay and that. Repeatable.")
    ] = None,
    measure: Annotated[str | None, _option("NAME", "What the verdict rests on.")] = None,
    margin: Annotated[float, _option("N", "How much less is still no worse.")] = 0.05,
    judge_model: Annotated[str | None, _option("NAME", "Says which answer is better.")] = None,
    judge_base_url: Annotated[str | None, _option("URL", "Default: as the replay.")] = None,
    judge_provider: Annotated[str | None, _option("NAME", "Default: as the replay.")] = None,
    judge_api_key_env: Annotated[str | None, _option("VAR", "The judge's key.")] = None,
    judge_rubric: Annotated[str | None, _option("FILE", "What makes an answer better.")] = None,
    fail_if: Annotated[
        list[str] | None, _option("'MEASURE < N'", "Exit with status 1 if so. Repeatable.")
    ] = None,
    examples: Annotated[int, _option("N", "How many differences to quote.")] = 10,
    out: Annotated[str | None, _option("FILE", "Also write the report as a page.")] = None,
    report: Annotated[str | None, _option("ID", "Only report on an earlier replay.")] = None,
    list_them: Annotated[bool, typer.Option("--list", help="List the earlier replays.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    reason: ReasonOption = None,
    lake: LakeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send stored calls with another model or prompt, and compare the answers. Audited."""
    from replaylake.jobs.replay import wording
    from replaylake.jobs.replay.functions import file_loader, load_function
    from replaylake.jobs.replay.judge import choose_judge
    from replaylake.jobs.replay.options import ReportOptions
    from replaylake.jobs.replay.plan import Limits, plan_replay
    from replaylake.jobs.replay.preview import preview
    from replaylake.jobs.replay.prompts import PromptChange, read_json, read_text
    from replaylake.jobs.replay.reporting import list_replays, reporter
    from replaylake.jobs.replay.scores import named_scorers
    from replaylake.jobs.replay.selection import Scope
    from replaylake.jobs.replay.target import Endpoint, Target
    from replaylake.lake.audit import require_reason
    from replaylake.lake.lake import open_lake

    opened, load, tell = open_lake(location(lake)), file_loader(), warn if as_json else say
    if list_them:
        found = list_replays(opened)
        lines = [f"{r['replay_id']}  {r['model']}  {r['calls']:,} calls" for r in found]
        return say_json(found) if as_json else say(*lines or ["There are no replays."])
    if not dry_run:
        require_reason(reason)
    judge = choose_judge(
        judge_model,
        Endpoint(judge_base_url, judge_provider, judge_api_key_env),
        Endpoint(base_url, provider, api_key_env),
        read_text("--judge-rubric", judge_rubric) if judge_rubric else None,
    )
    scorers = [
        (_scorer_name(t), load_function("--scorer", t.split("=")[-1], load)) for t in scorer or ()
    ]
    options = ReportOptions(
        reason=reason,
        shown_in="standard output",
        page=None if dry_run else out,
        scorers=named_scorers(scorers),
        decision=load_function("--decision", decision, load) if decision else None,
        noise_floor=noise_floor,
        compare=tuple(dict.fromkeys(compare or ())),
        judge=judge,
        measure=measure,
        margin=margin,
        fail_if=tuple(fail_if or ()),
        examples=examples,
    )
    scope = Scope(where, sample, seed, dataset, assume_no_history)
    limits = Limits(concurrency, retries, timeout, _amount(max_cost), resend_unanswered)
    places = [judge.target.destination] if judge else []

    if report:
        if model or sample or dry_run or overrides or system or tools or transform:
            raise UsageError(
                "--report replays nothing, so it takes no --model, --sample, --dry-run, --set, "
                "--system, --tools or --transform.",
                safe=True,
            )

        def ask(count: int) -> None:
            tell(wording.judge_line(options, count))
            _confirm(places, yes)

        with reporter(opened, now, options) as making, terminal_progress() as progress:
            outcome, made = making.earlier(report, scope, limits, ask, progress)
        return _finish(outcome, made, {}, out, as_json)

    origins = {"system prompt": system, "tools": tools, "transform": transform}
    prompt = PromptChange(
        None if system is None else read_text("--system", system),
        None if tools is None else read_json("--tools", tools) or [],
        None if transform is None else load_function("--transform", transform, load),
        {what: Path(place).name for what, place in origins.items() if place},
    )
    changes = dict(map(_override, overrides or ()))
    target = Target(
        model or "", base_url, provider, api, api_key_env, changes, tool_results, name, prompt
    )
    plan = plan_replay(opened, now(), target, limits, scope)
    tell(*wording.plan_lines(plan.summary))
    shown: dict[str, Any] = {"plan": plan.summary}
    if not dry_run:
        plan.require_calls()
    with reporter(opened, now, options) as making:
        if to_judge := making.check(plan):
            tell(wording.judge_line(options, to_judge))
        if prompt and plan.chosen and not reason:
            tell("Give --reason to see one request before and after: reading it is audited.")
        elif prompt and plan.chosen and (example := preview(opened, now(), plan, reason)):
            shown["example"] = example
            tell(*example.lines())
        if dry_run:
            return say_json(shown) if as_json else None
        if plan.to_send or to_judge:
            _confirm([target.destination, *places], yes)
        with terminal_progress() as progress:
            outcome, made = making.replay(plan, progress)
    _finish(outcome, made, shown | {"outcome": outcome}, out, as_json)
    if not made.has_passed:
        raise typer.Exit(1)
    return None


def _finish(
    outcome: "Outcome", made: "Report", more: dict[str, Any], out: str | None, as_json: bool
) -> None:
    from msgspec import structs

    from replaylake.jobs.replay import wording
    from replaylake.jobs.replay.terminal import report_lines

    if as_json:
        say_json(more | {"report": structs.replace(made, rows=[])})
    else:
        say("", *report_lines(made), *(["", f"The page is {out}."] if out else []))
    for line in (*wording.outcome_lines(outcome), *wording.gate_lines(made)):
        warn(line)
    if outcome.stopped_by or outcome.judge_stopped_by or made.gate_failures:
        raise typer.Exit(1)


def _confirm(destinations: list[str], yes: bool) -> None:
    if yes:
        return
    question = f"Send their payloads to {' and '.join(dict.fromkeys(destinations))}?"
    sys.stdout.flush()
    if not sys.stdin.isatty():
        raise UsageError(
            "Nothing was sent. There is no terminal to ask on, so give --yes.", safe=True
        )
    if not typer.confirm(question, err=True):
        raise ReplaylakeError("Nothing was sent.", safe=True)


def _override(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not name.strip() or not equals:
        raise UsageError("--set takes NAME=VALUE, such as temperature=0.", safe=True)
    try:
        return name.strip(), json.loads(value)
    except ValueError:
        if value.lstrip().startswith(("{", "[", '"')):
            raise UsageError(
                f"--set {name}: the value is not valid JSON.",
                safe="A value of --set is not valid JSON.",
            ) from None
        return name.strip(), value


def _amount(text: str | None) -> Decimal | None:
    try:
        return None if text is None else Decimal(text)
    except InvalidOperation:
        raise UsageError("--max-cost must be an amount, such as 25 or 0.50.", safe=True) from None


def _scorer_name(text: str) -> str:
    name, equals, _ = text.partition("=")
    return name.strip() if equals else text.rpartition(":")[2].rpartition(".")[2]
