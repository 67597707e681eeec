"""The settings that batchadmin reads, with their defaults."""

from datetime import timedelta
from pathlib import Path

from django.conf import settings


def lease_duration() -> timedelta:
    return timedelta(seconds=getattr(settings, "BATCHADMIN_LEASE_SECONDS", 30))


def home() -> Path:
    return Path(getattr(settings, "BATCHADMIN_HOME", "var"))
