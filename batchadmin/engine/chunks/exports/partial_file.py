"""The first release kept a draft as a hidden file beside its target. A restart moves that into the database."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchadmin.engine.chunks.exports.draft import StoredDraft
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import BatchError
from batchadmin.items.files.file_session import version_of
from batchadmin.repository import steps
from batchadmin.storages.base import BLOCK_SIZE
from batchadmin.storages.writing.local import has_content

_OF_THE_FILE = ("path", "size", "sha256", "whole", "target")


def move_into_draft(runner: StepRunner, draft: StoredDraft, target: str) -> None:
    checkpoint = runner.row.checkpoint
    old = checkpoint.output
    if not old or "path" not in old:
        return
    partial = Path(old["path"])
    # It may have been published, and its partial file removed, before the step was cut off.
    is_published = old["whole"] and has_content(Path(target), old["size"], old["sha256"])
    state = {name: value for name, value in old.items() if name not in _OF_THE_FILE}
    state |= {"draft_size": old["size"], "version": version_of(old)}
    with runner.owner.transaction():
        _copy(Path(target) if is_published else partial, old, draft)
        runner.owner.fence()
        steps.save_output(runner.row.pk, exhausted=checkpoint.exhausted, output=state)
    checkpoint.output = state
    series = partial.name.split(".")[1]
    for path in partial.parent.glob(f".{series}.*.partial"):  # each start of the step had its own
        path.unlink(missing_ok=True)


def _copy(source: Path, old: dict[str, Any], draft: StoredDraft) -> None:
    digest = hashlib.sha256()
    size = 0
    with suppress(FileNotFoundError), source.open("rb") as file:
        while block := file.read(min(BLOCK_SIZE, old["size"] - size)):
            draft.append(size, block)
            digest.update(block)
            size += len(block)
    if digest.hexdigest() != old["sha256"]:
        found = f"{size:,}" if size < old["size"] else "other bytes"
        raise BatchError(
            f"{source} should begin with the {old['size']:,} bytes that were committed, but has {found}; "
            "restore it, restart where it is, or abandon this instance and export under a new identity."
        )
