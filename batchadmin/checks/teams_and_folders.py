"""Checks that the console's folders expose neither the site's own files nor another team's."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.core.checks import CheckMessage

from batchadmin import conf
from batchadmin.checks.base import error, system_check, warning
from batchadmin.definition.registry import all_jobs
from batchadmin.errors import Refusal
from batchadmin.storages.folders import Folder
from batchadmin.storages.stores import store_of_kept_inputs
from batchadmin.teams import NO_TEAM


@system_check
def _folders() -> Iterator[CheckMessage]:
    home = conf.home()
    if not home.is_absolute():
        yield error(
            14,
            f"The home folder, {home}, is relative to the working directory.",
            "Set BATCHADMIN_HOME to an absolute path.",
        )
    for name in ("MEDIA_ROOT", "STATIC_ROOT"):
        root = getattr(settings, name)
        if root and home.resolve().is_relative_to(Path(root).resolve()):
            yield error(15, f"Kept inputs would be served from {name}.", "Move BATCHADMIN_HOME out of it.")
    private = [home.resolve()]
    if base_dir := getattr(settings, "BASE_DIR", None):
        private.append(Path(base_dir))
    for folder in _teams_by_folder():
        if any(each.resolve().is_relative_to(folder.place) for each in private):
            yield error(
                17,
                f"Console users could reach the site's own files through {folder}.",
                "Give BATCHADMIN_READ_FOLDERS, BATCHADMIN_WRITE_FOLDERS and each team folders of their own.",
            )


@system_check
def _storages() -> Iterator[CheckMessage]:
    """Checks only the settings, and never connects to a storage."""
    for _, given in _given_folders():
        try:
            Folder.named(given)
        except Refusal as refusal:
            yield error(
                40,
                f"A folder of the console cannot be used. {refusal.in_words}",
                "Correct the folder's setting, or STORAGES.",
            )
    try:
        kept = store_of_kept_inputs().place("")
    except Refusal as refusal:
        yield error(
            40, f"Inputs cannot be kept. {refusal.in_words}", "Correct the storage named batchadmin in STORAGES."
        )
        return
    for folder in _teams_by_folder():
        if kept.is_relative_to(folder.place) and not conf.home().resolve().is_relative_to(folder.place):  # else E017
            yield error(
                41,
                f"Console users could reach every team's kept inputs through {folder}.",
                "Give the storage batchadmin a bucket or a location outside that folder.",
            )


def _given_folders() -> Iterator[tuple[str, Path | str]]:
    for team in sorted({NO_TEAM, *(job.team for job in all_jobs()), *conf.teams_with_settings()}):
        for given in (*conf.read_folders(team), *conf.write_folders(team)):
            yield team, given


def _teams_by_folder() -> dict[Folder, set[str]]:
    found: dict[Folder, set[str]] = {}
    for team, given in _given_folders():
        with suppress(Refusal):  # `_storages` reports it
            found.setdefault(Folder.named(given), set()).add(team)
    return found


@system_check
def _teams() -> Iterator[CheckMessage]:
    teams_by_folder = _teams_by_folder()
    for folder, owners in teams_by_folder.items():
        if len(owners) > 1:
            names = " and ".join(f"team {team}" if team else "jobs without a team" for team in sorted(owners))
            yield error(25, f"{folder} is a folder of both {names}.", "Give each team folders of its own.")
        if NO_TEAM not in owners:
            continue
        for outer, teams in teams_by_folder.items():
            if outer.place not in folder.place.parents:
                continue
            for team in sorted(teams - {NO_TEAM}):
                yield error(
                    25,
                    f"{folder} is for jobs without a team, but is inside {outer}, so only team {team} can use it.",
                    "Move it out of the team's folder.",
                )
    for team in sorted({*conf.teams_with_settings()} - {job.team for job in all_jobs()}):
        yield warning(15, f"BATCHADMIN_TEAMS names {team}, but no job has that team.", "Check its spelling.")
