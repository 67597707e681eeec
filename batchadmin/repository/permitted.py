"""Finds a job or an instance for the user who is acting. What they may not see is answered as if it did not exist."""

from batchadmin import teams
from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs, find_job, no_such_job
from batchadmin.errors import NotPermitted
from batchadmin.repository import instances
from batchadmin.repository.models import InstanceSummary
from batchadmin.teams import NO_TEAM, Right


def team_of(summary: InstanceSummary) -> str:
    """A job that has been given a team takes its earlier instances along."""
    defined = find_job(summary.job_name)
    return defined.team if defined and defined.team else summary.team


def instance(instance_id: int, right: Right = Right.VIEW) -> InstanceSummary:
    summary = instances.get(instance_id)
    team = team_of(summary)
    if not teams.may(Right.VIEW, team):
        raise instances.no_such_instance(instance_id)
    _require(right, team)
    return summary


def jobs() -> list[Job]:
    return [each for each in all_jobs() if teams.may(Right.VIEW, each.team)]


def job(name: str, right: Right = Right.VIEW) -> Job:
    found = find_job(name)
    if found is None or not teams.may(Right.VIEW, found.team):
        raise no_such_job(name, jobs())
    _require(right, found.team)
    return found


def _require(right: Right, team: str) -> None:
    if not teams.may(right, team):
        whose = "jobs without a team" if team == NO_TEAM else f"the jobs of team {team}"
        raise NotPermitted(f"This needs the permission to {right} {whose}.")
