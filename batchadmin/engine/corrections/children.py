"""Which earlier child a JobStep's child corrects, when its parent is a correction."""

from batchadmin.definition.composites import JobStep
from batchadmin.definition.external import ExternalStep
from batchadmin.engine.steps.run import Run
from batchadmin.errors import CorrectionRefused
from batchadmin.repository import instances, manifests, relatives, step_history
from batchadmin.repository.models import Manifest


def child_to_correct(step: JobStep, run: Run) -> tuple[str | None, int | None]:
    """The manifest id to correct and the instance to replace.

    It is the child that the same step last ran, in any parent that this one replaces: some never reached the step.
    """
    has_calls = any(isinstance(each, ExternalStep) for job in step.job.family for each in job.all_steps)
    has_manifest = any(job.manifest for job in step.job.family)
    if run.state.corrects is None or not (has_calls or has_manifest):
        return None, None
    ids = [run.state.corrects]
    parent_id = run.state.replaces
    while parent_id:
        parent = instances.get(parent_id)
        past = step_history.history(parent_id).get(step.name)
        if past and past.child and instances.get(past.child).job_name == step.job.name:
            latest = manifests.latest_correction(past.child)
            manifest = manifests.light().filter(pk=latest).first()
            manifest_id = manifest.manifest_id if manifest else run.state.corrects
            return manifest_id, latest
        if parent.corrects:
            ids.append(parent.corrects)
        parent_id = parent.replaces_id
    return _launched_alone(step, run, ids), None


def _launched_alone(step: JobStep, run: Run, ids: list[str]) -> str | None:
    """No earlier parent ran the step, but someone may have run its job under one of the chain's ids."""
    owners = manifests.with_id(run.job.family, ids[0])
    ids += [each.manifest_id for owner in owners for each in reversed(manifests.chain(owner))]
    candidates: list[Manifest] = []
    for manifest_id in dict.fromkeys(ids):
        candidates += manifests.with_id(step.job.family, manifest_id)
    for found in candidates:
        rivals = [
            other.name
            for other in run.job.all_steps
            if any(job.name == found.job_name for child in other.child_jobs for job in child.family)
        ]
        if len(rivals) == 1:
            return manifests.chain(found)[-1].manifest_id
        if not relatives.above([found.pk], [job.name for job in run.job.family]):
            raise CorrectionRefused(
                f"Steps {' and '.join(rivals)} could each correct manifest {found}; launch the correction of "
                f"{found.job_name} by itself, without its parent."
            )
    return None
