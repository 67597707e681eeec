"""What the commands print. A report is its JSON data and its text."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from django import forms

from batchadmin.definition.job import Job
from batchadmin.definition.parameters import needs_value
from batchadmin.engine.approvals.reasons import Reason
from batchadmin.engine.launch.restart_plan import StepPlan, release_warning
from batchadmin.errors import SkipLimitExceeded
from batchadmin.management.output.record_reports import effect_text, records_text, waiting_text
from batchadmin.management.output.text import Report, lines, manifest_text, table
from batchadmin.operations.planning import Plan
from batchadmin.queries import BEING_UNDONE, UNDONE, InstanceDetail, InstanceRow
from batchadmin.queries.approvals import WaitingApproval
from batchadmin.repository.counts import Counts
from batchadmin.repository.models import Delivery, Failure, SavedLayout, Status
from batchadmin.repository.results import ManifestResult, Result
from batchadmin.text import local_time

_COUNTS = ["read", "written", "present", "amended", "filtered", "rejected", "commits", "rollbacks"]


def result_text(result: Result) -> str:
    steps = []
    for step in result.steps:
        steps.append([step.name, step.status, *_count_cells(step)])
        steps += [[f"  {each.name}", each.status, *_count_cells(each)] for each in step.partitions]
    instance = f"{result.job} instance {result.instance}, " if result.instance else ""
    has_custom_code = result.status == Status.COMPLETED and result.exit_code != Status.COMPLETED
    code = f" ({result.exit_code})" if has_custom_code else ""
    return lines(
        f"{result.status}{code}: {instance}execution {result.execution}",
        manifest_text(result.manifest),
        table(["step", "status", *_COUNTS], steps),
        *(f"Step {step.name} ran instance {step.child}." for step in result.steps if step.child),
        *(
            f"Step {step.name} was given up. {step.error or ''}"
            for step in result.steps
            if step.status == Status.ABANDONED
        ),
        f"{result.error.type}: {result.error.message}" if result.error else "",
        waiting_text(result),
    )


def finished_run_text(result: Result) -> str:
    """What a command prints once it has run an attempt to its end."""
    parts = [result_text(result)]
    if result.instance and result.error:  # there is no instance if the database has gone
        failure = Failure.objects.filter(pk=result.execution).first()
        if failure:
            parts.append(_record_at_fault_text(failure.error_type, failure.blame))
    if any(step.position > step.read for step in result.steps):
        parts.append(f"The counts are for this attempt only. `batch show {result.instance}` has the totals.")
    return lines(*parts)


def _record_at_fault_text(error_type: str, blame: Mapping[str, Any] | None) -> str:
    """Names the record, which an error from the job's own code does not."""
    if not blame or error_type == SkipLimitExceeded.__name__:
        return ""
    text = f"Step {blame['step']} failed at {blame['records'][0]['place']}."
    if blame["remedy"]:
        text += f" If the input is at fault, restart with {_assignments(blame['remedy'])} to set it aside."
    return text


def _count_cells(counts: Counts) -> list[int]:
    return [getattr(counts, name) for name in _COUNTS]


def plan_report(planned: Plan) -> Report:
    request = planned.request
    plan = planned.valid
    steps = planned.steps
    same_as = plan.manifest.same_as if plan.manifest else None
    manifest = ManifestResult.of(plan.manifest) if plan.manifest else None
    other_release = release_warning(plan.summary)
    if plan.summary:
        attempt = plan.summary.attempts + 1
        parts = [f"This would restart instance {plan.summary.pk} ({plan.summary}) as attempt {attempt}."]
    else:
        parts = [f"This would start a new instance of {request.job.name}."]
    parts.append(manifest_text(manifest))
    if plan.manifest and plan.manifest.reading:
        parts.append(f"Read with {_assignments(plan.manifest.reading)}")
    parts.append(_plan_table(steps))
    if same_as:
        parts.append(f"It would be skipped, since it has the same bytes as manifest {same_as}.")
    parts += [f"Instance {each.pk} would be abandoned as superseded." for each in plan.superseded]
    if plan.inherited_max_rejects is not None:
        parts.append(f"It would inherit max_rejects={plan.inherited_max_rejects}.")
    compared = {(effect.job, effect.step) for effect in plan.findings.effects}
    for each in plan.findings.previews:
        parts.append(records_text(each, with_counts=(each.job, each.step) not in compared))
    parts += map(effect_text, plan.findings.effects)
    parts += [f"As things stand, the run would fail: {warning}" for warning in plan.findings.warnings]
    parts += [f"The launch would be refused: {refusal}" for refusal in plan.findings.obstacles]
    if to_approve := planned.needs_approval_to:
        parts.append(f"It needs a second person's approval to {Reason.in_words(to_approve)}.")
    if other_release:
        parts.append(other_release)
    parts += [f"Warning: {change}" for change in plan.changes]
    if plan.changes and not request.accept_changes:
        parts.append("The restart needs --accept-changes.")
    parts += [f"Warning: {step.warning}" for step in steps if step.warning]
    return planned.as_data(), lines(*parts)


