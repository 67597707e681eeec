"""Which team an instance belongs to, and that no launch reaches into another's."""

from batchadmin import teams
from batchadmin.definition.undo import INSTANCE, UNDO_JOB
from batchadmin.engine.corrections.rules import corrected_by, no_such_manifest
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import NotPermitted
from batchadmin.repository import instances, permitted, relatives
from batchadmin.repository.models import InstanceSummary
from batchadmin.teams import NO_TEAM, Right
from batchadmin.ways_forward import ByHand


def team_of_launch(request: LaunchRequest, existing: InstanceSummary | None) -> str:
    """That of its job, of its parent, or of what it builds on. The acting user must be one of its operators."""
    team = request.job.team or request.team
    for summary in _built_on(request, existing):
        theirs = permitted.team_of(summary)
        if team is None:
            team = theirs
        if theirs != team or not teams.may(Right.VIEW, theirs):
            raise _of_another_team(request, summary, existing)
    permitted.require(Right.OPERATE, team or NO_TEAM)
    return team or NO_TEAM


def _built_on(request: LaunchRequest, existing: InstanceSummary | None) -> list[InstanceSummary]:
    if request.job is UNDO_JOB:
        target = permitted.instance(request.identity[INSTANCE])
        return [target, *instances.get_many(relatives.below(target.pk)).values()]
    return [existing] if existing else corrected_by(request).instances


def _of_another_team(request: LaunchRequest, other: InstanceSummary, existing: InstanceSummary | None) -> Exception:
    if request.corrects and not existing and not permitted.may_see(other):
        return no_such_manifest(request)
    ways = []
    if permitted.team_of(other) == NO_TEAM:
        ways.append(ByHand("run `migrate`, if its parent's job has just been given a team"))
    if other != existing:
        return NotPermitted(f"It builds on instance {other.pk}, which belongs to another team.", ways)
    return NotPermitted(
        f"The instance of {request.job.name} with these identifying parameters belongs to another team.",
        [ByHand("give a new identity"), *ways],
    )
