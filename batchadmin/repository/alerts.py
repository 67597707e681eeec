"""Stores alerts, and the tries to deliver each to each of its channels."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from django.db.models import F, QuerySet
from django.utils import timezone

from batchadmin import db
from batchadmin.repository.models import Alert, Delivery
from batchadmin.text import storable

State = Delivery.State

_TRIED_FOR = timedelta(days=1)
_FEWEST_TRIES = 7  # an hour of them, even if `batch monitor` was down for the whole day
_MINUTES_AFTER_EACH_TRY = (1, 2, 4, 8, 15, 30, 60)  # the last is repeated; the first outlasts a try


def add(alert: Alert, channels: Mapping[str, str]) -> int | None:
    """Call it in a transaction. `channels` has names by key. Returns the id, or None if the incident has an alert."""
    values = {each.attname: getattr(alert, each.attname) for each in Alert._meta.concrete_fields}
    stored, is_new = Alert.objects.get_or_create(incident=alert.incident, defaults=values)
    if not is_new:
        return None
    add_deliveries(stored.pk, channels)
    return stored.pk


def exists_for(incident: str) -> bool:
    return Alert.objects.filter(incident=incident).exists()


def add_deliveries(alert_id: int, channels: Mapping[str, str]) -> None:
    """It skips the channels that have one already."""
    rows = [Delivery(alert_id=alert_id, channel=key, channel_name=name) for key, name in channels.items()]
    Delivery.objects.bulk_create(rows, ignore_conflicts=True)


def in_state(state: State) -> QuerySet[Delivery]:
    return Delivery.objects.filter(state=state).select_related("alert").order_by("pk")


def outstanding() -> QuerySet[Delivery]:
    """Those that are still tried, or that wait for a person."""
    return Delivery.objects.filter(state__in=[State.WAITING, State.UNDELIVERED])


def due(alert_ids: Sequence[int] | None = None) -> list[Delivery]:
    found = in_state(State.WAITING).filter(due_at__lte=timezone.now()).order_by("due_at", "pk")
    if alert_ids is not None:
        found = found.filter(alert__in=alert_ids)
    return list(found)


@db.writing()
def claim(delivery: Delivery) -> bool:
    """Takes this try, unless another process has. The next try is scheduled now, in case this process crashes."""
    minutes = _MINUTES_AFTER_EACH_TRY[min(delivery.tries, len(_MINUTES_AFTER_EACH_TRY) - 1)]
    unclaimed = Delivery.objects.filter(pk=delivery.pk, state=State.WAITING, due_at=delivery.due_at)
    return bool(unclaimed.update(tries=F("tries") + 1, due_at=timezone.now() + timedelta(minutes=minutes)))


@db.writing(patient=True)
def mark_sent(delivery: Delivery) -> None:
    """Marks it as sent whatever its state, since a success can come late.

    It waits for the database's lock however long that takes, because otherwise the alert would be sent again.
    """
    Delivery.objects.filter(pk=delivery.pk).update(state=State.SENT, error="")


@db.writing()
def mark_failed(delivery: Delivery, error: str) -> None:
    waiting = Delivery.objects.filter(pk=delivery.pk, state=State.WAITING)
    waiting.update(error=storable(error))
    waiting.filter(since__lte=timezone.now() - _TRIED_FOR, tries__gte=_FEWEST_TRIES).update(state=State.UNDELIVERED)


@db.writing()
def mark_undelivered(delivery: Delivery, error: str) -> None:
    Delivery.objects.filter(pk=delivery.pk, state=State.WAITING).update(state=State.UNDELIVERED, error=error)


def remove(delivery: Delivery) -> None:
    Delivery.objects.filter(pk=delivery.pk).delete()


def try_again(delivery: Delivery) -> bool:
    """Gives it another day. False if it is no longer undelivered."""
    now = timezone.now()
    return bool(_if_undelivered(delivery).update(state=State.WAITING, tries=0, since=now, due_at=now))


def dismiss(delivery: Delivery) -> bool:
    """False if it is no longer undelivered."""
    return bool(_if_undelivered(delivery).update(state=State.DISMISSED))


def _if_undelivered(delivery: Delivery) -> QuerySet[Delivery]:
    return Delivery.objects.filter(pk=delivery.pk, state=State.UNDELIVERED)
