"""The settings that batchadmin reads, with their defaults."""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from django.conf import settings
from django.core.files.storage import FileSystemStorage, Storage, storages

from batchadmin.teams import NO_TEAM

KEPT_INPUTS_ALIAS = "batchadmin"  # in STORAGES

_Value = TypeVar("_Value")


def _setting(name: str, default: _Value) -> _Value:
    """None counts as unset, since that is what `os.environ.get` gives."""
    value = getattr(settings, f"BATCHADMIN_{name}", None)
    return default if value is None else value


def lease_duration() -> timedelta:
    return timedelta(seconds=_setting("LEASE_SECONDS", 30))


def home() -> Path:
    return Path(_setting("HOME", "") or Path(getattr(settings, "BASE_DIR", ""), "var"))


def storage() -> Storage:
    """Where kept inputs go. Never the default storage, which is often served to the public."""
    if KEPT_INPUTS_ALIAS in settings.STORAGES:
        return storages[KEPT_INPUTS_ALIAS]
    return FileSystemStorage(home() / "inputs", file_permissions_mode=0o600, directory_permissions_mode=0o700)


def log_folder() -> Path:
    return home() / "logs"


def read_folders(team: str = NO_TEAM) -> list[Path | str]:
    """Where a console user may name a file for that team's jobs to read: paths, or `storage://ALIAS/FOLDER`."""
    return _folders("READ_FOLDERS", "inbox", team)


def write_folders(team: str = NO_TEAM) -> list[Path | str]:
    return _folders("WRITE_FOLDERS", "outbox", team)


def _folders(name: str, default: str, team: str) -> list[Path | str]:
    defaults = [_home_of(team) / default]
    folders = _setting(name, defaults) if team == NO_TEAM else team_settings(team).get(name, defaults)
    return [each if ":/" in str(each) else Path(each).resolve() for each in folders]


def _home_of(team: str) -> Path:
    return home() if team == NO_TEAM else home() / "teams" / team


def make_default_folders(team: str) -> None:
    """A folder elsewhere is not made, because it may be a mount that is missing."""
    for folder in (*read_folders(team), *write_folders(team)):
        if isinstance(folder, Path) and folder.parent == _home_of(team).resolve():
            with suppress(OSError):  # this machine may have no such files
                home().mkdir(mode=0o700, parents=True, exist_ok=True)
                folder.mkdir(parents=True, exist_ok=True)


def max_upload_size() -> int:
    return int(_setting("MAX_UPLOAD_MB", 1024) * 2**20)


def max_context_size() -> int:
    return int(_setting("MAX_CONTEXT_MB", 1) * 2**20)


def release() -> str:
    return _setting("RELEASE", "")


def environment_name() -> str:
    return _setting("ENVIRONMENT", "")


def broker_url() -> str:
    return _setting("BROKER_URL", "")


def partition_processes() -> int:
    """How many of a step's partitions run at once, without a broker."""
    return int(_setting("PARTITION_PROCESSES", 0) or os.cpu_count() or 1)


def spring_repositories() -> Mapping[str, Mapping[str, Any]]:
    return _setting("SPRING", {})


def spring_teams() -> dict[str, str]:
    """The team of each attached repository, by the repository's name."""
    return {name: given.get("TEAM", NO_TEAM) for name, given in spring_repositories().items()}


def site_url() -> str:
    """The site's public URL, for the links in alerts."""
    return _setting("URL", "")


def alert_recipients(team: str) -> Any:
    """The setting as it was given. A system check makes sure that it is a list, and does so for the webhooks too."""
    return _alert_setting(team, "ALERT_TO") if team else _setting("ALERT_TO", [])


def webhooks(team: str) -> Any:
    return _alert_setting(team, "WEBHOOKS") if team else _setting("WEBHOOKS", [])


def _alert_setting(team: str, name: str) -> Any:
    try:
        return team_settings(team).get(name) or []
    except AttributeError:  # it is read as a job ends, and a malformed BATCHADMIN_TEAMS must not undo that
        return []


def teams_with_settings() -> list[str]:
    return list(_setting("TEAMS", {}))


def team_settings(team: str) -> Mapping[str, Any]:
    teams: Mapping[str, Mapping[str, Any]] = _setting("TEAMS", {})
    return teams.get(team, {})


def metrics_token() -> str:
    return _setting("METRICS_TOKEN", "")
