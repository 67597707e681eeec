"""Alerts, which are stored until their mail has been sent."""

from datetime import timedelta

from django.db.models import F, QuerySet
from django.utils import timezone

from batchadmin import db
from batchadmin.repository.models import Alert

_BETWEEN_TRIES = timedelta(minutes=5)


@db.read_committed()
def add(alert: Alert) -> None:
    """Does nothing if the incident has an alert already."""
    Alert.objects.bulk_create([alert], ignore_conflicts=True)


def due(incident: str | None = None) -> list[Alert]:
    found = Alert.objects.filter(due_at__lte=timezone.now()).order_by("tries", "pk")
    if incident:
        found = found.filter(incident=incident)
    return list(found)


@db.read_committed()
def claim(alert: Alert) -> bool:
    """Only one process gets each try."""
    unclaimed = Alert.objects.filter(pk=alert.pk, tries=alert.tries, due_at__isnull=False)
    return bool(unclaimed.update(tries=F("tries") + 1, due_at=timezone.now() + _BETWEEN_TRIES))


@db.read_committed()
def mark_sent(alert: Alert) -> None:
    Alert.objects.filter(pk=alert.pk).update(due_at=None)


def unsent() -> QuerySet[Alert]:
    return Alert.objects.filter(due_at__isnull=False).order_by("pk")
