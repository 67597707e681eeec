"""The settings that batchadmin reads, with their defaults."""

import os
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.files.storage import FileSystemStorage, Storage, storages


def lease_duration() -> timedelta:
    return timedelta(seconds=getattr(settings, "BATCHADMIN_LEASE_SECONDS", 30))


def home() -> Path:
    return Path(getattr(settings, "BATCHADMIN_HOME", None) or Path(getattr(settings, "BASE_DIR", ""), "var"))


def storage() -> Storage:
    """Where kept inputs go. Never the default storage, which is often served to the public."""
    if "batchadmin" in settings.STORAGES:
        return storages["batchadmin"]
    return FileSystemStorage(home() / "inputs", file_permissions_mode=0o600, directory_permissions_mode=0o700)


def read_folders() -> list[Path]:
    """Where a console user may name a file to read."""
    return [Path(each).resolve() for each in getattr(settings, "BATCHADMIN_READ_FOLDERS", [home() / "inbox"])]


def write_folders() -> list[Path]:
    return [Path(each).resolve() for each in getattr(settings, "BATCHADMIN_WRITE_FOLDERS", [home() / "outbox"])]


def max_upload_size() -> int:
    return int(getattr(settings, "BATCHADMIN_MAX_UPLOAD_MB", 1024) * 2**20)


def environment_name() -> str:
    return getattr(settings, "BATCHADMIN_ENVIRONMENT", "")


def broker_url() -> str:
    return getattr(settings, "BATCHADMIN_BROKER_URL", "")


def partition_processes() -> int:
    """How many of a step's partitions run at once, without a broker."""
    return int(getattr(settings, "BATCHADMIN_PARTITION_PROCESSES", 0) or os.cpu_count() or 1)


def spring_repositories() -> Mapping[str, Mapping[str, Any]]:
    return getattr(settings, "BATCHADMIN_SPRING", {})


def site_url() -> str:
    """For the links in alerts."""
    return getattr(settings, "BATCHADMIN_URL", "")


def alert_recipients() -> list[str]:
    return getattr(settings, "BATCHADMIN_ALERT_TO", [])


def metrics_token() -> str:
    return getattr(settings, "BATCHADMIN_METRICS_TOKEN", "")
