"""The calls of ExternalSteps."""

from collections.abc import Iterable

from django.db.models import Q, QuerySet
from django.utils import timezone

from batchadmin import db
from batchadmin.repository import relatives
from batchadmin.repository.models import Intent, Status
from batchadmin.repository.models.spring import RUNNING


def find(idempotency_key: str) -> Intent | None:
    return Intent.objects.filter(idempotency_key=idempotency_key).first()


def begin(intent: Intent) -> None:
    fields = ["instance", "step", "record", "sent", "sent_sha256", "text", "state", "repeatable", "at"]
    Intent.objects.bulk_create([intent], update_conflicts=True, unique_fields=["idempotency_key"], update_fields=fields)


@db.read_committed()
def resolve(idempotency_key: str, state: Intent.State, result: str = "null") -> bool:
    """False if someone has resolved it already."""
    return bool(pending().filter(idempotency_key=idempotency_key).update(state=state, result=result, at=timezone.now()))


def mark_recorded(intent: Intent) -> bool:
    """False if it was recorded already. This is part of the job's own transaction, which may be SERIALIZABLE."""
    if intent.state == Intent.State.RECORDED:
        return False
    done = {"state": Intent.State.DONE}
    return db.update_without_search(intent, "idempotency_key", done, state=Intent.State.RECORDED, sent="{}")


@db.read_committed()
def withdraw_repeatable(idempotency_key: str) -> None:
    Intent.objects.filter(idempotency_key=idempotency_key).update(repeatable=False)


def pending(instance_ids: Iterable[int] | None = None) -> QuerySet[Intent]:
    found = Intent.objects.filter(state=Intent.State.PENDING).order_by("pk")
    if instance_ids is not None:
        found = found.filter(instance__in=list(instance_ids))
    return found


def in_doubt(instance_ids: Iterable[int] | None = None) -> QuerySet[Intent]:
    """Calls that began and will not be repeated. Those of a worker that still lives may yet get their result."""
    is_left_for_good = Q(instance__summary__status=Status.ABANDONED, instance__summary__superseded_by=None)
    return pending(instance_ids).filter(Q(repeatable=False) | is_left_for_good)


def unknown(instance_ids: Iterable[int] | None = None) -> QuerySet[Intent]:
    return in_doubt(instance_ids).exclude(step__status__in=RUNNING)


def unrecorded() -> QuerySet[Intent]:
    return Intent.objects.filter(state__in=[Intent.State.PENDING, Intent.State.DONE])


def unrecorded_in(instance_id: int, step: str) -> QuerySet[Intent]:
    """Includes the calls of the instances that this one corrects."""
    return unrecorded().filter(step__step_name=step, instance__in=relatives.lineage(instance_id))


def count_unrecorded(instance_id: int, step: str) -> int:
    return unrecorded_in(instance_id, step).count()


def count_made(instance_id: int, step: str) -> int:
    return (
        Intent.objects.filter(instance=instance_id, step__step_name=step).exclude(state=Intent.State.NOT_DONE).count()
    )


def steps_that_called(instance_id: int) -> set[str]:
    return set(Intent.objects.filter(instance=instance_id).values_list("step__step_name", flat=True).distinct())
