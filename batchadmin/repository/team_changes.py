"""Takes a job's history along when the job is given a team. Nothing here ever takes a team away."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from batchadmin import conf, db
from batchadmin.definition.registry import all_jobs
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.repository import permitted, relatives
from batchadmin.repository.actions import spring_subject
from batchadmin.repository.distinct import distinct_values
from batchadmin.repository.models import Action, Alert, ChildLink, InstanceSummary, SavedLayout
from batchadmin.repository.models.state import JOB_OF_ACTION
from batchadmin.spill import in_pages
from batchadmin.teams import NO_TEAM, acting_for, once_for_each_user

_PARENT = "step__job_execution__job_instance"
_AT_ONCE = 900


def move_history() -> None:
    """It finds its work from the rows alone, so it can be run again at any time."""
    jobs_by_team: dict[str, list[str]] = {}
    for job in all_jobs():
        if job.team:
            jobs_by_team.setdefault(job.team, []).append(job.name)
    with_own_team = [name for names in jobs_by_team.values() for name in names]
    with db.writing(patient=True):
        for team, names in sorted(jobs_by_team.items()):
            InstanceSummary.objects.filter(job_name__in=names).exclude(team=team).update(team=team)
        for team, names in sorted(jobs_by_team.items()):
            _move_relatives(team, with_own_team)
            _move_layouts(team, names)
            _move_entries(team, names)
        for name, team in conf.spring_teams().items():
            if team:
                found = Action.objects.filter(instance=None, subject__startswith=spring_subject(name))
                found.exclude(team=team).update(team=team)


@contextmanager
def serving(user: Any) -> Iterator[None]:
    """Acts for a user's request, once every instance has the team that its job now declares."""
    with acting_for(user):
        move_history_if_left()
        yield


@once_for_each_user
def move_history_if_left() -> None:
    """Moves what `migrate` has not: a deploy may have skipped it, or workers with old code may have launched since."""
    if not any(job.team for job in all_jobs()):
        return
    for stored_team in distinct_values(InstanceSummary, "team"):
        declared = {permitted.team_of_job(name) for name in permitted.job_names_of(stored_team)}
        if declared - {NO_TEAM, stored_team}:
            move_history()
            return


def children_of_two_teams() -> list[tuple[int, str, int, str]]:
    """The id and the team of each such child, and those of a parent whose team did not get it."""
    parents_team = f"{_PARENT}__summary__team"
    links = ChildLink.objects.alias(theirs=F(parents_team)).exclude(theirs=F("instance__summary__team"))
    return sorted(set(links.values_list("instance", "instance__summary__team", _PARENT, parents_team)))


def _move_relatives(team: str, jobs_with_own_team: list[str]) -> None:
    others = InstanceSummary.objects.exclude(team=team).exclude(job_name__in=jobs_with_own_team)
    while sum(others.filter(is_related).update(team=team) for is_related in _relatives(team)):
        pass


def _relatives(team: str) -> Iterator[Q]:
    """Conditions for the instances that must move to the team, because their pages show some of its data."""
    own = InstanceSummary.objects.filter(team=team)
    yield Q(pk__in=ChildLink.objects.filter(**{f"{_PARENT}__summary__team": team}).values("instance"))
    yield Q(replaces__summary__team=team)
    for page in in_pages(_undos_of(own), _AT_ONCE):
        yield Q(pk__in=page)
    # These came first, so they are not taken from a team that they have.
    yield Q(team=NO_TEAM, pk__in=ChildLink.objects.filter(instance__summary__team=team).values(_PARENT))
    yield Q(team=NO_TEAM, pk__in=own.filter(replaces__isnull=False).values("replaces"))


def _undos_of(targets: QuerySet[InstanceSummary]) -> list[int]:
    undos = InstanceSummary.objects.filter(job_name=UNDO_JOB.name).only("last_execution")
    found = []
    for page in in_pages(list(undos), _AT_ONCE):
        target_ids = relatives.undo_target_ids(page)
        wanted = set(targets.filter(pk__in=target_ids.values()).values_list("pk", flat=True))
        found += [undo_id for undo_id, target_id in target_ids.items() if target_id in wanted]
    return found


def _move_entries(team: str, job_names: list[str]) -> None:
    """Moves the audit entries and the alerts. Some have no instance, and are found by their job's name."""
    for found in (
        Action.objects.filter(instance__summary__team=team),
        Action.objects.alias(job=JOB_OF_ACTION).filter(job__in=job_names),
        Alert.objects.filter(instance__summary__team=team),
        Alert.objects.filter(job_name__in=job_names),
    ):
        found.exclude(team=team).update(team=team)


def _move_layouts(team: str, job_names: list[str]) -> None:
    """Several teams may have had a layout of one name for the job. Then the team keeps its own, or gets the oldest."""
    others = SavedLayout.objects.filter(job_name__in=job_names).exclude(team=team).order_by("pk")
    namesake = SavedLayout.objects.filter(team=team, job_name=OuterRef("job_name"), name=OuterRef("name"))
    for layout_id in list(others.values_list("pk", flat=True)):
        SavedLayout.objects.filter(~Exists(namesake), pk=layout_id).update(team=team)
