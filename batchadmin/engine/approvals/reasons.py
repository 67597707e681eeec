"""Why a run needs approval before its first step."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from batchadmin.definition.approval import Approval
from batchadmin.definition.composites import FlowStep, JobStep, Split
from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs, find_job
from batchadmin.definition.undo import INSTANCE, UNDO_JOB
from batchadmin.engine.approvals.figures import Figures
from batchadmin.engine.request import REMOVE
from batchadmin.items.sync import MAX_MISSING
from batchadmin.repository import approvals, instances, manifests, parameters, relatives, step_history
from batchadmin.repository.models import ApprovalRequest, InstanceSummary, JobExecution
from batchadmin.repository.models.spring import FINISHED
from batchadmin.repository.purging import HISTORY

Reason = ApprovalRequest.Reason


def reasons_for(job: Job, summary: InstanceSummary, params: Mapping[str, Any], top_id: int) -> list[str]:
    reasons = changes_to_approve(job, params, amend=summary.amend, missing=summary.missing)
    if top_id == summary.pk and _has_a_parent_under_approval(summary):
        return [*reasons, Reason.ALONE]
    if _was_given_options_alone(summary):
        if approvals.any_used_by(relatives.ancestors(summary.pk)):
            reasons.append(Reason.OPTIONS)
        return reasons
    if reasons and top_id != summary.pk:
        granted = approvals.latest(top_id, ApprovalRequest.FOR_CHANGES)
        if granted and granted.is_used and _was_input_shown(summary, granted):
            return [reason for reason in reasons if reason not in granted.reasons]
    return reasons


def _has_a_parent_under_approval(summary: InstanceSummary) -> bool:
    """A child that is restarted by itself would go past the approvals that its parent asks for first."""
    if summary.attempts == 1:
        return False
    parents = instances.get_many(relatives.ancestors(summary.pk)).values()
    unfinished = [each.pk for each in parents if each.status not in FINISHED]
    return bool(unfinished) and approvals.any_under(unfinished)


def _was_input_shown(child: InstanceSummary, granted: ApprovalRequest) -> bool:
    manifest = manifests.light().filter(pk=child.pk).first()
    if manifest is None or not manifest.is_file:
        return True
    return any(digest == manifest.sha256 for _, digest in Figures.from_data(granted.shown).inputs)


def changes_to_approve(job: Job, params: Mapping[str, Any], *, amend: bool = False, missing: str = "") -> list[str]:
    if job is UNDO_JOB:
        target = instances.get(params[INSTANCE])
        return [Reason.UNDO] if _is_guarded(find_job(target.job_name)) and has_begun_work(target) else []
    if not _is_guarded(job):
        return []
    reasons: list[str] = []
    if amend:
        reasons.append(Reason.AMEND)
    if missing == REMOVE:
        reasons.append(Reason.REMOVE)
    if _raises_max_missing(job, params):
        reasons.append(Reason.MAX_MISSING)
    return reasons


def _is_guarded(job: Job | None) -> bool:
    """Whether the job, a parent or a child has `approve_changes`.

    A parent changes its children's rows, and a child can be corrected or undone without its parent.
    """
    if job is None:
        return False
    return any(job in each.family or each in job.family for each in all_jobs() if each.approve_changes)


def has_begun_work(summary: InstanceSummary) -> bool:
    """Whether any step has begun, other than those that only wait or only hold other steps."""
    members = [summary.pk, *relatives.below(summary.pk)]
    kinds = {
        past.last.checkpoint.kind for history in step_history.histories(members).values() for past in history.values()
    }
    without_work = {each.stored_name for each in (Approval, FlowStep, Split, JobStep)}
    return HISTORY in summary.purged or bool(kinds - without_work)


def _raises_max_missing(job: Job, params: Mapping[str, Any]) -> bool:
    given = params.get(MAX_MISSING)
    syncs = [step.chunk_writer.sync for member in job.family for step in member.chunk_steps]
    return given is not None and any(float(given) > sync.max_missing for sync in syncs if sync)


def _was_given_options_alone(summary: InstanceSummary) -> bool:
    """Whether a restart of a child by itself has changed its options. Its later attempts keep them."""
    if summary.attempts == 1 or not relatives.parent_ids([summary.pk])[summary.pk]:
        return False
    executions = JobExecution.objects.filter(job_instance=summary.pk).order_by("pk")
    parent_links = dict(executions.values_list("pk", "parent_link"))
    given = parameters.load_many(list(parent_links))
    for before, this in pairwise(parent_links):
        was_restarted_alone = parent_links[this] is None
        if was_restarted_alone and given[this] != given[before]:
            return True
    return False
