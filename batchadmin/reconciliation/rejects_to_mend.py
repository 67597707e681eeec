"""The rejects of an import that nobody has mended yet, as a workbook."""

from typing import IO

from batchadmin.errors import InvalidJobParameters
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.mended_rows import number_heading
from batchadmin.items.files.rejects_workbook import RejectsWorkbook
from batchadmin.repository import instances, manifests, relatives
from batchadmin.repository.mends import Mending


def write_rejects(instance_id: int, step: str | None, file: IO[bytes]) -> int:
    """Writes the workbook, and returns how many rejects it has.

    For a parent without a file of its own, it takes a child's rejects. `step` is needed if several steps have some.
    """
    mending, step = _chosen(instance_id, step)
    original = mending.original
    layouts = {each.pk: Layout(**each.layouts[step]) for each in [original, *mending.mends] if step in each.layouts}
    count = 0
    with RejectsWorkbook(layouts[original.pk], number_heading(original.sha256, step, layouts[original.pk])) as workbook:
        for number, manifest, reject in mending.left_to_mend(step):
            if workbook.is_full:
                break
            workbook.add(number, reject, layouts[manifest.pk])
            count += 1
        workbook.write(file)
    return count


def _chosen(instance_id: int, wanted: str | None) -> tuple[Mending, str]:
    summary = instances.get(instance_id)
    own = manifests.light().filter(pk=instance_id, size__isnull=False)
    found = []
    for manifest in own or manifests.light().filter(pk__in=relatives.below(instance_id), size__isnull=False):
        mending = Mending.of(manifest)
        mending.refuse_if_purged()
        steps = [step for step in mending.original.layouts if wanted in (None, step)]
        found += [(mending, step) for step in steps if next(mending.left_to_mend(step), None)]
    if not found:
        raise InvalidJobParameters(f"Instance {summary.pk} ({summary}) has no rejected records of a file left to mend.")
    if len(found) > 1:
        places = " and ".join(f"step {step} of instance {mending.original.pk}" for mending, step in found)
        raise InvalidJobParameters(f"There are rejects in {places}; name one instance and its step.")
    return found[0]
