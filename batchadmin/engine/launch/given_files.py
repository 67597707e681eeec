"""Tells a repeated launch from a launch with a new file, even if no manifest pins the file."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from batchadmin.definition.job import Job
from batchadmin.definition.parameters import shown_source
from batchadmin.engine.request import LaunchRequest
from batchadmin.errors import ManifestMismatch, SourceMissing, StorageUnavailable, UnreadableInput
from batchadmin.manifests.pinned_file import PinnedFile
from batchadmin.repository import manifests, parameters, relatives
from batchadmin.repository.models import InstanceSummary, Manifest
from batchadmin.repository.models.spring import RESUMABLE
from batchadmin.ways_forward import ByHand, OpenInstance, Restart, WayForward


def digests_of(job: Job, params: Mapping[str, Any], of_child: Manifest | None) -> dict[str, str]:
    """The digests of the files that the job does not pin, since their paths may later hold other files.

    `of_child` is the manifest that its first child would pin, which saves reading that file again.
    """
    digests = {}
    for name in job.unpinned_sources:
        if name not in params:
            continue
        if of_child and of_child.source == params[name]:
            digests[name] = of_child.sha256
            continue
        with suppress(UnreadableInput, StorageUnavailable):  # a step may have yet to fetch it, or a child has a copy
            digests[name] = PinnedFile.digest(params[name]).sha256
    return digests


def refuse_another_file(request: LaunchRequest, existing: InstanceSummary, params: Mapping[str, Any]) -> None:
    """Refuses a launch that repeats an instance's identity with another file.

    It does not mark the instance's input as changed; only the run itself decides that.
    """
    job = request.job
    earlier_params = parameters.load_all(existing.last_execution_id)
    for name in job.sources:
        if name not in params:
            continue
        source = params[name]
        pinned = pinned_digests(job, existing.pk, name, earlier_params.get(name))
        with suppress(SourceMissing):
            found = PinnedFile.digest(source).sha256
            if found not in (pinned or _unpinned_digests(existing, name, earlier_params.get(name))):
                raise ManifestMismatch(
                    f"{shown_source(source)} has SHA-256 {found}, but instance {existing.pk} ({existing}) was not "
                    "launched with that file.",
                    [_way_forward(existing, is_pinned=bool(pinned)), OpenInstance(existing.pk)],
                )


def _unpinned_digests(summary: InstanceSummary, name: str, source: str | None) -> list[str]:
    """The file's digest when the last attempt began. If the file was not there then, its digest now."""
    if summary.given_files and name in summary.given_files:
        return [summary.given_files[name]]
    return [PinnedFile.digest(source).sha256] if source else []


def pinned_digests(job: Job, instance_id: int, name: str, source: str | None) -> list[str]:
    """The digest of its own manifest, or those of the children that were given this path, oldest first."""
    if name not in job.unpinned_sources:
        found = manifests.light().filter(pk=instance_id)
    else:
        found = manifests.light().filter(pk__in=relatives.below(instance_id), source=source)
    return list(found.order_by("pk").values_list("sha256", flat=True))


def _way_forward(existing: InstanceSummary, *, is_pinned: bool) -> WayForward:
    if is_pinned:
        return ByHand("launch this file under a new identity, as a correction if it replaces the earlier file")
    if existing.status in RESUMABLE:  # under a new identity, the steps that have completed would run again
        return Restart(existing.pk, wording="restart instance {instance} with this file, if it replaces the old one")
    return ByHand("launch this file under a new identity, if it is new work")
