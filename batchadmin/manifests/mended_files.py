"""Matches a file of mended rejects with the rejects of its import."""

from collections.abc import Mapping, Sequence
from typing import Any

from batchadmin.definition.job import Job
from batchadmin.errors import CorrectionRefused, UnreadableInput
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.mended_rows import number_heading, start_of_digest_in
from batchadmin.items.files.mended_survey import MendedFile
from batchadmin.manifests.pinned_file import PinnedFile
from batchadmin.repository import manifests
from batchadmin.repository.mends import Mending, pack_numbers
from batchadmin.repository.models import Manifest
from batchadmin.ways_forward import ByHand, OpenInstance, WayForward


def survey_mended(job: Job, manifest: Manifest, file: PinnedFile, params: Mapping[str, Any]) -> dict[str, Layout]:
    """The file is for one step. The job's other steps read no records from it."""
    original = manifest.mends
    assert original
    pinned = {step: Layout(**layout) for step, layout in original.layouts.items()}
    steps = {number_heading(original.sha256, step, layout): step for step, layout in pinned.items()}
    mended = MendedFile(file.open, params, list(steps))
    step = steps[mended.number_heading]
    if step not in job.file_readers:
        raise CorrectionRefused(f"The records were rejected by step {step}, which {job.name} no longer has.")
    layout, numbers = job.file_readers[step].survey_mended(mended, pinned[step])
    _refuse_unless_left_to_mend(Mending(original), step, numbers)
    manifest.mended_records = pack_numbers(numbers)
    others = {name: reader.layout_without_records(mended) for name, reader in job.file_readers.items() if name != step}
    return {step: layout, **others}


def _refuse_unless_left_to_mend(mending: Mending, step: str, numbers: Sequence[int]) -> None:
    """Refuses a record that was not rejected, or has been mended already. It would be stored twice."""
    mending.refuse_if_purged()
    rejected = {reject.record for reject in mending.rejects(step)}
    download_again = [ByHand("download the rejects that are left, and mend those"), OpenInstance(mending.original.pk)]
    for number in numbers:
        if number not in rejected:
            raise CorrectionRefused(f"Manifest {mending.original} did not reject record {number:,}.", download_again)
        if mend := mending.mended_by(step, number):
            raise CorrectionRefused(f"Record {number:,} has been mended already, by manifest {mend}.", download_again)


def refuse_mended_rejects(job: Job, layouts: Mapping[str, Layout]) -> None:
    """Refuses a file of mended rejects that is launched as an ordinary import.

    It would be read with other options, and its records could then be loaded a second time as mended rejects.
    """
    for layout in layouts.values():
        for start in filter(None, map(start_of_digest_in, layout.header)):
            ways: list[WayForward] = [ByHand("load it as the mended rejects of its import")]
            for original in manifests.with_digest_like(job.name, start):
                ways.append(OpenInstance(original.pk, wording="give --mends with the manifest of instance {instance}"))
            raise UnreadableInput("The file holds the rejects of an import, and is not a whole input.", ways)
