"""The calls of ExternalSteps."""

from collections.abc import Iterable

from django.db.models import QuerySet
from django.utils import timezone

from batchadmin.repository.models import Intent
from batchadmin.repository.models.spring import RUNNING


def find(idempotency_key: str) -> Intent | None:
    return Intent.objects.filter(idempotency_key=idempotency_key).first()


def begin(intent: Intent) -> None:
    fields = ["instance", "step", "record", "text", "state", "repeatable", "at"]
    Intent.objects.bulk_create([intent], update_conflicts=True, unique_fields=["idempotency_key"], update_fields=fields)


def resolve(idempotency_key: str, state: Intent.State, result: str = "null") -> bool:
    """False if someone has resolved it already."""
    pending = Intent.objects.filter(idempotency_key=idempotency_key, state=Intent.State.PENDING)
    return bool(pending.update(state=state, result=result, at=timezone.now()))


def mark_recorded(idempotency_key: str) -> bool:
    done = Intent.objects.filter(idempotency_key=idempotency_key, state=Intent.State.DONE)
    return bool(done.update(state=Intent.State.RECORDED))


def in_doubt(instance_ids: Iterable[int] | None = None) -> QuerySet[Intent]:
    """Calls that began and cannot be repeated. Those of a worker that still lives may yet get their result."""
    pending = Intent.objects.filter(state=Intent.State.PENDING, repeatable=False).order_by("pk")
    return pending if instance_ids is None else pending.filter(instance__in=list(instance_ids))


def unknown(instance_ids: Iterable[int] | None = None) -> QuerySet[Intent]:
    return in_doubt(instance_ids).exclude(step__status__in=RUNNING)


def count_unrecorded(step_ids: Iterable[int]) -> int:
    return Intent.objects.filter(step__in=step_ids, state__in=[Intent.State.PENDING, Intent.State.DONE]).count()
