"""Named sets of file options. A launch takes their values, so a later change to one affects no instance."""

from collections.abc import Mapping, Sequence

from django.utils import timezone

from batchadmin import db
from batchadmin.definition.job import Job
from batchadmin.definition.parameters import options_in_words
from batchadmin.repository import actions
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import SavedLayout


def of_job(job: Job) -> list[SavedLayout]:
    """A parent has those of its children."""
    return list(SavedLayout.objects.filter(job_name__in=[each.name for each in job.family]).order_by("name", "pk"))


def named(job: Job, name: str) -> SavedLayout | None:
    return next((each for each in of_job(job) if each.name.casefold() == name.strip().casefold()), None)


def save(job: Job, name: str, options: Mapping[str, str], headings: Sequence[str], actor: Actor) -> None:
    """It replaces the layout that has that name."""
    values = {"options": options, "headings": headings, "saved_by": actor.name, "saved_at": timezone.now()}
    text = options_in_words(job.option_fields, options)
    with db.writing():
        earlier = named(job, name)
        SavedLayout.objects.update_or_create(job_name=job.name, name=earlier.name if earlier else name, defaults=values)
        actions.record(
            job.name, "layout", actor, f"The layout {name} was {'replaced' if earlier else 'saved'} with {text}."
        )


def delete(layout: SavedLayout, actor: Actor) -> None:
    with db.writing():
        SavedLayout.objects.filter(pk=layout.pk).delete()
        actions.record(layout.job_name, "layout", actor, f"The layout {layout.name} was deleted.")
