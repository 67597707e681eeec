"""Confines the server files and the kept inputs that a console user can name to those of the job's team."""

import hashlib
import os
from pathlib import Path

from django import forms
from django.core.files.uploadedfile import UploadedFile

from batchadmin import conf
from batchadmin.definition.parameters import KEPT, SourceField, is_kept, kept_copy_of, named_source
from batchadmin.errors import PathNotAllowed
from batchadmin.manifests.storage import digest_of, keep
from batchadmin.repository import permitted
from batchadmin.repository.models import InstanceSummary, Manifest, Output
from batchadmin.teams import NO_TEAM
from batchadmin.text import quoted


def folders_for(field: forms.Field, team: str) -> list[Path]:
    return conf.read_folders(team) if isinstance(field, SourceField) else conf.write_folders(team)


def confined(field: forms.Field, text: str, team: str) -> str:
    """Returns the real path, with links followed. A relative path is taken to be in the first folder.

    The refusal is the same whether or not the file exists, so it tells nothing about the rest of the server.
    """
    folders = folders_for(field, team)
    is_source = isinstance(field, SourceField)
    if is_source and is_kept(text):
        if not _is_own_copy(kept_copy_of(text), team):
            raise PathNotAllowed(f"The console may not read {quoted(text, 200)}; upload the file.")
        return text
    if folders:
        path = Path(os.path.realpath(folders[0] / text))
        around = [folder for folder in folders if folder in path.parents]
        if around and not path.name.startswith(".batchadmin-") and not _is_another_teams(path, team, around):
            return str(path)
    verb = "read" if is_source else "write"
    key = "READ_FOLDERS" if is_source else "WRITE_FOLDERS"
    setting = f"{key} of {team} in BATCHADMIN_TEAMS" if team else f"BATCHADMIN_{key}"
    allowed = f"only inside {', '.join(map(str, folders))}" if folders else "nowhere"
    raise PathNotAllowed(f"The console may not {verb} {quoted(text, 200)}; it may do so {allowed} ({setting}).")


def _is_another_teams(path: Path, team: str, own_folders: list[Path]) -> bool:
    """Where the folders of two teams nest, the inner one counts. A job without a team gives way to any."""
    depth = max(len(folder.parts) for folder in own_folders) if team else 0
    for other in {*permitted.all_teams(), *conf.teams_with_settings()} - {team, NO_TEAM}:
        for folder in (*conf.read_folders(other), *conf.write_folders(other)):
            if path.is_relative_to(folder) and len(folder.parts) >= depth:
                return True
    return False


def keep_upload(upload: UploadedFile, team: str) -> str:
    """Returns the source that names it. `confined` accepts that for the same team, before any instance has it."""
    digest = digest_of(upload)
    mark = _mark_of(team) if _has_teams() else ""
    while mark and not _is_own_copy(f"{KEPT}{digest}{mark}", team):  # the earlier copy has moved with its job
        mark += "_again"
    copy = keep(upload, digest, mark)
    return named_source(copy, upload.name or "")


def _has_teams() -> bool:
    return permitted.all_teams() != [NO_TEAM]


def _mark_of(team: str) -> str:
    """It follows the digest in the copy's name. It is no secret: only an upload for that team makes such a copy."""
    return f"_team{hashlib.sha256(team.encode()).hexdigest()[:16]}"


def _is_own_copy(copy: str, team: str) -> bool:
    """The mark of an upload counts only until an instance has pinned it, since that may move to another team."""
    if not _has_teams():
        return True
    pinned = Manifest.objects.filter(sha256=copy.removeprefix(KEPT)[:64], kept=copy)
    if _mark_of(team) in copy and not pinned.exists():
        return True
    attached = Output.objects.filter(location=copy)
    ids = pinned.values_list("instance", flat=True).union(attached.values_list("instance", flat=True))
    return any(permitted.team_of(each) == team for each in InstanceSummary.objects.filter(pk__in=ids))
