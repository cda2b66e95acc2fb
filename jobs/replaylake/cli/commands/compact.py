from collections import Counter
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from replaylake.cli.common import (
    EngineOption,
    JsonOption,
    LakeOption,
    RayAddressOption,
    WaitOption,
    WorkersOption,
    job_context,
)
from replaylake.cli.output import say, say_json, warn
from replaylake.runtime.text import several, size

if TYPE_CHECKING:
    from replaylake.ingest.report import CompactReport


def compact(
    paths: Annotated[
        list[str] | None,
        typer.Argument(help="Files and folders. Default: landing/ and the policy's sources."),
    ] = None,
    lake: LakeOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")
    ] = False,
    retry_quarantined: Annotated[
        bool, typer.Option("--retry-quarantined", help="Try what is in quarantine again.")
    ] = False,
    reread: Annotated[
        bool,
        typer.Option("--reread", help="Read every dump again, with today's readers and policy."),
    ] = False,
    workers: WorkersOption = None,
    engine: EngineOption = "local",
    ray_address: RayAddressOption = None,
    wait: WaitOption = 600,
    as_json: JsonOption = False,
) -> None:
    """Load new dumps into the tables."""
    from replaylake.jobs.compact import job
    from replaylake.runtime.workers.startup import prepare_arrow

    prepare_arrow()
    with job_context(lake, workers, wait) as context:
        report = job.compact(
            context,
            paths or (),
            dry_run=dry_run,
            retry_quarantined=retry_quarantined,
            reread=reread,
        )
    if as_json:
        say_json(report)
    else:
        say(*_figures(report))
    for line in _unreadable(report):
        warn(line)
    found_nothing = paths and not (report.files.understood or report.files.bodies)
    if found_nothing:
        warn("Error: these paths hold no record that replaylake can read.")
    if report.unreadable or found_nothing:
        raise typer.Exit(1)


def summary(report: "CompactReport") -> list[str]:
    return _figures(report) + _unreadable(report)


def _figures(report: "CompactReport") -> list[str]:
    records, files = report.records, report.files
    lines = ["Dry run: nothing was changed."] if report.dry_run else []
    lines += [
        f"Files    {files.read:,} read, {files.unchanged:,} unchanged"
        + (f", {several(files.bodies, 'new body', 'new bodies')}" if files.bodies else ""),
        f"Records  {records.read:,} read: {records.stored:,} stored, {records.duplicate:,} "
        f"duplicate, {records.quarantined:,} quarantined, {records.suppressed:,} suppressed, "
        f"{records.ignored:,} ignored",
    ]
    if report.rows_updated:
        lines.append(f"Updated  {several(report.rows_updated, 'stored row')}, from new evidence")
    if report.quarantine_cleared:
        lines.append(f"Cleared  {report.quarantine_cleared:,} from the quarantine")
    if report.raw_files_removed:
        lines.append(f"Removed  {several(report.raw_files_removed, 'raw file')} with erased data")
    written = "" if report.bytes_out is None else f", {size(report.bytes_out)} out"
    if report.bytes_out and not records.duplicate and report.bytes_in >= 2 * report.bytes_out > 0:
        written += f" ({report.bytes_in / report.bytes_out:.0f} times smaller)"
    lines += [f"Bytes    {size(report.bytes_in)} in{written}", f"Time     {report.seconds:.1f} s"]
    if (late := report.late).runs:
        lines += [
            "",
            f"Already past full_days: {several(late.calls, 'call')} in "
            f"{several(late.runs, 'run')}, with {late.calls_past_skeleton_days:,} past "
            "skeleton_days too.",
            "To keep them, raise the windows in policy.toml. Otherwise `retain` removes them "
            "full_days from now, or at once with --yes.",
        ]
    if late.records_of_expired_runs:
        joined = several(late.records_of_expired_runs, "new record")
        lines += [
            "",
            f"Of calls that have expired already: {joined}. Only their dumps keep their text.",
            "To store it, raise the windows in policy.toml and run `replaylake reprocess`.",
        ]
    if late.possible_duplicates:
        lines += [
            "",
            f"Release 0.1.0 deleted {several(late.possible_duplicates, 'call')} with the same hour "
            "and counts as some of these, and kept no id.",
            "So that none is billed twice, the deleted ones are now unpriced: possible_duplicate.",
        ]
    if report.unpaired_batch_results:
        lines += [
            "",
            f"Not paired with a request: {several(report.unpaired_batch_results, 'batch result')}.",
            "Load each batch's input file too. If you have, nothing shows that it is the same "
            "batch's: put the batch's id in the names of its files, and compact again.",
        ]
    for source, fields in groupby(report.fields, lambda field: field.source):
        lines += ["", f"Fields of {source}:"]
        lines += [
            f"  {f.field} = {f.path}: in {f.found:,} of {several(f.sampled, 'record')}"
            + (f", first {f.example}" if f.example else "")
            for f in fields
        ]
    if report.calls:
        lines += ["", *_calls_table(report)]
    if report.quarantine_examples:
        lines += ["", "Quarantined:"]
        lines += [f"  {p.file}:{p.line}: {p.cause}: {p.detail}" for p in report.quarantine_examples]
        if more := records.quarantined - len(report.quarantine_examples):
            query = 'replaylake sql "SELECT file, line, cause, detail FROM quarantine"'
            lines.append(f"  and {more:,} more" + ("" if report.dry_run else f": {query}"))
    return lines


def _calls_table(report: "CompactReport") -> list[str]:
    rows: list[tuple[str, ...]] = [
        ("Source", "Emitter", "Tenant", "Calls", "Exact", "Rebuilt", "Incomplete", "No user")
    ]
    reasons: Counter[str] = Counter()
    for c in report.calls:
        calls, *grades = (f"{n:,}" for n in (c.calls, c.exact, c.rebuilt, c.incomplete, c.no_user))
        rows.append((c.source, c.emitter, c.tenant_id, calls, *grades))
        reasons.update(c.reasons)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<<<>>>>>"
    lines = ["  ".join(map("{:{}{}}".format, row, sides, widths)) for row in rows]
    if reasons:
        lines += [
            "",
            "Incomplete: " + ", ".join(f"{n:,} {why}" for why, n in reasons.most_common()),
        ]
    return lines


def _unreadable(report: "CompactReport") -> list[str]:
    return [f"Error: cannot read {p.file}: {p.detail}" for p in report.unreadable]
