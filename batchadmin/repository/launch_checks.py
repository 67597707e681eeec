"""The rows by which a page follows the checks of a launch, a restart or an undo, even in another process."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from batchadmin import db
from batchadmin.repository.models import LaunchCheck

KEPT_FOR = timedelta(days=1)
LISTS_FOLDER = "batchadmin-previews"  # in the storage of kept inputs, for the lists that previews offer


def create(job_name: str, actor: str, request: Mapping[str, Any]) -> LaunchCheck:
    with db.writing():
        return LaunchCheck.objects.create(job_name=job_name, actor=actor, request=request, activity="Starting")


def find(check_id: int, job_name: str, actor: str) -> LaunchCheck | None:
    return LaunchCheck.objects.filter(pk=check_id, job_name=job_name, actor=actor).first()


def find_open(job_name: str, actor: str, request: Mapping[str, Any]) -> LaunchCheck | None:
    """The latest that asks for the same, and has not ended."""
    checks = LaunchCheck.objects.filter(job_name=job_name, actor=actor, result_text="").order_by("-pk")
    return next((each for each in checks if each.request == request), None)


def take(check_id: int) -> LaunchCheck | None:
    """None if it has ended, or another process has it."""
    with db.writing(patient=True):
        if not _open(check_id).filter(is_taken=False).update(is_taken=True, heard_at=timezone.now()):
            return None
        return LaunchCheck.objects.get(pk=check_id)


def note_progress(check_id: int, activity: str, fraction: float | None) -> None:
    with db.writing():
        _open(check_id).update(activity=activity, fraction=fraction, heard_at=timezone.now())


def end(check_id: int, result: Mapping[str, Any]) -> None:
    """Stores the check's result, unless it has one already."""
    with db.writing(patient=True):
        _open(check_id).update(result_text=json.dumps(result))


def _open(check_id: int) -> QuerySet[LaunchCheck]:
    return LaunchCheck.objects.filter(pk=check_id, result_text="")


def all_expired() -> QuerySet[LaunchCheck]:
    return LaunchCheck.objects.filter(created_at__lt=timezone.now() - KEPT_FOR)


def expired() -> list[LaunchCheck]:
    return list(all_expired().order_by("created_at")[:100])


def delete(checks: list[LaunchCheck]) -> None:
    if checks:
        with db.writing():
            LaunchCheck.objects.filter(pk__in=[each.pk for each in checks]).delete()
