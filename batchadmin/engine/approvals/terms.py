"""The parameters and inputs for which an approval holds, for as long as its instance runs."""

from collections.abc import Mapping
from typing import Any

from batchadmin.definition.job import Job
from batchadmin.definition.manifests import FileManifest
from batchadmin.definition.parameter_types import to_text
from batchadmin.definition.parameters import SourceField
from batchadmin.errors import SourceMissing
from batchadmin.manifests.pinned_file import PinnedFile
from batchadmin.repository import manifests, relatives

NO_FILE = ""


def terms_of(job: Job, instance_id: int, params: Mapping[str, Any]) -> dict[str, Any]:
    """A file counts by its bytes, so that a restart may be given another copy of it."""
    fields = {**job.identity, **job.options}
    sources = [name for name in params if isinstance(fields.get(name), SourceField)]
    return {
        "parameters": {name: to_text(value) for name, value in params.items() if name not in sources},
        "files": {name: _digest_of(job, instance_id, name, params[name]) for name in sources},
        "later_work": sorted(relatives.later_work_on(relatives.family(instance_id))),
    }


def _digest_of(job: Job, instance_id: int, name: str, path: str) -> str:
    if isinstance(job.manifest, FileManifest) and name == job.manifest.source:
        return manifests.light().get(pk=instance_id).sha256
    try:
        return PinnedFile.digest(path).sha256  # even if a child has pinned it, since any later step may read the path
    except SourceMissing:  # a step may have yet to fetch it, or may have archived it after a child's import
        pinned = manifests.light().filter(pk__in=relatives.below(instance_id), source=path).order_by("pk").last()
        return pinned.sha256 if pinned else NO_FILE
