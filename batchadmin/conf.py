"""The settings that batchadmin reads, with their defaults."""

from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.core.files.storage import FileSystemStorage, Storage, storages


def lease_duration() -> timedelta:
    return timedelta(seconds=getattr(settings, "BATCHADMIN_LEASE_SECONDS", 30))


def home() -> Path:
    return Path(getattr(settings, "BATCHADMIN_HOME", "var"))


def storage() -> Storage:
    """Where kept inputs go. Never the default storage, which is often served to the public."""
    if "batchadmin" in settings.STORAGES:
        return storages["batchadmin"]
    return FileSystemStorage(home() / "inputs", file_permissions_mode=0o600, directory_permissions_mode=0o700)
