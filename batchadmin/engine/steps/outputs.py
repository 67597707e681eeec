"""Describes the files that a step makes, so that they can commit with its work."""

import io
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from batchadmin.errors import BatchError
from batchadmin.manifests import storage
from batchadmin.repository.models import Output
from batchadmin.text import quoted, storable

Attachable = str | os.PathLike[str] | bytes | IO[bytes]


def published(instance_id: int, step: str, state: Any) -> Output:
    """`state` is the last that a file writer committed."""
    target = state["target"]
    return Output(
        instance_id=instance_id,
        step_name=step,
        name=Path(target).name,
        location=target,
        size=state["size"],
        sha256=state["sha256"],
    )


def attached(instance_id: int, step: str, file: Attachable, name: str | None) -> Output:
    """Copies the file into the storage. A repeat of the task finds the same bytes there, and adds nothing."""
    if name is None and isinstance(file, str | os.PathLike):
        name = Path(file).name
    name = _checked_name(name)
    with ExitStack() as stack:
        # The storage needs the digest first, and the file may change meanwhile or be readable only once.
        copy = stack.enter_context(tempfile.TemporaryFile())
        shutil.copyfileobj(_opened(file, stack), copy)
        size = copy.tell()
        sha256 = storage.digest_of(copy)
        location = storage.keep(copy, sha256)
    return Output(instance_id=instance_id, step_name=step, name=name, location=location, size=size, sha256=sha256)


def _checked_name(name: str | None) -> str:
    if not isinstance(name, str) or not name.strip():
        raise BatchError('Give the attachment a name, as in run.attach(content, "summary.txt").')
    name = storable(name)
    if len(name) > Output.MAX_ATTACHED_NAME_LENGTH:
        raise BatchError(f"Shorten the name {quoted(name)} to at most {Output.MAX_ATTACHED_NAME_LENGTH} characters.")
    return name


def _opened(file: Attachable, stack: ExitStack) -> IO[bytes]:
    if isinstance(file, bytes):
        return io.BytesIO(file)
    if isinstance(file, str | os.PathLike):
        if not os.path.isfile(file):
            raise BatchError(f"There is no file {quoted(file, 200)} to attach. To attach text, pass text.encode().")
        return stack.enter_context(open(file, "rb"))
    if not hasattr(file, "read") or not isinstance(file.read(0), bytes):
        raise BatchError(f"Attach a path, bytes, or a file that is open in binary mode, not {type(file).__name__}.")
    if file.seekable():  # one that has just been written stands at its end
        file.seek(0)
    return file
