"""Pins or verifies whichever kind of input a job has."""

from collections.abc import Mapping
from typing import Any

from batchadmin import typed_json
from batchadmin.definition.job import Job
from batchadmin.definition.manifests import SOURCE_VERSION, FileManifest, QueryManifest
from batchadmin.definition.parameter_types import to_text
from batchadmin.engine.named_layouts import refuse_other_headings
from batchadmin.engine.request import LaunchRequest, refusing_errors
from batchadmin.engine.steps.run import Run, RunState
from batchadmin.errors import InvalidJobParameters, ManifestMismatch
from batchadmin.manifests.expected import check_claims
from batchadmin.manifests.files import pin_file, verify_file, verify_reading
from batchadmin.manifests.querysets import Selection, pin_rows, verify_rows
from batchadmin.repository import manifests, step_history
from batchadmin.repository.models import InstanceSummary, Manifest, Status
from batchadmin.repository.models.spring import FINISHED
from batchadmin.repository.purging import HISTORY
from batchadmin.ways_forward import Abandon, ByHand, OpenInstance


def pin(job: Job, team: str, params: Mapping[str, Any], corrects: Manifest | None, mends: Manifest | None) -> Manifest:
    assert job.manifest
    manifest_id = to_text(params[job.manifest.id])
    if len(manifest_id) > Manifest.MAX_ID_LENGTH:
        raise InvalidJobParameters(f"Give a {job.manifest.id} of at most {Manifest.MAX_ID_LENGTH} characters.")
    taken = manifests.with_id([job], manifest_id)
    if taken:
        raise InvalidJobParameters(
            f"Manifest {manifest_id} belongs to instance {taken[0].instance_id}, whose other identifying "
            "parameters differ; use those, or a new manifest id.",
            [OpenInstance(taken[0].instance_id)],
        )
    origin_id = None
    if corrects:
        origin_id = corrects.origin_id or corrects.pk
    manifest = Manifest(
        job_name=job.name, manifest_id=manifest_id, corrects=corrects, mends=mends, origin_id=origin_id, layouts={}
    )
    if isinstance(job.manifest, FileManifest):
        pin_file(job, team, job.manifest, manifest, params)
        refuse_other_headings(job, team, params, manifest)
    else:
        with refusing_errors("The manifest's queryset"):
            run = Run.before_launch(job, job.manifest_steps[0], params, RunState(manifest))
            pin_rows(manifest, Selection.of(job.manifest, run), job.manifest_steps)
    manifest.version = params.get(SOURCE_VERSION) or manifest.sha256
    check_claims(manifest, params)
    return manifest


def verify(request: LaunchRequest, summary: InstanceSummary, params: Mapping[str, Any]) -> Manifest | None:
    job = request.job
    manifest = manifests.of_instance(summary.pk)
    if manifest and isinstance(job.manifest, FileManifest) and manifest.is_file:
        verify_file(manifest, params[job.manifest.source], source_is_named=request.names_source)
        verify_reading(manifest, params)
        check_claims(manifest, params)
    elif manifest and isinstance(job.manifest, QueryManifest) and not manifest.is_file:
        _verify_query(job, job.manifest, manifest, summary, params)
        check_claims(manifest, params)
    elif (job.manifest or manifest) and summary.status != Status.COMPLETED:
        raise ManifestMismatch(
            f"The job's manifest was added, removed or replaced since instance {summary.pk} began.",
            [ByHand("put the job's manifest back as it was"), Abandon(summary.pk, wording="abandon the instance")],
        )
    return manifest


def _verify_query(
    job: Job, declared: QueryManifest, manifest: Manifest, summary: InstanceSummary, params: Mapping[str, Any]
) -> None:
    step = job.manifest_steps[0]
    cursor = None
    if declared.updates_rows:  # the job has changed the rows behind its cursor, so only the rest can be verified
        if HISTORY in summary.purged:
            return
        past = step_history.history(summary.pk).get(step)
        if past and past.last.status in FINISHED:
            return
        if past:
            cursor = typed_json.loads(past.last.checkpoint.cursor)
    with refusing_errors("The manifest's queryset"):
        verify_rows(manifest, Selection.of(declared, Run.of(job, step, summary, params, {})), cursor)
