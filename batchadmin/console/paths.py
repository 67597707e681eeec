"""Confines the server files that a console user can name."""

import os
from pathlib import Path

from django import forms

from batchadmin import conf
from batchadmin.definition.parameters import SourceField, is_kept
from batchadmin.errors import PathNotAllowed
from batchadmin.text import quoted


def folders_for(field: forms.Field) -> list[Path]:
    return conf.read_folders() if isinstance(field, SourceField) else conf.write_folders()


def confined(field: forms.Field, text: str) -> str:
    """Returns the real path, with links followed. A relative path is taken to be in the first folder.

    The refusal is the same whether or not the file exists, so it tells nothing about the rest of the server.
    """
    folders = folders_for(field)
    is_source = isinstance(field, SourceField)
    if is_source and is_kept(text):
        return text
    if folders:
        path = Path(os.path.realpath(folders[0] / text))
        is_inside = any(folder in path.parents for folder in folders)
        if is_inside and not path.name.startswith(".batchadmin-"):
            return str(path)
    verb = "read" if is_source else "write"
    setting = "BATCHADMIN_READ_FOLDERS" if is_source else "BATCHADMIN_WRITE_FOLDERS"
    allowed = f"only inside {', '.join(map(str, folders))}" if folders else "nowhere"
    raise PathNotAllowed(f"The console may not {verb} {quoted(text, 200)}; it may do so {allowed} ({setting}).")
