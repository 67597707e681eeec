"""Why a run needs approval before its first step."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs, find_job
from batchadmin.definition.undo import INSTANCE, UNDO_JOB
from batchadmin.engine.request import REMOVE
from batchadmin.items.sync import MAX_MISSING
from batchadmin.repository import approvals, instances, parameters, relatives, step_history
from batchadmin.repository.models import InstanceSummary, JobExecution
from batchadmin.repository.purging import HISTORY

# They are stored, and complete the sentence "It needs approval to ...".
TO_AMEND = "amend stored rows"
TO_REMOVE = "remove the rows that its input lacks"
TO_MISS_MORE = "let more rows be missing than the job allows"
TO_UNDO = "take stored rows back"
TO_DIFFER = "run with other options than its approved parent gave it"


def reasons_for(job: Job, summary: InstanceSummary, params: Mapping[str, Any], top_id: int) -> list[str]:
    reasons = changes_to_approve(job, params, amend=summary.amend, missing=summary.missing)
    if _was_given_options_alone(summary):
        if approvals.any_used_by(relatives.ancestors(summary.pk)):
            reasons.append(TO_DIFFER)
        return reasons
    if reasons and top_id != summary.pk:
        granted = approvals.latest(top_id, "")
        if granted and granted.is_used:
            return [reason for reason in reasons if reason not in granted.reasons]
    return reasons


def changes_to_approve(job: Job, params: Mapping[str, Any], *, amend: bool = False, missing: str = "") -> list[str]:
    if job is UNDO_JOB:
        target = instances.get(params[INSTANCE])
        return [TO_UNDO] if _is_guarded(find_job(target.job_name)) and has_begun_work(target) else []
    if not _is_guarded(job):
        return []
    reasons = []
    if amend:
        reasons.append(TO_AMEND)
    if missing == REMOVE:
        reasons.append(TO_REMOVE)
    if _raises_max_missing(job, params):
        reasons.append(TO_MISS_MORE)
    return reasons


def _is_guarded(job: Job | None) -> bool:
    """A parent changes its children's rows, and a child can be corrected or undone without its parent."""
    if job is None:
        return False
    return any(job in each.family or each in job.family for each in all_jobs() if each.approve_changes)


def has_begun_work(summary: InstanceSummary) -> bool:
    return HISTORY in summary.purged or bool(step_history.history(summary.pk))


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
    return any(parent_links[this] is None and given[this] != given[before] for before, this in pairwise(parent_links))
