"""Which instance comes after which, so that older input never overwrites newer.

Instances are in the order of their launches. Those of a serial job that has a schedule are in the order of their slots.
"""

from collections.abc import Collection, Iterable
from datetime import datetime

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from batchadmin.definition.registry import all_jobs
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.repository import instances, relatives
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.repository.models.spring import RUNNING


def original_of(instance_id: int) -> InstanceSummary:
    """A correction has the place of the instance that it first corrected."""
    return instances.get(relatives.lineage(instance_id)[-1])


def in_ordered_slots(summary: InstanceSummary) -> list[InstanceSummary]:
    """Those of the instance and its ancestors that are slots of a serial job. For each job, only the latest slot."""
    serial_jobs = {
        job.name
        for job in all_jobs()
        if job.schedule and job.is_serial and any(member.name == summary.job_name for member in job.family)
    }
    if not serial_jobs:
        return []
    members = [summary, *instances.get_many(relatives.ancestors(summary.pk)).values()]
    in_slots = [each for each in members if each.slot and each.job_name in serial_jobs]
    latest = {each.job_name: each for each in sorted(in_slots, key=lambda each: each.slot or "")}
    return list(latest.values())


def came_after(other: InstanceSummary, original: InstanceSummary) -> bool:
    """By launch, except that an earlier slot comes first even if it was late."""
    first = original_of(other.pk) if other.replaces_id else other
    if first.pk <= original.pk:
        return False
    our_slots = {each.job_name: each.slot or "" for each in in_ordered_slots(original)}
    return not any((each.slot or "") < our_slots.get(each.job_name, "") for each in in_ordered_slots(first))


def later_with_work(job_name: str, instance_id: int) -> InstanceSummary | None:
    original = original_of(instance_id)
    later = _standing(job_name).filter(pk__gt=original.pk).order_by("pk")
    return _first_with_work(each for each in later.iterator() if came_after(each, original))


def later_slot_with_work(job_name: str, key: str, due: datetime, own_ids: Collection[int]) -> InstanceSummary | None:
    """An instance that has no slot counts by the time of its launch."""
    if not settings.USE_TZ:
        due = timezone.make_naive(due, timezone.get_default_timezone())
    others = _standing(job_name).exclude(pk__in=own_ids)
    of_later_slots = others.filter(slot__gt=key).order_by("slot")
    without_slot = others.filter(slot=None, created_at__gt=due).order_by("created_at")
    return _first_with_work(of_later_slots.iterator()) or _first_with_work(without_slot.iterator())


def running_child_of(job_name: str, child_names: Collection[str]) -> InstanceSummary | None:
    """A running child of one of the job's slots. One restarted or corrected alone does not hold its parent's turn."""
    for child in InstanceSummary.objects.filter(job_name__in=child_names, status__in=RUNNING):
        if any(each.job_name == job_name for each in in_ordered_slots(original_of(child.pk))):
            return child
    return None


def _standing(job_name: str) -> QuerySet[InstanceSummary]:
    return InstanceSummary.objects.filter(job_name=job_name, is_undone=False)


def _first_with_work(candidates: Iterable[InstanceSummary]) -> InstanceSummary | None:
    for summary in candidates:
        if has_worked(summary) or any(map(has_worked, _children_and_their_corrections(summary))):
            return summary
    return None


def _children_and_their_corrections(summary: InstanceSummary) -> Iterable[InstanceSummary]:
    """A parent's own summary does not know what these have done without it."""
    children = relatives.below(summary.pk)
    members = instances.get_many({*children, *relatives.later_work_on(children)}).values()
    return (each for each in members if not each.is_undone and each.job_name != UNDO_JOB.name)


def has_worked(summary: InstanceSummary) -> bool:
    return summary.has_worked or summary.status == Status.COMPLETED
