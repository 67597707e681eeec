"""Which team an instance belongs to, and that no launch reaches into another's."""

from contextlib import suppress
from dataclasses import replace

from batchadmin import teams
from batchadmin.definition.job import Job
from batchadmin.definition.undo import INSTANCE, UNDO_JOB
from batchadmin.engine.corrections.rules import corrected_by, no_such_manifest
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import InvalidJobParameters, NotPermitted
from batchadmin.repository import instances, permitted, relatives
from batchadmin.repository.models import InstanceSummary
from batchadmin.teams import NO_TEAM, Right
from batchadmin.text import storable
from batchadmin.ways_forward import ByHand


def team_of_launch(request: LaunchRequest, existing: InstanceSummary | None) -> str:
    """The launch's team. The user must be one of its operators, and every instance that it builds on must be in it."""
    built_on = _built_on(request, existing)
    team = _team(request, built_on)
    for summary in built_on:
        theirs = permitted.team_of(summary)
        if theirs != team or not teams.may(Right.VIEW, theirs):
            raise _of_another_team(request, summary, existing)
    permitted.require(Right.OPERATE, team)
    return team


def team_of_form(job: Job, corrects: str | None, mends: str | None) -> str:
    """The team of a new instance, before its parameters are read, since their paths must be in that team's folders."""
    earlier_id = corrects if mends is None else mends
    request = LaunchRequest(job, {}, {}, is_mend=mends is not None)
    built_on = []
    if earlier_id is not None:
        request = replace(request, corrects=storable(earlier_id.strip()))
        with suppress(InvalidJobParameters):  # the launch itself is refused for that, and audited
            built_on = [each for each in corrected_by(request).instances if permitted.may_see(each)]
    team = _team(request, built_on)
    if earlier_id is not None and not teams.may(Right.VIEW, team):
        raise no_such_manifest(request)
    permitted.require(Right.OPERATE, team)
    return team


def _team(request: LaunchRequest, built_on: list[InstanceSummary]) -> str:
    """The team of its job, or else of its parent or its form, or else of the instances that it builds on."""
    if request.job.team != NO_TEAM:
        return request.job.team
    if request.team is not None:
        return request.team
    if built_on:
        return permitted.team_of(built_on[0])
    return NO_TEAM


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
