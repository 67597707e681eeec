"""Whether any scheduler is running."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import Count, Max, Q
from django.db.models.functions import Now

from batchadmin import conf, db
from batchadmin.repository.models import SchedulerHeartbeat


@dataclass(frozen=True)
class Schedulers:
    alive: int
    last_seen: datetime | None


def lifetime() -> timedelta:
    """Two minutes by default, which also bridges the gaps between runs of `--once` from cron."""
    return 4 * conf.lease_duration()


@db.writing()
def beat(scheduler_id: UUID, process: str) -> None:
    times = {"seen_at": Now(), "alive_until": Now() + lifetime()}
    if not SchedulerHeartbeat.objects.filter(pk=scheduler_id).update(**times):
        SchedulerHeartbeat.objects.filter(alive_until__lte=Now()).delete()
        SchedulerHeartbeat.objects.create(id=scheduler_id, process=process, **times)


@db.writing()
def end(scheduler_id: UUID) -> None:
    SchedulerHeartbeat.objects.filter(pk=scheduler_id).update(alive_until=Now())


def schedulers() -> Schedulers:
    alive = Count("pk", filter=Q(alive_until__gt=Now()))
    return Schedulers(**SchedulerHeartbeat.objects.aggregate(alive=alive, last_seen=Max("seen_at")))
