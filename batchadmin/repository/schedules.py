"""Stores the state of schedules and their slots. Conditional updates settle the races between schedulers."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, tzinfo
from typing import Any

from django.db.models import Case, Q, QuerySet, When
from django.utils import timezone

from batchadmin import db
from batchadmin.repository.models import InstanceSummary, ScheduleState, Slot, Status
from batchadmin.spill import in_pages
from batchadmin.text import storable

_AT_ONCE = 500


def find(job_name: str) -> ScheduleState | None:
    return ScheduleState.objects.filter(pk=job_name).first()


@contextmanager
def locked(job_name: str) -> Iterator[ScheduleState]:
    """A schedule that is new starts from now."""
    with db.writing():
        ScheduleState.objects.bulk_create([ScheduleState(job_name=job_name)], ignore_conflicts=True)
        yield ScheduleState.objects.select_for_update().get(pk=job_name)


def started(job_name: str) -> ScheduleState:
    if state := find(job_name):
        return state
    with locked(job_name) as state:
        return state


@db.writing()
def move_on(job_name: str, until: datetime, zone: tzinfo) -> None:
    ScheduleState.objects.filter(pk=job_name, planned_until__lt=until).update(planned_until=until, zone=str(zone))


def note_problem(state: ScheduleState, problem: str) -> None:
    """Stores what is wrong with the schedule. Empty text clears it."""
    if state.problem != storable(problem):
        with db.writing():
            ScheduleState.objects.filter(pk=state.pk).update(problem=storable(problem))


def slots_of(job_name: str) -> QuerySet[Slot]:
    return Slot.objects.filter(job_name=job_name).order_by("key")


def open_slots(job_name: str) -> list[Slot]:
    return list(slots_of(job_name).filter(state__in=Slot.OPEN))


def needing_a_person() -> QuerySet[Slot]:
    return Slot.objects.filter(Q(state__in=Slot.NEEDING_A_PERSON) | Q(state=Slot.State.WAITING, is_late=True))


def filling_slots(job_name: str) -> QuerySet[InstanceSummary]:
    """The one that stands for a slot comes first, so that a second file for a day does not hide a failed one."""
    urgency = Case(
        When(is_undone=True, then=4),
        When(status=Status.ABANDONED, then=3),
        When(status=Status.COMPLETED, then=2),
        default=1,
    )
    return InstanceSummary.objects.filter(job_name=job_name, fills_slot=True).order_by(urgency, "-pk")


def put(slots: Iterable[Slot]) -> None:
    """It needs the schedule's lock. Each takes the place of any that has its key."""
    changing = ["state", "note", "asked_by", "opened_at", "is_late", "refused_with"]
    Slot.objects.bulk_create(
        slots, _AT_ONCE, update_conflicts=True, unique_fields=["job_name", "key"], update_fields=changing
    )


def reopen(job_name: str, keys: Iterable[str], asked_by: str) -> None:
    """It needs the schedule's lock."""
    asked = {"asked_by": storable(asked_by), "opened_at": timezone.now()}
    put(Slot(job_name=job_name, key=key, state=Slot.State.WAITING, **asked) for key in keys)


def forget(job_name: str, keys: Sequence[str]) -> None:
    for page in in_pages(keys, _AT_ONCE):
        slots_of(job_name).filter(key__in=page).delete()


def change(slot: Slot, **columns: Any) -> bool:
    """False if it has those values already, or if someone else has launched, skipped or changed it meanwhile."""
    if all(getattr(slot, name) == value for name, value in columns.items()):
        return False
    as_seen = Slot.objects.filter(pk=slot.pk, state=slot.state, is_late=slot.is_late, refused_with=slot.refused_with)
    with db.writing():
        if not as_seen.update(**columns):
            return False
    for name, value in columns.items():
        setattr(slot, name, value)
    return True


def note_all(slots: Sequence[Slot], note: str) -> None:
    """Sets the note of those slots that are still waiting, and are not late."""
    for page in in_pages([slot.pk for slot in slots], _AT_ONCE):
        with db.writing():
            Slot.objects.filter(pk__in=page, state=Slot.State.WAITING, is_late=False).update(note=storable(note))


def is_open(job_name: str, key: str) -> bool:
    """Within a launch's transaction. Until that ends, nobody can pause the schedule or skip the slot."""
    with locked(job_name) as state:
        return state.paused_at is None and slots_of(job_name).filter(key=key, state__in=Slot.OPEN).exists()


def note_launch(job_name: str, key: str) -> None:
    """Marks the slot as launched, whoever launched its instance, and even if it is not due yet."""
    launched = Slot(job_name=job_name, key=key, state=Slot.State.LAUNCHED)
    Slot.objects.bulk_create(
        [launched], update_conflicts=True, unique_fields=["job_name", "key"], update_fields=["state", "note"]
    )


def without_slot(job_name: str) -> Iterator[list[InstanceSummary]]:
    """Pages of the instances that have none, and that have not been looked at for one."""
    instances = (
        InstanceSummary.objects.filter(job_name=job_name, slot=None).only("job_name", "last_execution").order_by("pk")
    )
    while page := list(instances.filter(pk__gt=started(job_name).adopted_until)[:_AT_ONCE]):
        yield page


@db.writing()
def adopt(summary: InstanceSummary, key: str, *, takes_slot: bool) -> None:
    InstanceSummary.objects.filter(pk=summary.pk).update(slot=key, fills_slot=takes_slot)
    if takes_slot:
        note_launch(summary.job_name, key)


@db.writing()
def note_adopted_until(last: InstanceSummary) -> None:
    ScheduleState.objects.filter(pk=last.job_name, adopted_until__lt=last.pk).update(adopted_until=last.pk)


def pause(state: ScheduleState, name: str, reason: str) -> None:
    paused = {"paused_at": timezone.now(), "paused_by": storable(name), "pause_reason": storable(reason)}
    ScheduleState.objects.filter(pk=state.pk).update(**paused)


def unpause(state: ScheduleState) -> None:
    ScheduleState.objects.filter(pk=state.pk).update(paused_at=None, paused_by="", pause_reason="")
