"""Narrows a query to the rows that the acting user may see. The engine's rules never do, since they need every row."""

from typing import TypeVar

from django.db.models import Expression, F, Model, Q, QuerySet
from django.db.models.lookups import In

from batchadmin import conf, teams
from batchadmin.definition.registry import all_jobs
from batchadmin.repository import permitted
from batchadmin.repository.actions import spring_subject
from batchadmin.repository.models import Action
from batchadmin.repository.models.state import JOB_OF_ACTION
from batchadmin.teams import Right

_Model = TypeVar("_Model", bound=Model)

_MOST_ASKED_APART = 6  # teams


def may_anywhere(right: Right) -> bool:
    return teams.may(right, teams.NO_TEAM) or any(teams.may(right, team) for team in permitted.all_teams())


def condition(model: type[Model], right: Right = Right.VIEW) -> Q:
    """A filter for the rows to which the user has this right, in a table that has a `team` column."""
    own = permitted.own_teams(right)
    return Q() if own is None else Q(team__in=own) & _not_moved_to_another_team(model, right)


def by_instance(path: str) -> Q:
    """A filter for the rows that the user may see, in a table where the lookup `path` leads to the instance."""
    own = permitted.own_teams()
    if own is None:
        return Q()
    summary = "summary" if path == "pk" else f"{path}__summary"
    return Q(**{f"{summary}__team__in": own}) & _of_open_job(F(f"{summary}__job_name"), Right.VIEW)


def first(found: QuerySet[_Model], limit: int, *, job: str = "", right: Right = Right.VIEW) -> QuerySet[_Model]:
    """The first rows of an ordered query, in a table that has a team. `job` is the one to which it is narrowed."""
    model = found.model
    if team_of_job := permitted.team_of_job(job):  # with no condition on the team, the job's own index is used
        return found[:limit] if teams.may(right, team_of_job) else found.none()
    own = permitted.own_teams(right)
    if own is None or job or not 1 < len(own) <= _MOST_ASKED_APART:
        return found.filter(condition(model, right))[:limit]
    # One team at a time, since only then does an index give a small team's rows in order.
    candidates = found.filter(_not_moved_to_another_team(model, right)).values_list("pk", flat=True)
    ids = [pk for team in own for pk in candidates.filter(team=team)[:limit]]
    return model._default_manager.filter(pk__in=ids).order_by(*found.query.order_by)[:limit]


def job_names() -> list[str] | None:
    """The job names of the instances that the user may see. None if they would not narrow a search enough."""
    own = permitted.own_teams()
    if own is None or len(own) > _MOST_ASKED_APART:
        return None
    return sorted({name for team in own for name in permitted.job_names_of(team)})


def _of_open_job(job_name: F | Expression, right: Right) -> Q:
    """`permitted.team_of_job`, as a condition."""
    closed = [job.name for job in all_jobs() if job.team and not teams.may(right, job.team)]
    return ~Q(In(job_name, closed)) if closed else Q()


def _not_moved_to_another_team(model: type[Model], right: Right) -> Q:
    """An entry or an alert that has no instance keeps its old team until `migrate` has run."""
    wanted = _of_open_job(JOB_OF_ACTION if model is Action else F("job_name"), right)
    if model is Action:
        for name, team in conf.spring_teams().items():
            if team and not teams.may(right, team):
                wanted &= ~Q(subject__startswith=spring_subject(name))
    return wanted
