"""What the checks share. A setting of the wrong type is reported alone."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning

from batchadmin.storages.addresses import is_url
from batchadmin.teams import TEAM_NAME_RULE, is_team_name

CHECKS: list[Callable[..., list[CheckMessage]]] = []


_TYPES: dict[str, tuple[tuple[type, ...], list[str]]] = {
    "a list": ((list, tuple), ["READ_FOLDERS", "WRITE_FOLDERS", "ALERT_TO", "WEBHOOKS"]),
    "a number": ((int, float), ["LEASE_SECONDS", "MAX_UPLOAD_MB", "MAX_CONTEXT_MB", "PARTITION_PROCESSES"]),
    "text": ((str,), ["URL", "ENVIRONMENT", "RELEASE", "BROKER_URL", "METRICS_TOKEN"]),
    "a dict": ((dict,), ["SPRING", "TEAMS"]),
}
_TEAM_KEYS = ["READ_FOLDERS", "WRITE_FOLDERS", "ALERT_TO", "WEBHOOKS"]


def with_valid_types(find: Callable[[], Iterator[CheckMessage]]) -> None:
    def check(**kwargs: Any) -> list[CheckMessage]:
        if any(_types()):  # a setting of the wrong type would make the other checks crash
            return []
        return list(find())

    CHECKS.append(check)


def error(number: int, problem: str, fix: str) -> CheckMessage:
    return Error(problem, hint=fix, id=f"batchadmin.E{number:03}")


def warning(number: int, problem: str, fix: str) -> CheckMessage:
    return Warning(problem, hint=fix, id=f"batchadmin.W{number:03}")


def _types() -> Iterator[CheckMessage]:
    for wanted, (kinds, names) in _TYPES.items():
        for name in names:
            if not isinstance(getattr(settings, f"BATCHADMIN_{name}", None), (*kinds, type(None))):
                yield error(16, f"BATCHADMIN_{name} has the wrong type.", f"Make it {wanted}.")
    given = getattr(settings, "BATCHADMIN_TEAMS", None)
    for team, own in given.items() if isinstance(given, dict) else ():
        for fix in _fixes_for_team(team, own):
            yield error(24, f"BATCHADMIN_TEAMS has a mistake under {team!r}.", fix)


def _fixes_for_team(team: Any, own: Any) -> Iterator[str]:
    if not team or not is_team_name(team):
        yield f"Name a team with {TEAM_NAME_RULE}."
    if not isinstance(own, dict) or not set(own) <= set(_TEAM_KEYS):
        yield f"Make it a dict with any of the keys {', '.join(_TEAM_KEYS)}."
        return
    for key in ("READ_FOLDERS", "WRITE_FOLDERS"):
        folders = own.get(key, [])
        if not isinstance(folders, list | tuple) or not all(map(_is_whole_path, folders)):
            yield f"Make {key} a list of absolute paths, or of storage://ALIAS/FOLDER."


def _is_whole_path(folder: Any) -> bool:
    return isinstance(folder, str | Path) and (Path(folder).is_absolute() or is_url(str(folder)))


CHECKS.append(lambda **kwargs: list(_types()))
