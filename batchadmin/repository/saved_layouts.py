"""Named sets of file options. A launch takes their values, so a later change to one affects no instance."""

from collections.abc import Mapping, Sequence

from django.utils import timezone

from batchadmin import db
from batchadmin.definition.job import Job
from batchadmin.definition.parameters import options_in_words
from batchadmin.repository import actions
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import SavedLayout
from batchadmin.teams import NO_TEAM


def of_job(job: Job, team: str) -> list[SavedLayout]:
    """A parent has those of its children. A team has its own, and those that were saved for jobs without a team."""
    found = SavedLayout.objects.filter(job_name__in=[each.name for each in job.family], team__in=[team, NO_TEAM])
    layouts = list(found.order_by("name", "pk"))
    own_names = {each.name.casefold() for each in layouts if each.team == team}
    return [each for each in layouts if each.team == team or each.name.casefold() not in own_names]


def named(job: Job, team: str, name: str) -> SavedLayout | None:
    return next((each for each in of_job(job, team) if each.name.casefold() == name.strip().casefold()), None)


def save(job: Job, team: str, name: str, options: Mapping[str, str], headings: Sequence[str], actor: Actor) -> None:
    """It replaces the team's layout that has that name."""
    values = {"options": options, "headings": headings, "saved_by": actor.name, "saved_at": timezone.now()}
    text = options_in_words(job.option_fields, options)
    with db.writing():
        earlier = named(job, team, name)
        if earlier and earlier.team != team:
            earlier = None
        SavedLayout.objects.update_or_create(
            job_name=job.name, team=team, name=earlier.name if earlier else name, defaults=values
        )
        actions.record(
            job.name,
            "layout",
            actor,
            f"The layout {name} was {'replaced' if earlier else 'saved'} with {text}.",
            team=team,
        )


def delete(layout: SavedLayout, actor: Actor) -> None:
    with db.writing():
        SavedLayout.objects.filter(pk=layout.pk).delete()
        actions.record(layout.job_name, "layout", actor, f"The layout {layout.name} was deleted.", team=layout.team)
