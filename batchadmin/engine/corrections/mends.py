"""The rules for mended rejects. They add to their import, and leave every row that it stored as it is."""

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.job import Job
from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.request import LaunchRequest
from batchadmin.engine.stored_rows.other_loads import OtherLoads
from batchadmin.errors import CorrectionRefused, InvalidJobParameters
from batchadmin.repository import manifests, order, parameters, permitted
from batchadmin.repository.loads import Moment
from batchadmin.repository.mends import committed_records
from batchadmin.repository.models import Manifest, Status
from batchadmin.spill import DiskDict
from batchadmin.text import quoted
from batchadmin.ways_forward import ByHand, Correct, OpenInstance


def check_first_launch(request: LaunchRequest, manifest: Manifest) -> None:
    job = request.job
    refuse_unless_mendable(job, manifest)
    identity, _ = parameters.load(manifest.instance.summary.last_execution_id)
    for name in job.identity:
        if name not in (job.file_parameters or ()) and request.identity.get(name) != identity.get(name):
            raise InvalidJobParameters(
                f"Manifest {manifest} was imported with {quoted(identity.get(name))} as its {name}, so its mended "
                "rejects need the same."
            )
    has_later_tables = len(job.family) > 1 or any(step.name not in job.file_readers for step in job.chunk_steps)
    if (request.amend or request.missing) and not has_later_tables:
        raise InvalidJobParameters(
            "Mended rejects change and remove no row, so they cannot amend, and no row is missing.",
            command_line_cause="Mended rejects change and remove no row, so leave out --amend and --missing.",
        )


def refuse_unless_mendable(job: Job, manifest: Manifest) -> None:
    summary = manifest.instance.summary
    if manifest.mends:
        raise CorrectionRefused(
            f"Manifest {manifest} holds mended rejects itself. Those that it rejected again are still rejects of "
            f"{manifest.mends}.",
            [ByHand("mend them there"), OpenInstance(manifest.mends.pk)],
        )
    if summary.undo_id:
        raise CorrectionRefused(f"Manifest {manifest} has been undone, so there is no import to add to.")
    latest = manifests.last_standing(manifest)
    if latest != manifest:
        raise CorrectionRefused(
            f"Manifest {manifest} has been corrected by {latest}.",
            [ByHand("mend the rejects of that correction"), OpenInstance(latest.pk)],
        )
    if summary.status != Status.COMPLETED:
        raise CorrectionRefused(
            f"The import of {manifest} has not completed.", [ByHand("finish it first"), OpenInstance(manifest.pk)]
        )
    if job.is_serial and (later := order.later_with_work(job.name, manifest.pk)):
        name = permitted.name_for(permitted.team_of(summary), later)
        raise CorrectionRefused(
            f"{job.name} runs its instances in order, and {name} has come after {manifest}.",
            [ByHand("send the mended records with the next file")],
        )
    whole_file = Correct(manifest.manifest_id, manifest.pk, wording="fix the whole file, and launch it with {flag}")
    if not manifest.is_file or not job.file_readers:
        raise CorrectionRefused(f"{job.name} has no file reader, so it cannot read mended rejects.", [whole_file])
    if job.takes_mended_rejects:
        return
    for step in job.all_steps:
        only_stores_records = isinstance(step, ChunkStep) and step.chunk_writer.can_preview
        if not (only_stores_records and step.name in job.file_readers):
            raise CorrectionRefused(
                f"Step {step.name} of {job.name} would run again, and may count on a whole file. The job's author "
                "has not said that it takes mended rejects.",
                [whole_file],
                hint="If every step is right for a few records too, give the job takes_mended_rejects=True.",
            )


def judge_stored_rows(comparison: Comparison) -> None:
    _refuse_changing_newer_rows(comparison)
    if any(bad.is_conflict for bad in comparison.scan.bad):
        comparison.effect.notes.append(
            "A mended record cannot replace a stored row that has its key. To change that row, correct the import "
            "with a whole file."
        )


def _refuse_changing_newer_rows(comparison: Comparison) -> None:
    """An updating writer may change a row that is older than the import, as the record would have done then."""
    manifest = comparison.run.state.manifest
    assert manifest and manifest.mends
    if comparison.table is None or not comparison.effect.count("changed"):
        return
    imported = manifest.mends.instance.summary
    since = OtherLoads(comparison.table, [comparison.run.instance_id], imported.created_at)
    if purged := since.with_purged_keys():
        comparison.refuse(
            f"The history of {comparison.name_of(purged)} was purged, so there is no way to tell which rows have "
            "been written since the import."
        )
    with DiskDict[Moment]() as sought:
        beginning = Moment.at_launch_of(imported)
        committed = committed_records(manifest, comparison.step.name) if comparison.run.instance_id else set()
        for records in comparison.scan.records.pages():
            sought.update({each.key: beginning for each in records if each.change and each.number not in committed})
        for use in since.bringing(sought, counts_rejects=False):
            comparison.refuse(
                f"A mended record would change row {quoted(use.keys[0])}, which has its values from "
                f"{comparison.name_of(use.summary)}.",
                [ByHand("load the rejects that are left, without that record"), OpenInstance(imported.pk)],
            )
            return