def _assignments(values: Mapping[str, Any]) -> str:
    """Quoted where necessary, so that they can be pasted into a command."""
    return " ".join(f"{name}={shlex.quote(str(value))}" for name, value in values.items())


def _plan_table(steps: list[StepPlan]) -> str:
    rows = (["  " * step.depth + step.name, step.starts_text, step.description] for step in steps)
    return table(["step", "starts", "plan"], rows)


def instance_report(detail: InstanceDetail) -> Report:
    result = detail.result
    data = detail.as_data()
    totals = [[step.name, step.status or "-", *_count_cells(step.counts)] for step in detail.totals]
    if detail.as_undo:  # an undo reads no records, so it has no counts to show
        result = replace(result, steps=[])
        totals = []
    rejects = [
        [reject.step.step_name, str(reject), f"{reject.error_type}: {reject.reason}"] for reject in detail.rejects
    ]
    cause = detail.cause
    at_fault = ""
    if cause.failure and not cause.child and detail.row.status == Status.FAILED:
        at_fault = _record_at_fault_text(cause.failure.error_type, cause.blame)
    sections = [
        lines(result_text(result), at_fault, _state_text(detail), _undo_text(detail)),
        lines(
            *(f"Parent: instance {parent.id} ({parent.job}), {parent.state}" for parent in detail.parents),
            *(
                f"Child of {step}: instance {child.id} ({child.job}), {child.state}"
                for step, child in detail.children.items()
            ),
        ),
        *map(_approval_text, detail.approvals),
        _plan_table(detail.plan_if_approved) if detail.approvals else "",
        _corrected_children_text(detail),
        table(
            ["instance", "outcome unknown for", "idempotency key"],
            ([str(each.instance_id), each.key, each.idempotency_key] for each in detail.unknown_outcomes),
        ),
        f"Purged: {', '.join(detail.purged)}." if detail.purged else "",
        f"Release: {detail.attempts[0].release}" if detail.attempts[0].release else "",
        f"Parameters: {_assignments(data['parameters'])}",
        table([f"all {detail.row.attempts} attempts", "status", *_COUNTS], totals) if detail.row.attempts > 1 else "",
        table(["step", f"rejects ({len(rejects):,} of {detail.reject_count:,})", "reason"], rejects),
    ]
    return data, "\n\n".join(filter(None, sections))


def _state_text(detail: InstanceDetail) -> str:
    row = detail.row
    if row.state in (row.status, UNDONE, BEING_UNDONE):  # the last two are explained with the undo
        return ""
    return f"{row.state}: {row.error}"


def _approval_text(asked: WaitingApproval) -> str:
    figures = asked.figures
    return lines(
        f"Instance {asked.instance.pk} waits in attempt {asked.instance.attempts}. {asked.question}",
        f"Asked for by {', '.join(asked.asked_by)}.",
        *figures.notes,
        *(f"{label}: {value}" for label, value in figures.totals),
        *(records_text(each, with_counts=True) for each in figures.previews),
        *map(effect_text, figures.effects),
        *(f"SHA-256 of {name}: {digest or 'no file yet'}" for name, digest in asked.files.items()),
        f"An approval holds for {_assignments(asked.parameters)}",
    )


