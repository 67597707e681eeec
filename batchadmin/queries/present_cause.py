"""What is holding an instance up now. That is not always why its last attempt ended, as a child may have run since."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from batchadmin.definition.composites import JobStep
from batchadmin.definition.job import Job
from batchadmin.engine.external.unknown_outcomes import is_settled
from batchadmin.queries.later_work import LaterWork, later_work
from batchadmin.repository.models import Failure, InstanceSummary


@dataclass(frozen=True)
class PresentCause:
    failure: Failure | None = None
    blame: dict[str, Any] | None = None  # the failure's, with a remedy only if this instance's restart can apply it
    child: InstanceSummary | None = None  # whose failure it is, unless it is the instance's own
    later: LaterWork | None = None
    is_settled: bool = False  # it failed over a call whose outcome has since been recorded


def present_cause(summary: InstanceSummary, job: Job | None, own: Failure | None) -> PresentCause:
    later = later_work([summary]).get(summary.pk)
    failure = own
    child = None
    path: Sequence[str] = ()
    if later and (own is None or own.failed_step_id in later.outdated_steps):
        if later.failed is None:
            return PresentCause(later=later)
        child = later.failed.summary
        path = later.failed.path
        failure = Failure.objects.filter(pk=child.last_execution_id).first()
    if failure is None:
        return PresentCause(later=later)
    if is_settled(failure.doubtful_instance_id):
        return PresentCause(later=later, is_settled=True)
    blame = failure.blame
    if blame and not _forwards(job, path, blame["remedy"] or {}):
        blame = {**blame, "remedy": None}
    return PresentCause(failure, blame, child, later)


def _forwards(job: Job | None, path: Sequence[str], options: dict[str, Any]) -> bool:
    """Whether each JobStep along the path forwards these options to its child."""
    for name in path:
        step = job.step_named(name) if job and name in job.step_names else None
        if not isinstance(step, JobStep) or not step.forwards_all(options):
            return False
        job = step.job
    return True
