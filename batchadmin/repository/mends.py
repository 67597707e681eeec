"""What has become of an import's rejects.

Mended rejects are a manifest in their import's chain of corrections. So exports, later corrections and outside calls
treat their rows as the import's own.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.db.models import Q

from batchadmin.errors import Purged
from batchadmin.repository import ledger, manifests, step_history
from batchadmin.repository.models import Manifest, Reject, Status, StepExecution
from batchadmin.repository.purging import HISTORY, REJECTS

_PAGE = 2000


def pack_numbers(numbers: Sequence[int]) -> bytes:
    return zlib.compress(json.dumps(numbers).encode())


def numbers_in(mend: Manifest) -> list[int]:
    """For each of its records, the number that it had in the import."""
    assert mend.mended_records
    numbers: list[int] = json.loads(zlib.decompress(mend.mended_records))
    return numbers


class Attempt(NamedTuple):
    """A record of a file of mended rejects, which has been committed."""

    mend: Manifest
    step_id: int
    record: int
    is_rejected: bool


class Mending:
    """Tracks which of one import's rejects have been mended. Give step names without a partition's suffix."""

    def __init__(self, original: Manifest, mends: Sequence[Manifest] | None = None) -> None:
        """Pass the import's manifests of mended rejects as `mends` if you have them, to save a query."""
        self.original = original
        if mends is None:
            mends = list(manifests.light().filter(mends=original.pk).order_by("pk"))
        self.mends = manifests.standing(mends)
        self._attempts: dict[str, dict[int, Attempt]] = {}
        self._numbers: dict[int, list[int]] = {}

    @classmethod
    def of(cls, manifest: Manifest) -> "Mending":
        """`manifest` is the import, or one of its files of mended rejects."""
        return cls(manifest.mends or manifest)

    def refuse_if_purged(self) -> None:
        for manifest in [self.original, *self.mends]:
            if REJECTS in manifest.instance.summary.purged or (manifest.mends_id and _has_lost_its_outcomes(manifest)):
                raise Purged(
                    f"The detail of manifest {manifest} was purged, so it is not known which rejects are left to mend."
                )

    def mended_by(self, step: str, record: int, rejected_in: Manifest | None = None) -> Manifest | None:
        """`record` is a number in the import, or else in the mended rejects `rejected_in`."""
        if rejected_in and rejected_in.mends_id:
            record = self._numbers_of(rejected_in)[record - 1]
        attempt = self._last_attempts(step).get(record)
        return attempt.mend if attempt and not attempt.is_rejected else None

    def count_mended(self, step: str) -> int:
        return sum(not attempt.is_rejected for attempt in self._last_attempts(step).values())

    def rejects(self, step: str) -> Iterator[Reject]:
        """All the import's rejects in that step, in the order of their records."""
        past = step_history.history(self.original.pk).get(step)
        rejects = Reject.objects.filter(step__in=past.series if past else []).order_by("record")
        after = 0
        while page := list(rejects.filter(record__gt=after)[:_PAGE]):
            after = page[-1].record
            yield from page

    def left_to_mend(self, step: str) -> Iterator[tuple[int, Manifest, Reject]]:
        """Yields each unmended reject's number in the import, with its latest version, which has a person's edits."""
        for reject in self.rejects(step):
            attempt = self._last_attempts(step).get(reject.record)
            if attempt is None:
                yield reject.record, self.original, reject
            elif attempt.is_rejected:
                yield reject.record, attempt.mend, Reject.objects.get(step=attempt.step_id, record=attempt.record)

    def _numbers_of(self, mend: Manifest) -> list[int]:
        if mend.pk not in self._numbers:
            self._numbers[mend.pk] = numbers_in(mend)
        return self._numbers[mend.pk]

    def _last_attempts(self, step: str) -> dict[int, Attempt]:
        """The deciding attempt to mend each reject, by the reject's record number in the import."""
        if step not in self._attempts:
            last: dict[int, Attempt] = {}
            for mend in self.mends:
                for attempt in _attempts_in(mend, step):
                    number = self._numbers_of(mend)[attempt.record - 1]
                    if number not in last or last[number].is_rejected:
                        last[number] = attempt
            self._attempts[step] = last
        return self._attempts[step]


def committed_records(mend: Manifest, step: str) -> set[int]:
    return {attempt.record for attempt in _attempts_in(mend, step)}


def _has_lost_its_outcomes(mend: Manifest) -> bool:
    """A purge takes the ledger, but a step that is known to have completed took each record that it did not reject."""
    purged = mend.instance.summary.purged
    if HISTORY not in purged:
        return False
    steps = [step for step in mend.layouts if mend.count_in(step)]
    completed = StepExecution.objects.filter(job_execution__job_instance=mend.pk, status=Status.COMPLETED)
    return REJECTS in purged or not completed.filter(step_name__in=steps).exists()


def _attempts_in(mend: Manifest, step: str) -> Iterator[Attempt]:
    with_partitions = Q(step_name=step) | Q(step_name__startswith=f"{step}:")
    rows = StepExecution.objects.filter(with_partitions, job_execution__job_instance=mend.pk)
    if HISTORY in mend.instance.summary.purged:
        if step in mend.layouts and not _has_lost_its_outcomes(mend):
            rejected = dict(Reject.objects.filter(step__in=rows).values_list("record", "step"))
            for record in range(1, (mend.count_in(step) or 0) + 1):
                yield Attempt(mend, rejected.get(record, 0), record, is_rejected=record in rejected)
        return
    for step_id in rows.order_by("pk").values_list("pk", flat=True):
        for entry in ledger.entries(step_id):
            for record, outcome in enumerate(entry.outcomes, entry.first_record):
                yield Attempt(mend, step_id, record, is_rejected=outcome == ledger.REJECTED)
