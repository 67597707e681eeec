"""Pins a job's input at the first launch, and verifies it at every later one. Nothing here is saved."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from batchadmin.definition.job import SOURCE_VERSION, Job
from batchadmin.definition.parameter_types import spell
from batchadmin.errors import InvalidJobParameters, ManifestMismatch
from batchadmin.items.csv_layout import Layout
from batchadmin.items.file_options import FILE_OPTIONS
from batchadmin.manifests.pinned_file import PinnedFile
from batchadmin.repository.models import Manifest
from batchadmin.text import quoted

_NEW_ID = "(a new manifest id would import on top of what this one has committed)"


def pin(job: Job, params: Mapping[str, Any]) -> Manifest:
    assert job.manifest
    manifest_id = spell(params[job.manifest.id])[1]
    if len(manifest_id) > Manifest.MAX_ID_LENGTH:
        raise InvalidJobParameters(f"Give a {job.manifest.id} of at most {Manifest.MAX_ID_LENGTH} characters.")
    if taken := Manifest.objects.filter(job_name=job.name, manifest_id=manifest_id).first():
        raise InvalidJobParameters(
            f"Manifest {manifest_id} belongs to instance {taken.instance_id}, whose other identifying "
            "parameters differ; use those, or a new manifest id."
        )
    file = PinnedFile.digest(params[job.manifest.source])
    layouts = {step: reader.survey(file.open, params) for step, reader in job.file_readers.items()}
    return Manifest(
        job_name=job.name,
        manifest_id=manifest_id,
        version=params.get(SOURCE_VERSION) or file.sha256,
        record_count=next((layout.count for layout in layouts.values()), None),
        sha256=file.sha256,
        size=file.size,
        block_digests=file.block_digests,
        source=file.path,
        file_options={name: params.get(name) for name in FILE_OPTIONS if layouts},
        layouts={step: asdict(layout) for step, layout in layouts.items()},
    )


def verify(job: Job, manifest: Manifest, params: Mapping[str, Any]) -> None:
    assert job.manifest
    file = PinnedFile.digest(params[job.manifest.source])
    if file.sha256 != manifest.sha256:
        raise ManifestMismatch(
            f"{file.path} has SHA-256 {file.sha256}, but manifest {manifest.manifest_id} pinned "
            f"{manifest.sha256}; restore the original file {_NEW_ID}.",
            changed=(manifest.pk, file.sha256) if file.path == manifest.source else None,
        )
    for name, pinned in {**manifest.file_options, SOURCE_VERSION: manifest.version}.items():
        settled = [layout.get(name) for layout in manifest.layouts.values()]
        if params.get(name) not in (None, pinned, *settled):
            raise ManifestMismatch(
                f"Manifest {manifest.manifest_id} was not pinned with {name}={quoted(params[name])}, and a "
                f"restart cannot change that; leave it out {_NEW_ID}."
            )


def pinned_file(manifest: Manifest) -> PinnedFile:
    return PinnedFile(manifest.source, manifest.sha256, manifest.size, bytes(manifest.block_digests))


def pinned_layout(job: Job, manifest: Manifest, step: str) -> Layout:
    if step in manifest.layouts:
        return Layout(**manifest.layouts[step])
    # A step that was added since: the same bytes and options always settle the same way.
    options = {"encoding": FILE_OPTIONS["encoding"].initial, **manifest.file_options}
    return job.file_readers[step].survey(pinned_file(manifest).open, options)
