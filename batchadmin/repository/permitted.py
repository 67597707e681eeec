"""Finds a job or an instance for the user who is acting. What they may not see is answered as if it did not exist."""

from batchadmin import conf, teams
from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs, find_job, no_such_job
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.errors import NotPermitted
from batchadmin.repository import instances
from batchadmin.repository.models import Alert, InstanceSummary, Manifest
from batchadmin.teams import NO_TEAM, Right


def declared_teams() -> list[str]:
    """Those of the jobs and of the attached repositories."""
    return sorted({NO_TEAM, *(each.team for each in all_jobs()), *conf.spring_teams().values()})


def team_of(summary: InstanceSummary | Alert) -> str:
    """A job that has been given a team takes its earlier instances along."""
    defined = find_job(summary.job_name)
    return defined.team if defined and defined.team else summary.team


def may_see(summary: InstanceSummary) -> bool:
    return teams.may(Right.VIEW, team_of(summary))


def name_for(team: str, other: InstanceSummary) -> str:
    """What to call an instance in a message for that team.

    It does not depend on who is acting, since messages are stored, and then the whole team reads them.
    """
    return f"instance {other.pk} ({other if team_of(other) == team else 'of another team'})"


def manifest_name_for(team: str, other: Manifest) -> str:
    return other.manifest_id if team_of(other.instance.summary) == team else f"#{other.pk} (of another team)"


def instance(instance_id: int, right: Right = Right.VIEW) -> InstanceSummary:
    summary = instances.get(instance_id)
    team = team_of(summary)
    if not teams.may(Right.VIEW, team):
        raise instances.no_such_instance(instance_id)
    require(right, team)
    return summary


def jobs() -> list[Job]:
    return [each for each in all_jobs() if teams.may(Right.VIEW, each.team)]


def job(name: str, right: Right = Right.VIEW) -> Job:
    found = find_job(name)
    if found is UNDO_JOB:  # each undo has the team of what it takes back
        return found
    if found is None or not teams.may(Right.VIEW, found.team):
        raise no_such_job(name, jobs())
    require(right, found.team)
    return found


def require(right: Right, team: str) -> None:
    if not teams.may(right, team):
        whose = "jobs without a team" if team == NO_TEAM else f"the jobs of team {team}"
        raise NotPermitted(f"This needs the permission to {right} {whose}.")
