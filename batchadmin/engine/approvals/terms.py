"""The parameters and inputs for which an approval holds, for as long as its instance runs."""

from collections.abc import Mapping
from typing import Any

from batchadmin.definition.job import Job
from batchadmin.definition.parameter_types import to_text
from batchadmin.engine.launch.given_files import pinned_digests
from batchadmin.errors import SourceMissing, UnreadableInput
from batchadmin.manifests.pinned_file import PinnedFile
from batchadmin.repository import relatives

NO_FILE = ""


def terms_of(job: Job, instance_id: int, params: Mapping[str, Any]) -> dict[str, Any]:
    """A file counts by its bytes, so that a restart may be given another copy of it."""
    sources = [name for name in job.sources if name in params]
    return {
        "parameters": {name: to_text(value) for name, value in params.items() if name not in sources},
        "files": {name: _digest_of(job, instance_id, name, params[name]) for name in sources},
        "later_work": sorted(relatives.later_work_on(relatives.family(instance_id))),
    }


def _digest_of(job: Job, instance_id: int, name: str, path: str) -> str:
    """The file's digest as it is now, even if a manifest has kept a copy, since any later step may read the path."""
    try:
        return PinnedFile.digest(path).sha256
    except UnreadableInput as error:
        if pinned := pinned_digests(job, instance_id, name, path):  # a step may have archived it after its import
            return pinned[-1]
        if isinstance(error, SourceMissing):  # a step may have yet to fetch it
            return NO_FILE
        raise


def replaced_paths(job: Job, instance_id: int, params: Mapping[str, Any], terms: Mapping[str, Any]) -> list[str]:
    """The paths that now hold another file than the one that was pinned from them."""
    replaced = []
    for name, digest in terms["files"].items():
        pinned = pinned_digests(job, instance_id, name, params[name])
        if pinned and digest not in pinned:
            replaced.append(params[name])
    return replaced
