"""Opens one of an instance's files, with proof that it still has the bytes that were recorded."""

from dataclasses import dataclass
from typing import BinaryIO

from batchadmin.definition.parameters import is_kept
from batchadmin.definition.registry import get_job
from batchadmin.engine.chunks.hidden_text import HiddenFields
from batchadmin.engine.stored_rows.other_loads import run_of
from batchadmin.errors import FileUnavailable, InvalidJobParameters, Purged, SourceMissing, UnreadableInput
from batchadmin.manifests.pinned_file import PinnedFile
from batchadmin.queries.files import InstanceFile, find_file
from batchadmin.repository import instances, relatives
from batchadmin.storages.stores import state_of
from batchadmin.ways_forward import ByHand, OpenInstance


@dataclass(frozen=True)
class Download:
    name: str  # safe in a header, and as the name of a file
    size: int
    stream: BinaryIO  # it raises rather than give a byte that has changed since the check


def open_file(instance_id: int, key: str) -> Download:
    """Reads the whole file first, so that a refusal comes before any byte of it. The caller closes the stream."""
    file = find_file(instance_id, key)
    if file.is_purged:
        raise Purged(f"{file.name} has been purged.", [OpenInstance(instance_id)])
    if not file.location:
        raise _unavailable(file, f"{file.name} cannot be found, because its job no longer says where it was written.")
    place = "in the storage" if is_kept(file.location) else f"at {file.location}"
    try:
        found = _digested(file)
        if found is None or found.sha256 != file.sha256:
            raise _unavailable(
                file, f"The file {place} is no longer the {file.name} that was recorded.", "put the original back"
            )
        return Download(_safe_name(file.name), file.size, found.open())
    except (SourceMissing, FileNotFoundError):
        raise _unavailable(file, f"{file.name} is no longer {place}.", "put it back there") from None
    except (UnreadableInput, InvalidJobParameters, OSError) as error:
        raise _unavailable(file, f"{file.name} cannot be read {place}: {error}") from None


def may_have_hidden_values(instance_id: int) -> bool:
    """Whether its files may hold, as plain text, what a table encrypts. If the job cannot tell, they may."""
    try:
        return any(map(_has_hidden_fields, _relatives(instance_id)))
    except Exception:  # the job's own queryset function may fail by now
        return True


def _relatives(instance_id: int) -> set[int]:
    """The instance, its parents and all their children, since these hand files to each other."""
    return {instance_id, *relatives.below(instance_id)}.union(
        *(_relatives(each.pk) for each in relatives.parents(instance_id))
    )


def _has_hidden_fields(instance_id: int) -> bool:
    summary = instances.get(instance_id)
    job = get_job(summary.job_name)
    if any(member.hidden_in_file for member in job.family):  # some may not have run yet
        return True
    return any(HiddenFields(step, run_of(summary, step.name)).fields for step in job.chunk_steps)


def _digested(file: InstanceFile) -> PinnedFile | None:
    """Digests the file. Returns None without reading it if its size is wrong, since it may now be huge."""
    if not is_kept(file.location):
        state = state_of(file.location)
        if state is None:
            raise FileNotFoundError
        if state.size != file.size:
            return None
    return PinnedFile.digest(file.location)


def _unavailable(file: InstanceFile, cause: str, *by_hand: str) -> FileUnavailable:
    return FileUnavailable(cause, [*map(ByHand, by_hand), OpenInstance(file.instance)])


def _safe_name(name: str) -> str:
    return "".join(each if each.isprintable() and each not in "/\\" else "_" for each in name)
