"""A plan and a report in sentences, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping, Sequence

from replaylake.jobs.replay import measures
from replaylake.jobs.replay.figures import amount, counts, interval, share
from replaylake.jobs.replay.job import Outcome
from replaylake.jobs.replay.options import ReportOptions
from replaylake.jobs.replay.plan import PlanSummary
from replaylake.jobs.replay.report import JudgeSummary, Report
from replaylake.jobs.replay.statistics import Change
from replaylake.jobs.replay.verdict import FEW_RUNS, Baseline
from replaylake.runtime.text import several

_LEFT_OUT = {
    "past_window": "past their retention window",
    "replay_forbidden": "policy.toml forbids replay for their tenant",
    "destination_not_allowed": "policy.toml does not allow this destination for their tenant",
    "erasure_requested": "an erasure request is open",
    "original_failed": "the original call failed, so there is nothing to compare",
    "kept_for_a_dataset": "only a dataset keeps them, so give --dataset",
    "may_lack_history": "they may be follow-ups, since their emitter drops previous_response_id. "
    "If your application never sends that, give --assume-no-history",
    "not_a_conversation": "not a conversation, such as embeddings",
}
_STOPPED = {
    "max_cost": "the next call could have passed --max-cost",
    "interrupted": "it was interrupted",
    "failures": "the target failed many times in a row",
    "refused": "the target refused its first calls, all for the same cause",
    "another_process": "another process is running the same replay",
}
_MAY_LACK_HISTORY = "are assumed to have no earlier turns, which their emitter would not show"
_FLAWS = ("refused", "cut_off", "empty")
KEY = (
    "* The interval excludes zero. Intervals take the run as the unit, and an archived run counts "
    "for the runs that it stands for. Agreement is not quality: the new answer may be better."
)


def plan_lines(plan: PlanSummary) -> Iterator[str]:
    yield f"Replay {plan.replay_id}: {several(plan.matching, 'matching call')}"
    for reason, count in plan.left_out.items():
        yield f"  {count:,} left out: {_LEFT_OUT.get(reason, reason)}"
    if plan.chosen < plan.eligible:
        yield f"  {plan.chosen:,} sampled from the {plan.eligible:,} that can be replayed"
    if plan.already_answered:
        yield f"  {plan.already_answered:,} already answered"
    if plan.unanswered:
        yield (
            f"  {plan.unanswered:,} sent before with no answer, and perhaps billed: "
            "--resend-unanswered sends them again"
        )
    if not plan.to_send:
        yield "Nothing to send."
        return
    yield f"To send: {several(plan.to_send, 'call')}, to {plan.model} at {plan.destination}"
    if plan.proxy:
        yield f"  Through the proxy {plan.proxy}"
    yield f"  Tenants: {counts(plan.tenants)}"
    if plan.settings:
        yield f"  Changed: {', '.join(plan.settings)}"
    if plan.to_translate:
        yield f"  {plan.to_translate:,} will be translated from another API, or were rebuilt"
    if plan.may_lack_history:
        yield f"  {plan.may_lack_history:,} {_MAY_LACK_HISTORY}"
    if plan.estimated_cost is None:
        why = "no token counts" if plan.currency else f"prices/ has no price for {plan.model}"
        yield f"  Estimated cost: unknown ({why})"
    else:
        rest = f", plus {plan.not_estimated:,} with no token counts" if plan.not_estimated else ""
        yield f"  Estimated cost: {amount(plan.estimated_cost)} {plan.currency}{rest}"
    if plan.max_cost is not None:
        yield f"  Cap: {plan.max_cost} {plan.currency}. A request with no output limit gets one."


def judge_line(options: ReportOptions, requests: int) -> str:
    assert options.judge
    target = options.judge.target
    return (
        f"To judge: up to {several(requests, 'request')}, to {target.model} at "
        f"{target.destination}. Each pair of answers that differ is asked in both orders."
    )


def outcome_lines(outcome: Outcome) -> Iterator[str]:
    if outcome.dropped:
        yield f"The target refused {', '.join(outcome.dropped)}, so the calls went without."
    if outcome.withdrawn:
        yield f"{outcome.withdrawn:,} were withdrawn: erased, expired or forbidden since the plan."
    for who, why in (
        (f"Stopped with {several(outcome.not_sent, 'call')} to go", outcome.stopped_by),
        ("The judge stopped", outcome.judge_stopped_by),
    ):
        if why:
            how = {"max_cost": " with a higher cap", "refused": " once that is fixed"}.get(why, "")
            yield f"{who}, because {_STOPPED[why]}. Run it again{how} to go on."


def verdicts(report: Report) -> Iterator[tuple[str, str]]:
    """For each baseline, the conclusion and what it rests on."""
    for baseline in report.baselines:
        yield _conclusion(baseline), _grounds(baseline)


def _conclusion(baseline: Baseline) -> str:
    verdict = baseline.verdict
    other = f"the noise floor, {baseline.label}" if baseline.is_noise_floor else baseline.label
    if verdict.outcome == "no_worse":
        return f"No worse than {other}, within {_margin(baseline)}."
    if verdict.outcome == "unreliable_judge":
        return f"This judge cannot tell it from {other}."
    if verdict.outcome != "too_few":
        return f"{verdict.outcome.capitalize()} than {other}."
    more = f": about {verdict.more_calls:,} more are needed" if verdict.more_calls else ""
    return f"Too few calls to tell it from {other}{more}."


def _grounds(baseline: Baseline) -> str:
    name = baseline.verdict.measure
    if (both := baseline.measures.get(name)) is None:
        return f"None of the {baseline.calls:,} calls that they share has the measure {name}."
    figures = (
        f"{measures.title(name)}: {interval(name, both.new, bare=True)} against "
        f"{interval(name, both.old, bare=True)}, a difference of "
        f"{interval(name, both.change, signed=True)}, on {several(both.change.calls, 'call')} in "
        f"{several(both.change.runs, 'run')}. A failed call counts against its side."
    )
    if name == measures.JUDGE:
        figures += " A tie, or an equal answer, counts half for each."
    if baseline.verdict.outcome == "too_few":
        figures += f" The margin is {_margin(baseline)}."
    if costs := _regressions(baseline.measures, (*_FLAWS, "cost", "latency_ms")):
        figures += f" But this replay is worse in: {costs}."
    if name in measures.DECIDING and name not in (measures.JUDGE, measures.ANSWERED):
        figures += (
            " This measures likeness to the old answers. For quality, add a judge or a scorer."
        )
    return figures


def _regressions(changes: Mapping[str, Change], rising: Sequence[str]) -> str:
    """What is clearly worse, whatever the verdict's own measure says."""
    return "; ".join(
        f"{measures.title(name).lower()} {interval(name, both.old, bare=True)} → "
        f"{interval(name, both.new, bare=True)}"
        for name in (measures.ANSWERED, "valid", *rising)
        if (both := changes.get(name))
        and ((both.change.low or 0) > 0 if name in rising else (both.change.high or 0) < 0)
    )


