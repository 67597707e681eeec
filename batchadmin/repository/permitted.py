"""Finds a job or an instance for the user who is acting. What they may not see is answered as if it did not exist."""

from batchadmin import conf, teams
from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs, find_job, no_such_job
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.errors import NotPermitted
from batchadmin.repository import instances, relatives
from batchadmin.repository.distinct import distinct_values
from batchadmin.repository.models import Action, Alert, InstanceSummary, Manifest
from batchadmin.teams import NO_TEAM, Right


def declared_teams() -> list[str]:
    """The teams of the jobs and of the attached repositories."""
    return sorted({NO_TEAM, *(each.team for each in all_jobs()), *conf.spring_teams().values()})


@teams.once_for_each_user
def all_teams() -> list[str]:
    """The declared teams, and those that now appear only in the history."""
    stored = [*distinct_values(InstanceSummary, "team"), *distinct_values(Action, "team")]
    return sorted({*declared_teams(), *stored})


def own_teams(right: Right = Right.VIEW) -> list[str] | None:
    """The teams for which the acting user has this right. None if that is every team, so that no filter is needed."""
    if teams.acts_for_nobody():
        return None
    own = [team for team in all_teams() if teams.may(right, team)]
    return None if own == all_teams() else own


def job_names_of(team: str) -> list[str]:
    """The job names of the instances that are stored with this team."""
    return distinct_values(InstanceSummary, "job_name", team=team)


def job_names_outside(team: str) -> set[str]:
    """The job names of the instances that are stored with any other team."""
    others = [each for each in distinct_values(InstanceSummary, "team") if each != team]
    return {name for other in others for name in job_names_of(other)}


def team_of(summary: InstanceSummary | Alert) -> str:
    """A job that has been given a team takes its earlier instances along, even before that has been stored."""
    return team_of_job(summary.job_name) or summary.team


def team_of_job(name: str) -> str:
    """The team that the job declares. If it declares one, that overrides the team that is stored on its rows."""
    defined = find_job(name)
    return defined.team if defined else NO_TEAM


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
    _refuse_if_a_child_is_hidden(instance_id)
    return summary


def _refuse_if_a_child_is_hidden(instance_id: int) -> None:
    """A parent shows its children's records. Two parents may have run one child before they were given their teams."""
    if own_teams() is None:
        return
    for child in instances.get_many(relatives.below(instance_id)).values():
        if not may_see(child):
            raise NotPermitted(
                f"Instance {instance_id} has run a child that now belongs to another team. Only a superuser or a "
                "member of both teams can open it."
            )


def jobs() -> list[Job]:
    return [each for each in all_jobs() if teams.may(Right.VIEW, each.team)]


def jobs_with_children(right: Right = Right.VIEW) -> list[Job]:
    """A team has instances of its jobs' children too, although a child without a team is not one of its jobs."""
    names = {member.name for each in all_jobs() if teams.may(right, each.team) for member in each.family}
    return [each for each in all_jobs() if each.name in names]


def may_see_job(job: Job) -> bool:
    return job is UNDO_JOB or teams.may(Right.VIEW, job.team)


def job(name: str, right: Right = Right.VIEW) -> Job:
    found = find_job(name)
    if found is None or not may_see_job(found):
        raise no_such_job(name, jobs())
    if found is not UNDO_JOB:  # each undo has the team of what it takes back
        require(right, found.team)
    return found


def job_or_child(name: str, right: Right) -> Job:
    for each in jobs_with_children(right):
        if each.name == name:
            return each
    return job(name, right)


def require(right: Right, team: str) -> None:
    if not teams.may(right, team):
        whose = "jobs without a team" if team == NO_TEAM else f"the jobs of team {team}"
        raise NotPermitted(f"This needs the permission to {right} {whose}.")
