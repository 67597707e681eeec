"""Gathers a step's `RecordsPreview` while it is judged, or by only reading its input."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from batchadmin import check_progress
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.chunks.hidden_text import HiddenFields, without_quoted_values
from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.corrections.new_parents import has_new_parent
from batchadmin.engine.corrections.repeated_input import RepeatedInput
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.dry_run import DryChunk, all_chunks
from batchadmin.engine.stored_rows.effect import Effect
from batchadmin.engine.stored_rows.records_preview import Causes, RecordsPreview
from batchadmin.engine.stored_rows.scan import BadRecord
from batchadmin.items.files.records import MAX_RECORD_LENGTH
from batchadmin.repository import ledger
from batchadmin.repository.models import Reject
from batchadmin.spill import DiskDict, in_pages

OnBadRecord = Callable[[Run, Reject], None]  # is given the reject that would be stored


class Previewer:
    """Give it each chunk of the dry run, and then the comparison."""

    def __init__(self, step: ChunkStep, run: Run, *, is_plain_load: bool) -> None:
        """A correction or a sync has totals of its own, and is meant to repeat earlier records."""
        self._preview = RecordsPreview(run.job.name, step.name)
        self._effect = Effect(run.job.name, step.name, step.chunk_writer.target_rows)
        self._is_plain_load = is_plain_load
        self._sums: dict[str, Decimal] = {}
        self._repeats = RepeatedInput(step, run)

    def add(self, dry: DryChunk) -> None:
        if not self._is_plain_load and not self._preview.wants_rows:
            return
        entry = dry.progress.entry
        for index, outcome in enumerate(entry.outcomes):
            values = dry.outcomes.previews.of(index)
            if outcome not in ledger.ACCEPTED or not values:
                continue
            number = entry.first_record + index
            if self._preview.wants_rows:
                self._preview.add_row(number, entry.lines[index] if entry.lines else None, values, self._effect.hidden)
            if self._is_plain_load:
                self._add_to_sums(values, 1)
                self._repeats.add(number, values)

    def _add_to_sums(self, values: Mapping[str, Any], times: int) -> None:
        for name, amount in self._effect.amounts_in(values).items():
            self._sums[name] = self._sums.get(name, Decimal(0)) + times * amount

    def finished(self, comparison: Comparison, on_bad_record: OnBadRecord | None) -> RecordsPreview:
        preview = self._preview
        kinds = {
            "new": "added",
            "present": "unchanged",
            "changed": "changed",
            "filtered": "filtered",
            "bad": "rejected",
        }
        preview.counts = {name: comparison.effect.count(kind) for name, kind in kinds.items()}

        def bad_records() -> Iterable[BadRecord]:
            return (bad for bad in comparison.scan.bad if not has_new_parent(comparison, bad))

        causes = Causes()
        shown_rows = {row.record: row for row in preview.first_rows}
        for bad in bad_records():
            causes.add(bad)
            shown_rows.pop(bad.number, None)
            if bad.values:  # the dry run took it, and only a later check has refused it
                self._add_to_sums(bad.values, -1)
        causes.add_to(preview)
        preview.first_rows = list(shown_rows.values())
        if self._is_plain_load:
            preview.totals = {name: f"{total:,f}" for name, total in self._sums.items()}
            preview.notes = [*comparison.effect.notes, *self._repeats.warnings(preview.counts)]
        if on_bad_record and preview.counts["bad"]:
            _list_bad_records(comparison.step, comparison.run, bad_records(), on_bad_record)
        return preview


def _list_bad_records(step: ChunkStep, run: Run, bad_records: Iterable[BadRecord], on_bad_record: OnBadRecord) -> None:
    """It reads the input again for their text, since some are known to be bad only at its end."""
    check_progress.begin("Listing the bad records")
    hidden = HiddenFields(step, run)
    with DiskDict[str]() as reasons:
        for page in in_pages(bad_records):
            reasons.update({str(bad.number): bad.reason for bad in page})
        position = 0
        for chunk in all_chunks(run, step):
            found = reasons.among(str(position + index + 1) for index in range(chunk.size))
            for number in sorted(map(int, found)):
                index = number - position - 1
                line = chunk.lines[index] if chunk.lines else None
                text = hidden.text_of(chunk, index, MAX_RECORD_LENGTH)
                error_type = type(chunk.unreadable[index]).__name__ if index in chunk.unreadable else ""
                reason = found[str(number)]
                on_bad_record(run, Reject(record=number, line=line, error_type=error_type, reason=reason, text=text))
            position += chunk.size


def preview_by_reading(step: ChunkStep, run: Run, on_bad_record: OnBadRecord | None) -> RecordsPreview:
    """For a writer that cannot be asked what it would do. Neither it nor the processor is called."""
    preview = RecordsPreview(run.job.name, step.name)
    preview.notes.append("The step's writer cannot be previewed, so these are the records as they are read.")
    hidden = HiddenFields(step, run)
    hides_values = bool(hidden.fields)
    causes = Causes()
    counts = Counter(readable=0, bad=0)
    check_progress.begin("Reading the records")
    for chunk in all_chunks(run, step):
        position = counts.total()
        for at, index in enumerate(chunk.indexes):
            if not preview.wants_rows or hides_values:
                break
            preview.add_row(position + index + 1, chunk.lines[index] if chunk.lines else None, chunk.items[at], {})
        for index, error in sorted(chunk.unreadable.items()):
            reject = Reject(
                record=position + index + 1,
                line=chunk.lines[index] if chunk.lines else None,
                error_type=type(error).__name__,
                reason=without_quoted_values(str(error)) if hides_values else str(error),
                text=hidden.text_of(chunk, index, MAX_RECORD_LENGTH),
            )
            causes.add(BadRecord(reject.record, reject.line, "", reject.reason))
            if on_bad_record:
                on_bad_record(run, reject)
        counts.update(readable=len(chunk.indexes), bad=len(chunk.unreadable))
    preview.counts = dict(counts)
    causes.add_to(preview)
    return preview
