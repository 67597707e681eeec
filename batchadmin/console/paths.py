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
    """The real path, links followed. A relative one is in the first folder. No answer tells what exists outside."""
    folders, reads = folders_for(field), isinstance(field, SourceField)
    if reads and is_kept(text):
        return text
    path = Path(os.path.realpath(folders[0] / text)) if folders else None
    if path is None or not any(folder in path.parents for folder in folders) or path.name.startswith(".batchadmin-"):
        allowed = f"only inside {', '.join(map(str, folders))}" if folders else "nowhere"
        setting = "BATCHADMIN_READ_FOLDERS" if reads else "BATCHADMIN_WRITE_FOLDERS"
        raise PathNotAllowed(
            f"The console may not {'read' if reads else 'write'} {quoted(text, 200)}; "
            f"it may do so {allowed} ({setting})."
        )
    return str(path)