def _margin(baseline: Baseline) -> str:
    margin = baseline.verdict.margin
    return (
        f"{margin * 100:g} points" if baseline.verdict.measure in measures.TITLES else f"{margin:g}"
    )


def headlines(report: Report) -> Iterator[str]:
    """How many failed and how many differ: the two counts that no mean shows."""
    if report.failed:
        yield (
            f"{report.failed:,} of {several(report.sent, 'call')} failed "
            f"({share(report.failed / report.sent)}): {counts(report.failures)}."
        )
    else:
        yield f"{several(report.sent, 'call')} sent, and none failed."
    if report.overall and (compared := report.overall.calls):
        kinds = f": {counts(report.differing_by_kind)}" if report.differing else ""
        yield (
            f"{report.differing:,} of {several(compared, 'answer')} differ from the original "
            f"({share(report.differing / compared)}){kinds}."
        )
        if worse := _regressions(report.overall.changes, _FLAWS):
            yield f"Worse than the original: {worse}."
    for name, count in report.overall.unscored.items() if report.overall else ():
        if name != measures.JUDGE:
            yield (
                f"The scorer {name} raised on {count:,} of {several(compared, 'answer')} "
                f"({share(count / compared)}). Errors: {counts(report.scorer_errors)}."
            )
    if report.judge:
        yield from _judge_lines(report.judge, report.failed)