def _undo_text(detail: InstanceDetail) -> str:
    undo = detail.undo or detail.as_undo
    if undo is None:
        return ""
    if detail.as_undo:
        verb = "It was to undo" if undo.row.status == Status.ABANDONED else "It undoes"
        parts = [f"{verb} instance {each.id} ({each.job} {each.label})." for each in undo.covers]
    elif detail.row.is_undone:
        parts = [f"{UNDONE}: instance {undo.row.id} took its rows back. The counts here are from before the undo."]
    else:
        parts = [f"{BEING_UNDONE}: instance {undo.row.id}, which is {undo.row.state}, has begun to take its rows back."]
    parts.append(undo.outcome)
    if undo.has_changed_rows:
        parts.append(f"`batch report {undo.row.id} --csv changes` prints the archive.")
    if undo.row.unfinished and not undo.row.live:
        parts.append(f"`batch restart {undo.row.id}` finishes the undo.")
    return lines(*parts)


def _corrected_children_text(detail: InstanceDetail) -> str:
    sentences = [
        f"Step {each.step} ran instance {each.child.pk} ({each.child}), which has since been corrected alone by "
        f"instance {each.correction.pk} ({each.correction}), {each.correction.status}."
        for each in detail.corrected_children
    ]
    for child in detail.undone_children:
        relation = "was corrected by" if child.is_correction else "ran"
        state = "has since been undone" if child.undone.is_undone else "is being undone"
        sentences.append(
            f"Step {child.step} {relation} instance {child.undone.pk} ({child.undone}), which {state} alone by "
            f"instance {child.undone.undo_id}."
        )
    if detail.out_of_date:
        sentences.append(f"Out of date: {', '.join(detail.out_of_date)}.")
    if detail.out_of_date and detail.manifest_to_correct:
        sentences.append(
            f"To run that work again, launch {detail.row.job} under a new id with the corrected input and "
            f"--corrects {detail.manifest_to_correct}."
        )
    return lines(*sentences)


def list_text(rows: list[InstanceRow]) -> str:
    text = table(
        ["id", "job", "identity", "state", "attempts", "updated"],
        ([str(row.id), row.job, row.label, row.state, row.attempts, local_time(row.updated_at)] for row in rows),
    )
    return text or "No instances."


def jobs_report(jobs: list[Job]) -> Report:
    def usage(name: str, field: forms.Field) -> str:
        return f"{name}=" if needs_value(field) else f"[{name}=]"

    data = [
        {
            "name": job.name,
            "identity": list(job.identity_fields),
            "options": list(job.option_fields),
            "steps": job.step_names,
        }
        for job in jobs
    ]
    text = "\n".join(
        f"{job.name}\n"
        f"  identity: {' '.join(usage(*pair) for pair in job.identity_fields.items())}\n"
        f"  options:  {' '.join(usage(*pair) for pair in job.option_fields.items()) or 'none'}\n"
        f"  steps:    {', '.join(job.step_names)}"
        for job in jobs
    )
    return {"jobs": data}, text or "No jobs. Register one in an installed app's batch.py."


def layouts_report(layouts: list[SavedLayout]) -> Report:
    data = [
        {"name": each.name, "job": each.job_name, "options": each.options, "headings": each.headings}
        for each in layouts
    ]
    rows = ([each.name, each.saved_by, _assignments(each.options)] for each in layouts)
    text = table(["name", "saved by", "options"], rows)
    return {"layouts": data}, text or "The job has no saved layouts. The console saves one from a preview."


def purge_report(counts: Mapping[str, int], *, is_done: bool) -> Report:
    ending = "That detail was removed." if is_done else "Nothing was changed; add --delete to remove that detail."
    text = lines(table(["what", "count"], ([name, count] for name, count in counts.items())), ending)
    return {"deleted": is_done, "counts": dict(counts)}, text if counts else "Nothing is that old."


def alerts_report(outstanding: Sequence[Delivery]) -> Report:
    waiting = [each for each in outstanding if each.state == Delivery.State.WAITING]
    undelivered = [each for each in outstanding if each.state == Delivery.State.UNDELIVERED]
    parts = [f"Not yet sent: {each}. {each.error}".strip() for each in waiting]
    parts += [f"Undelivered: {each}. {each.error}" for each in undelivered]
    if undelivered:
        parts.append("Undelivered alerts are no longer tried. Use `batch monitor --resend` or `--dismiss`.")
    data = {"unsent": [str(each) for each in waiting], "undelivered": [str(each) for each in undelivered]}
    return data, lines(*parts) or "No alerts are waiting to be sent."
