"""Confines the server files and the kept inputs that a console user can name to those of the job's team."""

import hashlib
import os
from pathlib import PurePath

from django import forms
from django.core.files.uploadedfile import UploadedFile

from batchadmin import conf
from batchadmin.definition.parameters import KEPT, SourceField, is_kept, kept_copy_of, named_source
from batchadmin.errors import InvalidJobParameters, PathNotAllowed
from batchadmin.manifests.storage import digest_of, keep
from batchadmin.repository import permitted, uploads
from batchadmin.repository.models import InstanceSummary, Manifest, Output
from batchadmin.storages.addresses import Address, is_address, is_url, without_secrets
from batchadmin.storages.folders import Folder
from batchadmin.storages.stores import leads_through_a_link, place_of
from batchadmin.teams import NO_TEAM
from batchadmin.text import quoted


def folders_for(field: forms.Field, team: str) -> list[Folder]:
    given = conf.read_folders(team) if isinstance(field, SourceField) else conf.write_folders(team)
    return [Folder.named(each) for each in given]


def confined(field: forms.Field, text: str, team: str) -> str:
    """Returns the address, or the real path with links followed. A relative path is taken to be in the first folder.

    The refusal is the same whether or not the file or the storage exists, so it tells nothing about the server.
    """
    conf.make_default_folders(team)
    folders = folders_for(field, team)
    is_source = isinstance(field, SourceField)
    if is_source and is_kept(text):
        if not _is_own_copy(kept_copy_of(text), team):
            raise PathNotAllowed(f"The console may not read {quoted(text, 200)}; upload the file.")
        return text
    if is_url(text) and not is_address(text):
        Address.parse(text)  # its refusal says what to give instead
    if folders:
        whole = text if is_address(text) else os.path.join(folders[0].text, text)
        if allowed_path := _if_allowed(whole, folders, team):
            return allowed_path
    verb = "read" if is_source else "write"
    key = "READ_FOLDERS" if is_source else "WRITE_FOLDERS"
    setting = f"{key} of {team} in BATCHADMIN_TEAMS" if team else f"BATCHADMIN_{key}"
    allowed = f"it may do so only inside {', '.join(map(str, folders))}" if folders else "no folder is open to it"
    shown = quoted(without_secrets(text), 200)
    raise PathNotAllowed(f"The console may not {verb} {shown}; {allowed} ({setting}).")


def _if_allowed(path: str, folders: list[Folder], team: str) -> str | None:
    try:
        alias = Address.parse(path).alias if is_address(path) else None
    except InvalidJobParameters:
        return None
    candidates = [folder for folder in folders if folder.alias == alias]
    if not candidates:
        return None
    place = place_of(path)
    around = [folder for folder in candidates if folder.place in place.parents]
    if not around or place.name.startswith(".batchadmin-") or _is_another_teams(place, team, around):
        return None
    if alias and any(leads_through_a_link(path, folder.text) for folder in around):
        return None
    return path if alias else str(place)


def _is_another_teams(place: PurePath, team: str, own_folders: list[Folder]) -> bool:
    """Whether the place is in another team's folder.

    Where two teams' folders nest, the inner one wins. Any team's folder wins over those for jobs without a team.
    """
    depth = max(len(folder.place.parts) for folder in own_folders) if team else 0
    for other in {*permitted.all_teams(), *conf.teams_with_settings()} - {team, NO_TEAM}:
        for folder in map(Folder.named, (*conf.read_folders(other), *conf.write_folders(other))):
            if place.is_relative_to(folder.place) and len(folder.place.parts) >= depth:
                return True
    return False


def keep_upload(upload: UploadedFile, team: str) -> str:
    """Stores an upload, and returns its `kept:` source. `confined` accepts that source for the same team."""
    digest = digest_of(upload)
    mark = _mark_of(team) if _has_teams() else ""
    while mark and not _is_own_copy(f"{KEPT}{digest}{mark}", team):  # the earlier copy has moved with its job
        mark += "_again"
    copy = keep(upload, digest, mark)
    uploads.add(copy)
    return named_source(copy, upload.name or "")


def _has_teams() -> bool:
    return permitted.all_teams() != [NO_TEAM]


def _mark_of(team: str) -> str:
    """The suffix of a team's uploads, after the digest. It need not be secret, as only that team's uploads get it."""
    return f"_team{hashlib.sha256(team.encode()).hexdigest()[:16]}"


def _is_own_copy(copy: str, team: str) -> bool:
    """Whether the team may read this kept copy.

    An upload's mark decides only until an instance has pinned it, since that instance may move to another team.
    """
    if not _has_teams():
        return True
    pinned = Manifest.objects.filter(sha256=copy.removeprefix(KEPT)[:64], kept=copy)
    if _mark_of(team) in copy and not pinned.exists():
        return True
    attached = Output.objects.filter(location=copy)
    ids = pinned.values_list("instance", flat=True).union(attached.values_list("instance", flat=True))
    return any(permitted.team_of(each) == team for each in InstanceSummary.objects.filter(pk__in=ids))
