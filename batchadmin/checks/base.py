"""What the checks share, and the check of the settings' types."""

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


def system_check(find: Callable[[], Iterator[CheckMessage]]) -> None:
    """Adds a check to CHECKS. It is skipped while any setting has the wrong type, which could make it crash."""

    def check(**kwargs: Any) -> list[CheckMessage]:
        if _check_types():
            return []
        return list(find())

    CHECKS.append(check)


def error(number: int, problem: str, fix: str) -> CheckMessage:
    return Error(problem, hint=fix, id=f"batchadmin.E{number:03}")


def warning(number: int, problem: str, fix: str) -> CheckMessage:
    return Warning(problem, hint=fix, id=f"batchadmin.W{number:03}")


def _check_types(**kwargs: Any) -> list[CheckMessage]:
    return [*_wrong_types(), *_mistakes_in_teams()]


def _wrong_types() -> Iterator[CheckMessage]:
    for wanted, (kinds, names) in _TYPES.items():
        for name in names:
            if not isinstance(getattr(settings, f"BATCHADMIN_{name}", None), (*kinds, type(None))):
                yield error(16, f"BATCHADMIN_{name} has the wrong type.", f"Make it {wanted}.")


def _mistakes_in_teams() -> Iterator[CheckMessage]:
    given = getattr(settings, "BATCHADMIN_TEAMS", None)
    if not isinstance(given, dict):
        return
    for team, own in given.items():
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
        if not isinstance(folders, list | tuple) or not all(map(_is_absolute, folders)):
            yield f"Make {key} a list of absolute paths, or of storage://ALIAS/FOLDER."


def _is_absolute(folder: Any) -> bool:
    return isinstance(folder, str | Path) and (Path(folder).is_absolute() or is_url(str(folder)))


CHECKS.append(_check_types)
