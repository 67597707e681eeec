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
_MINUTES_AFTER_EACH_TRY = (1, 2, 4, 8, 15, 30, 60)  # the last is repeated; the first outlasts a try


def add(alert: Alert, channels: Mapping[str, str]) -> int | None:
    """Call it in a transaction. `channels` has names by key. Returns the id, or None if the incident has an alert."""
    fields = ("kind", "job_name", "team", "instance_id", "subject", "message", "counts")
    stored, is_new = Alert.objects.get_or_create(
        incident=alert.incident, defaults={name: getattr(alert, name) for name in fields}
    )
    if not is_new:
        return None
    _add_deliveries(stored.pk, channels)
    return stored.pk


def _add_deliveries(alert_id: int, channels: Mapping[str, str]) -> None:
    rows = [Delivery(alert_id=alert_id, channel=key, channel_name=name) for key, name in channels.items()]
    Delivery.objects.bulk_create(rows, ignore_conflicts=True)


def deliveries_of(alert: Alert) -> list[Delivery]:
    return list(Delivery.objects.filter(alert=alert))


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
def replace(delivery: Delivery, channels: Mapping[str, str]) -> None:
    deleted, _ = Delivery.objects.filter(pk=delivery.pk, state=State.WAITING).delete()
    if deleted:
        _add_deliveries(delivery.alert_id, channels)


@db.writing()
def claim(delivery: Delivery) -> bool:
    """Only one process gets each try. The next is set now, so that it also follows a crash."""
    minutes = _MINUTES_AFTER_EACH_TRY[min(delivery.tries, len(_MINUTES_AFTER_EACH_TRY) - 1)]
    unclaimed = Delivery.objects.filter(pk=delivery.pk, state=State.WAITING, due_at=delivery.due_at)
    return bool(unclaimed.update(tries=F("tries") + 1, due_at=timezone.now() + timedelta(minutes=minutes)))


@db.writing()
def mark_sent(delivery: Delivery) -> None:
    Delivery.objects.filter(pk=delivery.pk).update(state=State.SENT, error="")


@db.writing()
def mark_failed(delivery: Delivery, error: str) -> None:
    state = State.UNDELIVERED if timezone.now() - delivery.since >= _TRIED_FOR else State.WAITING
    Delivery.objects.filter(pk=delivery.pk, state=State.WAITING).update(state=state, error=storable(error))


def try_again(delivery: Delivery) -> bool:
    """Gives it another day. False if it is no longer undelivered."""
    now = timezone.now()
    return bool(_if_undelivered(delivery).update(state=State.WAITING, tries=0, since=now, due_at=now))


def dismiss(delivery: Delivery) -> bool:
    """False if it is no longer undelivered."""
    return bool(_if_undelivered(delivery).update(state=State.DISMISSED))


def _if_undelivered(delivery: Delivery) -> QuerySet[Delivery]:
    return Delivery.objects.filter(pk=delivery.pk, state=State.UNDELIVERED)