def _judge_lines(judge: JudgeSummary, failed: int) -> Iterator[str]:
    other = judge.against or "the original"
    missing = f" It gave no verdict on {judge.no_verdict:,}." if judge.no_verdict else ""
    missing += " A failed call counts as a loss." if failed else ""
    yield (
        f"The judge preferred this replay in {several(judge.wins, 'call')} and {other} in "
        f"{judge.losses:,}, with {several(judge.ties, 'tie')}.{missing}"
    )
    if judge.asked:
        yield (
            f"Its consistency is {share(judge.consistent / judge.asked)}: in {judge.consistent:,} "
            f"of {several(judge.asked, 'pair')} it gave the same verdict in both orders."
        )
    if not judge.is_reliable:
        yield "That judge is too unreliable to decide on: try a stronger one."


def gate_lines(report: Report) -> Iterator[str]:
    yield from (f"Failed --fail-if {failure}." for failure in report.gate_failures or ())
    if report.gate_failures == []:
        yield "Passed every --fail-if."


def provenance(report: Report) -> Iterator[tuple[str, str]]:
    """Where the figures come from."""
    yield "Report", f"{report.made_at:%Y-%m-%d %H:%M} UTC, audit entry {report.audit_entry}"
    if report.settings:
        yield "Changed", ", ".join(report.settings)
    if report.original_models:
        yield "Original", counts(report.original_models)
    for run in report.runs_of_replay:
        sample = f"a sample of {run.sample:,} (seed {run.seed}) from " if run.sample else ""
        calls = _calls(run.dataset, run.filter)
        if not run.is_filter_known:
            calls = "the calls of a filter that is in the audit trail"
        yield "Sent", f"{run.at:%Y-%m-%d %H:%M} UTC to {report.destination}: {sample}{calls}"
    if {(run.dataset, run.filter) for run in report.runs_of_replay} != {
        (report.dataset, report.filter)
    }:
        yield "Covers", f"the results for {_calls(report.dataset, report.filter)}"
    if report.spent is not None:
        unpriced = f", and {report.unpriced:,} unpriced" if report.unpriced else ""
        yield "Spent", f"{amount(report.spent)} {report.currency}{unpriced}"
    if judge := report.judge:
        spent = "" if judge.spent is None else f", for {amount(judge.spent)} {judge.currency}"
        yield "Judge", f"{judge.model} at {judge.destination}{spent}"


def _calls(dataset: str | None, where: str | None) -> str:
    calls = f"the dataset {dataset}" if dataset else "the calls" if where else "all calls"
    return f"{calls} where {where[:300]}{'…' * bool(where[300:])}" if where else calls


def notes(report: Report) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    if report.not_sent:
        yield f"{report.not_sent:,} more that match have not been sent."
    for cause, text in report.failure_examples.items():
        yield f"One of the {cause} failures: {text}"
    if report.without_original:
        yield f"{report.without_original:,} have no stored answer to compare with."
    if report.limited:
        yield f"{report.limited:,} had no output limit, and were given one for --max-cost."
    if report.may_lack_history:
        yield f"{report.may_lack_history:,} {_MAY_LACK_HISTORY}."
    if report.losses:
        yield f"Not carried over: {counts(report.losses)}."
    if report.decision_changes:
        yield f"Decisions that changed: {counts(report.decision_changes)}."
    if report.tool_changes:
        yield f"Tool choices that changed: {counts(report.tool_changes)}."
    if not (report.overall and report.overall.calls):
        return
    if report.overall.no_cost:
        yield f"No cost is compared where {counts(report.overall.no_cost)}."
    tools = report.overall.changes.get("called_tool")
    if tools and tools.old.value > tools.new.value == 0:
        yield "The target never called a tool. Some servers drop a request's tools without a word."
    if report.noise_floor:
        yield f"The noise floor rests on {report.noise_floor.calls:,} of these calls."
    elif report.is_noise_floor and not report.settings:
        yield f"This is the original model. Give other replays --noise-floor {report.replay_id}."
    elif not report.compares_original_model:
        yield "A model also differs from itself: replay against the original for the noise floor."
    if not report.verdict and (runs := report.overall.answered_share.runs) < FEW_RUNS:
        yield f"Only {several(runs, 'run')}: too few to decide on."


def examples_note(report: Report, shown: int) -> str:
    more = report.differing - shown
    rest = f"{more:,} are not shown: --examples N quotes more." if more else "That is all of them."
    return (
        f"{shown:,} of the {report.differing:,} that differ, the largest of each kind first. {rest}"
    )
